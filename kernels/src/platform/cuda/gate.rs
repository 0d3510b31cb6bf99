//! Timing by a pair of events, behind a gate that keeps the host's queueing out.

use std::{
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::Duration,
};

use cudarc::driver::{result, sys};

use super::{
    Error, Gpu, enter,
    event::Event,
    failed_to,
    module::{Module, Shape},
    trace,
};

pub(crate) const GATE: &str = "fleetmark_harness_gate";

/// How long the gate holds the stream for the host. Work that waits for the GPU costs this much.
const PATIENCE: Duration = Duration::from_millis(250);

const CALIBRATION_REPEATS: usize = 21;

pub(super) struct Stopwatch {
    start: Event,
    end: Event,
    gate: Module,
    flags: Flags,
}

impl Gpu {
    /// Times what `work` queues with a pair of events, which also count the launch itself.
    pub(crate) fn time<E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Duration, E> {
        let (start, end) = (Event::new(&self.stream)?, Event::new(&self.stream)?);
        start.record(&self.stream)?;
        work()?;
        end.record(&self.stream)?;
        // A wait for an event would always spin.
        self.wait()?;
        Ok(end.since(&start)?)
    }

    /// Like [`time`](Self::time), but the stream is held until all is queued, so the host's delays
    /// stay out. The work must have run once before, and must not wait for the GPU.
    pub(crate) fn time_gated<E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Duration, E> {
        Ok(self.time_behind_gate(true, work)?.0)
    }

    /// An event pair's reading, and what [`gated`](Self::gated) says.
    pub(crate) fn time_behind_gate<E: From<Error>>(
        &self,
        hold: bool,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<(Duration, bool), E> {
        let Stopwatch { start, end, .. } = self.stopwatch()?;
        let held = self.gated(hold, || -> Result<(), E> {
            start.record(&self.stream)?;
            work()?;
            Ok(end.record(&self.stream)?)
        })?;
        Ok((end.since(start)?, held))
    }

    /// Queues the gate, shut if `hold`, then runs `queue` and waits for it all. Says whether the
    /// gate held: it gives way when `queue` waits for the GPU, and is open where launches block.
    pub(crate) fn gated<E: From<Error>>(
        &self,
        hold: bool,
        queue: impl FnOnce() -> Result<(), E>,
    ) -> Result<bool, E> {
        let hold = hold && !launches_block();
        let Stopwatch { gate, flags, .. } = self.stopwatch()?;
        let [open, gave_way] = flags.words();
        open.store(u32::from(!hold), SeqCst);
        gave_way.store(0, SeqCst);
        let (words, patience) = (flags.0 as u64, PATIENCE.as_nanos() as u64);
        let kernel = gate.kernel(GATE)?;
        // SAFETY: the gate takes these two, and the flags outlive it: we wait for it below.
        unsafe { kernel.launch(Shape::linear(1, 1), &[&words, &patience]) }?;
        let queued = queue();
        open.store(1, SeqCst);
        self.wait()?;
        queued.map(|()| hold && gave_way.load(SeqCst) == 0)
    }

    /// What a pair of events adds to a kernel. That is more than it reads around nothing, and less
    /// than around an empty kernel; events cannot tell where between, so this is the middle.
    pub(crate) fn event_overhead(&self) -> Result<Duration, Error> {
        let kernel = self.stopwatch()?.gate.kernel("fleetmark_harness_empty")?;
        // SAFETY: the kernel has no parameters.
        let empty = || unsafe { kernel.launch(Shape::linear(1, 1), &[]) };
        let median = |work: &dyn Fn() -> Result<(), Error>| {
            work()?;
            let readings = (0..CALIBRATION_REPEATS).map(|_| self.time_gated(work));
            let mut readings = readings.collect::<Result<Vec<_>, Error>>()?;
            Ok::<_, Error>(*readings.select_nth_unstable(CALIBRATION_REPEATS / 2).1)
        };
        Ok((median(&|| Ok(()))? + median(&empty)?) / 2)
    }

    fn stopwatch(&self) -> Result<&Stopwatch, Error> {
        if let Some(watch) = self.stopwatch.get() {
            return Ok(watch);
        }
        let watch = Stopwatch {
            start: Event::new(&self.stream)?,
            end: Event::new(&self.stream)?,
            gate: Module::from_ptx(self, include_str!("gate.ptx"))?,
            flags: Flags::new(self)?,
        };
        Ok(self.stopwatch.get_or_init(|| watch))
    }
}

fn launches_block() -> bool {
    std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1")
        || trace::waits_for_launches()
}

/// Two words of pinned memory, which have one address for the host and the GPU.
struct Flags(*mut [AtomicU32; 2]);

// SAFETY: it owns its memory, which any thread may use and free.
unsafe impl Send for Flags {}

impl Flags {
    fn new(gpu: &Gpu) -> Result<Self, Error> {
        enter(&gpu.context)?;
        // SAFETY: the memory is as long as two words, aligned to a page, and zeroed before use.
        unsafe {
            let words = result::malloc_host(size_of::<[u32; 2]>(), sys::CU_MEMHOSTALLOC_DEVICEMAP)
                .map_err(failed_to("pin host memory"))?;
            words.cast::<[u32; 2]>().write([0; 2]);
            Ok(Self(words.cast()))
        }
    }

    fn words(&self) -> &[AtomicU32; 2] {
        // SAFETY: the memory lives as long as `self`.
        unsafe { &*self.0 }
    }
}

impl Drop for Flags {
    fn drop(&mut self) {
        // SAFETY: it came from `malloc_host`, and the driver waits for kernels that use it.
        let _ = unsafe { result::free_host(self.0.cast()) };
    }
}
