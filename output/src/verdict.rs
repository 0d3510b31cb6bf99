//! A verdict, as text.

use std::io::{self, Write};

use fleetmark_proto::v1::{Finding, FindingKind, Run, Verdict};
use fleetmark_results::words::{self, SIMULATED, clean};

use super::{Screen, screen::BOLD};

pub(crate) const SHOWN_FINDINGS: usize = 40;
const SHOWN_SUBJECTS: usize = 8;

/// `run` is the one that it is about, if the cells are our own.
pub fn write(
    out: &mut dyn Write,
    screen: Screen,
    verdict: &Verdict,
    run: Option<&Run>,
) -> io::Result<()> {
    let title = title("Verdict", run);
    writeln!(
        out,
        "{}: {}",
        screen.paint(BOLD, &title),
        headline(verdict, run)
    )?;
    for finding in verdict.findings.iter().take(SHOWN_FINDINGS) {
        writeln!(out, "  {}", screen.paint(BOLD, &name(finding)))?;
        screen.paragraph(out, 4, &clean(&finding.summary))?;
    }
    write_rest(out, verdict.findings.len(), "more finding")?;
    for warning in &verdict.warnings {
        screen.paragraph(out, 2, &format!("Warning: {}", clean(warning)))?;
    }
    let mut notes = verdict.notes.iter();
    notes.try_for_each(|note| screen.paragraph(out, 2, &format!("Note: {}", clean(note))))
}

pub(crate) fn title(title: &str, run: Option<&Run>) -> String {
    match run.is_some_and(|run| run.simulated) {
        true => format!("{title} ({SIMULATED})"),
        false => title.to_owned(),
    }
}

/// Counts those of `all` that were not shown.
pub(crate) fn write_rest(out: &mut dyn Write, all: usize, noun: &str) -> io::Result<()> {
    match all.saturating_sub(SHOWN_FINDINGS) as u64 {
        0 => Ok(()),
        rest => writeln!(
            out,
            "  and {} (--format json has all)",
            words::counted(rest, noun)
        ),
    }
}

/// The verdict in a few words. What was not measured is never called healthy.
pub fn headline(verdict: &Verdict, run: Option<&Run>) -> String {
    let cells = run.and_then(|run| run.coverage);
    match (verdict.findings.len() as u64, cells) {
        _ if !verdict.failure.is_empty() => "none, since the diagnosis failed".into(),
        (0, Some(cells)) if cells.ok == 0 => "none, since nothing was measured".into(),
        (0, Some(cells)) if cells.ok < cells.planned || cells.partial > 0 => {
            "no findings in what was measured".into()
        }
        (0, _)
            if verdict
                .extent
                .as_ref()
                .is_some_and(|it| it.network_cells == 0) =>
        {
            "no findings, but no link between nodes was tested".into()
        }
        (0, _) => "no findings".into(),
        (count, _) => words::counted(count, "finding"),
    }
}

/// Such as "gpu n07:3: slow, confirmed".
pub fn name(finding: &Finding) -> String {
    match finding.confirmed {
        true => format!("{}, confirmed", fault(finding)),
        false => format!("{}, not confirmed", fault(finding)),
    }
}

/// Such as "gpu n07:3: slow".
pub fn fault(finding: &Finding) -> String {
    let kind = words::word(finding.kind().as_str_name(), "FINDING_KIND_");
    let symptom = words::word(finding.symptom().as_str_name(), "SYMPTOM_");
    let symptom = symptom.replace('-', " ");
    if finding.subjects.len() > 2 && finding.subjects == finding.nodes {
        let nodes = words::nodes(finding.nodes.iter().map(String::as_str));
        return format!("{kind} {nodes}: {symptom}");
    }
    let between = if finding.kind() == FindingKind::Link {
        " - "
    } else {
        ", "
    };
    let (shown, rest) = finding
        .subjects
        .split_at(finding.subjects.len().min(SHOWN_SUBJECTS));
    let more = match rest.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    clean(&format!("{kind} {}{more}: {symptom}", shown.join(between)))
}

/// The nodes that hold the faulty part. A link or a switch is in none, and `undecided` names none.
pub fn owners(finding: &Finding) -> impl Iterator<Item = &str> {
    let is_in_node = matches!(
        finding.kind(),
        FindingKind::Node | FindingKind::Gpu | FindingKind::Nic
    );
    let subjects = finding.subjects.iter().filter(move |_| is_in_node);
    // A GPU is written as `n2:0`, and a port as `n2/mlx5_0:1`.
    subjects.filter_map(|subject| subject.split([':', '/']).next())
}
