//! One pass through a schedule. Each endpoint takes its jobs in round order, and a job is due
//! once all its endpoints have come to it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use fleetmark_plan::job::Job;
use fleetmark_results::Place;

use super::job::{JobId, Progress};
use crate::scheduling::rounds::{Schedule, Turn};

/// Walking past millions of jobs that are done or obstructed takes seconds, in which the engine
/// would send no heartbeat. So a pass looks at only so many slots between two ticks.
const SLOTS_A_TICK: u32 = 250_000;

/// A job whose endpoints have all come to it. They stay there until it is passed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadyJob {
    pub round: u32,
    pub job: JobId,
    /// Its members as planned, in order.
    pub places: Arc<[Place]>,
    /// The scan's world that it is all or part of, which is due again after it.
    pub within: Option<Arc<ReadyJob>>,
}

impl ReadyJob {
    /// Some of a world's members, in order.
    pub fn part_of(world: &Arc<Self>, places: &[Place]) -> Self {
        Self {
            round: world.round,
            job: JobId(places[0], places[places.len() - 1]),
            places: places.into(),
            within: Some(world.clone()),
        }
    }

    /// Those that take part now, by rank.
    pub fn members<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = Place> + 'a {
        job.members.present().iter().map(|&it| self.places[it])
    }
}

pub struct JobQueue {
    schedule: Schedule,
    /// Its jobs are a scan's worlds, of which only the pairs are ever done.
    pub is_of_worlds: bool,
    /// For each job that is not due yet: how many of its endpoints have come to it. Worlds of
    /// different rounds may have the same first and last.
    waiting: HashMap<(u32, JobId), usize>,
    /// The endpoints that are on their way, each with the round from which to look for its slot.
    moving: Vec<(usize, u32)>,
    budget: u32,
    due: BTreeSet<ReadyJob>,
    unpassed: usize,
}

impl JobQueue {
    pub fn new(schedule: Schedule) -> Self {
        let mut queue = Self {
            schedule,
            is_of_worlds: false,
            waiting: HashMap::new(),
            moving: Vec::new(),
            budget: SLOTS_A_TICK,
            due: BTreeSet::new(),
            unpassed: 0,
        };
        queue.start_again();
        queue
    }

    pub fn of_worlds(schedule: Schedule) -> Self {
        Self {
            is_of_worlds: true,
            ..Self::new(schedule)
        }
    }

    /// Begins a pass over the jobs that are not done.
    pub fn start_again(&mut self) {
        self.waiting.clear();
        self.moving = (0..self.schedule.places().len())
            .map(|index| (index, 0))
            .collect();
    }

    pub fn tick(&mut self) {
        self.budget = SLOTS_A_TICK;
    }

    /// The due job of the earliest round.
    pub fn peek(&self) -> Option<&ReadyJob> {
        self.due.first()
    }

    pub fn pop(&mut self) -> Option<ReadyJob> {
        self.due.pop_first()
    }

    /// Makes a popped job due again.
    pub fn push(&mut self, due: ReadyJob) {
        self.due.insert(due);
    }

    /// Sends a popped job's endpoints on, whether or not it is done.
    pub fn pass(&mut self, due: &ReadyJob) {
        if let Some(world) = &due.within {
            return self.push(ReadyJob::clone(world));
        }
        self.unpassed -= 1;
        for &place in &*due.places {
            self.moving.push((self.index(place), due.round + 1));
        }
    }

    /// Whether the endpoint has a job after that round.
    pub fn has_more(&self, place: Place, round: u32) -> bool {
        self.schedule.next(self.index(place), round + 1).is_some()
    }

    /// The pairs among some members of a world that it measures.
    pub fn pairs(&self, world: &ReadyJob, members: &[Place]) -> Vec<JobId> {
        let members = Vec::from_iter(members.iter().map(|&it| (it, self.index(it))));
        let mut pairs = Vec::new();
        for (position, &(a, first)) in members.iter().enumerate() {
            let later = members[position + 1..].iter();
            let partners = later.filter(|it| self.schedule.measures([first, it.1], world.round));
            pairs.extend(partners.map(|it| JobId(a, it.0)));
        }
        pairs
    }

    fn index(&self, place: Place) -> usize {
        self.schedule.places().partition_point(|&it| it < place)
    }

    pub fn is_through(&self) -> bool {
        self.unpassed == 0 && self.moving.is_empty()
    }

    /// Brings every endpoint to its next job that is not done. False if that needs another tick.
    pub fn move_on(&mut self, progress: &Progress) -> bool {
        while self.budget > 0
            && let Some((index, round)) = self.moving.pop()
        {
            self.budget -= 1;
            if let Some(slot) = self.schedule.next(index, round) {
                self.advance_to(index, slot, progress);
            }
        }
        self.moving.is_empty()
    }

    fn advance_to(&mut self, index: usize, slot: Turn, progress: &Progress) {
        let (places, members) = (self.schedule.places(), self.schedule.members(index, slot));
        let job = JobId(places[members[0]], places[members[members.len() - 1]]);
        if !self.is_of_worlds && progress.is_done(job) {
            return self.moving.push((index, slot.round + 1));
        }
        let waiting = self.waiting.entry((slot.round, job)).or_default();
        *waiting += 1;
        if *waiting == members.len() {
            self.waiting.remove(&(slot.round, job));
            self.unpassed += 1;
            self.due.insert(ReadyJob {
                round: slot.round,
                job,
                places: members.iter().map(|&member| places[member]).collect(),
                within: None,
            });
        }
    }
}
