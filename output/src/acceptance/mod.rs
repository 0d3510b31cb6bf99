//! Whether a run with limits accepts its cluster, and the facts that someone signs for.

mod facts;
mod limits;

use std::io::{self, Write};

use fleetmark_proto::v1::{FollowUp, Run, RunState, Verdict};
use fleetmark_results::words::{self, clean, count, counted};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    RunData, Screen,
    screen::BOLD,
    table::Table,
    verdict::{fault, title},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Accepted,
    NotAccepted,
    Incomplete,
}

impl Outcome {
    pub fn word(self) -> &'static str {
        ["accepted", "not accepted", "incomplete"][self as usize]
    }
}

/// It needs none of the run's cells. Its text is clean.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Acceptance {
    pub outcome: Outcome,
    /// Sentences, as are `measured` and `not_measured`.
    pub reasons: Vec<String>,
    pub date: String,
    pub nodes: String,
    pub measured: Vec<String>,
    pub not_measured: Vec<String>,
    /// The benchmarks whose parts were compared only with each other.
    pub without_limit: String,
    /// A row for each limit.
    pub limits: Table,
    /// Such as "driver 570.86.15".
    pub versions: Vec<String>,
}

impl Acceptance {
    /// None for a run with no limits.
    pub fn of(data: &RunData) -> Option<Self> {
        let (run, layout, none) = (&data.run, &data.layout, Verdict::default());
        let verdict = data.verdict.as_ref().unwrap_or(&none);
        let planned = Some(&layout.plan().limits).filter(|it| !it.is_empty())?;
        let outcome = match run.findings {
            0 if run.is_complete() => Outcome::Accepted,
            0 => Outcome::Incomplete,
            _ => Outcome::NotAccepted,
        };
        Some(Self {
            outcome,
            reasons: reasons(outcome, run, verdict),
            date: words::date(run.ended_ms).unwrap_or_else(|| "The run has not ended.".into()),
            without_limit: facts::without_limit(layout),
            nodes: facts::nodes(layout),
            measured: facts::measured(run, layout, verdict),
            not_measured: facts::not_measured(layout, verdict),
            limits: limits::table(layout, planned, &verdict.limits),
            versions: facts::versions(layout),
        })
    }

    pub fn write(&self, out: &mut dyn Write, screen: Screen, run: &Run) -> io::Result<()> {
        let title = title("Acceptance", Some(run));
        writeln!(
            out,
            "{}",
            screen.paint(BOLD, &format!("{title}: {}", self.outcome.word()))
        )?;
        screen.paragraph(out, 2, &self.reasons.join(" "))?;
        self.limits.write(out, screen, 2)
    }
}

fn reasons(outcome: Outcome, run: &Run, verdict: &Verdict) -> Vec<String> {
    let mut reasons = Vec::new();
    let past = verdict.limits.iter().filter(|it| it.past > 0).count() as u64;
    match (outcome, past) {
        (Outcome::Accepted, 0) => reasons.push("Every limit is met, and there are no findings.".into()),
        (Outcome::Accepted, _) => reasons.push(
            "There are no findings. The cells that were past a limit met it when they were measured again.".into(),
        ),
        (Outcome::NotAccepted, _) => {
            let mut named = Vec::from_iter(verdict.findings.iter().map(|it| words::excerpt(&fault(it), 120)));
            // A fleet has a finding for each benchmark in which it misses a limit.
            named.dedup();
            let named = facts::some(named);
            reasons.push(format!("The verdict has {} ({named}).", counted(run.findings.into(), "finding")));
            let all = counted(verdict.limits.len() as u64, "limit");
            reasons.extend((past > 0).then(|| format!("The fleet misses {} of {all}.", count(past))));
        }
        (Outcome::Incomplete, _) => {}
    }
    reasons.extend(verdict.warnings.iter().map(|it| clean(it)));
    if run.is_complete() {
        return reasons;
    }
    let cells = run.coverage.unwrap_or_default();
    let limits = verdict.limits.iter().filter(|it| it.is_unchecked()).count() as u64;
    let findings = verdict
        .follow_ups()
        .filter(|&it| it == FollowUp::Unchecked)
        .count() as u64;
    let missing = cells
        .planned
        .saturating_sub(cells.ok.saturating_add(cells.excused));
    reasons.extend((run.state() != RunState::Finished).then(|| "The run has not finished.".into()));
    for (number, noun, fate) in [
        (
            missing,
            "cell",
            if run.state().has_ended() {
                "could not be measured"
            } else {
                "must still be measured"
            },
        ),
        (
            cells.partial,
            "cell",
            "had to go without some members of a group",
        ),
        (run.missing_agents.into(), "agent", "never joined"),
        (limits, "limit", "had no value to check"),
        (findings, "earlier finding", "could not be checked"),
    ] {
        reasons.extend((number > 0).then(|| format!("{} {fate}.", counted(number, noun))));
    }
    reasons
}
