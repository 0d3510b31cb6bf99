//! State folders that released versions have left.

use std::fs;

use serde_json::Value;

use crate::support::{Exit, Fleet};

/// Requires that all of `old` is in `new`, which may have further keys.
#[track_caller]
fn assert_within(old: &Value, new: &Value) {
    match (old, new) {
        (Value::Object(old), _) => old
            .iter()
            .for_each(|(key, old)| assert_within(old, &new[key])),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter()
                .zip(new)
                .for_each(|(old, new)| assert_within(old, new));
        }
        _ => assert_eq!(old, new),
    }
}

#[test]
fn a_run_in_format_1_is_whole_before_and_after_its_migration() {
    let mut fleet = Fleet::new();
    fs::create_dir(fleet.state()).unwrap();
    let database = rusqlite::Connection::open(fleet.state().join("results.sqlite")).unwrap();
    database
        .execute_batch(include_str!("format-1.sql"))
        .unwrap();
    let old = serde_json::from_str(include_str!("format-1.json")).unwrap();
    let format = || -> u32 {
        database
            .pragma_query_value(None, "user_version", |row| row.get(0))
            .unwrap()
    };

    let export = fleet.scratch().join("old.json");
    fs::write(&export, include_str!("format-1.json")).unwrap();
    let read_whole = |read: &dyn Fn(&str) -> Exit| {
        assert_within(&old, &read("show --format json").with_code(1).json());
        assert_within(&old, &read("export").json());
        let table = read("export --format csv").stdout;
        assert_eq!(table.matches("nvshmem.atomic").count(), 12);
        let compare = format!("compare {} 1 --format json", export.display());
        let compared = read(&compare).with_code(0).json();
        assert_eq!(compared["cells"]["compared"], 12, "{compared}");
        read("report --output -").stdout
    };

    let page = read_whole(&|args| fleet.with_state(args));
    assert!(page.contains("</html>"));
    assert_eq!(format(), 1);
    fleet.serve("");
    assert!(read_whole(&|args| fleet.client(args)) == page);
    assert_eq!(format(), 4);

    fleet.client("delete 1").with_code(0);
    let status = fleet.client("status --format json").with_code(1).json();
    assert_eq!(
        status["parts"][0]["subjects"],
        old["findings"][0]["subjects"]
    );
    assert_eq!(status["parts"][0]["since"], old["run"]["ended"]);
    let node = old["nodes"][0]["name"].as_str().unwrap();
    let history = fleet
        .client(&format!("history {node} --format json"))
        .json();
    assert_eq!(history["series"][0]["points"][0]["run"], 1);
}
