//! Network interfaces and RDMA ports, from sysfs.

use std::net::IpAddr;

use super::{
    ports::{self, Port, State},
    root::Root,
};
use crate::contract::Nic;

const INTERFACE_ERRORS: &[&str] = &["statistics/rx_errors", "statistics/tx_errors"];
const PORT_ERRORS: &[&str] = &[
    "counters/symbol_error",
    "counters/port_rcv_errors",
    "counters/link_downed",
    "counters/link_error_recovery",
    "counters/local_link_integrity_errors",
];

pub(super) fn of_host(root: &Root) -> Vec<Nic> {
    let addresses = if_addrs::get_if_addrs().unwrap_or_default();
    describe(
        root,
        &Vec::from_iter(addresses.iter().map(|a| (&*a.name, a.ip()))),
    )
}

/// `addresses` are by interface name.
fn describe(root: &Root, addresses: &[(&str, IpAddr)]) -> Vec<Nic> {
    let mut nics = Vec::new();
    for name in root.list("sys/class/net") {
        let nic = interface(root, name, addresses);
        // A container host has hundreds of virtual interfaces that lead nowhere.
        if !nic.is_virtual || !nic.addresses.is_empty() {
            nics.push(nic);
        }
    }
    nics.extend(ports::list(root).into_iter().map(|it| port(root, it)));
    nics
}

fn interface(root: &Root, name: String, addresses: &[(&str, IpAddr)]) -> Nic {
    let folder = &root.join("sys/class/net").join(&name);
    let rdma_device = folder.list("device/infiniband").pop();
    let reaches_out = |ip: &IpAddr| match ip {
        IpAddr::V4(ip) => !ip.is_loopback(),
        IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local(),
    };
    let own = addresses.iter().filter(|(owner, _)| *owner == name);
    let addresses = own.map(|&(_, ip)| ip).filter(reaches_out);
    // The speed is -1 where it is unknown.
    let megabits = folder.read::<f32>("speed").filter(|&speed| speed > 0.0);
    Nic {
        addresses: addresses.map(|ip| ip.to_string()).collect(),
        name,
        rdma: false,
        up: folder.read("carrier") == Some(1),
        gigabits_per_second: megabits.map(|megabits| megabits / 1000.0),
        numa_node: folder.read("device/numa_node"),
        errors: total(folder, INTERFACE_ERRORS),
        is_virtual: !folder.has("device"),
        adapter: ports::adapter(root, folder, rdma_device.as_deref()),
    }
}

fn port(root: &Root, port: Port) -> Nic {
    // Such as "400 Gb/sec (4X NDR)".
    let rate = port.folder.read::<String>("rate");
    Nic {
        adapter: port.adapter(root),
        name: port.name,
        rdma: true,
        up: port.state == State::Active,
        gigabits_per_second: rate.and_then(|rate| rate.split(' ').next()?.parse().ok()),
        numa_node: port.position.numa_node,
        addresses: Vec::new(),
        errors: total(&port.folder, PORT_ERRORS),
        is_virtual: false,
    }
}

fn total(folder: &Root, counters: &[&str]) -> u64 {
    let counts = counters.iter().filter_map(|counter| folder.read(counter));
    counts.fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::contract::{Adapter, PcieLink};

    #[test]
    fn a_port_and_its_interface_name_the_same_adapter() {
        const DEVICE: &str = "sys/devices/pci0000:00/0000:1a:00.1";
        let of_device = [
            ("current_link_speed", "16.0 GT/s PCIe"),
            ("max_link_speed", "32 GT/s"),
            ("current_link_width", "8"),
            ("max_link_width", "16"),
            ("infiniband/mlx5_0/uevent", ""),
        ];
        let others = [
            ("sys/bus/pci/slots/7/address", "0000:1a:00"),
            ("sys/class/net/eth0/carrier", "1"),
            (
                "sys/class/infiniband/mlx5_0/node_guid",
                "a088:c203:0012:3456",
            ),
            ("sys/class/infiniband/mlx5_0/fw_ver", "28.39.1002"),
            ("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN"),
            ("sys/class/infiniband/vf/node_guid", "0000:0000:0000:0000"),
            ("sys/class/infiniband/vf/fw_ver", ""),
            (
                "sys/class/infiniband/vf/device/current_link_speed",
                "Unknown",
            ),
            ("sys/class/infiniband/vf/ports/1/state", "1: DOWN"),
        ];
        let mut files = Vec::from(others.map(|(path, text)| (path.to_owned(), text)));
        files.extend(of_device.map(|(file, text)| (format!("{DEVICE}/{file}"), text)));
        let (root, folder) = Root::with(&files);
        for entry in ["net/eth0", "infiniband/mlx5_0"] {
            let link = folder.path().join(format!("sys/class/{entry}/device"));
            symlink(folder.path().join(DEVICE), link).unwrap();
        }
        let card = Adapter {
            pci_address: Some("0000:1a:00.1".into()),
            guid: Some("a088:c203:0012:3456".into()),
            firmware: Some("28.39.1002".into()),
            slot: Some("7".into()),
            pcie: Some(PcieLink {
                generation: 4,
                max_generation: 5,
                width: 8,
                max_width: 16,
            }),
        };
        let adapters = Vec::from_iter(describe(&root, &[]).into_iter().map(|it| it.adapter));
        assert_eq!(adapters, [card.clone(), card, Adapter::default()]);
    }

    #[test]
    fn interfaces_are_listed_if_they_are_hardware_or_have_an_address() {
        let (root, _folder) = Root::with(&[
            ("sys/class/net/eth0/carrier", "1"),
            ("sys/class/net/eth0/speed", "25000"),
            ("sys/class/net/eth0/device/numa_node", "1"),
            ("sys/class/net/eth0/statistics/rx_errors", "3"),
            ("sys/class/net/eth0/statistics/tx_errors", "4"),
            ("sys/class/net/eth1/speed", "-1"),
            ("sys/class/net/eth1/device/numa_node", "-1"),
            ("sys/class/net/lo/carrier", "1"),
            ("sys/class/net/veth7/carrier", "1"),
        ]);
        let addresses = [
            ("eth0", "10.0.0.1"),
            ("lo", "127.0.0.1"),
            ("veth7", "fe80::1"),
        ];
        let addresses = addresses.map(|(name, ip)| (name, ip.parse().unwrap()));
        let working = Nic {
            name: "eth0".into(),
            rdma: false,
            up: true,
            gigabits_per_second: Some(25.0),
            numa_node: Some(1),
            addresses: vec!["10.0.0.1".into()],
            errors: 7,
            ..Nic::default()
        };
        let unplugged = Nic {
            name: "eth1".into(),
            ..Nic::default()
        };
        assert_eq!(describe(&root, &addresses), [working, unplugged]);
        let bridged = describe(&root, &[("veth7", "172.17.0.1".parse().unwrap())]);
        assert!(bridged[2].is_virtual);
    }

    #[test]
    fn each_rdma_port_has_its_own_state_rate_and_errors() {
        let files = [
            ("device/numa_node", "0"),
            ("ports/1/state", "4: ACTIVE"),
            ("ports/1/rate", "400 Gb/sec (4X NDR)"),
            ("ports/2/state", "1: DOWN"),
            ("ports/2/rate", "2.5 Gb/sec (1X SDR)"),
            ("ports/2/counters/link_downed", "2"),
        ];
        let files = files.map(|(path, text)| (format!("sys/class/infiniband/mlx5_0/{path}"), text));
        let (root, _folder) = Root::with(&files);
        let ports = describe(&root, &[]);
        let seen = |n: &Nic| (n.name.clone(), n.up, n.gigabits_per_second, n.errors);
        assert_eq!(seen(&ports[0]), ("mlx5_0:1".into(), true, Some(400.0), 0));
        assert_eq!(seen(&ports[1]), ("mlx5_0:2".into(), false, Some(2.5), 2));
        assert!(ports.iter().all(|n| n.rdma && n.numa_node == Some(0)));
    }
}
