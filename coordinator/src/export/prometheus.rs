//! Prometheus' text format, with series for each spec and node.

use std::{collections::BTreeMap, fmt::Display, io::Write};

use anyhow::{Result, ensure};
use fleetmark_proto::v1::{Coverage, Status};

use super::{Subject, subject::Cell};
use crate::view::{json, say, words};

const AGGREGATED: &str = "Prometheus has series for each node, not for each cell.";
const MAX_GROUPS: usize = 200_000;
const STATUSES: [Status; 6] = [
    Status::Ok,
    Status::Skipped,
    Status::Failed,
    Status::Timeout,
    Status::Lost,
    Status::Cancelled,
];

/// The cells of one spec that start on one node, and reach equally far.
#[derive(Default)]
struct Group {
    cells: Coverage,
    values: Vec<f32>,
}

/// By spec, node and reach.
type Groups = BTreeMap<(usize, usize, &'static str), Group>;

struct Metrics<'a> {
    out: &'a mut dyn Write,
    simulated: bool,
    name: &'static str,
}

impl Metrics<'_> {
    fn begin(&mut self, name: &'static str, help: &str) -> Result<()> {
        self.name = name;
        Ok(writeln!(
            self.out,
            "# HELP fleetmark_{name} {help}\n# TYPE fleetmark_{name} gauge"
        )?)
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) -> Result<()> {
        write!(self.out, "fleetmark_{}{{", self.name)?;
        for (name, text) in labels {
            let text = words::clean(text).replace('\\', r"\\").replace('"', "\\\"");
            write!(self.out, "{name}=\"{text}\",")?;
        }
        Ok(writeln!(
            self.out,
            "simulated=\"{}\"}} {value}",
            self.simulated
        )?)
    }
}

pub fn write(
    out: &mut dyn Write,
    subject: &Subject,
    cells: impl Iterator<Item = Result<Cell>>,
) -> Result<()> {
    let groups = gather(subject, cells)?;
    say(AGGREGATED);
    writeln!(out, "# {}\n# {AGGREGATED}", subject.heading())?;
    let mut metrics = Metrics {
        out,
        simulated: subject.run.simulated,
        name: "",
    };
    write_run(&mut metrics, subject)?;
    write_findings(&mut metrics, subject)?;
    write_groups(&mut metrics, subject, groups)
}

fn gather(subject: &Subject, cells: impl Iterator<Item = Result<Cell>>) -> Result<Groups> {
    let nodes = subject.node_numbers();
    let mut groups = Groups::new();
    for cell in cells {
        let cell = cell?;
        let Some(&node) = nodes.get(cell.from.node.as_str()) else {
            continue;
        };
        let reach = match &cell.to {
            None => "local",
            Some(to) if to.node == cell.from.node => "in-node",
            Some(_) => "network",
        };
        let group = groups.entry((cell.spec, node, reach)).or_default();
        *group.cells.of(cell.measurement.status()) += 1;
        group.values.extend(cell.measurement.value);
        ensure!(
            groups.len() <= MAX_GROUPS,
            "Prometheus may have {MAX_GROUPS} combinations of a benchmark, its parameters and a \
             node; narrow it with --bench or --param"
        );
    }
    Ok(groups)
}

fn status_word(status: Status) -> String {
    json::word(status.as_str_name(), "STATUS_")
}

fn write_run(metrics: &mut Metrics, Subject { run, .. }: &Subject) -> Result<()> {
    metrics.begin("run_info", "The run that these figures are from.")?;
    let (id, state) = (run.id.to_string(), json::Run::from(run).state);
    metrics.sample(&[("run", &id), ("state", &state), ("label", &run.label)], 1)?;
    if run.ended_ms > 0 {
        metrics.begin("run_end_timestamp_seconds", "When the run ended.")?;
        metrics.sample(&[], run.ended_ms / 1000)?;
    }
    let mut cells = run.coverage.unwrap_or_default();
    metrics.begin("run_planned_cells", "Cells that the run was to measure.")?;
    metrics.sample(&[], cells.planned)?;
    metrics.begin("run_cells", "Cells that have ended, by status.")?;
    for status in STATUSES {
        metrics.sample(&[("status", &status_word(status))], *cells.of(status))?;
    }
    Ok(())
}

/// Without a verdict there is no count, since a zero would read as healthy.
fn write_findings(metrics: &mut Metrics, subject: &Subject) -> Result<()> {
    if !subject.has_verdict() {
        return Ok(());
    }
    metrics.begin("run_findings", "Findings in the run's verdict.")?;
    metrics.sample(&[], subject.findings().len())?;
    let mut counts = BTreeMap::new();
    for finding in subject.findings().iter().map(json::Finding::from) {
        let subjects = words::excerpt(&finding.subjects.join(","), 200);
        let benchmark = finding.benchmark.unwrap_or_default();
        let labels = [
            finding.kind,
            subjects,
            benchmark,
            finding.symptom,
            finding.confirmed.to_string(),
        ];
        *counts.entry(labels).or_insert(0) += 1;
    }
    metrics.begin("findings", "Findings, by the part that they name.")?;
    for (labels, count) in counts {
        let names = ["kind", "subjects", "benchmark", "symptom", "confirmed"].into_iter();
        metrics.sample(
            &Vec::from_iter(names.zip(labels.iter().map(String::as_str))),
            count,
        )?;
    }
    Ok(())
}

fn write_groups(metrics: &mut Metrics, subject: &Subject, mut groups: Groups) -> Result<()> {
    let labels = |&(spec, node, reach): &(usize, usize, &'static str)| {
        let spec = &subject.specs[spec];
        [
            ("benchmark", spec.benchmark.name.as_str()),
            ("params", spec.params.as_str()),
            ("node", subject.layout.nodes[node].name.as_str()),
            ("reach", reach),
        ]
    };
    metrics.begin(
        "value",
        "Over the measured cells that start on a node, in the unit named.",
    )?;
    for (key, Group { values, .. }) in groups
        .iter_mut()
        .filter(|(_, group)| !group.values.is_empty())
    {
        values.sort_unstable_by(f32::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        let unit = ("unit", subject.specs[key.0].benchmark.unit.as_str());
        for (stat, value) in [
            ("min", values[0]),
            ("median", median),
            ("max", values[last]),
        ] {
            metrics.sample(&[&labels(key)[..], &[unit, ("stat", stat)]].concat(), value)?;
        }
    }
    metrics.begin("cells", "Cells that start on a node, by status.")?;
    for (key, group) in &mut groups {
        for status in STATUSES {
            let count = *group.cells.of(status);
            if count > 0 || status == Status::Ok {
                let status = status_word(status);
                metrics.sample(&[&labels(key)[..], &[("status", &status)]].concat(), count)?;
            }
        }
    }
    Ok(())
}
