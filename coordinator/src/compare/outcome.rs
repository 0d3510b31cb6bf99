//! What a comparison says, and its JSON.

use std::io::Write;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::pairing::Reach;
use crate::view::json::Envelope;

/// From the gravest to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// It was measured, and now fails, times out or is lost.
    Failing,
    Slower,
    Recovered,
    Faster,
    CannotTell,
    Same,
}

impl Change {
    pub fn is_regression(self) -> bool {
        self <= Self::Slower
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Node,
    Gpu,
    Link,
}

/// One of the two runs.
#[derive(Default, Serialize, Deserialize)]
pub struct Origin {
    pub id: u32,
    pub state: String,
    pub simulated: bool,
    pub label: Option<String>,
    pub file: Option<String>,
}

/// Cells. One that was skipped or cancelled counts as not being in its run.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub compared: u64,
    pub only_in_a: u64,
    pub only_in_b: u64,
    pub failing_in_both: u64,
}

pub struct Comparison {
    pub a: Origin,
    pub b: Origin,
    pub tolerance: f32,
    pub cells: Counts,
    pub benchmarks: Vec<Judged>,
}

#[derive(Serialize)]
pub struct Judged {
    pub benchmark: String,
    pub unit: String,
    pub better: &'static str,
    /// The gravest of its fleet-wide changes, and of its parts' certain ones.
    pub change: Change,
    pub fleet: Vec<FleetWide>,
    /// What differs from the fleet, the gravest first.
    pub parts: Vec<Part>,
    pub unlisted_parts: usize,
    /// The nodes that have no part of their own in `parts`, as hostlists, by their change.
    pub other_nodes: std::collections::BTreeMap<Change, String>,
}

#[derive(Serialize)]
pub struct FleetWide {
    pub params: Map<String, Value>,
    #[serde(skip)]
    pub label: String,
    pub reach: Reach,
    pub change: Change,
    /// Medians of the cells that both runs measured.
    pub a: Option<f32>,
    pub b: Option<f32>,
    /// How many times worse the second run is, apart from the parts that are named.
    pub factor: Option<f32>,
    /// The factor that noise alone could give.
    pub noise: Option<f32>,
}

#[derive(Debug, Serialize)]
pub struct Part {
    pub kind: Kind,
    pub subjects: Vec<String>,
    pub change: Change,
    /// Where it changed most: how many times worse it is, and with which parameters.
    pub factor: Option<f32>,
    pub params: Map<String, Value>,
    #[serde(skip)]
    pub label: String,
}

impl Comparison {
    pub fn is_regression(&self) -> bool {
        self.benchmarks
            .iter()
            .any(|judged| judged.change.is_regression())
    }

    /// What would make the reader misread it.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        match (self.a.simulated, self.b.simulated) {
            (false, false) => {}
            (true, true) => warnings.push("Both runs are SIMULATED.".to_owned()),
            (is_a, _) => warnings.push(format!(
                "Run {} is SIMULATED and the other is REAL, so this says nothing about any hardware.",
                if is_a { "A" } else { "B" }
            )),
        }
        for (name, origin) in [("A", &self.a), ("B", &self.b)] {
            if origin.state != "finished" {
                warnings.push(format!(
                    "Run {name} did not finish: it is {}.",
                    origin.state
                ));
            }
        }
        warnings
    }

    pub fn write_json(&self, out: &mut dyn Write) -> Result<()> {
        Envelope::open(out)?
            .field("a", &self.a)?
            .field("b", &self.b)?
            .field("warnings", &self.warnings())?
            .field("tolerance_percent", &self.tolerance)?
            .field("cells", &self.cells)?
            .field("regression", &self.is_regression())?
            .list("benchmarks", self.benchmarks.iter().map(Ok))?
            .close()
    }
}
