//! Coordinators and agents that are killed, come late or come twice.

use std::{collections::BTreeSet, env, thread, time::Duration};

use serde_json::Value;

use crate::{
    PATIENT, SUBMIT, Stalled, WATCH, assert_full_matrix, incomplete,
    support::{Fleet, Process, Signal, cells, coordinator, eventually},
};

fn rows(run: &Value) -> BTreeSet<String> {
    run["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(Value::to_string)
        .collect()
}

/// `FLEETMARK_KILLS` sets how many.
#[test]
fn random_kills_lose_nothing_that_a_client_has_seen() {
    const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
    let mut kills: u32 = env::var("FLEETMARK_KILLS").map_or(5, |kills| kills.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(kills.into());
    let mut fleet = Fleet::serving(PATIENT);
    let mut agents = fleet.agents(NAMES);
    while kills > 0 {
        fleet.wait_until_idle(&NAMES);
        let slow = "--param size=1,2,3,4 --param iterations=10000000 --param time_limit_ms=50";
        let submit = Process::start(&mut fleet.client_command(&format!("{SUBMIT} {slow}")));
        submit.wait_for_log("running");
        let mut seen = BTreeSet::new();
        // With more, one job might rightly be given up as forever interrupted.
        for _ in 0..kills.min(4) {
            thread::sleep(Duration::from_millis(rng.u64(0..900)));
            let so_far = fleet.client("show --format json").json();
            seen.extend(rows(&so_far));
            if so_far["run"]["state"] != "running" {
                break;
            }
            kills -= 1;
            if rng.bool() {
                fleet.serve(PATIENT);
            } else {
                let victim = rng.usize(..NAMES.len());
                agents[victim].signal(Signal::KILL);
                agents[victim] = Process::start(&mut fleet.agent_command(NAMES[victim]));
            }
        }
        let run = submit.wait().json();
        assert_full_matrix(&run, "tcp.latency", NAMES.len());
        assert_eq!(cells(&run, "tcp").len(), 4 * 20);
        assert!(seen.is_subset(&rows(&run)));
    }
}

#[test]
fn a_second_coordinator_on_the_same_folder_is_refused_and_does_no_harm() {
    let fleet = Fleet::serving(PATIENT);
    for args in ["serve --listen 127.0.0.1:0", "run"] {
        let exit = fleet.with_state(args).with_code(2);
        assert!(
            exit.stderr.contains("another coordinator is using"),
            "{exit:?}"
        );
    }
    fleet.client("agents").with_code(0);
}

#[test]
fn an_agent_that_joins_in_mid_run_is_measured() {
    let fleet = Fleet::serving(&format!("{PATIENT} --expect a,b,late"));
    let [_a, b] = fleet.agents(["a", "b"]);
    b.signal(Signal::STOP);
    fleet.client(&format!("{SUBMIT} --detach")).with_code(0);
    let late = Process::start(&mut fleet.agent_command("late"));
    late.wait_for_log("joined");
    b.signal(Signal::CONT);
    assert_full_matrix(&fleet.client(WATCH).json(), "tcp.latency", 3);
}

#[test]
fn an_agent_with_the_name_of_another_is_kept_out() {
    let stalled = Stalled::new("");
    let twin = Process::start(&mut stalled.fleet.agent_command("a"));
    twin.wait_for_log("another agent has this name");
    assert_eq!(stalled.a.children(), [stalled.worker]);
    stalled.b.signal(Signal::CONT);
    assert_full_matrix(&stalled.submit.wait().with_code(0).json(), "tcp.latency", 2);
}

#[test]
fn resuming_keeps_the_measured_cells_and_measures_the_rest() {
    let fleet = Fleet::serving(&format!("{PATIENT} --expect a,b,c"));
    let _first = fleet.agents(["a", "b"]);
    let first = incomplete(&fleet.client(SUBMIT));
    let _repaired = fleet.agents(["c"]);
    let second = fleet.client("submit --resume 1 --format json").json();
    assert_full_matrix(&second, "tcp.latency", 3);
    assert_eq!(second["run"]["id"], 2);
    assert_eq!(rows(&first).intersection(&rows(&second)).count(), 2);
    assert_eq!(
        rows(&fleet.client("show 1 --format json").json()),
        rows(&first)
    );
    for (wrong, cause) in [
        ("--resume 9", "no run 9"),
        ("--resume 1 --bench tcp", "from the earlier run"),
    ] {
        let exit = fleet.client(&format!("submit {wrong}")).with_code(2);
        assert!(exit.stderr.contains(cause), "{exit:?}");
    }
}

#[test]
fn a_cancellation_outlives_the_coordinator() {
    let mut stalled = Stalled::new("--timeout 10m");
    let _cancel = Process::start(&mut stalled.fleet.client_command("cancel"));
    eventually("the cancellation", || {
        let runs =
            Process::start(coordinator("runs --format json --state").arg(stalled.fleet.state()));
        runs.wait().json()["runs"][0]["reason"].as_str().map(drop)
    });
    stalled.fleet.serve(PATIENT);
    assert_eq!(
        stalled.fleet.client(WATCH).with_code(3).json()["run"]["state"],
        "cancelled"
    );
}
