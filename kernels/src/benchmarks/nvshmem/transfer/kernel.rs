//! Launches the kernels in `transfer.cu`.

#![allow(unsafe_code)]

use std::time::Duration;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;

use super::{
    Transfers,
    layout::{Area, Split},
};
use crate::{
    benchmarks::nvshmem::{clock, pairing::Pairing},
    platform::cuda::{Error, Shape},
};

/// Places in the record, as in `transfer.cu`.
const STEPS_DONE: usize = 2;
const STEP_CYCLES: usize = 48;

const MOST_STEPS: usize = 1024;
pub(super) const RECORD_WORDS: usize = STEP_CYCLES + MOST_STEPS;

/// How long a cell may go on for the sake of its first three samples.
const PATIENCE: Duration = Duration::from_millis(500);

/// `struct TransferLaunch` in `transfer.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Launch {
    area: u64,
    record: u64,
    bytes: u64,
    share: u64,
    stride: u64,
    limit_ns: u64,
    patience_ns: u64,
    slots: u32,
    most_steps: u32,
    gets: u32,
    pe: i32,
}

/// Returns the microseconds of every transfer, warm-up included.
pub(super) fn run(pairing: &Pairing, request: &Transfers) -> Result<Vec<f64>, Error> {
    let (area, record) = (request.area, &pairing.pe.scratch);
    assert!(RECORD_WORDS <= record.words(), "no room for the record");
    let kernel = pairing.pe.module.kernel("transfers")?;
    let split = if pairing.path.is_mapped {
        let processors = (pairing.gpu).attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        Split::among_threads(area.bytes, processors as usize, kernel.most_threads()?)
    } else {
        Split::one_message(area.bytes)
    };
    let launch = Launch {
        area: address_of(pairing, area),
        record: record.address(),
        bytes: area.bytes as u64,
        share: split.share as u64,
        stride: area.stride as u64,
        limit_ns: request.limit.as_nanos() as u64,
        patience_ns: PATIENCE.max(request.limit).as_nanos() as u64,
        slots: area.slots as u32,
        most_steps: MOST_STEPS as u32,
        gets: request.gets.into(),
        pe: pairing.partner as i32,
    };
    record.write_words(&[0; STEP_CYCLES])?;
    // SAFETY: the layouts match, the area is in the heap, and the record has room for every step.
    unsafe { kernel.launch_together(split.blocks as u32, split.threads as u32, launch) }?;
    pairing.gpu.wait()?;
    let words = record.read_words(RECORD_WORDS)?;
    let cycle = clock::cycle_us(&words);
    let steps = words[STEP_CYCLES..].iter().take(words[STEPS_DONE] as usize);
    Ok(steps.map(|&cycles| cycles as f64 * cycle).collect())
}

/// Fills this end's area, as the origin of the bytes or as their destination.
pub(super) fn fill(pairing: &Pairing, request: &Transfers, is_origin: bool) -> Result<(), Error> {
    let area = request.area;
    let (address, words) = (address_of(pairing, area), area.words() as u32);
    let flip = if is_origin { 0 } else { u64::MAX };
    let kernel = pairing.pe.module.kernel("fill_area")?;
    // SAFETY: these are the kernel's parameters, and the area is in the heap.
    unsafe { kernel.launch(covering(words), &[&address, &words, &request.seed, &flip]) }?;
    pairing.gpu.wait()
}

/// Compares this end's area with what the destination must hold.
pub(super) fn tally(pairing: &Pairing, request: &Transfers) -> Result<[u64; 2], Error> {
    let (area, tally) = (request.area, &pairing.pe.scratch);
    let (address, words) = (address_of(pairing, area), area.words() as u32);
    let (stride, bytes) = ((area.stride / size_of::<u64>()) as u32, area.bytes as u64);
    let (seed, out) = (request.seed, tally.address());
    tally.write_words(&[0; 2])?;
    let kernel = pairing.pe.module.kernel("check_area")?;
    // SAFETY: these are the kernel's parameters, the area is in the heap, and the tally has two words.
    unsafe {
        kernel.launch(
            covering(words),
            &[&address, &words, &seed, &stride, &bytes, &out],
        )
    }?;
    pairing.gpu.wait()?;
    let found = tally.read_words(2)?;
    Ok([found[0], found[1]])
}

fn address_of(pairing: &Pairing, area: Area) -> u64 {
    let heap = &pairing.pe.heap;
    assert!(area.words() <= heap.words(), "{area:?} is outside the heap");
    heap.address()
}

fn covering(words: u32) -> Shape {
    Shape::linear(words.div_ceil(256).min(1024), 256)
}
