//! `coordinator submit`.

use std::collections::HashSet;

use clap::Args;
use fleetmark_proto::v1::{Agent, AgentState, Plan};
use prost::Message;

use super::{
    client::{Client, Remote},
    exit::Exit,
    follow,
    interrupt::Interrupt,
    output::PrintArgs,
    pending::Pending,
    request::{PlanArgs, Request},
    wait::{is_usable, wait_for_agents},
};
use crate::scheduling::{layout, names};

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
        let mut request = self.plan.resolve()?;
        let (dry_run, output) = (self.print.dry_run, self.print.output);
        let printer = self.print.open(&mut request.plan)?;
        let mut client = Client::connect(self.remote).await?;
        // As it was typed, since the run that a first try has made may have taken the label.
        let asked = [
            client.identity().as_bytes(),
            format!("{:?}", request.earlier).as_bytes(),
            &request.plan.encode_to_vec(),
        ]
        .concat();
        request.look_up(&mut client).await?;
        let Request { plan, wait, .. } = request;
        let has_reach = plan.limits.iter().any(|it| it.reach != 0);
        if plan.retest != 0 || !plan.exclude.is_empty() || has_reach {
            // The first release would ignore these in silence, and it lacks this call.
            client.status(false).await?;
        }
        if plan.wanted_agents > 0 {
            wait_for_agents(&mut client, wait, |agents| awaited(&plan, agents)).await?;
        }
        if dry_run {
            return printer.preview(&client.preview(&plan).await?);
        }
        // Caught from here on, so that the user always learns of a run that has begun.
        let interrupt = Interrupt::catch()?;
        let pending = Pending::open(&asked)?;
        let run = match client.submit(&plan, &pending.id).await {
            Err(error) if Exit::of_error(&error) == Exit::Unreachable => {
                return Err(Exit::Unreachable.because(format!("{error:#}\n{}", pending.advice())));
            }
            answer => {
                pending.close();
                answer?
            }
        };
        if self.detach {
            output.print(|out, format| fleetmark_output::run_status(out, format, &run))?;
            return Ok(Exit::Complete);
        }
        follow::and_print(client, run.id, interrupt, printer).await
    }
}

/// How many more agents the plan waits for. Only those of its own nodes count.
fn awaited(plan: &Plan, agents: &[Agent]) -> usize {
    let mut plan = plan.clone();
    names::adopt(
        &mut plan,
        &Vec::from_iter(agents.iter().map(|it| it.name.clone())),
    );
    let [named, excluded] = [layout::named_nodes(&plan), plan.exclude].map(HashSet::<_>::from_iter);
    let mut wanted = plan.wanted_agents as usize;
    if !named.is_empty() {
        wanted = wanted.min(named.difference(&excluded).count());
    }
    let has_joined = |agent: &Agent| is_usable(agent) || agent.state() == AgentState::Paused;
    let is_own =
        |name: &String| (named.is_empty() || named.contains(name)) && !excluded.contains(name);
    let counts = |agent: &&Agent| has_joined(agent) && is_own(&agent.name);
    wanted.saturating_sub(agents.iter().filter(counts).count())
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
            [("", 4, 1), ("a d", 2, 1), ("d e", 1, 1), ("a b.lab", 5, 0)]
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
