//! Benchmarks a fleet.

pub mod hostlist;
pub mod plan;
pub mod view;
