//! Times launches by wrapping them, for a profiler without CUPTI.

use std::{
    collections::VecDeque,
    sync::{Arc, LazyLock, Mutex},
    time::{Duration, Instant},
};

use cudarc::driver::CudaStream;

use super::{Error, event::Event, failed_to};
use crate::platform::lock;

/// How the names of the harness's own kernels start.
pub(crate) const HARNESS_PREFIX: &str = "fleetmark_harness_";

/// Takes a kernel's name, its start by [`now`], and its duration.
type Sink = Box<dyn Fn(&str, Duration, Duration) + Send + Sync>;

static TRACER: Mutex<Option<Arc<Tracer>>> = Mutex::new(None);

struct Tracer {
    /// By the host's clock, with a wait on each side of a launch. Otherwise by events.
    on_host: bool,
    sink: Sink,
    /// In the order of their launches.
    pending: Mutex<VecDeque<Pending>>,
}

struct Pending {
    name: String,
    queued: Duration,
    start: Event,
    end: Event,
}

/// Launches are wrapped for as long as this lives.
pub(crate) struct Wrapping(Arc<Tracer>);

impl Wrapping {
    pub fn start(on_host: bool, sink: Sink) -> Result<Self, Error> {
        let mut current = lock(&TRACER);
        if current.is_some() {
            return Err(Error::Invalid(
                "another profiler is running: drop it first".into(),
            ));
        }
        let tracer = Tracer {
            on_host,
            sink,
            pending: Mutex::default(),
        };
        Ok(Self(current.insert(Arc::new(tracer)).clone()))
    }

    pub fn collect(&self) -> Result<(), Error> {
        self.0.collect(|_| true)
    }
}

impl Drop for Wrapping {
    fn drop(&mut self) {
        *lock(&TRACER) = None;
    }
}

impl Tracer {
    fn collect(&self, ready: impl Fn(&Pending) -> bool) -> Result<(), Error> {
        let mut pending = lock(&self.pending);
        while let Some(launch) = pending.pop_front_if(|launch| ready(launch)) {
            let duration = launch.end.since(&launch.start)?;
            (self.sink)(&launch.name, launch.queued, duration);
        }
        Ok(())
    }
}

pub(crate) fn now() -> Duration {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed()
}

/// Whether a launch returns only once it has run, so that nothing may hold the stream.
pub(crate) fn waits_for_launches() -> bool {
    lock(&TRACER).as_ref().is_some_and(|it| it.on_host)
}

pub(crate) fn around_launch<E: From<Error>>(
    stream: &CudaStream,
    name: &str,
    launch: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    let tracer = lock(&TRACER).clone();
    let Some(tracer) = tracer.filter(|_| !name.starts_with(HARNESS_PREFIX)) else {
        return launch();
    };
    if tracer.on_host {
        let wait = || stream.synchronize().map_err(failed_to("run a kernel"));
        wait()?;
        let start = now();
        launch()?;
        wait()?;
        let duration = now() - start;
        (tracer.sink)(name, start, duration);
        return Ok(());
    }
    let pending = Pending {
        name: name.to_owned(),
        queued: now(),
        start: Event::new(stream)?,
        end: Event::new(stream)?,
    };
    pending.start.record(stream)?;
    launch()?;
    pending.end.record(stream)?;
    lock(&tracer.pending).push_back(pending);
    // Waiting here would stall behind the harness's gate.
    Ok(tracer.collect(|launch| launch.end.has_passed())?)
}
