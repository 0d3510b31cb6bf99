//! `gpu.gemm`: how fast cuBLAS multiplies square matrices.

use super::{
    Bench,
    cublas::{Handle, Precision},
    numbers::{Numbers, spot_checks},
    run_cells,
};
use crate::{
    contract::{Benchmark, Better, Miss, Outcome, Parameter, Setup, Site, Spec},
    harness::timing::{Hooks, Options, Timing, do_bench},
    platform::cuda::Gpu,
};

pub(super) const PRECISIONS: &[&str] = &["fp32", "tf32", "fp16", "bf16"];

pub(super) static SETUP: Setup = Setup {
    name: "gemm",
    typical_setup_ms: 1000,
    typical_cell_ms: 300,
    check: |survey| {
        survey.require_gpu()?;
        survey.why_no_cublas.clone().map_or(Ok(()), Err)
    },
    run: |job, context| run_cells(job, context, measure),
    ..super::SETUP
};

pub(crate) static GEMM: Benchmark = Benchmark {
    name: "gpu.gemm",
    summary: "The speed at which cuBLAS multiplies two square matrices of random numbers",
    parameters: &[
        Parameter::choice("precision", PRECISIONS, PRECISIONS)
            .help("The precision of the inputs. Sums are always in fp32"),
        Parameter::count("rows", 1..=32_768, &["8192"])
            .help("The number of rows and columns in each matrix"),
        Parameter::count("iterations", 1..=100_000, &["20"])
            .help("How many multiplications to time. A few hundred bring a GPU to its power limit"),
    ],
    // A healthy node may well lack cuBLAS, and its default plan would then be incomplete.
    in_default_plan: None,
    ..Benchmark::new(&SETUP, "TFLOP/s", Better::Higher)
};

impl Precision {
    pub(super) fn of(spec: Spec) -> Result<Self, Miss> {
        Ok(match spec.text("precision")? {
            "fp32" => Self::Fp32,
            "tf32" => Self::Tf32,
            "fp16" => Self::Fp16,
            _ => Self::Bf16,
        })
    }

    /// The dot product, if `found` is further from it than rounding explains.
    fn corrects(self, found: f32, a: &[f32], b: &[f32]) -> Option<f64> {
        let terms = || a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b));
        let exact: f64 = terms().sum();
        // Terms may cancel, so errors go with the size that such a sum usually has.
        let usual = terms().map(|term| term * term).sum::<f64>().sqrt();
        let tolerance = match self {
            Self::Fp32 => 1e-4,
            Self::Tf32 | Self::Fp16 => 1e-2,
            Self::Bf16 => 3e-2,
        };
        let close = (f64::from(found) - exact).abs() <= tolerance * (usual + exact.abs());
        (!close).then_some(exact)
    }
}

/// Measures a product of two random matrices of `rows` rows and columns, in TFLOP/s. The result is
/// spot-checked. Without cuBLAS it is skipped, with a reason that says how to install it.
pub fn gemm(gpu: &Gpu, precision: Precision, rows: u16, options: &Options) -> Outcome {
    run(gpu, &Site::default(), precision, rows, |work| {
        do_bench(gpu, options, Hooks::default(), work)
    })
}

fn measure(bench: &mut Bench, spec: Spec) -> Outcome {
    let precision = Precision::of(spec)?;
    let options = Options {
        warmups: 5,
        repeats: spec.number("iterations")? as usize,
        ..Options::default()
    };
    let (job, rows) = (bench.job, spec.number("rows")? as u16);
    run(bench.gpu, &job.site, precision, rows, |work| {
        bench.time(&options, work)
    })
}

fn run(
    gpu: &Gpu,
    site: &Site,
    precision: Precision,
    rows: u16,
    time: impl FnOnce(&dyn Fn() -> Result<(), Miss>) -> Result<Timing, Miss>,
) -> Outcome {
    if rows == 0 {
        return Err(Miss::Error("a matrix needs at least one row".into()));
    }
    let cublas = Handle::new(gpu, site)?;
    let (n, format) = (usize::from(rows), precision.format());
    let a = Numbers::random(gpu, format, n * n, 1)?;
    let b = Numbers::random(gpu, format, n * n, 2)?;
    let c = Numbers::unwritten(gpu, format, n * n)?;
    let timing = time(&|| cublas.multiply(precision, (rows, rows), [&a, &b, &c]))?;
    for at in spot_checks(n * n) {
        let (row, column, found) = (at / n, at % n, c.read(at, 1)?[0]);
        if let Some(exact) =
            precision.corrects(found, &a.read(column * n, n)?, &b.read(row * n, n)?)
        {
            return Err(Miss::WrongValue(format!(
                "the product has {found} at row {row}, column {column}, and should have {exact:.6}: \
                 see `nvidia-smi -q -d ECC`, and unset NVIDIA_TF32_OVERRIDE"
            )));
        }
    }
    let operations = 2.0 * f64::from(rows).powi(3);
    timing.measurement(|microseconds| operations / microseconds / 1e6)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::benchmarks::gpu::{StreamOp, stream};

    #[test]
    fn rounding_passes_the_check_and_a_wrong_or_unwritten_result_does_not() {
        let corrects =
            |precision: Precision, found| precision.corrects(found, &[1.0, 2.0], &[3.0, 2.0]);
        assert_eq!(corrects(Precision::Bf16, 7.03), None);
        assert_eq!(corrects(Precision::Fp32, 7.03), Some(7.0));
        for wrong in [0.0, -7.0, f32::NAN] {
            assert_eq!(corrects(Precision::Bf16, wrong), Some(7.0));
        }
    }

    #[test]
    #[ignore = "needs a GPU and cuBLAS"]
    fn odd_sizes_pass_their_checks() {
        let (gpu, options) = (Gpu::nth(0).unwrap(), Options::default());
        for precision in [
            Precision::Fp32,
            Precision::Tf32,
            Precision::Fp16,
            Precision::Bf16,
        ] {
            assert!(gemm(&gpu, precision, 333, &options).unwrap().value > 0.0);
        }
        for op in [StreamOp::Copy, StreamOp::Triad] {
            assert!(stream(&gpu, op, 1_000_003, &options).unwrap().value > 0.0);
        }
    }
}
