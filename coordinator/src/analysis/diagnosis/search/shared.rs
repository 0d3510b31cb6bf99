//! Causes that many stray pairs share: an end that is bad now and then, or the fabric.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_proto::v1::Symptom;
use fleetmark_results::{Place, stats};

use super::{chance::Chance, paths::Paths, strays::Found};
use crate::analysis::diagnosis::suspect::{Part, RECURRENCES, RetestState, Suspect, Ways};

/// So many bad pairs need a cause in common.
const SEVERAL: usize = 3;
/// Links are few if they are no more than one pair in this many.
const FEW: usize = 500;
/// From one pair in this many, slow ones are a finding even if they do not last.
const MANY: usize = 10;
/// The most that a flow loses by sharing an uplink with one other: 2.3 times.
const ONE_COLLISION: f32 = 0.83;

fn node_pairs<'a>(suspects: impl IntoIterator<Item = &'a Suspect>) -> usize {
    BTreeSet::from_iter(suspects.into_iter().map(|it| it.evidence[0].nodes())).len()
}

/// One suspect in place of several pairs.
fn joint<'a>(part: Part, pairs: impl IntoIterator<Item = &'a Suspect>) -> Suspect {
    let mut pairs = Vec::from_iter(pairs);
    let excess = stats::median(pairs.iter().map(|it| it.excess)).unwrap_or(0.0);
    pairs.sort_by_key(|it| {
        (
            it.recurrences == 0,
            (1e3 * (it.excess - excess).abs()) as u32,
        )
    });
    let evidence = pairs.iter().map(|it| it.evidence[0]).collect();
    Suspect::new(part, evidence, pairs.len(), excess)
}

/// An end that fails or corrupts only now and then shows as several links.
pub fn join_stars(paths: &Paths, found: &mut Found) {
    let ends = |suspect: &Suspect| [suspect.evidence[0].from, suspect.evidence[0].to];
    let mut stars: BTreeMap<Place, Vec<&Suspect>> = BTreeMap::new();
    for suspect in &found.suspects {
        for end in ends(suspect) {
            stars.entry(end).or_default().push(suspect);
        }
    }
    let is_hub = |(end, links): &(&Place, &Vec<&Suspect>)| {
        let partners = links.iter().flat_map(|it| ends(it)).filter(|it| it != *end);
        let usual = stats::median(partners.map(|it| stars[&it].len() as f32)).unwrap_or(0.0);
        links.len() >= SEVERAL * usual as usize && links.len() >= SEVERAL
    };
    let hubs = BTreeSet::from_iter(stars.iter().filter(is_hub).map(|it| *it.0));
    let hub = |end: &Place| {
        let links = stars[end].iter().copied();
        let has_recurred = links.clone().any(|it| it.state == RetestState::Confirmed);
        Suspect {
            state: if has_recurred {
                RetestState::Confirmed
            } else {
                RetestState::Untried
            },
            probes: links.clone().flat_map(|it| it.probes.clone()).collect(),
            ..joint(paths.part_at(*end), links)
        }
    };
    let joined = Vec::from_iter(hubs.iter().map(hub));
    found
        .suspects
        .retain(|it| !ends(it).iter().any(|end| hubs.contains(end)));
    found.suspects.extend(joined);
}

/// Many bad pairs are one finding. Hash collisions last too, so a link is then blamed only if no
/// uplink is on its way, or if it is among few that are bad both ways.
pub fn fabric(paths: &Paths, chance: &Chance, found: &mut Found) {
    let (few, tiers) = ((found.pairs / FEW).max(2), &paths.baseline.classes.tiers);
    let is_routed = |it: &Suspect| {
        let has_own_cable = !tiers.is_inferred && tiers.share_leaf(it.evidence[0].trip());
        matches!(it.part, Part::Link(..)) && !has_own_cable
    };
    let lasts = |it: &Suspect| match it.state {
        RetestState::PassedAlone | RetestState::Cleared => false,
        _ => is_routed(it) && (it.is_conclusive || it.recurrences >= RECURRENCES),
    };
    let is_two_way = |it: &Suspect| it.ways == Ways::Both && it.evidence.len() > 1;
    let lasting = || found.suspects.iter().filter(|it| lasts(it));
    let is_lasting = node_pairs(lasting()) > few;
    let keeps_two_way = node_pairs(lasting().filter(|it| is_two_way(it))) <= few;
    let is_slow = paths.baseline.symptom == Symptom::Slow;
    let may_collide = |it: &Suspect| is_slow && it.ways != Ways::Both && it.excess < ONE_COLLISION;
    let is_chance = |it: &Suspect| {
        let is_rare = || is_two_way(it) && !chance.explains_pair(found.pairs, &[it.excess; 2], 0);
        let stands = it.is_conclusive && lasts(it) && (!is_lasting || keeps_two_way && is_rare());
        is_routed(it) && (!stands || may_collide(it))
    };
    let scattered = Vec::from_iter(found.suspects.iter().filter(|it| is_chance(it)));
    let bad = found
        .bad
        .saturating_sub(found.suspects.len() - scattered.len());
    let is_many = is_lasting || is_slow && MANY * bad >= found.pairs;
    let has_collision = scattered
        .iter()
        .any(|it| may_collide(it) && it.state == RetestState::Confirmed);
    if !(has_collision || is_many && node_pairs(scattered.iter().copied()) >= SEVERAL) {
        found
            .suspects
            .iter_mut()
            .for_each(|it| it.is_conclusive &= !(is_routed(it) && may_collide(it)));
        return;
    }
    let has_recurred = scattered.iter().any(|it| lasts(it) && it.recurrences > 0);
    let fabric = Suspect {
        pairs_seen: bad,
        ways: if bad == 1 {
            scattered[0].ways
        } else {
            Ways::Both
        },
        state: if has_recurred {
            RetestState::Confirmed
        } else {
            RetestState::Untried
        },
        ..joint(Part::Fabric, scattered)
    };
    let are_chance = Vec::from_iter(found.suspects.iter().map(is_chance));
    for (suspect, is_chance) in found.suspects.iter_mut().zip(are_chance) {
        suspect.is_conclusive &= !is_chance;
    }
    found.suspects.push(fabric);
}
