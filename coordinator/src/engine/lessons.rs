//! Remembering which cells kill a node's worker, so that each is paid for once and not in every
//! pairing. A stage has one transport, and its lessons end with it.

use std::collections::HashMap;

use fleetmark_common::judge::Crash;
use fleetmark_proto::v1::{Failure, Measurement};
use roaring::RoaringTreemap;

use super::job::{CellId, JobId};
use crate::schedule::Place;

/// A node's part in a cell. The target of an operation runs other code than its source, and GPUs
/// of one node do not use the network.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Part(u64);

impl Part {
    fn new(job: JobId, cell: CellId, rank: usize) -> Self {
        let is_source = cell.source() == rank;
        let is_remote = job.0.node() != job.1.node();
        let (node, position) = (job.place(rank).node() as u64, cell.position() as u64);
        Self(position << 32 | node << 2 | u64::from(is_source) << 1 | u64::from(is_remote))
    }
}

#[derive(Default)]
pub struct Lessons {
    survived: RoaringTreemap,
    /// Parts that kill any worker of the node, with the reason.
    fatal: HashMap<Part, String>,
    /// Where it may be the GPU or the partner that is broken: the crashes so far, and the reason.
    doubtful: HashMap<(Part, Place), (u32, String)>,
}

impl Lessons {
    pub fn survived(&mut self, job: JobId, cell: CellId) {
        self.survived
            .extend((0..2).map(|rank| Part::new(job, cell, rank).0));
    }

    /// `link_works` if the job measured another cell in the same direction.
    pub fn crashed(&mut self, job: JobId, crash: Crash, link_works: bool) {
        let part = Part::new(job, crash.cell, crash.rank);
        if link_works {
            self.fatal.insert(part, crash.reason);
        } else {
            let key = (part, job.place(crash.rank));
            self.doubtful.entry(key).or_insert((0, crash.reason)).0 += 1;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fatal.is_empty() && self.doubtful.is_empty()
    }

    /// How a cell ends untried, if it is known to kill a worker.
    pub fn foresee(&self, job: JobId, cell: CellId) -> Option<Measurement> {
        let reason = job.places().enumerate().find_map(|(rank, place)| {
            let part = Part::new(job, cell, rank);
            let twice = (self.doubtful.get(&(part, place))).filter(|(crashes, _)| *crashes >= 2);
            let reason = self.fatal.get(&part).or(twice.map(|(_, reason)| reason));
            reason.filter(|_| !self.survived.contains(part.0))
        })?;
        let reason = format!("not tried, since it killed a worker before: {reason}");
        Some(Measurement::failed(Failure::Crash, reason))
    }
}
