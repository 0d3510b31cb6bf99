//! What the commands print for the cells of groups.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};

use crate::support::Fleet;

const DEAD: &str = "fault = [{kind = 'dead', node = 'sim3'}]";

/// Two leaves of two nodes, with four GPUs each.
fn simulate(fleet: &Fleet, faults: &str, args: &str) {
    let file = fleet.scratch().join("fleet.toml");
    let text = format!("nodes = 4\ngpus = 4\nnodes_per_switch = 2\nnoise = 0\n{faults}");
    fs::write(&file, text).unwrap();
    let exit = fleet.with_state(&format!(
        "run --bench nccl.all-reduce --param nccl.all-reduce.size=1GiB {args} --simulate {}",
        file.display()
    ));
    assert!(matches!(exit.code, Some(0 | 1 | 3)), "{exit:#?}");
}

fn export(fleet: &Fleet, format: &str) -> String {
    let exit = fleet.with_state(&format!("export --format {format}"));
    exit.with_code(0).stdout
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part} is not in\n{text}");
    }
}

#[test]
fn every_output_names_a_group_by_its_members_and_says_who_was_left_out() {
    let fleet = Fleet::new();
    simulate(&fleet, DEAD, "--param group=fleet");
    assert_holds(
        &fleet.with_state("show").stdout,
        &[
            "1 of 1 cell measured (1 without some members)",
            "Members: 12 GPUs of sim[0-2], with 4 left out.",
            "time (us)  algbw (GB/s)  busbw (GB/s)  check",
            "without sim3:[0-3] (lost)",
        ],
    );

    let text = export(&fleet, "csv");
    let mut rows = csv::Reader::from_reader(text.as_bytes());
    let row: BTreeMap<String, String> = rows.deserialize().next().unwrap().unwrap();
    assert_eq!(
        ["from", "to", "ranks", "members", "left_out"].map(|it| &*row[it]),
        ["", "", "12", "sim[0-2]:[0-3]", "sim3:[0-3]"]
    );
    let file = fleet.scratch().join("run.csv");
    fs::write(&file, text).unwrap();
    let mut diagnose = crate::support::coordinator("diagnose --better higher");
    let refused = crate::Process::start(diagnose.arg(file))
        .wait()
        .with_code(2);
    assert_holds(&refused.stderr, &["the result of a group"]);

    let prometheus = export(&fleet, "prometheus");
    assert!(!prometheus.contains("node="), "{prometheus}");
    assert_holds(
        &prometheus,
        &[
            r#"members="sim[0-2]:[0-3]""#,
            "fleetmark_run_partial_cells{simulated=\"true\"} 1",
        ],
    );
    assert_holds(&export(&fleet, "google-benchmark"), &["/sim[0-2]:[0-3]\""]);
    let junit = export(&fleet, "junit");
    assert!(!junit.contains(r#"name="sim0""#), "{junit}");
    assert_holds(
        &junit,
        &[
            r#"name="coverage"><error"#,
            r#"name="group sim[0-2]:[0-3]"><system-out>"#,
            r#"name="sim3"><failure"#,
        ],
    );
    for format in ["csv-matrix", "svg"] {
        let refused = fleet.with_state(&format!("export --format {format}"));
        assert_holds(&refused.with_code(2).stderr, &["between pairs"]);
    }
}

#[test]
fn a_groups_failure_is_not_its_first_nodes_and_a_group_in_a_node_is_that_node() {
    let fleet = Fleet::new();
    let faults = "fault = [{kind = 'corrupting', nic = 'sim2:1'}]";
    simulate(
        &fleet,
        faults,
        "--param group=node,fleet --bench tcp.latency",
    );
    assert_holds(
        &fleet.with_state("show").stdout,
        &["failed (wrong-value): nccl.all-reduce in the group of 16 GPUs of sim[0-3]"],
    );
    assert_holds(
        &export(&fleet, "junit"),
        &[
            r#"all-reduce" name="group sim[0-3]:[0-3]"><error"#,
            r#"all-reduce" name="sim0"><system-out>1 of 1 cell measured<"#,
        ],
    );
    let prometheus = export(&fleet, "prometheus");
    let of_first = |line: &&str| line.contains("nccl") && line.contains(r#"node="sim0""#);
    let lines = Vec::from_iter(prometheus.lines().filter(of_first));
    assert!(
        !lines.is_empty() && lines.iter().all(|it| it.contains("group=node")),
        "{lines:#?}"
    );
    let script = export(&fleet, "scontrol");
    assert!(
        script.contains("NodeName=sim2") && !script.contains("NodeName=sim0"),
        "{script}"
    );
    assert_holds(&export(&fleet, "csv-matrix"), &["SIMULATED tcp.latency"]);
}

#[test]
fn a_group_is_compared_only_with_the_same_members_from_the_store_or_from_a_file() {
    let fleet = Fleet::new();
    for faults in ["", "fault = [{kind = 'slow', nic = 'sim1:2'}]", DEAD] {
        simulate(&fleet, faults, "--param group=rail,leaf,fleet");
    }
    let compare = |args: &str| fleet.with_state(&format!("compare {args} --format json"));
    let slower = compare("1 2").with_code(1).json();
    let benchmark = &slower["benchmarks"][0];
    let name = |part: &Value| json!([part["kind"], part["subjects"], part["change"]]);
    let mut parts = Vec::from_iter(benchmark["parts"].as_array().unwrap().iter().map(name));
    parts.sort_by_key(Value::to_string);
    assert_eq!(
        parts,
        ["sim[0-1]:[0-3]", "sim[0-3]:2"].map(|it| json!(["group", [it], "slower"]))
    );
    let whole = &benchmark["fleet"][2];
    assert_eq!(
        [&whole["groups"], &whole["change"]],
        ["sim[0-3]:[0-3]", "slower"]
    );
    assert_eq!(benchmark["other_nodes"], json!({}));

    let file = fleet.scratch().join("run.json");
    let from_file = |run: u32| {
        let path = file.display();
        (fleet.with_state(&format!("export {run} -o {path}"))).with_code(0);
        compare(&format!("1 {path}"))
    };
    assert_eq!(from_file(2).json()["benchmarks"], slower["benchmarks"]);

    // Only the first leaf has kept all its members.
    let smaller = from_file(3).with_code(0).json();
    assert_eq!(smaller["cells"]["compared"], 1);
    assert_holds(
        &smaller["warnings"].to_string(),
        &["Run B measured", "without some members"],
    );
}
