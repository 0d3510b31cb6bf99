//! Agents and workers that die, freeze or misbehave.

use std::{fs, process::Command};

use crate::{
    PATIENT, SUBMIT, Stalled, WATCH, assert_full_matrix, cells_of, incomplete,
    support::{Fleet, Process, Signal, cells, coordinator, eventually, signal},
    wait_for_death,
};

fn one_of_four_agents_fails_before_a_barrier(fate: Signal) {
    let fleet = Fleet::serving("--lost-after 5s");
    let agents = fleet.agents(["a", "b", "c", "sick"]);
    agents[3].signal(Signal::STOP);
    fleet
        .client(&format!("{SUBMIT} --nodes a,b,c,sick --detach"))
        .with_code(0);
    agents[3].signal(fate);
    let run = incomplete(&fleet.client(WATCH));
    let missing = cells_of("sick", &run);
    assert_eq!(2 * missing.len(), cells(&run, "tcp").len());
    for cell in missing {
        assert_eq!(cell.status, "lost");
        assert!(cell.reason().contains("sick"), "{cell:?}");
    }
    agents
        .iter()
        .flat_map(Process::children)
        .for_each(wait_for_death);
}

#[test]
fn a_killed_agent_costs_only_its_own_cells() {
    one_of_four_agents_fails_before_a_barrier(Signal::KILL);
}

#[test]
fn a_frozen_agent_costs_only_its_own_cells() {
    one_of_four_agents_fails_before_a_barrier(Signal::STOP);
}

#[test]
fn a_worker_dies_with_its_agent() {
    let stalled = Stalled::new("--timeout 10m");
    stalled.a.signal(Signal::KILL);
    wait_for_death(stalled.worker);
}

#[test]
fn a_frozen_agents_worker_keeps_its_own_deadline() {
    let stalled = Stalled::new("--timeout 4s");
    // Its threads start once it has its job, and with that its deadline.
    let threads = format!("/proc/{}/task", stalled.worker);
    eventually("the job", || fs::read_dir(&threads).unwrap().nth(1)?.ok());
    stalled.a.signal(Signal::STOP);
    wait_for_death(stalled.worker);
}

#[test]
fn a_terminated_agent_takes_its_worker_along_and_exits_cleanly() {
    let stalled = Stalled::new("--timeout 10m");
    stalled.a.signal(Signal::TERM);
    stalled.a.wait().with_code(0);
    wait_for_death(stalled.worker);
    stalled.b.signal(Signal::CONT);
    let run = incomplete(&stalled.submit.wait());
    assert_eq!(run["results"][0]["status"], "lost");
}

#[test]
fn a_killed_worker_costs_only_that_attempt() {
    let stalled = Stalled::new("");
    signal(stalled.worker, Signal::KILL);
    stalled.a.wait_for_log("SIGKILL");
    stalled.b.signal(Signal::CONT);
    assert_full_matrix(&stalled.submit.wait().with_code(0).json(), "tcp.latency", 2);
}

#[test]
fn an_agent_works_on_after_its_program_is_replaced() {
    let fleet = Fleet::serving(PATIENT);
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("coordinator");
    let usual = fleet.agent_command("a");
    fs::hard_link(usual.get_program(), &program).unwrap();
    let mut command = Command::new(&program);
    command.args(usual.get_args());
    command.envs(
        usual
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let _a = Process::start(&mut command);
    let _b = fleet.agents(["b"]);
    fleet.wait_until_idle(&["a"]);
    fs::remove_file(&program).unwrap();
    assert_full_matrix(&fleet.client(SUBMIT).with_code(0).json(), "tcp.latency", 2);
}

#[test]
fn local_agents_do_not_outlive_a_killed_run() {
    let fleet = Fleet::new();
    // Hundreds of cells, so that the run is still going when it is killed.
    let sizes = Vec::from_iter((1..400).map(|size| size.to_string())).join(",");
    let plan = format!("--bench tcp.latency --param size={sizes}");
    let mut command = coordinator(&format!("run --agents 2 {plan} --state"));
    let run = Process::start(command.arg(fleet.state()));
    let agents = eventually("agents", || {
        Some(run.children()).filter(|ids| ids.len() == 2)
    });
    drop(run);
    agents.into_iter().for_each(wait_for_death);
}
