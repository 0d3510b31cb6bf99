//! Times work on a GPU: see [`do_bench`].

use crate::{
    cuda::{Error, Gpu},
    measurement::{Measurement, Miss, Outcome},
    stats::Stats,
};

/// How [`do_bench`] samples.
#[derive(Clone, Debug)]
pub struct Options {
    pub warmups: usize,
    pub repeats: usize,
    pub cache: Cache,
    /// `None` takes the best that can be had.
    pub timer: Option<Timer>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            warmups: 25,
            repeats: 100,
            cache: Cache::Cold,
            timer: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cache {
    Cold,
    Hot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    Cupti,
    Events,
}

/// What runs around each repeat, outside the timing.
pub struct Hooks<'a, E> {
    pub barrier: Option<&'a mut dyn FnMut() -> Result<(), E>>,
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

/// The samples of one [`do_bench`], in microseconds.
#[derive(Clone, Debug)]
pub struct Timing {
    samples: Vec<f64>,
}

impl Timing {
    pub fn samples(&self) -> &[f64] {
        &self.samples
    }

    /// A cell's outcome: the median of the samples, each turned from microseconds into its unit.
    pub(crate) fn measurement(&self, in_unit: impl Fn(f64) -> f64) -> Outcome {
        let values: Vec<f64> = self.samples.iter().copied().map(in_unit).collect();
        let stats = Stats::of(&values)
            .ok_or_else(|| Miss::Error("the work is too short to time: make it larger".into()))?;
        Ok(Measurement {
            value: stats.p50,
            stats,
            timer: Some("events".into()),
            ..Measurement::default()
        })
    }
}

/// Times what `work` queues on the GPU's stream.
pub fn do_bench<E: From<Error>>(
    gpu: &Gpu,
    options: &Options,
    mut hooks: Hooks<'_, E>,
    mut work: impl FnMut() -> Result<(), E>,
) -> Result<Timing, E> {
    let cold = options.cache == Cache::Cold;
    let flush = cold.then(|| gpu.allocate(256 << 20)).transpose()?;
    for _ in 0..=options.warmups {
        work()?;
    }
    let mut samples = Vec::new();
    for _ in 0..options.repeats {
        hooks.barrier.as_mut().map_or(Ok(()), |hook| hook())?;
        flush.as_ref().map_or(Ok(()), |buffer| buffer.fill(0))?;
        hooks.preamble.as_mut().map_or(Ok(()), |hook| hook())?;
        gpu.wait()?;
        hooks.barrier.as_mut().map_or(Ok(()), |hook| hook())?;
        samples.push(gpu.time_gated(&mut work)?.as_secs_f64() * 1e6);
    }
    Ok(Timing { samples })
}
