//! Launches the kernel in `pingpong.cu`.

#![allow(unsafe_code)]

use super::{PATIENCE, Stall};
use crate::{
    benchmarks::nvshmem::{
        atomic::{HEAP_WORDS, SLOT_WORDS, SLOTS},
        clock,
        pairing::Pairing,
    },
    platform::cuda::Error,
};

/// Places in the record, as in `pingpong.cu`.
const TRIPS_DONE: usize = 2;
const LAST_SEEN: usize = 3;
const TRIP_CYCLES: usize = 4;

/// `struct PingPongLaunch` in `pingpong.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Launch {
    first_slot: u64,
    record: u64,
    patience_ns: u64,
    steps: u32,
    slots: u32,
    slot_words: u32,
    starts: u32,
    pe: i32,
}

pub(super) fn record_words(steps: usize) -> usize {
    TRIP_CYCLES + steps
}

/// Returns the microseconds of each round trip, which only the side that `starts` has.
pub(super) fn run(
    pairing: &Pairing,
    steps: usize,
    starts: bool,
) -> Result<Result<Vec<f64>, Stall>, Error> {
    let (heap, record) = (&pairing.pe.heap, &pairing.pe.scratch);
    assert!(
        HEAP_WORDS <= heap.words() && record_words(steps) <= record.words(),
        "no room for {steps} round trips"
    );
    let launch = Launch {
        first_slot: heap.address(),
        record: record.address(),
        patience_ns: PATIENCE.as_nanos() as u64,
        steps: steps as u32,
        slots: SLOTS as u32,
        slot_words: SLOT_WORDS as u32,
        starts: starts.into(),
        pe: pairing.partner as i32,
    };
    let kernel = pairing.pe.module.kernel("pingpong")?;
    // SAFETY: the layouts match, the slots are in the heap, and the record has room for every step.
    unsafe { kernel.launch_one_thread(launch) }?;
    pairing.gpu.wait()?;
    let words = record.read_words(record_words(if starts { steps } else { 0 }))?;
    if words[TRIPS_DONE] != steps as u64 {
        return Ok(Err(Stall {
            step: words[TRIPS_DONE] as u32,
            seen: words[LAST_SEEN],
        }));
    }
    let cycle = clock::cycle_us(&words);
    let trips = words[TRIP_CYCLES..].iter();
    Ok(Ok(trips.map(|&cycles| cycles as f64 * cycle).collect()))
}
