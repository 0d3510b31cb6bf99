//! The real programs across network namespaces, which needs root, iproute2 and nftables:
//!
//!     cargo test --workspace --test namespaces -- --ignored
//!
//! Each test makes its own namespaces, and none of them has a route to the outside.
#![cfg(target_os = "linux")]

mod addresses;
mod cluster;
mod disk;
mod links;
mod namespace;
mod outages;
mod ports;
mod slurm;
#[path = "../support/mod.rs"]
mod support;
mod verdicts;

use std::collections::BTreeSet;

use cluster::{Cluster, Node};
use support::{Cell, Exit, cells};

/// The TCP cells of a run in which all were measured.
#[track_caller]
fn complete(exit: Exit) -> Vec<Cell> {
    let cells = cells(&exit.with_code(0).json(), "tcp");
    assert!(!cells.is_empty(), "no cells");
    assert!(cells.iter().all(Cell::is_measured), "{cells:#?}");
    cells
}

/// The TCP cells that a run could not measure, all of them `unreachable`, and how many it did.
#[track_caller]
fn unreachable(exit: &Exit) -> (Vec<Cell>, usize) {
    assert!(matches!(exit.code, Some(1 | 3)), "{exit:#?}");
    let cells = cells(&exit.json(), "tcp").into_iter();
    let (measured, missing): (Vec<_>, Vec<_>) = cells.partition(Cell::is_measured);
    for cell in &missing {
        let outcome = (&*cell.status, cell.failure.as_deref());
        assert_eq!(outcome, ("failed", Some("unreachable")), "{cell:#?}");
    }
    (missing, measured.len())
}

fn pairs(cells: &[Cell]) -> BTreeSet<(&str, &str)> {
    cells.iter().map(Cell::pair).collect()
}

/// Requires that both ends of every cell used `nic`, at their node's `address`.
#[track_caller]
fn assert_carried_by<const N: usize>(
    cluster: &Cluster<N>,
    cells: &[Cell],
    nic: &str,
    address: impl Fn(&Node) -> String,
) {
    for cell in cells {
        let (from, to) = cell.pair();
        let end = |name| (Some(nic.into()), Some(address(cluster.node(name))));
        assert_eq!(
            (cell.from_nic.clone(), cell.from_address.clone()),
            end(from)
        );
        assert_eq!((cell.to_nic.clone(), cell.to_address.clone()), end(to));
        assert_eq!(cell.path.as_deref(), Some("tcp"));
    }
}
