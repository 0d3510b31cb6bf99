//! Benchmarks a fleet.
// What only `run` uses is idle where there are no agents to start.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod analysis;
mod cli;
#[cfg(all(any(test, fuzzing), target_os = "linux"))]
pub mod fuzz;
mod output;
mod scheduling;
mod server;
#[cfg(target_os = "linux")]
mod simulated;
mod storage;
#[cfg(any(test, fuzzing))]
mod testing;

pub use cli::main;
