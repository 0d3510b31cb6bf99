//! What the cells of one spec came to.

use std::collections::BTreeSet;

use crate::v1::{Better, Endpoint, Status};

use super::Cell;
use crate::view::{heatmap::is_worse, spread::Spread, words};

/// A local benchmark on more endpoints than this is shown as a spread.
pub const MAX_SIDE_BY_SIDE: usize = 16;
const WORST_KEPT: usize = 3;
const PATHS_KEPT: usize = 6;

#[derive(Default)]
pub struct Row {
    pub values: Spread,
    pub ended: u64,
    /// The worst first, each with the name of its endpoint or pair.
    pub worst: Vec<(f32, String)>,
    /// The cells that have no `to`, as long as they are few.
    pub locals: Vec<(Endpoint, Status, Option<f32>)>,
    paths: BTreeSet<String>,
    shared: u64,
}

impl Row {
    pub fn add(&mut self, better: Better, cell: &Cell) {
        let measurement = &cell.measurement;
        self.ended += 1;
        if cell.to.is_none() && self.locals.len() <= MAX_SIDE_BY_SIDE {
            let local = (cell.from.clone(), measurement.status(), measurement.value);
            self.locals.push(local);
        }
        let Some(value) = measurement.value else {
            return;
        };
        self.values.add(value);
        self.shared += u64::from(cell.shared);
        let path = &measurement.path;
        if !path.is_empty() && self.paths.len() < PATHS_KEPT && !self.paths.contains(path) {
            self.paths.insert(path.clone());
        }
        let rank = (self.worst).partition_point(|known| !is_worse(better, value, known.0));
        if rank < WORST_KEPT {
            let name = words::ends(&cell.from, "->", cell.to.as_ref());
            self.worst.insert(rank, (value, name));
            self.worst.truncate(WORST_KEPT);
        }
    }

    pub fn is_measured(&self) -> bool {
        !self.worst.is_empty()
    }

    /// The ways that the data took.
    pub fn paths(&self) -> String {
        let paths = self.paths.iter().map(|path| words::excerpt(path, 24));
        paths.collect::<Vec<_>>().join(", ")
    }

    /// How many of the values come from a GPU that several agents share, in a word.
    pub fn shared(&self) -> String {
        match self.shared {
            0 => "",
            shared if shared == self.values.count() => "yes",
            _ => "some",
        }
        .into()
    }
}
