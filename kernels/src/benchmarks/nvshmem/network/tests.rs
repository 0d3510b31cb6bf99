//! The choice of transport and NIC, on made-up sysfs trees.

use std::{collections::BTreeSet, fs, os::unix::fs::symlink};

use super::*;
use crate::{
    benchmarks::nvshmem::environment,
    platform::{
        health::PeerAccess,
        installs::Version,
        inventory::{Root, ports},
        nvshmem_settings::Settings,
        rdma::Software,
    },
};

const CONNECTX_6: [&str; 2] = ["0x15b3", "0x101b"];
const CONNECTX_7: [&str; 2] = ["0x15b3", "0x1021"];
const EFA: [&str; 2] = ["0x1d0f", "0xefa1"];

#[derive(Clone)]
struct Node {
    files: Vec<(String, String)>,
    /// Each link, and where it leads.
    links: Vec<(String, String)>,
    gpus: Vec<String>,
    software: Software,
    settings: Settings,
    nvlink_domain: Option<&'static str>,
}

impl Node {
    fn bare() -> Self {
        Self {
            files: Vec::new(),
            links: Vec::new(),
            gpus: Vec::new(),
            software: Software {
                nvshmem: Version([3, 4, 5]),
                driver: "580.65.06".into(),
                dma_buf: true,
                verbs_devices: Some(Vec::new()),
                libfabric: Some((2, 1)),
                gdrcopy: false,
            },
            settings: Settings::default(),
            nvlink_domain: None,
        }
    }

    /// Two GPUs and two adapters under each of four switches, and adapters for storage apart.
    fn dgx_a100() -> Self {
        let mut node = Self::bare();
        for (switch, first_nic) in [(0, 0), (1, 2), (2, 6), (3, 8)] {
            for slot in 0..2 {
                node.gpu(Some(switch), switch / 2, 0x40 * switch + 7 + 8 * slot);
                let (name, bus) = (
                    format!("mlx5_{}", first_nic + slot),
                    0x40 * switch + 12 + 6 * slot,
                );
                node.nic(
                    &name,
                    CONNECTX_6,
                    "InfiniBand",
                    Some(switch),
                    switch / 2,
                    (bus, 0),
                );
            }
        }
        for (name, socket, function) in [("mlx5_4", 0, 0), ("mlx5_5", 0, 1), ("mlx5_10", 1, 0)] {
            node.nic(
                name,
                CONNECTX_6,
                "InfiniBand",
                None,
                socket,
                (0x61 + 0x80 * socket, function),
            );
        }
        node
    }

    /// A GPU and an adapter under each of eight switches, and Ethernet cards apart.
    fn dgx_h100() -> Self {
        let mut node = Self::bare();
        for (switch, nic) in (0..).zip([0, 3, 4, 5, 6, 9, 10, 11]) {
            node.gpu(Some(switch), switch / 4, 0x1b + 0x1c * switch);
            let (name, bus) = (format!("mlx5_{nic}"), 0x18 + 0x1c * switch);
            node.nic(
                &name,
                CONNECTX_7,
                "InfiniBand",
                Some(switch),
                switch / 4,
                (bus, 0),
            );
        }
        for (name, socket, function) in [("mlx5_1", 0, 0), ("mlx5_2", 0, 1), ("mlx5_7", 1, 0)] {
            node.nic(
                name,
                CONNECTX_7,
                "Ethernet",
                None,
                socket,
                (0x29 + 0x81 * socket, function),
            );
        }
        node
    }

    /// A GPU and four EFA devices under each of eight switches.
    fn efa_instance() -> Self {
        let mut node = Self::bare();
        node.software.gdrcopy = true;
        for switch in 0..8 {
            node.gpu(Some(switch), switch / 4, 83 + 17 * switch);
            for bus in (0..4).map(|slot| 79 + 17 * switch + slot) {
                let name = format!("rdmap{bus}s0");
                node.nic(
                    &name,
                    EFA,
                    "Unspecified",
                    Some(switch),
                    switch / 4,
                    (bus, 0),
                );
            }
        }
        node
    }

    fn ethernet_only() -> Self {
        let mut node = Self::bare();
        node.gpu(None, 0, 0x17);
        node.gpu(None, 0, 0x31);
        node
    }

    /// Returns the device's folder.
    fn device(
        &mut self,
        ids: [&str; 2],
        switch: Option<u32>,
        socket: u32,
        at: (u32, u32),
    ) -> String {
        let (bus, function) = at;
        let address = format!("0000:{bus:02x}:00.{function}");
        let above = match switch {
            Some(n) => format!("pci0000:{n}0/0000:{n}0:01.0/0000:{n}1:00.0/0000:{n}2:{bus:02x}.0"),
            None => format!("pci0000:f{socket}/0000:f{socket}:{bus:02x}.0"),
        };
        let folder = format!("sys/devices/{above}/{address}");
        let socket = socket.to_string();
        for (file, text) in [
            ("vendor", ids[0]),
            ("device", ids[1]),
            ("numa_node", &socket),
        ] {
            self.file(&format!("{folder}/{file}"), text);
        }
        (self.links).push((format!("sys/bus/pci/devices/{address}"), folder.clone()));
        folder
    }

    fn gpu(&mut self, switch: Option<u32>, socket: u32, bus: u32) {
        let folder = self.device(["0x10de", "0x2330"], switch, socket, (bus, 0));
        self.file(&format!("{folder}/class"), "0x030200");
        self.gpus.push(format!("0000:{bus:02x}:00.0"));
    }

    fn nic(
        &mut self,
        name: &str,
        ids: [&str; 2],
        layer: &str,
        switch: Option<u32>,
        socket: u32,
        at: (u32, u32),
    ) {
        let (folder, class) = (
            self.device(ids, switch, socket, at),
            format!("sys/class/infiniband/{name}"),
        );
        self.links.push((format!("{class}/device"), folder));
        self.file(&format!("{class}/ports/1/link_layer"), layer);
        self.file(&format!("{class}/ports/1/state"), "4: ACTIVE");
        self.software
            .verbs_devices
            .as_mut()
            .unwrap()
            .push(name.into());
    }

    fn file(&mut self, path: &str, text: &str) {
        self.files.push((path.into(), text.into()));
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn port(self, name: &str, state: &str) -> Self {
        self.with(|it| it.file(&format!("sys/class/infiniband/{name}/ports/1/state"), state))
    }

    fn set(self, name: &str, value: &str) -> Self {
        self.with(|it| it.settings.set(name, value))
    }

    /// For each GPU.
    fn equipment(&self, host: &str) -> Vec<Equipment> {
        let (root, folder) = Root::with(&self.files);
        for (link, target) in &self.links {
            let link = folder.path().join(link);
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(folder.path().join(target), link).unwrap();
        }
        let of_gpu = |address: &String| Equipment {
            host: host.into(),
            nvlink_domain: self.nvlink_domain.map(String::from),
            ..Equipment::of(
                &root,
                ports::list(&root),
                address,
                &self.software,
                &self.settings,
            )
        };
        self.gpus.iter().map(of_gpu).collect()
    }

    fn lack_between_hosts(&self) -> Option<(String, bool)> {
        let lack = self.equipment("a")[0].lack_between_hosts(&self.settings)?;
        Some((lack.reason, lack.is_hardware))
    }
}

/// What `look` makes of each GPU of node `a`, paired with the same GPU of node `b`.
fn by_rail<T>(nodes: [&Node; 2], asked: &str, look: impl Fn(&mut Ends) -> T) -> Vec<T> {
    let rails = nodes[0]
        .equipment("a")
        .into_iter()
        .zip(nodes[1].equipment("b"));
    let look_at = |(a, b): (Equipment, Equipment)| {
        let side = |node, equipment, rank: usize| Side {
            node,
            gpu_uuid: node,
            equipment,
            settings: &nodes[rank].settings,
        };
        look(&mut Ends {
            sides: [side("a", &a, 0), side("b", &b, 1)],
            asked,
            peer_access: PeerAccess::None,
        })
    };
    rails.map(look_at).collect()
}

/// Node `a`'s device for each GPU, or the kind of obstacle.
fn nics(a: &Node, b: &Node) -> String {
    let nic = |ends: &mut Ends| match ends.ways() {
        Ok(ways) => ways[0].nics[0].as_ref().unwrap().replace(":1", ""),
        Err(obstacle) => format!("{obstacle:?}").split('(').next().unwrap().into(),
    };
    by_rail([a, b], "auto", nic).join(" ")
}

fn ways(a: &Node, b: &Node, asked: &str) -> Result<Vec<String>, Obstacle> {
    let ways = by_rail([a, b], asked, |ends| ends.ways()).remove(0)?;
    Ok(ways.iter().map(Way::name).collect())
}

/// What each end of the first rail starts with, and the warnings.
fn started(a: &Node, b: &Node, asked: &str) -> ([Settings; 2], String) {
    let start = |ends: &mut Ends| {
        let way = ends.ways().ok()?.remove(0);
        Some((
            [0, 1].map(|rank| ends.settings(&way, rank)),
            ends.warnings(&way).concat(),
        ))
    };
    let (settings, warnings) = by_rail([a, b], asked, start).remove(0).unwrap();
    for line in settings[0].to_file().lines() {
        let name = line
            .split('=')
            .next()
            .unwrap()
            .trim_start_matches("NVSHMEM_");
        assert!(
            environment::is_late(name) || a.settings.get(name).is_some(),
            "{name} is never passed on"
        );
    }
    (settings, warnings)
}

#[track_caller]
fn assert_lacks(found: Result<Vec<String>, Obstacle>, words: &str) {
    assert!(
        matches!(&found, Err(Obstacle::Lack(why)) if why.contains(words)),
        "{found:?}"
    );
}

#[test]
fn each_gpu_of_a_dgx_has_its_own_compute_nic() {
    let (a100, h100) = (Node::dgx_a100(), Node::dgx_h100());
    assert_eq!(
        nics(&a100, &a100),
        "mlx5_0 mlx5_1 mlx5_2 mlx5_3 mlx5_6 mlx5_7 mlx5_8 mlx5_9"
    );
    assert_eq!(
        nics(&h100, &a100),
        "mlx5_0 mlx5_3 mlx5_4 mlx5_5 mlx5_6 mlx5_9 mlx5_10 mlx5_11"
    );
    let ([settings, _], warnings) = started(&h100, &h100, "auto");
    assert_eq!(
        (settings.get("HCA_LIST"), &*warnings),
        (Some("mlx5_0:1"), "")
    );
    assert_eq!(h100.lack_between_hosts(), None);
}

#[test]
fn on_a_flat_bus_gpus_share_out_the_nics_of_their_socket_and_leave_the_odd_one() {
    let vm = Node::bare().with(|node| {
        node.nic("mlx5_9", CONNECTX_6, "InfiniBand", None, 0, (1, 0));
        for n in 0..4 {
            node.gpu(None, n / 2, 0x10 + n);
            node.nic(
                &format!("mlx5_{n}"),
                CONNECTX_7,
                "InfiniBand",
                None,
                n / 2,
                (0x20 + n, 0),
            );
        }
    });
    assert_eq!(nics(&vm, &vm), "mlx5_0 mlx5_1 mlx5_2 mlx5_3");
}

#[test]
fn a_port_that_is_down_costs_its_own_gpu_and_is_not_replaced() {
    let healthy = Node::dgx_a100();
    let others = "mlx5_1 mlx5_2 mlx5_3 mlx5_6 mlx5_7 mlx5_8 mlx5_9";
    let [down, late] = ["1: DOWN", "2: INIT"].map(|it| healthy.clone().port("mlx5_0", it));
    assert_eq!(nics(&down, &healthy), format!("PortDown {others}"));
    assert_eq!(nics(&healthy, &down), format!("PortDown {others}"));
    assert_eq!(nics(&late, &late), format!("PortInitializing {others}"));
    assert_eq!(nics(&down, &down), format!("Lack {others}"));
    assert_lacks(ways(&down, &down, "auto"), "NVSHMEM_HCA_LIST=^mlx5_0:1");
    let told = down.set("HCA_LIST", "^mlx5_0:1");
    assert_eq!(nics(&told, &told), format!("mlx5_1 {others}"));
}

#[test]
fn a_node_whose_fabric_is_all_down_is_not_measured_over_its_management_network() {
    let names = [0, 3, 4, 5, 6, 9, 10, 11].map(|number| format!("mlx5_{number}"));
    let dark = (names.iter()).fold(Node::dgx_h100(), |node, name| node.port(name, "1: DOWN"));
    assert_eq!(nics(&dark, &Node::dgx_h100()), ["PortDown"; 8].join(" "));
    assert_eq!(nics(&dark, &dark), ["Lack"; 8].join(" "));
}

#[test]
fn a_cards_second_port_needs_no_cable() {
    let node = Node::ethernet_only().with(|node| {
        node.nic("mlx5_0", CONNECTX_6, "Ethernet", None, 0, (0x40, 0));
        node.nic("mlx5_1", CONNECTX_6, "Ethernet", None, 0, (0x40, 1));
    });
    assert_eq!(nics(&node, &node), "mlx5_0 mlx5_1");
    let one_cable = node.port("mlx5_1", "1: DOWN");
    assert_eq!(nics(&one_cable, &one_cable), "mlx5_0 mlx5_0");
    let warnings = by_rail([&one_cable; 2], "auto", |ends| {
        ends.warnings(&ends.ways().unwrap()[0]).concat()
    });
    assert!(
        warnings[0].is_empty() && warnings[1].starts_with("port mlx5_1:1 is down"),
        "{warnings:?}"
    );
}

#[test]
fn a_fabric_that_is_down_everywhere_is_not_taken_for_missing_hardware() {
    for (ids, layer, switch) in [
        (CONNECTX_7, "InfiniBand", None),
        (EFA, "Unspecified", None),
        (CONNECTX_7, "Ethernet", Some(0)),
    ] {
        let node = Node::bare().with(|node| {
            node.gpu(switch, 0, 0x1b);
            node.nic("nic0", ids, layer, switch, 0, (0x18, 0));
        });
        let dark = node.port("nic0", "1: DOWN");
        let (reason, is_hardware) = dark.lack_between_hosts().unwrap();
        assert!(
            reason.contains("no RDMA port is up") && !is_hardware,
            "{layer}: {reason}"
        );
        assert_lacks(ways(&dark, &dark, "auto"), "");
    }
}

#[test]
fn the_sites_lists_and_a_containers_devices_narrow_the_choice() {
    let first_three = |node: Node| Vec::from_iter(nics(&node, &node).split(' ').take(3)).join(" ");
    let node = Node::dgx_a100;
    assert_eq!(
        first_three(node().set("HCA_LIST", "mlx5_1,mlx5_3:1")),
        "mlx5_1 mlx5_1 mlx5_3"
    );
    assert_eq!(
        first_three(node().set("ENABLE_NIC_PE_MAPPING", "1")),
        "mlx5_0 mlx5_1 mlx5_2"
    );
    let mapped = node().set("HCA_PE_MAPPING", "mlx5_8:1:2,mlx5_0:1:6");
    assert_eq!(first_three(mapped), "mlx5_8 mlx5_8 mlx5_0");
    let contained = node().with(|it| it.software.verbs_devices = Some(vec!["mlx5_2".into()]));
    assert_eq!(first_three(contained), "mlx5_2 mlx5_2 mlx5_2");
    let none = node().set("HCA_LIST", "mlx5_99");
    assert_lacks(ways(&none, &none, "auto"), "check NVSHMEM_HCA_LIST");
}

#[test]
fn auto_tries_nvshmems_default_first_and_a_choice_is_kept_to() {
    let node = Node::dgx_h100();
    let auto = ways(&node, &node, "auto").unwrap();
    assert_eq!(
        auto[..4],
        [
            "ibrc over InfiniBand",
            "ibdevx over InfiniBand",
            "ucx over InfiniBand",
            "ibrc over RoCE"
        ]
    );
    assert_eq!(
        ways(&node, &node, "ibdevx").unwrap(),
        ["ibdevx over InfiniBand", "ibdevx over RoCE"]
    );
    let ([ibdevx, _], _) = started(
        &node.clone().set("IB_NUM_RC_PER_DEVICE", "4"),
        &node,
        "ibdevx",
    );
    assert_eq!(ibdevx.get("IB_NUM_RC_PER_DEVICE"), Some("1"));
    let ([ibgda, _], _) = started(&node, &node, "ibgda");
    assert!(ibgda.is_on("IB_ENABLE_IBGDA") && ibgda.transport().unwrap() == "ibrc");
    let site = node.clone().set("REMOTE_TRANSPORT", "UCX");
    assert_eq!(
        ways(&site, &site, "ibrc").unwrap()[0],
        "ucx over InfiniBand"
    );
    assert_lacks(
        ways(&node, &node, "libfabric"),
        "libfabric cannot join InfiniBand and RoCE",
    );
}

#[test]
fn efa_takes_libfabric_with_its_provider_and_a_device_for_each_gpu() {
    let node = Node::efa_instance();
    assert_eq!(ways(&node, &node, "auto").unwrap(), ["libfabric over EFA"]);
    assert_eq!(BTreeSet::from_iter(nics(&node, &node).split(' ')).len(), 8);
    let old = node
        .clone()
        .with(|it| it.software.libfabric = Some((1, 21)));
    assert!(started(&node, &old, "auto").1.contains("upgrade libfabric"));
    let ([settings, _], warnings) = started(&node, &node, "auto");
    assert_eq!(warnings, "");
    assert_eq!(settings.get("LIBFABRIC_PROVIDER"), Some("efa"));
    assert_eq!(settings.get("FI_EFA_IFACE"), Some("rdmap79s0"));
    assert_lacks(
        ways(&node, &Node::dgx_a100(), "auto"),
        "no transport joins EFA to InfiniBand",
    );
}

#[test]
fn slingshot_takes_libfabric_ahead_of_a_management_card() {
    let node = Node::ethernet_only().with(|node| {
        node.nic("mlx5_0", CONNECTX_6, "Ethernet", None, 0, (0x40, 0));
        for n in 0..2 {
            let folder = node.device(["0x17db", "0x0501"], None, 0, (0x50 + n, 0));
            node.file(
                &format!("{folder}/net/hsn{n}/operstate"),
                ["up", "down"][n as usize],
            );
            node.links
                .push((format!("sys/class/cxi/cxi{n}/device"), folder));
        }
    });
    assert_eq!(nics(&node, &node), "cxi0 Lack");
    let ([settings, _], _) = started(&node, &node, "auto");
    let pinned = [
        "REMOTE_TRANSPORT",
        "LIBFABRIC_PROVIDER",
        "FI_CXI_DEVICE_NAME",
    ]
    .map(|it| settings.get(it));
    assert_eq!(pinned, ["libfabric", "cxi", "cxi0"].map(Some));
}

#[test]
fn what_a_fabric_lacks_is_known_before_any_pairing() {
    let efa = |change: fn(&mut Software)| Node::efa_instance().with(|it| change(&mut it.software));
    let dgx = |change: fn(&mut Software)| Node::dgx_h100().with(|it| change(&mut it.software));
    for (node, remedy) in [
        (efa(|it| it.gdrcopy = false), "EFA needs GDRCopy"),
        (efa(|it| it.libfabric = None), "libfabric.so.1"),
        (
            efa(|it| it.libfabric = Some((2, 6))),
            "NVSHMEM 3.6.5 or later",
        ),
        (dgx(|it| it.verbs_devices = None), "libibverbs"),
        (dgx(|it| it.dma_buf = false), "modprobe nvidia_peermem"),
    ] {
        assert_lacks(ways(&node, &node, "auto"), remedy);
        let (reason, is_hardware) = node.lack_between_hosts().unwrap();
        assert!(reason.contains(remedy) && !is_hardware, "{reason}");
    }
    let newest = efa(|it| {
        (it.gdrcopy, it.libfabric) = (false, Some((2, 6)));
        (it.nvshmem, it.driver) = (Version([3, 8, 0]), "610.10".into());
    });
    assert_eq!(newest.lack_between_hosts(), None);
}

#[test]
fn plain_ethernet_has_no_way_between_hosts() {
    let uncabled = |it: &mut Node| {
        it.nic(
            "irdma0",
            ["0x8086", "0x1592"],
            "Ethernet",
            None,
            0,
            (0x40, 0),
        )
    };
    for node in [
        Node::ethernet_only(),
        Node::ethernet_only()
            .with(uncabled)
            .port("irdma0", "1: DOWN"),
    ] {
        let (reason, is_hardware) = node.lack_between_hosts().unwrap();
        assert!(reason.contains("no RDMA") && is_hardware, "{reason}");
        assert_eq!(
            ways(&node, &node, "auto"),
            Err(Obstacle::NoHardware(reason))
        );
        assert_lacks(ways(&Node::dgx_a100(), &node, "auto"), "on b, ");
    }
}

#[test]
fn inside_a_host_only_atomics_over_pcie_need_a_nic() {
    let in_host = |node: &Node, peer_access| {
        let equipment = node.equipment("a");
        let side = |gpu: usize| Side {
            node: "a",
            gpu_uuid: &node.gpus[gpu],
            equipment: &equipment[gpu],
            settings: &node.settings,
        };
        let ends = Ends {
            sides: [side(0), side(1)],
            asked: "ibgda",
            peer_access,
        };
        let ways = ends.ways().unwrap();
        let uses_ibgda = ends.settings(&ways[0], 0).is_on("IB_ENABLE_IBGDA");
        (
            Vec::from_iter(ways.iter().map(|it| &*it.transport)).join(" "),
            uses_ibgda,
        )
    };
    let (healthy, broken) = (Node::dgx_a100(), Node::dgx_a100().port("mlx5_0", "1: DOWN"));
    assert_eq!(
        in_host(&healthy, PeerAccess::Atomics),
        ("none".into(), false)
    );
    assert_eq!(in_host(&broken, PeerAccess::Atomics).0, "none");
    assert_eq!(
        in_host(&healthy, PeerAccess::Copies),
        ("ibrc none".into(), true)
    );
    assert_eq!(
        in_host(&Node::ethernet_only(), PeerAccess::Copies).0,
        "none"
    );
    assert_eq!(
        in_host(&healthy.set("DISABLE_P2P", "1"), PeerAccess::Atomics).0,
        "ibrc"
    );
}

#[test]
fn nvlink_between_hosts_takes_one_rack_and_an_imex_channel_at_both_ends() {
    let without_imex = |rack| Node::dgx_h100().with(|it| it.nvlink_domain = Some(rack));
    let in_rack =
        |rack| without_imex(rack).with(|it| it.file("dev/nvidia-caps-imex-channels/channel0", ""));
    for (partner, transport, warning) in [
        (in_rack("one"), "none", ""),
        (in_rack("two"), "ibrc", ""),
        (Node::dgx_a100(), "ibrc", ""),
        (in_rack("one").set("DISABLE_MNNVL", "1"), "ibrc", ""),
        (without_imex("one"), "ibrc", "b has no channel"),
    ] {
        let (settings, warnings) = started(&in_rack("one"), &partner, "auto");
        for settings in settings {
            assert_eq!(settings.transport().unwrap(), transport);
            assert_eq!(settings.is_on("DISABLE_MNNVL"), transport != "none");
        }
        assert!(warnings.contains(warning) && warnings.is_empty() == warning.is_empty());
    }
}

#[test]
fn gdrcopy_is_used_at_both_ends_or_at_neither() {
    let with = Node::dgx_h100().with(|it| it.software.gdrcopy = true);
    let is_off = |partner: &Node| {
        let (settings, warnings) = started(&with, partner, "auto");
        (
            settings.map(|it| it.is_on("DISABLE_GDRCOPY")),
            warnings.contains("b has no GDRCopy"),
        )
    };
    assert_eq!(is_off(&with), ([false; 2], false));
    assert_eq!(is_off(&Node::dgx_h100()), ([true; 2], true));
    assert_eq!(
        is_off(&with.clone().set("DISABLE_GDRCOPY", "1")),
        ([true; 2], true)
    );
}

#[test]
fn only_a_heap_that_grows_gets_small_pieces_and_the_sites_size_wins() {
    let granularity = |node: Node| {
        started(&node, &node, "auto").0[0]
            .get("CUMEM_GRANULARITY")
            .map(String::from)
    };
    assert_eq!(granularity(Node::dgx_h100()).unwrap(), "2M");
    assert_eq!(
        granularity(Node::dgx_h100().set("DISABLE_CUDA_VMM", "1")),
        None
    );
    assert_eq!(
        granularity(Node::dgx_h100().set("CUMEM_GRANULARITY", "64M")).unwrap(),
        "64M"
    );
}
