//! Tells a changed link, or a GPU with cells of its own, from cells that are slow by chance.

use std::collections::BTreeSet;

use fleetmark_results::stats;

use super::{
    evidence::{Evidence, Shifted},
    noise::rate,
    pairing::{Ends, Pairing},
};

/// Where more cells stray than this, some do so again in a retest.
const RARE: f64 = 0.01;

/// The share of cells that become much worse by chance, and much better.
#[derive(Clone, Copy)]
pub struct OutlierRates([f64; 2]);

impl OutlierRates {
    /// Chance has no direction, so the outliers of one direction gauge those of the other.
    pub fn among(benchmarks: &[Evidence]) -> Self {
        let cells: usize = benchmarks.iter().map(|evidence| evidence.cells).sum();
        Self([1, 0].map(|opposite| {
            let seen = |it: &Evidence| it.outliers[opposite] + it.cleared.len();
            rate(benchmarks.iter().map(seen).sum(), cells)
        }))
    }
}

/// What chance has done in one benchmark. Each field has a gauge for worse, and one for better.
pub struct Strays {
    /// How far each stray cell moved, in order.
    cells: [Vec<f32>; 2],
    /// The same for each direction of a link that may have moved for good. Flows that collide do
    /// so in all their cells, and may in every retest.
    flows: [Vec<f32>; 2],
    local_rates: [f64; 2],
    specs: usize,
    /// Of all cells.
    count: usize,
}

fn sense(shifted: &Shifted) -> usize {
    usize::from(shifted.shift < 0.0)
}

fn is_one_way(shifted: &Shifted) -> bool {
    shifted.hits.contains(&0)
}

impl Strays {
    /// `rates` are those of the whole comparison.
    pub fn new(evidence: &Evidence, rates: OutlierRates) -> Self {
        let own = OutlierRates::among(std::slice::from_ref(evidence));
        let cleared = Vec::from_iter(evidence.cleared.iter().map(|shift| shift.abs()));
        let mut strays = Self {
            cells: [cleared.clone(), cleared],
            flows: Default::default(),
            local_rates: [0, 1].map(|sense| own.0[sense].max(rates.0[sense])),
            specs: BTreeSet::from_iter(evidence.fleet.iter().map(|fleet| &fleet.label)).len(),
            count: evidence.cells,
        };
        for shifted in evidence.shifted_parts.values() {
            let ([cells, flows], size) = (strays.weight(shifted), [shifted.shift.abs()]);
            for gauge in (0..2).filter(|&it| it != sense(shifted) || is_one_way(shifted)) {
                strays.cells[gauge].extend(size.repeat(cells));
                strays.flows[gauge].extend(size.repeat(flows));
            }
        }
        let gauges = strays.cells.iter_mut().chain(&mut strays.flows);
        gauges.for_each(|sizes| sizes.sort_unstable_by(f32::total_cmp));
        strays
    }

    /// How many links the benchmark has.
    pub fn links(&self) -> usize {
        self.count / self.specs / 2
    }

    /// How many cells and how many flows it stands for.
    fn weight(&self, shifted: &Shifted) -> [usize; 2] {
        let may_last = |hits: usize| hits >= self.specs.min(2) || hits > 0 && shifted.repeats > 0;
        let flows = shifted.hits.into_iter().filter(|&hits| may_last(hits));
        [shifted.hits.iter().sum(), flows.count()]
    }

    /// Whether chance would hardly give it.
    pub fn is_sure(&self, pairing: &Pairing, ends: Ends, shifted: &Shifted) -> bool {
        let (sense, weight) = (sense(shifted), self.weight(shifted));
        let is_unlikely = |hits, of, among: usize, rate| {
            among.div_ceil(of) as f64 * stats::chance(hits, of, rate) < stats::ALARM
        };
        if shifted.is_sure || ends[0] == ends[1] {
            let [hits, of] = [weight[0], self.specs].map(|cells| cells + shifted.repeats);
            let among = self.count.div_ceil(self.specs) * of;
            return shifted.is_sure || is_unlikely(hits, of, among, self.local_rates[sense]);
        }
        // Only the others count, and only those that moved at least half as far.
        let rate_of = |sizes: &[f32], own: usize, among| {
            let seen = sizes.len() - sizes.partition_point(|&it| it < shifted.shift.abs() / 2.0);
            rate(seen - if is_one_way(shifted) { own } else { 0 }, among)
        };
        let flows = self.count.div_ceil(self.specs);
        let cell_rate = rate_of(&self.cells[sense], weight[0], self.count);
        let flow_rate = rate_of(&self.flows[sense], weight[1], flows);
        let is_repeated = shifted.repeats > 0 && cell_rate < RARE;
        // Between leaves, one direction that stays slow is what a lasting collision looks like.
        let ways = match is_one_way(shifted) {
            true if !is_repeated || !pairing.is_near(ends) => return false,
            true => 1,
            false => 2,
        };
        (is_repeated || is_unlikely(weight[0], 2 * self.specs, self.count, cell_rate))
            && is_unlikely(ways, 2, flows, flow_rate)
    }
}
