use fleetmark_proto::v1::{Cell, Seat, Spec};

use super::*;

fn fleet(fault: &str) -> Fleet {
    Fleet::parse(&format!(
        "nodes = 8\nnodes_per_switch = 4\nnoise = 0\n[[fault]]\n{fault}"
    ))
    .unwrap()
}

/// What the worker at `from` does in a pairing with `to`. Each is a node and a GPU.
fn script(fleet: &Fleet, from: (usize, usize), to: (usize, usize), attempt: u64) -> Script {
    let spec = Spec {
        benchmark: "nvshmem.atomic".into(),
        ..Spec::default()
    };
    let start = Start {
        seat: Some(Seat { attempt, rank: 0 }),
        nodes: [from, to].map(|(node, _)| format!("sim{node}")).into(),
        cells: vec![Cell {
            spec: Some(spec),
            ..Cell::default()
        }],
        ..Start::default()
    };
    fleet.script(
        &start,
        &[from, to].map(|(node, gpu)| format!("GPU-sim{node}-{gpu}")),
    )
}

fn value(script: Script) -> f32 {
    let Script::Measures(_, cells) = script else {
        panic!("nothing was measured");
    };
    cells[0].measurement.as_ref().unwrap().value.unwrap()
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
    let healthy = [1.8, 9.0, 9.0, 9.0, 11.7, 9.0];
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
    ] {
        let fleet = fleet(&format!("kind = 'slow'\n{part}"));
        for (index, (from, to)) in trips.into_iter().enumerate() {
            let expected = healthy[index] * (1 + is_slow[index]) as f32;
            assert_eq!(
                value(script(&fleet, from, to, 1)),
                expected,
                "{part}: {from:?} to {to:?}"
            );
        }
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
