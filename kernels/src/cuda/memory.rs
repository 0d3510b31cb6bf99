//! Memory on a GPU.

use std::sync::Arc;

use cudarc::driver::{CudaContext, result};

use super::{Error, Gpu, failed_to};

/// An array of 64-bit words on a GPU.
pub(crate) struct Memory {
    context: Arc<CudaContext>,
    address: u64,
    words: usize,
    owned: bool,
}

impl Memory {
    pub fn allocate(gpu: &Gpu, words: usize) -> Result<Self, Error> {
        // SAFETY: the memory is only ever read as integers, for which any bits will do.
        let address = unsafe { result::malloc_sync(words * size_of::<u64>()) }
            .map_err(failed_to("allocate GPU memory"))?;
        Ok(Self {
            context: gpu.context.clone(),
            address,
            words,
            owned: true,
        })
    }

    /// Wraps memory that a library allocated and will free.
    ///
    /// # Safety
    /// `address` must point to `words` words on `gpu` for as long as the result is used.
    pub unsafe fn borrow(gpu: &Gpu, address: u64, words: usize) -> Self {
        Self {
            context: gpu.context.clone(),
            address,
            words,
            owned: false,
        }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn words(&self) -> usize {
        self.words
    }

    /// Overwrites the first words, and returns once they have arrived.
    pub fn write(&self, words: &[u64]) -> Result<(), Error> {
        assert!(
            words.len() <= self.words,
            "write past the end of GPU memory"
        );
        // SAFETY: the range was just checked, and the call has read `words` when it returns.
        unsafe { result::memcpy_htod_sync(self.address, words) }
            .and_then(|()| self.context.synchronize())
            .map_err(failed_to("copy to the GPU"))
    }

    /// Reads the first `count` words.
    pub fn read(&self, count: usize) -> Result<Vec<u64>, Error> {
        assert!(count <= self.words, "read past the end of GPU memory");
        let mut words = vec![0; count];
        // SAFETY: the range was just checked, and the call has filled `words` when it returns.
        unsafe { result::memcpy_dtoh_sync(&mut words, self.address) }
            .map_err(failed_to("copy from the GPU"))?;
        Ok(words)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: it came from `malloc_sync`, and the driver waits for kernels that use it.
            let _ = unsafe { result::free_sync(self.address) };
        }
    }
}
