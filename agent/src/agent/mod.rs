//! The agent's loop, which carries out what the ledger decides.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use fleetmark_proto::v1::{Cause, Hello, coordinator_message::Kind};
use tokio::{
    sync::mpsc,
    time::{sleep_until, timeout},
};
use tracing::{debug, info, warn};

use crate::{
    child::when,
    ledger::{Action, Ledger},
    link::{Dialer, Link, Refusal},
    worker::{Event, Order, Port, WorkerId, Workers},
};

/// Leaving takes at most these two: for workers to die, then for the coordinator to hear.
const LEAVING_STEPS: [Duration; 2] = [Duration::from_millis(1000), Duration::from_millis(700)];
const LEAVING: &str = "its agent was stopped";

pub struct Agent<W> {
    hello: Hello,
    ledger: Ledger,
    link: Option<Link>,
    workers: W,
    /// For each worker that has not ended.
    orders: HashMap<WorkerId, mpsc::UnboundedSender<Order>>,
    event_sender: mpsc::UnboundedSender<(WorkerId, Event)>,
    events: mpsc::UnboundedReceiver<(WorkerId, Event)>,
}

impl<W: Workers> Agent<W> {
    /// An agent that introduces itself with `hello`, and has `workers` do its jobs.
    pub fn new(hello: Hello, workers: W) -> Self {
        let gpus = hello.inventory.iter().flat_map(|inventory| &inventory.gpus);
        let (event_sender, events) = mpsc::unbounded_channel();
        Self {
            ledger: Ledger::new(gpus.map(|gpu| gpu.uuid.clone()).collect()),
            hello,
            link: None,
            workers,
            orders: HashMap::new(),
            event_sender,
            events,
        }
    }

    /// Works for the coordinator until `stop` resolves or the coordinator refuses this agent.
    pub async fn run(
        mut self,
        mut dialer: Dialer,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Refusal> {
        let result = tokio::select! {
            refusal = self.serve(&mut dialer) => Err(refusal),
            () = stop => Ok(()),
        };
        self.leave().await;
        result
    }

    async fn serve(&mut self, dialer: &mut Dialer) -> Refusal {
        loop {
            if let Err(refusal) = self.join(dialer).await {
                return refusal;
            }
            while self.link.is_some() {
                self.step().await;
            }
        }
    }

    /// Workers carry on meanwhile, and what they measure is kept.
    async fn join(&mut self, dialer: &mut Dialer) -> Result<(), Refusal> {
        let hello = Hello {
            seats: self.ledger.seats(),
            ..self.hello.clone()
        };
        let joining = dialer.join(&hello);
        tokio::pin!(joining);
        let (link, welcome) = loop {
            tokio::select! {
                joined = &mut joining => break joined?,
                () = self.step() => {}
            }
        };
        self.link = Some(link);
        let actions = self
            .ledger
            .on_message(Kind::Welcome(welcome), Instant::now());
        self.perform(actions);
        Ok(())
    }

    /// Handles one message, event or timer. Cancelling it loses nothing.
    async fn step(&mut self) {
        let tick = self.ledger.next_tick().map(|at| sleep_until(at.into()));
        let actions = tokio::select! {
            message = when(self.link.as_mut().map(Link::receive)) => match message {
                Ok(message) => self.ledger.on_message(message, Instant::now()),
                Err(why) => {
                    warn!("lost the coordinator: {why}");
                    self.link = None;
                    return;
                }
            },
            Some((worker, event)) = self.events.recv() => self.on_event(worker, event),
            () = when(tick) => self.ledger.tick(Instant::now()),
        };
        self.perform(actions);
    }

    fn on_event(&mut self, worker: WorkerId, event: Event) -> Vec<Action> {
        match &event {
            Event::Ended(ending) => {
                self.orders.remove(&worker);
                match ending.cause() {
                    Cause::Complete | Cause::Aborted => debug!(?worker, ?ending, "a job ended"),
                    _ => info!("a job ended early: {}", ending.reason),
                }
            }
            Event::Stuck(reason) => warn!("{reason}"),
            Event::Freed => info!("a worker that was stuck has gone"),
            Event::Arrived { .. } | Event::Measured(_) | Event::Profiled(_) => {}
        }
        self.ledger.on_event(worker, event, Instant::now())
    }

    fn perform(&mut self, actions: Vec<Action>) {
        for action in actions {
            match action {
                Action::Send(message) => {
                    if let Some(link) = &self.link {
                        link.send(message);
                    }
                }
                Action::Launch(worker, start) => {
                    debug!(?worker, seat = ?start.seat, nodes = ?start.nodes, "a job starts");
                    let (orders, port) = Port::open(worker, self.event_sender.clone());
                    self.orders.insert(worker, orders);
                    self.workers.launch(start, port);
                }
                Action::Order(worker, order) => {
                    if let Some(orders) = self.orders.get(&worker) {
                        let _ = orders.send(order);
                    }
                }
            }
        }
    }

    async fn leave(mut self) {
        info!("leaving");
        let [for_workers, for_coordinator] = LEAVING_STEPS;
        let actions = self.ledger.stop_all(LEAVING);
        self.perform(actions);
        let _ = timeout(for_workers, self.see_workers_out()).await;
        let actions = self.ledger.end_all(LEAVING);
        self.perform(actions);
        if let Some(link) = self.link {
            let _ = timeout(for_coordinator, link.close()).await;
        }
    }

    /// Does not listen to the coordinator, so that no new job starts.
    async fn see_workers_out(&mut self) {
        while !self.orders.is_empty()
            && let Some((worker, event)) = self.events.recv().await
        {
            let actions = self.on_event(worker, event);
            self.perform(actions);
        }
    }
}

#[cfg(test)]
mod tests;
