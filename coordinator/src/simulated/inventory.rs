//! What a made-up node is made of. Its rates are those of an H100 server, and its identifiers say
//! that they are made up.

use anyhow::{Context, ensure};
use fleetmark_proto::v1::{Gpu, Inventory, Nic, PcieLink, RdmaPort};
use fleetmark_results::Place;

use super::{
    Fleet,
    fault::{self, Part},
    flow::Server,
};

const PCIE: PcieLink = PcieLink {
    generation: 5,
    max_generation: 5,
    width: 16,
    max_width: 16,
};
const FIRMWARE: &str = "simulated";
/// In the identifiers of a part that has been replaced.
const NEW: &str = "new-";

pub fn nic_name(position: usize) -> String {
    format!("sim_{position}:1")
}

/// That of a GPU by its UUID, or of a NIC by its name.
pub fn position(device: &str) -> Option<usize> {
    let (_, number) = device.trim_end_matches(":1").rsplit_once(['-', '_'])?;
    number.parse().ok()
}

impl Fleet {
    /// Reads a name as findings write it: `sim21`, `sim21:3` or `sim07/sim_2:1`.
    pub(super) fn replaced_part(&self, text: &str) -> anyhow::Result<Part> {
        let Some((node, nic)) = text.split_once('/') else {
            let place = fault::place(text, self)?;
            if place.gpu().is_none() {
                return Ok(Part::Node(place.node()));
            }
            ensure!(self.description.gpus > 0, "the nodes have no GPU");
            return Ok(Part::Gpu(place));
        };
        let nics = self.description.nics();
        let position = (0..nics).find(|&it| nic_name(it) == nic).with_context(|| {
            format!("there is no NIC {nic:?}: a node has {nics}, named from sim_0:1")
        })?;
        let node = fault::node(node, self)?;
        Ok(Part::Nic(Place::new(node, Some(position))))
    }

    pub(super) fn place_of_uuid(&self, uuid: &str) -> Option<Place> {
        let tag = uuid.strip_prefix("GPU-")?.trim_start_matches(NEW);
        let (name, position) = tag.rsplit_once('-')?;
        Some(Place::new(*self.numbers.get(name)?, position.parse().ok()))
    }

    /// What tells one part from every other of its kind, such as `sim21-3`.
    fn tag(&self, kind: fn(Place) -> Part, node: usize, position: usize) -> String {
        let parts = [Part::Node(node), kind(Place::new(node, Some(position)))];
        let is_new = parts.iter().any(|part| self.replaced.contains(part));
        let age = if is_new { NEW } else { "" };
        format!("{age}{}-{position}", self.names[node])
    }

    fn gpu(&self, node: usize, position: usize) -> Gpu {
        let tag = self.tag(Part::Gpu, node, position);
        let has_nvswitch = self.description.server == Server::Nvswitch;
        Gpu {
            uuid: format!("GPU-{tag}"),
            pci_address: format!("0000:{:02x}:00.0", 0x10 + 8 * position),
            model: "Simulated GPU".into(),
            memory_bytes: 80 << 30,
            numa_node: Some(self.description.socket(position)),
            mig: false,
            pcie: Some(PCIE),
            serial: format!("SN-{tag}"),
            board_part_number: "PN-simulated".into(),
            slot: match has_nvswitch {
                true => format!("module {}", position + 1),
                false => (position + 1).to_string(),
            },
            vbios: FIRMWARE.into(),
            max_memory_clock_mhz: Some(2619),
            memory_bus_bits: Some(5120),
            nvswitch_links: has_nvswitch.then_some(18),
            nvlink_megabytes_per_second: has_nvswitch.then_some(26_562),
        }
    }

    fn nic(&self, node: usize, position: usize) -> Nic {
        Nic {
            name: nic_name(position),
            rdma: true,
            up: !self.is_dead(Part::Nic(Place::new(node, Some(position)))),
            gigabits_per_second: Some(400.0),
            pci_address: format!("0000:{:02x}:00.0", 0x14 + 8 * position),
            guid: format!("GUID-{}", self.tag(Part::Nic, node, position)),
            firmware: FIRMWARE.into(),
            slot: (position + 21).to_string(),
            pcie: Some(PCIE),
            ..Nic::default()
        }
    }

    pub(super) fn inventory(&self, node: usize) -> Inventory {
        let name = &self.names[node];
        let is_there = |&gpu: &usize| !self.is_dead(Part::Gpu(Place::new(node, Some(gpu))));
        let gpus = Vec::from_iter((0..self.description.gpus).filter(is_there));
        let nics = Vec::from_iter((0..self.description.nics()).map(|it| self.nic(node, it)));
        let port = |(position, nic): (usize, &Nic)| RdmaPort {
            name: nic.name.clone(),
            pci_address: nic.pci_address.clone(),
            guid: nic.guid.clone(),
            firmware: nic.firmware.clone(),
            gpu: gpus.binary_search(&position).ok().map(|gpu| gpu as u32),
        };
        let working = nics.iter().enumerate().filter(|(_, nic)| nic.up);
        Inventory {
            rdma_ports: working.map(port).collect(),
            hostname: name.clone(),
            boot_id: name.clone(),
            cpu_model: "Simulated CPU".into(),
            cpus: 64,
            numa_nodes: 1 + u32::from(self.description.server == Server::TwoSockets),
            memory_bytes: 1 << 40,
            gpus: gpus.into_iter().map(|it| self.gpu(node, it)).collect(),
            nics,
            versions: [("driver".to_owned(), "simulated".to_owned())].into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn fleet(replaced: &str) -> anyhow::Result<Fleet> {
        Fleet::parse(&format!("nodes = 3\ngpus = 2\nreplaced = [{replaced}]"))
    }

    fn identifiers(fleet: &Fleet) -> BTreeSet<String> {
        let of_node = |node| {
            let inventory = fleet.inventory(node);
            let gpus = inventory.gpus.into_iter();
            let ports = inventory.rdma_ports.into_iter();
            (gpus.flat_map(|it| [it.uuid, it.serial])).chain(ports.map(|it| it.guid))
        };
        (0..3).flat_map(of_node).collect()
    }

    #[test]
    fn only_the_replaced_parts_have_new_identifiers() {
        let before = identifiers(&fleet("").unwrap());
        assert_eq!(before.len(), 3 * 2 * 3);
        let repaired = fleet("'sim1:0', 'sim2/sim_1:1'").unwrap();
        assert_eq!(
            Vec::from_iter(identifiers(&repaired).difference(&before)),
            ["GPU-new-sim1-0", "GUID-new-sim2-1", "SN-new-sim1-0"]
        );
        let place = repaired.place_of_uuid("GPU-new-sim1-0");
        assert_eq!(place, Some(Place::new(1, Some(0))));
        let new_node = identifiers(&fleet("'sim0'").unwrap());
        assert_eq!(new_node.difference(&before).count(), 2 * 3);
    }

    #[test]
    fn a_part_that_the_fleet_lacks_cannot_be_replaced() {
        for (part, said) in [
            ("'sim7:0'", "there is no node \"sim7\""),
            ("'sim1:2'", "names no GPU"),
            ("'sim1/mlx5_0:1'", "there is no NIC \"mlx5_0:1\""),
        ] {
            let error = format!("{:#}", fleet(part).err().unwrap());
            assert!(error.contains(said), "{error}");
        }
    }
}
