//! What the cells show of each part, in words.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_proto::v1::Symptom;
use fleetmark_results::{
    Place, Site,
    matrix::{Matrix, Reading},
    words,
};

use super::{
    causes::{Causes, Observation},
    conditions::{Absence, Conditions},
    retests::Candidate,
    suspect::{Part, RetestState, Ways},
};

/// So many nodes do not fail at once, each for a reason of its own.
const NODES_OF_AN_OUTAGE: usize = 3;
pub const RECURRED: &str = " Measuring it again confirmed this.";

pub fn gather(site: &Site, conditions: &Conditions, candidates: &[Candidate]) -> Causes {
    let mut causes = Causes::default();
    for candidate in candidates {
        if let Some(mut observation) = observe(site, candidate) {
            let example = candidate.suspect.evidence.first();
            let burnt = example.filter(|_| candidate.matrix.benchmark.is_burn_in);
            (observation.evidence).extend(burnt.and_then(|it| conditions.burn_in(site, it.from)));
            causes.add(candidate.suspect.part.by_subjects(site), observation);
        }
    }
    conditions.events.blame(site, &mut causes);
    let outage = outage(site, conditions);
    for (&place, absence) in &conditions.absences {
        let part = match place.gpu() {
            Some(_) => Part::Gpu(place),
            None if outage.contains(&place.node()) => continue,
            None => Part::Node(place.node()),
        };
        let evidence = format!(
            "is absent, so {}. Reason: {}.",
            cost(absence.cells),
            absence.reason
        );
        causes.add(part, absent(absence, evidence));
    }
    let lost = |&node: &usize| conditions.absences.get(&Place::new(node, None));
    if let Some(first) = outage.iter().find_map(lost) {
        let cells = outage.iter().filter_map(lost).map(|it| it.cells).sum();
        let (count, cells) = (outage.len(), cost(cells));
        let evidence = format!(
            "lost touch with {count} of {} nodes, so {cells}.",
            site.nodes.len()
        );
        causes.add(
            Part::Outage(Vec::from_iter(outage)),
            absent(first, evidence),
        );
    }
    causes.simplify(site);
    causes
}

fn cost(lost_cells: u64) -> String {
    match lost_cells {
        0 => "groups were measured without some members".into(),
        cells => format!("{} could not be measured", words::counted(cells, "cell")),
    }
}

fn absent(absence: &Absence, evidence: String) -> Observation {
    Observation {
        symptom: Symptom::Absent,
        benchmark: absence.benchmark.clone(),
        from_site: false,
        confirmed: true,
        factor: None,
        crosses_fabric: false,
        has_twin: false,
        evidence,
    }
}

/// The nodes that were lost together: all, most of the fleet, or all under one leaf.
fn outage(site: &Site, conditions: &Conditions) -> BTreeSet<usize> {
    let seen = Vec::from_iter((0..site.nodes.len()).filter(|&it| site.was_seen(it)));
    if seen.len() > 1 && conditions.absences.values().any(|it| it.was_with_all) {
        return BTreeSet::from_iter(seen);
    }
    let is_lost = |&node: &usize| conditions.absences.contains_key(&Place::new(node, None));
    let lost = BTreeSet::from_iter(seen.iter().copied().filter(is_lost));
    if lost.len() >= NODES_OF_AN_OUTAGE && 2 * lost.len() > seen.len() {
        return lost;
    }
    let mut leaves: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for node in seen {
        leaves
            .entry(&site.nodes[node].topology)
            .or_default()
            .push(node);
    }
    leaves.retain(|_, nodes| nodes.len() >= NODES_OF_AN_OUTAGE && nodes.iter().all(is_lost));
    leaves.into_values().flatten().collect()
}

/// None if the suspect is cleared, or could be chance.
fn observe(site: &Site, candidate: &Candidate) -> Option<Observation> {
    let (matrix, suspect) = (candidate.matrix, candidate.suspect);
    let symptom = candidate.search.baseline.symptom;
    let (symptom, confirmed, retest) = match suspect.state {
        _ if !suspect.is_conclusive => return None,
        RetestState::Confirmed if suspect.recurrences == 0 => (symptom, true, ""),
        RetestState::Confirmed => (symptom, true, RECURRED),
        RetestState::ConfirmedUnderLoad => (
            Symptom::SlowUnderLoad,
            true,
            " It was normal when measured alone, and slow again each time that other pairs ran with it.",
        ),
        RetestState::Untried | RetestState::Recurring => (symptom, false, ""),
        _ => return None,
    };
    let example = suspect.evidence.first()?;
    let reason = || {
        let mut reasons = (suspect.evidence.iter()).filter_map(|it| matrix.reasons.get(&it.trip()));
        let reason = reasons.next().filter(|reason| !reason.is_empty());
        reason.map_or(String::new(), |reason| format!(": {reason}"))
    };
    let (title, scope) = (in_title(matrix), scope(site, candidate, example));
    let factor = (candidate.search.is_about_speed()).then(|| suspect.excess.exp());
    let evidence = match (symptom, factor) {
        (_, Some(factor)) => {
            let figures = figures(candidate, example)?;
            format!("{figures}. That is {factor:.2} times worse, and was seen{scope}.")
        }
        (Symptom::Failing, _) => format!("fails{title}{scope}{}.", reason()),
        (Symptom::Corrupt, _) => format!("gives wrong data{title}{scope}{}.", reason()),
        _ => format!(
            "{} This was seen{title}{scope}.",
            detour(candidate, example)?
        ),
    };
    Some(Observation {
        symptom,
        benchmark: matrix.benchmark.name.clone(),
        from_site: matrix.benchmark.from_site,
        confirmed,
        factor,
        crosses_fabric: matrix.crosses_fabric(example),
        has_twin: suspect.has_twin,
        evidence: evidence + retest,
    })
}

pub fn in_title(matrix: &Matrix) -> String {
    match &*matrix.title {
        super::UNNAMED_BENCHMARK => String::new(),
        title => format!(" in {title}"),
    }
}

/// Where it was seen.
fn scope(site: &Site, candidate: &Candidate, example: &Reading) -> String {
    let (from, to) = (site.name(example.from), site.name(example.to));
    match (candidate.suspect.pairs_seen, candidate.suspect.ways) {
        _ if example.from == example.to => format!(" on {from}"),
        (..=1, Ways::Both) => format!(" between {from} and {to}"),
        (..=1, _) => format!(" from {from} to {to}, but not in the other direction"),
        (pairs, ways) => {
            let ways = match ways {
                Ways::Both => "",
                Ways::Out => " when it sends,",
                Ways::In => " when it receives,",
            };
            format!("{ways} in {pairs} pairs, such as {from} to {to}")
        }
    }
}

fn figures(candidate: &Candidate, example: &Reading) -> Option<String> {
    let matrix = candidate.matrix;
    let costs = [example.cost()?, candidate.search.baseline.norm(example)?];
    let [own, usual] = costs.map(|cost| {
        let figure = words::figure(matrix.value(cost), 3);
        words::clean(&format!("{figure} {}", matrix.benchmark.unit))
    });
    let mean = match matrix.specs.len() {
        1 => String::new(),
        count => format!(" (averaged over {count} sets of parameters)"),
    };
    let title = in_title(matrix);
    Some(format!(
        "measures {own}{title}, where {usual} is normal{mean}"
    ))
}

fn detour(candidate: &Candidate, example: &Reading) -> Option<String> {
    let paths = &candidate.matrix.paths;
    let usual = &paths[candidate.search.baseline.norm(example)? as usize].name;
    let taken = &paths[example.path as usize].name;
    Some(match taken == usual {
        true if example.took_unasked_path() => {
            format!(
                "uses the transport {taken}, which is not the one that was asked for or set up."
            )
        }
        true => {
            format!("reaches its neighbours over {taken}, while they reach each other over NVLink.")
        }
        false => format!("uses the transport {taken}, while comparable pairs use {usual}."),
    })
}
