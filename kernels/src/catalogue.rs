//! Every benchmark there is.

use crate::{benchmark::Benchmark, cpu, gpu, nvshmem, tcp};

/// The catalogue, in the order in which a plan runs it.
pub static BENCHMARKS: &[&Benchmark] = &[
    &cpu::FREQUENCY,
    &cpu::CPE,
    &gpu::LAUNCH,
    &gpu::STREAM,
    &gpu::GEMM,
    &nvshmem::ATOMIC,
    &tcp::LATENCY,
    &tcp::BANDWIDTH,
];

/// Looks a benchmark up by its full name.
pub fn find(name: &str) -> Option<&'static Benchmark> {
    BENCHMARKS.iter().copied().find(|b| b.name == name)
}
