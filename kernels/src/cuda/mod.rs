//! A small safe layer over the CUDA driver, which is loaded at run time.

#![allow(unsafe_code)]

mod memory;
mod module;

use std::{sync::Arc, time::Duration};

use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError, result, sys};

pub(crate) use self::{memory::Memory, module::Module};
use crate::{inventory::Driver, job::Stop};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("CUDA no longer shows {0}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES")]
    NoSuchGpu(String),
    #[error("CUDA could not {action}: {cause}")]
    Call { action: &'static str, cause: String },
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error.to_string())
    }
}

/// Says what a failed driver call was meant to do.
fn failed_to(action: &'static str) -> impl Fn(DriverError) -> Error {
    move |error| {
        let text = error.error_string().unwrap_or(c"unknown error");
        let cause = format!("{} ({:?})", text.to_string_lossy(), error.0);
        Error::Call { action, cause }
    }
}

/// One GPU or MIG slice, whose primary context is current on the thread that opened it.
pub(crate) struct Gpu {
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
}

impl Gpu {
    /// Opens the GPU that `nvidia-smi` calls `GPU-…` or `MIG-…`.
    pub fn open(_loaded: &Driver, uuid: &str) -> Result<Self, Error> {
        result::init().map_err(failed_to("start"))?;
        let ordinal = ordinal_of(uuid)
            .map_err(failed_to("list the GPUs"))?
            .ok_or_else(|| Error::NoSuchGpu(uuid.to_owned()))?;
        let context = CudaContext::new(ordinal).map_err(failed_to("open the GPU"))?;
        let stream = context.new_stream().map_err(failed_to("make a stream"))?;
        Ok(Self { context, stream })
    }

    /// The architecture as compilers spell it, such as `sm_90`.
    pub fn architecture(&self) -> Result<String, Error> {
        let (major, minor) = self
            .context
            .compute_capability()
            .map_err(failed_to("tell the GPU's architecture"))?;
        Ok(format!("sm_{major}{minor}"))
    }

    /// Waits for everything that has been launched.
    pub fn wait(&self) -> Result<(), Error> {
        self.stream.synchronize().map_err(failed_to("run a kernel"))
    }

    /// Times what `launch` queues with a pair of events, which also count the launch itself.
    pub fn time(&self, launch: impl FnOnce() -> Result<(), Error>) -> Result<Duration, Error> {
        let failed = failed_to("time a kernel");
        let (start, end) = (self.timing_event()?, self.timing_event()?);
        start.record(&self.stream).map_err(&failed)?;
        launch()?;
        end.record(&self.stream).map_err(&failed)?;
        self.wait()?;
        let milliseconds = start.elapsed_ms(&end).map_err(&failed)?;
        Ok(Duration::from_secs_f64(
            f64::from(milliseconds.max(0.0)) / 1e3,
        ))
    }

    fn timing_event(&self) -> Result<CudaEvent, Error> {
        self.context
            .new_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT))
            .map_err(failed_to("make an event"))
    }
}

fn ordinal_of(uuid: &str) -> Result<Option<usize>, DriverError> {
    for ordinal in 0..result::device::get_count()? {
        let device = result::device::get(ordinal)?;
        let mut found = sys::CUuuid { bytes: [0; 16] };
        // The call's first version would give a MIG slice the UUID of its whole GPU.
        // SAFETY: `device` came from the driver, and `found` outlives the call.
        unsafe { sys::cuDeviceGetUuid_v2(&raw mut found, device) }.result()?;
        if spells(uuid, found.bytes.map(|byte| byte.to_ne_bytes()[0])) {
            return Ok(usize::try_from(ordinal).ok());
        }
    }
    Ok(None)
}

fn spells(uuid: &str, bytes: [u8; 16]) -> bool {
    let digits = uuid.trim_start_matches("GPU-").trim_start_matches("MIG-");
    digits
        .replace('-', "")
        .eq_ignore_ascii_case(&hex::encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_names_a_gpu_or_a_mig_slice() {
        let bytes = 0x0123_4567_89ab_cdef_0011_2233_4455_66ff_u128.to_be_bytes();
        assert!(spells("GPU-01234567-89ab-cdef-0011-2233445566ff", bytes));
        assert!(spells("MIG-01234567-89AB-CDEF-0011-2233445566FF", bytes));
        assert!(!spells("GPU-01234567-89ab-cdef-0011-2233445566fe", bytes));
        assert!(!spells("GPU-01234567", bytes));
    }
}
