//! Tables, topologies and lists of nodes, as people have them.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Exit, Fleet, Process, coordinator};

fn save(fleet: &Fleet, name: &str, text: &str) -> String {
    let path = fleet.scratch().join(name);
    fs::write(&path, text).unwrap();
    path.display().to_string()
}

fn diagnose(args: &str) -> Exit {
    Process::start(&mut coordinator(&format!("diagnose --format json {args}"))).wait()
}

fn each(list: &Value, key: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].clone())
        .collect()
}

#[test]
fn an_exported_matrix_has_the_findings_of_its_run() {
    let fleet = Fleet::new();
    let text = "nodes = 8\ngpus = 1\n[[fault]]\nkind = 'slow'\nnode = 'sim5'\nfactor = 2";
    let simulated = save(&fleet, "fleet.toml", text);
    let args = format!("run --bench tcp.bandwidth --format json --simulate {simulated}");
    let run = fleet.with_state(&args).with_code(1).json();
    let matrix = fleet.with_state("export --format csv-matrix").stdout;
    let matrix = save(&fleet, "matrix.csv", &matrix);
    let verdict = diagnose(&format!("{matrix} --better higher"))
        .with_code(1)
        .json();
    assert_eq!(
        each(&verdict["findings"], "subjects"),
        each(&run["findings"], "subjects")
    );
    assert!(verdict["notes"].to_string().contains("SIMULATED"));
    diagnose(&format!("{matrix} --better lower")).with_code(2);
}

#[test]
fn a_table_with_long_names_has_its_slow_leaf_named_from_a_topology_with_short_ones() {
    let fleet = Fleet::new();
    let mut table = String::new();
    for (from, to) in (0..16).flat_map(|from| (0..from).map(move |to| (from, to))) {
        let value = if (from / 4 == 2) != (to / 4 == 2) {
            20
        } else {
            40
        };
        table += &format!("n{from}.lab.example n{to}.lab.example {value}\n");
    }
    let leaf = |it| {
        format!(
            "    - switch: s{it}\n      nodes: n[{}-{}]\n",
            4 * it,
            4 * it + 3
        )
    };
    let yaml = format!(
        "- topology: t\n  tree:\n    switches:\n{}",
        String::from_iter((0..4).map(leaf))
    );
    let (table, yaml) = (save(&fleet, "table", &table), save(&fleet, "yaml", &yaml));
    let verdict = diagnose(&format!("{table} --better higher --topology {yaml}")).json();
    assert_eq!(each(&verdict["findings"], "subjects"), json!([["s2"]]));
}

#[test]
fn a_plan_may_name_its_agents_in_a_hostfile_and_by_their_long_names() {
    let fleet = Fleet::new();
    let preview = |flags: String| {
        fleet.with_state(&format!(
            "run --simulate 4 --bench tcp --dry-run --format json {flags}"
        ))
    };
    let hosts = save(&fleet, "hosts", "sim1.lab slots=8\nsim3 slots=8\n");
    let pairs = save(&fleet, "pairs", "to,from,why\nsim1,sim3.lab,new cable\n");
    for flags in [
        format!("--nodes @{hosts}"),
        format!("--pairs {pairs}"),
        format!("--nodes @{hosts} --pairs {pairs}"),
    ] {
        let layout = preview(flags).with_code(0).json();
        assert_eq!(each(&layout["nodes"], "name"), json!(["sim1", "sim3"]));
        assert_eq!(layout["notes"], json!([]));
    }
    let padded = preview("--nodes sim[01-02]".into()).stdout;
    assert!(padded.contains("did you mean sim[1-2]?"), "{padded}");
    let refused = preview(format!("--nodes sim01,sim3 --pairs {pairs}"))
        .with_code(2)
        .stderr;
    assert!(refused.contains("did you mean sim1?"), "{refused}");

    let mut command = coordinator("run --simulate 2 --dry-run --state other --nodes hosts");
    let bare = Process::start(command.current_dir(fleet.scratch())).wait();
    assert!(bare.stderr.contains("put an @ before"), "{bare:?}");
}

#[test]
fn an_agent_stands_in_for_the_long_or_short_name_that_is_expected() {
    let fleet = Fleet::serving("--expect a.lab,b,c01");
    let _agents = fleet.agents(["a", "b.lab", "c1"]);
    let layout = fleet
        .client("submit --bench tcp --dry-run --format json")
        .json();
    assert_eq!(
        each(&layout["nodes"], "name"),
        json!(["a", "b.lab", "c01", "c1"])
    );
    assert_eq!(
        layout["notes"][1],
        "no agent is named c01; did you mean c1?"
    );
}
