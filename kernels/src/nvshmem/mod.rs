//! Benchmarks between two GPUs through NVSHMEM. All those of a job share one [`Pairing`].

mod atomic;
mod clock;
mod host;
pub(crate) mod log;
mod pairing;
mod pingpong;
mod rehearsal;
mod relay;
mod request;
mod route;
mod settings;
#[cfg(test)]
mod tests;
mod transfer;

use self::pairing::Pairing;
pub(crate) use self::{
    atomic::ATOMIC,
    pingpong::PINGPONG,
    rehearsal::rehearse,
    settings::Settings,
    transfer::{GET, PUT},
};
use crate::{
    benchmark::{Kind, Parameter, Scope, Setup},
    compiler::Program,
    installs::NvshmemKit,
    inventory::Survey,
    job::{Crew, Job, Stop},
    measurement::Miss,
};

static SETUP: Setup = Setup {
    name: "nvshmem",
    scope: Scope::Pair,
    on_gpu: true,
    holds_host: false,
    holds_network: false,
    typical_setup_ms: 550,
    typical_cell_ms: 3,
    warm_up: Some(pairing::warm_up),
    check,
    run,
};

const TRANSPORT: Parameter = Parameter {
    name: "transport",
    help: "NVSHMEM's transport for GPUs that have no direct path; auto leaves it to NVSHMEM",
    kind: Kind::Choice(&["auto", "ibrc", "ibdevx", "ibgda", "ucx", "libfabric"]),
    defaults: &["auto"],
    part_of_setup: true,
};

/// The kernels of every benchmark, which are compiled as one.
const SOURCE: &str = concat!(
    include_str!("pairing.cu"),
    include_str!("clock.cu"),
    include_str!("atomic/atomic.cu"),
    include_str!("transfer/transfer.cu"),
    include_str!("pingpong/pingpong.cu"),
);

fn check(survey: &Survey) -> Result<(), String> {
    survey.require_gpu()?;
    survey.why_no_nvshmem.clone().map_or(Ok(()), Err)
}

fn run(job: &Job, crew: &mut dyn Crew) -> Result<(), Stop> {
    let mut pairing = Pairing::open(job, crew)?;
    crew.line_up()?;
    // One direction at a time, since two PEs on one GPU pay for each change of turn.
    let from = |rank| job.cells.iter().filter(move |cell| cell.from_rank == rank);
    for cell in from(0).chain(from(1)) {
        crew.working_on(Some(cell.id));
        let ours = cell.from_rank == job.rank;
        let request = request::read(cell).and_then(|request| match request.obstacle(&pairing) {
            Some(reason) => Err(Miss::Skipped(reason.into())),
            None => Ok(request),
        });
        let outcome = match request {
            Ok(request) if ours => Some(request.measure(&mut pairing)?),
            Ok(request) => request.serve(&mut pairing).map(|()| None)?,
            Err(miss) => ours.then_some(Err(miss)),
        };
        if let Some(outcome) = outcome {
            crew.report(cell.id, outcome);
        }
        crew.working_on(None);
    }
    pairing.close()
}

/// The transport that the job's cells ask for.
fn transport(job: &Job) -> Result<&str, Miss> {
    job.cells
        .first()
        .map_or(Ok("auto"), |cell| cell.text(TRANSPORT.name))
}

fn program<'a>(kit: &'a NvshmemKit, architecture: &'a str) -> Program<'a> {
    Program {
        source: SOURCE,
        architecture,
        include: &kit.nvshmem.include,
        device_library: &kit.nvshmem.device_library,
        library_version: kit.nvshmem.version.to_string(),
        toolchain: &kit.toolchain,
    }
}
