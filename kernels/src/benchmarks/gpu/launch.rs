//! `gpu.launch`: what it costs to run a kernel that does nothing.

#![allow(unsafe_code)]

use std::time::Instant;

use super::{Bench, SETUP};
use crate::{
    contract::{Benchmark, Measurement, Miss, Outcome, Parameter, Spec, Stats},
    platform::cuda::{Module, Shape},
};

const WARMUPS: usize = 200;

pub(crate) static LAUNCH: Benchmark = Benchmark {
    name: "gpu.launch",
    summary: "The time from launching an empty kernel until the host sees that it has ended",
    parameters: &[
        Parameter::count("iterations", 1..=1_000_000, &["2000"]).help("How many launches to time")
    ],
    in_default_plan: Some(&[]),
    ..Benchmark::latency(&SETUP)
};

pub(super) fn measure(bench: &mut Bench, spec: Spec) -> Outcome {
    let iterations = spec.number("iterations")? as usize;
    let module = Module::from_ptx(bench.gpu, include_str!("launch.ptx"))?;
    let kernel = module.kernel("empty")?;
    bench.line_up()?;
    let (mut calls, mut round_trips) = (Vec::new(), Vec::new());
    for _ in 0..WARMUPS + iterations {
        let start = Instant::now();
        // SAFETY: the kernel has no parameters.
        unsafe { kernel.launch(Shape::linear(1, 1), &[]) }?;
        let call = start.elapsed();
        bench.gpu.wait()?;
        round_trips.push(start.elapsed().as_secs_f64() * 1e6);
        calls.push(call.as_secs_f64() * 1e6);
    }
    let summary = |samples: &[f64]| {
        Stats::of(&samples[WARMUPS..]).ok_or_else(|| Miss::Error("no launch was timed".into()))
    };

    Ok(Measurement {
        metrics: [("launch_call_us".into(), summary(&calls)?.p50)].into(),
        timer: Some("host".into()),
        ..Measurement::median(summary(&round_trips)?)
    })
}
