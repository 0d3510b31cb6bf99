//! Putting causes and their evidence into words.

use std::collections::BTreeSet;

use fleetmark_common::view::words;
use fleetmark_proto::v1::{Finding, FindingKind, Symptom, Verdict};

use super::{
    causes::{self, Causes, Charge},
    circumstances::Circumstances,
    retests::Case,
    sheet::Reading,
    site::Site,
    suspect::{Part, Standing, Ways},
};
use crate::{hostlist, schedule::Place};

const NAMED_BENCHMARKS: usize = 5;

pub fn write(site: &Site, circumstances: &Circumstances, cases: &[Case]) -> Verdict {
    let mut causes = Causes::default();
    let is_acquitted = |case: &&Case| case.suspect.is_guess && case.standing == Standing::Cleared;
    let acquitted = cases.iter().filter(is_acquitted).map(|it| &it.suspect.part);
    let acquitted = BTreeSet::from_iter(acquitted.filter_map(causes::end_of));
    for case in cases {
        if let Some(charge) = charge(site, case) {
            causes.charge(blame(case, &acquitted), charge);
        }
    }
    for (&place, absence) in &circumstances.absences {
        let part = (place.gpu()).map_or(Part::Node(place.node()), |_| Part::Gpu(place));
        let lost = words::counted(absence.cells, "cell");
        let charge = Charge {
            symptom: Symptom::Absent,
            benchmark: absence.benchmark.clone(),
            confirmed: true,
            factor: None,
            crosses_fabric: false,
            evidence: format!("{} ({lost} lost).", absence.reason),
        };
        causes.charge(part, charge);
    }
    causes.simplify(site);
    let notes = notes(site, circumstances, cases, &causes);
    let mut causes = Vec::from_iter(causes.0);
    for (_, charges) in &mut causes {
        charges.sort_by_key(Charge::gravity);
    }
    causes
        .sort_by_key(|(part, charges)| (matches!(part, Part::Undecided(_)), charges[0].gravity()));
    let finding = |(part, charges): (_, Vec<_>)| finding(site, circumstances, &part, &charges);
    Verdict {
        findings: causes.into_iter().map(finding).collect(),
        notes,
        failure: String::new(),
    }
}

/// A lone bad pair is its link's fault after all, once its ends have done well in a retest.
fn blame(case: &Case, acquitted: &BTreeSet<Place>) -> Part {
    let is_acquitted =
        |end: &Place| acquitted.contains(end) || acquitted.contains(&Place::new(end.node(), None));
    let is_link = match &case.suspect.part {
        _ if case.suspect.is_guess || case.suspect.witnesses > 1 || case.sheet.is_local => false,
        Part::Undecided(ends) => ends.iter().all(is_acquitted),
        part => causes::end_of(part).as_ref().is_some_and(is_acquitted),
    };
    match case.suspect.evidence.first().filter(|_| is_link) {
        Some(it) => Part::Link(it.from.min(it.to), it.from.max(it.to)),
        None => case.inquiry.part(case.sheet, case.suspect),
    }
}

/// None if the suspect goes free.
fn charge(site: &Site, case: &Case) -> Option<Charge> {
    let Case { sheet, suspect, .. } = case;
    let symptom = case.inquiry.yardstick.symptom;
    let was_retested = (suspect.probes.iter()).any(|it| sheet.retests.contains_key(&it.0));
    let (symptom, confirmed, retest) = match case.standing {
        Standing::Confirmed if !was_retested => (symptom, true, ""),
        Standing::Confirmed => (symptom, true, " It recurred when retested."),
        Standing::ConfirmedUnderLoad => (
            Symptom::SlowUnderLoad,
            true,
            " It passed alone, and was slow again each time that its round was repeated.",
        ),
        Standing::Untried | Standing::Recurring if suspect.is_plain => (symptom, false, ""),
        _ => return None,
    };
    let example = suspect.evidence.first()?;
    let reason = || {
        let mut reasons = (suspect.evidence.iter()).filter_map(|it| sheet.reasons.get(&it.trip()));
        let reason = reasons.next().filter(|reason| !reason.is_empty());
        reason.map_or(String::new(), |reason| format!(": {reason}"))
    };
    let (title, scope) = (&sheet.title, scope(site, case, example));
    let evidence = match symptom {
        Symptom::Failing => format!("{title} failed {scope}{}.", reason()),
        Symptom::Corrupt => format!("{title} gave wrong data {scope}{}.", reason()),
        Symptom::Odd => format!("{title} {} {scope}.", detour(case, example)?),
        _ => format!(
            "{title} is {:.2} times worse than its like {scope}: {}.",
            suspect.excess.exp(),
            figures(case, example)?
        ),
    };
    Some(Charge {
        symptom,
        benchmark: sheet.benchmark.name.clone(),
        confirmed,
        factor: case.inquiry.is_about_speed().then(|| suspect.excess.exp()),
        crosses_fabric: !example.is_inside_node(),
        evidence: evidence + retest,
    })
}

/// Where it was seen.
fn scope(site: &Site, case: &Case, example: &Reading) -> String {
    let (from, to) = (site.name(example.from), site.name(example.to));
    match (case.suspect.witnesses, case.suspect.ways) {
        _ if example.from == example.to => format!("on {from}"),
        (..=1, Ways::Both) => format!("between {from} and {to}"),
        (..=1, _) => format!("from {from} to {to}, but not back"),
        (pairs, ways) => {
            let ways = match ways {
                Ways::Both => "",
                Ways::Out => " when it sends",
                Ways::In => " when it receives",
            };
            format!("in {pairs} pairs checked{ways}, such as {from} to {to}")
        }
    }
}

fn figures(case: &Case, example: &Reading) -> Option<String> {
    let costs = [example.cost()?, case.inquiry.yardstick.norm(example)?];
    let [own, usual] = costs.map(|cost| words::figure(case.sheet.value(cost), 3));
    let unit = format!(" {}", case.sheet.benchmark.unit);
    let mean = match case.sheet.specs.len() {
        1 => String::new(),
        count => format!(" (geometric means of {count} specs)"),
    };
    Some(format!("{own}{} against {usual}{mean}", unit.trim_end()))
}

fn detour(case: &Case, example: &Reading) -> Option<String> {
    let paths = &case.sheet.paths;
    let usual = &paths[case.inquiry.yardstick.norm(example)? as usize];
    let taken = &paths[example.path as usize];
    Some(match example.took_unasked_path() {
        true => format!("took the path {taken}, and not the transport that was asked for,"),
        false => format!("took the path {taken}, where its peers took {usual},"),
    })
}

/// `charges` has the gravest first.
fn finding(site: &Site, circumstances: &Circumstances, part: &Part, charges: &[Charge]) -> Finding {
    let (kind, subjects, nodes) = identify(site, part);
    let gravest = &charges[0];
    let mut sentences = vec![gravest.evidence.clone()];
    let mut symptoms = BTreeSet::from([gravest.symptom]);
    let further = charges.iter().filter(|it| symptoms.insert(it.symptom));
    sentences.extend(further.map(|charge| charge.evidence.clone()));
    let mut benchmarks = BTreeSet::from_iter(charges.iter().map(|it| it.benchmark.as_str()));
    benchmarks.remove(gravest.benchmark.as_str());
    if !benchmarks.is_empty() {
        let named = Vec::from_iter(benchmarks.iter().copied().take(NAMED_BENCHMARKS)).join(", ");
        sentences.push(match benchmarks.len().saturating_sub(NAMED_BENCHMARKS) {
            0 => format!("It shows in {named} too."),
            more => format!("It shows in {named} and {more} more."),
        });
    }
    sentences.extend(caveat(part).map(str::to_owned));
    let gpus: Vec<Place> = match *part {
        Part::Node(node) => {
            Vec::from_iter((0..site.gpus(node)).map(|it| Place::new(node, Some(it))))
        }
        _ => causes::gpu_in(part).into_iter().collect(),
    };
    let always_pcie = matches!(part, Part::Gpu(_)) && gravest.factor.is_some();
    let remarks = (gpus.iter()).flat_map(|&gpu| circumstances.remarks(site, gpu, always_pcie));
    sentences.extend(remarks.take(4));
    Finding {
        kind: kind.into(),
        subjects,
        benchmark: gravest.benchmark.clone(),
        summary: sentences.join(" "),
        symptom: gravest.symptom.into(),
        confirmed: charges.iter().any(|charge| charge.confirmed),
        factor: gravest.factor,
        nodes: Vec::from_iter(nodes.into_iter().map(|it| site.nodes[it].name.clone())),
    }
}

fn caveat(part: &Part) -> Option<&'static str> {
    Some(match part {
        Part::Nic(_) => "Its GPU does well inside the node.",
        Part::Port(_) => "It may be the NIC beside this GPU: no pair inside the node tells.",
        Part::Switch { .. } => "The nodes under this switch are affected alike.",
        Part::Link(..) => "Both ends do well with others.",
        Part::Undecided(_) => "No good pair tells which is at fault.",
        Part::Node(_) | Part::Gpu(_) => return None,
    })
}

/// A part's kind, subjects and nodes.
fn identify(site: &Site, part: &Part) -> (FindingKind, Vec<String>, BTreeSet<usize>) {
    let (kind, places) = match *part {
        Part::Switch { ref nodes, rail } => {
            let nodes = nodes.iter().copied().collect();
            return (FindingKind::Switch, vec![switch(site, &nodes, rail)], nodes);
        }
        Part::Node(node) => (FindingKind::Node, vec![Place::new(node, None)]),
        Part::Gpu(place) | Part::Port(place) => (FindingKind::Gpu, vec![place]),
        Part::Nic(place) => (FindingKind::Nic, vec![place]),
        Part::Link(a, b) => (FindingKind::Link, vec![a, b]),
        Part::Undecided(ref places) => (FindingKind::Undecided, places.clone()),
    };
    let subjects = places.iter().map(|&place| site.name(place)).collect();
    (kind, subjects, places.iter().map(|it| it.node()).collect())
}

fn switch(site: &Site, nodes: &BTreeSet<usize>, rail: Option<usize>) -> String {
    let nodes = || nodes.iter().map(|&node| &site.nodes[node]);
    let leaves = BTreeSet::from_iter(nodes().filter_map(|it| it.topology.rsplit('.').next()));
    let name = match Vec::from_iter(leaves)[..] {
        [leaf] if !leaf.is_empty() => leaf.to_owned(),
        _ => format!("above {}", hostlist::fold(nodes().map(|it| &*it.name))),
    };
    rail.map_or(name.clone(), |rail| format!("{name}:{rail}"))
}

fn notes(
    site: &Site,
    circumstances: &Circumstances,
    cases: &[Case],
    causes: &Causes,
) -> Vec<String> {
    let fold = |nodes: BTreeSet<usize>| words::nodes(nodes.iter().map(|&it| &*site.nodes[it].name));
    let mut notes = Vec::new();
    let is_open = |case: &&Case| matches!(case.standing, Standing::Untried | Standing::Recurring);
    let mut inquiries = Vec::from_iter(cases.iter().filter(is_open).map(|case| case.inquiry));
    inquiries.dedup_by_key(|inquiry| std::ptr::from_ref(*inquiry));
    let cleared = inquiries.iter().flat_map(|inquiry| &inquiry.cleared);
    let mut cleared: BTreeSet<usize> = cleared.map(|place| place.node()).collect();
    for part in causes.0.keys() {
        for node in identify(site, part).2 {
            cleared.remove(&node);
        }
    }
    if !cleared.is_empty() {
        let cleared = fold(cleared);
        notes.push(format!(
            "cleared, since they do well with others: {cleared}"
        ));
    }
    let mut count = |what: &str, applies: &dyn Fn(&Case) -> bool| {
        let cases = (cases.iter()).filter(|case| !case.suspect.is_guess && applies(case));
        let parts: BTreeSet<&Part> = cases.map(|case| &case.suspect.part).collect();
        if !parts.is_empty() {
            let parts = words::counted(parts.len() as u64, "suspect");
            notes.push(format!("{parts} {what}"));
        }
    };
    count("did not recur when retested", &|case| {
        case.standing == Standing::Cleared
    });
    count("did well alone, with no full retest under load", &|case| {
        [Standing::PassedAlone, Standing::RecurringUnderLoad].contains(&case.standing)
    });
    count("could be chance, and had no retest to tell", &|case| {
        is_open(&case) && !case.suspect.is_plain
    });
    if !circumstances.misplaced.is_empty() {
        let nodes = fold(circumstances.misplaced.iter().map(|it| it.node()).collect());
        notes.push(format!(
            "GPUs whose workers ran on the far socket are compared only with each other: {nodes}"
        ));
    }
    notes
}
