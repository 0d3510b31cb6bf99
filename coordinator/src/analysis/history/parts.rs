//! The state of each part that has been at fault, and the changes of it that a hook is told.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fleetmark_output::verdict::owners;
use fleetmark_plan::spelling::quoted;
use fleetmark_proto::v1::{
    AcknowledgeRequest, Finding, FindingKind, FleetStatus, FollowUp, NodeStatus, PartState,
    PartStatus, Run, RunState, Symptom,
};

use super::{
    choose, decline,
    records::{Change, Fault, Hook, Part, Trends},
    subjects::Blamed,
    summary::Summary,
};
use crate::storage::{History, Store, StoreError};

/// How long a part that is fixed stays listed.
const RECENT: Duration = Duration::from_hours(7 * 24);
/// An acknowledged part comes back once it is so many times slower still.
const WORSE: f32 = 1.15;
const MAX_DAYS: u64 = 366;
const MAX_REASON_BYTES: usize = 1000;
/// A hook that is so far behind loses the oldest.
const MAX_CHANGES: u32 = 100_000;

/// The same for all findings about one part. Each run may have another share of the fabric.
fn key(finding: &Finding) -> String {
    let mut subjects = finding.subjects.clone();
    subjects.sort();
    match (finding.kind(), &subjects[..]) {
        (FindingKind::Fabric, [_]) => format!("fabric {}", finding.symptom),
        _ => format!("{} {}", finding.kind, subjects.join(" ")),
    }
}

fn is_of_the_fleet(finding: &Finding) -> bool {
    (finding.kind(), finding.symptom()) == (FindingKind::Fabric, Symptom::Declined)
}

/// The worst is the greatest.
pub fn gravity(finding: &Finding) -> Option<usize> {
    use Symptom::{
        Absent, Corrupt, Declined, Errors, Failing, Odd, PastLimit, Slow, SlowUnderLoad,
    };
    let order = [
        Odd,
        Declined,
        SlowUnderLoad,
        PastLimit,
        Slow,
        Failing,
        Absent,
        Errors,
        Corrupt,
    ];
    order.iter().position(|&it| it == finding.symptom())
}

/// Whether someone who has acknowledged `known` need not hear of this. `open` are all of the part's.
fn is_covered(finding: &Finding, known: &Finding, open: &[Fault]) -> bool {
    let is_still_there = || open.iter().any(|it| it.finding.symptom == known.symptom);
    match finding.factor.zip(known.factor) {
        // Only the factor tells two kinds of slowness apart.
        Some((now, before)) => now <= WORSE * before,
        None => {
            finding.symptom == known.symptom
                || gravity(finding) < gravity(known) && is_still_there()
        }
    }
}

impl Part {
    /// Works out the state from the rest.
    pub fn settle(&mut self, now_ms: u64) {
        let status = &mut self.status;
        let order = |it: &&Finding| (it.confirmed, gravity(it), it.factor.map(f32::to_bits));
        if let Some(worst) = self.faults.iter().map(|it| &it.finding).max_by_key(order) {
            status.finding = Some(worst.clone());
        }
        let is_known = |fault: &Fault| {
            self.acknowledged
                .iter()
                .any(|it| is_covered(&fault.finding, it, &self.faults))
        };
        if status.acknowledged_until_ms <= now_ms || !self.faults.iter().all(is_known) {
            (self.acknowledged, status.acknowledged_until_ms) = (Vec::new(), 0);
            status.reason.clear();
        }
        status.set_state(match status.runs {
            _ if self.faults.is_empty() => PartState::Fixed,
            _ if !self.acknowledged.is_empty() => PartState::Acknowledged,
            ..=1 => PartState::New,
            _ => PartState::Known,
        });
    }

    pub fn is_listed(&self, now_ms: u64) -> bool {
        !self.faults.is_empty() || now_ms < self.status.fixed_ms + RECENT.as_millis() as u64
    }

    fn finding(&self) -> &Finding {
        static NONE: std::sync::LazyLock<Finding> = std::sync::LazyLock::new(Finding::default);
        self.status.finding.as_ref().unwrap_or(&NONE)
    }

    fn is_called(&self, name: &str) -> bool {
        let finding = self.finding();
        finding.subjects.iter().any(|it| it == name)
            || [",", " ", " - ", ", "]
                .iter()
                .any(|it| finding.subjects.join(it) == name)
            || owners(finding).any(|node| node == name)
            || name == "fleet" && is_of_the_fleet(finding)
    }
}

/// Changes the parts, stores those that differ, and queues each change of state.
fn change<T>(
    history: &History,
    now_ms: u64,
    work: impl FnOnce(&mut BTreeMap<String, Part>) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    let before = BTreeMap::from_iter(history.all::<Part>()?.into_iter().map(|it| (it.0, it.2)));
    let mut parts = before.clone();
    let done = work(&mut parts)?;
    parts.values_mut().for_each(|part| part.settle(now_ms));
    parts.retain(|_, part| part.is_listed(now_ms) || !part.acknowledged.is_empty());
    for key in before.keys().filter(|it| !parts.contains_key(*it)) {
        history.remove::<Part>(key, 0..=0)?;
    }
    let mut changes = Vec::new();
    for (key, part) in parts.iter().filter(|it| before.get(it.0) != Some(it.1)) {
        history.put(key, 0, part)?;
        let told = |it: &Part| {
            (
                it.status.state,
                it.finding().symptom,
                it.finding().confirmed,
            )
        };
        if before.get(key).map(told) != Some(told(part)) {
            changes.push((part, before.get(key).map_or(0, |it| it.status.state)));
        }
    }
    queue(history, now_ms, &parts, changes)?;
    Ok(done)
}

fn queue(
    history: &History,
    time_ms: u64,
    all: &BTreeMap<String, Part>,
    changes: Vec<(&Part, i32)>,
) -> Result<(), StoreError> {
    let Some(mut hook) = history.get::<Hook>("", 0)?.filter(|_| !changes.is_empty()) else {
        return Ok(());
    };
    let faults = all.values().flat_map(|it| &it.faults).map(|it| &it.finding);
    // A node that only differs from the others, as during an update, is not broken.
    let is_fault = |it: &&Finding| {
        it.confirmed && (it.kind(), it.symptom()) != (FindingKind::Node, Symptom::Odd)
    };
    let faulty = BTreeSet::from_iter(faults.filter(is_fault).flat_map(owners));
    for (part, before) in changes {
        let nodes = part
            .finding()
            .nodes
            .iter()
            .filter(|it| faulty.contains(it.as_str()));
        let change = Change {
            time_ms,
            part: part.status.clone(),
            before,
            faulty_nodes: nodes.cloned().collect(),
        };
        hook.last_change += 1;
        history.put("", hook.last_change, &change)?;
    }
    history.remove::<Change>("", 0..=hook.last_change.saturating_sub(MAX_CHANGES))?;
    history.put("", 0, &hook)
}

/// Each finding comes with the series in which it has declined. Gives a retest's follow-ups.
pub fn update(
    history: &History,
    run: &Run,
    summary: &Summary,
    found: Vec<(Finding, Vec<u32>)>,
) -> Result<Vec<FollowUp>, StoreError> {
    let mut by_node: BTreeMap<&str, Vec<&Finding>> = BTreeMap::new();
    let mut by_key: BTreeMap<String, Vec<Fault>> = BTreeMap::new();
    for (finding, series) in &found {
        (finding.nodes.iter()).for_each(|node| by_node.entry(node).or_default().push(finding));
        let fault = Fault::new(summary, finding.clone(), series.clone());
        by_key.entry(key(finding)).or_default().push(fault);
    }
    change(history, run.ended_ms, |parts| {
        let suspects = Blamed::new(
            summary.site(),
            parts
                .values()
                .flat_map(|it| &it.faults)
                .map(|it| &it.finding),
        );
        let is_whole = run.state() == RunState::Finished;
        let near = |finding: &Finding| {
            let near = finding
                .nodes
                .iter()
                .filter_map(|it| by_node.get(it.as_str()));
            Vec::from_iter(near.flatten().copied())
        };
        let follow_up = |finding: &Finding| {
            let near = near(finding);
            // A GPU and the NIC beside it have one name.
            if near
                .iter()
                .any(|it| it.subjects == finding.subjects || key(it) == key(finding))
            {
                return FollowUp::StillThere;
            }
            let open = parts.get(&key(finding)).map_or(&[][..], |it| &it.faults);
            let mut fault = match open.iter().find(|it| it.is_for(finding)) {
                Some(fault) => fault.clone(),
                // Its values have recovered, or have been taken for normal.
                None if finding.symptom() == Symptom::Declined => return FollowUp::Cleared,
                None => Fault::new(summary, finding.clone(), Vec::new()),
            };
            match is_whole && !fault.remains(summary, &near, &suspects) {
                true => FollowUp::Cleared,
                false => FollowUp::Unchecked,
            }
        };
        let follow_ups = summary.retested().iter().map(follow_up).collect();
        for (key, part) in parts.iter_mut().filter(|it| !it.1.faults.is_empty()) {
            let near = near(part.finding());
            let may_clear = is_whole && summary.is_newer_than(part.status.last_run, part.finding());
            part.faults
                .retain_mut(|fault| !may_clear || fault.remains(summary, &near, &suspects));
            if part.faults.is_empty() && !by_key.contains_key(key) {
                (part.status.fixed_ms, part.status.last_run) = (run.ended_ms, run.id);
            }
        }
        for (key, faults) in by_key {
            let part = parts.entry(key).or_default();
            let status = &mut part.status;
            if status.runs == 0 || status.state() == PartState::Fixed {
                (status.since_ms, status.first_run) = (run.ended_ms, run.id);
                (status.runs, status.fixed_ms) = (0, 0);
            }
            (status.runs, status.last_run) = (status.runs + 1, run.id);
            for mut fault in faults {
                let own = fault.finding.clone();
                for earlier in part.faults.extract_if(.., |it| it.is_for(&own)) {
                    // One cell past a limit may be chance, but not in two runs.
                    let is_second = earlier.finding.symptom() == Symptom::PastLimit;
                    fault.finding.confirmed |= earlier.finding.confirmed || is_second;
                    if is_of_the_fleet(&earlier.finding) {
                        let nodes = BTreeSet::from_iter(
                            earlier
                                .finding
                                .nodes
                                .into_iter()
                                .chain(fault.finding.nodes.clone()),
                        );
                        fault.set_nodes(Vec::from_iter(nodes));
                        fault.series = Vec::from_iter(BTreeSet::from_iter(
                            [earlier.series, fault.series].concat(),
                        ));
                    }
                }
                part.faults.push(fault);
            }
        }
        Ok(follow_ups)
    })
}

pub fn check(request: &AcknowledgeRequest) -> Result<(), String> {
    let duration = Duration::from_millis(request.duration_ms);
    if !request.as_normal && (duration.is_zero() || duration > Duration::from_hours(24 * MAX_DAYS))
    {
        Err(format!(
            "a part can be acknowledged for up to {MAX_DAYS} days"
        ))
    } else if request.reason.len() > MAX_REASON_BYTES {
        Err(format!("a reason may have up to {MAX_REASON_BYTES} bytes"))
    } else {
        Ok(())
    }
}

pub fn acknowledge(
    store: &Store,
    request: &AcknowledgeRequest,
    now_ms: u64,
) -> Result<FleetStatus, StoreError> {
    let history = choose(store, request.simulated)?;
    let parts = change(&history, now_ms, |parts| {
        let mut changed = Vec::<PartStatus>::new();
        for part in parts
            .values_mut()
            .filter(|it| !it.faults.is_empty() && it.is_called(&request.part))
        {
            if !request.as_normal {
                part.acknowledged = part.faults.iter().map(|it| it.finding.clone()).collect();
                part.status.acknowledged_until_ms = now_ms.saturating_add(request.duration_ms);
                part.status.reason.clone_from(&request.reason);
            } else if !accept(&history, part, now_ms)? {
                continue;
            }
            part.settle(now_ms);
            changed.push(part.status.clone());
        }
        let what = if request.as_normal {
            "has declined"
        } else {
            "is at fault"
        };
        match changed.is_empty() {
            true => Err(StoreError::NoSuchPart(format!(
                "no part called {} {what}: `coordinator status` lists the parts",
                quoted(&request.part)
            ))),
            false => Ok(changed),
        }
    })?;
    Ok(FleetStatus {
        simulated: history.is_simulated,
        parts,
        ..FleetStatus::default()
    })
}

/// Takes a part's declines for its normal values. False if it has none.
fn accept(history: &History, part: &mut Part, now_ms: u64) -> Result<bool, StoreError> {
    let declines = Vec::from_iter(
        part.faults
            .extract_if(.., |it| it.finding.symptom() == Symptom::Declined),
    );
    for fault in &declines {
        // A patrol finds a fleet's fall a few nodes at a time.
        let mut nodes = fault.finding.nodes.clone();
        if is_of_the_fleet(&fault.finding) {
            nodes = history
                .all::<NodeStatus>()?
                .into_iter()
                .map(|it| it.0)
                .collect();
        }
        nodes
            .iter()
            .try_for_each(|node| decline::accept(history, node, &fault.series))?;
    }
    if part.faults.is_empty() {
        part.status.fixed_ms = now_ms;
    }
    Ok(!declines.is_empty())
}

/// Stores the changes that time alone has made.
pub fn end_acknowledgements(store: &Store, now_ms: u64) -> Result<(), StoreError> {
    [false, true]
        .into_iter()
        .try_for_each(|it| change(&store.history(it), now_ms, |_| Ok(())))
}

/// Drops all that is expected of a node, and keeps its values.
pub fn forget(store: &Store, node: &str, now_ms: u64) -> Result<(), StoreError> {
    let mut was_known = false;
    for history in [false, true].map(|it| store.history(it)) {
        was_known |= history.remove::<NodeStatus>(node, 0..=0)?;
        history.remove::<Trends>(node, 0..=0)?;
        change(&history, now_ms, |parts| {
            parts.retain(|_, part| {
                let has_it = |finding: &Finding| finding.nodes.iter().any(|it| it == node);
                let finding = part.finding();
                let is_shared = matches!(finding.kind(), FindingKind::Switch | FindingKind::Fabric)
                    || finding.nodes.len() > 2;
                let is_its_own = has_it(finding) && !(is_shared && finding.nodes.len() > 1);
                was_known |= has_it(finding);
                for fault in part.faults.iter_mut().filter(|it| has_it(&it.finding)) {
                    fault.set_nodes(
                        fault
                            .finding
                            .nodes
                            .iter()
                            .filter(|it| *it != node)
                            .cloned()
                            .collect(),
                    );
                }
                !is_its_own
            });
            Ok(())
        })?;
    }
    let unknown = || {
        format!(
            "there is no node {}: `coordinator agents` lists the nodes",
            quoted(node)
        )
    };
    was_known
        .then_some(())
        .ok_or_else(|| StoreError::NoSuchPart(unknown()))
}

/// Changes are queued only for a hook. One that is new is told of all parts that are listed.
pub fn set_hook(store: &Store, has_hook: bool, now_ms: u64) -> Result<(), StoreError> {
    for history in [false, true].map(|it| store.history(it)) {
        if has_hook && history.get::<Hook>("", 0)?.is_none() {
            history.put("", 0, &Hook::default())?;
            let all =
                BTreeMap::from_iter(history.all::<Part>()?.into_iter().map(|it| (it.0, it.2)));
            let open = all.values().filter(|it| it.is_listed(now_ms));
            queue(&history, now_ms, &all, open.map(|it| (it, 0)).collect())?;
        } else if !has_hook {
            history.remove::<Hook>("", 0..=0)?;
            history.remove::<Change>("", 0..=u32::MAX)?;
        }
    }
    Ok(())
}
