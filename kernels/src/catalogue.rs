//! Every benchmark there is.

use crate::{benchmark::Benchmark, cpu, gpu, memory, mpi, nvshmem, tcp};

/// The catalogue, in the order in which a plan runs it.
pub static BENCHMARKS: &[&Benchmark] = &[
    &cpu::FREQUENCY,
    &cpu::CPE,
    &gpu::LAUNCH,
    &gpu::STREAM,
    &gpu::GEMM,
    &gpu::KERNEL,
    &memory::ALLOC,
    &memory::FREE,
    &memory::H2H,
    &memory::H2D,
    &memory::D2H,
    &memory::D2H_ALLOC,
    &memory::H2D_TWO_WAY,
    &memory::D2H_TWO_WAY,
    &memory::H2D_KERNEL,
    &memory::D2H_KERNEL,
    &memory::LATENCY,
    &memory::D2D,
    &memory::P2P,
    &nvshmem::ATOMIC,
    &nvshmem::PUT,
    &nvshmem::GET,
    &nvshmem::PINGPONG,
    &tcp::LATENCY,
    &tcp::BANDWIDTH,
    // Last, since a call that hangs cannot be stopped.
    &mpi::LATENCY,
    &mpi::BANDWIDTH,
    &mpi::ATOMIC,
];

/// Looks a benchmark up by its full name.
pub fn find(name: &str) -> Option<&'static Benchmark> {
    BENCHMARKS.iter().copied().find(|b| b.name == name)
}
