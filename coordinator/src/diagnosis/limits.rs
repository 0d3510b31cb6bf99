//! Cells that are past a plan's absolute limits, laid to the fewest parts.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_proto::v1::{Finding, FindingKind, Layout, Symptom};

use crate::{
    hostlist,
    plan::limits::{self, Bounds},
    schedule::Place,
    store::Batch,
    view::words::{count, figure},
};

/// Past this many, pairs are only counted. A link is then the least of the fleet's troubles.
const MAX_PAIRS: usize = 10_000;

/// So few breaches are laid to their links, however small the fleet.
const FEW_CELLS: u64 = 4;

type Pair = (Place, Place);

#[derive(Clone, Copy, Default)]
struct Tally {
    cells: u64,
    past: u64,
    /// How many times its limit, and its spec and value.
    worst: Option<(f32, u32, f32)>,
}

impl Tally {
    fn add(&mut self, breach: Option<(f32, u32, f32)>) {
        self.cells += 1;
        self.past += u64::from(breach.is_some());
        if breach.map(|breach| breach.0) > self.worst.map(|worst| worst.0) {
            self.worst = breach;
        }
    }

    /// A lower bar would blame a healthy endpoint for having drawn distant partners.
    fn is_nearly_all_past(&self) -> bool {
        10 * self.past >= 9 * self.cells
    }
}

/// One spec's cells, either between nodes or inside them.
#[derive(Default)]
struct Record {
    all: Tally,
    places: BTreeMap<Place, Tally>,
    /// Only those with a cell that is past the limit, and only such cells.
    pairs: BTreeMap<Pair, Tally>,
}

#[derive(Default)]
pub struct Limits {
    /// By spec.
    limited: BTreeMap<u32, (Bounds, [Record; 2])>,
}

impl Limits {
    pub fn new(layout: &Layout) -> Self {
        let limits = layout.plan.as_ref().map_or(&[][..], |plan| &plan.limits);
        // They were checked when the run was submitted.
        let bounds = limits::bounds(limits, &layout.specs, &layout.benchmarks).unwrap_or_default();
        let limited = (0..)
            .zip(bounds)
            .filter_map(|(spec, bounds)| Some((spec, (bounds?, Default::default()))));
        Self {
            limited: limited.collect(),
        }
    }

    pub fn add(&mut self, batch: &Batch) {
        for cell in &batch.cells {
            let (Some((bounds, records)), Some(value)) =
                (self.limited.get_mut(&cell.spec), cell.measurement.value)
            else {
                continue;
            };
            let record = &mut records[usize::from(batch.places.0.node() == batch.places.1.node())];
            let limit = if value > bounds.max {
                bounds.max
            } else {
                bounds.min
            };
            let is_past = !(bounds.min..=bounds.max).contains(&value);
            let breach = is_past.then(|| ((value / limit).max(limit / value), cell.spec, value));
            let ends = if cell.reversed {
                (batch.places.1, batch.places.0)
            } else {
                batch.places
            };
            if batch.retest > 0 {
                if !is_past {
                    record.pairs.remove(&ends);
                }
                continue;
            }
            record.all.add(breach);
            for place in BTreeSet::from([ends.0, ends.1]) {
                record.places.entry(place).or_default().add(breach);
            }
            if is_past && record.pairs.len() < MAX_PAIRS {
                record.pairs.entry(ends).or_default().add(breach);
            }
        }
    }

    /// Adds a finding for each breach that `findings` do not explain already.
    pub fn extend(&self, layout: &Layout, findings: &mut Vec<Finding>) {
        let records = (self.limited.values())
            .flat_map(|(bounds, both)| both.iter().map(move |one| (bounds, one)));
        for (bounds, record) in records {
            let judge = Judge {
                layout,
                bounds: *bounds,
            };
            let nodes: BTreeSet<usize> = record.places.keys().map(|place| place.node()).collect();
            let past: Vec<Place> = (record.places.iter())
                .filter(|(_, tally)| tally.is_nearly_all_past())
                .map(|(&place, _)| place)
                .collect();
            let explained = past.iter().map(|place| record.places[place].past).sum();
            let scattered = record.all.past.saturating_sub(explained);
            let is_widespread = 2 * past.len() > record.places.len()
                || scattered > FEW_CELLS.max(record.all.cells / 10);
            if is_widespread && nodes.len() > 1 {
                let names: Vec<String> = nodes
                    .iter()
                    .map(|&node| layout.nodes[node].name.clone())
                    .collect();
                let part = format!(
                    "the fleet as a whole ({})",
                    hostlist::fold(names.iter().map(String::as_str))
                );
                if let Some(finding) = judge.finding(
                    FindingKind::Undecided,
                    names.clone(),
                    names,
                    &part,
                    record.all,
                ) {
                    let is_said = |said: &Finding| {
                        (&said.subjects, &said.benchmark, said.symptom)
                            == (&finding.subjects, &finding.benchmark, finding.symptom)
                    };
                    if !findings.iter().any(is_said) {
                        findings.push(finding);
                    }
                }
                continue;
            }
            judge.blame_parts(record, &past, findings);
        }
    }
}

struct Judge<'a> {
    layout: &'a Layout,
    bounds: Bounds,
}

impl Judge<'_> {
    fn node(&self, place: Place) -> String {
        self.layout.nodes[place.node()].name.clone()
    }

    fn name(&self, place: Place) -> String {
        place.endpoint(&self.node(place)).to_string()
    }

    fn blame_parts(&self, record: &Record, past: &[Place], findings: &mut Vec<Finding>) {
        let mut blamed = Blamed::default();
        findings.iter().for_each(|finding| blamed.add(finding));
        let mut blame = |finding: Option<Finding>, places: [Place; 2]| {
            let names = places.map(|place| [self.name(place), self.node(place)]);
            if let Some(finding) = finding.filter(|_| !blamed.explains(&names)) {
                blamed.add(&finding);
                findings.push(finding);
            }
        };
        for &place in past {
            let whole = Place::new(place.node(), None)..Place::new(place.node() + 1, None);
            let siblings = record
                .places
                .range(whole)
                .map(|(_, tally)| tally.is_nearly_all_past());
            let is_node = place.gpu().is_none()
                || siblings.clone().count() > 1 && siblings.into_iter().all(|past| past);
            let (kind, name) = if is_node {
                (FindingKind::Node, self.node(place))
            } else {
                (FindingKind::Gpu, self.name(place))
            };
            blame(
                self.finding(
                    kind,
                    vec![name.clone()],
                    vec![self.node(place)],
                    &name,
                    record.places[&place],
                ),
                [place; 2],
            );
        }
        for (&(from, to), &tally) in &record.pairs {
            let ends = [from.min(to), from.max(to)];
            let mut nodes = Vec::from(ends.map(|end| self.node(end)));
            nodes.dedup();
            let part = format!("the link from {} to {}", self.name(from), self.name(to));
            let finding = self.finding(
                FindingKind::Link,
                ends.map(|end| self.name(end)).into(),
                nodes,
                &part,
                tally,
            );
            // One cell may be chance.
            blame(
                finding.map(|finding| Finding {
                    confirmed: false,
                    ..finding
                }),
                ends,
            );
        }
    }

    fn finding(
        &self,
        kind: FindingKind,
        subjects: Vec<String>,
        nodes: Vec<String>,
        part: &str,
        tally: Tally,
    ) -> Option<Finding> {
        let (_, spec, value) = tally.worst?;
        let benchmark = &self.layout.specs[spec as usize].benchmark;
        let unit = &self
            .layout
            .benchmarks
            .iter()
            .find(|known| known.name == *benchmark)?
            .unit;
        let (side, limit) = if value > self.bounds.max {
            ("above", self.bounds.max)
        } else {
            ("below", self.bounds.min)
        };
        let summary = format!(
            "In {benchmark}, {part} is {side} the plan's limit of {limit} {unit} in {} of {} cells; the worst is {} {unit}.",
            count(tally.past),
            count(tally.cells),
            figure(value, 3)
        );
        Some(Finding {
            kind: kind.into(),
            subjects,
            benchmark: benchmark.clone(),
            summary,
            symptom: Symptom::PastLimit.into(),
            confirmed: tally.past > 1,
            factor: None,
            nodes,
        })
    }
}

/// The parts that have a finding for being slow.
#[derive(Default)]
struct Blamed {
    parts: BTreeSet<String>,
    links: BTreeSet<BTreeSet<String>>,
}

impl Blamed {
    fn add(&mut self, finding: &Finding) {
        match (finding.kind(), finding.symptom()) {
            (_, Symptom::Odd | Symptom::Absent) | (FindingKind::Undecided, Symptom::PastLimit) => {}
            (FindingKind::Link, _) => drop(
                self.links
                    .insert(finding.subjects.iter().cloned().collect()),
            ),
            (FindingKind::Switch, _) => self.parts.extend(finding.nodes.iter().cloned()),
            _ => self.parts.extend(finding.subjects.iter().cloned()),
        }
    }

    /// Each end is given by its own name and by its node's.
    fn explains(&self, [a, b]: &[[String; 2]; 2]) -> bool {
        let is_link = |(a, b): (&String, &String)| {
            self.links.contains(&BTreeSet::from([a.clone(), b.clone()]))
        };
        a.iter().chain(b).any(|name| self.parts.contains(name)) || a.iter().zip(b).any(is_link)
    }
}

#[cfg(test)]
mod tests {
    use fleetmark_proto::v1::{Limit, Measurement, Plan, Status};

    use super::*;
    use crate::{layout, store::Cell, testing};

    /// The findings on six nodes with a limit of 10, after those that are there already.
    fn findings(value: impl Fn(usize, usize) -> f32, mut findings: Vec<Finding>) -> Vec<String> {
        let limit = Limit {
            benchmark: "net.pair".into(),
            max: Some(10.0),
            ..Limit::default()
        };
        let plan = Plan {
            limits: vec![limit],
            ..testing::plan_of("net.pair")
        };
        let layout = layout::build(plan, testing::fleet(6, 0), testing::catalogue(2)).unwrap();
        let mut limits = Limits::new(&layout);
        for (a, b) in (0..6).flat_map(|b| (0..b).map(move |a| (a, b))) {
            let cell = |index: u32| Cell {
                spec: index / 2,
                reversed: index % 2 == 1,
                measurement: Measurement {
                    value: Some(value(a, b)),
                    ..Measurement::missing(Status::Ok, "")
                },
            };
            let places = (Place::new(a, None), Place::new(b, None));
            limits.add(&Batch {
                stage: 0,
                retest: 0,
                places,
                shared: false,
                excused: false,
                cells: (0..4).map(cell).collect(),
            });
        }
        limits.extend(&layout, &mut findings);
        findings
            .iter()
            .map(|finding| format!("{:?} {}", finding.kind(), finding.subjects.join(" ")))
            .collect()
    }

    #[test]
    fn a_fleet_that_is_slow_all_over_is_one_finding() {
        assert_eq!(
            findings(|_, _| 12.0, Vec::new()),
            ["Undecided n0 n1 n2 n3 n4 n5"]
        );
        assert!(findings(|_, _| 10.0, Vec::new()).is_empty());
    }

    #[test]
    fn a_limit_that_only_distant_pairs_miss_blames_no_node() {
        let value = |a: usize, b: usize| if a / 2 == b / 2 { 9.0 } else { 11.0 };
        assert_eq!(findings(value, Vec::new()), ["Undecided n0 n1 n2 n3 n4 n5"]);
    }

    #[test]
    fn a_node_past_the_limit_is_one_finding_and_a_link_another() {
        let value = |a, b| {
            if b == 5 || (a, b) == (0, 1) {
                11.0
            } else {
                9.0
            }
        };
        assert_eq!(findings(value, Vec::new()), ["Node n5", "Link n0 n1"]);
    }

    #[test]
    fn what_is_blamed_already_is_not_blamed_again() {
        let slow = Finding {
            kind: FindingKind::Node.into(),
            subjects: vec!["n5".into()],
            ..Finding::default()
        };
        assert_eq!(
            findings(|_, b| if b == 5 { 30.0 } else { 9.0 }, vec![slow]),
            ["Node n5"]
        );
    }
}
