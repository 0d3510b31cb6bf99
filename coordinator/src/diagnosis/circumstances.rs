//! What cells say beside their values: who was absent, and how each GPU was doing.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_common::view::words;
use fleetmark_proto::v1::{GpuConditions, Measurement, PcieLink, Status};

use super::{sheet::Trip, site::Site};
use crate::schedule::Place;

const MAX_THROTTLE_REASONS: usize = 8;

pub struct Absence {
    pub benchmark: String,
    pub reason: String,
    pub cells: u64,
}

#[derive(Default)]
struct Health {
    throttled: BTreeSet<String>,
    /// The best that it reached under load.
    pcie: Option<PcieLink>,
    ecc_uncorrected: u64,
}

#[derive(Default)]
pub struct Circumstances {
    /// Of a node, or of a GPU that its agent no longer has.
    pub absences: BTreeMap<Place, Absence>,
    /// GPUs whose workers had no CPU on their socket.
    pub misplaced: BTreeSet<Place>,
    health: BTreeMap<Place, Health>,
}

impl Circumstances {
    pub fn add(&mut self, site: &Site, benchmark: &str, trip: Trip, measurement: &Measurement) {
        if measurement.status() == Status::Lost {
            self.add_absence(site, benchmark, trip, &measurement.reason);
        }
        for (place, end) in [(trip.0, &measurement.from), (trip.1, &measurement.to)] {
            if let Some(conditions) = end.as_ref().and_then(|end| end.gpu.as_ref()) {
                self.add_conditions(place, conditions);
            }
        }
    }

    /// A lost cell's reason names the node first, or else the GPU that has gone.
    fn add_absence(&mut self, site: &Site, benchmark: &str, (a, b): Trip, reason: &str) {
        let first = reason.split([' ', ':']).next();
        let nodes = [a, b].map(|end| Place::new(end.node(), None));
        let node = (nodes.into_iter()).find(|it| first == Some(&site.nodes[it.node()].name));
        let is_named = |end: &Place| reason.contains(&format!("GPU {}:", site.name(*end)));
        if let Some(place) = node.or_else(|| [a, b].into_iter().find(is_named)) {
            let absence = self.absences.entry(place).or_insert_with(|| Absence {
                benchmark: benchmark.to_owned(),
                reason: reason.to_owned(),
                cells: 0,
            });
            absence.cells += 1;
        }
    }

    fn add_conditions(&mut self, place: Place, conditions: &GpuConditions) {
        let sockets = &conditions.cpu_numa_nodes;
        if !sockets.is_empty() && (conditions.numa_node).is_some_and(|it| !sockets.contains(&it)) {
            self.misplaced.insert(place);
        }
        let health = self.health.entry(place).or_default();
        let room = MAX_THROTTLE_REASONS.saturating_sub(health.throttled.len());
        let reasons = conditions.throttle_reasons.iter().take(room);
        (health.throttled).extend(reasons.map(|reason| words::excerpt(reason, 40)));
        let links = health.pcie.into_iter().chain(conditions.pcie);
        health.pcie = links.max_by_key(|link| (link.width, link.generation));
        health.ecc_uncorrected = (health.ecc_uncorrected).max(conditions.ecc_uncorrected());
    }

    /// An idle GPU lowers its generation, so the inventory's is the one that it could reach.
    fn pcie(&self, site: &Site, place: Place) -> Option<(u32, u32)> {
        let loaded = self.health.get(&place).and_then(|health| health.pcie);
        let idle = site.nodes[place.node()].gpus()[place.gpu()?].pcie;
        (loaded.map(|link| (link.generation, link.width)))
            .or(idle.map(|link| (link.max_generation, link.width)))
    }

    /// Sentences on what else was odd about a GPU. With `always_pcie`, also on a link that was not.
    pub fn remarks(&self, site: &Site, place: Place, always_pcie: bool) -> Vec<String> {
        const PEERS: usize = 64;
        let is_peer = |other: &&Place| {
            **other != place && other.gpu().is_some() && site.build(**other) == site.build(place)
        };
        let peers: Vec<Place> =
            Vec::from_iter(site.places.iter().filter(is_peer).take(PEERS).copied());
        let mut links: Vec<_> = peers.iter().filter_map(|&it| self.pcie(site, it)).collect();
        links.sort_unstable();
        let (name, mut remarks) = (site.name(place), Vec::new());
        if let (Some(own), Some(&usual)) = (self.pcie(site, place), links.get(links.len() / 2))
            && (always_pcie || own != usual)
        {
            let [own, usual] = [own, usual].map(|(gen_, width)| format!("Gen{gen_} x{width}"));
            remarks.push(format!(
                "The PCIe link of {name} is {own}, and its peers' {usual}."
            ));
        }
        let Some(health) = self.health.get(&place) else {
            return remarks;
        };
        let is_unusual = |reason: &&String| {
            let alike = peers.iter().filter_map(|peer| self.health.get(peer));
            2 * alike.filter(|it| it.throttled.contains(*reason)).count() <= peers.len()
        };
        let unusual = Vec::from_iter(health.throttled.iter().filter(is_unusual).cloned());
        if !unusual.is_empty() {
            remarks.push(format!("{name} throttled ({}).", unusual.join(", ")));
        }
        if health.ecc_uncorrected > 0 {
            let errors = words::counted(health.ecc_uncorrected, "uncorrected ECC error");
            remarks.push(format!("{name} has had {errors}."));
        }
        remarks
    }
}
