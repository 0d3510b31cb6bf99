//! One pass through a schedule. Each endpoint takes its turns in round order, and a job is due
//! once all its endpoints have come to it.

use std::collections::BTreeSet;

use super::job::{JobId, Progress};
use crate::schedule::{Schedule, Turn};

/// Walking past millions of jobs that are done or obstructed takes seconds, in which the engine
/// would send no heartbeat. So a pass looks at only so many turns between two ticks.
const TURNS_A_TICK: u32 = 250_000;

/// A job whose endpoints have all come to it. They stay there until it is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Due {
    pub round: u32,
    pub job: JobId,
    /// The job's places, as indexes into the schedule's.
    indexes: (usize, usize),
    /// By rank: the endpoint has a later turn.
    pub more_to_come: [bool; 2],
}

pub struct Turns {
    schedule: Schedule,
    /// For each endpoint, the turn that it has come to. None while it moves, or is through.
    at: Vec<Option<Turn>>,
    /// The endpoints that are on their way, each with the round from which to look for its turn.
    moving: Vec<(usize, u32)>,
    allowance: u32,
    due: BTreeSet<Due>,
    unpassed: usize,
}

impl Turns {
    pub fn new(schedule: Schedule) -> Self {
        let mut turns = Self {
            schedule,
            at: Vec::new(),
            moving: Vec::new(),
            allowance: TURNS_A_TICK,
            due: BTreeSet::new(),
            unpassed: 0,
        };
        turns.start_again();
        turns
    }

    /// Begins a pass over the jobs that are not done.
    pub fn start_again(&mut self) {
        self.at = vec![None; self.schedule.places().len()];
        self.moving = (0..self.at.len()).map(|index| (index, 0)).collect();
    }

    pub fn tick(&mut self) {
        self.allowance = TURNS_A_TICK;
    }

    /// The due job of the earliest round.
    pub fn peek(&self) -> Option<&Due> {
        self.due.first()
    }

    pub fn pop(&mut self) -> Option<Due> {
        self.due.pop_first()
    }

    /// Makes a popped job due again.
    pub fn push(&mut self, due: Due) {
        self.due.insert(due);
    }

    /// Sends a popped job's endpoints on, whether or not it is done.
    pub fn pass(&mut self, due: Due) {
        let (a, b) = due.indexes;
        self.unpassed -= 1;
        for index in [a, b] {
            if self.at[index].take().is_some() {
                self.moving.push((index, due.round + 1));
            }
        }
    }

    pub fn is_through(&self) -> bool {
        self.unpassed == 0 && self.moving.is_empty()
    }

    /// Brings every endpoint to its next job that is not done. False if that needs another tick.
    pub fn move_on(&mut self, progress: &Progress) -> bool {
        while self.allowance > 0
            && let Some((index, round)) = self.moving.pop()
        {
            self.allowance -= 1;
            if let Some(turn) = self.schedule.next(index, round) {
                self.come_to(index, turn, progress);
            }
        }
        self.moving.is_empty()
    }

    fn come_to(&mut self, index: usize, turn: Turn, progress: &Progress) {
        let places = self.schedule.places();
        let indexes = (index.min(turn.partner), index.max(turn.partner));
        let job = JobId(places[indexes.0], places[indexes.1]);
        if progress.is_done(job) {
            return self.moving.push((index, turn.round + 1));
        }
        self.at[index] = Some(turn);
        if self.at[turn.partner].is_some_and(|other| other.round == turn.round) {
            self.unpassed += 1;
            let has_more = |index| self.schedule.next(index, turn.round + 1).is_some();
            self.due.insert(Due {
                more_to_come: [indexes.0, indexes.1].map(has_more),
                round: turn.round,
                job,
                indexes,
            });
        }
    }
}
