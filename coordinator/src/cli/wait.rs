//! Waiting for agents to join. It polls, as the wire has no call that follows the fleet.

use std::time::Duration;

use fleetmark_program::say;
use fleetmark_proto::v1::{Agent, AgentState};
use fleetmark_results::words;
use tokio::time::{Instant, sleep};

use super::client::Client;

/// A shorter wait for agents is not worth a word.
const QUIET_WAIT: Duration = Duration::from_secs(2);

pub fn is_usable(agent: &Agent) -> bool {
    matches!(agent.state(), AgentState::Idle | AgentState::Busy)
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
