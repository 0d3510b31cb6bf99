//! CUPTI's record of what ran on the GPUs. A process has one subscription, which listeners share.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_int, c_void},
    mem::MaybeUninit,
    path::Path,
    ptr,
    sync::{Arc, Mutex, OnceLock},
};

use cudarc::{
    cupti::sys::{self, CUpti_ActivityKind as Kind, CUpti_SubscriberHandle as Subscriber},
    driver::{CudaContext, sys::CUcontext},
};

use super::lock;
use crate::platform::{dynamic::functions, installs::find_cupti, inventory::Driver};

/// `CUptiResult`. A newer CUPTI has values that cudarc's enum may not hold.
type Status = c_int;

functions! {
    struct Api {
        fn cuptiSubscribe(*mut Subscriber, sys::CUpti_CallbackFunc, *mut c_void) -> Status;
        fn cuptiUnsubscribe(Subscriber) -> Status;
        fn cuptiActivityRegisterCallbacks(
            sys::CUpti_BuffersCallbackRequestFunc, sys::CUpti_BuffersCallbackCompleteFunc
        ) -> Status;
        fn cuptiActivityEnable(Kind) -> Status;
        fn cuptiActivityDisable(Kind) -> Status;
        fn cuptiActivityFlushAll(u32) -> Status;
        fn cuptiActivityGetNextRecord(*mut u8, usize, *mut *const u8) -> Status;
        fn cuptiGetContextId(CUcontext, *mut u32) -> Status;
        fn cuptiGetTimestamp(*mut u64) -> Status;
    }
}

/// The other kind for kernels runs streams one after another, and adds 1.4 us to each kernel.
const KERNEL: Kind = Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
const KINDS: [Kind; 4] = [
    KERNEL,
    Kind::CUPTI_ACTIVITY_KIND_MEMCPY,
    Kind::CUPTI_ACTIVITY_KIND_MEMSET,
    // Between GPUs.
    Kind::CUPTI_ACTIVITY_KIND_MEMCPY2,
];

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

    /// What activities call this context.
    pub fn context_of(&self, context: &CudaContext) -> Result<u32, String> {
        let mut id = 0;
        // SAFETY: the context is live, and `id` outlives the call.
        check(unsafe { (self.api.cuptiGetContextId)(context.cu_ctx(), &raw mut id) })?;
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

fn api(cuda_home: Option<&Path>) -> Result<&'static Api, String> {
    if let Some(api) = API.get() {
        return Ok(api);
    }
    let api = Api::load(&find_cupti(cuda_home, Driver::load()?.major_version())?)?;
    Ok(API.get_or_init(|| api))
}

impl Api {
    /// Subscribing is how CUPTI's clients find out that another one has it.
    fn subscribe(&self) -> Result<Subscriber, String> {
        extern "C" fn ignore(
            _: *mut c_void,
            _: sys::CUpti_CallbackDomain,
            _: u32,
            _: *const c_void,
        ) {
        }
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` outlives the call, and the callback touches nothing.
        check(unsafe { (self.cuptiSubscribe)(&raw mut handle, Some(ignore), ptr::null_mut()) })?;
        Ok(handle)
    }

    fn enable(&self) -> Result<(), String> {
        // SAFETY: the callbacks have the header's types, and live as long as the process.
        unsafe {
            check((self.cuptiActivityRegisterCallbacks)(
                Some(lend_buffer),
                Some(read_buffer),
            ))?;
            KINDS
                .into_iter()
                .try_for_each(|kind| check((self.cuptiActivityEnable)(kind)))
        }
    }

    fn leave(&self, subscriber: usize) {
        let forced = sys::CUpti_ActivityFlag::CUPTI_ACTIVITY_FLAG_FLUSH_FORCED;
        // SAFETY: the handle came from `subscribe`, and is not used again.
        unsafe {
            for kind in KINDS {
                (self.cuptiActivityDisable)(kind);
            }
            (self.cuptiActivityFlushAll)(forced as u32);
            (self.cuptiUnsubscribe)(subscriber as Subscriber);
        }
    }
}

/// Turns a `CUptiResult` into a reason.
pub(crate) fn check(status: Status) -> Result<(), String> {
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

unsafe extern "C" fn read_buffer(_: CUcontext, _: u32, buffer: *mut u8, _: usize, used: usize) {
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
/// `record` must point to a whole, aligned activity record, whose name outlives the result.
unsafe fn parse<'a>(record: *const u8) -> Option<Activity<'a>> {
    // SAFETY: every record starts with its kind. Records grow at their ends, so the fields that are
    // read keep their places from CUDA 12.0 to 13.5. Fills and all copies share those of theirs.
    unsafe {
        let kind = *record.cast::<u32>();
        if kind == KERNEL as u32 {
            let kernel = record.cast::<sys::CUpti_ActivityKernel9>();
            let name = ptr::NonNull::new((*kernel).name.cast_mut());
            let name = name.and_then(|name| CStr::from_ptr(name.as_ptr()).to_str().ok());
            let grid = [(*kernel).gridX, (*kernel).gridY, (*kernel).gridZ];
            let grid = grid.map(|extent| u64::from(extent.cast_unsigned()));
            return Some(Activity {
                kernel: Some(name.unwrap_or("unnamed")),
                context: (*kernel).contextId,
                stream: (*kernel).streamId,
                blocks: grid.into_iter().fold(1, u64::saturating_mul),
                start: (*kernel).start,
                end: (*kernel).end,
            });
        }
        let transfer = record.cast::<sys::CUpti_ActivityMemcpy5>();
        KINDS.iter().any(|&it| it as u32 == kind).then(|| Activity {
            kernel: None,
            context: (*transfer).contextId,
            stream: (*transfer).streamId,
            blocks: 0,
            start: (*transfer).start,
            end: (*transfer).end,
        })
    }
}

/// Subscribes as another tool would, for the rest of the process.
#[cfg(test)]
pub(crate) fn take_as_another_tool() {
    api(None).unwrap().subscribe().unwrap();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records as CUPTI's headers lay them out, in which each 32-bit word holds its own offset.
    #[test]
    fn records_are_read_at_the_offsets_of_cuptis_headers() {
        let read = |kind: u64| {
            let mut words = Vec::from_iter((0..32).map(|at| ((8 * at + 4) << 32) | (8 * at)));
            (words[0], words[13]) = (kind, c"saxpy".as_ptr().expose_provenance() as u64);
            // SAFETY: the words are aligned, are longer than any of these records, and name a literal.
            let it = unsafe { parse(words.as_ptr().cast()) }?;
            let times = [it.start as u32, it.end as u32];
            Some((it.kernel, times, it.context, it.stream, it.blocks))
        };
        assert_eq!(
            read(10),
            Some((Some("saxpy"), [16, 24], 44, 48, 52 * 56 * 60))
        );
        for transfer in [1, 2, 22] {
            assert_eq!(read(transfer), Some((None, [16, 24], 36, 40, 0)));
        }
        assert_eq!(read(3), None);
    }
}
