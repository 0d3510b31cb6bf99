//! The catalogue's `memory` family.

use super::{Host, cells};
use crate::{
    benchmark::{Benchmark, Better, Kind, Parameter, Scope, Setup, Sweep},
    inventory::Survey,
};

/// All but `p2p` share one job for each GPU, which holds the host if any of them does.
const SHARED: Setup = Setup {
    name: "memory",
    scope: Scope::Local,
    on_gpu: true,
    holds_host: true,
    holds_network: false,
    typical_setup_ms: 600,
    typical_cell_ms: 200,
    warm_up: None,
    check: Survey::require_gpu,
    run: cells::run,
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
    run: cells::run_pair,
    ..SHARED
};

const KINDS: &[&str] = &[
    Host::Heap.name(),
    Host::Pageable.name(),
    Host::Pinned.name(),
    Host::PinnedPool.name(),
];

pub(super) const HOST: Parameter = Parameter {
    name: "host",
    help: "The kind of host memory",
    kind: Kind::Choice(KINDS),
    defaults: KINDS,
    part_of_setup: false,
};

const PINNED_HOST: Parameter = Parameter {
    help: "The kind of host memory; only the pinned kinds can be measured",
    defaults: &[Host::Pinned.name()],
    ..HOST
};

pub(super) const SIZE: Parameter = Parameter {
    name: "size",
    help: "The bytes of one operation",
    kind: Kind::Bytes {
        min: 1,
        max: 1 << 40,
    },
    defaults: &["1024", "512000", "1048576", "524288000", "1073741824"],
    part_of_setup: false,
};

pub(super) const TIME_LIMIT: Parameter = Parameter {
    name: "time_limit_ms",
    help: "How long to sample by each clock",
    kind: Kind::Count {
        min: 1,
        max: 600_000,
    },
    defaults: &["50"],
    part_of_setup: false,
};

/// Far above any L2 cache, yet pinned in a fraction of a second.
const TELLING_SIZE: Sweep = ("size", &["268435456"]);
const TELLING_CROSSING: &[Sweep] = &[("host", &[Host::Pinned.name()]), TELLING_SIZE];

const GPU_COPY: Benchmark = Benchmark {
    name: "",
    summary: "",
    unit: "GB/s",
    headline: "median, by the GPU's clock",
    better: Better::Higher,
    setup: &NEEDS_GPU,
    parameters: &[HOST, SIZE, TIME_LIMIT],
    in_default_plan: None,
    without_gpu: None,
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

pub(crate) static ALLOC: Benchmark = Benchmark {
    name: "memory.alloc",
    summary: "Allocating host memory, without touching it",
    unit: "us",
    better: Better::Lower,
    ..HOST_WORK
};

pub(crate) static FREE: Benchmark = Benchmark {
    name: "memory.free",
    summary: "Freeing host memory that has been touched",
    unit: "us",
    better: Better::Lower,
    ..HOST_WORK
};

pub(crate) static H2H: Benchmark = Benchmark {
    name: "memory.h2h",
    summary: "Copies inside host memory, by one core",
    in_default_plan: Some(&[("host", &[Host::Pageable.name()]), ("size", &["134217728"])]),
    ..HOST_WORK
};

pub(crate) static H2D: Benchmark = Benchmark {
    name: "memory.h2d",
    summary: "Copies from the host to a GPU",
    in_default_plan: Some(TELLING_CROSSING),
    ..GPU_COPY
};

pub(crate) static D2H: Benchmark = Benchmark {
    name: "memory.d2h",
    summary: "Copies from a GPU to the host",
    in_default_plan: Some(TELLING_CROSSING),
    ..GPU_COPY
};

pub(crate) static D2H_ALLOC: Benchmark = Benchmark {
    name: "memory.d2h-alloc",
    summary: "Copies from a GPU to the host, with the allocation of their destination",
    headline: HOST_WORK.headline,
    ..GPU_COPY
};

pub(crate) static H2D_TWO_WAY: Benchmark = Benchmark {
    name: "memory.h2d-two-way",
    summary: "Copies from the host to a GPU, while others run the other way",
    ..PINNED_COPY
};

pub(crate) static D2H_TWO_WAY: Benchmark = Benchmark {
    name: "memory.d2h-two-way",
    summary: "Copies from a GPU to the host, while others run the other way",
    ..PINNED_COPY
};

pub(crate) static H2D_KERNEL: Benchmark = Benchmark {
    name: "memory.h2d-kernel",
    summary: "Copies from the host to a GPU, by a kernel",
    ..PINNED_COPY
};

pub(crate) static D2H_KERNEL: Benchmark = Benchmark {
    name: "memory.d2h-kernel",
    summary: "Copies from a GPU to the host, by a kernel",
    ..PINNED_COPY
};

pub(crate) static LATENCY: Benchmark = Benchmark {
    name: "memory.latency",
    summary: "One load by a GPU from host memory",
    unit: "us",
    better: Better::Lower,
    parameters: &[PINNED_HOST, TIME_LIMIT],
    ..GPU_COPY
};

pub(crate) static D2D: Benchmark = Benchmark {
    name: "memory.d2d",
    summary: "Copies inside a GPU, with each byte counted once",
    setup: &INSIDE_GPU,
    parameters: &[SIZE, TIME_LIMIT],
    in_default_plan: Some(&[TELLING_SIZE]),
    ..GPU_COPY
};

pub(crate) static P2P: Benchmark = Benchmark {
    name: "memory.p2p",
    summary: "Copies from one of a node's GPUs to another",
    setup: &BETWEEN_GPUS,
    parameters: &[SIZE, TIME_LIMIT],
    ..GPU_COPY
};
