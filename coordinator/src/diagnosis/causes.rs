//! From charges against small parts to the fewest causes, with one for each part.

use std::collections::BTreeMap;

use fleetmark_proto::v1::Symptom;

use super::{site::Site, suspect::Part};
use crate::schedule::Place;

/// This many bad links at one endpoint are that endpoint's fault.
const LINKS_OF_A_BAD_END: usize = 3;
/// With no topology, this many neighbours that are slow alike are taken to share a switch.
const NEIGHBOURS_OF_A_SWITCH: usize = 4;

/// What one sheet holds against a part.
#[derive(Clone)]
pub struct Charge {
    pub symptom: Symptom,
    pub benchmark: String,
    pub confirmed: bool,
    /// If it is slow.
    pub factor: Option<f32>,
    /// It was seen between nodes, so a switch could be behind it.
    pub crosses_fabric: bool,
    pub evidence: String,
}

impl Charge {
    /// The gravest is the least.
    pub fn gravity(&self) -> (Option<usize>, bool, i64) {
        use Symptom::{Absent, Corrupt, Failing, Odd, Slow, SlowUnderLoad};
        let order = [Corrupt, Absent, Failing, Slow, SlowUnderLoad, Odd];
        let rank = order.iter().position(|&symptom| symptom == self.symptom);
        let factor = self.factor.unwrap_or(0.0);
        (rank, !self.confirmed, -(factor * 1000.0) as i64)
    }
}

#[derive(Default)]
pub struct Causes(pub BTreeMap<Part, Vec<Charge>>);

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
            && (self.factor / next.factor).ln().abs() < 0.15
    }
}

/// Whether so many of a node's GPUs stand for all of them.
fn is_most(count: usize, all: usize) -> bool {
    count >= 2 && 4 * count >= 3 * all
}

fn whole(place: Place) -> Place {
    Place::new(place.node(), None)
}

impl Causes {
    pub fn charge(&mut self, part: Part, charge: Charge) {
        self.0.entry(part).or_default().push(charge);
    }

    pub fn simplify(&mut self, site: &Site) {
        self.join_rails(site);
        self.join_links(site);
        self.join_gpus(site);
        if site.nodes.iter().all(|node| node.topology.is_empty()) {
            self.join_neighbours(site);
        }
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
        let charges = parts.iter().filter_map(|part| self.0.remove(part));
        let charges: Vec<Charge> = charges.flatten().collect();
        self.0.entry(whole).or_default().extend(charges);
    }

    /// All the rails of a leaf, or between two nodes.
    fn join_rails(&mut self, site: &Site) {
        let owner = |part: &Part| match part {
            Part::Switch { nodes, rail } => rail.map(|_| Part::Switch {
                nodes: nodes.clone(),
                rail: None,
            }),
            &Part::Link(a, b) if a.node() != b.node() && a.gpu().is_some() => {
                Some(Part::Link(whole(a), whole(b)))
            }
            _ => None,
        };
        self.join(owner, |whole, parts| {
            let rails = match whole {
                Part::Switch { nodes, .. } => nodes.iter().map(|&node| site.gpus(node)).max(),
                Part::Link(a, b) => Some(site.gpus(a.node()).min(site.gpus(b.node()))),
                _ => None,
            };
            rails.is_some_and(|rails| rails == 1 || is_most(parts.len(), rails))
        });
    }

    /// An endpoint that is bad only now and then shows as several links.
    fn join_links(&mut self, site: &Site) {
        let mut stars: BTreeMap<Place, Vec<Part>> = BTreeMap::new();
        for part in self.0.keys() {
            if let &Part::Link(a, b) = part {
                for end in [a, b] {
                    stars.entry(end).or_default().push(part.clone());
                }
            }
        }
        let mut stars = Vec::from_iter(stars);
        stars.sort_by_key(|(_, links)| std::cmp::Reverse(links.len()));
        for (end, mut links) in stars {
            links.retain(|link| self.0.contains_key(link));
            if links.len() >= LINKS_OF_A_BAD_END {
                let is_gpu = end.gpu().is_some() && site.gpus(end.node()) > 1;
                let part = is_gpu.then_some(Part::Port(end));
                self.merge(&links, part.unwrap_or(Part::Node(end.node())));
            }
        }
    }

    fn join_gpus(&mut self, site: &Site) {
        let port_of = |part: &Part| match *part {
            Part::Port(place) => Some(Part::Nic(place)),
            _ => None,
        };
        self.join(port_of, |_, _| false);
        let gpu_of = |part: &Part| match *part {
            Part::Nic(place) | Part::Port(place) => Some(Part::Gpu(place)),
            _ => None,
        };
        self.join(gpu_of, |_, _| false);
        let node_of = |part: &Part| Some(Part::Node(gpu_in(part)?.node()));
        self.join(
            node_of,
            |node, gpus| matches!(node, &Part::Node(node) if is_most(gpus.len(), site.gpus(node))),
        );
    }

    /// With no topology, a switch may have been seen in pieces, or only as its nodes.
    fn join_neighbours(&mut self, site: &Site) {
        let stretch = |(part, charges): (&Part, &Vec<Charge>)| {
            let (rail, nodes) = match *part {
                Part::Switch { ref nodes, rail } => (rail, nodes.clone()),
                Part::Node(node) => (None, vec![node]),
                Part::Nic(place) | Part::Port(place) => {
                    (Some(site.rail(place)), vec![place.node()])
                }
                _ => return None,
            };
            let factors = charges.iter().filter_map(|charge| charge.factor);
            charges.iter().all(|it| it.crosses_fabric).then(|| Stretch {
                rail,
                nodes,
                factor: factors.fold(1.0, f32::max),
                part: part.clone(),
            })
        };
        let mut stretches = Vec::from_iter(self.0.iter().filter_map(stretch));
        stretches.sort_by_key(|it| (it.rail, it.nodes[0]));
        for run in stretches.chunk_by(Stretch::adjoins) {
            let nodes = Vec::from_iter(run.iter().flat_map(|it| it.nodes.clone()));
            if nodes.len() >= NEIGHBOURS_OF_A_SWITCH {
                let (parts, rail) = (run.iter().map(|it| it.part.clone()), run[0].rail);
                self.merge(&Vec::from_iter(parts), Part::Switch { nodes, rail });
            }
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
        for (part, charges) in &self.0 {
            let places = match part {
                &Part::Link(a, b) => vec![a, b],
                Part::Undecided(places) if places.len() == 2 => places.clone(),
                _ => Vec::new(),
            };
            let owners = places.iter().flat_map(|&place| [place, whole(place)]);
            let mut owners = owners.filter_map(|place| blamed.get(&place));
            // A node that left later does not explain a link that was slow.
            let explains = |owner: &&Part| {
                (self.0[*owner].iter()).any(|it| it.symptom != Symptom::Absent)
                    || charges.iter().all(|it| it.symptom == Symptom::Failing)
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

/// The GPU that a part is, or is beside.
pub fn gpu_in(part: &Part) -> Option<Place> {
    match *part {
        Part::Gpu(place) | Part::Nic(place) | Part::Port(place) => Some(place),
        _ => None,
    }
}
