//! Comparing like with like: how far a reading is from what is normal for its kind.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use fleetmark_proto::v1::Symptom;

use super::{
    sheet::{self, Reading, Sheet, Trip},
    site::Site,
    stats,
    tiers::Tiers,
};
use crate::schedule::Place;

/// About this many near and far partners of each endpoint are enough to judge it.
const SAMPLED_PARTNERS: u32 = 24;
/// From this many nodes on, two GPUs of a node are compared with the same two of the others.
const NODES_FOR_POSITIONS: usize = 3;

/// A class's values, by the leaf that both their ends are under, if any.
type ByLeaf = BTreeMap<Option<usize>, Vec<f32>>;

/// Readings of one class would be alike on a healthy fleet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    span: Span,
    builds: (usize, usize),
    path: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Span {
    Local,
    Positions(usize, usize),
    InHost,
    Network { closeness: usize, same_rail: bool },
    AnyNetwork,
}

/// What sorts a sheet's readings into classes.
pub struct Likeness {
    pub site: Arc<Site>,
    pub tiers: Tiers,
    /// Enough readings to judge each endpoint, however large the fleet.
    pub sample: Vec<Reading>,
    /// By place.
    builds: Vec<usize>,
    on_gpu: bool,
    /// The standard deviation of a repeated reading.
    jitter: f32,
}

impl Likeness {
    /// `misplaced` are GPUs whose workers ran on another socket.
    pub fn new(site: Arc<Site>, sheet: &Sheet, misplaced: &BTreeSet<Place>) -> Self {
        let mut numbers = HashMap::new();
        let number = |place: &Place| {
            let next = numbers.len();
            // The network does not care for the model of CPU.
            let build = (sheet.on_gpu || sheet.is_local).then(|| site.build(*place));
            *(numbers.entry((build, misplaced.contains(place)))).or_insert(next)
        };
        let builds = site.places.iter().map(number).collect();
        let jitter = jitter(sheet);
        let tiers = Tiers::new(&site, sheet, jitter);
        Self {
            sample: sample(&site, &tiers, sheet),
            on_gpu: sheet.on_gpu,
            builds,
            tiers,
            site,
            jitter,
        }
    }

    fn class(&self, reading: &Reading, symptom: Symptom) -> Class {
        let (site, (from, to)) = (&self.site, reading.trip());
        let is_slow = symptom == Symptom::Slow;
        let span = if from == to {
            Span::Local
        } else if reading.is_inside_node() && site.nodes.len() >= NODES_FOR_POSITIONS {
            Span::Positions(site.rail(from.min(to)), site.rail(from.max(to)))
        } else if reading.is_inside_node() || self.on_gpu && site.same_host(from, to) {
            Span::InHost
        } else if is_slow {
            Span::Network {
                closeness: self.tiers.closeness(from.node(), to.node()),
                same_rail: site.rail(from) == site.rail(to),
            }
        } else {
            Span::AnyNetwork
        };
        let [a, b] = [from, to].map(|end| self.builds[site.index(end)]);
        Class {
            span,
            builds: (a.min(b), a.max(b)),
            path: if is_slow { reading.path } else { 0 },
        }
    }
}

/// From the two directions of a pair or, where they are not measured apart, from neighbours.
fn jitter(sheet: &Sheet) -> f32 {
    const ENOUGH: usize = 4096;
    let gap = |two: &[Reading]| Some((two[0].cost()? - two.get(1)?.cost()?).abs());
    let stride = 1 + sheet.readings.len() / (2 * ENOUGH);
    let both_ways: Vec<f32> = sheet.pairs().step_by(stride).filter_map(gap).collect();
    let neighbours = || sheet.readings.windows(2).step_by(stride).filter_map(gap);
    match stats::deviation(both_ways.iter().copied()) {
        Some(deviation) if both_ways.len() >= 6 && deviation > 0.0 => deviation / 2f32.sqrt(),
        _ if sheet.readings.len() < 16 => 0.0,
        _ => stats::quantile(neighbours(), 0.25).map_or(0.0, |gap| gap / 0.45),
    }
}

fn sample(site: &Site, tiers: &Tiers, sheet: &Sheet) -> Vec<Reading> {
    let slots = |(a, b): Trip| {
        let is_near = tiers.share_leaf(a.node(), b.node());
        let kind = usize::from(is_near) + usize::from(is_near && a.node() == b.node());
        [a, b].map(|end| 3 * site.index(end) + kind)
    };
    let mut partners = vec![0; 3 * site.places.len()];
    for slot in sheet.pairs().flat_map(|pair| slots(pair[0].trip())) {
        partners[slot] += 1;
    }
    let is_drawn = |readings: &&[Reading]| {
        let (a, b) = sheet::pair(readings[0].trip());
        let fewest = slots((a, b)).map(|slot| partners[slot]).into_iter().min();
        let seed = u64::from(a.code()) << 32 | u64::from(b.code());
        fastrand::Rng::with_seed(seed).u32(..fewest.unwrap_or(1)) < SAMPLED_PARTNERS
    };
    sheet.pairs().filter(is_drawn).flatten().copied().collect()
}

/// Measures one symptom. A slow reading's excess is the logarithm of how many times worse than
/// normal it is. For the other symptoms it is 1 or 0.
pub struct Yardstick {
    pub symptom: Symptom,
    pub likeness: Arc<Likeness>,
    /// The least excess that counts.
    pub floor: f32,
    /// The standard deviation of a healthy reading's excess.
    pub noise: f32,
    /// By class: its cost, its number of failures or its path.
    norms: BTreeMap<Class, f32>,
    /// By path: whether it can be compared with others.
    comparable: Vec<bool>,
}

impl Yardstick {
    pub fn new(symptom: Symptom, likeness: Arc<Likeness>, sheet: &Sheet) -> Self {
        let mut yardstick = Self {
            symptom,
            floor: 0.5,
            noise: 0.0,
            norms: BTreeMap::new(),
            comparable: Vec::from_iter(sheet.paths.iter().map(|it| sheet::is_networked(it))),
            likeness,
        };
        if symptom == Symptom::Slow {
            yardstick.floor = least_factor(&yardstick.likeness.site, sheet).ln();
        }
        let mut classes: BTreeMap<Class, ByLeaf> = BTreeMap::new();
        for reading in &yardstick.likeness.sample {
            if let Some(value) = yardstick.read(reading) {
                let class = yardstick.likeness.class(reading, symptom);
                let (tiers, (a, b)) = (&yardstick.likeness.tiers, reading.nodes());
                let leaf = tiers.leaf(a).filter(|_| a != b && tiers.share_leaf(a, b));
                classes
                    .entry(class)
                    .or_default()
                    .entry(leaf)
                    .or_default()
                    .push(value);
            }
        }
        let norm = |(class, values)| Some((class, yardstick.norm_of(class, values, sheet)?));
        yardstick.norms = classes.into_iter().filter_map(norm).collect();
        if symptom == Symptom::Slow {
            // Faults do not widen the fast side.
            let sample = yardstick.likeness.sample.iter();
            let fast = sample.filter_map(|it| yardstick.excess(it).filter(|&excess| excess < 0.0));
            let fast: Vec<f32> = fast.collect();
            let spread = (fast.len() >= 4).then(|| stats::deviation(fast)).flatten();
            let jitter = (!sheet.is_local).then_some(yardstick.likeness.jitter);
            yardstick.noise = spread.unwrap_or(0.0).max(jitter.unwrap_or(0.0));
        }
        yardstick
    }

    fn read(&self, reading: &Reading) -> Option<f32> {
        let site = &self.likeness.site;
        match self.symptom {
            Symptom::Failing => Some(reading.failures().into()),
            Symptom::Corrupt if reading.is_corrupt() => Some(1.0),
            Symptom::Corrupt => (reading.failures() == 0).then_some(0.0),
            Symptom::Odd => self.comparable[reading.path as usize].then_some(reading.path.into()),
            _ => {
                let is_host = reading.from == reading.to && reading.from.gpu().is_none();
                let competes = is_host && site.shares_host(reading.from.node());
                reading.cost().filter(|_| !competes)
            }
        }
    }

    fn norm_of(&self, class: Class, by_leaf: ByLeaf, sheet: &Sheet) -> Option<f32> {
        let values = || by_leaf.values().flatten().copied();
        match self.symptom {
            // What fails everywhere is no part's fault.
            Symptom::Failing => values().reduce(f32::min),
            Symptom::Corrupt => Some(0.0),
            // Within one host, some pairs have no better path.
            Symptom::Odd if class.span == Span::InHost => None,
            Symptom::Odd => usual_path(&Vec::from_iter(values()), &sheet.paths),
            _ if sheet.is_local => stats::median(values()),
            _ => {
                let reach = (2.0 * self.likeness.jitter).max(0.8 * self.floor);
                // Each leaf counts once, so that a large slow one does not set the norm.
                let modes = by_leaf
                    .into_values()
                    .map(|it| stats::lowest_mode(it, reach));
                Some(stats::lowest_mode(modes.collect(), reach))
            }
        }
    }

    pub fn norm(&self, reading: &Reading) -> Option<f32> {
        let class = self.likeness.class(reading, self.symptom);
        self.norms.get(&class).copied()
    }

    /// None if the reading says nothing of this symptom.
    pub fn excess(&self, reading: &Reading) -> Option<f32> {
        let (value, norm) = (self.read(reading)?, self.norm(reading)?);
        Some(match self.symptom {
            Symptom::Slow => value - norm,
            Symptom::Odd => f32::from(value != norm || reading.took_unasked_path()),
            _ => f32::from(value > norm),
        })
    }
}

/// The most common path, unless that is a fallback and some pairs have a better one.
fn usual_path(taken: &[f32], paths: &[String]) -> Option<f32> {
    let rank = |&path: &usize| {
        let count = taken.iter().filter(|&&it| it as usize == path).count();
        let is_fallback = paths[path].starts_with("proxy") || paths[path] == "staged";
        (count > 0, !is_fallback, count, Reverse(&paths[path]))
    };
    (0..paths.len()).max_by_key(rank).map(|path| path as f32)
}

/// How many times worse than its like a part must be, however quiet the fleet. Whatever passes
/// through a host's scheduler and caches differs widely between healthy nodes.
fn least_factor(site: &Site, sheet: &Sheet) -> f32 {
    let is_brief = sheet.is_small || sheet.benchmark.unit == "us";
    let has_hosts = site.nodes.iter().any(|node| {
        let inventory = node.inventory.as_ref();
        inventory.is_some_and(|inventory| !inventory.boot_id.is_empty())
    });
    match (sheet.is_local, sheet.on_gpu) {
        (true, _) if is_brief => 1.75,
        (true, true) if !sheet.benchmark.holds_host => 1.15,
        (true, _) => 1.5,
        (false, false) if site.is_crowded() => 4.0,
        (false, false) if has_hosts && is_brief => 1.4,
        (false, false) if has_hosts => 1.3,
        (false, _) => 1.1,
    }
}
