//! Launches the kernel in `atomic.cu`.

#![allow(unsafe_code)]

use std::time::Duration;

use super::model::{Atomic, SLOT_WORDS, Series};
use crate::{
    benchmarks::nvshmem::{clock, pairing::Pairing},
    platform::cuda::{Buffer, Error, Kernel},
};

const KERNEL: &str = "atomics";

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

pub(super) fn record_words(series: Series) -> usize {
    2 + 2 * series.steps
}

/// Completes each operation before the next starts, and times each by the GPU's cycle counter.
pub(super) fn one_by_one(
    pairing: &Pairing,
    atomic: Atomic,
    series: Series,
) -> Result<Record, Error> {
    let record = &pairing.pe.scratch;
    assert!(
        record_words(series) <= record.words(),
        "no room for {series:?}"
    );
    let kernel = pairing.pe.module.kernel(KERNEL)?;
    launch(pairing, &kernel, atomic, series, Some(record))?;
    pairing.gpu.wait()?;
    let words = record.read_words(record_words(series))?;
    let (cycle, steps) = (clock::cycle_us(&words), words[2..].chunks_exact(2));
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
    // Looked up first, so that the events hold only the launch.
    let kernel = pairing.pe.module.kernel(KERNEL)?;
    (pairing.gpu).time(|| launch(pairing, &kernel, atomic, series, None))
}

fn launch(
    pairing: &Pairing,
    kernel: &Kernel,
    atomic: Atomic,
    series: Series,
    record: Option<&Buffer>,
) -> Result<(), Error> {
    let heap = &pairing.pe.heap;
    assert!(
        series.slots > 0 && series.reach() <= heap.words(),
        "{series:?} is outside the heap"
    );
    let launch = Launch {
        first_slot: heap.address() + (series.first_slot * SLOT_WORDS * size_of::<u64>()) as u64,
        record: record.map_or(0, Buffer::address),
        op: atomic.op as u32,
        type_: atomic.type_ as u32,
        steps: series.steps as u32,
        slots: series.slots as u32,
        slot_words: SLOT_WORDS as u32,
        pe: pairing.partner as i32,
    };
    // SAFETY: the layouts match, the slots are in the heap, and a record has room for every step
    // and lasts as long as the pairing.
    unsafe { kernel.launch_one_thread(launch) }
}
