//! A run as one HTML file that needs nothing else.

mod budget;
mod destination;
mod details;
mod document;
mod fleet;
mod page;
mod plane;
mod sheet;
#[cfg(test)]
mod tests;

use anyhow::Result;
use fleetmark_proto::v1::{CellResult, Layout, Run, Status};

pub use self::{budget::Budget, destination::Destination};
use self::{details::Pool, fleet::Fleet, sheet::Sheet};
use crate::view::{
    Digest, outcome,
    summary::{Cell, Remarks, Topic},
};

/// What a report is about.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub run: &'a Run,
    pub layout: &'a Layout,
    pub digest: &'a Digest,
}

impl Subject<'_> {
    /// Reads the results once, in memory that the budget bounds.
    pub fn render(
        self,
        results: impl Iterator<Item = Result<CellResult>>,
        budget: Budget,
    ) -> Result<String> {
        let mut gathered = Gathered::new(self, budget);
        for result in results {
            gathered.add(result?);
        }
        document::render(gathered, budget)
    }
}

/// What the page will hold of the results.
struct Gathered<'a> {
    subject: Subject<'a>,
    fleet: Fleet<'a>,
    /// One for each of the layout's specs.
    sheets: Vec<Sheet>,
    retests: Pool,
    unmeasured: Remarks<'a>,
    warnings: Remarks<'a>,
    /// Results whose spec or node the layout lacks.
    strays: u64,
}

impl<'a> Gathered<'a> {
    fn new(subject: Subject<'a>, budget: Budget) -> Self {
        let fleet = Fleet::new(subject.layout, subject.digest.verdict.as_ref());
        let shares = budget.shares(subject.layout, fleet.rail_count);
        Self {
            subject,
            fleet,
            sheets: shares.into_iter().map(Sheet::new).collect(),
            retests: Pool::new(budget.retest_bytes),
            unmeasured: Remarks::new(subject.layout),
            warnings: Remarks::new(subject.layout),
            strays: 0,
        }
    }

    fn add(&mut self, mut result: CellResult) {
        let sheet = self.sheets.get_mut(result.spec as usize);
        let (Some(sheet), Some(spot)) = (sheet, self.fleet.locate(&result)) else {
            self.strays += 1;
            return;
        };
        result.measurement = Some(outcome::settle(result.measurement.take()));
        if result.retest > 0 {
            self.retests.offer(spot.concern as u64, &result);
            return;
        }
        sheet.add(&self.fleet, spot, &result);
        self.remark([Some(spot.from.node), spot.to.map(|to| to.node)], result);
    }

    fn remark(&mut self, nodes: [Option<usize>; 2], result: CellResult) {
        let benchmark = &self.subject.layout.specs[result.spec as usize].benchmark;
        let cell = Cell {
            from: result.from.unwrap_or_default(),
            to: result.to,
            nodes,
            measurement: result.measurement.unwrap_or_default(),
            shared: result.shared,
        };
        let ended = &cell.measurement;
        if ended.status() != Status::Ok {
            let topic = Topic(ended.status(), ended.failure());
            self.unmeasured.add(topic, &ended.reason, benchmark, &cell);
        }
        for warning in &ended.warnings {
            self.warnings.add(Topic::WARNING, warning, benchmark, &cell);
        }
    }
}
