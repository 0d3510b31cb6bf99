//! Finds out what a node is made of.

pub(crate) mod affinity;
mod boards;
mod compute_ports;
mod cuda;
mod gpus;
pub(crate) mod host;
mod mig;
mod nics;
mod nvml;
pub(crate) mod pci;
pub(crate) mod ports;
mod root;

pub(crate) use self::{
    cuda::{Abilities, Driver, explain, uuid_of},
    host::{cpus_of, own_cpus},
    nvml::{NVML, driver_version, pci_address, pcie_link},
    root::Root,
};
use crate::{
    contract::{Gpu, Nic, Site, Survey},
    platform::{
        installs::{Cublas, NvshmemKit},
        nccl,
    },
};

impl Survey {
    /// Looks at this node. It starts the CUDA driver, which can hang on a broken GPU, so call it
    /// in a process of its own.
    pub fn take(site: &Site) -> Self {
        let driver = match cuda::Driver::load() {
            Ok(driver) => driver,
            Err(reason) => return Self::without_gpus(site, reason),
        };
        let mut survey = Self::of_host(site);

        let versions = &mut survey.inventory.versions;
        versions.insert("cuda".into(), driver.version());
        versions.extend(driver_version().map(|v| ("driver".into(), v)));
        match NvshmemKit::find(site, driver.major_version()) {
            Ok(kit) => versions.extend(kit.versions()),
            Err(reason) => survey.why_no_nvshmem = Some(reason),
        }
        match nccl::Install::find(site, driver.major_version()) {
            Ok(nccl) => versions.extend([("nccl".into(), nccl.version.to_string())]),
            Err(reason) => survey.why_no_nccl = Some(reason),
        }
        survey.why_no_cublas = Cublas::find(site, driver.major_version()).err();
        let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
        match mig::with_slices(driver.devices(), nvml::with_mig(), visible.as_deref()) {
            Ok(devices) => survey.inventory.gpus = gpus::describe(devices, &*NVML, &Root::real()),
            Err(reason) => survey.why_no_gpu = Some(reason),
        }
        let inventory = &mut survey.inventory;
        boards::describe(&mut inventory.gpus, &Root::real());
        let vbios = inventory
            .gpus
            .iter()
            .filter_map(|it| it.board.vbios.clone());
        inventory.versions.extend(version_of("vbios", vbios));
        survey.with_rdma_ports(site)
    }

    /// Looks at this node but not at its GPUs; `reason` says why not, to whoever asks for one.
    pub fn without_gpus(site: &Site, reason: String) -> Self {
        Self {
            why_no_gpu: Some(reason),
            ..Self::of_host(site)
        }
        .with_rdma_ports(site)
    }

    fn with_rdma_ports(mut self, site: &Site) -> Self {
        let (root, inventory) = (Root::real(), &mut self.inventory);
        let ports = compute_ports::choose(&root, &site.rdma_devices, &inventory.gpus);
        self.why_no_rdma = compute_ports::why_unusable(&root, &site.rdma_devices, &ports);
        let firmware = ports.iter().filter_map(|it| it.adapter.firmware.clone());
        inventory
            .versions
            .extend(version_of("nic-firmware", firmware));
        inventory.rdma_ports = ports;
        if site.rdma_devices.is_empty() {
            inventory.keep_own_ports();
        }
        self
    }

    fn of_host(site: &Site) -> Self {
        Self {
            allows_user_kernels: site.allow_user_kernels,
            inventory: host::describe(&Root::real()),
            ..Self::default()
        }
    }
}

/// `None` for the blanks and zeros that a device gives when it has no such identifier.
fn identifier(text: String) -> Option<String> {
    let text = text.trim();
    let is_blank = text == "N/A" || text.chars().all(|it| "0:.".contains(it));
    (!is_blank).then(|| text.to_owned())
}

/// One entry of the versions, for devices that mostly have the same.
fn version_of(component: &str, each: impl Iterator<Item = String>) -> Option<(String, String)> {
    let distinct = Vec::from_iter(std::collections::BTreeSet::from_iter(each));
    (!distinct.is_empty()).then(|| (component.to_owned(), distinct.join(" ")))
}

/// The GPUs that CUDA shows this process, in PCI order, or the reason that there is none.
pub(crate) fn visible_gpus() -> Result<Vec<Gpu>, String> {
    let devices = Driver::load()?.devices()?;
    Ok(gpus::describe(devices, &*NVML, &Root::real()))
}

/// The node's NICs as they are now. It loads no library, and touches no GPU.
pub fn nics() -> Vec<Nic> {
    nics::of_host(&Root::real())
}

/// The CPUs on an RDMA port's NUMA node. Empty if that is unknown.
pub fn cpus_near_port(name: &str) -> Vec<usize> {
    let root = Root::real();
    let node = ports::find(&root, name).and_then(|port| port.position.numa_node);
    node.map_or_else(Vec::new, |node| cpus_of(&root, node))
}

/// What tells this host from every other, until it reboots.
pub(crate) fn boot_id() -> String {
    host::boot_id(&Root::real())
}
