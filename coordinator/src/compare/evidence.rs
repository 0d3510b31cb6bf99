//! Gathers what all the series of one benchmark show.

use std::collections::{BTreeMap, HashMap};

use fleetmark_proto::v1::ParameterKind;

use super::{
    noise,
    outcome::{Change, FleetWide},
    pairing::{Cell, Ends, Pairing, Reach, Reading, Series},
    series::{self, Estimate, Explained, Noise, Rules},
};
use crate::view::{specs, words};

/// A series with fewer cells borrows the noise of its benchmark's others.
const FEW: usize = 32;
/// Stands for a cell that has begun to fail. It is past any tolerance.
const BROKEN: f32 = 10.0;

/// A change of one endpoint or link, where it is largest.
#[derive(Clone, Copy)]
pub struct Sign {
    pub shift: f32,
    pub spec: usize,
    /// The cells that stand out.
    pub hits: usize,
    /// It is not a matter of stray cells.
    pub is_sure: bool,
}

#[derive(Default)]
pub struct Evidence {
    /// One of its specs.
    pub spec: usize,
    pub higher_is_better: bool,
    pub cells: usize,
    pub fleet: Vec<FleetWide>,
    /// By the ends in order. An endpoint is written as itself twice.
    pub signs: BTreeMap<(Ends, Change), Sign>,
    /// The gravest change of each endpoint, where it goes with the fleet.
    pub endpoints: HashMap<u32, Change>,
    /// Single cells that became much worse, and much better.
    pub outliers: [usize; 2],
    /// Those that a retest did not repeat.
    pub cleared: usize,
}

/// A benchmark's series, each with its spec and reach.
type Family<'a> = Vec<(usize, Reach, &'a Series)>;

pub fn gather(pairing: &Pairing, rules: Rules) -> Vec<Evidence> {
    let mut families: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (&(spec, reach), series) in &pairing.series {
        let (named, unit) = &pairing.specs[spec];
        if series.cells.iter().any(Cell::is_shared) {
            families
                .entry((&named.benchmark, unit))
                .or_default()
                .push((spec, reach, series));
        }
    }
    let gather = |((name, unit), family): ((&String, &String), Family)| {
        let described = pairing.descriptions.get(name);
        let mut evidence = Evidence {
            spec: family[0].0,
            higher_is_better: described.map_or(unit.ends_with("/s"), |b| b.better == "higher"),
            ..Evidence::default()
        };
        let noises = evidence.noises(family.iter().map(|member| member.2));
        for ((spec, reach, series), noise) in family.into_iter().zip(noises) {
            evidence.add(pairing, (spec, reach), series, noise, rules);
        }
        evidence
    };
    families.into_iter().map(gather).collect()
}

fn shift(higher_is_better: bool, cell: &Cell) -> Option<f32> {
    let growth = (cell.after.value()? / cell.before.value()?).ln();
    Some(if higher_is_better { -growth } else { growth })
}

fn breakage(cell: &Cell) -> Option<f32> {
    cell.is_shared().then_some(match (cell.before, cell.after) {
        (_, Reading::FAULT) => BROKEN,
        (Reading::FAULT, _) => -BROKEN,
        _ => 0.0,
    })
}

fn as_breakage(estimate: Estimate) -> Option<Change> {
    match estimate.change() {
        Change::Slower => Some(Change::Failing),
        Change::Faster => Some(Change::Recovered),
        _ => None,
    }
}

impl Evidence {
    fn noises<'a>(&self, family: impl Iterator<Item = &'a Series>) -> Vec<Noise> {
        let measure = |series: &Series| {
            let shifts = series
                .cells
                .iter()
                .filter_map(|cell| shift(self.higher_is_better, cell));
            let mut shifts: Vec<_> = shifts.collect();
            (
                shifts.len(),
                noise::scale_around_centre(&mut shifts),
                series.jitter(),
            )
        };
        let measured: Vec<_> = family.map(measure).collect();
        let mut scales: Vec<_> = measured.iter().filter(|m| m.0 > 1).map(|m| m.1).collect();
        let usual = noise::median_near(&mut scales, f32::MAX).unwrap_or(0.0);
        let noise = |(count, own, drift): (usize, f32, f32)| {
            let scale = if count < FEW { own.max(usual) } else { own };
            // Few cells may agree by luck.
            let cell = scale * (1.0 + 4.0 / count.max(4) as f32);
            Noise { cell, drift }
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
        let broken = cells.iter().filter_map(breakage).any(|shift| shift != 0.0);
        let broken =
            broken.then(|| series::explain(cells, reach, &breakage, Noise::default(), rules));
        let broken = broken
            .flatten()
            .and_then(|broken| self.add_breakage(spec, &broken));
        let speed = series::explain(
            cells,
            reach,
            &|cell| shift(higher_is_better, cell),
            noise,
            rules,
        );
        speed
            .iter()
            .for_each(|speed| self.add_speed(spec, series, speed));

        let fleet = speed.map(|speed| speed.fleet);
        let median = |reading: fn(&Cell) -> Reading| {
            let shared = cells.iter().filter(|cell| shift(false, cell).is_some());
            noise::median_near(
                &mut Vec::from_iter(shared.filter_map(|cell| reading(cell).value())),
                0.0,
            )
        };
        let change = broken.into_iter().chain(fleet.map(Estimate::change)).min();
        self.fleet.push(FleetWide {
            params: pairing.specs[spec].0.params.clone(),
            label: label(pairing, spec),
            reach,
            change: change.unwrap_or(Change::CannotTell),
            a: median(|cell| cell.before),
            b: median(|cell| cell.after),
            factor: fleet.map(|fleet| fleet.shift.exp()),
            noise: fleet.map(|fleet| fleet.margin.exp()),
        });
    }

    /// Gives the change of the whole fleet, if there is one.
    fn add_breakage(&mut self, spec: usize, broken: &Explained) -> Option<Change> {
        let culprits = broken
            .culprits
            .iter()
            .map(|&(end, estimate)| ([end; 2], estimate));
        for (ends, estimate) in culprits.chain(broken.outliers.iter().copied()) {
            if let Some(change) = as_breakage(estimate) {
                self.sign(ends, change, spec, estimate, true);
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
        for &(end, estimate) in &speed.culprits {
            self.sign([end; 2], estimate.change(), spec, estimate, true);
        }
        let fleet = speed.fleet.change();
        for &(end, estimate) in &speed.endpoints {
            // A change of its own would have made it a culprit.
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
                self.cleared += 1;
                continue;
            }
            self.outliers[usize::from(estimate.shift < 0.0)] += usize::from(recurs.is_none());
            self.sign(ends, estimate.change(), spec, estimate, recurs.is_some());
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
        estimate.shift = shift(self.higher_is_better, &cell)?;
        Some(estimate.stands_out(centre) && estimate.change() == change)
    }

    fn note(&mut self, endpoint: u32, change: Change) {
        let known = self.endpoints.entry(endpoint).or_insert(change);
        *known = change.min(*known);
    }

    fn sign(
        &mut self,
        mut ends: Ends,
        change: Change,
        spec: usize,
        Estimate { shift, .. }: Estimate,
        is_sure: bool,
    ) {
        ends.sort_unstable();
        ends.into_iter()
            .for_each(|end| self.note(end, Change::Same));
        let sign = self.signs.entry((ends, change)).or_insert(Sign {
            shift,
            spec,
            hits: 0,
            is_sure,
        });
        sign.hits += 1;
        sign.is_sure |= is_sure;
        if shift.abs() > sign.shift.abs() {
            (sign.shift, sign.spec) = (shift, spec);
        }
    }
}

/// A spec's parameters as one would type them.
pub fn label(pairing: &Pairing, spec: usize) -> String {
    let spec = &pairing.specs[spec].0;
    let declared = pairing
        .descriptions
        .get(&spec.benchmark)
        .map_or(&[][..], |b| &b.parameters);
    let assignments = spec.params.iter().map(|(name, value)| {
        let is_size = declared
            .iter()
            .any(|p| p.name == *name && p.kind == "bytes");
        let kind = if is_size {
            ParameterKind::Bytes
        } else {
            ParameterKind::Text
        };
        let value = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        format!("{name}={}", specs::typed(kind, &value))
    });
    words::clean(&Vec::from_iter(assignments).join(" "))
}
