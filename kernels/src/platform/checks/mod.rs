//! Whether a node has what the benchmarks need, and the fix for what it lacks.
//!
//! [`of_node`] opens no GPU, so an agent can take it beside other people's jobs. [`try_gpu`] and
//! `try_nvshmem` do the rest. All three call the driver, which can hang.

mod gpudirect;
mod libraries;
mod rdma;
#[cfg(test)]
mod tests;
mod trial;

use serde::{Deserialize, Serialize};

pub use self::trial::try_gpu;
use crate::{
    contract::{Inventory, Site, Survey},
    platform::{
        dynamic::Library,
        installs::Version,
        inventory::{Driver, Root, pci, ports::Port},
        memlock,
        nvshmem_settings::Settings,
        rdma::Software,
    },
};

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Ok,
    /// It works, but less well.
    Warning,
    /// Benchmarks that this node's hardware could run will fail or be skipped.
    Miss,
    /// This node has no use for it.
    NotApplicable,
    /// It could not be looked at.
    Unchecked,
}

/// One thing that benchmarks need. Its text names no node, so that like nodes can be listed together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub status: Status,
    pub found: String,
    /// Empty if there is nothing to do.
    pub fix: String,
}

impl Check {
    pub fn new(name: &str, status: Status, found: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            status,
            found: found.into(),
            fix: String::new(),
        }
    }

    #[must_use]
    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        let fix = fix.into();
        Self { fix, ..self }
    }

    /// From a benchmark's reason, which ends with its fix: "… . Run `…`" or "…: do this".
    pub(crate) fn of_reason(name: &str, status: Status, reason: &str) -> Self {
        let (found, fix) = match reason.rsplit_once(". Run `") {
            Some((found, command)) => (found, format!("run `{command}")),
            None => (reason.rsplit_once(": "))
                .map_or((reason, String::new()), |(found, fix)| (found, fix.into())),
        };
        Self::new(name, status, found).with_fix(fix)
    }
}

/// What the checks look at, so that tests can make a node up.
struct Node<'a> {
    root: Root,
    survey: &'a Survey,
    /// Those that are meant for use.
    ports: Vec<Port>,
    software: Software,
    settings: Settings,
    /// Whether the loader finds a library that has this function, to say why something is absent.
    loads: &'a dyn Fn(&str, &str) -> bool,
    locked_memory_advice: fn() -> Option<String>,
}

/// Checks the node that `survey` has just looked at.
pub fn of_node(site: &Site, survey: &Survey) -> Vec<Check> {
    // A survey that found no GPU may have been told to keep away from the driver.
    let driver = survey.require_gpu().and_then(|()| Driver::load()).ok();
    let gpus = Vec::from_iter(driver.iter().flat_map(Driver::abilities));
    let nvshmem = Version::surveyed(&survey.inventory);
    let version = survey.inventory.versions.get("driver").cloned();
    let root = Root::real();
    let ports = rdma::ports_in_use(&root);
    let node = Node {
        root,
        survey,
        software: Software::probe(nvshmem, version.unwrap_or_default(), &ports, &gpus),
        ports,
        settings: Settings::of_environment().with_files(nvshmem),
        loads: &|name, function| Library::open(name.as_ref()).is_ok_and(|it| it.has(function)),
        locked_memory_advice: memlock::locked_memory_advice,
    };
    let mut checks = vec![node.driver()];
    checks.extend(match driver {
        Some(driver) => libraries::check(site, driver.major_version(), &gpus),
        None => libraries::NAMES.map(|name| node.without_gpu(name)),
    });
    checks.extend(node.network());
    checks
}

/// Whether the agent has CPUs enough to use all of these GPUs at once.
pub fn cores(inventory: &Inventory) -> Check {
    let (cpus, gpus) = (inventory.cpus as usize, inventory.gpus.len());
    let has_rdma = inventory.nics.iter().any(|nic| nic.rdma && nic.up);
    let (needed, who) = match has_rdma {
        true => (2 * gpus, "a worker and NVSHMEM's proxy thread"),
        false => (gpus, "a worker"),
    };
    if cpus >= needed {
        return Check::new("cores", Status::Ok, format!("{cpus} usable"));
    }
    let found = format!(
        "only {cpus} usable, and each GPU keeps {who} busy, so they will share cores and \
         latencies will be higher"
    );
    Check::new("cores", Status::Warning, found).with_fix(format!(
        "give the agent {needed} or more, with Slurm's --cpus-per-task, mpirun's --bind-to none, \
         or its unit's or container's CPU limit"
    ))
}

impl Node<'_> {
    fn driver(&self) -> Check {
        let Inventory { gpus, versions, .. } = &self.survey.inventory;
        match self.survey.require_gpu() {
            Ok(()) => {
                let version = |part| versions.get(part).map_or("unknown", String::as_str);
                let (driver, cuda, count) = (version("driver"), version("cuda"), gpus.len());
                let found = format!("version {driver}, for CUDA {cuda}; GPUs visible: {count}");
                Check::new("driver", Status::Ok, found)
            }
            Err(reason) if self.has_gpu() => Check::of_reason("driver", Status::Miss, &reason),
            Err(_) => self.without_gpu("driver"),
        }
    }

    fn network(&self) -> [Check; 5] {
        let is_off = self.settings.transport().is_some_and(|it| it == "none");
        let unused = if is_off && !self.settings.is_on("IB_ENABLE_IBGDA") {
            Some("NVSHMEM_REMOTE_TRANSPORT is none")
        } else {
            self.ports.is_empty().then_some("no RDMA device is in use")
        };
        let needless = |name| Some(Check::new(name, Status::NotApplicable, unused?));
        let with_gpu = |name, check: fn(&Self) -> Check| {
            needless(name).unwrap_or_else(|| match self.survey.require_gpu() {
                Ok(()) => check(self),
                Err(_) => self.without_gpu(name),
            })
        };
        let rdma = self.driverless_adapter().or_else(|| needless("rdma"));
        [
            rdma.unwrap_or_else(|| self.rdma()),
            with_gpu("peer-memory", Self::peer_memory),
            with_gpu("gdrcopy", Self::gdrcopy),
            with_gpu("ibgda", Self::ibgda),
            needless("locked-memory").unwrap_or_else(|| self.locked_memory()),
        ]
    }

    /// Whether there is one, usable or not.
    fn has_gpu(&self) -> bool {
        !self.survey.inventory.gpus.is_empty()
            || !pci::gpus(&self.root).is_empty()
            // A sandbox may hide the bus.
            || self.root.has("dev/nvidiactl")
    }

    /// Stands in for a check that needs a working GPU.
    fn without_gpu(&self, name: &str) -> Check {
        match self.has_gpu() {
            true => Check::new(name, Status::Unchecked, "this check needs a working driver"),
            false => Check::new(name, Status::NotApplicable, "this node has no NVIDIA GPU"),
        }
    }
}
