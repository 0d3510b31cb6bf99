//! The one task that owns the engine: it feeds it events and the time, and carries out its actions.

use std::time::Duration;

use anyhow::anyhow;
use fleetmark_proto::v1::coordinator_message::Kind;
use tokio::{sync::mpsc, time::Instant};

use super::{handle::Input, links::Links, review::Reviewer, storage::Storage};
use crate::scheduling::engine::{Action, Engine, Event};

const TICK: Duration = Duration::from_millis(100);
/// If we were frozen ourselves, that is no reason to think that every agent went silent.
const LONGEST_STEP: Duration = Duration::from_millis(500);

pub async fn drive(
    mut engine: Engine,
    mut inputs: mpsc::Receiver<Input>,
    storage: Storage,
    reviewer: Reviewer,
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
                Action::Review { run, may_retest } => {
                    drop(tokio::spawn(reviewer.clone().review(run, may_retest)))
                }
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
