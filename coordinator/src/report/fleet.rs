//! Where a cell lies in the fleet, and which cells it is like.

use std::collections::{HashMap, HashSet};

use fleetmark_proto::v1::{CellResult, Endpoint, FindingKind, Layout, Node, Verdict};
use serde::Serialize;

/// Cells are compared only with those of the same reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reach {
    Local,
    Inside,
    /// Between nodes under one switch, or with no known topology.
    Near,
    Far,
    CrossRail,
}

/// How closely a cell bears on the verdict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Concern {
    None,
    NamedNode,
    NamedLink,
}

#[derive(Clone, Copy)]
pub struct End {
    pub node: usize,
    pub rail: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Spot {
    pub from: End,
    pub to: Option<End>,
    pub reach: Reach,
    pub concern: Concern,
}

pub struct Fleet<'a> {
    pub nodes: &'a [Node],
    places: HashMap<&'a str, usize>,
    /// By node and GPU.
    pub rails: Vec<Vec<usize>>,
    pub rail_count: usize,
    /// By node: whether a finding names it.
    named: Vec<bool>,
    named_links: HashSet<[usize; 2]>,
}

impl<'a> Fleet<'a> {
    pub fn new(layout: &'a Layout, verdict: Option<&Verdict>) -> Self {
        let nodes = &layout.nodes[..];
        let places: HashMap<_, _> = nodes.iter().map(|node| &*node.name).zip(0..).collect();
        let (mut named, mut named_links) = (vec![false; nodes.len()], HashSet::new());
        for finding in verdict.iter().flat_map(|verdict| &verdict.findings) {
            let known = finding.nodes.iter().filter_map(|name| places.get(&**name));
            let known: Vec<usize> = known.copied().collect();
            known.iter().for_each(|&node| named[node] = true);
            if let (FindingKind::Link, Some(&a), Some(&b)) =
                (finding.kind(), known.first(), known.last())
            {
                named_links.extend([[a, b], [b, a]]);
            }
        }
        let fullest = nodes.iter().max_by_key(|node| node.gpus().len());
        let rails = |node| rails_of(node, fullest.unwrap_or(node));
        Self {
            nodes,
            places,
            rails: nodes.iter().map(rails).collect(),
            rail_count: fullest.map_or(0, |node| node.gpus().len()).max(1),
            named,
            named_links,
        }
    }

    pub fn locate(&self, result: &CellResult) -> Option<Spot> {
        let from = self.end(result.from.as_ref()?)?;
        let to = match &result.to {
            Some(to) => Some(self.end(to)?),
            None => None,
        };
        let other = to.unwrap_or(from);
        let reach = match to {
            None => Reach::Local,
            Some(to) if to.node == from.node => Reach::Inside,
            Some(to) if to.rail != from.rail => Reach::CrossRail,
            Some(to) if self.nodes[to.node].topology == self.nodes[from.node].topology => {
                Reach::Near
            }
            Some(_) => Reach::Far,
        };
        let concern = if !self.named[from.node] && !self.named[other.node] {
            Concern::None
        } else if self.named_links.contains(&[from.node, other.node]) {
            Concern::NamedLink
        } else {
            Concern::NamedNode
        };
        Some(Spot {
            from,
            to,
            reach,
            concern,
        })
    }

    fn end(&self, endpoint: &Endpoint) -> Option<End> {
        let node = *self.places.get(&*endpoint.node)?;
        let rail = match endpoint.gpu {
            Some(gpu) => Some(*self.rails[node].get(gpu as usize)?),
            None => None,
        };
        Some(End { node, rail })
    }
}

/// A node that has lost a GPU keeps the others on their rails, which their PCI addresses tell.
fn rails_of(node: &Node, fullest: &Node) -> Vec<usize> {
    let mut slots = fullest.gpus().iter().enumerate();
    let by_address = node.gpus().iter().map(|gpu| {
        let slot = slots.find(|(_, slot)| slot.pci_address == gpu.pci_address);
        slot.map(|(rail, _)| rail)
    });
    let by_address: Option<Vec<_>> = by_address.collect();
    by_address.unwrap_or_else(|| (0..node.gpus().len()).collect())
}
