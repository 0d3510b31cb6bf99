//! Every benchmark there is.

use crate::benchmark::Benchmark;

/// The catalogue, in the order in which a plan runs it.
pub static BENCHMARKS: &[&Benchmark] = &[];

/// Looks a benchmark up by its full name.
pub fn find(name: &str) -> Option<&'static Benchmark> {
    BENCHMARKS.iter().copied().find(|b| b.name == name)
}
