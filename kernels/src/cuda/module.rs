//! Compiled kernels on a GPU.

use std::{
    ffi::{CStr, c_void},
    ptr,
    sync::Arc,
};

use cudarc::driver::{CudaStream, result, sys};

use super::{Error, Gpu, failed_to};
use crate::compiler::Cubin;

pub(crate) struct Module {
    stream: Arc<CudaStream>,
    handle: sys::CUmodule,
}

pub(crate) struct Kernel<'a> {
    module: &'a Module,
    handle: sys::CUfunction,
}

impl Module {
    pub fn load(gpu: &Gpu, cubin: &Cubin) -> Result<Self, Error> {
        // SAFETY: a `Cubin` is a whole image, as the linker wrote it.
        let handle = unsafe { result::module::load_data(cubin.bytes().as_ptr().cast()) }
            .map_err(failed_to("load the kernels"))?;
        Ok(Self {
            stream: gpu.stream.clone(),
            handle,
        })
    }

    /// The `CUmodule`, for libraries that keep state in it.
    pub fn handle(&self) -> *mut c_void {
        self.handle.cast()
    }

    pub fn kernel(&self, name: &CStr) -> Result<Kernel<'_>, Error> {
        // SAFETY: the module stays loaded until `self` is dropped.
        let handle = unsafe { result::module::get_function(self.handle, name.to_owned()) }
            .map_err(failed_to("find a kernel"))?;
        Ok(Kernel {
            module: self,
            handle,
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: no `Kernel` outlives its module.
        let _ = unsafe { result::module::unload(self.handle) };
    }
}

impl Kernel<'_> {
    /// Queues a cooperative launch of one thread.
    ///
    /// # Safety
    /// The kernel must take one parameter with the layout of `T`, and the addresses in it must be
    /// good for all that the kernel does with them.
    pub unsafe fn launch_one_thread<T: Copy>(&self, mut argument: T) -> Result<(), Error> {
        let arguments = &mut [ptr::from_mut(&mut argument).cast()];
        let (one, stream) = ((1, 1, 1), self.module.stream.cu_stream());
        // SAFETY: the caller vouches for the argument, which the driver copies before it returns.
        unsafe { result::launch_cooperative_kernel(self.handle, one, one, 0, stream, arguments) }
            .map_err(failed_to("launch a kernel"))
    }
}
