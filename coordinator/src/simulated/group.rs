//! A collective, as rings through a group: one inside each node, and one along each rail.

use std::{collections::BTreeSet, time::Duration};

use fleetmark_agent::modelled::Script;
use fleetmark_plan::split_endpoint;
use fleetmark_proto::v1::{Benchmark, Cause, End, Group, Measurement, Spec, Start};
use fleetmark_results::{Place, Trip, specs};

use super::{
    Fleet, Turn,
    fault::{Kind, Part},
    figures,
    flow::{Flow, Medium, Server},
    nic_name,
};

const SOCKETS_WARNING: &str = "the simulated NCCL used sockets, although the node has an RDMA port";
/// An NVSwitch can do the sums itself. On so many GPUs, that raises the bus bandwidth so much.
const SUMS_IN_SWITCH: (usize, f64) = (8, 1.3);

/// What a group's slowest hops allow.
struct Rings {
    members: Vec<Place>,
    /// In GB/s: on one way through the network, and on any other hop.
    narrowest: [f64; 2],
    /// The ways that the node with the fewest has.
    rails: usize,
    round_trip_us: f64,
    has_nvswitch: bool,
    falls_back: bool,
    is_corrupt: bool,
}

impl Fleet {
    /// Each member knows its own faults. Only rank 0 knows the group, and so the network's.
    pub(super) fn group_script(&self, start: &Start, group: &Group) -> Script {
        let (takes, own) = (
            Duration::from_millis(self.description.job_ms.into()),
            self.place_of_uuid(&start.gpu_uuid),
        );
        for fault in self.active_faults(start) {
            let is_own = matches!(fault.part, Part::Node(_) | Part::Gpu(_))
                && own.is_some_and(|own| fault.is_felt_at(own, self));
            match fault.kind {
                Kind::Hanging if is_own => return Script::Hangs,
                Kind::Crashing if is_own => return super::crash(),
                _ => {}
            }
        }
        let members = group.members.iter().map(|name| self.place_of_name(name));
        match members.collect::<Option<Vec<Place>>>() {
            None => super::with_a_real_node(),
            Some(members) if members.is_empty() => Script::Measures(takes, Vec::new()),
            Some(members) => match self.rings(start, members) {
                None => Script::Ends(
                    Cause::Unreachable,
                    "a simulated collective did not end".into(),
                ),
                Some(rings) => {
                    let figure =
                        |benchmark: &_, spec: &_, worse| rings.measure(benchmark, spec, worse);
                    Script::Measures(
                        takes,
                        self.measure(start, Turn::only(start), rings.is_corrupt, figure),
                    )
                }
            },
        }
    }

    /// A GPU's number counts those that are there, and its position all.
    fn place_of_name(&self, name: &str) -> Option<Place> {
        let (node, number) = split_endpoint::<usize>(name);
        let node = *self.numbers.get(node)?;
        let positions = (0..self.description.gpus).map(|gpu| Place::new(node, Some(gpu)));
        (positions.filter(|&gpu| !self.is_dead(Part::Gpu(gpu)))).nth(number.ok()??)
    }

    /// None if a hop carries nothing.
    fn rings(&self, start: &Start, members: Vec<Place>) -> Option<Rings> {
        let nodes = Vec::from_iter(members.chunk_by(|a, b| a.node() == b.node()));
        let inside = nodes.iter().flat_map(|gpus| neighbours(gpus));
        let between =
            neighbours(&nodes).flat_map(|(a, b)| a.iter().copied().zip(b.iter().copied()));
        let trips: Vec<Trip> = inside.chain(between).collect();
        let mut rings = Rings {
            rails: nodes.iter().map(|gpus| gpus.len()).min()?,
            members,
            narrowest: [f64::INFINITY; 2],
            round_trip_us: 0.0,
            has_nvswitch: self.description.server == Server::Nvswitch,
            falls_back: false,
            is_corrupt: false,
        };
        let attempt = start.seat.unwrap_or_default().attempt;
        for (a, b) in trips {
            let (flows, faults) = self.flows(start, &[a, b]);
            for mut flow in flows {
                let mut factors = Vec::new();
                for fault in Vec::from_iter(faults.iter().filter(|it| it.hits(flow, self))) {
                    let is_a_member = matches!(fault.part, Part::Node(_) | Part::Gpu(_));
                    match fault.kind {
                        Kind::Slow | Kind::Lossy | Kind::Overheating => factors.push(fault.factor),
                        Kind::Corrupting => rings.is_corrupt = true,
                        Kind::Fallback if flow.medium.is_switched() => {
                            (flow.medium, rings.falls_back) = (Medium::Tcp, true);
                        }
                        Kind::Fallback | Kind::OffNvlink | Kind::Flapping | Kind::Xid => {}
                        Kind::Hanging | Kind::Crashing if is_a_member => {}
                        Kind::Dead | Kind::Hanging | Kind::Crashing => return None,
                    }
                }
                rings.add(self, flow, attempt, factors)?;
            }
        }
        Some(rings)
    }
}

/// Each with the next, and the last with the first.
fn neighbours<T: Copy>(ring: &[T]) -> impl Iterator<Item = (T, T)> {
    let hops = if ring.len() > 2 {
        ring.len()
    } else {
        ring.len() - 1
    };
    (0..hops).map(|index| (ring[index], ring[(index + 1) % ring.len()]))
}

impl Rings {
    fn add(&mut self, fleet: &Fleet, flow: Flow, attempt: u64, factors: Vec<f64>) -> Option<()> {
        let (near, cost) = (
            flow.near(fleet)?,
            flow.cost(fleet, attempt, factors.into_iter()),
        );
        let narrowest = &mut self.narrowest[usize::from(!flow.medium.is_switched())];
        *narrowest = narrowest.min(near.gigabytes_per_second / cost.narrowing);
        self.round_trip_us = (self.round_trip_us).max(near.round_trip_us * (1.0 + cost.delay));
        Some(())
    }

    fn measure(&self, benchmark: &Benchmark, spec: &Spec, worse: f64) -> Measurement {
        let ranks = self.members.len() as f64;
        let is_all_reduce = benchmark.name == "nccl.all-reduce";
        let bus_factor = match benchmark.name.as_str() {
            _ if is_all_reduce => 2.0 * (ranks - 1.0) / ranks,
            "nccl.broadcast" => 1.0,
            _ => (ranks - 1.0) / ranks,
        };
        let rails = if benchmark.rails_add_up {
            self.rails
        } else {
            1
        };
        let [network, direct] = self.narrowest;
        let is_in_switch = self.has_nvswitch && network.is_infinite();
        let (algorithm, bandwidth) = match SUMS_IN_SWITCH {
            (gpus, gain) if is_all_reduce && is_in_switch && self.members.len() >= gpus => {
                ("NVLS/Simple", direct * gain)
            }
            _ => ("Ring/Simple", direct.min(network * rails as f64)),
        };
        let size = specs::size(benchmark, spec).unwrap_or(1) as f64;
        let time_us =
            worse * (ranks.log2() * self.round_trip_us + size * bus_factor / bandwidth / 1e3);
        let algorithm_bandwidth = size / time_us / 1e3;
        let nic = |member: &Place| member.gpu().filter(|_| network.is_finite()).map(nic_name);
        let end = |member: Option<&Place>| {
            Some(End {
                nic: nic(member?)?,
                ..End::default()
            })
        };
        let path = match network.is_finite() {
            true if self.falls_back => "socket",
            true => "ib",
            false => "direct",
        };
        let metrics = [
            ("time_us", time_us),
            ("algorithm_bandwidth_gb_s", algorithm_bandwidth),
        ];
        Measurement {
            path: path.into(),
            algorithm: algorithm.into(),
            metrics: metrics.map(|(name, it)| (name.into(), it as f32)).into(),
            nics: Vec::from_iter(BTreeSet::from_iter(self.members.iter().filter_map(nic))),
            from: end(self.members.first()),
            to: end(self.members.last()),
            fell_back: self.falls_back,
            warnings: Vec::from_iter(self.falls_back.then(|| SOCKETS_WARNING.into())),
            ..figures::around(algorithm_bandwidth * bus_factor)
        }
    }
}
