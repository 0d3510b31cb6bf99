//! One value for each part, from all of its cells that can be compared from run to run.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeBounds,
};

use fleetmark_proto::v1::{self, Benchmark, Layout};
use fleetmark_results::{
    Cell, Grouping, Place, Reach, Site,
    matrix::{self, Matrix},
    specs, stats,
};

use super::subjects::Blamed;

/// So many of a part's pairs are enough for their median.
const PAIRS_A_PART: usize = 64;

pub struct Series {
    pub id: u32,
    pub description: v1::Series,
    pub reach: Reach,
    /// No GPU had a part in it.
    pub is_of_nics: bool,
    /// Several nodes have each value in common, so it can blame none of them.
    pub is_shared: bool,
    /// By subject.
    pub values: BTreeMap<Place, f32>,
    /// Those whose values have passed through something that is at fault.
    pub tainted: BTreeSet<Place>,
    /// Those that had only one partner, which may be the cause of their value.
    pub with_one_partner: BTreeSet<Place>,
}

impl Series {
    /// `span` says where the data went.
    fn new(
        layout: &Layout,
        benchmark: &Benchmark,
        numbers: &[u32],
        title: String,
        span: &str,
    ) -> Self {
        let plan = layout.plan();
        let mut key = crc32fast::Hasher::new();
        let mut add = |text: &str| key.update(&[text.as_bytes(), b"\0"].concat());
        [&benchmark.name, &benchmark.unit, span]
            .into_iter()
            .for_each(&mut add);
        add(&format!("{} {}", plan.pace, plan.scan));
        let params =
            BTreeSet::from_iter(numbers.iter().map(|&it| &layout.specs[it as usize].params));
        for (name, value) in params.into_iter().flatten().chain(&plan.env) {
            add(&format!("{name}={value}"));
        }
        Self {
            id: key.finalize(),
            description: v1::Series {
                benchmark: benchmark.name.clone(),
                title: format!("{title} {span}").trim_end().into(),
                unit: benchmark.unit.clone(),
                better: benchmark.better,
                points: Vec::new(),
            },
            reach: Reach::Local,
            is_of_nics: benchmark.on_nic,
            is_shared: false,
            values: BTreeMap::new(),
            tainted: BTreeSet::new(),
            with_one_partner: BTreeSet::new(),
        }
    }

    /// The values that say what is normal.
    pub fn untainted(
        &self,
        within: impl RangeBounds<Place>,
    ) -> impl Iterator<Item = (&Place, &f32)> {
        self.values
            .range(within)
            .filter(|it| !self.tainted.contains(it.0))
    }

    pub fn sign(&self) -> f32 {
        matrix::sign(self.description.better())
    }
}

/// Pairs that are far apart are slower by design, and each run may have another mix of them.
fn span(site: &Site, (from, to): (Place, Place)) -> &'static str {
    let [a, b] = [from, to].map(|it| &site.nodes[it.node()].topology);
    match Reach::of((from, to)) {
        Reach::Local => "",
        Reach::InNode => "inside the node",
        _ if site.rail(from) != site.rail(to) => "across rails",
        _ if a == b => "between nodes",
        _ => "across leaves",
    }
}

/// A part's value is its median as a sender or that as a receiver, whichever is worse. Its pairs
/// with a part that is blamed count only if it is blamed itself.
pub fn of_matrix(layout: &Layout, site: &Site, matrix: &Matrix, blamed: &Blamed) -> Vec<Series> {
    let mut costs: BTreeMap<_, BTreeMap<Place, [Vec<f32>; 2]>> = BTreeMap::new();
    let share = (PAIRS_A_PART * site.places.len()) as f64 / matrix.readings.len() as f64;
    let mut random = fastrand::Rng::with_seed(0);
    for reading in matrix
        .readings
        .iter()
        .filter(|it| !matrix.has_unusual_world(it))
    {
        let (trip, reach) = (reading.trip(), Reach::of(reading.trip()));
        let is_far = site.nodes[trip.0.node()].topology != site.nodes[trip.1.node()].topology;
        let Some(cost) = reading.cost().filter(|_| !is_far || random.f64() < share) else {
            continue;
        };
        let ends = [trip.0, trip.1].map(|it| site.subject(it));
        let are_blamed = ends.map(|it| blamed.has(it, reach));
        let is_clean = are_blamed == [false; 2] && !blamed.has_link((ends[0], ends[1]));
        let parts = costs.entry((reach, span(site, trip))).or_default();
        for role in (0..2).filter(|&it| is_clean || are_blamed[it]) {
            let own = &mut parts.entry(ends[role]).or_default()[role];
            own.extend((own.len() < PAIRS_A_PART).then_some(cost));
        }
    }
    let series = |((reach, span), parts): (_, BTreeMap<Place, [Vec<f32>; 2]>)| {
        let mut series = Series::new(
            layout,
            &matrix.benchmark,
            &matrix.specs,
            matrix.title.clone(),
            span,
        );
        series.reach = reach;
        for (place, roles) in parts {
            let has_one = reach != Reach::Local && roles.iter().all(|it| it.len() < 2);
            series.with_one_partner.extend(has_one.then_some(place));
            series
                .tainted
                .extend(blamed.has(place, reach).then_some(place));
            let cost = roles.into_iter().filter_map(stats::median).reduce(f32::max);
            series
                .values
                .extend(cost.map(|cost| (place, matrix.value(cost))));
        }
        series
    };
    costs.into_iter().map(series).collect()
}

/// By benchmark and grouping, and then by first member.
#[derive(Default)]
pub struct GroupValues(BTreeMap<(String, Option<Grouping>), BTreeMap<Place, GroupValue>>);

struct GroupValue {
    members: Vec<Place>,
    /// The sum of the logarithms of its values, and the specs that they are of.
    sum: f32,
    specs: BTreeSet<u32>,
}

impl GroupValues {
    pub fn add(&mut self, layout: &Layout, cell: &Cell) {
        let value = cell
            .measurement
            .value
            .filter(|&it| it > 0.0 && !cell.shared);
        let (Some(spec), Some(group), Some(value)) =
            (layout.specs.get(cell.spec), &cell.group, value)
        else {
            return;
        };
        let alike = self
            .0
            .entry((spec.benchmark.clone(), Grouping::of(layout, spec)));
        let new = || GroupValue {
            members: group.members.clone(),
            sum: 0.0,
            specs: BTreeSet::new(),
        };
        let known = alike.or_default().entry(group.first()).or_insert_with(new);
        known.sum += value.ln();
        known.specs.insert(cell.spec as u32);
    }

    /// Each node has the value of its group, or of the last if it is in several.
    pub fn into_series(self, layout: &Layout, site: &Site, blamed: &Blamed) -> Vec<Series> {
        let mut all = BTreeMap::new();
        for ((name, grouping), groups) in self.0 {
            let benchmark = specs::describe(layout, &name);
            let is_known = |it: &GroupValue| it.members.iter().all(|&it| site.has(it));
            for GroupValue {
                members,
                sum,
                specs,
            } in groups.into_values().filter(is_known)
            {
                let reach = Reach::of((members[0], members[members.len() - 1]));
                let (value, specs) = ((sum / specs.len() as f32).exp(), Vec::from_iter(specs));
                let span = format!("in groups of {} GPUs", members.len());
                let new = || Series {
                    reach,
                    is_shared: reach == Reach::Network,
                    ..Series::new(layout, &benchmark, &specs, name.clone(), &span)
                };
                let key = (name.clone(), grouping, members.len(), specs.clone());
                let (series, nodes) = (
                    all.entry(key).or_insert_with(new),
                    members.iter().map(|it| it.whole()),
                );
                series
                    .values
                    .extend(nodes.clone().map(|node| (node, value)));
                if blamed.has_any(&members, reach) {
                    series.tainted.extend(nodes);
                }
            }
        }
        all.into_values().collect()
    }
}
