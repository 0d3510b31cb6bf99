//! A schedule's jobs as a set, to look up those of another run.

use std::collections::HashSet;

use fleetmark_results::{Batch, Place, trip_code};
use roaring::RoaringTreemap;

use super::Schedule;

#[derive(Default)]
pub struct Jobs {
    /// Local jobs too. Each costs about two bytes.
    pairs: RoaringTreemap,
    groups: HashSet<Vec<Place>>,
}

impl Jobs {
    pub fn has(&self, batch: &Batch) -> bool {
        match &batch.group {
            Some(group) => self.groups.contains(&group.members),
            None => self.pairs.contains(trip_code(batch.places)),
        }
    }
}

impl Schedule {
    pub fn to_jobs(&self) -> Jobs {
        let mut jobs = Jobs::default();
        for (index, &place) in self.places.iter().enumerate() {
            for turn in self.turns(index).filter(|turn| turn.partner >= index) {
                if !self.is_of_groups {
                    jobs.pairs
                        .insert(trip_code((place, self.places[turn.partner])));
                    continue;
                }
                let members = self.members(index, turn);
                if members[0] == index {
                    jobs.groups
                        .insert(members.iter().map(|&it| self.places[it]).collect());
                }
            }
        }
        jobs
    }
}
