//! Benchmarks a fleet.

mod cli;
mod engine;
mod hostlist;
mod layout;
mod plan;
mod schedule;
mod server;
mod store;
#[cfg(test)]
mod testing;
mod view;

pub use cli::main;
