//! Switches and what is under each, whatever the file's form. Blocks and rings count as leaves.

use std::collections::{BTreeMap, HashMap};

use anyhow::{bail, ensure};
use fleetmark_plan::{
    hostlist::{self, MAX_HOSTS},
    spelling::quoted,
};
use fleetmark_proto::{check_node_name, v1::Leaves};

use super::Topology;

const MAX_DEPTH: usize = 16;
/// Over the whole file. A fat tree names each leaf under every spine.
const MAX_NAMES: usize = 1 << 20;

/// A switch is known by its number in the file's order.
#[derive(Default)]
pub struct Tree {
    switches: Vec<String>,
    numbers: HashMap<String, usize>,
    leaves_of: BTreeMap<String, Vec<usize>>,
    /// The first switch that lists each.
    parent_of: HashMap<String, usize>,
    names: usize,
}

impl Tree {
    /// `nodes` and `children` are hostlists.
    pub fn add(
        &mut self,
        name: &str,
        nodes: Option<&str>,
        children: Option<&str>,
    ) -> anyhow::Result<()> {
        check_node_name(name).map_err(anyhow::Error::msg)?;
        let number = self.switches.len();
        if self.numbers.insert(name.to_owned(), number).is_some() {
            bail!("{} is defined twice", quoted(name));
        }
        self.switches.push(name.to_owned());
        for node in self.expand(nodes)? {
            self.leaves_of.entry(node).or_default().push(number);
        }
        for child in self.expand(children)? {
            self.parent_of.entry(child).or_insert(number);
        }
        ensure!(
            self.leaves_of.len() <= MAX_HOSTS,
            "the file has more than {MAX_HOSTS} nodes"
        );
        Ok(())
    }

    fn expand(&mut self, list: Option<&str>) -> anyhow::Result<Vec<String>> {
        let names = list.map(hostlist::expand).transpose()?.unwrap_or_default();
        self.names += names.len();
        ensure!(
            self.names <= MAX_NAMES,
            "the file names more than {MAX_NAMES} nodes and switches"
        );
        Ok(names)
    }

    /// A node's path goes through its first leaf.
    pub fn into_topology(self) -> anyhow::Result<Topology> {
        let mut topology = Topology::default();
        for (node, leaves) in &self.leaves_of {
            let names = Vec::from_iter(leaves.iter().map(|&leaf| self.switches[leaf].clone()));
            topology.paths.insert(node.clone(), self.path(&names[0])?);
            if names.len() > 1 || names[0].contains('.') {
                topology.leaves.insert(node.clone(), Leaves { names });
            }
        }
        Ok(topology)
    }

    fn path(&self, leaf: &String) -> anyhow::Result<String> {
        let parent = |switch: &&String| Some(&self.switches[*self.parent_of.get(*switch)?]);
        // Dots separate the levels.
        let mut path: Vec<String> = std::iter::successors(Some(leaf), parent)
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
