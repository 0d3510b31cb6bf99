//! Statistics of samples.

use serde::{Deserialize, Serialize};

/// A summary of samples, in their unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    pub count: usize,
    pub min: f64,
    pub p50: f64,
    pub mean: f64,
    pub p99: f64,
    pub max: f64,
    /// The sample standard deviation (n − 1); 0 for one sample.
    pub stddev: f64,
}
