//! The jobs of a stage, and which of them have ended.

use std::collections::{BTreeSet, HashMap};

use fleetmark_plan::{job::Job, retry::CellId};
use fleetmark_proto::v1;
use fleetmark_results::{Batch, Place, trip_code};
use roaring::RoaringTreemap;

/// A job of a stage: its first and its last member, as planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub Place, pub Place);

impl JobId {
    /// The two ends of a pairing, by rank.
    pub fn ends(self) -> [Place; 2] {
        [self.0, self.1]
    }

    fn key(self) -> u64 {
        trip_code((self.0, self.1))
    }
}

/// What has ended in one stage. A finished job costs about two bytes.
#[derive(Default)]
pub struct Progress {
    /// It has only the stage's specs and scope.
    stage: v1::Stage,
    done: RoaringTreemap,
    begun: HashMap<JobId, Job>,
}

impl Progress {
    pub fn new(stage: &v1::Stage) -> Self {
        Self {
            stage: v1::Stage {
                specs: stage.specs.clone(),
                scope: stage.scope,
                ..v1::Stage::default()
            },
            ..Self::default()
        }
    }

    pub fn is_done(&self, id: JobId) -> bool {
        self.done.contains(id.key())
    }

    pub fn begun(&self, id: JobId) -> Option<&Job> {
        self.begun.get(&id)
    }

    /// Lends out a job that is not done.
    pub fn take(&mut self, id: JobId, places: &[Place]) -> Job {
        let fresh = || Job::new(&self.stage, places.iter().map(|it| it.node()).collect());
        self.begun.remove(&id).unwrap_or_else(fresh)
    }

    /// Takes a job back. True if it is done.
    pub fn put_back(&mut self, id: JobId, job: Job) -> bool {
        if job.is_done() {
            self.done.insert(id.key());
            return true;
        }
        self.begun.insert(id, job);
        false
    }

    /// As `put_back`, but forgets a pairing that has all its cells left. A scan lends out millions.
    pub fn give_back(&mut self, id: JobId, job: Job) {
        if job.remaining().len() < 2 * self.stage.specs.len() {
            self.put_back(id, job);
        }
    }

    pub fn restore(&mut self, batch: &Batch) {
        let id = JobId(batch.places.0, batch.places.1);
        if self.is_done(id) || batch.cells.is_empty() {
            return;
        }
        let mut job = self.take(id, &Vec::from_iter(BTreeSet::from_iter(batch.named())));
        for cell in &batch.cells {
            if let Ok(position) = self.stage.specs.binary_search(&cell.spec) {
                job.end(CellId::new(position, cell.reversed.into()));
            }
        }
        self.put_back(id, job);
    }
}
