//! Setting aside an endpoint that fails with everyone, so that it does not cost a time-out for
//! each of its partners.

use std::collections::{HashMap, HashSet};

use super::job::JobId;
use crate::schedule::Place;

const STRIKES: usize = 3;

#[derive(Default)]
pub struct Strikes {
    /// For each endpoint, the partners that it has failed with since it last measured something.
    failed_with: HashMap<Place, Vec<Place>>,
    proven: HashSet<Place>,
}

impl Strikes {
    pub fn succeeded(&mut self, job: JobId) {
        for place in job.places() {
            self.failed_with.remove(&place);
            self.proven.insert(place);
        }
    }

    pub fn failed(&mut self, job: JobId) {
        if job.is_pairing() {
            self.failed_with.entry(job.0).or_default().push(job.1);
            self.failed_with.entry(job.1).or_default().push(job.0);
        }
    }

    /// The partners that speak against an endpoint, if there are enough to set it aside. One that
    /// fails with others too is no witness, unless nothing works at all: otherwise a healthy node
    /// would be set aside for meeting a dead rack.
    pub fn witnesses(&self, place: Place) -> Option<Vec<Place>> {
        let partners = self.failed_with.get(&place)?;
        let is_witness = |partner: &Place| {
            let failures = self.failed_with.get(partner).map_or(&[][..], Vec::as_slice);
            self.proven.is_empty()
                || self.proven.contains(partner) && failures.iter().all(|&other| other == place)
        };
        let witnesses: Vec<_> = partners
            .iter()
            .copied()
            .filter(is_witness)
            .take(STRIKES)
            .collect();
        (witnesses.len() == STRIKES).then_some(witnesses)
    }
}
