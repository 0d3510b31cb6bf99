//! The cells that findings touch.

use std::collections::BTreeSet;

use fleetmark_proto::v1::{self, Finding, FindingKind, Layout, Pace, Symptom};
use fleetmark_results::{Batch, Cell, Place, Reach, Site, specs};

use crate::analysis::history::Blamed;

/// Whether it is about many nodes that did badly in one benchmark, and about no part of theirs.
fn is_of_many(finding: &Finding) -> bool {
    finding.symptom() != Symptom::Absent
        && match finding.kind() {
            FindingKind::Fabric => true,
            FindingKind::Undecided => finding.subjects == finding.nodes && finding.nodes.len() > 2,
            _ => false,
        }
}

/// Whether the other pairs' traffic may be what shows it.
fn needs_load(layout: &Layout, finding: &Finding) -> bool {
    match finding.symptom() {
        Symptom::PastLimit => {
            layout.plan().pace() == Pace::Lockstep
                && specs::describe(layout, &finding.benchmark).scope() == v1::Scope::Pair
        }
        symptom => symptom == Symptom::SlowUnderLoad,
    }
}

pub struct Scope {
    /// A part is named for one benchmark, and a repair may change it in all.
    blamed: Blamed,
    whole_benchmarks: BTreeSet<String>,
}

impl Scope {
    pub fn new(layout: &Layout, site: &Site, findings: &[Finding]) -> Self {
        let wide = findings
            .iter()
            .filter(|it| is_of_many(it) || needs_load(layout, it));
        Self {
            blamed: Blamed::of_all(site, findings.iter().filter(|it| !is_of_many(it))),
            whole_benchmarks: wide.map(|it| it.benchmark.clone()).collect(),
        }
    }

    pub fn has(&self, layout: &Layout, site: &Site, cell: &Cell) -> bool {
        let name = &layout.specs[cell.spec].benchmark;
        if self.whole_benchmarks.contains(name) {
            return true;
        }
        // Two GPUs of a node that has no NVLink may meet through their NICs.
        let reach = match cell.reach() {
            Reach::InNode if site.path(cell).is_networked() => Reach::Network,
            reach => reach,
        };
        if let Some(group) = &cell.group {
            return self.blamed.has_any(&group.members, reach);
        }
        let (from, to) = cell.trip;
        // One GPU alone would not heat its node as all did.
        if (layout.benchmarks.iter()).any(|it| it.is_burn_in && it.name == *name) {
            return self.blamed.has(from.whole(), Reach::InNode);
        }
        [from, to]
            .into_iter()
            .any(|end| self.has_end(site, end, reach))
            || self.blamed.has_link((site.subject(from), site.subject(to)))
    }

    /// Whether the job in which a worker's hardware counted these is measured again.
    pub fn has_events(&self, layout: &Layout, site: &Site, batch: &Batch) -> bool {
        let (own, partner) = batch.places;
        let spec = layout
            .stages
            .get(batch.stage)
            .and_then(|it| it.specs.first());
        spec.is_some_and(|&it| self.whole_benchmarks.contains(&layout.specs[it as usize].benchmark))
            || self.has_end(site, own, Reach::Network)
            || self.blamed.has_link((site.subject(own), site.subject(partner)))
            // Retries say as much of the partner, but a fault that is reported is the part's own.
            || self.has_end(site, partner, Reach::Network)
                && batch.events.iter().all(|it| it.remedy.is_empty())
    }

    fn has_end(&self, site: &Site, end: Place, reach: Reach) -> bool {
        let mut both = [end].into_iter().chain(site.gpu_at(end));
        both.any(|it| self.blamed.has(it, reach))
    }
}
