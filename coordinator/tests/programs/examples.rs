//! The plans under `examples/plans`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::support::{Exit, Fleet, Process, cells, coordinator};

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../examples")
        .join(name)
}

fn simulate(fleet: &Fleet, plan: &Path, nodes: &Path, flags: &str) -> Exit {
    let mut command = coordinator(&format!("run --format json {flags}"));
    command.arg(plan).arg("--simulate").arg(nodes);
    Process::start(command.arg("--state").arg(fleet.state())).wait()
}

#[test]
fn every_example_plan_measures_all_that_it_names_on_a_simulated_fleet() {
    let plans: Vec<_> = fs::read_dir(example("plans")).unwrap().collect();
    assert!(!plans.is_empty());
    for plan in plans {
        let (plan, fleet) = (plan.unwrap().path(), Fleet::new());
        let run = simulate(&fleet, &plan, &example("h100-fleet.toml"), "");
        let run = run.with_code(0).json();
        let written: toml::Table = fs::read_to_string(&plan).unwrap().parse().unwrap();
        for benchmark in written["bench"].as_array().unwrap() {
            let cells = cells(&run, benchmark.as_str().unwrap());
            assert!(
                !cells.is_empty() && cells.iter().all(|cell| cell.is_measured()),
                "{plan:?}, {benchmark}: {cells:#?}"
            );
        }
    }
}

#[test]
fn the_acceptance_plan_accepts_the_h100_fleet_only_once_it_is_repaired() {
    let (fleet, plan) = (Fleet::new(), example("plans/acceptance.toml"));
    let faulty = simulate(&fleet, &plan, &example("faulty-h100-fleet.toml"), "");
    let faulty = faulty.with_code(1).json();
    assert_eq!(faulty["acceptance"]["outcome"], "not-accepted");
    let findings = faulty["findings"].as_array().unwrap().iter();
    let blamed = Vec::from_iter(findings.map(|it| it["subjects"].to_string()));
    assert_eq!(blamed, [r#"["sim2:5"]"#, r#"["sim6:3"]"#]);

    let repaired = simulate(&fleet, &plan, &example("h100-fleet.toml"), "");
    assert_eq!(
        repaired.with_code(0).json()["acceptance"]["outcome"],
        "accepted"
    );
}

#[test]
fn the_acceptance_plan_does_not_accept_the_faulty_fleet() {
    let (plan, nodes) = (
        example("plans/acceptance.toml"),
        example("faulty-fleet.toml"),
    );
    let run = simulate(&Fleet::new(), &plan, &nodes, "--nodes sim[05-08]");
    let run = run.with_code(1).json();
    assert_eq!(run["acceptance"]["outcome"], "not-accepted");
    assert!(run["findings"].to_string().contains("sim07"), "{run:#}");
}
