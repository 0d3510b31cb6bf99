//! What is normal for a cell, and how far off it is. The verdict and every output ask here.
//!
//! [`Classes`] say which readings are comparable. A [`Baseline`] has the norm of each class, over
//! all of a matrix's specs. [`Typicals`] turn that into a value for each spec.

mod classes;
mod clusters;
mod coverage;
mod groups;
mod noise;
mod norms;
mod tiers;
mod typicals;
mod wiring;

use std::{collections::BTreeSet, sync::Arc};

use fleetmark_proto::v1::{GpuConditions, Layout, Symptom};

pub use self::{
    classes::{Classes, Tier},
    coverage::PairCoverage,
    groups::{GroupNorm, Shape},
    noise::Expected,
    norms::Baseline,
    typicals::Typicals,
};
use crate::{Cell, Place, Reach, Site, matrix::Matrix};

/// All the matrices of a run.
pub struct Matrices {
    pub site: Arc<Site>,
    pub all: Vec<Matrix>,
    /// GPUs whose workers had no CPU on their socket.
    pub misplaced: BTreeSet<Place>,
    /// By spec, an index into `all`. Most of a group benchmark's have none.
    of_spec: Vec<Option<usize>>,
}

impl Matrices {
    pub fn new(layout: &Layout, site: Arc<Site>) -> Self {
        let all = Matrix::all(layout);
        let mut of_spec = vec![None; layout.specs.len()];
        for (index, matrix) in all.iter().enumerate() {
            matrix
                .specs
                .iter()
                .for_each(|&spec| of_spec[spec as usize] = Some(index));
        }
        Self {
            site,
            all,
            misplaced: BTreeSet::new(),
            of_spec,
        }
    }

    /// Whether the run has the cell's spec, and the inventory its endpoints.
    pub fn has_place_for(&self, cell: &Cell) -> bool {
        let members = cell.group.iter().flat_map(|group| group.planned());
        cell.spec < self.of_spec.len()
            && (members.chain([cell.trip.0, cell.trip.1])).all(|place| self.site.has(place))
    }

    /// `layout` has every stage so far, retests too.
    pub fn add(&mut self, layout: &Layout, cell: &Cell) {
        if !self.has_place_for(cell) {
            return;
        }
        match self.of_spec[cell.spec].map(|index| &mut self.all[index]) {
            Some(matrix) if matrix.is_of_subgroups() => {
                (as_pair(layout, cell).iter()).for_each(|it| matrix.add(layout, &self.site, it))
            }
            Some(matrix) if matrix.is_local == (cell.reach() == Reach::Local) => {
                matrix.add(layout, &self.site, cell)
            }
            _ => {}
        }
        let is_misplaced = |(_, gpu): &(Place, &GpuConditions)| {
            let sockets = &gpu.cpu_numa_nodes;
            let is_far = gpu.numa_node.is_some_and(|own| !sockets.contains(&own));
            cell.retest == 0 && !sockets.is_empty() && is_far
        };
        (self.misplaced).extend(cell.conditions().filter(is_misplaced).map(|end| end.0));
    }

    /// Of one matrix, once it has the plan's cells.
    pub fn classes(&mut self, matrix: usize) -> Arc<Classes> {
        self.all[matrix].sort();
        Arc::new(Classes::new(
            self.site.clone(),
            &self.all[matrix],
            &self.misplaced,
        ))
    }

    /// Once all matrices have their classes.
    pub fn coverage(&self) -> PairCoverage {
        PairCoverage::of(&self.site, &self.all)
    }

    pub fn into_typicals(mut self, layout: &Layout) -> Typicals {
        let mut typicals = Typicals::default();
        for index in 0..self.all.len() {
            self.all[index].close_all(layout);
            let baseline = Baseline::new(Symptom::Slow, self.classes(index), &self.all[index]);
            typicals.add(&self.all[index], &baseline);
        }
        typicals.coverage = self.coverage();
        typicals
    }
}

/// The turn of retests that measures every endpoint in subgroups of two, if there has been one.
pub fn turn_of_subgroups(layout: &Layout) -> Option<u32> {
    let mut retests = layout.stages.iter().flat_map(|stage| &stage.retest);
    Some(retests.find(|retest| retest.all_subgroups)?.turn)
}

/// A subgroup of two as both directions of a pair. To the matrix, the first such turn is the plan.
fn as_pair(layout: &Layout, cell: &Cell) -> Vec<Cell> {
    let (Some(&[a, b]), 1..) = (cell.group.as_ref().map(|it| &it.members[..]), cell.retest) else {
        return Vec::new();
    };
    let is_first = turn_of_subgroups(layout) == Some(cell.retest);
    let directed = |trip| Cell {
        trip,
        group: None,
        retest: if is_first { 0 } else { cell.retest },
        ..cell.clone()
    };
    [(a, b), (b, a)].map(directed).into()
}
