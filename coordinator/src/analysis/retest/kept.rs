//! The cells that a run takes over from an earlier one.

use std::collections::{BTreeSet, HashMap};

use fleetmark_plan::limits::Limits;
use fleetmark_proto::v1::{Finding, Layout, Status};
use fleetmark_results::{Batch, Cell, Group, Place, Site};

use super::{nodes, scope::Scope};
use crate::scheduling::rounds::{Jobs, Schedule};

/// Chooses among an earlier run's cells.
pub struct Kept {
    old: Layout,
    site: Site,
    scope: Scope,
    /// Empty unless it is a retest. A breach may have no finding of its own.
    limits: Limits,
    /// By old index: the new one, unless none of the node's cells stand.
    nodes: Vec<Option<usize>>,
    /// By old places. What was measured on the old parts says nothing of the new ones.
    replaced: BTreeSet<Place>,
    /// By stage of the new run.
    jobs: Vec<Jobs>,
}

impl Kept {
    /// The cells that `findings` touch are not kept.
    pub(super) fn new(old: Layout, new: &Layout, findings: &[Finding]) -> Self {
        let (site, is_retest) = (Site::new(&old), new.plan().retest != 0);
        let numbers =
            HashMap::<&str, usize>::from_iter(new.nodes.iter().map(|it| &*it.name).zip(0..));
        let (mut nodes, mut replaced) = (Vec::new(), BTreeSet::new());
        for (index, was) in old.nodes.iter().enumerate() {
            // A retest must not accept a node that has died since.
            let number = numbers.get(&*was.name).copied().filter(|&it| {
                nodes::has_same_slots(was, &new.nodes[it]) && !(is_retest && new.nodes[it].absent)
            });
            nodes.push(number);
            for (place, _) in number
                .iter()
                .flat_map(|&it| nodes::replacements(was, &new.nodes[it]))
            {
                let place = place.on_node(index);
                // The whole machine may be another.
                replaced.extend([place, place.whole()].into_iter().chain(site.gpu_at(place)));
            }
        }
        Self {
            jobs: Vec::from_iter(new.stages.iter().map(|it| Schedule::new(new, it).to_jobs())),
            limits: match is_retest {
                true => Limits::of(&old),
                false => Limits::default(),
            },
            scope: Scope::new(&old, &site, findings),
            old,
            site,
            nodes,
            replaced,
        }
    }

    /// The part of one of the earlier run's batches that is kept, as the new run has it.
    pub fn keep(&self, mut batch: Batch) -> Option<Batch> {
        let is_replaced = |it| {
            [it, self.site.subject(it)]
                .iter()
                .any(|it| self.replaced.contains(it))
        };
        if batch.is_partial() || batch.named().any(is_replaced) {
            return None;
        }
        if !batch.events.is_empty() {
            // What a part has counted stands for as long as its cells do.
            let stands = !self.scope.has_events(&self.old, &self.site, &batch);
            return self
                .renumber(Batch { retest: 0, ..batch })
                .filter(|_| stands);
        }
        let mut cells = batch.clone().into_cells();
        batch
            .cells
            .retain(|_| cells.next().is_some_and(|it| self.holds(&it)));
        let mut batch = self.renumber(batch).filter(|it| !it.cells.is_empty())?;
        // A node that was absent has only now found its place in the topology.
        if let (a, b) = batch.places
            && a > b
        {
            batch.places = (b, a);
            batch.cells.iter_mut().for_each(|it| it.reversed ^= true);
        }
        self.jobs.get(batch.stage)?.has(&batch).then_some(batch)
    }

    /// Whether its value still stands.
    fn holds(&self, cell: &Cell) -> bool {
        let is_past_limit = || {
            let bounds = self.limits.bounds(cell.spec, self.site.limit_reach(cell));
            (bounds.zip(cell.measurement.value)).is_some_and(|(it, value)| it.margin(value) < 0.0)
        };
        cell.retest == 0
            && cell.measurement.status() == Status::Ok
            && !self.scope.has(&self.old, &self.site, cell)
            && !is_past_limit()
    }

    fn renumber(&self, batch: Batch) -> Option<Batch> {
        let place = |it: Place| Some(it.on_node((*self.nodes.get(it.node())?)?));
        let group = match &batch.group {
            Some(group) => Some(Group {
                members: group
                    .members
                    .iter()
                    .map(|&it| place(it))
                    .collect::<Option<_>>()?,
                left_out: Vec::new(),
            }),
            None => None,
        };
        Some(Batch {
            places: (place(batch.places.0)?, place(batch.places.1)?),
            group: group.map(Into::into),
            ..batch
        })
    }
}
