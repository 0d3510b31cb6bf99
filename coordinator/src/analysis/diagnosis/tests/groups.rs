//! Groups on simulated fleets: what their subgroups name, and in how many rounds.

use std::fmt::Write;

use fastrand::Rng;
use fleetmark_proto::v1::{Limit, Pace, Plan, Status, Symptom};

use super::{labels, rig::Rig};
use crate::{scheduling::rounds::Schedule, testing::plan_in_groups as plan};

fn all_reduce() -> Plan {
    plan("nccl.all-reduce", &["fleet"])
}

/// The group's own round too.
fn rounds(rig: &Rig) -> u32 {
    let rounds = |stage| Schedule::new(&rig.layout, stage).rounds();
    rig.layout.stages.iter().map(rounds).sum()
}

fn run(faults: &[&str], plan: Plan) -> Rig {
    let faults = faults
        .iter()
        .map(|it| format!("[[fault]]\n{}\n", it.replace(", ", "\n")));
    Rig::run(
        &format!(
            "nodes = 24\nnodes_per_switch = 8\n{}",
            String::from_iter(faults)
        ),
        plan,
    )
}

#[test]
fn a_healthy_fleet_is_held_against_its_subgroups_and_its_nics() {
    let rig = run(&[], plan("nccl", &["node", "rail", "leaf", "fleet"]));
    assert_eq!((labels(rig.verdict()), rounds(&rig)), (vec![], 4 + 5));
    let note =
        "in nccl.all-reduce size=1GiB group=fleet, the group of 96 GPUs of sim[00-23] reaches 19";
    let note = rig.verdict().notes.iter().find(|it| it.starts_with(note));
    assert!(
        note.is_some_and(|it| it.ends_with("its NICs carry at most 200.")),
        "{:#?}",
        rig.verdict()
    );
}

#[test]
fn each_kind_of_part_is_named_from_one_group_of_the_whole_fleet() {
    let parts = [
        ("node = 'sim05'", "node sim05"),
        ("gpu = 'sim05:2'", "gpu sim05:2"),
        ("nic = 'sim05:2'", "nic sim05:2"),
        ("switch = 'leaf1:3'", "switch leaf1:3"),
    ];
    for kind in ["slow", "dead", "hanging", "crashing", "corrupting"] {
        for (part, label) in parts {
            let rig = run(&[&format!("kind = '{kind}', {part}")], all_reduce());
            assert_eq!(
                labels(rig.verdict()),
                [label],
                "{kind}: {:#?}",
                rig.verdict()
            );
            assert!(rounds(&rig) <= 10, "{kind} {label}: {}", rounds(&rig));
        }
    }
}

#[test]
fn slow_nics_and_a_dead_node_get_exactly_those_findings() {
    let faults = [
        "kind = 'slow', nic = 'sim03:1'",
        "kind = 'slow', nic = 'sim04:1', factor = 1.4",
        "kind = 'slow', nic = 'sim17:0', factor = 4",
        "kind = 'dead', node = 'sim11'",
    ];
    let rig = run(&faults, all_reduce());
    let named = ["nic sim03:1", "nic sim04:1", "nic sim17:0", "node sim11"];
    assert_eq!(labels(rig.verdict()), named);
    let findings = &rig.verdict().findings;
    assert!(findings.iter().all(|it| it.confirmed) && rounds(&rig) <= 10);
    assert!(
        findings[1]
            .summary
            .starts_with("NIC sim_0:1 on sim17 measures"),
        "{findings:#?}"
    );
}

#[test]
fn a_member_that_dies_or_hangs_is_named_and_the_rest_are_measured() {
    for (kind, status) in [("crashing", Status::Failed), ("hanging", Status::Timeout)] {
        let rig = run(
            &[&format!("kind = '{kind}', gpu = 'sim05:2'")],
            all_reduce(),
        );
        let (batch, group) = (&rig.batches[0], rig.batches[0].group.as_ref().unwrap());
        assert!(
            batch
                .cells
                .iter()
                .all(|it| it.measurement.status() == Status::Ok)
        );
        let culprit = group
            .left_out
            .iter()
            .find(|it| it.status == status)
            .unwrap();
        assert_eq!((group.members.len(), culprit.members.len()), (92, 1));
        assert!(culprit.reason.starts_with("sim05:2"), "{culprit:?}");
    }
}

#[test]
fn a_plan_in_lockstep_has_its_suspects_retested_too() {
    let plan = Plan {
        pace: Pace::Lockstep.into(),
        ..all_reduce()
    };
    let rig = Rig::run(
        "spikes = 0.03\n[[fault]]\nkind = 'slow'\nnic = 'sim03:1'",
        plan,
    );
    assert_eq!(labels(rig.verdict()), ["nic sim03:1"]);
    assert!(rig.verdict().findings[0].confirmed);
}

#[test]
fn a_group_on_the_network_is_not_held_against_one_on_nvlink() {
    let fleet = "nvlink_domain = 4\nnodes_per_switch = [4, 2, 4, 6]";
    let rig = Rig::run(fleet, plan("nccl.all-reduce", &["leaf"]));
    assert_eq!(labels(rig.verdict()), [""; 0]);
}

#[test]
fn a_quiet_fall_back_is_a_finding() {
    let rig = run(&["kind = 'fallback', node = 'sim05'"], all_reduce());
    assert_eq!(labels(rig.verdict()), ["node sim05"]);
    let finding = &rig.verdict().findings[0];
    assert!(finding.symptom() == Symptom::Odd && finding.summary.contains("socket"));
}

#[test]
fn a_fleet_that_falls_back_as_a_whole_is_one_finding() {
    let faults = "nodes = 6\nfabric = 'flat'\n[[fault]]\nkind = 'fallback'\nswitch = 'leaf0'";
    let rig = Rig::run(faults, all_reduce());
    assert!(!rig.verdict().notes.concat().contains("two at a time"));
    let [finding] = &rig.verdict().findings[..] else {
        panic!("{:#?}", rig.verdict());
    };
    assert!(
        finding.nodes.len() == 6 && finding.summary.contains("socket"),
        "{finding:#?}"
    );
}

#[test]
fn what_fails_everywhere_blames_no_group() {
    let faults = "nodes = 2\ngpus = 1\n[[fault]]\nkind = 'dead'\nlink = ['sim0', 'sim1']";
    assert_eq!(labels(Rig::run(faults, all_reduce()).verdict()), [""; 0]);
    let faults = (0..24).map(|node| format!("kind = 'crashing', node = 'sim{node:02}'"));
    let faults = Vec::from_iter(faults);
    let faults = Vec::from_iter(faults.iter().map(String::as_str));
    let rig = run(&faults, plan("nccl.all-reduce", &["node", "fleet"]));
    assert_eq!(labels(rig.verdict()), [""; 0]);
}

#[test]
fn a_group_that_no_subgroup_explains_is_a_finding_of_its_own() {
    // Subgroups meet no such pair, but a leaf's ring closes over it.
    let link = "kind = 'slow', link = ['sim08','sim15']";
    let rig = run(&[link], plan("nccl.all-reduce", &["leaf"]));
    assert_eq!(labels(rig.verdict()), ["fabric sim[08-15]"]);
    let finding = &rig.verdict().findings[0];
    assert!(finding.confirmed && finding.summary.contains("where comparable groups reach"));
}

#[test]
fn wrong_data_that_only_a_whole_group_has_seen_needs_no_retest() {
    let link = "kind = 'corrupting', link = ['sim08','sim15']";
    let rig = run(&[link], plan("nccl.all-reduce", &["leaf"]));
    assert_eq!(
        (labels(rig.verdict()), rounds(&rig)),
        (vec!["fabric sim[08-15]".into()], 6)
    );
    assert!(rig.verdict().findings[0].confirmed);
}

#[test]
fn groups_of_one_node_name_its_gpu_and_not_the_node() {
    let rig = run(
        &["kind = 'slow', gpu = 'sim05:2'"],
        plan("nccl.all-reduce", &["node"]),
    );
    assert_eq!(labels(rig.verdict()), ["gpu sim05:2"]);
}

#[test]
fn a_limit_blames_the_group_and_not_its_first_member() {
    let limits = vec![Limit {
        reach: 0,
        benchmark: "nccl".into(),
        params: [("size".into(), "1GiB".into())].into(),
        min: Some(300.0),
        max: None,
    }];
    let rig = run(
        &[],
        Plan {
            limits,
            ..all_reduce()
        },
    );
    let [finding] = &rig.verdict().findings[..] else {
        panic!("{:#?}", rig.verdict());
    };
    assert!(
        finding
            .summary
            .contains("the group of 96 GPUs of sim[00-23] is below")
    );
}

#[test]
fn a_restart_among_the_subgroups_changes_nothing() {
    let mut rig = Rig::new(
        "nodes = 12\n[[fault]]\nkind = 'slow'\nnic = 'sim03:1'",
        all_reduce(),
    );
    rig.run_until(|rig| rig.batches.len() > 40);
    rig.restart();
    rig.run_until(|rig| rig.verdict.is_some());
    assert_eq!(labels(rig.verdict()), ["nic sim03:1"]);
}

/// A fleet file with up to eight faults on different nodes, and the findings that name them.
fn draw(seed: u64, nodes: usize) -> (String, Vec<String>) {
    let mut rng = Rng::with_seed(seed).fork();
    let noise = 0.005 + 0.015 * rng.f64();
    let mut text = format!("nodes = {nodes}\ngpus = 8\nnoise = {noise}\nseed = {seed}\n");
    let (count, width) = (rng.usize(0..=8), (nodes - 1).to_string().len());
    let mut planted = Vec::new();
    for node in rng.choose_multiple(0..nodes, count) {
        let (name, gpu) = (format!("sim{node:0width$}"), rng.usize(0..8));
        let slow = format!("'slow'\nfactor = {}", 1.3 * 3f64.powf(rng.f64()));
        let (kind, key, part) = match rng.u8(0..10) {
            0..5 => (slow, "nic", format!("{name}:{gpu}")),
            5..7 => (slow, "gpu", format!("{name}:{gpu}")),
            7 => (slow, "node", name),
            8 => ("'dead'".into(), "node", name),
            _ if planted.iter().any(|it: &String| it.starts_with("switch")) => continue,
            _ => (slow, "switch", format!("leaf{}:{gpu}", node / 16)),
        };
        writeln!(text, "[[fault]]\nkind = {kind}\n{key} = '{part}'").unwrap();
        planted.push(format!("{key} {part}"));
    }
    (text, planted)
}

#[test]
#[ignore = "a benchmark that takes minutes: see docs/internals/diagnosis.md"]
fn group_benchmark() {
    let seeds = std::env::var("FLEETMARK_SEEDS").unwrap_or("2000000..2000200".into());
    let (first, end) = seeds
        .split_once("..")
        .expect("FLEETMARK_SEEDS is as in 0..100");
    let (mut planted, mut named, mut untrue, mut all_rounds) = (0, 0, 0, Vec::new());
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let (text, faults) = draw(seed, 1024);
        let rig = Rig::run(&text, all_reduce());
        let found = labels(rig.verdict());
        let hits = faults.iter().filter(|it| found.contains(it)).count();
        if hits != faults.len() || hits != found.len() || rounds(&rig) > 10 {
            println!(
                "seed {seed}, {} rounds: planted {faults:?}, found {found:?}",
                rounds(&rig)
            );
        }
        (planted, named) = (planted + faults.len(), named + hits);
        untrue += found.len() - hits;
        all_rounds.push(rounds(&rig));
    }
    all_rounds.sort_unstable();
    let (median, most) = (
        all_rounds[all_rounds.len() / 2],
        all_rounds[all_rounds.len() - 1],
    );
    println!("{named} of {planted} named, {untrue} untrue, in {median} rounds and at most {most}");
    assert!(100 * named >= 99 * planted && most <= 10);
}
