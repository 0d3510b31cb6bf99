//! Slurm's `topology.yaml`: a list of topologies, of which the default one counts.

use anyhow::{Context, anyhow, bail, ensure};
use fleetmark_plan::spelling::quoted;
use fleetmark_results::words::excerpt;
use serde::{Deserialize, de::IgnoredAny};

use super::{Topology, tree::Tree};

/// Keys, values and lists together, with aliases expanded. A switch takes five.
const MAX_ITEMS: usize = 500_000;

/// Slurm adds options from one release to the next, so unknown keys are passed over.
#[derive(Deserialize)]
struct Entry {
    topology: String,
    #[serde(default)]
    cluster_default: bool,
    #[serde(alias = "block", alias = "ring")]
    tree: Option<Switches>,
    flat: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Switches {
    #[serde(alias = "blocks", alias = "rings")]
    switches: Vec<Switch>,
}

/// Here a misspelt key would lose nodes, so it is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Switch {
    #[serde(alias = "block", alias = "ring")]
    switch: String,
    nodes: Option<String>,
    children: Option<String>,
}

/// A line of `topology.conf` starts with a key, and this file with a list.
pub fn is_yaml(text: &str) -> bool {
    let mut lines = text.split(['\n', '\r']).map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    first.is_some_and(|line| line.starts_with(['-', '[', '%']))
}

pub fn parse(text: &str) -> anyhow::Result<Topology> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! { max_nodes: MAX_ITEMS },
    };
    let entries: Vec<Entry> = serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| anyhow!(excerpt(&error.to_string(), 300)))?;
    let default = entries.iter().find(|entry| entry.cluster_default);
    let entry = default
        .or(entries.first())
        .context("it lists no topology")?;
    let name = quoted(&entry.topology);
    let switches = match (&entry.tree, entry.flat) {
        (Some(tree), _) => &tree.switches,
        (None, Some(_)) => return Ok(Topology::default()),
        (None, None) => bail!("{name} is not a tree, block, ring or flat topology"),
    };
    let mut tree = Tree::default();
    for it in switches {
        let [nodes, children] =
            [&it.nodes, &it.children].map(|list| list.as_deref().filter(|list| !list.is_empty()));
        (tree.add(&it.switch, nodes, children)).with_context(|| quoted(&it.switch))?;
    }
    let topology = tree.into_topology()?;
    ensure!(!topology.paths.is_empty(), "{name} has no nodes");
    Ok(topology)
}
