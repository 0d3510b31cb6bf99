//! How far noise takes a healthy cell from its typical value, so that no picture shows it as slow.

use std::{collections::HashMap, f32::consts::LN_2};

use fleetmark_proto::v1::Better;
use serde::Serialize;

use super::{classes::Tier, norms::Baseline};
use crate::{Place, Site, Trip, stats};

/// Fewer cells than this say nothing of their spread.
const LEAST_CELLS: usize = 4;
/// From so many cells on, their slowest hundredth is a tail and not a fault or two.
const CELLS_FOR_TAIL: usize = 1000;
/// The standard deviations that 99% of a normal distribution lies below.
const DEVIATIONS_AT_99: f32 = 2.33;
/// As many as the diagnosis wants of a single cell.
const LEAST_DEVIATIONS: f32 = 4.0;
/// A cell that is twice as bad is shown, however noisy the fleet.
const WIDEST_MARGIN: f32 = LN_2;
/// The readings' costs are rounded to this.
const ROUNDING: f32 = 0.001;

/// How many times worse a value is than another.
fn times_worse(better: Better, value: f32, other: f32) -> f32 {
    match better {
        Better::Higher => other / value,
        Better::Lower | Better::Unspecified => value / other,
    }
}

/// What a healthy cell measures.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Expected {
    pub typical: f32,
    /// The greatest excess that noise explains. An excess is the logarithm of how many times worse
    /// than typical a value is.
    pub margin: f32,
}

impl Expected {
    /// A lesser excess is not worth a colour of its own. It is 1.05 times.
    pub const NEGLIGIBLE: f32 = 0.048_79;

    /// An excess within the margin shrinks to a negligible one, and keeps its order among those.
    pub fn discount(self, excess: f32) -> f32 {
        match excess.abs() < self.margin {
            true => excess * (Self::NEGLIGIBLE / self.margin).min(1.0),
            false => excess,
        }
    }

    /// How many times worse than typical a picture shows a value.
    pub fn factor(self, better: Better, value: f32) -> f32 {
        match times_worse(better, value, self.typical) {
            factor if factor > 0.0 => self.discount(factor.ln()).exp(),
            factor => factor,
        }
    }
}

/// The margin that hardly one of `cells` healthy cells passes, from the excesses of a sample.
pub(super) fn margin(excesses: &[f32], cells: usize) -> f32 {
    // Faults do not widen the fast side.
    let fast = Vec::from_iter(excesses.iter().copied().filter(|&it| it < ROUNDING));
    let enough = (fast.len() >= LEAST_CELLS).then_some(fast);
    let deviation = enough.and_then(stats::deviation).unwrap_or(0.0);
    // Real noise has a longer slow side. What lies far beyond the rest is no part of it.
    let near = excesses.iter().copied().filter(|&it| it < 8.0 * deviation);
    let tail = stats::quantile(near, 0.99).filter(|_| excesses.len() >= CELLS_FOR_TAIL);
    let deviation = (tail.unwrap_or(0.0) / DEVIATIONS_AT_99).clamp(deviation, 2.0 * deviation);
    let worst = (2.0 * (cells.max(1) as f32).ln()).sqrt();
    (deviation * worst.max(LEAST_DEVIATIONS)).min(WIDEST_MARGIN)
}

/// The endpoints whose cells are slow as a rule. Noise cannot do that, so their cells have no
/// margin, and a slight fault shows in a noisy fleet.
pub(super) struct SlowEnds {
    /// By place: a bit for each tier and direction.
    bits: Vec<u16>,
}

impl SlowEnds {
    pub fn new(baseline: &Baseline) -> Self {
        let (classes, site) = (&baseline.classes, &baseline.classes.site);
        let mut excesses: HashMap<(Place, u16), Vec<f32>> = HashMap::new();
        for reading in &classes.sample {
            for end in ends(reading.trip(), classes.tier(reading.trip())) {
                let known = excesses.entry(end).or_default();
                known.extend(baseline.excess(reading));
            }
        }
        let mut bits = vec![0; site.places.len()];
        excesses.retain(|_, it| it.len() >= LEAST_CELLS);
        let deviations = stats::deviations(excesses.len());
        for ((place, bit), excesses) in excesses {
            let chance = deviations * stats::error_of_median(baseline.noise, excesses.len());
            if stats::median(excesses) > Some(baseline.floor.max(chance)) {
                bits[site.index(place)] |= bit;
            }
        }
        Self { bits }
    }

    pub fn touch(&self, site: &Site, trip: Trip, tier: Tier) -> bool {
        let is_slow = |(place, bit)| self.bits[site.index(place)] & bit != 0;
        ends(trip, tier).into_iter().any(is_slow)
    }
}

fn ends((from, to): Trip, tier: Tier) -> [(Place, u16); 2] {
    let sending = 1 << (2 * tier as u16);
    [(from, sending), (to, sending << 1)]
}
