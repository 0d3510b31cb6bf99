//! Which members of a scan's world start together next.
//!
//! One bad member or link fails a whole world, and says little of which it is. So a world that
//! fails ends no cell: it is split, down to pairings of two. Later worlds avoid what those found.
//! Pairs that a scan leaves are measured one by one after it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use fleetmark_plan::retry::History;
use fleetmark_results::Place;

use super::{job::JobId, quarantine::Quarantine, queue::ReadyJob};

/// A planned world's parts run one after the other, so past either of these, pairings side by side
/// are quicker. A dead link takes about 30 attempts.
const MAX_ATTEMPTS: u32 = 64;
const MAX_FAILED_WORLDS: u32 = 12;

/// What is left of a planned world.
struct Parts {
    /// The last is next. It stays until it has no pair left, or fails.
    left: Vec<Vec<Place>>,
    attempts: u32,
    failed_worlds: u32,
}

#[derive(Default)]
pub struct Scan {
    /// By planned world, for those under way.
    parts: HashMap<JobId, Parts>,
    /// Pairings that did not simply work. Every member of a world connects to every other, so none
    /// may have both ends of one.
    troubled: HashSet<JobId>,
    /// Endpoints with many of those.
    quarantine: Quarantine,
    has_worked: bool,
    is_given_up: bool,
}

impl Scan {
    /// The endpoints from which the next attempt is made. None once the world is finished.
    pub fn part(&mut self, world: &ReadyJob) -> Option<Vec<Place>> {
        let parts = self.parts.entry(world.job).or_insert_with(|| Parts {
            left: vec![world.places.to_vec()],
            attempts: 0,
            failed_worlds: 0,
        });
        let is_spent = parts.attempts >= MAX_ATTEMPTS || parts.failed_worlds >= MAX_FAILED_WORLDS;
        self.is_given_up |= is_spent && !self.has_worked;
        let next = parts.left.last().filter(|_| !is_spent && !self.is_given_up);
        let Some(mut part) = next.cloned() else {
            self.parts.remove(&world.job);
            return None;
        };
        part.retain(|&place| self.quarantine.failed_partners(place).is_none());
        Some(part)
    }

    pub fn finish_part(&mut self, world: &ReadyJob) {
        if let Some(parts) = self.parts.get_mut(&world.job) {
            parts.left.pop();
        }
    }

    /// Keeps the pairs that can share a world, and favours the endpoints that have most.
    pub fn keep_compatible(&self, pairs: &mut Vec<JobId>) {
        let mut counts = BTreeMap::<Place, usize>::new();
        for end in pairs.iter().flat_map(|pair| pair.ends()) {
            *counts.entry(end).or_default() += 1;
        }
        let mut ends = Vec::from_iter(counts.keys().copied());
        ends.sort_by_key(|end| Reverse(counts[end]));
        // With one peer on the network, NVSHMEM sends atomics through the NIC inside a node too.
        let spans_nodes = ends.iter().any(|it| it.node() != ends[0].node());
        let mut members = Vec::new();
        for end in ends {
            let clashes = |&other: &Place| {
                spans_nodes && other.node() == end.node()
                    || (self.troubled).contains(&JobId(end.min(other), end.max(other)))
            };
            if !members.iter().any(clashes) {
                members.push(end);
            }
        }
        if members.len() < counts.len() {
            pairs.retain(|pair| pair.ends().iter().all(|end| members.contains(end)));
        }
    }

    /// After a world of these members has measured all its pairs, or has not.
    pub fn world_ended(&mut self, due: &ReadyJob, has_worked: bool) {
        self.has_worked |= has_worked;
        let Some(parts) = self.spend_attempt(due) else {
            return;
        };
        if has_worked {
            return self.quarantine.succeeded(&due.places);
        }
        parts.failed_worlds += 1;
        let whole = parts.left.pop().unwrap_or_default();
        if whole.iter().all(|it| it.node() == whole[0].node()) {
            // A node's few pairs are done sooner side by side.
            return;
        }
        let quarter = |n: usize| &whole[n * whole.len() / 4..(n + 1) * whole.len() / 4];
        // Every two of four quarters: half the members each, and together every pair.
        let halves = [(2, 3), (0, 1), (1, 2), (0, 3), (1, 3), (0, 2)];
        (parts.left).extend(halves.map(|(a, b)| [quarter(a), quarter(b)].concat()));
    }

    /// After a pairing of two is done.
    pub fn pairing_ended(&mut self, due: &ReadyJob, history: &History) {
        self.spend_attempt(due);
        if history.measured.contains(&true) && !history.troubled && history.failed_ways.is_empty() {
            self.quarantine.succeeded(&due.places);
        } else {
            self.quarantine.failed(due.job);
            self.troubled.insert(due.job);
        }
    }

    fn spend_attempt(&mut self, due: &ReadyJob) -> Option<&mut Parts> {
        let parts = self.parts.get_mut(&due.within.as_ref()?.job)?;
        parts.attempts += 1;
        Some(parts)
    }
}
