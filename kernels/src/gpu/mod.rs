//! What one GPU can do by itself.

mod cublas;
mod gemm;
pub(crate) mod kernel;
mod launch;
mod numbers;
mod stream;

pub(crate) use self::kernel::KERNEL;
pub(crate) use self::launch::LAUNCH;
pub(crate) use self::{gemm::GEMM, stream::STREAM};
pub use self::{
    gemm::{Precision, gemm},
    stream::{StreamOp, stream},
};
use crate::{
    benchmark::{Scope, Setup},
    cuda::Gpu,
    inventory::Survey,
    job::{Cell, Crew, Job, Stop},
    measurement::{Miss, Outcome},
    timing::{Hooks, Options, Timing, do_bench},
};

static SETUP: Setup = Setup {
    name: "gpu",
    scope: Scope::Local,
    on_gpu: true,
    holds_host: false,
    holds_network: false,
    typical_setup_ms: 600,
    typical_cell_ms: 100,
    warm_up: None,
    check: Survey::require_gpu,
    run: |job, crew| run_cells(job, crew, measure),
};

fn measure(bench: &mut Bench, cell: &Cell) -> Outcome {
    match cell.benchmark.as_str() {
        name if name == LAUNCH.name => launch::measure(bench, cell),
        name if name == STREAM.name => stream::measure(bench, cell),
        name => Err(Miss::Skipped(format!("this agent has no {name}"))),
    }
}

/// What a cell on one GPU works with.
pub(crate) struct Bench<'a> {
    pub gpu: &'a Gpu,
    pub job: &'a Job,
    crew: &'a mut dyn Crew,
    /// Why the crew ended the job in the middle of a cell.
    stop: Option<Stop>,
}

impl Bench<'_> {
    /// [`do_bench`], with the crew's barrier.
    pub fn time(
        &mut self,
        options: &Options,
        work: impl FnMut() -> Result<(), Miss>,
    ) -> Result<Timing, Miss> {
        let gpu = self.gpu;
        let options = &Options {
            cuda_home: self.job.site.cuda_home.clone(),
            ..options.clone()
        };
        let hooks = Hooks {
            barrier: Some(&mut || self.line_up()),
            preamble: None,
        };
        do_bench(gpu, options, hooks, work)
    }

    /// Waits for the jobs that are timed together with this one.
    pub fn line_up(&mut self) -> Result<(), Miss> {
        let lined_up = self.crew.line_up();
        lined_up.map_err(|stop| Miss::Error(self.stop.insert(stop).to_string()))
    }
}

/// Opens the job's GPU, and measures and reports each cell.
pub(crate) fn run_cells(
    job: &Job,
    crew: &mut dyn Crew,
    mut measure: impl FnMut(&mut Bench, &Cell) -> Outcome,
) -> Result<(), Stop> {
    let uuid = job.gpu_uuid.as_deref();
    let gpu = &Gpu::open(uuid.ok_or_else(|| Stop::Error("the job names no GPU".into()))?)?;
    let mut bench = Bench {
        gpu,
        job,
        crew,
        stop: None,
    };
    for cell in &job.cells {
        bench.crew.working_on(Some(cell.id));
        let outcome = measure(&mut bench, cell);
        if let Some(stop) = bench.stop {
            return Err(stop);
        }
        bench.crew.report(cell.id, outcome);
        bench.crew.working_on(None);
        // A fault spoils the context for every cell after it.
        gpu.wait()?;
    }
    Ok(())
}
