//! JUnit XML: a suite for the verdict, and one for each benchmark with a test for each node,
//! or group of several nodes.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use fleetmark_output::{
    RunData,
    acceptance::{Acceptance, Outcome},
    verdict,
};
use fleetmark_program::say;
use fleetmark_proto::v1::{Coverage, Finding, Status};
use fleetmark_results::{Cell, outcome, words};

use super::{Owner, xml};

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

/// The cells of one benchmark that have an end on one node, or that one group measured.
#[derive(Default)]
struct Tally {
    cells: Coverage,
    /// The worst way in which one has no value.
    gap: Option<(Status, String)>,
}

impl Tally {
    fn add(&mut self, cell: &Cell) {
        let status = cell.measurement.status();
        self.cells.planned += 1;
        *self.cells.of(status) += 1;
        let is_partial = cell
            .group
            .as_ref()
            .is_some_and(|it| !it.left_out.is_empty());
        self.cells.partial += u64::from(status == Status::Ok && is_partial);
        let known = self.gap.as_ref().map_or(Status::Ok, |gap| gap.0);
        if outcome::severity(status) > outcome::severity(known) {
            self.gap = Some((status, words::excerpt(&cell.measurement.reason, 300)));
        }
    }

    /// A partner's fault is not this node's, so gaps alone do not fail it. A group has no partner.
    fn case(&self, name: &str, finding: Option<&Finding>, has_partners: bool) -> Case {
        let mut message = words::coverage(&self.cells);
        message.extend(self.gap.iter().map(|(_, reason)| format!(": {reason}")));
        let ending = match (finding, &self.gap) {
            (Some(finding), _) => {
                message = match self.cells.planned {
                    0 => finding.summary.clone(),
                    _ => format!("{} {message}", finding.summary),
                };
                Ending::Failure
            }
            _ if self.cells.ok > 0 && has_partners => Ending::Passed,
            (_, Some((status, _))) if outcome::is_fault(*status) => Ending::Error,
            _ if self.cells.ok > 0 => Ending::Passed,
            _ => Ending::Skipped,
        };
        Case {
            name: name.into(),
            ending,
            message,
        }
    }
}

pub fn write(out: &mut dyn Write, data: &RunData) -> Result<()> {
    let mut tallies: BTreeMap<&str, BTreeMap<Owner, Tally>> = BTreeMap::new();
    for cell in data.cells() {
        let cell = cell?;
        let suite = tallies
            .entry(&data.specs[cell.spec].benchmark.name)
            .or_default();
        match Owner::group(data, &cell) {
            Some(group) => suite.entry(group).or_default().add(&cell),
            None => {
                (cell.nodes()).for_each(|it| suite.entry(Owner::Node(it)).or_default().add(&cell))
            }
        }
    }
    let mut blamed = BTreeMap::new();
    for finding in data.findings().iter().rev() {
        blamed.extend(
            verdict::owners(finding).map(|node| ((finding.benchmark.as_str(), node), finding)),
        );
    }
    // A node that was only ever one member of many has no test yet.
    for &(benchmark, node) in blamed.keys() {
        if let Some((suite, node)) = tallies.get_mut(benchmark).zip(data.site.node(node)) {
            suite.entry(Owner::Node(node)).or_default();
        }
    }
    say(AGGREGATED);
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(out, "<!-- {AGGREGATED} -->")?;
    writeln!(out, r#"<testsuites name="{}">"#, xml(&data.heading()))?;
    suite(
        out,
        &format!("{}verdict", data.mark()),
        &verdict_cases(data),
    )?;
    for (benchmark, tallies) in tallies {
        let case = |(owner, tally): (&Owner, &Tally)| match owner {
            &Owner::Node(node) => {
                let node = data.layout.nodes[node].name.as_str();
                tally.case(node, blamed.get(&(benchmark, node)).copied(), true)
            }
            Owner::Group(members) => tally.case(&format!("group {members}"), None, false),
        };
        let cases: Vec<_> = tallies.iter().map(case).collect();
        suite(out, &(data.mark() + benchmark), &cases)?;
    }
    Ok(writeln!(out, "</testsuites>")?)
}

/// All of these pass exactly if `show` would exit 0.
fn verdict_cases(data: &RunData) -> Vec<Case> {
    let run = &data.run;
    let mut message = data.heading();
    if run.missing_agents > 0 {
        message += &format!(
            ", and {} never joined",
            words::counted(run.missing_agents.into(), "agent")
        );
    }
    if run.unchecked > 0 {
        message += &format!(
            "; limits or earlier findings not checked: {}",
            run.unchecked
        );
    }
    let acceptance = Acceptance::of(data).map(|it| Case {
        name: "acceptance".into(),
        ending: match it.outcome {
            Outcome::Accepted => Ending::Passed,
            Outcome::NotAccepted => Ending::Failure,
            Outcome::Incomplete => Ending::Error,
        },
        message: format!(
            "Acceptance: {}. {}",
            it.outcome.word(),
            it.reasons.join(" ")
        ),
    });
    let coverage = Case {
        name: "coverage".into(),
        ending: if run.is_complete() {
            Ending::Passed
        } else {
            Ending::Error
        },
        message,
    };
    let findings = data.findings().iter().map(|finding| Case {
        name: verdict::name(finding),
        ending: Ending::Failure,
        message: finding.summary.clone(),
    });
    acceptance
        .into_iter()
        .chain([coverage])
        .chain(findings)
        .collect()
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
        // Some readers show the attribute, and others only the text.
        let body = match case.ending {
            Ending::Passed => format!("<system-out>{message}</system-out>"),
            Ending::Failure => format!(r#"<failure message="{message}">{message}</failure>"#),
            Ending::Error => format!(r#"<error message="{message}">{message}</error>"#),
            Ending::Skipped => format!(r#"<skipped message="{message}">{message}</skipped>"#),
        };
        writeln!(
            out,
            r#"    <testcase classname="{suite}" name="{name}">{body}</testcase>"#
        )?;
    }
    Ok(writeln!(out, "  </testsuite>")?)
}
