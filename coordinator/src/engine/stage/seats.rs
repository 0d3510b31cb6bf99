//! Taking what agents say, and what becomes of them, to the attempts that they sit in.

use std::collections::BTreeSet;

use fleetmark_proto::v1::{Arrive, Report, Seat, Status};

use super::Stage;
use crate::engine::{World, attempt::Attempt, fleet::AgentId, job::CellId, roster::Marks, vet};

impl Stage {
    /// The attempt and rank of a seat, unless it is another agent's or has ended.
    fn own_seat(&self, agent: AgentId, seat: Option<Seat>) -> Option<(u64, usize)> {
        let Seat { attempt, rank } = seat?;
        let is_live = self
            .attempts
            .get(&attempt)?
            .is_live_seat(agent, rank as usize);
        is_live.then_some((attempt, rank as usize))
    }

    pub fn arrive(&mut self, agent: AgentId, arrive: Arrive, world: &mut World) {
        let Some((id, rank)) = self.own_seat(agent, arrive.seat) else {
            return;
        };
        let is_group = arrive.group;
        let Some(attempt) = self.attempts.get_mut(&id) else {
            return;
        };
        if !attempt.arrive(rank, arrive, world) {
        } else if is_group {
            let released = self.group.arrive(id, world.now);
            self.release_group(released, world);
        } else {
            attempt.release(true, world);
        }
    }

    pub fn report(&mut self, agent: AgentId, report: Report, world: &mut World) {
        let Some((id, rank)) = self.own_seat(agent, report.seat) else {
            return;
        };
        let Some(attempt) = self.attempts.get_mut(&id) else {
            return;
        };
        let job = attempt.due.job;
        let mut ended = Vec::new();
        for measured in report.cells {
            let cell = CellId(measured.cell);
            if attempt.job.remaining().binary_search(&cell).is_err() {
                continue;
            }
            let measurement = vet::measurement(measured.measurement.unwrap_or_default());
            if measurement.status() == Status::Ok {
                attempt.measured_any = true;
                attempt.job.history.measured[cell.source()] = true;
                self.lessons.survived(job, cell);
            }
            ended.push((cell, measurement));
        }
        let marks = Marks {
            shared: attempt.claim.shared,
            excused: false,
        };
        self.roster.end(job, &mut attempt.job, marks, ended, world);
        if let Some(ending) = report.ending {
            if let Some(profile) = report.profile {
                self.roster
                    .keep_profile(job.place(rank), profile, attempt.started, world);
            }
            attempt.end_seat(rank, ending, &self.roster, world);
            self.leave_group(id, world);
            self.settle(id, world);
        }
    }

    /// The agent is back, and says that it has the seats in `held`.
    pub fn catch_up(&mut self, agent: AgentId, held: &[Seat], world: &mut World) {
        self.is_waiting = false;
        for seat in world.fleet[agent].seats() {
            if let Some(attempt) = self.attempts.get_mut(&seat.attempt) {
                attempt.catch_up(
                    seat.rank as usize,
                    held.contains(&seat),
                    &self.roster,
                    world,
                );
            }
        }
    }

    /// The agent is out of touch, and may come back.
    pub fn disturb(&mut self, agent: AgentId, world: &mut World) {
        self.for_each_seat(agent, world, |attempt, rank, _| attempt.disturb(rank));
    }

    /// The agent has been paused or resumed. What a pause does to a job is no fault of either end.
    pub fn note_pause(&mut self, agent: AgentId, world: &mut World) {
        self.is_waiting = false;
        if world.fleet[agent].is_paused() {
            self.disturb(agent, world);
        }
    }

    /// The agent's workers are gone, and it will not report on them.
    pub fn desert(&mut self, agent: AgentId, world: &mut World) {
        self.is_waiting = false;
        self.for_each_seat(agent, world, Attempt::desert);
    }

    fn for_each_seat(
        &mut self,
        agent: AgentId,
        world: &mut World,
        act: impl Fn(&mut Attempt, usize, &mut World),
    ) {
        for seat in world.fleet[agent].seats() {
            if let Some(attempt) = self.attempts.get_mut(&seat.attempt) {
                act(attempt, seat.rank as usize, world);
                self.settle(seat.attempt, world);
            }
        }
    }

    pub fn tick(&mut self, world: &mut World) {
        self.turns.tick();
        let released = self
            .group
            .drop_stragglers(world.now, self.roster.timeout / 2);
        self.release_group(released, world);
        let mut aborted = Vec::new();
        for (&id, attempt) in &mut self.attempts {
            attempt.tick(self.cancelled.is_some(), &self.roster, world);
            aborted.extend(attempt.is_aborted().then_some(id));
        }
        for id in aborted {
            self.settle(id, world);
        }
    }

    /// Takes an attempt out of the group once it is doomed, and concludes it once it is over.
    fn settle(&mut self, id: u64, world: &mut World) {
        let Some(attempt) = self.attempts.get(&id) else {
            return;
        };
        let is_over = attempt.is_over();
        if is_over || attempt.is_aborted() {
            self.leave_group(id, world);
        }
        if is_over && let Some(attempt) = self.attempts.remove(&id) {
            self.conclude(attempt, world);
        }
    }

    fn leave_group(&mut self, id: u64, world: &mut World) {
        let released = self.group.leave(id);
        self.release_group(released, world);
    }

    fn release_group(&mut self, released: BTreeSet<u64>, world: &mut World) {
        for id in released {
            if let Some(attempt) = self.attempts.get_mut(&id) {
                attempt.release(false, world);
            }
        }
    }
}
