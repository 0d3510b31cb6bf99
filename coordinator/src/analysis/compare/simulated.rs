//! Comparisons of simulated fleets, whose faults are physical.

use fleetmark_output::Screen;
use fleetmark_proto::v1::{Pattern, Plan, Selection, Sweep};
use fleetmark_results::{Batch, Site};

use super::{
    Pairing, Side, compare,
    outcome::{Change, Comparison, Kind, Origin},
    tests::certain,
};
use crate::analysis::diagnosis::tests::rig::{Rig, atomics};

fn with(mut plan: Plan, name: &str, values: &[&str]) -> Plan {
    let params = &mut plan.benchmarks[0].params;
    params.retain(|sweep| sweep.name != name);
    params.push(Sweep {
        name: name.into(),
        values: values.iter().map(|&value| value.into()).collect(),
    });
    plan
}

fn bandwidth(sizes: &[&str]) -> Plan {
    let plan = Plan {
        benchmarks: vec![Selection {
            name: "nvshmem.put".into(),
            params: Vec::new(),
        }],
        ..Plan::default()
    };
    with(plan, "size", sizes)
}

fn plans() -> [Plan; 2] {
    [bandwidth(&["67108864"]), atomics()]
}

/// Each run has a fleet file and a plan. They draw different noise and collisions.
fn runs(seed: u64, runs: [(&str, &Plan); 2]) -> Comparison {
    let mut pairing = Pairing::default();
    for (side, (fleet, plan)) in [Side::Before, Side::After].into_iter().zip(runs) {
        let fleet = format!("seed = {}\n{fleet}", 2 * seed + side as u64);
        let rig = Rig::run(&fleet.replace("; ", "\n"), plan.clone());
        let site = Site::new(&rig.layout);
        let cells = rig.batches.into_iter().flat_map(Batch::into_cells);
        let rows = cells.map(|cell| Ok(site.result(cell)));
        (pairing.read(side, Origin::default(), &rig.layout, rows)).unwrap();
    }
    compare(pairing, 5.0)
}

fn slow(part: &str, name: &str, rest: &str) -> String {
    format!("\n[[fault]]\nkind = 'slow'\n{part} = '{name}'\n{rest}")
}

fn slower(kind: Kind, names: &[impl AsRef<str>]) -> Vec<(Change, Kind, String)> {
    Vec::from_iter((names.iter()).map(|name| (Change::Slower, kind, name.as_ref().to_owned())))
}

/// What the faults change, if it is not the whole fleet.
fn named(seed: u64, fleet: &str, plan: &Plan, faults: &str) -> Option<Vec<(Change, Kind, String)>> {
    let comparison = runs(seed, [(fleet, plan), (&format!("{fleet}{faults}"), plan)]);
    let mut parts = certain(&comparison);
    parts.sort();
    let mut fleet = comparison.benchmarks[0].fleet.iter();
    fleet.all(|it| it.change > Change::Faster).then_some(parts)
}

#[test]
fn cells_that_are_slow_by_chance_are_no_regression() {
    let causes = ["spikes", "collisions", "collisions_last = true; collisions"];
    let plans = [bandwidth(&["4194304", "67108864"]), atomics()];
    let mut seeds = 0..;
    for (cause, share) in causes
        .iter()
        .flat_map(|it| [0.01, 0.03, 0.1, 0.3].map(|share| (it, share)))
    {
        for (variant, seed) in (0..4).zip(&mut seeds) {
            let fleet = format!(
                "nodes = 12; gpus = 1; nodes_per_switch = 4; {cause} = {share}; topology = {}; heavy_tails = {}",
                variant < 2,
                seed % 3 == 0,
            );
            let mut plan = plans[variant % 2].clone();
            plan.set_pattern([Pattern::All, Pattern::Quick][usize::from(seed % 5 == 0)]);
            let comparison = runs(seed, [(&fleet, &plan); 2]);
            assert!(!comparison.is_regression(), "seed {seed}: {fleet}");
            assert!(
                comparison.benchmarks[0].parts.len() <= 10,
                "seed {seed}: {fleet}"
            );
        }
    }
}

#[test]
fn slower_nodes_are_named_and_not_their_links_their_partners_or_the_fleet() {
    let most = ["sim0", "sim1", "sim2", "sim3", "sim6", "sim8"];
    let cases: [(&[&str], &[&str]); 5] = [
        (&["sim2", "sim7"], &[""]),
        (&["sim5"], &["direction = 'send'"]),
        (&most, &[""]),
        (&most, &["direction = 'receive'"]),
        (
            &most,
            &["factor = 1.3", "factor = 4", "factor = 1.7", "factor = 2.5"],
        ),
    ];
    for ((nodes, rest), seed) in cases.into_iter().zip(0..) {
        let faults = nodes.iter().zip(rest.iter().cycle());
        let faults = String::from_iter(faults.map(|(node, rest)| slow("node", node, rest)));
        let fleet = format!("nodes = 10; gpus = {}; nodes_per_switch = 4", 1 + seed % 3);
        for plan in plans() {
            let expected = Some(slower(Kind::Node, nodes));
            assert_eq!(named(seed, &fleet, &plan, &faults), expected, "{faults}");
        }
    }
}

#[test]
fn a_node_is_named_though_most_of_its_partners_were_narrow_already() {
    let mut fleet = "nodes = 10; gpus = 1".to_owned();
    fleet.extend((0..6).map(|node| slow("node", &format!("sim{node}"), "")));
    let found = named(0, &fleet, &plans()[0], &slow("node", "sim8", ""));
    assert_eq!(found, Some(slower(Kind::Node, &["sim8"])));
}

#[test]
fn a_narrower_uplink_is_one_change() {
    let under = "sim04 sim05 sim06 sim07";
    let cases = [
        (
            "nodes = 12; fabric = 'two-tier'",
            "leaf1",
            Kind::Uplink,
            "leaf1",
        ),
        (
            "nodes = 12; fabric = 'two-tier'; collisions = 0.05",
            "leaf1",
            Kind::Uplink,
            "leaf1",
        ),
        ("nodes = 12", "leaf1:1", Kind::Uplink, "leaf1:1"),
        // With two leaves, either may be at fault.
        ("nodes = 8", "leaf1:0", Kind::Uplink, "leaf0:0 leaf1:0"),
        (
            "nodes = 12; topology = false",
            "leaf1:0",
            Kind::Fabric,
            under,
        ),
    ];
    for ((fleet, leaf, kind, name), seed) in cases.into_iter().zip(0..) {
        let fleet = format!("gpus = 2; nodes_per_switch = 4; {fleet}");
        for plan in plans() {
            let found = named(seed, &fleet, &plan, &slow("uplink", leaf, ""));
            assert_eq!(found, Some(slower(kind, &[name])), "{fleet}");
        }
    }
}

#[test]
fn an_uplink_explains_the_cells_between_rails_too() {
    let mut plan = atomics();
    plan.set_pattern(Pattern::Full);
    let fleet = "nodes = 9; gpus = 2; nodes_per_switch = 3";
    let found = named(0, fleet, &plan, &slow("uplink", "leaf1:1", ""));
    assert_eq!(found, Some(slower(Kind::Uplink, &["leaf1:1"])));
}

#[test]
fn a_spike_that_a_retest_repeats_by_chance_is_no_slower_gpu() {
    let mut plan = atomics();
    plan.benchmarks[0] = Selection {
        name: "gpu.stream".into(),
        params: Vec::new(),
    };
    for seed in 0..4 {
        let comparison = runs(seed, [("nodes = 8; spikes = 0.3", &plan); 2]);
        assert!(!comparison.is_regression(), "seed {seed}");
    }
}

fn text(comparison: &Comparison) -> String {
    let mut out = Vec::new();
    comparison.write_text(&mut out, Screen::PLAIN).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn two_transports_are_compared_cell_by_cell_and_named() {
    let fleet = "nodes = 8; gpus = 1; nodes_per_switch = 4";
    let over = |transports| with(atomics(), "transport", transports);
    let (ibgda, ibrc) = (over(&["ibgda"]), over(&["ibrc"]));
    let comparison = runs(0, [(fleet, &ibgda), (fleet, &ibrc)]);
    assert_eq!(comparison.cells.compared, 56);
    assert!(comparison.is_regression() && certain(&comparison).is_empty());
    let said = "  Transport of A: asked for ibgda, took ibgda (56 cells)
  Transport of B: asked for ibrc, took proxy:ibrc (56 cells)";
    assert!(text(&comparison).contains(said), "{}", text(&comparison));

    // A transport that both runs have is compared with itself.
    let both = runs(0, [(fleet, &over(&["ibgda", "ibrc"])), (fleet, &ibrc)]);
    assert_eq!((both.cells.compared, both.cells.only_in_a), (56, 56));
    assert!(!both.is_regression() && both.benchmarks[0].transports.is_none());
}

#[test]
fn a_path_that_nobody_asked_for_is_named_with_its_node() {
    let (fleet, plan) = ("nodes = 8; gpus = 1", atomics());
    let fallen = format!("{fleet}; [[fault]]; kind = 'fallback'; node = 'sim3'");
    let comparison = runs(0, [(fleet, &plan), (&fallen, &plan)]);
    assert_eq!(certain(&comparison), slower(Kind::Node, &["sim3"]));
    let said = "B: asked for auto, took ibgda (42 cells), proxy:ibrc (14 cells)";
    assert!(text(&comparison).contains(said), "{}", text(&comparison));
}

#[test]
fn a_scan_is_compared_with_a_scan_and_with_pairs_only_inside_nodes() {
    let (fleet, pairs) = ("nodes = 32; gpus = 2", atomics());
    let scan = Plan {
        scan: true,
        ..atomics()
    };
    let comparison = runs(0, [(fleet, &pairs), (fleet, &scan)]);
    assert!(!comparison.is_regression());
    assert_eq!(comparison.cells.compared, 32 * 2);
    let warning = &comparison.warnings().join("\n");
    assert!(
        warning.contains("1,984 cells in NVSHMEM worlds of different"),
        "{warning}"
    );

    let cut = format!("{fleet}; [[fault]]; kind = 'dead'; link = ['sim03:0', 'sim20:0']");
    assert!(runs(1, [(fleet, &scan), (&cut, &scan)]).is_regression());
    let found = named(2, fleet, &scan, &slow("node", "sim05", ""));
    assert_eq!(found, Some(slower(Kind::Node, &["sim05"])));
}
