//! MPI between two ranks. These benchmarks run in the rank itself, through a [`World`].
//!
//! Every build describes them; only one with the `mpi` feature can [`join`] a job.

#[cfg(feature = "mpi")]
mod atomic;
#[cfg(feature = "mpi")]
mod binding;
#[cfg(feature = "mpi")]
mod pair;
#[cfg(feature = "mpi")]
mod world;

use std::sync::atomic::AtomicBool;

use crate::{
    contract::{Benchmark, Job, JobContext, Parameter, Scope, Setup, Stop},
    harness::traffic::TIME_LIMIT,
};

/// What to do for MPI, in this build.
const ADVICE: &str = if cfg!(feature = "mpi") {
    "this runs between MPI ranks: start them with `mpirun -n N coordinator run --mpi`"
} else {
    "this build has no MPI: make one with `cargo build --release -p fleetmark-coordinator \
     --features mpi`, and start it with `mpirun -n N coordinator run --mpi`"
};

/// This process's place in an MPI job. It stays on the thread that joined, as
/// `MPI_THREAD_FUNNELED` requires, and dropping it finalizes MPI. Any method may block for ever.
pub trait World {
    fn rank(&self) -> usize;

    /// Every rank's short hostname.
    fn hosts(&self) -> &[String];

    /// Returns rank 0's `bytes`. Every rank calls it.
    fn broadcast(&self, bytes: Vec<u8>) -> Vec<u8>;

    /// Runs a job of [`is_mpi`] cells. Once `stopping` is set at either end, both give up at that
    /// end's next message, and are fit for another job.
    fn run(
        &self,
        job: &Job,
        context: &mut dyn JobContext,
        stopping: &AtomicBool,
    ) -> Result<(), Stop>;

    /// Tells the other ranks that there is no more to do. Rank 0 calls it.
    fn dismiss(&self);

    /// Looks once whether rank 0 has said so, which also lets MPI finish earlier sends.
    fn is_dismissed(&self) -> bool;
}

/// Initializes MPI, which waits for all ranks. `host` is this one's short hostname.
pub fn join(host: &str) -> Result<Box<dyn World>, String> {
    #[cfg(feature = "mpi")]
    return Ok(Box::new(world::Ranks::join(host)?));
    #[cfg(not(feature = "mpi"))]
    {
        let _ = host;
        Err(ADVICE.into())
    }
}

/// Whether the benchmark needs a [`World`].
pub fn is_mpi(benchmark: &str) -> bool {
    BENCHMARKS.iter().any(|it| it.name == benchmark)
}

/// What a rank adds to the default plan.
pub const IN_DEFAULT_PLAN: &str = "mpi.latency";

pub(crate) static BENCHMARKS: &[&Benchmark] = &[&LATENCY, &BANDWIDTH, &ATOMIC];

/// A worker process is no rank.
static SETUP: Setup = Setup {
    name: "mpi",
    scope: Scope::Pair,
    on_gpu: false,
    holds_host: false,
    holds_network: true,
    typical_setup_ms: 5,
    typical_cell_ms: 100,
    hooks: None,
    check: |_| Err(ADVICE.into()),
    run: |_, _| Err(Stop::Skipped(ADVICE.into())),
};

const fn iterations(defaults: &'static [&'static str]) -> Parameter {
    Parameter::count("iterations", 1..=10_000_000, defaults)
}

static LATENCY: Benchmark = Benchmark {
    name: IN_DEFAULT_PLAN,
    summary: "The round trip of a message between two MPI ranks",
    parameters: &[
        Parameter::size(1..=16 << 20, &["8"])
            .help("The size of the message, which is the same in both directions"),
        iterations(&["1000"]).help("How many round trips to time"),
        TIME_LIMIT,
    ],
    ..Benchmark::latency(&SETUP)
};

static BANDWIDTH: Benchmark = Benchmark {
    name: "mpi.bandwidth",
    summary: "The throughput of a large message between two MPI ranks, one way",
    parameters: &[
        Parameter::size(1..=256 << 20, &["16777216"]).help(
            "The size of one message. Smaller ones are sent if the link is too slow for \
                the time limit",
        ),
        iterations(&["15"]).help("How many messages to time"),
        TIME_LIMIT,
    ],
    ..Benchmark::bandwidth(&SETUP)
};

static ATOMIC: Benchmark = Benchmark {
    name: "mpi.atomic",
    summary: "The round trip of a one-sided fetch-and-add on another MPI rank's memory",
    parameters: &[
        iterations(&["1000"]).help("How many operations to time"),
        TIME_LIMIT,
    ],
    ..Benchmark::latency(&SETUP)
};
