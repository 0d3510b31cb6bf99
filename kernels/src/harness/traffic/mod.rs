//! Timed and checked traffic between two ends, whatever carries it.

pub mod bandwidth;
pub mod latency;
pub mod pattern;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Channel;
use crate::contract::{
    Benchmark, Cell, Job, JobContext, Measurement, Miss, Outcome, Parameter, Spec, Stats, Stop,
};

pub const TIME_LIMIT: Parameter = Parameter::count("time_limit_ms", 1..=600_000, &["200"])
    .help("Stop taking samples after this long, so that a slow link does not hold up the run");

/// Untimed round trips, which may take a quarter of the time limit.
const WARM_UPS: usize = 50;

/// The parameters that these benchmarks have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub size: usize,
    pub iterations: usize,
    pub time_limit: Duration,
}

impl Settings {
    pub fn of(cell: &Cell, known: &[&'static Benchmark]) -> Result<Self, Miss> {
        let spec = Spec::of(cell, known)?;
        let iterations = spec.number("iterations")? as usize;
        let time_limit = Duration::from_millis(spec.number(TIME_LIMIT.name)?);
        // An atomic has no size.
        let size = spec.number("size").unwrap_or(0) as usize;
        Ok(Self {
            size,
            iterations,
            time_limit,
        })
    }
}

/// What a cell's "from" end has measured.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Samples {
    pub values: Vec<f64>,
    pub warnings: Vec<String>,
    /// How the data was damaged, if it was.
    pub damage: Option<String>,
}

impl Samples {
    /// Warms up, and then takes at least one sample.
    pub fn of_round_trips(
        settings: Settings,
        mut round_trip: impl FnMut() -> Result<f64, Stop>,
    ) -> Result<Self, Stop> {
        let mut sample = |count: usize, time_limit: Duration| -> Result<_, Stop> {
            let started = Instant::now();
            let mut values = vec![round_trip()?];
            while values.len() < count && started.elapsed() < time_limit {
                values.push(round_trip()?);
            }
            Ok(values)
        };
        sample(WARM_UPS, settings.time_limit / 4)?;
        let values = sample(settings.iterations, settings.time_limit)?;
        let cut_short = values.len() < settings.iterations;
        let warning = "stopped before the last iteration: raise time_limit_ms for more samples";
        Ok(Self {
            values,
            warnings: Vec::from_iter(cut_short.then(|| warning.to_owned())),
            damage: None,
        })
    }

    fn summarise(self, route: Measurement) -> Outcome {
        if let Some(damage) = self.damage {
            return Err(Miss::WrongValue(format!(
                "{damage}: check both nodes' NICs and memory, and the switches between"
            )));
        }
        let stats = Stats::of(&self.values).ok_or_else(|| {
            Miss::Error("the clock is too coarse to time this: raise size".into())
        })?;
        Ok(Measurement {
            value: stats.p50,
            stats,
            warnings: self.warnings,
            ..route
        })
    }
}

/// The two parts in a benchmark.
pub struct Parts<C> {
    pub benchmark: &'static Benchmark,
    pub measure: fn(&mut C, Settings) -> Result<Samples, Stop>,
    pub answer: fn(&mut C, Settings) -> Result<(), Stop>,
}

/// Plays this end's part in each of the job's cells.
pub fn run<C: Channel>(
    job: &Job,
    context: &mut dyn JobContext,
    link: &mut C,
    known: &[Parts<C>],
) -> Result<(), Stop> {
    for cell in &job.cells {
        context.working_on(Some(cell.id));
        let name = &cell.benchmark;
        let parts = known.iter().find(|parts| parts.benchmark.name == name);
        let parts = parts.ok_or_else(|| Miss::Skipped(format!("this agent has no {name}")));
        let ours = parts
            .clone()
            .and_then(|it| Settings::of(cell, &[it.benchmark]));
        let agreed = agree(link, ours)?.and_then(|settings| Ok((parts?, settings)));
        match (agreed, cell.from_rank == job.rank) {
            (Ok((parts, settings)), true) => {
                let samples = (parts.measure)(link, settings)?;
                context.report(cell.id, samples.summarise(link.route()));
            }
            (Ok((parts, settings)), false) => (parts.answer)(link, settings)?,
            (Err(miss), true) => context.report(cell.id, Err(miss)),
            (Err(_), false) => {}
        }
    }
    context.working_on(None);
    Ok(())
}

/// The cell's settings if both ends have the same, so that they run it or leave it out together.
pub fn agree(
    link: &mut impl Channel,
    ours: Result<Settings, Miss>,
) -> Result<Result<Settings, Miss>, Stop> {
    Ok(match (link.swap(&ours)?, ours) {
        (_, Err(miss)) => Err(miss),
        (Err(miss), _) => Err(Miss::Skipped(format!("at the other end, {miss}"))),
        (theirs, ours) if theirs == ours => ours,
        _ => Err(Miss::Skipped(
            "the two agents have different defaults: upgrade the older one".into(),
        )),
    })
}
