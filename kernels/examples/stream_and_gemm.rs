//! Measures the first GPU's memory bandwidth and its speed at multiplying matrices.

use std::error::Error;

use fleetmark_kernels::{
    cuda::Gpu,
    gpu::{Precision, StreamOp, gemm, stream},
    timing::Options,
};

fn main() -> Result<(), Box<dyn Error>> {
    let (gpu, options) = (Gpu::nth(0)?, Options::default());
    let triad = stream(&gpu, StreamOp::Triad, 1 << 30, &options)?;
    println!("triad: {:.0} GB/s", triad.value);
    let product = gemm(&gpu, Precision::Bf16, 8192, &options)?;
    println!("bf16: {:.0} TFLOP/s", product.value);
    Ok(())
}
