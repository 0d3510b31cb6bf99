//! How a benchmark describes itself.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{
    inventory::Survey,
    job::{Job, JobContext, Stop},
};

/// One entry of the catalogue.
#[derive(Debug)]
pub struct Benchmark {
    /// `family.name`.
    pub name: &'static str,
    pub summary: &'static str,
    pub quantity: Quantity,
    pub unit: &'static str,
    /// The statistic that a cell's value is, in words.
    pub headline: &'static str,
    pub better: Better,
    pub setup: &'static Setup,
    pub parameters: &'static [Parameter],
    /// The parameters that the default plan changes, or `None` if it leaves the benchmark out.
    pub in_default_plan: Option<&'static [Sweep]>,
    /// With one of these values it needs no GPU after all, and runs once for each node.
    pub without_gpu: Option<Sweep>,
    /// For a group: the value can reach the sum of a node's NICs, and not only one.
    pub rails_add_up: bool,
    /// For a pair: its set-up takes a [`World`](super::job::World).
    pub can_scan: bool,
    /// For a pair: its endpoints are RDMA ports. If it is on a GPU too, that is the port's.
    pub on_nic: bool,
    /// It loads all GPUs at once and for long. So it runs only when named, and is never retested.
    pub is_burn_in: bool,
    /// It runs a command that the node's owner has defined.
    pub from_site: bool,
    /// For a bandwidth, unless no one piece of hardware sets its limit.
    pub bottleneck: Option<Bottleneck>,
}

/// Each is a base for a description, which adds at least its name, summary and parameters.
impl Benchmark {
    pub(crate) const fn new(setup: &'static Setup, unit: &'static str, better: Better) -> Self {
        Self {
            name: "",
            summary: "",
            quantity: Quantity::Other,
            unit,
            headline: "median",
            better,
            setup,
            parameters: &[],
            in_default_plan: None,
            without_gpu: None,
            rails_add_up: false,
            can_scan: false,
            on_nic: false,
            is_burn_in: false,
            from_site: false,
            bottleneck: None,
        }
    }

    pub(crate) const fn latency(setup: &'static Setup) -> Self {
        Self {
            quantity: Quantity::Latency,
            ..Self::new(setup, "us", Better::Lower)
        }
    }

    pub(crate) const fn bandwidth(setup: &'static Setup) -> Self {
        Self {
            quantity: Quantity::Bandwidth,
            ..Self::new(setup, "GB/s", Better::Higher)
        }
    }
}

/// What a value is, whatever its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    /// How long one short operation takes.
    Latency,
    Bandwidth,
    Other,
}

/// The hardware whose peak a bandwidth should come close to, and when.
#[derive(Clone, Copy, Debug)]
pub struct Bottleneck {
    pub hardware: Hardware,
    /// With a smaller size, the value shows latency or a cache.
    pub min_size: u64,
    /// It holds only for these values of a parameter.
    pub only_with: Option<Sweep>,
}

impl Bottleneck {
    pub(crate) const fn new(hardware: Hardware, min_size: u64) -> Self {
        Self {
            hardware,
            min_size,
            only_with: None,
        }
    }

    /// From a size that is twice the largest L2 cache.
    pub(crate) const fn in_gpu(hardware: Hardware) -> Self {
        Self::new(hardware, 256 << 20)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hardware {
    /// A GPU's memory. The value counts bytes read and bytes written.
    GpuMemory,
    /// The same, but the value counts a copied byte once.
    GpuMemoryCopy,
    /// One direction of a GPU's link to its host.
    Pcie,
    /// One direction of what joins the two endpoints: NVLink or their NICs.
    Link,
}

/// A parameter's name, and some of its values.
pub type Sweep = (&'static str, &'static [&'static str]);

/// What the cells of one job share: where they run, what they hold, and the code that runs them.
#[derive(Debug)]
pub struct Setup {
    pub name: &'static str,
    pub scope: Scope,
    /// It runs once for each GPU, and holds that GPU.
    pub on_gpu: bool,
    /// No other job may use the host meanwhile.
    pub holds_host: bool,
    /// No other job may use the agent's network meanwhile.
    pub holds_network: bool,
    /// Roughly what a job takes without its cells, and each cell, for estimates.
    pub typical_setup_ms: u32,
    pub typical_cell_ms: u32,
    /// Says why a node cannot run it, and what to do. Its cells there are skipped.
    pub check: fn(&Survey) -> Result<(), String>,
    pub(crate) hooks: Option<&'static Hooks>,
    pub(crate) run: fn(&Job, &mut dyn JobContext) -> Result<(), Stop>,
}

/// What a set-up that drives a communication library needs around its jobs.
#[derive(Debug)]
pub(crate) struct Hooks {
    /// See [`Setup::lack_between_hosts`].
    pub between_hosts: fn(&Survey) -> Option<Lack>,
    /// Variables for a worker's start, wherever the site and the plan have not set them.
    pub environment: &'static [(&'static str, &'static str)],
    /// See [`Job::reserve_environment`].
    pub reserve_environment: unsafe fn(&Job),
    /// Does what it can ahead of a job like this one, with no GPU context and no partner.
    pub warm_up: Option<fn(&Job)>,
    /// See [`Job::explain`].
    pub explain: fn(&Job, &str) -> Option<Stop>,
}

/// Something that a node does not have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lack {
    /// What it is, and what to do.
    pub reason: String,
    /// No install would mend it.
    pub is_hardware: bool,
}

impl Setup {
    /// Why a node that passes `check` can only pair its GPUs with those of its own host.
    pub fn lack_between_hosts(&self, survey: &Survey) -> Option<Lack> {
        (self.check)(survey).ok()?;
        (self.hooks?.between_hosts)(survey)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Better {
    Lower,
    Higher,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// One worker on one endpoint.
    Local,
    /// Two workers, one on each endpoint, that measure both directions.
    Pair,
    /// As `Pair`, between the GPUs of one node only. Each worker can open both GPUs.
    PairInNode,
    /// A worker on each of two or more endpoints, that measure one value together.
    Group,
}

#[derive(Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: Kind,
    /// Several defaults are a sweep. Numbers are in decimal.
    pub defaults: &'static [&'static str],
    /// A different value needs a different job.
    pub part_of_setup: bool,
    pub role: Option<Role>,
}

/// What a parameter means to the analysis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The bytes that one operation moves.
    Size,
    /// The path that the data is asked to take, or `auto` for any.
    Path,
    /// Which endpoints form a group: `node`, `rail`, `leaf` or `fleet`.
    Group,
}

/// The longest duration: a week.
pub const MAX_SECONDS: u64 = 7 * 24 * 3600;

type Bounds = RangeInclusive<u64>;
type Values = &'static [&'static str];

impl Parameter {
    const fn new(name: &'static str, kind: Kind, defaults: Values) -> Self {
        Self {
            name,
            help: "",
            kind,
            defaults,
            part_of_setup: false,
            role: None,
        }
    }

    pub(crate) const fn choice(name: &'static str, choices: Values, defaults: Values) -> Self {
        Self::new(name, Kind::Choice(choices), defaults)
    }

    pub(crate) const fn text(name: &'static str, max_bytes: u64, defaults: Values) -> Self {
        Self::new(name, Kind::Text { max_bytes }, defaults)
    }

    pub(crate) const fn count(name: &'static str, range: Bounds, defaults: Values) -> Self {
        let (min, max) = (*range.start(), *range.end());
        Self::new(name, Kind::Count { min, max }, defaults)
    }

    pub(crate) const fn bytes(name: &'static str, range: Bounds, defaults: Values) -> Self {
        let (min, max) = (*range.start(), *range.end());
        Self::new(name, Kind::Bytes { min, max }, defaults)
    }

    pub(crate) const fn size(range: Bounds, defaults: Values) -> Self {
        Self::bytes("size", range, defaults).role(Role::Size)
    }

    pub(crate) const fn duration(defaults: Values) -> Self {
        let (min, max) = (1, MAX_SECONDS);
        Self::new("duration", Kind::Duration { min, max }, defaults)
    }

    pub(crate) const fn help(self, help: &'static str) -> Self {
        Self { help, ..self }
    }

    pub(crate) const fn role(mut self, role: Role) -> Self {
        self.role = Some(role);
        self
    }

    pub(crate) const fn in_setup(mut self) -> Self {
        self.part_of_setup = true;
        self
    }
}

/// The values that a parameter takes. Bounds are inclusive.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Choice(&'static [&'static str]),
    Count {
        min: u64,
        max: u64,
    },
    Bytes {
        min: u64,
        max: u64,
    },
    Text {
        max_bytes: u64,
    },
    /// In seconds. The cell takes so long, and its job's time-out grows by as much.
    Duration {
        min: u64,
        max: u64,
    },
}
