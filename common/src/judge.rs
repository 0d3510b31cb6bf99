//! What becomes of the cells that an attempt left unmeasured. Every path uses something up, so a
//! job always ends.

use crate::v1::{self, Cause, Failure, Measurement, Status};

/// A job is given up after its agents have dropped out of this many attempts.
const MAX_INTERRUPTIONS: u32 = 5;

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
    pub cause: Cause,
    /// It names the node.
    pub reason: String,
    /// The unfinished cell that it was working on.
    pub cell: Option<CellId>,
}

impl Ending {
    /// What the seat of `endpoint` said.
    pub fn new(rank: usize, endpoint: &str, said: v1::Ending) -> Self {
        Self {
            rank,
            cause: said.cause(),
            reason: match said.reason.as_str() {
                "" => format!("{endpoint}: the worker ended without this cell"),
                reason => format!("{endpoint}: {reason}"),
            },
            cell: said.cell.map(CellId),
        }
    }
}

/// How an attempt went.
#[derive(Default)]
pub struct Account {
    /// In the order in which they came.
    pub endings: Vec<Ending>,
    /// A node that was out of touch at some point.
    pub disturbed_by: Option<String>,
    pub measured_any: bool,
}

pub enum Ruling {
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
    interruptions: u32,
    /// The cells (None for the set-up) that have had their second chance.
    retried: Vec<Option<CellId>>,
    timed_out_with_nothing: bool,
}

impl History {
    pub fn rule(&mut self, account: Account) -> Ruling {
        let first = first_cause(account.endings);
        // An agent that is out of touch makes its partner wait, which says nothing of the hardware.
        let speaks_for_itself = (first.as_ref())
            .is_some_and(|ending| matches!(ending.cause, Cause::Skipped | Cause::Signalled));
        if let Some(node) = account.disturbed_by.filter(|_| !speaks_for_itself) {
            return self.interrupted(&node);
        }
        let Some(ending) = first else {
            return Ruling::EndAll(Measurement::failed(
                Failure::Error,
                "no worker said how it ended",
            ));
        };
        let (cell, reason) = (ending.cell, ending.reason.clone());
        let ruling = match ending.cause {
            Cause::Skipped => return Ruling::EndAll(Measurement::missing(Status::Skipped, reason)),
            Cause::Unreachable => Ruling::EndAll(Measurement::failed(Failure::Unreachable, reason)),
            Cause::Error => end(cell, Measurement::failed(Failure::Error, reason)),
            Cause::Timeout => self.timed_out(cell, reason, account.measured_any),
            // A library that exits in a cell will do so again. A signal may come from outside.
            Cause::Exited if cell.is_some() => self.crashed(ending),
            _ if self.second_chance(cell) => return Ruling::TryAgain,
            Cause::Exited | Cause::Signalled => self.crashed(ending),
            _ => Ruling::EndAll(Measurement::failed(Failure::Error, reason)),
        };
        self.troubled = true;
        ruling
    }

    fn interrupted(&mut self, node: &str) -> Ruling {
        self.interruptions += 1;
        if self.interruptions < MAX_INTERRUPTIONS {
            return Ruling::TryAgain;
        }
        let reason = format!("{node} kept dropping out of touch: check its agent and its network");
        Ruling::EndAll(Measurement::missing(Status::Lost, reason))
    }

    fn second_chance(&mut self, cell: Option<CellId>) -> bool {
        let is_first = !self.retried.contains(&cell);
        self.retried.push(cell);
        is_first
    }

    fn crashed(&mut self, ending: Ending) -> Ruling {
        let Ending {
            rank, cell, reason, ..
        } = ending;
        let measurement = Measurement::failed(Failure::Crash, reason.clone());
        self.crashes
            .extend(cell.map(|cell| Crash { cell, rank, reason }));
        end(cell, measurement)
    }

    /// One cell that hangs costs only itself; a job in which all do costs two time-outs.
    fn timed_out(&mut self, cell: Option<CellId>, reason: String, measured_any: bool) -> Ruling {
        let is_hopeless = self.timed_out_with_nothing && !measured_any;
        self.timed_out_with_nothing = !measured_any;
        if cell.is_none() && measured_any {
            return Ruling::TryAgain;
        }
        end(
            cell.filter(|_| !is_hopeless),
            Measurement::missing(Status::Timeout, reason),
        )
    }
}

/// The reason for a cell that a paused agent does not measure.
pub fn paused(why: &str) -> String {
    format!("the node is paused ({why}): run again once `agent resume` has freed it")
}

fn end(cell: Option<CellId>, measurement: Measurement) -> Ruling {
    match cell {
        Some(cell) => Ruling::EndCell(cell, measurement),
        None => Ruling::EndAll(measurement),
    }
}

/// The ending that explains the others. A killed worker can make its partner fail first.
fn first_cause(endings: Vec<Ending>) -> Option<Ending> {
    endings.into_iter().min_by_key(|ending| match ending.cause {
        Cause::Signalled => 0,
        Cause::Skipped | Cause::Unreachable | Cause::Error | Cause::Timeout | Cause::Exited => 1,
        Cause::PartnerGone | Cause::Unspecified => 2,
        Cause::Aborted | Cause::Complete => 3,
    })
}
