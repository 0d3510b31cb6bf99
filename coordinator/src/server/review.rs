//! Running the diagnosis beside the engine, which must not wait for it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use fleetmark_output::follow_up;
use fleetmark_proto::v1::{Layout, Verdict};
use tokio::{runtime::Handle, task::spawn_blocking};
use tonic::Status;

use super::{
    handle::{EngineHandle, stopping},
    recorder::Recorder,
    storage::Storage,
};
use crate::{
    analysis::history::Reading,
    scheduling::engine::{Event, Review},
};

#[derive(Clone)]
pub struct Reviewer {
    pub storage: Storage,
    pub engine: EngineHandle,
    pub recorder: Recorder,
    /// For each run that is being retested: its diagnosis so far, and the cursor of what that has
    /// read. The engine asks for one review of a run at a time.
    pub open: Arc<Mutex<HashMap<u32, (Reading, u64)>>>,
}

impl Reviewer {
    pub async fn review(self, run: u32, may_retest: bool) {
        let engine = self.engine.clone();
        let reviewed = spawn_blocking(move || self.diagnose(run, may_retest)).await;
        let reviewed = reviewed.unwrap_or_else(|panic| Err(Status::internal(panic.to_string())));
        let review = reviewed.unwrap_or_else(|status| {
            Review::Verdict(Verdict {
                failure: format!("the diagnosis failed: {}", status.message()),
                ..Verdict::default()
            })
        });
        let _ = engine.tell(Event::Reviewed(run, review)).await;
    }

    fn diagnose(&self, run: u32, may_retest: bool) -> tonic::Result<Review> {
        let open = || self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let (earlier, runtime) = (open().remove(&run), Handle::current());
        let layout = runtime.block_on(self.storage.read(move |store| store.layout(run)))?;
        let (mut reading, mut after) = earlier.unwrap_or_else(|| (Reading::new(&layout), 0));
        // The next page is read while this one is taken in.
        let read = |after: u64| {
            let storage = self.storage.clone();
            runtime.spawn(async move { storage.batches(run, after).await })
        };
        let mut next = read(after);
        loop {
            let page = runtime.block_on(next).map_err(|_| stopping())??;
            if page.damaged > 0 {
                return Err(Status::data_loss("some of the run's results are damaged"));
            } else if page.items.is_empty() {
                break;
            }
            (after, next) = (page.cursor, read(page.cursor));
            (page.items.into_iter()).for_each(|batch| reading.add(&layout, batch));
        }
        let mut review = reading.diagnosis.review(&layout, may_retest);
        match &mut review {
            Review::Retest(_) => drop(open().insert(run, (reading, after))),
            Review::Verdict(verdict) => self.add_history(run, reading, &layout, verdict),
        }
        Ok(review)
    }

    fn add_history(&self, run: u32, reading: Reading, layout: &Layout, verdict: &mut Verdict) {
        let recording = (self.recorder).record(
            run,
            reading.into_summary(layout, &verdict.findings),
            verdict.findings.clone(),
        );
        match Handle::current().block_on(recording) {
            Ok(values) => {
                verdict.findings.extend(values.declines);
                verdict.follow_ups = values.follow_ups;
            }
            Err(status) => (verdict.notes).insert(
                0,
                format!("no part was compared with its past: {}", status.message()),
            ),
        }
        // What the history could not answer for is unchecked.
        verdict.follow_ups = follow_up::states(layout, Some(verdict))
            .map(|it| it.1.into())
            .collect();
    }
}
