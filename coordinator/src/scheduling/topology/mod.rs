//! Which switches are above each node, from any of the forms in which Slurm has it.

mod conf;
#[cfg(test)]
mod tests;
mod tree;
mod yaml;

use std::{collections::BTreeMap, path::Path};

use anyhow::Context;
use fleetmark_plan::written::read_text;
use fleetmark_proto::v1::Leaves;

/// Both are by node, as a plan carries them.
#[derive(Debug, Default, PartialEq)]
pub struct Topology {
    /// The switches above it from the top down, joined by dots.
    pub paths: BTreeMap<String, String>,
    /// Only where the end of the path does not tell them.
    pub leaves: BTreeMap<String, Leaves>,
}

pub fn read(path: &Path) -> anyhow::Result<Topology> {
    let topology = read_text(path).and_then(|text| parse(&text));
    topology.with_context(|| format!("the topology {}", path.display()))
}

pub fn parse(text: &str) -> anyhow::Result<Topology> {
    match yaml::is_yaml(text) {
        true => yaml::parse(text),
        false => conf::parse(text),
    }
}
