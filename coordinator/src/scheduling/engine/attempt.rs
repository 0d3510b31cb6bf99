//! One attempt at a job: its seats, their exchanges, and how they end.

use std::time::Duration;

use fleetmark_plan::{
    job::{self, Job},
    retry::{CellId, Ending},
};
use fleetmark_proto::{
    CELL_IDS_A_ROUND, MAX_PAYLOAD_BYTES,
    v1::{
        self, Abort, Arrive, Cause, Measured, Pace, Release, Seat, Start, Status,
        coordinator_message::Kind,
    },
};
use fleetmark_results::Place;
use prost::bytes::Bytes;

use super::{
    World,
    context::{Claim, Flags, StageContext},
    fleet::{AgentId, Presence},
    known_crashes::KnownCrashes,
    pairings::Pairings,
    queue::{JobQueue, ReadyJob},
    validate,
};

/// Agents enforce the time-out themselves, and know better what was going on.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);
/// The time that an agent has to answer an Abort, even if the worker cannot be killed.
const ABORT_GRACE: Duration = Duration::from_secs(8);
/// Other members of a group may be about to fail too, and one attempt should find them all.
const OTHER_CULPRITS_GRACE: Duration = Duration::from_secs(1);
/// An agent that keeps reconnecting is never lost, so it is given that time only so often.
const MAX_RESENT_ABORTS: u32 = 3;

struct Participant {
    place: Place,
    agent: AgentId,
    /// It has a later job in this stage.
    more_to_come: bool,
    is_gone: bool,
    resent_aborts: u32,
}

pub struct Attempt {
    id: u64,
    pub due: ReadyJob,
    pub job: Job,
    /// In a scan's world, the jobs whose cells it measures.
    pub pairings: Option<Pairings>,
    pub claim: Claim,
    pub started: Duration,
    pub workers: job::Attempt,
    /// By rank.
    participants: Vec<Participant>,
    /// How many of them are not gone.
    live: usize,
    exchange: u32,
    last_payloads: Vec<Bytes>,
    deadline: Duration,
    aborted_at: Option<Duration>,
    /// A rank.
    interrupted_by: Option<usize>,
}

impl Attempt {
    pub fn start(
        due: ReadyJob,
        queue: &JobQueue,
        job: Job,
        pairings: Option<Pairings>,
        claim: Claim,
        context: &StageContext,
        world: &mut World,
    ) -> Self {
        world.next_attempt += 1;
        let participant = |place| Participant {
            place,
            agent: context.agent(place),
            more_to_come: queue.has_more(place, due.round),
            is_gone: false,
            resent_aborts: 0,
        };
        let rounds = pairings.as_ref().map_or(0, |it| it.rounds as u32);
        let attempt = Self {
            id: world.next_attempt,
            workers: job::Attempt::new(&job),
            participants: due.members(&job).map(participant).collect(),
            live: job.members.present().len(),
            due,
            job,
            pairings,
            claim,
            started: world.now,
            exchange: 0,
            last_payloads: Vec::new(),
            deadline: world.now + context.timeout * (1 + rounds),
            aborted_at: None,
            interrupted_by: None,
        };
        for (rank, participant) in attempt.participants.iter().enumerate() {
            world.fleet[participant.agent]
                .seats
                .insert((attempt.id, rank as u32));
            attempt.send_start(rank, context, world);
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

    pub fn place(&self, rank: usize) -> Place {
        self.participants[rank].place
    }

    /// Whether that seat is this agent's, and still has a worker.
    pub fn is_live_seat(&self, agent: AgentId, rank: usize) -> bool {
        (self.participants.get(rank)).is_some_and(|seat| seat.agent == agent && !seat.is_gone)
    }

    fn send_start(&self, rank: usize, context: &StageContext, world: &mut World) {
        let endpoint = |rank: usize| context.endpoint(self.place(rank));
        let left = self.deadline.saturating_sub(world.now).min(context.timeout);
        let mut start = Start {
            seat: Some(self.seat(rank)),
            gpu_uuid: self.claim.gpu_uuids[rank].clone(),
            nic: match self.place(rank).is_nic() {
                true => endpoint(rank).nic,
                false => String::new(),
            },
            timeout_ms: left.as_millis().max(1) as u32,
            grouped: context.pace == Pace::Lockstep,
            profile: context.profile,
            more_to_come: self.participants[rank].more_to_come,
            world: self.pairings.as_ref().map(|pairings| v1::World {
                partners: pairings.partners(rank),
                shares_gpus: self.claim.has_a_gpu_twice,
            }),
            ..(self.workers).start(rank, &self.job, &context.layout, context.stage(), endpoint)
        };
        if let Some(group) = &mut start.group {
            group.shares_gpus = self.claim.has_a_gpu_twice;
        }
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
    pub fn catch_up(
        &mut self,
        rank: usize,
        was_started: bool,
        context: &StageContext,
        world: &mut World,
    ) {
        if self.participants[rank].is_gone {
        } else if self.aborted_at.is_some() {
            self.participants[rank].resent_aborts += 1;
            self.send_abort(rank, world);
        } else if !was_started {
            self.send_start(rank, context, world);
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
        self.workers.arrive(rank, arrive.payload.to_vec()) && !self.is_aborted()
    }

    /// Ends the open exchange, to which all have come.
    pub fn release(&mut self, with_payloads: bool, world: &mut World) {
        let payloads = self.workers.release().into_iter().map(Bytes::from);
        self.last_payloads = payloads.filter(|_| with_payloads).collect();
        self.exchange += 1;
        for rank in 0..self.participants.len() {
            self.send_release(rank, world);
        }
    }

    /// Ends and stores the cells that a seat has reported.
    pub fn record(
        &mut self,
        rank: usize,
        cells: Vec<Measured>,
        known_crashes: &mut KnownCrashes,
        context: &StageContext,
        world: &mut World,
    ) {
        let (flags, excused) = (self.claim.flags(), context.is_default_plan);
        let (ids_a_round, world_size) = match self.pairings {
            Some(_) => (CELL_IDS_A_ROUND, self.participants.len() as u32),
            None => (u32::MAX, 0),
        };
        let mut cells = cells.into_iter().peekable();
        while let Some(round) = cells.peek().map(|it| it.cell / ids_a_round) {
            let found = match &mut self.pairings {
                Some(pairings) => pairings.job(rank, round as usize),
                None => Some((&self.due, &mut self.job)),
            };
            let Some((due, job)) = found else {
                cells.next();
                continue;
            };
            let mut ended = Vec::with_capacity(job.remaining().len().min(cells.len()));
            let mut unsupported = Vec::new();
            while let Some(measured) = cells.next_if(|it| it.cell / ids_a_round == round) {
                let cell = CellId(measured.cell % ids_a_round);
                let mut outcome = validate::measurement(measured.measurement.unwrap_or_default());
                outcome.world_size = world_size;
                if !self.workers.report(job, cell, outcome.status()) {
                    continue;
                }
                if outcome.status() == Status::Ok {
                    known_crashes.survived(due.job, cell);
                }
                match measured.unsupported && outcome.status() == Status::Skipped {
                    true => unsupported.push((cell, outcome)),
                    false => ended.push((cell, outcome)),
                }
            }
            context.store(due, job, flags, ended, world);
            context.store(due, job, Flags { excused, ..flags }, unsupported, world);
        }
    }

    pub fn end_seat(
        &mut self,
        rank: usize,
        mut ending: v1::Ending,
        context: &StageContext,
        world: &mut World,
    ) {
        validate::shorten(&mut ending.reason);
        validate::shorten(&mut ending.failed_way);
        let events = validate::events(std::mem::take(&mut ending.events));
        let partner = if self.participants.len() == 2 {
            1 - rank
        } else {
            rank
        };
        context.keep_events((self.place(rank), self.place(partner)), events, world);
        let cause = ending.cause();
        // It waited for a release that had been sent, so the stream to it has stalled.
        if cause == Cause::Timeout && ending.exchange.is_some_and(|open| open < self.exchange) {
            self.interrupt(rank);
        }
        let name = context.name(self.place(rank));
        let mut ending = Ending::new(rank, &name, ending);
        if let (Cause::Timeout, Some(late)) = (cause, self.late_for_exchange(context)) {
            ending.reason = late;
        }
        // Nobody asked for that, so its agent is being stopped.
        if cause == Cause::Aborted && !self.is_aborted() {
            self.interrupt(rank);
        }
        self.vacate(rank);
        let is_cause = self.workers.worker_ended(ending);
        let is_own_fault = cause != Cause::Unreachable && self.interrupted_by.is_none();
        if self.pairings.is_some() && cause != Cause::Complete {
            // Splitting it will find the cause.
            self.abort(world);
        } else if is_cause && is_own_fault && self.participants.len() > 2 {
            self.deadline = self.deadline.min(world.now + OTHER_CULPRITS_GRACE);
        } else if is_cause {
            self.abort(world);
        } else if cause == Cause::PartnerGone && self.participants.len() <= 2 {
            // In a larger group, only the time-out tells a member that waits from one that hangs.
            self.deadline = self.deadline.min(world.now + ABORT_GRACE);
        }
    }

    fn vacate(&mut self, rank: usize) {
        self.participants[rank].is_gone = true;
        self.live -= 1;
    }

    /// Names the participant that the others are waiting for, if there is one.
    fn late_for_exchange(&self, context: &StageContext) -> Option<String> {
        let late = self.workers.late_rank()?;
        Some(format!(
            "{} was not ready to start with the others within {}: check that node, or raise --timeout",
            context.name(self.place(late)),
            humantime::format_duration(context.timeout)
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

    pub fn interrupt(&mut self, rank: usize) {
        if !self.participants[rank].is_gone {
            self.interrupted_by = Some(rank);
        }
    }

    /// The seat's agent will not be heard from.
    pub fn lose_seat(&mut self, rank: usize, world: &mut World) {
        if !self.participants[rank].is_gone {
            self.interrupt(rank);
            self.vacate(rank);
            self.abort(world);
        }
    }

    /// Enforces the deadline. Results that wait in an agent that is away are worth waiting for,
    /// unless `is_urgent`; that agent is lost soon enough.
    pub fn tick(&mut self, is_urgent: bool, context: &StageContext, world: &mut World) {
        let silent: Vec<usize> = match self.aborted_at {
            None if world.now >= self.deadline + DEADLINE_SLACK => {
                return self.time_out(context, world);
            }
            Some(at) if world.now >= at + ABORT_GRACE => (0..self.participants.len())
                .filter(|&rank| !self.participants[rank].is_gone)
                .collect(),
            _ => return,
        };
        for rank in silent {
            let agent = self.participants[rank].agent;
            let is_urgent = is_urgent || self.participants[rank].resent_aborts > MAX_RESENT_ABORTS;
            if world.fleet[agent].link().is_some() {
                if world.now < world.fleet[agent].linked_at + ABORT_GRACE && !is_urgent {
                    continue;
                }
                // Its next Welcome stops the worker before anything else can start there.
                world.unlink(agent, Presence::Away);
            } else if !is_urgent {
                continue;
            }
            self.lose_seat(rank, world);
        }
    }

    fn time_out(&mut self, context: &StageContext, world: &mut World) {
        // Then the wait was only for the others' side of the story.
        if (self.workers.endings.iter()).any(|ending| ending.cause != Cause::Complete) {
            return self.abort(world);
        }
        let reason = self.late_for_exchange(context).unwrap_or_else(|| {
            let timeout = humantime::format_duration(context.timeout);
            format!("the job did not end within {timeout}: raise --timeout if it needs longer")
        });
        self.workers.worker_ended(Ending {
            rank: 0,
            endpoint: context.name(self.place(0)),
            cause: Cause::Timeout,
            reason,
            cell: None,
            failed_way: None,
        });
        self.abort(world);
    }

    pub fn is_aborted(&self) -> bool {
        self.aborted_at.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.live == 0
    }

    /// Once it is over: stores the cells that are not to be tried again, frees the seats and
    /// hands the job back. A cancelled stage ends the cells itself, and a world leaves them open.
    pub fn conclude(
        mut self,
        leaves_cells: bool,
        context: &StageContext,
        world: &mut World,
    ) -> Job {
        if !leaves_cells {
            let interrupted_by = self
                .interrupted_by
                .map(|rank| (rank, context.node_name(self.place(rank))));
            let ended = self.workers.conclude(&mut self.job, interrupted_by);
            context.store(&self.due, &self.job, self.claim.flags(), ended, world);
        }
        for (rank, participant) in (0..).zip(&self.participants) {
            let attempt = self.id;
            world.free_seat(participant.agent, Seat { attempt, rank });
        }
        self.job
    }
}
