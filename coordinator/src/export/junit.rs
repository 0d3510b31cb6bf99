//! JUnit XML: a suite for the verdict, and one for each benchmark with a test for each node.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use fleetmark_proto::v1::{Coverage, Finding, RunState, Status};

use super::{
    Subject,
    subject::{Cell, owners},
    xml,
};
use crate::view::{outcome, say, verdict, words};

const AGGREGATED: &str = "JUnit has a test for each benchmark and node, not for each cell.";

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Passed,
    Failure,
    Error,
    Skipped,
}

struct Case {
    name: String,
    ending: Ending,
    message: String,
}

/// The cells of one benchmark that have an end on one node.
#[derive(Default)]
struct Tally {
    cells: Coverage,
    /// The gravest way in which one has no value.
    gap: Option<(Status, String)>,
}

impl Tally {
    fn add(&mut self, cell: &Cell) {
        let status = cell.measurement.status();
        self.cells.planned += 1;
        *self.cells.of(status) += 1;
        let known = self.gap.as_ref().map_or(Status::Ok, |gap| gap.0);
        if outcome::gravity(status) > outcome::gravity(known) {
            self.gap = Some((status, words::excerpt(&cell.measurement.reason, 300)));
        }
    }

    /// A partner's fault is not this node's, so gaps alone do not fail it.
    fn case(&self, node: &str, finding: Option<&Finding>) -> Case {
        let mut message = words::coverage(&self.cells);
        message.extend(self.gap.iter().map(|(_, reason)| format!(": {reason}")));
        let ending = match (finding, &self.gap) {
            (Some(finding), _) => {
                message = format!("{} {message}", finding.summary);
                Ending::Failure
            }
            _ if self.cells.ok > 0 => Ending::Passed,
            (_, Some((status, _))) if outcome::is_fault(*status) => Ending::Error,
            _ => Ending::Skipped,
        };
        Case {
            name: node.into(),
            ending,
            message,
        }
    }
}

pub fn write(
    out: &mut dyn Write,
    subject: &Subject,
    cells: impl Iterator<Item = Result<Cell>>,
) -> Result<()> {
    let nodes = subject.node_numbers();
    let mut tallies: BTreeMap<&str, BTreeMap<usize, Tally>> = BTreeMap::new();
    for cell in cells {
        let cell = cell?;
        let suite = tallies
            .entry(&subject.specs[cell.spec].benchmark.name)
            .or_default();
        let partner = cell.to.iter().filter(|to| to.node != cell.from.node);
        for &node in partner
            .chain([&cell.from])
            .filter_map(|end| nodes.get(end.node.as_str()))
        {
            suite.entry(node).or_default().add(&cell);
        }
    }
    let mut blamed = BTreeMap::new();
    for finding in subject.findings().iter().rev() {
        blamed.extend(owners(finding).map(|node| ((finding.benchmark.as_str(), node), finding)));
    }
    say(AGGREGATED);
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(out, "<!-- {AGGREGATED} -->")?;
    writeln!(out, r#"<testsuites name="{}">"#, xml(&subject.heading()))?;
    suite(
        out,
        &format!("{}verdict", subject.mark()),
        &verdict_cases(subject),
    )?;
    for (benchmark, tallies) in tallies {
        let case = |(&node, tally): (&usize, &Tally)| {
            let node = subject.layout.nodes[node].name.as_str();
            tally.case(node, blamed.get(&(benchmark, node)).copied())
        };
        let cases: Vec<_> = tallies.iter().map(case).collect();
        suite(out, &(subject.mark() + benchmark), &cases)?;
    }
    Ok(writeln!(out, "</testsuites>")?)
}

/// All of these pass exactly if `show` would exit 0.
fn verdict_cases(subject: &Subject) -> Vec<Case> {
    let run = &subject.run;
    let cells = run.coverage.unwrap_or_default();
    let is_complete = run.state() == RunState::Finished
        && cells.ok.saturating_add(cells.excused) >= cells.planned
        && run.missing_agents == 0;
    let mut message = subject.heading();
    if run.missing_agents > 0 {
        message += &format!(
            ", and {} never joined",
            words::counted(run.missing_agents.into(), "agent")
        );
    }
    let coverage = Case {
        name: "coverage".into(),
        ending: if is_complete {
            Ending::Passed
        } else {
            Ending::Error
        },
        message,
    };
    let findings = subject.findings().iter().map(|finding| Case {
        name: verdict::name(finding),
        ending: Ending::Failure,
        message: finding.summary.clone(),
    });
    [coverage].into_iter().chain(findings).collect()
}

fn suite(out: &mut dyn Write, name: &str, cases: &[Case]) -> Result<()> {
    let count = |ending| cases.iter().filter(|case| case.ending == ending).count();
    let [failures, errors, skipped] = [Ending::Failure, Ending::Error, Ending::Skipped].map(count);
    let (suite, tests) = (xml(name), cases.len());
    writeln!(
        out,
        r#"  <testsuite name="{suite}" tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}">"#
    )?;
    for case in cases {
        let (name, message) = (xml(&case.name), xml(&case.message));
        let body = match case.ending {
            Ending::Passed => format!("<system-out>{message}</system-out>"),
            Ending::Failure => format!(r#"<failure message="{message}"/>"#),
            Ending::Error => format!(r#"<error message="{message}"/>"#),
            Ending::Skipped => format!(r#"<skipped message="{message}"/>"#),
        };
        writeln!(
            out,
            r#"    <testcase classname="{suite}" name="{name}">{body}</testcase>"#
        )?;
    }
    Ok(writeln!(out, "  </testsuite>")?)
}
