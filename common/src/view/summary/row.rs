//! What the cells of one spec came to.

use std::collections::{BTreeMap, BTreeSet};

use crate::v1::{Better, Endpoint, Status};

use super::Cell;
use crate::view::{heatmap::is_worse, spread::Spread, words};

/// A local benchmark on more endpoints than this is shown as a spread.
pub const MAX_SIDE_BY_SIDE: usize = 16;
const WORST_KEPT: usize = 3;
const METRICS_KEPT: usize = 12;
const NAMES_KEPT: usize = 6;

#[derive(Default)]
pub struct Row {
    pub values: Spread,
    pub ended: u64,
    /// The worst first, each with the name of its endpoint or pair.
    pub worst: Vec<(f32, String)>,
    /// The cells that have no `to`, as long as they are few.
    pub locals: Vec<(Endpoint, Status, Option<f32>)>,
    pub metrics: BTreeMap<String, Spread>,
    paths: Names,
    timers: Names,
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
        self.paths.add(&measurement.path);
        self.timers.add(&measurement.timer);
        for (name, &figure) in &measurement.metrics {
            if self.metrics.len() < METRICS_KEPT || self.metrics.contains_key(name) {
                self.metrics.entry(name.clone()).or_default().add(figure);
            }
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
        self.paths.list()
    }

    pub fn timers(&self) -> String {
        self.timers.list()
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

/// The first few different ones.
#[derive(Default)]
struct Names(BTreeSet<String>);

impl Names {
    fn add(&mut self, name: &str) {
        if !name.is_empty() && self.0.len() < NAMES_KEPT && !self.0.contains(name) {
            self.0.insert(name.to_owned());
        }
    }

    fn list(&self) -> String {
        let names = self.0.iter().map(|name| words::excerpt(name, 24));
        names.collect::<Vec<_>>().join(", ")
    }
}
