//! The run that is exported, and the part of it that is wanted.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use fleetmark_proto::v1::{
    Benchmark, CellResult, Endpoint, Finding, FindingKind, Layout, Measurement, Run, Scope, Spec,
    Sweep,
};

use super::{Results, Rows};
use crate::{
    plan,
    view::{Digest, outcome, say, specs, summary, words},
};

pub struct Subject {
    pub run: Run,
    pub layout: Layout,
    pub digest: Digest,
    /// For each of the layout's specs.
    pub specs: Vec<Described>,
}

pub struct Described {
    pub benchmark: Benchmark,
    /// Such as "op=add size=4KiB". No two specs of a benchmark have the same.
    pub params: String,
    pub wanted: bool,
}

impl Described {
    pub fn name(&self) -> String {
        words::clean(&format!("{} {}", self.benchmark.name, self.params))
    }
}

/// A planned cell of a wanted spec, settled.
pub struct Cell {
    pub spec: usize,
    pub from: Endpoint,
    pub to: Option<Endpoint>,
    pub measurement: Measurement,
    pub shared: bool,
}

impl Subject {
    pub fn new(run: Run, layout: Layout, digest: Digest) -> Self {
        let mut seen = HashMap::new();
        let describe = |spec: &Spec| {
            let benchmark = specs::describe(&layout, &spec.benchmark);
            let params = specs::assignments(&benchmark, spec, &specs::names(&benchmark, &[spec]));
            // Long texts are cut, and may then look alike.
            let alike = seen.entry((spec.benchmark.clone(), params.clone()));
            let params = match *alike.and_modify(|count| *count += 1).or_insert(1) {
                1 => params,
                count => format!("{params} #{count}"),
            };
            Described {
                benchmark,
                params,
                wanted: true,
            }
        };
        let specs = layout.specs.iter().map(describe).collect();
        Self {
            run,
            layout,
            digest,
            specs,
        }
    }

    /// Keeps these benchmarks and values. The findings stay whole: a part is named once, under
    /// just one of the benchmarks that show its fault.
    pub fn narrow(mut self, benchmarks: &[String], params: &[Sweep]) -> Result<Self> {
        if benchmarks.is_empty() && params.is_empty() {
            return Ok(self);
        }
        let wanted = plan::narrow(&self.layout, benchmarks, params)?;
        if !wanted.contains(&true) {
            let named = plan::narrow(&self.layout, benchmarks, &[])?;
            let specs = self.specs.iter().zip(named).filter(|(_, named)| *named);
            let names: Vec<_> = specs.map(|(spec, _)| spec.name()).collect();
            let choices = words::excerpt(&names.join(", "), 600);
            bail!(
                "nothing in run {} has those parameters; it has {choices}",
                self.run.id
            );
        }
        for (spec, wanted) in self.specs.iter_mut().zip(wanted) {
            spec.wanted = wanted;
        }
        let note = "Narrowed by --bench or --param. Coverage and findings are the whole run's.";
        self.layout.notes.push(note.into());
        Ok(self)
    }

    /// Such as "Run 7 (SIMULATED) finished: 6 of 6 cells measured".
    pub fn heading(&self) -> String {
        let coverage = words::coverage(&self.run.coverage.unwrap_or_default());
        format!(
            "Run {} {}: {coverage}",
            self.run.id,
            summary::state(&self.run)
        )
    }

    /// What goes before a name, so that a simulated number never passes for a real one.
    pub fn mark(&self) -> String {
        match self.run.simulated {
            true => format!("{} ", words::SIMULATED),
            false => String::new(),
        }
    }

    pub fn has_verdict(&self) -> bool {
        self.digest
            .verdict
            .as_ref()
            .is_some_and(|verdict| verdict.failure.is_empty())
    }

    pub fn findings(&self) -> &[Finding] {
        self.digest
            .verdict
            .as_ref()
            .map_or(&[], |verdict| &verdict.findings)
    }

    /// Where each node is in the layout.
    pub fn node_numbers(&self) -> HashMap<&str, usize> {
        let names = self.layout.nodes.iter().map(|node| node.name.as_str());
        names.zip(0..).collect()
    }

    pub fn with_retests<'a>(&'a self, results: &'a mut dyn Results) -> Rows<'a> {
        let is_wanted = |row: &CellResult| {
            self.specs
                .get(row.spec as usize)
                .is_none_or(|spec| spec.wanted)
        };
        Box::new(
            results
                .of_run(self.run.id)
                .filter(move |row| row.as_ref().map_or(true, is_wanted)),
        )
    }

    pub fn planned<'a>(&'a self, results: &'a mut dyn Results) -> Rows<'a> {
        let is_planned =
            |row: &CellResult| row.retest == 0 && (row.spec as usize) < self.specs.len();
        Box::new(
            self.with_retests(results)
                .filter(move |row| row.as_ref().map_or(true, is_planned)),
        )
    }

    pub fn cells<'a>(&'a self, results: &'a mut dyn Results) -> impl Iterator<Item = Result<Cell>> {
        self.planned(results).map(|row| {
            row.map(|row| Cell {
                spec: row.spec as usize,
                from: row.from.unwrap_or_default(),
                to: row.to,
                measurement: outcome::settle(row.measurement),
                shared: row.shared,
            })
        })
    }

    /// For a form that holds one matrix: the most telling wanted spec that has a value.
    pub fn telling_pair_spec(&self, results: &mut dyn Results) -> Result<usize> {
        let is_pair = |spec: &Described| spec.wanted && spec.benchmark.scope() != Scope::Local;
        let mut choices: Vec<_> = (0..self.specs.len())
            .filter(|&spec| is_pair(&self.specs[spec]))
            .collect();
        ensure!(
            !choices.is_empty(),
            "a matrix needs a benchmark between pairs, and none is selected from run {}; \
             --format csv takes any benchmark",
            self.run.id
        );
        choices.sort_by_cached_key(|&spec| {
            let benchmark = &self.specs[spec].benchmark;
            let place = self
                .layout
                .benchmarks
                .iter()
                .position(|b| b.name == benchmark.name);
            let obscurity = specs::obscurity(benchmark, &self.layout.specs[spec]);
            (
                benchmark.scope() != Scope::Pair,
                !benchmark.on_gpu,
                place,
                obscurity,
            )
        });
        if let [only] = choices[..] {
            return Ok(only);
        }
        let mut measured = vec![false; self.specs.len()];
        for cell in self.cells(results) {
            let cell = cell?;
            measured[cell.spec] |= cell.to.is_some() && cell.measurement.value.is_some();
            if measured[choices[0]] {
                break;
            }
        }
        let chosen = *choices
            .iter()
            .find(|&&spec| measured[spec])
            .unwrap_or(&choices[0]);
        let mut names: Vec<_> = choices
            .iter()
            .map(|&spec| &*self.specs[spec].benchmark.name)
            .collect();
        names.dedup();
        say(&format!(
            "Of {} matrices, this is {}. Choose another with --param, or --bench {}.",
            choices.len(),
            self.specs[chosen].name(),
            names.join("|")
        ));
        Ok(chosen)
    }
}

/// The nodes that hold the faulty part. A link or a switch is in none, and `undecided` names none.
pub fn owners(finding: &Finding) -> impl Iterator<Item = &str> {
    let is_in_node = matches!(
        finding.kind(),
        FindingKind::Node | FindingKind::Gpu | FindingKind::Nic
    );
    let subjects = finding.subjects.iter().filter(move |_| is_in_node);
    subjects.map(|subject| {
        subject
            .split_once(':')
            .map_or(subject.as_str(), |(node, _)| node)
    })
}
