//! Traces the kernels that this process launches: see [`Profiler`].

mod job;
mod report;
mod totals;

use std::{
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

pub(crate) use self::job::profiled;
pub use self::report::Matches;
use self::totals::Totals;
use crate::{
    contract::Profile,
    platform::{
        cuda::{
            Error, Gpu,
            trace::{Wrapping, around_launch, now},
        },
        cupti::{self, Activity, Listener},
        lock,
    },
};

/// What times the launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The GPU's own record of every kernel in the process, whoever launched it.
    Cupti,
    /// An event pair around each launch, which adds a few microseconds to it.
    Events,
    /// The host's clock, with a wait for the GPU before and after each launch.
    Host,
}

impl Backend {
    fn name(self) -> &'static str {
        match self {
            Self::Cupti => "cupti",
            Self::Events => "events",
            Self::Host => "host",
        }
    }
}

/// Traces launches, as a name and a duration, until it is dropped. The kernels of
/// [`do_bench`](crate::timing::do_bench) itself are left out.
///
/// Without CUPTI it sees [`Kernel::launch`](crate::cuda::Kernel::launch) and what is wrapped in
/// [`trace`], and a process can have only one such profiler at a time.
pub struct Profiler {
    backend: Backend,
    totals: Arc<Mutex<Totals>>,
    source: Source,
}

enum Source {
    Cupti(Listener),
    Wrapping(Wrapping),
}

impl Profiler {
    /// Starts with CUPTI where it can be had, else with events.
    pub fn start() -> Result<Self, Error> {
        Self::best(None)
    }

    /// Starts with this back end, or fails.
    pub fn with(backend: Backend) -> Result<Self, Error> {
        Self::open(backend, None)
    }

    fn best(cuda_home: Option<&Path>) -> Result<Self, Error> {
        Self::open(Backend::Cupti, cuda_home).or_else(|_| Self::with(Backend::Events))
    }

    fn open(backend: Backend, cuda_home: Option<&Path>) -> Result<Self, Error> {
        let totals = Arc::<Mutex<Totals>>::default();
        let shared = totals.clone();
        let source = if backend == Backend::Cupti {
            let sink = move |activity: Activity| note(&mut lock(&shared), activity);
            Source::Cupti(Listener::start(cuda_home, sink).map_err(Error::Unavailable)?)
        } else {
            let sink = move |name: &str, start, time| lock(&shared).add(name, start, time);
            Source::Wrapping(Wrapping::start(backend == Backend::Host, Box::new(sink))?)
        };
        let profiler = Self {
            backend,
            totals,
            source,
        };
        profiler.restart()?;
        Ok(profiler)
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// What has run so far, with the kernels sorted by their total time. Wait for the GPU first.
    pub fn profile(&self) -> Result<Profile, Error> {
        self.collect()?;
        lock(&self.totals).profile(self.backend.name())
    }

    /// Forgets what has run so far. Wait for the GPU first.
    pub fn clear(&self) -> Result<(), Error> {
        self.collect()?;
        self.restart()
    }

    fn collect(&self) -> Result<(), Error> {
        match &self.source {
            Source::Cupti(_) => {
                cupti::flush();
                Ok(())
            }
            Source::Wrapping(wrapping) => wrapping.collect(),
        }
    }

    fn restart(&self) -> Result<(), Error> {
        let origin = match &self.source {
            Source::Cupti(it) => Duration::from_nanos(it.now().map_err(Error::Unavailable)?),
            Source::Wrapping(_) => now(),
        };
        *lock(&self.totals) = Totals::since(origin);
        Ok(())
    }
}

fn note(totals: &mut Totals, activity: Activity) {
    let Some(symbol) = activity.kernel else {
        return;
    };
    let [start, end] = [activity.start, activity.end].map(Duration::from_nanos);
    match end.checked_sub(start).filter(|_| !start.is_zero()) {
        Some(duration) => totals.add(symbol, start, duration),
        None => totals.untimed += 1,
    }
}

/// Names what `launch` queues on the GPU's stream, for a [`Profiler`] without CUPTI, which cannot
/// see other libraries' launches. Otherwise it only calls `launch`.
pub fn trace<E: From<Error>>(
    gpu: &Gpu,
    name: &str,
    launch: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    around_launch(&gpu.stream, name, launch)
}
