//! One benchmark's part of a summary: its heatmap and its table.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use fleetmark_plan::hostlist::natural_cmp;
use fleetmark_proto::v1::{Benchmark, Scope, Spec};
use fleetmark_results::{
    Cell, Place, Reach,
    baseline::Typicals,
    peak::{self, Peaks},
    specs,
    spread::Spread,
    words::{self, SIMULATED, clean},
};

use super::row::{MAX_SIDE_BY_SIDE, Row};
use crate::{
    RunData, heatmap,
    heatmap::Heatmap,
    screen::{BOLD, Screen},
    table::Table,
};

const INDENT: usize = 2;
const DIGITS: usize = 4;

pub struct Section<'a> {
    screen: Screen,
    data: &'a RunData<'a>,
    benchmark: &'a Benchmark,
    specs: Vec<&'a Spec>,
    peaks: Peaks,
    /// By whether the cells are inside a node, and then by spec. NVLink and the network have no
    /// median in common.
    rows: BTreeMap<(bool, usize), Row>,
    /// The parameters that differ between specs, and those that do not.
    varying: Vec<&'a str>,
    fixed: Vec<&'a str>,
    /// For a pair benchmark.
    heatmap: Option<Heatmap<'a>>,
}

impl<'a> Section<'a> {
    /// `numbers` are the specs of one benchmark, and at least one.
    pub fn new(screen: Screen, data: &'a RunData, numbers: Vec<usize>) -> Self {
        let benchmark = &data.specs[numbers[0]].benchmark;
        let specs = Vec::from_iter(numbers.iter().map(|&spec| &data.layout.specs[spec]));
        let varies = |name: &&str| {
            let first = specs[0].params.get(*name);
            specs.iter().any(|spec| spec.params.get(*name) != first)
        };
        let names = specs::names(benchmark, &specs);
        let (varying, fixed) = names.into_iter().partition(varies);
        Self {
            screen,
            data,
            heatmap: matches!(benchmark.scope(), Scope::Pair | Scope::PairInNode)
                .then(|| Heatmap::new(screen, data, numbers)),
            rows: BTreeMap::new(),
            peaks: Peaks::new(&data.layout),
            benchmark,
            specs,
            varying,
            fixed,
        }
    }

    pub fn add(&mut self, spec: usize, cell: &Cell) {
        let row = self.rows.entry((cell.reach() == Reach::InNode, spec));
        let share = self.peaks.share(&self.data.site, cell);
        row.or_default().add(self.benchmark.better(), cell, share);
        if let Some(heatmap) = &mut self.heatmap {
            heatmap.add(spec, cell);
        }
    }

    /// Writes nothing if nothing was measured: the reasons come later.
    pub fn write(&self, out: &mut dyn Write, typicals: &Typicals) -> io::Result<()> {
        if !self.rows.values().any(Row::is_measured) {
            return Ok(());
        }
        writeln!(out)?;
        self.write_title(out)?;
        if let Some(heatmap) = &self.heatmap
            && let Some(row) = heatmap.shown_spec()
        {
            writeln!(out)?;
            if !self.varying.is_empty() {
                let shown = specs::assignments(self.benchmark, self.specs[row], &self.varying);
                let caption = format!("Heatmap of {shown}");
                self.screen.paragraph(out, INDENT, &caption)?;
            }
            heatmap.write(out, typicals)?;
        }
        writeln!(out)?;
        if self.data.run.simulated && self.heatmap.is_some() {
            writeln!(out, "{:INDENT$}{}", "", self.screen.paint(BOLD, SIMULATED))?;
        }
        self.write_tables(out)
    }

    /// The metrics go beside the values if they fit, and else into a table of their own.
    fn write_tables(&self, out: &mut dyn Write) -> io::Result<()> {
        let values = self.side_by_side().unwrap_or_else(|| self.statistics());
        let metrics = self.rows.values().flat_map(|row| row.metrics.keys());
        let metrics: BTreeSet<_> = metrics.collect();
        if self.benchmark.is_burn_in {
            values.write(out, self.screen, INDENT)?;
            return self.write_readings(out);
        }
        let with_metrics = |mut table: Table| {
            for &name in &metrics {
                let median =
                    |row: &Row| Some(words::figure(row.metrics.get(name)?.median()?, DIGITS));
                let cells = self
                    .rows
                    .values()
                    .map(|row| median(row).unwrap_or("-".into()));
                table.numbers(&words::excerpt(name, 40), cells);
            }
            table
        };
        let whole = with_metrics(values.clone());
        if metrics.is_empty() || whole.width(INDENT) <= self.screen.width {
            whole.write(out, self.screen, INDENT)?;
        } else {
            values.write(out, self.screen, INDENT)?;
            writeln!(out)?;
            with_metrics(self.parameters()).write(out, self.screen, INDENT)?;
        }
        match metrics.first() {
            Some(first) if self.rows.values().any(|row| row.values.count() > 1) => {
                let first = words::excerpt(first, 40);
                let note = format!("From {first} on, a figure is the median of its row's cells.");
                self.screen.paragraph(out, INDENT, &note)
            }
            _ => Ok(()),
        }
    }

    /// In a burn-in the hottest GPU says more than the usual one, so each metric has its range.
    fn write_readings(&self, out: &mut dyn Write) -> io::Result<()> {
        for (&(_, spec), row) in self.rows.iter().filter(|it| !it.1.metrics.is_empty()) {
            let mut table = Table::default();
            let title = specs::assignments(self.benchmark, self.specs[spec], &self.varying);
            let names = row.metrics.keys().map(|name| words::excerpt(name, 40));
            table.words(if title.is_empty() { "reading" } else { &title }, names);
            add_ranges(&mut table, row.metrics.values());
            writeln!(out)?;
            table.write(out, self.screen, INDENT)?;
        }
        Ok(())
    }

    fn write_title(&self, out: &mut dyn Write) -> io::Result<()> {
        let name = clean(&self.benchmark.name) + &super::simulated_mark(&self.data.run);
        let (name, meaning) = (self.screen.paint(BOLD, &name), self.benchmark);
        let title = format!("{name}: {}", super::meaning(meaning));
        self.screen.paragraph(out, 0, &title)?;
        let path = self.common(Row::paths).filter(|path| !path.is_empty());
        let timer = self.common(Row::timers).filter(|timer| !timer.is_empty());
        let shared = self.common(Row::shared).filter(|shared| shared == "yes");
        let facts = [
            Some(specs::assignments(meaning, self.specs[0], &self.fixed)),
            path.map(|path| format!("Path: {path}")),
            timer.map(|timer| format!("Timer: {timer}")),
            shared.map(|_| "Shared: several agents use one GPU".into()),
            self.describe_peaks(),
        ];
        let mut facts = facts.iter().flatten().filter(|fact| !fact.is_empty());
        facts.try_for_each(|fact| self.screen.paragraph(out, INDENT, fact))
    }

    fn describe_peaks(&self) -> Option<String> {
        let peaks = BTreeSet::from_iter(self.rows.values().flat_map(|row| &row.peaks));
        let peaks = Vec::from_iter(peaks.into_iter().map(ToString::to_string));
        (!peaks.is_empty()).then(|| format!("Hardware peak: {}", peaks.join(", ")))
    }

    /// Each row's median share. The column is left out if no row has one.
    fn add_shares(&self, table: &mut Table) {
        let share = |row: &Row| row.shares.median().map_or_else(String::new, peak::percent);
        let has_several = self.rows.values().any(|row| row.shares.count() > 1);
        let title = if has_several {
            "median/peak"
        } else {
            "of peak"
        };
        table.numbers(title, self.rows.values().map(share));
    }

    /// What every measured row says alike, which the title then says once.
    fn common(&self, describe: fn(&Row) -> String) -> Option<String> {
        let measured = self.rows.values().filter(|row| row.is_measured());
        let mut texts = measured.map(describe);
        let first = texts.next()?;
        texts.all(|text| text == first).then_some(first)
    }

    /// A column for each parameter that varies.
    fn parameters(&self) -> Table {
        let mut table = Table::default();
        for name in &self.varying {
            let value =
                |&(_, spec): &(_, usize)| specs::value(self.benchmark, self.specs[spec], name);
            table.words(&clean(name), self.rows.keys().map(value));
        }
        let reaches = Vec::from_iter(self.rows.keys().map(|(is_inside, _)| match is_inside {
            true => Reach::InNode.word(),
            false => Reach::Network.word(),
        }));
        if reaches.first() != reaches.last() {
            table.words("reach", reaches.into_iter().map(String::from));
        }
        table
    }

    /// The varying parameters, then the caller's columns, then what the title did not say.
    fn table(&self, fill: impl FnOnce(&mut Table)) -> Table {
        let mut table = self.parameters();
        fill(&mut table);
        if self.common(Row::timers).is_none() {
            table.words("timer", self.rows.values().map(Row::timers));
        }
        if self.common(Row::paths).is_none() {
            table.words("path", self.rows.values().map(Row::paths));
        }
        if self.common(Row::shared).as_deref() != Some("yes") {
            table.words("shared", self.rows.values().map(Row::shared));
        }
        table
    }

    fn statistics(&self) -> Table {
        self.table(|table| {
            let ok = |row: &Row| {
                let [ok, ended] = [row.values.count(), row.ended].map(words::count);
                format!("{ok}/{ended}")
            };
            table.numbers("ok", self.rows.values().map(ok));
            add_ranges(table, self.rows.values().map(|row| &row.values));
            self.add_shares(table);
            let title = if self.heatmap.is_some() {
                "worst pair"
            } else {
                "worst"
            };
            table.words(title, self.rows.values().map(|row| self.worst(row)));
        })
    }

    /// One pair, or a few endpoints with their values.
    fn worst(&self, row: &Row) -> String {
        let mut worst =
            (row.worst.iter()).map(|&(value, trip)| (self.data.site.trip_name(trip), value));
        if self.heatmap.is_some() {
            return worst.next().unwrap_or_default().0;
        }
        let entry = |(name, value)| format!("{name}={}", words::figure(value, 3));
        worst.map(entry).collect::<Vec<_>>().join(" ")
    }

    /// A column for each endpoint of a local benchmark, if they fit.
    fn side_by_side(&self) -> Option<Table> {
        let locals = self.rows.values().flat_map(|row| &row.locals);
        let mut endpoints: Vec<_> = locals.map(|local| local.0).collect();
        let name = |place: &Place| &self.data.layout.nodes[place.node()].name;
        endpoints.sort_by(|a, b| natural_cmp(name(a), name(b)).then(a.cmp(b)));
        endpoints.dedup();
        let is_whole = |row: &Row| row.locals.len() as u64 == row.ended;
        let are_few = endpoints.len() <= MAX_SIDE_BY_SIDE && self.rows.values().all(is_whole);
        if self.heatmap.is_some() || !are_few {
            return None;
        }
        let table = self.table(|table| {
            for endpoint in endpoints {
                let cells = self.rows.values().map(|row| local_value(row, endpoint));
                table.numbers(&clean(&self.data.site.name(endpoint)), cells);
            }
            self.add_shares(table);
        });
        (table.width(INDENT) <= self.screen.width).then_some(table)
    }
}

fn add_ranges<'s>(table: &mut Table, rows: impl Iterator<Item = &'s Spread> + Clone) {
    let statistics = [Spread::min, Spread::median, Spread::max];
    for (title, statistic) in ["min", "median", "max"].into_iter().zip(statistics) {
        let figure = |value: Option<f32>| value.map_or("-".into(), |it| words::figure(it, DIGITS));
        table.numbers(title, rows.clone().map(statistic).map(figure));
    }
}

fn local_value(row: &Row, endpoint: Place) -> String {
    match row.locals.iter().find(|local| local.0 == endpoint) {
        Some((_, _, Some(value))) => words::figure(*value, DIGITS),
        Some((_, status, None)) => heatmap::abbreviation(*status).into(),
        None => "-".into(),
    }
}
