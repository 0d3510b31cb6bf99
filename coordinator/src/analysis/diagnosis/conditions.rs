//! What cells say beside their values: who was absent, and how each GPU was doing.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fleetmark_proto::v1::{GpuConditions, PcieLink, Status};
use fleetmark_results::{Cell, Place, Site, words};

use super::events::Events;
use crate::scheduling::engine::ALL_AGENTS_LOST;

const MAX_THROTTLE_REASONS: usize = 8;
/// A metric, and the words before and after its value.
const BURN_IN_READINGS: [(&str, &str, &str); 5] = [
    ("max_temperature_c", "reached", " C"),
    ("mean_power_w", "drew", " W on average"),
    ("fall_percent", "slowed down by", "%"),
    ("power_capped_s", "was at its power limit for", " s"),
    ("throttled_s", "throttled for", " s"),
];

pub struct Absence {
    pub benchmark: String,
    pub reason: String,
    /// Those that were lost. A group only goes without it.
    pub cells: u64,
    /// No agent at all was in touch when this one was given up.
    pub was_with_all: bool,
}

#[derive(Default)]
struct Health {
    throttled: BTreeSet<String>,
    /// The best that it reached under load.
    pcie: Option<PcieLink>,
    ecc_uncorrected: u64,
    /// What it read during a burn-in, in words.
    burn_in: Option<String>,
}

#[derive(Default)]
pub struct Conditions {
    /// Of a node, or of a GPU that its agent no longer has.
    pub absences: BTreeMap<Place, Absence>,
    health: BTreeMap<Place, Health>,
    /// The device that carried a GPU's data to other nodes.
    pub nics: HashMap<Place, String>,
    pub events: Events,
}

impl Conditions {
    pub fn add(&mut self, site: &Site, benchmark: &str, cell: &Cell) {
        let (measurement, group) = (&cell.measurement, cell.group.as_deref());
        let left_out = group.iter().flat_map(|it| &it.left_out);
        let lost = left_out.filter(|it| it.status == Status::Lost);
        let mut lost = Vec::from_iter(lost.map(|it| (&it.members[..], &it.reason)));
        let ends = [cell.trip.0, cell.trip.1];
        if lost.is_empty() && measurement.status() == Status::Lost {
            lost.push((group.map_or(&ends, |it| &it.members), &measurement.reason));
        }
        for (places, reason) in lost.into_iter().filter(|_| cell.retest == 0) {
            self.add_absence(site, benchmark, places, reason, measurement.status());
        }
        let last = group.map(|it| (it.last(), &measurement.to));
        for (place, end) in last.into_iter().chain([(cell.trip.0, &measurement.from)]) {
            if let Some(end) = end.as_ref().filter(|it| !it.nic.is_empty()) {
                (self.nics.entry(place)).or_insert_with(|| words::excerpt(&end.nic, 40));
            }
        }
        for (place, conditions) in cell.conditions() {
            self.add_conditions(site.gpu_at(place).unwrap_or(place), conditions);
        }
    }

    pub fn add_burn_in(&mut self, cell: &Cell) {
        let read = |(metric, before, after): &(&str, &str, &str)| {
            let value = cell
                .measurement
                .metrics
                .get(*metric)
                .filter(|&&it| it > 0.0)?;
            Some(format!("{before} {}{after}", words::figure(*value, 3)))
        };
        self.health.entry(cell.trip.0).or_default().burn_in =
            words::listed(BURN_IN_READINGS.iter().filter_map(read));
    }

    /// A sentence on how a GPU did in the burn-in, for a finding that the burn-in has made.
    pub fn burn_in(&self, site: &Site, gpu: Place) -> Option<String> {
        let readings = self.health.get(&gpu)?.burn_in.as_ref()?;
        Some(format!(
            " During the burn-in, GPU {} {readings}.",
            site.name(gpu)
        ))
    }

    /// A lost cell's reason names the node first, or else the GPU that has gone.
    fn add_absence(
        &mut self,
        site: &Site,
        benchmark: &str,
        places: &[Place],
        reason: &str,
        cell: Status,
    ) {
        let first = reason.split([' ', ':']).next();
        let mut nodes = places.iter().map(|end| end.whole());
        let node = nodes.find(|it| first == Some(&site.nodes[it.node()].name));
        let is_named = |end: &Place| reason.contains(&format!("GPU {}:", site.name(*end)));
        if let Some(place) = node.or_else(|| {
            places
                .iter()
                .filter_map(|&it| site.gpu_at(it))
                .find(is_named)
        }) {
            let absence = self.absences.entry(place).or_insert_with(|| Absence {
                benchmark: benchmark.to_owned(),
                reason: reason.to_owned(),
                cells: 0,
                was_with_all: reason.ends_with(ALL_AGENTS_LOST),
            });
            absence.cells += u64::from(cell == Status::Lost);
        }
    }

    pub fn add_conditions(&mut self, place: Place, conditions: &GpuConditions) {
        let health = self.health.entry(place).or_default();
        let room = MAX_THROTTLE_REASONS.saturating_sub(health.throttled.len());
        let reasons = conditions.throttle_reasons.iter().take(room);
        (health.throttled).extend(reasons.map(|reason| words::excerpt(reason, 40)));
        let links = health.pcie.into_iter().chain(conditions.pcie);
        health.pcie = links.max_by_key(|link| (link.width, link.generation));
        health.ecc_uncorrected = (health.ecc_uncorrected).max(conditions.ecc_uncorrected());
    }

    /// The best that a GPU's link reached while it was measured.
    pub fn loaded_pcie(&self, place: Place) -> Option<PcieLink> {
        self.health.get(&place)?.pcie
    }

    /// An idle GPU lowers its generation, so the inventory's is the one that it could reach.
    fn pcie(&self, site: &Site, place: Place) -> Option<(u32, u32)> {
        let loaded = self.loaded_pcie(place);
        let idle = site.nodes[place.node()].gpus().get(place.gpu()?)?.pcie;
        (loaded.map(|link| (link.generation, link.width)))
            .or(idle.map(|link| (link.max_generation, link.width)))
    }

    /// Sentences on what else was odd about a GPU. With `always_pcie`, also on a link that was not.
    pub fn remarks(&self, site: &Site, place: Place, always_pcie: bool) -> Vec<String> {
        const PEERS: usize = 64;
        if place.is_nic() || site.build(place).0.is_empty() {
            return Vec::new();
        }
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
                "The PCIe link of {name} is {own}, and comparable GPUs have {usual}."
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
            remarks.push(format!(
                "GPU {name} throttled its clocks ({}).",
                unusual.join(", ")
            ));
        }
        if health.ecc_uncorrected > 0 {
            let errors = words::counted(health.ecc_uncorrected, "uncorrected ECC error");
            remarks.push(format!("GPU {name} has had {errors}."));
        }
        remarks
    }
}
