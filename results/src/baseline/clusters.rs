//! Finding groups whose members are nearer to each other than to the rest.

use std::collections::BTreeMap;

use petgraph::unionfind::UnionFind;
use roaring::RoaringBitmap;

use crate::stats;

/// A step between tiers that is smaller than this can pass for noise.
const LEAST_STEP: f32 = 0.06;
/// With fewer partners for each member, a group cannot be told from chance.
const LEAST_PARTNERS: usize = 3;
/// With this many, the members of a group have partners in common.
const MANY_PARTNERS: usize = 12;

/// The cost between two nodes, or between two leaves that are known by their first nodes.
pub type Distance = ([u16; 2], f32);

pub struct Clusters {
    /// By node: the first of its group. None if nothing shows where it is.
    pub of: Vec<Option<u16>>,
    /// How much further it is between groups than within one.
    pub step: f32,
}

/// The least cost of each node, and the one that the best fifth of them reach.
pub fn least_costs(count: usize, distances: &[Distance]) -> (Vec<f32>, f32) {
    let mut least = vec![f32::INFINITY; count];
    for &(ends, cost) in distances {
        for end in ends.map(usize::from) {
            least[end] = least[end].min(cost);
        }
    }
    let top = stats::quantile(least.iter().copied().filter(|it| it.is_finite()), 0.2);
    (least, top.unwrap_or(0.0))
}

/// How far apart two costs of one tier can be.
pub fn tolerance(noise: f32) -> f32 {
    LEAST_STEP.max(2.5 * noise)
}

/// Those that are among each other's nearest share a group. None if there is only one.
pub fn find(count: usize, distances: &[Distance], noise: f32, adds: bool) -> Option<Clusters> {
    let first = find_within(tolerance(noise), count, distances, noise, adds)?;
    // Noise can split a group, which a large step leaves room to mend. Late nodes widen the step.
    let wider = (first.step / 2.5).min(2.0 * tolerance(noise));
    let may_mend = !adds && wider > tolerance(noise);
    may_mend
        .then(|| find_within(wider, count, distances, noise, adds))
        .flatten()
        .or(Some(first))
}

fn find_within(
    tolerance: f32,
    count: usize,
    distances: &[Distance],
    noise: f32,
    adds: bool,
) -> Option<Clusters> {
    let (least, top) = least_costs(count, distances);
    let measured = least.iter().filter(|cost| cost.is_finite()).count();
    let partners = 2 * distances.len() / measured.max(1);
    if partners < LEAST_PARTNERS {
        return None;
    }
    let is_dense = partners >= MANY_PARTNERS.min(measured - 1);
    let all = || (distances.iter()).map(|&([a, b], cost)| (usize::from(a), usize::from(b), cost));
    let mut mates = vec![RoaringBitmap::new(); count];
    for (a, b, cost) in all() {
        // Narrow nodes are as near to each other as to anyone. Late ones are not, if they have
        // met healthy ones.
        let may_be_slow = adds && (is_dense || a.abs_diff(b) == 1);
        let most = least[a]
            .min(least[b])
            .min(if may_be_slow { cost } else { top });
        if cost <= most + tolerance {
            mates[a].insert(b as u32);
            mates[b].insert(a as u32);
        }
    }
    let mut of = connect(&mates, partners >= MANY_PARTNERS);
    let tells = |end: usize| of[end].is_some() && (is_dense || least[end] <= top + tolerance);
    let (near, far): (Vec<_>, Vec<_>) = all()
        .filter(|&(a, b, _)| tells(a) && tells(b))
        .partition(|&(a, b, _)| of[a] == of[b]);
    let quantile =
        |pairs: &[(_, _, f32)], share| stats::quantile(pairs.iter().map(|it| it.2), share);
    let step = quantile(&far, 0.5)? - quantile(&near, 0.4)?;
    let is_chance = far.len() < 3 || adds && !is_dense && 10 * far.len() < near.len();
    if is_chance || step <= LEAST_STEP.max(2.0 * noise) {
        return None;
    }
    place_loners(&mut of, all(), step);
    Some(Clusters { of, step })
}

/// Among many pairs, some far ones look near by chance. Their ends have few mates in common.
fn connect(mates: &[RoaringBitmap], is_dense: bool) -> Vec<Option<u16>> {
    let mut groups = UnionFind::new(mates.len());
    for (a, own) in mates.iter().enumerate() {
        for b in own.iter().map(|b| b as usize).filter(|&b| a < b) {
            let fewest = own.len().min(mates[b].len());
            let is_chance = || 3 * own.intersection_len(&mates[b]) + 1 < fewest;
            if !(groups.equiv(a, b) || is_dense && is_chance()) {
                groups.union(a, b);
            }
        }
    }
    let (labels, mut members) = (groups.into_labeling(), BTreeMap::<_, Vec<u16>>::new());
    for (node, &label) in labels.iter().enumerate() {
        members.entry(label).or_default().push(node as u16);
    }
    let first = |label| {
        Some(&members[label])
            .filter(|it| it.len() > 1)
            .map(|it| it[0])
    };
    labels.iter().map(first).collect()
}

/// A slow node is nobody's nearest, but its own nearest still show where it is. Failing that, it
/// is in the group that has the nodes before and after it.
fn place_loners(
    of: &mut [Option<u16>],
    distances: impl Iterator<Item = (usize, usize, f32)>,
    step: f32,
) {
    let mut seen: BTreeMap<usize, BTreeMap<u16, Vec<f32>>> = BTreeMap::new();
    for (a, b, cost) in distances {
        if let (loner, (None, Some(group))) | (loner, (Some(group), None)) =
            (if of[a].is_none() { a } else { b }, (of[a], of[b]))
        {
            let costs = seen.entry(loner).or_default().entry(group);
            costs.or_default().push(cost);
        }
    }
    let known = Vec::from_iter((0..of.len()).filter(|&node| of[node].is_some()));
    for two in known.windows(2) {
        if of[two[0]] == of[two[1]] {
            let group = of[two[0]];
            of[two[0]..two[1]].fill(group);
        }
    }
    for (loner, by_group) in seen {
        let typical = |(group, costs)| Some((stats::median(costs)?, group));
        let mut by_cost: Vec<(f32, u16)> = by_group.into_iter().filter_map(typical).collect();
        by_cost.sort_by(|a, b| a.0.total_cmp(&b.0));
        if (by_cost.get(1)).is_some_and(|next| next.0 - by_cost[0].0 > step / 2.0) {
            of[loner] = Some(by_cost[0].1);
        }
    }
}
