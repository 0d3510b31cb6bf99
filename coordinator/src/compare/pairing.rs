//! The cells of two runs, side by side, in 16 bytes a cell.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use fleetmark_proto::v1::{Endpoint, Status};

use super::outcome::{Counts, Origin};
use crate::{
    plan::MAX_SPECS,
    view::{json, outcome::is_fault},
};

const MAX_ENDPOINTS: usize = 1 << 20;

/// The baseline is read first, and whole.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Before,
    After,
}

/// How a cell ended in one run: a value, which is positive, or one of the constants.
#[derive(Clone, Copy, PartialEq)]
pub struct Reading(f32);

impl Reading {
    /// Skipped, cancelled or not in the run.
    const UNTRIED: Self = Self(0.0);
    pub const FAULT: Self = Self(-1.0);

    pub fn new(status: Status, value: Option<f32>) -> Self {
        match value {
            Some(value) if status == Status::Ok => Self(value.clamp(1e-12, 1e12)),
            _ if is_fault(status) => Self::FAULT,
            _ => Self::UNTRIED,
        }
    }

    pub fn value(self) -> Option<f32> {
        (self.0 > 0.0).then_some(self.0)
    }
}

pub struct Row {
    /// From `Pairing::spec`.
    pub spec: usize,
    pub from: Endpoint,
    pub to: Option<Endpoint>,
    pub reading: Reading,
    pub stats: Option<json::Stats>,
    pub is_retest: bool,
}

/// Indexes into `Pairing::endpoints`. A local cell has the same one twice.
pub type Ends = [u32; 2];

#[derive(Clone, Copy)]
pub struct Cell {
    pub ends: Ends,
    pub before: Reading,
    pub after: Reading,
}

impl Cell {
    /// Both runs tried it, and at least one has a value.
    pub fn is_shared(&self) -> bool {
        let both = [self.before, self.after];
        !both.contains(&Reading::UNTRIED) && both != [Reading::FAULT; 2]
    }
}

/// NVLink and the network change apart, and have different noise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reach {
    Local,
    InNode,
    Network,
}

/// The cells of one spec and reach.
#[derive(Default)]
pub struct Series {
    /// In the order of their ends, once the baseline is read.
    pub cells: Vec<Cell>,
    /// For each side, a cell's last retest.
    pub retests: [HashMap<Ends, Reading>; 2],
    jitter_sum: f64,
    jitter_count: u32,
}

impl Series {
    /// How much the samples inside a cell scatter, as a share of its value.
    pub fn jitter(&self) -> f32 {
        (self.jitter_sum / f64::from(self.jitter_count.max(1))) as f32
    }
}

/// The distance from the median to the nearer extreme caps it, since one long stall swells the
/// standard deviation and moves no median.
fn jitter(stats: json::Stats) -> Option<f32> {
    let median = stats.p50?;
    let scatter = stats
        .stddev?
        .min(median - stats.min?)
        .min(stats.max? - median);
    Some(scatter / median).filter(|share| (0.0..=1.0).contains(share))
}

#[derive(Default)]
pub struct Pairing {
    pub origins: [Origin; 2],
    /// Each with its unit.
    pub specs: Vec<(json::Spec, String)>,
    pub descriptions: HashMap<String, json::Benchmark>,
    pub endpoints: Vec<Endpoint>,
    pub series: BTreeMap<(usize, Reach), Series>,
    spec_numbers: HashMap<String, usize>,
    endpoint_numbers: HashMap<Endpoint, u32>,
    /// Cells that the second run tried, and the first does not have.
    new_cells: u64,
}

impl Pairing {
    /// A number that is the same for the same benchmark, parameters and unit in either run.
    pub fn spec(&mut self, spec: &json::Spec, unit: &str) -> Result<usize> {
        let params: BTreeMap<_, _> = spec.params.iter().collect();
        let key = serde_json::to_string(&(&spec.benchmark, params, unit))?;
        let number = *self.spec_numbers.entry(key).or_insert(self.specs.len());
        if number == self.specs.len() {
            ensure!(
                number < 2 * MAX_SPECS,
                "a run has at most {MAX_SPECS} combinations of parameters"
            );
            self.specs.push((spec.clone(), unit.to_owned()));
        }
        Ok(number)
    }

    pub fn describe(&mut self, benchmarks: impl IntoIterator<Item = json::Benchmark>) {
        self.descriptions
            .extend(benchmarks.into_iter().map(|b| (b.name.clone(), b)));
    }

    fn endpoint(&mut self, endpoint: Endpoint) -> Result<u32> {
        if let Some(&number) = self.endpoint_numbers.get(&endpoint) {
            return Ok(number);
        }
        ensure!(
            self.endpoints.len() < MAX_ENDPOINTS,
            "there are more than {MAX_ENDPOINTS} endpoints"
        );
        let number = self.endpoints.len() as u32;
        self.endpoints.push(endpoint.clone());
        self.endpoint_numbers.insert(endpoint, number);
        Ok(number)
    }

    pub fn add(&mut self, side: Side, row: Row) -> Result<()> {
        if row.reading == Reading::UNTRIED {
            return Ok(());
        }
        let reach = match &row.to {
            None => Reach::Local,
            Some(to) if to.node == row.from.node => Reach::InNode,
            Some(_) => Reach::Network,
        };
        let from = self.endpoint(row.from)?;
        let ends = [from, row.to.map_or(Ok(from), |to| self.endpoint(to))?];
        let series = self.series.entry((row.spec, reach)).or_default();
        if row.is_retest {
            series.retests[side as usize].insert(ends, row.reading);
            return Ok(());
        }
        if let Some(jitter) = row.stats.and_then(jitter) {
            series.jitter_sum += f64::from(jitter);
            series.jitter_count += 1;
        }
        match side {
            Side::Before => series.cells.push(Cell {
                ends,
                before: row.reading,
                after: Reading::UNTRIED,
            }),
            Side::After => match series.cells.binary_search_by_key(&ends, |cell| cell.ends) {
                Ok(found) => series.cells[found].after = row.reading,
                Err(_) => self.new_cells += 1,
            },
        }
        Ok(())
    }

    pub fn finish(&mut self, side: Side, origin: Origin) {
        self.origins[side as usize] = origin;
        for series in self.series.values_mut() {
            series.cells.sort_unstable_by_key(|cell| cell.ends);
            series.cells.dedup_by_key(|cell| cell.ends);
        }
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts {
            only_in_b: self.new_cells,
            ..Counts::default()
        };
        for cell in self.series.values().flat_map(|series| &series.cells) {
            *match cell.after {
                _ if cell.is_shared() => &mut counts.compared,
                Reading::FAULT => &mut counts.failing_in_both,
                _ => &mut counts.only_in_a,
            } += 1;
        }
        counts
    }
}
