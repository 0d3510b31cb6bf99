//! Google Benchmark's JSON. Its tools compare only times, so a rate is written as one.

use std::io::Write;

use anyhow::Result;
use fleetmark_output::{RunData, json};
use fleetmark_proto::v1::{Better, Quantity};
use fleetmark_results::Cell;
use serde::Serialize;
use serde_json::json;

#[derive(Serialize)]
struct Row<'a> {
    name: String,
    run_name: String,
    run_type: &'static str,
    repetitions: u32,
    repetition_index: u32,
    threads: u32,
    iterations: u32,
    real_time: f32,
    cpu_time: f32,
    time_unit: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes_per_second: Option<f32>,
    /// The value as it was measured, and its unit.
    value: f32,
    label: &'a str,
}

pub fn write(out: &mut dyn Write, data: &RunData) -> Result<()> {
    let run = json::Run::from(&data.run);
    let context = json!({
        "date": run.started.unwrap_or_default(),
        "executable": "fleetmark",
        "json_schema_version": 1,
        "fleetmark_run": data.heading(),
    });
    let names = data.specs.iter().map(|spec| data.mark() + &spec.name());
    let names: Vec<_> = names
        .map(|name| name.replace(' ', "/").replace('=', ":"))
        .collect();
    let rows = data
        .cells()
        .filter_map(|cell| cell.map(|cell| row(data, &names, &cell)).transpose());
    json::Envelope::open(out)?
        .field("context", &context)?
        .list("benchmarks", rows)?
        .close()
}

/// None without a value: a null time crashes compare.py, and a zero reads as an improvement.
fn row<'a>(data: &'a RunData, names: &[String], cell: &Cell) -> Option<Row<'a>> {
    let value = cell.measurement.value?;
    let benchmark = &data.specs[cell.spec].benchmark;
    let time = match benchmark.better() {
        Better::Higher => 1e6 / value,
        Better::Lower | Better::Unspecified => value,
    };
    // The tools match rows by name, so a group's tells exactly who took part.
    let ends = match &cell.group {
        Some(group) => data.folded(&group.members).replace(' ', "+"),
        None => data.site.trip_name(cell.trip).replace(' ', ""),
    };
    let name = format!("{}/{ends}", names[cell.spec]);
    (time.is_finite() && time > 0.0).then(|| Row {
        run_name: name.clone(),
        name,
        run_type: "iteration",
        repetitions: 1,
        repetition_index: 0,
        threads: 1,
        iterations: cell.measurement.stats.map_or(1, |stats| stats.count),
        real_time: time,
        cpu_time: time,
        time_unit: "us",
        bytes_per_second: (benchmark.quantity() == Quantity::Bandwidth).then_some(value * 1e9),
        value,
        label: &benchmark.unit,
    })
}
