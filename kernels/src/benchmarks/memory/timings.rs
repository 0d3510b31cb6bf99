//! Taking samples, and what they come to.

use std::time::{Duration, Instant};

use crate::contract::{Measurement, Miss, Outcome, Stats, microseconds};

const MOST_SAMPLES: usize = 1000;

/// A median needs three samples, which are worth this many time limits.
const PATIENCE: u32 = 4;

/// The samples of one measurement. Each is the time of one operation.
#[derive(Clone, Debug)]
pub struct Timings {
    pub(super) bytes: usize,
    pub(super) host: Vec<Duration>,
    pub(super) device: Vec<Duration>,
    pub(super) path: Option<&'static str>,
}

impl Timings {
    pub(super) fn on_host(bytes: usize, host: Vec<Duration>) -> Self {
        Self {
            bytes,
            host,
            device: Vec::new(),
            path: None,
        }
    }

    /// By the host's clock, from the call through to completion. Never empty.
    pub fn samples(&self) -> &[Duration] {
        &self.host
    }

    /// By the GPU's clock. Empty unless the operation is a GPU's copy and nothing more.
    pub fn device_samples(&self) -> &[Duration] {
        &self.device
    }

    /// The median by the host's clock.
    pub fn time(&self) -> Duration {
        median(&self.host).unwrap_or_default()
    }

    /// The median by the GPU's clock.
    pub fn device_time(&self) -> Option<Duration> {
        median(&self.device)
    }

    /// The bandwidth of an operation that took `time`, in 10⁹ bytes a second.
    pub fn gigabytes_per_second(&self, time: Duration) -> f64 {
        self.bytes as f64 / time.as_nanos() as f64
    }

    /// Between two GPUs: `peer`, `staged` (through the host) or `same-gpu`.
    pub fn path(&self) -> Option<&'static str> {
        self.path
    }

    /// A result whose headline is the bandwidth, by the GPU's clock if it has samples.
    pub(super) fn as_bandwidth(&self) -> Outcome {
        let (timer, samples) = match self.device.is_empty() {
            true => ("host", &self.host),
            false => ("events", &self.device),
        };
        let headline = summarise(timer, samples, |time| self.gigabytes_per_second(time))?;
        Ok(self.with_metrics(headline))
    }

    /// A result whose headline is the time by the host's clock.
    pub(super) fn as_time(&self) -> Outcome {
        Ok(self.with_metrics(summarise("host", &self.host, microseconds)?))
    }

    fn with_metrics(&self, mut measurement: Measurement) -> Measurement {
        for (clock, time) in [("", Some(self.time())), ("device_", self.device_time())] {
            let Some(time) = time else { continue };
            let figures = [
                (format!("{clock}time_us"), microseconds(time)),
                (
                    format!("{clock}bandwidth_gb_s"),
                    self.gigabytes_per_second(time),
                ),
            ];
            let finite = figures.into_iter().filter(|(_, value)| value.is_finite());
            measurement.metrics.extend(finite);
        }
        measurement.path = self.path.map(str::to_owned);
        measurement
    }
}

/// A result whose headline is a latency by the GPU's clock.
pub(super) fn as_latency(samples: &[Duration]) -> Outcome {
    let mut measurement = summarise("events", samples, microseconds)?;
    measurement.metrics = [("device_time_us".into(), measurement.value)].into();
    Ok(measurement)
}

fn summarise(timer: &str, samples: &[Duration], unit: impl Fn(Duration) -> f64) -> Outcome {
    let values: Vec<f64> = samples.iter().copied().map(unit).collect();
    let stats = Stats::of(&values)
        .ok_or_else(|| Miss::Skipped("the clock is too coarse to time this: raise size".into()))?;
    Ok(Measurement {
        timer: Some(timer.into()),
        ..Measurement::median(stats)
    })
}

pub(super) fn median(samples: &[Duration]) -> Option<Duration> {
    let nanoseconds: Vec<f64> = samples.iter().map(|time| time.as_nanos() as f64).collect();
    Stats::of(&nanoseconds).map(|stats| Duration::from_nanos(stats.p50.round() as u64))
}

/// When a measurement's timed part starts, and how long it lasts.
pub(super) struct Pace<'a> {
    pub limit: Duration,
    /// Called once set-up and the untimed run are over.
    pub ready: &'a mut dyn FnMut(),
}

impl Pace<'_> {
    /// Runs `one` untimed, and then samples it.
    pub fn sample(
        &mut self,
        mut one: impl FnMut() -> Result<Duration, Miss>,
    ) -> Result<Vec<Duration>, Miss> {
        one()?;
        (self.ready)();
        sample(self.limit, one)
    }
}

/// Samples for `limit`, which counts all that `one` does. There is at least one sample.
pub(super) fn sample(
    limit: Duration,
    mut one: impl FnMut() -> Result<Duration, Miss>,
) -> Result<Vec<Duration>, Miss> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    loop {
        samples.push(one()?);
        if is_enough(samples.len(), start.elapsed(), limit) {
            return Ok(samples);
        }
    }
}

fn is_enough(count: usize, elapsed: Duration, limit: Duration) -> bool {
    let limit = limit.saturating_mul(if count < 3 { PATIENCE } else { 1 });
    count >= MOST_SAMPLES || elapsed >= limit
}

/// Times `work` by the host's clock.
pub(super) fn stopwatch(work: impl FnOnce() -> Result<(), Miss>) -> Result<Duration, Miss> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampling_outlasts_its_limit_only_for_a_third_sample_and_not_for_long() {
        let enough = |count, elapsed| {
            is_enough(
                count,
                Duration::from_millis(elapsed),
                Duration::from_millis(50),
            )
        };
        assert!(!enough(999, 49) && enough(1000, 1));
        assert!(!enough(2, 199) && enough(3, 50));
        assert!(enough(1, 200));
    }

    #[test]
    fn a_gpu_copy_is_headed_by_the_gpus_clock_and_keeps_the_hosts() {
        let times = |all: [u64; 3]| all.map(Duration::from_micros).to_vec();
        let mut timings = Timings::on_host(1_000_000, times([50, 40, 900]));
        assert_eq!(timings.as_bandwidth().unwrap().value, 20.0);
        assert_eq!(timings.as_time().unwrap().value, 50.0);

        timings.device = times([25, 20, 30]);
        let result = timings.as_bandwidth().unwrap();
        assert_eq!(
            (result.value, result.timer.as_deref()),
            (40.0, Some("events"))
        );
        let expected = [
            ("bandwidth_gb_s", 20.0),
            ("device_bandwidth_gb_s", 40.0),
            ("device_time_us", 25.0),
            ("time_us", 50.0),
        ];
        assert_eq!(result.metrics, expected.map(|(k, v)| (k.into(), v)).into());
    }

    #[test]
    fn a_time_of_zero_gives_no_bandwidth() {
        let timings = Timings::on_host(1, vec![Duration::ZERO]);
        assert!(matches!(timings.as_bandwidth(), Err(Miss::Skipped(_))));
        assert_eq!(
            Vec::from_iter(timings.as_time().unwrap().metrics.keys()),
            ["time_us"]
        );
    }
}
