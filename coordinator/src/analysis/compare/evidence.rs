//! Gathers what all the series of one benchmark show.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fleetmark_proto::v1::Better;
use fleetmark_results::{Reach, specs, stats};

use super::{
    noise::{Estimate, Noise, Rules},
    outcome::{Change, FleetWide, Kind, Transport},
    pairing::{Ends, Outcome, Paired, Pairing, Series},
    series::{Blamed, Explained, Hop, Model},
};

/// A series with fewer cells borrows the noise of its benchmark's others.
const FEW: usize = 32;
/// Stands for a cell that has begun to fail. It is past any tolerance.
const BROKEN: f32 = 10.0;

/// A change of one part, where it is largest.
#[derive(Clone, Copy)]
pub struct Shifted {
    pub shift: f32,
    pub spec: usize,
    /// The cells that stand out, in each direction.
    pub hits: [usize; 2],
    /// How many of them a retest has repeated.
    pub repeats: usize,
    /// It is not a matter of stray cells.
    pub is_sure: bool,
}

impl Shifted {
    fn new(spec: usize, Estimate { shift, .. }: Estimate, is_sure: bool) -> Self {
        Self {
            shift,
            spec,
            hits: [0; 2],
            repeats: 0,
            is_sure,
        }
    }

    fn merge(&mut self, other: Self) {
        self.is_sure |= other.is_sure;
        if other.shift.abs() > self.shift.abs() {
            (self.shift, self.spec) = (other.shift, other.spec);
        }
    }
}

#[derive(Default)]
pub struct Evidence {
    /// One of its specs.
    pub spec: usize,
    pub higher_is_better: bool,
    pub cells: usize,
    pub fleet: Vec<FleetWide>,
    /// By the ends in order. An endpoint is written as itself twice.
    pub shifted_parts: BTreeMap<(Ends, Change), Shifted>,
    /// The hops of the network that many endpoints share.
    pub shared_hops: BTreeMap<(Kind, Change), (Shifted, BTreeSet<Hop>)>,
    pub transports: [Transport; 2],
    /// The worst change of each endpoint, where it goes with the fleet.
    pub endpoints: HashMap<u32, Change>,
    /// Single cells that became much worse, and much better.
    pub outliers: [usize; 2],
    /// The shifts of those that a retest did not repeat.
    pub cleared: Vec<f32>,
}

/// A benchmark's series, each with its spec and reach.
type Family<'a> = Vec<(usize, Reach, &'a Series)>;

pub fn gather(pairing: &Pairing, rules: Rules) -> Vec<Evidence> {
    let mut families: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (&(spec, reach), series) in &pairing.series {
        let benchmark = &pairing.specs[spec].1;
        if series.cells.iter().any(Paired::is_shared) {
            families
                .entry((&benchmark.name, &benchmark.unit))
                .or_default()
                .push((spec, reach, series));
        }
    }
    let gather = |family: Family| {
        let mut evidence = Evidence {
            spec: family[0].0,
            higher_is_better: pairing.specs[family[0].0].1.better() == Better::Higher,
            ..Evidence::default()
        };
        let noises = evidence.noises(pairing, &family, rules);
        for ((spec, reach, series), noise) in family.into_iter().zip(noises) {
            evidence.add(pairing, (spec, reach), series, noise, rules);
        }
        evidence
    };
    families.into_values().map(gather).collect()
}

fn costs(higher_is_better: bool, cell: &Paired) -> Option<[f32; 2]> {
    let sign = if higher_is_better { -1.0 } else { 1.0 };
    Some([cell.before.value()?, cell.after.value()?].map(|value| sign * value.ln()))
}

fn breakage(cell: &Paired) -> Option<[f32; 2]> {
    let cost = |outcome| {
        if outcome == Outcome::FAULT {
            BROKEN
        } else {
            0.0
        }
    };
    (cell.is_shared()).then(|| [cell.before, cell.after].map(cost))
}

fn as_breakage(estimate: Estimate) -> Option<Change> {
    match estimate.change() {
        Change::Slower => Some(Change::Failing),
        Change::Faster => Some(Change::Recovered),
        _ => None,
    }
}

impl Evidence {
    fn noises(&self, pairing: &Pairing, family: &Family, rules: Rules) -> Vec<Noise> {
        let costs = |cell: &Paired| costs(self.higher_is_better, cell);
        let measure = |series: &Series| {
            let (scale, count) = Model::new(pairing, &series.cells, &costs, rules).scatter();
            // Between two groups, a change of one would pass for the noise of both.
            match count == 2 && pairing.ranks.contains_key(&series.cells[0].ends[0]) {
                true => (1, 0.0, series.jitter()),
                false => (count, scale, series.jitter()),
            }
        };
        let measured = Vec::from_iter(family.iter().map(|member| measure(member.2)));
        let mut scales: Vec<_> = measured.iter().filter(|m| m.0 > 1).map(|m| m.1).collect();
        let usual = stats::median_near(&mut scales, f32::MAX).unwrap_or(0.0);
        let noise = |(count, own, drift): (usize, f32, f32)| {
            let scale = if count < FEW { own.max(usual) } else { own };
            // Few cells may agree by luck.
            let cell = scale * (1.0 + 4.0 / count.max(4) as f32);
            Noise {
                cell,
                drift,
                has_strays: true,
            }
        };
        measured.into_iter().map(noise).collect()
    }

    fn add(
        &mut self,
        pairing: &Pairing,
        (spec, reach): (usize, Reach),
        series: &Series,
        noise: Noise,
        rules: Rules,
    ) {
        let (cells, higher_is_better) = (&series.cells, self.higher_is_better);
        self.cells += cells.iter().filter(|cell| cell.is_shared()).count();
        for (all, own) in self.transports.iter_mut().zip(&series.transports) {
            all.add(own);
        }
        let is_broken = cells.iter().filter_map(breakage).any(|it| it != [0.0; 2]);
        let broken = is_broken
            .then(|| Model::new(pairing, cells, &breakage, rules).explain(Noise::default()))
            .flatten()
            .and_then(|broken| self.add_breakage(spec, &broken));
        let costs = |cell: &Paired| costs(higher_is_better, cell);
        let speed = Model::new(pairing, cells, &costs, rules).explain(noise);
        speed
            .iter()
            .for_each(|speed| self.add_speed(spec, series, speed));

        let fleet = speed.map(|speed| speed.fleet);
        let change = broken.into_iter().chain(fleet.map(Estimate::change)).min();
        let (spec, benchmark) = &pairing.specs[spec];
        let (groups, medians) = pairing.groups(series).unzip();
        let [a, b] = medians.unwrap_or_else(|| series.typicals());
        self.fleet.push(FleetWide {
            groups,
            params: specs::json_params(benchmark, spec),
            label: specs::label(benchmark, spec),
            reach,
            change: change.unwrap_or(Change::CannotTell),
            a,
            b,
            factor: fleet.map(|fleet| fleet.shift.exp()),
            noise: fleet.map(|fleet| fleet.margin.exp()),
        });
    }

    /// Gives the change of the whole fleet, if there is one.
    fn add_breakage(&mut self, spec: usize, broken: &Explained) -> Option<Change> {
        for blamed in &broken.blamed {
            if let Some(change) = as_breakage(blamed.estimate) {
                self.blame(blamed, change, spec);
            }
        }
        for &(ends, estimate) in &broken.outliers {
            if let Some(change) = as_breakage(estimate) {
                self.record(ends, change, Shifted::new(spec, estimate, true));
            }
        }
        let fleet = as_breakage(broken.fleet)?;
        for &(end, estimate) in &broken.endpoints {
            as_breakage(estimate)
                .into_iter()
                .for_each(|change| self.note(end, change));
        }
        Some(fleet)
    }

    fn add_speed(&mut self, spec: usize, series: &Series, speed: &Explained) {
        for blamed in &speed.blamed {
            self.blame(blamed, blamed.estimate.change(), spec);
        }
        let fleet = speed.fleet.change();
        for &(end, estimate) in &speed.endpoints {
            // A change of its own would have set it apart.
            let goes_along = estimate.is_near(speed.fleet);
            let own = if goes_along { fleet } else { estimate.change() };
            self.note(
                end,
                if own == fleet {
                    own
                } else {
                    own.max(Change::CannotTell)
                },
            );
        }
        for &(ends, estimate) in &speed.outliers {
            let recurs = self.recurs(series, ends, estimate, speed.centre);
            if recurs == Some(false) {
                self.cleared.push(estimate.shift);
                continue;
            }
            self.outliers[usize::from(estimate.shift < 0.0)] += usize::from(recurs.is_none());
            let shifted = Shifted::new(spec, estimate, false);
            let known = self.record(ends, estimate.change(), shifted);
            known.hits[usize::from(ends[0] > ends[1])] += 1;
            known.repeats += usize::from(recurs.is_some());
        }
    }

    /// Whether a cell still stands out with its worse value retested, if it was.
    fn recurs(
        &self,
        series: &Series,
        ends: Ends,
        mut estimate: Estimate,
        centre: f32,
    ) -> Option<bool> {
        let mut cell = series.cells[series
            .cells
            .binary_search_by_key(&ends, |cell| cell.ends)
            .ok()?];
        let change = estimate.change();
        match change {
            Change::Slower => cell.after = *series.retests[1].get(&ends)?,
            _ => cell.before = *series.retests[0].get(&ends)?,
        }
        let [before, after] = costs(self.higher_is_better, &cell)?;
        estimate.shift = after - before;
        Some(estimate.stands_out(centre) && estimate.change() == change)
    }

    fn note(&mut self, endpoint: u32, change: Change) {
        let known = self.endpoints.entry(endpoint).or_insert(change);
        *known = change.min(*known);
    }

    fn blame(&mut self, blamed: &Blamed, change: Change, spec: usize) {
        let shifted = Shifted::new(spec, blamed.estimate, blamed.is_sure);
        let kind = match blamed.hop {
            Hop::End(end) => {
                self.record([end; 2], change, shifted);
                return;
            }
            Hop::Uplink(_) => Kind::Uplink,
            Hop::Beyond(_) => Kind::Fabric,
        };
        let change = if blamed.is_sure {
            change
        } else {
            Change::CannotTell
        };
        let known = self.shared_hops.entry((kind, change));
        let (known, hops) = known.or_insert((shifted, BTreeSet::new()));
        known.merge(shifted);
        hops.insert(blamed.hop);
    }

    fn record(&mut self, mut ends: Ends, change: Change, shifted: Shifted) -> &mut Shifted {
        ends.sort_unstable();
        ends.into_iter()
            .for_each(|end| self.note(end, Change::Same));
        let known = self.shifted_parts.entry((ends, change)).or_insert(shifted);
        known.merge(shifted);
        known
    }
}
