//! Running a job's cells.

use std::time::Duration;

use super::{Bench, Host, Method, Operation, timings, timings::Pace};
use crate::{
    contract::{Benchmark, Cell, Job, JobContext, Miss, Outcome, Spec, Stop},
    platform::cuda::Gpu,
};

type Known = &'static [&'static Benchmark];

pub(super) fn run(job: &Job, context: &mut dyn JobContext, known: Known) -> Result<(), Stop> {
    let gpu = job.gpu_uuid.as_deref().map(Gpu::open).transpose()?;
    let mut bench = match &gpu {
        Some(gpu) => Bench::on_gpu(gpu)?,
        None => Bench::on_host(),
    };
    for cell in &job.cells {
        work_on(cell, known, context, |pace, spec| {
            measure(&mut bench, pace, spec)
        })?;
    }
    Ok(())
}

/// The two workers take turns. Only the one whose turn it is has the GPUs open.
pub(super) fn run_pair(job: &Job, context: &mut dyn JobContext, known: Known) -> Result<(), Stop> {
    let ours = job.gpu()?;
    let uuids = context.exchange(ours.as_bytes())?;
    let theirs = uuids.get(1 - job.rank);
    let theirs = theirs.ok_or_else(|| Stop::Error("the job has no second GPU".into()))?;
    if ours.starts_with("MIG-") || theirs.starts_with(b"MIG-") {
        for cell in job.cells.iter().filter(|cell| cell.from_rank == job.rank) {
            context.report_unsupported(cell.id, "a MIG slice has no peer-to-peer copies".into());
        }
        return Ok(());
    }
    take_turns(job, context, |cells, context| {
        let from = Gpu::open(ours)?;
        let to = Gpu::open(&String::from_utf8_lossy(theirs))?;
        let bench = Bench::on_gpu(&from)?;
        cells.iter().try_for_each(|cell| {
            work_on(cell, known, context, |pace, spec| {
                bench.measure_to_at(pace, &to, size(spec)?)?.as_bandwidth()
            })
        })
    })
}

/// Gives `work` this worker's cells, while the other worker does nothing but wait.
pub(super) fn take_turns(
    job: &Job,
    context: &mut dyn JobContext,
    mut work: impl FnMut(&[&Cell], &mut dyn JobContext) -> Result<(), Stop>,
) -> Result<(), Stop> {
    for turn in 0..2 {
        let cells = Vec::from_iter(job.cells.iter().filter(|cell| cell.from_rank == turn));
        if turn != job.rank {
            cells.iter().try_for_each(|_| context.line_up())?;
        } else if !cells.is_empty() {
            work(&cells, context)?;
        }
        context.exchange(&[])?;
    }
    Ok(())
}

/// Lines up exactly once, even for a cell that is skipped, so that jobs stay on the same cell.
fn work_on(
    cell: &Cell,
    known: Known,
    context: &mut dyn JobContext,
    measure: impl FnOnce(Pace, Spec) -> Outcome,
) -> Result<(), Stop> {
    context.working_on(Some(cell.id));
    let mut lined_up = None;
    let outcome = Spec::of(cell, known).and_then(|spec| {
        let limit = Duration::from_millis(spec.number("time_limit_ms")?);
        let ready = &mut || lined_up = Some(context.line_up());
        measure(Pace { limit, ready }, spec)
    });
    lined_up.unwrap_or_else(|| context.line_up())?;
    context.report(cell.id, outcome);
    context.working_on(None);
    Ok(())
}

fn measure(bench: &mut Bench, pace: Pace, spec: Spec) -> Outcome {
    let operation = match spec.benchmark.name {
        "memory.alloc" => Operation::Alloc(host(spec)?),
        "memory.free" => Operation::Free(host(spec)?),
        "memory.h2h" => Operation::H2h(host(spec)?),
        "memory.h2d" => Operation::H2d(host(spec)?, Method::Engine),
        "memory.d2h" => Operation::D2h(host(spec)?, Method::Engine),
        "memory.d2h-alloc" => Operation::D2hAlloc(host(spec)?),
        "memory.h2d-two-way" => Operation::H2d(host(spec)?, Method::TwoWay),
        "memory.d2h-two-way" => Operation::D2h(host(spec)?, Method::TwoWay),
        "memory.h2d-kernel" => Operation::H2d(host(spec)?, Method::Kernel),
        "memory.d2h-kernel" => Operation::D2h(host(spec)?, Method::Kernel),
        "memory.d2d" => Operation::D2d,
        "memory.latency" => return timings::as_latency(&bench.latency_at(pace, host(spec)?)?),
        other => return Err(Miss::Skipped(format!("this agent has no local {other}"))),
    };
    let timings = bench.measure_at(pace, operation, size(spec)?)?;
    match operation {
        Operation::Alloc(_) | Operation::Free(_) => timings.as_time(),
        _ => timings.as_bandwidth(),
    }
}

fn host(spec: Spec) -> Result<Host, Miss> {
    let name = spec.text("host")?;
    let host = Host::ALL.into_iter().find(|host| host.name() == name);
    host.ok_or_else(|| Miss::Skipped(format!("this agent has no {name} memory")))
}

fn size(spec: Spec) -> Result<usize, Miss> {
    Ok(spec.number("size")? as usize)
}
