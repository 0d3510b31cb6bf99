//! Benchmarks a fleet.

mod cli;
mod engine;
pub mod hostlist;
mod layout;
pub mod plan;
pub mod schedule;
pub mod server;
pub mod store;
#[cfg(test)]
mod testing;
pub mod view;

pub use cli::main;
