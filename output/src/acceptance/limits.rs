//! Each limit beside its worst value.

use fleetmark_proto::v1::{Layout, Limit, LimitReach, LimitResult};
use fleetmark_results::words::{self, clean, count, counted};

use crate::table::Table;

/// `results` is empty until the run has ended, and for a run of the first release.
pub fn table(layout: &Layout, planned: &[Limit], results: &[LimitResult]) -> Table {
    let rows = || (planned.iter().enumerate()).map(|(index, limit)| (limit, results.get(index)));
    let unit = |(limit, result): (&Limit, Option<&LimitResult>)| {
        let described = (layout.benchmarks.iter()).find(|it| it.name == limit.benchmark);
        let unit = result.map(|it| &it.unit).or(described.map(|it| &it.unit));
        unit.cloned().unwrap_or_default()
    };
    let benchmark = |limit: &Limit| {
        let params = limit
            .params
            .iter()
            .map(|(name, value)| format!(" {name}={value}"));
        words::excerpt(
            &format!("{}{}", limit.benchmark, String::from_iter(params)),
            80,
        )
    };
    let reach = |limit: &Limit| match limit.reach() {
        LimitReach::Any => "",
        LimitReach::Node => "inside a node",
        LimitReach::Leaf => "under one leaf",
        LimitReach::Spine => "across leaves",
        LimitReach::Network => "between nodes",
    };
    let bounds = |limit: &Limit| match (limit.min, limit.max) {
        (Some(min), Some(max)) => format!("{min} to {max}"),
        (Some(min), None) => format!("at least {min}"),
        (None, max) => format!("at most {}", max.unwrap_or_default()),
    };
    let worst = |result: &LimitResult| {
        Some(format!(
            "{} {}",
            words::figure(result.worst?, 4),
            result.unit
        ))
    };
    let state = |result: &LimitResult| {
        let all = counted(result.cells.saturating_add(result.without_value), "cell");
        match (result.cells, result.past, result.without_value) {
            _ if result.no_such_pairs => "no such pairs".into(),
            (0, _, 0) => "not measured".into(),
            (0, ..) => format!("no value in {all}"),
            (_, 0, 0) => "met".into(),
            (cells, 0, _) => format!("met by {} of {all}", count(cells)),
            (_, past, _) => format!("missed by {} of {all}", count(past)),
        }
    };
    let mut table = Table::default();
    table.words("benchmark", rows().map(|it| benchmark(it.0)));
    table.words("reach", rows().map(|it| reach(it.0).into()));
    table.words(
        "limit",
        rows().map(|it| clean(&format!("{} {}", bounds(it.0), unit(it)))),
    );
    table.numbers(
        "worst",
        rows().map(|it| clean(&it.1.and_then(worst).unwrap_or_default())),
    );
    table.words(
        "where",
        rows().map(|it| it.1.map_or_else(String::new, |it| clean(&it.worst_at))),
    );
    table.words(
        "result",
        rows().map(|it| it.1.map_or_else(String::new, state)),
    );
    table
}
