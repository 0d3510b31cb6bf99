//! What a node is made of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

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
    /// Why a node with a driver cannot load NCCL, and what to do.
    pub why_no_nccl: Option<String>,
    /// Why no RDMA port can be measured, and what to do.
    pub why_no_rdma: Option<String>,
    /// A plan's own CUDA source may run here.
    pub allows_user_kernels: bool,
}

impl Survey {
    /// Says why this node has no GPU, if it has none.
    pub fn require_gpu(&self) -> Result<(), String> {
        if !self.inventory.gpus.is_empty() {
            return Ok(());
        }
        let reason = self.why_no_gpu.as_deref();
        Err(reason.unwrap_or("this node has no GPU").to_owned())
    }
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
    /// Those that are endpoints, in the order of their rails.
    pub rdma_ports: Vec<RdmaPort>,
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
    pub board: Board,
}

/// The card or module that a GPU or a MIG slice is on. `None` is what could not be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Board {
    pub serial: Option<String>,
    pub part_number: Option<String>,
    /// Such as `module 3` on a baseboard, or the name of its PCI slot.
    pub slot: Option<String>,
    pub vbios: Option<String>,
    pub max_memory_clock_mhz: Option<u32>,
    pub memory_bus_bits: Option<u32>,
    /// Those of its NVLinks that lead to an NVSwitch.
    pub nvswitch_links: Option<u32>,
    /// The signalling rate of one link in one direction.
    pub nvlink_megabytes_per_second: Option<u32>,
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
    /// A bridge, a bond or the like, with no port of its own.
    pub is_virtual: bool,
    pub adapter: Adapter,
}

/// The card that a NIC is on. `None` is what could not be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adapter {
    pub pci_address: Option<String>,
    pub guid: Option<String>,
    pub firmware: Option<String>,
    /// The name of its PCI slot.
    pub slot: Option<String>,
    pub pcie: Option<PcieLink>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RdmaPort {
    /// Such as `mlx5_0:1`.
    pub name: String,
    pub adapter: Adapter,
    /// That of the GPU which it serves.
    pub gpu_address: Option<String>,
}

impl Inventory {
    /// Leaves out the ports that serve GPUs which are not ours, unless that leaves none.
    pub fn keep_own_ports(&mut self) {
        let is_own = |port: &RdmaPort| {
            (self.gpus.iter()).any(|gpu| port.gpu_address.as_ref() == Some(&gpu.pci_address))
        };
        if self.rdma_ports.iter().any(is_own) {
            self.rdma_ports.retain(is_own);
        }
    }
}
