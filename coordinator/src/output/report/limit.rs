//! The plan's limit on one cell, as the page reads it.

use fleetmark_plan::limits::{Bounds, Limits, word};
use fleetmark_results::{Cell, Site};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct CellLimit {
    /// The cell's own, in the plan file's word.
    reach: &'static str,
    min: Option<f32>,
    max: Option<f32>,
}

impl CellLimit {
    pub fn of(limits: &Limits, site: &Site, cell: &Cell) -> Option<Self> {
        // Most specs have none, and a reach takes time to work out.
        limits.on(cell.spec).next()?;
        let reach = site.limit_reach(cell);
        let Bounds { min, max } = limits.bounds(cell.spec, reach)?;
        Some(Self {
            reach: word(reach)?,
            min: (min > f32::MIN).then_some(min),
            max: (max < f32::MAX).then_some(max),
        })
    }
}
