//! Seeded fleets with planted faults, for the benchmark of accuracy.

use std::fmt::Write;

use fastrand::Rng;
use fleetmark_plan::hostlist;

/// It keeps all-pairs runs short. A rail fabric has two GPUs a node even past it.
const MAX_ENDPOINTS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Latency,
    Bandwidth,
    Local,
}

pub struct Planted {
    /// Its row in the report.
    pub kind: &'static str,
    /// The finding that names it exactly.
    pub label: String,
    /// The nodes that it belongs to or serves.
    pub nodes: Vec<String>,
}

pub struct Drawn {
    /// A fleet file.
    pub text: String,
    pub planted: Vec<Planted>,
    pub measure: Measure,
    pub has_topology: bool,
    /// Many of its cells are slow by chance, so a finding about the fabric is true.
    pub has_collisions: bool,
    /// Over a tenth of its nodes have faults.
    pub has_many_faults: bool,
    rng: Rng,
    nodes: usize,
    gpus: usize,
    leaves: Vec<usize>,
}

fn log_uniform(rng: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(rng.f64())
}

/// The sizes of at least two leaves, of four nodes or more.
fn leaves(rng: &mut Rng, nodes: usize) -> Vec<usize> {
    let (usual, is_uneven) = (rng.usize(4..=32.min(nodes / 2)), rng.f64() < 0.3);
    let (mut sizes, mut left) = (Vec::new(), nodes);
    while left > 0 {
        let size = if is_uneven {
            rng.usize(4..=usual)
        } else {
            usual
        };
        sizes.push(if left < size + 4 { left } else { size });
        left -= sizes[sizes.len() - 1];
    }
    sizes
}

/// A third of the fleets are healthy, and a quarter do not tell their topology.
pub fn fleet(seed: u64, most_nodes: usize, with_links: bool) -> Drawn {
    use Measure::{Bandwidth, Latency, Local};
    let mut rng = Rng::with_seed(seed).fork();
    let nodes = log_uniform(&mut rng, 8.0, most_nodes as f64).round() as usize;
    let measure = rng
        .choice([Latency, Latency, Bandwidth, Bandwidth, Local])
        .unwrap();
    let fabric = rng.choice(["flat", "two-tier", "rail"]).unwrap();
    let fits = |&gpus: &usize| gpus * nodes <= MAX_ENDPOINTS && (gpus > 1 || fabric != "rail");
    let gpus = Vec::from_iter([1, 2, 4, 8].into_iter().filter(fits));
    let gpus = rng.choice(gpus).unwrap_or(2);
    let (leaves, has_topology) = (leaves(&mut rng, nodes), rng.f64() < 0.75);
    let server = rng
        .choice([
            "nvswitch",
            "nvswitch",
            "nvswitch",
            "two-sockets",
            "bridged-pairs",
            "shared-uplink",
        ])
        .unwrap();
    let server = if gpus < 4 { "nvswitch" } else { server };
    let (noise, heavy_tails) = (0.01 + 0.04 * rng.f64(), rng.f64() < 0.25);
    let has_collisions = fabric != "flat" && measure != Local && rng.f64() < 0.25;
    let collisions = if has_collisions {
        log_uniform(&mut rng, 0.01, 0.3)
    } else {
        0.0
    };
    let text = format!(
        "nodes = {nodes}\ngpus = {gpus}\nfabric = '{fabric}'\nserver = '{server}'\n\
         nodes_per_switch = {leaves:?}\ntopology = {has_topology}\nnoise = {noise:.4}\n\
         heavy_tails = {heavy_tails}\nspikes = 0.001\ncollisions = {collisions:.3}\n\
         collisions_last = {}\nseed = {seed}\n",
        rng.bool()
    );
    let mut drawn = Drawn {
        text,
        planted: Vec::new(),
        measure,
        has_topology,
        has_collisions,
        has_many_faults: false,
        rng,
        nodes,
        gpus,
        leaves,
    };
    if drawn.rng.f64() < 2.0 / 3.0 {
        drawn.plant_faults(fabric, with_links);
    }
    drawn
}

impl Drawn {
    fn name(&self, node: usize) -> String {
        let width = (self.nodes - 1).to_string().len();
        format!("sim{node:0width$}")
    }

    /// No node has two faults, since the worse hides the other or one finding stands for both.
    fn plant_faults(&mut self, fabric: &str, with_links: bool) {
        let is_local = self.measure == Measure::Local;
        let mut free: Vec<usize> = (0..self.nodes).collect();
        let share = if self.rng.bool() { 0.1 } else { 0.6 };
        let faulty = self
            .rng
            .usize(1..=((share * self.nodes as f64) as usize).max(1));
        self.has_many_faults = 10 * faulty > self.nodes.max(10);
        let leaf = self.rng.usize(..self.leaves.len());
        let is_small = 3 * self.leaves[leaf] <= self.nodes && self.leaves.len() > 2;
        if fabric != "flat" && !is_local && self.rng.f64() < 0.4 && is_small {
            let under = self.plant_leaf(leaf, fabric == "rail");
            free.retain(|node| !under.contains(node));
        }
        self.rng.shuffle(&mut free);
        // Real faults come in steps, such as half the lanes, so many nodes may be slow alike.
        let step = self.rng.bool().then_some(2.0);
        let mut kinds = vec!["node", "node"];
        kinds.extend(
            ["gpu", "nic"]
                .iter()
                .filter(|&&it| self.gpus > 1 && !(is_local && it == "nic")),
        );
        kinds.extend((!is_local).then_some("one way"));
        // Two lasting collisions on one pair are a slow link by any measure.
        let has_links = with_links && !is_local && !self.has_collisions;
        for _ in 0..if has_links {
            self.rng.usize(..3).min(faulty)
        } else {
            0
        } {
            if let Some((a, b)) = free.pop().zip(free.pop()) {
                self.plant_link(a, b);
            }
        }
        while free.len() + faulty > self.nodes
            && let Some(node) = free.pop()
        {
            let kind = self.rng.choice(kinds.iter().copied()).unwrap();
            let (name, gpu) = (self.name(node), self.rng.usize(..self.gpus));
            let (part, subject) = match kind {
                _ if kind == "node" || self.gpus == 1 => ("node", name.clone()),
                "gpu" => ("gpu", format!("{name}:{gpu}")),
                _ => ("nic", format!("{name}:{gpu}")),
            };
            let mut text = format!("{part} = '{subject}'");
            if kind == "one way" {
                let direction = self.rng.choice(["send", "receive"]).unwrap();
                write!(text, "\ndirection = '{direction}'").unwrap();
            }
            let label = match is_local && self.gpus == 1 {
                true => format!("gpu {name}:0"),
                false => format!("{part} {subject}"),
            };
            self.plant(
                kind,
                &text,
                step.ok_or(if is_local { 1.5 } else { 1.2 }),
                label,
                &[node],
            );
        }
    }

    /// `factor` is the fault's, or else the least to draw it from.
    fn plant(
        &mut self,
        kind: &'static str,
        part: &str,
        factor: Result<f64, f64>,
        label: String,
        nodes: &[usize],
    ) {
        let factor = factor.unwrap_or_else(|least| log_uniform(&mut self.rng, least, 4.0));
        writeln!(
            self.text,
            "[[fault]]\nkind = 'slow'\n{part}\nfactor = {factor:.3}"
        )
        .unwrap();
        let nodes = nodes.iter().map(|&node| self.name(node)).collect();
        self.planted.push(Planted { kind, label, nodes });
    }

    /// A switch or its uplink. Gives the nodes under it.
    fn plant_leaf(&mut self, leaf: usize, has_rails: bool) -> Vec<usize> {
        let rail = has_rails.then(|| format!(":{}", self.rng.usize(..self.gpus)));
        let rail = rail.unwrap_or_default();
        let first = self.leaves[..leaf].iter().sum();
        let nodes = Vec::from_iter(first..first + self.leaves[leaf]);
        let names = Vec::from_iter(nodes.iter().map(|&node| self.name(node)));
        let label = match self.has_topology {
            true => format!("switch leaf{leaf}{rail}"),
            false => format!(
                "switch above {}{rail}",
                hostlist::fold(names.iter().map(|it| &**it))
            ),
        };
        let kind = self.rng.choice(["switch", "uplink"]).unwrap();
        self.plant(
            kind,
            &format!("{kind} = 'leaf{leaf}{rail}'"),
            Err(1.2),
            label,
            &nodes,
        );
        nodes
    }

    /// On one rail or all, and one way or both.
    fn plant_link(&mut self, a: usize, b: usize) {
        let rail =
            (self.gpus > 1 && self.rng.bool()).then(|| format!(":{}", self.rng.usize(..self.gpus)));
        let end = |node| self.name(node) + rail.as_deref().unwrap_or("");
        let label = format!("link {} {}", end(a.min(b)), end(a.max(b)));
        let link = format!("link = ['{}', '{}']", end(a), end(b));
        let one_way = self.rng.bool();
        // Any less, and one direction alone may be a lasting collision.
        let least = if one_way { 3.0 } else { 1.5 };
        let kind = if one_way { "link, one way" } else { "link" };
        self.plant(
            kind,
            &format!("{link}\none_way = {one_way}"),
            Err(least),
            label,
            &[a, b],
        );
    }
}
