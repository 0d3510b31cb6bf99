//! Benchmarks a fleet.
// What only `run` uses is idle where there are no agents to start.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod cli;
mod compare;
mod diagnosis;
mod engine;
mod estimate;
mod export;
#[cfg(all(any(test, fuzzing), target_os = "linux"))]
pub mod fuzz;
mod layout;
mod report;
mod schedule;
mod server;
#[cfg(target_os = "linux")]
mod simulated;
mod store;
#[cfg(any(test, fuzzing))]
mod testing;
mod topology;
mod view;

pub use cli::main;
use fleetmark_common::{hostlist, plan};
