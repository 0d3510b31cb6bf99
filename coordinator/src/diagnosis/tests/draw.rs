//! Seeded fleets with planted faults, for the benchmark of accuracy.

use std::fmt::Write;

use fastrand::Rng;

use crate::hostlist;

/// It keeps all-pairs runs short. A rail fabric has two GPUs a node even past it.
const MAX_ENDPOINTS: usize = 256;

pub struct Planted {
    /// The finding that names it exactly.
    pub label: String,
    /// The nodes that it belongs to or serves.
    pub nodes: Vec<usize>,
}

pub struct Drawn {
    /// A fleet file.
    pub text: String,
    pub planted: Vec<Planted>,
    pub has_topology: bool,
    rng: Rng,
    nodes: usize,
    gpus: usize,
    per_switch: usize,
}

fn log_uniform(rng: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(rng.f64())
}

/// A quarter of the fleets are healthy, and a quarter do not tell their topology.
pub fn fleet(seed: u64, most_nodes: usize, with_links: bool) -> Drawn {
    let mut rng = Rng::with_seed(seed).fork();
    let nodes = log_uniform(&mut rng, 8.0, most_nodes as f64).round() as usize;
    let fabric = rng.choice(["flat", "two-tier", "rail"]).unwrap();
    let fits = |&gpus: &usize| gpus * nodes <= MAX_ENDPOINTS && (gpus > 1 || fabric != "rail");
    let gpus = Vec::from_iter([1, 2, 4, 8].into_iter().filter(fits));
    let gpus = rng.choice(gpus).unwrap_or(2);
    let leaves_no_stub = |&size: &usize| size < nodes && !(1..4).contains(&(nodes % size));
    let sizes = Vec::from_iter((4..=32).filter(leaves_no_stub));
    let (per_switch, has_topology) = (rng.choice(sizes).unwrap(), rng.f64() < 0.75);
    let noise = 0.01 + 0.04 * rng.f64();
    let text = format!(
        "nodes = {nodes}\ngpus = {gpus}\nfabric = '{fabric}'\nnodes_per_switch = {per_switch}\n\
         topology = {has_topology}\nnoise = {noise:.4}\nspikes = 0.001\nseed = {seed}\n"
    );
    let mut drawn = Drawn {
        text,
        planted: Vec::new(),
        has_topology,
        rng,
        nodes,
        gpus,
        per_switch,
    };
    if drawn.rng.f64() < 0.75 {
        drawn.plant_faults(fabric, with_links);
    }
    drawn
}

impl Drawn {
    fn name(&self, node: usize) -> String {
        let width = (self.nodes - 1).to_string().len();
        format!("sim{node:0width$}")
    }

    /// No node has two faults of its own, since one finding would rightly stand for both.
    fn plant_faults(&mut self, fabric: &str, with_links: bool) {
        let mut free: Vec<usize> = (0..self.nodes).collect();
        self.rng.shuffle(&mut free);
        let mut faults = self.rng.usize(1..=(self.nodes / 10).max(1));
        if fabric != "flat" && self.rng.f64() < 0.3 {
            self.plant_switch(fabric == "rail");
            faults -= 1;
        }
        let mut kinds = vec!["node"];
        kinds.extend(["gpu", "nic"].iter().filter(|_| self.gpus > 1));
        kinds.extend(with_links.then_some("link"));
        for _ in 0..faults {
            let (node, gpu) = (free.pop().unwrap(), self.rng.usize(..self.gpus));
            let name = self.name(node);
            match self.rng.choice(kinds.iter().copied()).unwrap() {
                "link" => self.plant_link(node, free.pop().unwrap(), gpu),
                "node" => self.plant("node", &name, &name, vec![node]),
                kind => {
                    let name = format!("{name}:{gpu}");
                    self.plant(kind, &name, &name, vec![node]);
                }
            }
        }
    }

    fn plant(&mut self, kind: &str, part: &str, subject: &str, nodes: Vec<usize>) {
        self.write_fault(&format!("{kind} = '{part}'"), 1.2);
        let label = format!("{kind} {subject}");
        self.planted.push(Planted { label, nodes });
    }

    fn write_fault(&mut self, part: &str, least: f64) {
        let factor = log_uniform(&mut self.rng, least, 4.0);
        let fault = format!("[[fault]]\nkind = 'slow'\n{part}\nfactor = {factor:.3}");
        writeln!(self.text, "{fault}").unwrap();
    }

    fn plant_switch(&mut self, has_rails: bool) {
        let leaf = self.rng.usize(..self.nodes.div_ceil(self.per_switch));
        let rail = has_rails.then(|| format!(":{}", self.rng.usize(..self.gpus)));
        let rail = rail.unwrap_or_default();
        let nodes = Vec::from_iter((0..self.nodes).filter(|node| node / self.per_switch == leaf));
        let names = Vec::from_iter(nodes.iter().map(|&node| self.name(node)));
        let part = format!("leaf{leaf}{rail}");
        let subject = match self.has_topology {
            true => part.clone(),
            false => format!(
                "above {}{rail}",
                hostlist::fold(names.iter().map(|it| &**it))
            ),
        };
        self.plant("switch", &part, &subject, nodes);
    }

    /// On one rail or all, and one way or both.
    fn plant_link(&mut self, a: usize, b: usize, gpu: usize) {
        let rail = (self.gpus > 1 && self.rng.bool()).then(|| format!(":{gpu}"));
        let end = |node| self.name(node) + rail.as_deref().unwrap_or("");
        let label = format!("link {} {}", end(a.min(b)), end(a.max(b)));
        let link = format!("link = ['{}', '{}']", end(a), end(b));
        let one_way = self.rng.bool();
        self.write_fault(&format!("{link}\none_way = {one_way}"), 1.5);
        let nodes = vec![a, b];
        self.planted.push(Planted { label, nodes });
    }
}
