//! Slurm's `topology.conf`: which switches are above each node.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::Path,
};

use anyhow::{Context, bail, ensure};

use crate::{
    hostlist,
    plan::{spelling::quoted, written::read_text},
};

const MAX_DEPTH: usize = 16;
/// Over all lines. A fat tree names each leaf under every spine.
const MAX_NAMES: usize = 1 << 20;

/// By node: the switches above it from the top down, joined by dots.
pub type Topology = BTreeMap<String, String>;

pub fn read(path: &Path) -> anyhow::Result<Topology> {
    let topology = read_text(path).and_then(|text| parse(&text));
    topology.with_context(|| format!("the topology {}", path.display()))
}

/// What is under several switches counts as under the first.
pub fn parse(text: &str) -> anyhow::Result<Topology> {
    let mut tree = Tree::default();
    let mut pending = String::new();
    let text = text.replace("\r\n", "\n");
    for (number, line) in (1..).zip(text.split(['\n', '\r']).chain([""])) {
        let line = line.split('#').next().unwrap_or_default().trim_end();
        pending.push_str(line.strip_suffix('\\').unwrap_or(line));
        if !line.ends_with('\\') {
            tree.add(&std::mem::take(&mut pending))
                .with_context(|| format!("line {number}"))?;
        }
    }
    ensure!(
        !tree.leaf_of.is_empty(),
        "it has no line such as `SwitchName=s0 Nodes=n[01-16]`"
    );
    let path = |(node, leaf): (&String, &String)| Ok((node.clone(), tree.path(leaf)?));
    tree.leaf_of.iter().map(path).collect()
}

#[derive(Default)]
struct Tree {
    switches: HashSet<String>,
    leaf_of: BTreeMap<String, String>,
    parent_of: BTreeMap<String, String>,
    names: usize,
}

impl Tree {
    fn add(&mut self, line: &str) -> anyhow::Result<()> {
        let joined = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        let mut fields = HashMap::new();
        for word in joined.split_whitespace() {
            let (key, value) = word
                .split_once('=')
                .with_context(|| format!("{} is not KEY=VALUE", quoted(word)))?;
            let earlier = fields.insert(key.to_ascii_lowercase(), value.trim_matches('"'));
            ensure!(earlier.is_none(), "{} is set twice", quoted(key));
        }
        let name = fields
            .remove("switchname")
            .or_else(|| fields.remove("blockname"));
        let lists = [
            ("nodes", &mut self.leaf_of),
            ("switches", &mut self.parent_of),
        ];
        for (key, parents) in lists {
            let Some(list) = fields.remove(key) else {
                continue;
            };
            let name = name.context("it needs a SwitchName or a BlockName")?;
            let children = hostlist::expand(list)?;
            self.names += children.len();
            ensure!(
                self.names <= MAX_NAMES,
                "the file names more than {MAX_NAMES} nodes and switches"
            );
            for child in children {
                parents.entry(child).or_insert_with(|| name.to_owned());
            }
        }
        if let Some(key) = fields
            .keys()
            .filter(|key| !["linkspeed", "blocksizes"].contains(&key.as_str()))
            .min()
        {
            bail!("there is no key {}", quoted(key));
        }
        if let Some(name) = name {
            fleetmark_proto::check_node_name(name).map_err(anyhow::Error::msg)?;
            ensure!(
                self.switches.insert(name.to_owned()),
                "{} has an earlier line",
                quoted(name)
            );
        }
        Ok(())
    }

    fn path(&self, leaf: &String) -> anyhow::Result<String> {
        let upwards = std::iter::successors(Some(leaf), |switch| self.parent_of.get(*switch));
        // Dots separate the levels.
        let mut path: Vec<String> = upwards
            .take(MAX_DEPTH + 1)
            .map(|name| name.replace('.', "_"))
            .collect();
        ensure!(
            path.len() <= MAX_DEPTH,
            "the switches above {} form a loop, or over {MAX_DEPTH} levels",
            quoted(leaf)
        );
        path.reverse();
        Ok(path.join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(text: &str) -> Vec<String> {
        parse(text)
            .unwrap()
            .into_iter()
            .map(|(node, path)| format!("{path}.{node}"))
            .collect()
    }

    #[test]
    fn a_tree_gives_each_node_its_path_however_it_is_typed() {
        for text in [
            "SwitchName=s0 Nodes=n[1-2]\nSwitchName=s1 Nodes=n3\nSwitchName=top Switches=s[0-1]",
            "# ours\r\n\r\nswitchname = top  SWITCHES=s0,s1 LinkSpeed=400\r\nSwitchName=s0 \\\r\n Nodes=\"n1,n2\" # left\r\n\
             Nodes=n3\tSwitchName=s1\r\nSwitchName=other Switches=s[0-1]\r\n",
        ] {
            assert_eq!(paths(text), ["top.s0.n1", "top.s0.n2", "top.s1.n3"]);
        }
    }

    #[test]
    fn blocks_count_as_switches() {
        assert_eq!(
            paths("BlockName=b1 Nodes=n1\nBlockName=b2\nBlockSizes=18"),
            ["b1.n1"]
        );
    }

    #[test]
    fn a_wrong_file_is_refused_with_the_cause() {
        for (text, cause) in [
            ("", "no line such as"),
            ("\nSwitchName=s0 Node=n1", "line 2: there is no key"),
            ("Nodes=n1", "needs a SwitchName"),
            ("SwitchName=s0 Nodes=n[5-2]", "line 1"),
            ("SwitchName=s0 Nodes=n1, n2", "is not KEY=VALUE"),
            (
                "SwitchName=s0 Nodes=n1\nSwitchName=s0 Nodes=n2",
                "has an earlier line",
            ),
            (
                "SwitchName=a Nodes=n1 Switches=b\nSwitchName=b Switches=a",
                "form a loop",
            ),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
