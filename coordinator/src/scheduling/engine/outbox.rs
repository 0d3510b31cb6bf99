//! What the engine wants done.

use std::{collections::VecDeque, sync::Arc};

use fleetmark_proto::v1::{JobProfile, Layout, RunState, Seat, Verdict, coordinator_message::Kind};
use fleetmark_results::Batch;

use super::{LinkId, fleet::AgentId};

/// No more jobs start while this many cells wait to be stored.
const MAX_UNSTORED_CELLS: u64 = 50_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Send(LinkId, Kind),
    /// End a stream. Nothing more is heard from it.
    Close(LinkId, Refusal),
    /// Change a run, in order, and answer with [`Event::Stored`](super::Event::Stored).
    Store(u32, Change),
    /// Diagnose a run from all that is stored of it once the changes so far are, and answer with
    /// [`Event::Reviewed`](super::Event::Reviewed).
    Review {
        run: u32,
        may_retest: bool,
    },
}

/// Why a stream is ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    NameTaken(String),
    Invalid(String),
    /// The agent should connect again.
    Stale,
}

#[derive(Default)]
pub struct Outbox {
    pub actions: Vec<Action>,
    /// For each change that is not yet committed: its cells, and the seats that wait for it.
    unstored: VecDeque<(u64, Vec<(AgentId, Seat)>)>,
    unstored_cells: u64,
}

impl Outbox {
    pub fn store(&mut self, run: u32, change: Change) {
        let cells = match &change {
            Change::Cells(batch) => batch.cells.len() as u64,
            _ => 0,
        };
        self.unstored_cells += cells;
        self.unstored.push_back((cells, Vec::new()));
        self.actions.push(Action::Store(run, change));
    }

    pub fn is_backlogged(&self) -> bool {
        self.unstored_cells >= MAX_UNSTORED_CELLS
    }

    /// Holds a seat back until all changes so far are committed. False if they already are.
    pub fn hold_until_stored(&mut self, agent: AgentId, seat: Seat) -> bool {
        let last = self.unstored.back_mut();
        last.map(|(_, seats)| seats.push((agent, seat))).is_some()
    }

    /// The oldest `count` changes are committed. Returns the seats that waited for them.
    pub fn stored(&mut self, count: usize) -> Vec<(AgentId, Seat)> {
        let mut released = Vec::new();
        for (cells, seats) in self.unstored.drain(..count.min(self.unstored.len())) {
            self.unstored_cells -= cells;
            released.extend(seats);
        }
        released
    }
}

/// A change to a run.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Cells(Batch),
    Profile(JobProfile),
    /// It has been given stages of retests, or its nodes' NICs have been read again.
    Layout(Arc<Layout>),
    Verdict(Box<Verdict>),
    /// Its state, and why or what it waits for.
    State(RunState, String),
    /// It has been told to stop, for this reason, and is writing off its cells.
    Cancelling(String),
}
