//! What a heatmap's rows and columns stand for: GPUs, NICs, nodes, or blocks of them.

use fleetmark_proto::v1::{Benchmark, Layout, Node, Scope};
use fleetmark_results::{Place, words};

use crate::Screen;

/// The indent, and the space after a row's label.
pub const MARGIN: usize = 3;
/// A fleet with more GPUs than this is drawn node by node.
const MAX_GPUS: usize = 32;
const MAX_LINES: usize = 64;
const MAX_LABEL: usize = 24;

pub struct Axis {
    /// Each node's first slot, and then the number of slots.
    starts: Vec<usize>,
    /// `GPU` or `NIC`. The two fields below mean whichever it is.
    pub part: &'static str,
    pub per_gpu: bool,
    /// Whether a slot stands for several GPUs.
    pub merges_gpus: bool,
    /// Whether a slot stands for the GPU of one number in every node.
    pub merges_nodes: bool,
    /// The slots in a block.
    pub block_size: usize,
    /// The name of each block's first slot.
    pub labels: Vec<String>,
}

impl Axis {
    pub fn new(screen: Screen, layout: &Layout, benchmark: &Benchmark) -> Self {
        let (mut nodes, on_gpu) = (&layout.nodes[..], benchmark.on_gpu || benchmark.on_nic);
        let parts = |node: &Node| match benchmark.on_nic {
            true => node.rdma_ports().len(),
            false => node.gpus().len(),
        };
        // With no cells between nodes, the fleet is drawn as its largest node.
        let merges_nodes = benchmark.scope() == Scope::PairInNode && nodes.len() > 1;
        if merges_nodes && let Some(largest) = nodes.iter().max_by_key(|node| node.gpus().len()) {
            nodes = std::slice::from_ref(largest);
        }
        let endpoints: usize = nodes.iter().map(|node| parts(node).max(1)).sum();
        let per_gpu = on_gpu && (nodes.len() == 1 || endpoints <= MAX_GPUS);
        let (mut starts, mut names) = (vec![0], Vec::new());
        for node in nodes {
            match parts(node) {
                1.. if per_gpu && benchmark.on_nic => {
                    let ports = node.rdma_ports().iter();
                    names.extend(ports.map(|port| format!("{}/{}", node.name, port.name)));
                }
                gpus @ 1.. if per_gpu => {
                    let node = if merges_nodes { "*" } else { &node.name };
                    names.extend((0..gpus).map(|gpu| format!("{node}:{gpu}")));
                }
                _ => names.push(node.name.clone()),
            }
            starts.push(names.len());
        }
        let label = |name: &String| words::excerpt(name, MAX_LABEL);
        let names: Vec<_> = names.iter().map(label).collect();
        // Colour fits two rows on a line.
        let rows = MAX_LINES * if screen.colour { 2 } else { 1 };
        let room = screen.width.saturating_sub(MARGIN + widest(&names));
        let block_size = names.len().div_ceil(room.clamp(8, rows)).max(1);
        Self {
            starts,
            part: if benchmark.on_nic { "NIC" } else { "GPU" },
            per_gpu,
            merges_gpus: on_gpu && !per_gpu && endpoints > nodes.len(),
            merges_nodes,
            block_size,
            labels: names.into_iter().step_by(block_size).collect(),
        }
    }

    /// A block for every node, however many there are.
    pub fn of_nodes(layout: &Layout, benchmark: &Benchmark) -> Self {
        Self {
            starts: Vec::from_iter(0..=layout.nodes.len()),
            part: if benchmark.on_nic { "NIC" } else { "GPU" },
            per_gpu: false,
            merges_gpus: benchmark.on_gpu || benchmark.on_nic,
            merges_nodes: false,
            block_size: 1,
            labels: Vec::from_iter(layout.nodes.iter().map(|it| it.name.clone())),
        }
    }

    /// The number of blocks.
    pub fn len(&self) -> usize {
        self.labels.len()
    }

    /// The block of an endpoint, unless its node has no such GPU.
    pub fn block(&self, place: Place) -> Option<usize> {
        let node = if self.merges_nodes { 0 } else { place.node() };
        let slot = self.starts[node] + place.position().filter(|_| self.per_gpu).unwrap_or(0);
        (slot < self.starts[node + 1]).then_some(slot / self.block_size)
    }

    /// The labels without the start that they share, keeping numbers and words whole.
    pub fn short_labels(&self) -> Vec<String> {
        let first = self.labels.first().map_or("", String::as_str);
        let ends = first.char_indices().skip(1).filter(|&(end, next)| {
            let last = first[..end].chars().next_back().unwrap_or_default();
            !last.is_alphanumeric() || (last.is_alphabetic() && next.is_numeric())
        });
        let is_shared = |end: &usize| {
            let shares = |label: &String| label.len() > *end && label.starts_with(&first[..*end]);
            self.labels.iter().all(shares)
        };
        let cut = ends.map(|(end, _)| end).take_while(is_shared).last();
        let shorten = |label: &String| label[cut.unwrap_or(0)..].to_owned();
        self.labels.iter().map(shorten).collect()
    }
}

/// The width of the widest text.
pub fn widest(texts: &[String]) -> usize {
    let widths = texts.iter().map(|text| text.chars().count());
    widths.max().unwrap_or(0)
}
