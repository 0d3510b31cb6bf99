//! Kinds of fleets that have fooled a diagnosis: narrow hops, chance, design and shared causes.

use fleetmark_proto::v1::{
    Failure, FindingKind, Limit, Measurement, Node, Pattern, Plan, Scope, Status, Verdict,
};

use super::{
    cells::{NONE, Run, gpu, measured, node},
    labels,
    rig::{Rig, atomics, one_spec, puts},
};
use crate::{scheduling::engine::ALL_AGENTS_LOST, testing::fleet};

fn slow(part: &str) -> String {
    format!("[[fault]]\nkind = 'slow'\n{part}\n")
}

fn quick(plan: Plan) -> Plan {
    Plan {
        pattern: Pattern::Quick.into(),
        ..plan
    }
}

/// For latency and bandwidth, with a topology and without, and with retests and without.
fn verdicts(fleet: &str, pattern: Pattern) -> Vec<(String, Verdict)> {
    let mut verdicts = Vec::new();
    for (plan, topology) in [
        (atomics(), true),
        (atomics(), false),
        (puts(), true),
        (puts(), false),
    ] {
        let context = format!(
            "{} {pattern:?}, topology = {topology}\n{fleet}",
            plan.benchmarks[0].name
        );
        let plan = Plan {
            pattern: pattern.into(),
            ..plan
        };
        let rig = Rig::run(&format!("topology = {topology}\n{fleet}"), plan);
        let both = [rig.verdict, rig.verdict_before_retests];
        verdicts.extend(both.map(|it| (context.clone(), it.unwrap())));
    }
    verdicts
}

#[track_caller]
fn assert_always(fleet: &str, expected: &[&str]) {
    for pattern in [Pattern::All, Pattern::Quick] {
        for (context, verdict) in verdicts(fleet, pattern) {
            assert_eq!(labels(&verdict), expected, "{context}");
        }
    }
}

#[test]
fn two_narrow_nodes_are_both_named_and_their_link_is_not() {
    let faults = slow("node = 'sim2'") + &slow("node = 'sim6'");
    assert_always(
        &format!("nodes = 8\ngpus = 1\n{faults}"),
        &["node sim2", "node sim6"],
    );
}

#[test]
fn two_slow_senders_of_six_are_named_as_senders() {
    let faults =
        [2, 4].map(|it| slow(&format!("node = 'sim{it}'\ndirection = 'send'\nfactor = 8")));
    for (context, verdict) in verdicts(
        &format!("nodes = 6\ngpus = 1\n{}", faults.concat()),
        Pattern::All,
    ) {
        assert_eq!(labels(&verdict), ["node sim2", "node sim4"], "{context}");
        assert!(
            verdict
                .findings
                .iter()
                .all(|it| it.summary.contains("when it sends"))
        );
    }
}

#[test]
fn over_half_of_a_fleet_at_half_speed_is_named_node_by_node() {
    for count in [16, 18] {
        let mut nodes = Vec::from_iter(0..32);
        fastrand::Rng::with_seed(count as u64).shuffle(&mut nodes);
        nodes[..count].sort();
        let nodes = &nodes[..count];
        let faults =
            String::from_iter(nodes.iter().map(|it| slow(&format!("node = 'sim{it:02}'"))));
        let expected = Vec::from_iter(nodes.iter().map(|it| format!("node sim{it:02}")));
        let fleet = format!("nodes = 32\ngpus = 1\nnodes_per_switch = 8\n{faults}");
        for (context, verdict) in verdicts(&fleet, Pattern::All) {
            assert_eq!(labels(&verdict), expected, "{context}");
        }
        for plan in [atomics(), puts()] {
            assert_eq!(labels(Rig::run(&fleet, quick(plan)).verdict()), expected);
        }
        let local = Rig::run(&fleet, one_spec("gpu.stream"));
        let named = local
            .verdict()
            .findings
            .iter()
            .map(|it| format!("node {}", it.nodes[0]));
        assert_eq!(
            std::collections::BTreeSet::from_iter(named),
            expected.into_iter().collect()
        );
    }
}

#[test]
fn two_halves_that_cannot_reach_each_other_are_one_finding_that_gives_both() {
    for (side, expected) in [
        ("sim[0-3]", "fabric sim[0-3] sim[4-7]"),
        ("sim[0,2,4,6]", "fabric sim[0,2,4,6] sim[1,3,5,7]"),
    ] {
        for gpus in [1, 2] {
            let fleet = format!(
                "nodes = 8\ngpus = {gpus}\nnodes_per_switch = 4\n[[fault]]\nkind = 'dead'\npartition = '{side}'"
            );
            for (context, verdict) in verdicts(&fleet, Pattern::All) {
                assert_eq!(labels(&verdict), [expected], "{context}");
            }
        }
    }
}

#[test]
fn agents_that_are_lost_together_are_one_finding() {
    let verdict = |nodes: usize, lost: usize, why: &str| {
        Run::bare(nodes).all_pairs(|from, to| match from.min(to) {
            first if first < lost => Measurement::missing(Status::Lost, format!("k{first} {why}")),
            _ => measured(40.0),
        })
    };
    assert_eq!(labels(&verdict(2, 1, ALL_AGENTS_LOST)), ["fabric k[0-1]"]);
    assert_eq!(labels(&verdict(8, 7, ALL_AGENTS_LOST)), ["fabric k[0-7]"]);
    assert_eq!(
        labels(&verdict(8, 5, "stopped answering")),
        ["fabric k[0-4]"]
    );
    assert_eq!(
        labels(&verdict(8, 2, "stopped answering")),
        ["node k0", "node k1"]
    );
}

#[test]
fn cells_that_are_slow_by_chance_or_by_collisions_blame_no_part() {
    let causes = [
        "spikes = ",
        "collisions = ",
        "collisions_last = true\ncollisions = ",
    ];
    for (cause, share) in causes
        .iter()
        .flat_map(|it| [0.01, 0.1, 0.3].map(|share| (it, share)))
    {
        let fleet = format!("nodes = 32\ngpus = 1\nnodes_per_switch = 8\n{cause}{share}");
        for (context, verdict) in verdicts(&fleet, Pattern::All) {
            let is_fabric = verdict
                .findings
                .iter()
                .all(|it| it.kind() == FindingKind::Fabric);
            assert!(
                is_fabric && verdict.findings.len() <= 1,
                "{context}: {:?}",
                labels(&verdict)
            );
            assert!(share < 0.3 || verdict.findings.len() == 1, "{context}");
        }
    }
}

#[test]
fn the_wiring_of_a_healthy_server_is_no_finding() {
    for server in ["two-sockets", "bridged-pairs", "shared-uplink"] {
        for (nodes, gpus) in [(1, 4), (1, 8), (2, 8), (4, 4)] {
            assert_always(
                &format!("nodes = {nodes}\ngpus = {gpus}\nserver = '{server}'"),
                &NONE,
            );
        }
    }
}

#[test]
fn a_slow_nvlink_in_a_lone_server_is_named() {
    let fleet = format!(
        "nodes = 1\ngpus = 8\n{}",
        slow("link = ['sim0:2', 'sim0:5']")
    );
    for (context, verdict) in verdicts(&fleet, Pattern::All) {
        assert_eq!(labels(&verdict), ["link sim0:2 sim0:5"], "{context}");
    }
}

#[test]
fn one_slow_pair_beside_one_good_one_is_undecided_between_its_other_end_and_the_link() {
    let mut run = Run::bare(3);
    run.add(node(0), node(1), measured(14.2));
    run.add(node(0), node(2), measured(22.8));
    let verdict = run.verdict();
    assert_eq!(labels(&verdict), ["undecided k1"]);
    assert!(
        verdict.findings[0]
            .summary
            .starts_with("Either k1 or its link")
    );
}

#[test]
fn a_narrow_uplink_is_its_switch_or_with_no_topology_its_group() {
    let fleet = format!(
        "nodes = 16\ngpus = 1\nfabric = 'two-tier'\nnodes_per_switch = 4\n{}",
        slow("uplink = 'leaf2'")
    );
    let right = [
        "switch leaf2",
        "switch above sim[08-11]",
        "undecided above sim[08-11]",
    ];
    for (context, verdict) in verdicts(&fleet, Pattern::All) {
        let found = labels(&verdict);
        assert!(
            matches!(&found[..], [it] if right.contains(&&**it)),
            "{context}: {found:?}"
        );
    }
}

fn under(leaf: impl Fn(usize) -> String, count: usize) -> Vec<Node> {
    let node = |number| Node {
        name: format!("k{number}"),
        topology: leaf(number),
        ..Node::default()
    };
    (0..count).map(node).collect()
}

#[test]
fn a_tier_that_the_topology_does_not_show_blames_no_part() {
    let nodes = under(|node| format!("block{}", node / 4), 40);
    let verdict = Run::new(nodes, Scope::Pair).all_pairs(|from, to| {
        let jitter = 1.0 + 0.002 * ((7 * from + 3 * to) % 5) as f32;
        measured(
            jitter
                * match (from / 4 == to / 4, from / 32 == to / 32) {
                    (true, _) => 48.0,
                    (_, true) => 42.0,
                    _ => 35.0,
                },
        )
    });
    assert_eq!(labels(&verdict), NONE);
}

#[test]
fn with_a_leaf_for_each_rail_the_candidates_are_given_and_not_the_first() {
    let mut nodes = fleet(12, 2);
    for (number, node) in nodes.iter_mut().enumerate() {
        node.leaves = Vec::from([0, 1].map(|rail| format!("su{}-rail{rail}", number / 4)));
        node.topology = node.leaves[0].clone();
    }
    let mut run = Run::new(nodes, Scope::Pair);
    for (from, to) in (0..12).flat_map(|from| (0..12).map(move |to| (from, to))) {
        for rail in (0..2).filter(|_| from != to) {
            let is_slow = rail == 1 && from.min(to) < 4;
            run.add(
                gpu(from, rail),
                gpu(to, rail),
                measured(if is_slow { 24.0 } else { 48.0 }),
            );
        }
    }
    let verdict = run.verdict();
    assert_eq!(labels(&verdict), ["undecided su0-rail0 su0-rail1"]);
    assert!(verdict.findings[0].summary.contains("of rail 1"));
}

#[test]
fn a_node_that_has_fallen_off_nvlink_is_named() {
    let fleet = "nodes = 36\ngpus = 2\nnvlink_domain = 18\nnodes_per_switch = 18\n";
    let fault = "[[fault]]\nkind = 'off-nvlink'\nnode = 'sim07'";
    for plan in [atomics(), puts(), quick(atomics())] {
        assert_eq!(labels(Rig::run(fleet, plan.clone()).verdict()), NONE);
        assert_eq!(
            labels(Rig::run(&format!("{fleet}{fault}"), plan).verdict()),
            ["node sim07"]
        );
    }
}

#[test]
fn a_fleet_that_has_all_fallen_back_to_the_proxy_is_one_finding() {
    let faults = (0..4).map(|it| format!("[[fault]]\nkind = 'fallback'\nnode = 'sim{it}'\n"));
    let fleet = format!("nodes = 4\n{}", String::from_iter(faults));
    assert_always(&fleet, &["undecided sim0 sim1 sim2 sim3"]);
}

#[test]
fn a_dead_nic_is_one_finding_among_few_pairs() {
    for (nodes, gpus, nic) in [(8, 4, "sim5:2"), (12, 8, "sim00:7"), (40, 2, "sim39:0")] {
        let fleet =
            format!("nodes = {nodes}\ngpus = {gpus}\n[[fault]]\nkind = 'dead'\nnic = '{nic}'");
        let rig = Rig::run(&fleet, quick(atomics()));
        assert_eq!(
            labels(rig.verdict()),
            [format!("nic {nic}")],
            "{:?}",
            rig.verdict()
        );
    }
}

#[test]
fn a_node_is_found_among_the_wild_values_of_agents_that_share_a_host() {
    let mut crowd = fleet(4, 0);
    for node in &mut crowd {
        node.inventory.as_mut().unwrap().boot_id = "one".into();
    }
    let mut named = 0;
    for seed in 0..40 {
        let rng = std::cell::RefCell::new(fastrand::Rng::with_seed(seed));
        let verdict = Run::new(crowd.clone(), Scope::Pair).all_pairs(|from, _| {
            measured(if from == 2 {
                0.005
            } else {
                0.17 * 19f32.powf(rng.borrow_mut().f32())
            })
        });
        named += usize::from(labels(&verdict) == ["node n2"]);
    }
    assert!(named > 30, "the others need retests: {named}");
}

#[test]
fn many_failing_pairs_with_no_part_in_common_are_one_finding() {
    let verdict = Run::bare(24).all_pairs(|from, to| match from.abs_diff(to) {
        12 => Measurement::failed(Failure::Unreachable, "no route"),
        _ => measured(40.0),
    });
    assert_eq!(labels(&verdict), ["fabric k[0-23]"]);
}

#[test]
fn a_finding_reads_as_a_ticket_and_the_verdict_says_what_it_covered() {
    let fleet = format!(
        "nodes = 8\nnoise = 0\n{}",
        slow("nic = 'sim7:3'\ndirection = 'send'")
    );
    let limit = Limit {
        benchmark: "nvshmem".into(),
        min: Some(10.0),
        ..Limit::default()
    };
    let rig = Rig::run(
        &fleet,
        Plan {
            limits: vec![limit],
            ..quick(puts())
        },
    );
    let summary = &rig.verdict().findings[0].summary;
    let start = "NIC sim_3:1 on sim7 measures 24.0 GB/s in nvshmem.put, where 47.9 GB/s is normal. That is 2.00 times worse, and was seen when it sends";
    assert!(
        summary.starts_with(start) && summary.ends_with("then reseat the NIC."),
        "{summary}"
    );
    assert_eq!(
        rig.verdict().notes.last().unwrap(),
        "this verdict covers 17 of 28 pairs of nodes, and pairs of GPUs inside 8 nodes. The plan has 1 limit."
    );
}

#[test]
fn one_flow_across_the_spine_at_half_speed_may_be_a_collision_and_under_a_leaf_is_a_link() {
    for (to, expected) in [("sim6", "fabric sim[0-7]"), ("sim2", "link sim1 sim2")] {
        let fault = slow(&format!("link = ['sim1', '{to}']\none_way = true"));
        let rig = Rig::run(
            &format!("nodes = 8\ngpus = 1\nnodes_per_switch = 4\n{fault}"),
            puts(),
        );
        assert_eq!(labels(rig.verdict()), [expected]);
        let summary = &rig.verdict().findings[0].summary;
        assert!(
            summary.contains(&format!(
                "from sim1:0 to {to}:0, but not in the other direction"
            )),
            "{summary}"
        );
    }
}

#[test]
fn a_few_nodes_that_are_cut_off_together_are_a_partition_too() {
    for (nodes, side, rest) in [
        (32, "sim[04-07]", "sim[00-03,08-31]"),
        (16, "sim[14-15]", "sim[00-13]"),
    ] {
        let fleet =
            format!("nodes = {nodes}\ngpus = 2\n[[fault]]\nkind = 'dead'\npartition = '{side}'");
        for plan in [puts(), quick(puts()), one_spec("tcp.latency")] {
            let rig = Rig::run(&fleet, plan);
            assert_eq!(labels(rig.verdict()), [format!("fabric {rest} {side}")]);
            let early = rig.verdict_before_retests.unwrap().findings;
            assert!(
                early
                    .iter()
                    .all(|it| !it.confirmed || it.kind() == FindingKind::Fabric),
                "{early:#?}"
            );
        }
    }
}

#[test]
fn a_partition_shows_in_half_a_table_and_in_many_sets() {
    for (size, expected) in [
        (8, "fabric k[0-7] k[8-15]"),
        (6, "fabric k[0-5] k[6-11] k[12-15]"),
    ] {
        let verdict = Run::bare(16).all_pairs(|from, to| match from / size == to / size {
            _ if from > to => Measurement::missing(Status::Skipped, ""),
            true => measured(48.0),
            false => Measurement::failed(Failure::Unreachable, "no route"),
        });
        assert_eq!(labels(&verdict), [expected]);
    }
}

#[test]
fn a_slow_gpu_is_named_and_its_bridged_twin_is_not() {
    for gpus in [4, 8] {
        let fault = slow("gpu = 'sim0:1'\nfactor = 20");
        let fleet = format!("nodes = 1\ngpus = {gpus}\nserver = 'bridged-pairs'\n{fault}");
        for (context, verdict) in verdicts(&fleet, Pattern::All) {
            assert_eq!(labels(&verdict), ["gpu sim0:1"], "{context}");
        }
    }
}

#[test]
fn late_nodes_that_fill_a_leaf_delay_each_other_twice_and_are_not_a_switch() {
    let faults = String::from_iter((4..8).map(|it| slow(&format!("node = 'sim{it}'"))));
    let rig = Rig::run(
        &format!("nodes = 8\ngpus = 1\nnodes_per_switch = 4\n{faults}"),
        atomics(),
    );
    assert_eq!(
        labels(rig.verdict()),
        Vec::from_iter((4..8).map(|it| format!("node sim{it}")))
    );
}
