//! Which readings are comparable.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use fleetmark_proto::v1::Symptom;
use serde::Serialize;

use super::{tiers::Tiers, wiring};
use crate::{
    Place, Reach, Site, Trip,
    matrix::{self, Matrix, Reading},
    pair, stats,
};

/// About this many near and far partners of each endpoint are enough to assess it.
const SAMPLED_PARTNERS: u32 = 24;
/// Two directions that differ by more than this are more likely to have a cause than to be noise.
const MAX_JITTER: f32 = 0.3;
/// From this many servers on, two GPUs of one are compared with the same two of the others.
const SERVERS_FOR_POSITIONS: usize = 3;

/// Readings of one class would be alike on a healthy fleet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    pub span: Span,
    pub builds: (usize, usize),
    pub path: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Span {
    Local,
    Positions(usize, usize),
    InHost { same_socket: bool },
    Network { closeness: usize, same_rail: bool },
    AnyNetwork,
}

impl Span {
    /// It sorts first among the network's.
    pub const FARTHEST: Self = Self::Network {
        closeness: 0,
        same_rail: false,
    };
}

/// The groups of classes that an output names a typical value for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tier {
    Local,
    /// Under one switch, or on a fabric that shows no tiers.
    Near,
    Far,
    CrossRail,
    InNode,
}

impl Tier {
    /// Where its cells are, among those of the other tiers that a spec has.
    pub fn place(self, tiers: &BTreeMap<Self, f32>) -> &'static str {
        let has_levels = tiers.contains_key(&Self::Near) && tiers.contains_key(&Self::Far);
        match self {
            Self::Local => "alone",
            Self::Near if has_levels => "under one switch",
            Self::Far if has_levels => "across switches",
            Self::Near | Self::Far => "between nodes",
            Self::CrossRail => "across rails",
            Self::InNode => "inside a node",
        }
    }

    pub fn reach(self) -> Reach {
        match self {
            Self::Local => Reach::Local,
            Self::InNode => Reach::InNode,
            Self::Near | Self::Far | Self::CrossRail => Reach::Network,
        }
    }
}

/// What sorts a matrix's readings into classes.
pub struct Classes {
    pub site: Arc<Site>,
    pub tiers: Tiers,
    /// Enough readings to assess each endpoint, however large the fleet.
    pub sample: Vec<Reading>,
    /// By place.
    builds: Vec<usize>,
    on_gpu: bool,
    /// With few servers, the pairs that are compared by position. With more, all are.
    wired: Option<BTreeSet<Trip>>,
    /// The standard deviation of a repeated reading.
    pub(super) jitter: f32,
}

impl Classes {
    /// `misplaced` are GPUs whose workers ran on another socket.
    pub(super) fn new(site: Arc<Site>, matrix: &Matrix, misplaced: &BTreeSet<Place>) -> Self {
        let mut numbers = HashMap::new();
        let number = |place: &Place| {
            let next = numbers.len();
            // The network does not care for the model of CPU.
            let build = (matrix.benchmark.on_gpu || matrix.is_local).then(|| site.build(*place));
            *(numbers.entry((build, misplaced.contains(place)))).or_insert(next)
        };
        let builds = site.places.iter().map(number).collect();
        let jitter = jitter(matrix).min(MAX_JITTER);
        let tiers = Tiers::new(site.clone(), matrix, jitter);
        let by_nodes = matrix.readings.chunk_by(|a, b| a.nodes() == b.nodes());
        let servers = Vec::from_iter(by_nodes.filter(|it| it[0].is_inside_node()));
        let wired = |it: &&[Reading]| wiring::slow_by_design(&site, it, (4.0 * jitter).max(0.08));
        Self {
            wired: (servers.len() < SERVERS_FOR_POSITIONS)
                .then(|| servers.iter().flat_map(wired).collect()),
            sample: sample(&site, &tiers, matrix),
            on_gpu: matrix.benchmark.on_gpu && !matrix.benchmark.on_nic,
            builds,
            tiers,
            site,
            jitter,
        }
    }

    pub(super) fn tier(&self, (from, to): Trip) -> Tier {
        match Reach::of((from, to)) {
            Reach::Local => Tier::Local,
            Reach::InNode => Tier::InNode,
            _ if self.site.rail(from) != self.site.rail(to) => Tier::CrossRail,
            _ if self.tiers.closeness((from, to)) == usize::MAX => Tier::Near,
            _ => Tier::Far,
        }
    }

    pub(super) fn class(&self, (from, to): Trip, path: u8, symptom: Symptom) -> Class {
        let (site, is_slow) = (&self.site, symptom == Symptom::Slow);
        let is_inside_node = Reach::of((from, to)) == Reach::InNode;
        let is_wired = |wired: &BTreeSet<Trip>| wired.contains(&pair((from, to)));
        let socket = |end: Place| site.nodes[end.node()].gpus().get(end.gpu()?)?.numa_node;
        let span = if from == to {
            Span::Local
        } else if is_inside_node && self.wired.as_ref().is_none_or(is_wired) {
            Span::Positions(site.rail(from.min(to)), site.rail(from.max(to)))
        } else if is_inside_node || self.on_gpu && site.same_host(from, to) {
            Span::InHost {
                same_socket: socket(from) == socket(to),
            }
        } else if is_slow {
            Span::Network {
                closeness: self.tiers.closeness((from, to)),
                same_rail: site.rail(from) == site.rail(to),
            }
        } else {
            Span::AnyNetwork
        };
        let [a, b] = [from, to].map(|end| self.builds[site.index(end)]);
        Class {
            span,
            builds: (a.min(b), a.max(b)),
            path: if is_slow { path } else { 0 },
        }
    }
}

/// From the two directions of a pair or, where they are not measured apart, from neighbours.
fn jitter(matrix: &Matrix) -> f32 {
    const ENOUGH: usize = 4096;
    let gap = |two: &[Reading]| Some((two[0].cost()? - two.get(1)?.cost()?).abs());
    let stride = 1 + matrix.readings.len() / (2 * ENOUGH);
    let both_ways: Vec<f32> = matrix.pairs().step_by(stride).filter_map(gap).collect();
    let neighbours = || matrix.readings.windows(2).step_by(stride).filter_map(gap);
    // Collisions and one-way faults can set nearly half of the pairs apart.
    let without_outliers =
        |rough: f32| stats::deviation(both_ways.iter().copied().filter(|&it| it <= 3.0 * rough));
    let rough = stats::quantile(both_ways.iter().copied(), 0.25).map(|gap| gap / 0.32);
    match rough.and_then(without_outliers).and_then(without_outliers) {
        Some(deviation) if both_ways.len() >= 6 && deviation > 0.0 => deviation / 2f32.sqrt(),
        _ if matrix.readings.len() < 16 => 0.0,
        _ => stats::quantile(neighbours(), 0.25).map_or(0.0, |gap| gap / 0.45),
    }
}

fn sample(site: &Site, tiers: &Tiers, matrix: &Matrix) -> Vec<Reading> {
    let slots = |reading: &Reading| {
        let (a, b) = reading.trip();
        let kind = match a.node() == b.node() {
            true => 2,
            false if matrix.has_unusual_world(reading) => 3,
            false => usize::from(tiers.share_leaf((a, b))),
        };
        [a, b].map(|end| 4 * site.index(end) + kind)
    };
    let mut partners = vec![0; 4 * site.places.len()];
    for slot in matrix.pairs().flat_map(|pair| slots(&pair[0])) {
        partners[slot] += 1;
    }
    let is_drawn = |readings: &&[Reading]| {
        let (a, b) = pair(readings[0].trip());
        let fewest = slots(&readings[0])
            .map(|slot| partners[slot])
            .into_iter()
            .min();
        matrix::draw((a, b)).u32(..fewest.unwrap_or(1)) < SAMPLED_PARTNERS
    };
    matrix.pairs().filter(is_drawn).flatten().copied().collect()
}
