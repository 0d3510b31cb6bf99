//! From a plan to a run in the engine's queue.

use bytesize::ByteSize;
use fleetmark_proto::v1::{Layout, Plan, Run, SubmitRequest};
use tonic::Status;

use super::{driver::stopping, resume::Inheritance, runs::RunService};
use crate::{
    engine::{Event, Fleet, Work},
    estimate::BYTES_A_CELL,
    layout::{self, LayoutError},
    plan,
    store::{Change, StoreError},
};

const MAX_UNFINISHED_RUNS: usize = 32;

impl RunService {
    pub async fn lay_out(
        &self,
        request: SubmitRequest,
    ) -> tonic::Result<(Layout, Option<Inheritance>)> {
        let plan = request.plan.unwrap_or_default();
        // Ahead of the layout's own check: a resumed plan gets none, and the engine must not be
        // asked about nodes without limit.
        plan::check(&plan).map_err(|error| Status::invalid_argument(error.to_string()))?;
        if plan.resume != 0 {
            let (layout, inheritance) = self.inherit(plan).await?;
            return Ok((layout, Some(inheritance)));
        }
        let named = layout::named_nodes(&plan);
        let look = move |fleet: &Fleet| (fleet.nodes(&named), fleet.catalogue().to_vec());
        let (nodes, catalogue) = self.driver.ask(look).await?;
        let built = tokio::task::spawn_blocking(|| layout::build(plan, nodes, catalogue)).await;
        match built.map_err(|_| stopping())? {
            Ok(layout) => Ok((layout, None)),
            Err(error @ LayoutError::NoAgents) => {
                Err(Status::failed_precondition(error.to_string()))
            }
            Err(error) => Err(Status::invalid_argument(error.to_string())),
        }
    }

    async fn inherit(&self, plan: Plan) -> tonic::Result<(Layout, Inheritance)> {
        let id = plan.resume;
        if !self.run(id).await?.state().has_ended() {
            return Err(Status::invalid_argument(
                StoreError::NotEnded(id).to_string(),
            ));
        }
        let mut layout = self
            .storage
            .call(move |writer| writer.store().layout(id))
            .await?;
        let names: Vec<String> = layout.nodes.iter().map(|node| node.name.clone()).collect();
        let nodes = self.driver.ask(move |fleet| fleet.nodes(&names)).await?;
        let inheritance = Inheritance::new(id, &mut layout, nodes, plan);
        Ok((layout, inheritance))
    }

    pub async fn queue(
        self,
        layout: Layout,
        inheritance: Option<Inheritance>,
    ) -> tonic::Result<Run> {
        let (run, resumable) = (layout::new_run(&layout), self.resumable);
        self.check_disk(&run).await?;
        let created = self.storage.call(move |writer| {
            let has_room = writer.unfinished()?.len() < MAX_UNFINISHED_RUNS;
            let run = has_room
                .then(|| writer.create(run, &layout, resumable))
                .transpose()?;
            Ok(run.map(|run| (run, layout)))
        });
        let (run, layout) = created.await?.ok_or_else(|| {
            Status::resource_exhausted(format!(
                "{MAX_UNFINISHED_RUNS} runs are queued already: wait, or cancel some"
            ))
        })?;
        let mut work = Work::new(run.id, layout);
        if let Some(inheritance) = inheritance
            && let Err(status) = self.copy(inheritance, run.id, &mut work).await
        {
            work.cancelled_for = Some(format!(
                "cannot keep the earlier cells: {}",
                status.message()
            ));
        }
        self.driver.tell(Event::Submit(Box::new(work))).await?;
        Ok(run)
    }

    /// The cells that unfinished runs have yet to store count too.
    async fn check_disk(&self, run: &Run) -> tonic::Result<()> {
        let state = self.state.clone();
        let look = self
            .storage
            .call(move |writer| Ok((writer.unfinished()?, rustix::fs::statvfs(&*state))));
        // Some file systems do not say how much room they have.
        let (unfinished, Ok(disk @ rustix::fs::StatVfs { f_blocks: 1.., .. })) = look.await? else {
            return Ok(());
        };
        let runs = unfinished.iter().map(|earlier| &earlier.run).chain([run]);
        let cells = runs
            .filter_map(|run| run.coverage)
            .map(|cells| cells.planned.saturating_sub(cells.ended()));
        let (needed, free) = (
            cells.sum::<u64>() * BYTES_A_CELL,
            disk.f_bavail.saturating_mul(disk.f_frsize),
        );
        if needed <= free {
            return Ok(());
        }
        Err(Status::resource_exhausted(format!(
            "the results need about {}, and the state folder's disk has {} free: make room, or try --pairs quick",
            ByteSize(needed),
            ByteSize(free)
        )))
    }

    /// A page at a time, so that a run under way is not held up.
    async fn copy(&self, inheritance: Inheritance, to: u32, work: &mut Work) -> tonic::Result<()> {
        let (from, mut after) = (inheritance.run, 0);
        loop {
            let (batches, cursor) = self
                .storage
                .call(move |writer| writer.store().batches(from, after))
                .await?;
            if batches.is_empty() {
                return Ok(());
            }
            let kept: Vec<_> = batches
                .into_iter()
                .filter_map(|batch| inheritance.keep(batch))
                .collect();
            let changes = kept
                .iter()
                .map(|batch| (to, Change::Cells(batch.clone())))
                .collect();
            self.storage
                .call(move |writer| writer.commit(changes))
                .await?;
            kept.iter().for_each(|batch| work.restore(batch));
            after = cursor;
        }
    }
}
