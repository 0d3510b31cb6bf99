//! The plans under `examples/plans`.

use std::{fs, path::Path};

use crate::support::{Fleet, Process, cells, coordinator};

#[test]
fn every_example_plan_measures_all_that_it_names_on_a_simulated_fleet() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/plans");
    let plans: Vec<_> = fs::read_dir(folder).unwrap().collect();
    assert!(!plans.is_empty());
    for plan in plans {
        let (plan, fleet) = (plan.unwrap().path(), Fleet::new());
        let mut command = coordinator("run --simulate 4 --format json");
        command.arg(&plan).arg("--state").arg(fleet.state());
        let run = Process::start(&mut command).wait().with_code(0).json();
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
