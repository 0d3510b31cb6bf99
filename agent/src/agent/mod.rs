//! The agent's loop, which carries out what the ledger decides.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use fleetmark_common::service::Manager;
use fleetmark_proto::v1::{Cause, Hello, coordinator_message::Kind};
use tokio::{
    sync::mpsc,
    time::{Interval, MissedTickBehavior, interval, sleep_until, timeout},
};
use tracing::{debug, info, warn};

use crate::{
    child::when,
    ledger::{Action, Ledger},
    link::{Dialer, Link, Refusal},
    pause::Gate,
    worker::{Event, Order, Port, WorkerId, Workers},
};

/// Leaving takes at most these two: for workers to die, then for the coordinator to hear.
const LEAVING_STEPS: [Duration; 2] = [Duration::from_millis(1000), Duration::from_millis(700)];
const LEAVING: &str = "its agent was stopped";
/// How often the pause folder is read. It is also read before each job.
const LOOK_PERIOD: Duration = Duration::from_millis(250);

pub struct Agent<W> {
    hello: Hello,
    ledger: Ledger,
    link: Option<Link>,
    workers: W,
    /// For each worker that has not ended.
    orders: HashMap<WorkerId, mpsc::UnboundedSender<Order>>,
    event_sender: mpsc::UnboundedSender<(WorkerId, Event)>,
    events: mpsc::UnboundedReceiver<(WorkerId, Event)>,
    /// Workers that have ended, and whose processes cannot be killed.
    stuck: usize,
    gate: Option<Gate>,
    looks: Option<Interval>,
    manager: Manager,
    pings: Option<Interval>,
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
            stuck: 0,
            gate: None,
            looks: None,
            manager: Manager::default(),
            pings: None,
        }
    }

    /// Makes it keep `manager` informed, and obey the pauses at `gate`.
    pub fn answering_to(self, manager: Manager, gate: Option<Gate>) -> Self {
        Self {
            looks: gate.is_some().then(|| every(LOOK_PERIOD)),
            pings: manager.ping_period().map(every),
            gate,
            manager,
            ..self
        }
    }

    /// Works for the coordinator until `stop` resolves or the coordinator refuses this agent.
    pub async fn run(
        mut self,
        mut dialer: Dialer,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Refusal> {
        let actions = self.check_pause(|gate| gate.look());
        self.perform(actions);
        self.manager.ready();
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

    /// Workers carry on meanwhile, and what they measure is kept. It gives up, to be called again,
    /// if a pause makes its greeting untrue.
    async fn join(&mut self, dialer: &mut Dialer) -> Result<(), Refusal> {
        let hello = Hello {
            seats: self.ledger.seats(),
            pause_reason: self.ledger.pause_reason().unwrap_or_default().into(),
            ..self.hello.clone()
        };
        let joining = dialer.join(&hello);
        tokio::pin!(joining);
        let (link, welcome) = loop {
            tokio::select! {
                joined = &mut joining => break joined?,
                () = self.step() => {}
            }
            if self.ledger.pause_reason().unwrap_or_default() != hello.pause_reason {
                return Ok(());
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
                Ok(message) => self.on_message(message),
                Err(why) => {
                    warn!("lost the coordinator: {why}");
                    self.link = None;
                    Vec::new()
                }
            },
            Some((worker, event)) = self.events.recv() => self.on_event(worker, event),
            () = when(tick) => self.ledger.tick(Instant::now()),
            _ = when(self.looks.as_mut().map(Interval::tick)) => self.check_pause(|gate| gate.look()),
            _ = when(self.pings.as_mut().map(Interval::tick)) => return self.manager.ping(),
        };
        self.perform(actions);
    }

    fn on_message(&mut self, message: Kind) -> Vec<Action> {
        let mut actions = match message {
            Kind::Start(_) => self.check_pause(Gate::enter),
            _ => Vec::new(),
        };
        actions.extend(self.ledger.on_message(message, Instant::now()));
        actions
    }

    fn check_pause(&mut self, look: fn(&mut Gate) -> Option<String>) -> Vec<Action> {
        let reason = self.gate.as_mut().and_then(look);
        if reason.is_some() {
            self.workers.dismiss_spares();
        }
        match reason.as_deref() {
            same if same == self.ledger.pause_reason() => return Vec::new(),
            Some(reason) => info!("paused: {reason}"),
            None => info!("resumed"),
        }
        self.ledger.set_pause(reason)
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
            Event::Stuck(reason) => {
                self.stuck += 1;
                warn!("{reason}");
            }
            Event::Freed => {
                self.stuck -= 1;
                info!("a worker that was stuck has gone");
            }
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
        self.show_state();
    }

    /// To whoever waits for a pause, and to systemd.
    fn show_state(&mut self) {
        let is_busy = !self.orders.is_empty() || self.stuck > 0;
        if !is_busy && let Some(gate) = &mut self.gate {
            gate.leave();
        }
        self.manager.status(|| match self.ledger.pause_reason() {
            Some(reason) => format!("paused: {reason}"),
            None if self.link.is_none() => "waiting for the coordinator".into(),
            None if is_busy => "busy".into(),
            None => "idle".into(),
        });
    }

    async fn leave(mut self) {
        info!("leaving");
        self.manager.stopping();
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

fn every(period: Duration) -> Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

#[cfg(test)]
mod tests;
