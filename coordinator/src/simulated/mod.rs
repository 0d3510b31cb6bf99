//! A made-up fleet: its nodes, its fabric, and the faults planted in it.

mod fault;
mod figures;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, ensure};
use fleetmark_agent::modelled::{self, Model, Script};
use fleetmark_proto::v1::{
    Benchmark, Cause, Failure, Gpu, Hello, Inventory, Measured, Measurement, Nic, Offer, PcieLink,
    Start,
};
use serde::Deserialize;

use self::fault::{Fault, FaultText, Kind, Part, Trip};
use crate::schedule::Place;

const MAX_NODES: usize = 16_384;
const MAX_GPUS: usize = 16;
const MAX_FAULTS: usize = 10_000;

/// How the nodes are wired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fabric {
    /// One switch.
    Flat,
    /// A leaf switch for each group of nodes, under a spine.
    TwoTier,
    /// A leaf switch for each GPU position in each group of nodes.
    #[default]
    Rail,
}

/// A fleet file.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Description {
    nodes: usize,
    gpus: usize,
    fabric: Fabric,
    nodes_per_switch: usize,
    /// Whether agents say which switch they are under.
    topology: bool,
    noise: f64,
    spikes: f64,
    job_ms: u32,
    /// The share by which a job may be shorter or longer.
    job_spread: f64,
    seed: u64,
    fault: Vec<FaultText>,
}

impl Default for Description {
    fn default() -> Self {
        Self {
            nodes: 16,
            gpus: 4,
            fabric: Fabric::default(),
            nodes_per_switch: 16,
            topology: true,
            noise: 0.01,
            spikes: 0.0,
            job_ms: 0,
            job_spread: 0.0,
            seed: 0,
            fault: Vec::new(),
        }
    }
}

pub struct Fleet {
    description: Description,
    names: Vec<String>,
    numbers: HashMap<String, usize>,
    faults: Vec<Fault>,
    catalogue: Vec<Benchmark>,
}

impl Fleet {
    /// A healthy fleet.
    pub fn of_size(nodes: usize) -> anyhow::Result<Self> {
        Self::new(Description {
            nodes,
            ..Description::default()
        })
    }

    /// Reads a fleet file's text.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        ensure!(!text.trim().is_empty(), "it is empty");
        // Every key, word and name is in lower case.
        Self::new(toml::from_str(&text.to_ascii_lowercase())?)
    }

    fn new(description: Description) -> anyhow::Result<Self> {
        let Description {
            nodes,
            gpus,
            noise,
            spikes,
            ..
        } = description;
        ensure!(
            (1..=MAX_NODES).contains(&nodes),
            "a simulated fleet has 1 to {MAX_NODES} nodes"
        );
        ensure!(
            gpus <= MAX_GPUS,
            "a simulated node has at most {MAX_GPUS} GPUs"
        );
        ensure!(
            description.nodes_per_switch > 0,
            "nodes_per_switch must be at least 1"
        );
        ensure!(
            (0.0..=0.5).contains(&noise),
            "noise is a share from 0 to 0.5, such as 0.02 for 2%"
        );
        ensure!(
            (0.0..=1.0).contains(&spikes),
            "spikes is a share of cells from 0 to 1"
        );
        ensure!(
            (0.0..=1.0).contains(&description.job_spread),
            "job_spread is a share from 0 to 1"
        );
        ensure!(
            description.fault.len() <= MAX_FAULTS,
            "a fleet has at most {MAX_FAULTS} faults"
        );
        let width = (nodes - 1).to_string().len();
        let names: Vec<String> = (0..nodes)
            .map(|node| format!("sim{node:0width$}"))
            .collect();
        let mut fleet = Self {
            numbers: names.iter().cloned().zip(0..).collect(),
            names,
            description,
            faults: Vec::new(),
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
        Ok(fleet)
    }

    /// Every node, dead ones too.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The group of nodes that share a leaf switch, or a set of rail switches.
    fn leaf(&self, node: usize) -> usize {
        match self.description.fabric {
            Fabric::Flat => 0,
            Fabric::TwoTier | Fabric::Rail => node / self.description.nodes_per_switch,
        }
    }

    fn is_dead(&self, part: Part) -> bool {
        self.faults
            .iter()
            .any(|fault| fault.kind == Kind::Dead && fault.part == part)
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
                Offer {
                    benchmark: Some(benchmark.clone()),
                    unavailable: if lacks_gpu {
                        "this simulated node has no GPU"
                    } else {
                        ""
                    }
                    .into(),
                }
            };
            let topology = (
                "topology".to_owned(),
                format!("spine.leaf{}", self.leaf(node)),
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
                seats: Vec::new(),
                checks: Vec::new(),
                simulated: true,
                pause_reason: String::new(),
            }
        })
    }

    fn inventory(&self, node: usize) -> Inventory {
        let name = &self.names[node];
        let gpu = |gpu: usize| Gpu {
            uuid: format!("GPU-{name}-{gpu}"),
            pci_address: format!("0000:{:02x}:00.0", 0x10 + 8 * gpu),
            model: "Simulated GPU".into(),
            memory_bytes: 80 << 30,
            numa_node: Some(0),
            mig: false,
            pcie: Some(PcieLink {
                generation: 5,
                max_generation: 5,
                width: 16,
                max_width: 16,
            }),
        };
        let nic = |gpu: usize| Nic {
            name: nic_name(gpu),
            rdma: true,
            up: !self.is_dead(Part::Nic(Place::new(node, Some(gpu)))),
            gigabits_per_second: Some(400.0),
            ..Nic::default()
        };
        let positions = 0..self.description.gpus;
        let is_there = |&gpu: &usize| !self.is_dead(Part::Gpu(Place::new(node, Some(gpu))));
        Inventory {
            hostname: name.clone(),
            boot_id: name.clone(),
            cpu_model: "Simulated CPU".into(),
            cpus: 64,
            numa_nodes: 1,
            memory_bytes: 1 << 40,
            gpus: positions.clone().filter(is_there).map(gpu).collect(),
            nics: positions.map(nic).collect(),
            versions: [("driver".to_owned(), "simulated".to_owned())].into(),
        }
    }

    /// By rank. A GPU keeps its position here even if the node has lost another.
    fn places(&self, start: &Start, gpu_uuids: &[String]) -> Option<Vec<Place>> {
        let place = |(name, uuid): (&String, &String)| {
            let position = uuid.rsplit_once('-').and_then(|(_, gpu)| gpu.parse().ok());
            Some(Place::new(*self.numbers.get(name)?, position))
        };
        start.nodes.iter().zip(gpu_uuids).map(place).collect()
    }

    fn measure(&self, start: &Start, places: &[Place], faults: &[&Fault]) -> Vec<Measured> {
        let seat = start.seat.unwrap_or_default();
        let trip = Trip::of(places, seat.rank as usize);
        let hits = || faults.iter().filter(|fault| fault.hits(trip, self));
        let slowdown = hits()
            .filter(|fault| fault.kind == Kind::Slow)
            .map(|fault| fault.factor)
            .product();
        let is_corrupt = hits().any(|fault| fault.kind == Kind::Corrupting);
        let falls_back = hits().any(|fault| fault.kind == Kind::Fallback);
        let own = start
            .cells
            .iter()
            .filter(|cell| cell.from_rank == seat.rank);
        own.filter_map(|cell| {
            let spec = cell.spec.as_ref()?;
            let benchmark = self
                .catalogue
                .iter()
                .find(|known| known.name == spec.benchmark)?;
            let mut rng = figures::rng([self.description.seed, seat.attempt, cell.id.into()]);
            let measurement = match is_corrupt {
                true => {
                    Measurement::failed(Failure::WrongValue, "the simulated data arrived changed")
                }
                false => {
                    let route = figures::route(self, trip, spec, falls_back);
                    figures::measure(
                        self,
                        benchmark,
                        spec,
                        trip,
                        route.slowed(slowdown),
                        &mut rng,
                    )
                }
            };
            Some(Measured {
                cell: cell.id,
                measurement: Some(measurement),
            })
        })
        .collect()
    }
}

impl Model for Fleet {
    fn script(&self, start: &Start, gpu_uuids: &[String]) -> Script {
        let rank = start.seat.unwrap_or_default().rank as usize;
        let Some(places) = self
            .places(start, gpu_uuids)
            .filter(|places| rank < places.len())
        else {
            return Script::Ends(
                Cause::Skipped,
                "a simulated node has only simulated partners".into(),
            );
        };
        let in_the_way = |fault: &&Fault| {
            (start.grouped || !fault.under_load)
                && (0..places.len()).any(|rank| fault.hits(Trip::of(&places, rank), self))
        };
        let faults: Vec<&Fault> = self.faults.iter().filter(in_the_way).collect();
        for fault in &faults {
            match fault.kind {
                Kind::Slow | Kind::Corrupting | Kind::Fallback => {}
                Kind::Hanging => return Script::Hangs,
                Kind::Dead => {
                    return Script::Ends(
                        Cause::Unreachable,
                        "no simulated address answered".into(),
                    );
                }
                Kind::Crashing if fault.is_felt_at(places[rank], self) => {
                    return Script::Ends(Cause::Exited, "the simulated worker crashed".into());
                }
                Kind::Crashing => {
                    return Script::Ends(Cause::PartnerGone, "the partner went away".into());
                }
            }
        }
        let [first, last] = [0, places.len() - 1].map(|rank| places[rank].code().into());
        let chance = figures::rng([self.description.seed, first, last]).f64();
        let stretch = 1.0 + self.description.job_spread * (2.0 * chance - 1.0);
        let takes = Duration::from_millis(self.description.job_ms.into()).mul_f64(stretch);
        Script::Measures(takes, self.measure(start, &places, &faults))
    }
}

fn nic_name(gpu: usize) -> String {
    format!("sim_{gpu}:1")
}
