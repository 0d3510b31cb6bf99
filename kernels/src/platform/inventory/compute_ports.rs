//! Which RDMA ports are endpoints: those that carry compute traffic, or those that were named.

use std::collections::BTreeSet;

use super::{
    Root,
    affinity::{self, Nic, is_named},
    pci::{self, Distance, Position},
    ports::{self, Fabric, Port, State},
};
use crate::{
    contract::{Adapter, Gpu, RdmaPort},
    platform::dynamic::Library,
};

/// In the order of their GPUs, and then of the PCI bus.
pub(super) fn choose(root: &Root, named: &[String], visible: &[Gpu]) -> Vec<RdmaPort> {
    // A sandbox may hide the bus, and a job may be shown only some GPUs.
    let mut addresses = BTreeSet::from_iter(pci::gpus(root));
    addresses.extend(visible.iter().map(|gpu| gpu.pci_address.clone()));
    let addresses = Vec::from_iter(addresses);
    let gpus = Vec::from_iter(addresses.iter().map(|it| Position::at(root, it)));

    let mut ports = ports::list(root);
    ports.retain(|port| port.fabric != Fabric::Slingshot);
    ports.sort_by(|a, b| a.position.address().cmp(&b.position.address()));
    match named {
        [] => drop_management(root, &mut ports),
        _ => ports.retain(|port| named.iter().any(|name| is_named(&port.name, name))),
    }
    let nics = Vec::from_iter(ports.iter().map(|port| Nic::new(port, &gpus)));
    let mut nics = Vec::from_iter(&nics);
    if named.is_empty() {
        keep_compute_fabric(&mut nics, gpus.len());
    }
    let owned = Vec::from_iter((0..gpus.len()).map(|gpu| affinity::own(gpu, &nics, &nics)));
    let gpu_of = |nic: &Nic| {
        let owner = owned.iter().position(|own| *own == Some(nic));
        owner.or_else(|| (0..gpus.len()).min_by_key(|&gpu| nic.distance(gpu)))
    };
    nics.retain(|nic| !named.is_empty() || nic.state == State::Active);
    nics.sort_by_key(|nic| gpu_of(nic));
    let port = |nic: &&Nic| RdmaPort {
        name: nic.name.clone(),
        adapter: (ports.iter().find(|it| it.name == nic.name))
            .map_or_else(Adapter::default, |it| it.adapter(root)),
        gpu_address: gpu_of(nic).map(|gpu| addresses[gpu].clone()),
    };
    nics.iter().map(port).collect()
}

/// The RoCE port with the default route is the node's way to the outside, if it has any other.
fn drop_management(root: &Root, ports: &mut Vec<Port>) {
    let outward = default_route(root);
    let is_other = |port: &Port| outward.is_none() || port.interface() != outward;
    let is_other = |port: &Port| port.fabric != Fabric::Roce || is_other(port);
    if (ports.iter()).any(|port| is_other(port) && port.state != State::Down) {
        ports.retain(is_other);
    }
}

/// Its interface.
fn default_route(root: &Root) -> Option<String> {
    let table: String = root.read("proc/net/route")?;
    let default = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [interface, "00000000", _, _, _, _, metric, "00000000", ..] => {
            Some((metric.parse::<u32>().ok()?, interface.to_owned()))
        }
        _ => None,
    };
    Some(table.lines().filter_map(default).min()?.1)
}

/// Ports that are down count too, so that a storage port never takes a dead one's place. Rates do
/// not, since a port that has become narrow must still be measured.
fn keep_compute_fabric(nics: &mut Vec<&Nic>, gpus: usize) {
    let nearest = |nics: &[&Nic], fabric: Fabric| -> Vec<Option<Distance>> {
        let own = || nics.iter().filter(|nic| nic.fabric == fabric);
        Vec::from_iter((0..gpus).map(|gpu| own().map(|nic| nic.distance(gpu)).min()))
    };
    let beside_gpus = |fabric| {
        let distances = nearest(nics, fabric).into_iter();
        distances.filter(|&it| it == Some(Distance::Switch)).count()
    };
    let rank = |nic: &&Nic| {
        (
            gpus - beside_gpus(nic.fabric),
            nic.state == State::Down,
            nic.fabric,
        )
    };
    let Some((.., fabric)) = nics.iter().map(rank).min() else {
        return;
    };
    nics.retain(|nic| nic.fabric == fabric);
    if gpus == 0 {
        return;
    }
    let least = nearest(nics, fabric);
    nics.retain(|nic| (0..gpus).any(|gpu| least[gpu] == Some(nic.distance(gpu))));
    let model = affinity::commonest_model(nics);
    let is_usual = |nic: &&Nic| Some(nic.model.as_str()) == model;
    if nics.iter().copied().filter(is_usual).count() >= gpus {
        nics.retain(is_usual);
    }
}

/// Why none of the `chosen` can be measured, and what to do.
pub(super) fn why_unusable(root: &Root, named: &[String], chosen: &[RdmaPort]) -> Option<String> {
    let all = ports::list(root);
    let is_chosen = |port: &&Port| chosen.iter().any(|it| it.name == port.name);
    let has = |fabric| all.iter().any(|port| port.fabric == fabric);
    let lacking = (named.iter()).find(|name| !all.iter().any(|it| is_named(&it.name, name)));
    Some(match (chosen, lacking) {
        ([], Some(name)) => format!(
            "--rdma-device names {name}, which this node does not have: `ibv_devices` lists its devices"
        ),
        ([], _) if has(Fabric::Slingshot) => {
            "Slingshot has no RDMA verbs: measure it with nvshmem.put".into()
        }
        ([], _) if all.is_empty() => {
            "this node has no RDMA device: if it has an adapter, load its \
            driver, or pass it into the container"
                .into()
        }
        ([], _) => {
            "no RDMA port of the compute fabric is up: check the cables, the switch and the subnet \
            manager with `ibstat`, or choose ports with --rdma-device"
                .into()
        }
        _ if all
            .iter()
            .filter(is_chosen)
            .all(|it| it.fabric == Fabric::Efa) =>
        {
            "EFA has no reliable queue pairs: measure it with nvshmem.put or NCCL".into()
        }
        _ => format!(
            "{}: {}",
            Library::open(ports::LIBRARY.as_ref()).err()?,
            ports::INSTALL
        ),
    })
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    /// A port's device, its PCIe switch, its link layer and its state.
    type Made = (&'static str, u32, &'static str, &'static str);
    const UP: &str = "4: ACTIVE";
    const DOWN: &str = "1: DOWN";

    /// It has a GPU under each of the switches 1 and 2, if `has_gpus`. `eth` has the default route.
    fn node(has_gpus: bool, ports: &[Made]) -> (Root, tempfile::TempDir) {
        let route = "Iface Destination Gateway Flags RefCnt Use Metric Mask\n\
            eth 00000000 0100000A 0003 0 0 100 00000000";
        let (root, folder) = Root::with(&[("proc/net/route", route)]);
        let write = |path: String, text: &str| {
            let path = folder.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let plug = |switch: u32, slot: usize, vendor, link: String| {
            let device =
                format!("sys/devices/pci0000:00/0000:0{switch}:00.0/0000:{switch}{slot}:00.0");
            write(format!("{device}/vendor"), vendor);
            write(format!("{device}/class"), "0x030200");
            let link = folder.path().join(link);
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(folder.path().join(device), link).unwrap();
        };
        for switch in (1..=2).filter(|_| has_gpus) {
            plug(
                switch,
                0,
                "0x10de",
                format!("sys/bus/pci/devices/0000:{switch}0:00.0"),
            );
        }
        for (slot, &(name, switch, layer, state)) in (1..).zip(ports) {
            let device = format!("sys/class/infiniband/{name}");
            let vendor = if name == "efa" {
                pci::AMAZON
            } else {
                pci::MELLANOX
            };
            plug(switch, slot, vendor, format!("{device}/device"));
            write(format!("{device}/ports/1/link_layer"), layer);
            write(format!("{device}/ports/1/state"), state);
            write(format!("{device}/ports/1/gid_attrs/ndevs/0"), name);
        }
        (root, folder)
    }

    fn chosen(has_gpus: bool, named: &[&str], ports: &[Made]) -> String {
        let named = Vec::from_iter(named.iter().map(|it| it.to_string()));
        let ports = choose(&node(has_gpus, ports).0, &named, &[]).into_iter();
        let show =
            |it: RdmaPort| it.name + "@" + it.gpu_address.as_deref().map_or("", |it| &it[5..7]);
        Vec::from_iter(ports.map(show)).join(" ")
    }

    const SERVER: [Made; 4] = [
        ("second", 2, "InfiniBand", UP),
        ("first", 1, "InfiniBand", UP),
        ("storage", 3, "InfiniBand", UP),
        ("eth", 4, "Ethernet", UP),
    ];

    #[test]
    fn the_ports_beside_the_gpus_are_chosen_in_their_order() {
        assert_eq!(chosen(true, &[], &SERVER), "first:1@10 second:1@20");
        let roce = SERVER.map(|it| {
            if it.1 < 3 {
                (it.0, it.1, "Ethernet", UP)
            } else {
                it
            }
        });
        assert_eq!(chosen(true, &[], &roce), "first:1@10 second:1@20");
    }

    #[test]
    fn a_storage_port_does_not_stand_in_for_one_that_is_down() {
        let mut ports = SERVER;
        ports[1].3 = DOWN;
        assert_eq!(chosen(true, &[], &ports), "second:1@20");
        assert_eq!(
            chosen(true, &["first", "eth:1"], &ports),
            "first:1@10 eth:1@20"
        );
    }

    #[test]
    fn the_management_port_does_not_stand_in_for_a_fabric_that_is_not_up_yet() {
        for (has_gpus, state) in [(true, DOWN), (true, "2: INIT"), (false, "2: INIT")] {
            let mut ports = SERVER;
            ports[..3].iter_mut().for_each(|it| it.3 = state);
            assert_eq!(chosen(has_gpus, &[], &ports), "", "{has_gpus} {state}");
        }
    }

    #[test]
    fn without_gpus_only_the_management_port_is_left_out_unless_it_is_the_only_one() {
        assert_eq!(chosen(false, &[], &SERVER), "first:1@ second:1@ storage:1@");
        let roce = [("fast", 1, "Ethernet", UP), SERVER[3]];
        assert_eq!(chosen(false, &[], &roce), "fast:1@");
        assert_eq!(chosen(false, &[], &roce[1..]), "eth:1@");
    }

    #[test]
    fn a_node_that_cannot_be_measured_says_why() {
        for (ports, named, said) in [
            (&[][..], None, "has no RDMA device"),
            (
                &[("first", 1, "InfiniBand", DOWN)],
                None,
                "no RDMA port of the compute fabric is up",
            ),
            (
                &[("efa", 1, "Unspecified", UP)],
                None,
                "EFA has no reliable queue pairs",
            ),
            (&SERVER, Some("mlx5_9".to_owned()), "names mlx5_9"),
        ] {
            let ((root, _folder), named) = (node(true, ports), Vec::from_iter(named));
            let why = why_unusable(&root, &named, &choose(&root, &named, &[])).unwrap();
            assert!(why.contains(said), "{why}");
        }
    }
}
