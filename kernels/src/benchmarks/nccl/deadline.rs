//! Giving up on the other members a little before the job's time is over.
//!
//! The member that stays silent to the end is then the one to blame.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use crate::{
    contract::{Escape, Stop},
    platform::lock,
};

const POLL: Duration = Duration::from_millis(20);

/// What the other members are waited for, and since when.
type Wait = (&'static str, Instant);

pub(super) struct Deadline {
    at: Instant,
    blocked: Arc<Mutex<Option<Wait>>>,
}

impl Deadline {
    pub fn new(start: Instant, timeout: Duration, escape: Option<Escape>) -> Self {
        // The agent's clock started before this process did.
        let margin = (timeout / 10).clamp(Duration::from_secs(2), Duration::from_secs(10));
        let at = start + (timeout - margin.min(timeout / 2));
        let blocked = Arc::new(Mutex::new(None));
        let watched = Arc::downgrade(&blocked);
        if let Some(escape) = escape {
            thread::spawn(move || {
                thread::sleep(at.saturating_duration_since(Instant::now()));
                while let Some(blocked) = watched.upgrade() {
                    if let Some(wait) = *lock(&blocked) {
                        return escape(gave_up(wait));
                    }
                    thread::sleep(POLL);
                }
            });
        }
        Self { at, blocked }
    }

    pub fn left(&self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    /// Makes a call that may wait for the others and cannot be stopped. If it is still under way
    /// at the deadline, the process ends.
    pub fn blocking<T>(&self, what: &'static str, call: impl FnOnce() -> T) -> T {
        *lock(&self.blocked) = Some((what, Instant::now()));
        let result = call();
        *lock(&self.blocked) = None;
        result
    }

    /// For a loop that waits for the others.
    pub fn check_wait(&self, wait: Wait) -> Result<(), Stop> {
        match self.left() {
            Duration::ZERO => Err(gave_up(wait)),
            _ => Ok(()),
        }
    }

    /// For a loop that makes progress by itself.
    pub fn check_work(&self) -> Result<(), Stop> {
        match self.left() {
            Duration::ZERO => Err(Stop::PartnerGone(
                "the job's time ran out while it filled or checked its buffers: raise --timeout"
                    .into(),
            )),
            _ => Ok(()),
        }
    }
}

fn gave_up((what, since): Wait) -> Stop {
    Stop::PartnerGone(format!(
        "the job's time ran out after it had waited {:.1} s for the other members {what}: if none \
         of them is stuck, raise --timeout",
        since.elapsed().as_secs_f64()
    ))
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_blocked_call_is_escaped_with_what_it_waited_for() {
        let (escaped, stops) = mpsc::channel();
        let escape: Escape = Box::new(move |stop| escaped.send(stop).unwrap());
        let deadline = Deadline::new(Instant::now(), Duration::ZERO, Some(escape));
        let stop = deadline.blocking("to join", || stops.recv().unwrap());
        assert!(
            matches!(&stop, Stop::PartnerGone(why) if why.contains("members to join: if none")),
            "{stop:?}"
        );
        assert!(deadline.check_work().is_err());
    }

    #[test]
    fn it_comes_before_the_time_out() {
        let start = Instant::now();
        for (timeout, given) in [(2, 1), (10, 8), (60, 54), (600, 590)] {
            let deadline = Deadline::new(start, Duration::from_secs(timeout), None);
            assert_eq!(deadline.at - start, Duration::from_secs(given));
        }
    }
}
