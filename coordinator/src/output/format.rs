//! Every format of a run, behind one interface. A new one is a variant and a `write` function.

use std::io::Write;

use anyhow::Result;
use fleetmark_output::{RunData, Screen, json, summary};
use fleetmark_program::Format;

use super::{
    export::{
        Options, csv_matrix, csv_rows, google_benchmark, hostlist, junit, parts, prometheus,
        scontrol, svg,
    },
    report,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RunFormat {
    /// The whole run, as `show --format json` prints it
    Json,
    /// CSV with a row for each cell
    Csv,
    /// CSV of one pair benchmark, with a row for each sender and a column for each receiver
    CsvMatrix,
    /// A heatmap of one pair benchmark
    Svg,
    /// Google Benchmark's JSON, for its compare.py
    GoogleBenchmark,
    /// JUnit XML: the verdict, and a test for each benchmark and node
    Junit,
    /// Prometheus metrics for each node
    Prometheus,
    /// The commands that would drain the nodes at fault; they are not run
    Scontrol,
    /// CSV of the parts at fault, with their serial numbers and the evidence, for a vendor
    Parts,
    /// The faulty nodes, or with --healthy the healthy ones, as a hostlist for Slurm
    Hostlist,
    /// What `show` prints
    #[value(skip)]
    Text,
    /// What `report` writes
    #[value(skip)]
    Html,
}

impl From<Format> for RunFormat {
    fn from(format: Format) -> Self {
        match format {
            Format::Json => Self::Json,
            Format::Text => Self::Text,
        }
    }
}

impl RunFormat {
    /// With no verdict, it would read as if nothing were at fault.
    pub fn needs_verdict(self) -> bool {
        matches!(self, Self::Parts | Self::Hostlist)
    }

    pub fn write(self, out: &mut dyn Write, data: &RunData) -> Result<()> {
        self.write_with(out, data, Options::default())
    }

    pub fn write_with(self, out: &mut dyn Write, data: &RunData, options: Options) -> Result<()> {
        match self {
            Self::Text => summary::write(out, Screen::of_stdout(), data),
            Self::Json => json::write_run(out, data),
            Self::Html => report::write(out, data),
            Self::Csv => csv_rows::write(out, data),
            Self::CsvMatrix => csv_matrix::write(out, data, options),
            Self::Svg => svg::write(out, data),
            Self::GoogleBenchmark => google_benchmark::write(out, data),
            Self::Junit => junit::write(out, data),
            Self::Prometheus => prometheus::write(out, data),
            Self::Scontrol => scontrol::write(out, data),
            Self::Parts => parts::write(out, data),
            Self::Hostlist => hostlist::write(out, data, options.healthy),
        }
    }
}
