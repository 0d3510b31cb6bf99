use super::*;
use crate::output::ExportOptions;

/// The faulty and the healthy of n0 to n3 and ALL, once `spoil` has changed a full matrix.
fn lists(findings: Vec<Finding>, spoil: impl Fn(&mut Vec<CellResult>)) -> [String; 2] {
    let RunData {
        run,
        mut layout,
        verdict,
        ..
    } = subject(findings);
    layout.nodes[4] = testing::node("n3", 0);
    let names = || layout.nodes.iter().map(|it| &*it.name);
    let pairs = names().flat_map(|from| names().map(move |to| (from, to)));
    let pairs = pairs.filter(|(from, to)| from != to);
    let mut cells = Vec::from_iter(pairs.map(|(from, to)| cell(0, from, to, Some(1.0))));
    spoil(&mut cells);
    let mut data = RunData::new(run, layout, cells);
    data.verdict = verdict;
    [false, true].map(|healthy| list(&data, healthy).trim_end().to_owned())
}

fn list(data: &RunData, healthy: bool) -> String {
    let options = ExportOptions {
        healthy,
        ..ExportOptions::default()
    };
    let mut out = Vec::new();
    (RunFormat::Hostlist.write_with(&mut out, data, options)).unwrap();
    String::from_utf8(out).unwrap()
}

fn touches(cell: &CellResult, node: &str) -> bool {
    cell.from.iter().chain(&cell.to).any(|it| it.node == node)
}

#[test]
fn only_a_confirmed_fault_of_its_own_makes_a_node_faulty() {
    let unconfirmed = Finding {
        confirmed: false,
        ..finding(FindingKind::Node, &["n2"])
    };
    let switch = Finding {
        subjects: vec!["leaf0".into()],
        ..finding(FindingKind::Switch, &["n0", "n1"])
    };
    for (finding, faulty, healthy) in [
        (finding(FindingKind::Gpu, &["n1:3"]), "n1", "n[0,2-3]"),
        (finding(FindingKind::Nic, &["n3/mlx5_0:1"]), "n3", "n[0-2]"),
        (finding(FindingKind::Link, &["n0", "n2"]), "", "n[1,3]"),
        (finding(FindingKind::Undecided, &["n0", "n3"]), "", "n[1-2]"),
        (finding(FindingKind::Fabric, &["n0"]), "", "n[1-3]"),
        (finding(FindingKind::Node, &["ALL"]), "", "n[0-3]"),
        (switch, "", "n[2-3]"),
        (unconfirmed, "", "n[0-1,3]"),
    ] {
        assert_eq!(lists(vec![finding], |_| {}), [faulty, healthy]);
    }
}

#[test]
fn a_node_that_was_not_measured_is_not_healthy_and_its_partners_are() {
    for status in [Status::Skipped, Status::Cancelled, Status::Lost] {
        let lose = |cells: &mut Vec<CellResult>| {
            for cell in cells.iter_mut().filter(|it| touches(it, "n1")) {
                cell.measurement = Some(Measurement::missing(status, "why"));
            }
        };
        assert_eq!(lists(Vec::new(), lose), ["", "n[0,2-3]"]);
    }
    let leave_out = |cells: &mut Vec<CellResult>| cells.retain(|it| !touches(it, "n0"));
    assert_eq!(lists(Vec::new(), leave_out), ["", "n[1-3]"]);
}

#[test]
fn a_node_whose_repair_a_retest_could_not_check_is_not_healthy() {
    for (state, healthy) in [
        (FollowUp::Unchecked, "n0\n"),
        (FollowUp::Cleared, "n[0-1]\n"),
    ] {
        let mut data = subject(Vec::new());
        data.layout.plan.get_or_insert_default().retest = 6;
        data.layout.earlier.get_or_insert_default().findings =
            vec![finding(FindingKind::Node, &["n1"])];
        data.verdict.get_or_insert_default().push_follow_ups(state);
        assert_eq!(list(&data, true), healthy);
    }
}
