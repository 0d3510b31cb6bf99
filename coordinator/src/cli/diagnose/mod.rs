//! `coordinator diagnose`: a verdict on pair results from any tool.

pub mod table;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};
use fleetmark_output::{Screen, json};
use fleetmark_plan::written::read_text_within;
use fleetmark_program::Format;
use fleetmark_proto::v1::{
    self, Benchmark, Failure, Layout, Measurement, Node, Pattern, Plan, Scope, Spec, Status,
    Verdict,
};
use fleetmark_results::{Cell, Place, Site, stats, words};

use self::table::{Choice, Reading, Table};
use super::{exit::Exit, output::Output};
use crate::{
    analysis::diagnosis::{Diagnosis, UNNAMED_BENCHMARK},
    scheduling::{engine::Review, layout, topology, topology::Topology},
};

/// All pairs of 1,024 nodes of eight GPUs take about 200.
const MAX_FILE_MIB: u64 = 1024;
const MAX_UNIT_CHARS: usize = 24;

#[derive(Args)]
pub struct Diagnose {
    /// The file of measurements: a grid, or a table with the columns from, to and value
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// Which values are good: lower for latency, higher for bandwidth
    #[arg(long, ignore_case = true)]
    better: Better,
    /// Slurm's topology.conf or topology.yaml, which helps to tell a switch's fault from its nodes' [default: none]
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Better {
    Lower,
    Higher,
}

impl Diagnose {
    pub fn execute(self) -> anyhow::Result<Exit> {
        let topology = self.topology.as_deref().map(topology::read).transpose()?;
        let table = read_text_within(&self.file, MAX_FILE_MIB)
            .and_then(|text| table::parse(&text, &self.choice));
        let table = table.with_context(|| self.file.display().to_string())?;
        let (rows, nodes) = (table.rows.len() as u64, table.nodes.len() as u64);
        let is_complete =
            table.blank == 0 && table.rows.iter().all(|row| row.reading != Reading::Failed);
        let verdict = diagnose(table, self.better, &topology.unwrap_or_default())?;
        self.output.print(|out, format| match format {
            Format::Json => json::Envelope::open(out)?
                .field("notes", &verdict.notes)?
                .list(
                    "findings",
                    verdict.findings.iter().map(json::Finding::from).map(Ok),
                )?
                .close(),
            Format::Text => {
                writeln!(
                    out,
                    "{} on {}\n",
                    words::counted(rows, "result"),
                    words::counted(nodes, "node")
                )?;
                Ok(fleetmark_output::verdict::write(
                    out,
                    Screen::of_stdout(),
                    &verdict,
                    None,
                )?)
            }
        })?;
        Ok(match (verdict.findings.is_empty(), is_complete) {
            (false, _) => Exit::Findings,
            (true, true) => Exit::Complete,
            (true, false) => Exit::Incomplete,
        })
    }
}

pub fn diagnose(table: Table, better: Better, topology: &Topology) -> anyhow::Result<Verdict> {
    let stated = table.better.as_deref().unwrap_or_default();
    if Better::from_str(stated, true).is_ok_and(|stated| stated != better) {
        bail!("the file says that {stated} is better, and --better says the opposite");
    }
    let layout = lay_out(&table, better, topology);
    let numbers: HashMap<_, _> = layout.nodes.iter().map(|it| &it.name).zip(0..).collect();
    let renumbered = Vec::from_iter(table.nodes.iter().map(|name| numbers[name]));
    let renumber = |place: Place| Place::new(renumbered[place.node()], place.gpu());
    let mut rows = table.rows;
    rows.iter_mut()
        .for_each(|row| (row.from, row.to) = (renumber(row.from), renumber(row.to)));
    rows.sort_unstable_by_key(|row| (row.from, row.to));

    let site = Site::of_table(&layout, rows.iter().flat_map(|row| [row.from, row.to]));
    let mut diagnosis = Diagnosis::on(Arc::new(site), &layout);
    for repeats in rows.chunk_by(|a, b| (a.from, a.to) == (b.from, b.to)) {
        let cell = Cell {
            group: None,
            spec: 0,
            trip: (repeats[0].from, repeats[0].to),
            measurement: combine(repeats.iter().map(|row| row.reading)),
            shared: false,
            retest: 0,
        };
        diagnosis.add(&layout, &cell);
    }
    let Review::Verdict(mut verdict) = diagnosis.review(&layout, false) else {
        bail!("the diagnosis asked to retest a file");
    };
    if table.blank > 0 {
        verdict.notes.push(format!(
            "the diagnosis left out {} with no value",
            words::counted(table.blank, "row")
        ));
    }
    if table.simulated {
        verdict
            .notes
            .push(format!("the file's numbers are {}", words::SIMULATED));
    }
    verdict.notes.extend(layout.notes);
    Ok(verdict)
}

/// A pair that is listed several times has its median, unless it mostly failed.
fn combine(readings: impl ExactSizeIterator<Item = Reading>) -> Measurement {
    let count = readings.len();
    let mut values: Vec<f32> = readings.filter_map(Reading::value).collect();
    if 2 * values.len() < count {
        return Measurement::failed(Failure::Error, "the file says that it failed");
    }
    Measurement {
        value: stats::midpoint_median(&mut values),
        ..Measurement::missing(Status::Ok, "")
    }
}

fn lay_out(table: &Table, better: Better, topology: &Topology) -> Layout {
    let node = |name: &String| Node {
        name: name.clone(),
        ..Node::default()
    };
    let mut nodes: Vec<Node> = table.nodes.iter().map(node).collect();
    let notes = Vec::from_iter(layout::arrange(&mut nodes, topology));
    let benchmark = Benchmark {
        name: table.benchmark.clone().unwrap_or(UNNAMED_BENCHMARK.into()),
        unit: words::excerpt(table.unit.as_deref().unwrap_or_default(), MAX_UNIT_CHARS),
        better: i32::from(if better == Better::Lower {
            v1::Better::Lower
        } else {
            v1::Better::Higher
        }),
        scope: Scope::Pair.into(),
        on_gpu: table.rows.iter().any(|row| row.from.gpu().is_some()),
        ..Benchmark::default()
    };
    Layout {
        plan: Some(Plan {
            pattern: Pattern::Listed.into(),
            ..Plan::default()
        }),
        nodes,
        specs: vec![Spec {
            benchmark: benchmark.name.clone(),
            ..Spec::default()
        }],
        benchmarks: vec![benchmark],
        notes,
        ..Layout::default()
    }
}
