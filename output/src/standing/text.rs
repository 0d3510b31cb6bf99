//! For reading.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use fleetmark_proto::v1::{
    Better, FleetStatus, InventoryChange, NodeStatus, PartHistory, PartState, PartStatus, Point,
    Series,
};
use fleetmark_results::words::{self, SIMULATED, clean, counted, figure};

use super::state_word;
use crate::{Screen, screen::BOLD, table::Table, verdict};

const SHOWN_PARTS: usize = 40;
/// With more series than this, each gets only one line.
const SERIES_IN_FULL: usize = 3;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// To the minute.
fn time(unix_ms: u64) -> String {
    words::date(unix_ms).unwrap_or("never".into())
}

fn marked(title: &str, is_simulated: bool) -> String {
    match is_simulated {
        true => format!("{title} ({SIMULATED})"),
        false => title.to_owned(),
    }
}

pub fn status(
    out: &mut dyn Write,
    screen: Screen,
    status: &FleetStatus,
    is_stale: impl Fn(&NodeStatus) -> bool,
) -> io::Result<()> {
    let states = status.parts.chunk_by(|a, b| a.state == b.state);
    let counts =
        Vec::from_iter(states.map(|it| format!("{} {}", it.len(), state_word(it[0].state()))));
    let latest = status
        .nodes
        .iter()
        .map(|it| it.measured_ms)
        .max()
        .unwrap_or(0);
    let headline = match (&counts[..], latest) {
        ([], 0) => "unknown, since nothing has been measured".into(),
        ([], _) if status.damaged > 0 => "unknown, since the history is damaged".into(),
        ([], _) => "no part is at fault".into(),
        _ => counts.join(", "),
    };
    writeln!(
        out,
        "{}: {headline}",
        screen.paint(BOLD, &marked("Status", status.simulated))
    )?;
    parts(out, screen, status)?;
    let (stale, fresh): (Vec<_>, Vec<_>) = status.nodes.iter().partition(|it| is_stale(it));
    if !status.nodes.is_empty() {
        let all = counted(status.nodes.len() as u64, "node");
        writeln!(
            out,
            "\nMeasured recently: {} of {all}. Last measured: {}.",
            fresh.len(),
            time(latest)
        )?;
    }
    let mut by_day: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for node in stale {
        let day = (node.measured_ms > 0)
            .then(|| time(node.measured_ms).chars().take(10).collect::<String>());
        by_day.entry(day).or_default().push(&node.name);
    }
    for (day, nodes) in by_day {
        let when = day.map_or("Never measured".into(), |day| {
            format!("Not measured since {day}")
        });
        screen.paragraph(out, 2, &format!("{when}: {}", words::nodes(nodes)))?;
    }
    let mut notes = status.notes.iter();
    notes.try_for_each(|note| screen.paragraph(out, 0, &format!("Note: {}", clean(note))))
}

pub fn parts(out: &mut dyn Write, screen: Screen, status: &FleetStatus) -> io::Result<()> {
    for alike in status.parts.chunk_by(|a, b| a.state == b.state) {
        let mut title = state_word(alike[0].state());
        title[..1].make_ascii_uppercase();
        writeln!(
            out,
            "\n{}",
            screen.paint(BOLD, &marked(&title, status.simulated))
        )?;
        for (part, finding) in alike
            .iter()
            .take(SHOWN_PARTS)
            .filter_map(|it| Some((it, it.finding.as_ref()?)))
        {
            writeln!(out, "  {}", screen.paint(BOLD, &verdict::name(finding)))?;
            screen.paragraph(out, 4, &clean(&dates(part)))?;
            if matches!(part.state(), PartState::New | PartState::Known) {
                screen.paragraph(out, 4, &clean(&finding.summary))?;
            }
        }
        if alike.len() > SHOWN_PARTS {
            let rest = counted((alike.len() - SHOWN_PARTS) as u64, "more part");
            writeln!(out, "  and {rest} (--format json has all)")?;
        }
    }
    Ok(())
}

fn dates(part: &PartStatus) -> String {
    let first = format!(
        "Run {} found it on {}.",
        part.first_run,
        time(part.since_ms)
    );
    match part.state() {
        PartState::Fixed => format!("{first} It has been fixed since {}.", time(part.fixed_ms)),
        PartState::Acknowledged => format!(
            "{first} It is acknowledged until {}: {}",
            time(part.acknowledged_until_ms),
            part.reason
        ),
        _ if part.runs > 1 => format!(
            "{first} It has been found by {} runs, most recently run {}.",
            part.runs, part.last_run
        ),
        _ => first,
    }
}

pub fn history(out: &mut dyn Write, screen: Screen, history: &PartHistory) -> io::Result<()> {
    let title = marked(
        &format!("History of {}", clean(&history.part)),
        history.simulated,
    );
    writeln!(out, "{}", screen.paint(BOLD, &title))?;
    if history.series.len() > SERIES_IN_FULL {
        return overview(out, screen, history);
    }
    for series in &history.series {
        let better = if series.better() == Better::Higher {
            "higher"
        } else {
            "lower"
        };
        writeln!(
            out,
            "\n{}",
            clean(&format!(
                "{}, in {}; {better} is better",
                series.title, series.unit
            ))
        )?;
        let column = |cell: fn(&Point) -> String| series.points.iter().map(cell);
        let mut table = Table::default();
        table.numbers("run", column(|it| it.run.to_string()));
        table.words("time", column(|it| time(it.time_ms)));
        table.numbers("value", column(|it| figure(it.value, 4)));
        table.numbers("fleet", column(|it| figure(it.fleet, 4)));
        table.numbers("against fleet", column(|it| percent(it.value, it.fleet)));
        let earlier = [0].into_iter().chain(series.points.iter().map(|it| it.run));
        let changes = earlier.zip(&series.points).map(|(earlier, point)| {
            let between = history
                .changes
                .iter()
                .filter(|it| earlier < it.run && it.run <= point.run);
            Vec::from_iter(between.map(change)).join("; ")
        });
        table.words("change", changes);
        table.write(out, screen, 2)?;
    }
    Ok(())
}

fn overview(out: &mut dyn Write, screen: Screen, history: &PartHistory) -> io::Result<()> {
    let ends = |it: &Series| Some((*it.points.first()?, *it.points.last()?));
    let column = |cell: fn((Point, Point)) -> String| {
        history
            .series
            .iter()
            .map(move |it| ends(it).map(cell).unwrap_or_default())
    };
    let mut table = Table::default();
    table.words(
        "measurement",
        history.series.iter().map(|it| clean(&it.title)),
    );
    table.numbers("first", column(|it| figure(it.0.value, 4)));
    table.numbers("latest", column(|it| figure(it.1.value, 4)));
    table.numbers("fleet", column(|it| figure(it.1.fleet, 4)));
    table.words("unit", history.series.iter().map(|it| clean(&it.unit)));
    table.numbers("change", column(|it| percent(it.1.value, it.0.value)));
    table.words("run by run", history.series.iter().map(bars));
    writeln!(out)?;
    table.write(out, screen, 2)?;
    for it in &history.changes {
        screen.paragraph(
            out,
            2,
            &format!(
                "Before run {}, on {}: {}",
                it.run,
                time(it.time_ms),
                change(it)
            ),
        )?;
    }
    writeln!(
        out,
        "\nFor the values of each run, choose one with --bench."
    )
}

/// They span at least a fifth of the greatest value, so that noise looks flat.
fn bars(series: &Series) -> String {
    let values = || series.points.iter().map(|it| it.value);
    let most = values().fold(0.0, f32::max);
    let least = values().fold(0.8 * most, f32::min);
    let bar = |value: f32| BARS[(((value - least) / (most - least) * 7.0).round() as usize).min(7)];
    values().map(bar).collect()
}

fn percent(value: f32, against: f32) -> String {
    format!("{:+.1}%", 100.0 * (value / against - 1.0))
}

fn change(change: &InventoryChange) -> String {
    clean(&format!(
        "{} changed from {} to {}",
        change.component, change.before, change.after
    ))
}
