//! Copies that a GPU makes, timed by the host's clock and then by its own.

use std::time::Duration;

use super::{
    Host, Method,
    device::Device,
    host::HostBuffer,
    pattern::Pattern,
    store::Store,
    timings::{Pace, Timings, median, sample, stopwatch},
    transfer::{self, Area, Transfer},
};
use crate::{
    contract::Miss,
    platform::cuda::{Error, failed_to},
};

/// Copies are queued back to back for about this long, so that the events' own cost vanishes.
const BURST: Duration = Duration::from_millis(5);
const LONGEST_BURST: u128 = 16;

/// The copies that run the other way for each timed one, so that they outlast it.
const OPPOSED_BY: u32 = 2;

/// A copy between the host and a GPU.
pub(super) struct HostGpuCopy<'a> {
    pub device: &'a Device<'a>,
    pub to_gpu: bool,
    pub bytes: usize,
}

impl<'a> HostGpuCopy<'a> {
    pub fn measure(
        &self,
        pace: Pace,
        store: &mut Store,
        host: Host,
        method: Method,
    ) -> Result<Timings, Miss> {
        let time = |timed: &mut HostBuffer, opposing: Option<&mut HostBuffer>| {
            let opposing = opposing.map(|buffer| self.transfer(buffer, !self.to_gpu));
            let copies = Copies {
                device: self.device,
                opposing: opposing.transpose()?,
                timed: self.transfer(timed, self.to_gpu)?,
                by_kernel: method == Method::Kernel,
                asynchronous: host.is_pinned(),
            };
            copies.measure(pace, self.bytes)
        };
        match method {
            Method::TwoWay => store.lend(host, self.bytes, |[one, other]| time(one, Some(other))),
            _ => store.lend(host, self.bytes, |[one]| time(one, None)),
        }
    }

    fn transfer<'b>(&self, host: &'b mut HostBuffer, to_gpu: bool) -> Result<Transfer<'b>, Miss>
    where
        'a: 'b,
    {
        let (host, gpu) = (Area::Host(host), Area::on(self.device, self.bytes)?);
        let ends = if to_gpu { [host, gpu] } else { [gpu, host] };
        Ok(Transfer::new(self.device, ends, self.bytes)?)
    }
}

/// Times copies that `from` pushes to `to`, which may be the same GPU.
pub(super) fn between(
    pace: Pace,
    from: &Device,
    to: &Device,
    asynchronous: bool,
    bytes: usize,
) -> Result<Timings, Miss> {
    let ends = [Area::on(from, bytes)?, Area::on(to, bytes)?];
    let copies = Copies {
        device: from,
        timed: Transfer::new(from, ends, bytes)?,
        opposing: None,
        by_kernel: false,
        asynchronous,
    };
    copies.measure(pace, bytes)
}

struct Copies<'a> {
    device: &'a Device<'a>,
    timed: Transfer<'a>,
    opposing: Option<Transfer<'a>>,
    by_kernel: bool,
    /// Queueing one never waits for the GPU, so it may be done behind the gate.
    asynchronous: bool,
}

impl Copies<'_> {
    fn measure(&self, mut pace: Pace, bytes: usize) -> Result<Timings, Miss> {
        let host = pace.sample(|| self.time_on_host())?;
        let each = median(&host).unwrap_or_default().as_nanos().max(1);
        let count = (BURST.as_nanos() / each).clamp(1, LONGEST_BURST) as u32;
        let device = sample(pace.limit, || self.time_on_device(count))?;
        self.timed.verify()?;
        self.opposing.iter().try_for_each(Transfer::verify)?;
        Ok(Timings {
            device,
            ..Timings::on_host(bytes, host)
        })
    }

    fn time_on_host(&self) -> Result<Duration, Miss> {
        self.oppose(1)?;
        let time = stopwatch(|| Ok(self.queue().and_then(|()| self.device.gpu.wait())?))?;
        self.timed.wait()?;
        Ok(time)
    }

    fn time_on_device(&self, count: u32) -> Result<Duration, Miss> {
        let gpu = self.device.gpu;
        if !self.asynchronous {
            return Ok(gpu.time(|| self.queue())?);
        }
        let time = gpu.time_gated(|| {
            self.oppose(count)?;
            (0..count).try_for_each(|_| self.queue())
        })?;
        self.timed.wait()?;
        Ok(time / count)
    }

    fn queue(&self) -> Result<(), Error> {
        match self.by_kernel {
            true => self.timed.queue_kernel(),
            false => self.timed.queue(),
        }
    }

    /// Queues what runs against the next `count` timed copies, to start when they do.
    fn oppose(&self, count: u32) -> Result<(), Error> {
        let Some(opposing) = &self.opposing else {
            return Ok(());
        };
        let joined = self.device.side_stream.join(&self.device.gpu.stream);
        joined.map_err(failed_to("start two streams together"))?;
        (0..count * OPPOSED_BY).try_for_each(|_| opposing.queue_aside())
    }
}

pub(super) fn d2h_alloc(
    mut pace: Pace,
    store: &mut Store,
    device: &Device,
    host: Host,
    bytes: usize,
) -> Result<Timings, Miss> {
    let source = store.source(host, bytes, 1)?;
    let (from, pattern) = (device.allocate(bytes)?, Pattern::fresh());
    device.fill(&from, pattern)?;
    let mut last = None;
    let samples = pace.sample(|| {
        last = None;
        stopwatch(|| {
            Ok(transfer::download(
                device,
                &from,
                last.insert(source.allocate(bytes)?),
            )?)
        })
    })?;
    last.iter_mut()
        .try_for_each(|to| Area::Host(to).verify(pattern))?;
    Ok(Timings::on_host(bytes, samples))
}
