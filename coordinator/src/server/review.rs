//! Running the diagnosis beside the engine, which must not wait for it.

use std::collections::HashMap;

use fleetmark_proto::v1::Verdict;
use tokio::{runtime::Handle, sync::mpsc, task::spawn_blocking};
use tonic::Status;

use super::{driver::Driver, storage::Storage};
use crate::{
    diagnosis::Diagnosis,
    engine::{Event, Review},
};

pub struct Reviewer {
    storage: Storage,
    driver: Driver,
    /// For each run under review: its task, which is sent whether it may retest.
    tasks: HashMap<u32, mpsc::UnboundedSender<bool>>,
}

impl Reviewer {
    pub fn new(storage: Storage, driver: Driver) -> Self {
        Self {
            storage,
            driver,
            tasks: HashMap::new(),
        }
    }

    pub fn review(&mut self, run: u32, may_retest: bool) {
        self.tasks.retain(|_, task| !task.is_closed());
        let task = self.tasks.entry(run).or_insert_with(|| {
            let (task, requests) = mpsc::unbounded_channel();
            tokio::spawn(see_through(
                run,
                requests,
                self.storage.clone(),
                self.driver.clone(),
            ));
            task
        });
        let _ = task.send(may_retest);
    }
}

/// Answers a run's requests up to its verdict. Each reads only what is new.
async fn see_through(
    run: u32,
    mut requests: mpsc::UnboundedReceiver<bool>,
    storage: Storage,
    driver: Driver,
) {
    let mut case = Case {
        run,
        storage,
        diagnosis: None,
        cursor: 0,
    };
    while let Some(may_retest) = requests.recv().await {
        let reviewed =
            spawn_blocking(move || case.review(may_retest).map(|review| (case, review))).await;
        let last = match reviewed.unwrap_or_else(|panic| Err(Status::internal(panic.to_string()))) {
            Ok((open, retest @ Review::Retest(_))) => {
                case = open;
                let _ = driver.tell(Event::Reviewed(run, retest)).await;
                continue;
            }
            Ok((_, verdict)) => verdict,
            Err(status) => Review::Verdict(Verdict {
                failure: format!("the diagnosis failed: {}", status.message()),
                ..Verdict::default()
            }),
        };
        return drop(driver.tell(Event::Reviewed(run, last)).await);
    }
}

struct Case {
    run: u32,
    storage: Storage,
    diagnosis: Option<Diagnosis>,
    cursor: u64,
}

impl Case {
    fn review(&mut self, may_retest: bool) -> tonic::Result<Review> {
        let (run, runtime) = (self.run, Handle::current());
        let layout =
            runtime.block_on(self.storage.call(move |writer| writer.store().layout(run)))?;
        let diagnosis = self
            .diagnosis
            .get_or_insert_with(|| Diagnosis::new(&layout));
        loop {
            let after = self.cursor;
            let page = self
                .storage
                .call(move |writer| writer.store().batches(run, after));
            let (batches, cursor) = runtime.block_on(page)?;
            if batches.is_empty() {
                return Ok(diagnosis.review(&layout, may_retest));
            }
            batches
                .iter()
                .for_each(|batch| diagnosis.add(&layout, batch));
            self.cursor = cursor;
        }
    }
}
