//! The way to the task that owns the engine.

use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use super::links::Outgoing;
use crate::scheduling::engine::{Event, Fleet, LinkId};

const QUEUED_INPUTS: usize = 1024;

#[expect(clippy::large_enum_variant, reason = "nearly every input is an event")]
pub enum Input {
    Event(Event),
    Open(LinkId, Outgoing),
    Ask(Box<dyn FnOnce(&Fleet) + Send>),
}

#[derive(Clone)]
pub struct EngineHandle(mpsc::Sender<Input>);

impl EngineHandle {
    pub fn channel() -> (Self, mpsc::Receiver<Input>) {
        let (sender, receiver) = mpsc::channel(QUEUED_INPUTS);
        (Self(sender), receiver)
    }

    async fn send(&self, input: Input) -> tonic::Result<()> {
        self.0.send(input).await.map_err(|_| stopping())
    }

    pub async fn tell(&self, event: Event) -> tonic::Result<()> {
        self.send(Input::Event(event)).await
    }

    /// For a thread outside the runtime. An engine that has stopped needs no telling.
    pub fn tell_blocking(&self, event: Event) {
        let _ = self.0.blocking_send(Input::Event(event));
    }

    pub async fn open(&self, link: LinkId, outgoing: Outgoing) -> tonic::Result<()> {
        self.send(Input::Open(link, outgoing)).await
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Fleet) -> T + Send + 'static,
    ) -> tonic::Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(Input::Ask(Box::new(|fleet| drop(reply.send(look(fleet))))))
            .await?;
        answer.await.map_err(|_| stopping())
    }
}

pub fn stopping() -> Status {
    Status::unavailable("the coordinator is stopping")
}
