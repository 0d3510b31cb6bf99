//! The timers, and the rest of what sampling needs of a real GPU.

use std::time::{Duration, Instant};

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE;

use super::{
    Cache, Options, Timer, Warning,
    recorder::{Recorder, Recording},
    sampling::{Sample, Sampler},
};
use crate::platform::{
    cuda::{Buffer, Error, Gpu},
    health::Health,
};

const LEAST_OVERWRITTEN: usize = 256 << 20;
const BETWEEN_HEALTH_READINGS: Duration = Duration::from_millis(10);
/// CUPTI adds code to every block, which costs up to 0.07 ns a block on an H200. Past this many
/// blocks that is more than the half microsecond by which events can be off.
const MOST_TRACED_BLOCKS: u64 = 8192;
/// Work that takes longer than this for each block loses under 1% to that.
const LONG_BLOCK_NS: u128 = 7;

pub(super) struct GpuSampler<'a> {
    gpu: &'a Gpu,
    evictor: Option<Buffer>,
    clock: Clock,
    asked: Option<Timer>,
    warning: Option<Warning>,
    health: Option<Health>,
    next_health_reading: Instant,
}

enum Clock {
    Cupti(Recorder),
    Events { overhead: Duration },
}

impl Clock {
    fn events(gpu: &Gpu) -> Result<Self, Error> {
        let overhead = gpu.event_overhead()?;
        Ok(Self::Events { overhead })
    }
}

impl<'a> GpuSampler<'a> {
    pub fn new(gpu: &'a Gpu, options: &Options) -> Result<Self, Error> {
        let evictor = match options.cache {
            Cache::Hot => None,
            Cache::Cold => {
                let cache = gpu.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize;
                Some(gpu.allocate(LEAST_OVERWRITTEN.max(2 * cache))?)
            }
        };
        let (recorder, warning) = choose(options.timer, || Recorder::start(gpu, options))?;
        let clock = match recorder {
            Some(recorder) => Clock::Cupti(recorder),
            None => Clock::events(gpu)?,
        };
        Ok(Self {
            gpu,
            evictor,
            clock,
            asked: options.timer,
            warning,
            health: Health::of(gpu.uuid()),
            next_health_reading: Instant::now(),
        })
    }

    /// A doubt about the timer.
    pub fn warning(&self) -> Option<Warning> {
        self.warning.clone()
    }

    pub fn timer(&self) -> Timer {
        match self.clock {
            Clock::Cupti(_) => Timer::Cupti,
            Clock::Events { .. } => Timer::Events,
        }
    }
}

impl Sampler for GpuSampler<'_> {
    fn wait(&mut self) -> Result<(), Error> {
        self.gpu.wait()
    }

    fn trial_call<E: From<Error>>(
        &mut self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<bool, E> {
        let Clock::Cupti(recorder) = &self.clock else {
            return work().map(|()| false);
        };
        self.gpu.gated(false, work)?;
        match recorder
            .take(self.gpu)?
            .map(|it| effect_of_tracing(self.asked, it))
        {
            Some(Tracing::Stop) => {
                // Tracing slows launches too, so it ends before the events are calibrated.
                self.clock = Clock::Events {
                    overhead: Duration::ZERO,
                };
                self.clock = Clock::events(self.gpu)?;
                return Ok(true);
            }
            Some(Tracing::Warn) => self.warning = Some(Warning::SlowedByTracing),
            Some(Tracing::Harmless) | None => {}
        }
        Ok(false)
    }

    fn prepare_cache(&mut self) -> Result<(), Error> {
        self.evictor.iter().try_for_each(|buffer| buffer.fill(0))?;
        self.gpu.wait()
    }

    fn time<E: From<Error>>(
        &mut self,
        hold: bool,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Sample, E> {
        let (time, held) = match &self.clock {
            Clock::Cupti(recorder) => {
                let held = self.gpu.gated(hold, work)?;
                let nothing = || Error::Invalid("the work queued nothing on this GPU".into());
                (recorder.take(self.gpu)?.ok_or_else(nothing)?.time, held)
            }
            Clock::Events { overhead } => {
                let (time, held) = self.gpu.time_behind_gate(hold, work)?;
                (time.saturating_sub(*overhead), held)
            }
        };
        let microseconds = time.as_nanos() as f64 / 1e3;
        Ok(Sample { microseconds, held })
    }

    fn throttle_reasons(&mut self) -> Vec<String> {
        let due = Instant::now() >= self.next_health_reading;
        let Some(health) = self.health.as_ref().filter(|_| due) else {
            return Vec::new();
        };
        let reasons = health.throttle_reasons();
        self.next_health_reading = Instant::now() + BETWEEN_HEALTH_READINGS;
        reasons
    }
}

/// What to do about CUPTI's effect on the work.
#[derive(Debug, PartialEq, Eq)]
enum Tracing {
    Harmless,
    Stop,
    Warn,
}

fn effect_of_tracing(asked: Option<Timer>, work: Recording) -> Tracing {
    if work.blocks <= MOST_TRACED_BLOCKS {
        Tracing::Harmless
    } else if asked.is_none() && work.on_one_stream {
        Tracing::Stop
    } else if work.time.as_nanos() > u128::from(work.blocks) * LONG_BLOCK_NS {
        Tracing::Harmless
    } else {
        Tracing::Warn
    }
}

/// CUPTI if it is wanted and starts. Only a caller who insisted on it gets an error.
fn choose<T>(
    asked: Option<Timer>,
    start_cupti: impl FnOnce() -> Result<T, String>,
) -> Result<(Option<T>, Option<Warning>), Error> {
    if asked == Some(Timer::Events) {
        return Ok((None, None));
    }
    match start_cupti() {
        Ok(cupti) => Ok((Some(cupti), None)),
        Err(reason) if asked.is_some() => Err(Error::Unavailable(reason)),
        Err(reason) => Ok((None, Some(Warning::NoCupti(reason)))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::cupti;

    #[test]
    fn work_that_tracing_would_slow_goes_to_events_or_has_a_warning() {
        for (asked, blocks, microseconds, on_one_stream, expected) in [
            (None, 4096, 6, true, Tracing::Harmless),
            (None, 65_536, 67, true, Tracing::Stop),
            (None, 65_536, 67, false, Tracing::Warn),
            (None, 65_536, 5000, false, Tracing::Harmless),
            (Some(Timer::Cupti), 65_536, 67, true, Tracing::Warn),
        ] {
            let time = Duration::from_micros(microseconds);
            let work = Recording {
                time,
                blocks,
                on_one_stream,
            };
            assert_eq!(effect_of_tracing(asked, work), expected, "{work:?}");
        }
    }

    #[test]
    fn a_forbidden_or_taken_cupti_gives_way_to_events_and_says_why() {
        for (status, said) in [(35, "forbidden"), (39, "taken")] {
            let (cupti, warning) = choose(None, || cupti::check(status)).unwrap();
            let warning = warning.unwrap().to_string();
            assert!(cupti.is_none() && warning.contains(said), "{warning}");
            let insisted = choose(Some(Timer::Cupti), || cupti::check(status));
            assert!(insisted.unwrap_err().to_string().contains(said));
        }
        assert_eq!(choose(None, || Ok(())).unwrap(), (Some(()), None));
        assert_eq!(
            choose(Some(Timer::Events), || Ok(())).unwrap(),
            (None, None)
        );
    }
}
