//! CUDA's events.

use std::time::Duration;

use cudarc::driver::{CudaEvent, CudaStream, sys};

use super::{Error, failed_to};

/// A moment on a GPU's clock.
pub(super) struct Event(CudaEvent);

impl Event {
    pub fn new(stream: &CudaStream) -> Result<Self, Error> {
        let timing = Some(sys::CUevent_flags::CU_EVENT_DEFAULT);
        let event = stream.context().new_event(timing);
        event.map(Self).map_err(failed_to("make an event"))
    }

    pub fn record(&self, stream: &CudaStream) -> Result<(), Error> {
        self.0.record(stream).map_err(failed_to("record an event"))
    }

    pub fn has_passed(&self) -> bool {
        self.0.is_complete()
    }

    /// Waits for both events.
    pub fn since(&self, start: &Self) -> Result<Duration, Error> {
        let milliseconds = start.0.elapsed_ms(&self.0);
        let milliseconds = milliseconds.map_err(failed_to("run a kernel"))?.max(0.0);
        Ok(Duration::from_secs_f64(f64::from(milliseconds) / 1e3))
    }
}
