//! A verdict's findings.

use fleetmark_proto::v1;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{present, word};

/// One cause, and the evidence for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub kind: String,
    /// The part; a link's two ends; or the candidates that the data cannot tell apart.
    pub subjects: Vec<String>,
    /// Null for a finding in the inventory.
    pub benchmark: Option<String>,
    pub summary: String,
    pub symptom: String,
    /// It recurred in a retest, or needs none.
    pub confirmed: bool,
    /// How many times worse than typical, if it is slow.
    pub factor: Option<f32>,
    /// The nodes that the part belongs to or serves.
    pub nodes: Vec<String>,
}

impl From<&v1::Finding> for Finding {
    fn from(finding: &v1::Finding) -> Self {
        Self {
            kind: word(finding.kind().as_str_name(), "FINDING_KIND_"),
            subjects: finding.subjects.clone(),
            benchmark: present(&finding.benchmark),
            summary: finding.summary.clone(),
            symptom: word(finding.symptom().as_str_name(), "SYMPTOM_"),
            confirmed: finding.confirmed,
            factor: finding.factor,
            nodes: finding.nodes.clone(),
        }
    }
}
