//! `nvshmem.pingpong`: the round trip of a signal between two running kernels.

mod kernel;

use std::{env, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    SETUP, TRANSPORT,
    atomic::{HEAP_WORDS, SLOT_WORDS, SLOTS, pattern},
    clock,
    pairing::Pairing,
    request::{Request, Room},
};
use crate::{
    benchmark::{Benchmark, Better, Kind, Parameter},
    job::{Cell, Stop},
    measurement::{Miss, Outcome},
};

/// How long a kernel waits for one signal. The first wait includes the partner's launch.
const PATIENCE: Duration = Duration::from_secs(5);

/// For the test that has one GPU: a cell of up to this many round trips runs there all the same.
const TEST_TRIPS: &str = "FLEETMARK_TEST_SHARED_TRIPS";

const TIME_SLICES: &str = "both ends are on one GPU, where their kernels take turns, so a ping-pong \
                           measures time slices: pair two GPUs";

pub(crate) static PINGPONG: Benchmark = Benchmark {
    name: "nvshmem.pingpong",
    summary: "Round trip of an atomic that a kernel on another GPU waits for and answers",
    unit: "us",
    headline: "mean over addresses",
    better: Better::Lower,
    setup: &SETUP,
    parameters: &[
        Parameter {
            name: "iterations",
            help: "Round trips that are timed",
            kind: Kind::Count {
                min: 1,
                max: 1_000_000,
            },
            defaults: &["512"],
            part_of_setup: false,
        },
        Parameter {
            name: "warmup",
            help: "Round trips before those that are timed, after one that waits for both kernels",
            kind: Kind::Count {
                min: 0,
                max: 1_000_000,
            },
            defaults: &["64"],
            part_of_setup: false,
        },
        TRANSPORT,
    ],
    in_default_plan: None,
    without_gpu: None,
};

pub(super) struct Rally {
    untimed: usize,
    steps: usize,
}

/// Where a kernel gave up waiting, and what its slot then held.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Stall {
    step: u32,
    seen: u64,
}

impl Rally {
    pub fn read(cell: &Cell) -> Result<Self, Miss> {
        let untimed = 1 + cell.number("warmup")? as usize;
        let steps = untimed + cell.number("iterations")? as usize;
        Ok(Self { untimed, steps })
    }

    fn play(&self, pairing: &mut Pairing, starts: bool) -> Result<Result<Vec<f64>, Stall>, Stop> {
        let mut slots = vec![0; HEAP_WORDS];
        for slot in 0..SLOTS {
            slots[slot * SLOT_WORDS] = mark(slot, starts);
        }
        pairing.pe.heap.write(&slots)?;
        pairing.link.sync()?;
        Ok(kernel::run(pairing, self.steps, starts)?)
    }

    fn is_forced(&self) -> bool {
        env::var(TEST_TRIPS).is_ok_and(|most| most.parse().is_ok_and(|most| self.steps <= most))
    }
}

impl Request for Rally {
    fn room(&self) -> Room {
        Room {
            heap_words: HEAP_WORDS,
            scratch_words: kernel::record_words(self.steps),
        }
    }

    fn obstacle(&self, pairing: &Pairing) -> Option<&'static str> {
        let shared = (pairing.same_gpu && !self.is_forced()).then_some(TIME_SLICES);
        shared.or(pairing.route.why_no_atomics())
    }

    fn measure(&self, pairing: &mut Pairing) -> Result<Outcome, Stop> {
        let ours = self.play(pairing, true)?;
        let theirs = pairing.link.swap(&ours.as_ref().err().copied())?;
        Ok(judge(ours, theirs).and_then(|trips| {
            let stats = clock::summarise(&trips[self.untimed..])?;
            let mut result = pairing.measurement(stats.mean, stats);
            (result.warnings).extend(pairing.same_gpu.then(|| TIME_SLICES.into()));
            Ok(result)
        }))
    }

    fn serve(&self, pairing: &mut Pairing) -> Result<(), Stop> {
        let stall = self.play(pairing, false)?.err();
        pairing.link.swap(&stall).map(drop)
    }
}

/// What a side's slot holds before a step. The sides differ, so that a signal to oneself is wrong.
fn mark(step: usize, starts: bool) -> u64 {
    pattern(2 * step + usize::from(starts))
}

/// One side's stall stalls the other, so the one that came first in the rally is the cause.
fn judge(ours: Result<Vec<f64>, Stall>, theirs: Option<Stall>) -> Result<Vec<f64>, Miss> {
    match (ours, theirs) {
        (Ok(trips), None) => Ok(trips),
        (Err(ours), Some(theirs)) if theirs.step <= ours.step => Err(theirs.miss(false)),
        (Err(ours), _) => Err(ours.miss(true)),
        (Ok(_), Some(theirs)) => Err(theirs.miss(false)),
    }
}

impl Stall {
    fn miss(self, starts: bool) -> Miss {
        let (step, seen) = (self.step as usize, self.seen);
        let (before, wanted) = (mark(step, starts), mark(step + SLOTS, starts));
        let signal = if starts { "answer" } else { "ping" };
        if [before, wanted].contains(&seen) {
            return Miss::Error(format!(
                "{signal} {step} did not arrive within {PATIENCE:?}: check the link, and that \
                 nothing else is using either GPU"
            ));
        }
        Miss::WrongValue(format!(
            "{signal} {step} left {seen:#x} and not {wanted:#x}. Suspect the transport, the NIC's \
             firmware or the GPU's memory"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn silence(step: u32, starts: bool) -> Stall {
        let seen = mark(step as usize, starts);
        Stall { step, seen }
    }

    #[test]
    fn a_lost_signal_is_an_error_that_names_the_first_one_missed() {
        for (ours, theirs, said) in [
            (7, Some(7), "ping 7 did not"),
            (7, Some(8), "answer 7 did not"),
            (7, None, "answer 7 did not"),
        ] {
            let theirs = theirs.map(|step| silence(step, false));
            match judge(Err(silence(ours, true)), theirs) {
                Err(Miss::Error(reason)) => assert!(reason.starts_with(said), "{reason}"),
                other => panic!("{other:?}"),
            }
        }
    }

    #[test]
    fn a_damaged_signal_on_either_side_is_a_wrong_value() {
        let damaged = Stall { step: 7, seen: 1 };
        for (ours, theirs) in [
            (Err(silence(7, true)), Some(damaged)),
            (Err(damaged), Some(silence(8, false))),
            (Ok(vec![1.0]), Some(damaged)),
        ] {
            assert!(matches!(judge(ours, theirs), Err(Miss::WrongValue(_))));
        }
        assert_eq!(judge(Ok(vec![1.0]), None), Ok(vec![1.0]));
    }
}
