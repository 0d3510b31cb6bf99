//! How a benchmark describes itself.

use crate::{
    inventory::Survey,
    job::{Crew, Job, Stop},
};

/// One entry of the [catalogue](crate::catalogue).
#[derive(Debug)]
pub struct Benchmark {
    /// `family.name`.
    pub name: &'static str,
    pub summary: &'static str,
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
    pub holds_host: bool,
    pub holds_network: bool,
    /// Roughly what a job takes without its cells, and each cell, for estimates.
    pub typical_setup_ms: u32,
    pub typical_cell_ms: u32,
    /// Says why a node cannot run it, and what to do.
    pub check: fn(&Survey) -> Result<(), String>,
    /// Does what it can ahead of a job like this one, with no GPU context and no partner.
    pub(crate) warm_up: Option<fn(&Job)>,
    pub(crate) run: fn(&Job, &mut dyn Crew) -> Result<(), Stop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

/// The values that a parameter takes. Bounds are inclusive.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Choice(&'static [&'static str]),
    Count { min: u64, max: u64 },
    Bytes { min: u64, max: u64 },
    Text { max_bytes: u64 },
}
