//! What the groups of one shape came to, at one size.

use std::sync::Arc;

use fleetmark_proto::v1::{Better, Failure, Status};
use fleetmark_results::{Cell, Group};

use crate::summary::row::Names;

/// The metrics that a collective has beside its value, which is the bus bandwidth.
pub const COLLECTIVE_METRICS: [&str; 2] = ["time_us", "algorithm_bandwidth_gb_s"];

pub struct Row {
    pub spec: usize,
    /// Each measured group's value and metrics.
    pub figures: Vec<(f32, [Option<f32>; 2])>,
    pub ended: u64,
    pub wrong: u64,
    /// The group with the worst value, or else the first, and how it ended.
    pub worst: (Arc<Group>, Option<f32>, Status),
    pub paths: Names,
    pub algorithms: Names,
    pub shared: bool,
}

impl Row {
    pub fn new(cell: &Cell, group: &Arc<Group>) -> Self {
        Self {
            spec: cell.spec,
            figures: Vec::new(),
            ended: 0,
            wrong: 0,
            worst: (group.clone(), None, cell.measurement.status()),
            paths: Names::default(),
            algorithms: Names::default(),
            shared: false,
        }
    }

    pub fn add(&mut self, better: Better, cell: &Cell, group: &Arc<Group>) {
        let ended = &cell.measurement;
        self.ended += 1;
        self.wrong += u64::from(ended.failure() == Failure::WrongValue);
        let Some(value) = ended.value else {
            return;
        };
        let metrics = COLLECTIVE_METRICS.map(|name| ended.metrics.get(name).copied());
        self.figures.push((value, metrics));
        if (self.worst.1).is_none_or(|worst| (value < worst) == (better == Better::Higher)) {
            self.worst = (group.clone(), Some(value), Status::Ok);
        }
        match ended.fell_back {
            true => self.paths.add(&format!("{} (fell back)", ended.path)),
            false => self.paths.add(&ended.path),
        }
        self.algorithms.add(&ended.algorithm);
        self.shared |= cell.shared;
    }

    pub fn has_result(&self) -> bool {
        !self.figures.is_empty() || self.wrong > 0
    }

    /// Once sorted. It is one group's, so that its figures agree. Of two, it is the worse.
    pub fn median(&self, better: Better) -> Option<(f32, [Option<f32>; 2])> {
        let last = self.figures.len().checked_sub(1)?;
        Some(self.figures[(last + usize::from(better != Better::Higher)) / 2])
    }
}
