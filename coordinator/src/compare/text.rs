//! A comparison, for reading.

use std::io::Write;

use anyhow::Result;

use super::{
    outcome::{Change, Comparison, Counts, FleetWide, Judged, Kind, Origin, Part},
    pairing::Reach,
};
use crate::view::{
    Screen,
    table::Table,
    words::{self, SIMULATED, clean},
};

const SHOWN_PARTS: usize = 20;
const SHOWN_DOUBTS: usize = 3;

impl Comparison {
    pub fn write_text(&self, out: &mut dyn Write, screen: Screen) -> Result<()> {
        writeln!(out, "A: {}\nB: {}", origin(&self.a), origin(&self.b))?;
        writeln!(out, "{}", coverage(self.cells))?;
        let mark = match self.a.simulated || self.b.simulated {
            true => format!(" ({SIMULATED})"),
            false => String::new(),
        };
        for judged in &self.benchmarks {
            let Judged {
                benchmark,
                unit,
                better,
                change,
                ..
            } = judged;
            let title = format!(
                "{benchmark}{mark}, in {unit}, {better} is better: {}",
                word(*change)
            );
            writeln!(out, "\n{}", clean(&title))?;
            fleet_table(&judged.fleet).write(out, screen, 2)?;
            write_parts(out, judged)?;
        }
        // Last, where a terminal leaves them in sight.
        writeln!(out)?;
        for warning in self.warnings() {
            writeln!(out, "WARNING: {}", clean(&warning))?;
        }
        Ok(writeln!(out, "{}", clean(&self.conclusion()))?)
    }

    fn conclusion(&self) -> String {
        let names = |wanted: fn(Change) -> bool| {
            let benchmarks = self
                .benchmarks
                .iter()
                .filter(|judged| wanted(judged.change));
            Vec::from_iter(benchmarks.map(|judged| judged.benchmark.as_str())).join(", ")
        };
        let unclear = names(|change| change == Change::CannotTell);
        if self.cells.compared == 0 {
            "The runs share nothing: no benchmark was measured with the same parameters on the same nodes.".into()
        } else if self.is_regression() {
            format!("Regression in {}.", names(Change::is_regression))
        } else if unclear.is_empty() {
            "No regression.".into()
        } else {
            format!("No regression shown, but too much noise to tell in {unclear}.")
        }
    }
}

fn origin(origin: &Origin) -> String {
    let mut text = format!("run {}", origin.id);
    text.extend(origin.simulated.then(|| format!(" ({SIMULATED})")));
    text.extend(origin.label.iter().map(|label| format!(", {label}")));
    text.extend(origin.file.iter().map(|file| format!(", from {file}")));
    clean(&text)
}

fn coverage(cells: Counts) -> String {
    let rest = [
        (cells.only_in_a, "only in A"),
        (cells.only_in_b, "only in B"),
        (cells.failing_in_both, "failing in both"),
    ];
    let rest = rest.iter().filter(|(count, _)| *count > 0);
    let mut text = format!("{} compared", words::counted(cells.compared, "cell"));
    text.extend(rest.map(|(count, what)| format!(", {} {what}", words::count(*count))));
    text
}

fn word(change: Change) -> &'static str {
    match change {
        Change::Failing => "FAILING",
        Change::Slower => "SLOWER",
        Change::Recovered => "recovered",
        Change::Faster => "faster",
        Change::CannotTell => "cannot tell",
        Change::Same => "same",
    }
}

fn factor(worse: f32) -> String {
    match worse {
        ..0.995 => format!("{:.2}x better", 1.0 / worse),
        1.005.. => format!("{worse:.2}x worse"),
        _ => "1.00x".into(),
    }
}

fn fleet_table(rows: &[FleetWide]) -> Table {
    let column = |cell: fn(&FleetWide) -> Option<String>| {
        rows.iter().map(move |row| cell(row).unwrap_or_default())
    };
    let mut table = Table::default();
    table.words("parameters", column(|row| Some(row.label.clone())));
    table.words(
        "reach",
        column(|row| match row.reach {
            Reach::Local => None,
            Reach::InNode => Some("in-node".into()),
            Reach::Network => Some("network".into()),
        }),
    );
    table.numbers("A", column(|row| Some(words::figure(row.a?, 4))));
    table.numbers("B", column(|row| Some(words::figure(row.b?, 4))));
    table.words("change", column(|row| row.factor.map(factor)));
    table.numbers("noise", column(|row| Some(format!("{:.2}x", row.noise?))));
    table.words("fleet-wide", column(|row| Some(word(row.change).into())));
    table
}

fn write_parts(out: &mut dyn Write, judged: &Judged) -> Result<()> {
    let certain = judged
        .parts
        .partition_point(|part| part.change < Change::CannotTell);
    let shown = judged
        .parts
        .len()
        .min(certain + SHOWN_DOUBTS)
        .min(SHOWN_PARTS);
    for part in &judged.parts[..shown] {
        writeln!(out, "  {}", describe(part, judged))?;
    }
    let rest = judged.parts.len() - shown + judged.unlisted_parts;
    if rest > 0 {
        writeln!(
            out,
            "  and {} (--format json has more)",
            words::counted(rest as u64, "more part")
        )?;
    }
    for (&change, nodes) in &judged.other_nodes {
        writeln!(out, "  {}: {}", word(change), words::excerpt(nodes, 100))?;
    }
    Ok(())
}

fn describe(part: &Part, judged: &Judged) -> String {
    let kind = match part.kind {
        Kind::Node => "node",
        Kind::Gpu => "gpu",
        Kind::Link => "link",
    };
    let mut text = format!(
        "{}: {kind} {}",
        word(part.change),
        part.subjects.join(" - ")
    );
    text.extend(part.factor.map(|worse| format!(", {}", factor(worse))));
    let is_one_of_several = judged.fleet.iter().any(|fleet| fleet.label != part.label);
    text.extend(is_one_of_several.then(|| format!(", as with {}", part.label)));
    text.extend((part.change == Change::CannotTell).then_some(", perhaps by chance"));
    clean(&text)
}
