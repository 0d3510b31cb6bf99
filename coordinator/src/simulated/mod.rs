//! A made-up fleet: its nodes, its fabric, and the faults planted in it.

mod description;
mod fault;
mod figures;
mod flow;
mod group;
mod inventory;
#[cfg(test)]
mod tests;
mod world;

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, ensure};
use fastrand::Rng;
use fleetmark_agent::modelled::{self, Model, Script};
use fleetmark_proto::{
    CELL_IDS_A_ROUND,
    v1::{
        Benchmark, Cause, Failure, HardwareEvent, Hello, Measured, Measurement, Offer, Spec, Start,
    },
};
use fleetmark_results::Place;

use self::{
    description::Description,
    fault::{Fault, Kind, Part},
    figures::Route,
    flow::Flow,
    inventory::{nic_name, position},
};

#[derive(Clone)]
pub struct Fleet {
    description: Description,
    names: Vec<String>,
    numbers: HashMap<String, usize>,
    /// By node.
    leaves: Vec<usize>,
    faults: Vec<Fault>,
    replaced: Vec<Part>,
    catalogue: Vec<Benchmark>,
}

/// One of a seat's pairings. Only a world has more than one.
#[derive(Clone, Copy, Default)]
struct Turn {
    round: u32,
    /// The pairing's lower rank in the world.
    lower: u32,
    /// The seat's rank in the pairing.
    rank: u32,
}

impl Turn {
    fn only(start: &Start) -> Self {
        Self {
            rank: start.seat.unwrap_or_default().rank,
            ..Self::default()
        }
    }
}

impl Fleet {
    /// A healthy fleet.
    pub fn of_size(nodes: usize) -> anyhow::Result<Self> {
        Self::new(Description::of_size(nodes))
    }

    /// Reads a fleet file's text.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        ensure!(!text.trim().is_empty(), "it is empty");
        // Every key, word and name is in lower case.
        Self::new(toml::from_str(&text.to_ascii_lowercase())?)
    }

    fn new(description: Description) -> anyhow::Result<Self> {
        description.check()?;
        let nodes = description.nodes;
        let width = (nodes - 1).to_string().len();
        let names: Vec<String> = (0..nodes)
            .map(|node| format!("sim{node:0width$}"))
            .collect();
        let mut fleet = Self {
            numbers: names.iter().cloned().zip(0..).collect(),
            names,
            leaves: description.leaves(),
            description,
            faults: Vec::new(),
            replaced: Vec::new(),
            catalogue: modelled::catalogue(),
        };
        for (text, number) in std::mem::take(&mut fleet.description.fault)
            .into_iter()
            .zip(1..)
        {
            let fault = text
                .resolve(&fleet)
                .with_context(|| format!("fault {number}"))?;
            fleet.faults.push(fault);
        }
        let replaced = fleet.description.replaced.iter();
        let replaced = replaced.map(|text| fleet.replaced_part(text).context("replaced"));
        fleet.replaced = replaced.collect::<anyhow::Result<_>>()?;
        Ok(fleet)
    }

    /// Has its nodes offer these, in place of only what every agent has.
    pub fn offer(&mut self, catalogue: Vec<Benchmark>) {
        self.catalogue = catalogue;
    }

    /// Every node, dead ones too.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    fn is_dead(&self, part: Part) -> bool {
        self.faults.iter().any(|fault| {
            fault.kind == Kind::Dead && fault.part == part && fault.direction.is_none()
        })
    }

    /// How each node that is not dead introduces itself.
    pub fn hellos(&self) -> impl Iterator<Item = Hello> {
        let alive = (0..self.names.len()).filter(|&node| !self.is_dead(Part::Node(node)));
        alive.map(|node| {
            let inventory = self.inventory(node);
            let offer = |benchmark: &Benchmark| {
                let lacks_gpu = inventory.gpus.is_empty()
                    && benchmark.on_gpu
                    && benchmark.without_gpu.is_none();
                let unavailable = match lacks_gpu {
                    true => "this simulated node has no GPU",
                    _ if benchmark.on_nic && inventory.rdma_ports.is_empty() => {
                        "this simulated node has no RDMA port"
                    }
                    false => "",
                };
                Offer {
                    between_hosts: None,
                    benchmark: Some(benchmark.clone()),
                    unavailable: unavailable.into(),
                }
            };
            let topology = (
                "topology".to_owned(),
                format!("spine.leaf{}", self.leaves[node]),
            );
            Hello {
                name: self.names[node].clone(),
                instance: 1,
                version: env!("CARGO_PKG_VERSION").into(),
                offers: self.catalogue.iter().map(offer).collect(),
                inventory: Some(inventory),
                labels: self
                    .description
                    .topology
                    .then_some(topology)
                    .into_iter()
                    .collect(),
                simulated: true,
                ..Hello::default()
            }
        })
    }

    /// By rank. A GPU keeps its position here even if the node has lost another, and a NIC has its GPU's.
    fn places(&self, start: &Start, devices: &[String]) -> Option<Vec<Place>> {
        let place = |(name, device): (&String, &String)| {
            Some(Place::new(*self.numbers.get(name)?, position(device)))
        };
        start.nodes.iter().zip(devices).map(place).collect()
    }

    fn active_faults<'a>(&'a self, start: &Start) -> impl Iterator<Item = &'a Fault> + use<'a> {
        let is_under_load = start.grouped;
        let name = start
            .cells
            .first()
            .and_then(|it| it.spec.as_ref())
            .map(|it| &it.benchmark);
        let is_hot = is_under_load
            && self
                .catalogue
                .iter()
                .any(|it| it.is_burn_in && Some(&it.name) == name);
        (self.faults.iter()).filter(move |fault| {
            (is_under_load || !fault.under_load) && (is_hot || fault.kind != Kind::Overheating)
        })
    }

    /// The flow of the cells that each rank measures, and the faults that any of them meets.
    fn flows(&self, start: &Start, places: &[Place]) -> (Vec<Flow>, Vec<&Fault>) {
        let active = || self.active_faults(start);
        let is_off_nvlink = active().any(|fault| {
            fault.kind == Kind::OffNvlink && places.iter().any(|&end| fault.is_felt_at(end, self))
        });
        let flow = |(&from, &to)| match start.nic.is_empty() {
            true => Flow::new(self, (from, to), is_off_nvlink),
            false => Flow::of_rdma(self, (from, to), !start.gpu_uuid.is_empty()),
        };
        let flows = Vec::from_iter(places.iter().zip(places.iter().rev()).map(flow));
        let is_met = |fault: &&Fault| flows.iter().any(|&flow| fault.hits(flow, self));
        let faults = active().filter(is_met).collect();
        (flows, faults)
    }

    fn measure_flow(
        &self,
        start: &Start,
        turn: Turn,
        flow: Flow,
        faults: &[&Fault],
    ) -> Vec<Measured> {
        let seat = start.seat.unwrap_or_default();
        let hits = |kind: Kind| {
            (faults.iter()).filter(move |fault| fault.kind == kind && fault.hits(flow, self))
        };
        let slow = faults
            .iter()
            .filter(|it| it.kind.is_slow() && it.hits(flow, self));
        let factors = slow.map(|fault| fault.factor);
        let route = Route {
            flow,
            cost: flow.cost(self, seat.attempt, factors),
            world_size: start.nodes.len(),
            falls_back: hits(Kind::Fallback).next().is_some() && !flow.is_rdma,
            overheats: hits(Kind::Overheating).next().is_some(),
        };
        let is_corrupt = hits(Kind::Corrupting).next().is_some();
        let figure =
            |benchmark: &_, spec: &_, worse| figures::measure(self, benchmark, spec, &route, worse);
        self.measure(start, turn, is_corrupt, figure)
    }

    /// What the worker at `place` does in place of measuring, if one of the faults stops it.
    fn failure(&self, faults: &[&Fault], place: Place) -> Option<Script> {
        faults.iter().find_map(|fault| {
            Some(match fault.kind {
                Kind::Hanging => Script::Hangs,
                Kind::Dead => {
                    Script::Ends(Cause::Unreachable, "no simulated address answered".into())
                }
                Kind::Crashing if fault.is_felt_at(place, self) => crash(),
                Kind::Crashing => Script::Ends(Cause::PartnerGone, "the partner went away".into()),
                _ => return None,
            })
        })
    }

    fn job_time(&self, places: &[Place]) -> Duration {
        let [first, last] = [0, places.len() - 1].map(|rank| places[rank].code().into());
        let chance = rng(&[self.description.seed, first, last]).f64();
        let stretch = 1.0 + self.description.job_spread * (2.0 * chance - 1.0);
        Duration::from_millis(self.description.job_ms.into()).mul_f64(stretch)
    }

    /// The seat's own cells. `figure` is told how many times worse chance makes one.
    fn measure(
        &self,
        start: &Start,
        turn: Turn,
        is_corrupt: bool,
        figure: impl Fn(&Benchmark, &Spec, f64) -> Measurement,
    ) -> Vec<Measured> {
        let seat = start.seat.unwrap_or_default();
        let own = start
            .cells
            .iter()
            .filter(|cell| cell.from_rank == turn.rank);
        own.filter_map(|cell| {
            let spec = cell.spec.as_ref()?;
            let benchmark = self
                .catalogue
                .iter()
                .find(|known| known.name == spec.benchmark)?;
            let id = turn.round * CELL_IDS_A_ROUND + cell.id;
            let pair = u64::from(turn.lower) << 32;
            let mut rng = rng(&[self.description.seed, seat.attempt, pair | u64::from(id)]);
            let measurement = match is_corrupt {
                true => {
                    Measurement::failed(Failure::WrongValue, "the simulated data arrived changed")
                }
                false => figure(
                    benchmark,
                    spec,
                    figures::chance(&self.description, &mut rng),
                ),
            };
            Some(Measured {
                unsupported: false,
                cell: id,
                measurement: Some(measurement),
            })
        })
        .collect()
    }
}

impl Model for Fleet {
    fn events(&self, start: &Start) -> Vec<HardwareEvent> {
        let rank = start.seat.unwrap_or_default().rank as usize;
        let of_gpu = || Some(self.place_of_uuid(&start.gpu_uuid)?.node());
        let node = (start.nodes.get(rank)).map_or_else(of_gpu, |it| self.numbers.get(it).copied());
        let event = |fault: &Fault| {
            let device = match fault.kind {
                Kind::Xid | Kind::Overheating => &start.gpu_uuid,
                Kind::Lossy | Kind::Flapping => &start.nic,
                _ => return None,
            };
            let place = Place::new(node?, position(device));
            fault.is_felt_at(place, self).then(|| match fault.kind {
                Kind::Xid => modelled::xid(fault.xid),
                Kind::Overheating => modelled::gpu_counter("thermal_slowdown_s", 48),
                Kind::Lossy => modelled::port_counter("packet_seq_err", 50),
                _ => modelled::port_counter("link_downed", 1),
            })
        };
        self.active_faults(start).filter_map(event).collect()
    }

    fn script(&self, start: &Start, devices: &[String]) -> Script {
        if let Some(group) = &start.group {
            return self.group_script(start, group);
        }
        let rank = start.seat.unwrap_or_default().rank as usize;
        let Some(places) = self
            .places(start, devices)
            .filter(|places| rank < places.len())
        else {
            return with_a_real_node();
        };
        if let Some(world) = &start.world {
            return self.world_script(start, world, &places);
        }
        let (flows, faults) = self.flows(start, &places);
        self.failure(&faults, places[rank]).unwrap_or_else(|| {
            let cells = self.measure_flow(start, Turn::only(start), flows[rank], &faults);
            Script::Measures(self.job_time(&places), cells)
        })
    }
}

fn crash() -> Script {
    Script::Ends(Cause::Exited, "the simulated worker crashed".into())
}

fn with_a_real_node() -> Script {
    Script::Ends(
        Cause::Skipped,
        "a simulated node has only simulated partners".into(),
    )
}

/// The same numbers for the same words, and unrelated ones for others.
fn rng(words: &[u64]) -> Rng {
    let mix = |seed: u64, word: &u64| {
        Rng::with_seed(seed ^ word.wrapping_mul(0x9e37_79b9_7f4a_7c15)).u64(..)
    };
    Rng::with_seed(words.iter().fold(0, mix))
}
