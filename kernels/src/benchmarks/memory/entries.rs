//! The catalogue's `memory` family.

use super::{Host, cells};
use crate::contract::{Benchmark, Bottleneck, Hardware, Parameter, Scope, Setup, Survey, Sweep};

pub(crate) static BENCHMARKS: &[&Benchmark] = &[
    &ALLOC,
    &FREE,
    &H2H,
    &H2D,
    &D2H,
    &D2H_ALLOC,
    &H2D_TWO_WAY,
    &D2H_TWO_WAY,
    &H2D_KERNEL,
    &D2H_KERNEL,
    &LATENCY,
    &D2D,
    &P2P,
];

/// All but `p2p` share one job for each GPU, which holds the host if any of them does.
const SHARED: Setup = Setup {
    name: "memory",
    scope: Scope::Local,
    on_gpu: true,
    holds_host: true,
    holds_network: false,
    typical_setup_ms: 600,
    typical_cell_ms: 200,
    hooks: None,
    check: Survey::require_gpu,
    run: |job, context| cells::run(job, context, BENCHMARKS),
};

static NEEDS_GPU: Setup = SHARED;

static MAY_LACK_GPU: Setup = Setup {
    check: |_| Ok(()),
    ..SHARED
};

static INSIDE_GPU: Setup = Setup {
    holds_host: false,
    ..SHARED
};

static BETWEEN_GPUS: Setup = Setup {
    name: "memory-p2p",
    scope: Scope::PairInNode,
    run: |job, context| cells::run_pair(job, context, BENCHMARKS),
    ..SHARED
};

const KINDS: &[&str] = &[
    Host::Heap.name(),
    Host::Pageable.name(),
    Host::Pinned.name(),
    Host::PinnedPool.name(),
];

const HOST: Parameter = Parameter::choice("host", KINDS, KINDS).help("The kind of host memory");

const PINNED_HOST: Parameter = Parameter {
    help: "The kind of host memory. Only the pinned kinds can be measured",
    defaults: &[Host::Pinned.name()],
    ..HOST
};

const SIZE: Parameter = Parameter::size(
    1..=1 << 40,
    &["1024", "512000", "1048576", "524288000", "1073741824"],
)
.help("The size of one copy or allocation");

const TIME_LIMIT: Parameter = Parameter::count("time_limit_ms", 1..=600_000, &["50"])
    .help("How long to take samples with each clock, the GPU's and the host's");

/// Far above any L2 cache, yet pinned in a fraction of a second.
const DEFAULT_PLAN_SIZE: Sweep = ("size", &["268435456"]);
const DEFAULT_PLAN_COPY: &[Sweep] = &[("host", &[Host::Pinned.name()]), DEFAULT_PLAN_SIZE];

/// A copy of any other kind of host memory goes through a buffer, at the speed of one CPU core.
const OVER_PCIE: Option<Bottleneck> = Some(Bottleneck {
    only_with: Some(("host", &[Host::Pinned.name(), Host::PinnedPool.name()])),
    ..Bottleneck::new(Hardware::Pcie, 16 << 20)
});

const GPU_COPY: Benchmark = Benchmark {
    headline: "median, by the GPU's clock",
    parameters: &[HOST, SIZE, TIME_LIMIT],
    ..Benchmark::bandwidth(&NEEDS_GPU)
};

const PINNED_COPY: Benchmark = Benchmark {
    parameters: &[PINNED_HOST, SIZE, TIME_LIMIT],
    ..GPU_COPY
};

const HOST_WORK: Benchmark = Benchmark {
    headline: "median, by the host's clock",
    setup: &MAY_LACK_GPU,
    without_gpu: Some(("host", &[Host::Heap.name(), Host::Pageable.name()])),
    ..GPU_COPY
};

const HOST_CALL: Benchmark = Benchmark {
    headline: HOST_WORK.headline,
    parameters: HOST_WORK.parameters,
    without_gpu: HOST_WORK.without_gpu,
    ..Benchmark::latency(&MAY_LACK_GPU)
};

pub(super) static ALLOC: Benchmark = Benchmark {
    name: "memory.alloc",
    summary: "The time to allocate host memory, without touching it",
    ..HOST_CALL
};

pub(super) static FREE: Benchmark = Benchmark {
    name: "memory.free",
    summary: "The time to free host memory that has been touched",
    ..HOST_CALL
};

pub(super) static H2H: Benchmark = Benchmark {
    name: "memory.h2h",
    summary: "Bandwidth of copies inside host memory, by one core",
    in_default_plan: Some(&[("host", &[Host::Pageable.name()]), ("size", &["134217728"])]),
    ..HOST_WORK
};

pub(super) static H2D: Benchmark = Benchmark {
    name: "memory.h2d",
    summary: "Bandwidth of copies from the host to a GPU",
    bottleneck: OVER_PCIE,
    in_default_plan: Some(DEFAULT_PLAN_COPY),
    ..GPU_COPY
};

pub(super) static D2H: Benchmark = Benchmark {
    name: "memory.d2h",
    summary: "Bandwidth of copies from a GPU to the host",
    bottleneck: OVER_PCIE,
    in_default_plan: Some(DEFAULT_PLAN_COPY),
    ..GPU_COPY
};

pub(super) static D2H_ALLOC: Benchmark = Benchmark {
    name: "memory.d2h-alloc",
    summary: "Bandwidth of copies from a GPU to the host, including the time to allocate \
        the destination",
    headline: HOST_WORK.headline,
    ..GPU_COPY
};

pub(super) static H2D_TWO_WAY: Benchmark = Benchmark {
    name: "memory.h2d-two-way",
    summary: "Bandwidth of copies from the host to a GPU, while other copies run the other way",
    ..PINNED_COPY
};

pub(super) static D2H_TWO_WAY: Benchmark = Benchmark {
    name: "memory.d2h-two-way",
    summary: "Bandwidth of copies from a GPU to the host, while other copies run the other way",
    ..PINNED_COPY
};

pub(super) static H2D_KERNEL: Benchmark = Benchmark {
    name: "memory.h2d-kernel",
    summary: "Bandwidth of copies from the host to a GPU, made by a kernel",
    bottleneck: OVER_PCIE,
    ..PINNED_COPY
};

pub(super) static D2H_KERNEL: Benchmark = Benchmark {
    name: "memory.d2h-kernel",
    summary: "Bandwidth of copies from a GPU to the host, made by a kernel",
    bottleneck: OVER_PCIE,
    ..PINNED_COPY
};

pub(super) static LATENCY: Benchmark = Benchmark {
    name: "memory.latency",
    summary: "Latency of one read of host memory by a GPU",
    headline: GPU_COPY.headline,
    parameters: &[PINNED_HOST, TIME_LIMIT],
    ..Benchmark::latency(&NEEDS_GPU)
};

pub(super) static D2D: Benchmark = Benchmark {
    name: "memory.d2d",
    summary: "Bandwidth of copies inside a GPU, with each byte counted once",
    setup: &INSIDE_GPU,
    bottleneck: Some(Bottleneck::in_gpu(Hardware::GpuMemoryCopy)),
    parameters: &[SIZE, TIME_LIMIT],
    in_default_plan: Some(&[DEFAULT_PLAN_SIZE]),
    ..GPU_COPY
};

pub(super) static P2P: Benchmark = Benchmark {
    name: "memory.p2p",
    summary: "Bandwidth of copies between two GPUs of one node",
    setup: &BETWEEN_GPUS,
    bottleneck: Some(Bottleneck::new(Hardware::Link, 64 << 20)),
    parameters: &[SIZE, TIME_LIMIT],
    ..GPU_COPY
};
