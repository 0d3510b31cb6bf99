//! What the programs print as data, as text or as JSON.

mod checks;
pub mod heatmap;
pub mod json;
mod listings;
pub mod outcome;
mod output;
mod profile;
mod screen;
pub mod specs;
pub mod spread;
pub mod summary;
pub mod table;
#[cfg(test)]
mod tests;
mod trace;
pub mod verdict;
pub mod words;

use std::io::{BufWriter, Write};

use crate::v1::{Agent, Benchmark, CellResult, Check, Layout, Run, Verdict};
use anyhow::Result;

use self::{json::Envelope, summary::Summary};
pub use self::{
    output::{Output, say},
    profile::FleetProfile,
    screen::Screen,
    trace::{Trace, TraceArg},
};

/// How data is printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For reading.
    #[default]
    Text,
    /// One JSON document, for programs.
    Json,
}

/// What has been made of a run's results, where anything has.
#[derive(Default)]
pub struct Digest {
    pub verdict: Option<Verdict>,
    pub profile: Option<FleetProfile>,
}

/// Prints a run and its results, in memory that does not grow with their number.
pub fn run(
    out: &mut dyn Write,
    format: Format,
    screen: Screen,
    run: &Run,
    layout: &Layout,
    results: &mut dyn Iterator<Item = Result<CellResult>>,
    digest: &Digest,
) -> Result<()> {
    buffered(out, |out| match format {
        Format::Json => json::write_run(out, run, layout, results, digest),
        Format::Text => {
            let mut summary = Summary::new(screen, run, layout);
            for result in results {
                let result = result?;
                if result.retest == 0 {
                    summary.add(result);
                }
            }
            Ok(summary.write(out, digest)?)
        }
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
