//! Bad pairs that no switch or endpoint accounts for.

use super::{Search, graph::Graph, lone};
use crate::{
    diagnosis::{
        sheet::{self, Reading},
        stats,
        suspect::{Part, Suspect, Ways},
    },
    schedule::Place,
};

/// A link has few cells, so it must be this much further out than an endpoint.
const MARGIN: f32 = 0.13;
/// Past this many, the worst are kept.
const MAX_LINKS: usize = 50_000;

impl Search<'_> {
    pub(super) fn links(&mut self, graph: &Graph, inside: bool) {
        let cut = self.cut_for_links(graph);
        let mut found = Vec::new();
        for readings in self.sheet.pairs() {
            if readings[0].is_inside_node() == inside {
                found.extend(self.link(readings, cut));
            }
            if found.len() == 2 * MAX_LINKS {
                found.sort_by(|a: &Suspect, b| b.excess.total_cmp(&a.excess));
                found.truncate(MAX_LINKS);
            }
        }
        // Among many pairs, a few are slow one way by chance. Only a retest tells which.
        let is_lopsided = |suspect: &Suspect| suspect.ways != Ways::Both;
        if self.is_about_speed() && found.iter().filter(|it| is_lopsided(it)).count() > 3 {
            (found.iter_mut()).for_each(|it| it.is_plain &= !is_lopsided(it));
        }
        for suspect in found {
            self.place_blame(graph, suspect);
        }
    }

    /// If a fifth of the pairs are as slow, that is how the fabric is built.
    fn cut_for_links(&self, graph: &Graph) -> f32 {
        if !self.is_about_speed() {
            return self.yardstick.floor;
        }
        let rest = (graph.edges.iter()).filter(|edge| self.is_unblamed(&edge.reading));
        let rest: Vec<f32> = rest.map(|edge| edge.excess).collect();
        let common = (rest.len() >= 24).then(|| stats::quantile(rest, 0.8));
        (self.yardstick.floor + MARGIN)
            .max(4.0 * self.yardstick.noise)
            .max(2.5 * common.flatten().unwrap_or(0.0))
    }

    fn link(&self, readings: &[Reading], cut: f32) -> Option<Suspect> {
        let excess = |reading: &Reading| self.yardstick.excess(reading);
        if !readings.iter().any(|it| excess(it) > Some(cut)) || !self.is_unblamed(&readings[0]) {
            return None;
        }
        let (a, b) = sheet::pair(readings[0].trip());
        let burden = |end| *self.burdens.get(&end).unwrap_or(&0.0);
        let tiers = &self.yardstick.likeness.tiers;
        let explained = match tiers.share_leaf(a.node(), b.node()) {
            _ if a.node() == b.node() => 0.0,
            true => burden(a).max(burden(b)),
            false => burden(a) + burden(b),
        };
        let from = |end: Place| readings.iter().filter(move |it| it.from == end);
        let typical = |end| Some(stats::median(from(end).filter_map(excess))? - explained);
        let (out, back) = (typical(a), typical(b));
        let worst = out.into_iter().chain(back).reduce(f32::max)?;
        if worst <= cut {
            return None;
        }
        let is_fine = |way: Option<f32>| way.is_some_and(|excess| excess < cut / 2.0);
        let (ways, evidence): (_, Vec<_>) = match (is_fine(out), is_fine(back)) {
            (false, true) => (Ways::Out, from(a).take(1).collect()),
            (true, false) => (Ways::In, from(b).take(1).collect()),
            _ => (Ways::Both, from(a).take(1).chain(from(b).take(1)).collect()),
        };
        let evidence = evidence.into_iter().filter(|it| excess(it).is_some());
        let mut suspect = lone(Part::Link(a, b), evidence.copied().collect(), worst, cut);
        (suspect.evidence).sort_by_key(|it| excess(it) < Some(explained + cut));
        suspect.ways = ways;
        suspect.is_plain = worst > 6.0 * self.yardstick.noise;
        (suspect.probes.iter_mut()).for_each(|probe| probe.1 = explained);
        suspect.originals.clone_from(&suspect.probes);
        Some(suspect)
    }

    /// It is the link only if both its ends have done well with others.
    fn place_blame(&mut self, graph: &Graph, mut suspect: Suspect) {
        let Part::Link(a, b) = suspect.part else {
            return;
        };
        let is_vouched_for = |end: Place, other: Place| {
            let edges = graph.by_end.get(&end).into_iter().flatten();
            let mut partners = edges.map(|&edge| graph.edges[edge].partner(end));
            let is_inside = end.node() == other.node();
            partners.any(|it| it != other && !self.blamed.contains(&it))
                || is_inside && self.yardstick.likeness.site.nodes.len() > 2
        };
        let doubtful = [(a, b), (b, a)].into_iter();
        let doubtful = doubtful.filter(|&(end, other)| !is_vouched_for(end, other));
        let doubtful: Vec<Place> = doubtful.map(|(end, _)| end).collect();
        suspect.part = match doubtful[..] {
            [] => Part::Link(a, b),
            [end] => self.part_of(end, Part::Port),
            _ => Part::Undecided(doubtful.clone()),
        };
        if let [end] = doubtful[..]
            && end == b
        {
            suspect.ways = match suspect.ways {
                Ways::Out => Ways::In,
                Ways::In => Ways::Out,
                Ways::Both => Ways::Both,
            };
        }
        // A retest with other partners can say which it is.
        for &end in doubtful.iter().filter(|end| graph.by_end.contains_key(end)) {
            let mut probes = self.probes(graph, end, Ways::Both);
            probes.retain(|(trip, _)| sheet::pair(*trip) != (a, b));
            if !probes.is_empty() {
                let part = self.part_of(end, Part::Port);
                self.suspects.push(Suspect {
                    probes,
                    is_plain: false,
                    is_guess: true,
                    ..lone(part, suspect.evidence.clone(), suspect.excess, suspect.cut)
                });
            }
        }
        self.suspects.push(suspect);
    }
}
