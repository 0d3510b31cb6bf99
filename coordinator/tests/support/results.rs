//! The results in a run's JSON, and on the wire.

use fleetmark_proto::v1::{CellResult, Endpoint, Measurement};
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Deserialize)]
pub struct Cell {
    pub benchmark: String,
    pub from: End,
    pub to: Option<End>,
    pub status: String,
    pub failure: Option<String>,
    pub reason: Option<String>,
    pub value: Option<f64>,
    pub stats: Option<Value>,
    pub path: Option<String>,
    pub atomics_by: Option<String>,
    pub warnings: Vec<String>,
    pub from_nic: Option<String>,
    pub from_address: Option<String>,
    pub to_nic: Option<String>,
    pub to_address: Option<String>,
    pub world_size: Option<u32>,
}

#[derive(Debug, Deserialize)]
pub struct End {
    pub node: String,
}

impl Cell {
    /// The nodes at its two ends.
    pub fn pair(&self) -> (&str, &str) {
        (
            &self.from.node,
            &self.to.as_ref().unwrap_or(&self.from).node,
        )
    }

    pub fn touches(&self, node: &str) -> bool {
        let (from, to) = self.pair();
        from == node || to == node
    }

    pub fn reason(&self) -> &str {
        self.reason.as_deref().unwrap_or_default()
    }

    pub fn is_measured(&self) -> bool {
        self.status == "ok" && self.value.is_some_and(|value| value > 0.0)
    }
}

/// The run's cells whose benchmark's name starts with `prefix`.
#[track_caller]
pub fn cells(run: &Value, prefix: &str) -> Vec<Cell> {
    let mut cells = Vec::<Cell>::deserialize(&run["results"]).unwrap();
    cells.retain(|cell| cell.benchmark.starts_with(prefix));
    cells
}

pub fn measurement(cell: &CellResult) -> &Measurement {
    cell.measurement.as_ref().unwrap()
}

pub fn nodes(members: &[Endpoint]) -> Vec<&str> {
    members.iter().map(|member| &*member.node).collect()
}
