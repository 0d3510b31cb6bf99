//! Which endpoints share a switch: by their topology, and by who is nearest to whom.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::clusters::{self, Clusters, Distance};
use crate::{Place, Site, Trip, matrix::Matrix, stats};

/// One flow loses less than this to distance alone.
const NARROW_STEP: f32 = 0.3;

pub struct Tiers {
    site: Arc<Site>,
    /// By node: the switches that its topology has above it, from the top down, as numbers.
    above: Vec<Vec<usize>>,
    /// The levels that all nodes with a topology have in common.
    root: usize,
    /// By rail and node: the first node of its leaf.
    leaves: Vec<Vec<Option<u16>>>,
    /// By rail and leaf: its group in a tier that the topology does not show, if there is one.
    groups: Vec<Option<Clusters>>,
    pub is_inferred: bool,
    /// No distance is taken to be by design.
    is_flat: bool,
}

impl Tiers {
    /// `noise` is the standard deviation of a reading.
    pub fn new(site: Arc<Site>, matrix: &Matrix, noise: f32) -> Self {
        let (count, adds) = (site.nodes.len(), matrix.delays_add());
        let known = site.nodes.iter().filter(|node| !node.topology.is_empty());
        let is_inferred = 2 * known.count() <= count;
        let (above, known_leaves) = read(&site);
        let rails = distances(&site, matrix);
        let infer = |it: &Vec<_>| clusters::find(count, it, noise, adds);
        let inferred = Vec::from_iter(rails.iter().map(|it| is_inferred.then(|| infer(it))?));
        let is_design = |leaves: &Clusters| adds || !has_narrow_uplinks(leaves);
        let is_flat = is_inferred && !inferred.iter().flatten().any(is_design);
        let leaves = Vec::from_iter(inferred.into_iter().map(|leaves| match leaves {
            Some(leaves) => leaves.of,
            None if is_inferred => vec![is_flat.then_some(0); count],
            None => known_leaves.clone(),
        }));
        let groups = rails.iter().zip(&leaves).map(|(distances, leaves)| {
            clusters::find(
                count,
                &between_leaves(distances, leaves, noise),
                noise,
                adds,
            )
        });
        let mut known = above.iter().filter(|switches| !switches.is_empty());
        let first = known.next();
        let root = known.filter_map(|other| Some(common(first?, other))).min();
        Self {
            groups: groups.collect(),
            root: root.unwrap_or(0),
            site,
            above,
            leaves,
            is_inferred,
            is_flat,
        }
    }

    pub fn leaf(&self, end: Place) -> Option<usize> {
        self.leaves[self.site.rail(end)][end.node()].map(usize::from)
    }

    pub fn share_leaf(&self, (a, b): Trip) -> bool {
        self.leaf(a).is_some_and(|leaf| Some(leaf) == self.leaf(b))
    }

    /// The same for pairs that are equally far apart.
    pub fn closeness(&self, (a, b): Trip) -> usize {
        if self.is_flat || self.share_leaf((a, b)) {
            return usize::MAX;
        }
        let group = |end| self.groups[self.site.rail(end)].as_ref()?.of[self.leaf(end)?];
        let shared = match self.is_inferred {
            true => 0,
            false => common(&self.above[a.node()], &self.above[b.node()]).max(self.root),
        };
        2 * shared + usize::from(group(a).is_some() && group(a) == group(b))
    }
}

fn common(a: &[usize], b: &[usize]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// By node: the switches above it, and the first node of its leaf.
fn read(site: &Site) -> (Vec<Vec<usize>>, Vec<Option<u16>>) {
    let (mut numbers, mut firsts) = (HashMap::new(), HashMap::new());
    let read = |(index, node): (usize, _)| {
        let mut above: Vec<usize> = Vec::new();
        for switch in str::split_terminator(node, '.') {
            let next = numbers.len();
            let key = (above.last().copied(), switch);
            above.push(*numbers.entry(key).or_insert(next));
        }
        let leaf = (above.last()).map(|&leaf| *firsts.entry(leaf).or_insert(index as u16));
        (above, leaf)
    };
    let paths = site.nodes.iter().map(|node| node.topology.as_str());
    paths.enumerate().map(read).unzip()
}

/// By rail.
fn distances(site: &Site, matrix: &Matrix) -> Vec<Vec<Distance>> {
    let mut rails = vec![Vec::new(); site.rail_count()];
    for readings in matrix.pairs() {
        let (first, last) = (&readings[0], &readings[readings.len() - 1]);
        let (rail, (a, b)) = (site.rail(first.from), first.nodes());
        if let Some((out, back)) = first.cost().zip(last.cost())
            && rail == site.rail(first.to)
            && matrix.crosses_fabric(first)
            && !(matrix.has_unusual_world(first) || matrix.has_unusual_world(last))
        {
            rails[rail].push(([a as u16, b as u16], out.midpoint(back)));
        }
    }
    rails
}

/// Only nodes that have done well with someone count.
fn between_leaves(distances: &[Distance], leaves: &[Option<u16>], noise: f32) -> Vec<Distance> {
    const ENOUGH: usize = 64;
    let (least, top) = clusters::least_costs(leaves.len(), distances);
    let leaf =
        |node: usize| leaves[node].filter(|_| least[node] <= top + clusters::tolerance(noise));
    let mut between: BTreeMap<[u16; 2], Vec<f32>> = BTreeMap::new();
    for &(ends, cost) in distances {
        if let [Some(a), Some(b)] = ends.map(|end| leaf(end.into()))
            && a != b
        {
            let costs = between.entry([a.min(b), a.max(b)]).or_default();
            costs.extend((costs.len() < ENOUGH).then_some(cost));
        }
    }
    let typical = |(ends, costs)| Some((ends, stats::quantile(costs, 0.3)?));
    between.into_iter().filter_map(typical).collect()
}

/// Leaves that reach each other at full speed look like one. So where one group dwarfs the
/// others, it is their uplinks that set them apart.
fn has_narrow_uplinks(leaves: &Clusters) -> bool {
    let mut sizes = vec![0; leaves.of.len()];
    (leaves.of.iter().flatten()).for_each(|&leaf| sizes[usize::from(leaf)] += 1);
    sizes.sort_unstable_by(|a: &usize, b| b.cmp(a));
    let is_most = 2 * sizes[0] > sizes.iter().sum();
    is_most && sizes[0] >= 2 * sizes[1] && leaves.step >= NARROW_STEP
}
