//! `gpu.kernel`: a kernel from the plan, timed by the harness.

#![allow(unsafe_code)]

pub(crate) mod arguments;

use super::{Bench, run_cells};
use crate::{
    benchmark::{Benchmark, Better, Kind, Parameter, Scope, Setup},
    compiler::compile_user_kernel,
    cuda::{Argument, Error, Module, Shape},
    installs::find_toolchain,
    inventory::Driver,
    job::{Cell, Stop},
    measurement::{Miss, Outcome},
    timing::{Cache, Options, Timer},
};

static SETUP: Setup = Setup {
    name: "gpu-kernel",
    scope: Scope::Local,
    on_gpu: true,
    holds_host: false,
    holds_network: false,
    typical_setup_ms: 1000,
    typical_cell_ms: 100,
    warm_up: None,
    check: |survey| permit(survey.allows_user_kernels).and_then(|()| survey.require_gpu()),
    run: |job, crew| {
        permit(job.site.allow_user_kernels).map_err(Stop::Skipped)?;
        run_cells(job, crew, measure)
    },
};

pub(crate) static KERNEL: Benchmark = Benchmark {
    name: "gpu.kernel",
    summary: "Your own CUDA kernel, on agents started with --allow-user-kernels",
    unit: "us",
    headline: "median",
    better: Better::Lower,
    setup: &SETUP,
    parameters: &[
        // A kernel that faults ends its job, so each has its own.
        Parameter {
            part_of_setup: true,
            ..parameter("source", "CUDA source, or @FILE", text(128 << 10), &[])
        },
        Parameter {
            part_of_setup: true,
            ..parameter(
                "kernel",
                "Its name, such as saxpy or sum<float>",
                text(512),
                &[],
            )
        },
        parameter(
            "args",
            "Its arguments, such as 'f32[4096]=random i32=4096'",
            text(4096),
            &[""],
        ),
        parameter("grid", "Blocks, such as 1024 or 32x32", text(40), &["1"]),
        parameter(
            "block",
            "Threads in a block, such as 256 or 16x16",
            text(40),
            &["256"],
        ),
        parameter(
            "shared",
            "Dynamic shared memory",
            Kind::Bytes {
                min: 0,
                max: 1 << 20,
            },
            &["0"],
        ),
        parameter(
            "cache",
            "The L2 cache before a repeat",
            Kind::Choice(&["cold", "hot"]),
            &["cold"],
        ),
        parameter(
            "timer",
            "What times it",
            Kind::Choice(&["best", "cupti", "events"]),
            &["best"],
        ),
        parameter(
            "warmups",
            "Untimed launches",
            Kind::Count {
                min: 0,
                max: 1_000_000,
            },
            &["25"],
        ),
        parameter(
            "iterations",
            "Timed launches",
            Kind::Count {
                min: 1,
                max: 1_000_000,
            },
            &["100"],
        ),
    ],
    in_default_plan: None,
    without_gpu: None,
};

const fn parameter(
    name: &'static str,
    help: &'static str,
    kind: Kind,
    defaults: &'static [&'static str],
) -> Parameter {
    Parameter {
        name,
        help,
        kind,
        defaults,
        part_of_setup: false,
    }
}

const fn text(max_bytes: u64) -> Kind {
    Kind::Text { max_bytes }
}

fn permit(allowed: bool) -> Result<(), String> {
    let refusal = "this agent runs no kernel from a plan: start it with --allow-user-kernels";
    allowed.then_some(()).ok_or_else(|| refusal.into())
}

fn measure(bench: &mut Bench, cell: &Cell) -> Outcome {
    let (shape, options) = (shape(cell)?, options(cell)?);
    let described = arguments::parse(cell.text("args")?).map_err(Miss::Error)?;
    let (module, symbol) = build(bench, cell)?;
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

fn build(bench: &Bench, cell: &Cell) -> Result<(Module, String), Miss> {
    let toolchain = Driver::load()
        .and_then(|driver| find_toolchain(&bench.job.site, driver.major_version()))
        .map_err(Miss::Skipped)?;
    let (source, name) = (cell.text("source")?, cell.text("kernel")?);
    let (image, symbol) = compile_user_kernel(&toolchain, &bench.gpu.architecture()?, source, name)
        .map_err(Miss::Error)?;
    Ok((Module::load(bench.gpu, &image)?, symbol))
}

fn options(cell: &Cell) -> Result<Options, Miss> {
    let timer = cell.text("timer")?;
    Ok(Options {
        warmups: cell.number("warmups")? as usize,
        repeats: cell.number("iterations")? as usize,
        cache: match cell.text("cache")? {
            "hot" => Cache::Hot,
            _ => Cache::Cold,
        },
        timer: [Timer::Cupti, Timer::Events]
            .into_iter()
            .find(|it| it.name() == timer),
        ..Options::default()
    })
}

fn shape(cell: &Cell) -> Result<Shape, Miss> {
    let read = |name| {
        let text = cell.text(name)?;
        extents(text).ok_or_else(|| {
            Miss::Error(format!(
                "{name}={text:?} is not a shape such as 256, 16x16 or 8x8x4"
            ))
        })
    };
    Ok(Shape {
        grid: read("grid")?,
        block: read("block")?,
        shared_bytes: cell.number("shared")? as u32,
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
    use crate::{inventory::Survey, test_crew::pairing};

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
        let [ended, _] = pairing(&[cell], |job, mut crew| job.run(&mut crew));
        assert_eq!(ended, Err(Stop::Skipped(refusal)));
    }
}
