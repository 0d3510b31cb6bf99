//! `gpu.kernel`: a kernel from the plan, timed by the harness.

#![allow(unsafe_code)]

pub(crate) mod arguments;

use super::{Bench, run_cells};
use crate::{
    contract::{Benchmark, Miss, Outcome, Parameter, Setup, Spec, Stop},
    harness::timing::{Cache, Options, Timer},
    platform::{
        compiler::compile_user_kernel,
        cuda::{Argument, Error, Module, Shape},
        installs::find_toolchain,
        inventory::Driver,
    },
};

static SETUP: Setup = Setup {
    name: "gpu-kernel",

    typical_setup_ms: 1000,
    typical_cell_ms: 100,

    check: |survey| permit(survey.allows_user_kernels).and_then(|()| survey.require_gpu()),
    run: |job, context| {
        permit(job.site.allow_user_kernels).map_err(Stop::Skipped)?;
        run_cells(job, context, measure)
    },
    ..super::SETUP
};

pub(crate) static KERNEL: Benchmark = Benchmark {
    name: "gpu.kernel",
    summary: "Your own CUDA kernel, on agents started with --allow-user-kernels",
    parameters: &[
        // A kernel that faults ends its job, so each has its own.
        Parameter::text("source", 128 << 10, &[])
            .help("The CUDA source, or @FILE to read it from a file")
            .in_setup(),
        Parameter::text("kernel", 512, &[])
            .help("The kernel's name, such as saxpy or sum<float>")
            .in_setup(),
        Parameter::text("args", 4096, &[""])
            .help("The kernel's arguments, such as 'f32[4096]=random i32=4096'"),
        Parameter::text("grid", 40, &["1"]).help("The number of blocks, such as 1024 or 32x32"),
        Parameter::text("block", 40, &["256"])
            .help("The number of threads in a block, such as 256 or 16x16"),
        Parameter::bytes("shared", 0..=1 << 20, &["0"])
            .help("The dynamic shared memory of each block"),
        Parameter::choice("cache", &["cold", "hot"], &["cold"])
            .help("Whether the L2 cache is cold or hot at the start of each launch"),
        Parameter::choice("timer", &["best", "cupti", "events"], &["best"])
            .help("The timer to use. With best, it is CUPTI if that works, and otherwise events"),
        Parameter::count("warmups", 0..=1_000_000, &["25"])
            .help("How many untimed launches come first"),
        Parameter::count("iterations", 1..=1_000_000, &["100"]).help("How many launches to time"),
    ],
    ..Benchmark::latency(&SETUP)
};

fn permit(allowed: bool) -> Result<(), String> {
    let refusal = "this agent runs no kernel from a plan: start it with --allow-user-kernels";
    allowed.then_some(()).ok_or_else(|| refusal.into())
}

fn measure(bench: &mut Bench, spec: Spec) -> Outcome {
    let (shape, options) = (shape(spec)?, options(spec)?);
    let described = arguments::parse(spec.text("args")?).map_err(Miss::Error)?;
    let (module, symbol) = build(bench, spec)?;
    let kernel = module.kernel(&symbol)?;
    let sizes = kernel.parameter_sizes();
    if let Some(sizes) = &sizes {
        arguments::check(&described, sizes).map_err(Miss::Error)?;
    }
    kernel.allow_shared_bytes(shape.shared_bytes)?;
    let owned = described.iter().map(|it| it.make(bench.gpu));
    let owned = owned.collect::<Result<Vec<_>, _>>()?;
    let arguments: Vec<&dyn Argument> = owned.iter().map(AsRef::as_ref).collect();
    let timing = bench.time(&options, || {
        // SAFETY: this node's owner trusts the plan's kernels, and a fault ends only this worker.
        unsafe { kernel.launch(shape, &arguments) }.map_err(blame_the_plan)
    })?;
    let mut measurement = timing.measurement(|microseconds| microseconds)?;
    if sizes.is_none() {
        let warning = "args was not checked against the kernel: that needs a driver for CUDA 12.4";
        measurement.warnings.push(warning.into());
    }
    Ok(measurement)
}

fn blame_the_plan(error: Error) -> Miss {
    Miss::Error(format!(
        "{error}: check grid, block, shared and args against the kernel"
    ))
}

fn build(bench: &Bench, spec: Spec) -> Result<(Module, String), Miss> {
    let toolchain = Driver::load()
        .and_then(|driver| find_toolchain(&bench.job.site, driver.major_version()))
        .map_err(Miss::Skipped)?;
    let (source, name) = (spec.text("source")?, spec.text("kernel")?);
    let (image, symbol) = compile_user_kernel(&toolchain, &bench.gpu.architecture()?, source, name)
        .map_err(Miss::Error)?;
    Ok((Module::load(bench.gpu, &image)?, symbol))
}

fn options(spec: Spec) -> Result<Options, Miss> {
    let timer = spec.text("timer")?;
    Ok(Options {
        warmups: spec.number("warmups")? as usize,
        repeats: spec.number("iterations")? as usize,
        cache: match spec.text("cache")? {
            "hot" => Cache::Hot,
            _ => Cache::Cold,
        },
        timer: [Timer::Cupti, Timer::Events]
            .into_iter()
            .find(|it| it.name() == timer),
        ..Options::default()
    })
}

fn shape(spec: Spec) -> Result<Shape, Miss> {
    let read = |name| {
        let text = spec.text(name)?;
        extents(text).ok_or_else(|| {
            Miss::Error(format!(
                "{name}={text:?} is not a shape such as 256, 16x16 or 8x8x4"
            ))
        })
    };
    Ok(Shape {
        grid: read("grid")?,
        block: read("block")?,
        shared_bytes: spec.number("shared")? as u32,
    })
}

fn extents(text: &str) -> Option<[u32; 3]> {
    let mut extents = [1; 3];
    for (axis, number) in text.split(['x', 'X']).enumerate() {
        *extents.get_mut(axis)? = number.trim().parse().ok().filter(|&it| it > 0)?;
    }
    Some(extents)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::{Cell, Survey, test_context::pairing};

    #[test]
    fn a_shape_has_one_to_three_extents() {
        assert_eq!(extents("256"), Some([256, 1, 1]));
        assert_eq!(extents(" 8 x 4X2"), Some([8, 4, 2]));
        for bad in ["", "0", "4x", "1x1x1x1", "-1", "4294967296", "16,16"] {
            assert_eq!(extents(bad), None, "{bad}");
        }
    }

    #[test]
    fn neither_the_survey_nor_the_worker_takes_a_kernel_without_the_flag() {
        let refusal = (SETUP.check)(&Survey::default()).unwrap_err();
        assert!(refusal.contains("--allow-user-kernels"));
        let cell = Cell {
            id: 0,
            benchmark: KERNEL.name.into(),
            params: [].into(),
            from_rank: 0,
        };
        let [ended, _] = pairing(&[cell], |job, mut context| job.run(&mut context));
        assert_eq!(ended, Err(Stop::Skipped(refusal)));
    }
}
