//! Cells that are past a plan's absolute limits, laid to the fewest parts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fleetmark_plan::{hostlist, limits, limits::Bounds};
use fleetmark_proto::v1::{Benchmark, Device, Finding, FindingKind, Layout, LimitResult, Symptom};
use fleetmark_results::{
    Cell, Group, Place, Reach, Site, Trip, specs,
    words::{count, figure},
};

use super::limit_results::LimitResults;

/// Past this many, pairs are only counted. A link is then the least of the fleet's troubles.
const MAX_PAIRS: usize = 10_000;

/// So few breaches are laid to their links, however small the fleet.
const FEW_CELLS: u64 = 4;

#[derive(Clone, Copy, Default)]
struct Tally {
    cells: u64,
    past: u64,
    /// How many times its limit, and its value.
    worst: Option<(f32, f32)>,
}

impl Tally {
    fn add(&mut self, breach: Option<(f32, f32)>) {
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

/// One spec's cells that have the same bounds, either between nodes or inside them.
#[derive(Default)]
struct Record {
    all: Tally,
    places: BTreeMap<Place, Tally>,
    /// Only those with a cell that is past the limit, and only such cells.
    pairs: BTreeMap<Trip, Tally>,
    /// Groups of several nodes that are past it. Any other counts as its node.
    groups: Vec<(Arc<Group>, Tally)>,
}

pub struct Limits {
    planned: limits::Limits,
    /// By spec, and whether the cells are inside a node.
    records: BTreeMap<(usize, bool), Vec<(Bounds, Record)>>,
    results: LimitResults,
}

impl Limits {
    pub fn new(layout: &Layout) -> Self {
        let planned = limits::Limits::of(layout);
        Self {
            results: LimitResults::new(&planned),
            records: BTreeMap::new(),
            planned,
        }
    }

    pub fn add(&mut self, site: &Site, cell: &Cell) {
        if self.planned.on(cell.spec).next().is_none() {
            return;
        }
        let (reach, node) = (site.limit_reach(cell), cell.trip.0.whole());
        self.results.add(&self.planned, cell, reach);
        let Some((bounds, value)) = self
            .planned
            .bounds(cell.spec, reach)
            .zip(cell.measurement.value)
        else {
            return;
        };
        let (from, to) = cell.group.as_ref().map_or(cell.trip, |_| (node, node));
        let records = (self.records.entry((cell.spec, from.node() == to.node()))).or_default();
        let known = records.iter().position(|it| it.0 == bounds);
        let record = match known {
            Some(index) => &mut records[index].1,
            None => &mut records.push_mut((bounds, Record::default())).1,
        };
        let limit = value.max(bounds.min).min(bounds.max);
        let breach = (value != limit).then(|| ((value / limit).max(limit / value), value));
        if cell.retest > 0 {
            if breach.is_none() {
                record.pairs.remove(&cell.trip);
            }
            return;
        }
        if let Some(group) = cell
            .group
            .as_ref()
            .filter(|it| it.reach() == Reach::Network)
        {
            let mut tally = Tally::default();
            tally.add(breach);
            return record.groups.extend(breach.map(|_| (group.clone(), tally)));
        }
        record.all.add(breach);
        for place in BTreeSet::from([from, to]) {
            record.places.entry(place).or_default().add(breach);
        }
        if breach.is_some() && cell.group.is_none() && record.pairs.len() < MAX_PAIRS {
            record.pairs.entry(cell.trip).or_default().add(breach);
        }
    }

    /// Adds a finding for each breach that `findings` do not explain already.
    pub fn extend(&self, layout: &Layout, site: &Site, findings: &mut Vec<Finding>) {
        // Groups come last, since the parts that are past a limit explain theirs.
        for blame in [Check::blame, Check::blame_groups] {
            for (&(spec, is_inside), records) in &self.records {
                for (bounds, record) in records {
                    let check = Check {
                        site,
                        benchmark: specs::describe(layout, &layout.specs[spec].benchmark),
                        bounds: *bounds,
                        is_inside,
                    };
                    blame(&check, record, findings);
                }
            }
        }
    }

    pub fn results(&self, site: &Site) -> Vec<LimitResult> {
        self.results.finish(&self.planned, site)
    }
}

/// One spec's limits.
struct Check<'a> {
    site: &'a Site,
    benchmark: Benchmark,
    bounds: Bounds,
    is_inside: bool,
}

impl Check<'_> {
    fn blame_groups(&self, record: &Record, findings: &mut Vec<Finding>) {
        let blamed = Blamed::new(findings);
        for (group, tally) in &record.groups {
            let names = |&place: &Place| [place, place.whole()].map(|it| self.site.name(it));
            if !(group.members.iter().flat_map(names)).any(|it| blamed.parts.contains(&it)) {
                let nodes = Vec::from_iter(group.nodes().map(|node| Place::new(node, None)));
                let part = format!("the group of {}", self.site.group_name(&group.members));
                findings.extend(self.finding(FindingKind::Undecided, &nodes, &part, *tally));
            }
        }
    }

    fn blame(&self, record: &Record, findings: &mut Vec<Finding>) {
        let nodes = BTreeSet::from_iter(record.places.keys().map(|place| place.whole()));
        let past = record.places.iter().filter(|it| it.1.is_nearly_all_past());
        let explained = past.clone().map(|(_, tally)| tally.past).sum();
        let scattered = record.all.past.saturating_sub(explained);
        let is_widespread = 2 * past.count() > record.places.len()
            || scattered > FEW_CELLS.max(record.all.cells / 10);
        if !is_widespread || nodes.len() < 2 {
            return self.blame_parts(record, findings);
        }
        let nodes = Vec::from_iter(nodes);
        let names = nodes.iter().map(|it| &*self.site.nodes[it.node()].name);
        let part = format!("the fleet as a whole ({})", hostlist::fold(names));
        let finding = self.finding(FindingKind::Undecided, &nodes, &part, record.all);
        let key = |it: &Finding| (it.subjects.clone(), it.benchmark.clone(), it.symptom);
        let is_news = |finding: &Finding| findings.iter().all(|said| key(said) != key(finding));
        let finding = finding.filter(is_news);
        findings.extend(finding);
    }

    fn blame_parts(&self, record: &Record, findings: &mut Vec<Finding>) {
        let mut blamed = Blamed::new(findings);
        let mut blame = |finding: Option<Finding>, places: [Place; 2]| {
            let names = places.map(|place| {
                [self.site.subject(place), place.whole()].map(|it| self.site.name(it))
            });
            if let Some(finding) = finding.filter(|_| !blamed.explains(&names)) {
                blamed.add(&finding);
                findings.push(finding);
            }
        };
        for (&place, &tally) in record.places.iter().filter(|it| it.1.is_nearly_all_past()) {
            let mut siblings =
                (record.places).range(place.whole()..Place::new(place.node() + 1, None));
            let is_node =
                siblings.clone().count() > 1 && siblings.all(|it| it.1.is_nearly_all_past());
            let (kind, part) = match is_node || place == place.whole() {
                true => (FindingKind::Node, place.whole()),
                false if place.is_nic() => (FindingKind::Nic, place),
                false => (FindingKind::Gpu, place),
            };
            blame(
                self.finding(kind, &[part], &self.site.name(part), tally),
                [place; 2],
            );
        }
        for (&(from, to), &tally) in &record.pairs {
            let ends = [from.min(to), from.max(to)];
            let part = format!(
                "the link from {} to {}",
                self.site.name(from),
                self.site.name(to)
            );
            blame(self.finding(FindingKind::Link, &ends, &part, tally), ends);
        }
    }

    fn finding(
        &self,
        kind: FindingKind,
        places: &[Place],
        part: &str,
        tally: Tally,
    ) -> Option<Finding> {
        let (Benchmark { name, unit, .. }, (_, value)) = (&self.benchmark, tally.worst?);
        let (side, limit) = match value > self.bounds.max {
            true => ("above", self.bounds.max),
            false => ("below", self.bounds.min),
        };
        // Between nodes, a GPU's data crosses its NIC too.
        let (device, beside) = match (self.is_inside, kind) {
            (false, FindingKind::Gpu) => (Device::GpuOrNic, ", or the NIC beside it,"),
            _ => (Device::Unspecified, ""),
        };
        let summary = format!(
            "In {name}, {part}{beside} is {side} the plan's limit of {limit} {unit} in {} of {} cells; the worst is {} {unit}.",
            count(tally.past),
            count(tally.cells),
            figure(value, 3)
        );
        let mut nodes = Vec::from_iter(places.iter().map(|it| self.site.name(it.whole())));
        nodes.dedup();
        Some(Finding {
            kind: kind.into(),
            subjects: places
                .iter()
                .map(|&it| self.site.name(self.site.subject(it)))
                .collect(),
            benchmark: name.clone(),
            summary,
            symptom: Symptom::PastLimit.into(),
            // One cell may be chance.
            confirmed: tally.past > 1 && kind != FindingKind::Link,
            device: device.into(),
            nodes,
            ..Finding::default()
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
    fn new(findings: &[Finding]) -> Self {
        let mut blamed = Self::default();
        findings.iter().for_each(|finding| blamed.add(finding));
        blamed
    }

    fn add(&mut self, finding: &Finding) {
        match (finding.kind(), finding.symptom()) {
            (_, Symptom::Odd | Symptom::Absent) | (FindingKind::Undecided, Symptom::PastLimit) => {}
            (FindingKind::Link, _) => drop(
                self.links
                    .insert(finding.subjects.iter().cloned().collect()),
            ),
            (FindingKind::Fabric, _) => {}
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
    use crate::{scheduling::layout, testing};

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
        let (mut limits, site) = (Limits::new(&layout), Site::new(&layout));
        for (a, b) in (0..6).flat_map(|b| (0..b).map(move |a| (a, b))) {
            let (from, to) = (Place::new(a, None), Place::new(b, None));
            for index in 0..4 {
                limits.add(
                    &site,
                    &Cell {
                        group: None,
                        spec: index / 2,
                        trip: [(from, to), (to, from)][index % 2],
                        measurement: Measurement {
                            value: Some(value(a, b)),
                            ..Measurement::missing(Status::Ok, "")
                        },
                        shared: false,
                        retest: 0,
                    },
                );
            }
        }
        limits.extend(&layout, &site, &mut findings);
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
