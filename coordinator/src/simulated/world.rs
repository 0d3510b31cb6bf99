//! A scan's world. Every member connects to every other, so a fault between any two fails it.

use fleetmark_agent::modelled::Script;
use fleetmark_proto::v1::{Cause, Start, World};
use fleetmark_results::Place;

use super::{Fleet, Turn};

impl Fleet {
    pub(super) fn world_script(&self, start: &Start, world: &World, places: &[Place]) -> Script {
        let rank = start.seat.unwrap_or_default().rank;
        let own = places[rank as usize];
        for &other in places
            .iter()
            .filter(|&&it| it != own && !self.faults.is_empty())
        {
            if let Some(script) = self.failure(&self.flows(start, &[own, other]).1, own) {
                return script;
            }
        }
        let mut cells = Vec::with_capacity(world.partners.len() * start.cells.len() / 2);
        let mut medium = None;
        for (round, &partner) in (0..).zip(&world.partners).filter(|it| *it.1 != rank) {
            let Some(&other) = places.get(partner as usize) else {
                continue;
            };
            let (flows, faults) = self.flows(start, &[own, other]);
            if *medium.get_or_insert(flows[0].medium) != flows[0].medium {
                return Script::Ends(Cause::Skipped, "the simulated paths differ".into());
            }
            let turn = Turn {
                round,
                lower: rank.min(partner),
                rank: (partner < rank).into(),
            };
            cells.extend(self.measure_flow(start, turn, flows[0], &faults));
        }
        Script::Measures(self.job_time(places), cells)
    }
}
