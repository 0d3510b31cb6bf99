//! Running a job's cells.

use std::time::Duration;

use super::{
    Bench, Host, Method, Operation,
    entries::{HOST, SIZE, TIME_LIMIT},
    timings::{self, Pace},
};
use crate::{
    cuda::Gpu,
    job::{Cell, Crew, Job, Stop},
    measurement::{Miss, Outcome},
};

pub(super) fn run(job: &Job, crew: &mut dyn Crew) -> Result<(), Stop> {
    let gpu = job.gpu_uuid.as_deref().map(Gpu::open).transpose()?;
    let mut bench = match &gpu {
        Some(gpu) => Bench::on_gpu(gpu)?,
        None => Bench::on_host(),
    };
    let mut cells = job.cells.iter();
    cells.try_for_each(|cell| work_on(cell, crew, |pace| measure(&mut bench, pace, cell)))
}

/// The two workers take turns. Only the one whose turn it is has the GPUs open.
pub(super) fn run_pair(job: &Job, crew: &mut dyn Crew) -> Result<(), Stop> {
    let ours = job.gpu_uuid.as_deref();
    let ours = ours.ok_or_else(|| Stop::Error("the job names no GPU".into()))?;
    let uuids = crew.exchange(ours.as_bytes())?;
    let theirs = uuids.get(1 - job.rank);
    let theirs = theirs.ok_or_else(|| Stop::Error("the job has no second GPU".into()))?;
    take_turns(job, crew, |cells, crew| {
        let (from, to) = (
            Gpu::open(ours)?,
            Gpu::open(&String::from_utf8_lossy(theirs))?,
        );
        let bench = Bench::on_gpu(&from)?;
        cells.iter().try_for_each(|cell| {
            work_on(cell, crew, |pace| {
                bench.measure_to_at(pace, &to, size(cell)?)?.as_bandwidth()
            })
        })
    })
}

/// Gives `work` this worker's cells, while the other worker does nothing but wait.
pub(super) fn take_turns(
    job: &Job,
    crew: &mut dyn Crew,
    mut work: impl FnMut(&[&Cell], &mut dyn Crew) -> Result<(), Stop>,
) -> Result<(), Stop> {
    for turn in 0..2 {
        let cells = Vec::from_iter(job.cells.iter().filter(|cell| cell.from_rank == turn));
        if turn != job.rank {
            cells.iter().try_for_each(|_| crew.line_up())?;
        } else if !cells.is_empty() {
            work(&cells, crew)?;
        }
        crew.exchange(&[])?;
    }
    Ok(())
}

/// Lines up exactly once, even for a cell that is skipped, so that jobs stay on the same cell.
fn work_on(
    cell: &Cell,
    crew: &mut dyn Crew,
    measure: impl FnOnce(Pace) -> Outcome,
) -> Result<(), Stop> {
    crew.working_on(Some(cell.id));
    let mut lined_up = None;
    let outcome = cell.number(TIME_LIMIT.name).and_then(|limit| {
        measure(Pace {
            limit: Duration::from_millis(limit),
            ready: &mut || lined_up = Some(crew.line_up()),
        })
    });
    lined_up.unwrap_or_else(|| crew.line_up())?;
    crew.report(cell.id, outcome);
    crew.working_on(None);
    Ok(())
}

fn measure(bench: &mut Bench, pace: Pace, cell: &Cell) -> Outcome {
    let operation = match cell.benchmark.as_str() {
        "memory.alloc" => Operation::Alloc(host(cell)?),
        "memory.free" => Operation::Free(host(cell)?),
        "memory.h2h" => Operation::H2h(host(cell)?),
        "memory.h2d" => Operation::H2d(host(cell)?, Method::Engine),
        "memory.d2h" => Operation::D2h(host(cell)?, Method::Engine),
        "memory.d2h-alloc" => Operation::D2hAlloc(host(cell)?),
        "memory.h2d-two-way" => Operation::H2d(host(cell)?, Method::TwoWay),
        "memory.d2h-two-way" => Operation::D2h(host(cell)?, Method::TwoWay),
        "memory.h2d-kernel" => Operation::H2d(host(cell)?, Method::Kernel),
        "memory.d2h-kernel" => Operation::D2h(host(cell)?, Method::Kernel),
        "memory.d2d" => Operation::D2d,
        "memory.latency" => return timings::as_latency(&bench.latency_at(pace, host(cell)?)?),
        other => return Err(Miss::Skipped(format!("this agent has no local {other}"))),
    };
    let timings = bench.measure_at(pace, operation, size(cell)?)?;
    match operation {
        Operation::Alloc(_) | Operation::Free(_) => timings.as_time(),
        _ => timings.as_bandwidth(),
    }
}

fn host(cell: &Cell) -> Result<Host, Miss> {
    let name = cell.text(HOST.name)?;
    let host = Host::ALL.into_iter().find(|host| host.name() == name);
    host.ok_or_else(|| Miss::Skipped(format!("this agent has no {name} memory")))
}

fn size(cell: &Cell) -> Result<usize, Miss> {
    Ok(cell.number(SIZE.name)? as usize)
}
