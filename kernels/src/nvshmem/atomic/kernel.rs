//! Launches the kernel in `atomic.cu`.

#![allow(unsafe_code)]

use std::time::Duration;

use super::model::{Atomic, SLOT_WORDS, Series};
use crate::{
    cuda::{Error, Memory},
    nvshmem::pairing::Pairing,
};

/// `struct Launch` in `atomic.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Launch {
    first_slot: u64,
    record: u64,
    op: u32,
    type_: u32,
    steps: u32,
    slots: u32,
    slot_words: u32,
    pe: i32,
}

/// Each step of a series.
pub(super) struct Record {
    pub microseconds: Vec<f64>,
    pub fetched: Vec<u64>,
}

/// Completes each operation before the next starts, and times each by the GPU's cycle counter.
pub(super) fn one_by_one(
    pairing: &Pairing,
    atomic: Atomic,
    series: Series,
) -> Result<Record, Error> {
    let record = Memory::allocate(&pairing.gpu, 2 + 2 * series.steps)?;
    run(pairing, atomic, series, Some(&record))?;
    let words = record.read(record.words())?;
    let (nanoseconds, cycles, steps) = (words[0], words[1], words[2..].chunks_exact(2));
    let cycle = nanoseconds as f64 / 1e3 / cycles as f64;
    let (microseconds, fetched) = steps.map(|step| (step[0] as f64 * cycle, step[1])).unzip();
    Ok(Record {
        microseconds,
        fetched,
    })
}

/// Runs a plain loop on the series' first slot, and times the whole launch.
pub(super) fn as_a_whole(
    pairing: &Pairing,
    atomic: Atomic,
    series: Series,
) -> Result<Duration, Error> {
    run(pairing, atomic, series, None)
}

fn run(
    pairing: &Pairing,
    atomic: Atomic,
    series: Series,
    record: Option<&Memory>,
) -> Result<Duration, Error> {
    let heap = &pairing.pe.heap;
    assert!(
        series.slots > 0 && series.reach() <= heap.words(),
        "{series:?} is outside the heap"
    );
    let launch = Launch {
        first_slot: heap.address() + (series.first_slot * SLOT_WORDS * size_of::<u64>()) as u64,
        record: record.map_or(0, Memory::address),
        op: atomic.op as u32,
        type_: atomic.type_ as u32,
        steps: series.steps as u32,
        slots: series.slots as u32,
        slot_words: SLOT_WORDS as u32,
        pe: pairing.partner as i32,
    };
    let kernel = pairing.pe.module.kernel("atomics")?;
    // SAFETY: the layouts match, the slots are in the heap, and a record has room for every step
    // and outlives the wait that ends the timing.
    pairing
        .gpu
        .time(|| unsafe { kernel.launch_one_thread(launch) })
}
