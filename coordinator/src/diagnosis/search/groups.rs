//! Causes that several endpoints share: a switch, or the inside of a node.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    PARTNERS, SUSPICIOUS, Search,
    graph::{Effect, Graph},
};
use crate::{
    diagnosis::{
        sheet::{self, Reading},
        suspect::{Part, Probe},
    },
    schedule::Place,
};

/// The share of a group's readings that must be bad. A few bad members do not reach it.
const NEARLY_ALL: f32 = 0.86;

type Groups<K> = BTreeMap<K, BTreeSet<Place>>;

impl Search<'_> {
    /// Each rail of a leaf is looked at by itself. If all are to blame, they are joined later.
    pub(super) fn switches(&mut self, graph: &mut Graph) {
        let likeness = &self.yardstick.likeness;
        let mut groups: Groups<(usize, usize)> = BTreeMap::new();
        for &end in graph.by_end.keys() {
            if let Some(leaf) = likeness.tiers.leaf(end.node()) {
                let key = (leaf, likeness.site.rail(end));
                groups.entry(key).or_default().insert(end);
            }
        }
        for ((leaf, rail), effects) in self.explain_groups(graph, &groups) {
            let members = &groups[&(leaf, rail)];
            let nodes = 0..likeness.site.nodes.len();
            let has_rails = (members.iter())
                .any(|end| end.gpu().is_some() && likeness.site.gpus(end.node()) > 1);
            let part = Part::Switch {
                nodes: Vec::from_iter(nodes.filter(|&it| likeness.tiers.leaf(it) == Some(leaf))),
                rail: has_rails.then_some(rail),
            };
            self.blame_group(graph, part, &effects[0]);
            for effect in &effects {
                for &edge in &effect.edges {
                    graph.edges[edge].explained += effect.excess;
                }
            }
            let burden = effects.iter().map(|it| it.excess).fold(0.0, f32::max);
            self.burdens.extend(members.iter().map(|&it| (it, burden)));
        }
    }

    pub(super) fn whole_nodes(&mut self, graph: &mut Graph) {
        let mut groups: Groups<usize> = BTreeMap::new();
        for &end in graph.by_end.keys() {
            groups.entry(end.node()).or_default().insert(end);
        }
        for (node, effects) in self.explain_groups(graph, &groups) {
            self.blame_group(graph, Part::Node(node), &effects[0]);
            self.blamed.extend(&groups[&node]);
        }
    }

    fn explain_groups<K: Copy + Ord>(
        &self,
        graph: &mut Graph,
        groups: &Groups<K>,
    ) -> Vec<(K, Vec<Effect>)> {
        let keys = groups.keys().copied().collect();
        graph.explain(keys, |graph, key| self.assess_group(graph, &groups[&key]))
    }

    /// The readings that leave the group, and those within it, are judged apart: a bad uplink
    /// touches only the first, and with two leaves only the second tell which is slow.
    fn assess_group(&self, graph: &Graph, members: &BTreeSet<Place>) -> Vec<Effect> {
        let edges = members.iter().flat_map(|end| &graph.by_end[end]);
        let edges: BTreeSet<usize> = edges.copied().collect();
        let (within, leaving): (Vec<usize>, Vec<usize>) = edges.iter().partition(|&&edge| {
            let Reading { from, to, .. } = &graph.edges[edge].reading;
            members.contains(from) && members.contains(to)
        });
        let floor = self.yardstick.floor;
        let is_shared = |effect: &Effect, least_members: usize| {
            let mark = (0.6 * floor).max(effect.excess / 3.0);
            let is_bad = |&&edge: &&usize| graph.edges[edge].excess > mark;
            let bad = || effect.edges.iter().filter(is_bad);
            let ends = bad().map(|&edge| &graph.edges[edge].reading);
            let ends: BTreeSet<Place> = ends.flat_map(|it| [it.from, it.to]).collect();
            let touched = ends.intersection(members).count();
            let others = ends.len() - touched;
            effect.excess > self.bar(floor, SUSPICIOUS, effect.edges.len())
                && bad().count() as f32 >= NEARLY_ALL * effect.edges.len() as f32
                && touched >= least_members.max(members.len() / 2)
                && others != 1
                && graph.pairs(&effect.edges) + 1 >= touched
        };
        let leaving = graph.effect(&leaving, |reading| members.contains(&reading.from));
        let leaving = leaving.filter(|effect| is_shared(effect, 2));
        let within = graph
            .effect(&within, |_| true)
            .filter(|effect| match leaving {
                Some(_) => effect.excess > floor / 2.0,
                None => is_shared(effect, 3) && !has_hub(graph, effect),
            });
        leaving.into_iter().chain(within).collect()
    }

    fn blame_group(&mut self, graph: &Graph, part: Part, effect: &Effect) {
        let mut suspect = self.suspect(graph, part, effect, self.yardstick.floor);
        let (mut pairs, mut uses) = (BTreeSet::new(), BTreeMap::<Place, usize>::new());
        for reading in &suspect.evidence {
            let ends = [reading.from, reading.to];
            let is_idle = ends.iter().all(|end| uses.get(end).is_none_or(|&n| n < 2));
            if is_idle && pairs.len() < PARTNERS && pairs.insert(sheet::pair(reading.trip())) {
                ends.iter()
                    .for_each(|&end| *uses.entry(end).or_default() += 1);
            }
        }
        let probe = |&edge: &usize| -> Probe {
            let edge = &graph.edges[edge];
            (edge.reading.trip(), edge.explained)
        };
        let probes = effect.edges.iter().map(probe);
        suspect.probes = Vec::from_iter(probes.filter(|it| pairs.contains(&sheet::pair(it.0))));
        self.suspects.push(suspect);
    }
}

/// Whether one endpoint is in all of the edges.
fn has_hub(graph: &Graph, effect: &Effect) -> bool {
    let readings = || effect.edges.iter().map(|&edge| &graph.edges[edge].reading);
    let mut candidates = readings().take(1).flat_map(|it| [it.from, it.to]);
    candidates.any(|hub| readings().all(|it| it.from == hub || it.to == hub))
}
