//! The parts that findings name, as places of a run.

use std::collections::BTreeSet;

use fleetmark_proto::v1::{Finding, FindingKind, Symptom};
use fleetmark_results::{Place, Reach, Site, Trip, pair, parts::place};

/// A node and all its parts.
pub fn on_node(node: usize) -> std::ops::Range<Place> {
    Place::new(node, None)..Place::new(node + 1, None)
}

/// What a run has blamed. A value that has passed through it says nothing of what is normal.
#[derive(Default)]
pub struct Blamed {
    parts: BTreeSet<Place>,
    /// NICs, and the nodes under a switch or in a fabric.
    on_the_network: BTreeSet<Place>,
    links: BTreeSet<Trip>,
}

impl Blamed {
    /// A part that only differs from others or from its past leaves their values as they are.
    pub fn new<'a>(site: &Site, findings: impl IntoIterator<Item = &'a Finding>) -> Self {
        let taints = |it: &&Finding| !matches!(it.symptom(), Symptom::Odd | Symptom::Declined);
        Self::of_all(site, findings.into_iter().filter(taints))
    }

    pub fn of_all<'a>(site: &Site, findings: impl IntoIterator<Item = &'a Finding>) -> Self {
        use FindingKind::{Fabric, Link, Nic, Switch, Undecided};
        let mut blamed = Self::default();
        for finding in findings {
            let places = Vec::from_iter(finding.subjects.iter().filter_map(|it| place(site, it)));
            let nodes = finding.nodes.iter().filter_map(|it| place(site, it));
            match (finding.kind(), &places[..], finding.rail) {
                (Link, &[a, b], _) => drop(blamed.links.insert(pair((a, b)))),
                (.., Some(rail)) => {
                    let ends = nodes.flat_map(|node| site.places_of(node.node()));
                    let is_on_rail =
                        |it: &&Place| it.position().is_some() && site.rail(**it) == rail as usize;
                    blamed.on_the_network.extend(ends.filter(is_on_rail));
                }
                (Switch | Fabric, ..) | (Nic | Undecided, [], _) => {
                    blamed.on_the_network.extend(nodes)
                }
                (Nic, ..) => blamed.on_the_network.extend(places),
                _ => blamed.parts.extend(places),
            }
        }
        blamed
    }

    /// A node's values between nodes depend on all of its parts.
    pub fn has(&self, subject: Place, reach: Reach) -> bool {
        let is_in =
            |set: &BTreeSet<Place>| match subject == subject.whole() && reach != Reach::Local {
                true => set.range(on_node(subject.node())).next().is_some(),
                false => set.contains(&subject) || set.contains(&subject.whole()),
            };
        is_in(&self.parts) || reach == Reach::Network && is_in(&self.on_the_network)
    }

    pub fn has_link(&self, (a, b): Trip) -> bool {
        self.links.contains(&pair((a, b))) || self.links.contains(&pair((a.whole(), b.whole())))
    }

    /// `members` are in order.
    pub fn has_any(&self, members: &[Place], reach: Reach) -> bool {
        let is_member = |end: Place| {
            let first = members.partition_point(|&it| it < end);
            (members.get(first)).is_some_and(|it| *it == end || it.whole() == end)
        };
        members.iter().any(|&it| self.has(it, reach))
            || self
                .links
                .iter()
                .any(|it| is_member(it.0) && is_member(it.1))
    }
}
