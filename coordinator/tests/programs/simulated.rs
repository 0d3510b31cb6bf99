//! `coordinator run --simulate`.

use std::collections::BTreeSet;

use serde_json::json;

use crate::{
    incomplete,
    support::{Fleet, cells},
};

#[test]
fn a_healthy_simulated_fleet_is_measured_whole_and_marked_in_every_output() {
    let fleet = Fleet::new();
    let run = fleet
        .with_state("run --simulate 6 --format json")
        .with_code(0)
        .json();
    assert_eq!(run["run"]["simulated"], true);
    assert_eq!(
        run["run"]["coverage"]["ok"],
        run["run"]["coverage"]["planned"]
    );
    for args in ["show", "runs", "run --simulate 6 --dry-run"] {
        let exit = fleet.with_state(args).with_code(0);
        assert!(exit.stdout.contains("SIMULATED"), "{args}: {exit:?}");
    }
}

#[test]
fn each_kind_of_planted_fault_costs_only_the_cells_of_its_part() {
    for (kind, status, failure) in [
        ("dead", "lost", None),
        ("hanging", "timeout", None),
        ("crashing", "failed", Some("crash")),
        ("corrupting", "failed", Some("wrong-value")),
    ] {
        let fleet = Fleet::new();
        let file = fleet.scratch().join("fleet.toml");
        std::fs::write(
            &file,
            format!("nodes = 3\ngpus = 1\n[[fault]]\nkind = '{kind}'\nnode = 'sim1'"),
        )
        .unwrap();
        let timeout = if kind == "hanging" { "5s" } else { "60s" };
        let args = format!(
            "run --bench nvshmem --timeout {timeout} --format json --simulate {}",
            file.display()
        );
        let cells = cells(&incomplete(&fleet.with_state(&args)), "nvshmem");
        assert!(
            cells
                .iter()
                .all(|cell| cell.is_measured() != cell.touches("sim1")),
            "{cells:#?}"
        );
        let missed = cells.iter().filter(|cell| !cell.is_measured());
        let outcomes: BTreeSet<_> = missed
            .map(|cell| (cell.status.as_str(), cell.failure.as_deref()))
            .collect();
        assert_eq!(outcomes, BTreeSet::from([(status, failure)]));
    }
}

#[test]
fn simulated_links_have_a_plausible_bandwidth_and_ping_pong() {
    let run = Fleet::new()
        .with_state("run --simulate 2 --bench nvshmem --param size=16MiB --format json")
        .with_code(0)
        .json();
    for (name, plausible) in [
        ("nvshmem.put", 20.0..450.0),
        ("nvshmem.get", 20.0..450.0),
        ("nvshmem.pingpong", 1.0..20.0),
    ] {
        let results = run["results"].as_array().unwrap().iter();
        let of_name = results.filter(|cell| cell["benchmark"] == name);
        let values = Vec::from_iter(of_name.map(|cell| cell["value"].as_f64().unwrap()));
        assert!(
            !values.is_empty() && values.iter().all(|value| plausible.contains(value)),
            "{name}: {values:?}"
        );
    }
}

#[test]
fn a_scan_is_suggested_where_it_saves_much_and_refused_where_it_has_no_sense() {
    let fleet = Fleet::new();
    let dry_run = |flags: &str| fleet.with_state(&format!("run --dry-run --simulate {flags}"));
    for (flags, is_suggested) in [
        ("256 --bench nvshmem.atomic", true),
        ("256 --bench nvshmem.atomic --scan", false),
        ("256 --bench nvshmem.atomic --pairs quick", false),
        ("256 --bench tcp", false),
        ("4 --bench nvshmem.atomic", false),
    ] {
        let said = dry_run(flags).with_code(0).stdout;
        assert_eq!(
            said.contains("With --scan"),
            is_suggested,
            "{flags}: {said}"
        );
    }
    let said = dry_run("4 --scan --bench tcp").with_code(0).stdout;
    assert!(said.contains("--scan changes nothing"), "{said}");
    for (flags, cause) in [
        ("--pairs quick", "all or full"),
        ("--lockstep", "rounds of its own"),
    ] {
        let said = dry_run(&format!("4 --scan {flags}")).with_code(2).stderr;
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_brief_run_has_the_coverage_the_verdict_and_the_status_of_the_whole() {
    let fleet = Fleet::new();
    let fault = "kind = 'slow', node = 'sim2'";
    let ran = fleet.simulate(&[fault], "--bench tcp.latency --brief");
    let brief = ran.with_code(1).stdout;
    assert_eq!(fleet.with_state("show --brief").with_code(1).stdout, brief);
    let whole = fleet.with_state("show").stdout;
    let (coverage, verdict) = brief.split_once("\n\n").unwrap();
    assert!(
        coverage.starts_with("Run 1 (SIMULATED) finished"),
        "{brief}"
    );
    assert!(
        verdict.starts_with("Verdict (SIMULATED): 1 finding"),
        "{brief}"
    );
    assert!(
        whole.starts_with(coverage) && whole.ends_with(verdict),
        "{whole}"
    );

    let brief = fleet
        .with_state("show --brief --format json")
        .with_code(1)
        .json();
    let mut whole = fleet.with_state("show --format json").json();
    assert!(brief["notes"].to_string().contains("because of --brief"));
    (whole["results"], whole["retests"]) = (json!([]), json!([]));
    whole["notes"] = brief["notes"].clone();
    assert_eq!(brief, whole);
}

#[test]
fn a_slow_fleet_shows_its_share_of_the_peak_and_a_warning_but_does_not_fail() {
    let fleet = Fleet::new();
    let plan = "--bench memory.h2d --param host=pinned --param size=1GiB";
    let run = fleet.simulate_on("nodes = 2\ngpus = 1\nnoise = 0\nslowdown = 2", &[], plan);
    let text = Vec::from_iter(run.with_code(0).stdout.split_whitespace()).join(" ");
    for said in [
        "Hardware peak: 63.0 GB/s (PCIe 5.0 x16)",
        "median/peak 26.00 26.00 41%",
        "far below its hardware's peak in memory.h2d",
    ] {
        assert!(text.contains(said), "{said}: {text}");
    }
    let run = fleet.with_state("show --format json").json();
    let peak = &run["results"][0]["peak"];
    assert_eq!(peak["name"], "PCIe 5.0 x16");
    assert!((peak["share"].as_f64().unwrap() - 26.0 / 63.0).abs() < 0.001);
}
