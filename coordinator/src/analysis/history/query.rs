//! Answers from the history. What they cost does not grow with its length.

use std::{cmp::Reverse, collections::BTreeMap};

use fleetmark_plan::{hostlist, spelling::quoted};
use fleetmark_proto::v1::{
    Better, FleetStatus, HistoryRequest, InventoryChange, NodeStatus, PartHistory, Point, Series,
};
use fleetmark_results::parts::split_subject;

use super::{
    choose, is_empty,
    parts::gravity,
    records::{NodeValues, Part, RunValues},
};
use crate::storage::{Store, StoreError};

const DEFAULT_RUNS: u32 = 30;
const MAX_RUNS: u32 = 10_000;

pub fn status(store: &Store, is_simulated: bool, now_ms: u64) -> Result<FleetStatus, StoreError> {
    let history = choose(store, is_simulated)?;
    let mut parts = Vec::new();
    for (.., mut part) in history.all::<Part>()? {
        part.settle(now_ms);
        parts.extend(part.is_listed(now_ms).then_some(part.status));
    }
    parts.sort_by_key(|it| {
        (
            it.state,
            Reverse(it.finding.as_ref().map(gravity)),
            it.since_ms,
        )
    });
    let mut nodes = Vec::from_iter(history.all::<NodeStatus>()?.into_iter().map(|it| it.2));
    nodes.sort_by(|a, b| hostlist::natural_cmp(&a.name, &b.name));
    let notes = [
        (
            store.is_history_behind()?,
            "earlier runs are still being added to the history",
        ),
        (
            !history.is_simulated && !is_empty(&store.history(true))?,
            "simulated runs have a separate history, which you can see with --simulated",
        ),
    ];
    let notes = notes
        .iter()
        .filter(|it| it.0)
        .map(|it| it.1.to_owned())
        .collect();
    Ok(FleetStatus {
        simulated: history.is_simulated,
        parts,
        nodes,
        notes,
        damaged: history.damaged(),
    })
}

pub fn history(store: &Store, request: &HistoryRequest) -> Result<PartHistory, StoreError> {
    let (history, (node, name)) = (
        choose(store, request.simulated)?,
        split_subject(&request.part),
    );
    let count = if request.runs == 0 {
        DEFAULT_RUNS
    } else {
        request.runs.min(MAX_RUNS)
    };
    let (mut series, mut changes) = (Vec::<(u32, Series)>::new(), Vec::new());
    let mut inventory = BTreeMap::new();
    for (run, values) in history.latest::<NodeValues>(node, count)?.into_iter().rev() {
        let Some(RunValues {
            time_ms,
            series: described,
            ..
        }) = history.get("", run)?
        else {
            continue;
        };
        let parts = Vec::from_iter(values.parts.into_iter().filter(|it| {
            name.is_empty() || it.name == name || name.strip_prefix('/') == Some(&it.port)
        }));
        let serials = parts.iter().flat_map(|it| {
            [("GPU", &it.gpu_uuid), ("NIC", &it.nic_guid)]
                .map(|(kind, id)| (format!("{kind} {node}{}", it.name), id.clone()))
        });
        for (component, after) in values
            .versions
            .into_iter()
            .chain(serials)
            .filter(|it| !it.1.is_empty())
        {
            if let Some(before) = inventory
                .insert(component.clone(), after.clone())
                .filter(|it| *it != after)
            {
                changes.push(InventoryChange {
                    run,
                    time_ms,
                    component,
                    before,
                    after,
                });
            }
        }
        for (&number, &value) in parts.iter().flat_map(|it| it.series.iter().zip(&it.values)) {
            let Some(described) = described.get(number as usize) else {
                continue;
            };
            let index = series
                .iter()
                .position(|it| it.0 == described.id)
                .unwrap_or_else(|| {
                    series.push((described.id, described.description.clone()));
                    series.len() - 1
                });
            add(
                &mut series[index].1,
                Point {
                    run,
                    time_ms,
                    value,
                    fleet: described.median,
                },
            );
        }
    }
    if history.damaged() > 0 && series.is_empty() {
        return Err(StoreError::Damaged(format!(
            "the history of {} cannot be read",
            quoted(node)
        )));
    } else if series.is_empty() {
        return Err(StoreError::NoSuchPart(format!(
            "no run has a value for {}: name a node, a GPU or a NIC, as in n07, n07:3 or n07/mlx5_0:1",
            quoted(&request.part)
        )));
    }
    Ok(PartHistory {
        part: request.part.clone(),
        simulated: history.is_simulated,
        series: series.into_iter().map(|it| it.1).collect(),
        changes,
        damaged: history.damaged(),
    })
}

/// Of several values of one run, the worst counts.
fn add(series: &mut Series, point: Point) {
    let worse = if series.better() == Better::Higher {
        f32::min
    } else {
        f32::max
    };
    match series.points.last_mut() {
        Some(last) if last.run == point.run => last.value = worse(last.value, point.value),
        _ => series.points.push(point),
    }
}
