//! What must hold in every simulation. It knows the promises, and nothing of the engine.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_proto::v1::{Layout, Measurement, Node, RunState, Seat, Start, Status};
use fleetmark_results::{Batch, LeftOut, Place};

use crate::scheduling::{engine::Change, layout};

/// A spec, and its "from" and "to" ends.
type CellKey = (u32, Place, Place);

struct Holder {
    agent: usize,
    attempt: u64,
    resource: String,
    /// The coordinator can still reach it. If not, only its own agent can keep clear of it.
    is_in_touch: bool,
}

#[derive(Default)]
pub struct Checker {
    pub batches: Vec<Batch>,
    pub cells: BTreeMap<CellKey, Measurement>,
    pub state: RunState,
    pub cancelled_for: Option<String>,
    pub most_at_once: usize,
    holders: Vec<(Seat, Holder)>,
    jobs: BTreeMap<u64, Vec<String>>,
}

impl Checker {
    pub fn committed(&mut self, change: Change) {
        assert!(
            !self.state.has_ended(),
            "a change after the end: {change:?}"
        );
        match change {
            Change::State(state, _) => self.state = state,
            Change::Profile(_) | Change::Layout(_) | Change::Verdict(_) => {}
            Change::Cancelling(reason) => self.cancelled_for = Some(reason),
            Change::Cells(batch) => {
                let (a, b) = batch.places;
                check_group(&batch);
                for cell in &batch.cells {
                    let key = if cell.reversed {
                        (cell.spec, b, a)
                    } else {
                        (cell.spec, a, b)
                    };
                    let measurement = &cell.measurement;
                    assert_eq!(
                        measurement.status() == Status::Ok,
                        measurement.reason.is_empty()
                    );
                    let earlier = self.cells.insert(key, measurement.clone());
                    assert!(earlier.is_none(), "{key:?} ended twice");
                }
                self.batches.push(batch);
            }
        }
    }

    /// A start is not `is_in_touch` if it comes late, on a stream that the coordinator has lost.
    pub fn launched(&mut self, agent: usize, node: &Node, start: &Start, is_in_touch: bool) {
        let seat = start.seat.unwrap();
        let nodes = self
            .jobs
            .entry(seat.attempt)
            .or_insert_with(|| start.nodes.clone());
        assert_eq!(
            *nodes, start.nodes,
            "attempt {} was used for two jobs",
            seat.attempt
        );
        let resources = match start.cells[0].spec.as_ref().unwrap().benchmark.as_str() {
            "net.pair" => vec![format!("the network of {}", node.name)],
            "gpu.pair" | "gpu.group" => vec![start.gpu_uuid.clone()],
            _ => vec![
                start.gpu_uuid.clone(),
                node.inventory.as_ref().unwrap().boot_id.clone(),
            ],
        };
        for resource in resources {
            for (_, other) in &self.holders {
                let clashes = other.resource == resource && other.attempt != seat.attempt;
                assert!(
                    !clashes || other.agent != agent && !(is_in_touch && other.is_in_touch),
                    "{resource} is held twice"
                );
            }
            let holder = Holder {
                agent,
                attempt: seat.attempt,
                resource,
                is_in_touch,
            };
            self.holders.push((seat, holder));
        }
        let attempts: BTreeSet<u64> = self.holders.iter().map(|(seat, _)| seat.attempt).collect();
        self.most_at_once = self.most_at_once.max(attempts.len());
    }

    pub fn stopped(&mut self, seat: Seat) {
        self.holders.retain(|(held, _)| *held != seat);
    }

    pub fn out_of_touch(&mut self, agent: usize) {
        for (_, holder) in self
            .holders
            .iter_mut()
            .filter(|(_, holder)| holder.agent == agent)
        {
            holder.is_in_touch = false;
        }
    }

    pub fn check_end(&self, layout: &Layout) {
        let planned = layout::new_run(layout).coverage.unwrap().planned;
        assert_eq!(self.cells.len() as u64, planned, "not every cell ended");
    }

    pub fn count(&self, status: Status) -> usize {
        self.cells
            .values()
            .filter(|cell| cell.status() == status)
            .count()
    }

    /// The members that groups went without.
    pub fn left_out(&self) -> impl Iterator<Item = &LeftOut> {
        let groups = self.batches.iter().flat_map(|batch| &batch.group);
        groups.flat_map(|group| &group.left_out)
    }

    /// The cells that are not ok, with their two nodes.
    pub fn misses(&self) -> impl Iterator<Item = ([usize; 2], &Measurement)> {
        let missed = self
            .cells
            .iter()
            .filter(|(_, cell)| cell.status() != Status::Ok);
        missed.map(|((_, from, to), cell)| ([from.node(), to.node()], cell))
    }
}

/// A value is of at least two members, and each planned one took part or is accounted for.
fn check_group(batch: &Batch) {
    let is_measured = (batch.cells.iter()).any(|it| it.measurement.status() == Status::Ok);
    if let Some(group) = batch.group.as_ref().filter(|_| is_measured) {
        let planned = BTreeSet::from_iter(group.planned());
        assert!(group.members.len() > 1 && group.members.is_sorted());
        assert_eq!(planned.len(), group.planned().count(), "{group:?}");
        assert_eq!(
            (planned.first(), planned.last()),
            (Some(&batch.places.0), Some(&batch.places.1))
        );
        assert!(
            group
                .left_out
                .iter()
                .all(|it| it.status != Status::Ok && !it.reason.is_empty())
        );
    }
}
