//! What benchmarks measure with: timers, the profiler, and traffic between workers.

mod channel;
pub mod link;
pub mod profiler;
pub mod timing;
pub mod traffic;

pub use self::channel::Channel;
