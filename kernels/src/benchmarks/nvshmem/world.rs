//! Two workers or more, from their first contact to being PEs that know their routes.

use std::{
    collections::BTreeMap,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use super::{
    agreement::{Agreement, paths_differ},
    environment, find_kit,
    host::{Footprint, Host, Pe},
    log,
    network::Obstacle,
    pairing::{Pairing, Path, Startup},
    program, relay,
    route::Route,
    transport,
};
use crate::{
    contract::{Escape, Job, JobContext, Stop},
    harness::link::Mesh,
    platform::{
        compiler::Cubin,
        cuda::{self, Gpu},
        health::PeerAccess,
        memlock,
    },
};

/// A start takes a second or two. It may have a third of the job's time, if that is longer.
const START_LIMIT: Duration = Duration::from_secs(20);
const STOP_LIMIT: Duration = Duration::from_secs(5);

/// One member's part in a running NVSHMEM.
pub(super) struct World {
    pe: Pe,
    gpu: Gpu,
    /// For all waiting. NVSHMEM's barriers spin on the GPU, which others may share.
    pub mesh: Mesh,
    /// By partner.
    paths: BTreeMap<usize, Path>,
}

impl World {
    pub fn open(
        job: &Job,
        context: &mut dyn JobContext,
        footprint: Footprint,
    ) -> Result<Result<Self, Obstacle>, Stop> {
        let asked = transport(job).map_err(|miss| Stop::Skipped(miss.to_string()))?;
        let uuid = job.gpu()?;
        let mut mesh = Mesh::open(job, context)?;
        // The partner is known, so the watch on the GPU may start, beside CUDA.
        context.working_on(None);
        let kit = find_kit(job)?;
        cuda::start()?;
        let agreements = match Agreement::reach_all(&mut mesh, job, asked, kit.nvshmem.version)? {
            Ok(agreements) => agreements,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let (_, agreed) = &agreements[0];
        environment::apply(agreed.settings.clone())
            .map_err(|error| Stop::Error(format!("cannot give NVSHMEM its settings: {error}")))?;

        let gpu = Gpu::open(uuid)?;
        let cubin = program(&kit, &gpu.architecture()?).cached(&job.site, job.timeout / 2);
        // An install that does not suit the GPU says nothing against the GPU.
        let cubin = cubin.map_err(Stop::Skipped)?;
        let host = Host::load(&kit.nvshmem.host_library)?;
        // A cold compile is waited for here, where patience is long, and not inside NVSHMEM.
        mesh.barrier()?;

        let has_transport = agreed.way.transport != "none";
        // NVSHMEM may exit when RDMA cannot lock memory, and then the output is the reason.
        let low_limit = has_transport.then(memlock::rdma_advice).flatten();
        let low_limit = low_limit.inspect(|advice| eprintln!("warning: {advice}"));
        if has_transport {
            gpu.sleep_while_waiting()?;
        }
        if agreed.has_fallback {
            context.trying(&agreed.way.name());
        }
        let (pe, log) = start(host, &gpu, &cubin, job, context, agreed, footprint)?;
        let startup = Startup {
            seen: pe.read_route(&gpu)?,
            log,
            asked,
            low_limit,
        };
        // Two members that do not measure each other still decide the route of all.
        let could_be_direct = job.world.is_some() && agreed.direct_access == PeerAccess::Atomics;
        if could_be_direct && !Route::has_direct_atomics(startup.seen) {
            return Err(paths_differ());
        }
        let (mut agreements, mut paths) = (BTreeMap::from_iter(agreements), BTreeMap::new());
        for (partner, link) in mesh.links() {
            if let Some(agreed) = agreements.remove(&partner) {
                paths.insert(partner, Path::learn(link, agreed, &startup)?);
            }
        }
        Ok(Ok(Self {
            pe,
            gpu,
            mesh,
            paths,
        }))
    }

    pub fn pairing(&mut self, partner: usize) -> Result<Pairing<'_>, Stop> {
        let found = self.mesh.link(partner).zip(self.paths.get(&partner));
        let (link, path) = found.ok_or_else(|| Stop::Error(format!("no rank {partner}")))?;
        Ok(Pairing {
            pe: &mut self.pe,
            gpu: &self.gpu,
            link,
            partner,
            path,
        })
    }

    /// Call it after a barrier: NVSHMEM would wait for ever for a member that has gone.
    pub fn close(self, escape: Option<Escape>) {
        let late = Stop::Error(format!("NVSHMEM did not stop within {STOP_LIMIT:?}"));
        within(STOP_LIMIT, escape, late, || self.pe.stop());
    }
}

/// Starts NVSHMEM, and returns what it logged meanwhile.
fn start(
    host: Host,
    gpu: &Gpu,
    cubin: &Cubin,
    job: &Job,
    context: &mut dyn JobContext,
    agreed: &Agreement,
    footprint: Footprint,
) -> Result<(Pe, String), Stop> {
    let (way, limit) = (agreed.way.name(), START_LIMIT.max(job.timeout / 3));
    let stalled = Stop::Unreachable(format!(
        "NVSHMEM did not start {way} with {} within {limit:.0?}: check the path between their \
         NICs, and that no firewall blocks the ephemeral TCP ports that its bootstrap uses",
        job.others()
    ));
    let started = relay::capture(log::worth_showing, || {
        let id = if job.rank == 0 {
            host.listen()?
        } else {
            Vec::new()
        };
        let id = context
            .exchange(&id)?
            .into_iter()
            .next()
            .unwrap_or_default();

        within(limit, context.escape(), stalled, || {
            host.start(gpu, [job.rank, job.nodes.len()], &id, cubin, footprint)
        })
    });
    let (pe, log) =
        started.map_err(|error| Stop::Error(format!("cannot read NVSHMEM's log: {error}")))?;
    let pe = pe.map_err(|stop| match (stop, log::cause(&log)) {
        (Stop::Error(what), Some(cause)) => Stop::Error(format!("{cause}; {what}, with {way}")),
        (stop, _) => stop,
    })?;
    if !agreed.settings.asks_for_a_log() {
        pe.stop_logging();
    }
    Ok((pe, log))
}

/// Ends the worker with `late` if a call that cannot be interrupted takes longer than `limit`.
fn within<T>(limit: Duration, escape: Option<Escape>, late: Stop, call: impl FnOnce() -> T) -> T {
    let (_under_way, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if let (Err(RecvTimeoutError::Timeout), Some(escape)) = (ended.recv_timeout(limit), escape)
        {
            escape(late);
        }
    });
    call()
}
