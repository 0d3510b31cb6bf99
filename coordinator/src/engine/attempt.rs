//! One attempt at a job: its seats, their exchanges, and how they end.

use std::time::Duration;

use fleetmark_common::judge::{Account, Ending};
use fleetmark_proto::{
    MAX_PAYLOAD_BYTES,
    v1::{self, Abort, Arrive, Cause, Pace, Release, Seat, Start, coordinator_message::Kind},
};
use prost::bytes::Bytes;

use super::{
    World,
    fleet::{AgentId, Presence},
    job::{CellId, Job},
    roster::{Claim, Roster},
    turns::Due,
    vet,
};

/// Agents enforce the time-out themselves, and know better what was going on.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);
/// The time that an agent has to answer an Abort, even if the worker cannot be killed.
const ABORT_GRACE: Duration = Duration::from_secs(8);
/// An agent that keeps reconnecting is never lost, so it is given that time only so often.
const MAX_RESENT_ABORTS: u32 = 3;

struct Participant {
    agent: AgentId,
    /// Its payload for the open exchange.
    arrived: Option<Bytes>,
    is_gone: bool,
    resent_aborts: u32,
}

pub struct Attempt {
    id: u64,
    pub due: Due,
    pub job: Job,
    pub claim: Claim,
    pub measured_any: bool,
    pub started: Duration,
    /// What it was started with: all participants must have the same, however late.
    cells: Vec<CellId>,
    participants: Vec<Participant>,
    exchange: u32,
    last_payloads: Vec<Bytes>,
    deadline: Duration,
    aborted_at: Option<Duration>,
    endings: Vec<Ending>,
    disturbed_by: Option<AgentId>,
}

impl Attempt {
    pub fn start(due: Due, job: Job, claim: Claim, roster: &Roster, world: &mut World) -> Self {
        world.next_attempt += 1;
        let participant = |place| Participant {
            agent: roster.agent(place),
            arrived: None,
            is_gone: false,
            resent_aborts: 0,
        };
        let attempt = Self {
            id: world.next_attempt,
            cells: job.remaining().to_vec(),
            participants: due.job.places().map(participant).collect(),
            due,
            job,
            claim,
            measured_any: false,
            started: world.now,
            exchange: 0,
            last_payloads: Vec::new(),
            deadline: world.now + roster.timeout,
            aborted_at: None,
            endings: Vec::new(),
            disturbed_by: None,
        };
        for (rank, participant) in attempt.participants.iter().enumerate() {
            world.fleet[participant.agent]
                .seats
                .insert((attempt.id, rank as u32));
            attempt.send_start(rank, roster, world);
        }
        attempt
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    fn seat(&self, rank: usize) -> Seat {
        Seat {
            attempt: self.id,
            rank: rank as u32,
        }
    }

    /// Whether that seat is this agent's, and still has a worker.
    pub fn is_live_seat(&self, agent: AgentId, rank: usize) -> bool {
        (self.participants.get(rank)).is_some_and(|seat| seat.agent == agent && !seat.is_gone)
    }

    fn send_start(&self, rank: usize, roster: &Roster, world: &mut World) {
        let cell = |&cell: &CellId| v1::Cell {
            id: cell.0,
            spec: Some(roster.spec(cell).clone()),
            from_rank: cell.source() as u32,
        };
        let start = Start {
            seat: Some(self.seat(rank)),
            nodes: self
                .due
                .job
                .places()
                .map(|place| roster.node_name(place).to_owned())
                .collect(),
            gpu_uuid: self.claim.gpu_uuids[rank].clone(),
            cells: self.cells.iter().map(cell).collect(),
            timeout_ms: self.deadline.saturating_sub(world.now).as_millis().max(1) as u32,
            grouped: roster.pace == Pace::Lockstep,
            profile: roster.profile,
            env: roster.env(),
            more_to_come: self.due.more_to_come[rank],
        };
        world.send(self.participants[rank].agent, Kind::Start(start));
    }

    fn send_abort(&self, rank: usize, world: &mut World) {
        let seat = Some(self.seat(rank));
        world.send(self.participants[rank].agent, Kind::Abort(Abort { seat }));
    }

    fn send_release(&self, rank: usize, world: &mut World) {
        let release = Release {
            seat: Some(self.seat(rank)),
            exchange: self.exchange - 1,
            payloads: self.last_payloads.clone(),
        };
        world.send(self.participants[rank].agent, Kind::Release(release));
    }

    /// Sends again what a seat may have missed while its agent was away.
    pub fn catch_up(&mut self, rank: usize, was_started: bool, roster: &Roster, world: &mut World) {
        if self.participants[rank].is_gone {
        } else if self.aborted_at.is_some() {
            self.participants[rank].resent_aborts += 1;
            self.send_abort(rank, world);
        } else if !was_started {
            self.send_start(rank, roster, world);
        }
    }

    /// True if that completes the open exchange.
    pub fn arrive(&mut self, rank: usize, arrive: Arrive, world: &mut World) -> bool {
        if self.exchange.checked_sub(1) == Some(arrive.exchange) {
            self.send_release(rank, world);
        }
        if arrive.exchange != self.exchange || arrive.payload.len() > MAX_PAYLOAD_BYTES {
            return false;
        }
        // A copy, since the payload is a slice that keeps its stream's whole buffer alive.
        let payload = Bytes::copy_from_slice(&arrive.payload);
        let is_new = self.participants[rank].arrived.replace(payload).is_none();
        is_new
            && self.aborted_at.is_none()
            && self.participants.iter().all(|seat| seat.arrived.is_some())
    }

    /// Ends the open exchange, to which all have come.
    pub fn release(&mut self, with_payloads: bool, world: &mut World) {
        let payloads = self
            .participants
            .iter_mut()
            .filter_map(|seat| seat.arrived.take());
        self.last_payloads = payloads.filter(|_| with_payloads).collect();
        self.exchange += 1;
        for rank in 0..self.participants.len() {
            self.send_release(rank, world);
        }
    }

    pub fn end_seat(
        &mut self,
        rank: usize,
        mut ending: v1::Ending,
        roster: &Roster,
        world: &mut World,
    ) {
        vet::shorten(&mut ending.reason);
        let cause = ending.cause();
        // It waited for a release that had been sent, so the stream to it has stalled.
        if cause == Cause::Timeout && ending.exchange.is_some_and(|open| open < self.exchange) {
            self.disturb(rank);
        }
        let name = roster.name(self.due.job.place(rank));
        let mut ending = Ending::new(rank, &name, ending);
        if let (Cause::Timeout, Some(late)) = (cause, self.late_for_exchange(roster)) {
            ending.reason = late;
        }
        // Nobody asked for that, so its agent is being stopped.
        if cause == Cause::Aborted && !self.is_aborted() {
            self.disturb(rank);
        }
        self.endings.push(ending);
        self.participants[rank].is_gone = true;
        // A partner that is gone will say why by itself; aborting it would hide that.
        if !matches!(cause, Cause::Complete | Cause::PartnerGone) {
            self.abort(world);
        } else if cause == Cause::PartnerGone {
            self.deadline = self.deadline.min(world.now + ABORT_GRACE);
        }
    }

    /// Names the participant that the others are waiting for, if there is one.
    fn late_for_exchange(&self, roster: &Roster) -> Option<String> {
        self.participants
            .iter()
            .find(|seat| seat.arrived.is_some())?;
        let late = self
            .participants
            .iter()
            .position(|seat| seat.arrived.is_none())?;
        Some(format!(
            "{} did not reach the barrier within {}: check that node, or raise --timeout",
            roster.name(self.due.job.place(late)),
            humantime::format_duration(roster.timeout)
        ))
    }

    pub fn abort(&mut self, world: &mut World) {
        if self.aborted_at.is_none() {
            self.aborted_at = Some(world.now);
            for rank in
                (0..self.participants.len()).filter(|&rank| !self.participants[rank].is_gone)
            {
                self.send_abort(rank, world);
            }
        }
    }

    pub fn disturb(&mut self, rank: usize) {
        if !self.participants[rank].is_gone {
            self.disturbed_by = Some(self.participants[rank].agent);
        }
    }

    /// The seat's agent will not be heard from.
    pub fn desert(&mut self, rank: usize, world: &mut World) {
        if !self.participants[rank].is_gone {
            self.disturb(rank);
            self.participants[rank].is_gone = true;
            self.abort(world);
        }
    }

    /// Enforces the deadline. Results that wait in an agent that is away are worth waiting for,
    /// unless `in_a_hurry`; that agent is lost soon enough.
    pub fn tick(&mut self, in_a_hurry: bool, roster: &Roster, world: &mut World) {
        let silent: Vec<usize> = match self.aborted_at {
            None if world.now >= self.deadline + DEADLINE_SLACK => {
                return self.time_out(roster, world);
            }
            Some(at) if world.now >= at + ABORT_GRACE => (0..self.participants.len())
                .filter(|&rank| !self.participants[rank].is_gone)
                .collect(),
            _ => return,
        };
        for rank in silent {
            let agent = self.participants[rank].agent;
            let in_a_hurry =
                in_a_hurry || self.participants[rank].resent_aborts > MAX_RESENT_ABORTS;
            if world.fleet[agent].link().is_some() {
                if world.now < world.fleet[agent].linked_at + ABORT_GRACE && !in_a_hurry {
                    continue;
                }
                // Its next Welcome stops the worker before anything else can start there.
                world.unlink(agent, Presence::Away);
            } else if !in_a_hurry {
                continue;
            }
            self.desert(rank, world);
        }
    }

    fn time_out(&mut self, roster: &Roster, world: &mut World) {
        // Then the wait was only for the other end's side of the story.
        if (self.endings.iter()).any(|ending| ending.cause == Cause::PartnerGone) {
            return self.abort(world);
        }
        let reason = self.late_for_exchange(roster).unwrap_or_else(|| {
            let timeout = humantime::format_duration(roster.timeout);
            format!("the job did not end within {timeout}: raise --timeout if it needs longer")
        });
        self.endings.push(Ending {
            rank: 0,
            cause: Cause::Timeout,
            reason,
            cell: None,
        });
        self.abort(world);
    }

    pub fn is_aborted(&self) -> bool {
        self.aborted_at.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.participants.iter().all(|seat| seat.is_gone)
    }

    /// Says how it went, once it is over.
    pub fn account(&mut self, world: &World) -> Account {
        let remaining = self.job.remaining();
        for ending in &mut self.endings {
            ending.cell = ending
                .cell
                .filter(|cell| remaining.binary_search(cell).is_ok());
        }
        Account {
            endings: std::mem::take(&mut self.endings),
            disturbed_by: self
                .disturbed_by
                .map(|agent| world.fleet[agent].name.clone()),
            measured_any: self.measured_any,
        }
    }

    pub fn vacate(&self, world: &mut World) {
        for (rank, participant) in self.participants.iter().enumerate() {
            world.vacate(participant.agent, self.seat(rank));
        }
    }
}
