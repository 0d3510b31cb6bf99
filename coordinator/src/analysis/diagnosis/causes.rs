//! From observations of small parts to the fewest causes, with one for each part.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_proto::v1::Symptom;
use fleetmark_results::{Group, Place, Reach, Site, stats};

use super::suspect::Part;

/// With no topology, this many neighbours that are slow alike are taken to share a switch.
const NEIGHBOURS_OF_A_SWITCH: usize = 4;
/// Factors whose logarithms are this close may have one cause.
const ALIKE: f32 = 0.15;

/// What one matrix shows of a part.
#[derive(Clone)]
pub struct Observation {
    pub symptom: Symptom,
    pub benchmark: String,
    /// The benchmark is a command of the site's, so what it tests is not known.
    pub from_site: bool,
    pub confirmed: bool,
    /// If it is slow.
    pub factor: Option<f32>,
    /// It was seen between nodes, so a switch could be behind it.
    pub crosses_fabric: bool,
    /// As `Suspect::has_twin`.
    pub has_twin: bool,
    /// A sentence or two that lack their subject, which is the part.
    pub evidence: String,
}

impl Observation {
    pub(super) fn is_counted(&self) -> bool {
        self.symptom == Symptom::Errors
    }

    /// The worst is the least.
    pub fn severity(&self) -> (Option<usize>, bool, i64) {
        use Symptom::{Absent, Corrupt, Errors, Failing, Odd, Slow, SlowUnderLoad};
        let order = [Corrupt, Errors, Absent, Failing, Slow, SlowUnderLoad, Odd];
        let rank = order.iter().position(|&symptom| symptom == self.symptom);
        let factor = self.factor.unwrap_or(0.0);
        (rank, !self.confirmed, -(factor * 1000.0) as i64)
    }
}

#[derive(Default)]
pub struct Causes(pub BTreeMap<Part, Vec<Observation>>);

/// A part that is bad between nodes, by the nodes that it spans.
struct Stretch {
    rail: Option<usize>,
    nodes: Vec<usize>,
    factor: f32,
    part: Part,
}

impl Stretch {
    fn adjoins(&self, next: &Self) -> bool {
        self.rail == next.rail
            && self.nodes.last().map(|last| last + 1) == next.nodes.first().copied()
            && (self.factor / next.factor).ln().abs() < ALIKE
    }
}

/// Whether so many of a node's GPUs stand for all of them.
fn is_most(count: usize, all: usize) -> bool {
    count >= 2 && 4 * count >= 3 * all
}

impl Causes {
    pub fn add(&mut self, part: Part, observation: Observation) {
        self.0.entry(part).or_default().push(observation);
    }

    /// Whether a part that a group depends on accounts for its symptom.
    pub fn explains(&self, site: &Site, group: &Group, symptom: Symptom) -> bool {
        use Symptom::{Absent, Failing, Odd, Slow, SlowUnderLoad};
        let is_wide = group.reach() == Reach::Network;
        let on_node = |node: usize| {
            let first = group.members.partition_point(|it| it.node() < node);
            group.members[first..]
                .iter()
                .take_while(move |it| it.node() == node)
        };
        let has = |end: &Place| on_node(end.node()).any(|it| it == end || end.gpu().is_none());
        let is_used = |part: &Part| match part {
            &Part::Node(node) => on_node(node).next().is_some(),
            Part::Gpu(place) | Part::Port(place) => has(place),
            Part::Nic(place) => is_wide && has(place),
            Part::Link(a, b) => has(a) && has(b),
            Part::Undecided(places) => places.iter().any(has),
            Part::Switch { nodes, rail } => {
                let mut under = nodes.iter().flat_map(|&node| on_node(node));
                is_wide && under.any(|&it| rail.is_none_or(|rail| rail == site.rail(it)))
            }
            Part::Fabric | Part::Partition(_) | Part::Outage(_) => is_wide,
            Part::Group(_) => false,
        };
        let accounts = |seen: &Observation| {
            seen.symptom == symptom
                || matches!(
                    (symptom, seen.symptom),
                    (Slow, SlowUnderLoad | Odd) | (Failing, Absent)
                )
        };
        (self.0.iter()).any(|(part, seen)| seen.iter().any(accounts) && is_used(part))
    }

    pub fn simplify(&mut self, site: &Site) {
        self.join_rails(site);
        self.join_gpus(site);
        self.drop_explained_switches(site);
        if site.nodes.iter().all(|node| node.topology.is_empty()) {
            self.join_neighbours(site);
        }
        self.join_under_switches(site);
        self.absorb();
    }

    /// Gathers the parts that `owner` gives the same whole, where `are_enough` agrees.
    fn join(
        &mut self,
        owner: impl Fn(&Part) -> Option<Part>,
        are_enough: impl Fn(&Part, &[Part]) -> bool,
    ) {
        let mut wholes: BTreeMap<Part, Vec<Part>> = BTreeMap::new();
        for part in self.0.keys() {
            if let Some(whole) = owner(part) {
                wholes.entry(whole).or_default().push(part.clone());
            }
        }
        for (whole, parts) in wholes {
            if self.0.contains_key(&whole) || are_enough(&whole, &parts) {
                self.merge(&parts, whole);
            }
        }
    }

    fn merge(&mut self, parts: &[Part], whole: Part) {
        let observations = parts.iter().filter_map(|part| self.0.remove(part));
        let observations: Vec<Observation> = observations.flatten().collect();
        self.0.entry(whole).or_default().extend(observations);
    }

    /// All the rails of a leaf, or between two nodes.
    fn join_rails(&mut self, site: &Site) {
        // Inferred leaves may differ by a node from rail to rail.
        let mut leaves = Vec::from_iter(self.0.keys().filter_map(|part| match part {
            Part::Switch { nodes, .. } => Some(nodes.clone()),
            _ => None,
        }));
        leaves.sort_by_key(|nodes| std::cmp::Reverse(nodes.len()));
        let owner = |part: &Part| match part {
            Part::Switch {
                nodes,
                rail: Some(_),
            } => {
                let shared = |leaf: &[usize]| {
                    nodes
                        .iter()
                        .filter(|it| leaf.binary_search(it).is_ok())
                        .count()
                };
                let nodes = leaves
                    .iter()
                    .find(|leaf| 2 * shared(leaf) > leaf.len())?
                    .clone();
                Some(Part::Switch { nodes, rail: None })
            }
            &Part::Link(a, b) if a.node() != b.node() && a != a.whole() => {
                Some(Part::Link(a.whole(), b.whole()))
            }
            _ => None,
        };
        self.join(owner, |whole, parts| {
            let rails = match whole {
                Part::Switch { nodes, .. } => nodes.iter().map(|&node| site.width(node)).max(),
                Part::Link(a, b) => Some(site.width(a.node()).min(site.width(b.node()))),
                _ => None,
            };
            rails.is_some_and(|rails| rails == 1 || is_most(parts.len(), rails))
        });
    }

    fn join_gpus(&mut self, site: &Site) {
        let port_of = |part: &Part| match *part {
            Part::Port(place) => Some(Part::Nic(place)),
            _ => None,
        };
        self.join(port_of, |_, _| false);
        // What one of them counted does not explain the other.
        let counted = (self.0.iter()).filter(|it| it.1.iter().all(Observation::is_counted));
        let counted = BTreeSet::from_iter(counted.filter_map(|it| gpu_in(it.0)));
        let gpu_of = |part: &Part| match *part {
            Part::Nic(place) if counted.contains(&place) => None,
            Part::Nic(place) | Part::Port(place) => Some(Part::Gpu(place)),
            _ => None,
        };
        self.join(gpu_of, |_, _| false);
        let node_of = |part: &Part| Some(Part::Node(gpu_in(part)?.node()));
        self.join(
            node_of,
            |node, gpus| matches!(node, &Part::Node(node) if is_most(gpus.len(), site.width(node))),
        );
    }

    /// A switch does not slow what stays inside a node.
    fn drop_explained_switches(&mut self, site: &Site) {
        let is_inside = |it: &Observation| !it.crosses_fabric && it.symptom != Symptom::Absent;
        let own = self.0.iter().filter(|it| it.1.iter().any(is_inside));
        let own = BTreeSet::from_iter(
            own.filter_map(|it| end_of(it.0))
                .map(|it| (it.node(), it.position().map(|_| site.rail(it)))),
        );
        self.0.retain(|part, _| match part {
            Part::Switch { nodes, rail } => !nodes
                .iter()
                .all(|&node| own.contains(&(node, None)) || own.contains(&(node, *rail))),
            _ => true,
        });
    }

    /// With no topology, a switch may have been seen in pieces, or only as its nodes.
    fn join_neighbours(&mut self, site: &Site) {
        let stretch = |(part, observations): (&Part, &Vec<Observation>)| {
            let (rail, nodes) = match *part {
                Part::Switch { ref nodes, rail } => (rail, nodes.clone()),
                Part::Node(node) => (None, vec![node]),
                Part::Nic(place) | Part::Port(place) => {
                    (Some(site.rail(place)), vec![place.node()])
                }
                _ => return None,
            };
            let factors = observations
                .iter()
                .filter_map(|observation| observation.factor);
            observations
                .iter()
                .all(|it| it.crosses_fabric && !it.is_counted())
                .then(|| Stretch {
                    rail,
                    nodes,
                    factor: factors.fold(1.0, f32::max),
                    part: part.clone(),
                })
        };
        let mut stretches = Vec::from_iter(self.0.iter().filter_map(stretch));
        stretches.sort_by_key(|it| (it.rail, it.nodes[0]));
        let fleet = site.nodes.len();
        for run in stretches
            .chunk_by(Stretch::adjoins)
            .filter(|run| run.len() > 1)
        {
            let nodes = Vec::from_iter(run.iter().flat_map(|it| it.nodes.clone()));
            // Where many nodes are slow, some are neighbours by chance.
            let rate = (stretches.len() - run.len()) as f64 / (fleet - nodes.len()).max(1) as f64;
            let is_chance = fleet as f64 * rate.powi(nodes.len() as i32) > 10.0 * stats::ALARM;
            // Half of a fleet can be slow alike, but it does not fail node by node.
            let is_leaf = 5 * nodes.len() <= 2 * fleet || run[0].factor == 1.0;
            if nodes.len() >= NEIGHBOURS_OF_A_SWITCH && is_leaf && !is_chance {
                let (parts, rail) = (run.iter().map(|it| it.part.clone()), run[0].rail);
                self.merge(&Vec::from_iter(parts), Part::Switch { nodes, rail });
            }
        }
    }

    /// In a benchmark where a slow switch is at the edge of what counts, only a few of its NICs stand out.
    fn join_under_switches(&mut self, site: &Site) {
        let switches = self
            .0
            .iter()
            .filter(|it| matches!(it.0, Part::Switch { .. }));
        let switches = Vec::from_iter(switches);
        let owner = |(part, own): (&Part, &Vec<Observation>)| {
            let end = end_of(part)?;
            let explains = |(switch, seen): &&(&Part, &Vec<Observation>)| {
                let is_above = matches!(switch, Part::Switch { nodes, rail }
                    if nodes.contains(&end.node())
                        && rail.is_none_or(|rail| end != end.whole() && rail == site.rail(end)));
                let worst = seen.iter().filter_map(|it| it.factor).fold(0.0, f32::max);
                // Where the switch was seen too, its share has been taken off already.
                let is_its_doing = |it: &Observation| {
                    it.crosses_fabric
                        && it
                            .factor
                            .is_some_and(|factor| (factor / worst).ln() < ALIKE)
                        && seen.iter().all(|other| other.benchmark != it.benchmark)
                };
                is_above && own.iter().all(is_its_doing)
            };
            Some((part.clone(), switches.iter().find(explains)?.0.clone()))
        };
        for (part, switch) in Vec::from_iter(self.0.iter().filter_map(owner)) {
            self.merge(&[part], switch);
        }
    }

    /// Drops what another cause explains: a link at a bad end, and doubt that has been settled.
    fn absorb(&mut self) {
        let blamed: BTreeMap<Place, Part> = BTreeMap::from_iter(
            self.0
                .keys()
                .filter_map(|it| Some((end_of(it)?, it.clone()))),
        );
        let mut moves = Vec::new();
        for (part, observations) in &self.0 {
            let places = match part {
                &Part::Link(a, b) => vec![a, b],
                Part::Undecided(places) if places.len() <= 2 => places.clone(),
                _ => Vec::new(),
            };
            let owners = places.iter().flat_map(|&place| [place, place.whole()]);
            let mut owners = owners.filter_map(|place| blamed.get(&place));
            // A node that left later does not explain a link that was slow.
            let explains = |owner: &&Part| {
                (self.0[*owner].iter()).any(|it| it.symptom != Symptom::Absent)
                    || observations.iter().all(|it| it.symptom == Symptom::Failing)
            };
            moves.extend(owners.find(explains).map(|it| (part.clone(), it.clone())));
        }
        for (part, owner) in moves {
            self.merge(&[part], owner);
        }
    }
}

/// The node or GPU that a part is, or is beside.
pub fn end_of(part: &Part) -> Option<Place> {
    match *part {
        Part::Node(node) => Some(Place::new(node, None)),
        _ => gpu_in(part),
    }
}

/// The GPU or the port that a part is, or is beside.
pub fn gpu_in(part: &Part) -> Option<Place> {
    match *part {
        Part::Gpu(place) | Part::Nic(place) | Part::Port(place) => Some(place),
        _ => None,
    }
}
