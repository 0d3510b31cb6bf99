//! A run as every output format reads it.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Result, bail};
use fleetmark_proto::v1::{Benchmark, CellResult, Finding, Layout, Run, Spec, Sweep, Verdict};
use fleetmark_results::{
    Cell, Place, Site,
    baseline::{Matrices, Typicals},
    specs, words,
};

use crate::FleetProfile;

pub type Rows<'a> = Box<dyn Iterator<Item = Result<CellResult>> + 'a>;

/// Where a run's results are. They can be read more than once, and need not fit in memory.
pub trait Results {
    /// The plan's cells, and after them the retests.
    fn rows(&self) -> Rows<'_>;
}

impl Results for Vec<CellResult> {
    fn rows(&self) -> Rows<'_> {
        Box::new(self.iter().cloned().map(Ok))
    }
}

pub struct RunData<'a> {
    pub run: Run,
    pub layout: Layout,
    pub site: Arc<Site>,
    /// For each of the layout's specs.
    pub specs: Vec<Described>,
    /// Once the run has ended, if it has a coordinator.
    pub verdict: Option<Verdict>,
    pub profile: Option<FleetProfile>,
    results: Box<dyn Results + 'a>,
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

impl<'a> RunData<'a> {
    pub fn new(run: Run, layout: Layout, results: impl Results + 'a) -> Self {
        let mut seen = HashMap::new();
        let describe = |spec: &Spec| {
            let benchmark = specs::describe(&layout, &spec.benchmark);
            let params = specs::label(&benchmark, spec);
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
        Self {
            specs: layout.specs.iter().map(describe).collect(),
            site: Arc::new(Site::new(&layout)),
            run,
            layout,
            verdict: None,
            profile: None,
            results: Box::new(results),
        }
    }

    /// Keeps these benchmarks and values. The findings stay whole: a part is named once, under
    /// just one of the benchmarks that show its fault.
    pub fn narrow(mut self, benchmarks: &[String], params: &[Sweep]) -> Result<Self> {
        if benchmarks.is_empty() && params.is_empty() {
            return Ok(self);
        }
        let wanted = fleetmark_plan::narrow(&self.layout, benchmarks, params)?;
        if !wanted.contains(&true) {
            let named = fleetmark_plan::narrow(&self.layout, benchmarks, &[])?;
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
            words::state(&self.run)
        )
    }

    /// What goes before a name, so that a simulated number never passes for a real one.
    pub fn mark(&self) -> String {
        match self.run.simulated {
            true => format!("{} ", words::SIMULATED),
            false => String::new(),
        }
    }

    /// As [`words::folded`].
    pub fn folded<'p>(&self, places: impl IntoIterator<Item = &'p Place>) -> String {
        words::folded(places.into_iter().map(|&it| self.site.endpoint(it)))
    }

    pub fn has_verdict(&self) -> bool {
        self.verdict
            .as_ref()
            .is_some_and(|it| it.failure.is_empty())
    }

    pub fn findings(&self) -> &[Finding] {
        self.verdict.as_ref().map_or(&[], |it| &it.findings)
    }

    /// The layout's and the verdict's.
    pub fn notes(&self) -> Vec<String> {
        let of_verdict = self
            .verdict
            .iter()
            .flat_map(|it| it.warnings.iter().chain(&it.notes));
        let stored = self.layout.notes.iter().chain(of_verdict).cloned();
        words::kept_cells(&self.layout)
            .into_iter()
            .chain(stored)
            .collect()
    }

    /// The results of the wanted specs as they are on the wire, retests too.
    pub fn rows(&self) -> impl Iterator<Item = Result<CellResult>> {
        let is_wanted =
            |row: &CellResult| self.specs.get(row.spec as usize).is_none_or(|it| it.wanted);
        (self.results.rows()).filter(move |row| row.as_ref().map_or(true, is_wanted))
    }

    /// The plan's cells of the wanted specs.
    pub fn cells(&self) -> impl Iterator<Item = Result<Cell>> {
        let planned = self
            .rows()
            .filter(|row| !matches!(row, Ok(row) if row.retest > 0));
        planned.map(|row| self.site.cell(row?))
    }

    /// Works out the baseline, and shows `visit` each of the plan's cells on the way. Specs that
    /// are not wanted count too, as they did for the verdict.
    pub fn typicals(&self, mut visit: impl FnMut(&Cell)) -> Result<Typicals> {
        let mut matrices = Matrices::new(&self.layout, self.site.clone());
        for row in self.results.rows() {
            let cell = self.site.cell(row?)?;
            if cell.retest == 0 {
                matrices.add(&self.layout, &cell);
                visit(&cell);
            }
        }
        Ok(matrices.into_typicals(&self.layout))
    }
}
