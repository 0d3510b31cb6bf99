//! What changed between two runs, beyond what noise explains.

mod evidence;
mod file;
mod noise;
mod outcome;
mod pairing;
mod parts;
mod series;
#[cfg(test)]
mod tests;
mod text;

use anyhow::Result;
use fleetmark_proto::v1::{CellResult, Layout, Run};

pub use self::{
    file::read as read_file,
    pairing::{Pairing, Side},
};
use self::{
    outcome::{Comparison, Origin},
    pairing::{Reading, Row},
};
use crate::view::{json, outcome::settle, specs};

/// Reads a stored run, as `read_file` reads an exported one.
pub fn read_run(
    pairing: &mut Pairing,
    side: Side,
    run: &Run,
    layout: &Layout,
    results: impl Iterator<Item = Result<CellResult>>,
) -> Result<()> {
    let mut numbers = Vec::new();
    for spec in &layout.specs {
        let benchmark = specs::describe(layout, &spec.benchmark);
        numbers.push(pairing.spec(&json::Spec::new(&benchmark, spec), &benchmark.unit)?);
    }
    pairing.describe(layout.benchmarks.iter().map(json::Benchmark::from));
    for result in results {
        let result = result?;
        let Some(&spec) = numbers.get(result.spec as usize) else {
            continue;
        };
        let measurement = settle(result.measurement);
        let row = Row {
            spec,
            reading: Reading::new(measurement.status(), measurement.value),
            from: result.from.unwrap_or_default(),
            to: result.to,
            stats: measurement.stats.map(json::Stats::from),
            is_retest: result.retest > 0,
        };
        pairing.add(side, row)?;
    }
    let json::Run {
        id,
        state,
        simulated,
        label,
        ..
    } = run.into();
    pairing.finish(
        side,
        Origin {
            id,
            state,
            simulated,
            label,
            file: None,
        },
    );
    Ok(())
}

/// `tolerance` is in percent.
pub fn judge(pairing: Pairing, tolerance: f32) -> Comparison {
    let cells = pairing.counts();
    let rules = series::Rules::new(&pairing, tolerance);
    let evidence = evidence::gather(&pairing, rules);
    let strays = parts::Strays::among(&evidence);
    let benchmarks = evidence
        .into_iter()
        .map(|evidence| parts::judge(&pairing, evidence, strays));
    let benchmarks = benchmarks.collect();
    let [a, b] = pairing.origins;
    Comparison {
        a,
        b,
        tolerance,
        cells,
        benchmarks,
    }
}
