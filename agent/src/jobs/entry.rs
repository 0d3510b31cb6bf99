//! One seat, from its Start until it is forgotten.

use std::{
    mem,
    time::{Duration, Instant},
};

use fleetmark_proto::v1::{
    Arrive, Ending, Measured, Profile, Release, Report, Seat, Start, agent_message::Kind,
};
use prost::Message;

use super::Action;
use crate::worker::{Order, WorkerId};

/// The least time before each report that is not the last. A short job sends none.
const REPORT_GAPS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(13)];

pub enum State {
    /// For an earlier worker to leave its GPU.
    Waiting(Start),
    Running(WorkerId),
    Ended(Ending),
}

pub struct Entry {
    pub seat: Seat,
    /// Empty if it uses none.
    pub gpu: String,
    pub state: State,
    pub profile: Option<Profile>,
    exchanges: u32,
    open_exchange: Option<Arrive>,
    unsent: Vec<Measured>,
    /// Encoded reports, in case they must be sent again. Together they decode as one.
    sent: Vec<u8>,
    interim_reports: usize,
    /// When the Start came, or the last interim report went.
    since: Instant,
}

impl Entry {
    pub fn new(seat: Seat, start: Start, now: Instant) -> Self {
        Self {
            seat,
            gpu: start.gpu_uuid.clone(),
            state: State::Waiting(start),
            profile: None,
            exchanges: 0,
            open_exchange: None,
            unsent: Vec::new(),
            sent: Vec::new(),
            interim_reports: 0,
            since: now,
        }
    }

    pub fn worker(&self) -> Option<WorkerId> {
        match self.state {
            State::Running(worker) => Some(worker),
            _ => None,
        }
    }

    /// Gives a waiting seat its worker, with what is left of its time.
    pub fn launch(&mut self, worker: WorkerId, now: Instant) -> Option<Action> {
        let State::Waiting(start) = &mut self.state else {
            return None;
        };
        let mut start = mem::take(start);
        let waited = (now - self.since).as_millis().try_into();
        start.timeout_ms = start.timeout_ms.saturating_sub(waited.unwrap_or(u32::MAX));
        self.state = State::Running(worker);
        Some(Action::Launch(worker, start))
    }

    pub fn arrive(&mut self, payload: Vec<u8>, group: bool) -> Action {
        let arrive = Arrive {
            seat: Some(self.seat),
            exchange: self.exchanges,
            payload: payload.into(),
            group,
        };
        self.exchanges += 1;
        self.open_exchange = Some(arrive.clone());
        Action::Send(Kind::Arrive(arrive))
    }

    pub fn release(&mut self, release: Release) -> Option<Action> {
        self.open_exchange
            .take_if(|open| open.exchange == release.exchange)?;
        Some(Action::Order(
            self.worker()?,
            Order::Release(release.payloads.into_iter().map(Vec::from).collect()),
        ))
    }

    pub fn record(&mut self, measured: Measured) {
        self.unsent.push(measured);
    }

    pub fn end(&mut self, ending: Ending) -> Action {
        let exchange = self.open_exchange.take().map(|open| open.exchange);
        self.state = State::Ended(Ending { exchange, ..ending });
        self.report()
    }

    pub fn report_due(&self) -> Option<Instant> {
        let gap = REPORT_GAPS.get(self.interim_reports)?;
        (!self.unsent.is_empty()).then(|| self.since + *gap)
    }

    pub fn interim_report(&mut self, now: Instant) -> Option<Action> {
        self.report_due().filter(|due| *due <= now)?;
        self.interim_reports += 1;
        self.since = now;
        Some(self.report())
    }

    /// All that a coordinator may have missed.
    pub fn resend(&mut self) -> Vec<Action> {
        let sent = Report::decode(&*mem::take(&mut self.sent)).expect("it was encoded here");
        self.unsent.splice(..0, sent.cells);
        let has_news = !self.unsent.is_empty() || matches!(self.state, State::Ended(_));
        let report = has_news.then(|| self.report());
        let arrive = self.open_exchange.clone().map(Kind::Arrive);
        report.into_iter().chain(arrive.map(Action::Send)).collect()
    }

    fn report(&mut self) -> Action {
        let news = Report {
            cells: mem::take(&mut self.unsent),
            ..Report::default()
        };
        self.sent.extend(news.encode_to_vec());
        let ending = match &self.state {
            State::Ended(ending) => Some(ending.clone()),
            _ => None,
        };
        Action::Send(Kind::Report(Report {
            seat: Some(self.seat),
            cells: news.cells,
            profile: ending.as_ref().and_then(|_| self.profile.clone()),
            ending,
        }))
    }
}
