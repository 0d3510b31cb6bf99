//! A shell script that would drain the nodes at fault.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use fleetmark_proto::{check_node_name, v1::Finding};

use super::{Subject, subject::owners};
use crate::view::{verdict, words};

const REASON_CHARACTERS: usize = 200;

pub fn write(out: &mut dyn Write, subject: &Subject) -> Result<()> {
    writeln!(out, "# {}", subject.heading())?;
    let known = subject.node_numbers();
    let mut drains: BTreeMap<usize, Vec<String>> = BTreeMap::new();
    for finding in subject.findings() {
        let name = verdict::name(finding);
        let nodes: Option<Vec<_>> = owners(finding)
            .map(|node| known.get(node).copied())
            .collect();
        match (objection(finding), nodes) {
            (Some(why), _) => writeln!(out, "# Left alone, {why}: {name}")?,
            (None, None) => writeln!(out, "# Left alone, no node of this run: {name}")?,
            (None, Some(nodes)) => {
                for node in nodes {
                    let reasons = drains.entry(node).or_default();
                    reasons.extend((!reasons.contains(&name)).then(|| name.clone()));
                }
            }
        }
    }
    if !subject.has_verdict() {
        writeln!(out, "# This run has no verdict.")?;
    } else if drains.is_empty() {
        writeln!(out, "# No node to drain.")?;
    }
    // A made-up fleet may have the names of a real one.
    let disarm = if subject.run.simulated { "# " } else { "" };
    for (node, reasons) in drains {
        let reason = format!(
            "{}fleetmark run {}: {}",
            subject.mark(),
            subject.run.id,
            reasons.join("; ")
        );
        let reason = words::excerpt(&reason, REASON_CHARACTERS);
        let (name, reason) = (&subject.layout.nodes[node].name, shlex::try_quote(&reason)?);
        writeln!(
            out,
            "{disarm}scontrol update NodeName={name} State=DRAIN Reason={reason}"
        )?;
    }
    Ok(())
}

fn objection(finding: &Finding) -> Option<&'static str> {
    // To Slurm, ALL is every node.
    let is_unsafe = |name: &str| check_node_name(name).is_err() || name.eq_ignore_ascii_case("all");
    if owners(finding).next().is_none() {
        Some("no one node's fault")
    } else if !finding.confirmed {
        Some("a suspect only")
    } else if owners(finding).any(is_unsafe) {
        Some("not a safe name")
    } else {
        None
    }
}
