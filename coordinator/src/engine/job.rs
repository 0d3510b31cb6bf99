//! Jobs, their cells, and which of those have ended.

use std::collections::HashMap;

pub use fleetmark_common::judge::CellId;
use fleetmark_common::judge::History;
use fleetmark_proto::v1;
use roaring::RoaringTreemap;

use crate::{schedule::Place, store::Batch};

/// A job of a stage: its places in order, or the same place twice if it is local.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub Place, pub Place);

impl JobId {
    pub fn is_pairing(self) -> bool {
        self.0 != self.1
    }

    /// By rank.
    pub fn places(self) -> impl Iterator<Item = Place> + Clone {
        [self.0, self.1]
            .into_iter()
            .take(1 + usize::from(self.is_pairing()))
    }

    pub fn place(self, rank: usize) -> Place {
        if rank == 0 { self.0 } else { self.1 }
    }

    fn key(self) -> u64 {
        u64::from(self.0.code()) << 32 | u64::from(self.1.code())
    }
}

/// A job that has cells left.
pub struct Job {
    /// In order.
    remaining: Vec<CellId>,
    pub history: History,
}

impl Job {
    pub fn remaining(&self) -> &[CellId] {
        &self.remaining
    }

    /// False if the cell has ended before, or is none of this job's.
    pub fn end(&mut self, cell: CellId) -> bool {
        let found = self.remaining.binary_search(&cell);
        found.map(|index| self.remaining.remove(index)).is_ok()
    }
}

/// What has ended in one stage. A finished job costs about two bytes.
#[derive(Default)]
pub struct Progress {
    /// The stage's specs, in order.
    specs: Vec<u32>,
    done: RoaringTreemap,
    begun: HashMap<JobId, Job>,
}

impl Progress {
    pub fn new(stage: &v1::Stage) -> Self {
        Self {
            specs: stage.specs.clone(),
            ..Self::default()
        }
    }

    pub fn is_done(&self, id: JobId) -> bool {
        self.done.contains(id.key())
    }

    /// Lends out a job that is not done.
    pub fn take(&mut self, id: JobId) -> Job {
        self.begun.remove(&id).unwrap_or_else(|| Job {
            remaining: (0..self.specs.len())
                .flat_map(|position| {
                    (0..id.places().count()).map(move |rank| CellId::new(position, rank))
                })
                .collect(),
            history: History::default(),
        })
    }

    /// Takes a job back. True if it is done.
    pub fn put_back(&mut self, id: JobId, job: Job) -> bool {
        if job.remaining.is_empty() {
            self.done.insert(id.key());
            return true;
        }
        self.begun.insert(id, job);
        false
    }

    pub fn restore(&mut self, batch: &Batch) {
        let id = JobId(batch.places.0, batch.places.1);
        if self.is_done(id) {
            return;
        }
        let mut job = self.take(id);
        for cell in &batch.cells {
            if let Ok(position) = self.specs.binary_search(&cell.spec) {
                job.end(CellId::new(position, cell.reversed.into()));
            }
        }
        self.put_back(id, job);
    }
}
