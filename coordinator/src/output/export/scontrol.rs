//! A shell script that would drain the nodes at fault.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use fleetmark_output::{RunData, verdict};
use fleetmark_proto::v1::Finding;
use fleetmark_results::words;

use super::is_safe_for_slurm;

const REASON_CHARACTERS: usize = 200;
/// So many may be drained with no warning, however small the fleet.
const FEW_NODES: usize = 2;

pub fn write(out: &mut dyn Write, data: &RunData) -> Result<()> {
    let mut left_alone = Vec::new();
    let mut drains: BTreeMap<usize, Vec<String>> = BTreeMap::new();
    for finding in data.findings() {
        let name = verdict::name(finding);
        let nodes: Option<Vec<_>> = verdict::owners(finding)
            .map(|node| data.site.node(node).filter(|&it| data.site.was_seen(it)))
            .collect();
        match (objection(finding), nodes) {
            (Some(why), _) => left_alone.push(format!("{why}: {name}")),
            (None, None) => left_alone.push(format!("its agent was never seen: {name}")),
            (None, Some(nodes)) => {
                for node in nodes {
                    let reasons = drains.entry(node).or_default();
                    reasons.extend((!reasons.contains(&name)).then(|| name.clone()));
                }
            }
        }
    }
    let (count, fleet) = (drains.len(), data.layout.nodes.len());
    if count > FEW_NODES && 10 * count > fleet {
        writeln!(
            out,
            "# WARNING: this drains {count} of {fleet} nodes. Look for a shared cause before you run it."
        )?;
    }
    writeln!(out, "# {}", data.heading())?;
    for line in left_alone {
        writeln!(out, "# Not drained, because {line}")?;
    }
    if !data.has_verdict() {
        writeln!(out, "# This run has no verdict.")?;
    } else if drains.is_empty() {
        writeln!(out, "# No node to drain.")?;
    }
    // A made-up fleet may have the names of a real one.
    let disarm = if data.run.simulated { "# " } else { "" };
    for (node, reasons) in drains {
        let reason = format!(
            "{}fleetmark run {}: {}",
            data.mark(),
            data.run.id,
            reasons.join("; ")
        );
        let reason = words::excerpt(&reason, REASON_CHARACTERS);
        let (name, reason) = (&data.layout.nodes[node].name, shlex::try_quote(&reason)?);
        writeln!(
            out,
            "{disarm}scontrol update NodeName={name} State=DRAIN Reason={reason}"
        )?;
    }
    Ok(())
}

fn objection(finding: &Finding) -> Option<&'static str> {
    if verdict::owners(finding).next().is_none() {
        Some("no single node is at fault")
    } else if !finding.confirmed {
        Some("it is not confirmed")
    } else if !verdict::owners(finding).all(is_safe_for_slurm) {
        Some("Slurm would misread its name")
    } else {
        None
    }
}
