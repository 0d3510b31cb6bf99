//! `coordinator submit`.

use std::{collections::HashSet, time::Duration};

use clap::Args;
use fleetmark_proto::v1::{Agent, AgentState, Plan};
use tokio::time::{Instant, sleep};

use super::{
    client::{Client, Remote},
    exit::Exit,
    follow,
    interrupt::Interrupt,
    output::{PrintArgs, Printer, say},
    request::{PlanArgs, Request},
};
use crate::{
    layout,
    view::{self, words},
};

/// A shorter wait for agents is not worth a word.
const QUIET_WAIT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Submit {
    /// Print the run's number and leave it going
    #[arg(long, conflicts_with_all = ["dry_run", "trace"])]
    detach: bool,
    #[command(flatten)]
    print: PrintArgs,
    #[command(flatten)]
    plan: PlanArgs,
    #[command(flatten)]
    remote: Remote,
}

impl Submit {
    pub async fn execute(self) -> anyhow::Result<Exit> {
        let Request { mut plan, wait } = self.plan.resolve()?;
        let PrintArgs {
            dry_run,
            output,
            trace,
        } = self.print;
        let printer = Printer::open(output, trace)?;
        plan.profile |= printer.needs_profile();
        let mut client = Client::connect(self.remote).await?;
        if plan.wanted_agents > 0 {
            wait_for_agents(&mut client, wait, |agents| awaited(&plan, agents)).await?;
        }
        if dry_run {
            return printer.preview(&client.preview(&plan).await?);
        }
        // Caught from here on, so that the user always learns of a run that has begun.
        let interrupt = Interrupt::catch()?;
        let run = client.submit(&plan).await?;
        if self.detach {
            output.print(|out, format| view::run_status(out, format, &run))?;
            return Ok(Exit::Complete);
        }
        follow::and_print(client, run.id, interrupt, printer).await
    }
}

pub fn is_usable(agent: &Agent) -> bool {
    matches!(agent.state(), AgentState::Idle | AgentState::Busy)
}

/// How many more agents the plan waits for. If it names its nodes, no others count.
fn awaited(plan: &Plan, agents: &[Agent]) -> usize {
    let named: HashSet<String> = layout::named_nodes(plan).into_iter().collect();
    let mut wanted = plan.wanted_agents as usize;
    if !named.is_empty() {
        wanted = wanted.min(named.len());
    }
    let has_joined = |agent: &Agent| is_usable(agent) || agent.state() == AgentState::Paused;
    let counts =
        |agent: &&Agent| has_joined(agent) && (named.is_empty() || named.contains(&agent.name));
    wanted.saturating_sub(agents.iter().filter(counts).count())
}

/// Waits until `awaited` counts no more agents to come, or until `limit` has passed.
pub async fn wait_for_agents(
    client: &mut Client,
    limit: Duration,
    awaited: impl Fn(&[Agent]) -> usize,
) -> anyhow::Result<()> {
    let start = Instant::now();
    let written = humantime::format_duration(limit);
    let mut announced = false;
    loop {
        let agents = match awaited(&client.agents().await?) {
            0 => return Ok(()),
            count => words::counted(count as u64, "agent"),
        };
        let waited = start.elapsed();
        if waited >= limit {
            say(&format!(
                "Going on without {agents} that did not join in {written}."
            ));
            return Ok(());
        }
        if waited >= QUIET_WAIT && !announced {
            say(&format!("Waiting up to {written} for {agents} to join."));
            announced = true;
        }
        // Asking ever less often adds a twentieth to the wait, and spares a large fleet.
        let pause = (waited / 20).clamp(Duration::from_millis(5), Duration::from_secs(1));
        sleep(pause.min(limit - waited)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agents_outside_the_named_nodes_do_not_end_the_wait() {
        let agents = ["a", "b", "c"].map(|name| Agent {
            name: name.into(),
            state: AgentState::Idle.into(),
            ..Agent::default()
        });
        for (nodes, wanted_agents, left) in
            [("", 4, 1), ("a d", 2, 1), ("d e", 1, 1), ("a b", 5, 0)]
        {
            let plan = Plan {
                nodes: nodes.split_whitespace().map(Into::into).collect(),
                wanted_agents,
                ..Plan::default()
            };
            assert_eq!(awaited(&plan, &agents), left, "{nodes}");
        }
    }
}
