//! Every format of a run, behind one interface. A new one is a variant and a `write` function.

use std::io::Write;

use anyhow::Result;
use fleetmark_output::{RunData, Screen, json, summary};
use fleetmark_program::Format;

use super::{
    export::{csv_matrix, csv_rows, google_benchmark, junit, prometheus, scontrol, svg},
    report,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RunFormat {
    /// Everything, as `show --format json` prints it
    Json,
    /// A row for each cell
    Csv,
    /// One pair benchmark, from row to column
    CsvMatrix,
    /// A heatmap of one pair benchmark
    Svg,
    /// Google Benchmark's JSON, for its compare.py
    GoogleBenchmark,
    /// JUnit XML: the verdict, and a test for each benchmark and node
    Junit,
    /// Prometheus text, node by node
    Prometheus,
    /// The commands that would drain the nodes at fault; they are not run
    Scontrol,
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
    pub fn write(self, out: &mut dyn Write, data: &RunData) -> Result<()> {
        match self {
            Self::Text => summary::write(out, Screen::of_stdout(), data),
            Self::Json => json::write_run(out, data),
            Self::Html => report::write(out, data),
            Self::Csv => csv_rows::write(out, data),
            Self::CsvMatrix => csv_matrix::write(out, data),
            Self::Svg => svg::write(out, data),
            Self::GoogleBenchmark => google_benchmark::write(out, data),
            Self::Junit => junit::write(out, data),
            Self::Prometheus => prometheus::write(out, data),
            Self::Scontrol => scontrol::write(out, data),
        }
    }
}
