//! Measures idle nodes again and again, those that have waited longest first.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    time::Duration,
};

use fleetmark_plan::hostlist;
use fleetmark_program::unix_ms;
use fleetmark_proto::v1::{NodeStatus, Plan, Run, SubmitRequest};
use tokio::time::sleep;

use super::runs::{Order, RunService};
use crate::scheduling::{
    engine::{Fleet, GAVE_WAY},
    names,
};

/// A run of this size is soon over, so little is lost when it gives way.
const MOST_NODES: usize = 64;
/// A node needs others to be compared with, so some are measured early if too few are due.
const LEAST_NODES: usize = 8;
const LONGEST_POLL: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

pub struct Patrol {
    pub plan: Plan,
    pub every: Duration,
    /// How many of its runs are kept.
    pub keep: usize,
}

impl Patrol {
    pub(super) async fn go(self, service: RunService) -> Infallible {
        let poll = (self.every / 10).clamp(Duration::from_millis(200), LONGEST_POLL);
        // When each node's turn last began, which the history does not say if it measured nothing.
        let (mut tried, mut last_idle) = (HashMap::new(), 0);
        loop {
            sleep(poll).await;
            let idle = service.engine.ask(Fleet::idle).await.unwrap_or_default();
            // Agents that are still joining should be in the same run.
            if std::mem::replace(&mut last_idle, idle.len()) < idle.len() {
                continue;
            }
            if let Err(status) = self.measure(&service, idle, &mut tried).await {
                tracing::warn!("the patrol cannot run: {}", status.message());
                sleep(self.every.min(LONGEST_PAUSE)).await;
            }
        }
    }

    async fn measure(
        &self,
        service: &RunService,
        mut idle: Vec<String>,
        tried: &mut HashMap<String, u64>,
    ) -> tonic::Result<()> {
        let mut plan = self.plan.clone();
        names::adopt(&mut plan, &idle);
        let [named, excluded] = [&plan.nodes, &plan.exclude].map(HashSet::<_>::from_iter);
        idle.retain(|it| (named.is_empty() || named.contains(it)) && !excluded.contains(it));
        let read = service
            .storage
            .read(|store| Ok([store.history(true).all()?, store.history(false).all()?]));
        let known: HashMap<String, NodeStatus> = read
            .await?
            .into_iter()
            .flatten()
            .map(|it| (it.0, it.2))
            .collect();
        let status = |name: String| {
            let mut status = known.get(&name).cloned().unwrap_or_default();
            status.patrolled_ms = status
                .patrolled_ms
                .max(tried.get(&name).copied().unwrap_or(0));
            NodeStatus { name, ..status }
        };
        let nodes = choose(
            idle.into_iter().map(status).collect(),
            self.every,
            unix_ms(),
        );
        if nodes.is_empty() {
            return Ok(());
        }
        let plan = Plan {
            nodes: nodes.clone(),
            exclude: Vec::new(),
            ..plan
        };
        let (layout, _) = service.lay_out(SubmitRequest { plan: Some(plan) }).await?;
        let order = Order {
            is_patrol: true,
            ..Default::default()
        };
        let mut run = service.clone().queue(layout, order).await?;
        tracing::info!(
            "run {} patrols {}",
            run.id,
            fleetmark_results::words::nodes(nodes.iter().map(String::as_str))
        );
        while !run.state().has_ended() {
            sleep(Duration::from_millis(200)).await;
            run = service.run(run.id).await?;
        }
        if !run.reason.starts_with(GAVE_WAY) {
            let is_paused = |fleet: &Fleet, node: &String| {
                fleet.named(node).is_some_and(|it| fleet[it].is_paused())
            };
            let had_turn = service.engine.ask(move |fleet| {
                Vec::from_iter(nodes.into_iter().filter(|it| !is_paused(fleet, it)))
            });
            tried.extend(
                had_turn
                    .await?
                    .into_iter()
                    .map(|node| (node, run.submitted_ms)),
            );
        }
        self.delete_old_runs(service).await
    }

    async fn delete_old_runs(&self, service: &RunService) -> tonic::Result<()> {
        let keep = self.keep;
        let deleted = service.storage.call(move |writer| {
            let is_own = |run: &Run| run.patrol && run.state().has_ended();
            let mut runs = Vec::from_iter(writer.store().runs()?.into_iter().rev().filter(is_own));
            // Those that gave way have measured little, so they go first.
            runs.sort_by_key(|run| run.reason.starts_with(GAVE_WAY));
            let old = Vec::from_iter(runs.iter().skip(keep).map(|run| run.id));
            match old.is_empty() || writer.store().is_history_behind()? {
                true => Ok(()),
                false => writer.delete(&old),
            }
        });
        deleted.await?;
        service.storage.clone().sweep().await
    }
}

/// Those of the idle nodes that the next run is to measure.
fn choose(mut idle: Vec<NodeStatus>, every: Duration, now_ms: u64) -> Vec<String> {
    let is_due = |node: &NodeStatus| node.patrolled_ms + every.as_millis() as u64 <= now_ms;
    idle.sort_by(|a, b| {
        let order = |it: &NodeStatus| (!is_due(it), it.measured_ms.max(it.patrolled_ms));
        order(a)
            .cmp(&order(b))
            .then_with(|| hostlist::natural_cmp(&a.name, &b.name))
    });
    let count = match idle.iter().filter(|it| is_due(it)).count() {
        0 => 0,
        due => due.clamp(LEAST_NODES, MOST_NODES),
    };
    idle.into_iter().take(count).map(|it| it.name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_unmeasured_go_first_and_a_few_get_company() {
        let nodes = |patrolled: fn(u64) -> u64| {
            let node = |it| NodeStatus {
                name: format!("n{it}"),
                measured_ms: patrolled(it),
                patrolled_ms: patrolled(it),
            };
            choose((0..100).map(node).collect(), Duration::from_secs(1), 5000)
        };
        let all_due = nodes(|it| 1000 - it);
        assert_eq!(
            (all_due.len(), &*all_due[0], &*all_due[63]),
            (64, "n99", "n36")
        );
        let one_due = nodes(|it| if it == 50 { 0 } else { 4500 + it });
        assert_eq!(one_due.join(" "), "n50 n0 n1 n2 n3 n4 n5 n6");
        assert_eq!(nodes(|_| 4001), [""; 0]);
    }
}
