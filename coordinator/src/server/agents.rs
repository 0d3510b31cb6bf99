//! The agents' service: each stream becomes events for the engine.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use fleetmark_proto::v1::{
    AgentMessage, CoordinatorMessage, agent_message::Kind, agents_server::Agents,
};
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Request, Response, Status, Streaming, codegen::BoxStream};

use super::{catalogues::CatalogueService, handle::EngineHandle};
use crate::scheduling::engine::{Event, LinkId};

const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
/// Several for each seat of the largest agent.
const QUEUED_MESSAGES: usize = 2048;

pub struct AgentService {
    engine: EngineHandle,
    catalogues: CatalogueService,
    next_link: AtomicU64,
}

impl AgentService {
    pub fn new(engine: EngineHandle, catalogues: CatalogueService) -> Self {
        Self {
            engine,
            catalogues,
            next_link: AtomicU64::new(0),
        }
    }
}

#[tonic::async_trait]
impl Agents for AgentService {
    type JoinStream = BoxStream<CoordinatorMessage>;

    async fn join(
        &self,
        request: Request<Streaming<AgentMessage>>,
    ) -> tonic::Result<Response<Self::JoinStream>> {
        let mut incoming = request.into_inner();
        let first = tokio::time::timeout(HELLO_TIMEOUT, incoming.message()).await;
        let first = first.map_err(|_| Status::deadline_exceeded("no Hello came"))??;
        let Some(Kind::Hello(mut hello)) = first.and_then(|message| message.kind) else {
            return Err(Status::invalid_argument(
                "an agent's stream must open with Hello",
            ));
        };
        self.catalogues.complete(&mut hello)?;
        let link = LinkId(self.next_link.fetch_add(1, Ordering::Relaxed));
        let (outgoing, stream) = mpsc::channel(QUEUED_MESSAGES);
        let engine = self.engine.clone();
        tokio::spawn(async move {
            let name: String = hello.name.chars().take(128).collect();
            tracing::debug!("agent {name:?} connected");
            engine.open(link, outgoing).await?;
            engine
                .tell(Event::Message(link, Kind::Hello(hello)))
                .await?;
            while let Ok(Some(message)) = incoming.message().await {
                if let Some(kind) = message.kind {
                    engine.tell(Event::Message(link, kind)).await?;
                }
            }
            tracing::debug!("agent {name:?} disconnected");
            engine.tell(Event::Closed(link)).await
        });
        let messages = ReceiverStream::new(stream).map(|message| *message);
        Ok(Response::new(Box::pin(messages)))
    }
}
