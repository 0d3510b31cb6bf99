//! `agent pause` and `agent resume`.

use std::fs;

use crate::{
    PATIENT, SUBMIT, assert_full_matrix, cells_of,
    support::{Exit, Fleet, Process, Signal, cells, eventually, is_alive},
    workers::misbehaving_as,
};

#[track_caller]
fn on_p(fleet: &Fleet, args: &str) -> Exit {
    Process::start(&mut fleet.on_node("p", args)).wait()
}

#[test]
fn holds_outlast_the_agent_and_skip_its_cells_until_the_last_is_released() {
    let fleet = Fleet::serving(PATIENT);
    on_p(&fleet, "pause 7").with_code(0);
    let first = Process::start(&mut fleet.standing_agent("p"));
    fleet.wait_until("paused", &["p"]);
    on_p(&fleet, "pause 8").with_code(0);
    first.signal(Signal::TERM);
    first.wait().with_code(0);
    let left = on_p(&fleet, "resume 7").with_code(0).stderr;
    assert_eq!(left, "The node is still held by 8.\n");
    let _second = Process::start(&mut fleet.standing_agent("p"));
    let _others = fleet.agents(["a", "b"]);
    fleet.wait_until("paused", &["p"]);

    let run = fleet.client(SUBMIT).with_code(3).json();
    for cell in cells_of("p", &run) {
        assert_eq!(cell.status, "skipped");
        let reason = cell.reason();
        assert!(
            reason.starts_with("p: the node is paused (held by 8)"),
            "{reason}"
        );
    }

    on_p(&fleet, "resume 8").with_code(0);
    fleet.wait_until_idle(&["p"]);
    assert_full_matrix(&fleet.client(SUBMIT).json(), "tcp.latency", 3);
}

#[test]
fn a_pause_returns_once_the_running_benchmark_is_gone_and_nobody_is_blamed() {
    let fleet = Fleet::serving(PATIENT);
    let p = Process::start(&mut fleet.standing_agent("p"));
    let _partner = fleet.agents(["a"]);
    fleet.wait_until_idle(&["p"]);
    let endless = "--param iterations=10000000 --param time_limit_ms=600000 --timeout 15m";
    let submit = Process::start(&mut fleet.client_command(&format!("{SUBMIT} {endless}")));
    let worker = eventually("a worker", || p.workers().pop());

    on_p(&fleet, "pause --timeout 80s").with_code(0);
    assert!(!is_alive(worker));
    let cells = cells(&submit.wait().with_code(3).json(), "tcp");
    assert_eq!(cells.len(), 2);
    assert!(cells.iter().all(|c| c.status == "skipped"), "{cells:#?}");
}

#[test]
fn a_pause_fails_while_a_worker_cannot_be_killed() {
    let fleet = Fleet::serving(PATIENT);
    let p = misbehaving_as(fleet.standing_agent("p"), &fleet, "p", "stick-once");
    let _partner = fleet.agents(["a"]);
    fleet.wait_until_idle(&["p"]);
    let submit = Process::start(&mut fleet.client_command(SUBMIT));
    let traced = |worker: &u32| {
        let status = fs::read_to_string(format!("/proc/{worker}/status"));
        status.is_ok_and(|status| !status.contains("TracerPid:\t0\n"))
    };
    eventually("a stuck worker", || p.children().into_iter().find(traced));

    on_p(&fleet, "pause --timeout 10ms").with_code(3);
    submit.wait().with_code(3);
    let refused = on_p(&fleet, "pause --timeout 10ms").with_code(3).stderr;
    assert!(refused.contains("may still be running"), "{refused}");
    fs::remove_file(fleet.scratch().join("stuck")).unwrap();
    on_p(&fleet, "pause --timeout 80s").with_code(0);
}

#[test]
fn a_folder_that_cannot_be_used_is_bad_usage() {
    let fleet = Fleet::new();
    fs::write(fleet.scratch().join("p"), "").unwrap();
    for args in ["pause", "resume", "resume --all", "--name p"] {
        let said = on_p(&fleet, args).with_code(2).stderr;
        assert!(
            said.contains("cannot use") && said.contains("--pause-dir"),
            "{said}"
        );
    }
}
