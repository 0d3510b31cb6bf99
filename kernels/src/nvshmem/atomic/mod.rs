//! `nvshmem.atomic`: the latency of one GPU thread's atomics on another GPU's memory.

mod kernel;
mod model;

use self::model::{Atomic, Expectation, OPS, Series, TYPES};
pub(super) use self::model::{SLOT_WORDS, pattern};
use super::{
    SETUP, TRANSPORT, clock,
    pairing::Pairing,
    request::{Request, Room},
};
use crate::{
    benchmark::{Benchmark, Better, Kind, Parameter},
    job::{Cell, Stop},
    measurement::{Miss, Outcome},
};

/// Enough addresses that their mean is the same in every process.
pub(super) const SLOTS: usize = 64;
pub(super) const HEAP_WORDS: usize = SLOTS * SLOT_WORDS;

/// The operations whose fetched values are checked ahead of a loop that drops them.
const CHECKED_STEPS: usize = 16;

pub(crate) static ATOMIC: Benchmark = Benchmark {
    name: "nvshmem.atomic",
    summary: "Latency of one GPU thread's atomic operations on another GPU's memory",
    unit: "us",
    headline: "mean over addresses",
    better: Better::Lower,
    setup: &SETUP,
    parameters: &[
        Parameter {
            name: "op",
            help: "The operation; one that fetches nothing is timed with the quiet that completes it",
            kind: Kind::Choice(OPS),
            // `add` comes first: on 64 bits, every transport has it.
            defaults: &["add", "fetch_add", "compare_swap"],
            part_of_setup: false,
        },
        Parameter {
            name: "type",
            help: "The type of the word that is operated on",
            kind: Kind::Choice(TYPES),
            defaults: &["uint64"],
            part_of_setup: false,
        },
        Parameter {
            name: "method",
            help: "round-trip times each operation alone; perftest times a loop as NVSHMEM's own test does",
            kind: Kind::Choice(&["round-trip", "perftest"]),
            defaults: &["round-trip"],
            part_of_setup: false,
        },
        Parameter {
            name: "iterations",
            help: "Operations that are timed",
            kind: Kind::Count {
                min: 1,
                max: 1_000_000,
            },
            defaults: &["512"],
            part_of_setup: false,
        },
        Parameter {
            name: "warmup",
            help: "Operations before those that are timed",
            kind: Kind::Count {
                min: 0,
                max: 1_000_000,
            },
            defaults: &["64"],
            part_of_setup: false,
        },
        TRANSPORT,
    ],
    in_default_plan: Some(&[]),
    without_gpu: None,
};

pub(super) struct Atomics {
    atomic: Atomic,
    method: Method,
}

enum Method {
    RoundTrip {
        series: Series,
        warmup: usize,
    },
    Perftest {
        checked: Series,
        warmup: Series,
        timed: Series,
    },
}

impl Atomics {
    pub fn read(cell: &Cell) -> Result<Self, Miss> {
        let (op, type_) = (cell.text("op")?, cell.text("type")?);
        let atomic = Atomic::named(op, type_)
            .ok_or_else(|| Miss::Skipped(format!("this agent has no {op} on {type_}")))?;
        let (iterations, warmup) = (
            cell.number("iterations")? as usize,
            cell.number("warmup")? as usize,
        );
        let alone_on = |first_slot, steps| Series {
            first_slot,
            slots: 1,
            steps,
        };
        let method = match cell.text("method")? {
            "perftest" => Method::Perftest {
                checked: alone_on(2, CHECKED_STEPS),
                warmup: alone_on(1, warmup),
                timed: alone_on(0, iterations),
            },
            _ => Method::RoundTrip {
                series: Series {
                    first_slot: 0,
                    slots: SLOTS,
                    steps: warmup + iterations,
                },
                warmup,
            },
        };
        Ok(Self { atomic, method })
    }

    fn expectation(&self) -> Expectation {
        match self.method {
            Method::RoundTrip { series, .. } => Expectation::of(self.atomic, &[series]),
            Method::Perftest {
                checked,
                warmup,
                timed,
            } => Expectation::of(self.atomic, &[checked, warmup, timed]),
        }
    }

    /// Returns samples in microseconds, and what the first series fetched.
    fn run(&self, pairing: &Pairing) -> Result<(Vec<f64>, Vec<u64>), Stop> {
        match self.method {
            Method::RoundTrip { series, warmup } => {
                let mut record = kernel::one_by_one(pairing, self.atomic, series)?;
                Ok((record.microseconds.split_off(warmup), record.fetched))
            }
            Method::Perftest {
                checked,
                warmup,
                timed,
            } => {
                let record = kernel::one_by_one(pairing, self.atomic, checked)?;
                kernel::as_a_whole(pairing, self.atomic, warmup)?;
                let whole = kernel::as_a_whole(pairing, self.atomic, timed)?;
                Ok((
                    vec![whole.as_secs_f64() * 1e6 / timed.steps as f64],
                    record.fetched,
                ))
            }
        }
    }
}

impl Request for Atomics {
    fn room(&self) -> Room {
        let (Method::RoundTrip {
            series: recorded, ..
        }
        | Method::Perftest {
            checked: recorded, ..
        }) = self.method;
        Room {
            heap_words: HEAP_WORDS,
            scratch_words: kernel::record_words(recorded),
        }
    }

    fn obstacle(&self, pairing: &Pairing) -> Option<&'static str> {
        pairing.route.why_no_atomics()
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
        let stats = clock::summarise(&samples);
        Ok(stats.map(|stats| pairing.measurement(stats.mean, stats)))
    }

    /// Sets up the memory that the partner works on, stays off the GPU, and then checks it.
    fn serve(&self, pairing: &mut Pairing) -> Result<(), Stop> {
        let expected = self.expectation();
        pairing.pe.heap.write(&expected.before)?;
        pairing.link.send(&())?;
        pairing.link.receive::<()>()?;
        let found = pairing.pe.heap.read(expected.before.len())?;
        pairing.link.send(&expected.check_memory(&found))
    }
}
