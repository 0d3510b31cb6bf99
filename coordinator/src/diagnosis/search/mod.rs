//! The fewest parts that explain a sheet's bad readings: switches, then endpoints, then links.

mod ends;
mod graph;
mod groups;
mod links;

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_proto::v1::Symptom;

use self::graph::{Edge, Effect, Graph};
use super::{
    sheet::{self, Reading, Sheet, Trip},
    stats,
    suspect::{Inquiry, Part, Suspect, Ways},
    yardstick::Yardstick,
};
use crate::schedule::Place;

/// The good partners against which a suspect is retested.
const PARTNERS: usize = 4;
const CONTROLS: usize = 2;
const KEPT_EVIDENCE: usize = 64;
/// In standard errors: what makes a suspect, and what makes a finding without a retest.
const SUSPICIOUS: f32 = 3.0;
const PLAIN: f32 = 5.0;

struct Search<'a> {
    sheet: &'a Sheet,
    yardstick: &'a Yardstick,
    suspects: Vec<Suspect>,
    /// Endpoints that are suspects, alone or with their node.
    blamed: BTreeSet<Place>,
    /// Endpoints that have done well with someone.
    proven: BTreeSet<Place>,
    /// For endpoints under a suspect switch: its excess.
    burdens: BTreeMap<Place, f32>,
    /// How many retests each good partner has been given.
    duties: BTreeMap<Place, usize>,
    notes: Vec<String>,
}

pub fn inquire(index: usize, sheet: &Sheet, yardstick: Yardstick) -> Inquiry {
    let sample = || yardstick.likeness.sample.iter();
    let good = yardstick.floor.max(2.0 * yardstick.noise);
    let is_good = |it: &&Reading| yardstick.excess(it).is_some_and(|excess| excess < good);
    let mut search = Search {
        sheet,
        yardstick: &yardstick,
        suspects: Vec::new(),
        blamed: BTreeSet::new(),
        proven: BTreeSet::from_iter(sample().filter(is_good).flat_map(|it| [it.from, it.to])),
        burdens: BTreeMap::new(),
        duties: BTreeMap::new(),
        notes: Vec::new(),
    };
    if sheet.is_local {
        search.locals();
    } else if search.proven.is_empty() {
        search.everyone();
    } else {
        search.pairs();
    }
    let (controls, cleared) = (search.controls(sample().filter(is_good)), search.cleared());
    Inquiry {
        sheet: index,
        controls,
        cleared,
        suspects: search.suspects,
        notes: search.notes,
        yardstick,
    }
}

impl Search<'_> {
    fn locals(&mut self) {
        let cut = self.yardstick.floor.max(4.0 * self.yardstick.noise);
        for &reading in &self.sheet.readings {
            if let Some(excess) = self.yardstick.excess(&reading).filter(|&it| it > cut) {
                let place = reading.from;
                let part = (place.gpu()).map_or(Part::Node(place.node()), |_| Part::Gpu(place));
                self.suspects.push(lone(part, vec![reading], excess, cut));
                self.blamed.insert(place);
            }
        }
    }

    /// With no good pair to compare with, no part stands out.
    fn everyone(&mut self) {
        let is_bad = |it: &&Reading| self.yardstick.excess(it).is_some();
        let bad = || self.yardstick.likeness.sample.iter().filter(is_bad);
        let ends = bad().flat_map(|reading| [reading.from, reading.to]);
        let nodes: BTreeSet<Place> = ends.map(|end| Place::new(end.node(), None)).collect();
        if !nodes.is_empty() {
            let part = Part::Undecided(nodes.into_iter().collect());
            let evidence = bad().take(1).copied().collect();
            self.suspects.push(lone(part, evidence, 1.0, 0.5));
        }
    }

    fn pairs(&mut self) {
        let mut outside = Graph::new(self.yardstick, |reading| !reading.is_inside_node());
        self.switches(&mut outside);
        self.ends(&mut outside, Part::Port);
        self.look_inside();
        self.links(&outside, false);
        let mut inside = Graph::new(self.yardstick, |reading| {
            reading.is_inside_node() && self.is_unblamed(reading)
        });
        self.whole_nodes(&mut inside);
        self.ends(&mut inside, Part::Gpu);
        self.links(&inside, true);
    }

    fn is_unblamed(&self, reading: &Reading) -> bool {
        !self.blamed.contains(&reading.from) && !self.blamed.contains(&reading.to)
    }

    /// The excess that so many readings must have, to be `errors` standard errors from normal.
    fn bar(&self, cut: f32, errors: f32, readings: usize) -> f32 {
        cut.max(errors * stats::error_of_median(self.yardstick.noise, readings))
    }

    /// A suspect that has no probes yet.
    fn suspect(&self, graph: &Graph, part: Part, effect: &Effect, cut: f32) -> Suspect {
        let mut edges = effect.edges.clone();
        // The effect has been taken away, so the typical edges are those with least left.
        let left = |&edge: &usize| graph.edges[edge].excess.abs();
        edges.sort_by(|a, b| left(a).total_cmp(&left(b)));
        edges.retain(|&edge| graph.edges[edge].excess > -effect.excess / 2.0);
        let evidence = edges.iter().map(|&edge| graph.edges[edge].reading);
        let original = |&edge: &usize| {
            let Edge {
                reading, excess, ..
            } = &graph.edges[edge];
            let by_others = self.yardstick.excess(reading)? - excess - effect.excess;
            Some((reading.trip(), by_others))
        };
        Suspect {
            ways: effect.ways,
            is_plain: effect.excess > self.bar(cut, PLAIN, effect.edges.len()),
            witnesses: graph.pairs(&edges),
            probes: Vec::new(),
            originals: edges
                .iter()
                .take(KEPT_EVIDENCE)
                .filter_map(original)
                .collect(),
            ..lone(
                part,
                evidence.take(KEPT_EVIDENCE).collect(),
                effect.excess,
                cut,
            )
        }
    }

    /// Gives each suspect port its readings inside its node.
    fn look_inside(&mut self) {
        let inside = Graph::new(self.yardstick, Reading::is_inside_node);
        for suspect in &mut self.suspects {
            if let Part::Port(place) = suspect.part {
                let edges = inside.by_end.get(&place).into_iter().flatten();
                let mut edges: Vec<_> = edges.map(|&edge| &inside.edges[edge]).collect();
                let is_fair = |edge: &&Edge| !self.blamed.contains(&edge.partner(place));
                if edges.iter().any(is_fair) {
                    edges.retain(is_fair);
                }
                suspect.inside = edges.iter().take(4).map(|edge| edge.reading).collect();
                let is_neighbour = |other: &&Place| !self.blamed.contains(other);
                let mut others = self
                    .proven
                    .range(Place::new(place.node(), None)..)
                    .take_while(|it| it.node() == place.node());
                suspect.neighbour = others.find(is_neighbour).copied();
            }
        }
    }

    fn controls<'r>(&self, good: impl Iterator<Item = &'r Reading>) -> Vec<Trip> {
        let mut ends = BTreeSet::new();
        let is_free = |reading: &&Reading| {
            let is_fair = self.sheet.is_local || !reading.is_inside_node();
            let is_new = !ends.contains(&reading.from) && !ends.contains(&reading.to);
            let is_unburdened = [reading.from, reading.to]
                .iter()
                .all(|end| !self.burdens.contains_key(end));
            let is_free = is_fair && is_new && is_unburdened && self.is_unblamed(reading);
            if is_free {
                ends.extend([reading.from, reading.to]);
            }
            is_free
        };
        let chosen = good.filter(is_free).take(CONTROLS);
        let both_ways = chosen.flat_map(|it| [(it.from, it.to), (it.to, it.from)]);
        both_ways.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn cleared(&self) -> Vec<Place> {
        let is_end = |it: &&Suspect| matches!(it.part, Part::Port(_) | Part::Node(_));
        let evidence = (self.suspects.iter().filter(is_end)).flat_map(|it| &it.evidence);
        let ends = evidence.flat_map(|reading| [reading.from, reading.to]);
        ends.filter(|end| self.proven.contains(end) && !self.blamed.contains(end))
            .collect()
    }
}

/// A suspect that is retested just as it was first measured.
fn lone(part: Part, evidence: Vec<Reading>, excess: f32, cut: f32) -> Suspect {
    let probes = Vec::from_iter(evidence.iter().map(|it| (it.trip(), 0.0)));
    Suspect {
        part,
        ways: Ways::Both,
        excess,
        cut,
        is_plain: true,
        is_guess: false,
        witnesses: 1,
        originals: probes.clone(),
        probes,
        evidence,
        inside: Vec::new(),
        neighbour: None,
    }
}

/// Whether a sheet has anything to look into.
pub fn shows(sheet: &Sheet, symptom: Symptom) -> bool {
    let mut readings = sheet.readings.iter();
    let networked = sheet.paths.iter().filter(|path| sheet::is_networked(path));
    match symptom {
        Symptom::Failing => readings.any(|reading| reading.failures() > 0),
        Symptom::Corrupt => readings.any(Reading::is_corrupt),
        Symptom::Odd => networked.count() > 1 || readings.any(Reading::took_unasked_path),
        _ => readings.any(|reading| reading.cost().is_some()),
    }
}
