//! Which nodes share a switch: by their topology or, with none, by who is nearest to whom.

use std::collections::{BTreeMap, HashMap};

use petgraph::unionfind::UnionFind;
use roaring::RoaringBitmap;

use super::{
    sheet::{Reading, Sheet},
    site::Site,
    stats,
};

/// A step between tiers that is smaller than this can pass for noise.
const LEAST_STEP: f32 = 0.06;
/// With fewer partners for each node, a group cannot be told from chance.
const LEAST_PARTNERS: usize = 3;

/// With this many, the nodes of a leaf have partners in common.
const MANY_PARTNERS: usize = 12;

pub struct Tiers {
    /// By node: the switches above it from the top down, as numbers.
    above: Vec<Vec<usize>>,
    /// The levels that all nodes with a topology have in common.
    root: usize,
}

impl Tiers {
    /// `noise` is the standard deviation of a reading.
    pub fn new(site: &Site, sheet: &Sheet, noise: f32) -> Self {
        let known = site.nodes.iter().filter(|node| !node.topology.is_empty());
        let is_inferred = 2 * known.count() <= site.nodes.len();
        let above = match is_inferred {
            true => Vec::from_iter(infer(site, sheet, noise).into_iter().map(|leaf| vec![leaf])),
            false => read(site),
        };
        let mut known = above.iter().filter(|switches| !switches.is_empty());
        let first = known.next();
        let root = known.filter_map(|other| Some(common(first?, other))).min();
        Self {
            root: root.unwrap_or(0),
            above,
        }
    }

    pub fn leaf(&self, node: usize) -> Option<usize> {
        self.above[node].last().copied()
    }

    pub fn share_leaf(&self, a: usize, b: usize) -> bool {
        self.leaf(a).is_some() && self.leaf(a) == self.leaf(b)
    }

    /// The same for pairs of nodes that are equally far apart.
    pub fn closeness(&self, a: usize, b: usize) -> usize {
        match self.share_leaf(a, b) {
            true => usize::MAX,
            false => common(&self.above[a], &self.above[b]).max(self.root),
        }
    }
}

fn common(a: &[usize], b: &[usize]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

fn read(site: &Site) -> Vec<Vec<usize>> {
    let mut numbers = HashMap::new();
    let mut all = Vec::new();
    for node in &site.nodes {
        let mut above: Vec<usize> = Vec::new();
        for switch in node.topology.split_terminator('.') {
            let next = numbers.len();
            let key = (above.last().copied(), switch);
            above.push(*numbers.entry(key).or_insert(next));
        }
        all.push(above);
    }
    all
}

/// For each pair of nodes, its cost and that cost's standard error. Slow rails, slow directions
/// and spikes are left out.
fn distances<'a>(
    site: &'a Site,
    sheet: &'a Sheet,
    noise: f32,
) -> impl Iterator<Item = (usize, usize, f32, f32)> + 'a {
    let by_nodes = sheet.readings.chunk_by(|a, b| a.nodes() == b.nodes());
    by_nodes.filter_map(move |readings| {
        let is_plain =
            |it: &&Reading| !it.is_inside_node() && site.rail(it.from) == site.rail(it.to);
        let costs = || readings.iter().filter(is_plain).filter_map(Reading::cost);
        let typical = stats::median(costs())?;
        let alike = costs().filter(|&cost| cost <= typical + 5.0 * noise);
        let (sum, count) = alike.fold((0.0, 0.0), |(sum, count), cost| (sum + cost, count + 1.0));
        let (a, b) = readings[0].nodes();
        Some((a, b, sum / count, noise / f32::sqrt(count)))
    })
}

/// A leaf for each node. Nodes that are among each other's nearest share one. A slow node is
/// nobody's nearest, but its own nearest still show where it is.
fn infer(site: &Site, sheet: &Sheet, noise: f32) -> Vec<usize> {
    let count = site.nodes.len();
    let distances = || distances(site, sheet, noise);
    let (mut least, mut pairs) = (vec![f32::INFINITY; count], 0);
    for (a, b, cost, _) in distances() {
        (least[a], least[b]) = (least[a].min(cost), least[b].min(cost));
        pairs += 1;
    }
    let measured = least.iter().filter(|cost| cost.is_finite()).count();
    if 2 * pairs < LEAST_PARTNERS * measured {
        return vec![0; count];
    }
    let is_nearest =
        |node: usize, cost: f32, error: f32| cost <= least[node] + (3.5 * error).max(LEAST_STEP);
    let mut mates = vec![RoaringBitmap::new(); count];
    for (a, b, cost, error) in distances() {
        if is_nearest(a, cost, error) && is_nearest(b, cost, error) {
            mates[a].insert(b as u32);
            mates[b].insert(a as u32);
        }
    }
    let has_mate = Vec::from_iter(mates.iter().map(|own| !own.is_empty()));
    let mut leaves = connect(&mates, 2 * pairs >= MANY_PARTNERS * measured);
    let mut seen: BTreeMap<usize, BTreeMap<usize, Vec<f32>>> = BTreeMap::new();
    for (a, b, cost, _) in distances().filter(|&(a, b, ..)| has_mate[a] != has_mate[b]) {
        let (loner, other) = if has_mate[a] { (b, a) } else { (a, b) };
        let costs = seen.entry(loner).or_default().entry(leaves[other]);
        costs.or_default().push(cost);
    }
    let step = step(distances(), &leaves, &has_mate);
    let Some(step) = step.filter(|&step| step > LEAST_STEP.max(2.0 * noise)) else {
        return vec![0; count];
    };
    for (loner, by_leaf) in seen {
        let typical = |(leaf, costs)| Some((stats::median(costs)?, leaf));
        let mut by_cost: Vec<(f32, usize)> = by_leaf.into_iter().filter_map(typical).collect();
        by_cost.sort_by(|a, b| a.0.total_cmp(&b.0));
        let typical = stats::median(by_cost[1..].iter().map(|other| other.0));
        if typical.is_some_and(|typical| typical - by_cost[0].0 > step / 2.0) {
            leaves[loner] = by_cost[0].1;
        }
    }
    leaves
}

/// Among many pairs, some far ones look near by chance. Their ends have no mate in common.
fn connect(mates: &[RoaringBitmap], is_dense: bool) -> Vec<usize> {
    let mut leaves = UnionFind::new(mates.len());
    for (a, own) in mates.iter().enumerate() {
        for b in own.iter().map(|b| b as usize).filter(|&b| a < b) {
            let is_chance = || own.len().min(mates[b].len()) > 1 && own.is_disjoint(&mates[b]);
            if !(leaves.equiv(a, b) || is_dense && is_chance()) {
                leaves.union(a, b);
            }
        }
    }
    leaves.into_labeling()
}

/// How much further it is between leaves than within one. None if there is only one.
fn step(
    distances: impl Iterator<Item = (usize, usize, f32, f32)>,
    leaves: &[usize],
    has_mate: &[bool],
) -> Option<f32> {
    let (mut near, mut far) = (Vec::new(), Vec::new());
    for (a, b, cost, _) in distances.filter(|&(a, b, ..)| has_mate[a] && has_mate[b]) {
        let side = if leaves[a] == leaves[b] {
            &mut near
        } else {
            &mut far
        };
        side.push(cost);
    }
    Some(stats::median(far)? - stats::quantile(near, 0.4)?)
}
