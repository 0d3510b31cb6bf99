//! `gpu.burn`: matrix products for a set time, each of them checked.

mod log;
mod products;

use std::time::{Duration, Instant};

use self::{
    log::{Log, Reading},
    products::Products,
};
use super::{Bench, Precision, gemm, run_cells};
use crate::{
    contract::{Benchmark, Better, Outcome, Parameter, Setup, Spec},
    platform::health::Health,
};

/// The GPU is idle only between two batches, for some microseconds.
const BATCH: Duration = Duration::from_millis(100);

static SETUP: Setup = Setup {
    name: "burn",
    typical_cell_ms: 2000,
    run: |job, context| run_cells(job, context, measure),
    ..gemm::SETUP
};

pub(crate) static BURN: Benchmark = Benchmark {
    name: "gpu.burn",
    summary: "A burn-in: all GPUs multiply matrices at once for a set time, and every \
        result is checked",
    headline: "median over the second half",
    parameters: &[
        Parameter::duration(&["60"]).help("How long the load lasts"),
        Parameter::choice("precision", gemm::PRECISIONS, &["bf16"])
            .help("The precision of the inputs. Sums and results are always in fp32"),
        Parameter::choice("rows", &["1024", "2048", "4096", "8192"], &["8192"])
            .help("The number of rows in each input matrix. It has twice as many columns"),
    ],
    is_burn_in: true,
    ..Benchmark::new(&SETUP, "TFLOP/s", Better::Higher)
};

fn measure(bench: &mut Bench, spec: Spec) -> Outcome {
    let (gpu, duration) = (bench.gpu, Duration::from_secs(spec.number("duration")?));
    let rows = spec.number("rows")? as u16;
    let mut products = Products::new(gpu, &bench.job.site, Precision::of(spec)?, rows)?;
    // cuBLAS loads its kernels in the first.
    products.queue(1)?;
    products.verify()?;
    gpu.sleep_while_waiting()?;
    let health = Health::of(gpu.uuid());
    bench.line_up()?;

    let (mut log, mut count, started) = (Log::new(duration), 1, Instant::now());
    let mut last = Duration::ZERO;
    while last < duration {
        products.queue(count)?;
        let reading = health.as_ref().map(Reading::of).unwrap_or_default();
        products.verify()?;
        let took = started.elapsed() - last;
        log.add(took, f64::from(count) * products.teraflop(), &reading);
        last += took;
        count *= if took < BATCH { 2 } else { 1 };
    }
    log.summarise()
}
