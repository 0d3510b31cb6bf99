//! A run's findings as the page reads them, and what a retest says of the earlier ones.

use fleetmark_output::{
    RunData,
    follow_up::{self, FollowUps},
    json,
};
use fleetmark_proto::v1::{Finding, FollowUp, Replacement};
use fleetmark_results::parts::{self, Part};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Serialize)]
pub struct Described {
    #[serde(flatten)]
    finding: json::Finding,
    /// Of a switch that serves one rail.
    rail: Option<u32>,
    parts: Vec<Value>,
}

impl Described {
    fn new(finding: &Finding, parts: Vec<Value>) -> Self {
        Self {
            finding: finding.into(),
            rail: finding.rail,
            parts,
        }
    }
}

/// Each with those of its parts that have identifiers.
pub fn findings(data: &RunData) -> Vec<Described> {
    let identify = |part: Part| {
        let identifiers = Vec::from_iter(part.identifiers());
        (!identifiers.is_empty()).then(|| {
            json!({
                "kind": part.kind.word(),
                "role": part.role.word(),
                "name": part.name,
                "identifiers": identifiers,
            })
        })
    };
    let describe = |finding| {
        let parts = parts::of(&data.layout, &data.site, finding).into_iter();
        Described::new(finding, parts.filter_map(identify).collect())
    };
    data.findings().iter().map(describe).collect()
}

/// An earlier finding has no identifiers, since the inventory may now have another part's.
pub fn retest(data: &RunData) -> Option<Value> {
    let follow_ups = FollowUps::of(data)?;
    let earlier = |&(finding, state): &(&Finding, FollowUp)| {
        let finding = Described::new(finding, Vec::new());
        json!({"state": follow_up::word(state), "finding": finding})
    };
    let replaced = |it: &Replacement| {
        let (kind, name) = it.part.split_once(' ').unwrap_or(("", &it.part));
        json!({"kind": kind, "name": name, "was": it.was, "now": it.now})
    };
    Some(json!({
        "run": follow_ups.run,
        "headline": follow_ups.headline(),
        "findings": Vec::from_iter(follow_ups.findings.iter().map(earlier)),
        "replacements": Vec::from_iter(follow_ups.replacements.iter().map(replaced)),
    }))
}
