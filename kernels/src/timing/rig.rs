//! The timers, and the rest of what sampling needs of a real GPU.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE;

use super::{
    Cache, Options, Timer, Warning,
    sampling::{Rig, Sample},
};
use crate::{
    cuda::{Buffer, Error, GATE, Gpu, failed_to},
    cupti::{self, Activity, Listener, lock},
    health::Health,
};

const LEAST_OVERWRITTEN: usize = 256 << 20;
const BETWEEN_HEALTH_READINGS: Duration = Duration::from_millis(10);
/// Records are handed over late while another thread's kernel shares their buffer.
const RECORD_PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct GpuRig<'a> {
    gpu: &'a Gpu,
    evictor: Option<Buffer>,
    clock: Clock,
    health: Option<Health>,
    next_health_reading: Instant,
}

enum Clock {
    Cupti(Recorder),
    Events { overhead: Duration },
}

impl<'a> GpuRig<'a> {
    pub fn new(gpu: &'a Gpu, options: &Options) -> Result<(Self, Vec<Warning>), Error> {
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
            None => Clock::Events {
                overhead: gpu.event_overhead()?,
            },
        };
        let rig = Self {
            gpu,
            evictor,
            clock,
            health: Health::of(gpu.uuid()),
            next_health_reading: Instant::now(),
        };
        Ok((rig, Vec::from_iter(warning)))
    }

    pub fn timer(&self) -> Timer {
        match self.clock {
            Clock::Cupti(_) => Timer::Cupti,
            Clock::Events { .. } => Timer::Events,
        }
    }
}

impl Rig for GpuRig<'_> {
    fn wait(&mut self) -> Result<(), Error> {
        self.gpu.wait()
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
                (recorder.take(self.gpu)?.ok_or_else(nothing)?, held)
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

/// Reads repeats out of CUPTI's records.
struct Recorder {
    spans: Arc<Mutex<Vec<Span>>>,
    context: u32,
    _listener: Listener,
}

#[derive(Clone, Copy)]
struct Span {
    is_gate: bool,
    context: u32,
    start: u64,
    end: u64,
}

impl Recorder {
    fn start(gpu: &Gpu, options: &Options) -> Result<Self, String> {
        let spans = Arc::<Mutex<Vec<Span>>>::default();
        let shared = spans.clone();
        let listener = Listener::start(options.cuda_home.as_deref(), move |it: Activity| {
            lock(&shared).push(Span {
                is_gate: it.kernel == Some(GATE),
                context: it.context,
                start: it.start,
                end: it.end,
            });
        })?;
        // CUPTI can start and then record nothing, so it must first show us a gate.
        let trial = gpu.gated(false, || Ok::<(), Error>(()));
        trial.map_err(|error| error.to_string())?;
        let recorder = Self {
            spans,
            context: listener.context_of(gpu)?,
            _listener: listener,
        };
        recorder.take(gpu).map_err(|error| error.to_string())?;
        Ok(recorder)
    }

    /// The time of what ran after the last gate, if anything did.
    fn take(&self, gpu: &Gpu) -> Result<Option<Duration>, Error> {
        gpu.context
            .synchronize()
            .map_err(failed_to("run a kernel"))?;
        let deadline = Instant::now() + RECORD_PATIENCE;
        loop {
            cupti::flush();
            let mut spans = lock(&self.spans);
            spans.retain(|span| span.context == self.context);
            if spans.iter().any(|span| span.is_gate) || Instant::now() > deadline {
                return after_gate(&std::mem::take(&mut *spans));
            }
            drop(spans);
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn after_gate(spans: &[Span]) -> Result<Option<Duration>, Error> {
    let gates = spans.iter().filter(|span| span.is_gate);
    let timed = spans
        .iter()
        .all(|span| 0 < span.start && span.start <= span.end);
    let Some(gate) = gates.map(|span| span.start).max().filter(|_| timed) else {
        return Err(Error::Unavailable(
            "CUPTI does not record this GPU's work".into(),
        ));
    };
    let work = spans.iter().filter(|span| span.start > gate);
    let start = work.clone().map(|span| span.start).min();
    let end = work.map(|span| span.end).max();
    Ok(start
        .zip(end)
        .map(|(start, end)| Duration::from_nanos(end - start)))
}

#[cfg(test)]
mod tests {
    use super::*;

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

    fn span(is_gate: bool, start: u64, end: u64) -> Span {
        Span {
            is_gate,
            context: 1,
            start,
            end,
        }
    }

    #[test]
    fn a_repeat_spans_the_work_after_the_gate_however_long_that_was_shut() {
        for pause in [0, 200_000] {
            let opened = 100 + pause;
            let spans = [
                span(false, opened + 3000, opened + 5001),
                span(false, 10, 50),
                span(true, 60, opened),
                span(false, opened + 1, opened + 2000),
            ];
            assert_eq!(after_gate(&spans).unwrap(), Some(Duration::from_micros(5)));
        }
    }

    #[test]
    fn records_that_are_missing_or_untimed_give_no_time() {
        assert!(after_gate(&[]).is_err());
        assert!(after_gate(&[span(true, 5, 9), span(false, 0, 0)]).is_err());
        assert_eq!(after_gate(&[span(true, 5, 9)]).unwrap(), None);
    }
}
