//! A job's cells, and one attempt at them. The coordinator's engine and `agent bench` both keep
//! their jobs in these, and differ only in how they reach the workers.

use std::collections::BTreeMap;

use fleetmark_proto::v1::{
    Cause, Cell, Endpoint, Group, Layout, Measurement, Scope, Spec, Stage, Start, Status,
};

use crate::{
    members::Members,
    retry::{CellId, Decision, Ending, History},
};

/// Cells, each with how it ends.
pub type Ended = Vec<(CellId, Measurement)>;

pub fn spec<'a>(layout: &'a Layout, stage: &Stage, cell: CellId) -> &'a Spec {
    &layout.specs[stage.specs[cell.position()] as usize]
}

/// A stage's cells on one endpoint, pair or group, as far as they have not ended.
pub struct Job {
    pub members: Members,
    is_group: bool,
    /// In order.
    remaining: Vec<CellId>,
    pub history: History,
}

impl Job {
    /// `nodes` has each member's node. A pairing measures from both ends, and a group once.
    pub fn new(stage: &Stage, nodes: Vec<usize>) -> Self {
        let is_group = stage.scope() == Scope::Group;
        let sources = if is_group { 1 } else { nodes.len() };
        let from_each = |position| (0..sources).map(move |rank| CellId::new(position, rank));
        Self {
            members: Members::new(nodes),
            is_group,
            remaining: (0..stage.specs.len()).flat_map(from_each).collect(),
            history: History::default(),
        }
    }

    /// The set-up that several pairings share, all of which have the cells that `pairing` has left.
    pub fn world(nodes: Vec<usize>, pairing: &Self) -> Self {
        Self {
            members: Members::new(nodes),
            is_group: false,
            remaining: pairing.remaining.clone(),
            history: History::default(),
        }
    }

    pub fn is_group(&self) -> bool {
        self.is_group
    }

    /// Does without some members, given by rank. If the rest cannot, the cells end as the first
    /// of those says, or one that is absent.
    pub fn go_without(&mut self, outcomes: &BTreeMap<usize, Measurement>) -> Ended {
        let worst = outcomes
            .values()
            .min_by_key(|it| it.status() != Status::Lost);
        let Some(worst) = worst else {
            return Vec::new();
        };
        if self.is_group {
            self.members.leave_out(outcomes);
        }
        match self.is_group && self.members.are_enough() {
            true => Vec::new(),
            false => self.end_all(worst),
        }
    }

    pub fn is_done(&self) -> bool {
        self.remaining.is_empty()
    }

    pub fn remaining(&self) -> &[CellId] {
        &self.remaining
    }

    pub fn awaits(&self, cell: CellId) -> bool {
        self.remaining.binary_search(&cell).is_ok()
    }

    /// False if the cell has ended before, or is none of this job's.
    pub fn end(&mut self, cell: CellId) -> bool {
        let found = self.remaining.binary_search(&cell);
        found.map(|index| self.remaining.remove(index)).is_ok()
    }

    /// Ends each remaining cell for which `outcome` has a measurement.
    pub fn end_where(&mut self, outcome: impl Fn(CellId) -> Option<Measurement>) -> Ended {
        let mut ended = Vec::new();
        self.remaining
            .retain(|&cell| outcome(cell).map(|it| ended.push((cell, it))).is_none());
        ended
    }

    pub fn end_all(&mut self, measurement: &Measurement) -> Ended {
        self.end_where(|_| Some(measurement.clone()))
    }
}

/// One try at the cells that a job has left, with a worker for each member.
pub struct Attempt {
    /// What it was started with: all workers must have the same, however late.
    cells: Vec<CellId>,
    /// By rank: the payload for the open exchange.
    arrived: Vec<Option<Vec<u8>>>,
    /// The lowest rank that has not arrived, and whether any has.
    first_late: usize,
    is_exchanging: bool,
    is_group: bool,
    /// In the order in which they came.
    pub endings: Vec<Ending>,
    measured_any: bool,
}

impl Attempt {
    pub fn new(job: &Job) -> Self {
        Self {
            cells: job.remaining.clone(),
            arrived: vec![None; job.members.present().len()],
            first_late: 0,
            is_exchanging: false,
            is_group: job.is_group,
            endings: Vec::new(),
            measured_any: false,
        }
    }

    /// The part of a worker's `Start` that says what to measure, and with whom. `endpoint` gives
    /// the member of a rank.
    pub fn start(
        &self,
        rank: usize,
        job: &Job,
        layout: &Layout,
        stage: &Stage,
        endpoint: impl Fn(usize) -> Endpoint,
    ) -> Start {
        let all = || (0..self.arrived.len()).map(&endpoint);
        let group = self.is_group.then(|| Group {
            size: self.arrived.len() as u32,
            members: match rank {
                0 => all().map(|member| member.to_string()).collect(),
                _ => Vec::new(),
            },
            shares_gpus: false,
        });
        let cell = |&cell: &CellId| Cell {
            id: cell.0,
            spec: Some(spec(layout, stage, cell).clone()),
            from_rank: cell.source() as u32,
        };
        Start {
            nodes: match self.is_group {
                true => Vec::new(),
                false => all().map(|member| member.node).collect(),
            },
            group,
            cells: self.cells.iter().map(cell).collect(),
            env: layout.plan().env.clone(),
            failed_ways: job.history.failed_ways.clone(),
            ..Start::default()
        }
    }

    /// True if that completes the open exchange.
    pub fn arrive(&mut self, rank: usize, payload: Vec<u8>) -> bool {
        let is_new = self.arrived[rank].replace(payload).is_none();
        self.is_exchanging = true;
        while let Some(Some(_)) = self.arrived.get(self.first_late) {
            self.first_late += 1;
        }
        is_new && self.first_late == self.arrived.len()
    }

    /// Ends the open exchange, and gives its payloads by rank. A group gets only rank 0's, since
    /// everybody's to everybody would grow with the square of its size.
    pub fn release(&mut self) -> Vec<Vec<u8>> {
        (self.first_late, self.is_exchanging) = (0, false);
        let mut payloads = Vec::from_iter(self.arrived.iter_mut().filter_map(Option::take));
        if self.is_group {
            payloads.truncate(1);
        }
        payloads
    }

    /// The first rank that the others are waiting for, if there is one.
    pub fn late_rank(&self) -> Option<usize> {
        Some(self.first_late).filter(|&rank| self.is_exchanging && rank < self.arrived.len())
    }

    /// Ends a cell that a worker has reported on. False if the job was not waiting for it.
    pub fn report(&mut self, job: &mut Job, cell: CellId, status: Status) -> bool {
        let is_new = job.end(cell);
        if is_new && status == Status::Ok {
            self.measured_any = true;
            job.history.measured[cell.source()] = true;
        }
        is_new
    }

    /// True if the other workers are to be stopped. One whose partner is gone is not the cause,
    /// and stopping that partner would hide what it has to say.
    pub fn worker_ended(&mut self, ending: Ending) -> bool {
        let is_cause = !matches!(ending.cause, Cause::Complete | Cause::PartnerGone);
        self.endings.push(ending);
        is_cause
    }

    /// Once every worker is gone: ends the cells that are not to be tried again.
    /// `interrupted_by` is the rank and the node of a member that was out of touch at some point.
    pub fn conclude(mut self, job: &mut Job, interrupted_by: Option<(usize, &str)>) -> Ended {
        if job.is_done() {
            return Vec::new();
        }
        if self.is_group {
            if let Some((rank, node)) = interrupted_by {
                let given_up = job.members.interrupted(rank, node);
                return job.go_without(&given_up);
            }
            let is_late = |&rank: &usize| self.is_exchanging && self.arrived[rank].is_none();
            let late = Vec::from_iter((0..self.arrived.len()).filter(is_late));
            if (job.members).drop_culprits(&self.endings, &late, self.measured_any) {
                return Vec::new();
            }
        }
        for ending in &mut self.endings {
            ending.cell.take_if(|cell| !job.awaits(*cell));
        }
        match job.history.decide(
            self.endings,
            interrupted_by.map(|it| it.1),
            self.measured_any,
        ) {
            Decision::TryAgain => Vec::new(),
            Decision::EndCell(cell, outcome) => {
                job.end_where(|it| (it == cell).then(|| outcome.clone()))
            }
            Decision::EndAll(outcome) => job.end_all(&outcome),
        }
    }
}
