use fleetmark_proto::v1::{Node, RdmaPort};

use super::*;

/// Two GPUs, each with its port, and a third port that is down.
fn node(name: &str) -> Node {
    let gpu = |number: u32| Gpu {
        serial: format!("{name}-serial-{number}"),
        ..Gpu::default()
    };
    let nic = |number: u32| Nic {
        name: format!("mlx5_{number}:1"),
        up: number < 2,
        guid: format!("{name}-guid-{number}"),
        ..Nic::default()
    };
    let port = |number: u32| RdmaPort {
        name: nic(number).name,
        guid: nic(number).guid,
        gpu: Some(number),
        ..RdmaPort::default()
    };
    Node {
        name: name.into(),
        inventory: Some(Inventory {
            gpus: (0..2).map(gpu).collect(),
            nics: (0..3).map(nic).collect(),
            rdma_ports: (0..2).map(port).collect(),
            ..Inventory::default()
        }),
        ..Node::default()
    }
}

/// Each part's kind, role and identifiers, for a finding of `benchmark` on the nodes a and b.
/// `detail` is its device, or else its port.
fn described(kind: FindingKind, subjects: &str, benchmark: &str, detail: &str) -> String {
    let pair = |name: &str| Benchmark {
        name: name.into(),
        scope: Scope::Pair.into(),
        on_nic: name == "rdma",
        ..Benchmark::default()
    };
    let layout = Layout {
        nodes: vec![node("a"), node("b")],
        benchmarks: vec![pair("put"), pair("rdma")],
        ..Layout::default()
    };
    let device = Device::from_str_name(detail);
    let finding = Finding {
        kind: kind.into(),
        subjects: subjects.split(' ').map(Into::into).collect(),
        benchmark: benchmark.into(),
        device: device.unwrap_or_default().into(),
        ports: Vec::from_iter(device.is_none().then(|| detail.into())),
        ..Finding::default()
    };
    let describe = |part: &Part| {
        let ids = part
            .identifiers()
            .filter(|it| it.0 != "port")
            .map(|it| it.1);
        Vec::from_iter([part.kind.word(), part.role.word()].into_iter().chain(ids)).join(" ")
    };
    let parts = of(&layout, &Site::new(&layout), &finding);
    Vec::from_iter(parts.iter().map(describe)).join("; ")
}

#[test]
fn a_nic_has_its_own_identifiers_however_it_is_named() {
    for (subject, detail, parts) in [
        ("a:1", "", "nic at-fault a-guid-1"),
        ("a:1", "mlx5_0", "nic at-fault a-guid-0"),
        ("a:1", "mlx5_2:1", "nic at-fault a-guid-2"),
        ("b/mlx5_2:1", "mlx5_2:1", "nic at-fault b-guid-2"),
        ("a:7", "", "nic at-fault"),
        ("stranger:0", "", "nic at-fault"),
    ] {
        assert_eq!(described(FindingKind::Nic, subject, "put", detail), parts);
    }
}

#[test]
fn a_link_has_the_parts_that_it_joins() {
    for (ends, benchmark, detail, parts) in [
        (
            "a:0 b:0",
            "put",
            "",
            "nic link-end a-guid-0; nic link-end b-guid-0",
        ),
        (
            "a:0 a:1",
            "rdma",
            "",
            "nic link-end a-guid-0; nic link-end a-guid-1",
        ),
        (
            "a:0 a:1",
            "put",
            "",
            "gpu link-end a-serial-0; gpu link-end a-serial-1",
        ),
        (
            "a:0 b:1",
            "put",
            "DEVICE_GPU",
            "gpu link-end a-serial-0; gpu link-end b-serial-1",
        ),
        ("a b", "put", "", "node link-end; node link-end"),
    ] {
        assert_eq!(described(FindingKind::Link, ends, benchmark, detail), parts);
    }
}

#[test]
fn no_candidate_and_no_switch_is_lost() {
    let both = "gpu candidate a-serial-1; nic candidate a-guid-1";
    for (kind, subjects, detail, parts) in [
        (FindingKind::Gpu, "a:1", "", "gpu at-fault a-serial-1"),
        (FindingKind::Gpu, "a:1", "DEVICE_GPU_OR_NIC", both),
        (FindingKind::Undecided, "a:1", "", both),
        (
            FindingKind::Undecided,
            "s0 s1",
            "",
            "switch candidate; switch candidate",
        ),
        (FindingKind::Switch, "leaf3:1", "", "switch at-fault"),
        (
            FindingKind::Fabric,
            "a b",
            "",
            "fabric at-fault; fabric at-fault",
        ),
        (
            FindingKind::Node,
            "a",
            "mlx5_2:1",
            "node at-fault; nic at-fault a-guid-2",
        ),
    ] {
        assert_eq!(described(kind, subjects, "put", detail), parts);
    }
}
