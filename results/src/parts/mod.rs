//! From a finding to the parts that it names, and to the identifiers that a vendor asks for.

use fleetmark_proto::v1::{
    Benchmark, Device, Finding, FindingKind, Gpu, Inventory, Layout, Nic, Scope, Symptom,
};

use crate::{Place, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Node,
    Gpu,
    Nic,
    Switch,
    Fabric,
}

/// What a finding says of a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    AtFault,
    /// The fault is on the way between it and the other end.
    LinkEnd,
    /// The measurements cannot tell it from the finding's other candidates.
    Candidate,
}

impl Kind {
    pub fn word(self) -> &'static str {
        ["node", "gpu", "nic", "switch", "fabric"][self as usize]
    }
}

impl Role {
    pub fn word(self) -> &'static str {
        ["at-fault", "link-end", "candidate"][self as usize]
    }
}

/// Each is empty where it is unknown, or does not apply to the kind of part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identifiers<'a> {
    pub model: &'a str,
    pub serial: &'a str,
    pub uuid: &'a str,
    pub board_part_number: &'a str,
    pub slot: &'a str,
    pub vbios: &'a str,
    /// A NIC's, such as "mlx5_3:1".
    pub port: &'a str,
    pub guid: &'a str,
    pub firmware: &'a str,
    pub pci_address: &'a str,
}

impl<'a> Identifiers<'a> {
    pub fn of_gpu(gpu: &'a Gpu) -> Self {
        Self {
            model: &gpu.model,
            serial: &gpu.serial,
            uuid: &gpu.uuid,
            board_part_number: &gpu.board_part_number,
            slot: &gpu.slot,
            vbios: &gpu.vbios,
            pci_address: &gpu.pci_address,
            ..Self::default()
        }
    }

    pub fn of_port(inventory: Option<&'a Inventory>, port: &'a str) -> Self {
        let mut ids = Self {
            port,
            ..Self::default()
        };
        if let Some(nic) = inventory.and_then(|it| it.nics.iter().find(|nic| nic.name == port)) {
            (ids.guid, ids.firmware) = (&nic.guid, &nic.firmware);
            (ids.pci_address, ids.slot) = (&nic.pci_address, &nic.slot);
        }
        // Older agents give them only for the ports that they measure.
        let mut measured = inventory.iter().flat_map(|it| &it.rdma_ports);
        if let Some(it) = measured.find(|it| it.name == port && ids.guid.is_empty()) {
            (ids.guid, ids.firmware, ids.pci_address) = (&it.guid, &it.firmware, &it.pci_address);
        }
        ids
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part<'a> {
    pub kind: Kind,
    pub role: Role,
    /// As the finding has it. A GPU and the NIC beside it have the same.
    pub name: &'a str,
    /// The node that it is, or is in. A switch and a fabric have none.
    pub node: Option<&'a str>,
    pub ids: Identifiers<'a>,
}

impl<'a> Part<'a> {
    /// Those that are known, each with a label for a reader.
    pub fn identifiers(&self) -> impl Iterator<Item = (&'static str, &'a str)> + use<'a> {
        let ids = self.ids;
        let all = [
            ("model", ids.model),
            ("serial", ids.serial),
            ("UUID", ids.uuid),
            ("board part number", ids.board_part_number),
            ("slot", ids.slot),
            ("VBIOS", ids.vbios),
            ("port", ids.port),
            ("GUID", ids.guid),
            ("firmware", ids.firmware),
            ("PCI address", ids.pci_address),
        ];
        all.into_iter().filter(|(_, value)| !value.is_empty())
    }
}

/// The node's name, and the rest, such as ":3" or "/mlx5_0:1".
pub fn split_subject(subject: &str) -> (&str, &str) {
    subject.split_at(subject.find([':', '/']).unwrap_or(subject.len()))
}

/// None if the run does not have it.
pub fn place(site: &Site, subject: &str) -> Option<Place> {
    let node = site.node(split_subject(subject).0)?;
    let mut own = site.places_of(node).iter().copied();
    own.find(|&it| site.name(it) == subject)
}

/// At least one part for each of the finding's subjects.
pub fn of<'a>(layout: &'a Layout, site: &Site, finding: &'a Finding) -> Vec<Part<'a>> {
    let benchmark = (layout.benchmarks.iter()).find(|it| it.name == finding.benchmark);
    let kinds = kinds_at_a_gpu(finding, benchmark);
    let role = match finding.kind() {
        FindingKind::Link => Role::LinkEnd,
        FindingKind::Undecided => Role::Candidate,
        FindingKind::Gpu if kinds.len() > 1 => Role::Candidate,
        _ => Role::AtFault,
    };
    let mut parts = Vec::new();
    for name in &finding.subjects {
        let (node, rest) = split_subject(name);
        let known = site.node(node).and_then(|it| layout.nodes.get(it));
        let inventory = known.and_then(|it| it.inventory.as_ref());
        let (node, found) = match finding.kind() {
            FindingKind::Fabric => (None, vec![(Kind::Fabric, Identifiers::default())]),
            // An undecided finding's candidates may be switches.
            kind if kind == FindingKind::Switch
                || kind == FindingKind::Undecided && known.is_none() =>
            {
                (None, vec![(Kind::Switch, Identifiers::default())])
            }
            _ => (Some(node), in_node(inventory, rest, finding, kinds)),
        };
        parts.extend(found.into_iter().map(|(kind, ids)| Part {
            kind,
            role,
            name,
            node,
            ids,
        }));
    }
    parts
}

/// What a subject such as "n07:3" stands for in this finding.
fn kinds_at_a_gpu(finding: &Finding, benchmark: Option<&Benchmark>) -> &'static [Kind] {
    let is_in_one_node =
        matches!(&finding.subjects[..], [a, b] if split_subject(a).0 == split_subject(b).0);
    let is_local =
        benchmark.is_some_and(|it| matches!(it.scope(), Scope::Local | Scope::PairInNode));
    match finding.kind() {
        FindingKind::Nic => &[Kind::Nic],
        FindingKind::Gpu if finding.device() == Device::GpuOrNic => &[Kind::Gpu, Kind::Nic],
        FindingKind::Gpu => &[Kind::Gpu],
        _ if benchmark.is_some_and(|it| it.on_nic) => &[Kind::Nic],
        // NVLink may join nodes too.
        _ if is_in_one_node || is_local || finding.device() == Device::Gpu => &[Kind::Gpu],
        FindingKind::Link => &[Kind::Nic],
        _ => &[Kind::Gpu, Kind::Nic],
    }
}

/// `rest` follows the node's name in a subject.
fn in_node<'a>(
    inventory: Option<&'a Inventory>,
    rest: &'a str,
    finding: &Finding,
    kinds: &[Kind],
) -> Vec<(Kind, Identifiers<'a>)> {
    let nic = |port: &'a str| (Kind::Nic, Identifiers::of_port(inventory, port));
    let number: Option<u32> = rest.strip_prefix(':').and_then(|it| it.parse().ok());
    let mut found = Vec::new();
    if let Some(port) = rest.strip_prefix('/') {
        found.push(nic(port));
    } else if rest.is_empty() {
        found.push((Kind::Node, Identifiers::default()));
    } else if kinds.contains(&Kind::Gpu) {
        // A GPU that the inventory lacks has left its number to the next one.
        let is_missing = finding.symptom() == Symptom::Absent && finding.benchmark.is_empty();
        let gpu = number.and_then(|it| inventory?.gpus.get(it as usize));
        let ids = gpu.filter(|_| !is_missing).map(Identifiers::of_gpu);
        found.push((Kind::Gpu, ids.unwrap_or_default()));
    }
    let mut ports = inventory.map_or_else(Vec::new, |it| ports_named(it, finding));
    if ports.is_empty() && number.is_some() && kinds.contains(&Kind::Nic) {
        let all = inventory.iter().flat_map(|it| &it.rdma_ports);
        ports.extend(all.filter(|it| it.gpu == number).map(|it| &*it.name));
    }
    ports.retain(|&port| rest.strip_prefix('/') != Some(port));
    found.extend(ports.into_iter().map(nic));
    if found.is_empty() {
        found.push((Kind::Nic, Identifiers::default()));
    }
    found
}

/// Only the finding knows which port carried a GPU's data, or which is down and so serves no GPU.
fn ports_named<'a>(inventory: &'a Inventory, finding: &Finding) -> Vec<&'a str> {
    let is_named = |nic: &&Nic| {
        let device = nic.name.split(':').next().filter(|_| nic.up);
        (finding.ports.iter()).any(|it| *it == nic.name || Some(it.as_str()) == device)
    };
    Vec::from_iter(inventory.nics.iter().filter(is_named).map(|it| &*it.name))
}

#[cfg(test)]
mod tests;
