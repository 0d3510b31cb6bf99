//! Remembering which cells kill a node's worker, so that each is paid for once and not in every
//! pairing. A stage has one transport, so this lasts for one stage.

use std::collections::HashMap;

use fleetmark_plan::{
    job::{Ended, Job},
    retry::{CellId, Crash},
};
use fleetmark_proto::v1::{Failure, Measurement};
use fleetmark_results::Place;
use roaring::RoaringTreemap;

use super::job::JobId;

/// A node's part in a cell. The target of an operation runs other code than its source, and GPUs
/// of one node do not use the network.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Part(u64);

impl Part {
    fn new(job: JobId, cell: CellId, rank: usize) -> Self {
        let is_source = cell.source() == rank;
        let is_remote = job.0.node() != job.1.node();
        let (node, position) = (job.ends()[rank].node() as u64, cell.position() as u64);
        Self(position << 32 | node << 2 | u64::from(is_source) << 1 | u64::from(is_remote))
    }
}

#[derive(Default)]
pub struct KnownCrashes {
    survived: RoaringTreemap,
    /// Parts that kill any worker of the node, with the reason.
    fatal: HashMap<Part, String>,
    /// Where it may be the GPU or the partner that is broken: the crashes so far, and the reason.
    doubtful: HashMap<(Part, Place), (u32, String)>,
}

impl KnownCrashes {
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
            let key = (part, job.ends()[crash.rank]);
            self.doubtful.entry(key).or_insert((0, crash.reason)).0 += 1;
        }
    }

    /// Ends, untried, the cells that are known to kill a worker.
    pub fn end_fatal_cells(&self, id: JobId, job: &mut Job) -> Ended {
        if self.fatal.is_empty() && self.doubtful.is_empty() {
            return Vec::new();
        }
        job.end_where(|cell| self.outcome(id, cell))
    }

    fn outcome(&self, job: JobId, cell: CellId) -> Option<Measurement> {
        let reason = job
            .ends()
            .into_iter()
            .enumerate()
            .find_map(|(rank, place)| {
                let part = Part::new(job, cell, rank);
                let twice =
                    (self.doubtful.get(&(part, place))).filter(|(crashes, _)| *crashes >= 2);
                let reason = self.fatal.get(&part).or(twice.map(|(_, reason)| reason));
                reason.filter(|_| !self.survived.contains(part.0))
            })?;
        let reason =
            format!("this was not tried, because it crashed a worker earlier in the run: {reason}");
        Some(Measurement::failed(Failure::Crash, reason))
    }
}
