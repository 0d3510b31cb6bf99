//! `nvshmem.atomic`: the latency of one GPU thread's atomics on another GPU's memory.

mod kernel;
mod model;

use std::{
    thread,
    time::{Duration, Instant},
};

use self::model::{Atomic, Expectation, Series};
pub(super) use self::model::{OPS, SLOT_WORDS, TYPES, pattern};
use super::{
    ITERATIONS, SETUP, TRANSPORT, WARMUP, clock, host::Footprint, pairing::Pairing,
    request::Request,
};
use crate::{
    contract::{Benchmark, Miss, Outcome, Parameter, Spec, Stop},
    harness::Channel,
};

/// Enough addresses that their mean is the same in every process.
pub(super) const SLOTS: usize = 64;
pub(super) const HEAP_WORDS: usize = SLOTS * SLOT_WORDS;

/// The operations whose fetched values are checked ahead of a loop that drops them.
const CHECKED_STEPS: usize = 16;

/// How long the target waits for atomics that the source's quiet has not waited for.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(2);

const UNACKNOWLEDGED: &str = "this transport does not acknowledge an atomic that fetches nothing, \
                              so this is the time to send it: see fetch_add for a round trip";

pub(crate) static ATOMIC: Benchmark = Benchmark {
    name: "nvshmem.atomic",
    summary: "Latency of one GPU thread's atomic operations on another GPU's memory",
    headline: clock::LATENCY_HEADLINE,
    parameters: &[
        // `add` comes first: on 64 bits, every transport has it.
        Parameter::choice("op", OPS, &["add", "fetch_add", "compare_swap"]).help(
            "The atomic operation. One that returns no value is timed with the nvshmem_quiet \
             that completes it",
        ),
        Parameter::choice("type", TYPES, &["uint64"]).help("The data type of the operation"),
        Parameter::choice("method", &["round-trip", "perftest"], &["round-trip"]).help(
            "With round-trip, each operation is timed alone. With perftest, a loop is timed, \
             as in NVSHMEM's own test",
        ),
        ITERATIONS.help("How many operations to time"),
        WARMUP.help("How many untimed operations come first"),
        TRANSPORT,
    ],
    in_default_plan: Some(&[]),
    can_scan: true,
    ..Benchmark::latency(&SETUP)
};

pub(super) struct Atomics {
    atomic: Atomic,
    /// The operations that are timed one by one, and whose fetched values are checked.
    recorded: Series,
    method: Method,
}

enum Method {
    RoundTrip { warmup: usize },
    Perftest { warmup: Series, timed: Series },
}

impl Atomics {
    pub fn read(spec: Spec) -> Result<Self, Miss> {
        let (op, type_) = (spec.text("op")?, spec.text("type")?);
        let atomic = Atomic::named(op, type_)
            .ok_or_else(|| Miss::Skipped(format!("this agent has no {op} on {type_}")))?;
        let iterations = spec.number("iterations")? as usize;
        let warmup = spec.number("warmup")? as usize;
        let alone_on = |first_slot, steps| Series {
            first_slot,
            slots: 1,
            steps,
        };
        let (recorded, method) = if spec.text("method")? == "perftest" {
            let (warmup, timed) = (alone_on(1, warmup), alone_on(0, iterations));
            (
                alone_on(2, CHECKED_STEPS),
                Method::Perftest { warmup, timed },
            )
        } else {
            let series = Series {
                first_slot: 0,
                slots: SLOTS,
                steps: warmup + iterations,
            };
            (series, Method::RoundTrip { warmup })
        };
        Ok(Self {
            atomic,
            recorded,
            method,
        })
    }

    fn may_arrive_late(&self, pairing: &Pairing) -> bool {
        !self.atomic.fetches && !pairing.path.support.quiet_completes()
    }

    fn expectation(&self) -> Expectation {
        match self.method {
            Method::RoundTrip { .. } => Expectation::of(self.atomic, &[self.recorded]),
            Method::Perftest { warmup, timed } => {
                Expectation::of(self.atomic, &[self.recorded, warmup, timed])
            }
        }
    }

    /// Returns samples in microseconds, and what the recorded series fetched.
    fn run(&self, pairing: &Pairing) -> Result<(Vec<f64>, Vec<u64>), Stop> {
        let mut record = kernel::one_by_one(pairing, self.atomic, self.recorded)?;
        let samples = match self.method {
            Method::RoundTrip { warmup } => record.microseconds.split_off(warmup),
            Method::Perftest { warmup, timed } => {
                kernel::as_a_whole(pairing, self.atomic, warmup)?;
                let whole = kernel::as_a_whole(pairing, self.atomic, timed)?;
                vec![whole.as_secs_f64() * 1e6 / timed.steps as f64]
            }
        };
        Ok((samples, record.fetched))
    }
}

impl Request for Atomics {
    fn footprint(&self) -> Footprint {
        Footprint {
            heap_words: HEAP_WORDS,
            scratch_words: kernel::record_words(self.recorded),
        }
    }

    fn obstacle(&self, pairing: &Pairing) -> Option<String> {
        (pairing.path.support).why_not(OPS[self.atomic.op], TYPES[self.atomic.type_])
    }

    fn measure(&self, pairing: &mut Pairing) -> Result<Outcome, Stop> {
        let expected = self.expectation();
        pairing.link.receive::<()>()?;
        let (samples, fetched) = self.run(pairing)?;
        pairing.link.send(&())?;
        let memory: Result<(), String> = pairing.link.receive()?;
        if let Err(fault) = memory.and_then(|()| expected.check_fetched(&fetched)) {
            return Ok(Err(Miss::WrongValue(fault)));
        }
        Ok(clock::latency(&samples, SLOTS).map(|(value, stats)| {
            let mut result = pairing.latency(value, stats);
            let is_one_way = self.may_arrive_late(pairing);
            (result.warnings).extend(is_one_way.then(|| UNACKNOWLEDGED.into()));
            result
        }))
    }

    /// Sets up the memory that the partner works on, stays off the GPU, and then checks it.
    fn serve(&self, pairing: &mut Pairing) -> Result<(), Stop> {
        let expected = self.expectation();
        pairing.pe.heap.write_words(&expected.before)?;
        pairing.link.send(&())?;
        pairing.link.receive::<()>()?;
        let deadline = Instant::now() + ARRIVAL_LIMIT;
        loop {
            let verdict =
                expected.check_memory(&pairing.pe.heap.read_words(expected.before.len())?);
            if verdict.is_ok() || !self.may_arrive_late(pairing) || Instant::now() > deadline {
                return pairing.link.send(&verdict);
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
}
