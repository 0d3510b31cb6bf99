//! The coordinator's logic, as a pure state machine: an event and the time go in, actions come
//! out. It has no sockets, clock or disk, so a simulation can drive it.

mod attempt;
mod context;
mod fleet;
mod footprint;
mod job;
mod known_crashes;
mod locks;
mod lockstep;
mod outbox;
mod pairings;
mod quarantine;
mod queue;
mod run;
mod scan;
mod stage;
mod survey;
#[cfg(test)]
mod tests;
mod validate;

use std::{collections::VecDeque, time::Duration};

use fleetmark_proto::{
    SILENT_HEARTBEATS,
    v1::{Forget, Heartbeat, Hello, Seat, Welcome, agent_message, coordinator_message::Kind},
};

pub use self::{
    context::ALL_AGENTS_LOST,
    fleet::Fleet,
    outbox::{Action, Change, Refusal},
    run::{Review, Work},
};
use self::{
    fleet::{AgentId, Presence},
    outbox::Outbox,
    run::Run,
    stage::Stage,
};

/// The heartbeat periods of silence after which an agent is lost.
const HEARTBEATS_UNTIL_LOST: u32 = 20;

/// How the reason starts for which a patrol is cancelled. A run's number follows.
pub const GAVE_WAY: &str = "it gave way to run";

/// One stream of one agent. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

pub enum Event {
    Message(LinkId, agent_message::Kind),
    Closed(LinkId),
    /// Whoever started this agent saw it exit, so it need not be waited for.
    AgentGone(String),
    /// The node has been retired, so no run is to wait for it.
    Forget(String),
    /// A run is about to be laid out on these nodes, or on all if none is named.
    Survey(Vec<String>),
    Submit(Box<Work>),
    Cancel(u32),
    /// The oldest so many changes are committed.
    Stored(usize),
    Reviewed(u32, Review),
    /// The store has failed this run, and takes no more of it.
    RunFailed(u32),
    /// Time has passed. Deadlines are as exact as these are frequent.
    Tick,
}

/// What every run shares: the time, the agents and the way out.
struct World {
    now: Duration,
    fleet: Fleet,
    outbox: Outbox,
    next_attempt: u64,
    last_survey: u64,
}

impl World {
    /// A message for an agent that is out of touch is dropped; a reconnection makes up for it.
    fn send(&mut self, agent: AgentId, message: Kind) {
        if let Some(link) = self.fleet[agent].link() {
            self.outbox.actions.push(Action::Send(link, message));
        }
    }

    /// Ends an agent's stream, if it has one.
    fn unlink(&mut self, agent: AgentId, presence: Presence) {
        if let Some(link) = self.fleet[agent].link() {
            self.outbox
                .actions
                .push(Action::Close(link, Refusal::Stale));
        }
        self.fleet.set_presence(agent, presence);
    }

    /// Takes a seat away. The agent is told once all that it reported is committed.
    fn free_seat(&mut self, agent: AgentId, seat: Seat) {
        self.fleet[agent].seats.remove(&(seat.attempt, seat.rank));
        if !self.outbox.hold_until_stored(agent, seat) {
            self.send(agent, Kind::Forget(Forget { seat: Some(seat) }));
        }
    }
}

pub struct Engine {
    world: World,
    /// The oldest first.
    runs: VecDeque<Run>,
    heartbeat: Duration,
    next_heartbeat: Duration,
}

impl Engine {
    /// `epoch` must differ from every earlier coordinator's: it keeps attempt ids unique.
    pub fn new(epoch: u32, expect: &[String], lost_after: Duration) -> Self {
        let mut fleet = Fleet::default();
        for name in expect {
            let agent = fleet.register(name);
            fleet[agent].expected = true;
        }
        Self {
            world: World {
                now: Duration::ZERO,
                fleet,
                outbox: Outbox::default(),
                next_attempt: u64::from(epoch) << 40,
                last_survey: u64::from(epoch) << 40,
            },
            runs: VecDeque::new(),
            heartbeat: (lost_after / HEARTBEATS_UNTIL_LOST).max(Duration::from_millis(1)),
            next_heartbeat: Duration::ZERO,
        }
    }

    pub fn fleet(&self) -> &Fleet {
        &self.world.fleet
    }

    /// `now` counts from any fixed moment, and never goes back.
    pub fn handle(&mut self, now: Duration, event: Event) -> std::vec::Drain<'_, Action> {
        self.world.now = now;
        match event {
            Event::Message(link, agent_message::Kind::Hello(hello)) => self.greet(link, hello),
            Event::Message(link, message) => self.hear(link, message),
            Event::Closed(link) => {
                if let Some(agent) = self.world.fleet.on_link(link) {
                    self.lose_touch(agent);
                }
            }
            Event::AgentGone(name) => {
                let agent = self.world.fleet.register(&name);
                self.give_up_on(agent, Presence::Lost);
            }
            Event::Forget(name) => {
                if let Some(agent) = self.world.fleet.stop_expecting(&name) {
                    self.give_up_on(agent, Presence::Absent);
                }
            }
            Event::Survey(named) => {
                let agents = self.world.fleet.named_or_all(&named);
                // Starting the driver could disturb a run under way, which has had its own survey.
                // With no GPU there is less to disturb, and the driver may have come up since.
                let is_free = |id: &AgentId| {
                    let agent = &self.world.fleet[*id];
                    !(self.runs.iter()).any(|run| run.footprint.touches(*id, agent.boot_id()))
                        || agent.node.gpus().is_empty() && agent.seats.is_empty()
                };
                let (free, busy): (Vec<_>, Vec<_>) = agents.into_iter().partition(is_free);
                self.world.survey(&free, true);
                self.world.survey(&busy, false);
            }
            Event::Submit(work) => self.submit(*work),
            Event::Cancel(id) => self.with_run(id, |run, world| {
                run.cancel("the run was cancelled".into(), world)
            }),
            Event::Stored(count) => {
                for (agent, seat) in self.world.outbox.stored(count) {
                    self.world
                        .send(agent, Kind::Forget(Forget { seat: Some(seat) }));
                }
            }
            Event::Reviewed(id, review) => {
                self.with_run(id, |run, world| run.reviewed(review, world))
            }
            Event::RunFailed(id) => self.with_run(id, Run::abandon),
            Event::Tick => self.tick(),
        }
        self.advance_runs();
        self.world.outbox.actions.drain(..)
    }

    fn submit(&mut self, work: Work) {
        let mut run = Run::new(work, &mut self.world);
        // That one came after the patrol had chosen its nodes, the rest of which need not wait.
        let has_come = |it: &&Run| {
            run.is_patrol() && !it.is_patrol() && it.footprint.shares_an_agent(&run.footprint)
        };
        if let Some(other) = self.runs.iter().find(has_come) {
            run.cancel(format!("{GAVE_WAY} {}", other.id()), &mut self.world);
        }
        let is_in_the_way = |it: &&mut Run| {
            it.is_patrol() && !run.is_patrol() && it.footprint.overlaps(&run.footprint)
        };
        for patrol in self.runs.iter_mut().filter(is_in_the_way) {
            patrol.cancel(format!("{GAVE_WAY} {}", run.id()), &mut self.world);
        }
        self.runs.push_back(run);
        self.admit();
    }

    /// A run waits for every earlier one that it overlaps, so none waits for ever.
    fn admit(&mut self) {
        for index in 0..self.runs.len() {
            let run = &self.runs[index];
            let overlaps = |earlier: &Run| earlier.footprint.overlaps(&run.footprint);
            self.runs[index].has_turn = run.has_turn || !self.runs.range(..index).any(overlaps);
        }
    }

    /// A cancelled run needs no agents, so it does not wait for its turn.
    fn advance_runs(&mut self) {
        loop {
            let count = self.runs.len();
            self.runs.retain_mut(|run| {
                !((run.has_turn || run.is_stopping()) && run.advance(&mut self.world))
            });
            if self.runs.len() == count {
                return;
            }
            self.admit();
        }
    }

    fn with_run(&mut self, id: u32, act: impl FnOnce(&mut Run, &mut World)) {
        if let Some(run) = self.runs.iter_mut().find(|run| run.id() == id) {
            act(run, &mut self.world);
        }
    }

    /// That of the one run that the agent is working for.
    fn with_stage_of(&mut self, agent: AgentId, act: impl FnOnce(&mut Stage, &mut World)) {
        let mut runs = self.runs.iter_mut();
        let run = runs.find(|run| run.has_turn && run.footprint.touches(agent, ""));
        if let Some(stage) = run.and_then(Run::stage) {
            act(stage, &mut self.world);
        }
    }

    fn greet(&mut self, link: LinkId, hello: Hello) {
        if self.world.fleet.on_link(link).is_some() {
            return;
        }
        if let Err(refusal) = self.check_welcome(&hello) {
            self.world.outbox.actions.push(Action::Close(link, refusal));
            return;
        }
        let agent = self.world.fleet.register(&hello.name);
        if self.world.fleet[agent].instance == Some(hello.instance) {
            self.lose_touch(agent);
        } else {
            self.give_up_on(agent, Presence::Away);
        }
        let held = hello.seats.clone();
        self.set_pause(agent, hello.pause_reason.clone());
        self.world.fleet.describe(agent, hello);
        self.world.fleet.set_presence(agent, Presence::Linked(link));
        self.world.fleet[agent].heard = self.world.now;
        self.world.fleet[agent].linked_at = self.world.now;
        let welcome = Welcome {
            keep: self.world.fleet[agent].seats(),
            heartbeat_ms: self.heartbeat.as_millis() as u32,
        };
        self.world.send(agent, Kind::Welcome(welcome));
        self.with_stage_of(agent, |stage, world| stage.catch_up(agent, &held, world));
    }

    fn check_welcome(&self, hello: &Hello) -> Result<(), Refusal> {
        validate::hello(hello).map_err(Refusal::Invalid)?;
        let fleet = &self.world.fleet;
        match fleet.named(&hello.name).map(|agent| &fleet[agent]) {
            Some(agent) if agent.link().is_some() && agent.instance != Some(hello.instance) => {
                let host = agent
                    .node
                    .inventory
                    .as_ref()
                    .map_or("", |inventory| &inventory.hostname);
                Err(Refusal::NameTaken(format!(
                    "an agent named {} is already connected from host {host:?}: give this one another --name",
                    hello.name
                )))
            }
            None if fleet.ids().len() >= validate::MAX_AGENTS => Err(Refusal::Invalid(format!(
                "a coordinator takes at most {} agents",
                validate::MAX_AGENTS
            ))),
            _ => Ok(()),
        }
    }

    fn hear(&mut self, link: LinkId, message: agent_message::Kind) {
        use agent_message::Kind::{Arrive, Goodbye, Heartbeat, Hello, Pause, Report, Surveyed};
        let Some(agent) = self.world.fleet.on_link(link) else {
            return;
        };
        let last_heard = std::mem::replace(&mut self.world.fleet[agent].heard, self.world.now);
        // A stall that the stream survives can still have used up a short time-out.
        if self.world.now - last_heard > self.heartbeat * 3 / 2 {
            self.with_stage_of(agent, |stage, world| stage.interrupt(agent, world));
        }
        match message {
            Arrive(arrive) => {
                self.with_stage_of(agent, |stage, world| stage.arrive(agent, arrive, world))
            }
            Report(report) => {
                self.with_stage_of(agent, |stage, world| stage.report(agent, report, world))
            }
            Pause(pause) => self.set_pause(agent, pause.reason),
            Surveyed(answer) if validate::surveyed(&answer) => {
                self.world.fleet.resurvey(agent, answer)
            }
            Goodbye(_) => self.give_up_on(agent, Presence::Absent),
            Hello(_) | Heartbeat(_) | Surveyed(_) => {}
        }
    }

    fn set_pause(&mut self, agent: AgentId, mut reason: String) {
        validate::shorten(&mut reason);
        self.world.fleet[agent].pause_reason = reason;
        self.with_stage_of(agent, |stage, world| stage.note_pause(agent, world));
    }

    /// The agent's attempts live on, in case it comes back.
    fn lose_touch(&mut self, agent: AgentId) {
        self.world.unlink(agent, Presence::Away);
        self.with_stage_of(agent, |stage, world| stage.interrupt(agent, world));
    }

    fn give_up_on(&mut self, agent: AgentId, presence: Presence) {
        self.world.unlink(agent, presence);
        self.with_stage_of(agent, |stage, world| stage.lose_seat(agent, world));
    }

    fn tick(&mut self) {
        if self.world.now >= self.next_heartbeat {
            self.next_heartbeat = self.world.now + self.heartbeat;
            for agent in self.world.fleet.ids() {
                self.check_on(agent);
            }
        }
        for stage in self.runs.iter_mut().filter_map(Run::stage) {
            stage.tick(&mut self.world);
        }
    }

    fn check_on(&mut self, agent: AgentId) {
        let silence = self.world.now.saturating_sub(self.world.fleet[agent].heard);
        match self.world.fleet[agent].presence {
            Presence::Linked(_) if silence > self.heartbeat * SILENT_HEARTBEATS => {
                self.lose_touch(agent)
            }
            Presence::Linked(_) => self.world.send(agent, Kind::Heartbeat(Heartbeat {})),
            Presence::Away if silence > self.heartbeat * HEARTBEATS_UNTIL_LOST => {
                self.give_up_on(agent, Presence::Lost);
            }
            _ => {}
        }
    }
}
