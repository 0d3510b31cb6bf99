//! What the layout says of the fleet's parts: their names, hosts and rails.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::{Context, Result};
use fleetmark_proto::v1::{self, CellResult, Endpoint, Layout, LimitReach, Node};

use crate::{
    Cell, Group, LeftOut, MAX_GPUS, Path, Place, Reach, Trip, cell::stays_in_machine, outcome,
    rails, words,
};

pub struct Site {
    pub nodes: Vec<Node>,
    /// Each node, followed by its GPUs and, if the run measures them, its RDMA ports. Of a table's
    /// GPUs, only those that it has a row for.
    pub places: Vec<Place>,
    /// By node: its index in `places`.
    first: Vec<usize>,
    /// How many GPUs a table's nodes are taken to have.
    presumed_gpus: usize,
    rails: Vec<usize>,
    rail_count: usize,
    /// By node. Agents on one host have the same.
    hosts: Vec<usize>,
    agents_on_host: Vec<usize>,
    /// Nodes by name.
    numbers: HashMap<String, usize>,
    /// How many the layout has.
    specs: usize,
}

impl Site {
    pub fn new(layout: &Layout) -> Self {
        let (mut places, on_nics) = (Vec::new(), layout.benchmarks.iter().any(|it| it.on_nic));
        for (index, node) in layout.nodes.iter().enumerate() {
            places.push(Place::new(index, None));
            let gpus = 0..node.gpus().len().min(MAX_GPUS);
            places.extend(gpus.map(|gpu| Place::new(index, Some(gpu))));
            let ports = (0..node.rdma_ports().len().min(MAX_GPUS)).filter(|_| on_nics);
            places.extend(ports.map(|port| Place::of_nic(index, port)));
        }
        let rails = rails::of_places(&layout.nodes, &places);
        Self::with(layout, places, rails, 0)
    }

    /// For a table of results, whose nodes have no inventory. A GPU's number is its rail. The table
    /// need not have every GPU of every node, so none is taken for missing.
    pub fn of_table(layout: &Layout, ends: impl IntoIterator<Item = Place>) -> Self {
        let mut places =
            BTreeSet::from_iter((0..layout.nodes.len()).map(|it| Place::new(it, None)));
        places.extend(ends);
        let rails = places.iter().map(|it| it.gpu().unwrap_or(0)).collect();
        let last = places.iter().filter_map(|place| place.gpu()).max();
        Self::with(
            layout,
            Vec::from_iter(places),
            rails,
            last.map_or(0, |it| it + 1),
        )
    }

    fn with(layout: &Layout, places: Vec<Place>, rails: Vec<usize>, presumed_gpus: usize) -> Self {
        let nodes = layout.nodes.clone();
        let (mut first, mut hosts) = (Vec::new(), Vec::new());
        let mut agents_on_host = vec![0; nodes.len()];
        let mut boots = HashMap::new();
        for (index, node) in nodes.iter().enumerate() {
            first.push(places.partition_point(|place| place.node() < index));
            let boot = node.inventory.as_ref().map(|known| &known.boot_id);
            let boot = boot.filter(|boot| !boot.is_empty());
            let host = boot.map_or(index, |boot| *boots.entry(boot).or_insert(index));
            agents_on_host[host] += 1;
            hosts.push(host);
        }
        Self {
            rail_count: rails.iter().max().map_or(1, |last| last + 1),
            rails,
            numbers: nodes
                .iter()
                .map(|node| node.name.clone())
                .zip(0..)
                .collect(),
            specs: layout.specs.len(),
            nodes,
            places,
            first,
            presumed_gpus,
            hosts,
            agents_on_host,
        }
    }

    pub fn node(&self, name: &str) -> Option<usize> {
        self.numbers.get(name).copied()
    }

    pub fn place(&self, endpoint: &Endpoint) -> Option<Place> {
        let gpu = endpoint.gpu.map(|gpu| gpu as usize);
        let node = self.node(&endpoint.node)?;
        if !endpoint.nic.is_empty() {
            let mut ports = self.nodes[node].rdma_ports().iter().take(MAX_GPUS);
            return Some(Place::of_nic(
                node,
                ports.position(|it| it.name == endpoint.nic)?,
            ));
        }
        (gpu < Some(MAX_GPUS)).then(|| Place::new(node, gpu))
    }

    pub fn endpoint(&self, place: Place) -> Endpoint {
        let node = &self.nodes[place.node()];
        place.endpoint(&node.name, node.rdma_ports())
    }

    /// The GPU that it is, or that it serves.
    pub fn gpu_at(&self, place: Place) -> Option<Place> {
        let node = &self.nodes[place.node()];
        let served = || Some(place.port(node.rdma_ports())?.gpu? as usize);
        let gpu = place.gpu().or_else(served).filter(|&it| it < MAX_GPUS)?;
        Some(Place::new(place.node(), Some(gpu)))
    }

    /// The RDMA port that it is, or the only one that serves it.
    pub fn port_at(&self, place: Place) -> Option<&str> {
        let ports = self.nodes[place.node()].rdma_ports();
        let mut serving =
            (ports.iter()).filter(|it| it.gpu.is_some_and(|gpu| place.gpu() == Some(gpu as usize)));
        let only = serving.next().filter(|_| serving.next().is_none());
        Some(&place.port(ports).or(only)?.name)
    }

    /// Where findings put it. A GPU's only NIC goes by that GPU, whichever benchmark has found it.
    pub fn subject(&self, place: Place) -> Place {
        (self
            .gpu_at(place)
            .filter(|&gpu| self.port_at(gpu).is_some()))
        .unwrap_or(place)
    }

    /// As on the wire, where a cell with one endpoint has no `to`.
    pub fn endpoints(&self, (from, to): Trip) -> (Endpoint, Option<Endpoint>) {
        (self.endpoint(from), (from != to).then(|| self.endpoint(to)))
    }

    /// A result from the wire, with a consistent outcome.
    pub fn cell(&self, result: CellResult) -> Result<Cell> {
        const UNKNOWN: &str = "a result names an endpoint or a benchmark that its run lacks";
        let ends = [
            &result.from,
            if result.to.is_some() {
                &result.to
            } else {
                &result.from
            },
        ];
        let [from, to] = ends.map(|end| self.place(end.as_ref()?));
        let trip = from.zip(to).filter(|_| (result.spec as usize) < self.specs);
        let group = (!result.members.is_empty()).then(|| self.group(&result).context(UNKNOWN));
        Ok(Cell {
            spec: result.spec as usize,
            trip: trip.context(UNKNOWN)?,
            group: group.transpose()?.map(Arc::new),
            measurement: outcome::normalise(result.measurement),
            shared: result.shared,
            retest: result.retest,
        })
    }

    /// The reverse of [`cell`](Self::cell).
    pub fn result(&self, cell: Cell) -> CellResult {
        cell.into_result(|place| self.endpoint(place))
    }

    fn group(&self, result: &CellResult) -> Option<Group> {
        let places = |ends: &[Endpoint]| -> Option<Vec<Place>> {
            ends.iter().map(|end| self.place(end)).collect()
        };
        let left_out = |some: &v1::LeftOut| {
            Some(LeftOut {
                members: places(&some.members)?,
                status: some.status(),
                reason: some.reason.clone(),
            })
        };
        Some(Group {
            members: places(&result.members)?,
            left_out: result
                .left_out
                .iter()
                .map(left_out)
                .collect::<Option<_>>()?,
        })
    }

    pub fn path(&self, cell: &Cell) -> Path {
        let (name, from) = (&cell.measurement.path, cell.trip.0);
        let is_host = cell.reach() == Reach::Local && from.gpu().is_none();
        Path {
            name: name.clone(),
            atomics_by: cell.measurement.atomics_by.clone(),
            is_contended: cell.shared
                || stays_in_machine(name)
                || is_host && self.shares_host(from.node()),
            world: cell.world(),
        }
    }

    /// Whether its data stays in a node, stays under a leaf, or crosses the spine. Where the
    /// topology has a leaf for each rail, two rails meet at the spine.
    pub fn limit_reach(&self, cell: &Cell) -> LimitReach {
        let (from, to) = cell.trip;
        let leaf = &self.nodes[from.node()].topology;
        let is_under_it = |node: usize| !leaf.is_empty() && self.nodes[node].topology == *leaf;
        let is_across_rails =
            self.nodes[from.node()].leaves.len() > 1 && self.rail(from) != self.rail(to);
        match cell.leaves_machine() {
            false => LimitReach::Node,
            true if cell.nodes().all(is_under_it) && !is_across_rails => LimitReach::Leaf,
            true => LimitReach::Spine,
        }
    }

    /// Whether the inventory has it. A plan may name a GPU of a node that has never been seen.
    pub fn has(&self, place: Place) -> bool {
        place.node() < self.nodes.len() && self.places[self.index(place)] == place
    }

    /// In `places`. A GPU that the site lacks has its node's.
    pub fn index(&self, place: Place) -> usize {
        let first = self.first[place.node()];
        let unless_gaps = first + place.gpu().map_or(0, |gpu| gpu + 1);
        match self.places.get(unless_gaps) == Some(&place) {
            true => unless_gaps,
            false => self.places.binary_search(&place).unwrap_or(first),
        }
    }

    /// A node, and then its GPUs and ports.
    pub fn places_of(&self, node: usize) -> &[Place] {
        let end = self.first.get(node + 1).copied();
        &self.places[self.first[node]..end.unwrap_or(self.places.len())]
    }

    pub fn rail(&self, place: Place) -> usize {
        match self.has(place) {
            true => self.rails[self.index(place)],
            false => place.position().unwrap_or(0),
        }
    }

    /// At least one.
    pub fn rail_count(&self) -> usize {
        self.rail_count
    }

    pub fn gpus(&self, node: usize) -> usize {
        self.nodes[node].gpus().len().max(self.presumed_gpus)
    }

    /// How many rails a node is on. Those of a node with no GPU are its RDMA ports.
    pub fn width(&self, node: usize) -> usize {
        match self.gpus(node) {
            0 => self.nodes[node].rdma_ports().len(),
            gpus => gpus,
        }
    }

    pub fn name(&self, place: Place) -> String {
        self.endpoint(place).to_string()
    }

    /// A cell's endpoint, pair or group, for a reader.
    pub fn name_of(&self, cell: &Cell) -> String {
        match &cell.group {
            Some(group) => self.group_name(&group.members),
            None => self.trip_name(cell.trip),
        }
    }

    /// Such as "n1:0 -> n2:0", or one name.
    pub fn trip_name(&self, (from, to): Trip) -> String {
        words::clean(&match from == to {
            true => self.name(from),
            false => format!("{} -> {}", self.name(from), self.name(to)),
        })
    }

    /// Such as "16 GPUs of n[1-2]".
    pub fn group_name(&self, members: &[Place]) -> String {
        words::members(&Vec::from_iter(members.iter().map(|&it| self.endpoint(it))))
    }

    /// Whether its agent has ever connected. If not, its name may be a mistake.
    pub fn was_seen(&self, node: usize) -> bool {
        let node = &self.nodes[node];
        !node.absent
            || node
                .inventory
                .as_ref()
                .is_some_and(|it| !it.hostname.is_empty())
    }

    pub fn same_host(&self, a: Place, b: Place) -> bool {
        self.hosts[a.node()] == self.hosts[b.node()]
    }

    fn shares_host(&self, node: usize) -> bool {
        self.agents_on_host[self.hosts[node]] > 1
    }

    /// Whether most agents compete with others for a host's cores.
    pub fn is_crowded(&self) -> bool {
        let sharing = (0..self.nodes.len()).filter(|&node| self.shares_host(node));
        2 * sharing.count() > self.nodes.len()
    }

    /// What must be the same for two endpoints to be compared. MIG slices of one model differ in
    /// their memory. A NIC is taken to be as old as its GPU or its host.
    pub fn build(&self, place: Place) -> (&str, u64) {
        let node = &self.nodes[place.node()];
        match self
            .gpu_at(place)
            .and_then(|gpu| node.gpus().get(gpu.gpu()?))
        {
            Some(gpu) if gpu.mig => (&gpu.model, 1 + (gpu.memory_bytes >> 30)),
            Some(gpu) => (&gpu.model, 0),
            None => (node.inventory.as_ref().map_or("", |it| &it.cpu_model), 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_with_high_gpu_numbers_has_only_its_own_places() {
        let layout = Layout {
            nodes: vec![Node::default(); 3],
            ..Layout::default()
        };
        let ends =
            [(2, 254), (0, 7), (0, 0), (0, 7)].map(|(node, gpu)| Place::new(node, Some(gpu)));
        let site = Site::of_table(&layout, ends);
        assert_eq!(site.places.len(), 6);
        assert_eq!(ends.map(|end| site.index(end)), [5, 2, 1, 2]);
        assert_eq!(ends.map(|end| site.rail(end)), [254, 7, 0, 7]);
        assert_eq!((site.gpus(1), site.rail_count()), (255, 255));
        assert!(ends.iter().all(|&end| site.has(end)) && !site.has(Place::new(0, Some(1))));
    }
}
