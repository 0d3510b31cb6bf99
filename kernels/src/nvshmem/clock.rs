//! Turns the cycles that a kernel counted into time: see `clock.cu`.

use crate::{measurement::Miss, stats::Stats};

/// The length of a cycle, by the first two words of a kernel's record.
pub(super) fn cycle_us(record: &[u64]) -> f64 {
    record[0] as f64 / 1e3 / record[1] as f64
}

pub(super) fn summarise(samples: &[f64]) -> Result<Stats, Miss> {
    Stats::of(samples).ok_or_else(|| Miss::Error("the GPU's timers gave no usable time".into()))
}
