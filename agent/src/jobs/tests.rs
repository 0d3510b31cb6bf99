use std::time::Duration;

use fleetmark_proto::v1::{Abort, Forget, Measured, Welcome};

use super::*;

/// A job table with a clock, whose actions are put in a few words each.
struct Rig {
    jobs: JobTable,
    now: Instant,
}

fn seat(attempt: u64, rank: u32) -> Seat {
    Seat { attempt, rank }
}

const A: Seat = Seat {
    attempt: 1,
    rank: 0,
};
const B: Seat = Seat {
    attempt: 2,
    rank: 0,
};

fn words(actions: Vec<Action>) -> String {
    let name = |seat: Option<Seat>| seat.map(|s| format!("{}.{}", s.attempt, s.rank)).unwrap();
    let words = actions.into_iter().map(|action| match action {
        Action::Launch(worker, start) => format!("launch {} as w{}", name(start.seat), worker.0),
        Action::Order(worker, Order::Kill(_)) => format!("kill w{}", worker.0),
        Action::Order(worker, Order::Release(bytes)) => format!("release w{} {bytes:?}", worker.0),
        Action::Send(agent_message::Kind::Arrive(arrive)) => {
            format!("arrive {} #{}", name(arrive.seat), arrive.exchange)
        }
        Action::Send(agent_message::Kind::Report(report)) => {
            let cells = Vec::from_iter(report.cells.iter().map(|measured| measured.cell));
            let ending = report.ending.map(|ending| format!(" {:?}", ending.cause()));
            format!(
                "report {} {cells:?}{}",
                name(report.seat),
                ending.unwrap_or_default()
            )
        }
        Action::Send(other) => format!("{other:?}"),
    });
    Vec::from_iter(words).join("; ")
}

impl Rig {
    fn new() -> Self {
        Self {
            jobs: JobTable {
                gpus: vec!["g0".into(), "g1".into()],
                ..JobTable::default()
            },
            now: Instant::now(),
        }
    }

    fn hear(&mut self, message: Kind) -> String {
        words(self.jobs.on_message(message, self.now))
    }

    fn start(&mut self, seat: Seat, gpu: &str) -> String {
        self.hear(Kind::Start(Start {
            seat: Some(seat),
            gpu_uuid: gpu.into(),
            timeout_ms: 60_000,
            ..Start::default()
        }))
    }

    fn release(&mut self, seat: Seat, exchange: u32) -> String {
        self.hear(Kind::Release(Release {
            seat: Some(seat),
            exchange,
            payloads: vec![vec![7].into()],
        }))
    }

    fn abort(&mut self, seat: Seat) -> String {
        self.hear(Kind::Abort(Abort { seat: Some(seat) }))
    }

    fn forget(&mut self, seat: Seat) -> String {
        self.hear(Kind::Forget(Forget { seat: Some(seat) }))
    }

    fn welcome(&mut self, keep: &[Seat]) -> String {
        self.hear(Kind::Welcome(Welcome {
            keep: keep.to_vec(),
            heartbeat_ms: 1000,
        }))
    }

    fn event(&mut self, worker: u64, event: Event) -> String {
        words(self.jobs.on_event(WorkerId(worker), event, self.now))
    }

    fn arrive(&mut self, worker: u64) -> String {
        let (payload, group) = Default::default();
        self.event(worker, Event::Arrived { payload, group })
    }

    fn measure(&mut self, worker: u64, cell: u32) -> String {
        let measurement = None;
        self.event(
            worker,
            Event::Measured(Box::new(Measured {
                cell,
                measurement,
                unsupported: false,
            })),
        )
    }

    fn end(&mut self, worker: u64, cause: Cause) -> String {
        self.event(worker, Event::Ended(ending(cause, "")))
    }

    fn pass(&mut self, seconds: u64) -> String {
        self.now += Duration::from_secs(seconds);
        words(self.jobs.tick(self.now))
    }
}

#[test]
fn both_ranks_of_an_attempt_have_their_own_workers_and_exchanges() {
    let mut rig = Rig::new();
    assert_eq!(rig.start(seat(1, 0), "g0"), "launch 1.0 as w1");
    assert_eq!(rig.start(seat(1, 1), "g1"), "launch 1.1 as w2");
    assert_eq!(rig.arrive(1), "arrive 1.0 #0");
    assert_eq!(rig.arrive(2), "arrive 1.1 #0");
    assert_eq!(rig.release(seat(1, 1), 0), "release w2 [[7]]");
    assert_eq!(rig.arrive(2), "arrive 1.1 #1");
}

#[test]
fn repeated_and_stale_messages_change_nothing() {
    let mut rig = Rig::new();
    rig.start(A, "");
    assert_eq!(rig.start(A, ""), "");
    assert_eq!(rig.release(A, 0), "");
    rig.arrive(1);
    rig.release(A, 0);
    rig.arrive(1);
    assert_eq!(rig.release(A, 0), "");
    rig.end(1, Cause::Timeout);
    assert_eq!(rig.release(A, 1) + &rig.abort(A) + &rig.start(A, ""), "");
    assert_eq!(rig.forget(A) + &rig.forget(A) + &rig.start(A, ""), "");
    assert_eq!(rig.jobs.seats(), []);
}

#[test]
fn a_long_job_sends_two_reports_before_its_last() {
    let mut rig = Rig::new();
    rig.start(A, "");
    assert_eq!(rig.jobs.next_tick(), None);
    let mut reports = Vec::new();
    for cell in 0..100 {
        assert_eq!(rig.measure(1, cell), "");
        reports.extend(Some(rig.pass(1)).filter(|said| !said.is_empty()));
    }
    assert_eq!(rig.jobs.next_tick(), None);
    reports.push(rig.end(1, Cause::Complete));
    let report = |cells, end| format!("report 1.0 {:?}{end}", Vec::from_iter(cells));
    let expected = [
        report(0..2, ""),
        report(2..15, ""),
        report(15..100, " Complete"),
    ];
    assert_eq!(reports, expected);
}

#[test]
fn everything_is_resent_after_each_welcome_until_it_is_forgotten() {
    let mut rig = Rig::new();
    rig.start(A, "g0");
    rig.start(B, "g1");
    rig.measure(1, 4);
    rig.end(1, Cause::Complete);
    rig.measure(2, 5);
    rig.pass(2);
    rig.arrive(2);
    let running = "report 2.0 [5]; arrive 2.0 #0";
    assert_eq!(
        rig.welcome(&[A, B]),
        format!("report 1.0 [4] Complete; {running}")
    );
    rig.forget(A);
    assert_eq!(rig.jobs.seats(), [B]);
    assert_eq!(rig.welcome(&[A, B]), running);
}

#[test]
fn an_abort_is_answered_by_the_workers_own_ending_or_else_at_once() {
    let mut rig = Rig::new();
    rig.start(A, "");
    assert_eq!(rig.abort(A), "kill w1");
    rig.measure(1, 0);
    assert_eq!(rig.end(1, Cause::Signalled), "report 1.0 [0] Signalled");
    assert_eq!(rig.abort(B), "report 2.0 [] Aborted");
    assert_eq!(rig.start(B, ""), "");
}

#[test]
fn a_dropped_seats_worker_is_gone_before_its_gpu_is_used_again() {
    let mut rig = Rig::new();
    rig.start(A, "g0");
    assert_eq!(rig.welcome(&[]), "kill w1");
    // A new coordinator uses the same number for another job.
    assert_eq!(rig.start(A, "g0"), "");
    assert_eq!(rig.start(B, "g1"), "launch 2.0 as w2");
    assert_eq!(rig.measure(1, 9), "");
    assert_eq!(rig.end(1, Cause::Aborted), "launch 1.0 as w3");
    assert_eq!(rig.end(3, Cause::Complete), "report 1.0 [] Complete");
}

#[test]
fn a_seat_that_waits_for_its_gpu_can_be_aborted() {
    let mut rig = Rig::new();
    rig.start(A, "g0");
    assert_eq!(rig.forget(A), "kill w1");
    rig.start(B, "g0");
    assert_eq!(rig.abort(B), "report 2.0 [] Aborted");
    assert_eq!(rig.end(1, Cause::Aborted), "");
}

#[test]
fn a_gpu_is_set_aside_while_its_worker_cannot_be_killed() {
    for forgotten in [false, true] {
        let mut rig = Rig::new();
        rig.start(A, "g0");
        if forgotten {
            rig.forget(A);
        }
        rig.event(1, Event::Stuck("in the driver".into()));
        rig.end(1, Cause::Timeout);
        assert_eq!(rig.start(B, "g0"), "report 2.0 [] Skipped");
        assert_eq!(
            rig.jobs.refusal(&"g0".into()).unwrap(),
            "g0 is not used: in the driver"
        );
        assert_eq!(rig.start(seat(3, 0), "g1"), "launch 3.0 as w2");
        rig.event(1, Event::Freed);
        assert_eq!(rig.start(seat(4, 0), "g0"), "launch 4.0 as w3");
    }
}

#[test]
fn a_job_for_an_unknown_gpu_is_skipped() {
    assert_eq!(Rig::new().start(A, "g9"), "report 1.0 [] Skipped");
}

#[test]
fn leaving_reports_what_even_an_undying_worker_measured() {
    let mut rig = Rig::new();
    rig.start(A, "g0");
    rig.measure(1, 3);
    assert_eq!(words(rig.jobs.stop_all("bye")), "kill w1");
    assert_eq!(words(rig.jobs.end_all("bye")), "report 1.0 [3] Aborted");
}

#[test]
fn a_pause_is_announced_before_it_stops_workers_and_lets_none_start() {
    let mut rig = Rig::new();
    rig.start(A, "g0");
    let paused = words(rig.jobs.set_pause(Some("held by 7".into())));
    assert_eq!(paused, r#"Pause(Pause { reason: "held by 7" }); kill w1"#);
    assert_eq!(rig.start(B, "g1"), "report 2.0 [] Skipped");
    let resumed = words(rig.jobs.set_pause(None));
    assert_eq!(resumed, r#"Pause(Pause { reason: "" })"#);
    assert_eq!(rig.start(seat(3, 0), "g1"), "launch 3.0 as w2");
}
