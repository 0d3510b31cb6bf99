//! What GPUs and RDMA ports counted while they were measured. Their workers say what is a fault.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_proto::v1::{EventCounts, HardwareEvent, Layout, Symptom};
use fleetmark_results::{Batch, Place, Site, words};

use super::{
    causes::{Causes, Observation},
    suspect::Part,
};

const MAX_NAMES: usize = 32;
/// A verdict travels in one message.
const MAX_LISTED: usize = 2048;
/// Fewer in one job are stray retries.
const RETRIES_OF_A_LOSSY_JOB: u64 = 5;
/// A port loses packets if it does with so many partners, which do not with others.
const PARTNERS_OF_A_LOSSY_PORT: usize = 3;
const MAX_PARTNERS: usize = 64;
const NAMED_IN_A_SENTENCE: usize = 4;

#[derive(Default)]
struct Counted {
    /// By name, with the counts of all jobs added up.
    events: BTreeMap<String, HardwareEvent>,
    /// That of the first job that counted a fault, or else anything.
    benchmark: String,
    has_fault: bool,
}

impl Counted {
    /// Those that are faults, or else the others. The most frequent come first.
    fn some(&self, are_faults: bool) -> Vec<&HardwareEvent> {
        let mut some = Vec::from_iter(
            self.events
                .values()
                .filter(|it| it.remedy.is_empty() != are_faults),
        );
        some.sort_by_key(|it| std::cmp::Reverse(it.count));
        some.truncate(NAMED_IN_A_SENTENCE);
        some
    }
}

fn list(events: &[&HardwareEvent]) -> String {
    Vec::from_iter(events.iter().map(|it| words::event(it))).join(", ")
}

#[derive(Default)]
pub struct Events {
    /// By the GPU or the port that counted them.
    counted: BTreeMap<Place, Counted>,
    /// By port: the partners with which either end counted more than stray retries.
    lossy_with: BTreeMap<Place, BTreeSet<Place>>,
}

impl Events {
    pub fn add(&mut self, layout: &Layout, site: &Site, batch: &Batch) {
        let worker = batch.places.0;
        let spec = layout
            .stages
            .get(batch.stage)
            .and_then(|it| it.specs.first());
        let benchmark = spec
            .and_then(|&it| layout.specs.get(it as usize))
            .map(|it| &it.benchmark);
        for event in batch.events.iter().filter(|_| site.has(worker)) {
            let place = match event.of_nic {
                true => Some(worker).filter(|it| it.is_nic()),
                false => site.gpu_at(worker).filter(|&it| site.has(it)),
            };
            let Some(counted) = place.map(|it| self.counted.entry(it).or_default()) else {
                continue;
            };
            let is_fault = !event.remedy.is_empty();
            let room = MAX_NAMES * (1 + usize::from(is_fault));
            if counted.events.len() >= room && !counted.events.contains_key(&event.name) {
                continue;
            }
            let known = counted.events.entry(event.name.clone()).or_default();
            known.name.clone_from(&event.name);
            known.count = known.count.saturating_add(event.count);
            if is_fault {
                known.remedy = words::clean(&event.remedy);
            }
            if counted.benchmark.is_empty() || is_fault && !counted.has_fault {
                counted.benchmark = benchmark.cloned().unwrap_or_default();
            }
            counted.has_fault |= is_fault;
        }
        let retries = batch
            .events
            .iter()
            .filter(|it| it.of_nic)
            .map(|it| it.count);
        if retries.fold(0, u64::saturating_add) >= RETRIES_OF_A_LOSSY_JOB {
            for (port, partner) in [batch.places, (batch.places.1, worker)] {
                let partners = self.lossy_with.entry(port).or_default();
                partners.extend((partners.len() < MAX_PARTNERS).then_some(partner));
            }
        }
    }

    /// The cause is the port that the lossy pairs have in common.
    fn is_lossy(&self, port: Place) -> bool {
        let partners = |port| self.lossy_with.get(&port).into_iter().flatten();
        let own = partners(port).count();
        let is_sound =
            |it: &&Place| 2 * partners(**it).filter(|&&other| other != port).count() < own;
        partners(port).filter(is_sound).count() >= PARTNERS_OF_A_LOSSY_PORT
    }

    pub fn blame(&self, site: &Site, causes: &mut Causes) {
        let switches = causes.0.keys().filter_map(|part| match part {
            Part::Switch { nodes, .. } => Some(nodes),
            _ => None,
        });
        let under_bad_switches = BTreeSet::from_iter(switches.flatten().copied());
        for (&place, counted) in &self.counted {
            let (name, benchmark) = (words::clean(&site.name(place)), &counted.benchmark);
            let evidence = if counted.has_fault {
                let faults = counted.some(true);
                let remedies = BTreeSet::from_iter(faults.iter().map(|it| it.remedy.as_str()));
                let (all, remedies) = (list(&faults), Vec::from_iter(remedies).join(" "));
                format!("reported {all}. This began while {benchmark} ran on {name}. {remedies}")
            } else if self.is_lossy(place) && !under_bad_switches.contains(&place.node()) {
                format!(
                    "loses packets. In {benchmark}, {name} needed retries with several partners that need few \
                     with other NICs. Clean and reseat its cable, and check its switch port's errors."
                )
            } else {
                continue;
            };
            let observation = Observation {
                symptom: Symptom::Errors,
                benchmark: benchmark.clone(),
                from_site: false,
                confirmed: true,
                factor: None,
                crosses_fabric: place.is_nic(),
                has_twin: false,
                evidence,
            };
            let part = if place.is_nic() { Part::Nic } else { Part::Gpu };
            causes.add(part(site.subject(place)), observation);
        }
    }

    /// Sentences on what else was counted at a finding's subject, which may be a whole node.
    pub fn remarks(&self, site: &Site, subject: Place) -> impl Iterator<Item = String> {
        let of_node = self
            .counted
            .range(subject.whole()..Place::new(subject.node() + 1, None));
        let own =
            of_node.filter(move |it| subject == subject.whole() || site.subject(*it.0) == subject);
        own.filter_map(|(&place, counted)| {
            let others = Some(counted.some(false)).filter(|it| !it.is_empty())?;
            Some(format!(
                "The counters of {} show {}.",
                words::clean(&site.name(place)),
                list(&others)
            ))
        })
    }

    /// Those with faults come first.
    pub fn counts(&self, site: &Site) -> Vec<EventCounts> {
        let mut all = Vec::from_iter(&self.counted);
        all.sort_by_key(|(_, counted)| !counted.has_fault);
        let counts = |(&place, counted): (&Place, &Counted)| EventCounts {
            endpoint: Some(site.endpoint(place)),
            counts: (counted
                .events
                .values()
                .map(|it| (it.name.clone(), it.count)))
            .collect(),
        };
        all.into_iter().take(MAX_LISTED).map(counts).collect()
    }

    pub fn note(&self) -> Option<String> {
        let minor = self.counted.values().filter(|it| !it.has_fault).count();
        let listed = match self.counted.len() > MAX_LISTED {
            true => format!("the first {}", words::count(MAX_LISTED as u64)),
            false => "them".into(),
        };
        (minor > 0).then(|| {
            format!(
                "{} counted some errors or retries, but too few in any one job to be a fault. With --format json, `events` lists {listed}.",
                words::counted(minor as u64, "part")
            )
        })
    }
}
