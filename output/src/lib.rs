//! What the programs print as data, as text or as JSON.
#![doc(hidden)]

pub mod acceptance;
mod checks;
pub mod follow_up;
pub mod heatmap;
pub mod json;
mod listings;
mod profile;
mod run;
mod screen;
pub mod standing;
pub mod summary;
pub mod table;
#[cfg(test)]
mod tests;
mod trace;
pub mod verdict;

use std::io::{BufWriter, Write};

use anyhow::Result;
use fleetmark_program::Format;
use fleetmark_proto::v1::{Agent, Benchmark, Check, Run};

use self::json::Envelope;
pub use self::{
    profile::FleetProfile,
    run::{Results, Rows, RunData},
    screen::Screen,
    trace::{Trace, TraceArg},
};

/// Prints a run and its results.
pub fn run(out: &mut dyn Write, format: Format, screen: Screen, data: &RunData) -> Result<()> {
    buffered(out, |out| match format {
        Format::Json => json::write_run(out, data),
        Format::Text => summary::write(out, screen, data),
    })
}

/// Prints a run's state and coverage, without its results.
pub fn run_status(out: &mut dyn Write, format: Format, run: &Run) -> Result<()> {
    buffered(out, |out| match format {
        Format::Json => Envelope::open(out)?
            .field("run", &json::Run::from(run))?
            .close(),
        Format::Text => Ok(summary::write_heading(out, Screen::PLAIN, run)?),
    })
}

/// Prints the agents, what any of them cannot run, and what they lack.
pub fn agents(out: &mut dyn Write, format: Format, agents: &[Agent]) -> Result<()> {
    buffered(out, |out| match format {
        Format::Json => {
            let problems = checks::problems(agents).into_iter();
            Envelope::open(out)?
                .list("agents", agents.iter().map(json::Agent::from).map(Ok))?
                .list("problems", problems.map(json::Problem::from).map(Ok))?
                .close()
        }
        Format::Text => Ok(listings::agents(out, agents)?),
    })
}

/// Prints one node's checks.
pub fn checks(out: &mut dyn Write, format: Format, screen: Screen, checks: &[Check]) -> Result<()> {
    buffered(out, |out| match format {
        Format::Json => json::write_list::<_, json::Check>(out, "checks", checks),
        Format::Text => Ok(checks::write_node(out, screen, checks)?),
    })
}

/// Prints the benchmarks with their parameters.
pub fn benchmarks(out: &mut dyn Write, format: Format, benchmarks: &[Benchmark]) -> Result<()> {
    buffered(out, |out| match format {
        Format::Json => json::write_list::<_, json::Benchmark>(out, "benchmarks", benchmarks),
        Format::Text => Ok(listings::benchmarks(out, benchmarks)?),
    })
}

/// Prints a line for each run.
pub fn runs(out: &mut dyn Write, format: Format, runs: &[Run]) -> Result<()> {
    buffered(out, |out| match format {
        Format::Json => json::write_list::<_, json::Run>(out, "runs", runs),
        Format::Text => Ok(listings::runs(out, runs)?),
    })
}

pub fn buffered(
    out: &mut dyn Write,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, out);
    write(&mut out)?;
    Ok(out.flush()?)
}
