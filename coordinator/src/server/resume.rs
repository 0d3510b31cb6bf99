//! Laying out a run that resumes or retests another, and storing the cells that it keeps.

use std::{collections::HashSet, sync::Arc};

use fleetmark_program::unix_ms;
use fleetmark_proto::v1::{Layout, Plan};
use tokio::task::spawn_blocking;
use tonic::Status;

use super::{handle::stopping, runs::RunService};
use crate::{
    analysis::{
        history,
        retest::{Earlier, Kept},
    },
    scheduling::{
        engine::{Change, Fleet, Work},
        names,
    },
    storage::StoreError,
};

impl RunService {
    pub async fn lay_out_again(&self, mut plan: Plan) -> tonic::Result<(Layout, Kept)> {
        let run = self.run(plan.resume.max(plan.retest)).await?;
        let id = run.id;
        if !run.state().has_ended() {
            return Err(Status::invalid_argument(
                StoreError::NotEnded(id).to_string(),
            ));
        }
        let layout = self.storage.read(move |store| store.layout(id)).await?;
        let verdict = match self.storage.read(move |store| store.verdict(id)).await {
            // Resuming is how a damaged run is mended.
            verdict if plan.retest == 0 => verdict.unwrap_or_default(),
            Ok(verdict) if !verdict.failure.is_empty() => {
                return Err(Status::invalid_argument(format!(
                    "run {id} has no verdict to check, since its diagnosis failed: use --resume {id}"
                )));
            }
            verdict => verdict?,
        };
        let mut known = Vec::from_iter(layout.nodes.iter().map(|node| node.name.clone()));
        // The agents that were waited for in vain have no names, so any new ones count as them.
        if plan.retest != 0 && run.missing_agents > 0 {
            let mut others = self.engine.ask(|fleet: &Fleet| fleet.nodes(&[])).await?;
            let own = HashSet::<&String>::from_iter(known.iter().chain(&layout.plan().exclude));
            others.retain(|node| !own.contains(&node.name));
            known.extend(others.into_iter().map(|node| node.name));
        }
        names::adopt(&mut plan, &known);
        let unknown =
            names::unknown_exclusions(&plan, &[&known[..], &layout.plan().exclude].concat());
        let stale = self.survey(&known).await?;
        let nodes = self.engine.ask(move |fleet| fleet.nodes(&known)).await?;
        let is_simulated = run.simulated;
        let status = self
            .storage
            .read(move |store| history::status(store, is_simulated, unix_ms()));
        let status = Some(status.await?).filter(|it| it.simulated == is_simulated);
        let parts = status.unwrap_or_default().parts;
        let earlier = Earlier {
            run,
            layout,
            verdict,
            parts,
        };
        let laid_out = spawn_blocking(|| earlier.go_on(nodes, plan)).await;
        let (mut layout, kept) = (laid_out.map_err(|_| stopping())?)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        layout.notes.extend(unknown.into_iter().chain(stale));
        Ok((layout, kept))
    }

    /// Counts the kept cells into the layout, and stores them if there is `work` to add them to. It
    /// goes a page at a time, so that a run under way is not held up. What is damaged is measured again.
    pub async fn take_over(
        &self,
        kept: &Kept,
        layout: &mut Layout,
        mut work: Option<&mut Work>,
    ) -> tonic::Result<()> {
        let (earlier, mut cursor) = (layout.earlier.get_or_insert_default(), 0);
        loop {
            let page = self.storage.batches(earlier.id, cursor).await?;
            if page.items.is_empty() {
                break;
            }
            cursor = page.cursor;
            let batches = Vec::from_iter(page.items.into_iter().filter_map(|it| kept.keep(it)));
            earlier.kept_cells += batches.iter().map(|it| it.cells.len() as u64).sum::<u64>();
            if let Some(work) = &mut work {
                let changes = batches
                    .iter()
                    .map(|it| (work.id, Change::Cells(it.clone())));
                self.commit(changes.collect()).await?;
                batches.iter().for_each(|batch| work.restore(batch));
            }
        }
        if let Some(work) = work {
            work.layout = Arc::new(layout.clone());
            self.commit(vec![(work.id, Change::Layout(work.layout.clone()))])
                .await?;
        }
        Ok(())
    }

    async fn commit(&self, changes: Vec<(u32, Change)>) -> tonic::Result<()> {
        self.storage
            .call(move |writer| writer.commit(changes))
            .await
    }
}
