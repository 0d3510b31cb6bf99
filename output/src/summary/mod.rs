//! A run as text: its coverage, a section for each benchmark, and what was not measured.

mod groups;
mod remarks;
mod row;
mod section;

use std::{
    io::{self, Write},
    time::Duration,
};

use fleetmark_proto::v1::{Benchmark, Better, Layout, Run};
use fleetmark_results::{words, words::clean};

use self::section::Section;
pub use self::{
    groups::{COLLECTIVE_METRICS, Groups},
    remarks::Remarks,
};
use super::{
    RunData,
    acceptance::Acceptance,
    follow_up::FollowUps,
    screen::{BOLD, Screen},
};

pub fn write(out: &mut dyn Write, screen: Screen, data: &RunData) -> anyhow::Result<()> {
    let mut families: Vec<Vec<usize>> = Vec::new();
    // For each spec: its section, and its place there.
    let mut places = Vec::new();
    for (number, spec) in data.layout.specs.iter().enumerate() {
        let is_own = |family: &Vec<usize>| data.layout.specs[family[0]].benchmark == spec.benchmark;
        let section = families.iter().position(is_own).unwrap_or(families.len());
        families.resize_with(families.len().max(section + 1), Vec::new);
        places.push((section, families[section].len()));
        families[section].push(number);
    }
    let section = |specs| Section::new(screen, data, specs);
    let mut sections: Vec<_> = families.into_iter().map(section).collect();
    let (mut groups, mut remarks) = (Groups::new(data), Remarks::new(data));
    let typicals = data.typicals(|cell| {
        let (section, place) = places[cell.spec];
        if !groups.add(cell) {
            sections[section].add(place, cell);
        }
        remarks.add(cell);
    })?;

    write_coverage(out, screen, data)?;
    for section in &sections {
        section.write(out, &typicals)?;
    }
    groups.write(out, screen)?;
    if let Some(profile) = &data.profile {
        profile.write(out, screen)?;
    }
    remarks.unmeasured.write(out, screen, "Not measured")?;
    remarks.left_out.write(out, screen, "Left out of groups")?;
    remarks.warnings.write(out, screen, "Warnings")?;
    // Last, where a terminal leaves it in sight.
    write_verdict(out, screen, data)
}

/// The start and the end of a summary. It reads no cells.
pub fn write_brief(out: &mut dyn Write, screen: Screen, data: &RunData) -> anyhow::Result<()> {
    write_coverage(out, screen, data)?;
    write_verdict(out, screen, data)
}

fn write_coverage(out: &mut dyn Write, screen: Screen, data: &RunData) -> io::Result<()> {
    write_heading(out, screen, &data.run)?;
    let names = data.layout.nodes.iter().map(|node| node.name.as_str());
    let nodes = words::counted(names.len() as u64, "node");
    screen.paragraph(out, 0, &format!("{nodes}: {}", words::nodes(names)))?;
    write_notes(out, screen, &data.layout)
}

fn write_verdict(out: &mut dyn Write, screen: Screen, data: &RunData) -> anyhow::Result<()> {
    let Some(verdict) = &data.verdict else {
        return Ok(());
    };
    if let Some(follow_ups) = FollowUps::of(data) {
        writeln!(out)?;
        follow_ups.write(out, screen, data)?;
    }
    writeln!(out)?;
    super::verdict::write(out, screen, verdict, Some(&data.run))?;
    if !verdict.findings.is_empty() {
        let next = format!(
            "After the repairs, check them with `coordinator submit --retest {}`, or give that flag to `coordinator run`.",
            data.run.id
        );
        screen.paragraph(out, 2, &next)?;
    }
    if let Some(acceptance) = Acceptance::of(data) {
        writeln!(out)?;
        acceptance.write(out, screen, &data.run)?;
    }
    Ok(())
}

/// What follows a title.
fn simulated_mark(run: &Run) -> String {
    match run.simulated {
        true => format!(" ({})", words::SIMULATED),
        false => String::new(),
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
    let title = screen.paint(BOLD, &format!("{name} {}{took}", words::state(run)));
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
    if let Some(kept) = words::kept_cells(layout) {
        screen.paragraph(out, 0, &kept)?;
    }
    // The absent nodes are named above.
    let mut notes = (layout.notes.iter()).filter(|it| !it.contains(words::NOT_CONNECTED));
    notes.try_for_each(|note| screen.paragraph(out, 0, &format!("Note: {}", clean(note))))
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
