//! What becomes of the cells that an attempt left unmeasured. Every path uses something up, so a
//! job always ends.

use fleetmark_proto::v1::{self, Cause, Failure, Measurement, Status};

/// A job is given up after its agents have dropped out of this many attempts.
pub(crate) const MAX_INTERRUPTIONS: u32 = 5;

/// More than any benchmark has of ways to set up.
const MAX_FAILED_WAYS: usize = 8;

/// A cell of a job: one of the stage's specs, in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CellId(pub u32);

impl CellId {
    pub fn new(position: usize, from_rank: usize) -> Self {
        Self((position * 2 + from_rank) as u32)
    }

    /// Its spec's position in the stage.
    pub fn position(self) -> usize {
        self.0 as usize / 2
    }

    /// The rank that is its "from" end.
    pub fn source(self) -> usize {
        self.0 as usize % 2
    }
}

/// A worker died in a cell.
pub struct Crash {
    pub cell: CellId,
    pub rank: usize,
    pub reason: String,
}

/// Why a worker is gone.
pub struct Ending {
    pub rank: usize,
    pub endpoint: String,
    pub cause: Cause,
    /// It names the node.
    pub reason: String,
    /// The unfinished cell that it was working on.
    pub cell: Option<CellId>,
    /// The way to set up that it was trying, if there is another.
    pub failed_way: Option<String>,
}

impl Ending {
    /// What the seat of `endpoint` said.
    pub fn new(rank: usize, endpoint: &str, said: v1::Ending) -> Self {
        Self {
            rank,
            endpoint: endpoint.to_owned(),
            cause: said.cause(),
            reason: match said.reason.as_str() {
                "" => format!("{endpoint}: the worker ended without this cell"),
                reason => format!("{endpoint}: {reason}"),
            },
            cell: said.cell.map(CellId),
            failed_way: Some(said.failed_way).filter(|way| !way.is_empty()),
        }
    }
}

pub(crate) enum Decision {
    TryAgain,
    /// The others are tried again.
    EndCell(CellId, Measurement),
    EndAll(Measurement),
}

/// What a job's attempts have shown so far.
#[derive(Default)]
pub struct History {
    /// By direction.
    pub measured: [bool; 2],
    /// A worker was lost to a crash, an error or a hang.
    pub troubled: bool,
    pub crashes: Vec<Crash>,
    /// The ways to set up that are not to be tried again.
    pub failed_ways: Vec<String>,
    /// Why the first of them failed. That is the one that ought to have worked.
    first_failure: Option<String>,
    interruptions: u32,
    /// The cells (None for the set-up) that have had their second chance.
    retried: Vec<Option<CellId>>,
    timed_out_with_nothing: bool,
}

impl History {
    pub(crate) fn decide(
        &mut self,
        endings: Vec<Ending>,
        interrupted_by: Option<&str>,
        measured_any: bool,
    ) -> Decision {
        let first = first_cause(endings);
        // An agent that is out of touch makes its partner wait, which says nothing of the hardware.
        let speaks_for_itself = (first.as_ref())
            .is_some_and(|ending| matches!(ending.cause, Cause::Skipped | Cause::Signalled));
        if let Some(node) = interrupted_by.filter(|_| !speaks_for_itself) {
            return self.interrupted(node);
        }
        let Some(mut ending) = first else {
            return Decision::EndAll(Measurement::failed(
                Failure::Error,
                "no worker said how it ended",
            ));
        };
        if self.falls_back(&mut ending) {
            return Decision::TryAgain;
        }
        let (cell, reason) = (ending.cell, ending.reason.clone());
        let decision = match ending.cause {
            Cause::Skipped => {
                return Decision::EndAll(Measurement::missing(Status::Skipped, reason));
            }
            Cause::Unreachable => {
                Decision::EndAll(Measurement::failed(Failure::Unreachable, reason))
            }
            Cause::Error => end(cell, Measurement::failed(Failure::Error, reason)),
            Cause::Timeout => self.timed_out(cell, reason, measured_any),
            // A library that exits in a cell will do so again. A signal may come from outside.
            Cause::Exited if cell.is_some() => self.crashed(ending),
            _ if self.second_chance(cell) => return Decision::TryAgain,
            Cause::Exited | Cause::Signalled => self.crashed(ending),
            _ => Decision::EndAll(Measurement::failed(Failure::Error, reason)),
        };
        self.troubled = true;
        decision
    }

    /// Whether there is another way to set up. If the last has failed too, says why the first did.
    fn falls_back(&mut self, ending: &mut Ending) -> bool {
        let has_room = self.failed_ways.len() < MAX_FAILED_WAYS;
        if let Some(way) = ending.failed_way.take().filter(|_| has_room) {
            self.failed_ways.push(way);
            self.first_failure.get_or_insert(ending.reason.clone());
            return true;
        }
        let has_failed = matches!(
            ending.cause,
            Cause::Error | Cause::Exited | Cause::Signalled
        );
        if let Some(first) = self
            .first_failure
            .as_ref()
            .filter(|_| has_failed && ending.cell.is_none())
        {
            ending.reason = format!("{first}; no other way worked either");
        }
        false
    }

    fn interrupted(&mut self, node: &str) -> Decision {
        self.interruptions += 1;
        if self.interruptions < MAX_INTERRUPTIONS {
            return Decision::TryAgain;
        }
        Decision::EndAll(kept_dropping_out(node))
    }

    fn second_chance(&mut self, cell: Option<CellId>) -> bool {
        let is_first = !self.retried.contains(&cell);
        self.retried.push(cell);
        is_first
    }

    fn crashed(&mut self, ending: Ending) -> Decision {
        let Ending {
            rank, cell, reason, ..
        } = ending;
        let measurement = Measurement::failed(Failure::Crash, reason.clone());
        self.crashes
            .extend(cell.map(|cell| Crash { cell, rank, reason }));
        end(cell, measurement)
    }

    /// One cell that hangs costs only itself; a job in which all do costs two time-outs.
    fn timed_out(&mut self, cell: Option<CellId>, reason: String, measured_any: bool) -> Decision {
        let is_hopeless = self.timed_out_with_nothing && !measured_any;
        self.timed_out_with_nothing = !measured_any;
        if cell.is_none() && measured_any {
            return Decision::TryAgain;
        }
        end(
            cell.filter(|_| !is_hopeless),
            Measurement::missing(Status::Timeout, reason),
        )
    }
}

pub(crate) fn kept_dropping_out(node: &str) -> Measurement {
    let reason = format!("{node} kept dropping out of touch: check its agent and its network");
    Measurement::missing(Status::Lost, reason)
}

/// The reason for a cell that a paused agent does not measure.
pub fn paused(why: &str) -> String {
    format!("the node is paused ({why}): run again once `agent resume` has freed it")
}

fn end(cell: Option<CellId>, measurement: Measurement) -> Decision {
    match cell {
        Some(cell) => Decision::EndCell(cell, measurement),
        None => Decision::EndAll(measurement),
    }
}

/// The ending that explains the others. A killed worker can make its partner fail first.
fn first_cause(endings: Vec<Ending>) -> Option<Ending> {
    endings.into_iter().min_by_key(|ending| match ending.cause {
        Cause::Signalled => 0,
        // An end that is too old to understand why its partner declines sees an error.
        Cause::Skipped => 1,
        Cause::Unreachable | Cause::Error | Cause::Timeout | Cause::Exited => 2,
        Cause::PartnerGone | Cause::Unspecified => 3,
        Cause::Aborted | Cause::Complete => 4,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fail(history: &mut History, way: &str, reason: &str) -> Decision {
        let said = v1::Ending {
            cause: Cause::Error.into(),
            reason: reason.into(),
            failed_way: way.into(),
            ..v1::Ending::default()
        };
        history.decide(vec![Ending::new(0, "n1", said)], None, false)
    }

    #[test]
    fn each_way_is_tried_and_the_reason_is_that_of_the_first() {
        let mut history = History::default();
        for way in ["ibrc", "ibdevx"] {
            assert!(matches!(fail(&mut history, way, way), Decision::TryAgain));
        }
        assert_eq!(history.failed_ways, ["ibrc", "ibdevx"]);
        let Decision::EndAll(ended) = fail(&mut history, "", "ucx") else {
            panic!("the job goes on");
        };
        assert_eq!(ended.reason, "n1: ibrc; no other way worked either");
    }

    #[test]
    fn an_end_that_declines_explains_its_partners_error() {
        let endings = [(0, Cause::Error), (1, Cause::Skipped)].map(|(rank, cause)| {
            let said = v1::Ending {
                cause: cause.into(),
                ..v1::Ending::default()
            };
            Ending::new(rank, "n1", said)
        });
        assert_eq!(first_cause(endings.into()).unwrap().cause, Cause::Skipped);
    }

    #[test]
    fn a_worker_that_always_has_another_way_is_given_up() {
        let mut history = History::default();
        let again =
            (0..100).take_while(|_| matches!(fail(&mut history, "x", ""), Decision::TryAgain));
        assert_eq!(again.count(), MAX_FAILED_WAYS);
    }
}
