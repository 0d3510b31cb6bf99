//! Benchmarks a fleet.

mod cli;
mod diagnosis;
mod engine;
mod layout;
mod report;
mod schedule;
mod server;
#[cfg(target_os = "linux")]
mod simulated;
mod store;
#[cfg(test)]
mod testing;
mod view;

pub use cli::main;
use fleetmark_common::{hostlist, plan};
