//! From a run's cells to the smallest set of causes that explains them.

use fleetmark_proto::v1::{Layout, Verdict};

use crate::{engine::Review, store::Batch};

/// What is known of one run. It is pure: batches go in, and retests or a verdict come out.
pub struct Diagnosis;

impl Diagnosis {
    pub fn new(_layout: &Layout) -> Self {
        Self
    }

    /// `layout` has every stage so far, retests too.
    pub fn add(&mut self, _layout: &Layout, _batch: &Batch) {}

    /// Its answer follows from the layout and the batches alone, so that a coordinator that has
    /// restarted in mid-retest goes on from there.
    pub fn review(&self, _layout: &Layout, _may_retest: bool) -> Review {
        Review::Verdict(Verdict::default())
    }
}
