//! Benchmarks a fleet.

pub mod hostlist;
pub mod plan;
