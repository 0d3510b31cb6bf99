//! Pairs inside a server that are slower than its others by design.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Place, Site, Trip, matrix::Reading, pair};

/// Crossing to the other socket costs less than 1.3 times, and lacking an NVLink bridge 4 to 30.
const OTHER_SOCKET: f32 = 0.26;
const NO_BRIDGE: std::ops::Range<f32> = 1.4..3.4;

/// `readings` are one server's. Costs within `tolerance` of each other are alike.
pub fn slow_by_design(site: &Site, readings: &[Reading], tolerance: f32) -> Vec<Trip> {
    let (mut pairs, mut best) = (BTreeMap::<Trip, f32>::new(), BTreeMap::<Place, f32>::new());
    for (trip, cost) in readings
        .iter()
        .filter_map(|it| Some((it.trip(), it.cost()?)))
    {
        let lower = |known: &mut f32| *known = known.min(cost);
        lower(pairs.entry(pair(trip)).or_insert(cost));
        lower(best.entry(trip.0).or_insert(cost));
        lower(best.entry(trip.1).or_insert(cost));
    }
    let fastest = best.values().copied().fold(f32::INFINITY, f32::min);
    pairs.retain(|_, cost| *cost > fastest + tolerance);
    let has_fast_partner = |gpu: &Place| best[gpu] <= fastest + tolerance;
    let fit = best.keys().filter(|gpu| has_fast_partner(gpu)).count();
    let mixed = || (pairs.iter()).filter(|((a, b), _)| has_fast_partner(a) && has_fast_partner(b));
    let with_mix = BTreeSet::from_iter(mixed().flat_map(|(&(a, b), _)| [a, b])).len();
    // Only an inventory can say that a few GPUs are not wired otherwise than the rest.
    let is_known = !site.build(readings[0].from).0.is_empty();
    let is_regular = with_mix == fit || !is_known && 2 * with_mix >= fit;
    let mut worst = if is_known {
        fastest
    } else {
        fastest + OTHER_SOCKET
    };
    if is_regular {
        worst = mixed().fold(worst, |worst, (_, cost)| worst.max(cost + tolerance));
    }
    // A GPU may have no fast partner for want of a bridge, or because that partner is at fault.
    let mut others: BTreeMap<Place, f32> = BTreeMap::new();
    for (&(a, b), &cost) in pairs
        .iter()
        .filter(|((a, b), _)| has_fast_partner(a) != has_fast_partner(b))
    {
        let known = others
            .entry(if has_fast_partner(&a) { b } else { a })
            .or_insert(cost);
        *known = known.min(cost);
    }
    let next = others.values().copied().fold(f32::INFINITY, f32::min);
    let alike = others
        .values()
        .filter(|&&it| it <= next + tolerance)
        .count();
    let is_excused = NO_BRIDGE.contains(&(next - fastest)) || 2 * alike <= others.len();
    let mut levels = Vec::from_iter(mixed().map(|it| *it.1).filter(|&it| it <= worst));
    if 2 * fit <= best.len() && !others.is_empty() && is_excused {
        worst = worst.max(next + tolerance);
        levels.push(next);
    }
    let is_level = |cost: f32| {
        cost <= fastest + OTHER_SOCKET || levels.iter().any(|it| (it - cost).abs() <= tolerance)
    };
    let is_sound = |gpu: &Place| others.get(gpu).is_none_or(|&cost| is_level(cost));
    pairs.retain(|(a, b), cost| *cost <= worst && is_sound(a) && is_sound(b));
    pairs.into_keys().collect()
}
