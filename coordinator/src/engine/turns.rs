//! One pass through a schedule. Each endpoint takes its turns in round order, and a job is due
//! once all its endpoints have come to it.

use std::collections::BTreeSet;

use super::job::{JobId, Progress};
use crate::schedule::{Schedule, Turn};

/// A job whose endpoints have all come to it. They stay there until it is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Due {
    pub round: u32,
    pub job: JobId,
    /// The job's places, as indexes into the schedule's.
    indexes: (usize, usize),
}

pub struct Turns {
    schedule: Schedule,
    /// For each endpoint, the turn that it has come to. None once it is through.
    at: Vec<Option<Turn>>,
    due: BTreeSet<Due>,
    unpassed: usize,
}

impl Turns {
    pub fn new(schedule: Schedule, progress: &Progress) -> Self {
        let mut turns = Self {
            schedule,
            at: Vec::new(),
            due: BTreeSet::new(),
            unpassed: 0,
        };
        turns.start_again(progress);
        turns
    }

    /// Begins a pass over the jobs that are not done.
    pub fn start_again(&mut self, progress: &Progress) {
        self.at = vec![None; self.schedule.places().len()];
        for index in 0..self.at.len() {
            self.move_on(index, 0, progress);
        }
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
    pub fn pass(&mut self, due: Due, progress: &Progress) {
        let (a, b) = due.indexes;
        self.unpassed -= 1;
        self.move_on(a, due.round + 1, progress);
        if a != b {
            self.move_on(b, due.round + 1, progress);
        }
    }

    pub fn is_through(&self) -> bool {
        self.unpassed == 0
    }

    fn move_on(&mut self, index: usize, mut round: u32, progress: &Progress) {
        let places = self.schedule.places();
        self.at[index] = None;
        while let Some(turn) = self.schedule.next(index, round) {
            let indexes = (index.min(turn.partner), index.max(turn.partner));
            let job = JobId(places[indexes.0], places[indexes.1]);
            if progress.is_done(job) {
                round = turn.round + 1;
                continue;
            }
            self.at[index] = Some(turn);
            if self.at[turn.partner].is_some_and(|other| other.round == turn.round) {
                self.unpassed += 1;
                self.due.insert(Due {
                    round: turn.round,
                    job,
                    indexes,
                });
            }
            return;
        }
    }
}
