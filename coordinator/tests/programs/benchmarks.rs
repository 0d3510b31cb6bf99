//! `coordinator benchmarks`.

use std::fs;

use crate::support::{Exit, Fleet, Process, coordinator};

/// Runs a command whose default state folder is the fleet's `fleetmark` folder.
fn by_default(fleet: &Fleet, args: &str) -> Exit {
    Process::start(coordinator(args).env("XDG_STATE_HOME", fleet.scratch())).wait()
}

fn names(exit: Exit) -> Vec<String> {
    let listed = exit.with_code(0).json();
    let listed = listed["benchmarks"].as_array().unwrap().iter();
    Vec::from_iter(listed.map(|it| it["name"].as_str().unwrap().to_owned()))
}

#[test]
fn the_built_in_benchmarks_are_listed_with_no_coordinator() {
    let fleet = Fleet::new();
    let list = |name: &str| by_default(&fleet, &format!("benchmarks {name} --format json"));
    let all = list("");
    assert!(all.stderr.contains("built-in benchmarks"), "{all:?}");
    assert!(names(all).contains(&"nccl.all-reduce".to_owned()));
    assert_eq!(names(list("TCP")), ["tcp.latency", "tcp.bandwidth"]);
    // This leaves an access file that leads nowhere.
    by_default(&fleet, "run --simulate 2 --bench tcp.latency").with_code(0);
    assert_eq!(names(list("tcp.latency")), ["tcp.latency"]);
    let said = list("tcp.latnecy").with_code(2).stderr;
    assert!(said.contains("did you mean `tcp.latency`?"), "{said}");
}

#[test]
fn a_coordinator_that_is_named_or_running_lists_what_its_agents_offer() {
    let mut fleet = Fleet::serving("");
    let default = fleet.scratch().join("fleetmark");
    fs::create_dir(&default).unwrap();
    fs::copy(
        fleet.state().join("user.access"),
        default.join("user.access"),
    )
    .unwrap();
    assert!(names(fleet.client("benchmarks --format json")).is_empty());
    assert!(names(by_default(&fleet, "benchmarks --format json")).is_empty());
    let _agent = fleet.agents(["a"]);
    let offered = fleet.client("benchmarks tcp.latency --format json");
    assert_eq!(names(offered), ["tcp.latency"]);
    fleet.kill_server();
    fleet.client("benchmarks").with_code(4);
}
