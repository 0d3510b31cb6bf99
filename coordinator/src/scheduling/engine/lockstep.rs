//! Jobs whose timed sections start together. All of them already hold their resources.

use std::{collections::BTreeSet, mem, time::Duration};

#[derive(Default)]
pub struct Lockstep {
    members: BTreeSet<u64>,
    waiting: BTreeSet<u64>,
    waiting_since: Duration,
}

impl Lockstep {
    pub fn join(&mut self, attempt: u64) {
        self.members.insert(attempt);
    }

    /// Each of these returns the attempts that may now go on.
    pub fn arrive(&mut self, attempt: u64, now: Duration) -> BTreeSet<u64> {
        if !self.members.contains(&attempt) {
            return BTreeSet::from([attempt]);
        }
        if self.waiting.is_empty() {
            self.waiting_since = now;
        }
        self.waiting.insert(attempt);
        self.release_if_complete()
    }

    pub fn leave(&mut self, attempt: u64) -> BTreeSet<u64> {
        self.members.remove(&attempt);
        self.waiting.remove(&attempt);
        self.release_if_complete()
    }

    /// One job that hangs must not run the others into their own deadlines.
    pub fn drop_stragglers(&mut self, now: Duration, patience: Duration) -> BTreeSet<u64> {
        if !self.waiting.is_empty() && now - self.waiting_since >= patience {
            self.members.clone_from(&self.waiting);
        }
        self.release_if_complete()
    }

    fn release_if_complete(&mut self) -> BTreeSet<u64> {
        if self.waiting.len() == self.members.len() {
            mem::take(&mut self.waiting)
        } else {
            BTreeSet::new()
        }
    }
}
