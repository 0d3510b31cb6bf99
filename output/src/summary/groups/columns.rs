//! Lays rows out. What they all say alike is said once, above the table.

use fleetmark_proto::v1::Benchmark;
use fleetmark_results::words;

use super::row::Row;
use crate::{RunData, heatmap, table::Table};

pub struct Columns<'a> {
    pub rows: &'a [Row],
    pub table: Table,
    /// What all rows say alike.
    pub facts: Vec<String>,
}

impl Columns<'_> {
    pub fn numbers(&mut self, title: &str, describe: impl Fn(&Row) -> String) {
        self.table.numbers(title, self.rows.iter().map(describe));
    }

    /// What every row says that says anything, if that is the same.
    fn common(&self, describe: impl Fn(&Row) -> String) -> Option<String> {
        let mut texts = self.rows.iter().map(describe).filter(|it| !it.is_empty());
        let first = texts.next()?;
        texts.all(|text| text == first).then_some(first)
    }

    pub fn fact_or_column(
        &mut self,
        title: &str,
        column: fn(&mut Table, &str, Vec<String>),
        describe: impl Fn(&Row) -> String,
    ) {
        match self.common(&describe) {
            Some(text) => self.facts.push(format!("{title}: {text}")),
            None => column(
                &mut self.table,
                &title.to_lowercase(),
                self.rows.iter().map(describe).collect(),
            ),
        }
    }

    pub fn shape(&mut self, data: &RunData) {
        self.fact_or_column("Ranks", Table::numbers, |row| {
            words::count(row.worst.0.members.len() as u64)
        });
        self.fact_or_column("Nodes", Table::numbers, |row| {
            words::count(row.worst.0.nodes().count() as u64)
        });
        let model = |row: &Row| words::excerpt(data.site.build(row.worst.0.first()).0, 40);
        if self.common(model).is_none() {
            self.table.words("model", self.rows.iter().map(model));
        }
    }

    fn has_several_groups(&self) -> bool {
        self.rows.iter().any(|row| row.ended > 1)
    }

    pub fn figures(&mut self, benchmark: &Benchmark) {
        let (unit, better) = (words::excerpt(&benchmark.unit, 24), benchmark.better());
        let figure = |value: Option<f32>| value.map_or("-".into(), |it| words::figure(it, 4));
        let has = |metric: usize| {
            let mut all = self.rows.iter().flat_map(|row| &row.figures);
            all.any(|it| it.1[metric].is_some())
        };
        let [has_time, is_collective] = [0, 1].map(has);
        if self.has_several_groups() {
            self.numbers("ok", |row| {
                let [ok, ended] = [row.figures.len() as u64, row.ended].map(words::count);
                format!("{ok}/{ended}")
            });
        }
        for (metric, title, is_there) in [
            (0, "time (us)", has_time),
            (1, "algbw (GB/s)", is_collective),
        ] {
            if is_there {
                self.numbers(title, |row| {
                    figure(row.median(better).and_then(|it| it.1[metric]))
                });
            }
        }
        let name = if is_collective { "busbw" } else { "value" };
        self.numbers(&format!("{name} ({unit})"), |row| {
            match row.median(better) {
                Some(median) => figure(Some(median.0)),
                None => heatmap::abbreviation(row.worst.2).into(),
            }
        });
        if self.has_several_groups() {
            self.numbers("min", |row| figure(row.figures.first().map(|it| it.0)));
            self.numbers("max", |row| figure(row.figures.last().map(|it| it.0)));
        }
        let check = |row: &Row| match row.wrong {
            0 if is_collective && !row.figures.is_empty() => "ok".into(),
            0 => String::new(),
            _ if row.ended == 1 => "WRONG".into(),
            wrong => format!("WRONG in {}", words::count(wrong)),
        };
        self.table.words("check", self.rows.iter().map(check));
    }

    /// Names the groups in a column or, if there is only one, in the sentence that it gives.
    pub fn members(&mut self, data: &RunData) -> String {
        let name = |row: &Row| data.site.group_name(&row.worst.0.members);
        let names = self.rows.iter().map(|row| words::excerpt(&name(row), 48));
        if self.has_several_groups() {
            self.table.words("slowest group", names);
            return "A row is its median group's, and min and max are over its groups.".into();
        }
        let Some(only) = self.common(name) else {
            self.table.words("group", names);
            return String::new();
        };
        let left_out = self.rows[0].worst.0.left_out.iter();
        match left_out.map(|it| it.members.len() as u64).sum() {
            0 => format!("Members: {only}."),
            count => format!("Members: {only}, with {} left out.", words::count(count)),
        }
    }
}
