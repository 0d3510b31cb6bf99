//! The virtual clock, the links and the disk. All randomness comes from one seed.

mod agents;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fleetmark_proto::v1::{Benchmark, Layout, Node, Plan, agent_message, coordinator_message};

use super::{
    checker::Checker,
    model::{Agent, Fate, Step},
    ms, secs,
};
use crate::{
    scheduling::{
        engine::{Action, Change, Engine, Event, LinkId, Review, Work},
        layout,
    },
    testing,
};

pub const LOST_AFTER: Duration = Duration::from_secs(40);
const RUN: u32 = 1;
const TICK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillAgent(usize),
    StartAgent(usize),
    Freeze(usize),
    Thaw(usize),
    /// The agent's stream silently loses what goes up, down or both, and it cannot connect.
    Cut {
        agent: usize,
        up: bool,
        down: bool,
    },
    Mend(usize),
    /// The stream stalls, and then delivers everything late.
    Stall(usize, Duration),
    KillWorker(usize),
    Pause(usize),
    Resume(usize),
    KillCoordinator,
    StartCoordinator,
    Cancel,
}

enum Happening {
    Up(LinkId, Option<agent_message::Kind>),
    Down(LinkId, Option<coordinator_message::Kind>),
    WorkerStep(usize, (u64, u32)),
    Fault(Fault),
    Commit,
    /// For the coordinator of this epoch.
    Reviewed(u32),
    Tick,
}

/// A stream keeps order, and once it has lost a message it loses all.
struct Link {
    agent: usize,
    epoch: u32,
    is_cut: [bool; 2],
    free_at: [Duration; 2],
}

pub struct Sim {
    pub now: Duration,
    pub checker: Checker,
    pub agents: Vec<Agent>,
    pub fate: Box<dyn Fn(&Step) -> Fate>,
    /// The share of messages that arrive twice.
    pub repeats: f64,
    pub launches: usize,
    pub cells_measured: usize,
    /// Apart from heartbeats and greetings.
    pub messages: usize,
    /// When each worker's cells began, by attempt.
    pub timed_sections: BTreeMap<u64, Duration>,
    rng: fastrand::Rng,
    layout: Layout,
    catalogue: Vec<Benchmark>,
    engine: Option<Engine>,
    epoch: u32,
    uncommitted: Vec<Change>,
    links: Vec<Link>,
    /// By attempt: the cell at which a worker of it died, if its set-up was over.
    deaths: BTreeMap<u64, Option<usize>>,
    /// By attempt and rank: the node of each worker that has started.
    seated: BTreeMap<(u64, u32), String>,
    /// Workers whose partner does not survive the current cell.
    doomed: BTreeSet<(u64, u32)>,
    forgotten: BTreeSet<(LinkId, (u64, u32))>,
    queue: BTreeMap<(Duration, u64), Happening>,
    sequence: u64,
}

impl Sim {
    pub fn new(nodes: Vec<Node>, specs: usize, plan: Plan, seed: u64) -> Self {
        let mut catalogue = testing::catalogue(specs);
        catalogue.push(testing::group_benchmark(specs));
        let mut sim = Self {
            now: Duration::ZERO,
            checker: Checker::default(),
            agents: nodes.iter().cloned().map(Agent::new).collect(),
            fate: Box::new(|_| Fate::Takes(ms(100))),
            repeats: 0.0,
            launches: 0,
            cells_measured: 0,
            messages: 0,
            timed_sections: BTreeMap::new(),
            rng: fastrand::Rng::with_seed(seed),
            layout: layout::build(plan, nodes, catalogue.clone()).unwrap(),
            catalogue,
            engine: None,
            epoch: 0,
            uncommitted: Vec::new(),
            links: Vec::new(),
            deaths: BTreeMap::new(),
            seated: BTreeMap::new(),
            doomed: BTreeSet::new(),
            forgotten: BTreeSet::new(),
            queue: BTreeMap::new(),
            sequence: 0,
        };
        sim.at(Duration::ZERO, Fault::StartCoordinator);
        sim.schedule(Duration::ZERO, Happening::Tick);
        sim
    }

    pub fn at(&mut self, time: Duration, fault: Fault) {
        self.schedule(time, Happening::Fault(fault));
    }

    fn schedule(&mut self, time: Duration, happening: Happening) {
        self.sequence += 1;
        self.queue.insert((time, self.sequence), happening);
    }

    /// Runs to the end, which must come within `limit`, and returns the time that it took.
    pub fn run(&mut self, limit: Duration) -> Duration {
        while !self.checker.state.has_ended() {
            assert!(self.now <= limit, "the run has not ended after {limit:?}");
            self.step();
        }
        self.checker.check_end(&self.layout);
        let took = self.now;
        self.queue
            .retain(|_, happening| !matches!(happening, Happening::Fault(_)));
        while self.now < took + LOST_AFTER / 2 {
            self.step();
        }
        let in_touch = |agent: &&Agent| agent.is_welcomed && !agent.is_frozen && !agent.is_cut_off;
        let left = self
            .agents
            .iter()
            .filter(in_touch)
            .flat_map(|agent| agent.workers.keys());
        assert_eq!(left.count(), 0, "an agent was left with a seat");
        took
    }

    fn step(&mut self) {
        let ((now, _), happening) = self.queue.pop_first().unwrap();
        self.now = now;
        match happening {
            Happening::Up(link, _) if self.links[link.0 as usize].epoch != self.epoch => {}
            Happening::Up(link, Some(message)) => self.tell(Event::Message(link, message)),
            Happening::Up(link, None) => self.tell(Event::Closed(link)),
            Happening::Down(link, message) => self.deliver(link, message),
            Happening::WorkerStep(agent, seat) => self.finish_step(agent, seat),
            Happening::Fault(fault) => self.inject(fault),
            Happening::Commit => {
                let changes = std::mem::take(&mut self.uncommitted);
                let count = changes.len();
                changes
                    .into_iter()
                    .for_each(|change| self.checker.committed(change));
                self.tell(Event::Stored(count));
            }
            Happening::Reviewed(epoch) if epoch != self.epoch => {}
            Happening::Reviewed(_) => {
                self.tell(Event::Reviewed(RUN, Review::Verdict(Default::default())))
            }
            Happening::Tick => {
                (0..self.agents.len()).for_each(|agent| self.tick_agent(agent));
                self.tell(Event::Tick);
                self.schedule(now + TICK, Happening::Tick);
            }
        }
    }

    fn tell(&mut self, event: Event) {
        let Some(engine) = &mut self.engine else {
            return;
        };
        for action in engine.handle(self.now, event).collect::<Vec<_>>() {
            match action {
                Action::Send(link, message) => {
                    use coordinator_message::Kind::{Heartbeat, Welcome};
                    let is_work = !matches!(message, Heartbeat(_) | Welcome(_));
                    self.messages += usize::from(is_work);
                    self.transmit(link, 1, is_work, || {
                        Happening::Down(link, Some(message.clone()))
                    });
                }
                Action::Close(link, _) => {
                    self.checker.out_of_touch(self.links[link.0 as usize].agent);
                    self.transmit(link, 1, false, || Happening::Down(link, None));
                    self.links[link.0 as usize].epoch = 0;
                }
                Action::Review { .. } => {
                    self.schedule(self.now + ms(1), Happening::Reviewed(self.epoch))
                }
                Action::Store(_, change) => {
                    if self.uncommitted.is_empty() {
                        let delay = ms(self.rng.u64(1..60));
                        self.schedule(self.now + delay, Happening::Commit);
                    }
                    self.uncommitted.push(change);
                }
            }
        }
    }

    /// Direction 0 is up, to the coordinator.
    fn transmit(
        &mut self,
        link: LinkId,
        direction: usize,
        may_repeat: bool,
        happening: impl Fn() -> Happening,
    ) {
        let latency = Duration::from_micros(self.rng.u64(100..1000));
        let link = &mut self.links[link.0 as usize];
        if link.is_cut[direction] {
            return;
        }
        let arrival = link.free_at[direction].max(self.now + latency);
        link.free_at[direction] = arrival;
        self.schedule(arrival, happening());
        if may_repeat && self.rng.f64() < self.repeats {
            let delay = ms(self.rng.u64(0..3000));
            self.schedule(arrival + delay, happening());
        }
    }

    fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::KillAgent(agent) => self.kill_agent(agent),
            Fault::StartAgent(agent) => self.agents[agent].is_running = true,
            Fault::Freeze(agent) => self.agents[agent].is_frozen = true,
            Fault::Thaw(agent) => self.agents[agent].is_frozen = false,
            Fault::Cut { agent, up, down } => {
                self.agents[agent].is_cut_off = true;
                if let Some(link) = self.agents[agent].link {
                    let is_cut = &mut self.links[link.0 as usize].is_cut;
                    *is_cut = [is_cut[0] || up, is_cut[1] || down];
                }
            }
            Fault::Mend(agent) => self.agents[agent].is_cut_off = false,
            Fault::Stall(agent, time) => {
                if let Some(link) = self.agents[agent].link {
                    let free_at = &mut self.links[link.0 as usize].free_at[self.rng.usize(0..2)];
                    *free_at = (*free_at).max(self.now + time);
                }
            }
            Fault::KillWorker(agent) => self.kill_worker(agent),
            Fault::Pause(agent) => self.set_pause(agent, "held by 7"),
            Fault::Resume(agent) => self.set_pause(agent, ""),
            Fault::KillCoordinator => self.kill_coordinator(),
            Fault::StartCoordinator if self.engine.is_none() => self.start_coordinator(),
            Fault::StartCoordinator => {}
            Fault::Cancel => self.tell(Event::Cancel(RUN)),
        }
    }

    fn kill_coordinator(&mut self) {
        self.engine = None;
        self.uncommitted.clear();
        for agent in 0..self.agents.len() {
            self.checker.out_of_touch(agent);
            if let Some(link) = self.agents[agent].link {
                self.transmit(link, 1, false, || Happening::Down(link, None));
            }
        }
    }

    fn start_coordinator(&mut self) {
        self.epoch += 1;
        self.engine = Some(Engine::new(self.epoch, &[], LOST_AFTER));
        let mut work = Work::new(RUN, self.layout.clone());
        self.checker
            .batches
            .iter()
            .for_each(|batch| work.restore(batch));
        work.cancelled_for = self.checker.cancelled_for.clone();
        if self.epoch == 1 {
            // As in life, agents are there before a run is submitted.
            (0..self.agents.len()).for_each(|agent| self.tick_agent(agent));
            let greetings: Vec<_> = (self
                .queue
                .extract_if(.., |_, what| matches!(what, Happening::Up(..))))
            .collect();
            for (_, greeting) in greetings {
                if let Happening::Up(link, Some(hello)) = greeting {
                    self.tell(Event::Message(link, hello));
                }
            }
        }
        self.tell(Event::Submit(Box::new(work)));
    }
}

/// Long enough for any run of these tests.
pub fn ample() -> Duration {
    secs(3600)
}
