//! The cells of specs that are analysed together, with one reading for each directed pair.

mod reading;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    mem,
};

use fleetmark_proto::{
    IBGDA_DID_NOT_START,
    v1::{Benchmark, Better, Failure, Layout, Pace, ParameterRole, Scope, Spec, Status},
};

pub use self::reading::Reading;
use crate::{Cell, Grouping, Path, Place, Reach, Site, Trip, pair, specs, words};

/// Below this size a transfer's time is mostly latency.
const SMALL_BYTES: u64 = 1 << 20;
const KEPT_REASONS: usize = 4096;
const REASON_CHARACTERS: usize = 240;
/// By reach. Between nodes, there must be enough that some are under one switch.
const KEPT_EXAMPLES: [usize; 3] = [1024, 1024, 4096];

#[derive(Clone)]
pub struct Retested {
    pub turn: u32,
    pub under_load: bool,
    pub reading: Reading,
}

/// A reading, with the value of each spec that went into it.
pub(crate) struct Example {
    pub reading: Reading,
    /// The spec, its path, and the logarithm of its value.
    pub values: Vec<(u32, u8, f32)>,
}

/// A trip whose cells have not all ended.
struct Tally {
    ended: usize,
    has_evidence: bool,
    example: Example,
}

pub struct Matrix {
    pub stage: usize,
    pub benchmark: Benchmark,
    pub specs: Vec<u32>,
    /// The benchmark, with what sets these specs apart from its others.
    pub title: String,
    pub is_local: bool,
    pub is_small: bool,
    pub readings: Vec<Reading>,
    pub retests: BTreeMap<Trip, Vec<Retested>>,
    /// The first is unknown.
    pub paths: Vec<Path>,
    /// Once sorted: the [`Path::world`] that most readings on the network have.
    pub usual_world: u32,
    pub reasons: HashMap<Trip, String>,
    /// Values that have no ratio to others, as a site's command may print.
    pub incomparable: u64,
    /// By reach, a uniform sample: the trips that have drawn the lowest numbers.
    pub(crate) examples: [BTreeMap<(u64, Place), Example>; 3],
    /// By spec, the logarithm of its first value. Costs count from it, so that a trip that lacks
    /// some specs can be compared with the others.
    origins: BTreeMap<u32, f32>,
    /// By turn and trip.
    open: HashMap<(u32, Trip), Tally>,
}

pub fn is_small(benchmark: &Benchmark, spec: &Spec) -> bool {
    specs::size(benchmark, spec).is_some_and(|size| size < SMALL_BYTES)
}

/// Random numbers that are the same for both directions of a pair, in every reading of a run.
pub(crate) fn draw(trip: Trip) -> fastrand::Rng {
    let (a, b) = pair(trip);
    fastrand::Rng::with_seed(u64::from(a.code()) << 32 | u64::from(b.code()))
}

impl Matrix {
    /// A matrix for each local spec, and for each pair benchmark's small and large sizes. A
    /// group benchmark has one for its subgroups of two, with only its most telling spec.
    pub(crate) fn all(layout: &Layout) -> Vec<Self> {
        let stages = layout.stages.iter().enumerate();
        let planned = stages.filter(|(_, stage)| stage.retest.is_none());
        let stage_of: HashMap<u32, usize> = planned
            .flat_map(|(index, stage)| stage.specs.iter().map(move |&spec| (spec, index)))
            .collect();
        let mut groups: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        let mut subgroups = BTreeMap::new();
        for (spec, number) in layout.specs.iter().zip(0..) {
            let benchmark = specs::describe(layout, &spec.benchmark);
            let stage = *stage_of.get(&number).unwrap_or(&0);
            if benchmark.scope() == Scope::Group {
                let order = (
                    Reverse(Grouping::of(layout, spec)),
                    specs::display_order(&benchmark, spec),
                );
                let best =
                    subgroups
                        .entry(&spec.benchmark)
                        .or_insert((order.clone(), stage, number));
                *best = best.clone().min((order, stage, number));
                continue;
            }
            let apart = (benchmark.scope() == Scope::Local).then_some(number);
            let key = (stage, &spec.benchmark, is_small(&benchmark, spec), apart);
            groups.entry(key).or_default().push(number);
        }
        let matrix = |((stage, _, _, _), specs)| Self::new(layout, stage, specs);
        let of_subgroups = |(_, stage, spec)| {
            let matrix = Self::new(layout, stage, vec![spec]);
            let title = format!("two-GPU subgroups of {}", matrix.benchmark.name);
            Self { title, ..matrix }
        };
        let subgroups = subgroups.into_values().map(of_subgroups);
        groups.into_iter().map(matrix).chain(subgroups).collect()
    }

    fn new(layout: &Layout, stage: usize, numbers: Vec<u32>) -> Self {
        let own = || numbers.iter().map(|&spec| &layout.specs[spec as usize]);
        let first = &layout.specs[numbers[0] as usize];
        let benchmark = specs::describe(layout, &first.benchmark);
        let all = || (layout.specs.iter()).filter(|spec| spec.benchmark == first.benchmark);
        let mut distinct = specs::names(&benchmark, &[first]);
        distinct.retain(|&name| {
            let agrees = |spec: &Spec| spec.params.get(name) == first.params.get(name);
            own().all(agrees) && !all().all(agrees)
        });
        let assignments = specs::assignments(&benchmark, first, &distinct);
        Self {
            stage,
            title: format!("{} {assignments}", benchmark.name).trim().into(),
            is_local: benchmark.scope() == Scope::Local,
            is_small: is_small(&benchmark, first),
            benchmark,
            specs: numbers,
            readings: Vec::new(),
            retests: BTreeMap::new(),
            paths: vec![Path::default()],
            usual_world: 0,
            reasons: HashMap::new(),
            incomparable: 0,
            examples: Default::default(),
            origins: BTreeMap::new(),
            open: HashMap::new(),
        }
    }

    pub(crate) fn add(&mut self, layout: &Layout, site: &Site, cell: &Cell) {
        let key = (cell.retest, cell.trip);
        let open = (self.specs.len() > 1).then(|| self.open.remove(&key));
        let mut tally = open.flatten().unwrap_or_else(|| Tally {
            ended: 0,
            has_evidence: false,
            example: Example {
                reading: Reading::new(cell.trip),
                values: Vec::new(),
            },
        });
        tally.ended += 1;
        let status = cell.measurement.status();
        tally.has_evidence |= matches!(status, Status::Ok | Status::Failed | Status::Timeout);
        match status {
            Status::Ok => self.add_value(&mut tally.example, layout, site.path(cell), cell),
            Status::Failed | Status::Timeout => self.add_failure(&mut tally.example.reading, cell),
            _ => {}
        }
        match tally.ended < self.specs.len() {
            true => drop(self.open.insert(key, tally)),
            false => self.close(layout, cell.retest, tally),
        }
    }

    /// Makes do with the cells that there are, for a run that has not ended.
    pub(crate) fn close_all(&mut self, layout: &Layout) {
        for ((turn, _), tally) in mem::take(&mut self.open) {
            self.close(layout, turn, tally);
        }
    }

    fn close(&mut self, layout: &Layout, turn: u32, tally: Tally) {
        if !tally.has_evidence {
            return;
        }
        let mut example = tally.example;
        let costs = (example.values.iter())
            .filter(|(_, path, _)| !self.paths[usize::from(*path)].is_contended)
            .map(|(spec, _, value)| self.sign() * (value - self.origins[spec]));
        let (sum, count) = costs.fold((0.0, 0.0), |(sum, count), cost| (sum + cost, count + 1.0));
        if count > 0.0 {
            example.reading.set_cost(sum / count);
        }
        let (reading, trip) = (example.reading, example.reading.trip());
        if turn > 0 {
            let mut retests = layout.stages.iter().flat_map(|stage| &stage.retest);
            self.retests.entry(trip).or_default().push(Retested {
                turn,
                under_load: retests.any(|it| it.turn == turn && it.pace() == Pace::Lockstep),
                reading,
            });
            return;
        }
        self.readings.push(reading);
        let (reach, key) = (Reach::of(trip) as usize, (draw(trip).u64(..), trip.0));
        let examples = &mut self.examples[reach];
        let is_full = examples.len() == KEPT_EXAMPLES[reach];
        let is_drawn = !is_full || examples.last_key_value().is_some_and(|it| key < *it.0);
        if is_drawn && !example.values.is_empty() {
            examples.insert(key, example);
            if examples.len() > KEPT_EXAMPLES[reach] {
                examples.pop_last();
            }
        }
    }

    fn add_value(&mut self, example: &mut Example, layout: &Layout, path: Path, cell: &Cell) {
        let asked = specs::with_role(
            &self.benchmark,
            &layout.specs[cell.spec],
            ParameterRole::Path,
        );
        let fell_back = cell.measurement.fell_back
            || (cell.measurement.warnings.iter()).any(|it| it == IBGDA_DID_NOT_START);
        if fell_back || asked.is_some_and(|asked| path.departs_from(asked)) {
            example.reading.mark_unasked_path();
        }
        let number = self.number_of(path);
        example.reading.path = number;
        let value = match cell.measurement.value() {
            0.0 if self.sign() < 0.0 => 1e-9,
            value => value,
        };
        self.incomparable += u64::from(value <= 0.0 && cell.retest == 0);
        if value > 0.0 {
            example.values.push((cell.spec as u32, number, value.ln()));
            if !self.paths[usize::from(number)].is_contended {
                self.origins.entry(cell.spec as u32).or_insert(value.ln());
            }
        }
    }

    fn add_failure(&mut self, reading: &mut Reading, cell: &Cell) {
        reading.add_failure(&cell.measurement);
        let is_corrupt = cell.measurement.failure() == Failure::WrongValue;
        let is_news = is_corrupt || !self.reasons.contains_key(&cell.trip);
        if self.reasons.len() < KEPT_REASONS && is_news {
            let reason = words::excerpt(&cell.measurement.reason, REASON_CHARACTERS);
            self.reasons.insert(cell.trip, reason);
        }
    }

    /// Past 255 paths, the rest count as unknown.
    fn number_of(&mut self, path: Path) -> u8 {
        let known = self.paths.iter().position(|known| *known == path);
        let Ok(number) = u8::try_from(known.unwrap_or(self.paths.len())) else {
            return 0;
        };
        self.paths.extend(known.is_none().then_some(path));
        number
    }

    pub(crate) fn sign(&self) -> f32 {
        sign(self.benchmark.better())
    }

    pub fn is_of_subgroups(&self) -> bool {
        self.benchmark.scope() == Scope::Group
    }

    /// Whether its values pass through the hosts' CPUs, and so vary with all else that those do.
    pub fn is_host_bound(&self) -> bool {
        !(self.benchmark.on_gpu || self.benchmark.on_nic)
            || self.paths.iter().any(Path::is_software)
    }

    /// Whether the hops of a path add their delays. If not, the narrowest one counts alone.
    pub fn delays_add(&self) -> bool {
        self.is_small || self.sign() > 0.0
    }

    /// Whether it went through NICs and switches, as NVLink between nodes does not.
    pub fn crosses_fabric(&self, reading: &Reading) -> bool {
        Reach::of(reading.trip()) == Reach::Network
            && self.paths[usize::from(reading.path)].name != "direct"
    }

    /// A cost in the benchmark's unit. Over several specs it is a geometric mean.
    pub fn value(&self, cost: f32) -> f32 {
        let origin = self.origins.values().sum::<f32>() / self.origins.len().max(1) as f32;
        (origin + self.sign() * cost).exp()
    }

    pub fn sort(&mut self) {
        self.readings.sort_unstable_by_key(Reading::order);
        let (mut by_path, mut by_world) = ([0; 256], BTreeMap::<u32, usize>::new());
        (self.readings.iter()).for_each(|it| by_path[usize::from(it.path)] += 1);
        for (path, count) in self.paths.iter().zip(by_path) {
            *by_world.entry(path.world).or_default() += usize::from(path.is_networked()) * count;
        }
        self.usual_world = (by_world.into_iter().max_by_key(|it| it.1)).map_or(0, |it| it.0);
    }

    /// Once sorted: whether it crossed the network in a world of another size than most did.
    pub fn has_unusual_world(&self, reading: &Reading) -> bool {
        let path = &self.paths[usize::from(reading.path)];
        path.world != self.usual_world && path.is_networked()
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

/// What turns the logarithm of a value into a cost.
pub fn sign(better: Better) -> f32 {
    if better == Better::Higher { -1.0 } else { 1.0 }
}
