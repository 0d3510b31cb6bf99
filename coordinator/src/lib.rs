//! Benchmarks a fleet.
