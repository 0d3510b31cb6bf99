//! The way in: one object that makes every measurement.

use std::time::Duration;

use super::{
    Host, Method, Operation,
    device::{CHAIN_BYTES, Device},
    on_gpu::{HostGpuCopy, between, d2h_alloc},
    on_host::{alloc, free, h2h},
    store::Store,
    timings::{Pace, Timings},
};
use crate::{
    contract::Miss,
    platform::cuda::{Error, Gpu},
};

/// Measures memory. It keeps the pinned memory that it has used until it is dropped.
///
/// Each measurement runs once untimed, and every copy is verified. What is unsupported, or does
/// not fit, gives [`Miss::Skipped`]; a copy that arrives damaged gives [`Miss::WrongValue`].
pub struct Bench<'g> {
    device: Option<Device<'g>>,
    store: Store<'g>,
    time_limit: Duration,
}

impl<'g> Bench<'g> {
    /// For `heap` and `pageable` memory alone. It needs no GPU and no driver.
    pub fn on_host() -> Self {
        Self {
            device: None,
            store: Store::new(None),
            time_limit: Duration::from_millis(50),
        }
    }

    /// For everything. The calling thread should be on a CPU near the GPU.
    pub fn on_gpu(gpu: &'g Gpu) -> Result<Self, Error> {
        Ok(Self {
            device: Some(Device::new(gpu)?),
            store: Store::new(Some(gpu)),
            ..Self::on_host()
        })
    }

    /// How long to sample by each clock, in place of 50 ms. A slow operation may take four times
    /// as long to reach three samples, and always gives one.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    /// Times an operation on `bytes` bytes.
    pub fn measure(&mut self, operation: Operation, bytes: usize) -> Result<Timings, Miss> {
        self.with_time_limit(|bench, pace| bench.measure_at(pace, operation, bytes))
    }

    /// Times copies from this GPU to another, with peer access if they have it.
    pub fn measure_to(&mut self, other: &Gpu, bytes: usize) -> Result<Timings, Miss> {
        self.with_time_limit(|bench, pace| bench.measure_to_at(pace, other, bytes))
    }

    /// Samples of how long the GPU waits for one load from pinned host memory.
    pub fn latency(&mut self, host: Host) -> Result<Vec<Duration>, Miss> {
        self.with_time_limit(|bench, pace| bench.latency_at(pace, host))
    }

    fn with_time_limit<T>(&mut self, work: impl FnOnce(&mut Self, Pace) -> T) -> T {
        let (limit, ready) = (self.time_limit, &mut || ());
        work(self, Pace { limit, ready })
    }

    pub(super) fn measure_at(
        &mut self,
        pace: Pace,
        operation: Operation,
        bytes: usize,
    ) -> Result<Timings, Miss> {
        require_some(bytes)?;
        let (store, device) = (&mut self.store, require(&self.device));
        match operation {
            Operation::Alloc(host) => alloc(pace, store, host, bytes),
            Operation::Free(host) => free(pace, store, host, bytes),
            Operation::H2h(host) => h2h(pace, store, host, bytes),
            Operation::H2d(host, method) | Operation::D2h(host, method) => {
                if method != Method::Engine {
                    require_pinned(host)?;
                }
                let copy = HostGpuCopy {
                    device: device?,
                    to_gpu: matches!(operation, Operation::H2d(..)),
                    bytes,
                };
                copy.measure(pace, store, host, method)
            }
            Operation::D2hAlloc(host) => d2h_alloc(pace, store, device?, host, bytes),
            Operation::D2d => device.and_then(|device| between(pace, device, device, true, bytes)),
        }
    }

    pub(super) fn measure_to_at(
        &self,
        pace: Pace,
        other: &Gpu,
        bytes: usize,
    ) -> Result<Timings, Miss> {
        require_some(bytes)?;
        let device = require(&self.device)?;
        let path = device.connect(other)?;
        let timings = between(pace, device, &Device::new(other)?, path != "staged", bytes)?;
        Ok(Timings {
            path: Some(path),
            ..timings
        })
    }

    pub(super) fn latency_at(&mut self, mut pace: Pace, host: Host) -> Result<Vec<Duration>, Miss> {
        let device = require(&self.device)?;
        require_pinned(host)?;
        self.store.lend(host, CHAIN_BYTES, |[chain]| {
            pace.sample(device.chase(chain)?)
        })
    }
}

fn require<'a, 'g>(device: &'a Option<Device<'g>>) -> Result<&'a Device<'g>, Miss> {
    device
        .as_ref()
        .ok_or_else(|| Miss::Skipped("this needs a GPU".into()))
}

fn require_some(bytes: usize) -> Result<(), Miss> {
    let refusal = || Miss::Error("size must be at least one byte".into());
    (bytes > 0).then_some(()).ok_or_else(refusal)
}

fn require_pinned(host: Host) -> Result<(), Miss> {
    host.is_pinned().then_some(()).ok_or_else(|| {
        Miss::Skipped(format!(
            "a GPU cannot reach {} memory by itself: use host=pinned or pinned-pool",
            host.name()
        ))
    })
}
