//! `coordinator report`.

use std::fs;

use crate::support::{Fleet, Process, coordinator};

#[test]
fn a_report_is_the_same_from_a_folder_and_a_server_and_exits_zero_whatever_the_run() {
    let mut fleet = Fleet::new();
    let file = fleet.scratch().join("fleet.toml");
    fs::write(
        &file,
        "nodes = 3\n[[fault]]\nkind = 'corrupting'\nnode = 'sim1'",
    )
    .unwrap();
    let run = fleet.with_state(&format!("run --bench tcp --simulate {}", file.display()));
    assert!(matches!(run.code, Some(1 | 3)), "{run:?}");

    let mut report = coordinator("report --state");
    report.arg(fleet.state()).current_dir(fleet.scratch());
    Process::start(&mut report).wait().with_code(0);
    let page = fs::read_to_string(fleet.scratch().join("fleetmark-1.html")).unwrap();
    assert!(page.contains("<title>Fleetmark run 1 (SIMULATED)</title>"));

    let refused = fleet
        .with_state("report -o no-such-folder/page.html")
        .with_code(2);
    assert!(
        refused
            .stderr
            .contains("cannot write no-such-folder/page.html")
    );
    fleet.with_state("report 2").with_code(2);

    fleet.serve("");
    assert!(fleet.client("report 1 -o -").with_code(0).stdout == page);
}
