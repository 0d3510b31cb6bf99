//! The agent's seats: which have a worker, what each has measured, and what the coordinator has
//! yet to hear. Messages, worker events and the time go in; actions come out. It does no I/O.

mod entry;

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    time::Instant,
};

use entry::{Entry, State};
use fleetmark_plan::retry;
use fleetmark_proto::v1::{
    Cause, Pause, Release, Report, Seat, Start, agent_message, coordinator_message::Kind,
};

use crate::worker::{Event, Order, WorkerId, ending};

/// How many forgotten seats are remembered, so that a late Start does not run one again.
const REMEMBERED: usize = 256;
const ABORTED: &str = "the coordinator stopped the job";
const PAUSED: &str = "the node was paused";

#[derive(Debug, PartialEq)]
pub enum Action {
    /// May be dropped while there is no link: the next Welcome makes up for it.
    Send(agent_message::Kind),
    Launch(WorkerId, Start),
    Order(WorkerId, Order),
}

#[derive(Default)]
pub struct JobTable {
    /// The agent's, by UUID.
    pub gpus: Vec<String>,
    entries: Vec<Entry>,
    forgotten: VecDeque<Seat>,
    /// The GPUs of workers whose seats are forgotten, and that have not ended yet.
    dying: BTreeMap<WorkerId, String>,
    /// The GPUs of workers that cannot be killed, each with the reason to give.
    stuck: BTreeMap<WorkerId, (String, String)>,
    pause_reason: Option<String>,
    last_worker: WorkerId,
    actions: Vec<Action>,
}

impl JobTable {
    /// What to list in Hello.
    pub fn seats(&self) -> Vec<Seat> {
        self.entries.iter().map(|entry| entry.seat).collect()
    }

    /// When [`tick`](Self::tick) next has something to do.
    pub fn next_tick(&self) -> Option<Instant> {
        self.entries.iter().filter_map(Entry::report_due).min()
    }

    pub fn tick(&mut self, now: Instant) -> Vec<Action> {
        let reports = self
            .entries
            .iter_mut()
            .filter_map(|e| e.interim_report(now));
        reports.collect()
    }

    pub fn on_message(&mut self, message: Kind, now: Instant) -> Vec<Action> {
        match message {
            Kind::Welcome(welcome) => self.welcome(&welcome.keep),
            Kind::Heartbeat(_) | Kind::Survey(_) => {}
            Kind::Start(start) => self.start(start, now),
            Kind::Release(release) => self.release(release),
            Kind::Abort(abort) => abort.seat.into_iter().for_each(|s| self.abort(s, ABORTED)),
            Kind::Forget(forget) => forget.seat.into_iter().for_each(|s| self.forget(s)),
        }
        self.start_waiting(now)
    }

    pub fn on_event(&mut self, worker: WorkerId, event: Event, now: Instant) -> Vec<Action> {
        let entry = self.entries.iter_mut().find(|e| e.worker() == Some(worker));
        match (event, entry) {
            (Event::Arrived { payload, group }, Some(entry)) => {
                self.actions.push(entry.arrive(payload, group));
            }
            (Event::Measured(measured), Some(entry)) => entry.record(*measured),
            (Event::Profiled(profile), Some(entry)) => entry.profile = Some(profile),
            (Event::Ended(ending), Some(entry)) => self.actions.push(entry.end(ending)),
            (Event::Ended(_), None) => drop(self.dying.remove(&worker)),
            (Event::Stuck(reason), entry) => {
                let gpu = entry.map(|e| &e.gpu).or(self.dying.get(&worker));
                if let Some(gpu) = gpu.filter(|gpu| !gpu.is_empty()) {
                    self.stuck.insert(worker, (gpu.clone(), reason));
                }
            }
            (Event::Freed, _) => drop(self.stuck.remove(&worker)),
            (Event::Arrived { .. } | Event::Measured(_) | Event::Profiled(_), None) => {}
        }
        self.start_waiting(now)
    }

    pub fn pause_reason(&self) -> Option<&str> {
        self.pause_reason.as_deref()
    }

    /// While there is a reason, every seat is stopped and none starts.
    pub fn set_pause(&mut self, reason: Option<String>) -> Vec<Action> {
        self.pause_reason.clone_from(&reason);
        // First, so that the coordinator knows why the seats end.
        let pause = Pause {
            reason: reason.unwrap_or_default(),
        };
        let told = Action::Send(agent_message::Kind::Pause(pause));
        let stopped = self.pause_reason.is_some().then(|| self.stop_all(PAUSED));
        [told]
            .into_iter()
            .chain(stopped.into_iter().flatten())
            .collect()
    }

    /// Stops every seat, because the agent is leaving or paused.
    pub fn stop_all(&mut self, reason: &'static str) -> Vec<Action> {
        for seat in self.seats() {
            self.abort(seat, reason);
        }
        mem::take(&mut self.actions)
    }

    /// Ends the seats whose workers are slow to go, so that their results are not left behind.
    pub fn end_all(&mut self, reason: &str) -> Vec<Action> {
        let running = self.entries.iter_mut().filter(|e| e.worker().is_some());
        running
            .map(|e| e.end(ending(Cause::Aborted, reason)))
            .collect()
    }

    fn entry(&mut self, seat: Option<Seat>) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|e| Some(e.seat) == seat)
    }

    fn welcome(&mut self, keep: &[Seat]) {
        for seat in self.seats() {
            if !keep.contains(&seat) {
                self.forget(seat);
            }
        }
        // Nothing late comes on a new stream, and a new coordinator numbers its attempts afresh.
        self.forgotten.clear();
        self.actions
            .extend(self.entries.iter_mut().flat_map(Entry::resend));
    }

    fn start(&mut self, start: Start, now: Instant) {
        if let Some(seat) = start.seat
            && self.entry(start.seat).is_none()
            && !self.forgotten.contains(&seat)
        {
            self.entries.push(Entry::new(seat, start, now));
        }
    }

    fn release(&mut self, release: Release) {
        let order = self.entry(release.seat).and_then(|e| e.release(release));
        self.actions.extend(order);
    }

    fn abort(&mut self, seat: Seat, reason: &'static str) {
        let aborted = ending(Cause::Aborted, reason);
        let action = match self.entry(Some(seat)) {
            Some(entry) => match entry.state {
                State::Waiting(_) => entry.end(aborted),
                State::Running(worker) => Action::Order(worker, Order::Kill(reason)),
                // Its ending is on the way, or will be after the next Welcome.
                State::Ended(_) => return,
            },
            None => {
                self.remember(seat);
                Action::Send(agent_message::Kind::Report(Report {
                    seat: Some(seat),
                    ending: Some(aborted),
                    ..Report::default()
                }))
            }
        };
        self.actions.push(action);
    }

    fn forget(&mut self, seat: Seat) {
        self.remember(seat);
        for entry in self.entries.extract_if(.., |entry| entry.seat == seat) {
            if let Some(worker) = entry.worker() {
                self.dying.insert(worker, entry.gpu);
                self.actions
                    .push(Action::Order(worker, Order::Kill(ABORTED)));
            }
        }
    }

    fn remember(&mut self, seat: Seat) {
        self.forgotten.push_front(seat);
        self.forgotten.truncate(REMEMBERED);
    }

    /// Starts or refuses the seats that need wait no longer, and hands over all actions.
    fn start_waiting(&mut self, now: Instant) -> Vec<Action> {
        for index in 0..self.entries.len() {
            let Entry { gpu, state, .. } = &self.entries[index];
            if !matches!(state, State::Waiting(_)) || self.dying.values().any(|held| held == gpu) {
                continue;
            }
            let action = match self.refusal(gpu) {
                Some(reason) => Some(self.entries[index].end(ending(Cause::Skipped, &reason))),
                None => {
                    self.last_worker.0 += 1;
                    self.entries[index].launch(self.last_worker, now)
                }
            };
            self.actions.extend(action);
        }
        mem::take(&mut self.actions)
    }

    fn refusal(&self, gpu: &String) -> Option<String> {
        if let Some(reason) = &self.pause_reason {
            return Some(retry::paused(reason));
        }
        if !gpu.is_empty() && !self.gpus.contains(gpu) {
            return Some(format!(
                "this agent has no GPU {gpu}: submit the run again if the node's GPUs have changed"
            ));
        }
        let (_, reason) = self.stuck.values().find(|(held, _)| held == gpu)?;
        Some(format!("{gpu} is not used: {reason}"))
    }
}

#[cfg(test)]
mod tests;
