//! Times an add kernel with each timer, and prints a line of JSON for each timing. The last
//! one insists on CUPTI, and fails without it.
//!
//!     cargo run --release --example do_bench -- [FLOATS [BLOCKS]]

#![allow(unsafe_code)]

use std::{env, error::Error};

use fleetmark_kernels::{
    cuda::{Gpu, Module, Shape},
    timing::{Hooks, Options, Timer, do_bench},
};

fn main() -> Result<(), Box<dyn Error>> {
    let number = |place, default| env::args().nth(place).map_or(Ok(default), |it| it.parse());
    let (count, blocks): (u32, u32) = (number(1, 1 << 20)?, number(2, 1024)?);
    let gpu = Gpu::nth(0)?;
    let module = Module::from_ptx(&gpu, include_str!("add.ptx"))?;
    let kernel = module.kernel("add_floats")?;
    let zeros = || {
        let buffer = gpu.allocate(count as usize * size_of::<f32>())?;
        buffer.fill(0).map(|()| buffer)
    };
    let (a, b, sum) = (zeros()?, zeros()?, zeros()?);
    let shape = Shape::linear(blocks, 256);
    for timer in [None, Some(Timer::Events), Some(Timer::Cupti)] {
        let options = Options {
            timer,
            ..Options::default()
        };
        // SAFETY: the kernel takes three arrays of `count` floats, and `count`.
        let add = || unsafe { kernel.launch(shape, &[&a, &b, &sum, &count]) };
        let timing = do_bench(&gpu, &options, Hooks::default(), add)?;
        let line = serde_json::json!({
            "floats": count,
            "asked": timer.map_or("default", Timer::name),
            "timer": timing.timer().name(),
            "mean_us": timing.mean(),
            "median_us": timing.median(),
            "p10_p90_us": timing.quantiles(&[0.1, 0.9])?,
            "warnings": Vec::from_iter(timing.warnings().iter().map(ToString::to_string)),
        });
        println!("{line}");
    }
    Ok(())
}
