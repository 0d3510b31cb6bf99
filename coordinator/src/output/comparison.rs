//! A comparison, as JSON and as text.

use std::io::Write;

use anyhow::Result;
use fleetmark_output::{Screen, json::Envelope, table::Table};
use fleetmark_plan::hostlist;
use fleetmark_results::{
    Reach,
    words::{self, SIMULATED, clean},
};

use crate::analysis::compare::outcome::{
    BenchmarkChange, Change, Comparison, Counts, FleetWide, Kind, Origin, Part, Transport,
};

const SHOWN_PARTS: usize = 20;
const SHOWN_DOUBTS: usize = 3;

impl Comparison {
    pub fn write_json(&self, out: &mut dyn Write) -> Result<()> {
        Envelope::open(out)?
            .field("a", &self.a)?
            .field("b", &self.b)?
            .field("warnings", &self.warnings())?
            .field("tolerance_percent", &self.tolerance)?
            .field("cells", &self.cells)?
            .field("regression", &self.is_regression())?
            .list("benchmarks", self.benchmarks.iter().map(Ok))?
            .close()
    }

    pub fn write_text(&self, out: &mut dyn Write, screen: Screen) -> Result<()> {
        writeln!(out, "A: {}\nB: {}", origin(&self.a), origin(&self.b))?;
        writeln!(out, "{}", coverage(self.cells))?;
        let mark = match self.a.simulated || self.b.simulated {
            true => format!(" ({SIMULATED})"),
            false => String::new(),
        };
        for compared in &self.benchmarks {
            let BenchmarkChange {
                benchmark,
                unit,
                better,
                change,
                ..
            } = compared;
            let title = format!(
                "{benchmark}{mark}, in {unit}, {better} is better: {}",
                word(*change)
            );
            writeln!(out, "\n{}", clean(&title))?;
            if let Some(both) = &compared.transports {
                writeln!(out, "  Transport of A: {}", transport(&both.a))?;
                writeln!(out, "  Transport of B: {}", transport(&both.b))?;
            }
            fleet_table(&compared.fleet).write(out, screen, 2)?;
            write_parts(out, compared)?;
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
                .filter(|compared| wanted(compared.change));
            Vec::from_iter(benchmarks.map(|compared| compared.benchmark.as_str())).join(", ")
        };
        let unclear = names(|change| change == Change::CannotTell);
        if self.cells.compared == 0 && self.in_unlike_worlds > 0 {
            "The runs share nothing that can be compared.".into()
        } else if self.cells.compared == 0 {
            "The runs share nothing: no benchmark was measured with the same parameters on the same nodes.".into()
        } else if self.is_regression() {
            format!("Regression in {}.", names(Change::is_regression))
        } else if unclear.is_empty() {
            "No regression.".into()
        } else {
            format!("No regression was found, but the results are too noisy to tell in {unclear}.")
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

/// Such as "asked for auto, took ibgda (210 cells), proxy:ibrc (30 cells)".
fn transport(Transport { asked, paths }: &Transport) -> String {
    let taken = |(path, &cells)| format!("{path} ({})", words::counted(cells, "cell"));
    let taken = Vec::from_iter(paths.iter().map(taken)).join(", ");
    let asked = Vec::from_iter(asked.iter().map(String::as_str)).join(" and ");
    let text = match (asked.as_str(), taken.as_str()) {
        ("", "") => "not known".into(),
        ("", _) => taken,
        (_, "") => format!("asked for {asked}"),
        _ => format!("asked for {asked}, took {taken}"),
    };
    clean(&words::excerpt(&text, 200))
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
        column(|row| (row.reach != Reach::Local).then(|| row.reach.word().into())),
    );
    table.numbers("A", column(|row| Some(words::figure(row.a?, 4))));
    table.numbers("B", column(|row| Some(words::figure(row.b?, 4))));
    table.words("change", column(|row| row.factor.map(factor)));
    table.numbers("noise", column(|row| Some(format!("{:.2}x", row.noise?))));
    table.words("fleet-wide", column(|row| Some(word(row.change).into())));
    table.words(
        "groups",
        column(|row| Some(words::excerpt(row.groups.as_ref()?, 48))),
    );
    table
}

fn write_parts(out: &mut dyn Write, compared: &BenchmarkChange) -> Result<()> {
    let certain = compared
        .parts
        .partition_point(|part| part.change < Change::CannotTell);
    let shown = compared
        .parts
        .len()
        .min(certain + SHOWN_DOUBTS)
        .min(SHOWN_PARTS);
    for part in &compared.parts[..shown] {
        writeln!(out, "  {}", describe(part, compared))?;
    }
    let rest = compared.parts.len() - shown + compared.unlisted_parts;
    if rest > 0 {
        writeln!(
            out,
            "  and {} (--format json has more)",
            words::counted(rest as u64, "more part")
        )?;
    }
    for (&change, nodes) in &compared.other_nodes {
        writeln!(out, "  {}: {}", word(change), words::excerpt(nodes, 100))?;
    }
    Ok(())
}

fn describe(part: &Part, compared: &BenchmarkChange) -> String {
    if (part.kind, part.change) == (Kind::Fabric, Change::CannotTell) {
        return "cannot tell: many scattered links have changed, perhaps by chance".into();
    }
    let nodes = || hostlist::fold(part.subjects.iter().map(String::as_str));
    let name = match (part.kind, &part.subjects[..]) {
        (Kind::Node, names) => format!("node {}", names.concat()),
        (Kind::Nic, names) => format!("nic {}", names.concat()),
        (Kind::Gpu, names) => format!("gpu {}", names.concat()),
        (Kind::Group, members) => format!("group {}", members.concat()),
        (Kind::Link, ends) => format!("link {}", ends.join(" - ")),
        (Kind::Uplink, [leaf]) => format!("uplink of {leaf}"),
        (Kind::Uplink, leaves) => format!("uplinks of {}", leaves.join(", ")),
        (Kind::Fabric, []) => "fabric, in many scattered links".into(),
        (Kind::Fabric, _) => format!("fabric between {} and the other nodes", nodes()),
    };
    let mut text = format!("{}: {}", word(part.change), words::excerpt(&name, 200));
    text.extend(part.factor.map(|worse| format!(", {}", factor(worse))));
    let is_one_of_several = compared.fleet.iter().any(|fleet| fleet.label != part.label);
    text.extend(is_one_of_several.then(|| format!(", as with {}", part.label)));
    text.extend((part.change == Change::CannotTell).then_some(", perhaps by chance"));
    clean(&text)
}
