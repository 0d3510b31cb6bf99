use super::{table::parse, *};

const CLEAN: &str = "from,to,value\nn1,n2,9.5\nn2,n3,1200.25\n";

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for text in [
        "From;To;Value (us)\r\nn1;n2;9,5\r\n;;\r\nN2;n3;1.200,25\r\n",
        "Latency, all pairs\n\nto\tfrom\tnote\tvalue\nn2\tn1\tfine\t9.5\n# again\nn3\tn2\t\t1,200.25",
        "sep=;\n\"src\";\"dst\";\"latency\"\n\"n1\";\"n2\";\"9.5\"\nn1;n1;0\nn2;n3;1 200.25\n",
        "from   to   value\nn1     n2   9.5\nfrom   to   value\nn2     n3   1.20025e3\n",
        "from, to, value,\rn1, n2, \"9.5\",\rn2, n3, 1200.25,\r",
    ] {
        assert_eq!(parse(text).unwrap(), parse(CLEAN).unwrap(), "{text:?}");
    }
}

#[test]
fn what_was_not_measured_is_not_a_failure() {
    let table = parse(
        "from,to,value,status\na,b,1,ok\na,c,,skipped\na,d,NaN,\nb,c,,timeout\nb,d,0,\nc,d,FAILED,",
    )
    .unwrap();
    let readings: Vec<_> = table.rows.iter().map(|row| row.reading.value()).collect();
    assert_eq!(
        (readings, table.blank),
        (vec![Some(1.0), None, None, None], 2)
    );
}

#[test]
fn a_doubtful_file_is_refused_with_the_line_and_the_cause() {
    for (text, cause) in [
        ("a,b,1", "no header"),
        ("from,to,value", "no row with a value"),
        ("from,to,latency,bandwidth\na,b,1,2", "could each be meant"),
        (
            "Title\nfrom,to,value\na,b,9,5",
            "line 3: it has more fields",
        ),
        ("from;to;value\na;b;1,234\nb;c;980", "line 2: the comma"),
        ("from,to,value\na,b,9 us", "not a positive number"),
        ("from,to,value\na,b,-1", "not a positive number"),
        ("from,to,value\na:0,b,1", "a GPU number, or none"),
        ("from,to,value\na,,1", "both a from and a to"),
        (
            "benchmark,from,to,value\nx,a,b,1\ny,a,b,2",
            "one measurement only",
        ),
    ] {
        let error = format!("{:#}", parse(text).unwrap_err());
        assert!(error.contains(cause), "{text:?}: {error}");
    }
}

#[test]
fn a_pair_that_is_listed_again_has_its_median() {
    let readings = [
        Reading::Value(9.0),
        Reading::Failed,
        Reading::Value(90.0),
        Reading::Value(10.0),
    ];
    assert_eq!(settle(readings.into_iter()).value, Some(10.0));
    assert_eq!(
        settle([Reading::Failed].into_iter()).status(),
        Status::Failed
    );
}

#[test]
fn a_sparse_file_blames_what_it_can_and_leaves_the_rest_undecided() {
    let table =
        parse("from,to,value\nk4,k1,23.1\nk2,k4,22.9\nk7,k8,23.0\nk1,k3,46.2\nk5,k2,45.7").unwrap();
    let verdict = judge(table, Better::Higher, &Topology::new()).unwrap();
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
        judge(
            parse("from,to,value,better\na,b,1,Lower").unwrap(),
            better,
            &Topology::new(),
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
