//! NVSHMEM's host library. Any call may block for ever or end the process.

#![allow(unsafe_code)]

use std::{
    ffi::{c_int, c_uint, c_void},
    path::Path,
    ptr::NonNull,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::{
    contract::Stop,
    platform::{
        compiler::Cubin,
        cuda::{self, Buffer, Gpu, Module},
        dynamic::{Library, functions},
    },
};

const ID_BYTES: usize = 128;
const INIT_WITH_UNIQUE_ID: c_uint = 8;
const STATUS_INITIALIZED: c_int = 2;
const LOG_NONE: c_int = 0;

/// NVSHMEM's structures open with their version, 1, above their size.
const fn tag(bytes: u32) -> u32 {
    1 << 16 | bytes
}

/// `nvshmemx_uniqueid_t`.
#[repr(C, align(8))]
struct Id([u8; ID_BYTES]);

/// `nvshmemx_init_attr_t`.
#[repr(C, align(8))]
struct Attributes([u32; 36]);

impl Attributes {
    fn blank() -> Self {
        let mut words = [0; 36];
        // The structure itself, its `args`, and their `uid_args`.
        (words[0], words[4], words[6]) = (tag(144), tag(128), tag(24));
        Self(words)
    }
}

functions! {
    struct Api {
        fn nvshmemx_get_uniqueid(*mut Id) -> c_int;
        fn nvshmemx_set_attr_uniqueid_args(c_int, c_int, *const Id, *mut Attributes) -> c_int;
        fn nvshmemx_hostlib_init_attr(c_uint, *mut Attributes) -> c_int;
        fn nvshmemx_init_status() -> c_int;
        fn nvshmem_malloc(usize) -> *mut c_void;
        fn nvshmemx_cumodule_init(*mut c_void) -> c_int;
        fn nvshmemx_cumodule_finalize(*mut c_void) -> c_int;
        fn nvshmem_free(*mut c_void);
        fn nvshmemx_hostlib_finalize();
    }
}

/// GPU memory, which a job allocates once.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    pub heap_words: usize,
    pub scratch_words: usize,
}

impl Footprint {
    /// Enough to ask for the route.
    pub const LEAST: Self = Self {
        heap_words: 1,
        scratch_words: 2,
    };
}

/// The library, loaded but not started.
pub(super) struct Host {
    api: Api,
    log_level: Option<NonNull<c_int>>,
}

/// A running PE. Dropping it leaves NVSHMEM running, as stopping needs the others.
pub(super) struct Pe {
    host: Host,
    /// The same words on all PEs, as NVSHMEM's operations address them.
    pub heap: Buffer,
    /// For what kernels record. Allocating it for each cell would slow a pairing.
    pub scratch: Buffer,
    pub module: Module,
}

impl Host {
    pub fn load(path: &Path) -> Result<Self, Stop> {
        static USED: AtomicBool = AtomicBool::new(false);
        if USED.swap(true, Ordering::Relaxed) {
            return Err(Stop::Error(
                "NVSHMEM may crash if it starts twice in one process".into(),
            ));
        }
        let api = Api::load(path).map_err(Stop::Error)?;
        let library = Library::open(path).map_err(Stop::Error)?;
        // SAFETY: a variable's symbol is its address, and this one is an int.
        let log_level = unsafe { library.symbol("nvshmem_debug_level") }.ok();
        Ok(Self { api, log_level })
    }

    /// Starts listening for all PEs, and returns the id by which they find this one.
    pub fn listen(&self) -> Result<Vec<u8>, Stop> {
        let mut id = Id([0; ID_BYTES]);
        id.0[..4].copy_from_slice(&tag(ID_BYTES as u32).to_ne_bytes());
        // SAFETY: the id has the size that its tag states.
        succeeded("listen for its PEs", unsafe {
            (self.api.nvshmemx_get_uniqueid)(&raw mut id)
        })?;
        Ok(id.0.to_vec())
    }

    /// Starts this PE on `gpu`, together with the others.
    pub fn start(
        self,
        gpu: &Gpu,
        [rank, size]: [usize; 2],
        id: &[u8],
        cubin: &Cubin,
        footprint: Footprint,
    ) -> Result<Pe, Stop> {
        let id = id
            .try_into()
            .map_err(|_| Stop::Error("the partner's NVSHMEM id is damaged".into()))?;
        // NVSHMEM keeps the pointers.
        let id = Box::leak(Box::new(Id(id)));
        let attributes = Box::leak(Box::new(Attributes::blank()));
        let (api, rank, size) = (&self.api, rank as c_int, size as c_int);

        // SAFETY: the structures have the sizes that their tags state and live for ever, and `gpu`
        // is current. The heap is allocated only once NVSHMEM is up, and freed only with the `Pe`.
        let heap = unsafe {
            succeeded(
                "take the id",
                (api.nvshmemx_set_attr_uniqueid_args)(rank, size, id, attributes),
            )?;
            succeeded(
                "start",
                (api.nvshmemx_hostlib_init_attr)(INIT_WITH_UNIQUE_ID, attributes),
            )?;
            // Release 3.4 reports success even when setting up the GPU failed.
            if (api.nvshmemx_init_status)() < STATUS_INITIALIZED {
                return Err(could_not("set up the GPU or a transport"));
            }
            let heap_bytes = footprint.heap_words * size_of::<u64>();
            let address = (api.nvshmem_malloc)(heap_bytes);
            if address.is_null() {
                return Err(could_not("allocate symmetric memory"));
            }
            gpu.borrow(address as u64, heap_bytes)
        };
        let module = Module::load(gpu, cubin)?;
        // SAFETY: the module is loaded, and NVSHMEM is up.
        succeeded("set up the kernels", unsafe {
            (api.nvshmemx_cumodule_init)(module.handle())
        })?;
        Ok(Pe {
            host: self,
            heap,
            scratch: gpu.allocate(footprint.scratch_words * size_of::<u64>())?,
            module,
        })
    }
}

impl Pe {
    /// Turns logging off. At any other level, the proxy thread makes a system call for each
    /// operation, printed or not. Errors are printed regardless.
    pub fn stop_logging(&self) {
        if let Some(level) = self.host.log_level {
            // SAFETY: the library stays loaded, and its threads only read this aligned int.
            unsafe { level.write_volatile(LOG_NONE) };
        }
    }

    /// What the kernels see of the route to the partner: see `pairing.cu`.
    pub fn read_route(&self, gpu: &Gpu) -> Result<[u64; 2], cuda::Error> {
        let out = &self.scratch;
        // SAFETY: the kernel takes the address of two words, which every scratch buffer has.
        unsafe {
            self.module
                .kernel("read_route")?
                .launch_one_thread(out.address())
        }?;
        gpu.wait()?;
        let words = out.read_words(2)?;
        Ok([words[0], words[1]])
    }

    /// Stops this PE, together with the others.
    pub fn stop(self) {
        let api = &self.host.api;
        // SAFETY: NVSHMEM is up, and the module and the heap go with `self`.
        unsafe {
            (api.nvshmemx_cumodule_finalize)(self.module.handle());
            (api.nvshmem_free)(self.heap.address() as *mut c_void);
            (api.nvshmemx_hostlib_finalize)();
        }
    }
}

fn succeeded(action: &str, status: c_int) -> Result<(), Stop> {
    match status {
        0 => Ok(()),
        _ => Err(could_not(&format!("{action} (status {status})"))),
    }
}

fn could_not(action: &str) -> Stop {
    Stop::Error(format!("NVSHMEM could not {action}"))
}
