//! Leaving an MPI job that cannot be finalized.
#![allow(unsafe_code)]

use std::ffi::c_int;

// SAFETY: this is its signature in POSIX, and it takes any value.
unsafe extern "C" {
    safe fn _exit(status: c_int) -> !;
}

/// A launcher aborts the job when a rank exits without finalizing. `MPI_Abort` may be called only
/// by the thread that hangs, and `exit` would tear the library down under that thread.
pub fn abort(status: u8) -> ! {
    _exit(status.into())
}
