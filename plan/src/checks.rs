//! What can be checked of a plan without the catalogue.

use fleetmark_proto::{
    check_node_name,
    v1::{Pace, Pair, Pattern, Plan},
};

use super::{MAX_LISTED_PAIRS, PlanError, tuning};
use crate::hostlist::MAX_HOSTS;

const MAX_LABEL_CHARS: usize = 200;
const MAX_SELECTIONS: usize = 256;
const MAX_SWEEPS: usize = 1024;
/// Names and values together. Each is read again for every benchmark that it applies to.
const MAX_PARAMETER_BYTES: usize = 512 << 10;

pub fn check(plan: &Plan) -> Result<(), PlanError> {
    check_sizes(plan)?;
    let label = &plan.label;
    if label.chars().count() > MAX_LABEL_CHARS || label.contains(char::is_control) {
        return Err(PlanError::Label(MAX_LABEL_CHARS));
    }
    let pace = Pace::try_from(plan.pace).map_err(|_| PlanError::UnknownChoice("pace"))?;
    let pattern =
        Pattern::try_from(plan.pattern).map_err(|_| PlanError::UnknownChoice("pattern"))?;
    if (pattern == Pattern::Listed) == plan.pairs.is_empty() {
        return Err(PlanError::PairList);
    }
    if plan.scan && !matches!(pattern, Pattern::All | Pattern::Full) {
        return Err(PlanError::ScanOfFewPairs);
    }
    if plan.scan && pace != Pace::Eager {
        return Err(PlanError::ScanWithPace);
    }
    for (name, value) in &plan.env {
        tuning::check(name, value).map_err(PlanError::Variable)?;
    }
    let chosen = plan.benchmarks.len()
        + plan.params.len()
        + plan.env.len()
        + plan.nodes.len()
        + plan.limits.len()
        + plan.topology.len();
    let has_changes = chosen > 0 || pattern != Pattern::All;
    match (plan.resume, plan.retest) {
        (1.., 1..) => return Err(PlanError::ResumeAndRetest),
        (1.., _) if has_changes => return Err(PlanError::ResumeChanges("--resume")),
        (_, 1..) if has_changes => return Err(PlanError::ResumeChanges("--retest")),
        _ => {}
    }
    let leaves = plan.leaves.values().flat_map(|leaves| &leaves.names);
    for name in plan.nodes.iter().chain(&plan.exclude).chain(leaves) {
        check_node_name(name).map_err(PlanError::NodeName)?;
    }
    plan.pairs.iter().try_for_each(check_pair)
}

fn check_sizes(plan: &Plan) -> Result<(), PlanError> {
    at_most(plan.nodes.len(), MAX_HOSTS, "nodes")?;
    at_most(plan.exclude.len(), MAX_HOSTS, "excluded nodes")?;
    at_most(plan.topology.len(), MAX_HOSTS, "nodes in its topology")?;
    at_most(plan.limits.len(), MAX_SELECTIONS, "limits")?;
    at_most(plan.pairs.len(), MAX_LISTED_PAIRS, "listed pairs")?;
    at_most(plan.benchmarks.len(), MAX_SELECTIONS, "benchmark names")?;
    let selected = plan
        .benchmarks
        .iter()
        .flat_map(|selection| &selection.params);
    let sweeps = plan.params.iter().chain(selected);
    at_most(sweeps.clone().count(), MAX_SWEEPS, "parameters")?;
    let words = sweeps.flat_map(|sweep| sweep.values.iter().chain([&sweep.name]));
    let mut words = words.chain(plan.benchmarks.iter().map(|selection| &selection.name));
    let mut size = ParameterSize::default();
    words.try_for_each(|word| size.add(word))
}

/// The bytes of a plan's names and values so far, so that a reader can stop at the limit.
#[derive(Default)]
pub struct ParameterSize(usize);

impl ParameterSize {
    pub fn add(&mut self, word: &str) -> Result<(), PlanError> {
        self.0 += word.len() + 1;
        at_most(self.0, MAX_PARAMETER_BYTES, "bytes of names and values")
    }
}

pub fn check_pair(pair: &Pair) -> Result<(), PlanError> {
    let (Some(a), Some(b)) = (&pair.a, &pair.b) else {
        return Err(PlanError::PairWithoutEnd);
    };
    for end in [a, b] {
        check_node_name(&end.node).map_err(PlanError::NodeName)?;
    }
    if a == b {
        return Err(PlanError::PairWithItself(a.to_string()));
    }
    if a.gpu.is_some() != b.gpu.is_some() {
        return Err(PlanError::PairHalfNumbered(a.to_string(), b.to_string()));
    }
    Ok(())
}

pub fn at_most(count: usize, limit: usize, what: &'static str) -> Result<(), PlanError> {
    if count > limit {
        return Err(PlanError::TooMany { what, limit });
    }
    Ok(())
}
