//! One stage under way: which of its jobs start, wait or are written off.
//!
//! A job whose endpoint is absent, paused or set aside is passed over, so that nobody waits for it.
//! Further passes pick such jobs up if the endpoint has come back, and write them off if not.

mod seats;

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_common::judge::Ruling;
use fleetmark_proto::v1::{Measurement, Pace, Status};

use super::{
    World,
    attempt::Attempt,
    fleet::Presence,
    group::Group,
    job::{Job, JobId, Progress},
    lessons::Lessons,
    locks::Locks,
    roster::{Marks, Roster},
    strikes::Strikes,
    turns::{Due, Turns},
};
use crate::{hostlist, schedule::Place};

/// An endpoint that keeps coming and going gets this many passes.
const MAX_PASSES: u32 = 20;

pub enum Step {
    Busy,
    /// All that is left needs these nodes, which are away.
    WaitingFor(String),
    /// Still waiting.
    Unchanged,
    Done,
}

/// Why an endpoint takes no jobs now.
enum Obstacle {
    Away,
    Absent,
    Paused,
    SetAside(Vec<Place>),
}

pub struct Stage {
    roster: Roster,
    progress: Progress,
    turns: Turns,
    attempts: BTreeMap<u64, Attempt>,
    locks: Locks,
    group: Group,
    strikes: Strikes,
    lessons: Lessons,
    /// The further passes that were started for each endpoint.
    passes: BTreeMap<Place, u32>,
    /// This pass ends the jobs of absent endpoints rather than pass over them.
    is_writing_off: bool,
    /// The endpoints because of which this pass has passed over a job.
    obstructed: BTreeSet<Place>,
    /// The pass is through, and nothing has happened since that another could use.
    is_waiting: bool,
    cancelled: Option<Measurement>,
    is_dropped: bool,
}

impl Stage {
    pub fn new(roster: Roster, progress: Progress) -> Self {
        Self {
            turns: Turns::new(roster.schedule()),
            roster,
            progress,
            attempts: BTreeMap::new(),
            locks: Locks::default(),
            group: Group::default(),
            strikes: Strikes::default(),
            lessons: Lessons::default(),
            passes: BTreeMap::new(),
            is_writing_off: false,
            obstructed: BTreeSet::new(),
            is_waiting: false,
            cancelled: None,
            is_dropped: false,
        }
    }

    pub fn cancel(&mut self, reason: &str, world: &mut World) {
        self.cancelled = Some(Measurement::missing(Status::Cancelled, reason));
        self.is_waiting = false;
        for attempt in self.attempts.values_mut() {
            attempt.abort(world);
        }
    }

    /// The stage ends with its attempts.
    pub fn drop_the_rest(&mut self) {
        self.is_dropped = true;
        self.is_waiting = false;
    }

    pub fn advance(&mut self, world: &mut World) -> Step {
        if self.is_dropped {
            return if self.attempts.is_empty() {
                Step::Done
            } else {
                Step::Busy
            };
        }
        if self.is_waiting {
            return Step::Unchanged;
        }
        loop {
            self.take_due_jobs(world);
            if !self.turns.is_through() {
                return Step::Busy;
            }
            if self.obstructed.is_empty() {
                return Step::Done;
            }
            if let Err(away) = self.start_another_pass(world) {
                self.is_waiting = true;
                return Step::WaitingFor(away);
            }
        }
    }

    /// Fails with the nodes that are away, if there is nothing to do but wait for them.
    fn start_another_pass(&mut self, world: &World) -> Result<(), String> {
        let (mut away, mut back, mut hopeless) = (BTreeSet::new(), Vec::new(), Vec::new());
        for &place in &self.obstructed {
            match self.obstacle(place, world) {
                None => back.push(place),
                Some(Obstacle::Away) => drop(away.insert(self.roster.node_name(place))),
                Some(_) => hopeless.push(place),
            }
        }
        let any_is_back = !back.is_empty() || self.cancelled.is_some();
        if !any_is_back && !away.is_empty() {
            return Err(hostlist::fold(away));
        }
        for place in if any_is_back { back } else { hopeless } {
            *self.passes.entry(place).or_default() += 1;
        }
        self.is_writing_off = !any_is_back;
        self.obstructed.clear();
        self.turns.start_again();
        Ok(())
    }

    fn take_due_jobs(&mut self, world: &mut World) {
        // The round of the lockstep group that this call has formed.
        let mut forming = None;
        // A group is formed whole: endpoints that are still on their way go to later rounds.
        while (self.turns.move_on(&self.progress) || forming.is_some())
            && let Some(next) = self.turns.peek()
        {
            let has_room = !world.outbox.is_backlogged();
            let may_start = match self.roster.pace {
                _ if self.cancelled.is_some() => has_room,
                Pace::Eager => has_room,
                Pace::Lockstep if forming.is_some() => forming == Some(next.round),
                Pace::Lockstep | Pace::Serial => has_room && self.attempts.is_empty(),
            };
            let Some(due) = may_start.then(|| self.turns.pop()).flatten() else {
                return;
            };
            if self.take(due, world) && self.roster.pace == Pace::Lockstep {
                forming = Some(due.round);
            }
        }
    }

    /// True if an attempt has started.
    fn take(&mut self, due: Due, world: &mut World) -> bool {
        let id = due.job;
        let write_off = match self.write_off(id, world) {
            Ok(write_off) => write_off,
            Err(place) => {
                self.obstructed.insert(place);
                self.turns.pass(due);
                return false;
            }
        };
        let mut job = self.progress.take(id);
        match write_off {
            Some(measurement) => self.end_all(id, &mut job, Marks::default(), &measurement, world),
            None => self.end_futile_cells(id, &mut job, world),
        }
        if !job.remaining().is_empty() {
            match self.roster.claim(id, &world.fleet) {
                Err(measurement) => {
                    self.end_all(id, &mut job, Marks::default(), &measurement, world)
                }
                Ok(claim) if self.locks.acquire(&claim.resources, due) => {
                    let attempt = Attempt::start(due, job, claim, &self.roster, world);
                    if self.roster.pace == Pace::Lockstep {
                        self.group.join(attempt.id());
                    }
                    self.attempts.insert(attempt.id(), attempt);
                    return true;
                }
                Ok(_) => {
                    self.progress.put_back(id, job);
                    return false;
                }
            }
        }
        self.put_back(due, job);
        false
    }

    /// How a job ends untried, if it does. Fails with the endpoint for which to pass over it.
    fn write_off(&self, id: JobId, world: &World) -> Result<Option<Measurement>, Place> {
        if self.cancelled.is_some() {
            return Ok(self.cancelled.clone());
        }
        let obstacles = id
            .places()
            .filter_map(|place| Some((place, self.obstacle(place, world)?)));
        // An absent end says most about a cell.
        let Some((place, obstacle)) = obstacles.min_by_key(|(_, o)| !matches!(o, Obstacle::Absent))
        else {
            return Ok(None);
        };
        let is_final = self.is_writing_off && !matches!(obstacle, Obstacle::Away);
        if !is_final && self.passes.get(&place).is_none_or(|&n| n < MAX_PASSES) {
            return Err(place);
        }
        let witnesses = match obstacle {
            Obstacle::SetAside(witnesses) => witnesses,
            Obstacle::Paused => return Ok(Some(self.roster.pause(place, &world.fleet))),
            _ => return Ok(Some(self.roster.absence(place, &world.fleet))),
        };
        let witnesses: Vec<String> = witnesses
            .into_iter()
            .map(|place| self.roster.name(place))
            .collect();
        let reason = format!(
            "{} was set aside after failing with {}: see those cells",
            self.roster.name(place),
            witnesses.join(", ")
        );
        Ok(Some(Measurement::missing(Status::Skipped, reason)))
    }

    fn obstacle(&self, place: Place, world: &World) -> Option<Obstacle> {
        let agent = &world.fleet[self.roster.agent(place)];
        match agent.presence {
            Presence::Linked(_) if agent.is_paused() => Some(Obstacle::Paused),
            Presence::Linked(_) => self.strikes.witnesses(place).map(Obstacle::SetAside),
            Presence::Away => Some(Obstacle::Away),
            Presence::Lost | Presence::Absent => Some(Obstacle::Absent),
        }
    }

    fn end_futile_cells(&self, id: JobId, job: &mut Job, world: &mut World) {
        self.roster.skip_unsupported(id, job, world);
        if !self.lessons.is_empty() {
            let foreseen = |cell| self.lessons.foresee(id, cell);
            self.roster
                .end_where(id, job, Marks::default(), foreseen, world);
        }
    }

    fn end_all(
        &self,
        id: JobId,
        job: &mut Job,
        marks: Marks,
        measurement: &Measurement,
        world: &mut World,
    ) {
        self.roster
            .end_where(id, job, marks, |_| Some(measurement.clone()), world);
    }

    /// Deals with what an attempt that is over has left.
    fn conclude(&mut self, mut attempt: Attempt, world: &mut World) {
        let id = attempt.due.job;
        if !attempt.job.remaining().is_empty() && self.cancelled.is_none() {
            let account = attempt.account(world);
            let marks = Marks {
                shared: attempt.claim.shared,
                excused: false,
            };
            let job = &mut attempt.job;
            match job.history.rule(account) {
                Ruling::TryAgain => {}
                Ruling::EndCell(cell, measurement) => {
                    self.roster
                        .end(id, job, marks, vec![(cell, measurement)], world)
                }
                Ruling::EndAll(measurement) => self.end_all(id, job, marks, &measurement, world),
            }
        }
        attempt.vacate(world);
        for waiting in self.locks.release(&attempt.claim.resources) {
            self.turns.push(waiting);
        }
        self.put_back(attempt.due, attempt.job);
    }

    /// Learns from a job that is done, or makes it due again.
    fn put_back(&mut self, due: Due, mut job: Job) {
        if job.remaining().is_empty() && due.job.is_pairing() {
            let history = std::mem::take(&mut job.history);
            if history.measured.contains(&true) {
                self.strikes.succeeded(due.job);
            } else if history.troubled {
                self.strikes.failed(due.job);
            }
            for crash in history.crashes {
                let link_works = history.measured[crash.cell.source()];
                self.lessons.crashed(due.job, crash, link_works);
            }
        }
        if self.progress.put_back(due.job, job) {
            self.turns.pass(due);
        } else {
            self.turns.push(due);
        }
    }
}
