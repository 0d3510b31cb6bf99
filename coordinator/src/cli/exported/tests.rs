use serde_json::{Value, json};

use crate::analysis::compare::{Pairing, Side, compare};

fn document(value: f32) -> Value {
    json!({
        "results": [{"benchmark": "demo", "params": {}, "from": {"node": "n1", "gpu": null},
                     "to": null, "status": "ok", "value": value, "unit": "GB/s", "later": 1}],
        "run": {"id": 1, "state": "finished", "simulated": value < 2.0},
        "format_version": 1,
    })
}

fn read(pairing: &mut Pairing, side: Side, bytes: &[u8]) -> anyhow::Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let (origin, layout, rows) = super::read(file.path())?;
    pairing.read(side, origin, &layout, rows)
}

#[test]
fn a_file_is_read_in_any_order_and_as_windows_saves_it() {
    let mut pairing = Pairing::default();
    let [before, after] = [3.0, 1.0].map(|value| format!("\u{feff}{:#}\r\n", document(value)));
    let wide: Vec<_> = after.encode_utf16().flat_map(u16::to_le_bytes).collect();
    read(&mut pairing, Side::Before, before.as_bytes()).unwrap();
    read(&mut pairing, Side::After, &wide).unwrap();
    let comparison = compare(pairing, 5.0);
    assert!(comparison.is_regression());
    assert!(comparison.warnings()[0].starts_with("Run B is SIMULATED and the other is REAL"));
}

#[test]
fn a_file_that_is_no_whole_run_is_refused_with_the_cause() {
    let whole = document(1.0).to_string();
    let mut crowded = document(1.0);
    crowded["results"][0]["members"] = vec![json!({"node": "n1"}); 16_385].into();
    for (text, cause) in [
        ("", "EOF"),
        ("from,to,value\n", "line 1"),
        ("[]", "an object with `run` and `results`"),
        (
            r#"{"format_version": 1, "runs": []}"#,
            "missing field `results`",
        ),
        (r#"{"format_version": 2}"#, "format version 2"),
        (&whole[..whole.len() - 1], "EOF"),
        (&whole.repeat(2), "trailing"),
        (&whole.replace("1.0", "null"), "has no value"),
        (&crowded.to_string(), "a group has at most 16384 members"),
    ] {
        let error = read(&mut Pairing::default(), Side::Before, text.as_bytes()).unwrap_err();
        let error = format!("{error:#}");
        assert!(
            error.contains("is not a whole run") && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_benchmark_with_members_in_only_some_rows_is_refused() {
    let plain = document(1.0)["results"][0].clone();
    let mut of_group = plain.clone();
    of_group["members"] = json!([{"node": "n1"}, {"node": "n2"}]);
    for rows in [[&plain, &of_group], [&of_group, &plain]] {
        let mut mixed = document(1.0);
        mixed["results"] = json!(rows);
        let error = read(
            &mut Pairing::default(),
            Side::Before,
            mixed.to_string().as_bytes(),
        );
        assert!(
            error
                .unwrap_err()
                .to_string()
                .contains("must list its members")
        );
    }
}
