//! One heatmap's squares, each the worst of its cells, and their packing into two bytes each.

use std::{f32::consts::LN_2, io};

use fleetmark_proto::v1::{Better, Measurement};
use fleetmark_results::{baseline::Expected, matrix::sign, outcome, peak::Peak};
use serde::{Serialize, Serializer};
use serde_json::json;

use super::{budget::Share, limit::CellLimit, page::deflate};

/// A badness is 0 for no cell, a status's severity if it was not tried, a value's logarithm, or
/// `FAULTS` plus a fault's severity. So the greater of two is the one to show.
const FAULTS: u16 = u16::MAX - 7;
const VALUES: std::ops::Range<u16> = 8..FAULTS;
const STEPS_PER_DOUBLING: f32 = 512.0;
const EXCESS_PER_STEP: f32 = LN_2 / STEPS_PER_DOUBLING;
const ONE: f32 = 32768.0;
/// In a packed square, lower bytes are severities.
const FIRST_LEVEL: u8 = 6;
/// Rounding to 2^7 steps errs by 9%. Past that it is better to merge nodes.
const COARSEST_SHIFT: u32 = 7;

pub fn badness(better: Better, ended: &Measurement) -> u16 {
    let Some(value) = ended.value else {
        let is_fault = outcome::is_fault(ended.status());
        return u16::from(outcome::severity(ended.status())) + if is_fault { FAULTS } else { 0 };
    };
    ((ONE + steps(better, value)).round() as u16).clamp(VALUES.start, VALUES.end - 1)
}

fn steps(better: Better, value: f32) -> f32 {
    value.max(0.0).log2() * STEPS_PER_DOUBLING * sign(better)
}

/// Which of a spec's cells a plane holds. A row is always a node, or a block of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case", tag = "kind", content = "rail")]
pub enum Part {
    /// Between nodes, with no GPU.
    Nodes,
    Rail(usize),
    AllRails,
    CrossRail,
    /// A column for each directed pair of rails.
    Inside,
    /// A column for each rail.
    Gpus,
    /// One column.
    Hosts,
}

impl Part {
    fn is_square(self) -> bool {
        self <= Self::CrossRail
    }
}

/// What a cell is measured against. A plane has few of these.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Reference {
    pub expected: Option<Expected>,
    #[serde(serialize_with = "describe_peak")]
    pub peak: Option<Peak>,
    pub limit: Option<CellLimit>,
}

fn describe_peak<S: Serializer>(peak: &Option<Peak>, to: S) -> Result<S::Ok, S::Error> {
    let describe = |it: Peak| json!({"name": it.name(), "value": it.gigabytes_per_second()});
    peak.map(describe).serialize(to)
}

pub struct Plane {
    part: Part,
    block: usize,
    columns: usize,
    better: Better,
    /// The badness of each square's worst cell.
    pub squares: Vec<u16>,
    /// For each square, that cell's place in `references`.
    classes: Vec<u8>,
    /// The first is for cells that have none, and for those past the 255th.
    references: Vec<Reference>,
}

/// How to read a packed plane.
#[derive(Serialize)]
pub struct Legend {
    #[serde(flatten)]
    part: Part,
    block: usize,
    columns: usize,
    /// The values of the bytes from `FIRST_LEVEL` on.
    levels: Vec<f32>,
    /// The share by which a level may differ from the measurement.
    error: f32,
    /// What the second half of the bytes refers to.
    references: Vec<Reference>,
}

impl Plane {
    pub fn new(part: Part, nodes: usize, rails: usize, Share { block, better, .. }: Share) -> Self {
        let rows = nodes.div_ceil(block);
        let columns = match part {
            Part::Inside => rails * rails,
            Part::Gpus => rails,
            Part::Hosts => 1,
            _ => rows,
        };
        Self {
            part,
            block,
            columns,
            better,
            squares: vec![0; rows * columns],
            classes: vec![0; rows * columns],
            references: vec![Reference::default()],
        }
    }

    /// In a square plane the column is a node too. Gives the cell's severity.
    pub fn add(
        &mut self,
        node: usize,
        column: usize,
        ended: &Measurement,
        reference: Reference,
    ) -> u16 {
        if self.references.len() < 256 && !self.references.contains(&reference) {
            self.references.push(reference);
        }
        let class = self.references.iter().position(|&known| known == reference);
        let column = column / if self.part.is_square() { self.block } else { 1 };
        let index = node / self.block * self.columns + column;
        self.keep_worse(index, badness(self.better, ended), class.unwrap_or(0) as u8)
    }

    fn keep_worse(&mut self, index: usize, badness: u16, class: u8) -> u16 {
        let severity = self.severity(badness, class);
        if severity > self.severity(self.squares[index], self.classes[index]) {
            (self.squares[index], self.classes[index]) = (badness, class);
        }
        severity
    }

    /// A badness, with a value counted from what is typical for it.
    fn severity(&self, badness: u16, class: u8) -> u16 {
        if !VALUES.contains(&badness) {
            return badness;
        }
        let relative = |expected: Expected| {
            let steps = f32::from(badness) - ONE - steps(self.better, expected.typical);
            ONE + expected.discount(steps * EXCESS_PER_STEP) / EXCESS_PER_STEP
        };
        let severity = (self.references[usize::from(class)].expected).map_or(ONE, relative);
        (severity as u16).clamp(VALUES.start, VALUES.end - 1)
    }

    /// Rounds the values more and more, and then merges nodes, until the squares fit in `room`.
    pub fn pack(mut self, room: usize) -> io::Result<(Legend, Vec<u8>)> {
        // Where bytes are short, the finest steps would be tried in vain.
        let finest = if self.squares.len() > room { 3 } else { 0 };
        loop {
            let mut seen = vec![false; 1 << 16];
            for &square in &self.squares {
                seen[usize::from(square)] = true;
            }
            let seen: Vec<_> = (0..=u16::MAX).filter(|&b| seen[usize::from(b)]).collect();
            let is_last = self.squares.len() == self.columns;
            for shift in finest..u16::BITS {
                let Some((legend, bytes)) = self.round(&seen, shift) else {
                    continue;
                };
                let packed = deflate(&bytes)?;
                if is_last || packed.len() + size_of_val(&*legend.levels) <= room {
                    return Ok((legend, packed));
                }
                if shift >= COARSEST_SHIFT {
                    break;
                }
            }
            self = self.halved();
        }
    }

    /// None if more levels are in use than a byte can number.
    fn round(&self, seen: &[u16], shift: u32) -> Option<(Legend, Vec<u8>)> {
        let mut byte_of = vec![0; 1 << 16];
        let (values, gaps): (Vec<u16>, Vec<u16>) = seen.iter().partition(|b| VALUES.contains(b));
        for gap in gaps {
            byte_of[usize::from(gap)] = (gap % FAULTS) as u8;
        }
        let mut levels = Vec::new();
        for level in values.chunk_by(|a, b| a >> shift == b >> shift) {
            let byte = u8::try_from(usize::from(FIRST_LEVEL) + levels.len()).ok()?;
            level.iter().for_each(|&b| byte_of[usize::from(b)] = byte);
            let middle = f32::from(level[0]).midpoint(level[level.len() - 1].into());
            levels.push(((middle - ONE) / STEPS_PER_DOUBLING * sign(self.better)).exp2());
        }
        let legend = Legend {
            part: self.part,
            block: self.block,
            columns: self.columns,
            levels,
            references: self.references.clone(),
            error: ((1 << shift) as f32 / 2.0 / STEPS_PER_DOUBLING).exp2() - 1.0,
        };
        let bytes = self.squares.iter().map(|&b| byte_of[usize::from(b)]);
        Some((legend, bytes.chain(self.classes.iter().copied()).collect()))
    }

    fn halved(&self) -> Self {
        let across = if self.part.is_square() { 2 } else { 1 };
        let columns = self.columns.div_ceil(across);
        let count = (self.squares.len() / self.columns).div_ceil(2) * columns;
        let mut halved = Self {
            block: self.block * 2,
            columns,
            squares: vec![0; count],
            classes: vec![0; count],
            references: self.references.clone(),
            ..*self
        };
        for (index, (&badness, &class)) in self.squares.iter().zip(&self.classes).enumerate() {
            let (row, column) = (index / self.columns / 2, index % self.columns / across);
            halved.keep_worse(row * columns + column, badness, class);
        }
        halved
    }
}
