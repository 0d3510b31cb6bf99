//! The levels of the fewest hops that account for the flows.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use fleetmark_results::{pair, stats};

use super::paths::{Flow, Kind, Paths};
use crate::analysis::diagnosis::suspect::Ways;

/// Gains are log-likelihoods. This much makes a suspect.
const LEAST_GAIN: f32 = 6.0;
/// The gain that noise does not reach in any fleet.
pub const CONCLUSIVE_GAIN: f32 = 12.0;
/// In standard deviations: where noise ends, and how much better than its hops a flow may be.
const OUTLIER: f32 = 4.0;
const SLACK: f32 = 3.0;
/// The loss for taking a pair to be nearer than it seems.
const NEARER: f32 = 2.0;
const ROUNDS: usize = 3;

/// What is wrong with a hop, given the levels of the others.
pub struct Fault {
    pub ways: Ways,
    pub level: f32,
    pub excess: f32,
    pub gain: f32,
}

/// A flow through the hop that is being assessed.
pub struct Crossing<'a> {
    pub flow: &'a Flow,
    pub side: usize,
    /// The joint level of its other hops.
    pub others: f32,
}

impl Paths<'_> {
    /// Takes the hop that explains most, and so on. So a slow part's partners are not blamed for
    /// it. Each round assesses the earlier choices again, beside the later ones.
    pub fn fit(&mut self) {
        let candidates = (0..self.hops.len()).filter(|&hop| self.may_be_at_fault(hop));
        let candidates = Vec::from_iter(candidates);
        let (ends, groups) =
            candidates.split_at(candidates.partition_point(|&hop| hop < self.site.places.len()));
        for round in 0..ROUNDS {
            // An uplink that took the blame for its late members would hide them for good.
            let tried = if round == 0 { ends } else { &candidates };
            let unblamed = tried.iter().filter(|&&hop| !self.is_blamed(hop));
            let mut queue = BinaryHeap::from_iter(unblamed.map(|&hop| (i64::MAX, !hop)));
            while let Some((_, inverse)) = queue.pop() {
                let Some(fault) = self.assess(!inverse) else {
                    continue;
                };
                // Of two that explain as much, an end comes before a group.
                let entry = (fault.gain as i64, inverse);
                match queue.peek().is_some_and(|&next| next > entry) {
                    true => queue.push(entry),
                    false => self.set(!inverse, Some(fault)),
                }
            }
            groups
                .iter()
                .for_each(|&group| self.prefer_to_members(group));
            for &hop in ends.iter().chain(ends) {
                self.set(hop, self.assess(hop));
            }
        }
    }

    fn set(&mut self, hop: usize, fault: Option<Fault>) {
        let level = |side| {
            fault
                .as_ref()
                .filter(|it| it.ways.has(side))
                .map_or(0.0, |it| it.level)
        };
        self.hops[hop].level = [0, 1].map(level);
    }

    /// One shared cause is likelier than the same fault in many ends.
    fn prefer_to_members(&mut self, group: usize) {
        let mut inner = self.hops[group].members.clone();
        inner.extend((self.hops[group].kind == Kind::Group).then_some(group + 1));
        inner.push(group);
        let before = self.total_loss(&inner);
        let take = |&hop: &usize| (hop, std::mem::take(&mut self.hops[hop].level));
        let levels = Vec::from_iter(inner.iter().map(take));
        self.set(group, self.assess(group));
        let is_blamed = self.is_blamed(group);
        for member in self.hops[group]
            .members
            .clone()
            .into_iter()
            .filter(|_| is_blamed)
        {
            self.set(member, self.assess(member));
        }
        if !is_blamed || self.total_loss(&inner) > before {
            let kept = levels.into_iter().filter(|it| is_blamed || it.0 != group);
            kept.for_each(|(hop, level)| self.hops[hop].level = level);
        }
    }

    /// Of the flows through these ends, with a price for each blamed hop.
    fn total_loss(&self, hops: &[usize]) -> f32 {
        let of_end = |&hop: &usize| {
            let crossings = self.crossings(hop, Ways::Both);
            crossings
                .iter()
                .map(|it| self.loss(it, self.hops[hop].level[it.side]))
                .sum::<f32>()
        };
        let ends = hops.iter().filter(|&&hop| self.hops[hop].kind == Kind::End);
        let blamed = hops.iter().filter(|&&hop| self.is_blamed(hop)).count();
        ends.map(of_end).sum::<f32>() + CONCLUSIVE_GAIN * blamed as f32
    }

    /// The level that would give a flow this time, were its other hops healthy.
    fn level_for(&self, time: f32, norm: f32) -> f32 {
        if self.adds { time - norm } else { time }
    }

    /// A hop is as good as the best that any flow through it has shown. Gives the highest level
    /// that allows, and the least norm among those flows.
    fn bound(&self, hop: usize, ways: Ways) -> Option<(f32, f32)> {
        let slack = (SLACK * self.noise).exp();
        let flows = self.through(hop).filter(|it| ways.has(it.1));
        let each =
            flows.map(|(flow, _)| (self.level_for(slack * flow.time, flow.least), flow.norm));
        let bound = each.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)));
        bound.filter(|&(level, norm)| self.lift(norm, level) > self.cut)
    }

    fn may_be_at_fault(&self, hop: usize) -> bool {
        // A switch that every flow crosses sets the norm.
        let is_everywhere = self.is_fabric
            && self.through(hop).count() == self.flows.len()
            && self.hops[hop].kind == Kind::Group;
        !is_everywhere
            && [Ways::Out, Ways::In]
                .iter()
                .any(|&ways| self.bound(hop, ways).is_some())
    }

    /// The excess that a level gives to a flow that would take this time.
    fn lift(&self, time: f32, level: f32) -> f32 {
        (self.join(time, level) / time).ln()
    }

    pub fn crossings(&self, hop: usize, ways: Ways) -> Vec<Crossing<'_>> {
        let crossing = |(flow, side): (_, _)| Crossing {
            flow,
            side,
            others: self.load(Flow::trip(flow), Some(hop)),
        };
        self.through(hop)
            .filter(|it| ways.has(it.1))
            .map(crossing)
            .collect()
    }

    /// The excess that is left if the hop has this level.
    pub fn left(&self, crossing: &Crossing, level: f32) -> f32 {
        let load = self.join(crossing.others, level);
        (crossing.flow.time / self.join(crossing.flow.norm, load)).ln()
    }

    /// Whether no worse hop would hide the fault from a flow.
    pub fn would_show(&self, crossing: &Crossing, fault: &Fault) -> bool {
        self.left(crossing, 0.0) - self.left(crossing, fault.level) > self.cut / 2.0
    }

    /// Whether a flow is slow in a way that only this hop accounts for.
    pub fn is_hit(&self, crossing: &Crossing, fault: &Fault) -> bool {
        self.would_show(crossing, fault)
            && self.left(crossing, 0.0) > -self.left(crossing, fault.level)
    }

    /// Normal for noise, and growing only slowly past it: an outlier has another cause.
    fn loss(&self, crossing: &Crossing, level: f32) -> f32 {
        let (flow, load) = (crossing.flow, self.join(crossing.others, level));
        let against = |norm| match ((flow.time / self.join(norm, load)).ln() / self.noise).abs() {
            z @ ..OUTLIER => z * z / 2.0,
            z => OUTLIER * OUTLIER / 2.0 + 2.0 * (z / OUTLIER).ln(),
        };
        let mut loss = against(flow.norm);
        if flow.least < flow.norm {
            loss = loss.min(against(flow.least) + NEARER);
        }
        if flow.most > flow.norm {
            loss = loss.min(against(flow.most));
        }
        loss
    }

    /// None if the hop explains too little.
    pub fn assess(&self, hop: usize) -> Option<Fault> {
        let mut best = self.assess_ways(hop, Ways::Both);
        for ways in [Ways::Out, Ways::In] {
            let to_beat = best
                .as_ref()
                .map_or(0.0, |it| 1.1 * it.gain + LEAST_GAIN / 2.0);
            let one_way = (self.hops[hop].kind != Kind::Group).then(|| self.assess_ways(hop, ways));
            best = one_way.flatten().filter(|it| it.gain > to_beat).or(best);
        }
        best
    }

    fn assess_ways(&self, hop: usize, ways: Ways) -> Option<Fault> {
        let (bound, norm) = self.bound(hop, ways)?;
        let crossings = self.crossings(hop, ways);
        let implied = |it: &Crossing| self.level_for(it.flow.time, it.flow.norm + it.others);
        let slow = crossings
            .iter()
            .filter(|it| self.left(it, 0.0) > self.cut / 2.0);
        let slow = Vec::from_iter(slow.map(implied));
        let loss = |level| crossings.iter().map(|it| self.loss(it, level)).sum::<f32>();
        let guesses = [0.0, 0.25, 0.5, 0.8].map(|share| stats::quantile(slow.clone(), share));
        let guesses = guesses.into_iter().flatten().map(|level| level.min(bound));
        let (_, guess) = (guesses.map(|it| (loss(it), it))).min_by(|a, b| a.0.total_cmp(&b.0))?;
        // A flow that is slow for other reasons too tells less of this hop.
        let (mut sum, mut weights) = (0.0, 0.0);
        for it in &crossings {
            let tells = self.adds || guess > it.others.max(it.flow.norm);
            if tells && self.left(it, guess).abs() < SLACK * self.noise {
                let weight = (self.join(norm, guess)
                    / self.join(it.flow.norm, self.join(it.others, guess)))
                .powi(2);
                (sum, weights) = (sum + weight * implied(it), weights + weight);
            }
        }
        let level = if weights > 0.0 {
            (sum / weights).min(bound)
        } else {
            guess
        };
        let fault = Fault {
            ways,
            level,
            excess: self.lift(norm, level),
            gain: loss(0.0) - loss(level),
        };
        let is_shown = || match self.hops[hop].kind {
            Kind::End => self.pairs_hit(&crossings, &fault) > 1,
            _ => self.is_shared(hop, &crossings, &fault),
        };
        (fault.excess > self.cut && fault.gain > LEAST_GAIN && is_shown()).then_some(fault)
    }

    pub fn pairs_hit(&self, crossings: &[Crossing], fault: &Fault) -> usize {
        let hits = crossings.iter().filter(|it| self.is_hit(it, fault));
        BTreeSet::from_iter(hits.map(|it| pair(it.flow.trip()))).len()
    }

    /// Whether most of a group's members have just this fault, and with more than one partner.
    fn is_shared(&self, hop: usize, crossings: &[Crossing], fault: &Fault) -> bool {
        let (members, kind) = (&self.hops[hop].members, self.hops[hop].kind);
        let group = self.hops[members[0]].group;
        let mut by_member: BTreeMap<usize, (bool, Vec<f32>)> = BTreeMap::new();
        let (mut within, mut partners) = (Vec::new(), BTreeSet::new());
        for it in crossings {
            let (own, other) = (self.end(it.flow, it.side), self.end(it.flow, 1 - it.side));
            let (is_within, is_hit) = (self.hops[other].group == group, self.is_hit(it, fault));
            for member in [own].into_iter().chain(is_within.then_some(other)) {
                let known = by_member.entry(member).or_default();
                known.0 |= is_hit;
                known.1.push(self.left(it, fault.level));
            }
            within.extend(is_within.then(|| self.left(it, fault.level)));
            partners.extend(is_hit.then_some(other));
        }
        let tolerance = (1.5 * self.noise).max(0.1 * fault.excess);
        let fits = |left: Vec<f32>| stats::quantile(left, 0.25).is_none_or(|it| it < tolerance);
        let alike = by_member
            .into_values()
            .map(|(is_hit, left)| is_hit && fits(left));
        let alike = alike.filter(|&it| it).count();
        let fewest = if kind == Kind::Group { 3 } else { 2 };
        // Late members delay each other twice, and their switch only once.
        alike >= fewest.max(members.len().div_ceil(2))
            && partners.len() > 1
            && (!self.is_fabric || fits(within))
    }
}
