//! A run's acceptance, and what a retest says of the earlier findings.

use std::collections::BTreeMap;

use fleetmark_plan::limits;
use fleetmark_proto::v1;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Finding, present, word};
use crate::{
    RunData,
    acceptance::{self, Outcome},
    follow_up::FollowUps,
};

/// Whether the run accepts its cluster.
#[derive(Serialize, JsonSchema)]
pub struct Acceptance {
    outcome: Outcome,
    reasons: Vec<String>,
    /// In the plan's order. Empty until the run has ended.
    limits: Vec<Limit>,
}

#[derive(Serialize, JsonSchema)]
struct Limit {
    benchmark: String,
    /// As the plan has them.
    params: BTreeMap<String, String>,
    /// Null if it applies at every reach.
    reach: Option<&'static str>,
    min: Option<f32>,
    max: Option<f32>,
    unit: String,
    /// The cells that it applies to and that have a value, and how many of those are past it.
    cells: u64,
    past: u64,
    worst: Option<f32>,
    worst_at: Option<String>,
}

impl Acceptance {
    pub fn of(data: &RunData) -> Option<Self> {
        let acceptance::Acceptance {
            outcome, reasons, ..
        } = acceptance::Acceptance::of(data)?;
        let limit = |(limit, result): (&v1::Limit, &v1::LimitResult)| Limit {
            benchmark: limit.benchmark.clone(),
            params: limit.params.clone(),
            reach: limits::word(limit.reach()),
            min: limit.min,
            max: limit.max,
            unit: result.unit.clone(),
            cells: result.cells,
            past: result.past,
            worst: result.worst,
            worst_at: present(&result.worst_at),
        };
        let results = data.verdict.iter().flat_map(|it| &it.limits);
        let limits = data.layout.plan().limits.iter().zip(results).map(limit);
        Some(Self {
            outcome,
            reasons,
            limits: limits.collect(),
        })
    }
}

/// What a retest says of the run that it checks.
#[derive(Serialize, JsonSchema)]
pub struct FollowUp {
    run: u32,
    findings: Vec<EarlierFinding>,
    replacements: Vec<Replacement>,
}

#[derive(Serialize, JsonSchema)]
struct EarlierFinding {
    /// `cleared`, `still-there` or `unchecked`.
    state: String,
    #[serde(flatten)]
    finding: Finding,
}

/// A part whose serial, UUID or GUID has changed.
#[derive(Serialize, JsonSchema)]
struct Replacement {
    part: String,
    was: String,
    now: String,
}

impl FollowUp {
    pub fn of(data: &RunData) -> Option<Self> {
        let FollowUps {
            run,
            findings,
            replacements,
        } = FollowUps::of(data)?;
        let finding = |(finding, state): (&v1::Finding, v1::FollowUp)| EarlierFinding {
            state: word(state.as_str_name(), "FOLLOW_UP_"),
            finding: finding.into(),
        };
        let replacement = |v1::Replacement { part, was, now }| Replacement { part, was, now };
        Some(Self {
            run,
            findings: findings.into_iter().map(finding).collect(),
            replacements: replacements.iter().cloned().map(replacement).collect(),
        })
    }
}
