//! Endpoints that are bad with most of their partners.

use std::collections::BTreeSet;

use fleetmark_proto::v1::Symptom;

use super::{
    PARTNERS, SUSPICIOUS, Search,
    graph::{Effect, Graph},
};
use crate::{
    diagnosis::{
        stats,
        suspect::{Part, Probe, Ways},
    },
    schedule::Place,
};

/// With fewer endpoints, how much healthy ones differ cannot be estimated.
const ENDS_FOR_SPREAD: usize = 8;

impl Search<'_> {
    pub(super) fn ends(&mut self, graph: &mut Graph, part: fn(Place) -> Part) {
        let cut = self.cut_for_ends(graph);
        let ends = graph.by_end.keys().filter(|end| !self.blamed.contains(end));
        let assess = |graph: &Graph, end| {
            let effect = graph.effect(&graph.by_end[&end], |reading| reading.from == end);
            let counts = |effect: &Effect| {
                effect.excess > self.bar(cut, SUSPICIOUS, effect.edges.len())
                    && graph.pairs(&effect.edges) > 1
            };
            effect.into_iter().filter(counts).collect()
        };
        let causes = graph.explain(ends.copied().collect(), assess);
        self.blamed.extend(causes.iter().map(|(end, _)| end));
        for (end, effects) in causes {
            let part = self.part_of(end, part);
            let mut suspect = self.suspect(graph, part, &effects[0], cut);
            suspect.probes = self.probes(graph, end, suspect.ways);
            if suspect.probes.is_empty() {
                suspect.probes = (suspect.evidence.iter().take(PARTNERS))
                    .map(|reading| (reading.trip(), 0.0))
                    .collect();
            }
            self.suspects.push(suspect);
        }
    }

    /// Pairs cannot tell a node from its only GPU or NIC.
    pub(super) fn part_of(&self, end: Place, part: fn(Place) -> Part) -> Part {
        match end.gpu() {
            Some(_) if self.yardstick.likeness.site.gpus(end.node()) > 1 => part(end),
            _ => Part::Node(end.node()),
        }
    }

    /// Where healthy endpoints differ by more than noise, a bad one must stand out from that.
    fn cut_for_ends(&mut self, graph: &Graph) -> f32 {
        let floor = self.yardstick.floor;
        let typical = |edges: &Vec<usize>| stats::median(graph.excesses(edges));
        let excesses: Vec<f32> = graph.by_end.values().filter_map(typical).collect();
        let counts = graph.by_end.values().map(|edges| edges.len() as f32);
        let count = stats::median(counts).unwrap_or(0.0) as usize;
        if excesses.len() < ENDS_FOR_SPREAD || count < 3 || !self.is_about_speed() {
            return floor;
        }
        let centre = stats::median(excesses.iter().copied()).unwrap_or(0.0);
        let spread = stats::deviation(excesses.iter().map(|it| it - centre)).unwrap_or(0.0);
        let chance = 2.0 * stats::error_of_median(self.yardstick.noise, count);
        let own = (spread.powi(2) - chance.powi(2)).max(0.0).sqrt();
        if centre <= floor {
            return floor.max(4.0 * own);
        }
        self.notes.push(format!(
            "in {}, most endpoints are {:.2} times worse than the best pairs, so they are taken \
             for normal: if they are not, set a limit in the plan",
            self.sheet.title,
            centre.exp()
        ));
        centre + floor.max(4.0 * own)
    }

    pub(super) fn is_about_speed(&self) -> bool {
        self.yardstick.symptom == Symptom::Slow
    }

    /// Its trips with good partners: those that it has met, and others of its rail if they are few.
    pub(super) fn probes(&mut self, graph: &Graph, end: Place, ways: Ways) -> Vec<Probe> {
        let site = &self.yardstick.likeness.site;
        let is_good = |other: &Place| self.proven.contains(other) && !self.blamed.contains(other);
        let edges = || graph.by_end[&end].iter().map(|&edge| &graph.edges[edge]);
        let met = edges().map(|edge| edge.partner(end)).filter(is_good);
        let mut partners = Vec::from_iter(met.collect::<BTreeSet<_>>());
        partners.sort_by_key(|it| (self.burdens.contains_key(it), self.duties.get(it)));
        partners.truncate(PARTNERS);
        if partners.len() < 2 && !edges().any(|edge| edge.reading.is_inside_node()) {
            let is_fit = |other: &&Place| {
                other.node() != end.node()
                    && site.rail(**other) == site.rail(end)
                    && !self.burdens.contains_key(other)
                    && !partners.contains(other)
                    && is_good(other)
            };
            let around = (self.proven.range(end..)).chain(self.proven.range(..end));
            let strangers: Vec<Place> = around.filter(is_fit).take(2).copied().collect();
            partners.extend(strangers);
        }
        let mut probes = Vec::new();
        for partner in partners {
            *self.duties.entry(partner).or_default() += 1;
            let explained = |trip| {
                let edge = edges().find(|edge| edge.reading.trip() == trip);
                edge.map_or(*self.burdens.get(&end).unwrap_or(&0.0), |it| it.explained)
            };
            let trips = [(Ways::In, (end, partner)), (Ways::Out, (partner, end))];
            let trips = trips.into_iter().filter(|&(unless, _)| unless != ways);
            probes.extend(trips.map(|(_, trip)| (trip, explained(trip))));
        }
        probes
    }
}
