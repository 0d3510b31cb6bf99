//! What each of the two programs needs around its work: the log, standard output, man pages and
//! messages to systemd.
#![doc(hidden)]

pub mod log;
pub mod manual;
pub mod service;
mod stdio;

use std::time::UNIX_EPOCH;

pub use self::stdio::{Format, Output, say};

/// The present time, as a run records it.
pub fn unix_ms() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Raises the soft limit on open files, usually 1,024, as far as it goes. Returns the limit.
pub fn raise_open_file_limit() -> Option<u64> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: maximum,
        maximum,
    };
    setrlimit(Resource::Nofile, raised).map_or(current, |()| maximum)
}
