//! A GPU with the kernels that fill, check and read memory.
#![allow(unsafe_code)]

use std::{sync::Arc, time::Duration};

use bytesize::ByteSize;
use cudarc::driver::{CudaContext, CudaStream, DriverError, sys};

use super::{host::HostBuffer, pattern::Pattern};
use crate::{
    contract::Miss,
    platform::cuda::{Argument, Buffer, Error, Gpu, Module, Shape, failed_to},
};

/// The loads of one latency sample: enough that the launch is a thousandth of it.
const HOPS: u32 = 4096;
/// Each load is from a cache line of its own.
const LINE: usize = 128;
pub(super) const CHAIN_BYTES: usize = HOPS as usize * LINE;

pub(super) struct Device<'g> {
    pub gpu: &'g Gpu,
    /// For copies that run against the timed ones.
    pub side_stream: Arc<CudaStream>,
    module: Module,
    /// As many threads as the GPU holds at once.
    full: Shape,
    /// One word, for a kernel's answer.
    answer: Buffer,
}

impl<'g> Device<'g> {
    pub fn new(gpu: &'g Gpu) -> Result<Self, Error> {
        let processors = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        Ok(Self {
            gpu,
            side_stream: gpu
                .context
                .new_stream()
                .map_err(failed_to("make a stream"))?,
            module: Module::from_ptx(gpu, include_str!("kernels.ptx"))?,
            full: Shape::linear(4 * gpu.attribute(processors)?, 512),
            answer: gpu.allocate(size_of::<u64>())?,
        })
    }

    pub fn allocate(&self, bytes: usize) -> Result<Buffer, Miss> {
        self.gpu.allocate(bytes).or_else(|error| {
            let Error::OutOfMemory { .. } = error else {
                return Err(error.into());
            };
            let memory = self.gpu.context.mem_get_info();
            let (free, _) = memory.map_err(failed_to("tell the GPU's free memory"))?;
            let (bytes, free) = (ByteSize(bytes as u64), ByteSize(free as u64));
            Err(Miss::Skipped(format!(
                "it needs another {bytes} of GPU memory, but {free} is free: lower size"
            )))
        })
    }

    pub fn fill(&self, buffer: &Buffer, pattern: Pattern) -> Result<(), Error> {
        let (bytes, key) = (buffer.len() as u64, u32::from(pattern.key));
        let kernel = self.module.kernel("fleetmark_memory_fill")?;
        // SAFETY: the kernel takes these three, and keeps inside the buffer.
        unsafe { kernel.launch(self.full, &[buffer, &bytes, &key]) }?;
        self.gpu.wait()
    }

    pub fn first_difference(
        &self,
        buffer: &Buffer,
        pattern: Pattern,
    ) -> Result<Option<usize>, Error> {
        let (bytes, key) = (buffer.len() as u64, u32::from(pattern.key));
        let kernel = self.module.kernel("fleetmark_memory_check")?;
        self.answer.fill(0xff)?;
        // SAFETY: the kernel takes these four, and keeps inside the two buffers.
        unsafe { kernel.launch(self.full, &[buffer, &bytes, &key, &self.answer]) }?;
        Ok(Some(self.read_answer()?).filter(|&offset| offset != usize::MAX))
    }

    /// Queues a copy by a kernel.
    ///
    /// # Safety
    /// Both ranges must be aligned to 16 bytes, and within this GPU's reach until it is done.
    pub unsafe fn queue_kernel_copy(&self, to: u64, from: u64, bytes: u64) -> Result<(), Error> {
        let [blocks, threads] = [self.full.grid[0], self.full.block[0]];
        let needed = bytes
            .div_ceil(16 * u64::from(threads))
            .clamp(1, blocks.into());
        let kernel = self.module.kernel("fleetmark_memory_copy")?;
        // SAFETY: the kernel takes these three, and the caller vouches for them.
        unsafe { kernel.launch(Shape::linear(needed as u32, threads), &[&to, &from, &bytes]) }
    }

    /// Lays a chain of dependent loads in pinned memory, and returns what times one of them.
    pub fn chase<'a>(
        &'a self,
        memory: &'a mut HostBuffer,
    ) -> Result<impl Fn() -> Result<Duration, Miss> + 'a, Miss> {
        assert!(memory.is_pinned());
        let mut chain = vec![0; CHAIN_BYTES];
        for (index, line) in chain.chunks_mut(LINE).enumerate() {
            line[..8].copy_from_slice(&(((index + 1) * LINE) as u64).to_ne_bytes());
        }
        memory.copy_from(&chain);
        let kernel = self.module.kernel("fleetmark_memory_chase")?;
        let follow = move || {
            let arguments: [&dyn Argument; 3] = [&memory.address(), &HOPS, &self.answer];
            // SAFETY: the kernel takes these three; it follows the chain, which stays borrowed
            // and unchanged, and each caller below waits for it.
            unsafe { kernel.launch(Shape::linear(1, 1), &arguments) }
        };
        self.gpu.time(&follow)?;
        Ok(move || {
            self.answer.fill(0)?;
            let time = self.gpu.time_gated(&follow)?;
            match self.read_answer()? {
                CHAIN_BYTES => Ok(time / HOPS),
                other => Err(Miss::WrongValue(format!(
                    "a chain of loads from host memory ended at {other}, not {CHAIN_BYTES}: \
                     check `dmesg` for PCIe, IOMMU and memory errors"
                ))),
            }
        })
    }

    /// Lets this GPU and another reach each other's memory if they can, and names the path.
    pub fn connect(&self, other: &Gpu) -> Result<&'static str, Error> {
        let (ours, theirs) = (&*self.gpu.context, &*other.context);
        if ours.ordinal() == theirs.ordinal() {
            return Ok("same-gpu");
        }
        let both = open_to(ours, theirs).and_then(|forth| Ok(forth && open_to(theirs, ours)?));
        let direct = both.map_err(failed_to("enable peer access"))?;
        Ok(if direct { "peer" } else { "staged" })
    }

    fn read_answer(&self) -> Result<usize, Error> {
        Ok(self.answer.read_words(1)?[0] as usize)
    }
}

fn open_to(user: &CudaContext, owner: &CudaContext) -> Result<bool, DriverError> {
    let mut possible = 0;
    // SAFETY: both devices came from the driver, and `possible` outlives the call.
    unsafe { sys::cuDeviceCanAccessPeer(&raw mut possible, user.cu_device(), owner.cu_device()) }
        .result()?;
    if possible == 0 {
        return Ok(false);
    }
    user.bind_to_thread()?;
    // SAFETY: the context is alive.
    match unsafe { sys::cuCtxEnablePeerAccess(owner.cu_ctx(), 0) } {
        sys::CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(true),
        status => status.result().map(|()| true),
    }
}
