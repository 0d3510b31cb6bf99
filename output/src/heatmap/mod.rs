//! A pair benchmark as a directed matrix.

mod axis;
mod draw;
mod shade;

use std::collections::BTreeMap;

use fleetmark_proto::v1::{Benchmark, Status};
use fleetmark_results::{
    Cell, Path, Reach, Trip,
    baseline::{Expected, Tier, Typicals},
    outcome, specs, words,
};

use self::axis::Axis;
pub use self::shade::{Shade, abbreviation};
use super::{RunData, Screen};

const DIGITS: usize = 3;

/// The values of a benchmark's most informative spec that has any, and the faults of all its specs.
pub struct Heatmap<'a> {
    screen: Screen,
    data: &'a RunData<'a>,
    benchmark: &'a Benchmark,
    /// Their numbers in the layout. Elsewhere in a heatmap, a spec is an index into these.
    specs: Vec<usize>,
    axis: Axis,
    shown: Option<usize>,
    /// By spec.
    measured: Vec<bool>,
    /// Row by row.
    blocks: Vec<Block>,
    /// Of the shown spec. Which is the worst of a block is known only once the baseline is.
    values: BTreeMap<Path, Vec<(Trip, f32)>>,
}

/// The cells of one square that have no value.
#[derive(Clone, Copy, Default)]
struct Block {
    /// The worst way in which a cell of any spec ended with no value.
    gap: Option<Status>,
    /// The specs that have a fault here, by `spec_bit`.
    faults: u64,
}

/// Specs past the 64th share a bit.
fn spec_bit(spec: usize) -> u64 {
    1 << spec.min(63)
}

/// What a block shows.
#[derive(Clone, Copy, Default)]
pub struct Square {
    /// Its worst value, and how many times worse than typical that is shown.
    pub value: Option<(f32, f32)>,
    /// Beside a value, only a fault is worth showing.
    pub gap: Option<Status>,
}

impl Square {
    pub fn shade(self) -> Shade {
        match (self.gap, self.value) {
            (Some(gap), _) if outcome::is_fault(gap) => Shade::Fault,
            (_, Some((_, factor))) => Shade::of(factor),
            (Some(_), None) => Shade::Skipped,
            (None, None) => Shade::Empty,
        }
    }
}

impl<'a> Heatmap<'a> {
    pub fn new(screen: Screen, data: &'a RunData, specs: Vec<usize>) -> Self {
        let axis = Axis::new(screen, &data.layout, &data.specs[specs[0]].benchmark);
        Self::on(axis, screen, data, specs)
    }

    /// With a square for every pair of nodes, for an export that no screen limits.
    pub fn by_node(data: &'a RunData, spec: usize) -> Self {
        let axis = Axis::of_nodes(&data.layout, &data.specs[spec].benchmark);
        Self::on(axis, Screen::PLAIN, data, vec![spec])
    }

    fn on(axis: Axis, screen: Screen, data: &'a RunData, specs: Vec<usize>) -> Self {
        Self {
            screen,
            data,
            benchmark: &data.specs[specs[0]].benchmark,
            shown: None,
            measured: vec![false; specs.len()],
            blocks: vec![Block::default(); axis.len().pow(2)],
            values: BTreeMap::new(),
            specs,
            axis,
        }
    }

    /// Of the rows, and equally of the columns.
    pub fn labels(&self) -> &[String] {
        &self.axis.labels
    }

    /// The spec whose values are drawn, once there is one.
    pub fn shown_spec(&self) -> Option<usize> {
        self.shown
    }

    pub fn add(&mut self, spec: usize, cell: &Cell) {
        let Some(index) = self.block_of(cell.trip) else {
            return;
        };
        let Some(value) = cell.measurement.value else {
            let (block, status) = (&mut self.blocks[index], cell.measurement.status());
            let gaps = block.gap.into_iter().chain([status]);
            block.gap = gaps.max_by_key(|&gap| outcome::severity(gap));
            if outcome::is_fault(status) {
                block.faults |= spec_bit(spec);
            }
            return;
        };
        if !std::mem::replace(&mut self.measured[spec], true) {
            self.consider(spec);
        }
        if self.shown == Some(spec) {
            let values = self.values.entry(self.data.site.path(cell));
            values.or_default().push((cell.trip, value));
        }
    }

    fn block_of(&self, (from, to): Trip) -> Option<usize> {
        let index = self.axis.block(from)? * self.axis.len() + self.axis.block(to)?;
        (Reach::of((from, to)) != Reach::Local).then_some(index)
    }

    /// Turns to a spec at its first value, so before any is missed, if it is the most informative yet.
    fn consider(&mut self, spec: usize) {
        let rank = |spec: usize| {
            let own = &self.data.layout.specs[self.specs[spec]];
            (specs::display_order(self.benchmark, own), spec)
        };
        if self.shown.is_none_or(|shown| rank(spec) < rank(shown)) {
            self.shown = Some(spec);
            self.values.clear();
        }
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

    /// Row by row.
    pub fn squares(&self, typicals: &Typicals) -> Vec<Square> {
        let mut squares = vec![Square::default(); self.blocks.len()];
        let spec = self.specs[self.shown.unwrap_or(0)];
        for (path, values) in &self.values {
            for &(trip, value) in values {
                let expected = typicals.expected(spec, trip, path);
                let factor = expected.map_or(1.0, |it| it.factor(self.benchmark.better(), value));
                let worst = &mut squares[self.block_of(trip).unwrap_or(0)].value;
                if worst.is_none_or(|(_, known)| factor > known) {
                    *worst = Some((value, factor));
                }
            }
        }
        let working = self.working_specs();
        for (square, block) in squares.iter_mut().zip(&self.blocks) {
            let has_fault = block.faults & working != 0;
            square.gap = block.gap.filter(|_| has_fault || square.value.is_none());
        }
        squares
    }

    /// Which way it is read, and what a square stands for.
    pub fn describe_axes(&self) -> String {
        let slots = if self.axis.per_gpu {
            self.axis.part
        } else {
            "node"
        };
        let merged = match self.axis.block_size {
            1 if self.axis.merges_gpus => format!("its {} pairs", self.axis.part),
            1 if self.axis.merges_nodes => "that pair in any node".into(),
            1 => return "From row to column.".into(),
            size => format!("{size} x {size} {slots}s"),
        };
        format!("From row to column; a square is the worst of {merged}.")
    }

    /// What is drawn as typical, if noise makes that more than the scale says.
    pub fn describe_noise(&self, typicals: &Typicals) -> Option<String> {
        let spec = self.specs[self.shown?];
        let margin =
            (typicals.margin(spec, Reach::Network)).max(typicals.margin(spec, Reach::InNode));
        (margin > Expected::NEGLIGIBLE + 0.01).then(|| {
            let factor = margin.exp();
            format!(
                "Noise here reaches {factor:.2}x, so a lone cell within that is drawn as typical."
            )
        })
    }

    /// Such as "Typical: 9.00 us between nodes and 2.00 us inside one."
    pub fn describe_typicals(&self, typicals: &Typicals) -> Option<String> {
        let tiers = typicals.by_tier(self.specs[self.shown?]);
        let describe = |(tier, typical): (&Tier, &f32)| {
            let place = match (tier, tiers.len()) {
                (_, 1) => "",
                (Tier::InNode, 2) => "inside one",
                _ => tier.place(tiers),
            };
            let figure = words::figure(*typical, DIGITS);
            words::clean(&format!("{figure} {} {place}", self.benchmark.unit))
        };
        words::listed(tiers.iter().map(describe)).map(|all| format!("Typical: {all}."))
    }
}
