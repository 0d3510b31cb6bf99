//! TCP between two nodes, which needs no GPU.

#[cfg(test)]
mod tests;

use crate::{
    contract::{Benchmark, Job, JobContext, Parameter, Scope, Setup, Stop},
    harness::{
        link::Link,
        traffic::{self, Parts, TIME_LIMIT, bandwidth, latency},
    },
};

pub(crate) static BENCHMARKS: &[&Benchmark] = &[&LATENCY, &BANDWIDTH];

static SETUP: Setup = Setup {
    name: "tcp",
    scope: Scope::Pair,
    on_gpu: false,
    holds_host: false,
    holds_network: true,
    typical_setup_ms: 20,
    typical_cell_ms: 40,
    hooks: None,
    check: |_| Ok(()),
    run,
};

static LATENCY: Benchmark = Benchmark {
    name: "tcp.latency",
    summary: "The round trip of a message over TCP",
    parameters: &[
        Parameter::size(1..=16 << 20, &["64"])
            .help("The size of the message, which is the same in both directions"),
        Parameter::count("iterations", 1..=10_000_000, &["500"])
            .help("How many round trips to time"),
        TIME_LIMIT,
    ],
    in_default_plan: Some(&[]),
    ..Benchmark::latency(&SETUP)
};

static BANDWIDTH: Benchmark = Benchmark {
    name: "tcp.bandwidth",
    summary: "The throughput of one TCP connection, one way",
    parameters: &[
        Parameter::size(1..=256 << 20, &["16777216"]).help(
            "The size of one transfer. Smaller ones are sent if the link is too slow for \
             the time limit",
        ),
        Parameter::count("iterations", 1..=1_000_000, &["9"]).help("How many transfers to time"),
        TIME_LIMIT,
    ],
    in_default_plan: Some(&[]),
    ..Benchmark::bandwidth(&SETUP)
};

fn run(job: &Job, context: &mut dyn JobContext) -> Result<(), Stop> {
    let mut link = Link::open(job, context)?;
    context.line_up()?;
    let parts = [
        Parts {
            benchmark: &LATENCY,
            measure: latency::measure,
            answer: latency::echo,
        },
        Parts {
            benchmark: &BANDWIDTH,
            measure: bandwidth::measure,
            answer: bandwidth::absorb,
        },
    ];
    traffic::run(job, context, &mut link, &parts)
}
