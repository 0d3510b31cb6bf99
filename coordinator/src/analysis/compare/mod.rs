//! What changed between two runs, beyond what noise explains. A shift is the logarithm of how
//! many times worse a cell has become.

mod evidence;
mod noise;
pub mod outcome;
mod pairing;
mod parts;
mod series;
#[cfg(test)]
mod simulated;
mod strays;
#[cfg(test)]
mod tests;

use self::outcome::Comparison;
pub use self::pairing::{Pairing, Side};

/// `tolerance` is in percent.
pub fn compare(pairing: Pairing, tolerance: f32) -> Comparison {
    let cells = pairing.counts();
    let rules = noise::Rules::new(&pairing, tolerance);
    let evidence = evidence::gather(&pairing, rules);
    let rates = strays::OutlierRates::among(&evidence);
    let conclude = |evidence| parts::conclude(&pairing, evidence, rates);
    let benchmarks = evidence.into_iter().map(conclude).collect();
    let in_unlike_worlds = pairing.series.values().map(|it| it.in_unlike_worlds).sum();
    let [a, b] = pairing.origins;
    Comparison {
        a,
        b,
        tolerance,
        cells,
        partial: pairing.partial,
        in_unlike_worlds,
        benchmarks,
    }
}
