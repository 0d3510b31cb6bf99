//! CUPTI's record of what ran on the GPUs. A process has one subscription, which listeners share.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    mem::MaybeUninit,
    path::Path,
    ptr,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use crate::{cuda::Gpu, dynamic::functions, installs::find_cupti, inventory::Driver};

type Handle = *mut c_void;
type Callback = extern "C" fn(Handle, c_int, u32, *const c_void);
type Requested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type Completed = unsafe extern "C" fn(Handle, u32, *mut u8, usize, usize);

functions! {
    struct Api {
        fn cuptiSubscribe(*mut Handle, Callback, Handle) -> c_int;
        fn cuptiUnsubscribe(Handle) -> c_int;
        fn cuptiActivityRegisterCallbacks(Requested, Completed) -> c_int;
        fn cuptiActivityEnable(u32) -> c_int;
        fn cuptiActivityDisable(u32) -> c_int;
        fn cuptiActivityFlushAll(u32) -> c_int;
        fn cuptiActivityGetNextRecord(*mut u8, usize, *mut *const u8) -> c_int;
        fn cuptiGetContextId(Handle, *mut u32) -> c_int;
        fn cuptiGetTimestamp(*mut u64) -> c_int;
    }
}

/// `CUpti_ActivityKind`: `CONCURRENT_KERNEL`, then `MEMCPY`, `MEMSET` and `MEMCPY2` (between GPUs).
/// The other kind for kernels runs streams one after another, and adds 1.4 us to each kernel.
const KERNEL: u32 = 10;
const KINDS: [u32; 4] = [KERNEL, 1, 2, 22];

// Records grow at their ends. These offsets hold from CUDA 12.0 (`CUpti_ActivityKernel9`) to 13.5
// (`Kernel13`), and for the copies and fills of the same releases.
const START: usize = 16;
const END: usize = 24;
const TRANSFER_CONTEXT: usize = 36;
const TRANSFER_STREAM: usize = 40;
const KERNEL_CONTEXT: usize = 44;
const KERNEL_STREAM: usize = 48;
const KERNEL_GRID: [usize; 3] = [52, 56, 60];
const KERNEL_NAME: usize = 104;

/// Words, since records must be aligned to 8 bytes.
const BUFFER_WORDS: usize = 32 << 10;

/// One kernel, copy or fill. Times are nanoseconds, and 0 where CUPTI could not take them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Activity<'a> {
    /// The symbol, if it is a kernel.
    pub kernel: Option<&'a str>,
    pub context: u32,
    pub stream: u32,
    /// The size of a kernel's grid, and 0 for the rest.
    pub blocks: u64,
    pub start: u64,
    pub end: u64,
}

type Sink = Arc<dyn Fn(Activity) + Send + Sync>;

static API: OnceLock<Api> = OnceLock::new();
/// Our subscriber's handle. Its lock is held while listeners come and go.
static SUBSCRIBER: Mutex<usize> = Mutex::new(0);
/// Never locked across a call to CUPTI, whose callbacks lock it.
static SINKS: Mutex<Vec<Sink>> = Mutex::new(Vec::new());

/// Passes every activity to a sink, on any thread, until it is dropped.
pub(crate) struct Listener {
    api: &'static Api,
    sink: Sink,
}

impl Listener {
    pub fn start(
        cuda_home: Option<&Path>,
        sink: impl Fn(Activity) + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let mut subscriber = lock(&SUBSCRIBER);
        let api = api(cuda_home)?;
        if lock(&SINKS).is_empty() {
            *subscriber = api.subscribe()? as usize;
            api.enable().inspect_err(|_| api.leave(*subscriber))?;
        } else {
            // What has already run is not this listener's.
            flush();
        }
        let sink: Sink = Arc::new(sink);
        lock(&SINKS).push(sink.clone());
        Ok(Self { api, sink })
    }

    /// What activities call this GPU's context.
    pub fn context_of(&self, gpu: &Gpu) -> Result<u32, String> {
        let mut id = 0;
        // SAFETY: the context is live, and `id` outlives the call.
        check(unsafe { (self.api.cuptiGetContextId)(gpu.context.cu_ctx().cast(), &raw mut id) })?;
        Ok(id)
    }

    /// The time on the activities' clock.
    pub fn now(&self) -> Result<u64, String> {
        let mut now = 0;
        // SAFETY: `now` outlives the call.
        check(unsafe { (self.api.cuptiGetTimestamp)(&raw mut now) })?;
        Ok(now)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let subscriber = lock(&SUBSCRIBER);
        lock(&SINKS).retain(|sink| !Arc::ptr_eq(sink, &self.sink));
        if lock(&SINKS).is_empty() {
            self.api.leave(*subscriber);
        }
    }
}

/// Hands the listeners, if there are any, what has ended. It does not wait for the GPU.
pub(crate) fn flush() {
    if let Some(api) = API.get().filter(|_| is_listening()) {
        // SAFETY: it takes no pointer.
        unsafe { (api.cuptiActivityFlushAll)(0) };
    }
}

pub(crate) fn is_listening() -> bool {
    !lock(&SINKS).is_empty()
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn api(cuda_home: Option<&Path>) -> Result<&'static Api, String> {
    if let Some(api) = API.get() {
        return Ok(api);
    }
    let api = Api::load(&find_cupti(cuda_home, Driver::load()?.major_version())?)?;
    Ok(API.get_or_init(|| api))
}

impl Api {
    /// Subscribing is how CUPTI's clients find out that another one has it.
    fn subscribe(&self) -> Result<Handle, String> {
        extern "C" fn ignore(_: Handle, _: c_int, _: u32, _: *const c_void) {}
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` outlives the call, and the callback touches nothing.
        check(unsafe { (self.cuptiSubscribe)(&raw mut handle, ignore, ptr::null_mut()) })?;
        Ok(handle)
    }

    fn enable(&self) -> Result<(), String> {
        // SAFETY: the callbacks have the header's types, and live as long as the process.
        unsafe {
            check((self.cuptiActivityRegisterCallbacks)(
                lend_buffer,
                read_buffer,
            ))?;
            KINDS
                .into_iter()
                .try_for_each(|kind| check((self.cuptiActivityEnable)(kind)))
        }
    }

    fn leave(&self, subscriber: usize) {
        const FORCED: u32 = 1;
        // SAFETY: the handle came from `subscribe`, and is not used again.
        unsafe {
            for kind in KINDS {
                (self.cuptiActivityDisable)(kind);
            }
            (self.cuptiActivityFlushAll)(FORCED);
            (self.cuptiUnsubscribe)(subscriber as Handle);
        }
    }
}

/// Turns a `CUptiResult` into a reason.
pub(crate) fn check(status: c_int) -> Result<(), String> {
    let cause = match status {
        0 => return Ok(()),
        12 | 39 => "is taken by another tool, such as Nsight or a framework's profiler",
        35 | 40 => "is forbidden to this user (see NVreg_RestrictProfilingToAdminUsers)",
        33 | 41 | 45 => "does not work on a virtual or confidential GPU",
        _ => "failed; it may be older than this GPU, or newer than the driver",
    };
    Err(format!("CUPTI {cause} (its error {status})"))
}

unsafe extern "C" fn lend_buffer(buffer: *mut *mut u8, size: *mut usize, records: *mut usize) {
    let words = Box::<[u64]>::new_uninit_slice(BUFFER_WORDS);
    // SAFETY: CUPTI passes three live pointers, and gives the buffer back to `read_buffer`.
    unsafe {
        *size = size_of_val(&*words);
        *records = 0;
        *buffer = Box::into_raw(words).cast();
    }
}

unsafe extern "C" fn read_buffer(_: Handle, _: u32, buffer: *mut u8, _: usize, used: usize) {
    let Some(api) = API.get().filter(|_| !buffer.is_null()) else {
        return;
    };
    let sinks = lock(&SINKS).clone();
    let mut record = ptr::null();
    // SAFETY: the buffer is one that `lend_buffer` lent, and CUPTI points only at whole records.
    unsafe {
        while (api.cuptiActivityGetNextRecord)(buffer, used, &raw mut record) == 0 {
            if let Some(activity) = parse(record) {
                sinks.iter().for_each(|sink| sink(activity));
            }
        }
        let words = buffer.cast::<MaybeUninit<u64>>();
        drop(Box::from_raw(ptr::slice_from_raw_parts_mut(
            words,
            BUFFER_WORDS,
        )));
    }
}

/// # Safety
/// `record` must point to a whole activity record, whose name outlives the result.
unsafe fn parse<'a>(record: *const u8) -> Option<Activity<'a>> {
    // SAFETY: every record starts with its kind, and these kinds have fields at these offsets.
    unsafe {
        let word = |offset| record.add(offset).cast::<u32>().read_unaligned();
        let time = |offset| record.add(offset).cast::<u64>().read_unaligned();
        let (kernel, blocks, context, stream) = match word(0) {
            KERNEL => {
                let name = record
                    .add(KERNEL_NAME)
                    .cast::<*const c_char>()
                    .read_unaligned();
                let name = name
                    .as_ref()
                    .and_then(|_| CStr::from_ptr(name).to_str().ok());
                let name = name.unwrap_or("unnamed");
                let grid = KERNEL_GRID.map(|offset| u64::from(word(offset)));
                let blocks = grid.into_iter().fold(1, u64::saturating_mul);
                (Some(name), blocks, KERNEL_CONTEXT, KERNEL_STREAM)
            }
            kind if KINDS.contains(&kind) => (None, 0, TRANSFER_CONTEXT, TRANSFER_STREAM),
            _ => return None,
        };
        Some(Activity {
            kernel,
            context: word(context),
            stream: word(stream),
            blocks,
            start: time(START),
            end: time(END),
        })
    }
}

/// Subscribes as another tool would, for the rest of the process.
#[cfg(test)]
pub(crate) fn take_as_another_tool() {
    api(None).unwrap().subscribe().unwrap();
}
