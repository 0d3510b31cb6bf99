//! Leaving an MPI job that cannot be finalized.
#![allow(unsafe_code)]

/// A launcher aborts the job when a rank exits without finalizing. `MPI_Abort` may be called only
/// by the thread that hangs, and `exit` would tear the library down under that thread.
pub fn abort(status: u8) -> ! {
    // SAFETY: it may be called at any time, with any value.
    unsafe { libc::_exit(status.into()) }
}
