//! A run as one HTML file that needs nothing else.

mod budget;
mod details;
mod document;
mod findings;
mod groups;
mod limit;
mod named;
mod page;
mod plane;
mod sheet;
#[cfg(test)]
pub(super) mod tests;

use std::io::Write;

use anyhow::Result;
use fleetmark_output::{
    RunData,
    summary::{Groups, Remarks},
};
use fleetmark_plan::limits::Limits;
use fleetmark_results::peak::Peaks;

pub use self::page::dashboard_page;
use self::{
    budget::Budget, details::Pool, document::Gathered, groups::GroupValues, named::Named,
    sheet::Sheet,
};

pub fn write(out: &mut dyn Write, data: &RunData) -> Result<()> {
    Ok(out.write_all(render(data, Budget::DEFAULT)?.as_bytes())?)
}

/// Reads the results twice, since which cells are the worst follows from the baseline.
fn render(data: &RunData, budget: Budget) -> Result<String> {
    let mut remarks = Remarks::new(data);
    let typicals = data.typicals(|cell| remarks.add(cell))?;
    let named = Named::new(data);
    let peaks = Peaks::new(&data.layout);
    let limits = Limits::of(&data.layout);
    let shares = budget.shares(data).into_iter();
    let sheet = |share| Sheet::new(&data.site, &typicals, &peaks, &limits, share);
    let mut sheets: Vec<_> = shares.map(sheet).collect();
    let mut retests = Pool::new(budget.retest_bytes);
    let mut groups = Groups::new(data);
    let mut values = GroupValues::new(data, budget.group_cells);
    for row in data.rows() {
        let mut cell = data.site.cell(row?)?;
        // The page finds a finding's retests by their two ends.
        if let Some(group) = cell.group.as_ref().filter(|_| cell.retest > 0) {
            cell.trip = (group.first(), group.last());
        }
        let relevance = named.relevance(&cell);
        match cell.retest {
            0 if groups.add(&cell) => values.add(&cell),
            0 => sheets[cell.spec].add(&cell, relevance),
            _ => retests.offer(relevance as u64, &cell),
        }
    }
    let gathered = Gathered {
        sheets,
        groups,
        values,
        retests,
        remarks,
        peaks: &peaks,
        limits: &limits,
        pairs: typicals.coverage,
    };
    document::render(data, gathered, budget)
}
