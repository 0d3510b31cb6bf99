//! A run as text: its coverage, a section for each benchmark, and what was not measured.

mod remarks;
mod row;
mod section;

use std::{
    collections::HashMap,
    io::{self, Write},
    time::Duration,
};

use crate::v1::{Benchmark, Better, CellResult, Endpoint, Layout, Measurement, Run, Status};

pub use self::remarks::{Remarks, Topic};
use self::section::Section;
use super::{
    Digest, json, outcome,
    screen::{BOLD, Screen},
    words::{self, SIMULATED, clean},
};

/// One result, settled and placed in the layout.
pub struct Cell {
    pub from: Endpoint,
    pub to: Option<Endpoint>,
    /// Where `from` and `to` are in `Layout.nodes`.
    pub nodes: [Option<usize>; 2],
    pub measurement: Measurement,
    pub shared: bool,
}

impl Cell {
    /// `nodes` is from [`node_places`].
    pub fn new(result: CellResult, nodes: &HashMap<&str, usize>) -> Self {
        let node = |end: &Option<Endpoint>| nodes.get(end.as_ref()?.node.as_str()).copied();
        Self {
            nodes: [node(&result.from), node(&result.to)],
            from: result.from.unwrap_or_default(),
            to: result.to,
            measurement: outcome::settle(result.measurement),
            shared: result.shared,
        }
    }
}

/// Where each name is in `Layout.nodes`.
pub fn node_places(layout: &Layout) -> HashMap<&str, usize> {
    let names = layout.nodes.iter().map(|node| node.name.as_str());
    names.zip(0..).collect()
}

/// Gathers what the text will say, one result at a time.
pub struct Summary<'a> {
    screen: Screen,
    run: &'a Run,
    layout: &'a Layout,
    nodes: HashMap<&'a str, usize>,
    sections: Vec<Section<'a>>,
    /// For each of the layout's specs: its section, and its row there.
    places: Vec<(usize, usize)>,
    unmeasured: Remarks<'a>,
    warnings: Remarks<'a>,
    /// Results whose spec the layout lacks.
    strays: u64,
}

impl<'a> Summary<'a> {
    pub fn new(screen: Screen, run: &'a Run, layout: &'a Layout) -> Self {
        let mut families: Vec<Vec<_>> = Vec::new();
        let mut by_name = HashMap::new();
        let mut places = Vec::new();
        for spec in &layout.specs {
            let section = *by_name.entry(&spec.benchmark).or_insert_with(|| {
                families.push(Vec::new());
                families.len() - 1
            });
            places.push((section, families[section].len()));
            families[section].push(spec);
        }
        let section = |specs| Section::new(screen, run.simulated, layout, specs);
        Self {
            screen,
            run,
            layout,
            nodes: node_places(layout),
            sections: families.into_iter().map(section).collect(),
            places,
            unmeasured: Remarks::new(layout),
            warnings: Remarks::new(layout),
            strays: 0,
        }
    }

    pub fn add(&mut self, result: CellResult) {
        let Some(&(section, row)) = self.places.get(result.spec as usize) else {
            self.strays += 1;
            return;
        };
        let benchmark = &self.layout.specs[result.spec as usize].benchmark;
        let cell = Cell::new(result, &self.nodes);
        let measurement = &cell.measurement;
        let topic = Topic(measurement.status(), measurement.failure());
        if measurement.status() != Status::Ok {
            self.unmeasured
                .add(topic, &measurement.reason, benchmark, &cell);
        }
        for warning in &measurement.warnings {
            self.warnings.add(Topic::WARNING, warning, benchmark, &cell);
        }
        self.sections[section].add(row, &cell);
    }

    pub fn write(&self, out: &mut dyn Write, digest: &Digest) -> io::Result<()> {
        write_heading(out, self.screen, self.run)?;
        let names = self.layout.nodes.iter().map(|node| node.name.as_str());
        let nodes = words::counted(self.layout.nodes.len() as u64, "node");
        let fleet = format!("{nodes}: {}", words::nodes(names));
        self.screen.paragraph(out, 0, &fleet)?;
        write_notes(out, self.screen, self.layout)?;
        if self.strays > 0 {
            let strays = words::counted(self.strays, "result");
            writeln!(out, "Note: left out {strays} of no known benchmark")?;
        }
        for section in &self.sections {
            section.write(out)?;
        }
        if let Some(profile) = &digest.profile {
            profile.write(out, self.screen)?;
        }
        self.unmeasured.write(out, self.screen, "Not measured")?;
        self.warnings.write(out, self.screen, "Warnings")?;
        // Last, where a terminal leaves it in sight.
        digest.verdict.iter().try_for_each(|verdict| {
            writeln!(out)?;
            super::verdict::write(out, self.screen, verdict, Some(self.run))
        })
    }
}

/// The lines that open every summary.
pub fn write_heading(out: &mut dyn Write, screen: Screen, run: &Run) -> io::Result<()> {
    let took = took(run).map_or(String::new(), |took| format!(" after {took}"));
    // A run with no coordinator has no number.
    let name = match run.id {
        0 => "Run".to_owned(),
        id => format!("Run {id}"),
    };
    let title = screen.paint(BOLD, &format!("{name} {}{took}", state(run)));
    let coverage = words::coverage(&run.coverage.unwrap_or_default());
    let line = format!("{title}: {coverage}");
    match textwrap::core::display_width(&line) > screen.width && screen.terminal {
        true => writeln!(out, "{title}:\n{coverage}")?,
        false => writeln!(out, "{line}")?,
    }
    for (name, text) in [("Label", &run.label), ("Reason", &run.reason)] {
        if !text.is_empty() {
            screen.paragraph(out, 0, &format!("{name}: {}", clean(text)))?;
        }
    }
    if run.missing_agents > 0 {
        let missing = words::counted(run.missing_agents.into(), "agent");
        writeln!(out, "Incomplete: {missing} never joined")?;
    }
    Ok(())
}

/// What the reader should know about the fleet that a plan met.
pub fn write_notes(out: &mut dyn Write, screen: Screen, layout: &Layout) -> io::Result<()> {
    let absent = layout.nodes.iter().filter(|node| node.absent);
    let absent: Vec<_> = absent.map(|node| node.name.as_str()).collect();
    if !absent.is_empty() {
        screen.paragraph(out, 0, &format!("Absent: {}", words::nodes(absent)))?;
    }
    let mut notes = layout.notes.iter();
    notes.try_for_each(|note| screen.paragraph(out, 0, &format!("Note: {}", clean(note))))
}

/// A run's state in a word, marked if the run is simulated.
pub fn state(run: &Run) -> String {
    let state = json::word(run.state().as_str_name(), "RUN_STATE_");
    match run.simulated {
        true => format!("({SIMULATED}) {state}"),
        false => state,
    }
}

/// How long a run took, once it has ended.
pub fn took(run: &Run) -> Option<String> {
    let took = run.ended_ms.checked_sub(run.started_ms)?;
    (run.started_ms > 0).then(|| words::duration(Duration::from_millis(took)))
}

/// What a benchmark's values are, such as "median, in us; lower is better".
pub fn meaning(benchmark: &Benchmark) -> String {
    let better = match benchmark.better() {
        Better::Lower => "; lower is better",
        Better::Higher => "; higher is better",
        Better::Unspecified => "",
    };
    let Benchmark { headline, unit, .. } = benchmark;
    clean(&format!("{headline}, in {unit}{better}"))
}
