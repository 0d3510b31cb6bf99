//! What a node is made of.

mod cuda;
mod gpus;
pub(crate) mod host;
mod nics;
mod nvml;
mod root;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::nvml::Nvml;
pub(crate) use self::{
    cuda::{Abilities, Driver},
    host::{cpus_of, own_cpus},
    nvml::pcie_link,
    root::Root,
};
use crate::{
    installs::{Cublas, NvshmemKit},
    job::Site,
};

/// A node's hardware, and the libraries that were found on it.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub inventory: Inventory,
    /// Why the inventory has no GPU, and what to do.
    pub why_no_gpu: Option<String>,
    /// Why a node with a driver cannot build NVSHMEM kernels, and what to do.
    pub why_no_nvshmem: Option<String>,
    /// Why a node with a driver has no cuBLAS, and what to do.
    pub why_no_cublas: Option<String>,
    /// As [`Site::allow_user_kernels`].
    pub allows_user_kernels: bool,
}

impl Survey {
    /// Looks at this node. It starts the CUDA driver, which can hang on a broken GPU, so call it
    /// in a process of its own.
    pub fn take(site: &Site) -> Self {
        let driver = match cuda::Driver::load() {
            Ok(driver) => driver,
            Err(reason) => return Self::without_gpus(site, reason),
        };
        let mut survey = Self::of_host(site);
        let nvml = Nvml::load();
        let versions = &mut survey.inventory.versions;
        versions.insert("cuda".into(), driver.version());
        versions.extend(nvml.driver_version().map(|v| ("driver".into(), v)));
        match NvshmemKit::find(site, driver.major_version()) {
            Ok(kit) => versions.extend(kit.versions()),
            Err(reason) => survey.why_no_nvshmem = Some(reason),
        }
        survey.why_no_cublas = Cublas::find(site, driver.major_version()).err();
        match driver.devices() {
            Ok(devices) => survey.inventory.gpus = gpus::describe(devices, &nvml, &Root::real()),
            Err(reason) => survey.why_no_gpu = Some(reason),
        }
        survey
    }

    /// Looks at this node but not at its GPUs; `reason` says why not, to whoever asks for one.
    pub fn without_gpus(site: &Site, reason: String) -> Self {
        Self {
            why_no_gpu: Some(reason),
            ..Self::of_host(site)
        }
    }

    /// Says why this node has no GPU, if it has none.
    pub fn require_gpu(&self) -> Result<(), String> {
        if !self.inventory.gpus.is_empty() {
            return Ok(());
        }
        let reason = self.why_no_gpu.as_deref();
        Err(reason.unwrap_or("this node has no GPU").to_owned())
    }

    fn of_host(site: &Site) -> Self {
        Self {
            allows_user_kernels: site.allow_user_kernels,
            inventory: host::describe(&Root::real()),
            ..Self::default()
        }
    }
}

/// The GPUs that CUDA shows this process, in PCI order, or the reason that there is none.
pub(crate) fn visible_gpus() -> Result<Vec<Gpu>, String> {
    let devices = Driver::load()?.devices()?;
    Ok(gpus::describe(devices, &Nvml::load(), &Root::real()))
}

/// What tells this host from every other, until it reboots.
pub(crate) fn boot_id() -> String {
    host::boot_id(&Root::real())
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub hostname: String,
    pub boot_id: String,
    pub cpu_model: String,
    /// The CPUs that this process may use.
    pub cpus: u32,
    pub numa_nodes: u32,
    pub memory_bytes: u64,
    /// The GPUs that CUDA shows this process, in PCI order.
    pub gpus: Vec<Gpu>,
    pub nics: Vec<Nic>,
    /// By component, such as `driver` or `nvshmem`.
    pub versions: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// As `nvidia-smi` and `CUDA_VISIBLE_DEVICES` spell it: `GPU-…` or `MIG-…`.
    pub uuid: String,
    /// Such as `0000:1b:00.0`.
    pub pci_address: String,
    pub model: String,
    pub memory_bytes: u64,
    pub numa_node: Option<u32>,
    /// The CPUs of its NUMA node. Empty if that is unknown.
    pub near_cpus: Vec<usize>,
    pub mig: bool,
    pub pcie: Option<PcieLink>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PcieLink {
    pub generation: u32,
    pub max_generation: u32,
    pub width: u32,
    pub max_width: u32,
}

/// A network interface, or one port of an RDMA device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    /// Such as `eth0` or `mlx5_0:1`.
    pub name: String,
    pub rdma: bool,
    pub up: bool,
    pub gigabits_per_second: Option<f32>,
    pub numa_node: Option<u32>,
    pub addresses: Vec<String>,
    /// Link errors since the counters were last reset.
    pub errors: u64,
}
