//! All that a report keeps of one spec.

use std::collections::BTreeMap;

use fleetmark_proto::v1::CellResult;

use super::{
    budget::Share,
    details::{Details, Merit},
    fleet::{Concern, Fleet, Reach, Spot},
    plane::{self, Part, Plane},
};
use crate::view::{outcome, spread::Spread};

pub struct Sheet {
    pub share: Share,
    pub ended: u64,
    pub faults: u64,
    pub spreads: BTreeMap<Reach, Spread>,
    pub planes: BTreeMap<Part, Plane>,
    pub details: Details,
}

impl Sheet {
    pub fn new(share: Share) -> Self {
        Self {
            share,
            ended: 0,
            faults: 0,
            spreads: BTreeMap::new(),
            planes: BTreeMap::new(),
            details: Details::new(share.detail_bytes),
        }
    }

    pub fn add(&mut self, fleet: &Fleet, spot: Spot, result: &CellResult) {
        let Some(ended) = &result.measurement else {
            return;
        };
        self.ended += 1;
        self.faults += u64::from(outcome::is_fault(ended.status()));
        if let Some(value) = ended.value {
            self.spreads.entry(spot.reach).or_default().add(value);
        }
        let badness = plane::badness(self.share.better, ended);
        let (part, column) = self.place(spot, fleet.rail_count);
        let new = || Plane::new(part, fleet.nodes.len(), fleet.rail_count, self.share.block);
        let plane = self.planes.entry(part).or_insert_with(new);
        plane.add(spot.from.node, column, badness);
        let merit = match ended.value {
            _ if spot.concern == Concern::NamedLink => Merit::OnNamedLink,
            Some(_) => Merit::Worst(spot.reach),
            None => Merit::Unmeasured,
        };
        self.details.add(merit, badness, result);
    }

    fn place(
        &self,
        Spot {
            from, to, reach, ..
        }: Spot,
        rails: usize,
    ) -> (Part, usize) {
        let Some(to) = to else {
            return from
                .rail
                .map_or((Part::Hosts, 0), |rail| (Part::Gpus, rail));
        };
        match (reach, from.rail) {
            (Reach::Inside, rail) => {
                let pair = rail.unwrap_or(0) * rails + to.rail.unwrap_or(0);
                (Part::Inside, pair)
            }
            (Reach::CrossRail, _) => (Part::CrossRail, to.node),
            (_, None) => (Part::Nodes, to.node),
            (_, Some(rail)) if self.share.by_rail => (Part::Rail(rail), to.node),
            (_, Some(_)) => (Part::AllRails, to.node),
        }
    }
}
