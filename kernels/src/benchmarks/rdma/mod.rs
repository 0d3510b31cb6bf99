//! RDMA verbs between two NICs, which needs neither NVSHMEM nor a GPU.

mod bandwidth;
mod connection;
mod round_trip;

use self::connection::Connection;
use crate::{
    contract::{Benchmark, Bottleneck, Hardware, Job, JobContext, Parameter, Scope, Setup, Stop},
    harness::traffic::{self, Parts, TIME_LIMIT},
    platform::{
        events::{PortEvents, Watch},
        inventory::{Root, ports},
    },
};

pub(crate) static BENCHMARKS: &[&Benchmark] = &[&WRITE, &READ, &LATENCY, &ATOMIC];

static SETUP: Setup = Setup {
    name: "rdma",
    scope: Scope::Pair,
    on_gpu: true,
    holds_host: false,
    holds_network: false,
    typical_setup_ms: 100,
    typical_cell_ms: 100,
    hooks: None,
    check: |survey| survey.why_no_rdma.clone().map_or(Ok(()), Err),
    run,
};

/// Apart, so that a NIC without atomics skips only these cells.
static ATOMIC_SETUP: Setup = Setup {
    name: "rdma-atomic",
    typical_cell_ms: 10,
    ..SETUP
};

const MEMORY: Parameter = Parameter::choice("memory", &["host", "gpu"], &["host"])
    .help("Whether both ends use host memory, or the memory of the GPU beside their NIC")
    .in_setup();
const GID_INDEX: Parameter = Parameter::text("gid_index", 4, &["auto"])
    .help("The index into each port's GID table. With auto, it is chosen as perftest chooses it")
    .in_setup();
const TRAFFIC_CLASS: Parameter = Parameter::count("traffic_class", 0..=255, &["0"])
    .help("The packets' traffic class, which selects a RoCE fabric's lossless queue")
    .in_setup();
const SERVICE_LEVEL: Parameter = Parameter::count("service_level", 0..=15, &["0"])
    .help("The packets' service level")
    .in_setup();
const LIMIT: Parameter = Parameter {
    defaults: &["100"],
    ..TIME_LIMIT
};
const ROUND_TRIPS: Parameter =
    Parameter::count("iterations", 1..=10_000_000, &["1000"]).help("How many round trips to time");

const fn between_nics(base: Benchmark) -> Benchmark {
    Benchmark {
        on_nic: true,
        without_gpu: Some(("memory", &["host"])),
        ..base
    }
}

static WRITE: Benchmark = Benchmark {
    name: "rdma.write",
    summary: "The throughput of RDMA writes from one NIC to another, with up to 128 in flight",
    parameters: &[
        Parameter::size(1..=1 << 30, &["65536", "1048576"]).help("The size of one message"),
        Parameter::count("iterations", 1..=10_000, &["9"]).help(
            "How many bursts of messages to time. Each lasts about a tenth of the time limit",
        ),
        LIMIT,
        MEMORY,
        GID_INDEX,
        TRAFFIC_CLASS,
        SERVICE_LEVEL,
    ],
    bottleneck: Some(Bottleneck::new(Hardware::Link, 64 << 10)),
    ..between_nics(Benchmark::bandwidth(&SETUP))
};

static READ: Benchmark = Benchmark {
    name: "rdma.read",
    summary: "The throughput of RDMA reads. A result's direction is that of the data, not \
        of the request",
    ..WRITE
};

static LATENCY: Benchmark = Benchmark {
    name: "rdma.latency",
    summary: "The whole round trip of one RDMA read",
    parameters: &[
        Parameter::size(1..=16 << 20, &["8"]).help("The size of one read"),
        ROUND_TRIPS,
        LIMIT,
        MEMORY,
        GID_INDEX,
        TRAFFIC_CLASS,
        SERVICE_LEVEL,
    ],
    ..between_nics(Benchmark::latency(&SETUP))
};

static ATOMIC: Benchmark = Benchmark {
    name: "rdma.atomic",
    summary: "The whole round trip of one RDMA fetch-and-add of 8 bytes",
    parameters: &[
        ROUND_TRIPS,
        LIMIT,
        MEMORY,
        GID_INDEX,
        TRAFFIC_CLASS,
        SERVICE_LEVEL,
    ],
    ..between_nics(Benchmark::latency(&ATOMIC_SETUP))
};

fn run(job: &Job, context: &mut dyn JobContext) -> Result<(), Stop> {
    let name = job.nic.as_deref();
    let name = name.ok_or_else(|| Stop::Error("the job names no RDMA port".into()))?;
    let root = Root::real();
    let port = ports::find(&root, name).ok_or_else(|| {
        Stop::Unreachable(format!(
            "the port {name} is gone: check `ibstat` and `dmesg`"
        ))
    })?;
    let events = PortEvents::open(&root, &port);
    let _watch = (context.recorder()).map(|it| Watch::start(it, move || Some(events)));
    let mut connection = Connection::open(job, context, &port)?;
    context.line_up()?;
    let parts = [
        Parts {
            benchmark: &WRITE,
            measure: bandwidth::write,
            answer: bandwidth::be_written,
        },
        Parts {
            benchmark: &READ,
            measure: bandwidth::be_read,
            answer: bandwidth::read,
        },
        Parts {
            benchmark: &LATENCY,
            measure: round_trip::read,
            answer: round_trip::be_read,
        },
        Parts {
            benchmark: &ATOMIC,
            measure: round_trip::add,
            answer: round_trip::be_added_to,
        },
    ];
    traffic::run(job, context, &mut connection, &parts)
}
