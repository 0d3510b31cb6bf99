//! What timing gives.

use super::Timer;
use crate::{
    contract::{Measurement, Miss, Outcome, Stats, quantile},
    platform::cuda::Error,
};

/// Above this many microseconds, events are right to within 3%.
const EVENTS_SUFFICE: f64 = 40.0;

/// A doubt about a [`Timing`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    #[error("timed by events, which can be a microsecond off, because {0}")]
    NoCupti(String),
    #[error(
        "the time may include the host's queueing: the work waited for the GPU, took the host \
         too long to queue, or ran with CUDA_LAUNCH_BLOCKING=1"
    )]
    HostNotHidden,
    #[error("CUPTI's tracing can slow work of so many short blocks by a tenth: time it by events")]
    SlowedByTracing,
    #[error("the GPU throttled ({}): see `nvidia-smi -q -d PERFORMANCE`", .0.join(", "))]
    Throttled(Vec<String>),
}

/// The repeats of one [`do_bench`](super::do_bench). All times are in microseconds.
#[derive(Clone, Debug)]
pub struct Timing {
    samples: Vec<f64>,
    stats: Stats,
    timer: Timer,
    warnings: Vec<Warning>,
}

impl Timing {
    pub(super) fn new(
        samples: Vec<f64>,
        timer: Timer,
        warnings: Vec<Warning>,
    ) -> Result<Self, Error> {
        let stats = Stats::of(&samples);
        Ok(Self {
            stats: stats.ok_or_else(|| Error::Invalid("repeats must be at least 1".into()))?,
            samples,
            timer,
            warnings,
        })
    }

    /// The usual figure.
    pub fn mean(&self) -> f64 {
        self.stats.mean
    }

    pub fn min(&self) -> f64 {
        self.stats.min
    }

    pub fn max(&self) -> f64 {
        self.stats.max
    }

    pub fn median(&self) -> f64 {
        self.stats.p50
    }

    /// In the order in which they were taken.
    pub fn samples(&self) -> &[f64] {
        &self.samples
    }

    /// Each q, from 0 to 1, is interpolated linearly at q·(n − 1) among the sorted samples.
    pub fn quantiles(&self, qs: &[f64]) -> Result<Vec<f64>, Error> {
        if let Some(q) = qs.iter().find(|q| !(0.0..=1.0).contains(*q)) {
            return Err(Error::Invalid(format!(
                "a quantile must be from 0 to 1, not {q}"
            )));
        }
        let mut sorted = self.samples.clone();
        sorted.sort_unstable_by(f64::total_cmp);
        Ok(qs.iter().map(|&q| quantile(&sorted, q)).collect())
    }

    /// The timer that was used.
    pub fn timer(&self) -> Timer {
        self.timer
    }

    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// A cell's outcome: the median of the samples, each turned from microseconds into its unit.
    pub(crate) fn measurement(&self, in_unit: impl Fn(f64) -> f64) -> Outcome {
        let values: Vec<f64> = self.samples.iter().copied().map(in_unit).collect();
        let stats = Stats::of(&values).filter(|_| self.median() > 0.0);
        let stats = stats
            .ok_or_else(|| Miss::Error("the work is too short to time: make it larger".into()))?;
        let matters = |warning: &&Warning| {
            !matches!(warning, Warning::NoCupti(_)) || self.median() < EVENTS_SUFFICE
        };
        Ok(Measurement {
            warnings: self
                .warnings
                .iter()
                .filter(matters)
                .map(Warning::to_string)
                .collect(),
            timer: Some(self.timer.name().into()),
            ..Measurement::median(stats)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    fn timing(samples: &[f64]) -> Timing {
        let warnings = vec![Warning::NoCupti("it is taken".into())];
        Timing::new(samples.to_vec(), Timer::Events, warnings).unwrap()
    }

    /// From `numpy.quantile(samples, qs)`, and `mean`, `median`, `std(ddof=1)`, `min` and `max`.
    #[derive(Deserialize)]
    struct Example {
        samples: Vec<f64>,
        qs: Vec<f64>,
        quantiles: Vec<f64>,
        summary: [f64; 5],
    }

    #[test]
    fn statistics_agree_with_numpys() {
        for line in include_str!("numpy.jsonl").lines() {
            let numpy: Example = serde_json::from_str(line).unwrap();
            let it = timing(&numpy.samples);
            let mut ours = it.quantiles(&numpy.qs).unwrap();
            ours.extend([it.mean(), it.median(), it.stats.stddev, it.min(), it.max()]);
            for (ours, theirs) in ours
                .iter()
                .zip(numpy.quantiles.iter().chain(&numpy.summary))
            {
                assert!(
                    (ours - theirs).abs() <= 1e-12 * theirs.abs(),
                    "{ours} for {theirs}"
                );
            }
        }
    }

    #[test]
    fn a_quantile_outside_0_to_1_is_an_error() {
        for q in [-0.01, 1.01, 50.0, f64::NAN] {
            let error = timing(&[1.0]).quantiles(&[0.5, q]).unwrap_err();
            assert!(error.to_string().ends_with(&format!("not {q}")), "{error}");
        }
    }

    #[test]
    fn a_cell_names_its_timer_and_warns_of_events_where_they_matter() {
        let [short, long] = [5.0, 500.0].map(|us| timing(&[us]).measurement(|us| us).unwrap());
        assert_eq!(long.timer.as_deref(), Some("events"));
        assert_eq!((short.warnings.len(), long.warnings.len()), (1, 0));
    }
}
