//! One pairing whose agents say exactly what a test tells them to, for what modelled ones never do.

use std::time::Duration;

use fleetmark_proto::v1::{
    Cause, Ending, Heartbeat, Hello, Measurement, Offer, Pause, Report, Seat, Status,
    agent_message::Kind, coordinator_message,
};

use super::{secs, sim::LOST_AFTER};
use crate::{
    scheduling::{
        engine::{Action, Change, Engine, Event, LinkId, Work},
        layout,
    },
    testing::{catalogue, fleet, plan_of},
};

/// Node n0 has rank 0, and n1 has rank 1.
struct Pairing {
    engine: Engine,
    now: Duration,
    links: [LinkId; 2],
    /// In the order in which they started.
    attempts: Vec<u64>,
    cells: Vec<Measurement>,
}

impl Pairing {
    fn start() -> Self {
        let mut pairing = Self {
            engine: Engine::new(1, &[], LOST_AFTER),
            now: Duration::ZERO,
            links: [LinkId(0), LinkId(1)],
            attempts: Vec::new(),
            cells: Vec::new(),
        };
        pairing.connect(0);
        pairing.connect(1);
        let layout = layout::build(plan_of("net.pair"), fleet(2, 0), catalogue(1)).unwrap();
        pairing.tell(Event::Submit(Box::new(Work::new(1, layout))));
        pairing
    }

    fn tell(&mut self, event: Event) {
        for action in self.engine.handle(self.now, event) {
            match action {
                Action::Send(_, coordinator_message::Kind::Start(start)) => {
                    self.attempts.extend(start.seat.map(|seat| seat.attempt));
                    self.attempts.dedup();
                }
                Action::Store(_, Change::Cells(batch)) => {
                    (self.cells).extend(batch.cells.into_iter().map(|cell| cell.measurement));
                }
                _ => {}
            }
        }
    }

    fn say(&mut self, rank: usize, message: Kind) {
        self.tell(Event::Message(self.links[rank], message));
    }

    fn pause(&mut self, rank: usize, reason: &str) {
        let reason = reason.into();
        self.say(rank, Kind::Pause(Pause { reason }));
    }

    fn connect(&mut self, rank: usize) {
        let offer = |benchmark| Offer {
            benchmark: Some(benchmark),
            ..Offer::default()
        };
        let hello = Hello {
            name: format!("n{rank}"),
            offers: catalogue(1).into_iter().map(offer).collect(),
            ..Hello::default()
        };
        self.links[rank].0 += 2;
        self.say(rank, Kind::Hello(hello));
    }

    /// Ends a seat of the latest attempt.
    fn end(&mut self, rank: usize, cause: Cause) {
        let report = Report {
            profile: None,
            seat: self.attempts.last().map(|&attempt| Seat {
                attempt,
                rank: rank as u32,
            }),
            cells: Vec::new(),
            ending: Some(Ending {
                cause: cause.into(),
                ..Ending::default()
            }),
        };
        self.say(rank, Kind::Report(report));
    }

    /// Both agents stay in touch meanwhile.
    fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += secs(1);
            self.say(0, Kind::Heartbeat(Heartbeat {}));
            self.say(1, Kind::Heartbeat(Heartbeat {}));
            self.tell(Event::Tick);
        }
    }
}

#[test]
fn an_agent_that_is_stopped_does_not_use_up_the_second_chance() {
    let mut pairing = Pairing::start();
    for cause in [Cause::Aborted, Cause::Aborted, Cause::Signalled] {
        pairing.end(1, cause);
        pairing.end(0, Cause::Aborted);
        pairing.wait(1);
    }
    assert_eq!((pairing.attempts.len(), pairing.cells.len()), (4, 0));
}

#[test]
fn a_worker_that_fails_because_its_partners_agent_is_stopped_is_not_blamed() {
    let mut pairing = Pairing::start();
    pairing.end(1, Cause::Aborted);
    pairing.end(0, Cause::Unreachable);
    assert_eq!((pairing.attempts.len(), pairing.cells.len()), (2, 0));
}

#[test]
fn a_worker_that_fails_because_its_partner_is_paused_is_not_blamed() {
    for cause in [
        Cause::Error,
        Cause::Exited,
        Cause::Signalled,
        Cause::Timeout,
    ] {
        let mut pairing = Pairing::start();
        pairing.pause(1, "held by 7");
        pairing.end(0, cause);
        pairing.end(1, Cause::Aborted);
        assert_eq!((pairing.attempts.len(), pairing.cells.len()), (1, 2));
        for cell in pairing.cells {
            assert_eq!(cell.status(), Status::Skipped, "{cause:?}");
            assert!(
                cell.reason
                    .starts_with("n1: the node is paused (held by 7)")
            );
        }
    }
}

#[test]
fn a_job_that_a_brief_pause_has_stopped_is_tried_again() {
    let mut pairing = Pairing::start();
    pairing.pause(1, "held by 7");
    pairing.pause(1, "");
    pairing.end(0, Cause::Unreachable);
    pairing.end(1, Cause::Aborted);
    assert_eq!((pairing.attempts.len(), pairing.cells.len()), (2, 0));
}

#[test]
fn an_agent_that_keeps_reconnecting_and_never_reports_does_not_hang_the_run() {
    let mut pairing = Pairing::start();
    while pairing.cells.is_empty() {
        assert!(pairing.now < secs(600), "the job has not ended");
        pairing.end(0, Cause::Timeout);
        pairing.wait(3);
        pairing.connect(1);
    }
    assert_eq!(pairing.cells[0].status(), Status::Lost);
    assert!(pairing.cells[0].reason.starts_with("n1 kept dropping"));
}

#[test]
fn a_broken_connection_that_one_end_misses_is_not_called_a_time_out() {
    let mut pairing = Pairing::start();
    for _ in 0..2 {
        pairing.end(0, Cause::PartnerGone);
        pairing.wait(10);
        pairing.end(1, Cause::Aborted);
    }
    assert_eq!(pairing.attempts.len(), 2);
    assert_eq!(pairing.cells[0].status(), Status::Failed);
}

#[test]
fn an_agent_cannot_report_on_a_seat_that_is_not_its_own() {
    let mut pairing = Pairing::start();
    let measurement = Measurement {
        value: Some(1.0),
        ..Measurement::missing(Status::Ok, "")
    };
    let report = Kind::Report(Report {
        seat: Some(Seat {
            attempt: pairing.attempts[0],
            rank: 0,
        }),
        cells: vec![fleetmark_proto::v1::Measured {
            unsupported: false,
            cell: 0,
            measurement: Some(measurement),
        }],
        ..Report::default()
    });
    pairing.say(1, report.clone());
    pairing.tell(Event::Message(LinkId(99), report.clone()));
    assert!(pairing.cells.is_empty());
    pairing.say(0, report);
    assert_eq!(pairing.cells.len(), 1);
}
