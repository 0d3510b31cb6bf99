//! The one task that owns the engine: it feeds it events and the time, and carries out its actions.

use std::time::Duration;

use anyhow::anyhow;
use fleetmark_proto::v1::coordinator_message::Kind;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};
use tonic::Status;

use super::{
    links::{Links, Outgoing},
    review::Reviewer,
    storage::Storage,
};
use crate::engine::{Action, Engine, Event, Fleet, LinkId};

const TICK: Duration = Duration::from_millis(100);
/// If we were frozen ourselves, that is no reason to think that every agent went silent.
const LONGEST_STEP: Duration = Duration::from_millis(500);
const QUEUED_INPUTS: usize = 1024;

#[expect(clippy::large_enum_variant, reason = "nearly every input is an event")]
pub enum Input {
    Event(Event),
    Open(LinkId, Outgoing),
    Ask(Box<dyn FnOnce(&Fleet) + Send>),
}

/// A handle on that task.
#[derive(Clone)]
pub struct Driver(mpsc::Sender<Input>);

impl Driver {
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

pub async fn drive(
    mut engine: Engine,
    mut inputs: mpsc::Receiver<Input>,
    storage: Storage,
    mut reviewer: Reviewer,
) -> anyhow::Error {
    let mut links = Links::default();
    let mut ticks = tokio::time::interval(TICK);
    let (mut now, mut last_reading) = (Duration::ZERO, Instant::now());
    loop {
        let input = tokio::select! {
            biased;
            _ = ticks.tick() => Some(Input::Event(Event::Tick)),
            input = inputs.recv() => input,
        };
        let event = match input {
            None => return anyhow!("the engine has nobody left to hear from"),
            Some(Input::Event(event)) => event,
            Some(Input::Open(link, outgoing)) => {
                links.open(link, outgoing);
                continue;
            }
            Some(Input::Ask(look)) => {
                look(engine.fleet());
                continue;
            }
        };
        match &event {
            Event::Closed(link) => links.remove(*link),
            Event::Message(link, _) if !links.is_open(*link) => continue,
            _ => {}
        }
        let reading = Instant::now();
        now += (reading - last_reading).min(LONGEST_STEP);
        last_reading = reading;
        let is_tick = matches!(event, Event::Tick);
        let is_commit = matches!(event, Event::Stored(_));
        for action in engine.handle(now, event) {
            match action {
                Action::Store(run, change) => storage.change(run, change),
                Action::Review { run, may_retest } => reviewer.review(run, may_retest),
                Action::Send(link, forget @ Kind::Forget(_)) if is_commit => {
                    links.send_later(link, forget)
                }
                Action::Send(link, message) => links.send(link, message),
                Action::Close(link, refusal) => links.close(link, refusal),
            }
        }
        // Ticks go first, so slow ones in a row would keep every agent from being heard.
        if is_tick {
            ticks.reset();
        }
    }
}
