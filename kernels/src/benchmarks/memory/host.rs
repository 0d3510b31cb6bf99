//! Host memory of each kind.
#![allow(unsafe_code)]

use std::{
    alloc::{self, Layout},
    mem, ptr,
    rc::Rc,
    slice,
    sync::Arc,
};

use bytesize::ByteSize;
use cudarc::driver::{CudaContext, CudaStream, DriverError, result, sys};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::{
    contract::Miss,
    platform::cuda::{Gpu, failed_to},
};

/// Where memory comes from, and goes back to.
#[derive(Clone)]
pub(super) enum Source {
    Heap,
    Pages,
    Pinned(Arc<CudaContext>),
    Pool(Rc<Pool>),
}

/// Memory that starts out untouched.
pub(super) struct HostBuffer {
    source: Source,
    start: *mut u8,
    layout: Layout,
    /// How many of the first bytes have been given a value.
    written: usize,
}

impl Source {
    pub fn allocate(&self, bytes: usize) -> Result<HostBuffer, Miss> {
        let refused = |cause: &dyn std::fmt::Display| {
            let size = ByteSize(bytes as u64);
            Miss::Skipped(format!(
                "cannot allocate {size} of host memory ({cause}): lower size, or check ulimit -v"
            ))
        };
        let layout = Layout::array::<u8>(bytes.max(1)).map_err(|error| refused(&error))?;
        let start = match self {
            // SAFETY: the size is not zero.
            Self::Heap => unsafe { alloc::alloc(layout) },
            Self::Pages => map(layout.size()).map_err(|error| refused(&error))?,
            Self::Pinned(context) => pin(context, layout.size()).map_err(cannot_pin)?,
            Self::Pool(pool) => pool.take(layout.size()).map_err(cannot_pin)?,
        };
        if start.is_null() {
            return Err(refused(&"out of memory"));
        }
        Ok(HostBuffer {
            source: self.clone(),
            start,
            layout,
            written: 0,
        })
    }
}

fn map(bytes: usize) -> rustix::io::Result<*mut u8> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks an unused range, and the advice changes none of its contents.
    unsafe {
        let start = mm::mmap_anonymous(ptr::null_mut(), bytes, access, MapFlags::PRIVATE)?;
        // A kernel without huge pages refuses, and gives small ones.
        let _ = mm::madvise(start, bytes, Advice::LinuxHugepage);
        Ok(start.cast())
    }
}

fn pin(context: &CudaContext, bytes: usize) -> Result<*mut u8, DriverError> {
    context.bind_to_thread()?;
    let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
    // SAFETY: `HostBuffer` reads none of it before it has been written.
    unsafe { result::malloc_host(bytes, flags) }.map(|start| start.cast())
}

fn cannot_pin(error: DriverError) -> Miss {
    match error.0 {
        sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            Miss::Skipped("CUDA cannot pin this much host memory: lower size".into())
        }
        _ => failed_to("pin host memory")(error).into(),
    }
}

impl HostBuffer {
    pub fn len(&self) -> usize {
        self.layout.size()
    }

    /// For pinned memory, it is also the address that a GPU uses.
    pub fn address(&self) -> u64 {
        self.start.expose_provenance() as u64
    }

    /// Whether a GPU can reach it.
    pub fn is_pinned(&self) -> bool {
        matches!(self.source, Source::Pinned(_) | Source::Pool(_))
    }

    /// Writes `period` over and over into the first `bytes`.
    pub fn fill(&mut self, period: &[u8], bytes: usize) {
        assert!(bytes <= self.len());
        for offset in (0..bytes).step_by(period.len()) {
            let count = period.len().min(bytes - offset);
            // SAFETY: the range is inside the buffer, which nothing else borrows.
            unsafe { ptr::copy_nonoverlapping(period.as_ptr(), self.start.add(offset), count) };
        }
        self.written = bytes;
    }

    pub fn copy_from(&mut self, bytes: &[u8]) {
        self.fill(bytes, bytes.len());
    }

    /// # Safety
    /// The first `bytes` must have been written through [`address`](Self::address).
    pub unsafe fn assume_written(&mut self, bytes: usize) {
        self.written = bytes;
    }

    /// What was last written.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: these bytes are inside the buffer and have values.
        unsafe { slice::from_raw_parts(self.start, self.written) }
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        // SAFETY: it goes back whence it came, and whoever queued work on it has waited.
        unsafe {
            match &self.source {
                Source::Heap => alloc::dealloc(self.start, self.layout),
                Source::Pages => _ = mm::munmap(self.start.cast(), self.len()),
                Source::Pinned(context) => {
                    _ = context.bind_to_thread();
                    _ = result::free_host(self.start.cast());
                }
                Source::Pool(pool) => {
                    _ = pool.stream.context().bind_to_thread();
                    _ = result::free_async(self.address(), pool.stream.cu_stream());
                    _ = pool.stream.synchronize();
                }
            }
        }
    }
}

/// A stream-ordered pool of pinned memory on a GPU's own NUMA node.
pub(super) struct Pool {
    stream: Arc<CudaStream>,
    handle: sys::CUmemoryPool,
}

impl Pool {
    pub fn new(gpu: &Gpu) -> Result<Self, Miss> {
        Self::create(gpu).map_err(|error| {
            let error = failed_to("make a pool of pinned memory")(error);
            Miss::Skipped(format!("{error}: upgrade the driver, or use host=pinned"))
        })
    }

    fn create(gpu: &Gpu) -> Result<Self, DriverError> {
        use sys::{CUdevice_attribute::*, CUmemLocationType::*, CUmemPool_attribute::*};
        gpu.context.bind_to_thread()?;
        // It is -1 on a host without NUMA.
        let node = gpu
            .context
            .attribute(CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID)?
            .max(0);
        let location = |type_, id| sys::CUmemLocation { type_, id };
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: location(CU_MEM_LOCATION_TYPE_HOST_NUMA, node),
            // SAFETY: zero is a value of every field, and the one that means "default".
            ..unsafe { mem::zeroed() }
        };
        let access = sys::CUmemAccessDesc {
            location: location(CU_MEM_LOCATION_TYPE_DEVICE, gpu.context.cu_device()),
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // By default a pool gives its memory back at every synchronisation.
        let (threshold, mut never) = (CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        let (stream, mut handle) = (gpu.stream.clone(), ptr::null_mut());
        // SAFETY: each pointer is to a live value of the type that the call documents.
        unsafe {
            sys::cuMemPoolCreate(&raw mut handle, &raw const properties).result()?;
            let pool = Self { stream, handle };
            sys::cuMemPoolSetAccess(handle, &raw const access, 1).result()?;
            sys::cuMemPoolSetAttribute(handle, threshold, (&raw mut never).cast()).result()?;
            Ok(pool)
        }
    }

    /// Waits for the allocation, since the host may not use it sooner.
    fn take(&self, bytes: usize) -> Result<*mut u8, DriverError> {
        self.stream.context().bind_to_thread()?;
        let (mut address, stream) = (0, self.stream.cu_stream());
        // SAFETY: the pool and the stream live as long as `self`.
        unsafe { sys::cuMemAllocFromPoolAsync(&raw mut address, bytes, self.handle, stream) }
            .result()?;
        self.stream.synchronize()?;
        Ok(ptr::with_exposed_provenance_mut(address as usize))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: each buffer keeps its pool alive, so none is left.
        let _ = unsafe { sys::cuMemPoolDestroy(self.handle) };
    }
}
