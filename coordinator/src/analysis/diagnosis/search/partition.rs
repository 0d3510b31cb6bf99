//! Sets of nodes that each work, and cannot reach each other.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_proto::v1::Symptom;
use fleetmark_results::{
    Place, Trip,
    baseline::Baseline,
    matrix::{Matrix, Reading},
};
use petgraph::unionfind::UnionFind;

use super::Retests;
use crate::analysis::diagnosis::suspect::{Part, RetestState, Suspect};

/// Fewer failed pairs may each be a link.
const LEAST_PAIRS: usize = 3;
/// A node that has reached nobody is tried with so many of the sets.
const TRIED_SETS: usize = 3;

#[derive(Default)]
pub struct Partition {
    /// By node: its set's number, if it has reached another node.
    sets: Vec<Option<usize>>,
    /// The failures between sets. Empty if there is no partition.
    across: Vec<Reading>,
    /// For nodes that have reached nobody: a retest that may show them to be only cut off.
    untried: BTreeMap<usize, Trip>,
    /// Those of them that have not met every set.
    unplaced: BTreeSet<usize>,
}

impl Partition {
    pub fn new(matrix: &Matrix, baseline: &Baseline, retests: &Retests) -> Self {
        if baseline.symptom != Symptom::Failing {
            return Self::default();
        }
        let retested = retests.values().flatten().map(|it| &it.reading);
        let all = matrix
            .readings
            .iter()
            .chain(retested)
            .filter(|it| !it.is_inside_node());
        let with = |excess: f32| {
            all.clone()
                .filter(move |it| baseline.excess(it) == Some(excess))
        };
        let count = baseline.classes.site.nodes.len();
        let (mut reached, mut members) = (UnionFind::new(count), BTreeMap::new());
        for reading in with(0.0) {
            if reached.union(reading.from.node(), reading.to.node()) {
                members.extend([reading.from, reading.to].map(|end| (end.node(), end)));
            }
        }
        let sets = Vec::from_iter(
            (0..count).map(|it| members.contains_key(&it).then(|| reached.find_mut(it))),
        );
        let (mut across, mut alone) = (Vec::new(), BTreeMap::<usize, (Place, BTreeSet<_>)>::new());
        for reading in with(1.0) {
            for (end, other) in [reading.trip(), (reading.to, reading.from)] {
                if sets[end.node()].is_none() {
                    let known = alone.entry(end.node()).or_insert((end, BTreeSet::new()));
                    known.0 = known.0.min(end);
                    known.1.insert(sets[other.node()]);
                }
            }
            let [a, b] = [reading.from, reading.to].map(|end| sets[end.node()]);
            across.extend((a.is_some() && b.is_some() && a != b).then_some(*reading));
        }
        if BTreeSet::from_iter(across.iter().map(Reading::nodes)).len() < LEAST_PAIRS {
            across.clear();
        }
        let examples = BTreeMap::from_iter(members.iter().map(|(&node, &end)| (sets[node], end)));
        let (mut untried, mut unplaced) = (BTreeMap::new(), BTreeSet::new());
        for (&node, (end, met)) in &alone {
            // A node is set aside after a few failures, maybe before it has met its own side.
            let next = alone
                .range(node + 1..)
                .chain(alone.range(..node).rev())
                .next();
            let next = next.filter(|_| !met.contains(&None)).map(|it| it.1.0);
            let sets = examples
                .iter()
                .take(if across.is_empty() { 0 } else { TRIED_SETS });
            let other_set = sets.filter(|it| !met.contains(it.0)).map(|it| *it.1).next();
            unplaced.extend(other_set.map(|_| node));
            untried.extend(other_set.or(next).map(|other| (node, (*end, other))));
        }
        Self {
            sets,
            across,
            untried,
            unplaced,
        }
    }

    /// Whether it accounts for a failure between these ends.
    pub fn cuts(&self, (a, b): Trip) -> bool {
        let (a, b) = (a.node(), b.node());
        let is_across = || self.sets[a].zip(self.sets[b]).is_some_and(|(a, b)| a != b);
        let may_be = || a != b && (self.unplaced.contains(&a) || self.unplaced.contains(&b));
        !self.across.is_empty() && (is_across() || may_be())
    }

    /// Adds its own suspects, and holds back those that may only be cut off.
    pub fn amend(self, suspects: &mut Vec<Suspect>) {
        for suspect in suspects.iter_mut() {
            let node = match suspect.part {
                Part::Node(node) => node,
                Part::Port(end) | Part::Nic(end) => end.node(),
                _ => continue,
            };
            if self.untried.contains_key(&node) && suspect.state == RetestState::Confirmed {
                (suspect.state, suspect.probes) = (RetestState::Untried, Vec::new());
            }
        }
        let untried = |(node, trip)| Suspect::unproven(Part::Node(node), vec![trip]);
        suspects.extend(self.untried.into_iter().map(untried));
        let pairs = BTreeSet::from_iter(self.across.iter().map(Reading::nodes)).len();
        let mut sets: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (node, set) in self.sets.into_iter().enumerate() {
            set.into_iter()
                .for_each(|set| sets.entry(set).or_default().push(node));
        }
        let mut sets = Vec::from_iter(sets.into_values());
        sets.sort();
        suspects.extend(
            (pairs > 0).then(|| Suspect::new(Part::Partition(sets), self.across, pairs, 1.0)),
        );
    }
}
