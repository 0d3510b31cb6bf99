//! Agents, nodes and what they are made of.

use std::collections::BTreeMap;

use fleetmark_proto::v1;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Check, present, word};

/// An agent, as the coordinator knows it now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Agent {
    pub name: String,
    pub state: String,
    pub simulated: bool,
    pub version: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// By benchmark: why this node cannot run it.
    pub unavailable: BTreeMap<String, String>,
    pub checks: Vec<Check>,
    pub inventory: Option<Inventory>,
}

impl From<&v1::Agent> for Agent {
    fn from(agent: &v1::Agent) -> Self {
        Self {
            name: agent.name.clone(),
            state: word(agent.state().as_str_name(), "AGENT_STATE_"),
            simulated: agent.simulated,
            version: present(&agent.version),
            labels: agent.labels.clone(),
            unavailable: agent.unavailable.clone(),
            checks: agent.checks.iter().map(Check::from).collect(),
            inventory: agent.inventory.as_ref().map(Inventory::from),
        }
    }
}

/// A node, as it was when a run was submitted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    pub name: String,
    pub absent: bool,
    /// The switches above it from the top down, joined by dots.
    pub topology: Option<String>,
    /// Its leaf switches as the topology file names them, unless `topology` ends in the only one.
    #[serde(default)]
    pub leaves: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// Null for a node that has never been seen.
    pub inventory: Option<Inventory>,
}

impl From<&v1::Node> for Node {
    fn from(node: &v1::Node) -> Self {
        // The GPUs of a node never seen are the planner's guess, not a fact to publish.
        let seen = |inventory: &&v1::Inventory| !node.absent || !inventory.hostname.is_empty();
        Self {
            name: node.name.clone(),
            absent: node.absent,
            topology: present(&node.topology),
            leaves: node.leaves.clone(),
            labels: node.labels.clone(),
            inventory: node.inventory.as_ref().filter(seen).map(Inventory::from),
        }
    }
}

/// A node's hardware and libraries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inventory {
    pub hostname: String,
    pub boot_id: String,
    pub cpu_model: String,
    pub cpus: u32,
    pub numa_nodes: u32,
    pub memory_bytes: u64,
    /// An endpoint's `gpu` is an index into these.
    pub gpus: Vec<Gpu>,
    pub nics: Vec<Nic>,
    pub versions: BTreeMap<String, String>,
    /// Those of the NICs that are endpoints, in the order of their rails.
    #[serde(default)]
    pub rdma_ports: Vec<RdmaPort>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RdmaPort {
    pub name: String,
    pub pci_address: Option<String>,
    pub guid: Option<String>,
    pub firmware: Option<String>,
    /// The GPU that it serves.
    pub gpu: Option<u32>,
}

impl From<&v1::Inventory> for Inventory {
    fn from(inventory: &v1::Inventory) -> Self {
        let port = |it: v1::RdmaPort| RdmaPort {
            name: it.name,
            pci_address: present(it.pci_address),
            guid: present(it.guid),
            firmware: present(it.firmware),
            gpu: it.gpu,
        };
        Self {
            rdma_ports: inventory.rdma_ports.iter().cloned().map(port).collect(),
            hostname: inventory.hostname.clone(),
            boot_id: inventory.boot_id.clone(),
            cpu_model: inventory.cpu_model.clone(),
            cpus: inventory.cpus,
            numa_nodes: inventory.numa_nodes,
            memory_bytes: inventory.memory_bytes,
            gpus: inventory.gpus.iter().map(Gpu::from).collect(),
            nics: inventory.nics.iter().map(Nic::from).collect(),
            versions: inventory.versions.clone(),
        }
    }
}

impl From<Inventory> for v1::Inventory {
    fn from(inventory: Inventory) -> Self {
        let port = |it: RdmaPort| v1::RdmaPort {
            name: it.name,
            pci_address: it.pci_address.unwrap_or_default(),
            guid: it.guid.unwrap_or_default(),
            firmware: it.firmware.unwrap_or_default(),
            gpu: it.gpu,
        };
        Self {
            rdma_ports: inventory.rdma_ports.into_iter().map(port).collect(),
            hostname: inventory.hostname,
            boot_id: inventory.boot_id,
            cpu_model: inventory.cpu_model,
            cpus: inventory.cpus,
            numa_nodes: inventory.numa_nodes,
            memory_bytes: inventory.memory_bytes,
            gpus: inventory.gpus.into_iter().map(Into::into).collect(),
            nics: inventory.nics.into_iter().map(Into::into).collect(),
            versions: inventory.versions,
        }
    }
}

/// A GPU, or a MIG slice of one. Null is what could not be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gpu {
    pub uuid: String,
    pub pci_address: String,
    pub model: String,
    pub memory_bytes: u64,
    pub numa_node: Option<u32>,
    pub mig: bool,
    pub pcie: Option<PcieLink>,
    /// As on the board's label. From here on, a MIG slice has its GPU's values.
    pub serial: Option<String>,
    pub board_part_number: Option<String>,
    /// Its place on a baseboard, such as `module 3`, or the name of its PCI slot, such as `4`.
    pub slot: Option<String>,
    pub vbios: Option<String>,
    pub max_memory_clock_mhz: Option<u32>,
    pub memory_bus_bits: Option<u32>,
    /// Those of its NVLinks that lead to an NVSwitch.
    pub nvswitch_links: Option<u32>,
    /// The signalling rate of one link in one direction.
    pub nvlink_megabytes_per_second: Option<u32>,
}

impl From<&v1::Gpu> for Gpu {
    fn from(gpu: &v1::Gpu) -> Self {
        Self {
            uuid: gpu.uuid.clone(),
            pci_address: gpu.pci_address.clone(),
            model: gpu.model.clone(),
            memory_bytes: gpu.memory_bytes,
            numa_node: gpu.numa_node,
            mig: gpu.mig,
            pcie: gpu.pcie.map(PcieLink::from),
            serial: present(&gpu.serial),
            board_part_number: present(&gpu.board_part_number),
            slot: present(&gpu.slot),
            vbios: present(&gpu.vbios),
            max_memory_clock_mhz: gpu.max_memory_clock_mhz,
            memory_bus_bits: gpu.memory_bus_bits,
            nvswitch_links: gpu.nvswitch_links,
            nvlink_megabytes_per_second: gpu.nvlink_megabytes_per_second,
        }
    }
}

impl From<Gpu> for v1::Gpu {
    fn from(gpu: Gpu) -> Self {
        Self {
            uuid: gpu.uuid,
            pci_address: gpu.pci_address,
            model: gpu.model,
            memory_bytes: gpu.memory_bytes,
            numa_node: gpu.numa_node,
            mig: gpu.mig,
            pcie: gpu.pcie.map(Into::into),
            serial: gpu.serial.unwrap_or_default(),
            board_part_number: gpu.board_part_number.unwrap_or_default(),
            slot: gpu.slot.unwrap_or_default(),
            vbios: gpu.vbios.unwrap_or_default(),
            max_memory_clock_mhz: gpu.max_memory_clock_mhz,
            memory_bus_bits: gpu.memory_bus_bits,
            nvswitch_links: gpu.nvswitch_links,
            nvlink_megabytes_per_second: gpu.nvlink_megabytes_per_second,
        }
    }
}

/// A PCIe link, now and at most.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PcieLink {
    pub generation: u32,
    pub max_generation: u32,
    pub width: u32,
    pub max_width: u32,
}

impl From<v1::PcieLink> for PcieLink {
    fn from(link: v1::PcieLink) -> Self {
        Self {
            generation: link.generation,
            max_generation: link.max_generation,
            width: link.width,
            max_width: link.max_width,
        }
    }
}

impl From<PcieLink> for v1::PcieLink {
    fn from(link: PcieLink) -> Self {
        Self {
            generation: link.generation,
            max_generation: link.max_generation,
            width: link.width,
            max_width: link.max_width,
        }
    }
}

/// What may explain a GPU's result. Null is what could not be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuConditions {
    pub sm_clock_mhz: Option<u32>,
    pub memory_clock_mhz: Option<u32>,
    pub throttle_reasons: Vec<String>,
    pub pcie: Option<PcieLink>,
    pub numa_node: Option<u32>,
    pub cpu_numa_nodes: Vec<u32>,
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
}

impl From<v1::GpuConditions> for GpuConditions {
    fn from(gpu: v1::GpuConditions) -> Self {
        Self {
            sm_clock_mhz: gpu.sm_clock_mhz,
            memory_clock_mhz: gpu.memory_clock_mhz,
            throttle_reasons: gpu.throttle_reasons,
            pcie: gpu.pcie.map(PcieLink::from),
            numa_node: gpu.numa_node,
            cpu_numa_nodes: gpu.cpu_numa_nodes,
            ecc_corrected: gpu.ecc_corrected,
            ecc_uncorrected: gpu.ecc_uncorrected,
        }
    }
}

/// A network interface, or one port of an RDMA device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Nic {
    pub name: String,
    pub rdma: bool,
    pub up: bool,
    pub gigabits_per_second: Option<f32>,
    pub numa_node: Option<u32>,
    pub addresses: Vec<String>,
    pub errors: u64,
    /// Those of the errors that came while the run measured.
    #[serde(default)]
    pub new_errors: u64,
    /// A bridge, a bond or the like.
    #[serde(default)]
    pub is_virtual: bool,
    /// The rest describe its adapter, and are null if they could not be read.
    pub pci_address: Option<String>,
    pub guid: Option<String>,
    pub firmware: Option<String>,
    /// The name of its PCI slot.
    pub slot: Option<String>,
    pub pcie: Option<PcieLink>,
}

impl From<&v1::Nic> for Nic {
    fn from(nic: &v1::Nic) -> Self {
        Self {
            name: nic.name.clone(),
            rdma: nic.rdma,
            up: nic.up,
            gigabits_per_second: nic.gigabits_per_second,
            numa_node: nic.numa_node,
            addresses: nic.addresses.clone(),
            errors: nic.errors,
            new_errors: nic.new_errors,
            is_virtual: nic.is_virtual,
            pci_address: present(&nic.pci_address),
            guid: present(&nic.guid),
            firmware: present(&nic.firmware),
            slot: present(&nic.slot),
            pcie: nic.pcie.map(PcieLink::from),
        }
    }
}

impl From<Nic> for v1::Nic {
    fn from(nic: Nic) -> Self {
        Self {
            name: nic.name,
            rdma: nic.rdma,
            up: nic.up,
            gigabits_per_second: nic.gigabits_per_second,
            numa_node: nic.numa_node,
            addresses: nic.addresses,
            errors: nic.errors,
            new_errors: nic.new_errors,
            is_virtual: nic.is_virtual,
            pci_address: nic.pci_address.unwrap_or_default(),
            guid: nic.guid.unwrap_or_default(),
            firmware: nic.firmware.unwrap_or_default(),
            slot: nic.slot.unwrap_or_default(),
            pcie: nic.pcie.map(Into::into),
        }
    }
}
