//! A small layer over the CUDA driver, which is loaded at run time: enough to load a kernel, give
//! it memory and launch it. For the rest, hand [`Gpu::raw_stream`] to any other CUDA binding.

#![allow(unsafe_code)]

mod buffer;
mod event;
mod gate;

mod module;
pub(crate) mod trace;

use std::{cell::OnceCell, ffi::c_void, sync::Arc};

use cudarc::driver::{CudaContext, CudaStream, DriverError, result, sys};

pub(crate) use self::gate::GATE;
pub use self::{
    buffer::Buffer,
    module::{Argument, Kernel, Module, Shape},
};
use crate::{
    contract::{Miss, Stop},
    platform::inventory::{self, Driver},
};

/// Why something could not be done on a GPU.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no usable driver, or no such GPU.
    #[error("{0}")]
    Unavailable(String),
    #[error("CUDA could not {action}: out of memory; ask for less, or see `nvidia-smi`")]
    OutOfMemory { action: &'static str },
    #[error("CUDA could not {action}: {cause}")]
    Call { action: &'static str, cause: String },
    /// The caller asked for something impossible.
    #[error("{0}")]
    Invalid(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error.to_string())
    }
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        match error {
            Error::OutOfMemory { .. } | Error::Unavailable(_) => Self::Skipped(error.to_string()),
            Error::Call { .. } | Error::Invalid(_) => Self::Error(error.to_string()),
        }
    }
}

/// Says what a failed driver call was meant to do.
pub(crate) fn failed_to(action: &'static str) -> impl Fn(DriverError) -> Error {
    move |error| {
        if error.0 == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            return Error::OutOfMemory { action };
        }
        let text = error.error_string().unwrap_or(c"unknown error");
        let cause = format!("{} ({:?})", text.to_string_lossy(), error.0);
        Error::Call { action, cause }
    }
}

/// One GPU or MIG slice, with its primary context and one stream.
pub struct Gpu {
    pub(crate) context: Arc<CudaContext>,
    pub(crate) stream: Arc<CudaStream>,
    uuid: String,
    stopwatch: OnceCell<gate::Stopwatch>,
}

impl Gpu {
    /// Opens the GPU that `nvidia-smi` calls `GPU-…` or `MIG-…`, and makes it this thread's.
    pub fn open(uuid: &str) -> Result<Self, Error> {
        start()?;
        let ordinal = ordinal_of(uuid).map_err(failed_to("list the GPUs"))?;
        let ordinal = ordinal.ok_or_else(|| {
            Error::Unavailable(format!(
                "CUDA does not show {uuid}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
            ))
        })?;
        let context = CudaContext::new(ordinal).map_err(failed_to("open the GPU"))?;
        let stream = context.new_stream().map_err(failed_to("make a stream"))?;
        Ok(Self {
            context,
            stream,
            uuid: uuid.to_owned(),
            stopwatch: OnceCell::new(),
        })
    }

    /// Opens a GPU by its place in PCI order among those that this process sees.
    pub fn nth(index: usize) -> Result<Self, Error> {
        let gpus = inventory::visible_gpus().map_err(Error::Unavailable)?;
        let gpu = gpus.get(index).ok_or_else(|| {
            Error::Unavailable(format!(
                "there is no GPU {index}: CUDA shows {}",
                gpus.len()
            ))
        })?;
        Self::open(&gpu.uuid)
    }

    pub fn uuid(&self) -> &str {
        &self.uuid
    }

    /// The architecture as compilers spell it, such as `sm_90`.
    pub fn architecture(&self) -> Result<String, Error> {
        let (major, minor) = self
            .context
            .compute_capability()
            .map_err(failed_to("tell the GPU's architecture"))?;
        Ok(format!("sm_{major}{minor}"))
    }

    /// The `CUstream` (or `cudaStream_t`) on which work must be queued to be timed.
    pub fn raw_stream(&self) -> *mut c_void {
        self.stream.cu_stream().cast()
    }

    /// Waits for everything that has been queued on the stream.
    pub fn wait(&self) -> Result<(), Error> {
        self.stream.synchronize().map_err(failed_to("run a kernel"))
    }

    /// Whether everything that has been queued on the stream is over.
    pub(crate) fn is_idle(&self) -> Result<bool, Error> {
        // SAFETY: the stream is live.
        match unsafe { sys::cuStreamQuery(self.stream.cu_stream()) } {
            sys::CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            other => (other.result().map(|()| true)).map_err(failed_to("run a kernel")),
        }
    }

    /// Has every wait for this GPU leave the CPU to other threads, where it would spin.
    pub(crate) fn sleep_while_waiting(&self) -> Result<(), Error> {
        let flags = sys::CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC as u32;
        // SAFETY: the device is the driver's own. The call takes effect on a context in use.
        unsafe { sys::cuDevicePrimaryCtxSetFlags_v2(self.context.cu_device(), flags) }
            .result()
            .map_err(failed_to("set how to wait"))
    }

    pub(crate) fn attribute(&self, which: sys::CUdevice_attribute) -> Result<u32, Error> {
        let value = self.context.attribute(which);
        Ok(value.map_err(failed_to("describe the GPU"))?.unsigned_abs())
    }
}

/// Starts the driver, which makes no context yet.
pub(crate) fn start() -> Result<(), Error> {
    Driver::load().map_err(Error::Unavailable)?;
    result::init().map_err(|error| Error::Call {
        action: "start",
        cause: inventory::explain(error),
    })
}

/// Makes a context this thread's, for calls that take none. A thread may have several GPUs open.
fn enter(context: &CudaContext) -> Result<(), Error> {
    context
        .bind_to_thread()
        .map_err(failed_to("select the GPU"))
}

fn ordinal_of(uuid: &str) -> Result<Option<usize>, DriverError> {
    for ordinal in 0..result::device::get_count()? {
        if spells(uuid, inventory::uuid_of(ordinal)?) {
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
