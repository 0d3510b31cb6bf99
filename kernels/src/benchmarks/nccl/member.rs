//! One member's part in measuring a cell.

use std::{
    env,
    fs::File,
    time::{Duration, Instant},
};

use super::{
    binding::{self, Collective},
    log::Log,
    pattern,
    report::{self, NICS_OF_A_MEMBER, Report},
    route::{Fallback, Route},
    shape::Shape,
    world::{World, failed_to},
};
use crate::{
    contract::{Miss, Outcome, Stop},
    platform::cuda::Buffer,
};

/// What a cell asks for.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub shape: Shape,
    pub iterations: u32,
    pub warmup: u32,
}

pub(super) struct Member<'a> {
    pub world: World<'a>,
    /// To send from, and to receive in.
    pub buffers: &'a [Buffer; 2],
    /// By rank. Only rank 0 has them.
    pub names: &'a [String],
    /// The node's active RDMA ports.
    pub ports: Vec<String>,
    pub log: Log,
    pub log_file: &'a File,
}

impl Member<'_> {
    /// The timed calls may take `share` of the time that is left. Only rank 0 gets an outcome.
    pub fn measure(&mut self, request: Request, share: f64) -> Result<Option<Outcome>, Stop> {
        let Request { shape, .. } = request;
        self.fill(shape)?;
        // The first call makes the connections, so it says nothing of the pace.
        match (self.world).queue(1, shape.collective, shape.count, self.buffers) {
            Err(error) if has_no_algorithm(&error) => {
                return Ok((self.world.rank == 0).then(|| {
                    Err(Miss::Skipped(format!(
                        "NCCL_ALGO or NCCL_PROTO leaves NCCL no way to do this: {error}"
                    )))
                }));
            }
            queued => queued.map_err(failed_to("connect"))?,
        }
        self.world.wait()?;
        let pace = self.time(shape, request.warmup)? / request.warmup;
        // So that only the timed calls can have put the right values there.
        self.buffers[1].fill(0xff)?;
        let budget = self.world.deadline.left().mul_f64(share);
        let affordable = budget.div_duration_f64(pace) as u32;
        let calls = self.world.least(request.iterations.min(affordable))?.max(1);

        let nanoseconds = self.time(shape, calls)?.as_nanos() as u64;

        self.log.read(self.log_file);
        // An all-to-all has none, so the last one logged is the barrier's.
        let algorithm = self.log.algorithm.take();
        let algorithm = algorithm.filter(|_| shape.collective != Collective::AllToAll);
        let own = self.report(nanoseconds, self.wrong_values(shape)?);
        let reports = self.world.gather(&own.encode())?;
        Ok((self.world.rank == 0).then(|| {
            let mut result = report::combine(shape, calls, &reports, self.names)?;
            // NVLS alone makes no connection that NCCL logs.
            let is_nvls = algorithm.as_ref().is_some_and(|it| it.starts_with("NVLS/"));
            result.path = result.path.or(is_nvls.then(|| Route::Direct.to_string()));
            result.algorithm = algorithm;
            result
                .warnings
                .extend((calls < request.iterations).then(|| {
                    "the calls are so slow that fewer were timed than iterations asks for: raise \
                 --timeout to time them all"
                        .into()
                }));
            Ok(result)
        }))
    }

    fn time(&self, shape: Shape, calls: u32) -> Result<Duration, Stop> {
        let start = Instant::now();
        let queued = (self.world).queue(calls, shape.collective, shape.count, self.buffers);
        queued.map_err(failed_to("queue a call"))?;
        self.world.wait()?;
        Ok(start.elapsed())
    }

    fn fill(&self, shape: Shape) -> Result<(), Stop> {
        let ramp = pattern::sent(shape, self.world.rank);
        let bytes = ramp.bytes();
        ramp.chunks().try_for_each(|chunk| {
            self.world.deadline.check_work()?;
            Ok(self.buffers[0].write(chunk.start, &bytes[..chunk.len()])?)
        })
    }

    fn wrong_values(&self, shape: Shape) -> Result<u64, Stop> {
        let (mut wrong, mut found) = (0, Vec::new());
        for ramp in pattern::received(shape, self.world.rank) {
            let expected = ramp.bytes();
            for chunk in ramp.chunks() {
                self.world.deadline.check_work()?;
                found.resize(chunk.len(), 0);
                self.buffers[1].read(chunk.start, &mut found)?;
                wrong += pattern::differences(&found, &expected);
            }
        }
        Ok(wrong)
    }

    fn report(&self, nanoseconds: u64, wrong_values: u64) -> Report {
        let (log, has_rdma) = (&self.log, !self.ports.is_empty());
        // By now NCCL has added the settings of its own files to the environment.
        let variable = |name: &str| env::var(name).ok();
        let fallback = |route| Fallback::of(route, has_rdma, log.lacks_gpudirect, variable);
        let mut nics = log.nics(&self.ports);
        nics.truncate(NICS_OF_A_MEMBER);
        Report {
            nanoseconds,
            wrong_values,
            route: log.route.clone(),
            fallback: log.route.as_ref().and_then(fallback),
            nics,
        }
    }
}

/// Every member finds that alike, before it has queued anything, so the group can go on.
fn has_no_algorithm(error: &binding::Error) -> bool {
    error.code == binding::Error::INVALID_USAGE && error.text.contains("algorithm/protocol")
}
