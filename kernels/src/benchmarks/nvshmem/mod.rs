//! Benchmarks between two GPUs through NVSHMEM. All those of a job share one [`World`].

mod agreement;
mod atomic;
mod clock;
mod environment;
mod hooks;
mod host;
pub(crate) mod log;
mod network;
mod pairing;
mod pingpong;
mod relay;
mod request;
mod route;
mod trial;

mod support;
#[cfg(test)]
mod tests;
mod transfer;
mod world;

use self::{host::Footprint, network::Obstacle, pairing::Pairing, request::Request, world::World};
pub use self::{relay::flush_output, trial::try_nvshmem};
use crate::{
    contract::{
        Benchmark, Cell, Job, JobContext, Miss, Parameter, Role, Scope, Setup, Spec, Stop, Survey,
    },
    platform::{compiler::Program, installs::NvshmemKit, inventory::Driver},
};

pub(crate) static BENCHMARKS: &[&Benchmark] = &[
    &atomic::ATOMIC,
    &transfer::PUT,
    &transfer::GET,
    &pingpong::PINGPONG,
];

static SETUP: Setup = Setup {
    name: "nvshmem",
    scope: Scope::Pair,
    on_gpu: true,
    holds_host: false,
    holds_network: false,
    typical_setup_ms: 550,
    typical_cell_ms: 3,
    hooks: Some(&hooks::HOOKS),
    check,
    run,
};

const TRANSPORTS: &[&str] = &["auto", "ibrc", "ibdevx", "ibgda", "ucx", "libfabric"];
const TRANSPORT: Parameter = Parameter::choice("transport", TRANSPORTS, &["auto"])
    .help(
        "NVSHMEM's network transport, for GPUs with no direct path. With auto, it is chosen \
        to suit their NICs",
    )
    .role(Role::Path)
    .in_setup();

/// What the latency benchmarks have in common. Each says in its own words what it counts.
const ITERATIONS: Parameter = Parameter::count("iterations", 1..=1_000_000, &["512"]);
const WARMUP: Parameter = Parameter::count("warmup", 0..=1_000_000, &["64"]);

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

fn run(job: &Job, context: &mut dyn JobContext) -> Result<(), Stop> {
    let mut world = match World::open(job, context, footprint_for(&job.cells))? {
        Ok(world) => world,
        Err(obstacle) => return give_up(job, context, obstacle),
    };
    context.line_up()?;
    if job.world.is_some() {
        // A member that is still starting would disturb the first round.
        world.mesh.barrier()?;
    }
    for round in job.rounds() {
        match round {
            Some((partner, cells)) => measure(&mut world.pairing(partner)?, job, cells, context)?,
            None => context.working_on(None),
        }
        world.mesh.barrier()?;
    }
    world.close(context.escape());
    Ok(())
}

fn measure(
    pairing: &mut Pairing,
    job: &Job,
    cells: &[Cell],
    context: &mut dyn JobContext,
) -> Result<(), Stop> {
    // One direction at a time, since two PEs on one GPU pay for each change of turn.
    let mut cells = Vec::from_iter(cells);
    cells.sort_by_key(|cell| cell.from_rank);
    for cell in cells {
        context.working_on(Some(cell.id));
        let ours = cell.from_rank == job.rank;
        match request(cell).map(|request| (request.obstacle(pairing), request)) {
            Ok((None, request)) if ours => context.report(cell.id, request.measure(pairing)?),
            Ok((None, request)) => request.serve(pairing)?,
            Ok((Some(reason), _)) if ours => context.report_unsupported(cell.id, reason),
            Err(miss) if ours => context.report(cell.id, Err(miss)),
            _ => {}
        }
        context.working_on(None);
    }
    Ok(())
}

fn request(cell: &Cell) -> Result<Box<dyn Request>, Miss> {
    let spec = Spec::of(cell, BENCHMARKS)?;
    Ok(match spec.benchmark.name {
        name if name == atomic::ATOMIC.name => Box::new(atomic::Atomics::read(spec)?),
        name if name == pingpong::PINGPONG.name => Box::new(pingpong::PingPong::read(spec)?),
        _ => Box::new(transfer::Transfers::read(spec)?),
    })
}

/// Enough for any one of the cells.
fn footprint_for(cells: &[Cell]) -> Footprint {
    let needs = cells.iter().flat_map(request).map(|it| it.footprint());
    needs.fold(Footprint::LEAST, |most, need| Footprint {
        heap_words: most.heap_words.max(need.heap_words),
        scratch_words: most.scratch_words.max(need.scratch_words),
    })
}

/// Skips cell by cell, so that a reason that a whole fleet shares has no node's name before it.
fn give_up(job: &Job, context: &mut dyn JobContext, obstacle: Obstacle) -> Result<(), Stop> {
    let ours = job.cells.iter().filter(|cell| cell.from_rank == job.rank);
    match obstacle {
        Obstacle::Lack(why) => {
            ours.for_each(|it| context.report(it.id, Err(Miss::Skipped(why.clone()))))
        }
        Obstacle::NoHardware(why) => {
            ours.for_each(|it| context.report_unsupported(it.id, why.clone()))
        }
        port => return Err(Stop::Unreachable(port.into_reason())),
    }
    Ok(())
}

/// The transport that the job's cells ask for.
fn transport(job: &Job) -> Result<&str, Miss> {
    match job.cells.first() {
        Some(cell) => Spec::of(cell, BENCHMARKS)?.text(TRANSPORT.name),
        None => Ok("auto"),
    }
}

fn find_kit(job: &Job) -> Result<NvshmemKit, Stop> {
    let driver = Driver::load().map_err(Stop::Skipped)?;
    NvshmemKit::find(&job.site, driver.major_version()).map_err(Stop::Skipped)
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
