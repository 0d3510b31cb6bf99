//! One stage under way: which of its jobs start, wait or are written off.
//!
//! A job whose endpoint is absent, paused or set aside is passed over, so that nobody waits for it.
//! Further passes pick such jobs up if the endpoint has come back, and write them off if not. A group
//! is then measured without it. A scan makes such passes over its worlds first, and writes nothing off.

mod events;
mod worlds;

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_plan::{hostlist, job::Job};
use fleetmark_proto::v1::{Measurement, Pace, Scope, Status};
use fleetmark_results::Place;

use super::{
    World,
    attempt::Attempt,
    context::{Flags, StageContext},
    fleet::Presence,
    job::Progress,
    known_crashes::KnownCrashes,
    locks::Locks,
    lockstep::Lockstep,
    quarantine::Quarantine,
    queue::{JobQueue, ReadyJob},
    scan::Scan,
};
use crate::scheduling::rounds::Schedule;

/// An endpoint that keeps coming and going gets this many passes.
const MAX_PASSES: u32 = 20;

/// By rank: the members that are given up, each with how its cells end.
type WriteOffs = BTreeMap<usize, Measurement>;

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
    Quarantined(Vec<Place>),
}

pub struct Stage {
    context: StageContext,
    progress: Progress,
    queue: JobQueue,
    attempts: BTreeMap<u64, Attempt>,
    locks: Locks,
    lockstep: Lockstep,
    quarantine: Quarantine,
    known_crashes: KnownCrashes,
    scan: Scan,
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
    pub fn new(context: StageContext, progress: Progress) -> Self {
        let worlds = Schedule::of_scan(&context.layout, context.stage());
        Self {
            queue: worlds.map_or_else(|| JobQueue::new(context.schedule()), JobQueue::of_worlds),
            context,
            progress,
            attempts: BTreeMap::new(),
            locks: Locks::default(),
            lockstep: Lockstep::default(),
            quarantine: Quarantine::default(),
            known_crashes: KnownCrashes::default(),
            scan: Scan::default(),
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

    /// How far its oldest job is, if its cells have durations.
    pub fn progress(&self, world: &World) -> String {
        let oldest = self.attempts.values().next();
        let elapsed = oldest.map(|it| world.now - it.started).unwrap_or_default();
        fleetmark_plan::progress(elapsed, self.context.duration)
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
            if !self.queue.is_through() {
                return Step::Busy;
            }
            let is_last = self.obstructed.is_empty();
            if !is_last && let Err(away) = self.start_another_pass(world) {
                self.is_waiting = true;
                return Step::WaitingFor(away);
            }
            if self.queue.is_of_worlds && (is_last || self.is_writing_off) {
                self.queue = JobQueue::new(self.context.schedule());
                self.is_writing_off = false;
                self.passes.clear();
            } else if is_last {
                return Step::Done;
            }
        }
    }

    /// Fails with the nodes that are away, if there is nothing to do but wait for them.
    fn start_another_pass(&mut self, world: &World) -> Result<(), String> {
        let (mut away, mut back, mut hopeless) = (BTreeSet::new(), Vec::new(), Vec::new());
        for &place in &self.obstructed {
            match self.obstacle(place, world) {
                None => back.push(place),
                Some(Obstacle::Away) => drop(away.insert(self.context.node_name(place))),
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
        self.queue.start_again();
        Ok(())
    }

    fn take_due_jobs(&mut self, world: &mut World) {
        // The round that this call has begun to start in lockstep.
        let mut forming = None;
        // It is started whole: endpoints that are still on their way go to later rounds.
        while (self.queue.move_on(&self.progress) || forming.is_some())
            && let Some(next) = self.queue.peek()
        {
            let has_room = !world.outbox.is_backlogged();
            let may_start = match self.context.pace {
                _ if self.cancelled.is_some() => has_room,
                Pace::Eager => has_room,
                Pace::Lockstep if forming.is_some() => forming == Some(next.round),
                Pace::Lockstep | Pace::Serial => has_room && self.attempts.is_empty(),
            };
            let Some(due) = may_start.then(|| self.queue.pop()).flatten() else {
                return;
            };
            if self.queue.is_of_worlds && due.within.is_none() {
                self.take_world(due, world);
            } else if self.take(&due, world) && self.context.pace == Pace::Lockstep {
                forming = Some(due.round);
            }
        }
    }

    /// True if an attempt has started.
    fn take(&mut self, due: &ReadyJob, world: &mut World) -> bool {
        let write_offs = match self.write_offs(due, world) {
            Ok(write_offs) => write_offs,
            Err(places) => {
                self.obstructed.extend(places);
                self.queue.pass(due);
                return false;
            }
        };
        let mut job = self.progress.take(due.job, &due.places);
        self.end_untried(due, &mut job, write_offs, world);
        if job.is_done() {
            self.put_back(due.clone(), job);
            return false;
        }
        let claim = self.context.claim(due.members(&job), &world.fleet);
        if !self.locks.acquire(&claim.resources, due) {
            self.progress.put_back(due.job, job);
            return false;
        }
        let (queue, context) = (&self.queue, &self.context);
        let attempt = Attempt::start(due.clone(), queue, job, None, claim, context, world);
        if self.context.pace == Pace::Lockstep {
            self.lockstep.join(attempt.id());
        }
        self.attempts.insert(attempt.id(), attempt);
        true
    }

    /// Ends the cells that are not worth an attempt.
    fn end_untried(&self, due: &ReadyJob, job: &mut Job, write_offs: WriteOffs, world: &mut World) {
        let store = |job: &Job, ended, world: &mut World| {
            self.context.store(due, job, Flags::default(), ended, world)
        };
        let ended = match &self.cancelled {
            Some(cancelled) => job.end_all(cancelled),
            None => job.go_without(&write_offs),
        };
        store(job, ended, world);
        if job.is_done() {
            return;
        }
        self.context.skip_unsupported(due, job, world);
        let mut ended = self.known_crashes.end_fatal_cells(due.job, job);
        ended.extend(job.go_without(&self.context.missing_gpus(due.members(job), &world.fleet)));
        store(job, ended, world);
    }

    /// Fails with the endpoints for which to pass over the job.
    fn write_offs(&self, due: &ReadyJob, world: &World) -> Result<WriteOffs, Vec<Place>> {
        if self.cancelled.is_some() {
            return Ok(WriteOffs::new());
        }
        let begun = self.progress.begun(due.job);
        let members = begun.map(|job| Vec::from_iter(due.members(job)));
        let members = members.as_deref().unwrap_or(&due.places).iter().enumerate();
        let mut obstacles = Vec::from_iter(
            members.filter_map(|(rank, &place)| Some((rank, place, self.obstacle(place, world)?))),
        );
        // One end decides a pairing, and an absent one says most about its cells.
        if self.context.stage().scope() != Scope::Group {
            obstacles.sort_by_key(|(.., obstacle)| !matches!(obstacle, Obstacle::Absent));
            obstacles.truncate(1);
        }
        let may_return = |(_, place, obstacle): &(_, Place, Obstacle)| {
            let is_final = self.is_writing_off && !matches!(obstacle, Obstacle::Away);
            !is_final && self.has_passes_left(*place)
        };
        if obstacles.iter().any(may_return) {
            return Err(obstacles.into_iter().map(|it| it.1).collect());
        }
        let outcome = |(rank, place, obstacle)| (rank, self.outcome(place, obstacle, world));
        Ok(obstacles.into_iter().map(outcome).collect())
    }

    fn has_passes_left(&self, place: Place) -> bool {
        self.passes.get(&place).is_none_or(|&n| n < MAX_PASSES)
    }

    /// How the cells of an endpoint end that is given up.
    fn outcome(&self, place: Place, obstacle: Obstacle, world: &World) -> Measurement {
        let failed_partners = match obstacle {
            Obstacle::Quarantined(failed_partners) => failed_partners,
            Obstacle::Paused => return self.context.pause(place, &world.fleet),
            _ => return self.context.absence(place, &world.fleet),
        };
        let failed_partners: Vec<String> = failed_partners
            .into_iter()
            .map(|place| self.context.name(place))
            .collect();
        let reason = format!(
            "{} was not measured further after it failed with {}: those cells give the cause",
            self.context.name(place),
            failed_partners.join(", ")
        );
        Measurement::missing(Status::Skipped, reason)
    }

    fn obstacle(&self, place: Place, world: &World) -> Option<Obstacle> {
        let agent = &world.fleet[self.context.agent(place)];
        match agent.presence {
            Presence::Linked(_) if agent.is_paused() => Some(Obstacle::Paused),
            Presence::Linked(_) => self
                .quarantine
                .failed_partners(place)
                .map(Obstacle::Quarantined),
            Presence::Away => Some(Obstacle::Away),
            Presence::Lost | Presence::Absent => Some(Obstacle::Absent),
        }
    }

    /// Deals with what an attempt that is over has left.
    fn conclude(&mut self, mut attempt: Attempt, world: &mut World) {
        for waiting in self.locks.release(&attempt.claim.resources) {
            self.queue.push(waiting);
        }
        let due = attempt.due.clone();
        if let Some(pairings) = attempt.pairings.take() {
            attempt.conclude(true, &self.context, world);
            return self.conclude_world(&due, pairings);
        }
        let job = attempt.conclude(self.cancelled.is_some(), &self.context, world);
        self.put_back(due, job);
    }

    /// Sends the members of a job that is done on, or makes it due again.
    fn put_back(&mut self, due: ReadyJob, mut job: Job) {
        if job.is_done() && due.within.is_some() {
            self.scan.pairing_ended(&due, &job.history);
        }
        self.learn_from(&due, &mut job);
        if self.progress.put_back(due.job, job) {
            self.queue.pass(&due);
        } else {
            self.queue.push(due);
        }
    }

    fn learn_from(&mut self, due: &ReadyJob, job: &mut Job) {
        if !job.is_done() || due.places.len() != 2 || job.is_group() {
            return;
        }
        let history = std::mem::take(&mut job.history);
        if history.measured.contains(&true) {
            self.quarantine.succeeded(&due.places);
        } else if history.troubled {
            self.quarantine.failed(due.job);
        }
        for crash in history.crashes {
            let link_works = history.measured[crash.cell.source()];
            self.known_crashes.crashed(due.job, crash, link_works);
        }
    }
}
