//! `agent bench`, as a user runs it on a node with no GPU.

use std::{
    fs,
    process::{Command, Output},
};

use serde_json::{Value, json};

#[track_caller]
fn bench(args: &str, code: i32) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_agent"));
    command.arg("bench").args(args.split_whitespace());
    let output = command.env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    output
}

#[track_caller]
fn document(args: &str, code: i32) -> Value {
    serde_json::from_slice(&bench(&format!("{args} --format json"), code).stdout).unwrap()
}

#[test]
fn a_family_is_measured_with_no_coordinator() {
    let run = document("cpu --param time_ms=10,20", 0);
    assert_eq!(run["format_version"], 1);
    let cells = run["results"].as_array().unwrap();
    assert!(cells.len() >= 4 && run["run"]["coverage"]["ok"] == cells.len());
    for cell in cells {
        assert!(cell["value"].as_f64().unwrap() > 0.0, "{cell}");
        assert!(cell["params"]["time_ms"].is_u64() && cell["to"].is_null());
    }
}

#[test]
fn a_cell_that_outlasts_the_time_out_costs_only_itself() {
    let run = document("cpu.frequency --param time_ms=60000,1 --timeout 3s", 3);
    let cells = run["results"].as_array().unwrap();
    let statuses = Value::from_iter(cells.iter().map(|cell| cell["status"].clone()));
    assert_eq!(statuses, json!(["timeout", "ok"]));
}

#[test]
fn what_cannot_run_here_is_skipped_with_the_reason() {
    let text = String::from_utf8(bench("tcp.latency gpu.launch", 3).stdout).unwrap();
    for part in ["0 of ", "between two nodes", "GPU"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn bad_usage_is_named_before_anything_is_measured() {
    for (args, cause) in [
        ("tpc", "did you mean `tcp`?"),
        ("cpu --param time=1", "did you mean `time_ms`?"),
        (
            "cpu --param time_ms=@/absent/file",
            "cannot read /absent/file",
        ),
        ("cpu --gpu 0", "there is no GPU 0"),
        ("cpu --trace /absent/trace.json", "cannot write the trace"),
    ] {
        let output = bench(args, 2);
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(said.contains(cause) && output.stdout.is_empty(), "{said}");
    }
}

#[test]
fn a_trace_implies_a_profile_and_replaces_its_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "older".repeat(100)).unwrap();
    let trace = file.path().display();
    let run = document(
        &format!("cpu.frequency --param time_ms=1 --trace {trace}"),
        0,
    );
    assert_eq!(run["profile"]["kernels"], json!([]));
    let trace: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    assert_eq!(trace["traceEvents"], json!([]));
}
