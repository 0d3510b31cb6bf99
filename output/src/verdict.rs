//! A verdict, as text.

use std::io::{self, Write};

use fleetmark_proto::v1::{Finding, FindingKind, Run, Verdict};
use fleetmark_results::words::{self, SIMULATED, clean};

use super::{Screen, json, screen::BOLD};

const SHOWN_FINDINGS: usize = 40;
const SHOWN_SUBJECTS: usize = 8;

/// `run` is the one that it is about, if the cells are our own.
pub fn write(
    out: &mut dyn Write,
    screen: Screen,
    verdict: &Verdict,
    run: Option<&Run>,
) -> io::Result<()> {
    let title = match run.is_some_and(|run| run.simulated) {
        true => format!("Verdict ({SIMULATED})"),
        false => "Verdict".to_owned(),
    };
    writeln!(
        out,
        "{}: {}",
        screen.paint(BOLD, &title),
        headline(verdict, run)
    )?;
    let (shown, rest) = verdict
        .findings
        .split_at(verdict.findings.len().min(SHOWN_FINDINGS));
    for finding in shown {
        writeln!(out, "  {}", screen.paint(BOLD, &name(finding)))?;
        screen.paragraph(out, 4, &clean(&finding.summary))?;
    }
    if !rest.is_empty() {
        let rest = words::counted(rest.len() as u64, "more finding");
        writeln!(out, "  and {rest} (--format json has all)")?;
    }
    let mut notes = verdict.notes.iter();
    notes.try_for_each(|note| screen.paragraph(out, 2, &format!("Note: {}", clean(note))))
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
        (0, _) => "no findings".into(),
        (count, _) => words::counted(count, "finding"),
    }
}

/// Such as "gpu n07:3: slow, confirmed".
pub fn name(finding: &Finding) -> String {
    let json::Finding { kind, symptom, .. } = finding.into();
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
    let sure = if finding.confirmed {
        "confirmed"
    } else {
        "not confirmed"
    };
    clean(&format!(
        "{kind} {}{more}: {}, {sure}",
        shown.join(between),
        symptom.replace('-', " ")
    ))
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
