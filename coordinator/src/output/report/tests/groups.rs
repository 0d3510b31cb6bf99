//! A made-up run of one collective, whose subgroups have shown up a slow NIC.

use fleetmark_output::RunData;
use fleetmark_proto::v1::*;
use serde_json::json;

use super::{Budget, HOSTILE, Page, SMALL, Sample, measured};
use crate::output::report::render;

/// The fleet is the group, and each of its GPUs is in `retests` subgroups of two.
pub fn page(nodes: usize, retests: usize) -> String {
    let mut layout = Sample { nodes, ..SMALL }.layout();
    layout.benchmarks[0].set_scope(Scope::Group);
    let end = |at: usize| Endpoint {
        nic: String::new(),
        node: format!("n{}", at / SMALL.gpus % nodes),
        gpu: Some((at % SMALL.gpus) as u32),
    };
    let cell = |spec, retest, members: Vec<Endpoint>| CellResult {
        spec,
        retest,
        from: members.first().cloned(),
        members,
        measurement: Some(Measurement {
            algorithm: HOSTILE.into(),
            ..measured(20.0)
        }),
        ..CellResult::default()
    };
    let gpus = nodes * SMALL.gpus;
    let whole = |spec, retest| cell(spec, retest, (0..gpus).map(end).collect());
    let subgroup = |at| cell(0, 1, vec![end(at), end(at + SMALL.gpus)]);
    let mut results = Vec::from_iter((0..SMALL.sizes as u32).map(|spec| whole(spec, 0)));
    results.extend((0..retests * gpus).map(subgroup).chain([whole(0, 2)]));
    let run = Run {
        simulated: true,
        ..Run::default()
    };
    let finding = Finding {
        kind: FindingKind::Nic.into(),
        symptom: Symptom::Slow.into(),
        subjects: vec!["n0:0".into()],
        nodes: vec!["n0".into()],
        benchmark: layout.benchmarks[0].name.clone(),
        ..Finding::default()
    };
    let mut data = RunData::new(run, layout, results);
    data.verdict = Some(Verdict {
        findings: vec![finding],
        ..Verdict::default()
    });
    render(&data, Budget::DEFAULT).unwrap()
}

#[test]
fn groups_have_a_table_and_no_heatmap_and_their_retests_a_name() {
    let page = Page::new(&page(4, 1));
    let sizes = &page.document["groups"][0]["table"][0]["cells"];
    assert_eq!(*sizes, json!(["4MiB", "8MiB", "16MiB"]));
    for sheet in page.document["sheets"].as_array().unwrap() {
        assert_eq!([&sheet["ended"], &sheet["planes"]], [&json!(0), &json!([])]);
    }
    let retests = page.cells(&page.document["retests"]);
    assert_eq!(
        [0, 8].map(|at| &retests[at]["group"]["name"]),
        ["n0:0 <-> n1:0", "8 GPUs of n[0-3]"]
    );
}

#[test]
fn of_many_subgroups_those_of_a_finding_are_kept() {
    let page = Page::new(&page(1024, 4));
    let retests = page.cells(&page.document["retests"]);
    assert_eq!(page.document["retested"], 8193);
    assert!(retests.len() < 4096, "{}", retests.len());
    let is_named = |it: &&serde_json::Value| it["group"]["name"] == "n1023:0 <-> n0:0";
    assert_eq!(retests.iter().filter(is_named).count(), 4);
}

#[test]
fn past_the_budget_the_worst_groups_are_kept_and_all_are_counted() {
    let mut layout = Sample { nodes: 16, ..SMALL }.layout();
    layout.benchmarks[0].set_scope(Scope::Group);
    let of_node = |node: usize| {
        let end = |gpu| Endpoint {
            nic: String::new(),
            node: format!("n{node}"),
            gpu: Some(gpu),
        };
        CellResult {
            from: Some(end(0)),
            members: vec![end(0), end(1)],
            measurement: Some(measured(if node == 9 { 100.0 } else { 400.0 })),
            ..CellResult::default()
        }
    };
    let data = RunData::new(Run::default(), layout, Vec::from_iter((0..16).map(of_node)));
    let budget = Budget {
        group_cells: 1,
        ..Budget::DEFAULT
    };
    let page = Page::new(&render(&data, budget).unwrap());
    let collectives = &page.document["collectives"];
    let peers = &collectives["peers"][0];
    assert_eq!(peers["cells"], json!([[9, 100.0, null]]));
    assert_eq!(collectives["members"][9]["nodes"], json!([9]));
    assert_eq!(
        [&peers["ended"], &peers["range"]],
        [&json!(16), &json!([100.0, 400.0])]
    );
    assert_eq!(
        peers["expected"]["typical"].as_f64().map(f64::round),
        Some(400.0)
    );
}
