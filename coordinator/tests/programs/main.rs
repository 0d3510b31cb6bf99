//! The real programs on loopback.
//!
//! To catch a job in mid-flight without racing it, a test freezes one agent: the partner's worker
//! then waits in its first exchange for as long as the test likes.
#![cfg(target_os = "linux")]

mod acceptance;
mod access;
mod api;
mod benchmarks;
mod damage;
mod dashboard;
mod doctor;
mod driver;
mod examples;
mod exports;
mod fakes;
mod faults;
mod formats;
mod groups;
mod health;
mod inputs;
mod local;
mod manual;
mod nccl;
mod nvshmem;
mod parts;
mod patrol;
mod pause;
mod releases;
mod report;
mod restarts;
mod retest;
mod runs;
mod simulated;
mod site;
mod stand_in;
mod stopping;
#[path = "../support/mod.rs"]
mod support;
mod systemd;
mod versions;
mod workers;

use std::collections::BTreeSet;

use serde_json::Value;
use support::{Cell, Exit, Fleet, Process, Signal, cells, eventually, is_alive};

const SUBMIT: &str = "submit --bench tcp.latency --format json";
const WATCH: &str = "watch --format json";
/// So long that no agent is given up while a test has it frozen.
const PATIENT: &str = "--lost-after 10m";

/// A fleet of two in which `a`'s worker waits for `b`, which is frozen.
struct Stalled {
    a: Process,
    b: Process,
    worker: u32,
    submit: Process,
    fleet: Fleet,
}

impl Stalled {
    fn new(submit_flags: &str) -> Self {
        let fleet = Fleet::serving(PATIENT);
        let [a, b] = fleet.agents(["a", "b"]);
        b.signal(Signal::STOP);
        let mut submit = fleet.client_command(&format!("{SUBMIT} {submit_flags}"));
        let submit = Process::start(&mut submit);
        let worker = eventually("a worker", || a.workers().pop());
        Self {
            a,
            b,
            worker,
            submit,
            fleet,
        }
    }
}

/// Requires that `benchmark` was measured in both directions between all of so many nodes.
#[track_caller]
fn assert_full_matrix(run: &Value, benchmark: &str, nodes: usize) {
    let cells = cells(run, benchmark);
    assert!(cells.iter().all(|cell| cell.is_measured()), "{cells:#?}");
    let pairs: BTreeSet<_> = cells.iter().map(|cell| cell.pair()).collect();
    assert!(pairs.iter().all(|(from, to)| from != to), "{pairs:?}");
    assert_eq!(pairs.len(), nodes * (nodes - 1), "{pairs:?}");
}

/// The run's JSON. Its status says that it is incomplete, with or without findings.
#[track_caller]
fn incomplete(exit: &Exit) -> Value {
    assert!(matches!(exit.code, Some(1 | 3)), "{exit:#?}");
    exit.json()
}

/// The cells that touch `node`, once all others among three nodes or more are seen to be measured.
#[track_caller]
fn cells_of(node: &str, run: &Value) -> Vec<Cell> {
    let (touched, rest): (Vec<_>, Vec<_>) = cells(run, "tcp")
        .into_iter()
        .partition(|cell| cell.touches(node));
    assert!(
        !rest.is_empty() && rest.iter().all(Cell::is_measured),
        "{rest:#?}"
    );
    assert!(!touched.is_empty());
    touched
}

fn wait_for_death(id: u32) {
    eventually("a process to go", || (!is_alive(id)).then_some(()));
}
