//! The stream to the coordinator.

mod dialer;
mod offers;

use std::time::Duration;

use fleetmark_proto::{
    Connection, MAX_MESSAGE_BYTES, SILENT_HEARTBEATS,
    v1::{
        AgentMessage, CoordinatorMessage, Goodbye, Heartbeat, Hello, Welcome, agent_message,
        agents_client::AgentsClient, coordinator_message::Kind,
    },
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

pub use dialer::{Credentials, Dialer, Refusal};

use crate::text::plain;

/// Keeps a coordinator's odd heartbeat period from making the agent spin.
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(10);

/// A stream on which the agent has been welcomed.
pub struct Link {
    /// Needs no bound: a coordinator that stops reading is silent too, and is given up.
    outbox: mpsc::UnboundedSender<AgentMessage>,
    inbox: Streaming<CoordinatorMessage>,
    heartbeat: Duration,
    last_beat: Instant,
    last_heard: Instant,
}

impl Link {
    async fn open(connection: Connection, mut hello: Hello) -> Result<(Self, Welcome), Status> {
        offers::prepare(&mut hello, connection.clone()).await;
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let kind = Some(agent_message::Kind::Hello(hello));
        let _ = outbox.send(AgentMessage { kind });
        let mut client = AgentsClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let joined = client.join(UnboundedReceiverStream::new(outgoing)).await?;
        let mut inbox = joined.into_inner();
        while let Some(message) = inbox.message().await? {
            if let Some(Kind::Welcome(welcome)) = message.kind {
                let heartbeat = Duration::from_millis(welcome.heartbeat_ms.into());
                let link = Self {
                    outbox,
                    inbox,
                    heartbeat: heartbeat.max(SHORTEST_HEARTBEAT),
                    last_beat: Instant::now(),
                    last_heard: Instant::now(),
                };
                return Ok((link, welcome));
            }
        }
        Err(Status::unavailable(
            "it closed the connection without accepting this agent",
        ))
    }

    /// A broken stream shows in [`receive`](Self::receive), not here.
    pub fn send(&self, kind: agent_message::Kind) {
        let _ = self.outbox.send(AgentMessage { kind: Some(kind) });
    }

    /// Keeps the heartbeat going until the next message of a known kind, or says why the stream is
    /// lost. Cancelling it loses nothing.
    pub async fn receive(&mut self) -> Result<Kind, String> {
        loop {
            let patience = self.heartbeat * SILENT_HEARTBEATS;
            tokio::select! {
                biased;
                () = sleep_until(self.last_beat + self.heartbeat) => {
                    self.last_beat = Instant::now();
                    self.send(agent_message::Kind::Heartbeat(Heartbeat {}));
                }
                message = self.inbox.message() => {
                    let message = message.map_err(|status| explain(&status))?;
                    self.last_heard = Instant::now();
                    if let Some(kind) = message.ok_or("it closed the stream")?.kind {
                        return Ok(kind);
                    }
                }
                () = sleep_until(self.last_heard + patience) => {
                    return Err(format!("it was silent for {}", humantime::format_duration(patience)));
                }
            }
        }
    }

    /// Says goodbye, and waits for the coordinator to hang up, which shows that it has heard all.
    pub async fn close(mut self) {
        self.send(agent_message::Kind::Goodbye(Goodbye {}));
        drop(self.outbox);
        while let Ok(Some(_)) = self.inbox.message().await {}
    }
}

fn explain(status: &Status) -> String {
    match status.message() {
        "" => status.code().to_string(),
        message => plain(message, 500),
    }
}
