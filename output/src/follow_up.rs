//! What a retest says of the earlier run's findings.

use std::io::{self, Write};

use fleetmark_proto::v1::{Finding, FollowUp, Layout, Replacement, Verdict};
use fleetmark_results::words::{self, clean, counted};

use crate::{
    RunData, Screen,
    screen::BOLD,
    verdict::{self, SHOWN_FINDINGS},
};

/// The findings that a retest checks, each with what has become of it. Other runs have none.
pub fn states<'a>(
    layout: &'a Layout,
    verdict: Option<&'a Verdict>,
) -> impl Iterator<Item = (&'a Finding, FollowUp)> {
    let earlier = layout.earlier.iter().filter(|_| layout.plan().retest != 0);
    let states = verdict.into_iter().flat_map(|it| it.follow_ups());
    earlier
        .flat_map(|it| &it.findings)
        .zip(states.chain(std::iter::repeat(FollowUp::Unchecked)))
}

/// Those of them that the retest could not check.
pub fn unchecked<'a>(
    layout: &'a Layout,
    verdict: Option<&'a Verdict>,
) -> impl Iterator<Item = &'a Finding> {
    let unchecked = states(layout, verdict).filter(|it| it.1 == FollowUp::Unchecked);
    unchecked.map(|it| it.0)
}

pub fn word(state: FollowUp) -> &'static str {
    match state {
        FollowUp::Cleared => "cleared",
        FollowUp::StillThere => "still there",
        FollowUp::Unchecked => "not checked",
    }
}

pub fn replaced(Replacement { part, was, now }: &Replacement) -> String {
    clean(&format!(
        "{part} has been replaced: it had {was}, and now has {now}."
    ))
}

pub struct FollowUps<'a> {
    /// The run that was retested.
    pub run: u32,
    /// Those that have not cleared come first.
    pub findings: Vec<(&'a Finding, FollowUp)>,
    pub replacements: &'a [Replacement],
}

impl<'a> FollowUps<'a> {
    /// None unless the run is a retest.
    pub fn of(data: &'a RunData) -> Option<Self> {
        let earlier = (data.layout.earlier.as_ref()).filter(|_| data.layout.plan().retest != 0)?;
        let mut findings = Vec::from_iter(states(&data.layout, data.verdict.as_ref()));
        findings.sort_by_key(|it| it.1 == FollowUp::Cleared);
        Some(Self {
            run: earlier.id,
            findings,
            replacements: &earlier.replacements,
        })
    }

    /// Such as "4 of 5 findings cleared".
    pub fn headline(&self) -> String {
        let cleared = self.findings.iter().filter(|it| it.1 == FollowUp::Cleared);
        match self.findings.len() as u64 {
            0 => "there was no finding to check".into(),
            all => format!(
                "{} of {} cleared",
                words::count(cleared.count() as u64),
                counted(all, "finding")
            ),
        }
    }

    pub fn write(&self, out: &mut dyn Write, screen: Screen, data: &RunData) -> io::Result<()> {
        let title = verdict::title(&format!("Retest of run {}", self.run), Some(&data.run));
        writeln!(out, "{}: {}", screen.paint(BOLD, &title), self.headline())?;
        for &(finding, state) in self.findings.iter().take(SHOWN_FINDINGS) {
            writeln!(out, "  {:11}  {}", word(state), verdict::fault(finding))?;
        }
        verdict::write_rest(out, self.findings.len(), "more finding")?;
        for replacement in self.replacements.iter().take(SHOWN_FINDINGS) {
            screen.paragraph(out, 2, &replaced(replacement))?;
        }
        verdict::write_rest(out, self.replacements.len(), "more replaced part")?;
        if self.findings.iter().any(|it| it.1 == FollowUp::Unchecked) {
            let why = "A finding is not checked if its part could not be measured or compared with others, or if a wider fault hides it.";
            screen.paragraph(out, 2, why)?;
        }
        Ok(())
    }
}
