mod hostlist;

use std::process::Command;

use fleetmark_output::RunData;
use fleetmark_plan::written::sweep;
use fleetmark_proto::v1::*;
use serde_json::Value;

use crate::{output::RunFormat, testing};

const ODD: &str = "=1+1 <b>&\"'\\ $(echo no) `echo no`\n\u{1b}\0\u{ffff}";

/// "net.pair" with op=0 and op=1, on n0, n1, n2 and a node named ALL.
fn subject(findings: Vec<Finding>) -> RunData<'static> {
    let spec = |op: &str| Spec {
        benchmark: "net.pair".into(),
        params: [("op".into(), op.into())].into(),
    };
    let mut nodes = testing::fleet(3, 0);
    nodes.extend(["ALL", "n[0-2]"].map(|name| testing::node(name, 0)));
    let layout = Layout {
        nodes,
        benchmarks: testing::catalogue(2),
        specs: vec![spec("0"), spec("1")],
        ..Layout::default()
    };
    let run = Run {
        id: 7,
        label: ODD.into(),
        state: RunState::Finished.into(),
        ..Run::default()
    };
    let verdict = Some(Verdict {
        findings,
        ..Verdict::default()
    });
    let mut data = RunData::new(run, layout, cells());
    data.verdict = verdict;
    data
}

fn cell(spec: u32, from: &str, to: &str, value: Option<f32>) -> CellResult {
    let end = |node: &str| {
        Some(Endpoint {
            nic: String::new(),
            node: node.into(),
            gpu: None,
        })
    };
    let measurement = match value {
        Some(_) => Measurement {
            value,
            ..Measurement::missing(Status::Ok, "")
        },
        None => Measurement::failed(Failure::Crash, ODD),
    };
    CellResult {
        spec,
        from: end(from),
        to: end(to),
        measurement: Some(measurement),
        ..CellResult::default()
    }
}

fn cells() -> Vec<CellResult> {
    vec![
        cell(0, "n1", "n0", Some(2.5)),
        cell(0, "n0", "n1", Some(1.5)),
        cell(0, "n0", "n2", None),
        cell(1, "n0", "n1", Some(8.0)),
        CellResult {
            retest: 1,
            ..cell(0, "n0", "n1", Some(4242.0))
        },
    ]
}

fn export(form: RunFormat, data: &RunData) -> String {
    let mut out = Vec::new();
    form.write(&mut out, data).unwrap();
    String::from_utf8(out).unwrap()
}

fn finding(kind: FindingKind, subjects: &[&str]) -> Finding {
    let subjects: Vec<_> = subjects.iter().map(|&subject| subject.to_owned()).collect();
    Finding {
        kind: kind.into(),
        nodes: subjects.clone(),
        subjects,
        benchmark: "net.pair".into(),
        summary: ODD.into(),
        symptom: Symptom::Slow.into(),
        confirmed: true,
        factor: None,
        ..Finding::default()
    }
}

/// The arguments that a shell gives `scontrol`, a line for each call.
fn calls(script: &str) -> String {
    let script = format!("scontrol() {{ printf '%s|' \"$@\"; echo; }}\n{script}");
    let output = Command::new("sh").args(["-euc", &script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn retests_are_in_json_alone_and_every_form_marks_a_simulated_run() {
    let mut simulated = subject(vec![finding(FindingKind::Node, &["n2"])]);
    simulated.run.simulated = true;
    for &form in <RunFormat as clap::ValueEnum>::value_variants() {
        let text = export(form, &simulated);
        assert_eq!(text.contains("4242"), form == RunFormat::Json, "{form:?}");
        let mark = match form {
            RunFormat::Json => "\"simulated\":true",
            RunFormat::Csv | RunFormat::Parts => "\n7,true,",
            // It has room for nothing but names, so its mark is on stderr.
            RunFormat::Hostlist => continue,
            _ => "SIMULATED",
        };
        assert!(text.contains(mark), "{form:?}");
        assert!(
            !export(form, &subject(Vec::new())).contains(mark),
            "{form:?}"
        );
    }
}

#[test]
fn a_matrix_goes_from_row_to_column_in_the_layouts_order() {
    let text = export(RunFormat::CsvMatrix, &subject(Vec::new()));
    let (heading, rows) = text.split_once('\n').unwrap();
    assert!(
        heading.starts_with("net.pair op=0") && heading.ends_with(",n0,n1,n2"),
        "{heading}"
    );
    assert_eq!(rows, "n0,,1.5,failed\nn1,2.5,,\nn2,,,\n");
}

#[test]
fn a_matrix_passes_over_a_spec_that_measured_nothing() {
    let RunData { run, layout, .. } = subject(Vec::new());
    let text = export(
        RunFormat::CsvMatrix,
        &RunData::new(run, layout, cells().split_off(2)),
    );
    assert!(text.starts_with("net.pair op=1"), "{text}");
}

#[test]
fn narrowing_keeps_what_is_named_or_says_what_there_is() {
    let narrow =
        |bench: &str, param| subject(Vec::new()).narrow(&[bench.into()], &[sweep(param).unwrap()]);
    let text = export(RunFormat::Csv, &narrow("NET", "op=1").unwrap());
    let rows: Vec<_> = text.lines().skip(1).collect();
    assert!(
        matches!(rows[..], [row] if row.starts_with("7,false,net.pair,op=1,n0,n1,8.0,us,")),
        "{text}"
    );
    for (bench, param, hint) in [
        ("net", "op=5", "it has net.pair op=0, net.pair op=1"),
        ("net.pari", "op=1", "did you mean `net.pair`"),
        ("net", "size=1", "has the parameter \"size\""),
        ("net", "op=x", "write a whole number"),
    ] {
        let error = narrow(bench, param).err().unwrap().to_string();
        assert!(error.contains(hint), "{error}");
    }
}

#[test]
fn odd_text_stays_text() {
    let mut subject = subject(vec![finding(FindingKind::Node, &["n2"])]);
    subject.specs[0].params = ODD.into();
    for form in [RunFormat::Csv, RunFormat::CsvMatrix, RunFormat::Parts] {
        let text = export(form, &subject);
        for record in csv::Reader::from_reader(text.as_bytes()).records() {
            assert!(
                record.unwrap().iter().all(|field| !field.starts_with('=')),
                "{text}"
            );
        }
    }
    for form in [RunFormat::Svg, RunFormat::Junit] {
        let text = export(form, &subject);
        assert!(text.contains("&lt;b&gt;&amp;&quot;"), "{text}");
        assert!(
            !text.contains("<b>") && !text.contains(['\u{1b}', '\0', '\u{ffff}']),
            "{text}"
        );
    }
    let text = export(RunFormat::Prometheus, &subject);
    assert!(
        text.contains(r#"label="=1+1 <b>&\"'\\ $(echo no)"#),
        "{text}"
    );
}

#[test]
fn google_benchmark_gets_a_time_for_a_rate_and_no_row_for_a_gap() {
    let mut subject = subject(Vec::new());
    subject.specs[1].benchmark.set_better(Better::Higher);
    let document: Value =
        serde_json::from_str(&export(RunFormat::GoogleBenchmark, &subject)).unwrap();
    let rows = document["benchmarks"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| &row["real_time"])),
        [2.5, 1.5, 125_000.0]
    );
    assert_eq!(rows[0]["name"], "net.pair/op:0/n1->n0");
}

#[test]
fn junit_fails_the_node_at_fault_and_not_its_partners() {
    let text = export(
        RunFormat::Junit,
        &subject(vec![finding(FindingKind::Gpu, &["n1:0"])]),
    );
    for case in [
        r#"name="n0"><system-out>"#,
        r#"name="n1"><failure"#,
        r#"name="n2"><error"#,
    ] {
        assert!(text.contains(case), "{text}");
    }
    // GitLab shows a failure's text, and not its attribute.
    let (message, rest) = text
        .split_once("<failure message=\"")
        .unwrap()
        .1
        .split_once("\">")
        .unwrap();
    assert!(
        !message.is_empty() && rest.starts_with(&format!("{message}</failure>")),
        "{text}"
    );
}

#[test]
fn a_port_drains_its_node() {
    let subject = subject(vec![finding(FindingKind::Nic, &["n2/mlx5_0:1"])]);
    let script = export(RunFormat::Scontrol, &subject);
    assert!(
        calls(&script).starts_with("update|NodeName=n2|State=DRAIN|"),
        "{script}"
    );
}

#[test]
fn only_confirmed_parts_of_safely_named_nodes_are_drained() {
    let mut subject = subject(vec![
        finding(FindingKind::Gpu, &["n1:3"]),
        finding(FindingKind::Nic, &["n1:$(echo no)'\nexit 1"]),
        finding(FindingKind::Link, &["n0", "n2"]),
        finding(FindingKind::Switch, &["n0"]),
        finding(FindingKind::Undecided, &["n0", "n2"]),
        finding(FindingKind::Node, &["ALL"]),
        finding(FindingKind::Node, &["n[0-2]"]),
        finding(FindingKind::Node, &["stranger\nexit 1"]),
        Finding {
            confirmed: false,
            ..finding(FindingKind::Node, &["n2"])
        },
    ]);
    assert_eq!(
        calls(&export(RunFormat::Scontrol, &subject)),
        "update|NodeName=n1|State=DRAIN|Reason=fleetmark run 7: gpu n1:3: slow, confirmed; \
         nic n1:$(echo no)' exit 1: slow, confirmed|\n"
    );
    subject.run.simulated = true;
    let script = export(RunFormat::Scontrol, &subject);
    assert!(
        script.contains("# scontrol update NodeName=n1 "),
        "{script}"
    );
    assert_eq!(calls(&script), "");
}

#[test]
fn a_shared_cause_and_a_name_that_was_never_seen_drain_nothing() {
    let mut findings = vec![
        finding(FindingKind::Fabric, &["n0", "n1"]),
        finding(FindingKind::Node, &["n2"]),
    ];
    findings[1].set_symptom(Symptom::Absent);
    let RunData {
        run,
        mut layout,
        verdict,
        ..
    } = subject(findings);
    (layout.nodes[2].absent, layout.nodes[2].inventory) = (true, Some(Inventory::default()));
    let mut data = RunData::new(run, layout, cells());
    data.verdict = verdict;
    let script = export(RunFormat::Scontrol, &data);
    assert_eq!(calls(&script), "");
    assert!(script.contains("never seen: node n2"), "{script}");
}

#[test]
fn a_script_that_drains_much_of_the_fleet_says_so_first() {
    let script = |nodes: &[&str]| {
        let findings = nodes.iter().map(|&it| finding(FindingKind::Node, &[it]));
        export(RunFormat::Scontrol, &subject(findings.collect()))
    };
    assert!(script(&["n0", "n1", "n2"]).starts_with("# WARNING: this drains 3 of 5 nodes."));
    assert!(!script(&["n0", "n1"]).contains("WARNING"));
}

#[test]
fn junit_has_the_acceptance_of_a_run_with_limits() {
    assert!(!export(RunFormat::Junit, &subject(Vec::new())).contains("acceptance"));
    for (findings, unchecked, ending) in [
        (0, 0, "<system-out>Acceptance: accepted."),
        (1, 0, "<failure message=\"Acceptance: not accepted."),
        (0, 1, "<error message=\"Acceptance: incomplete."),
    ] {
        let mut data = subject(Vec::new());
        data.layout.plan.get_or_insert_default().limits = vec![Limit::default()];
        (data.run.findings, data.run.unchecked) = (findings, unchecked);
        let text = export(RunFormat::Junit, &data);
        assert!(
            text.contains(&format!("name=\"acceptance\">{ending}")),
            "{text}"
        );
    }
}
