//! `gpu.memtest`: patterns written to nearly all free memory, and read back.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED;

use super::{Bench, numbers::one_thread_each, run_cells};
use crate::{
    contract::{
        Benchmark, Bottleneck, Hardware, Measurement, Miss, Outcome, Parameter, Setup, Spec, Stats,
    },
    platform::cuda::{Buffer, Error, Gpu, Module},
};

/// What one thread checks and writes.
const PAIR_BYTES: usize = 16;
/// Left to the driver, which needs some for its page tables and its launches.
const SPARE_BYTES: usize = 128 << 20;
const CLEAN_RECORD: [u64; 3] = [u64::MAX, 0, 0];
/// Later passes tell nothing new of the speed.
const MAX_SAMPLES: usize = 100_000;

static SETUP: Setup = Setup {
    name: "memtest",
    run: |job, context| run_cells(job, context, measure),
    ..super::SETUP
};

pub(crate) static MEMTEST: Benchmark = Benchmark {
    name: "gpu.memtest",
    summary: "A memory test: writes and checks patterns in nearly all of the GPU's free memory",
    parameters: &[Parameter::duration(&["5"])
        .help("How long the test lasts. Every pattern is tried at least once")],
    bottleneck: Some(Bottleneck::new(Hardware::GpuMemory, 0)),
    ..Benchmark::bandwidth(&SETUP)
};

/// Gives the 64-bit word `i` the value `(i * factor) ^ mask`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Pattern {
    name: &'static str,
    factor: u64,
    mask: u64,
}

/// Each is followed by its inverse, so that every bit is stored both ways.
fn patterns(round: u64) -> [Pattern; 8] {
    let mut random = fastrand::Rng::with_seed(round);
    let kinds = [
        ("zeros and ones", 0, 0),
        ("alternating bits", 0, 0x5555_5555_5555_5555),
        ("own address", 8, 0),
        ("random", random.u64(..) | 1, random.u64(..)),
    ];
    std::array::from_fn(|index| {
        let (name, factor, mask) = kinds[index / 2];
        let mask = if index % 2 == 0 { mask } else { !mask };
        Pattern { name, factor, mask }
    })
}

struct Test {
    module: Module,
    memory: Buffer,
    record: Buffer,
    /// What the memory should hold.
    written: Option<Pattern>,
}

impl Test {
    fn new(gpu: &Gpu) -> Result<Self, Error> {
        let module = Module::from_ptx(gpu, include_str!("memtest.ptx"))?;
        let record = gpu.allocate(size_of_val(&CLEAN_RECORD))?;
        record.write_words(&CLEAN_RECORD)?;
        Ok(Self {
            memory: nearly_all_memory(gpu)?,
            module,
            record,
            written: None,
        })
    }

    /// One pass, which checks the last pattern and leaves the next.
    fn replace(&mut self, new: Pattern) -> Result<(), Miss> {
        let (checks, old) = (
            u32::from(self.written.is_some()),
            self.written.unwrap_or(new),
        );
        let pairs = (self.memory.len() / PAIR_BYTES) as u64;
        // SAFETY: these are the kernel's parameters, and the memory holds so many pairs.
        unsafe {
            self.module.kernel("replace_pattern")?.launch(
                one_thread_each(pairs)?,
                &[
                    &self.memory,
                    &pairs,
                    &checks,
                    &old.factor,
                    &old.mask,
                    &new.factor,
                    &new.mask,
                    &self.record,
                ],
            )
        }?;
        self.written = Some(new);
        match self.record.read_words(CLEAN_RECORD.len())?[..] {
            [first, count, bits] if count > 0 => Err(Miss::WrongValue(format!(
                "the pattern \"{}\" came back changed in {count} of the words, the first at byte {:#x}, \
                 in the bits {bits:#x}: drain the node, and see `nvidia-smi -q -d ECC,ROW_REMAPPER`",
                old.name,
                first.wrapping_mul(8)
            ))),
            _ => Ok(()),
        }
    }
}

fn nearly_all_memory(gpu: &Gpu) -> Result<Buffer, Error> {
    let free = gpu.free_bytes()?;
    // An integrated GPU's memory is the host's.
    let free = free >> gpu.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)?;
    let allocate =
        |spares: usize| gpu.allocate(free.saturating_sub(spares * SPARE_BYTES).max(PAIR_BYTES));
    let fits = |it: &Result<_, _>| !matches!(it, Err(Error::OutOfMemory { .. }));
    (1..8)
        .map(allocate)
        .find(fits)
        .unwrap_or_else(|| allocate(8))
}

fn measure(bench: &mut Bench, spec: Spec) -> Outcome {
    let duration = Duration::from_secs(spec.number("duration")?);
    let mut test = Test::new(bench.gpu)?;
    let bytes = test.memory.len() as f64;
    if bytes < SPARE_BYTES as f64 {
        return Err(Miss::Skipped(
            "too little of its memory is free: see `nvidia-smi`".into(),
        ));
    }
    bench.line_up()?;
    let (mut speeds, started) = (Vec::new(), Instant::now());
    let mut all = (0..).flat_map(patterns).enumerate();
    let is_due = |pass: usize| pass <= patterns(0).len() || started.elapsed() < duration;
    let mut passes = 0;
    while let Some((pass, pattern)) = all.next().filter(|it| is_due(it.0)) {
        let began = Instant::now();
        test.replace(pattern)?;
        let speed = 2.0 * bytes / began.elapsed().as_secs_f64() / 1e9;
        speeds.extend((1..=MAX_SAMPLES).contains(&pass).then_some(speed));
        passes = pass;
    }
    let stats = Stats::of(&speeds).ok_or_else(|| Miss::Error("no pass was timed".into()))?;
    let metrics = [("tested_gb", bytes / 1e9), ("passes", passes as f64)];
    Ok(Measurement {
        metrics: metrics.map(|(name, it)| (name.to_owned(), it)).into(),
        ..Measurement::median(stats)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs a GPU to itself"]
    fn a_flipped_bit_is_found_in_every_pattern_up_to_the_end_of_memory() {
        let gpu = Gpu::nth(0).unwrap();
        let free = gpu.free_bytes().unwrap();
        let mut test = Test::new(&gpu).unwrap();
        assert!(test.memory.len() > free / 100 * 95);
        let last = test.memory.len() / PAIR_BYTES * PAIR_BYTES - 8;
        for (bit, pattern) in patterns(3).into_iter().enumerate() {
            test.record.write_words(&CLEAN_RECORD).unwrap();
            test.replace(pattern).unwrap();
            let (at, mut word) = (last / 7 * bit / 8 * 8, [0; 8]);
            test.memory.read(at, &mut word).unwrap();
            assert_eq!(
                u64::from_le_bytes(word),
                (at as u64 / 8).wrapping_mul(pattern.factor) ^ pattern.mask
            );
            test.memory.write(at, &[word[0] ^ 1 << bit]).unwrap();
            let reason = test.replace(pattern).unwrap_err().to_string();
            let said = format!(
                "in 1 of the words, the first at byte {at:#x}, in the bits {:#x}:",
                1 << bit
            );
            assert!(
                reason.contains(&said) && reason.contains(pattern.name),
                "{reason}"
            );
        }
    }
}
