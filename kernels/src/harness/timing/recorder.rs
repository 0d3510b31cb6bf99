//! One call of the work, as CUPTI recorded it.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use super::Options;
use crate::platform::{
    cuda::{Error, GATE, Gpu, failed_to},
    cupti::{self, Activity, Listener},
    lock,
};

/// Records are handed over late while another thread's kernel shares their buffer.
const RECORD_PATIENCE: Duration = Duration::from_millis(500);

/// What ran after a gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Recording {
    /// From the first start to the last end.
    pub time: Duration,
    /// Of all its kernels together.
    pub blocks: u64,
    /// It all ran on the gate's stream, so a pair of events there would see all of it.
    pub on_one_stream: bool,
}

/// Reads repeats out of CUPTI's records.
pub(super) struct Recorder {
    spans: Arc<Mutex<Vec<Span>>>,
    context: u32,
    _listener: Listener,
}

/// Of all kernels, only the gate keeps its name.
type Span = Activity<'static>;

impl Recorder {
    pub fn start(gpu: &Gpu, options: &Options) -> Result<Self, String> {
        let spans = Arc::<Mutex<Vec<Span>>>::default();
        let shared = spans.clone();
        let listener = Listener::start(options.cuda_home.as_deref(), move |it: Activity| {
            let kernel = (it.kernel == Some(GATE)).then_some(GATE);
            lock(&shared).push(Span { kernel, ..it });
        })?;
        // CUPTI can start and then record nothing, so it must first show us a gate.
        let trial = gpu.gated(false, || Ok::<(), Error>(()));
        trial.map_err(|error| error.to_string())?;
        let recorder = Self {
            spans,
            context: listener.context_of(&gpu.context)?,
            _listener: listener,
        };
        recorder.take(gpu).map_err(|error| error.to_string())?;
        Ok(recorder)
    }

    /// What ran after the last gate, if anything did.
    pub fn take(&self, gpu: &Gpu) -> Result<Option<Recording>, Error> {
        gpu.context
            .synchronize()
            .map_err(failed_to("run a kernel"))?;
        let deadline = Instant::now() + RECORD_PATIENCE;
        loop {
            cupti::flush();
            let mut spans = lock(&self.spans);
            spans.retain(|span| span.context == self.context);
            if spans.iter().any(|span| span.kernel.is_some()) || Instant::now() > deadline {
                return after_gate(&std::mem::take(&mut *spans));
            }
            drop(spans);
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn after_gate(spans: &[Span]) -> Result<Option<Recording>, Error> {
    let gates = spans.iter().filter(|span| span.kernel.is_some());
    let timed = spans
        .iter()
        .all(|span| 0 < span.start && span.start <= span.end);
    let Some(gate) = gates.max_by_key(|span| span.start).filter(|_| timed) else {
        return Err(Error::Unavailable(
            "CUPTI does not record this GPU's work".into(),
        ));
    };
    let work = spans.iter().filter(|span| span.start > gate.start);
    let start = work.clone().map(|span| span.start).min();
    let end = work.clone().map(|span| span.end).max();
    Ok(start.zip(end).map(|(start, end)| Recording {
        time: Duration::from_nanos(end - start),
        blocks: work
            .clone()
            .map(|span| span.blocks)
            .fold(0, u64::saturating_add),
        on_one_stream: work.clone().all(|span| span.stream == gate.stream),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(is_gate: bool, start: u64, end: u64) -> Span {
        Span {
            kernel: is_gate.then_some(GATE),
            context: 1,
            stream: 1,
            blocks: 100,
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
            let expected = Recording {
                time: Duration::from_micros(5),
                blocks: 200,
                on_one_stream: true,
            };
            assert_eq!(after_gate(&spans).unwrap(), Some(expected));
        }
    }

    #[test]
    fn work_on_a_second_stream_is_noticed() {
        let aside = Span {
            stream: 2,
            ..span(false, 12, 30)
        };
        let recording = after_gate(&[span(true, 5, 9), span(false, 10, 20), aside]);
        let Recording {
            time,
            on_one_stream,
            ..
        } = recording.unwrap().unwrap();
        assert_eq!((time.as_nanos(), on_one_stream), (20, false));
    }

    #[test]
    fn records_that_are_missing_or_untimed_give_no_time() {
        assert!(after_gate(&[]).is_err());
        assert!(after_gate(&[span(true, 5, 9), span(false, 0, 0)]).is_err());
        assert_eq!(after_gate(&[span(true, 5, 9)]).unwrap(), None);
    }
}
