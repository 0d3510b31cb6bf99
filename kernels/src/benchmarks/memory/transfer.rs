//! One copy that a GPU makes, with its two ends.
#![allow(unsafe_code)]

use cudarc::driver::{CudaStream, sys};

use super::{device::Device, host::HostBuffer, pattern::Pattern};
use crate::{
    contract::Miss,
    platform::cuda::{Buffer, Error, failed_to},
};

/// One end of a copy.
pub(super) enum Area<'a> {
    Host(&'a mut HostBuffer),
    Gpu(&'a Device<'a>, Buffer),
}

impl<'a> Area<'a> {
    pub fn on(device: &'a Device<'a>, bytes: usize) -> Result<Self, Miss> {
        Ok(Self::Gpu(device, device.allocate(bytes)?))
    }

    fn fill(&mut self, pattern: Pattern, bytes: usize) -> Result<(), Error> {
        match self {
            Self::Host(buffer) => buffer.fill(&pattern.period(), bytes),
            Self::Gpu(device, buffer) => {
                assert_eq!(buffer.len(), bytes);
                device.fill(buffer, pattern)?;
            }
        }
        Ok(())
    }

    pub fn verify(&self, pattern: Pattern) -> Result<(), Miss> {
        let difference = match self {
            Self::Host(buffer) => pattern.first_difference(buffer.bytes()),
            Self::Gpu(device, buffer) => device.first_difference(buffer, pattern)?,
        };
        difference.map_or(Ok(()), |offset| {
            Err(Miss::WrongValue(format!(
                "the copy differs from its source at byte {offset}: \
                 check `dmesg` for memory, PCIe and IOMMU errors"
            )))
        })
    }

    fn address(&self) -> u64 {
        match self {
            Self::Host(buffer) => buffer.address(),
            Self::Gpu(_, buffer) => buffer.address(),
        }
    }

    fn is_on_or_pinned_for(&self, device: &Device) -> bool {
        let reachable = match self {
            Self::Host(buffer) => buffer.is_pinned(),
            Self::Gpu(own, _) => own.gpu.uuid() == device.gpu.uuid(),
        };
        reachable && self.address().is_multiple_of(16)
    }
}

/// It holds both ends until all that it has queued is over.
pub(super) struct Transfer<'a> {
    device: &'a Device<'a>,
    from: Area<'a>,
    to: Area<'a>,
    bytes: usize,
    pattern: Pattern,
}

impl<'a> Transfer<'a> {
    /// Touches both ends, and leaves them different in every byte.
    pub fn new(
        device: &'a Device<'a>,
        [mut from, mut to]: [Area<'a>; 2],
        bytes: usize,
    ) -> Result<Self, Error> {
        let pattern = Pattern::fresh();
        from.fill(pattern, bytes)?;
        to.fill(pattern.opposite(), bytes)?;
        Ok(Self {
            device,
            from,
            to,
            bytes,
            pattern,
        })
    }

    pub fn queue(&self) -> Result<(), Error> {
        self.queue_on(&self.device.gpu.stream)
    }

    pub fn queue_aside(&self) -> Result<(), Error> {
        self.queue_on(&self.device.side_stream)
    }

    fn queue_on(&self, stream: &CudaStream) -> Result<(), Error> {
        // SAFETY: both ends were filled to this length, and `self` waits before it reads or
        // gives up either.
        unsafe { queue_copy(stream, self.to.address(), self.from.address(), self.bytes) }
    }

    pub fn queue_kernel(&self) -> Result<(), Error> {
        let Self {
            device,
            from,
            to,
            bytes,
            ..
        } = self;
        assert!(from.is_on_or_pinned_for(device) && to.is_on_or_pinned_for(device));
        // SAFETY: as in `queue_on`, and the rest was just checked.
        unsafe { device.queue_kernel_copy(to.address(), from.address(), *bytes as u64) }
    }

    pub fn wait(&self) -> Result<(), Error> {
        let aside = self.device.side_stream.synchronize();
        self.device.gpu.wait().and(aside.map_err(failed_to("copy")))
    }

    pub fn verify(&self) -> Result<(), Miss> {
        self.wait()?;
        self.to.verify(self.pattern)
    }
}

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}

/// Copies a whole buffer into host memory that may be untouched, and waits for it.
pub(super) fn download(device: &Device, from: &Buffer, to: &mut HostBuffer) -> Result<(), Error> {
    assert!(from.len() <= to.len());
    // SAFETY: the length was just checked, and the copy is over before its bytes count as written.
    unsafe {
        queue_copy(&device.gpu.stream, to.address(), from.address(), from.len())?;
        device.gpu.wait()?;
        to.assume_written(from.len());
    }
    Ok(())
}

/// The driver tells from the addresses where each end is.
///
/// # Safety
/// Both ranges must stay allocated, and `to` unread, until the stream has been waited for.
unsafe fn queue_copy(stream: &CudaStream, to: u64, from: u64, bytes: usize) -> Result<(), Error> {
    let failed = failed_to("copy");
    stream.context().bind_to_thread().map_err(&failed)?;
    // SAFETY: the caller vouches for the ranges.
    let status = unsafe { sys::cuMemcpyAsync(to, from, bytes, stream.cu_stream()) };
    status.result().map_err(failed)
}
