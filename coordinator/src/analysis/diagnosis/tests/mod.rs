//! The diagnosis on made-up cells, and on simulated fleets through the real engine.

mod accuracy;
mod cases;
mod cells;
mod draw;
mod groups;
mod live;
mod peaks;
pub mod rig;

use fleetmark_proto::v1::{Finding, Verdict};

/// Such as "gpu n07:3".
fn label(finding: &Finding) -> String {
    let kind = format!("{:?}", finding.kind()).to_lowercase();
    format!("{kind} {}", finding.subjects.join(" "))
}

fn labels(verdict: &Verdict) -> Vec<String> {
    let mut labels: Vec<String> = verdict.findings.iter().map(label).collect();
    labels.sort();
    labels
}
