//! TCP between two nodes, which needs no GPU.

mod bandwidth;
mod latency;
mod pattern;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::{bandwidth::BANDWIDTH, latency::LATENCY};
use crate::{
    benchmark::{Kind, Parameter, Scope, Setup},
    job::{Cell, Crew, Job, Stop},
    link::Link,
    measurement::{Measurement, Miss, Outcome},
    stats::Stats,
};

static SETUP: Setup = Setup {
    name: "tcp",
    scope: Scope::Pair,
    on_gpu: false,
    holds_host: false,
    holds_network: true,
    check: |_| Ok(()),
    run,
};

const TIME_LIMIT: Parameter = Parameter {
    name: "time_limit_ms",
    help: "Stop sampling after this long, so that a slow link does not hold up the run",
    kind: Kind::Count {
        min: 1,
        max: 600_000,
    },
    defaults: &["200"],
    part_of_setup: false,
};

/// The parameters that both benchmarks have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Settings {
    size: usize,
    iterations: usize,
    time_limit: Duration,
}

impl Settings {
    fn of(cell: &Cell) -> Result<Self, Miss> {
        if ![LATENCY.name, BANDWIDTH.name].contains(&&*cell.benchmark) {
            let name = &cell.benchmark;
            return Err(Miss::Skipped(format!("this agent has no {name} over TCP")));
        }
        Ok(Self {
            size: cell.number("size")? as usize,
            iterations: cell.number("iterations")? as usize,
            time_limit: Duration::from_millis(cell.number(TIME_LIMIT.name)?),
        })
    }
}

/// What a cell's "from" end has measured.
#[derive(Debug, Default)]
struct Samples {
    values: Vec<f64>,
    warnings: Vec<String>,
    /// How the data was damaged, if it was.
    damage: Option<String>,
}

fn run(job: &Job, crew: &mut dyn Crew) -> Result<(), Stop> {
    let mut link = Link::open(job, crew)?;
    crew.line_up()?;
    for cell in &job.cells {
        crew.working_on(Some(cell.id));
        let settings = agree(&mut link, cell)?;
        let latency = cell.benchmark == LATENCY.name;
        match (settings, cell.from_rank == job.rank) {
            (Ok(settings), true) => {
                let samples = if latency {
                    latency::measure(&mut link, settings)?
                } else {
                    bandwidth::measure(&mut link, settings)?
                };
                crew.report(cell.id, summarise(samples, &link));
            }
            (Ok(settings), false) if latency => latency::echo(&mut link, settings)?,
            (Ok(settings), false) => bandwidth::absorb(&mut link, settings)?,
            (Err(miss), true) => crew.report(cell.id, Err(miss)),
            (Err(_), false) => {}
        }
    }
    crew.working_on(None);
    Ok(())
}

/// The cell's settings if both ends have the same, so that they run it or leave it out together.
fn agree(link: &mut Link, cell: &Cell) -> Result<Result<Settings, Miss>, Stop> {
    let ours = Settings::of(cell);
    Ok(match (link.swap(&ours)?, ours) {
        (_, Err(miss)) => Err(miss),
        (Err(miss), _) => Err(Miss::Skipped(format!("at the other end, {miss}"))),
        (theirs, ours) if theirs == ours => ours,
        _ => Err(Miss::Skipped(
            "the two agents have different defaults: upgrade the older".into(),
        )),
    })
}

fn summarise(samples: Samples, link: &Link) -> Outcome {
    if let Some(damage) = samples.damage {
        return Err(Miss::WrongValue(format!(
            "{damage}: check both nodes' NICs and memory, and the switches between"
        )));
    }
    let stats = Stats::of(&samples.values)
        .ok_or_else(|| Miss::Error("the clock is too coarse to time this: raise size".into()))?;
    let path = if link.is_loopback() {
        "loopback"
    } else {
        "tcp"
    };
    Ok(Measurement {
        value: stats.p50,
        stats,
        path: Some(path.into()),
        warnings: samples.warnings,
        from: link.local_end(),
        to: link.remote_end(),
        ..Measurement::default()
    })
}
