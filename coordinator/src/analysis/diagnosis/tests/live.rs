//! Simulated fleets through the real engine, with retests.

use fleetmark_proto::v1::{Endpoint, Pace, Pair, Pattern, Plan, Selection, Status, Sweep, Symptom};

use super::{
    labels,
    rig::{Rig, atomics},
};
use crate::{scheduling::rounds::Schedule, testing::plan_of};

fn fleet(fault: &str) -> String {
    format!("nodes = 12\nnodes_per_switch = 4\n[[fault]]\n{fault}")
}

fn quick() -> Plan {
    Plan {
        pattern: Pattern::Quick.into(),
        ..atomics()
    }
}

fn scan() -> Plan {
    Plan {
        scan: true,
        ..atomics()
    }
}

fn retest_rounds(rig: &Rig) -> u32 {
    let retests = rig.layout.stages.iter().filter(|it| it.retest.is_some());
    retests
        .map(|it| Schedule::new(&rig.layout, it).rounds())
        .sum()
}

const PARTS: [(&str, &str); 7] = [
    ("node = 'sim05'", "node sim05"),
    ("gpu = 'sim05:2'", "gpu sim05:2"),
    ("nic = 'sim05:2'", "nic sim05:2"),
    ("link = ['sim02', 'sim09']", "link sim02 sim09"),
    ("link = ['sim02:1', 'sim09:1']", "link sim02:1 sim09:1"),
    ("link = ['sim02:1', 'sim02:3']", "link sim02:1 sim02:3"),
    ("switch = 'leaf1:3'", "switch leaf1:3"),
];

#[test]
fn a_switch_that_one_benchmark_barely_shows_is_not_laid_to_its_nics() {
    let plan = || Plan {
        benchmarks: ["nvshmem.atomic", "rdma.latency"].map(Selection::of).into(),
        ..Plan::default()
    };
    let switch = "nodes = 32\ngpus = 2\nnodes_per_switch = 8\nnoise = 0.02\n\
                  [[fault]]\nkind = 'slow'\nswitch = 'leaf3:1'\nfactor = 1.4";
    let with_nic = format!("{switch}\n[[fault]]\nkind = 'slow'\nnic = 'sim27:1'\nfactor = 2");
    assert_eq!(
        labels(Rig::run(switch, plan()).verdict()),
        ["switch leaf3:1"]
    );
    let both = labels(Rig::run(&with_nic, plan()).verdict());
    assert_eq!(both, ["nic sim27:1", "switch leaf3:1"]);
}

#[test]
fn each_kind_of_part_is_named_for_each_symptom() {
    for (kind, symptom) in [
        ("slow", Symptom::Slow),
        ("hanging", Symptom::Failing),
        ("crashing", Symptom::Failing),
        ("corrupting", Symptom::Corrupt),
    ] {
        for (part, label) in PARTS {
            for plan in [atomics(), scan()] {
                let rig = Rig::run(&fleet(&format!("kind = '{kind}'\n{part}")), plan);
                assert_eq!(labels(rig.verdict()), [label], "{kind}");
                let finding = &rig.verdict().findings[0];
                assert_eq!((finding.symptom(), finding.confirmed), (symptom, true));
            }
        }
    }
}

#[test]
fn a_part_has_one_finding_across_all_benchmarks() {
    for (part, label) in &PARTS[..2] {
        let rig = Rig::run(&fleet(&format!("kind = 'slow'\n{part}")), Plan::default());
        assert_eq!(labels(rig.verdict()), [*label]);
        assert!(rig.verdict().findings[0].summary.contains("also shows in"));
    }
}

#[test]
fn two_nodes_that_cannot_reach_each_other_are_one_link() {
    for nodes in [3, 4, 9] {
        let fault = "[[fault]]\nkind = 'dead'\nlink = ['sim0', 'sim2']";
        let rig = Rig::run(&format!("nodes = {nodes}\n{fault}"), plan_of("tcp"));
        assert_eq!(labels(rig.verdict()), ["link sim0 sim2"]);
        let summary = &rig.verdict().findings[0].summary;
        assert!(
            summary.contains("no simulated address answered"),
            "{summary}"
        );
    }
}

#[test]
fn a_retest_with_other_partners_settles_what_one_pair_leaves_undecided() {
    let end = |node: usize| {
        Some(Endpoint {
            nic: String::new(),
            node: format!("sim{node}"),
            gpu: None,
        })
    };
    let plan = Plan {
        pattern: Pattern::Listed.into(),
        pairs: Vec::from([0, 2, 4, 6].map(|node| Pair {
            a: end(node),
            b: end(node + 1),
        })),
        ..atomics()
    };
    for (part, label) in [
        ("node = 'sim3'", "node sim3"),
        ("link = ['sim2', 'sim3']", "link sim2 sim3"),
    ] {
        let fleet = format!("nodes = 8\ngpus = 1\n[[fault]]\nkind = 'slow'\n{part}");
        assert_eq!(labels(Rig::run(&fleet, plan.clone()).verdict()), [label]);
    }
}

#[test]
fn an_absent_node_is_one_finding_and_is_not_retested() {
    let rig = Rig::run(&fleet("kind = 'dead'\nnode = 'sim05'"), atomics());
    assert_eq!(labels(rig.verdict()), ["node sim05"]);
    assert_eq!(rig.verdict().findings[0].symptom(), Symptom::Absent);
    assert_eq!(retest_rounds(&rig), 0);
}

#[test]
fn what_hangs_costs_at_most_one_more_time_out() {
    for (part, more) in [(PARTS[0].0, 0), (PARTS[4].0, 1), (PARTS[6].0, 0)] {
        let rig = Rig::run(&fleet(&format!("kind = 'hanging'\n{part}")), atomics());
        let retests = rig.batches.iter().filter(|batch| batch.retest > 0);
        let hung = retests.filter(|it| it.cells[0].measurement.status() == Status::Timeout);
        assert_eq!(hung.count(), more, "{part}");
    }
}

#[test]
fn a_node_that_falls_back_to_the_proxy_is_named_with_its_path() {
    let mut asked = atomics();
    asked.params.push(Sweep {
        name: "transport".into(),
        values: vec!["ibgda".into()],
    });
    let words = "proxy:ibrc, while comparable pairs use ibgda";
    for plan in [atomics(), scan(), asked] {
        for nodes in [3, 9] {
            let fleet = format!("nodes = {nodes}\n[[fault]]\nkind = 'fallback'\nnode = 'sim1'");
            let rig = Rig::run(&fleet, plan.clone());
            assert_eq!(labels(rig.verdict()), ["node sim1"]);
            let finding = &rig.verdict().findings[0];
            assert_eq!(finding.symptom(), Symptom::Odd);
            assert!(finding.summary.contains(words), "{}", finding.summary);
        }
    }
}

#[test]
fn a_healthy_two_tier_fabric_gives_no_finding_with_or_without_a_topology() {
    for (nodes, per_switch) in [(4, 2), (8, 4), (9, 4), (20, 16), (32, 8)] {
        for (topology, plan) in [(true, atomics()), (false, atomics()), (false, quick())] {
            let fleet = format!(
                "nodes = {nodes}\nnodes_per_switch = {per_switch}\ntopology = {topology}\n\
                 fabric = 'two-tier'\ngpus = 1"
            );
            assert_eq!(labels(Rig::run(&fleet, plan).verdict()), [""; 0], "{fleet}");
        }
    }
}

#[test]
fn spikes_are_retested_and_do_not_become_findings() {
    let rig = Rig::run("nodes = 24\nspikes = 0.01", atomics());
    assert!(retest_rounds(&rig) > 0);
    assert_eq!(labels(rig.verdict()), [""; 0]);
}

#[test]
fn quick_finds_a_slow_node_in_as_few_rounds_in_a_large_fleet_as_in_a_small_one() {
    for (nodes, name) in [(16, "sim07"), (400, "sim007")] {
        let fault = format!("[[fault]]\nkind = 'slow'\nnode = '{name}'\nfactor = 1.3");
        let rig = Rig::run(&format!("nodes = {nodes}\ngpus = 1\n{fault}"), quick());
        assert_eq!(labels(rig.verdict()), [format!("node {name}")]);
        assert!((2..=12).contains(&retest_rounds(&rig)));
    }
}

#[test]
fn what_passes_alone_and_recurs_with_its_round_is_slow_under_load() {
    let lockstep = Plan {
        pace: Pace::Lockstep.into(),
        ..atomics()
    };
    for (part, label) in [PARTS[0], PARTS[4], PARTS[6]] {
        let fleet = fleet(&format!("kind = 'slow'\nunder_load = true\n{part}"));
        let rig = Rig::run(&fleet, lockstep.clone());
        assert_eq!(labels(rig.verdict()), [label]);
        assert_eq!(rig.verdict().findings[0].symptom(), Symptom::SlowUnderLoad);
    }
}

#[test]
fn a_coordinator_that_restarts_in_mid_retest_goes_on_to_the_same_verdict() {
    let fleet = fleet("kind = 'slow'\ngpu = 'sim05:2'\n[[fault]]\nkind = 'slow'\nnode = 'sim10'");
    // A job that starts again draws other noise.
    let fleet = format!("noise = 0\n{fleet}");
    let retested = |rig: &Rig| {
        let batches = rig.batches.iter().filter(|batch| batch.retest > 0);
        batches.map(|batch| batch.cells.len()).sum::<usize>()
    };
    let undisturbed = Rig::run(&fleet, quick());
    assert_eq!(labels(undisturbed.verdict()), ["gpu sim05:2", "node sim10"]);
    let cells = retested(&undisturbed);
    for killed_after in [1, cells / 2, cells / 2 + 3, cells] {
        let mut rig = Rig::new(&fleet, quick());
        rig.run_until(|rig| retested(rig) >= killed_after);
        rig.restart();
        rig.run_until(|rig| rig.verdict.is_some());
        assert_eq!(rig.verdict, undisturbed.verdict);
        assert_eq!(retested(&rig), cells, "each retest ends once");
    }
}

#[test]
fn a_slow_node_of_two_is_not_taken_for_the_link_between_its_gpus() {
    let rig = Rig::run(
        "nodes = 2\ngpus = 2\n[[fault]]\nkind = 'slow'\nnode = 'sim1'",
        atomics(),
    );
    let labels = labels(rig.verdict());
    assert!(
        !labels.is_empty() && labels.iter().all(|it| !it.starts_with("link")),
        "{labels:?}"
    );
}

#[test]
fn a_scan_retests_in_pairs_and_confirms_a_slight_fault_though_pairs_are_faster() {
    // In a world of 32, the simulated `add` takes 15% longer than between two.
    let fleet = "nodes = 32\ngpus = 1\nnoise = 0.005\n[[fault]]\nkind = 'slow'\nnode = 'sim05'\nfactor = 1.35";
    let rig = Rig::run(fleet, scan());
    assert_eq!(labels(rig.verdict()), ["node sim05"]);
    assert!(rig.verdict().findings[0].confirmed);
    for batch in &rig.batches {
        let size = if batch.retest == 0 { 32 } else { 0 };
        assert!(
            batch
                .cells
                .iter()
                .all(|it| it.measurement.world_size == size)
        );
    }
}
