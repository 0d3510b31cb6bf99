//! The cells of groups, as a table by size like that of nccl-tests. The report shows the same.

mod columns;
mod row;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    io::{self, Write},
};

use fleetmark_plan::hostlist;
use fleetmark_proto::v1::{Benchmark, ParameterRole, Scope, Spec};
use fleetmark_results::{Cell, baseline::Shape, specs, words};
use serde::Serialize;

pub use self::row::COLLECTIVE_METRICS;
use self::{columns::Columns, row::Row};
use crate::{RunData, Screen, screen::BOLD, table::Table};

/// Groups of rarer shapes than the first so many have only their largest size shown.
const FULL_SHAPES: usize = 3;
const NICS_KEPT: usize = 64;
const INDENT: usize = 2;

/// One benchmark and kind of group, in words that are already clean.
#[derive(Serialize)]
pub struct GroupTable {
    benchmark: String,
    meaning: String,
    /// All but the size.
    params: String,
    facts: Vec<String>,
    table: Table,
}

pub struct Groups<'a> {
    data: &'a RunData<'a>,
    /// By spec: the first that differs from it only in size.
    sweep_of: Vec<usize>,
    sweeps: BTreeMap<usize, Sweep<'a>>,
}

#[derive(Default)]
struct Sweep<'a> {
    /// By size and spec. Groups of different shapes have no median in common.
    shapes: BTreeMap<Shape<'a>, BTreeMap<(Option<u64>, usize), Row>>,
    nics: BTreeSet<String>,
}

/// The parameters but for the size.
fn other_params<'a>(data: &'a RunData, spec: usize) -> Vec<&'a str> {
    let benchmark = &data.specs[spec].benchmark;
    let mut names = specs::names(benchmark, &[&data.layout.specs[spec]]);
    names.retain(|&name| Some(name) != size_name(benchmark));
    names
}

fn size_name(benchmark: &Benchmark) -> Option<&str> {
    let mut parameters = benchmark.parameters.iter();
    Some(&parameters.find(|it| it.role() == ParameterRole::Size)?.name)
}

impl<'a> Groups<'a> {
    pub fn new(data: &'a RunData) -> Self {
        let mut firsts = HashMap::new();
        let sweep = |(number, spec): (usize, &'a Spec)| {
            let names = other_params(data, number).into_iter();
            let params = Vec::from_iter(names.map(|name| (name, &spec.params[name])));
            *firsts.entry((&spec.benchmark, params)).or_insert(number)
        };
        Self {
            sweep_of: data.layout.specs.iter().enumerate().map(sweep).collect(),
            sweeps: BTreeMap::new(),
            data,
        }
    }

    /// False if its benchmark is not one of groups.
    pub fn add(&mut self, cell: &Cell) -> bool {
        let (data, ended) = (self.data, &cell.measurement);
        let benchmark = &data.specs[cell.spec].benchmark;
        let is_own = benchmark.scope() == Scope::Group;
        if let Some(group) = cell.group.as_ref().filter(|_| is_own) {
            let sweep = self.sweeps.entry(self.sweep_of[cell.spec]).or_default();
            let room = NICS_KEPT - sweep.nics.len();
            (sweep.nics).extend(
                ended
                    .nics
                    .iter()
                    .take(room)
                    .map(|it| words::excerpt(it, 40)),
            );
            let size = specs::size(benchmark, &data.layout.specs[cell.spec]);
            let rows = sweep.shapes.entry(Shape::of(&data.site, group));
            let row = rows.or_default().entry((size, cell.spec));
            row.or_insert_with(|| Row::new(cell, group))
                .add(benchmark.better(), cell, group);
        }
        is_own
    }

    /// What neither has a value nor gave wrong data is left to the reasons, which come later.
    pub fn into_tables(self) -> Vec<GroupTable> {
        let table = |(spec, sweep): (usize, Sweep)| sweep.into_table(self.data, spec);
        self.sweeps.into_iter().filter_map(table).collect()
    }

    pub(super) fn write(self, out: &mut dyn Write, screen: Screen) -> io::Result<()> {
        let mark = super::simulated_mark(&self.data.run);
        for sweep in self
            .into_tables()
            .chunk_by(|a, b| a.benchmark == b.benchmark)
        {
            let name = screen.paint(BOLD, &format!("{}{mark}", sweep[0].benchmark));
            writeln!(out)?;
            screen.paragraph(out, 0, &format!("{name}: {}", sweep[0].meaning))?;
            for it in sweep {
                writeln!(out)?;
                let heading = screen.paint(BOLD, &format!("{}{mark}", it.params));
                (std::iter::once(&heading).chain(&it.facts))
                    .try_for_each(|line| screen.paragraph(out, INDENT, line))?;
                it.table.write(out, screen, INDENT)?;
            }
        }
        Ok(())
    }
}

impl Sweep<'_> {
    fn into_table(self, data: &RunData, spec: usize) -> Option<GroupTable> {
        let benchmark = &data.specs[spec].benchmark;
        let (mut rows, is_cut) = shown_rows(self.shapes);
        for row in &mut rows {
            row.figures.sort_by(|a, b| a.0.total_cmp(&b.0));
        }
        if rows.is_empty() {
            return None;
        }
        let mut columns = Columns {
            rows: &rows,
            table: Table::default(),
            facts: Vec::new(),
        };
        if let Some(name) = size_name(benchmark) {
            let size = |row: &Row| specs::value(benchmark, &data.layout.specs[row.spec], name);
            columns.numbers("size", size);
        }
        columns.shape(data);
        columns.figures(benchmark);
        columns.fact_or_column("Transport", Table::words, |row| row.paths.list());
        columns.fact_or_column("Algorithm", Table::words, |row| row.algorithms.list());
        let nics = hostlist::fold(self.nics.iter().map(String::as_str));
        (columns.facts)
            .extend((!nics.is_empty()).then(|| format!("NICs: {}", words::excerpt(&nics, 200))));
        let mut facts = vec![columns.facts.join(". ") + "."];
        facts.push(columns.members(data));
        if rows.iter().any(|row| row.shared) {
            facts.push("Shared: several agents use one GPU.".into());
        }
        if is_cut {
            facts.push(
                "Groups with a rare number of ranks have only their largest size here.".into(),
            );
        }
        facts.retain(|fact| fact.len() > 1);
        Some(GroupTable {
            benchmark: words::clean(&benchmark.name),
            meaning: super::meaning(benchmark),
            params: specs::assignments(
                benchmark,
                &data.layout.specs[spec],
                &other_params(data, spec),
            ),
            facts,
            table: columns.table,
        })
    }
}

/// The commonest shape first, and whether some rows are left out.
fn shown_rows<K>(shapes: BTreeMap<Shape, BTreeMap<K, Row>>) -> (Vec<Row>, bool) {
    let by_size = |rows: BTreeMap<K, Row>| Vec::from_iter(rows.into_values());
    let mut shapes = Vec::from_iter(shapes.into_values().rev().map(by_size));
    shapes.retain(|rows| rows.iter().any(Row::has_result));
    shapes.sort_by_key(|rows| Reverse(rows.iter().map(|row| row.ended).max()));
    let mut is_cut = false;
    for rows in shapes.iter_mut().skip(FULL_SHAPES) {
        is_cut |= rows.len() > 1;
        rows.retain(Row::has_result);
        rows.drain(..rows.len() - 1);
    }
    (shapes.into_iter().flatten().collect(), is_cut)
}
