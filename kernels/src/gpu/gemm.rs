//! `gpu.gemm`: how fast cuBLAS multiplies square matrices.

use super::{
    Bench,
    cublas::Handle,
    numbers::{Format, Numbers, spots},
    run_cells,
};
use crate::{
    benchmark::{Benchmark, Better, Kind, Parameter, Scope, Setup},
    cuda::Gpu,
    installs::Cublas,
    inventory::Driver,
    job::{Cell, Site},
    measurement::{Miss, Outcome},
    timing::{Hooks, Options, Timing, do_bench},
};

const PRECISIONS: &[&str] = &["fp32", "tf32", "fp16", "bf16"];

static SETUP: Setup = Setup {
    name: "gemm",
    scope: Scope::Local,
    on_gpu: true,
    holds_host: false,
    holds_network: false,
    typical_setup_ms: 1000,
    typical_cell_ms: 300,
    warm_up: None,
    check: |survey| {
        survey.require_gpu()?;
        survey.why_no_cublas.clone().map_or(Ok(()), Err)
    },
    run: |job, crew| run_cells(job, crew, measure),
};

pub(crate) static GEMM: Benchmark = Benchmark {
    name: "gpu.gemm",
    summary: "cuBLAS's product of two square matrices of random numbers",
    unit: "TFLOP/s",
    headline: "median",
    better: Better::Higher,
    setup: &SETUP,
    parameters: &[
        Parameter {
            name: "precision",
            help: "The inputs' precision; sums are in fp32",
            kind: Kind::Choice(PRECISIONS),
            defaults: PRECISIONS,
            part_of_setup: false,
        },
        Parameter {
            name: "rows",
            help: "Rows, and columns, of each matrix",
            kind: Kind::Count {
                min: 1,
                max: 32_768,
            },
            defaults: &["8192"],
            part_of_setup: false,
        },
        Parameter {
            name: "iterations",
            help: "Timed products; some hundreds bring a GPU to its power limit",
            kind: Kind::Count {
                min: 1,
                max: 100_000,
            },
            defaults: &["20"],
            part_of_setup: false,
        },
    ],
    // A healthy node may well lack cuBLAS, and its default plan would then be incomplete.
    in_default_plan: None,
    without_gpu: None,
};

/// The precision of [`gemm`]'s inputs. Sums are in fp32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    Fp32,
    /// Stored as fp32, and multiplied on tensor cores with ten bits of fraction.
    Tf32,
    Fp16,
    Bf16,
}

impl Precision {
    pub(super) fn format(self) -> Format {
        match self {
            Self::Fp32 | Self::Tf32 => Format::F32,
            Self::Fp16 => Format::F16,
            Self::Bf16 => Format::Bf16,
        }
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

fn measure(bench: &mut Bench, cell: &Cell) -> Outcome {
    let precision = match cell.text("precision")? {
        "fp32" => Precision::Fp32,
        "tf32" => Precision::Tf32,
        "fp16" => Precision::Fp16,
        _ => Precision::Bf16,
    };
    let options = Options {
        warmups: 5,
        repeats: cell.number("iterations")? as usize,
        ..Options::default()
    };
    let (job, rows) = (bench.job, cell.number("rows")? as u16);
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
    let install = Driver::load().and_then(|driver| Cublas::find(site, driver.major_version()));
    let cublas = Handle::new(gpu, &install.map_err(Miss::Skipped)?)?;
    let (n, format) = (usize::from(rows), precision.format());
    let a = Numbers::random(gpu, format, n * n, 1)?;
    let b = Numbers::random(gpu, format, n * n, 2)?;
    let c = Numbers::unwritten(gpu, format, n * n)?;
    let timing = time(&|| cublas.multiply(precision, rows, [&a, &b, &c]))?;
    for at in spots(n * n) {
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
    use crate::gpu::{StreamOp, stream};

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
