//! `gpu.launch`: what it costs to run a kernel that does nothing.

#![allow(unsafe_code)]

use std::time::Instant;

use super::{Bench, SETUP};
use crate::{
    benchmark::{Benchmark, Better, Kind, Parameter},
    cuda::{Module, Shape},
    job::Cell,
    measurement::{Measurement, Miss, Outcome},
    stats::Stats,
};

const WARMUPS: usize = 200;

pub(crate) static LAUNCH: Benchmark = Benchmark {
    name: "gpu.launch",
    summary: "From launching an empty kernel until the host sees that it has ended",
    unit: "us",
    headline: "median",
    better: Better::Lower,
    setup: &SETUP,
    parameters: &[Parameter {
        name: "iterations",
        help: "Timed launches",
        kind: Kind::Count {
            min: 1,
            max: 1_000_000,
        },
        defaults: &["2000"],
        part_of_setup: false,
    }],
    in_default_plan: Some(&[]),
    without_gpu: None,
};

pub(super) fn measure(bench: &mut Bench, cell: &Cell) -> Outcome {
    let iterations = cell.number("iterations")? as usize;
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
    let stats = summary(&round_trips)?;
    Ok(Measurement {
        value: stats.p50,
        stats,
        metrics: [("launch_call_us".into(), summary(&calls)?.p50)].into(),
        timer: Some("host".into()),
        ..Measurement::default()
    })
}
