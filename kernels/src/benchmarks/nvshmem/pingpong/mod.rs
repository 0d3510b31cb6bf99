//! `nvshmem.pingpong`: the round trip of a signal between two running kernels.

mod kernel;

use std::{env, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    ITERATIONS, SETUP, TRANSPORT, WARMUP,
    atomic::{HEAP_WORDS, SLOT_WORDS, SLOTS, pattern},
    clock,
    host::Footprint,
    pairing::Pairing,
    request::Request,
};
use crate::{
    contract::{Benchmark, Miss, Outcome, Spec, Stop},
    harness::Channel,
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
    headline: clock::LATENCY_HEADLINE,
    parameters: &[
        ITERATIONS.help("How many round trips to time"),
        WARMUP.help("How many untimed round trips come first"),
        TRANSPORT,
    ],
    can_scan: true,
    ..Benchmark::latency(&SETUP)
};

pub(super) struct PingPong {
    untimed: usize,
    steps: usize,
}

/// Where a kernel gave up waiting, and what its slot then held.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Stall {
    step: u32,
    seen: u64,
}

impl PingPong {
    pub fn read(spec: Spec) -> Result<Self, Miss> {
        let untimed = 1 + spec.number("warmup")? as usize;
        let steps = untimed + spec.number("iterations")? as usize;
        Ok(Self { untimed, steps })
    }

    fn run_side(
        &self,
        pairing: &mut Pairing,
        starts: bool,
    ) -> Result<Result<Vec<f64>, Stall>, Stop> {
        let mut slots = vec![0; HEAP_WORDS];
        for slot in 0..SLOTS {
            slots[slot * SLOT_WORDS] = mark(slot, starts);
        }
        pairing.pe.heap.write_words(&slots)?;
        pairing.link.sync()?;
        Ok(kernel::run(pairing, self.steps, starts)?)
    }

    fn is_forced(&self) -> bool {
        env::var(TEST_TRIPS).is_ok_and(|most| most.parse().is_ok_and(|most| self.steps <= most))
    }
}

impl Request for PingPong {
    fn footprint(&self) -> Footprint {
        Footprint {
            heap_words: HEAP_WORDS,
            scratch_words: kernel::record_words(self.steps),
        }
    }

    fn obstacle(&self, pairing: &Pairing) -> Option<String> {
        let shared = (pairing.path.same_gpu && !self.is_forced()).then(|| TIME_SLICES.into());
        shared.or_else(|| pairing.path.support.why_not("add", "uint64"))
    }

    fn measure(&self, pairing: &mut Pairing) -> Result<Outcome, Stop> {
        let ours = self.run_side(pairing, true)?;
        let theirs = pairing.link.swap(&ours.as_ref().err().copied())?;
        Ok(unless_stalled(ours, theirs).and_then(|trips| {
            let (value, stats) = clock::latency(&trips[self.untimed..], SLOTS)?;
            let mut result = pairing.latency(value, stats);
            (result.warnings).extend(pairing.path.same_gpu.then(|| TIME_SLICES.into()));
            Ok(result)
        }))
    }

    fn serve(&self, pairing: &mut Pairing) -> Result<(), Stop> {
        let stall = self.run_side(pairing, false)?.err();
        pairing.link.swap(&stall).map(drop)
    }
}

/// What a side's slot holds before a step. The sides differ, so that a signal to oneself is wrong.
fn mark(step: usize, starts: bool) -> u64 {
    pattern(2 * step + usize::from(starts))
}

/// One side's stall stalls the other, so the one that came first is the cause.
fn unless_stalled(ours: Result<Vec<f64>, Stall>, theirs: Option<Stall>) -> Result<Vec<f64>, Miss> {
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
            match unless_stalled(Err(silence(ours, true)), theirs) {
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
            assert!(matches!(
                unless_stalled(ours, theirs),
                Err(Miss::WrongValue(_))
            ));
        }
        assert_eq!(unless_stalled(Ok(vec![1.0]), None), Ok(vec![1.0]));
    }
}
