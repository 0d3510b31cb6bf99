//! Local benchmarks across a fleet: text parameters, host-only cells and profiles.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use crate::{PATIENT, stand_in, support::Fleet};

const SUBMIT: &str = "submit --bench demo.kernel";

#[test]
fn a_file_goes_to_the_agents_whole_and_an_error_comes_back_with_its_lines() {
    let fleet = Fleet::serving(PATIENT);
    let _agent = stand_in::join(&fleet, "a");
    let source = "kernel.cu(1): error: \"y\" is undefined\n  f(x,  y);\n        ^";
    let file = fleet.scratch().join("kernel.cu");
    fs::write(&file, source).unwrap();
    let text = fleet.client(&format!("{SUBMIT} --param source=@{}", file.display()));
    let text = text.with_code(3).stdout;
    let indented = format!("\n    {}\n", source.replace('\n', "\n    "));
    assert!(text.contains(&indented), "{text}");
    let run = fleet.client("show --format json").json();
    assert_eq!(run["run"]["coverage"]["planned"], 2);
    assert_eq!(run["results"][0]["params"]["source"], source);
    assert_eq!(run["results"][0]["reason"], source);
}

#[test]
fn a_cell_that_needs_no_gpu_runs_once_a_node() {
    let fleet = Fleet::serving(PATIENT);
    let _agent = stand_in::join(&fleet, "a");
    let run = fleet.client(&format!("{SUBMIT} --param place=all --format json"));
    let run = run.with_code(0).json();
    let cells = run["results"].as_array().unwrap().iter();
    let cells = cells.map(|cell| format!("{} {}", cell["params"]["place"], cell["from"]["gpu"]));
    let mut cells: Vec<_> = cells.collect();
    cells.sort();
    assert_eq!(cells, [r#""gpu" 0"#, r#""gpu" 1"#, r#""host" null"#]);
    assert_eq!(run["profile"], Value::Null);
}

#[test]
fn profiles_are_merged_over_the_fleet_and_traced_by_gpu() {
    let mut fleet = Fleet::serving(PATIENT);
    let _agents = ["a", "b"].map(|name| stand_in::join(&fleet, name));
    let file = fleet.scratch().join("trace.json");
    let trace = format!("--trace {}", file.display());
    let run = fleet.client(&format!("{SUBMIT} --format json {trace}"));
    let profile = json!({"backends": ["cupti"], "kernels": [
        {"name": "scale", "count": 4, "min_us": 3.0, "max_us": 6.0, "mean_us": 4.5,
         "total_us": 18.0, "share": 0.75},
        {"name": "fill", "count": 4, "min_us": 1.0, "max_us": 2.0, "mean_us": 1.5,
         "total_us": 6.0, "share": 0.25},
    ]});
    assert_eq!(run.with_code(0).json()["profile"], profile);

    let written = fs::read_to_string(&file).unwrap();
    let document: Value = serde_json::from_str(&written).unwrap();
    let events = document["traceEvents"].as_array().unwrap();
    let durations = |track: &Value| {
        let is_on_it =
            |e: &&Value| e["ph"] == "X" && e["pid"] == track["pid"] && e["tid"] == track["tid"];
        let launches = events
            .iter()
            .filter(is_on_it)
            .map(|event| event["dur"].clone());
        format!(
            "{} {}",
            track["args"]["name"].as_str().unwrap(),
            Value::from_iter(launches)
        )
    };
    let tracks = events.iter().filter(|event| event["name"] == "thread_name");
    assert_eq!(
        Vec::from_iter(tracks.map(durations).collect::<BTreeSet<_>>()),
        [
            "a:0 [1.0,3.0]",
            "a:1 [2.0,6.0]",
            "b:0 [1.0,3.0]",
            "b:1 [2.0,6.0]"
        ]
    );

    fleet.kill_server();
    let text = fleet
        .with_state(&format!("show {trace}"))
        .with_code(0)
        .stdout;
    assert!(
        text.contains("  scale       4  3.00  6.00  4.50  18.00  75.0%\n"),
        "{text}"
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), written);
}

#[test]
fn a_trace_that_cannot_be_had_is_refused_and_costs_nothing() {
    let fleet = Fleet::serving(PATIENT);
    let _agent = stand_in::join(&fleet, "a");
    let folder = fleet.scratch().display();
    let refused = fleet.client(&format!("{SUBMIT} --trace {folder}/absent/trace.json"));
    assert!(
        refused
            .with_code(2)
            .stderr
            .contains("cannot write the trace")
    );
    assert_eq!(fleet.client("runs --format json").json()["runs"], json!([]));

    fleet.client(SUBMIT).with_code(0);
    let file = fleet.scratch().join("older.json");
    fs::write(&file, "kept").unwrap();
    for command in ["show", "watch"] {
        let refused = fleet.client(&format!("{command} --trace {}", file.display()));
        assert!(refused.with_code(2).stderr.contains("--profile"));
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), "kept");
}

#[test]
#[cfg(not(feature = "mpi"))]
fn a_build_without_mpi_says_how_to_get_it() {
    use crate::support::{Process, cells, coordinator};

    let state = tempfile::tempdir().unwrap();
    let run = |args| Process::start(coordinator(args).arg("--state").arg(state.path())).wait();
    let refused = run("run --mpi").with_code(2);
    assert!(refused.stderr.contains("--features mpi"), "{refused:?}");
    let skipped = run("run --agents 2 --bench mpi --format json").with_code(3);
    let cells = cells(&skipped.json(), "mpi");
    assert_eq!(cells.len(), 6);
    assert!(cells.iter().all(|c| c.reason().contains("--features mpi")));
}
