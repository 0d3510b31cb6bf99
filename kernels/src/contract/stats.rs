//! Statistics of samples.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A summary of samples, in their unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    pub count: usize,
    pub min: f64,
    pub p50: f64,
    pub mean: f64,
    pub p99: f64,
    pub max: f64,
    /// The sample standard deviation (n − 1); 0 for one sample.
    pub stddev: f64,
}

impl Stats {
    /// Summarises samples, or gives `None` if there are none or one is not finite.
    ///
    /// The quantile q is interpolated linearly at q·(n − 1) among the sorted samples.
    pub fn of(samples: &[f64]) -> Option<Self> {
        let mut sorted = samples.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        let (&min, &max) = (sorted.first()?, sorted.last()?);
        let count = sorted.len();
        let mean = sorted.iter().sum::<f64>() / count as f64;
        let squares: f64 = sorted.iter().map(|x| (x - mean).powi(2)).sum();
        // A sample that is not finite, or an overflow, ends up here.
        squares.is_finite().then(|| Self {
            count,
            min,
            p50: quantile(&sorted, 0.5),
            mean: mean.clamp(min, max),
            p99: quantile(&sorted, 0.99),
            max,
            stddev: (squares / (count - 1).max(1) as f64).sqrt(),
        })
    }
}

pub(crate) fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

pub(crate) fn quantile(sorted: &[f64], q: f64) -> f64 {
    let position = q * (sorted.len() - 1) as f64;
    let below = sorted[position.floor() as usize];
    let above = sorted[position.ceil() as usize];
    below + (above - below) * position.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_interpolated_between_neighbours() {
        let stats = Stats::of(&[10.0, 1.0, 3.0, 2.0]).unwrap();
        assert_eq!((stats.count, stats.min, stats.max), (4, 1.0, 10.0));
        assert_eq!((stats.p50, stats.mean), (2.5, 4.0));
        assert!((stats.p99 - 9.79).abs() < 1e-12);
        assert!((stats.stddev - (50.0_f64 / 3.0).sqrt()).abs() < 1e-12);
    }

    #[test]
    fn one_sample_is_every_quantile_and_has_no_spread() {
        let stats = Stats::of(&[7.0]).unwrap();
        assert_eq!((stats.p50, stats.p99, stats.stddev), (7.0, 7.0, 0.0));
    }

    #[test]
    fn samples_that_are_missing_or_not_finite_have_no_summary() {
        assert_eq!(Stats::of(&[]), None);
        for bad in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
            assert_eq!(Stats::of(&[bad]), None);
            assert_eq!(Stats::of(&[1.0, bad, 2.0]), None);
        }
    }
}
