//! `coordinator export` and `coordinator compare`.

use std::fs;

use crate::support::Fleet;

fn simulate(fleet: &Fleet, seed: u32, faults: &str) {
    let file = fleet.scratch().join("fleet.toml");
    let text = format!("nodes = 8\ngpus = 2\nnoise = 0.02\nseed = {seed}\n{faults}");
    fs::write(&file, text).unwrap();
    let exit = fleet.with_state(&format!(
        "run --bench tcp.latency --simulate {}",
        file.display()
    ));
    assert!(matches!(exit.code, Some(0 | 1)), "{exit:#?}");
}

#[test]
fn a_planted_slowdown_is_a_regression_from_the_store_or_from_a_file() {
    let fleet = Fleet::new();
    simulate(&fleet, 1, "");
    simulate(&fleet, 2, "");
    simulate(
        &fleet,
        3,
        "[[fault]]\nkind = 'slow'\nnode = 'sim5'\nfactor = 1.3",
    );
    fleet.with_state("compare 1 2").with_code(0);
    fleet.with_state("compare 3 1").with_code(0);
    let stored = fleet
        .with_state("compare 1 3 --format json")
        .with_code(1)
        .json();
    let parts = stored["benchmarks"][0]["parts"].as_array().unwrap();
    assert!(
        matches!(&parts[..], [part] if part["subjects"][0] == "sim5"),
        "{parts:?}"
    );

    let file = fleet.scratch().join("three.json");
    fleet
        .with_state(&format!("export -o {}", file.display()))
        .with_code(0);
    let shown = fleet.with_state("show --format json").stdout;
    assert_eq!(fs::read_to_string(&file).unwrap(), shown);
    let args = format!("compare 1 {} --format json", file.display());
    assert_eq!(
        fleet.with_state(&args).with_code(1).json()["benchmarks"],
        stored["benchmarks"]
    );

    fleet
        .with_state("run --simulate 2 --bench tcp.bandwidth")
        .with_code(0);
    fleet.with_state("compare 1 4").with_code(3);
    fleet.with_state("compare 1 5").with_code(2);
}

#[test]
fn a_failed_export_leaves_the_old_file() {
    let fleet = Fleet::new();
    fleet
        .with_state("run --simulate 2 --bench gpu")
        .with_code(0);
    let file = fleet.scratch().join("old.svg");
    fs::write(&file, "old").unwrap();
    let exit = fleet
        .with_state(&format!("export --format svg -o {}", file.display()))
        .with_code(2);
    assert!(
        exit.stderr.contains("needs a benchmark between pairs"),
        "{exit:?}"
    );
    assert_eq!(fs::read_to_string(file).unwrap(), "old");
}

#[test]
fn a_coordinator_gives_what_its_state_folder_does() {
    let fleet = Fleet::serving("");
    let _agents = fleet.agents(["a", "b"]);
    fleet.client("submit --bench tcp.latency");
    for args in [
        "export --format csv",
        "export --format csv-matrix",
        "compare 1 1",
    ] {
        let served = fleet.client(args).with_code(0).stdout;
        assert_eq!(served, fleet.with_state(args).stdout);
    }
}
