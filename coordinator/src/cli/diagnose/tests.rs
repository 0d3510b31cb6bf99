use super::*;

fn parse(text: &str) -> anyhow::Result<Table> {
    table::parse(text, &Choice::default())
}

#[test]
fn the_unit_that_a_file_states_is_the_benchmarks() {
    let table = parse("from,to,value,unit\na,b,1,GB/s\u{1b}").unwrap();
    let layout = lay_out(&table, Better::Higher, &Topology::default());
    assert_eq!(layout.benchmarks[0].unit, "GB/s");
}

#[test]
fn a_pair_that_is_listed_again_has_its_median() {
    let readings = [
        Reading::Value(9.0),
        Reading::Failed,
        Reading::Value(90.0),
        Reading::Value(10.0),
    ];
    assert_eq!(combine(readings.into_iter()).value, Some(10.0));
    assert_eq!(
        combine([Reading::Failed].into_iter()).status(),
        Status::Failed
    );
}

#[test]
fn a_sparse_file_blames_what_it_can_and_leaves_the_rest_undecided() {
    let table =
        parse("from,to,value\nk4,k1,23.1\nk2,k4,22.9\nk7,k8,23.0\nk1,k3,46.2\nk5,k2,45.7").unwrap();
    let verdict = diagnose(table, Better::Higher, &Topology::default()).unwrap();
    let named: Vec<_> = verdict
        .findings
        .iter()
        .map(|finding| format!("{:?} {}", finding.kind(), finding.subjects.join(" ")))
        .collect();
    assert_eq!(named, ["Node k4", "Undecided k7 k8"]);
}

#[test]
fn a_file_that_says_which_way_is_better_is_not_read_the_other_way() {
    let judged = |better| {
        diagnose(
            parse("from,to,value,better\na,b,1,Lower").unwrap(),
            better,
            &Topology::default(),
        )
    };
    assert!(judged(Better::Lower).is_ok());
    assert!(
        judged(Better::Higher)
            .unwrap_err()
            .to_string()
            .contains("the opposite")
    );
}
