//! What measuring one cell gives.

use serde::{Deserialize, Serialize};

use crate::stats::Stats;

/// How one cell ended.
pub type Outcome = Result<Measurement, Miss>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    /// The benchmark's headline statistic, in its unit.
    pub value: f64,
    pub stats: Stats,
    /// The way that the data really took.
    pub path: Option<String>,
    pub warnings: Vec<String>,
    pub from: End,
    pub to: End,
}

/// What one end of a measurement used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct End {
    /// The device that carried the data.
    pub nic: Option<String>,
    /// The address at which its partner reached it.
    pub address: Option<String>,
}

/// Why a cell has no value, though the job goes on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Miss {
    /// Unsupported here, or busy.
    #[error("{0}")]
    Skipped(String),
    /// The operation did not have the effect that it must have.
    #[error("{0}")]
    WrongValue(String),
    #[error("{0}")]
    Error(String),
}
