//! The nodes and links that the verdict names. Their cells are the last to be left out.

use std::collections::HashSet;

use fleetmark_output::RunData;
use fleetmark_proto::v1::FindingKind;
use fleetmark_results::Cell;

/// How closely a cell bears on the verdict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relevance {
    None,
    NamedNode,
    NamedLink,
}

pub struct Named {
    /// By node.
    nodes: Vec<bool>,
    links: HashSet<[usize; 2]>,
}

impl Named {
    pub fn new(data: &RunData) -> Self {
        let (mut nodes, mut links) = (vec![false; data.layout.nodes.len()], HashSet::new());
        // A finding about the fabric names every node, which would leave nothing to prefer.
        for finding in data
            .findings()
            .iter()
            .filter(|it| it.kind() != FindingKind::Fabric)
        {
            let known = Vec::from_iter(finding.nodes.iter().filter_map(|it| data.site.node(it)));
            known.iter().for_each(|&node| nodes[node] = true);
            if let (FindingKind::Link, Some(&a), Some(&b)) =
                (finding.kind(), known.first(), known.last())
            {
                links.extend([[a, b], [b, a]]);
            }
        }
        Self { nodes, links }
    }

    pub fn relevance(&self, cell: &Cell) -> Relevance {
        if !cell.nodes().any(|node| self.nodes[node]) {
            Relevance::None
        } else if self
            .links
            .contains(&[cell.trip.0.node(), cell.trip.1.node()])
        {
            Relevance::NamedLink
        } else {
            Relevance::NamedNode
        }
    }
}
