//! Setting aside an endpoint that fails with everyone, so that it does not cost a time-out for
//! each of its partners.

use std::collections::{HashMap, HashSet};

use fleetmark_results::Place;

use super::job::JobId;

/// How many partners an endpoint must fail with.
const FAILED_PARTNERS: usize = 3;

#[derive(Default)]
pub struct Quarantine {
    /// For each endpoint, the partners that it has failed with since it last measured something.
    failed_with: HashMap<Place, Vec<Place>>,
    proven: HashSet<Place>,
}

impl Quarantine {
    pub fn succeeded(&mut self, members: &[Place]) {
        for &place in members {
            self.failed_with.remove(&place);
            self.proven.insert(place);
        }
    }

    pub fn failed(&mut self, job: JobId) {
        self.failed_with.entry(job.0).or_default().push(job.1);
        self.failed_with.entry(job.1).or_default().push(job.0);
    }

    /// The partners that speak against an endpoint, if there are enough to set it aside. One that
    /// fails with others too does not count, unless nothing works at all: otherwise a healthy node
    /// would be set aside for meeting a dead rack.
    pub fn failed_partners(&self, place: Place) -> Option<Vec<Place>> {
        let partners = self.failed_with.get(&place)?;
        let counts = |partner: &Place| {
            let failures = self.failed_with.get(partner).map_or(&[][..], Vec::as_slice);
            self.proven.is_empty()
                || self.proven.contains(partner) && failures.iter().all(|&other| other == place)
        };
        let failed_partners: Vec<_> = partners
            .iter()
            .copied()
            .filter(counts)
            .take(FAILED_PARTNERS)
            .collect();
        (failed_partners.len() == FAILED_PARTNERS).then_some(failed_partners)
    }
}
