//! Compiled kernels on a GPU.

use std::{
    ffi::{CString, c_void},
    ptr,
    sync::Arc,
};

use cudarc::driver::{CudaStream, result, sys};

use super::{Error, Gpu, buffer::Buffer, enter, failed_to, trace::around_launch};
use crate::platform::{compiler::Cubin, cupti, inventory::Driver};

/// Kernels that are loaded on one GPU.
pub struct Module {
    stream: Arc<CudaStream>,
    handle: sys::CUmodule,
}

// SAFETY: the driver's handles may be used from any thread, and each call selects its context.
unsafe impl Send for Module {}

/// One kernel of a [`Module`].
pub struct Kernel<'a> {
    module: &'a Module,
    name: String,
    handle: sys::CUfunction,
}

/// How many threads a launch has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
}

impl Shape {
    /// A row of blocks, each a row of threads.
    pub fn linear(blocks: u32, threads: u32) -> Self {
        Self {
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            shared_bytes: 0,
        }
    }
}

/// What a kernel can be given: a number, or a [`Buffer`] for a pointer.
pub trait Argument {
    /// Where the parameter's bytes are.
    fn bytes(&self) -> *const c_void;
}

macro_rules! arguments {
    ($($number:ty),*) => {$(
        impl Argument for $number {
            fn bytes(&self) -> *const c_void {
                ptr::from_ref(self).cast()
            }
        }
    )*};
}
arguments!(i32, u32, i64, u64, f32, f64);

impl Argument for Buffer {
    fn bytes(&self) -> *const c_void {
        self.address.bytes()
    }
}

impl Module {
    /// Has the driver compile PTX for this GPU.
    pub fn from_ptx(gpu: &Gpu, ptx: &str) -> Result<Self, Error> {
        let ptx = c_text("the PTX", ptx)?;
        // SAFETY: the text ends with a zero.
        unsafe { Self::from_image(gpu, ptx.as_bytes_with_nul()) }
    }

    pub(crate) fn load(gpu: &Gpu, cubin: &Cubin) -> Result<Self, Error> {
        // SAFETY: a `Cubin` is a whole image, as the linker wrote it.
        unsafe { Self::from_image(gpu, cubin.bytes()) }
    }

    /// # Safety
    /// The image must be whole: the driver is not told its length.
    unsafe fn from_image(gpu: &Gpu, image: &[u8]) -> Result<Self, Error> {
        enter(&gpu.context)?;
        // SAFETY: the caller vouches for the image.
        let handle = unsafe { result::module::load_data(image.as_ptr().cast()) }
            .map_err(failed_to("load the kernels"))?;
        Ok(Self {
            stream: gpu.stream.clone(),
            handle,
        })
    }

    /// The `CUmodule`, for libraries that keep state in it.
    pub(crate) fn handle(&self) -> *mut c_void {
        self.handle.cast()
    }

    /// Finds a kernel by its symbol, which for `extern "C"` is its name.
    pub fn kernel(&self, name: &str) -> Result<Kernel<'_>, Error> {
        let symbol = c_text("a kernel's name", name)?;
        enter(self.stream.context())?;
        // SAFETY: the module stays loaded until `self` is dropped.
        let handle = unsafe { result::module::get_function(self.handle, symbol) }
            .map_err(failed_to("find a kernel"))?;
        Ok(Kernel {
            module: self,
            name: name.to_owned(),
            handle,
        })
    }
}

fn c_text(what: &str, text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|_| Error::Invalid(format!("{what} holds a zero byte")))
}

impl Drop for Module {
    fn drop(&mut self) {
        // After an unload, CUPTI can give a new kernel an old one's name. The module then stays
        // until its context ends.
        if cupti::is_listening() {
            return cupti::flush();
        }
        let _ = enter(self.stream.context());
        // SAFETY: no `Kernel` outlives its module.
        let _ = unsafe { result::module::unload(self.handle) };
    }
}

impl Kernel<'_> {
    /// Queues a launch on the GPU's stream.
    ///
    /// # Safety
    /// The arguments must be as many as the kernel's parameters and of their types, and the
    /// addresses among them must be good for all that the kernel does with them.
    pub unsafe fn launch(&self, shape: Shape, arguments: &[&dyn Argument]) -> Result<(), Error> {
        let mut arguments: Vec<_> = arguments.iter().map(|it| it.bytes().cast_mut()).collect();
        let (grid, block) = (shape.grid.into(), shape.block.into());
        let (shared, stream) = (shape.shared_bytes, self.module.stream.cu_stream());
        enter(self.module.stream.context())?;
        around_launch(&self.module.stream, &self.name, || {
            // SAFETY: the caller vouches for the arguments, which the driver copies at once.
            unsafe {
                result::launch_kernel(self.handle, grid, block, shared, stream, &mut arguments)
            }
            .map_err(failed_to("launch a kernel"))
        })
    }

    /// Queues a cooperative launch of one thread.
    ///
    /// # Safety
    /// The kernel must take one parameter with the layout of `T`, and the addresses in it must be
    /// good for all that the kernel does with them.
    pub(crate) unsafe fn launch_one_thread<T: Copy>(&self, argument: T) -> Result<(), Error> {
        // SAFETY: the caller vouches for the argument.
        unsafe { self.launch_together(1, 1, argument) }
    }

    /// Queues a cooperative launch: its blocks all run at once, so they may wait for each other.
    ///
    /// # Safety
    /// As for [`launch_one_thread`](Self::launch_one_thread).
    pub(crate) unsafe fn launch_together<T: Copy>(
        &self,
        blocks: u32,
        threads: u32,
        mut argument: T,
    ) -> Result<(), Error> {
        let arguments = &mut [ptr::from_mut(&mut argument).cast()];
        let (grid, block) = ((blocks, 1, 1), (threads, 1, 1));
        let stream = self.module.stream.cu_stream();
        around_launch(&self.module.stream, &self.name, || {
            // SAFETY: the caller vouches for the argument, which the driver copies at once.
            unsafe {
                result::launch_cooperative_kernel(self.handle, grid, block, 0, stream, arguments)
            }
            .map_err(failed_to("launch a kernel"))
        })
    }

    /// The most threads in a block, for the registers that the kernel uses.
    pub(crate) fn most_threads(&self) -> Result<usize, Error> {
        let which = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
        let mut threads = 0;
        // SAFETY: the kernel's module is loaded, and the number outlives the call.
        unsafe { sys::cuFuncGetAttribute(&raw mut threads, which, self.handle) }
            .result()
            .map_err(failed_to("describe a kernel"))?;
        Ok(threads.unsigned_abs() as usize)
    }

    /// The size of each parameter, if the driver is new enough to tell.
    pub(crate) fn parameter_sizes(&self) -> Option<Vec<usize>> {
        Driver::load().ok().filter(|it| it.is_at_least(12, 4))?;
        let size_at = |index| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the driver has this call, and both numbers outlive it.
            unsafe { sys::cuFuncGetParamInfo(self.handle, index, &raw mut offset, &raw mut size) }
                .result()
                .ok()
                .map(|()| size)
        };
        Some((0..).map_while(size_at).collect())
    }

    /// Lets launches have this much dynamic shared memory, which above 48 KiB must be asked for.
    pub(crate) fn allow_shared_bytes(&self, bytes: u32) -> Result<(), Error> {
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the kernel's module is loaded.
        unsafe { result::function::set_function_attribute(self.handle, limit, bytes.cast_signed()) }
            .map_err(failed_to("give the kernel that much shared memory"))
    }
}
