//! Running, following and cancelling.

use crate::{
    PATIENT, SUBMIT, Stalled, WATCH, assert_full_matrix,
    support::{Fleet, Process, Signal, cells, eventually, is_alive},
};

#[test]
fn one_command_measures_tcp_and_says_why_it_skips_nvshmem() {
    let exit = Fleet::new()
        .with_state("run --agents 3 --format json")
        .with_code(0);
    let run = exit.json();
    assert_eq!(run["run"]["state"], "finished");
    assert_full_matrix(&run, "tcp.latency", 3);
    assert_full_matrix(&run, "tcp.bandwidth", 3);
    let nvshmem = cells(&run, "nvshmem");
    assert!(!nvshmem.is_empty(), "{run:#}");
    for cell in nvshmem {
        assert_eq!(cell.status, "skipped");
        assert!(cell.reason().contains("GPU"), "{cell:?}");
    }
}

#[test]
fn a_detached_run_is_watched_and_then_read_with_no_server() {
    let mut fleet = Fleet::serving(PATIENT);
    let _agents = fleet.agents(["a", "b", "c"]);
    let submitted = fleet
        .client(&format!("{SUBMIT} --detach"))
        .with_code(0)
        .json();
    let watched = fleet.client(WATCH).with_code(0).json();
    assert_eq!(watched["run"]["id"], submitted["run"]["id"]);
    assert_full_matrix(&watched, "tcp.latency", 3);
    fleet.kill_server();
    let shown = fleet.with_state("show --format json").with_code(0).json();
    assert_eq!(shown["results"], watched["results"]);
}

#[test]
fn a_run_outlives_the_submit_that_started_it() {
    let stalled = Stalled::new("");
    stalled.submit.signal(Signal::KILL);
    assert_eq!(stalled.submit.wait().code, None);
    stalled.b.signal(Signal::CONT);
    let run = stalled.fleet.client(WATCH).with_code(0).json();
    assert_full_matrix(&run, "tcp.latency", 2);
}

#[test]
fn cancel_ends_the_run_and_its_workers() {
    let stalled = Stalled::new("");
    stalled.fleet.client("cancel").with_code(0);
    eventually("the worker to go", || {
        (!is_alive(stalled.worker)).then_some(())
    });
    stalled.b.signal(Signal::CONT);
    let run = stalled.submit.wait().with_code(3).json();
    assert_eq!(run["run"]["state"], "cancelled");
    let cells = cells(&run, "tcp");
    assert!(!cells.is_empty());
    assert!(cells.iter().all(|c| c.status == "cancelled"), "{cells:#?}");
    stalled.fleet.wait_until_idle(&["a", "b"]);
}

#[test]
fn an_expected_node_that_never_comes_has_lost_cells() {
    let fleet = Fleet::serving("--lost-after 5s --expect a,b,ghost");
    let _agents = fleet.agents(["a", "b"]);
    let run = fleet.client(SUBMIT).with_code(1).json();
    assert_eq!(run["findings"][0]["subjects"][0], "ghost");
    let (lost, rest): (Vec<_>, Vec<_>) = cells(&run, "tcp")
        .into_iter()
        .partition(|cell| cell.touches("ghost"));
    assert!(
        !rest.is_empty() && rest.iter().all(|cell| cell.is_measured()),
        "{rest:#?}"
    );
    assert_eq!(lost.len(), 2 * rest.len());
    for cell in lost {
        assert_eq!(cell.status, "lost");
        assert!(cell.reason().contains("ghost"), "{cell:?}");
    }
}

#[test]
fn agents_wait_for_a_coordinator_and_follow_it_to_a_new_port() {
    let mut fleet = Fleet::new();
    let agents = ["a", "b"].map(|name| Process::start(&mut fleet.agent_command(name)));
    agents[0].wait_for_log("cannot read the access file");
    for _ in 0..2 {
        fleet.serve(PATIENT);
        fleet.wait_until_idle(&["a", "b"]);
    }
    assert_full_matrix(&fleet.client(SUBMIT).with_code(0).json(), "tcp.latency", 2);
    assert_eq!(
        agents[0]
            .log()
            .matches("cannot read the access file")
            .count(),
        1
    );
}

#[test]
fn an_agent_that_said_goodbye_is_not_expected_again() {
    let fleet = Fleet::serving(PATIENT);
    let [_a, _b, c] = fleet.agents(["a", "b", "c"]);
    c.signal(Signal::TERM);
    c.wait().with_code(0);
    assert_full_matrix(&fleet.client(SUBMIT).with_code(0).json(), "tcp.latency", 2);
}

#[test]
fn a_second_run_waits_for_the_first() {
    let stalled = Stalled::new("");
    let fleet = &stalled.fleet;
    fleet.client(&format!("{SUBMIT} --detach")).with_code(0);
    let waiting = fleet.client("show 2 --format json").with_code(3).json();
    assert_eq!(waiting["run"]["state"], "queued");
    assert_eq!(stalled.a.children(), [stalled.worker]);
    stalled.b.signal(Signal::CONT);
    let second = fleet.client(WATCH).with_code(0).json();
    let first = stalled.submit.wait().with_code(0).json();
    assert_full_matrix(&second, "tcp.latency", 2);
    let time =
        |run: &serde_json::Value, which: &str| run["run"][which].as_str().unwrap().to_owned();
    assert!(time(&first, "ended") <= time(&second, "started"));
}

#[test]
fn runs_are_deleted_with_or_without_a_coordinator_and_their_numbers_stay_used() {
    let mut fleet = Fleet::new();
    let measure = |fleet: &Fleet| fleet.with_state("run --simulate 2").with_code(0);
    let left = |fleet: &Fleet| {
        let listed = fleet.with_state("runs --format json").json();
        Vec::from_iter(
            listed["runs"]
                .as_array()
                .unwrap()
                .iter()
                .map(|run| run["id"].clone()),
        )
    };
    (0..3).for_each(|_| drop(measure(&fleet)));
    fleet.with_state("delete 1 9").with_code(2);
    fleet.with_state("delete 1 --dry-run").with_code(0);
    fleet.with_state("delete --older-than 1d").with_code(0);
    assert_eq!(left(&fleet), [1, 2, 3]);
    fleet.with_state("delete 3").with_code(0);
    measure(&fleet);
    fleet.serve("");
    fleet.with_state("delete 1").with_code(0);
    fleet.client("delete 2").with_code(0);
    assert_eq!(left(&fleet), [4]);
}
