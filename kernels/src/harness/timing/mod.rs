//! Times work on a GPU: see [`do_bench`].

#[cfg(test)]
mod gpu_tests;
mod recorder;
mod sampler;
mod sampling;
mod summary;

use std::path::PathBuf;

pub use self::summary::{Timing, Warning};
use crate::platform::cuda::{Error, Gpu};

/// How [`do_bench`] samples.
#[derive(Clone, Debug)]
pub struct Options {
    /// Untimed calls, after a first one.
    pub warmups: usize,
    /// Timed calls.
    pub repeats: usize,
    pub cache: Cache,
    /// `None` takes CUPTI where it can be had, else events. It also takes events for work of
    /// more than 8,192 blocks on one stream, which CUPTI's tracing would slow.
    pub timer: Option<Timer>,
    /// Stops after 10 repeats or more, once their standard deviation is at most this part of their
    /// mean, such as 0.005. Leave it out if the barrier must be called equally often everywhere.
    pub stop_at_noise: Option<f64>,
    /// A CUDA install to take CUPTI from, in place of searching.
    pub cuda_home: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            warmups: 25,
            repeats: 100,
            cache: Cache::Cold,
            timer: None,
            stop_at_noise: None,
            cuda_home: None,
        }
    }
}

/// What the GPU's L2 cache holds when a repeat starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cache {
    /// Nothing of the work's: 256 MiB, or twice the cache if that is more, is overwritten first.
    Cold,
    /// What the last repeat left.
    Hot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timer {
    /// The GPU's own record, from the start of the first kernel or copy to the end of the last.
    Cupti,
    /// A pair of events, less their calibrated overhead.
    Events,
}

impl Timer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cupti => "cupti",
            Self::Events => "events",
        }
    }
}

/// What runs around the work, outside the timing.
pub struct Hooks<'a, E> {
    /// Called twice before each repeat, on both sides of overwriting the cache.
    pub barrier: Option<&'a mut dyn FnMut() -> Result<(), E>>,
    /// Called before every call of the work, timed or not, and before the barrier.
    pub preamble: Option<&'a mut dyn FnMut() -> Result<(), E>>,
}

impl<E> Default for Hooks<'_, E> {
    fn default() -> Self {
        Self {
            barrier: None,
            preamble: None,
        }
    }
}

/// Times what `work` queues on the GPU's stream.
///
/// The stream is held until `work` returns, so the time that the host takes to queue it does not
/// count. Work that waits for the GPU cannot be held: it is timed all the same, with a [`Warning`].
///
/// ```no_run
/// use fleetmark_kernels::{cuda::Gpu, timing::{Hooks, Options, do_bench}};
///
/// let gpu = Gpu::nth(0)?;
/// let buffer = gpu.allocate(1 << 20)?;
/// let timing = do_bench(&gpu, &Options::default(), Hooks::default(), || buffer.fill(1))?;
/// println!("{:.2} us by {}", timing.mean(), timing.timer().name());
/// # Ok::<(), fleetmark_kernels::cuda::Error>(())
/// ```
pub fn do_bench<E: From<Error>>(
    gpu: &Gpu,
    options: &Options,
    hooks: Hooks<'_, E>,
    work: impl FnMut() -> Result<(), E>,
) -> Result<Timing, E> {
    let mut sampler = sampler::GpuSampler::new(gpu, options)?;
    let (samples, doubts) = sampling::sample(&mut sampler, options, hooks, work)?;
    let warnings = sampler.warning().into_iter().chain(doubts).collect();
    Ok(Timing::new(samples, sampler.timer(), warnings)?)
}
