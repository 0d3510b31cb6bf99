//! The agent's loop, which carries out what its job table decides.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use fleetmark_program::service::Manager;
use fleetmark_proto::v1::{
    Cause, Hello, Survey, Surveyed, agent_message, coordinator_message::Kind,
};
use tokio::{
    sync::mpsc,
    time::{Interval, MissedTickBehavior, interval, sleep_until, timeout},
};
use tracing::{debug, info, warn};

use crate::{
    child::when,
    jobs::{Action, JobTable},
    link::{Dialer, Link, Refusal},
    pause::PauseLock,
    survey::{Surveyor, Update, update_hello, update_nics},
    worker::{Event, Order, Port, WorkerId, Workers},
};

/// Leaving takes at most these two: for workers to die, then for the coordinator to hear.
const LEAVING_STEPS: [Duration; 2] = [Duration::from_millis(1000), Duration::from_millis(700)];
const LEAVING: &str = "its agent was stopped";
/// How often the pause folder is read. It is also read before each job.
const LOOK_PERIOD: Duration = Duration::from_millis(250);
const EVENTS_A_STEP: usize = 256;

pub struct Agent<W> {
    hello: Hello,
    jobs: JobTable,
    link: Option<Link>,
    workers: W,
    /// For each worker that has not ended.
    orders: HashMap<WorkerId, mpsc::UnboundedSender<Order>>,
    event_sender: mpsc::UnboundedSender<(WorkerId, Event)>,
    events: mpsc::UnboundedReceiver<(WorkerId, Event)>,
    /// Workers that have ended, and whose processes cannot be killed.
    stuck: usize,
    surveyor: Option<Surveyor>,
    pause_lock: Option<PauseLock>,
    looks: Option<Interval>,
    manager: Manager,
    pings: Option<Interval>,
}

impl<W: Workers> Agent<W> {
    /// An agent that introduces itself with `hello`, and has `workers` do its jobs.
    pub fn new(hello: Hello, workers: W) -> Self {
        let gpus = hello.inventory.iter().flat_map(|inventory| &inventory.gpus);
        let mut jobs = JobTable::default();
        jobs.gpus = gpus.map(|gpu| gpu.uuid.clone()).collect();
        let (event_sender, events) = mpsc::unbounded_channel();
        Self {
            jobs,
            hello: Hello {
                takes_worlds: true,
                ..hello
            },
            link: None,
            workers,
            orders: HashMap::new(),
            event_sender,
            events,
            stuck: 0,
            surveyor: None,
            pause_lock: None,
            looks: None,
            manager: Manager::default(),
            pings: None,
        }
    }

    /// Makes it look at its node again whenever the coordinator asks.
    pub fn with_surveyor(mut self, surveyor: Surveyor) -> Self {
        self.hello.takes_surveys = true;
        self.surveyor = Some(surveyor);
        self
    }

    /// Makes it keep `manager` informed, and obey the pauses at `pause_lock`.
    pub fn with_manager(self, manager: Manager, pause_lock: Option<PauseLock>) -> Self {
        Self {
            looks: pause_lock.is_some().then(|| every(LOOK_PERIOD)),
            pings: manager.ping_period().map(every),
            pause_lock,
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
        let actions = self.check_pause(|pause_lock| pause_lock.look());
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
    /// if a pause or a survey makes its greeting untrue.
    async fn join(&mut self, dialer: &mut Dialer) -> Result<(), Refusal> {
        let hello = Hello {
            seats: self.jobs.seats(),
            pause_reason: self.jobs.pause_reason().unwrap_or_default().into(),
            ..self.hello.clone()
        };
        let joining = dialer.join(&hello);
        tokio::pin!(joining);
        let (link, welcome) = loop {
            tokio::select! {
                joined = &mut joining => break joined?,
                () = self.step() => {}
            }
            if self.jobs.pause_reason().unwrap_or_default() != hello.pause_reason
                || (&self.hello.inventory, &self.hello.offers) != (&hello.inventory, &hello.offers)
            {
                return Ok(());
            }
        };
        self.link = Some(link);
        let actions = self.jobs.on_message(Kind::Welcome(welcome), Instant::now());
        self.perform(actions);
        Ok(())
    }

    /// Handles one message or timer, or some events. Cancelling it loses nothing.
    async fn step(&mut self) {
        let tick = self.jobs.next_tick().map(|at| sleep_until(at.into()));
        let mut events = Vec::new();
        let actions = tokio::select! {
            message = when(self.link.as_mut().map(Link::receive)) => match message {
                Ok(message) => self.on_message(message),
                Err(why) => {
                    warn!("lost the coordinator: {why}");
                    self.link = None;
                    Vec::new()
                }
            },
            1.. = self.events.recv_many(&mut events, EVENTS_A_STEP) => {
                let handle = |(worker, event)| self.on_event(worker, event);
                events.into_iter().flat_map(handle).collect()
            }
            Some((number, update)) = when(self.surveyor.as_mut().map(Surveyor::answer)) => {
                self.on_survey(number, update)
            }
            () = when(tick) => self.jobs.tick(Instant::now()),
            _ = when(self.looks.as_mut().map(Interval::tick)) => self.check_pause(|pause_lock| pause_lock.look()),
            _ = when(self.pings.as_mut().map(Interval::tick)) => return self.manager.ping(),
        };
        self.perform(actions);
    }

    fn on_message(&mut self, message: Kind) -> Vec<Action> {
        let mut actions = match message {
            Kind::Start(_) => self.check_pause(PauseLock::enter),
            Kind::Survey(survey) => {
                // The driver of a node that is in use is left alone.
                let whole = survey.whole && self.jobs.pause_reason().is_none();
                self.surveyor
                    .iter()
                    .for_each(|it| it.ask(Survey { whole, ..survey }));
                let under_way = agent_message::Kind::Surveyed(Surveyed {
                    number: survey.number,
                    under_way: true,
                    ..Surveyed::default()
                });
                Vec::from_iter(whole.then_some(Action::Send(under_way)))
            }
            _ => Vec::new(),
        };
        actions.extend(self.jobs.on_message(message, Instant::now()));
        actions
    }

    fn on_survey(&mut self, number: u64, update: Update) -> Vec<Action> {
        let mut answer = Surveyed {
            number,
            ..Surveyed::default()
        };
        let before = (self.hello.offers.clone(), self.hello.checks.clone());
        match update {
            Update::Nics(nics) => update_nics(&mut self.hello, nics),
            Update::Whole(findings) => {
                let has_every_gpu = update_hello(&mut self.hello, &findings);
                if self.hello.offers != before.0 {
                    findings.log();
                }
                if has_every_gpu {
                    let gpus = findings.inventory.gpus;
                    self.jobs.gpus = gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
                    self.workers.set_gpus(gpus);
                }
            }
        }
        let now = (self.hello.offers.clone(), self.hello.checks.clone());
        if now != before {
            (answer.offers, answer.checks) = now;
        }
        answer.inventory.clone_from(&self.hello.inventory);
        vec![Action::Send(agent_message::Kind::Surveyed(answer))]
    }

    fn check_pause(&mut self, look: fn(&mut PauseLock) -> Option<String>) -> Vec<Action> {
        let reason = self.pause_lock.as_mut().and_then(look);
        if reason.is_some() {
            self.workers.dismiss_spares();
        }
        match reason.as_deref() {
            same if same == self.jobs.pause_reason() => return Vec::new(),
            Some(reason) => info!("paused: {reason}"),
            None => info!("resumed"),
        }
        self.jobs.set_pause(reason)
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
        self.jobs.on_event(worker, event, Instant::now())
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
        if !is_busy && let Some(pause_lock) = &mut self.pause_lock {
            pause_lock.leave();
        }
        self.manager.status(|| match self.jobs.pause_reason() {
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
        let actions = self.jobs.stop_all(LEAVING);
        self.perform(actions);
        let _ = timeout(for_workers, self.wait_for_workers()).await;
        let actions = self.jobs.end_all(LEAVING);
        self.perform(actions);
        if let Some(link) = self.link {
            let _ = timeout(for_coordinator, link.close()).await;
        }
    }

    /// Does not listen to the coordinator, so that no new job starts.
    async fn wait_for_workers(&mut self) {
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
