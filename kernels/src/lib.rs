//! Everything in Fleetmark that measures, as a synchronous library.
//!
//! Nothing of NVIDIA's is needed to build it: the driver and libraries load at run time.
//!
//! Items that are hidden from this documentation serve the agent, and may change in any release.

#[doc(hidden)]
pub mod benchmark;
#[doc(hidden)]
pub mod catalogue;
#[doc(hidden)]
pub mod checks;
mod compiler;
pub mod cpu;
pub mod cuda;
mod cupti;
mod dynamic;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod gpu;
pub mod health;
mod installs;
#[doc(hidden)]
pub mod inventory;
#[doc(hidden)]
pub mod job;
mod link;
pub mod measurement;
pub mod memory;
#[doc(hidden)]
pub mod mpi;
mod nvshmem;
mod parameters;
pub mod profiler;
pub mod stats;
mod tcp;
#[cfg(test)]
mod test_crew;
pub mod timing;
mod traffic;
