//! Runs benchmarks on one node for a coordinator.
