//! The cells of one directed pair, in 12 bytes.

use fleetmark_proto::v1::{Failure, Measurement};

use crate::{Place, Trip, pair};

/// All of a matrix's specs on one trip.
#[derive(Clone, Copy)]
pub struct Reading {
    pub from: Place,
    pub to: Place,
    /// In thousandths.
    cost: i16,
    /// An index into the matrix's paths.
    pub path: u8,
    /// Two flags, and below them the number of failed cells.
    marks: u8,
}

impl Reading {
    const NO_COST: i16 = i16::MIN;
    const CORRUPT: u8 = 0x80;
    const UNASKED_PATH: u8 = 0x40;
    const FAILURES: u8 = 0x3f;

    pub(super) fn new((from, to): Trip) -> Self {
        Self {
            from,
            to,
            cost: Self::NO_COST,
            path: 0,
            marks: 0,
        }
    }

    pub fn set_cost(&mut self, cost: f32) {
        self.cost = (1000.0 * cost.clamp(-32.0, 32.0)).round() as i16;
    }

    pub(super) fn mark_unasked_path(&mut self) {
        self.marks |= Self::UNASKED_PATH;
    }

    pub(super) fn add_failure(&mut self, failed: &Measurement) {
        if failed.failure() == Failure::WrongValue {
            self.marks |= Self::CORRUPT;
        } else if self.failures() < Self::FAILURES {
            self.marks += 1;
        }
    }

    /// Brings together the readings of each pair of nodes, and within those of each pair.
    pub(super) fn order(&self) -> impl Ord + use<> {
        (self.nodes(), pair(self.trip()), self.from, self.cost)
    }

    pub fn trip(&self) -> Trip {
        (self.from, self.to)
    }

    /// The mean logarithm of how bad its values are, so that 0.1 more is about 10% worse.
    pub fn cost(&self) -> Option<f32> {
        (self.cost != Self::NO_COST).then(|| f32::from(self.cost) / 1000.0)
    }

    pub fn failures(&self) -> u8 {
        self.marks & Self::FAILURES
    }

    pub fn is_corrupt(&self) -> bool {
        self.marks & Self::CORRUPT != 0
    }

    pub fn took_unasked_path(&self) -> bool {
        self.marks & Self::UNASKED_PATH != 0
    }

    pub fn is_inside_node(&self) -> bool {
        self.from.node() == self.to.node()
    }

    pub fn nodes(&self) -> (usize, usize) {
        let (low, high) = pair(self.trip());
        (low.node(), high.node())
    }
}
