//! How a node has changed between two runs.

use fleetmark_proto::v1::{Gpu, Inventory, Node, Replacement};
use fleetmark_results::Place;

/// Whether the same numbers stand for the same GPUs and ports.
pub fn has_same_slots(old: &Node, new: &Node) -> bool {
    let slots = |node: &Node| {
        let gpus = node.gpus().iter().map(|it| it.pci_address.clone());
        let ports = node.rdma_ports().iter().map(|it| it.name.clone());
        Vec::from_iter(gpus.chain(ports))
    };
    slots(old) == slots(new)
}

/// Each with its place, as if the node were the first. A NIC that is no endpoint has the node's.
pub fn replacements(old: &Node, new: &Node) -> Vec<(Place, Replacement)> {
    let mut found = Vec::new();
    let is_same = has_same_slots(old, new);
    for (number, gpu) in new.gpus().iter().enumerate() {
        let is_its_slot = |it: &&Gpu| it.pci_address == gpu.pci_address;
        let was = match is_same {
            // The slices of one GPU have the same address.
            true => old.gpus().get(number),
            false => old.gpus().iter().find(is_its_slot),
        };
        let part = format!("GPU {}:{number}", new.name);
        let changed = was.and_then(|was| {
            change(&part, "serial", &was.serial, &gpu.serial)
                .or_else(|| change(&part, "UUID", &was.uuid, &gpu.uuid))
        });
        found.extend(changed.map(|it| (Place::new(0, Some(number)), it)));
    }
    let nics = |node| Option::iter(node).flat_map(|it: &Inventory| &it.nics);
    for nic in nics(&new.inventory) {
        let was = nics(&old.inventory).find(|it| it.name == nic.name);
        let part = format!("NIC {}/{}", new.name, nic.name);
        let port = new.rdma_ports().iter().position(|it| it.name == nic.name);
        let changed = was.and_then(|was| change(&part, "GUID", &was.guid, &nic.guid));
        let place = port.map_or(Place::new(0, None), |port| Place::of_nic(0, port));
        found.extend(changed.map(|it| (place, it)));
    }
    found
}

/// What could not be read has not changed.
fn change(part: &str, kind: &str, was: &str, now: &str) -> Option<Replacement> {
    (was != now && !was.is_empty() && !now.is_empty()).then(|| Replacement {
        part: part.into(),
        was: format!("{kind} {was}"),
        now: format!("{kind} {now}"),
    })
}

/// The components, such as "driver", that have another version now.
pub fn updated<'a>(old: &'a Node, new: &'a Node) -> impl Iterator<Item = &'a str> {
    let both = old.inventory.iter().zip(&new.inventory);
    both.flat_map(|(old, new)| {
        let is_other =
            |it: &(&String, &String)| old.versions.get(it.0).is_some_and(|was| was != it.1);
        new.versions.iter().filter(is_other).map(|it| it.0.as_str())
    })
}
