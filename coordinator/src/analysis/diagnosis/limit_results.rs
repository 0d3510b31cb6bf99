//! How the plan's cells stand against each limit.

use std::collections::BTreeSet;

use fleetmark_plan::limits::{Bounds, Limits, reaches};
use fleetmark_proto::v1::{Limit, LimitReach, LimitResult};
use fleetmark_results::{Cell, Site};

/// In the order of the plan's limits, each with its worst cell.
pub struct LimitResults(Vec<(LimitResult, Option<Cell>)>);

impl LimitResults {
    pub fn new(limits: &Limits) -> Self {
        let result = |(_, unit): &(_, String)| LimitResult {
            unit: unit.clone(),
            ..LimitResult::default()
        };
        Self(limits.all.iter().map(|it| (result(it), None)).collect())
    }

    pub fn add(&mut self, limits: &Limits, cell: &Cell, reach: LimitReach) {
        let applying = limits
            .on(cell.spec)
            .filter(|it| cell.retest == 0 && reaches(it.1, reach));
        for (index, limit) in applying {
            let ((result, worst), bounds) = (&mut self.0[index], Bounds::of(limit));
            let Some(value) = cell.measurement.value else {
                result.without_value += 1;
                continue;
            };
            result.cells += 1;
            result.past += u64::from(bounds.margin(value) < 0.0);
            if (result.worst).is_none_or(|it| bounds.margin(value) < bounds.margin(it)) {
                (result.worst, *worst) = (Some(value), Some(cell.clone()));
            }
        }
    }

    pub fn finish(&self, limits: &Limits, site: &Site) -> Vec<LimitResult> {
        let leaves = BTreeSet::from_iter(site.nodes.iter().map(|it| it.topology.as_str()));
        let is_known = site.nodes.len() > 1 && !leaves.contains("");
        let has_no_pairs = |limit: &Limit| match limit.reach() {
            LimitReach::Leaf => is_known && leaves.len() == site.nodes.len(),
            LimitReach::Spine => is_known && leaves.len() == 1,
            _ => false,
        };
        let finish =
            |((result, worst), (limit, _)): (&(LimitResult, Option<Cell>), &(Limit, _))| {
                LimitResult {
                    worst_at: worst
                        .as_ref()
                        .map(|it| site.name_of(it))
                        .unwrap_or_default(),
                    no_such_pairs: result.cells == 0 && has_no_pairs(limit),
                    ..result.clone()
                }
            };
        self.0.iter().zip(&limits.all).map(finish).collect()
    }
}
