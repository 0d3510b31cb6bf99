//! `coordinator diagnose`: a verdict on pair results from any tool.

pub mod table;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
};

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};
use fleetmark_proto::v1::{
    self, Benchmark, Failure, Gpu, Inventory, Layout, Measurement, Node, Pattern, Plan, Scope,
    Spec, Stage, Status, Verdict,
};

use self::table::{Reading, Table};
use super::{exit::Exit, output::Output};
use crate::{
    diagnosis::Diagnosis,
    engine::Review,
    layout,
    plan::written::read_text_within,
    schedule::Place,
    store::{Batch, Cell},
    topology::{self, Topology},
    view::{self, Format, Screen, json, words},
};

/// All pairs of 1,024 nodes of eight GPUs take about 200.
const MAX_FILE_MIB: u64 = 1024;
const BENCHMARK: &str = "value";

#[derive(Args)]
pub struct Diagnose {
    /// A table with the columns from, to and value
    #[arg(value_name = "FILE.csv")]
    file: PathBuf,
    /// Which values are good: lower for latency, higher for bandwidth
    #[arg(long, ignore_case = true)]
    better: Better,
    /// Slurm's topology.conf, to tell switches from nodes
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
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
        let table = read_text_within(&self.file, MAX_FILE_MIB).and_then(|text| table::parse(&text));
        let table = table.with_context(|| self.file.display().to_string())?;
        let (rows, nodes) = (table.rows.len() as u64, table.nodes.len() as u64);
        let is_complete =
            table.blank == 0 && table.rows.iter().all(|row| row.reading != Reading::Failed);
        let verdict = judge(table, self.better, &topology.unwrap_or_default())?;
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
                Ok(view::verdict::write(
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

pub fn judge(table: Table, better: Better, topology: &Topology) -> anyhow::Result<Verdict> {
    let stated = table.better.as_deref().unwrap_or_default();
    if Better::from_str(stated, true).is_ok_and(|stated| stated != better) {
        bail!("the file's `better` column says {stated}, and --better says the opposite");
    }
    let layout = lay_out(&table, better, topology);
    let index: HashMap<&str, usize> = layout
        .nodes
        .iter()
        .map(|node| node.name.as_str())
        .zip(0..)
        .collect();
    let renumbered: Vec<usize> = table
        .nodes
        .iter()
        .map(|name| index[name.as_str()])
        .collect();
    let renumber = |place: Place| Place::new(renumbered[place.node()], place.gpu());
    let mut rows = table.rows;
    rows.iter_mut()
        .for_each(|row| (row.from, row.to) = (renumber(row.from), renumber(row.to)));
    rows.sort_unstable_by_key(|row| (row.from, row.to));

    let mut diagnosis = Diagnosis::new(&layout);
    for repeats in rows.chunk_by(|a, b| (a.from, a.to) == (b.from, b.to)) {
        let (from, to) = (repeats[0].from, repeats[0].to);
        let measurement = settle(repeats.iter().map(|row| row.reading));
        let batch = Batch {
            stage: 0,
            retest: 0,
            places: (from.min(to), from.max(to)),
            shared: false,
            excused: false,
            cells: vec![Cell {
                spec: 0,
                reversed: from > to,
                measurement,
            }],
        };
        diagnosis.add(&layout, &batch);
    }
    let Review::Verdict(mut verdict) = diagnosis.review(&layout, false) else {
        bail!("the diagnosis asked to retest a file");
    };
    if table.blank > 0 {
        verdict.notes.push(format!(
            "left out {} with no value",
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
fn settle(readings: impl ExactSizeIterator<Item = Reading>) -> Measurement {
    let count = readings.len();
    let mut values: Vec<f32> = readings.filter_map(Reading::value).collect();
    if 2 * values.len() < count {
        return Measurement::failed(Failure::Error, "the file says that it failed");
    }
    values.sort_unstable_by(f32::total_cmp);
    let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
    Measurement {
        value: Some(median),
        ..Measurement::missing(Status::Ok, "")
    }
}

fn lay_out(table: &Table, better: Better, topology: &Topology) -> Layout {
    let mut gpus: BTreeMap<usize, usize> = BTreeMap::new();
    for place in table.rows.iter().flat_map(|row| [row.from, row.to]) {
        let count = gpus.entry(place.node()).or_default();
        *count = (*count).max(place.gpu().map_or(0, |gpu| gpu + 1));
    }
    // A file need not have every GPU of every node, so none is taken for missing.
    let gpus = gpus.into_values().max().unwrap_or(0);
    let gpu = |index| Gpu {
        pci_address: format!("{index:03}"),
        ..Gpu::default()
    };
    let node = |name: &String| Node {
        name: name.clone(),
        inventory: (gpus > 0).then(|| Inventory {
            gpus: (0..gpus).map(gpu).collect(),
            ..Inventory::default()
        }),
        ..Node::default()
    };
    let mut nodes: Vec<Node> = table.nodes.iter().map(node).collect();
    let notes = Vec::from_iter(layout::arrange(&mut nodes, topology));
    let benchmark = Benchmark {
        name: table.benchmark.clone().unwrap_or(BENCHMARK.into()),
        better: i32::from(if better == Better::Lower {
            v1::Better::Lower
        } else {
            v1::Better::Higher
        }),
        scope: Scope::Pair.into(),
        on_gpu: gpus > 0,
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
        stages: vec![Stage {
            specs: vec![0],
            scope: benchmark.scope,
            on_gpu: benchmark.on_gpu,
            ..Stage::default()
        }],
        benchmarks: vec![benchmark],
        notes,
    }
}
