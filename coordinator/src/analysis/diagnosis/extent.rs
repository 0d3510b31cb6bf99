//! What the plan's cells have measured, so that a verdict can say what it does not cover.

use fleetmark_proto::v1::{self, Coverage, Layout, Status};
use fleetmark_results::{Cell, Site, baseline::Matrices};

pub struct Extent {
    by_spec: Vec<Coverage>,
    network_cells: u64,
    /// By place: whether it has had one of those.
    on_network: Vec<bool>,
}

impl Extent {
    pub fn new(layout: &Layout, site: &Site) -> Self {
        Self {
            by_spec: vec![Coverage::default(); layout.specs.len()],
            network_cells: 0,
            on_network: vec![false; site.places.len()],
        }
    }

    pub fn add(&mut self, site: &Site, cell: &Cell) {
        let status = cell.measurement.status();
        if let (0, Some(coverage)) = (cell.retest, self.by_spec.get_mut(cell.spec)) {
            *coverage.of(status) += 1;
            if status == Status::Ok && cell.leaves_machine() {
                self.network_cells += 1;
                let ends = [cell.trip.0, cell.trip.1];
                let members = cell.group.as_ref().map_or(&ends[..], |it| &it.members);
                for gpu in members.iter().filter_map(|&it| site.gpu_at(it)) {
                    self.on_network[site.index(gpu)] = true;
                }
            }
        }
    }

    pub fn finish(&self, layout: &Layout, matrices: &Matrices) -> v1::Extent {
        let places = matrices.site.places.iter().zip(&self.on_network);
        let mut extent = v1::Extent {
            gpus_off_network: places
                .filter(|(it, on)| it.gpu().is_some() && !**on)
                .count() as u64,
            node_pairs: matrices.coverage().between,
            network_cells: self.network_cells,
            ..v1::Extent::default()
        };
        for (spec, mut own) in layout.specs.iter().zip(self.by_spec.iter().copied()) {
            use Status::{Cancelled, Failed, Lost, Ok, Skipped, Timeout};
            let sum = extent.benchmarks.entry(spec.benchmark.clone()).or_default();
            sum.planned += own.ended();
            for status in [Ok, Skipped, Failed, Timeout, Lost, Cancelled] {
                *sum.of(status) += *own.of(status);
            }
        }
        extent
    }
}
