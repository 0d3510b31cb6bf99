//! Devices on the PCI bus, and how far apart they are.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Root;

const BUS: &str = "sys/bus/pci/devices";

pub(crate) const MELLANOX: &str = "0x15b3";
pub(crate) const AMAZON: &str = "0x1d0f";

/// What traffic between two devices has to cross, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Distance {
    Switch,
    HostBridge,
    Socket,
    BetweenSockets,
}

/// Where a device sits. A virtual machine may tell little of it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Position {
    path: PathBuf,
    pub numa_node: Option<u32>,
}

impl Position {
    pub fn of(device: &Root) -> Self {
        Self {
            path: device.resolve("").unwrap_or_default(),
            // The file holds -1 where the node is unknown.
            numa_node: device.read("numa_node"),
        }
    }

    pub fn at(root: &Root, address: &str) -> Self {
        Self::of(&root.join(BUS).join(address))
    }

    /// Such as `0000:1b:00.0`. `None` for a device that is not on the bus.
    pub fn address(&self) -> Option<&str> {
        (self.path.file_name()?.to_str()).filter(|name| is_address(name))
    }

    pub fn distance(&self, other: &Self) -> Distance {
        let steps = self.path.iter().zip(&other.path);
        let fork = steps.take_while(|(a, b)| a == b).last();
        match fork.and_then(|(name, _)| name.to_str()).unwrap_or_default() {
            fork if is_address(fork) => Distance::Switch,
            _ if self.numa_node != other.numa_node => Distance::BetweenSockets,
            fork if fork.starts_with("pci") => Distance::HostBridge,
            _ => Distance::Socket,
        }
    }
}

fn is_address(name: &str) -> bool {
    name.split(':').count() == 3 && name.contains('.')
}

/// The addresses of NVIDIA's GPUs, whether or not this process may use them.
pub(crate) fn gpus(root: &Root) -> Vec<String> {
    const NVIDIA: &str = "0x10de";
    const DISPLAY: &str = "0x03";
    devices(root, NVIDIA, DISPLAY)
}

pub(crate) fn has_infiniband_adapter(root: &Root) -> bool {
    const INFINIBAND_CONTROLLER: &str = "0x0207";
    !devices(root, MELLANOX, INFINIBAND_CONTROLLER).is_empty()
}

fn devices(root: &Root, vendor: &str, class_prefix: &str) -> Vec<String> {
    let mut addresses = root.list(BUS);
    addresses.retain(|address| {
        let device = root.join(BUS).join(address);
        let read = |file| device.read::<String>(file).unwrap_or_default();
        read("vendor") == vendor && read("class").starts_with(class_prefix)
    });
    addresses
}
