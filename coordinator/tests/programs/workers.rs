//! Workers that a library makes exit, hang, flood or stick, and nodes whose clocks are wrong.

use std::process::Command;

use crate::{
    PATIENT, SUBMIT, assert_full_matrix, cells_of, incomplete,
    support::{Fleet, Process, Signal, eventually},
    wait_for_death,
};

/// Starts an agent with `misbehave.c` loaded into it.
fn misbehaving(fleet: &Fleet, name: &str, how: &str) -> Process {
    misbehaving_as(fleet.agent_command(name), fleet, name, how)
}

pub fn misbehaving_as(mut agent: Command, fleet: &Fleet, name: &str, how: &str) -> Process {
    let library = fleet.scratch().join(format!("lib{name}.so"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/misbehave.c");
    let mut compile = Command::new("cc");
    compile
        .args(["-shared", "-fPIC", source, "-o"])
        .arg(&library);
    Process::start(&mut compile).wait().with_code(0);
    agent.env("LD_PRELOAD", &library).env("MISBEHAVE", how);
    Process::start(agent.env("RELEASED_BY", fleet.scratch()))
}

#[test]
fn a_library_that_prints_and_exits_leaves_its_earlier_line_in_valid_json() {
    let fleet = Fleet::serving(PATIENT);
    let sick = misbehaving(&fleet, "sick", "exit");
    let _healthy = fleet.agents(["a", "b"]);
    fleet.wait_until_idle(&["sick"]);

    for cell in cells_of("sick", &incomplete(&fleet.client(SUBMIT))) {
        assert_eq!(
            (&*cell.status, cell.failure.as_deref()),
            ("failed", Some("crash"))
        );
        assert_eq!((cell.value, &cell.stats), (None, &None));
        for part in [
            "status 255",
            "no peer memory module",
            "init did not complete",
        ] {
            assert!(cell.reason().contains(part), "{cell:?}");
        }
    }
    sick.signal(Signal::TERM);
    assert_eq!(sick.wait().with_code(0).stdout, "");
}

#[test]
fn a_library_that_would_hang_as_it_exits_costs_one_cell_and_its_words_come_first() {
    let fleet = Fleet::serving(PATIENT);
    let _sick = misbehaving(&fleet, "sick", "exit-in-cell");
    let _healthy = fleet.agents(["a"]);
    fleet.wait_until_idle(&["sick"]);
    let run = fleet.client(&format!("{SUBMIT} --param size=64,4099 --timeout 1h"));
    let mut cells = crate::support::cells(&run.json(), "tcp");
    assert_eq!(cells.len(), 4);
    cells.retain(|cell| !cell.is_measured());
    let [cell] = &cells[..] else {
        panic!("{cells:#?}");
    };
    let reason = cell.reason();
    let start = "sick: verb 13 not implemented; the worker exited with status 255 in tcp.latency";
    assert!(
        reason.starts_with(start) && !reason.contains("optional"),
        "{reason}"
    );
}

#[test]
fn a_node_whose_workers_hang_is_set_aside_after_three_partners() {
    let fleet = Fleet::serving(PATIENT);
    let sick = misbehaving(&fleet, "sick", "hang");
    let _healthy = fleet.agents(["a", "b", "c", "d", "e", "f"]);
    fleet.wait_until_idle(&["sick"]);
    let cells = cells_of(
        "sick",
        &incomplete(&fleet.client(&format!("{SUBMIT} --timeout 5s"))),
    );
    let with = |status: &str, part: &str| {
        cells
            .iter()
            .filter(|c| c.status == status && c.reason().contains(part))
            .count()
    };
    let (hung, spared) = (
        with("timeout", "sick was not ready to start"),
        with("skipped", "sick was not measured further"),
    );
    // A fourth is tried if one of the three has not yet measured anything itself.
    assert!((6..=8).contains(&hung) && hung + spared == 12, "{cells:#?}");
    sick.children().into_iter().for_each(wait_for_death);
}

#[test]
fn a_worker_that_floods_its_output_ends_in_time_with_a_short_reason() {
    let fleet = Fleet::serving(PATIENT);
    let sick = misbehaving(&fleet, "sick", "flood");
    let _healthy = fleet.agents(["a", "b"]);
    fleet.wait_until_idle(&["sick"]);
    for cell in cells_of(
        "sick",
        &incomplete(&fleet.client(&format!("{SUBMIT} --timeout 5s"))),
    ) {
        assert!(
            cell.status == "timeout" && cell.reason().len() < 1500,
            "{cell:?}"
        );
    }
    sick.children().into_iter().for_each(wait_for_death);
}

#[test]
fn an_agent_carries_on_beside_a_worker_that_it_cannot_get_rid_of() {
    let fleet = Fleet::serving(PATIENT);
    let sick = misbehaving(&fleet, "sick", "stick-once");
    let _healthy = fleet.agents(["a", "b"]);
    fleet.wait_until_idle(&["sick"]);
    let cells = cells_of(
        "sick",
        &incomplete(&fleet.client(&format!("{SUBMIT} --timeout 5s"))),
    );
    assert_eq!(
        cells.iter().filter(|cell| cell.is_measured()).count(),
        2,
        "{cells:#?}"
    );
    sick.wait_for_log("cannot be killed");
    std::fs::remove_file(fleet.scratch().join("stuck")).unwrap();
    sick.wait_for_log("a worker that was stuck has gone");
}

#[test]
fn clocks_that_are_years_apart_change_nothing() {
    let fleet = Fleet::serving(PATIENT);
    let agents = ["early", "late"].map(|name| misbehaving(&fleet, name, name));
    fleet.wait_until_idle(&["early", "late"]);
    let year = |agent: &Process| agent.log()[..4].parse::<i32>().unwrap();
    assert!(year(&agents[1]) - year(&agents[0]) >= 19);
    assert_full_matrix(&fleet.client(SUBMIT).with_code(0).json(), "tcp.latency", 2);
}

#[test]
fn a_plan_sets_tuning_variables_in_workers_and_no_others() {
    let stalled = crate::Stalled::new("--env NVSHMEM_IB_SL=3");
    eventually("the variable", || {
        let environment = std::fs::read(format!("/proc/{}/environ", stalled.worker)).unwrap();
        environment
            .split(|&byte| byte == 0)
            .find(|entry| entry == b"NVSHMEM_IB_SL=3")
            .map(drop)
    });
    let refused = stalled
        .fleet
        .client("submit --env NVSHMEM_DEBUG_FILE=x")
        .with_code(2);
    assert!(
        refused
            .stderr
            .contains("may not set \"NVSHMEM_DEBUG_FILE\""),
        "{refused:?}"
    );
}
