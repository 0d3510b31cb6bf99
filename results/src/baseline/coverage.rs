//! How many of a fleet's pairs a run has measured.

use serde::Serialize;

use crate::{Site, matrix::Matrix};

/// A pair counts once a cell of it has a value or has failed, in either direction and on any rail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct PairCoverage {
    /// The pairs of nodes that were measured.
    pub between: u64,
    /// The pairs of nodes that the fleet has.
    pub possible: u64,
    /// The nodes in which pairs of GPUs were measured.
    pub inside: u64,
}

impl PairCoverage {
    /// The most that any one of these has. They must be sorted.
    pub(super) fn of<'a>(site: &Site, matrices: impl IntoIterator<Item = &'a Matrix>) -> Self {
        let nodes = site.nodes.len() as u64;
        let mut most = Self {
            possible: nodes * nodes.saturating_sub(1) / 2,
            ..Self::default()
        };
        for matrix in matrices.into_iter().filter(|it| !it.is_local) {
            let (mut between, mut inside) = (0, 0);
            for readings in matrix.readings.chunk_by(|a, b| a.nodes() == b.nodes()) {
                match readings[0].is_inside_node() {
                    true => inside += u64::from(!readings[0].from.is_nic()),
                    false => between += 1,
                }
            }
            most.between = most.between.max(between);
            most.inside = most.inside.max(inside);
        }
        most
    }
}
