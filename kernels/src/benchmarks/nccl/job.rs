//! A member's job from its start to its end.

use bytesize::ByteSize;

use super::{
    BENCHMARKS,
    binding::Nccl,
    collective,
    deadline::Deadline,
    environment,
    log::Log,
    member::{Member, Request},
    report::{self, REPORT_BYTES},
    shape::Shape,
    world::World,
};
use crate::{
    contract::{Cell, Job, JobContext, Miss, Spec, Stop},
    platform::{
        cuda::{self, Buffer, Gpu},
        inventory::{
            Driver, Root,
            ports::{self, State},
        },
        nccl::Install,
    },
};

const MAX_MEMBERS: usize = 16_384;
/// The GPU memory that is kept free for NCCL's own buffers and code.
const RESERVE_BYTES: usize = 2 << 30;

pub(super) fn run(job: &Job, context: &mut dyn JobContext) -> Result<(), Stop> {
    let group = job.group.as_ref();
    let group = group.filter(|it| (2..=MAX_MEMBERS).contains(&it.size));
    let group = group.filter(|it| job.rank > 0 || it.members.len() == it.size);
    let group = group.ok_or_else(|| {
        Stop::Skipped(format!(
            "NCCL needs a group of 2 to {MAX_MEMBERS} named members"
        ))
    })?;
    let requests = Vec::from_iter(job.cells.iter().map(|cell| request(cell, group.size)));

    // Whatever can fail or hang on this node alone comes before the others are met.
    let (start, log_file) = environment::prepared(job)?;
    let deadline = Deadline::new(start, job.timeout, context.escape());
    let driver = Driver::load().map_err(Stop::Skipped)?;
    let nccl = Install::find(&job.site, driver.major_version()).and_then(Nccl::load);
    let nccl = nccl.map_err(Stop::Skipped)?;
    let gpu = Gpu::open(job.gpu()?)?;
    let messages = allocate(&gpu, group.size * REPORT_BYTES)?;
    let buffers = largest_buffers(&gpu, &requests)?;
    let ports = ports::list(&Root::real()).into_iter();
    let ports = Vec::from_iter(
        ports
            .filter(|it| it.state == State::Active)
            .map(|it| it.name),
    );

    let world = World::join(
        (job, group.size),
        context,
        (&nccl, &gpu),
        &messages,
        &deadline,
    );
    let ended = world.and_then(|world| {
        let member = Member {
            world,
            buffers: &buffers,
            names: &group.members,
            ports,
            log: Log::default(),
            log_file,
        };
        measure_all(job, context, member, requests)
    });
    // NCCL's kernel may spin for ever, and then neither aborting nor freeing is sure to return.
    if let (Err(stop), Some(escape)) = (&ended, context.escape()) {
        escape(stop.clone());
    }
    ended
}

fn measure_all(
    job: &Job,
    context: &mut dyn JobContext,
    mut member: Member,
    requests: Vec<Result<Request, Miss>>,
) -> Result<(), Stop> {
    let own_room = member.buffers[0].len();
    let rooms = member.world.gather(&(own_room as u64).to_ne_bytes())?;
    let fit = |request: Request| {
        let bytes = request.shape.bytes();
        let lacks =
            || (rooms.as_chunks().0.iter()).map(|&it| u64::from_ne_bytes(it) < bytes as u64);
        if bytes <= own_room && !lacks().any(|lacks| lacks) {
            return Ok(request);
        }
        Err(Miss::Skipped(format!(
            "two buffers of {} do not fit the free GPU memory of {}: lower size",
            ByteSize(bytes as u64),
            report::list(member.names, lacks()).unwrap_or_default()
        )))
    };
    let requests = Vec::from_iter(requests.into_iter().map(|it| it.and_then(fit)));
    (member.world.deadline).blocking("and the round's other jobs to line up", || {
        context.line_up()
    })?;
    for (index, cell) in job.cells.iter().enumerate() {
        context.working_on(Some(cell.id));
        let outcome = match &requests[index] {
            Ok(request) => member.measure(*request, share(request, &requests[index..]))?,
            Err(miss) => (job.rank == 0).then(|| Err(miss.clone())),
        };
        if let Some(outcome) = outcome {
            context.report(cell.id, outcome);
        }
        context.working_on(None);
    }
    member.world.leave(context)
}

fn request(cell: &Cell, ranks: usize) -> Result<Request, Miss> {
    let spec = Spec::of(cell, BENCHMARKS)?;
    let shape = Shape::new(
        collective(spec.benchmark),
        spec.number("size")? as usize,
        ranks,
    );
    Ok(Request {
        shape: shape.map_err(Miss::Skipped)?,
        iterations: spec.number("iterations")? as u32,
        warmup: spec.number("warmup")? as u32,
    })
}

/// How much of the time that is left a cell's timed calls may take. `rest` includes it.
///
/// A group that has fallen back to sockets would otherwise time out, and never say that it has.
fn share(request: &Request, rest: &[Result<Request, Miss>]) -> f64 {
    let work = |it: &Request| it.shape.bytes() as f64 * f64::from(it.iterations);
    let by_work = work(request) / rest.iter().flatten().map(work).sum::<f64>();
    // The other half is for the untimed calls and the checks.
    by_work.max(1.0 / rest.len() as f64) / 2.0
}

fn allocate(gpu: &Gpu, bytes: usize) -> Result<[Buffer; 2], cuda::Error> {
    Ok([gpu.allocate(bytes)?, gpu.allocate(bytes)?])
}

/// For the largest of the cells that the GPU has room for.
fn largest_buffers(gpu: &Gpu, requests: &[Result<Request, Miss>]) -> Result<[Buffer; 2], Stop> {
    let mut sizes = Vec::from_iter(requests.iter().flatten().map(|it| it.shape.bytes()));
    sizes.push(0);
    sizes.sort_unstable();
    sizes.dedup();
    for &bytes in sizes.iter().rev() {
        match (gpu.allocate(RESERVE_BYTES)).and_then(|_reserve| allocate(gpu, bytes)) {
            Err(cuda::Error::OutOfMemory { .. }) => {}
            allocated => return Ok(allocated?),
        }
    }
    Err(Stop::Skipped(format!(
        "the GPU does not have the {} free that are kept for NCCL: see `nvidia-smi`",
        ByteSize(RESERVE_BYTES as u64)
    )))
}

#[cfg(test)]
mod tests {
    use super::{super::binding::Collective, *};

    #[test]
    fn a_large_cell_gets_most_of_the_time_and_a_small_one_is_not_starved() {
        let request = |size| Request {
            shape: Shape::new(Collective::AllReduce, size, 2).unwrap(),
            iterations: 20,
            warmup: 1,
        };
        let (small, large) = (request(4), request(56));
        let rest = [
            Ok(small),
            Ok(large),
            Ok(small),
            Err(Miss::Skipped(String::new())),
        ];
        assert_eq!(share(&small, &rest), 0.125);
        assert_eq!(share(&large, &rest), 0.4375);
        assert_eq!(share(&large, &[Ok(large)]), 0.5);
    }
}
