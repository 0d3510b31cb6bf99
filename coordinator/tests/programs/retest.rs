//! Checking a repair with `--retest`, and resuming after one.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    parts::status,
    support::{Exit, Fleet},
};

const PUT: &str = "--bench nvshmem.put --param size=16MiB";
const MIXED: &str = "--lockstep --bench nvshmem.put,rdma.write,nccl.all-reduce,gpu.stream,tcp.latency \
                     --param size=16MiB --param tcp.size=64 --param op=triad --param group=node,fleet";
/// With another seed, a cell that is measured again has another value.
const BEFORE: &str = "nodes = 12\ngpus = 2\nnodes_per_switch = 4";
const AFTER: &str = "nodes = 12\ngpus = 2\nnodes_per_switch = 4\nseed = 1";
const SLOW_NIC: &str = "kind = 'slow', nic = 'sim02:1'";
const SLOW_LINK: &str = "kind = 'slow', link = ['sim01:0', 'sim09:0'], factor = 3";
const DEAD_NODE: &str = "kind = 'dead', node = 'sim05'";

fn list<'a>(run: &'a Value, pointer: &str) -> &'a [Value] {
    run.pointer(pointer).unwrap().as_array().unwrap()
}

/// Each earlier finding with its state, and then the exit status.
fn states(exit: &Exit) -> String {
    let run = exit.json();
    let brief = |it: &Value| format!("{} {} {}; ", it["kind"], it["subjects"], it["state"]);
    let states = BTreeSet::from_iter(list(&run, "/follow_up/findings").iter().map(brief));
    format!(
        "{}{}",
        String::from_iter(states).replace('"', ""),
        exit.code.unwrap()
    )
}

/// Requires that each planned cell is there once, with a value.
#[track_caller]
fn assert_whole(run: &Value) {
    let key = |it: &Value| ["benchmark", "params", "from", "to"].map(|name| it[name].to_string());
    let cells = BTreeSet::from_iter(list(run, "/results").iter().map(key));
    let coverage = &run["run"]["coverage"];
    assert_eq!([&coverage["ok"], &coverage["planned"]], [cells.len(); 2]);
}

/// The cells of `after` that `before` does not have with the same value.
fn new_cells<'a>(before: &Value, after: &'a Value) -> Vec<&'a Value> {
    let old = BTreeSet::from_iter(list(before, "/results").iter().map(Value::to_string));
    Vec::from_iter(
        list(after, "/results")
            .iter()
            .filter(|it| !old.contains(&it.to_string())),
    )
}

#[test]
fn each_kind_of_finding_stays_until_its_part_is_repaired() {
    for (fault, finding) in [
        (SLOW_NIC, "nic [sim02:1]"),
        (DEAD_NODE, "node [sim05]"),
        ("kind = 'lossy', nic = 'sim02:1'", "nic [sim02:1]"),
        ("kind = 'xid', gpu = 'sim03:0', xid = 79", "gpu [sim03:0]"),
        (
            "kind = 'slow', nic = 'sim02:1', under_load = true",
            "nic [sim02:1]",
        ),
        ("kind = 'slow', node = 'sim07'", "node [sim07]"),
        ("kind = 'corrupting', gpu = 'sim03:0'", "gpu [sim03:0]"),
        ("kind = 'dead', gpu = 'sim03:0'", "gpu [sim03:0]"),
        (SLOW_LINK, "link [sim01:0,sim09:0]"),
        ("kind = 'slow', switch = 'leaf1:1'", "switch [leaf1:1]"),
    ] {
        let fleet = Fleet::new();
        fleet.simulate_on(BEFORE, &[fault], MIXED).with_code(1);
        let unrepaired = fleet.simulate_on(BEFORE, &[fault], "--retest 1 --format json");
        assert_eq!(states(&unrepaired), format!("{finding} still-there; 1"));
        let repaired = fleet.simulate_on(AFTER, &[], "--retest 2 --format json");
        assert_eq!(states(&repaired), format!("{finding} cleared; 0"));
        assert_whole(&repaired.json());
        assert_eq!(status(&fleet), format!("{finding} fixed; 0"));
    }
}

#[test]
fn only_the_cells_of_the_blamed_parts_are_measured_again() {
    let is_on = |cell: &Value, nodes: &[&str]| {
        let is_it = |end: &Value| end["gpu"] == 1 && nodes.iter().any(|it| end["node"] == *it);
        is_it(&cell["from"]) || is_it(&cell["to"])
    };
    for (fault, nodes, count) in [
        (SLOW_NIC, &["sim02"][..], 2 * 11),
        (
            "kind = 'slow', switch = 'leaf1:1'",
            &["sim04", "sim05", "sim06", "sim07"],
            12 * 11 - 8 * 7,
        ),
    ] {
        let fleet = Fleet::new();
        let before = fleet
            .simulate_on(BEFORE, &[fault], &format!("{PUT} --format json"))
            .json();
        let preview = fleet.simulate_on(AFTER, &[], "--retest 1 --dry-run").stdout;
        let kept = list(&before, "/results").len() - count;
        assert!(
            preview.contains(&format!("keeps {kept} cells")),
            "{preview}"
        );
        let after = fleet
            .simulate_on(AFTER, &[], "--retest 1 --format json")
            .json();
        let new = new_cells(&before, &after);
        assert_eq!(new.len(), count, "{fault}");
        assert!(new.iter().all(|it| is_on(it, nodes)), "{new:?}");
    }
}

#[test]
fn a_replaced_part_is_shown_and_keeps_none_of_its_cells() {
    let fleet = Fleet::new();
    let before = fleet
        .simulate_on(
            BEFORE,
            &[SLOW_NIC],
            &format!("{PUT} --bench cpu.frequency --format json"),
        )
        .json();
    let swapped = format!("{AFTER}\nreplaced = ['sim02/sim_1:1', 'sim08:0']");
    let after = fleet
        .simulate_on(&swapped, &[], "--retest 1 --format json")
        .with_code(0)
        .json();
    let parts = list(&after, "/follow_up/replacements")
        .iter()
        .map(|it| &it["part"]);
    assert_eq!(Vec::from_iter(parts), ["NIC sim02/sim_1:1", "GPU sim08:0"]);
    assert_eq!(new_cells(&before, &after).len(), 2 * (2 * 12 + 1));
    let text = fleet.with_state("show").stdout;
    let line = "GPU sim08:0 has been replaced: it had serial SN-sim08-0, and now has serial SN-new-sim08-0.";
    assert!(
        text.contains(line) && text.contains("1 of 1 finding cleared"),
        "{text}"
    );
}

#[test]
fn a_finding_that_could_not_be_checked_is_carried_into_the_next_retest() {
    let fleet = Fleet::new();
    fleet.simulate_on(BEFORE, &[SLOW_NIC], PUT).with_code(1);
    let away = fleet.simulate_on(
        AFTER,
        &["kind = 'dead', node = 'sim02'"],
        "--retest 1 --format json",
    );
    assert_eq!(states(&away), "nic [sim02:1] unchecked; 1");
    let back = fleet.simulate_on(AFTER, &[SLOW_NIC], "--retest 2 --format json");
    assert_eq!(
        states(&back),
        "nic [sim02:1] still-there; node [sim02] cleared; 1"
    );
}

#[test]
fn a_node_that_cannot_be_repaired_can_be_excluded_from_the_retest() {
    for pairs in ["all", "quick"] {
        let fleet = Fleet::new();
        fleet.simulate_on(
            BEFORE,
            &[SLOW_NIC, DEAD_NODE],
            &format!("{MIXED} --pairs {pairs}"),
        );
        let exit = fleet.simulate_on(
            AFTER,
            &[DEAD_NODE],
            "--retest 1 --exclude sim05 --format json",
        );
        assert_eq!(states(&exit), "nic [sim02:1] cleared; 0");
        assert_eq!(list(&exit.json(), "/nodes").len(), 11);
        assert_whole(&exit.json());
    }
}

#[test]
fn resuming_after_a_repair_does_not_mix_a_parts_old_and_new_cells() {
    let fleet = Fleet::new();
    let slow = [
        "kind = 'slow', node = 'sim07'",
        "kind = 'slow', switch = 'leaf0:1'",
        DEAD_NODE,
    ];
    fleet.simulate_on(BEFORE, &slow, PUT).with_code(1);
    let resumed = fleet
        .simulate_on(AFTER, &[], "--resume 1 --format json")
        .with_code(0)
        .json();
    assert_eq!([&resumed["findings"], &resumed["retests"]], [&json!([]); 2]);
    assert_whole(&resumed);
}

#[test]
fn kept_cells_do_not_pass_what_a_later_run_has_found() {
    let fleet = Fleet::new();
    fleet.simulate_on(BEFORE, &[SLOW_NIC], PUT);
    fleet.simulate_on(BEFORE, &[SLOW_NIC, SLOW_LINK], PUT);
    fleet.simulate_on(AFTER, &[SLOW_LINK], "--resume 1");
    assert_eq!(
        status(&fleet),
        "link [sim01:0,sim09:0] new; nic [sim02:1] fixed; 1"
    );
    let retest = fleet.simulate_on(AFTER, &[SLOW_LINK], "--retest 1 --format json");
    assert_eq!(
        states(&retest),
        "link [sim01:0,sim09:0] still-there; nic [sim02:1] cleared; 1"
    );
}

#[test]
fn a_node_that_has_died_since_does_not_pass_by_its_old_cells() {
    let fleet = Fleet::new();
    fleet.simulate_on(BEFORE, &[SLOW_LINK], PUT);
    let retest = fleet.simulate_on(AFTER, &[DEAD_NODE], "--retest 1 --format json");
    assert_eq!(states(&retest), "link [sim01:0,sim09:0] cleared; 1");
    assert_eq!(retest.json()["findings"][0]["subjects"], json!(["sim05"]));
}

#[test]
fn a_part_with_none_to_compare_it_with_is_not_cleared_even_by_resuming() {
    for (fault, finding) in [
        ("kind = 'slow', node = 'sim00'", "node [sim00]"),
        ("kind = 'dead', gpu = 'sim00:1'", "gpu [sim00:1]"),
    ] {
        let fleet = Fleet::new();
        fleet.simulate_on(BEFORE, &[fault], "--bench gpu.stream --param op=triad");
        for flags in ["--retest 1 --exclude sim[01-11]", "--resume 2"] {
            let alone = fleet.simulate_on(BEFORE, &[fault], &format!("{flags} --format json"));
            assert_eq!(states(&alone), format!("{finding} unchecked; 3"));
        }
    }
}

#[test]
fn agents_that_never_joined_are_taken_in() {
    let fleet = Fleet::new();
    fleet
        .simulate_on("nodes = 3", &[], &format!("{PUT} --wait-for 4"))
        .with_code(3);
    let retest = fleet.simulate_on("nodes = 4", &[], "--retest 1 --format json");
    assert_eq!(list(&retest.with_code(0).json(), "/nodes").len(), 4);
}

#[test]
fn a_retest_takes_its_plan_from_the_earlier_run() {
    let fleet = Fleet::new();
    fleet.simulate(&[], PUT);
    for (wrong, cause) in [
        ("--retest 9", "no run 9"),
        ("--retest 1 --nodes sim1", "--retest takes its benchmarks"),
        ("--retest 1 --serial", "as the earlier run did"),
        ("--retest 1 --resume 1", "cannot be used with"),
        ("--retest 1 --exclude sim[0-5]", "leaves no node"),
    ] {
        let exit = fleet.simulate(&[], wrong).with_code(2);
        assert!(exit.stderr.contains(cause), "{exit:?}");
    }
}
