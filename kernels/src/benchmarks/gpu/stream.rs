//! `gpu.stream`: the bandwidth of a GPU's own memory.

#![allow(unsafe_code)]

use super::{
    Bench, SETUP,
    numbers::{Format, Numbers, one_thread_each, spot_checks},
};
use crate::{
    contract::{Benchmark, Bottleneck, Hardware, Miss, Outcome, Parameter, Spec},
    harness::timing::{Hooks, Options, Timing, do_bench},
    platform::cuda::{Gpu, Module},
};

/// What one thread moves: four floats.
const VECTOR_BYTES: u64 = 16;
const MAX_BYTES: u64 = 1 << 40;

pub(crate) static STREAM: Benchmark = Benchmark {
    name: "gpu.stream",
    summary: "Bandwidth of the GPU's own memory, counting bytes read and bytes written",
    parameters: &[
        Parameter::choice("op", &["copy", "triad"], &["copy", "triad"])
            .help("The loop: copy is c = a, and triad is c = a + 3 b"),
        Parameter::size(VECTOR_BYTES..=MAX_BYTES, &["1073741824"])
            .help("The size of each of three arrays"),
    ],
    in_default_plan: Some(&[("op", &["triad"])]),
    bottleneck: Some(Bottleneck::in_gpu(Hardware::GpuMemory)),
    ..Benchmark::bandwidth(&SETUP)
};

/// The loop that [`stream`] runs over arrays of floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamOp {
    /// `c = a`
    Copy,
    /// `c = a + 3 b`
    Triad,
}

/// Measures a GPU's memory in GB/s, read and written, with arrays of `bytes` each (rounded down to
/// a multiple of 16). The result is spot-checked.
pub fn stream(gpu: &Gpu, op: StreamOp, bytes: u64, options: &Options) -> Outcome {
    run(gpu, op, bytes, |work| {
        do_bench(gpu, options, Hooks::default(), work)
    })
}

pub(super) fn measure(bench: &mut Bench, spec: Spec) -> Outcome {
    let op = match spec.text("op")? {
        "copy" => StreamOp::Copy,
        _ => StreamOp::Triad,
    };
    run(bench.gpu, op, spec.number("size")?, |work| {
        bench.time(&Options::default(), work)
    })
}

fn run(
    gpu: &Gpu,
    op: StreamOp,
    bytes: u64,
    time: impl FnOnce(&dyn Fn() -> Result<(), Miss>) -> Result<Timing, Miss>,
) -> Outcome {
    if !(VECTOR_BYTES..=MAX_BYTES).contains(&bytes) {
        return Err(Miss::Error(format!(
            "an array takes 16 bytes to 1 TiB, not {bytes} bytes"
        )));
    }
    let vectors = bytes / VECTOR_BYTES;
    let count = vectors as usize * 4;
    let a = Numbers::random(gpu, Format::F32, count, 1)?;
    let b = Numbers::random(gpu, Format::F32, count, 2)?;
    let c = Numbers::unwritten(gpu, Format::F32, count)?;
    let (name, arrays, expected): (_, _, fn(f32, f32) -> f32) = match op {
        StreamOp::Copy => ("stream_copy", 2, |a, _| a),
        StreamOp::Triad => ("stream_triad", 3, |a, b| b.mul_add(3.0, a)),
    };
    let module = Module::from_ptx(gpu, include_str!("stream.ptx"))?;
    let (kernel, shape) = (module.kernel(name)?, one_thread_each(vectors)?);
    let timing = time(&|| {
        // SAFETY: both kernels take these parameters, and each array holds `vectors` vectors.
        Ok(unsafe { kernel.launch(shape, &[&c.buffer, &a.buffer, &b.buffer, &vectors]) }?)
    })?;
    for at in spot_checks(count) {
        let (found, wanted) = (
            c.read(at, 1)?[0],
            expected(a.read(at, 1)?[0], b.read(at, 1)?[0]),
        );
        if found != wanted {
            return Err(Miss::WrongValue(format!(
                "element {at} is {found} and should be {wanted}: see `nvidia-smi -q -d ECC`"
            )));
        }
    }
    let moved = (arrays * vectors * VECTOR_BYTES) as f64;
    timing.measurement(|microseconds| moved / microseconds / 1e3)
}
