//! The real programs on a real GPU.
#![cfg(target_os = "linux")]

mod health;
mod inventory;
mod nccl;
mod stand_ins;
#[path = "../support/mod.rs"]
mod support;
mod transports;

use std::{
    collections::BTreeSet,
    fs,
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
};

use support::{Fleet, Process, Signal, cells, eventually, signal};

const NODES: [&str; 4] = ["a", "b", "c", "d"];
const CELLS_A_PAIRING: usize = 2 * 13 * 4;
const EVERY_ATOMIC: &str =
    "submit --bench nvshmem.atomic --param op=all --param type=all --format json";

/// Two fleets on one GPU would clash.
fn own_gpu() -> MutexGuard<'static, ()> {
    static GPU: Mutex<()> = Mutex::new(());
    GPU.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The command for an agent that takes the first GPU.
fn gpu_agent(fleet: &Fleet, name: &str) -> Command {
    let mut command = fleet.agent_command(name);
    command
        .env_remove("CUDA_VISIBLE_DEVICES")
        .args(["--local-rank", "0"]);
    command
}

fn four_agents_on_one_gpu(fleet: &Fleet) -> [Process; 4] {
    let agents = NODES.map(|name| Process::start(&mut gpu_agent(fleet, name)));
    fleet.wait_until_idle(&NODES);
    agents
}

#[track_caller]
fn assert_every_atomic_between_all(run: &serde_json::Value) {
    let cells = cells(run, "nvshmem.atomic");
    for cell in &cells {
        assert!(cell.is_measured(), "{cell:#?}");
        assert_eq!(cell.path.as_deref(), Some("same-gpu"));
    }
    let rows = run["results"].as_array().unwrap();
    assert!(rows.iter().all(|row| row["shared"] == true));
    let distinct = rows
        .iter()
        .map(|row| format!("{} {} {}", row["from"], row["to"], row["params"]));
    assert_eq!(BTreeSet::from_iter(distinct).len(), 6 * CELLS_A_PAIRING);
    assert_eq!(cells.len(), 6 * CELLS_A_PAIRING);
}

#[test]
#[ignore = "needs a GPU and NVSHMEM"]
fn every_atomic_is_measured_between_four_agents_even_if_a_worker_is_killed() {
    let (_gpu, fleet) = (own_gpu(), Fleet::serving(""));
    let agents = four_agents_on_one_gpu(&fleet);
    assert_every_atomic_between_all(&fleet.client(EVERY_ATOMIC).with_code(0).json());
    let no_spare_is_left = || agents.iter().all(|agent| agent.children().is_empty());
    eventually("idle agents to hold nothing", || {
        no_spare_is_left().then_some(())
    });

    // Long cells, so that the first pairing is still under way when its first results show.
    fleet
        .client(&format!("{EVERY_ATOMIC} --param iterations=60000 --detach"))
        .with_code(0);
    let measured = || cells(&fleet.client("show --format json").json(), "nvshmem").len();
    eventually("the first results", || (measured() > 0).then_some(()));
    let is_at_work = |id: &u32| {
        fs::read_to_string(format!("/proc/{id}/comm")).is_ok_and(|name| name == "fleetmark-work\n")
    };
    let busy = |agent| {
        Some((
            agent,
            Process::children(agent).into_iter().find(is_at_work)?,
        ))
    };
    let (agent, worker) = agents.iter().find_map(busy).unwrap();
    signal(worker, Signal::KILL);
    assert!(measured() < CELLS_A_PAIRING, "the pairing was already over");
    agent.wait_for_log("SIGKILL");
    assert_every_atomic_between_all(&fleet.client("watch --format json").with_code(0).json());
}
