//! From the trends that have fallen to findings.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_plan::hostlist;
use fleetmark_proto::v1::{Finding, FindingKind, Symptom};
use fleetmark_results::{Place, Reach, stats, words};

use super::{
    records::{Trend, Trends},
    series::Series,
    summary::Summary,
    trend::{self, WINDOW},
};
use crate::storage::{History, StoreError};

/// Past this, a node's trends that were used longest ago are dropped.
const TRENDS_A_NODE: usize = 4096;
/// So many nodes, if they are a tenth of a run's, have more likely one cause than one each.
const NODES_OF_A_SHARED_CAUSE: usize = 8;

/// What fell in one series.
struct Fall<'a> {
    series: &'a Series,
    places: Vec<Place>,
    /// The costs of the past, and how far the latest are above them.
    normal: f32,
    by: f32,
}

impl<'a> Fall<'a> {
    fn new(series: &'a Series, trends: &[(Place, &Trend)]) -> Self {
        let median =
            |of: fn(&Trend) -> f32| stats::median(trends.iter().map(|it| of(it.1))).unwrap_or(0.0);
        Self {
            series,
            places: trends.iter().map(|it| it.0).collect(),
            normal: median(|it| it.mean),
            by: median(Trend::fall),
        }
    }
}

/// Adds the run's values to the trends. Each finding comes with the series that show it.
pub fn find(history: &History, summary: &Summary) -> Result<Vec<(Finding, Vec<u32>)>, StoreError> {
    let site = summary.site();
    let mut known = Vec::new();
    for node in &site.nodes {
        known.push(history.get::<Trends>(&node.name, 0)?.unwrap_or_default());
    }
    let all_trends = summary.series.iter().map(|it| it.values.len()).sum();
    let mut falls: BTreeMap<(FindingKind, Option<Place>), Vec<Fall>> = BTreeMap::new();
    for series in &summary.series {
        let values = series.untainted(..);
        let take = |(&place, value): (&Place, &f32)| {
            let (identity, all) = (
                identity(summary, series, place),
                &mut known[place.node()].all,
            );
            let found = all
                .iter()
                .position(|it| (it.series, it.identity) == (series.id, identity));
            let new = || Trend {
                series: series.id,
                identity,
                ..Trend::default()
            };
            let mut trend = found.map_or_else(new, |index| all.remove(index));
            trend.add(series.sign() * value.ln());
            (place, trend)
        };
        let (places, mut trends): (Vec<_>, Vec<_>) = values.map(take).unzip();
        trend::test(&mut trends, summary.series.len(), all_trends);
        for (part, fall) in attribute(summary, series, &places, &trends) {
            falls.entry(part).or_default().push(fall);
        }
        for (place, trend) in places.into_iter().zip(trends) {
            known[place.node()].all.push(trend);
        }
    }
    for (node, mut trends) in site
        .nodes
        .iter()
        .zip(known)
        .filter(|it| !it.1.all.is_empty())
    {
        trends
            .all
            .drain(..trends.all.len().saturating_sub(TRENDS_A_NODE));
        history.put(&node.name, 0, &trends)?;
    }
    // A node or a GPU that has declined takes its parts' values down with it.
    for (kind, place) in Vec::from_iter(falls.keys().rev().copied()) {
        let wholes = [
            (FindingKind::Node, place.map(Place::whole)),
            (FindingKind::Gpu, place),
        ];
        if let Some(whole) = wholes
            .into_iter()
            .find(|it| it.0 < kind && falls.contains_key(it))
        {
            let own = falls.remove(&(kind, place)).unwrap_or_default();
            falls.entry(whole).or_default().extend(own);
        }
    }
    Ok(Vec::from_iter(
        falls
            .into_iter()
            .map(|(part, falls)| finding(summary, part, falls)),
    ))
}

/// Stands for the hardware that a value depends on, or else for its position.
fn identity(summary: &Summary, series: &Series, place: Place) -> u32 {
    let [gpu, nic] = summary.identity(place);
    let gpu = if series.is_of_nics { "" } else { gpu };
    let nic = if series.reach == Reach::Network {
        nic
    } else {
        ""
    };
    // The ports of one device have the same GUID.
    let name = if gpu.is_empty() {
        summary.site().name(place)
    } else {
        String::new()
    };
    crc32fast::hash(format!("{gpu} {nic} {name}").as_bytes())
}

/// The fewest parts that account for one series' fallen trends. The fleet has no place.
fn attribute<'a>(
    summary: &Summary,
    series: &'a Series,
    places: &[Place],
    trends: &[Trend],
) -> Vec<((FindingKind, Option<Place>), Fall<'a>)> {
    let having = |is: fn(&Trend) -> bool| {
        Vec::from_iter(places.iter().copied().zip(trends).filter(|it| is(it.1)))
    };
    let nodes = |some: &[(Place, &Trend)]| some.chunk_by(|a, b| a.0.node() == b.0.node()).count();
    let (mut fleet, mut alone) = (having(|it| it.fell_with_fleet), having(|it| it.fell_alone));
    let (fallen, all_nodes) = (having(Trend::has_fallen), nodes(&having(|_| true)));
    if series.is_shared || nodes(&alone) >= NODES_OF_A_SHARED_CAUSE.max(all_nodes / 10) {
        (fleet, alone) = (fallen, Vec::new());
    }
    let mut falls = Vec::from_iter(
        (!fleet.is_empty()).then(|| ((FindingKind::Fabric, None), Fall::new(series, &fleet))),
    );
    for own in alone.chunk_by(|a, b| a.0.node() == b.0.node()) {
        let node = own[0].0.whole();
        if own[0].0 == node
            || own.len() >= 2 && 4 * own.len() >= 3 * summary.site().width(node.node())
        {
            falls.push(((FindingKind::Node, Some(node)), Fall::new(series, own)));
            continue;
        }
        let kind = if series.reach == Reach::Network {
            FindingKind::Nic
        } else {
            FindingKind::Gpu
        };
        falls.extend(
            own.iter()
                .map(|it| ((kind, Some(it.0)), Fall::new(series, &[*it]))),
        );
    }
    falls
}

fn finding(
    summary: &Summary,
    (kind, place): (FindingKind, Option<Place>),
    mut falls: Vec<Fall>,
) -> (Finding, Vec<u32>) {
    let site = summary.site();
    falls.sort_by(|a, b| b.by.total_cmp(&a.by));
    let nodes = BTreeSet::from_iter(falls.iter().flat_map(|it| &it.places).map(|it| it.node()));
    let nodes = Vec::from_iter(nodes.into_iter().map(|it| site.nodes[it].name.clone()));
    let subject = place.map_or_else(
        || hostlist::fold(nodes.iter().map(String::as_str)),
        |it| site.name(it),
    );
    let (who, advice) = match kind {
        FindingKind::Node => (
            format!("Node {subject}"),
            "Look for a change in its firmware, its settings or its cooling.",
        ),
        FindingKind::Gpu => (
            format!("GPU {subject}"),
            "Check its cooling, its clocks and its PCIe link with `nvidia-smi -q`.",
        ),
        FindingKind::Nic => (
            format!("The NIC at {subject}"),
            "Check its cable and its port's errors.",
        ),
        _ => (
            format!(
                "The fleet, on {},",
                words::counted(nodes.len() as u64, "node")
            ),
            "The likely cause is something that the nodes share, such as a new driver, firmware or setting.",
        ),
    };
    let Fall {
        series,
        normal,
        by,
        places,
    } = &falls[0];
    let [before, now] =
        [*normal, normal + by].map(|cost| words::figure((series.sign() * cost).exp(), 3));
    let (title, unit) = (&series.description.title, &series.description.unit);
    let ids = Vec::from_iter(BTreeSet::from_iter(falls.iter().map(|it| it.series.id)));
    let further = match ids.len() - 1 {
        0 => String::new(),
        more => format!(
            " The decline also shows in {}.",
            words::counted(more as u64, "other measurement")
        ),
    };
    let finding = Finding {
        kind: kind.into(),
        subjects: vec![subject],
        benchmark: series.description.benchmark.clone(),
        summary: words::clean(&format!(
            "{who} has declined. In {title} it measured {now} {unit} over the last {WINDOW} runs, and {before} \
             {unit} before them. That is {:.2} times worse.{further} {advice} See `coordinator history {}`.",
            by.exp(),
            site.name(places[0])
        )),
        symptom: Symptom::Declined.into(),
        confirmed: falls.iter().any(|fall| {
            fall.places
                .iter()
                .any(|it| !fall.series.with_one_partner.contains(it))
        }),
        factor: Some(by.exp()),
        nodes,
        ..Finding::default()
    };
    (finding, ids)
}

/// Makes the latest values the normal ones, wherever a node has declined in these series.
pub fn accept(history: &History, node: &str, series: &[u32]) -> Result<(), StoreError> {
    let Some(mut trends) = history.get::<Trends>(node, 0)? else {
        return Ok(());
    };
    let own = trends
        .all
        .iter_mut()
        .filter(|it| series.contains(&it.series) && it.has_fallen());
    own.for_each(Trend::start_again);
    history.put(node, 0, &trends)
}
