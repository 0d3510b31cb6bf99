//! Agents that are cut off from the coordinator in mid-run.

use std::{thread, time::Duration};

use crate::{
    cluster::Cluster,
    complete,
    support::{Cell, Process, cells, eventually, is_alive},
};

/// Two cells of a second each, so that a cut finds the first pairings under way.
const SLOW: &str = "--bench tcp.latency --param iterations=10000000 --param time_limit_ms=1000";

/// Starts a run, and returns it once `n1` has a worker, with that worker's id.
fn run_under_way(cluster: &Cluster<4>, agents: &[Process; 4]) -> (Process, u32) {
    let submit = format!("submit --wait-for 4 --format json {SLOW}");
    let submit = Process::start(&mut cluster.client_command(&submit));
    submit.wait_for_log("running");
    (submit, eventually("a worker", || agents[0].workers().pop()))
}

fn thirty_seconds_without(to_coordinator: bool, from_coordinator: bool) {
    let cluster = Cluster::<4>::serving("");
    let agents = cluster.agents("");
    let (submit, _) = run_under_way(&cluster, &agents);
    let n1 = cluster.node("n1");
    let cuts = [
        (
            to_coordinator,
            &cluster.head,
            format!("ip saddr {}", n1.address),
        ),
        (from_coordinator, &n1.net, "tcp sport 7470".to_owned()),
    ];
    let cuts: Vec<_> = cuts.iter().filter(|(is_cut, ..)| *is_cut).collect();
    cuts.iter()
        .for_each(|(_, at, matching)| at.drop_arriving(matching));
    thread::sleep(Duration::from_secs(30));
    cuts.iter().for_each(|(_, at, _)| at.heal());
    assert_eq!(complete(submit.wait()).len(), 12);
    agents[0].wait_for_log("lost the coordinator");
}

#[test]
#[ignore = "needs root"]
fn a_drop_of_thirty_seconds_one_way_or_both_loses_nothing() {
    thread::scope(|scope| {
        for (up, down) in [(true, true), (true, false), (false, true)] {
            scope.spawn(move || thirty_seconds_without(up, down));
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_node_that_is_cut_off_for_good_is_named_and_the_rest_is_measured() {
    let cluster = Cluster::<4>::serving("--lost-after 8s");
    let agents = cluster.agents("");
    let (submit, worker) = run_under_way(&cluster, &agents);
    cluster.node("n1").net.drop_arriving("iifname eth0");
    let exit = submit.wait();
    assert!(matches!(exit.code, Some(1 | 3)), "{exit:#?}");
    let (measured, missing): (Vec<_>, Vec<_>) = cells(&exit.json(), "tcp")
        .into_iter()
        .partition(Cell::is_measured);
    assert_eq!(
        measured.iter().filter(|cell| !cell.touches("n1")).count(),
        6
    );
    assert!(missing.len() >= 4);
    for cell in missing {
        assert!(
            cell.status == "lost" && cell.reason().starts_with("n1 stopped answering"),
            "{cell:?}"
        );
    }
    cluster.node("n1").net.heal();
    eventually("its worker to go", || (!is_alive(worker)).then_some(()));
}
