//! Profiles some launches, prints their table, and writes a trace for Perfetto if given a path.
//!
//!     cargo run --release --example profiler -- [TRACE.json]

#![allow(unsafe_code)]

use std::{env, error::Error, fs};

use fleetmark_kernels::{
    cuda::{Gpu, Module, Shape},
    profiler::Profiler,
};

const FLOATS: u32 = 1 << 22;

fn main() -> Result<(), Box<dyn Error>> {
    let gpu = Gpu::nth(0)?;
    let module = Module::from_ptx(&gpu, include_str!("add.ptx"))?;
    let add = module.kernel("add_floats")?;
    let x = gpu.allocate(FLOATS as usize * size_of::<f32>())?;

    let profiler = Profiler::start()?;
    for _ in 0..10 {
        // SAFETY: the kernel takes three arrays of `FLOATS` floats, which may be one, and a count.
        unsafe { add.launch(Shape::linear(FLOATS / 256, 256), &[&x, &x, &x, &FLOATS]) }?;
    }
    gpu.wait()?;

    let profile = profiler.profile()?;
    print!("{profile}");
    if let Some(adds) = profile.with_prefix("add") {
        println!(
            "one add takes {:?}, of {:?} in all",
            adds.mean,
            profile.total()
        );
    }
    if let Some(path) = env::args_os().nth(1) {
        fs::write(path, profile.chrome_trace())?;
    }
    Ok(())
}
