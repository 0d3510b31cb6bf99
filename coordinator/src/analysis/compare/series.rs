//! Explains the shifts of one series: by the fleet, by the hops that cells cross, then cell by cell.
//!
//! A hop is as good as the best cell through it. A slow partner, a collision and a stall all make a
//! cell worse, so none of them moves that.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_results::stats;

use super::{
    noise::{Estimate, Noise, Rules, outnumbers, rate},
    outcome::Change,
    pairing::{Ends, Leaf, Paired, Pairing},
};

/// A hop that one of its cells clears is still named if most have changed, and at least so many.
const MANY: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hop {
    End(u32),
    Uplink(Leaf),
    /// Something unnamed, which this endpoint shares with some of its partners.
    Beyond(u32),
}

/// A hop that has changed by more than the fleet.
pub struct Blamed {
    pub hop: Hop,
    pub estimate: Estimate,
    /// Stray cells would hardly give it.
    pub is_sure: bool,
}

pub struct Explained {
    /// Over the cells that no hop explains.
    pub fleet: Estimate,
    /// For each endpoint, what is left of what it sends and what it receives.
    pub endpoints: Vec<(u32, Estimate)>,
    pub blamed: Vec<Blamed>,
    /// The cells that still stand out.
    pub outliers: Vec<(Ends, Estimate)>,
    pub centre: f32,
}

/// How bad a cell is in each run, as a logarithm. None if it is left out.
pub type Costs<'a> = &'a dyn Fn(&Paired) -> Option<[f32; 2]>;

/// The cells through each hop, on their way out (0) and on their way in (1).
type Crossings = BTreeMap<(Hop, usize), Vec<u32>>;

/// The cells through each hop, in the directions that have changed, and how they have.
type Suspects = BTreeMap<(Hop, Change), Vec<u32>>;

pub struct Model<'a> {
    pairing: &'a Pairing,
    cells: &'a [Paired],
    costs: Costs<'a>,
    rules: Rules,
    noise: Noise,
    /// The shift that the endpoints have in common.
    centre: f32,
    /// A whole endpoint may move between runs, as when its worker lands on another core.
    wander: f32,
    is_explained: Vec<bool>,
}

impl<'a> Model<'a> {
    pub fn new(pairing: &'a Pairing, cells: &'a [Paired], costs: Costs<'a>, rules: Rules) -> Self {
        Self {
            is_explained: vec![false; cells.len()],
            noise: Noise::default(),
            centre: 0.0,
            wander: 0.0,
            pairing,
            cells,
            costs,
            rules,
        }
    }

    /// The standard deviation of a shift, and how many cells it is from. Where many endpoints have
    /// changed, each by its own amount, only the cells between the others show it.
    pub fn scatter(&self) -> (f32, usize) {
        let scale = |mut shifts: Vec<f32>| (stats::scale_around_centre(&mut shifts), shifts.len());
        let all = scale(self.shifts(self.open()).collect());
        let ends = self.ends();
        let moved = Vec::from_iter(ends.values().map(|cells| self.best(cells).abs()));
        let limit = stats::quantile(moved.iter().copied(), 0.35).unwrap_or(0.0);
        let mut is_calm = vec![true; self.cells.len()];
        for (cells, moved) in ends.values().zip(moved) {
            if moved > limit.max(self.rules.tolerance) {
                cells.iter().for_each(|&it| is_calm[it as usize] = false);
            }
        }
        let calm = self.open().filter(|&it| is_calm[it as usize]);
        let calm = scale(self.shifts(calm).collect());
        // The choice itself makes them agree, above all where an endpoint has one cell.
        let bias = if ends.len() < all.1 { 2.0 } else { 8.0 };
        match calm.1 >= 6 && bias * calm.0 < all.0 {
            true => calm,
            false => all,
        }
    }

    pub fn explain(mut self, noise: Noise) -> Option<Explained> {
        let ends = self.ends();
        let mut bests = Vec::from_iter(ends.values().map(|cells| self.best(cells)));
        self.noise = noise;
        if self.is_network() {
            // Few healthy endpoints may have a healthy partner, so an eighth is enough of a crowd.
            let [low, high] = [0.125, 0.875].map(|it| stats::quantile(bests.iter().copied(), it));
            let modest = 0.0_f32.clamp(low?, high?);
            bests.retain(|best| (best - modest).abs() <= self.rules.endpoint * noise.cell);
        }
        self.centre = stats::common_shift(&mut bests, noise.cell);
        let medians = ends.values().filter_map(|cells| self.median(cells));
        let medians = Vec::from_iter(medians.map(|it| it.shift));
        self.wander = stats::scale(&medians)
            .min(stats::scale(&bests))
            .min(noise.cell);

        let mut blamed = self.blame_uncleared(&ends);
        self.close_across_rails(&blamed);
        // The cells of one endpoint move together, so it is endpoints that count.
        let senders = ends.keys().filter(|key| key.1 == 0).count();
        blamed.extend(self.blame_cleared(&ends, self.fleet(senders).shift));
        let fleet = self.fleet(senders);
        let rest = |(&(hop, _), cells): (&(Hop, usize), &Vec<u32>)| match hop {
            Hop::End(end) => Some((end, self.median(&self.still_open(cells))?)),
            _ => None,
        };
        let outliers = self.open().map(|it| (self.ends_of(it), self.cell(it)));
        let stands_out = |it: Estimate| it.stands_out(self.centre) && it.stands_out(fleet.shift);
        (senders > 0).then(|| Explained {
            endpoints: ends.iter().filter_map(rest).collect(),
            outliers: outliers.filter(|it| stands_out(it.1)).collect(),
            centre: self.centre,
            fleet,
            blamed,
        })
    }

    /// The hops whose best cell has changed. Each answers only for the cells that no other
    /// suspect is in, so that a healthy one is not named for its partners.
    fn blame_uncleared(&mut self, ends: &Crossings) -> Vec<Blamed> {
        let mut suspects = suspects(ends, |cells| self.weigh(cells));
        let mut counts = self.count(&suspects);
        let uplinks = self.crossings(|ends, side| {
            let leaves = self.pairing.leaves_between(ends)?;
            Some(Hop::Uplink(leaves[side]))
        });
        let with = |counts: &[u8], count, cells: &[u32]| {
            Vec::from_iter((cells.iter().copied()).filter(|&it| counts[it as usize] == count))
        };
        let uplinks = self::suspects(&uplinks, |cells| self.weigh(&with(&counts, 0, cells)));
        let mut own = BTreeMap::new();
        own.extend((uplinks.iter()).map(|(&key, cells)| (key, with(&counts, 0, cells))));
        (uplinks.values().flatten()).for_each(|&it| counts[it as usize] = u8::MAX);
        own.extend((suspects.iter()).map(|(&key, cells)| (key, with(&counts, 1, cells))));
        suspects.extend(uplinks);

        let chance = self.chance(&counts);
        let mut blamed = Vec::new();
        for (key, mut own) in own {
            // Where every partner is a suspect, a node answers for all that is inside it. Across
            // the network, it may be the partners alone.
            let is_hidden = own.is_empty();
            if is_hidden {
                own = with(&counts, 2, &suspects[&key]);
            }
            if let Some(estimate) = self.level(&own).filter(|it| it.change() == key.1) {
                let mut found = self.blame(key.0, estimate, &own, &chance);
                found.is_sure &= !(is_hidden && self.is_network());
                blamed.push(found);
                self.close(&suspects[&key]);
            }
        }
        blamed
    }

    /// On rails, a cell from one rail to another crosses uplinks even within a group of nodes.
    fn close_across_rails(&mut self, blamed: &[Blamed]) {
        let hops = BTreeSet::from_iter(blamed.iter().map(|it| it.hop));
        let crosses = |&cell: &u32| {
            let leaves = self
                .ends_of(cell)
                .map(|end| self.pairing.leaves[end as usize]);
            let is_blamed = |&leaf| hops.contains(&Hop::Uplink(leaf));
            leaves[0] != leaves[1] && leaves.iter().flatten().any(is_blamed)
        };
        self.close(&Vec::from_iter(self.open().filter(crosses)));
    }

    /// The endpoints of which most cells have changed, but not the best. That one takes another
    /// way: over NVLink, or under a leaf that no topology names.
    fn blame_cleared(&mut self, ends: &Crossings, fleet: f32) -> Vec<Blamed> {
        let most = |cells: &[u32]| {
            let cells = self.still_open(cells);
            let median = self.median(&cells)?;
            let stands_out = median.stands_out(self.centre) && median.stands_out(fleet);
            (stands_out && self.hits(&cells, median) >= MANY).then_some(median)
        };
        let suspects = suspects(ends, most);
        let chance = self.chance(&self.count(&suspects));
        let mut blamed = Vec::new();
        for (&(hop, change), cells) in &suspects {
            let (Hop::End(end), Some(estimate)) = (hop, most(cells)) else {
                continue;
            };
            let cells = self.still_open(cells);
            let is_suspect = |end| suspects.contains_key(&(Hop::End(end), change));
            let is_shared = cells.iter().any(|&it| {
                self.ends_of(it).into_iter().all(is_suspect) && self.hits(&[it], estimate) == 0
            });
            let hop = if is_shared { Hop::Beyond(end) } else { hop };
            blamed.push((self.blame(hop, estimate, &cells, &chance), cells));
        }
        blamed.retain(|it| it.0.is_sure);
        blamed.iter().for_each(|it| self.close(&it.1));
        blamed.into_iter().map(|it| it.0).collect()
    }

    fn blame(&self, hop: Hop, estimate: Estimate, cells: &[u32], chance: &[f32]) -> Blamed {
        let half = (estimate.shift - self.centre).abs() / 2.0;
        let better = chance.partition_point(|&it| it < -half);
        let worse = chance.len() - chance.partition_point(|&it| it <= half);
        let rate = rate(worse.max(better), chance.len());
        let chance = stats::chance(self.hits(cells, estimate), cells.len(), rate);
        Blamed {
            is_sure: self.rules.hops as f64 * chance < stats::ALARM,
            hop,
            estimate,
        }
    }

    /// The middle of the open cells. It leaves the centre only for the network between the
    /// endpoints, and only if chance has not put it there.
    fn fleet(&self, senders: usize) -> Estimate {
        let mut shifts = Vec::from_iter(self.shifts(self.open()));
        let mut shift = stats::median_near(&mut shifts, self.centre).unwrap_or(self.centre);
        let limit = self.estimate(0.0, self.rules.cell, self.noise.cell).limit();
        let sign = (shift - self.centre).signum();
        let is_far = |shift: f32, sign: f32| (shift - self.centre) * sign > limit;
        let count = |sign| shifts.iter().filter(|&&it| is_far(it, sign)).count();
        if is_far(shift, sign) && !(self.is_network() && outnumbers(count(sign), count(-sign))) {
            shift = self.centre;
        }
        self.estimate(shift, self.rules.fleet, self.error_of_median(senders))
    }

    /// How a hop has changed, if it stands out and none of its cells clears it.
    fn weigh(&self, cells: &[u32]) -> Option<Estimate> {
        let level = self.level(cells)?;
        let share = (self.best(cells) - self.centre) / (level.shift - self.centre);
        let is_cleared = share < 0.5 && !self.at_best(cells).stands_out(self.centre);
        (!is_cleared && self.hits(cells, level) > 1).then_some(level)
    }

    /// The median is the more exact, but is blind where most cells had a narrower hop already.
    fn level(&self, cells: &[u32]) -> Option<Estimate> {
        let both = [self.median(cells)?, self.at_best(cells)];
        both.into_iter().find(|it| it.stands_out(self.centre))
    }

    fn median(&self, cells: &[u32]) -> Option<Estimate> {
        let mut shifts = Vec::from_iter(self.shifts(cells.iter().copied()));
        let shift = stats::median_near(&mut shifts, self.centre)?;
        let error = self.error_of_median(cells.len()).max(self.wander);
        Some(self.estimate(shift, self.rules.endpoint, error))
    }

    fn at_best(&self, cells: &[u32]) -> Estimate {
        self.estimate(self.best(cells), self.rules.endpoint, self.noise.cell)
    }

    /// From the best of these cells in one run to the best in the other.
    fn best(&self, cells: &[u32]) -> f32 {
        let costs = cells.iter().filter_map(|&it| self.costs_of(it));
        let best = costs.reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1])]);
        best.map_or(0.0, |[before, after]| after - before)
    }

    /// How many have moved at least half as far as `estimate`.
    fn hits(&self, cells: &[u32], estimate: Estimate) -> usize {
        let share = |shift: f32| (shift - self.centre) / (estimate.shift - self.centre);
        let shifts = self.shifts(cells.iter().copied());
        shifts.filter(|&shift| share(shift) > 0.5).count()
    }

    /// What chance does: how far the open cells that no suspect is in lie from the centre, in order.
    fn chance(&self, suspects: &[u8]) -> Vec<f32> {
        let is_needed = self.noise.has_strays && suspects.iter().any(|&count| count > 0);
        let cells = (self.open()).filter(|&it| is_needed && suspects[it as usize] == 0);
        let mut distances = Vec::from_iter(self.shifts(cells).map(|shift| shift - self.centre));
        distances.sort_unstable_by(f32::total_cmp);
        distances
    }

    fn is_network(&self) -> bool {
        let [from, to] = self
            .ends_of(0)
            .map(|end| &self.pairing.endpoints[end as usize]);
        from.node != to.node
    }

    /// For each cell, how many suspects are in it.
    fn count(&self, suspects: &Suspects) -> Vec<u8> {
        let mut counts = vec![0; self.cells.len()];
        (suspects.values().flatten()).for_each(|&it| counts[it as usize] += 1);
        counts
    }

    fn ends(&self) -> Crossings {
        self.crossings(|ends, side| {
            (side == 0 || ends[0] != ends[1]).then_some(Hop::End(ends[side]))
        })
    }

    fn crossings(&self, hop: impl Fn(Ends, usize) -> Option<Hop>) -> Crossings {
        let mut crossings = Crossings::new();
        for (cell, side) in self.open().flat_map(|cell| [(cell, 0), (cell, 1)]) {
            if let Some(hop) = hop(self.ends_of(cell), side) {
                crossings.entry((hop, side)).or_default().push(cell);
            }
        }
        crossings
    }

    fn open(&self) -> impl Iterator<Item = u32> {
        let all = 0..self.cells.len() as u32;
        all.filter(|&it| !self.is_explained[it as usize] && self.costs_of(it).is_some())
    }

    fn still_open(&self, cells: &[u32]) -> Vec<u32> {
        Vec::from_iter((cells.iter().copied()).filter(|&it| !self.is_explained[it as usize]))
    }

    fn close(&mut self, cells: &[u32]) {
        (cells.iter()).for_each(|&it| self.is_explained[it as usize] = true);
    }

    fn ends_of(&self, cell: u32) -> Ends {
        self.cells[cell as usize].ends
    }

    fn costs_of(&self, cell: u32) -> Option<[f32; 2]> {
        (self.costs)(&self.cells[cell as usize])
    }

    fn shifts(&self, cells: impl Iterator<Item = u32>) -> impl Iterator<Item = f32> {
        let costs = cells.filter_map(|it| self.costs_of(it));
        costs.map(|[before, after]| after - before)
    }

    fn cell(&self, cell: u32) -> Estimate {
        self.estimate(self.best(&[cell]), self.rules.cell, self.noise.cell)
    }

    fn error_of_median(&self, count: usize) -> f32 {
        stats::error_of_median(self.noise.cell, count).min(self.noise.cell)
    }

    fn estimate(&self, shift: f32, deviations: f32, error: f32) -> Estimate {
        Estimate {
            shift,
            margin: deviations * error.max(self.noise.drift),
            tolerance: self.rules.tolerance,
        }
    }
}

fn suspects(crossings: &Crossings, weigh: impl Fn(&[u32]) -> Option<Estimate>) -> Suspects {
    let mut suspects = Suspects::new();
    for (&(hop, _), cells) in crossings {
        if let Some(estimate) = weigh(cells) {
            let known = suspects.entry((hop, estimate.change())).or_default();
            known.extend(cells);
        }
    }
    suspects
}
