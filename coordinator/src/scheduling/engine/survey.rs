//! Asking agents to look at their nodes again, and what a run makes of their answers.

use std::time::Duration;

use fleetmark_proto::v1::{Layout, Nic, Survey, coordinator_message::Kind};

use super::{World, fleet::AgentId};

/// How long a run that has measured waits for its agents' NICs.
const NIC_PATIENCE: Duration = Duration::from_secs(5);

impl World {
    /// Asks those of the agents that can answer, and returns them.
    pub(super) fn survey(&mut self, agents: &[AgentId], whole: bool) -> Vec<AgentId> {
        self.last_survey += 1;
        let number = self.last_survey;
        let can_answer =
            |&id: &AgentId| self.fleet[id].takes_surveys && self.fleet[id].link().is_some();
        let asked = Vec::from_iter(agents.iter().copied().filter(can_answer));
        for &agent in &asked {
            self.fleet[agent].open_survey = Some(number);
            self.send(agent, Kind::Survey(Survey { number, whole }));
        }
        asked
    }
}

/// The look at the NICs between a run's last cell and its diagnosis. It shows the errors that the
/// run has caused, and ports that have come up or gone down meanwhile.
pub struct NicSurvey {
    awaited: Vec<AgentId>,
    deadline: Duration,
}

impl NicSurvey {
    pub fn start(agents: &[AgentId], world: &mut World) -> Self {
        Self {
            awaited: world.survey(agents, false),
            deadline: world.now + NIC_PATIENCE,
        }
    }

    pub fn is_over(&mut self, world: &World) -> bool {
        let has_answered = |id: &mut AgentId| world.fleet[*id].open_survey.is_none();
        while self.awaited.pop_if(has_answered).is_some() {}
        self.awaited.is_empty() || world.now >= self.deadline
    }
}

/// The layout with its nodes' NICs as they are now, if that changes it. `agents` are by node.
pub fn with_present_nics(layout: &Layout, agents: &[AgentId], world: &World) -> Option<Layout> {
    let mut changed = None;
    for (index, (node, &agent)) in layout.nodes.iter().zip(agents).enumerate() {
        let agent = &world.fleet[agent];
        let (Some(before), Some(now)) = (&node.inventory, &agent.node.inventory) else {
            continue;
        };
        let compared = |nic: &Nic| {
            let earlier = before.nics.iter().find(|it| it.name == nic.name);
            let rise = |it: &Nic| {
                it.new_errors
                    .saturating_add(nic.errors.saturating_sub(it.errors))
            };
            Nic {
                new_errors: earlier.map_or(0, rise),
                ..nic.clone()
            }
        };
        if agent.takes_surveys && before.nics != now.nics {
            let layout = changed.get_or_insert_with(|| layout.clone());
            let inventory = layout.nodes[index].inventory.get_or_insert_default();
            inventory.nics = now.nics.iter().map(compared).collect();
        }
    }
    changed
}
