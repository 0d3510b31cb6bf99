//! What the cells of one spec and reach came to.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_proto::v1::{Better, Status};
use fleetmark_results::{
    Cell, Place, Reach, Trip,
    peak::{Peak, Share},
    spread::Spread,
    words,
};

/// A local benchmark on more endpoints than this is shown as a spread.
pub const MAX_SIDE_BY_SIDE: usize = 16;
const WORST_KEPT: usize = 3;
const METRICS_KEPT: usize = 12;
const NAMES_KEPT: usize = 6;

#[derive(Default)]
pub struct Row {
    pub values: Spread,
    pub ended: u64,
    /// The worst first.
    pub worst: Vec<(f32, Trip)>,
    /// The cells that have one endpoint, as long as they are few.
    pub locals: Vec<(Place, Status, Option<f32>)>,
    pub metrics: BTreeMap<String, Spread>,
    /// The values as shares of their hardware's peak, and the first few of those peaks.
    pub shares: Spread,
    pub peaks: BTreeSet<Peak>,
    paths: Names,
    largest_world: u32,
    timers: Names,
    shared: u64,
}

impl Row {
    pub fn add(&mut self, better: Better, cell: &Cell, share: Option<Share>) {
        let measurement = &cell.measurement;
        self.ended += 1;
        if cell.reach() == Reach::Local && self.locals.len() <= MAX_SIDE_BY_SIDE {
            let local = (cell.trip.0, measurement.status(), measurement.value);
            self.locals.push(local);
        }
        let Some(value) = measurement.value else {
            return;
        };
        self.values.add(value);
        if let Some(share) = share {
            self.shares.add(share.fraction);
            if self.peaks.len() < NAMES_KEPT {
                self.peaks.insert(share.peak);
            }
        }
        self.shared += u64::from(cell.shared);
        match measurement.atomics_by.as_str() {
            "nic" => self
                .paths
                .add(&format!("{} (done by the NIC)", measurement.path)),
            "target-cpu" => {
                (self.paths).add(&format!("{} (done by the target's CPU)", measurement.path))
            }
            _ => self.paths.add(&measurement.path),
        }
        self.largest_world = self.largest_world.max(measurement.world_size);
        self.timers.add(&measurement.timer);
        for (name, &figure) in &measurement.metrics {
            if self.metrics.len() < METRICS_KEPT || self.metrics.contains_key(name) {
                self.metrics.entry(name.clone()).or_default().add(figure);
            }
        }
        let rank = self.worst.partition_point(|known| match better {
            Better::Higher => known.0 <= value,
            _ => known.0 >= value,
        });
        if rank < WORST_KEPT {
            self.worst.insert(rank, (value, cell.trip));
            self.worst.truncate(WORST_KEPT);
        }
    }

    pub fn is_measured(&self) -> bool {
        !self.worst.is_empty()
    }

    /// The ways that the data took.
    pub fn paths(&self) -> String {
        match self.largest_world {
            0 => self.paths.list(),
            size => format!("{}, in worlds of up to {size}", self.paths.list()),
        }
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
pub struct Names(BTreeSet<String>);

impl Names {
    pub fn add(&mut self, name: &str) {
        if !name.is_empty() && self.0.len() < NAMES_KEPT && !self.0.contains(name) {
            self.0.insert(name.to_owned());
        }
    }

    pub fn list(&self) -> String {
        let names = self.0.iter().map(|name| words::excerpt(name, 48));
        names.collect::<Vec<_>>().join(", ")
    }
}
