//! The layout of a run that resumes or retests another, and the findings that it measures again for.

use std::collections::{BTreeSet, HashMap};

use fleetmark_output::{follow_up, verdict};
use fleetmark_proto::v1::{
    EarlierRun, Finding, FindingKind, Layout, Node, PartState, PartStatus, Plan, Run, RunState,
    Symptom, Verdict,
};
use fleetmark_results::words;

use super::{kept::Kept, nodes};
use crate::scheduling::{
    layout::{self, LayoutError},
    topology::Topology,
};

/// A run that has ended.
pub struct Earlier {
    pub run: Run,
    pub layout: Layout,
    pub verdict: Verdict,
    /// The fleet's parts, as the history has them now.
    pub parts: Vec<PartStatus>,
}

impl Earlier {
    /// `fleet` has this run's nodes as they are now, and then any that are to join. Of `asked`,
    /// only what says how and where to run counts.
    pub fn go_on(self, fleet: Vec<Node>, asked: Plan) -> Result<(Layout, Kept), LayoutError> {
        let is_resumed = asked.resume != 0;
        let mut layout = self.lay_out(fleet, asked)?;
        let mut earlier = self.layout.earlier.clone().unwrap_or(EarlierRun {
            first_id: self.run.id,
            first_submitted_ms: self.run.submitted_ms,
            ..EarlierRun::default()
        });
        (earlier.id, earlier.kept_cells) = (self.run.id, 0);
        earlier.finished |= self.run.state() == RunState::Finished;
        let nodes =
            HashMap::<&str, &Node>::from_iter(layout.nodes.iter().map(|it| (&*it.name, it)));
        let is_in_run = |name: &String| nodes.contains_key(name.as_str());
        let is_measured = |finding: &Finding| match finding.kind() {
            FindingKind::Link => finding.nodes.iter().all(is_in_run),
            _ => finding.nodes.iter().any(is_in_run),
        };
        let (mut open, excluded): (Vec<_>, Vec<_>) = match layout.plan().retest {
            // A node that has only been away keeps what it measured before.
            0 => self
                .findings()
                .filter(|it| it.symptom() != Symptom::Absent)
                .partition(is_measured),
            _ => self.findings().partition(is_measured),
        };
        if layout.plan().retest != 0 {
            let later = self.later_findings(earlier.first_id, &open);
            open.extend(later.into_iter().filter(is_measured));
        }
        earlier.findings = open;
        let mut updated = BTreeSet::new();
        for was in &self.layout.nodes {
            if let Some(now) = nodes.get(&*was.name) {
                updated.extend(nodes::updated(was, now).map(words::clean));
                (earlier.replacements)
                    .extend(nodes::replacements(was, now).into_iter().map(|it| it.1));
            }
        }
        if !excluded.is_empty() {
            let names = Vec::from_iter(excluded.iter().map(verdict::fault)).join("; ");
            layout.notes.push(format!(
                "these findings are left out with their nodes, and are not cleared: {}",
                words::excerpt(&names, 400)
            ));
        }
        if !updated.is_empty() {
            layout.notes.push(format!(
                "the cells kept from run {} were measured with another version of: {}",
                self.run.id,
                Vec::from_iter(updated).join(", ")
            ));
        }
        let anew = earlier
            .findings
            .iter()
            .filter(|it| !(is_resumed && self.has_begun_anew(it)));
        let anew = Vec::from_iter(anew.cloned());
        layout.earlier = Some(earlier);
        let kept = Kept::new(self.layout, &layout, &anew);
        Ok((layout, kept))
    }

    /// Its own, and those that it has left unchecked if it is a retest itself.
    fn findings(&self) -> impl Iterator<Item = Finding> {
        let unchecked = follow_up::unchecked(&self.layout, Some(&self.verdict));
        self.verdict.findings.iter().chain(unchecked).cloned()
    }

    /// What other runs have found since the oldest cell, in this plan's benchmarks. Cells that were
    /// kept from before would pass it.
    fn later_findings(&self, first_id: u32, known: &[Finding]) -> Vec<Finding> {
        let known = BTreeSet::from_iter(known.iter().map(|it| &it.subjects));
        let is_open = |it: &&PartStatus| it.state() != PartState::Fixed && it.last_run > first_id;
        let is_planned = |finding: &Finding| {
            let mut benchmarks = self.layout.benchmarks.iter();
            finding.benchmark.is_empty() || benchmarks.any(|it| it.name == finding.benchmark)
        };
        let open = self
            .parts
            .iter()
            .filter(is_open)
            .filter_map(|it| it.finding.clone());
        open.filter(|it| is_planned(it) && !known.contains(&it.subjects))
            .collect()
    }

    /// Whether it was cut short while it measured this part afresh. Starting over each time, a run
    /// with a deadline might never be finished.
    fn has_begun_anew(&self, finding: &Finding) -> bool {
        let mut inherited = self.layout.earlier.iter().flat_map(|it| &it.findings);
        self.run.state() != RunState::Finished
            && inherited.any(|it| it.subjects == finding.subjects)
    }

    /// The same plan and stages, on the nodes as they are now.
    fn lay_out(&self, fleet: Vec<Node>, asked: Plan) -> Result<Layout, LayoutError> {
        let (mut layout, mut fleet) = (self.layout.clone(), fleet.into_iter());
        for (node, now) in layout.nodes.iter_mut().zip(&mut fleet) {
            node.absent = now.absent;
            node.simulated |= now.simulated;
            if now.inventory.is_some() {
                (node.inventory, node.labels) = (now.inventory, now.labels);
            }
            if node.topology.is_empty() {
                node.topology = now.topology;
            }
        }
        layout.nodes.extend(fleet);
        layout.stages.retain(|stage| stage.retest.is_none());
        let plan = layout.plan.get_or_insert_default();
        // A retest that is resumed must still answer for its findings.
        let is_retest = asked.retest != 0 || plan.retest != 0;
        (plan.resume, plan.retest) = (asked.resume, if is_retest { self.run.id } else { 0 });
        plan.profile |= asked.profile;
        plan.scan |= asked.scan;
        plan.deadline_ms = asked.deadline_ms;
        if asked.timeout_ms != 0 {
            plan.timeout_ms = asked.timeout_ms;
        }
        if asked.pace != 0 && asked.pace != plan.pace && is_retest {
            return Err(LayoutError::RetestAtOtherPace);
        } else if asked.pace != 0 {
            plan.pace = asked.pace;
        }
        if !asked.label.is_empty() {
            plan.label = asked.label;
        }
        let before = layout.nodes.len();
        layout::exclude(plan, &mut layout.nodes, &asked.exclude)?;
        let left_out = (before - layout.nodes.len()) as u32;
        plan.wanted_agents = plan.wanted_agents.saturating_sub(left_out);
        layout::arrange(&mut layout.nodes, &Topology::default());
        layout::complete(&mut layout)?;
        Ok(layout)
    }
}
