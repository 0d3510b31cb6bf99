//! Whether a run has measured enough to say that an earlier finding has gone.

use std::collections::BTreeSet;

use fleetmark_plan::{covers, hostlist};
use fleetmark_proto::v1::{Finding, FindingKind, Pace, Symptom};
use fleetmark_results::{
    Place, Site,
    parts::{place, split_subject},
};

use super::{
    records::Fault,
    subjects::{Blamed, on_node},
    summary::{Range, Summary, Tested},
};

/// With so many others, a slow part stands out.
const ENOUGH_PEERS: u32 = 2;
const LARGE: u32 = 0b111;

fn bit((reach, is_small): Range) -> u32 {
    1 << (reach as u32 + 3 * u32::from(is_small))
}

/// How a run has measured a finding's part with its benchmark.
#[derive(Default)]
struct Extent {
    /// A bit for each range.
    ranges: u32,
    /// The other parts that it was compared with, and that are not suspects themselves.
    peers: u32,
}

/// Those that a finding is about. A part that the run lacks is `None`.
fn places(site: &Site, finding: &Finding) -> Vec<Option<Place>> {
    let is_on_a_node = |subject: &String| {
        finding
            .nodes
            .iter()
            .any(|it| it == split_subject(subject).0)
    };
    let are_parts = finding.kind() != FindingKind::Fabric
        && !finding.benchmark.is_empty()
        && finding.subjects.iter().all(is_on_a_node);
    let names = if are_parts {
        &finding.subjects
    } else {
        &finding.nodes
    };
    names.iter().map(|it| place(site, it)).collect()
}

/// All of one or two parts must have been measured, and most of more.
fn are_enough(places: &[Option<Place>], is_measured: impl Fn(Place) -> bool) -> bool {
    let measured = places.iter().filter(|it| it.is_some_and(&is_measured));
    2 * measured.count() > places.len()
}

fn has<'a>(mut on_its_node: impl Iterator<Item = &'a Place>, part: Place) -> bool {
    on_its_node.any(|&it| it == part || part == part.whole() || it == it.whole())
}

fn extent(site: &Site, tested: &Tested, finding: &Finding, suspects: &Blamed) -> Extent {
    let (places, mut extent) = (places(site, finding), Extent::default());
    let own = BTreeSet::from_iter(places.iter().flatten());
    for ((_, range), tested) in tested.iter().filter(|it| it.0.0 == finding.benchmark) {
        if are_enough(&places, |part| {
            has(tested.range(on_node(part.node())), part)
        }) {
            let is_peer = |it: &&Place| {
                !own.contains(it) && !own.contains(&it.whole()) && !suspects.has(**it, range.0)
            };
            let peers = tested.iter().filter(is_peer).take(ENOUGH_PEERS as usize);
            extent.ranges |= bit(*range);
            extent.peers = extent.peers.max(peers.count() as u32);
        }
    }
    extent
}

impl Fault {
    /// `summary` is of the run that has found it.
    pub fn new(summary: &Summary, finding: Finding, series: Vec<u32>) -> Self {
        use Symptom::{Odd, Slow, SlowUnderLoad};
        let Extent { ranges, peers } =
            extent(summary.site(), &summary.tried, &finding, &Blamed::default());
        // A switch is tested only by pairs with nodes that are not under it.
        let needs_peers = matches!(finding.symptom(), Slow | SlowUnderLoad | Odd)
            || matches!(finding.kind(), FindingKind::Switch | FindingKind::Undecided);
        Self {
            // Large messages show whatever small ones do.
            ranges: if ranges & LARGE == 0 {
                ranges
            } else {
                ranges & LARGE
            },
            peers: if needs_peers { peers } else { 0 },
            nodes: summary.site().nodes.len() as u32,
            finding,
            series,
        }
    }

    /// A part has one fault for each benchmark and symptom.
    pub fn is_for(&self, finding: &Finding) -> bool {
        (&self.finding.benchmark, self.finding.symptom) == (&finding.benchmark, finding.symptom)
    }

    /// Takes in a finished run that has found `others` on the same nodes. False if that clears it.
    /// `suspects` were at fault before the run.
    pub fn remains(&mut self, summary: &Summary, others: &[&Finding], suspects: &Blamed) -> bool {
        let (finding, site) = (&self.finding, summary.site());
        let places = places(site, finding);
        let is_in_a_trend = |part: Place| {
            let mut own = summary
                .series
                .iter()
                .filter(|it| self.series.contains(&it.id));
            own.any(|series| has(series.untainted(on_node(part.node())).map(|it| it.0), part))
        };
        let is_present = || are_enough(&places, |it| summary.has_measured(it.node()));
        let is_tested = match (finding.symptom(), finding.kind()) {
            // A run may have only a share of the fleet, and speaks only for that.
            (Symptom::Declined, FindingKind::Fabric) => {
                let untested = finding
                    .nodes
                    .iter()
                    .filter(|it| !place(site, it).is_some_and(is_in_a_trend));
                self.set_nodes(untested.cloned().collect());
                return !self.finding.nodes.is_empty();
            }
            (Symptom::Declined, _) => are_enough(&places, is_in_a_trend),
            (Symptom::Absent, FindingKind::Node | FindingKind::Fabric) => is_present(),
            // The inventory is compared with that of other nodes.
            (symptom, _) if symptom == Symptom::Absent || finding.benchmark.is_empty() => {
                let present = site.nodes.iter().filter(|it| !it.absent).count() as u32;
                is_present() && present >= self.nodes.min(ENOUGH_PEERS + 1)
            }
            _ => self.is_measured_again(summary, &places, suspects),
        };
        !is_tested || others.iter().any(|other| may_hide_in(&self.finding, other))
    }

    /// The subject of a finding about many nodes follows them.
    pub fn set_nodes(&mut self, nodes: Vec<String>) {
        if let (FindingKind::Fabric, [subject]) =
            (self.finding.kind(), &mut self.finding.subjects[..])
        {
            *subject = hostlist::fold(nodes.iter().map(String::as_str));
        }
        self.finding.nodes = nodes;
    }

    fn is_measured_again(
        &self,
        summary: &Summary,
        places: &[Option<Place>],
        suspects: &Blamed,
    ) -> bool {
        let (finding, plan, site) = (&self.finding, &summary.plan, summary.site());
        let now = extent(site, &summary.passed, finding, suspects);
        let is_alike = match finding.symptom() {
            Symptom::PastLimit => plan
                .limits
                .iter()
                .any(|it| covers(&it.benchmark, &finding.benchmark)),
            Symptom::SlowUnderLoad => plan.pace() != Pace::Serial,
            _ => true,
        };
        let has_a_node = |set: &String| {
            let nodes = hostlist::expand(set).unwrap_or_default();
            nodes
                .iter()
                .filter_map(|it| site.node(it))
                .any(|it| summary.has_measured(it))
        };
        let is_crossed = match (finding.kind(), places) {
            (FindingKind::Link, &[Some(a), Some(b)]) => {
                has_link(summary, &finding.benchmark, [a, b])
            }
            (FindingKind::Fabric, _) => finding.subjects.iter().all(has_a_node),
            _ => true,
        };
        // Where all parts are suspects, a run as large as the first is as good a comparison.
        let has_peers = now.peers >= self.peers
            || site.nodes.len() as u32 >= self.nodes
                && extent(site, &summary.passed, finding, &Blamed::default()).peers >= self.peers;
        now.ranges != 0
            && now.ranges & self.ranges == self.ranges
            && has_peers
            && is_alike
            && is_crossed
    }
}

/// A verdict names only the widest cause, so what lies within that has not passed.
fn may_hide_in(own: &Finding, other: &Finding) -> bool {
    let is_on_the_network = !matches!(own.kind(), FindingKind::Node | FindingKind::Gpu);
    let is_wider = match other.kind() {
        FindingKind::Node => own.nodes.len() <= 2,
        FindingKind::Switch | FindingKind::Fabric => {
            is_on_the_network || own.benchmark == other.benchmark
        }
        FindingKind::Undecided => true,
        // The numbers of the node's other GPUs have shifted.
        FindingKind::Gpu if other.symptom() == Symptom::Absent => {
            own.kind() != FindingKind::Node && own.nodes.len() <= 2
        }
        _ => other.subjects.iter().any(|it| own.subjects.contains(it)),
    };
    let is_back = own.symptom() == Symptom::Absent && other.symptom() != Symptom::Absent;
    is_wider
        && !is_back
        && !matches!(other.symptom(), Symptom::Odd | Symptom::Declined)
        && own.nodes.iter().any(|node| other.nodes.contains(node))
}

fn has_link(summary: &Summary, benchmark: &str, ends: [Place; 2]) -> bool {
    let site = summary.site();
    let [a, b] = ends.map(|end| {
        let own = site.places.iter().filter(|it| it.node() == end.node());
        Vec::from_iter(
            own.filter(|&&it| end == end.whole() || site.subject(it) == end)
                .copied(),
        )
    });
    let mut matrices = summary
        .matrices
        .all
        .iter()
        .filter(|it| it.benchmark.name == benchmark);
    // A group has used the links between its members.
    matrices.any(|it| {
        it.is_of_subgroups()
            || a.iter()
                .any(|&a| b.iter().any(|&b| it.has_measured((a, b))))
    })
}
