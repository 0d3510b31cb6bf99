//! Ctrl-C and SIGTERM.

use crate::{
    Stalled, WATCH, assert_full_matrix,
    support::{Fleet, Process, Signal, cells, coordinator, eventually},
    wait_for_death,
};

#[test]
fn interrupting_submit_leaves_the_run_going_and_says_how_to_cancel() {
    for signal in [Signal::INT, Signal::TERM] {
        let stalled = Stalled::new("");
        stalled.submit.wait_for_log("running");
        stalled.submit.signal(signal);
        let exit = stalled.submit.wait().with_code(3);
        assert!(exit.stderr.contains("coordinator cancel 1"), "{exit:?}");
        stalled.b.signal(Signal::CONT);
        assert_full_matrix(&stalled.fleet.client(WATCH).json(), "tcp.latency", 2);
    }
}

#[test]
fn interrupting_run_cancels_cleans_up_and_prints_what_was_measured() {
    for signal in [Signal::INT, Signal::TERM] {
        let fleet = Fleet::new();
        let endless = "--param iterations=10000000 --param time_limit_ms=1,600000";
        let args = format!("run --agents 2 --bench tcp.latency {endless} --format json --state");
        let run = Process::start(coordinator(&args).arg(fleet.state()));
        run.wait_for_log("running");
        eventually("a stored result", || {
            let so_far = fleet.with_state("show --format json").json();
            (so_far["run"]["coverage"]["ok"] == 2).then_some(())
        });
        let agents = run.children();
        assert_eq!(agents.len(), 2);
        run.signal(signal);
        let printed = run.wait().with_code(3).json();
        let mut statuses: Vec<_> = cells(&printed, "tcp")
            .into_iter()
            .map(|cell| cell.status)
            .collect();
        statuses.sort();
        assert_eq!(statuses, ["cancelled", "cancelled", "ok", "ok"]);
        agents.into_iter().for_each(wait_for_death);
    }
}
