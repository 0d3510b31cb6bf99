//! The agents that the coordinator knows, and whether each is in touch.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use fleetmark_proto::v1::{self, AgentState, Benchmark, Hello, Inventory, Node, Seat};

use super::LinkId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AgentId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Linked(LinkId),
    /// Out of touch, and still waited for.
    Away,
    Lost,
    /// It said goodbye, or a run named it and it has never been seen.
    Absent,
}

pub struct Agent {
    pub name: String,
    pub presence: Presence,
    pub heard: Duration,
    pub linked_at: Duration,
    pub instance: Option<u64>,
    /// The operator said that it belongs to the fleet.
    pub expected: bool,
    pub inventory: Option<Inventory>,
    /// By benchmark: why it cannot run here, or nothing.
    pub offers: HashMap<String, String>,
    /// Its seats in live attempts, as attempt and rank.
    pub seats: BTreeSet<(u64, u32)>,
    /// Why it takes no jobs. Empty unless it is paused.
    pub pause_reason: String,
    simulated: bool,
    version: String,
    labels: BTreeMap<String, String>,
    checks: Vec<v1::Check>,
}

impl Agent {
    pub fn link(&self) -> Option<LinkId> {
        match self.presence {
            Presence::Linked(link) => Some(link),
            _ => None,
        }
    }

    pub fn is_paused(&self) -> bool {
        !self.pause_reason.is_empty()
    }

    pub fn gpus(&self) -> &[v1::Gpu] {
        self.inventory
            .as_ref()
            .map_or(&[], |inventory| &inventory.gpus)
    }

    pub fn seats(&self) -> Vec<Seat> {
        (self
            .seats
            .iter()
            .map(|&(attempt, rank)| Seat { attempt, rank }))
        .collect()
    }

    fn state(&self) -> Option<AgentState> {
        match self.presence {
            Presence::Linked(_) if self.is_paused() => Some(AgentState::Paused),
            Presence::Linked(_) if self.seats.is_empty() => Some(AgentState::Idle),
            Presence::Linked(_) => Some(AgentState::Busy),
            Presence::Away => Some(AgentState::Away),
            Presence::Lost => Some(AgentState::Lost),
            Presence::Absent => self.expected.then_some(AgentState::Missing),
        }
    }
}

#[derive(Default)]
pub struct Fleet {
    agents: Vec<Agent>,
    by_name: HashMap<String, AgentId>,
    by_link: HashMap<LinkId, AgentId>,
    /// By UUID: the agents that have had that GPU.
    gpu_owners: HashMap<String, BTreeSet<AgentId>>,
    catalogue: Vec<Benchmark>,
}

impl std::ops::Index<AgentId> for Fleet {
    type Output = Agent;

    fn index(&self, id: AgentId) -> &Agent {
        &self.agents[id.0]
    }
}

impl std::ops::IndexMut<AgentId> for Fleet {
    fn index_mut(&mut self, id: AgentId) -> &mut Agent {
        &mut self.agents[id.0]
    }
}

impl Fleet {
    pub fn ids(&self) -> impl ExactSizeIterator<Item = AgentId> + use<> {
        (0..self.agents.len()).map(AgentId)
    }

    pub fn named(&self, name: &str) -> Option<AgentId> {
        self.by_name.get(name).copied()
    }

    pub fn on_link(&self, link: LinkId) -> Option<AgentId> {
        self.by_link.get(&link).copied()
    }

    /// The agent of that name, made absent if it is new.
    pub fn enrol(&mut self, name: &str) -> AgentId {
        *self.by_name.entry(name.to_owned()).or_insert_with(|| {
            self.agents.push(Agent {
                name: name.to_owned(),
                presence: Presence::Absent,
                heard: Duration::ZERO,
                linked_at: Duration::ZERO,
                instance: None,
                expected: false,
                inventory: None,
                offers: HashMap::new(),
                seats: BTreeSet::new(),
                pause_reason: String::new(),
                simulated: false,
                version: String::new(),
                labels: BTreeMap::new(),
                checks: Vec::new(),
            });
            AgentId(self.agents.len() - 1)
        })
    }

    pub fn set_presence(&mut self, id: AgentId, presence: Presence) {
        if let Some(link) = self[id].link() {
            self.by_link.remove(&link);
        }
        if let Presence::Linked(link) = presence {
            self.by_link.insert(link, id);
        }
        self[id].presence = presence;
    }

    /// Takes in what an agent says of itself.
    pub fn describe(&mut self, id: AgentId, hello: Hello) {
        let inventory = hello.inventory.unwrap_or_default();
        for gpu in &inventory.gpus {
            self.gpu_owners
                .entry(gpu.uuid.clone())
                .or_default()
                .insert(id);
        }
        let mut offers = HashMap::new();
        for offer in hello.offers {
            if let Some(benchmark) = offer.benchmark {
                offers.insert(benchmark.name.clone(), offer.unavailable);
                self.learn(benchmark);
            }
        }
        let agent = &mut self[id];
        agent.instance = Some(hello.instance);
        agent.inventory = Some(inventory);
        agent.offers = offers;
        agent.simulated = hello.simulated;
        agent.version = hello.version;
        agent.labels = hello.labels;
        agent.checks = super::vet::checks(&hello.checks);
    }

    fn learn(&mut self, benchmark: Benchmark) {
        let has_room = self.catalogue.len() < super::vet::MAX_BENCHMARKS;
        match self
            .catalogue
            .iter_mut()
            .find(|known| known.name == benchmark.name)
        {
            // Releases only add parameters, so one with fewer comes from an older agent.
            Some(known) if known.parameters.len() > benchmark.parameters.len() => {}
            Some(known) => *known = benchmark,
            None if has_room => self.catalogue.push(benchmark),
            None => {}
        }
    }

    /// Whether several agents have this GPU now.
    pub fn is_shared(&self, uuid: &str) -> bool {
        let has_it = |&&id: &&AgentId| {
            matches!(self[id].presence, Presence::Linked(_) | Presence::Away)
                && self[id].gpus().iter().any(|gpu| gpu.uuid == uuid)
        };
        (self.gpu_owners.get(uuid))
            .is_some_and(|owners| owners.len() > 1 && owners.iter().filter(has_it).nth(1).is_some())
    }

    /// Every benchmark that an agent has advertised.
    pub fn catalogue(&self) -> &[Benchmark] {
        &self.catalogue
    }

    pub fn list(&self) -> Vec<v1::Agent> {
        let describe = |agent: &Agent| {
            Some(v1::Agent {
                name: agent.name.clone(),
                state: agent.state()?.into(),
                simulated: agent.simulated,
                version: agent.version.clone(),
                inventory: agent.inventory.clone(),
                labels: agent.labels.clone(),
                checks: agent.checks.clone(),
                unavailable: (agent.offers.iter())
                    .filter(|(_, reason)| !reason.is_empty())
                    .map(|(benchmark, reason)| (benchmark.clone(), reason.clone()))
                    .collect(),
            })
        };
        self.agents.iter().filter_map(describe).collect()
    }

    /// The nodes of a run: those named; else those in touch, and those that ought to be.
    pub fn nodes(&self, named: &[String]) -> Vec<Node> {
        let node = |agent: &Agent| Node {
            name: agent.name.clone(),
            inventory: agent.inventory.clone(),
            labels: agent.labels.clone(),
            simulated: agent.simulated,
            topology: agent.labels.get("topology").cloned().unwrap_or_default(),
            absent: matches!(agent.presence, Presence::Lost | Presence::Absent),
        };
        if !named.is_empty() {
            let find = |name: &String| match self.named(name) {
                Some(id) => node(&self[id]),
                None => Node {
                    name: name.clone(),
                    absent: true,
                    ..Node::default()
                },
            };
            return named.iter().map(find).collect();
        }
        let has_list = self.agents.iter().any(|agent| agent.expected);
        let belongs = |agent: &&Agent| match agent.presence {
            Presence::Linked(_) => true,
            Presence::Away | Presence::Lost => agent.expected || !has_list,
            Presence::Absent => agent.expected,
        };
        self.agents.iter().filter(belongs).map(node).collect()
    }
}
