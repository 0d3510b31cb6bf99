//! Collectives among a group of GPUs through NCCL, timed as nccl-tests times them.

mod binding;
mod deadline;
mod environment;
mod job;
mod log;
mod member;
mod pattern;
mod report;
mod route;
mod shape;
mod world;

use self::binding::Collective;
use crate::contract::{Benchmark, Parameter, Role, Scope, Setup, Survey};

pub(crate) static BENCHMARKS: &[&Benchmark] = &[
    &ALL_REDUCE,
    &ALL_GATHER,
    &REDUCE_SCATTER,
    &BROADCAST,
    &ALL_TO_ALL,
];

static SETUP: Setup = Setup {
    name: "nccl",
    scope: Scope::Group,
    on_gpu: true,
    holds_host: false,
    holds_network: false,
    typical_setup_ms: 4000,
    typical_cell_ms: 250,
    hooks: Some(&environment::HOOKS),
    check,
    run: job::run,
};

const COLLECTIVE: Benchmark = Benchmark {
    headline: "bus bandwidth, from the members' mean time",
    parameters: &[
        // Even the largest group can share out the smallest default.
        Parameter::size(
            4..=1 << 36,
            &["1048576", "16777216", "134217728", "1073741824"],
        )
        .help("The size of each GPU's larger buffer, as nccl-tests defines it"),
        Parameter::choice("group", &["node", "rail", "leaf", "fleet"], &["fleet"])
            .help("Which GPUs take part together: those of a node, a rail, a leaf switch, or all")
            .role(Role::Group)
            .in_setup(),
        Parameter::count("iterations", 1..=10_000, &["20"])
            .help("How many calls are timed, back to back"),
        Parameter::count("warmup", 1..=10_000, &["1"]).help(
            "How many warm-up calls to make. One more comes first, to set up the connections",
        ),
    ],
    rails_add_up: true,
    ..Benchmark::bandwidth(&SETUP)
};

static ALL_REDUCE: Benchmark = Benchmark {
    name: "nccl.all-reduce",
    summary: "Bus bandwidth of an all-reduce: every GPU gets the sum of all buffers",
    ..COLLECTIVE
};

static ALL_GATHER: Benchmark = Benchmark {
    name: "nccl.all-gather",
    summary: "Bus bandwidth of an all-gather: every GPU gets the data of all the others",
    ..COLLECTIVE
};

static REDUCE_SCATTER: Benchmark = Benchmark {
    name: "nccl.reduce-scatter",
    summary: "Bus bandwidth of a reduce-scatter: each GPU gets one part of the sum of all buffers",
    ..COLLECTIVE
};

static BROADCAST: Benchmark = Benchmark {
    name: "nccl.broadcast",
    summary: "Bus bandwidth of a broadcast: every GPU gets the first GPU's buffer",
    ..COLLECTIVE
};

static ALL_TO_ALL: Benchmark = Benchmark {
    name: "nccl.all-to-all",
    summary: "Bus bandwidth of an all-to-all: every GPU sends different data to each of the others",
    // Nearly all of a member's data leaves through its own NIC.
    rails_add_up: false,
    ..COLLECTIVE
};

fn collective(benchmark: &Benchmark) -> Collective {
    match benchmark.name {
        name if name == ALL_GATHER.name => Collective::AllGather,
        name if name == REDUCE_SCATTER.name => Collective::ReduceScatter,
        name if name == BROADCAST.name => Collective::Broadcast,
        name if name == ALL_TO_ALL.name => Collective::AllToAll,
        _ => Collective::AllReduce,
    }
}

fn check(survey: &Survey) -> Result<(), String> {
    survey.require_gpu()?;
    survey.why_no_nccl.clone().map_or(Ok(()), Err)
}
