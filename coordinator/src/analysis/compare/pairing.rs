//! The cells of two runs, side by side, in 20 bytes a cell.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::{Result, ensure};
use fleetmark_proto::v1::{
    Benchmark, CellResult, Endpoint, Layout, Measurement, Node, ParameterRole, Scope, Spec, Stats,
};
use fleetmark_results::{
    Cell, Group, Place, Reach, Site,
    baseline::{Matrices, Tier},
    outcome::is_fault,
    specs, stats, words,
};

use super::outcome::{Counts, Origin, Transport};

/// The earlier run is read first, and whole.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Before,
    After,
}

/// How a cell ended in one run: a value, which is positive, or one of the constants.
#[derive(Clone, Copy, PartialEq)]
pub struct Outcome(f32);

impl Outcome {
    /// Skipped, cancelled or not in the run.
    const UNTRIED: Self = Self(0.0);
    pub const FAULT: Self = Self(-1.0);

    fn new(ended: &Measurement) -> Self {
        match ended.value {
            Some(value) => Self(value.clamp(1e-12, 1e12)),
            _ if is_fault(ended.status()) => Self::FAULT,
            _ => Self::UNTRIED,
        }
    }

    pub fn value(self) -> Option<f32> {
        (self.0 > 0.0).then_some(self.0)
    }
}

/// Indexes into `Pairing::endpoints`. A local cell has the same one twice, and so has a group's.
pub type Ends = [u32; 2];

/// A leaf switch, for the GPUs at one position: a fabric may have a switch for each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leaf {
    /// An index into `Pairing::switches`.
    pub switch: usize,
    pub rail: Option<u32>,
}

/// One cell in both runs.
#[derive(Clone, Copy)]
pub struct Paired {
    pub ends: Ends,
    pub before: Outcome,
    pub after: Outcome,
    /// The first run's [`Path::world`](fleetmark_results::Path).
    world: u32,
}

impl Paired {
    /// Both runs tried it, and at least one has a value.
    pub fn is_shared(&self) -> bool {
        let both = [self.before, self.after];
        !both.contains(&Outcome::UNTRIED) && both != [Outcome::FAULT; 2]
    }
}

/// The cells of one spec and reach. NVLink and the network change apart, and have different noise.
#[derive(Default)]
pub struct Series {
    /// In the order of their ends, once the earlier run is read.
    pub cells: Vec<Paired>,
    /// For each side, a cell's last retest.
    pub retests: [HashMap<Ends, Outcome>; 2],
    pub transports: [Transport; 2],
    /// Cells that both runs measured, in worlds too unlike to compare.
    pub in_unlike_worlds: u64,
    /// For each side, what the baseline finds typical.
    tiers: [BTreeMap<Tier, f32>; 2],
    jitter_sum: f64,
    jitter_count: u32,
}

impl Series {
    /// False for a cell of the second run whose like the first does not have.
    fn add(&mut self, side: Side, ends: Ends, reading: Outcome, cell: &Cell) -> bool {
        let world = cell.world();
        if let Some(jitter) = cell.measurement.stats.and_then(jitter) {
            self.jitter_sum += f64::from(jitter);
            self.jitter_count += 1;
        }
        if side == Side::After {
            let Ok(found) = self.cells.binary_search_by_key(&ends, |cell| cell.ends) else {
                return false;
            };
            let paired = &mut self.cells[found];
            if paired.world != world && paired.before.value().and(reading.value()).is_some() {
                self.in_unlike_worlds += 1;
                return false;
            }
            paired.after = reading;
            return true;
        }
        self.cells.push(Paired {
            ends,
            before: reading,
            after: Outcome::UNTRIED,
            world,
        });
        true
    }

    /// Each run's typical value, in the nearest tier that both have.
    pub fn typicals(&self) -> [Option<f32>; 2] {
        let common = self.tiers[0]
            .keys()
            .find(|it| self.tiers[1].contains_key(it));
        let typical = |own: &BTreeMap<Tier, f32>| own.get(common.or(own.keys().next())?).copied();
        self.tiers.each_ref().map(typical)
    }

    /// How much the samples inside a cell scatter, as a share of its value.
    pub fn jitter(&self) -> f32 {
        (self.jitter_sum / f64::from(self.jitter_count.max(1))) as f32
    }
}

/// The distance from the median to the nearer extreme caps it, since one long stall swells the
/// standard deviation and moves no median.
fn jitter(stats: Stats) -> Option<f32> {
    let median = stats.p50;
    let scatter = stats.stddev.min(median - stats.min).min(stats.max - median);
    let scatter = Some(scatter).filter(|_| (stats.stddev + stats.min + stats.max).is_finite())?;
    Some(scatter / median).filter(|share| (0.0..=1.0).contains(share))
}

/// A node that is under several leaves has its GPUs spread over them in order.
fn leaf_name(node: &Node, place: Place) -> Option<&str> {
    let width = if place.is_nic() {
        node.rdma_ports().len()
    } else {
        node.gpus().len()
    };
    let index = place.position().unwrap_or(0) * node.leaves.len() / width.max(1);
    let listed = node.leaves.get(index).map(String::as_str);
    listed.or(node.topology.rsplit_terminator('.').next())
}

#[derive(Default)]
pub struct Pairing {
    pub origins: [Origin; 2],
    /// Those of either run. One is the same in both if its parameters and unit are. Where
    /// two transports are compared, it lacks the parameter that names them.
    pub specs: Vec<(Spec, Benchmark)>,
    /// A group is one more, named for exactly its members, so that it matches only its like.
    pub endpoints: Vec<Endpoint>,
    /// For the endpoints that stand for a group: how many members it has.
    pub ranks: HashMap<u32, usize>,
    /// For each side, the cells that a group measured without some of its members.
    pub partial: [u64; 2],
    group_numbers: HashMap<String, u32>,
    pub series: BTreeMap<(usize, Reach), Series>,
    /// By endpoint, where either run has a topology.
    pub leaves: Vec<Option<Leaf>>,
    pub switches: Vec<String>,
    switch_numbers: HashMap<(String, String), usize>,
    endpoint_numbers: HashMap<Endpoint, u32>,
    /// Cells that the second run tried, and the first does not have.
    new_cells: u64,
}

impl Pairing {
    pub fn read(
        &mut self,
        side: Side,
        origin: Origin,
        layout: &Layout,
        rows: impl Iterator<Item = Result<CellResult>>,
    ) -> Result<()> {
        let site = Arc::new(Site::new(layout));
        let mut matrices = Matrices::new(layout, site.clone());
        let specs = self.add_specs(layout);
        let scope = |spec: &Spec| specs::describe(layout, &spec.benchmark).scope();
        let are_of_groups = Vec::from_iter(layout.specs.iter().map(|it| scope(it) == Scope::Group));
        let mut numbers: HashMap<Place, u32> = HashMap::new();
        for row in rows {
            let cell = site.cell(row?)?;
            ensure!(
                cell.group.is_some() == are_of_groups[cell.spec],
                "a result of a group benchmark must list its members, and no other result may"
            );
            if cell.group.is_none() {
                matrices.add(layout, &cell);
            }
            let reading = Outcome::new(&cell.measurement);
            if reading == Outcome::UNTRIED {
                continue;
            }
            let ends = match &cell.group {
                None => [cell.trip.0, cell.trip.1].map(|place| {
                    *(numbers.entry(place)).or_insert_with(|| self.endpoint(&site, place))
                }),
                Some(group) => match self.group(side, &site, &cell, group) {
                    Some(number) => [number; 2],
                    None => continue,
                },
            };
            let series = self.series.entry((specs[cell.spec], cell.reach()));
            let series = series.or_default();
            if cell.retest > 0 {
                series.retests[side as usize].insert(ends, reading);
            } else if !series.add(side, ends, reading, &cell) {
                self.new_cells += 1;
            } else if !cell.measurement.path.is_empty() && cell.reach() == Reach::Network {
                let paths = &mut series.transports[side as usize].paths;
                *paths.entry(cell.measurement.path).or_default() += 1;
            }
        }
        let typicals = matrices.into_typicals(layout);
        let own: HashMap<usize, usize> = specs.into_iter().zip(0..).collect();
        for (&(spec, reach), series) in &mut self.series {
            let tiers = own
                .get(&spec)
                .into_iter()
                .filter(|&&it| !are_of_groups[it])
                .flat_map(|&it| typicals.by_tier(it));
            series.tiers[side as usize].extend(tiers.filter(|(tier, _)| tier.reach() == reach));
            let asked = own.get(&spec).and_then(|&it| {
                specs::with_role(&self.specs[spec].1, &layout.specs[it], ParameterRole::Path)
            });
            (series.transports[side as usize].asked).extend(asked.map(String::from));
            series.cells.sort_unstable_by_key(|cell| cell.ends);
            series.cells.dedup_by_key(|cell| cell.ends);
        }
        self.origins[side as usize] = origin;
        Ok(())
    }

    /// Gives the number of each. Where each run asks a benchmark for one transport, and not for
    /// the same, the specs match without it.
    fn add_specs(&mut self, layout: &Layout) -> Vec<usize> {
        let mut ignored = BTreeMap::new();
        for name in BTreeSet::from_iter(layout.specs.iter().map(|spec| &spec.benchmark)) {
            let benchmark = specs::describe(layout, name);
            let mut parameters = benchmark.parameters.iter();
            let Some(path) = parameters.find(|it| it.role() == ParameterRole::Path) else {
                continue;
            };
            let asked = |spec: &Spec| spec.params.get(&path.name).cloned();
            let asked = |spec: &Spec| (spec.benchmark == *name).then(|| asked(spec));
            let before = BTreeSet::from_iter(self.specs.iter().filter_map(|it| asked(&it.0)));
            let after = BTreeSet::from_iter(layout.specs.iter().filter_map(asked));
            if before.len() == 1 && after.len() == 1 && before != after {
                ignored.insert(name, path.name.clone());
            }
        }
        let strip = |spec: &mut Spec| {
            ignored
                .get(&spec.benchmark)
                .map(|it| spec.params.remove(it))
        };
        self.specs
            .iter_mut()
            .for_each(|known| _ = strip(&mut known.0));
        let add = |mut spec: Spec| {
            strip(&mut spec);
            let benchmark = specs::describe(layout, &spec.benchmark);
            let is_same =
                |known: &(Spec, Benchmark)| known.0 == spec && known.1.unit == benchmark.unit;
            self.specs.iter().position(is_same).unwrap_or_else(|| {
                self.specs.push((spec, benchmark));
                self.specs.len() - 1
            })
        };
        layout.specs.iter().cloned().map(add).collect()
    }

    /// None for a retest's subgroup, which the plan has no cell of.
    fn group(&mut self, side: Side, site: &Site, cell: &Cell, group: &Group) -> Option<u32> {
        let name = words::folded(group.members.iter().map(|&it| site.endpoint(it)));
        if cell.retest > 0 {
            return self.group_numbers.get(&name).copied();
        }
        let is_partial = cell.measurement.value.is_some() && !group.left_out.is_empty();
        self.partial[side as usize] += u64::from(is_partial);
        let number = *self.group_numbers.entry(name).or_insert_with_key(|name| {
            self.endpoints.push(Endpoint {
                node: name.clone(),
                ..Endpoint::default()
            });
            self.leaves.push(None);
            self.endpoints.len() as u32 - 1
        });
        self.ranks.insert(number, group.members.len());
        Some(number)
    }

    /// For a series of groups: which were compared, and their median in each run.
    pub fn groups(&self, series: &Series) -> Option<(String, [Option<f32>; 2])> {
        let shared = Vec::from_iter(series.cells.iter().filter(|it| it.is_shared()));
        let ranks = || shared.iter().filter_map(|it| self.ranks.get(&it.ends[0]));
        let (fewest, most) = (ranks().min()?, ranks().max()?);
        let all = words::counted(shared.len() as u64, "group");
        let name = match shared[..] {
            [only] => words::excerpt(&self.endpoints[only.ends[0] as usize].node, 200),
            _ if fewest == most => format!("{all} of {most} ranks"),
            _ => format!("{all} of {fewest} to {most} ranks"),
        };
        let median = |of: fn(&Paired) -> Outcome| {
            stats::midpoint_median(&mut Vec::from_iter(
                shared.iter().filter_map(|it| of(it).value()),
            ))
        };
        Some((name, [median(|it| it.before), median(|it| it.after)]))
    }

    fn endpoint(&mut self, site: &Site, place: Place) -> u32 {
        let known = self.endpoint_numbers.entry(site.endpoint(place));
        let number = *known.or_insert_with_key(|endpoint| {
            self.endpoints.push(endpoint.clone());
            self.leaves.push(None);
            self.endpoints.len() as u32 - 1
        });
        let node = &site.nodes[place.node()];
        if let Some(name) = leaf_name(node, place) {
            let known = (self.switch_numbers).entry((node.topology.clone(), name.to_owned()));
            let switch = *known.or_insert_with(|| {
                self.switches.push(name.to_owned());
                self.switches.len() - 1
            });
            let rail = place.position().map(|it| it as u32);
            self.leaves[number as usize] = Some(Leaf { switch, rail });
        }
        number
    }

    /// Whether a cell is known to stay in one node or under one leaf.
    pub fn is_near(&self, ends: Ends) -> bool {
        let [from, to] = ends.map(|end| end as usize);
        self.endpoints[from].node == self.endpoints[to].node
            || self.leaves[from].is_some() && self.leaves[from] == self.leaves[to]
    }

    /// The leaves whose uplinks a cell crosses, if it is known to.
    pub fn leaves_between(&self, ends: Ends) -> Option<[Leaf; 2]> {
        let [from, to] = ends.map(|end| end as usize);
        let leaves = [self.leaves[from]?, self.leaves[to]?];
        let is_far = leaves[0].switch != leaves[1].switch;
        (is_far && self.endpoints[from].node != self.endpoints[to].node).then_some(leaves)
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts {
            only_in_b: self.new_cells,
            ..Counts::default()
        };
        for cell in self.series.values().flat_map(|series| &series.cells) {
            *match cell.after {
                _ if cell.is_shared() => &mut counts.compared,
                Outcome::FAULT => &mut counts.failing_in_both,
                _ => &mut counts.only_in_a,
            } += 1;
        }
        counts
    }
}
