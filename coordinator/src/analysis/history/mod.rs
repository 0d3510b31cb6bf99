//! What is known of each part over many runs.
//!
//! A run that ends is reduced to a [`summary`]. Its values go into each part's [`trend`], which may
//! show a [`decline`]. Then its findings, and what it has passed, change the state of the [`parts`].

mod clearing;
mod decline;
mod parts;
mod query;
mod records;
mod series;
mod subjects;
mod summary;
#[cfg(test)]
mod tests;
mod trend;

use std::time::Duration;

use fleetmark_proto::v1::{Finding, NodeStatus, Run, RunState, Symptom};

use self::records::NodeValues;
pub use self::{
    parts::{acknowledge, check, end_acknowledgements, forget, set_hook},
    query::{history, status},
    records::{Change, RunValues},
    subjects::Blamed,
    summary::{Reading, Summary},
};
use crate::storage::{History, Store, StoreError, Writer};

/// How long values are kept.
const KEPT: Duration = Duration::from_hours(2 * 365 * 24);

fn is_empty(history: &History) -> Result<bool, StoreError> {
    Ok(history.first::<RunValues>(1)?.is_empty() && history.damaged() == 0)
}

/// That of real runs, unless the other is asked for or is the only one.
fn choose(store: &Store, is_simulated: bool) -> Result<History<'_>, StoreError> {
    let is_only = is_empty(&store.history(false))? && !is_empty(&store.history(true))?;
    Ok(store.history(is_simulated || is_only))
}

/// Adds a run to the history, and gives its declines and follow-ups. `run` has the state and the
/// time with which it ends. Doing it again for the same run changes nothing.
pub fn record(
    store: &Store,
    run: &Run,
    summary: &Summary,
    findings: &[Finding],
) -> Result<RunValues, StoreError> {
    let history = store.history(run.simulated);
    store.set_in_backlog(run.id, false)?;
    if let Some(known) = history.get::<RunValues>("", run.id)? {
        return Ok(known);
    }
    // A run that was cut short has had no retests, and may have measured a part only in part.
    let is_whole = run.state() == RunState::Finished;
    let counts = |it: &&Finding| (is_whole || it.confirmed) && it.symptom() != Symptom::Declined;
    let mut found = Vec::from_iter(
        findings
            .iter()
            .filter(counts)
            .map(|it| (it.clone(), Vec::new())),
    );
    let mut values = RunValues {
        time_ms: run.ended_ms,
        ..RunValues::default()
    };
    if is_whole {
        let declines = decline::find(&history, summary)?;
        values.declines = declines.iter().map(|it| it.0.clone()).collect();
        values.series = summary.describe();
        found.extend(declines);
        record_nodes(&history, run, summary)?;
        // What they said has been measured again, or is about to be.
        history.remove_damaged::<NodeStatus>()?;
        history.remove_damaged::<records::Part>()?;
    }
    let follow_ups = parts::update(&history, run, summary, found)?;
    values.follow_ups = follow_ups.into_iter().map(Into::into).collect();
    history.put("", run.id, &values)?;
    Ok(values)
}

fn record_nodes(history: &History, run: &Run, summary: &Summary) -> Result<(), StoreError> {
    let is_old = |it: &(_, _, RunValues)| it.2.time_ms + (KEPT.as_millis() as u64) < run.ended_ms;
    let (old, kept): (Vec<_>, Vec<_>) = history.first(16)?.into_iter().partition(is_old);
    for (_, id, _) in old {
        history.remove::<RunValues>("", id..=id)?;
    }
    for (index, node) in summary.site().nodes.iter().enumerate() {
        let mut status: NodeStatus = history.get(&node.name, 0)?.unwrap_or_default();
        status.name.clone_from(&node.name);
        if summary.has_measured(index) {
            status.measured_ms = status.measured_ms.max(run.ended_ms);
            if run.patrol {
                status.patrolled_ms = run.submitted_ms;
            }
            if let Some((_, oldest, _)) = kept.first() {
                history.remove::<NodeValues>(&node.name, 0..=oldest - 1)?;
            }
            history.put(&node.name, run.id, &summary.of_node(index))?;
        }
        if summary.site().was_seen(index) {
            history.put(&node.name, 0, &status)?;
        }
    }
    Ok(())
}

/// A run that ended before the history was ready for it, as all runs of an earlier format did.
pub struct Overdue {
    id: u32,
    /// None if it is too damaged.
    read: Option<(Run, Summary, Vec<Finding>)>,
}

impl Overdue {
    /// The oldest, if there is one.
    pub fn read(store: &Store) -> Result<Option<Self>, StoreError> {
        let Some(id) = store.first_in_backlog()? else {
            return Ok(None);
        };
        let read = || {
            let layout = store.layout(id)?;
            let mut reading = Reading::new(&layout);
            store.for_each_batch(id, |batch| reading.add(&layout, batch))?;
            let findings = store.verdict(id)?.findings;
            Ok((
                store.run(id)?,
                reading.into_summary(&layout, &findings),
                findings,
            ))
        };
        let read = match read() {
            Err(StoreError::Damaged(_) | StoreError::NoSuchRun(_)) => None,
            read => Some(read?),
        };
        Ok(Some(Self { id, read }))
    }

    pub fn record(self, writer: &mut Writer) -> Result<(), StoreError> {
        writer.change_history(|store| match &self.read {
            Some((run, summary, findings)) => record(store, run, summary, findings).map(drop),
            None => store.set_in_backlog(self.id, false),
        })
    }
}

pub fn catch_up(writer: &mut Writer) -> Result<(), StoreError> {
    while let Some(overdue) = Overdue::read(writer.store())? {
        overdue.record(writer)?;
    }
    Ok(())
}
