//! Limits, the outcome of a run that has them, and what a run says that it has left out.

use serde_json::{Value, json};

use crate::support::{Exit, Fleet};

const FLEET: &str = "nodes = 8\ngpus = 2\nnodes_per_switch = 4\noversubscription = 2";
const BY_REACH: &str = "{ bench = 'nvshmem.put', reach = 'node', min = 250 }, \
                        { bench = 'nvshmem.put', reach = 'leaf', min = 40 }, \
                        { bench = 'nvshmem.put', reach = 'Spine', min = 20 }";

#[track_caller]
fn run(fleet: &str, faults: &[&str], limits: &str, flags: &str) -> Exit {
    let state = Fleet::new();
    let plan = state.scratch().join("plan.toml");
    let text = format!("bench = 'nvshmem.put'\nlimits = [{limits}]\nparams.size = '64MiB'");
    std::fs::write(&plan, text).unwrap();
    state.simulate_on(fleet, faults, &format!("{} {flags}", plan.display()))
}

fn of_limits(run: &Value, field: &str) -> Value {
    let limits = run["acceptance"]["limits"].as_array().unwrap();
    limits.iter().map(|it| it[field].clone()).collect()
}

#[test]
fn each_reach_is_held_to_its_own_limit() {
    let healthy = run(FLEET, &[], BY_REACH, "--format json")
        .with_code(0)
        .json();
    assert_eq!(healthy["acceptance"]["outcome"], "accepted");
    assert_eq!(of_limits(&healthy, "cells"), json!([16, 48, 64]));
    let values = healthy["results"].as_array().unwrap().iter();
    let least = values
        .filter_map(|it| it["value"].as_f64())
        .reduce(f64::min);
    assert_eq!(of_limits(&healthy, "worst")[2].as_f64(), least);

    // Its NIC is still as fast as the spine.
    let slow = run(
        FLEET,
        &["kind = 'slow', nic = 'sim6:1'"],
        BY_REACH,
        "--format json",
    );
    let slow = slow.with_code(1).json();
    assert_eq!(slow["acceptance"]["outcome"], "not-accepted");
    assert_eq!(of_limits(&slow, "past"), json!([0, 6, 0]));
    assert!(
        of_limits(&slow, "worst_at")[1]
            .as_str()
            .unwrap()
            .contains("sim6:1")
    );
}

#[test]
fn a_limit_that_had_no_cell_leaves_the_run_incomplete() {
    let alone = run(FLEET, &[], BY_REACH, "--nodes sim6")
        .with_code(3)
        .stdout;
    for said in [
        "Acceptance (SIMULATED): incomplete",
        "2 limits had no value",
    ] {
        assert!(alone.contains(said), "{alone}");
    }
    let one_leaf = run(FLEET, &[], BY_REACH, "--nodes sim[0-3]")
        .with_code(0)
        .stdout;
    assert!(one_leaf.contains("no such pairs"), "{one_leaf}");
}

#[test]
fn a_limit_on_pairs_that_the_plan_leaves_out_is_not_met() {
    let pairs = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&pairs, "sim0:0 sim1:0\nsim4:0 sim5:0\nsim0:0 sim0:1").unwrap();
    let flags = format!("--pairs {} --format json", pairs.path().display());
    let near = run(FLEET, &[], BY_REACH, &flags).with_code(3).json();
    assert_eq!(of_limits(&near, "cells"), json!([2, 4, 0]));
}

#[test]
fn the_other_candidate_for_a_fault_is_named_too() {
    let limit = "{ bench = 'nvshmem.put', reach = 'network', min = 45 }";
    let nic = ["kind = 'slow', nic = 'sim2:1', factor = 1.08"];
    let text = run("nodes = 8\nnoise = 0.001", &nic, limit, "").stdout;
    assert!(
        text.contains("sim2:1, or the NIC beside it, is below"),
        "{text}"
    );
    let uplink = ["kind = 'slow', uplink = 'leaf1:1'"];
    let text = run("nodes = 8\ngpus = 2\nnodes_per_switch = 4", &uplink, "", "").stdout;
    assert!(text.contains("undecided leaf0:1, leaf1:1: slow"), "{text}");
}

#[test]
fn loopback_does_not_meet_a_limit_between_nodes() {
    let fleet = Fleet::new();
    let plan = fleet.scratch().join("plan.toml");
    let text =
        "bench = 'tcp.latency'\nlimits = [{ bench = 'tcp.latency', reach = 'network', max = 1e9 }]";
    std::fs::write(&plan, text).unwrap();
    let exit = fleet.with_state(&format!("run --agents 2 {} --brief", plan.display()));
    let text = exit.with_code(3).stdout;
    assert!(text.contains("no link between nodes was tested"), "{text}");
}

#[test]
fn a_limit_says_how_many_of_its_cells_have_no_value() {
    let text = run(
        FLEET,
        &["kind = 'corrupting', gpu = 'sim6:1'"],
        BY_REACH,
        "",
    )
    .stdout;
    for said in ["1 finding (gpu sim6:1: corrupt)", "met by 14 of 16 cells"] {
        assert!(text.contains(said), "{text}");
    }
}

#[test]
fn a_reach_that_cannot_apply_is_refused() {
    for (fleet, limits, cause) in [
        ("topology = false", BY_REACH, "give --topology"),
        (
            FLEET,
            "{ bench = 'nvshmem', reach = 'laef', min = 1 }",
            "leaf",
        ),
    ] {
        let exit = run(fleet, &[], limits, "").with_code(2);
        assert!(exit.stderr.contains(cause), "{exit:?}");
    }
}

#[test]
fn a_run_on_one_node_says_that_it_has_tested_no_link() {
    let slow = ["kind = 'slow', nic = 'sim6:1'"];
    let text = run(FLEET, &slow, "", "--nodes sim6").with_code(0).stdout;
    assert!(
        text.contains("no findings, but no link between nodes was tested"),
        "{text}"
    );
    assert!(!text.contains("Acceptance"), "{text}");
}

#[test]
fn excluded_nodes_are_left_out_and_named() {
    let dead = ["kind = 'dead', node = 'sim3'"];
    let flags = "--exclude sim[3-4] --exclude= --exclude SIM7 --format json";
    let rest = run(FLEET, &dead, BY_REACH, flags).with_code(0).json();
    assert_eq!(rest["nodes"].as_array().unwrap().len(), 6);
    let notes = rest["notes"].to_string();
    assert!(
        notes.contains("excluded: sim[3-4]") && notes.contains("did you mean sim7?"),
        "{notes}"
    );
}
