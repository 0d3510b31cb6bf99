//! RDMA devices: whether there are any, and whether this process can use them.

use std::io::ErrorKind;

use super::{Check, Node, Status};
use crate::platform::{
    inventory::{
        Root,
        pci::{self, AMAZON, MELLANOX},
        ports::{self, Fabric, Port, State, device_of},
    },
    verbs,
};

/// Many ordinary Ethernet cards are RDMA devices too, and have never had a cable.
pub(super) fn ports_in_use(root: &Root) -> Vec<Port> {
    let mut ports = ports::list(root);
    // Slingshot has no verbs.
    ports.retain(|port| port.fabric != Fabric::Slingshot);
    let up = ports.iter().filter(|port| is_up(port));
    let cabled = Vec::from_iter(up.map(|port| device_of(&port.name).to_owned()));
    ports.retain(|port| {
        [MELLANOX, AMAZON].contains(&&*port.vendor)
            || cabled.iter().any(|it| it == device_of(&port.name))
    });
    ports
}

fn is_up(port: &Port) -> bool {
    port.state == State::Active
}

impl Node<'_> {
    pub(super) fn driverless_adapter(&self) -> Option<Check> {
        let found = "an InfiniBand adapter is on the PCI bus, but there is no RDMA device";
        let fix = "run `sudo modprobe -a mlx5_ib ib_uverbs`, or pass the device into the container";
        (self.root.list("sys/class/infiniband").is_empty()
            && pci::has_infiniband_adapter(&self.root))
        .then(|| Check::new("rdma", Status::Warning, found).with_fix(fix))
    }

    /// Tells every fault at once, so that mending them takes one visit.
    pub(super) fn rdma(&self) -> Check {
        let faults = [ports_down(&self.ports), self.access(), self.verbs()];
        let joined = faults.into_iter().flatten().reduce(|all, next| Check {
            status: match all.status {
                Status::Miss => Status::Miss,
                _ => next.status,
            },
            found: format!("{}; {}", all.found, next.found),
            fix: format!("{}; {}", all.fix, next.fix),
            ..all
        });
        joined.unwrap_or_else(|| {
            let up = self.ports.len();
            Check::new("rdma", Status::Ok, format!("ports up: {up} of {up}"))
        })
    }

    fn access(&self) -> Option<Check> {
        let class = self.root.join("sys/class/infiniband_verbs");
        let files = class.list("");
        let mut devices = Vec::from_iter(self.ports.iter().map(|port| device_of(&port.name)));
        devices.dedup();
        let refusal = |device: &str| {
            let is_its = |file: &&String| {
                class.join(file).read::<String>("ibdev").as_deref() == Some(device)
            };
            match files.iter().find(is_its) {
                Some(file) => self.root.open(&format!("dev/infiniband/{file}")).err(),
                None => Some(ErrorKind::NotFound.into()),
            }
        };
        let (names, errors): (Vec<_>, Vec<_>) = (devices.iter())
            .filter_map(|&device| Some((device, refusal(device)?.kind())))
            .unzip();
        let (why, fix) = match errors.first()? {
            ErrorKind::NotFound => (
                "has no file".into(),
                "run `sudo modprobe ib_uverbs`, or pass /dev/infiniband into the container",
            ),
            other => (
                format!("cannot be opened ({other})"),
                "let the agent read and write /dev/infiniband/uverbs*: see their mode, and the \
                 device rules of its unit or container",
            ),
        };
        let found = format!("/dev/infiniband {why} for {}", names.join(", "));
        Some(fault(names.len() == devices.len(), found).with_fix(fix))
    }

    fn verbs(&self) -> Option<Check> {
        let absent = if self.software.verbs_devices.is_none() {
            verbs::LIBRARY
        } else if self.ports.iter().any(|port| port.name.starts_with("mlx5"))
            && !(self.loads)("libmlx5.so.1", "mlx5dv_query_device")
        {
            "libmlx5.so.1"
        } else {
            return None;
        };
        Some(fault(true, format!("{absent} does not load")).with_fix(verbs::INSTALL))
    }

    pub(super) fn locked_memory(&self) -> Check {
        match (self.locked_memory_advice)() {
            Some(advice) => Check::of_reason("locked-memory", Status::Miss, &advice),
            None => Check::new("locked-memory", Status::Ok, "1 GiB or more may be locked"),
        }
    }
}

fn ports_down(ports: &[Port]) -> Option<Check> {
    let down = ports.iter().filter(|port| !is_up(port));
    let down = Vec::from_iter(down.map(|port| port.name.as_str())).join(", ");
    let none_up = !ports.iter().any(is_up);
    let fix = match none_up {
        true => {
            "check the cables, the switch and the subnet manager with `ibstat`, or set \
             NVSHMEM_REMOTE_TRANSPORT=none if this node has no fabric"
        }
        false => "if those ports should be up, check their cables and switch with `ibstat`",
    };
    (!down.is_empty()).then(|| fault(none_up, format!("ports down: {down}")).with_fix(fix))
}

fn fault(leaves_no_device: bool, found: String) -> Check {
    let status = match leaves_no_device {
        true => Status::Miss,
        false => Status::Warning,
    };
    Check::new("rdma", status, found)
}
