//! Makes a library's `exit` end a worker at once.
//!
//! CUDA's exit handlers wait for running kernels, and a kernel may be waiting for the very thread
//! that called `exit`. A handler of ours could not be sure to run first, as libraries add theirs
//! at any time. So the program defines `exit`, and the loader prefers that to the C library's.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

static SKIPS_HANDLERS: AtomicBool = AtomicBool::new(false);

/// Until this is called, `exit` is the C library's.
pub fn skip_handlers() {
    SKIPS_HANDLERS.store(true, Ordering::Relaxed);
}

#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
extern "C" fn exit(status: std::ffi::c_int) -> ! {
    use std::{mem, thread, time::Duration};

    /// Flushing takes locks that another thread may hold for good.
    const FLUSH_LIMIT: Duration = Duration::from_secs(2);

    // SAFETY: `_exit` may be called at any time, and the next `exit` is the C library's.
    unsafe {
        if !SKIPS_HANDLERS.load(Ordering::Relaxed) {
            let next = libc::dlsym(libc::RTLD_NEXT, c"exit".as_ptr());
            mem::transmute::<*mut libc::c_void, extern "C" fn(libc::c_int) -> !>(next)(status)
        }
        let _ = thread::Builder::new().spawn(move || {
            thread::sleep(FLUSH_LIMIT);
            libc::_exit(status)
        });
        fleetmark_kernels::job::flush_output();
        libc::_exit(status)
    }
}
