//! A pair benchmark as a directed matrix, gathered at the size at which it will be drawn.

mod axis;
mod draw;
pub mod picture;
mod shade;

use crate::v1::{Benchmark, Better, Layout, Spec, Status};

pub use self::shade::abbreviation;
use self::{axis::Axis, shade::Shade};
use super::{Screen, outcome, specs, spread::Spread, summary::Cell, words::clean};

/// Whether `a` is a worse value than `b`.
pub fn is_worse(better: Better, a: f32, b: f32) -> bool {
    match better {
        Better::Higher => a < b,
        Better::Lower | Better::Unspecified => a > b,
    }
}

/// The values of a benchmark's most telling spec that has any, and the faults of all its specs.
pub struct Heatmap {
    screen: Screen,
    better: Better,
    unit: String,
    axis: Axis,
    /// By spec: the least is the most telling.
    obscurity: Vec<Vec<u64>>,
    shown: Option<usize>,
    /// By spec.
    measured: Vec<bool>,
    /// Row by row. Empty until a value or a gap arrives.
    blocks: Vec<Block>,
    /// Between nodes, and inside one. NVLink would make every healthy network link look slow.
    spreads: [Spread; 2],
}

/// One square of the picture.
#[derive(Clone, Copy, Default)]
struct Block {
    /// Indexed as `Heatmap::spreads`.
    worst: [Option<f32>; 2],
    /// The gravest way in which a cell of any spec ended with no value.
    gap: Option<Status>,
    /// The specs that have a fault here, by `spec_bit`.
    faults: u64,
}

/// Specs past the 64th share a bit.
fn spec_bit(spec: usize) -> u64 {
    1 << spec.min(63)
}

/// What a block shows.
#[derive(Clone, Copy)]
struct Square {
    /// Its worst value, and how that compares with its like.
    value: Option<(f32, Shade)>,
    /// Beside a value, only a fault is worth showing.
    gap: Option<Status>,
}

impl Square {
    fn shade(self) -> Shade {
        match (self.gap, self.value) {
            (Some(gap), _) if outcome::is_fault(gap) => Shade::Fault,
            (_, Some((_, shade))) => shade,
            (Some(_), None) => Shade::Skipped,
            (None, None) => Shade::Empty,
        }
    }
}

impl Heatmap {
    pub fn new(screen: Screen, layout: &Layout, benchmark: &Benchmark, specs: &[&Spec]) -> Self {
        let obscurity = specs.iter().map(|spec| specs::obscurity(benchmark, spec));
        Self {
            screen,
            better: benchmark.better(),
            unit: clean(&benchmark.unit),
            axis: Axis::new(screen, layout, benchmark),
            obscurity: obscurity.collect(),
            shown: None,
            measured: vec![false; specs.len()],
            blocks: Vec::new(),
            spreads: Default::default(),
        }
    }

    /// The spec whose values are drawn, once there is one.
    pub fn shown_spec(&self) -> Option<usize> {
        self.shown
    }

    pub fn add(&mut self, spec: usize, cell: &Cell) {
        let Some(index) = self.block_of(cell) else {
            return;
        };
        self.blocks.resize(self.axis.len().pow(2), Block::default());
        let Some(value) = cell.measurement.value else {
            let (block, status) = (&mut self.blocks[index], cell.measurement.status());
            let gaps = block.gap.into_iter().chain([status]);
            block.gap = gaps.max_by_key(|&gap| outcome::gravity(gap));
            if outcome::is_fault(status) {
                block.faults |= spec_bit(spec);
            }
            return;
        };
        if !std::mem::replace(&mut self.measured[spec], true) {
            self.consider(spec);
        }
        if self.shown == Some(spec) {
            let inside = usize::from(cell.nodes[0] == cell.nodes[1]);
            self.spreads[inside].add(value);
            let worst = &mut self.blocks[index].worst[inside];
            if worst.is_none_or(|worst| is_worse(self.better, value, worst)) {
                *worst = Some(value);
            }
        }
    }

    fn block_of(&self, cell: &Cell) -> Option<usize> {
        let row = self.axis.block(cell.nodes[0]?, cell.from.gpu)?;
        let column = self.axis.block(cell.nodes[1]?, cell.to.as_ref()?.gpu)?;
        Some(row * self.axis.len() + column)
    }

    /// Turns to a spec at its first value, so before any is missed, if it is the most telling yet.
    fn consider(&mut self, spec: usize) {
        let rank = |spec: usize| (&self.obscurity[spec], spec);
        if self.shown.is_none_or(|shown| rank(spec) < rank(shown)) {
            self.shown = Some(spec);
            self.spreads = Default::default();
            for block in &mut self.blocks {
                block.worst = [None; 2];
            }
        }
    }

    /// Medians, but never halfway between two values: one slow node in four slows half the cells.
    fn typicals(&self) -> [Option<f32>; 2] {
        let better = |(low, high)| {
            if is_worse(self.better, low, high) {
                high
            } else {
                low
            }
        };
        self.spreads
            .each_ref()
            .map(|spread| spread.middles().map(better))
    }

    /// The specs that work somewhere. One that fails everywhere would blot out the picture.
    fn working_specs(&self) -> u64 {
        let working = (0..self.measured.len()).filter(|&spec| self.measured[spec]);
        working.fold(0, |bits, spec| bits | spec_bit(spec))
    }

    fn hides_faults(&self) -> bool {
        let working = self.working_specs();
        self.blocks.iter().any(|block| block.faults & !working != 0)
    }

    fn squares(&self) -> Vec<Square> {
        let (typicals, working) = (self.typicals(), self.working_specs());
        let square = |block: &Block| {
            let values = block.worst.iter().zip(typicals);
            let value = values
                .filter_map(|(&worst, typical)| worst.zip(typical))
                .map(|(worst, typical)| (worst, Shade::of(self.better, worst, typical)))
                .max_by_key(|&(_, shade)| shade);
            let has_fault = block.faults & working != 0;
            let gap = block.gap.filter(|_| has_fault || value.is_none());
            Square { value, gap }
        };
        self.blocks.iter().map(square).collect()
    }
}
