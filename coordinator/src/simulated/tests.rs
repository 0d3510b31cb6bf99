use fleetmark_proto::v1::{Cell, Seat, Spec};

use super::*;

/// A node and a GPU.
type End = (usize, usize);

/// Eight nodes under two leaves for each rail, with no noise.
fn quiet(keys: &str) -> Fleet {
    Fleet::parse(&format!(
        "nodes = 8\nnodes_per_switch = 4\nnoise = 0\n{keys}"
    ))
    .unwrap()
}

fn fleet(fault: &str) -> Fleet {
    quiet(&format!("[[fault]]\n{fault}"))
}

fn slow(part: &str, factor: u32) -> String {
    format!("[[fault]]\nkind = 'slow'\n{part}\nfactor = {factor}\n")
}

fn spec(benchmark: &str) -> Spec {
    Spec {
        benchmark: benchmark.into(),
        ..Spec::default()
    }
}

fn script(fleet: &Fleet, from: End, to: End, attempt: u64) -> Script {
    script_of(spec("nvshmem.atomic"), fleet, &[from, to], attempt)
}

/// What the worker at the first end does.
fn script_of(spec: Spec, fleet: &Fleet, ends: &[End], attempt: u64) -> Script {
    let uuid = |(node, gpu): &End| match spec.benchmark.starts_with("tcp") {
        true => String::new(),
        false => format!("GPU-sim{node}-{gpu}"),
    };
    let uuids = Vec::from_iter(ends.iter().map(uuid));
    let start = Start {
        seat: Some(Seat { attempt, rank: 0 }),
        nodes: ends.iter().map(|(node, _)| format!("sim{node}")).collect(),
        cells: vec![Cell {
            spec: Some(spec),
            ..Cell::default()
        }],
        ..Start::default()
    };
    fleet.script(&start, &uuids)
}

fn measurement(script: Script) -> Measurement {
    let Script::Measures(_, mut cells) = script else {
        panic!("nothing was measured");
    };
    cells.remove(0).measurement.unwrap()
}

fn value(script: Script) -> f32 {
    measurement(script).value.unwrap()
}

/// The round trip in us, and the bandwidth in GB/s.
fn speed(fleet: &Fleet, from: End, to: End, attempt: u64) -> [f32; 2] {
    ["nvshmem.atomic", "nvshmem.put"]
        .map(|name| value(script_of(spec(name), fleet, &[from, to], attempt)))
}

#[test]
fn a_slow_part_slows_exactly_the_cells_that_cross_it() {
    let trips = [
        ((1, 2), (1, 3)),
        ((1, 2), (2, 2)),
        ((2, 2), (1, 2)),
        ((1, 3), (2, 3)),
        ((3, 2), (6, 2)),
        ((5, 2), (6, 2)),
    ];
    let healthy = [1.8, 9.0, 9.0, 9.0, 10.2, 9.0];
    for (part, is_slow) in [
        ("node = 'sim1'", [1, 1, 1, 1, 0, 0]),
        ("gpu = 'sim1:2'", [1, 1, 1, 0, 0, 0]),
        ("nic = 'sim1:2'", [0, 1, 1, 0, 0, 0]),
        ("link = ['sim1', 'sim2']", [0, 1, 1, 1, 0, 0]),
        (
            "link = ['sim1:2', 'sim2:2']\none_way = true",
            [0, 1, 0, 0, 0, 0],
        ),
        ("switch = 'leaf0:2'", [0, 1, 1, 0, 1, 0]),
        ("uplink = 'leaf0:2'", [0, 0, 0, 0, 1, 0]),
        ("node = 'sim2'\ndirection = 'send'", [0, 0, 1, 0, 0, 0]),
        ("gpu = 'sim1:2'\ndirection = 'send'", [1, 1, 0, 0, 0, 0]),
        ("nic = 'sim1:2'\ndirection = 'receive'", [0, 0, 1, 0, 0, 0]),
        ("uplink = 'leaf1:2'\ndirection = 'send'", [0; 6]),
        (
            "uplink = 'leaf1:2'\ndirection = 'receive'",
            [0, 0, 0, 0, 1, 0],
        ),
    ] {
        let fleet = fleet(&format!("kind = 'slow'\n{part}"));
        for (index, (from, to)) in trips.into_iter().enumerate() {
            let (near_us, bandwidth) = if index == 0 {
                (1.8, 370.0)
            } else {
                (9.0, 48.0)
            };
            let is_slow = f64::from(is_slow[index]);
            let expected = [
                healthy[index] + near_us * is_slow,
                bandwidth / (1.0 + is_slow),
            ];
            assert_eq!(
                speed(&fleet, from, to, 1),
                expected.map(|value| value as f32),
                "{part}: {from:?} to {to:?}"
            );
        }
    }
}

#[test]
fn the_narrowest_hop_sets_the_bandwidth_and_delays_add() {
    let faults = [("sim1", 2), ("sim2", 2), ("sim5", 4)];
    let faults = faults.map(|(node, factor)| slow(&format!("node = '{node}'"), factor));
    let fleet = quiet(&format!(
        "spine_us = 3\noversubscription = 3\n{}",
        faults.concat()
    ));
    for (from, to, expected) in [
        (1, 2, [27.0, 24.0]),
        (0, 4, [12.0, 16.0]),
        (1, 4, [21.0, 16.0]),
        (1, 5, [48.0, 12.0]),
    ] {
        assert_eq!(speed(&fleet, (from, 0), (to, 0), 1), expected);
    }
    let tcp = |to| {
        value(script_of(
            spec("tcp.latency"),
            &fleet,
            &[(0, 0), (to, 0)],
            1,
        ))
    };
    assert_eq!([3, 4, 1].map(tcp), [30.0, 40.0, 60.0]);
}

#[test]
fn a_local_cell_is_worse_by_the_factor_unless_the_fault_has_a_direction() {
    let fleet = quiet(&(slow("gpu = 'sim1:0'", 2) + &slow("node = 'sim2'\ndirection = 'send'", 2)));
    for (name, ratio) in [("gpu.launch", 2.0), ("memory.h2d", 0.5), ("gpu.gemm", 0.5)] {
        let [healthy, slow, sender] =
            [0, 1, 2].map(|node| value(script_of(spec(name), &fleet, &[(node, 0)], 1)));
        assert_eq!([slow, sender], [healthy * ratio, healthy], "{name}");
    }
}

#[test]
fn the_last_size_of_uneven_leaves_repeats() {
    let fleet = Fleet::parse("nodes = 9\nnodes_per_switch = [3, 1, 2]").unwrap();
    assert_eq!(fleet.leaves, [0, 0, 0, 1, 2, 2, 3, 3, 4]);
}

#[test]
fn collisions_halve_a_share_of_the_flows_across_the_spine_and_may_last() {
    for lasts in [false, true] {
        let fleet = quiet(&format!("collisions = 0.25\ncollisions_last = {lasts}"));
        let ends = || (0..8).flat_map(|node| (0..4).map(move |gpu| (node, gpu)));
        let collided = |attempt| {
            let trips = ends().flat_map(|from| ends().map(move |to| (from, to)));
            let collides = |&(from, to): &(End, End)| {
                let speed = speed(&fleet, from, to, attempt);
                assert_eq!(speed[0] == 14.7, speed[1] == 24.0, "{speed:?}");
                speed[1] == 24.0
            };
            Vec::from_iter(trips.filter(collides))
        };
        let first = collided(1);
        // Of 800 flows across the spine.
        assert!((160..240).contains(&first.len()), "{}", first.len());
        assert!(first.iter().all(|(a, b)| a.0 / 4 != b.0 / 4 || a.1 != b.1));
        assert!(first.iter().any(|&(a, b)| !first.contains(&(b, a))));
        assert_eq!(first == collided(2), lasts);
    }
}

#[test]
fn a_heavy_tail_is_on_the_slow_side_only() {
    let fleet = Fleet::parse("nodes = 8\nnoise = 0.02\nheavy_tails = true").unwrap();
    let deviation = |attempt| (value(script(&fleet, (0, 0), (1, 0), attempt)) / 9.0).ln() / 0.02;
    let far_out = Vec::from_iter((0..4000).map(deviation).filter(|it| it.abs() > 4.5));
    // Student's t has 1% there.
    assert!((20..65).contains(&far_out.len()), "{far_out:?}");
    assert!(far_out.iter().all(|&it| it > 0.0), "{far_out:?}");
}

#[test]
fn an_nvlink_domain_needs_no_nic_until_a_node_falls_off_it() {
    let fleet = quiet(&format!(
        "nvlink_domain = 4\n{}[[fault]]\nkind = 'off-nvlink'\nnode = 'sim2'",
        slow("nic = 'sim0:0'", 2)
    ));
    for (from, to, path, us) in [
        ((0, 0), (1, 3), "direct", 1.8),
        ((2, 0), (2, 1), "direct", 1.8),
        ((1, 0), (2, 0), "ibgda", 9.0),
        ((2, 0), (0, 0), "ibgda", 18.0),
        ((3, 0), (4, 0), "ibgda", 10.2),
    ] {
        let cell = measurement(script(&fleet, from, to, 1));
        assert_eq!((cell.path.as_str(), cell.value), (path, Some(us)));
        assert_eq!(cell.from.is_some(), path == "ibgda");
    }
}

#[test]
fn a_server_has_the_wiring_asked_for() {
    for (server, from_first, sockets) in [
        ("nvswitch", [370.0; 3], [0; 4]),
        ("two-sockets", [52.0, 43.0, 43.0], [0, 0, 1, 1]),
        ("bridged-pairs", [188.0, 24.4, 24.4], [0; 4]),
        ("shared-uplink", [21.3, 38.8, 38.8], [0; 4]),
    ] {
        let fleet = quiet(&format!("server = '{server}'"));
        let bandwidth = |gpu| speed(&fleet, (0, 0), (0, gpu), 1)[1];
        assert_eq!([1, 2, 3].map(bandwidth), from_first);
        let gpus = fleet.inventory(0).gpus.into_iter();
        assert_eq!(Vec::from_iter(gpus.flat_map(|gpu| gpu.numa_node)), sockets);
    }
}

#[test]
fn the_sides_of_a_partition_join_and_reach_only_their_own() {
    let fleet = fleet("kind = 'dead'\npartition = 'sim[0-2]'");
    assert_eq!(fleet.hellos().count(), 8);
    let is_cut = |(from, to)| {
        let script = script(&fleet, (from, 0), (to, 0), 1);
        matches!(script, Script::Ends(Cause::Unreachable, _))
    };
    let trips = [(0, 2), (3, 7), (2, 3), (7, 0)];
    assert_eq!(trips.map(is_cut), [false, false, true, true]);
}

#[test]
fn a_fallback_has_a_warning_unless_the_proxy_was_asked_for() {
    let fleet = fleet("kind = 'fallback'\nnode = 'sim1'");
    for (asked, warnings) in [("ibgda", 1), ("auto", 1), ("ibrc", 0)] {
        let mut spec = spec("nvshmem.atomic");
        spec.params.insert("transport".into(), asked.into());
        let cell = measurement(script_of(spec, &fleet, &[(0, 0), (1, 0)], 1));
        assert_eq!((&*cell.path, cell.value), ("proxy:ibrc", Some(15.0)));
        assert_eq!(cell.warnings.len(), warnings, "{asked}");
    }
}

#[test]
fn a_crash_happens_at_the_faulty_end() {
    let fleet = fleet("kind = 'crashing'\ngpu = 'sim1:0'");
    assert!(matches!(
        script(&fleet, (1, 0), (2, 0), 1),
        Script::Ends(Cause::Exited, _)
    ));
    assert!(matches!(
        script(&fleet, (2, 0), (1, 0), 1),
        Script::Ends(Cause::PartnerGone, _)
    ));
}

#[test]
fn a_dead_node_never_joins_and_a_dead_gpu_is_missing() {
    let fleet = fleet("kind = 'dead'\nnode = 'sim0'\n[[fault]]\nkind = 'dead'\ngpu = 'sim2:1'");
    let gpus: Vec<_> = fleet
        .hellos()
        .map(|hello| hello.inventory.unwrap().gpus.len())
        .collect();
    assert_eq!(gpus, [4, 3, 4, 4, 4, 4, 4]);
}

#[test]
fn noise_has_the_size_asked_for_and_is_new_in_each_attempt() {
    let fleet = Fleet::parse("nodes = 8\nnoise = 0.05").unwrap();
    let square = |attempt| {
        (value(script(&fleet, (0, 0), (1, 0), attempt)) / 9.0)
            .ln()
            .powi(2)
    };
    let spread = ((0..2000).map(square).sum::<f32>() / 2000.0).sqrt();
    assert!((0.047..0.053).contains(&spread), "{spread}");
}

#[test]
fn a_wrong_fleet_file_is_refused_with_the_cause() {
    for (text, cause) in [
        ("nodes = 0", "1 to 16384 nodes"),
        ("noise = 5", "such as 0.02"),
        ("nodes_per_switch = []", "nodes_per_switch must be"),
        ("nodes_per_switch = [4, 0]", "nodes_per_switch must be"),
        ("nodes_per_switch = 'many'", "or a list of them"),
        ("nvlink_domain = 0", "nvlink_domain must be"),
        ("spine_us = nan", "spine_us is"),
        ("oversubscription = 0.5", "such as 2 for 2:1"),
        ("collisions = 30", "collisions is a share"),
        (
            "fault = [{kind = 'slow', partition = 'sim00'}]",
            "kind is \"dead\"",
        ),
        (
            "fault = [{kind = 'dead', partition = 'sim[00-15]'}]",
            "all of them",
        ),
        (
            "fault = [{kind = 'dead', partition = 'sim[0-3]'}]",
            "they are sim00",
        ),
        (
            "fault = [{kind = 'off-nvlink', node = 'sim00'}]",
            "needs an nvlink_domain",
        ),
        (
            "fault = [{kind = 'off-nvlink', gpu = 'sim00:0'}]",
            "only a whole node",
        ),
        (
            "fault = [{kind = 'slow', switch = 'leaf0:0', direction = 'send'}]",
            "has a direction",
        ),
        (
            "fabric = 'flat'\nfault = [{kind = 'slow', uplink = 'leaf0'}]",
            "has no uplink",
        ),
        ("nodez = 5", "unknown field `nodez`"),
        ("[[fault]]\nkind = 'slow'", "exactly one of"),
        (
            "[[fault]]\nkind = 'slow'\nnode = 'sim7'",
            "they are sim00 to sim15",
        ),
        ("[[fault]]\nkind = 'slow'\ngpu = 'sim07:4'", "a node has 4"),
        ("[[fault]]\nkind = 'slow'\nswitch = 'leaf0'", "\"leaf0:0\""),
        (
            "[[fault]]\nkind = 'dead'\nnode = 'sim07'\nfactor = 2",
            "only a slow part",
        ),
    ] {
        let error = format!("{:#}", Fleet::parse(text).err().unwrap());
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn letter_case_does_not_matter_in_a_fleet_file() {
    let fleet = Fleet::parse("Nodes = 3\n[[Fault]]\nkind = 'Dead'\nnode = 'SIM1'").unwrap();
    let names: Vec<String> = fleet.hellos().map(|hello| hello.name).collect();
    assert_eq!(names, ["sim0", "sim2"]);
}

#[test]
fn a_link_has_exactly_two_ends_and_they_differ() {
    for ends in ["'sim0'", "'sim0', 'sim1', 'sim2'", "'sim0:1', 'sim0:01'"] {
        let text = format!("nodes = 3\n[[fault]]\nkind = 'slow'\nlink = [{ends}]");
        let error = format!("{:#}", Fleet::parse(&text).err().unwrap());
        assert!(error.contains("fault 1: a link has two"), "{error}");
    }
}
