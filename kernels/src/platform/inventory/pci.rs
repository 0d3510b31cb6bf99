//! Devices on the PCI bus, and how far apart they are.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Root;
use crate::contract::PcieLink;

const BUS: &str = "sys/bus/pci/devices";
const SLOTS: &str = "sys/bus/pci/slots";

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

    /// The name that the server's firmware gives its slot, as `lspci -v` shows it.
    pub fn slot(&self, root: &Root) -> Option<String> {
        // A slot's address has no function number.
        let (device, _) = self.address()?.split_once('.')?;
        let slots = root.join(SLOTS);
        let address = |slot: &String| slots.join(slot).read::<String>("address");
        (root.list(SLOTS).into_iter()).find(|slot| address(slot).as_deref() == Some(device))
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

/// `None` for a virtual function, which has no link of its own.
pub(super) fn link(device: &Root) -> Option<PcieLink> {
    const GIGATRANSFERS: [f32; 7] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0];
    let generation = |file| {
        // Such as "32.0 GT/s PCIe", or "8 GT/s" in an older kernel.
        let speed: f32 = device
            .read::<String>(file)?
            .split(' ')
            .next()?
            .parse()
            .ok()?;
        Some(GIGATRANSFERS.iter().position(|&it| it == speed)? as u32 + 1)
    };
    let width = |file| device.read(file).filter(|it| (1..=32).contains(it));
    Some(PcieLink {
        generation: generation("current_link_speed")?,
        max_generation: generation("max_link_speed")?,
        width: width("current_link_width")?,
        max_width: width("max_link_width")?,
    })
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
