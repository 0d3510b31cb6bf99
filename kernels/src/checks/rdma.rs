//! RDMA devices: whether there are any, and whether this process can use them.

use std::io::ErrorKind;

use super::{Check, Node, Status};

pub(super) const VERBS: &str = "libibverbs.so.1";
const MELLANOX: &str = "0x15b3";
const AMAZON: &str = "0x1d0f";
const INFINIBAND_CONTROLLER: &str = "0x0207";

pub(super) struct Device {
    pub name: String,
    vendor: String,
    ports_up: usize,
    ports_down: Vec<String>,
}

impl Device {
    pub fn is_mellanox(&self) -> bool {
        self.vendor == MELLANOX
    }

    pub fn is_efa(&self) -> bool {
        self.vendor == AMAZON
    }
}

impl Node<'_> {
    pub(super) fn network(&self) -> [Check; 5] {
        let devices = self.rdma_devices();
        let transport = self.settings.transport();
        let unused = if transport == "none" && !self.settings.is_on("IB_ENABLE_IBGDA") {
            Some("NVSHMEM_REMOTE_TRANSPORT is none")
        } else {
            devices.is_empty().then_some("no RDMA device is in use")
        };
        let needless = |name| Some(Check::new(name, Status::NotApplicable, unused?));
        let with_gpu = |name, check: fn(&Self, &[Device]) -> Check| {
            needless(name).unwrap_or_else(|| match self.survey.require_gpu() {
                Ok(()) => check(self, &devices),
                Err(_) => self.without_gpu(name),
            })
        };
        let rdma = self.driverless_adapter().or_else(|| needless("rdma"));
        [
            rdma.unwrap_or_else(|| self.rdma(&devices)),
            with_gpu("peer-memory", Self::peer_memory),
            with_gpu("gdrcopy", Self::gdrcopy),
            with_gpu("ibgda", Self::ibgda),
            needless("locked-memory").unwrap_or_else(|| self.locked_memory()),
        ]
    }

    fn rdma_devices(&self) -> Vec<Device> {
        let class = self.root.join("sys/class/infiniband");
        let describe = |name: String| {
            let nics = self.survey.inventory.nics.iter().filter(|nic| nic.rdma);
            let ports = nics.filter(|nic| nic.name.rsplit_once(':').is_some_and(|it| it.0 == name));
            let (up, down): (Vec<_>, Vec<_>) = ports.partition(|port| port.up);
            Device {
                vendor: class.join(&name).read("device/vendor").unwrap_or_default(),
                ports_up: up.len(),
                ports_down: down.iter().map(|port| port.name.clone()).collect(),
                name,
            }
        };
        // Many ordinary Ethernet cards are RDMA devices too, and have never had a cable.
        let is_meant = |it: &Device| it.is_mellanox() || it.is_efa() || it.ports_up > 0;
        let devices = class.list("").into_iter().map(describe);
        devices.filter(is_meant).collect()
    }

    fn driverless_adapter(&self) -> Option<Check> {
        let found = "an InfiniBand adapter is on the PCI bus, but no RDMA device shows";
        let fix = "run `sudo modprobe -a mlx5_ib ib_uverbs`, or pass the device into the container";
        (self.root.list("sys/class/infiniband").is_empty()
            && self.has_pci_device(MELLANOX, INFINIBAND_CONTROLLER))
        .then(|| Check::new("rdma", Status::Warning, found).with_fix(fix))
    }

    /// Tells every fault at once, so that mending them takes one visit.
    fn rdma(&self, devices: &[Device]) -> Check {
        let faults = [ports(devices), self.access(devices), self.verbs(devices)];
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
            let up: usize = devices.iter().map(|device| device.ports_up).sum();
            Check::new("rdma", Status::Ok, format!("ports up: {up} of {up}"))
        })
    }

    fn access(&self, devices: &[Device]) -> Option<Check> {
        let class = self.root.join("sys/class/infiniband_verbs");
        let files = class.list("");
        let refusal = |device: &Device| {
            let is_its = |file: &&String| {
                class.join(file).read::<String>("ibdev").as_ref() == Some(&device.name)
            };
            match files.iter().find(is_its) {
                Some(file) => self.root.open(&format!("dev/infiniband/{file}")).err(),
                None => Some(ErrorKind::NotFound.into()),
            }
        };
        let (names, errors): (Vec<_>, Vec<_>) = (devices.iter())
            .filter_map(|device| Some((device.name.as_str(), refusal(device)?.kind())))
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

    fn verbs(&self, devices: &[Device]) -> Option<Check> {
        let absent = if !(self.loads)(VERBS, "ibv_get_device_list") {
            VERBS
        } else if devices.iter().any(|device| device.name.starts_with("mlx5"))
            && !(self.loads)("libmlx5.so.1", "mlx5dv_query_device")
        {
            "libmlx5.so.1"
        } else {
            return None;
        };
        Some(fault(true, format!("{absent} does not load")).with_fix(
            "run `sudo apt install libibverbs1 ibverbs-providers` or `sudo dnf install libibverbs`",
        ))
    }

    fn locked_memory(&self) -> Check {
        match (self.locked_memory_advice)() {
            Some(advice) => Check::of_reason("locked-memory", Status::Miss, &advice),
            None => Check::new("locked-memory", Status::Ok, "1 GiB or more may be locked"),
        }
    }
}

fn ports(devices: &[Device]) -> Option<Check> {
    let down = devices.iter().flat_map(|device| &device.ports_down);
    let down = Vec::from_iter(down.map(String::as_str)).join(", ");
    let none_up = devices.iter().all(|device| device.ports_up == 0);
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
