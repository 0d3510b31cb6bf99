//! Slurm's `topology.conf`, and what `scontrol show topology` prints, which adds a few keys to it.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};
use fleetmark_plan::spelling::quoted;

use super::{Topology, tree::Tree};

const NAMES: [&str; 3] = ["switchname", "blockname", "ringname"];
/// These say nothing of what is under what.
const IGNORED: [&str; 6] = [
    "linkspeed",
    "level",
    "blocksizes",
    "blocksize",
    "blockindex",
    "ringsize",
];

pub fn parse(text: &str) -> anyhow::Result<Topology> {
    let mut tree = Tree::default();
    let mut pending = String::new();
    let text = text.replace("\r\n", "\n");
    for (number, line) in (1..).zip(text.split(['\n', '\r']).chain([""])) {
        let line = line.split('#').next().unwrap_or_default().trim_end();
        pending.push_str(line.strip_suffix('\\').unwrap_or(line));
        if !line.ends_with('\\') {
            add(&mut tree, &std::mem::take(&mut pending))
                .with_context(|| format!("line {number}"))?;
        }
    }
    let topology = tree.into_topology()?;
    ensure!(
        !topology.paths.is_empty(),
        "it has no line such as `SwitchName=s0 Nodes=n[01-16]`"
    );
    Ok(topology)
}

fn add(tree: &mut Tree, line: &str) -> anyhow::Result<()> {
    let joined = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut fields = HashMap::new();
    for word in joined.split_whitespace() {
        let (key, value) = word
            .split_once('=')
            .with_context(|| format!("{} is not KEY=VALUE", quoted(word)))?;
        let earlier = fields.insert(key.to_ascii_lowercase(), value.trim_matches('"'));
        ensure!(earlier.is_none(), "{} is set twice", quoted(key));
    }
    // Slurm joins blocks to plan large jobs, whether or not a switch joins them.
    if fields.contains_key("aggregatedblock") {
        return Ok(());
    }
    let name = NAMES.iter().find_map(|key| fields.remove(*key));
    let [nodes, children] = ["nodes", "switches"].map(|key| fields.remove(key));
    let is_unknown = |key: &&String| !IGNORED.contains(&key.as_str());
    if let Some(key) = fields.keys().filter(is_unknown).min() {
        bail!("there is no key {}", quoted(key));
    }
    // scontrol repeats the nodes at every level above their leaves.
    let nodes = nodes.filter(|_| fields.get("level").is_none_or(|&level| level == "0"));
    match name {
        Some(name) => tree.add(name, nodes, children),
        None if nodes.or(children).is_none() => Ok(()),
        None => bail!("it needs a SwitchName, a BlockName or a RingName"),
    }
}
