//! The cells of specs that are judged together, boiled down to 12 bytes for each directed pair.

use std::collections::{BTreeMap, HashMap};

use fleetmark_common::view::{specs, words};
use fleetmark_proto::v1::{
    Benchmark, Better, Failure, Layout, Measurement, Pace, Scope, Spec, Status,
};

use crate::{
    schedule::Place,
    store::{Batch, Cell},
};

/// Below this size a transfer's time is mostly latency.
const SMALL_BYTES: u64 = 1 << 20;
const KEPT_REASONS: usize = 4096;
const REASON_CHARACTERS: usize = 240;

/// From and to. They are the same for a local benchmark.
pub type Trip = (Place, Place);

/// The same for both directions.
pub fn pair((from, to): Trip) -> Trip {
    (from.min(to), from.max(to))
}

/// All of a sheet's specs on one trip.
#[derive(Clone, Copy)]
pub struct Reading {
    pub from: Place,
    pub to: Place,
    /// In thousandths.
    cost: i16,
    /// An index into the sheet's paths.
    pub path: u8,
    /// Two flags, and below them the number of failed cells.
    marks: u8,
}

impl Reading {
    const NO_COST: i16 = i16::MIN;
    const CORRUPT: u8 = 0x80;
    const UNASKED_PATH: u8 = 0x40;
    const FAILURES: u8 = 0x3f;

    pub fn trip(&self) -> Trip {
        (self.from, self.to)
    }

    /// The mean logarithm of how bad its values are, so that 0.1 more is about 10% worse.
    pub fn cost(&self) -> Option<f32> {
        (self.cost != Self::NO_COST).then(|| f32::from(self.cost) / 1000.0)
    }

    pub fn failures(&self) -> u8 {
        self.marks & Self::FAILURES
    }

    pub fn is_corrupt(&self) -> bool {
        self.marks & Self::CORRUPT != 0
    }

    pub fn took_unasked_path(&self) -> bool {
        self.marks & Self::UNASKED_PATH != 0
    }

    pub fn is_inside_node(&self) -> bool {
        self.from.node() == self.to.node()
    }

    pub fn nodes(&self) -> (usize, usize) {
        let (low, high) = pair(self.trip());
        (low.node(), high.node())
    }
}

pub struct Retested {
    pub turn: u32,
    pub under_load: bool,
    pub reading: Reading,
}

/// A trip whose cells have not all ended.
#[derive(Default)]
struct Tally {
    ended: usize,
    has_evidence: bool,
    costs: f32,
    measured: u32,
    path: u8,
    marks: u8,
}

pub struct Sheet {
    pub stage: usize,
    pub benchmark: Benchmark,
    pub specs: Vec<u32>,
    /// The benchmark, with what sets these specs apart from its others.
    pub title: String,
    pub is_local: bool,
    pub on_gpu: bool,
    pub is_small: bool,
    pub readings: Vec<Reading>,
    pub retests: BTreeMap<Trip, Vec<Retested>>,
    /// The first is empty.
    pub paths: Vec<String>,
    pub reasons: HashMap<Trip, String>,
    /// By spec, the logarithm of its first value. Costs count from it, so that a trip that lacks
    /// some specs can be compared with the others.
    origins: BTreeMap<u32, f32>,
    open: HashMap<(usize, Trip), Tally>,
}

fn is_small(spec: &Spec) -> bool {
    let size = spec.params.get("size").and_then(|size| size.parse().ok());
    size.is_some_and(|size: u64| size < SMALL_BYTES)
}

impl Sheet {
    /// A sheet for each local spec, and for each pair benchmark's small and large sizes.
    pub fn all(layout: &Layout) -> Vec<Self> {
        let mut groups: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        let stages = layout.stages.iter().enumerate();
        for (index, stage) in stages.filter(|(_, stage)| stage.retest.is_none()) {
            for &number in &stage.specs {
                let spec = &layout.specs[number as usize];
                let apart = (stage.scope() == Scope::Local).then_some(number);
                let key = (index, &spec.benchmark, is_small(spec), apart);
                groups.entry(key).or_default().push(number);
            }
        }
        let sheet = |((stage, _, _, _), specs)| Self::new(layout, stage, specs);
        groups.into_iter().map(sheet).collect()
    }

    fn new(layout: &Layout, stage: usize, numbers: Vec<u32>) -> Self {
        let own = || numbers.iter().map(|&spec| &layout.specs[spec as usize]);
        let first = &layout.specs[numbers[0] as usize];
        let benchmark = specs::describe(layout, &first.benchmark);
        let kin = || (layout.specs.iter()).filter(|spec| spec.benchmark == first.benchmark);
        let mut telling = specs::names(&benchmark, &[first]);
        telling.retain(|&name| {
            let agrees = |spec: &Spec| spec.params.get(name) == first.params.get(name);
            own().all(agrees) && !kin().all(agrees)
        });
        let assignments = specs::assignments(&benchmark, first, &telling);
        Self {
            stage,
            title: format!("{} {assignments}", benchmark.name).trim().into(),
            benchmark,
            is_local: layout.stages[stage].scope() == Scope::Local,
            on_gpu: layout.stages[stage].on_gpu,
            is_small: is_small(first),
            specs: numbers,
            readings: Vec::new(),
            retests: BTreeMap::new(),
            paths: vec![String::new()],
            reasons: HashMap::new(),
            origins: BTreeMap::new(),
            open: HashMap::new(),
        }
    }

    pub fn add(&mut self, layout: &Layout, batch: &Batch, cell: &Cell, trip: Trip) {
        let key = (batch.stage, trip);
        let is_single = self.specs.len() == 1;
        let open = (!is_single).then(|| self.open.remove(&key)).flatten();
        let mut tally = open.unwrap_or_default();
        tally.ended += 1;
        match cell.measurement.status() {
            Status::Ok => self.count_value(&mut tally, layout, batch, cell),
            Status::Failed | Status::Timeout => {
                self.count_failure(&mut tally, trip, &cell.measurement);
            }
            _ => {}
        }
        if tally.ended < self.specs.len() {
            self.open.insert(key, tally);
            return;
        }
        if !tally.has_evidence {
            return;
        }
        let reading = Reading {
            from: trip.0,
            to: trip.1,
            cost: match tally.measured {
                0 => Reading::NO_COST,
                count => (1000.0 * (tally.costs / count as f32).clamp(-32.0, 32.0)).round() as i16,
            },
            path: tally.path,
            marks: tally.marks,
        };
        match &layout.stages[batch.stage].retest {
            None => self.readings.push(reading),
            Some(retest) => self.retests.entry(trip).or_default().push(Retested {
                turn: retest.turn,
                under_load: retest.pace() == Pace::Lockstep,
                reading,
            }),
        }
    }

    fn count_value(&mut self, tally: &mut Tally, layout: &Layout, batch: &Batch, cell: &Cell) {
        let path = &cell.measurement.path;
        tally.has_evidence = true;
        tally.path = self.number_of(path);
        let asked = layout.specs[cell.spec as usize].params.get("transport");
        if asked.is_some_and(|asked| departs_from(asked, path)) {
            tally.marks |= Reading::UNASKED_PATH;
        }
        // Such a value says how the agents took turns, and nothing of the hardware.
        let is_contended = batch.shared || path == "loopback" || path == "same-gpu";
        let value = match cell.measurement.value {
            Some(0.0) if self.sign() < 0.0 => 1e-9,
            value => value.unwrap_or(0.0),
        };
        if !is_contended && value > 0.0 {
            let origin = *self.origins.entry(cell.spec).or_insert(value.ln());
            tally.costs += self.sign() * (value.ln() - origin);
            tally.measured += 1;
        }
    }

    fn count_failure(&mut self, tally: &mut Tally, trip: Trip, measurement: &Measurement) {
        tally.has_evidence = true;
        let is_corrupt = measurement.failure() == Failure::WrongValue;
        if is_corrupt {
            tally.marks |= Reading::CORRUPT;
        } else if tally.marks & Reading::FAILURES < Reading::FAILURES {
            tally.marks += 1;
        }
        if self.reasons.len() < KEPT_REASONS && (is_corrupt || !self.reasons.contains_key(&trip)) {
            let reason = words::excerpt(&measurement.reason, REASON_CHARACTERS);
            self.reasons.insert(trip, reason);
        }
    }

    /// Past 255 paths, the rest count as unknown.
    fn number_of(&mut self, path: &str) -> u8 {
        let known = self.paths.iter().position(|known| known == path);
        let Ok(number) = u8::try_from(known.unwrap_or(self.paths.len())) else {
            return 0;
        };
        self.paths.extend(known.is_none().then(|| path.to_owned()));
        number
    }

    fn sign(&self) -> f32 {
        match self.benchmark.better() {
            Better::Higher => -1.0,
            _ => 1.0,
        }
    }

    /// A cost in the benchmark's unit. Over several specs it is a geometric mean.
    pub fn value(&self, cost: f32) -> f32 {
        let origin = self.origins.values().sum::<f32>() / self.origins.len().max(1) as f32;
        (origin + self.sign() * cost).exp()
    }

    /// Brings together the readings of each pair of nodes, and within those of each pair.
    pub fn sort(&mut self) {
        let key = |it: &Reading| (it.nodes(), pair(it.trip()), it.from, it.cost);
        self.readings.sort_unstable_by_key(key);
    }

    /// Once sorted: whether the plan got a value for a pair.
    pub fn has_measured(&self, trip: Trip) -> bool {
        let (a, b) = pair(trip);
        let key = ((a.node(), b.node()), (a, b));
        let found = (self.readings).binary_search_by_key(&key, |it| (it.nodes(), pair(it.trip())));
        found.is_ok_and(|index| self.readings[index].cost().is_some())
    }

    /// Once sorted: the readings of each pair, in both directions.
    pub fn pairs(&self) -> impl Iterator<Item = &[Reading]> {
        (self.readings).chunk_by(|a, b| pair(a.trip()) == pair(b.trip()))
    }
}

/// Whether a path goes through the network, where it has a transport.
pub fn is_networked(path: &str) -> bool {
    !["", "direct", "same-gpu", "loopback"].contains(&path)
}

fn departs_from(asked: &str, path: &str) -> bool {
    match path {
        _ if asked == "auto" || !is_networked(path) => false,
        // Its transport could not be read.
        "proxy" => asked == "ibgda",
        _ => path.strip_prefix("proxy:").unwrap_or(path) != asked,
    }
}
