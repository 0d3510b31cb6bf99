//! A run in the forms that other programs read.

mod google_benchmark;
mod junit;
mod matrix;
mod prometheus;
mod scontrol;
mod subject;
mod svg;
mod table;
#[cfg(test)]
mod tests;

use std::io::Write;

use anyhow::Result;
use fleetmark_proto::v1::CellResult;

pub use self::subject::Subject;
use crate::view::{self, Format, Screen, words};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Form {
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
}

pub type Rows<'a> = Box<dyn Iterator<Item = Result<CellResult>> + 'a>;

/// Stored results, which can be read more than once.
pub trait Results {
    fn of_run(&mut self, run: u32) -> Rows<'_>;
}

pub fn write(
    out: &mut dyn Write,
    form: Form,
    subject: &Subject,
    results: &mut dyn Results,
) -> Result<()> {
    match form {
        Form::Json => {
            let Subject {
                run,
                layout,
                digest,
                ..
            } = subject;
            let rows = &mut subject.with_retests(results);
            view::run(out, Format::Json, Screen::PLAIN, run, layout, rows, digest)
        }
        Form::Csv => table::write(out, subject, subject.cells(results)),
        Form::CsvMatrix => matrix::write(out, subject, results),
        Form::Svg => svg::write(out, subject, results),
        Form::GoogleBenchmark => google_benchmark::write(out, subject, subject.cells(results)),
        Form::Junit => junit::write(out, subject, subject.cells(results)),
        Form::Prometheus => prometheus::write(out, subject, subject.cells(results)),
        Form::Scontrol => scontrol::write(out, subject),
    }
}

/// Text for an XML element or attribute. XML cannot hold some characters even when escaped.
fn xml(text: &str) -> String {
    let text = words::clean(text).replace(['\u{fffe}', '\u{ffff}'], " ");
    quick_xml::escape::escape(text).into_owned()
}

/// Text that a spreadsheet will not take for a formula.
fn inert(text: &str) -> String {
    let text = words::clean(text);
    match text.starts_with(['=', '+', '-', '@']) {
        true => format!("'{text}"),
        false => text,
    }
}
