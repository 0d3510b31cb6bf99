//! The ports of RDMA devices, from sysfs.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    Root, identifier,
    pci::{self, AMAZON, Position},
};
use crate::contract::Adapter;

const VERBS_DEVICES: &str = "sys/class/infiniband";
const SLINGSHOT_DEVICES: &str = "sys/class/cxi";

/// In the order of preference: beside another fabric, RoCE is mostly the management network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Fabric {
    InfiniBand,
    Slingshot,
    Efa,
    Roce,
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::Slingshot => "Slingshot",
            Self::Efa => "EFA",
            Self::Roce => "RoCE",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum State {
    Active,
    /// It has a link, and waits for the subnet manager.
    Initializing,
    Down,
}

pub(crate) const LIBRARY: &str = "libibverbs.so.1";
pub(crate) const INSTALL: &str =
    "run `sudo apt install libibverbs1 ibverbs-providers` or `sudo dnf install libibverbs`";

pub(crate) struct Port {
    /// Such as `mlx5_0:1`, or `cxi0` for a device that has no numbered ports.
    pub name: String,
    pub fabric: Fabric,
    pub state: State,
    pub vendor: String,
    /// The PCI device id.
    pub model: String,
    pub position: Position,
    /// Holds its rate and its counters.
    pub folder: Root,
}

/// The device that a port's name starts with.
pub(crate) fn device_of(port: &str) -> &str {
    port.rsplit_once(':').map_or(port, |(device, _)| device)
}

impl Port {
    /// The network interface under a RoCE port.
    pub fn interface(&self) -> Option<String> {
        self.folder.read("gid_attrs/ndevs/0")
    }

    pub(super) fn adapter(&self, root: &Root) -> Adapter {
        let name = device_of(&self.name);
        match self.fabric {
            Fabric::Slingshot => adapter(root, &self.folder, None),
            _ => adapter(root, &root.join(VERBS_DEVICES).join(name), Some(name)),
        }
    }
}

/// The adapter of an entry of `sys/class`. `rdma` names its RDMA device, if it has one.
pub(super) fn adapter(root: &Root, entry: &Root, rdma: Option<&str>) -> Adapter {
    let device = entry.join("device");
    let position = Position::of(&device);
    let of_rdma = |file| identifier(root.join(VERBS_DEVICES).join(rdma?).read(file)?);
    Adapter {
        pci_address: position.address().map(str::to_owned),
        guid: of_rdma("node_guid"),
        firmware: of_rdma("fw_ver"),
        slot: position.slot(root),
        pcie: pci::link(&device),
    }
}

pub(crate) fn find(root: &Root, name: &str) -> Option<Port> {
    list(root).into_iter().find(|port| port.name == name)
}

pub(crate) fn list(root: &Root) -> Vec<Port> {
    let mut ports = Vec::new();
    for name in root.list(VERBS_DEVICES) {
        let device = root.join(VERBS_DEVICES).join(&name);
        let numbers = device.list("ports");
        ports.extend(numbers.iter().map(|it| verbs_port(&device, &name, it)));
    }
    for name in root.list(SLINGSHOT_DEVICES) {
        ports.push(slingshot_port(
            root.join(SLINGSHOT_DEVICES).join(&name),
            name,
        ));
    }
    ports
}

fn verbs_port(device: &Root, name: &str, number: &str) -> Port {
    let folder = device.join("ports").join(number);
    let vendor: String = device.read("device/vendor").unwrap_or_default();
    Port {
        name: format!("{name}:{number}"),
        fabric: match folder.read::<String>("link_layer").as_deref() {
            _ if vendor == AMAZON => Fabric::Efa,
            Some("Ethernet") => Fabric::Roce,
            _ => Fabric::InfiniBand,
        },
        state: match folder.read::<String>("state").as_deref() {
            Some("4: ACTIVE") => State::Active,
            Some("2: INIT" | "3: ARMED") => State::Initializing,
            _ => State::Down,
        },
        vendor,
        model: device.read("device/device").unwrap_or_default(),
        position: Position::of(&device.join("device")),
        folder,
    }
}

/// Its link's state is that of its Ethernet interface.
fn slingshot_port(folder: Root, name: String) -> Port {
    let device = folder.join("device");
    let is_down = |interface: &String| {
        let state = device.read::<String>(&format!("net/{interface}/operstate"));
        state.as_deref() == Some("down")
    };
    Port {
        name,
        fabric: Fabric::Slingshot,
        state: match device.list("net").iter().any(is_down) {
            true => State::Down,
            false => State::Active,
        },
        vendor: device.read("vendor").unwrap_or_default(),
        model: device.read("device").unwrap_or_default(),
        position: Position::of(&device),
        folder,
    }
}
