//! From a plan to a run in the engine's queue.

use std::{sync::Arc, time::Duration};

use bytesize::ByteSize;
use fleetmark_plan::hostlist;
use fleetmark_proto::v1::{Layout, Run, SubmitRequest};
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::{
    handle::stopping,
    runs::{Order, RunService},
};
use crate::{
    analysis::retest::Kept,
    scheduling::{
        engine::{Event, Fleet, Work},
        estimate::BYTES_A_CELL,
        layout,
        layout::LayoutError,
        names,
    },
};

const MAX_UNFINISHED_RUNS: usize = 32;
/// How long a run waits for an agent that is looking at its node, and for one that says nothing.
const SURVEY_LIMIT: Duration = Duration::from_secs(20);
const SILENCE_LIMIT: Duration = Duration::from_secs(2);
const SURVEY_POLL: Duration = Duration::from_millis(10);

const MAX_REQUEST_ID_BYTES: usize = 128;

impl RunService {
    /// The run that an earlier try of the same request has made.
    pub async fn earlier(&self, request: &Option<String>) -> tonic::Result<Option<Run>> {
        match request.clone() {
            Some(id) if id.len() > MAX_REQUEST_ID_BYTES => Err(Status::invalid_argument(format!(
                "a request's id may have up to {MAX_REQUEST_ID_BYTES} bytes"
            ))),
            Some(id) => self.storage.read(move |store| store.requested(&id)).await,
            None => Ok(None),
        }
    }

    pub async fn lay_out(&self, request: SubmitRequest) -> tonic::Result<(Layout, Option<Kept>)> {
        let mut plan = request.plan.unwrap_or_default();
        // Ahead of the layout's own check: a resumed plan gets none, and the engine must not be
        // asked about nodes without limit.
        fleetmark_plan::check(&plan)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        if plan.resume != 0 || plan.retest != 0 {
            let (layout, kept) = self.lay_out_again(plan).await?;
            return Ok((layout, Some(kept)));
        }
        let agents = self.engine.ask(Fleet::names).await?;
        names::adopt(&mut plan, &agents);
        let unknown = names::unknown_exclusions(&plan, &agents);
        let named = layout::named_nodes(&plan);
        let stale = self.survey(&named).await?;
        let look = move |fleet: &Fleet| (fleet.nodes(&named), fleet.catalogue().to_vec());
        let (nodes, catalogue) = self.engine.ask(look).await?;
        let hint = names::hint(&nodes, &agents);
        let built = tokio::task::spawn_blocking(|| layout::build(plan, nodes, catalogue)).await;
        match built.map_err(|_| stopping())? {
            Ok(mut layout) => {
                layout
                    .notes
                    .extend([hint, unknown, stale].into_iter().flatten());
                Ok((layout, None))
            }
            Err(error @ LayoutError::NoAgents) => {
                Err(Status::failed_precondition(error.to_string()))
            }
            Err(error) => Err(Status::invalid_argument(match hint {
                Some(hint) => format!("{error}; {hint}"),
                None => error.to_string(),
            })),
        }
    }

    /// Takes the nodes' inventory afresh. Returns a note on those that were too slow.
    pub async fn survey(&self, named: &[String]) -> tonic::Result<Option<String>> {
        // Then its agents were started for this one run, and have only just looked.
        if !self.resumable {
            return Ok(None);
        }
        self.engine.tell(Event::Survey(named.into())).await?;
        let (named, started) = (Arc::<[_]>::from(named), Instant::now());
        loop {
            let named = named.clone();
            let slow = (self.engine)
                .ask(move |fleet| fleet.surveying(&named))
                .await?;
            let patience = match slow.iter().any(|&(_, has_begun)| has_begun) {
                true => SURVEY_LIMIT,
                false => SILENCE_LIMIT,
            };
            if slow.is_empty() {
                return Ok(None);
            } else if started.elapsed() >= patience {
                let slow = hostlist::fold(slow.iter().map(|(name, _)| name.as_str()));
                return Ok(Some(format!(
                    "the inventory of {slow} is an earlier one, as a new one did not come in time"
                )));
            }
            sleep(SURVEY_POLL).await;
        }
    }

    pub async fn queue(self, layout: Layout, order: Order) -> tonic::Result<Run> {
        let Order {
            kept,
            request,
            is_patrol,
        } = order;
        let (run, resumable) = (
            Run {
                patrol: is_patrol,
                ..layout::new_run(&layout)
            },
            self.resumable,
        );
        self.check_disk(&run).await?;
        let created = self.storage.call(move |writer| {
            // Two tries may have been laid out at the same time.
            if let Some(earlier) = request
                .as_ref()
                .map_or(Ok(None), |id| writer.store().requested(id))?
            {
                return Ok(Some((earlier, None)));
            } else if writer.unfinished()?.len() >= MAX_UNFINISHED_RUNS {
                return Ok(None);
            }
            let run = writer.create(run, &layout, resumable, request.as_deref())?;
            if !writer.keep_space_back() {
                tracing::warn!("the state folder's disk is nearly full");
            }
            Ok(Some((run, Some(layout))))
        });
        let (run, layout) = created.await?.ok_or_else(|| {
            Status::resource_exhausted(format!(
                "{MAX_UNFINISHED_RUNS} runs are queued already: wait, or cancel some"
            ))
        })?;
        let Some(layout) = layout else {
            return Ok(run);
        };
        let mut work = Work::new(run.id, layout);
        work.is_patrol = is_patrol;
        if let Some(kept) = kept
            && let Err(status) = self
                .take_over(&kept, &mut Layout::clone(&work.layout), Some(&mut work))
                .await
        {
            work.cancelled_for = Some(format!(
                "cannot keep the earlier cells: {}",
                status.message()
            ));
        }
        self.engine.tell(Event::Submit(Box::new(work))).await?;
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
}
