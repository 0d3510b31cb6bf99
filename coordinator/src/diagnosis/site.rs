//! What the layout says of the fleet's parts: their names, hosts, rails and switches.

use std::collections::HashMap;

use fleetmark_proto::v1::{Layout, Node};

use crate::schedule::{self, Place};

pub struct Site {
    pub nodes: Vec<Node>,
    /// Each node, followed by its GPUs.
    pub places: Vec<Place>,
    /// By node: its index in `places`.
    first: Vec<usize>,
    rails: Vec<usize>,
    /// By node. Agents on one host have the same.
    hosts: Vec<usize>,
    agents_on_host: Vec<usize>,
}

impl Site {
    pub fn new(layout: &Layout) -> Self {
        let nodes = layout.nodes.clone();
        let (mut places, mut first, mut hosts) = (Vec::new(), Vec::new(), Vec::new());
        let mut agents_on_host = vec![0; nodes.len()];
        let mut boots = HashMap::new();
        for (index, node) in nodes.iter().enumerate() {
            first.push(places.len());
            places.push(Place::new(index, None));
            let gpus = 0..node.gpus().len().min(schedule::MAX_GPUS);
            places.extend(gpus.map(|gpu| Place::new(index, Some(gpu))));
            let boot = node.inventory.as_ref().map(|known| &known.boot_id);
            let boot = boot.filter(|boot| !boot.is_empty());
            let host = boot.map_or(index, |boot| *boots.entry(boot).or_insert(index));
            agents_on_host[host] += 1;
            hosts.push(host);
        }
        Self {
            rails: schedule::rails::of_places(&nodes, &places),
            nodes,
            places,
            first,
            hosts,
            agents_on_host,
        }
    }

    pub fn has(&self, place: Place) -> bool {
        place.node() < self.nodes.len() && self.places.get(self.index(place)) == Some(&place)
    }

    pub fn index(&self, place: Place) -> usize {
        self.first[place.node()] + place.gpu().map_or(0, |gpu| gpu + 1)
    }

    pub fn rail(&self, place: Place) -> usize {
        self.rails[self.index(place)]
    }

    pub fn gpus(&self, node: usize) -> usize {
        self.nodes[node].gpus().len()
    }

    pub fn name(&self, place: Place) -> String {
        place.endpoint(&self.nodes[place.node()].name).to_string()
    }

    pub fn same_host(&self, a: Place, b: Place) -> bool {
        self.hosts[a.node()] == self.hosts[b.node()]
    }

    pub fn shares_host(&self, node: usize) -> bool {
        self.agents_on_host[self.hosts[node]] > 1
    }

    /// Whether most agents compete with others for a host's cores.
    pub fn is_crowded(&self) -> bool {
        let sharing = (0..self.nodes.len()).filter(|&node| self.shares_host(node));
        2 * sharing.count() > self.nodes.len()
    }

    /// What must be the same for two endpoints to be compared. MIG slices of one model differ in
    /// their memory.
    pub fn build(&self, place: Place) -> (&str, u64) {
        let node = &self.nodes[place.node()];
        match place.gpu().map(|gpu| &node.gpus()[gpu]) {
            Some(gpu) if gpu.mig => (&gpu.model, 1 + (gpu.memory_bytes >> 30)),
            Some(gpu) => (&gpu.model, 0),
            None => (node.inventory.as_ref().map_or("", |it| &it.cpu_model), 0),
        }
    }
}
