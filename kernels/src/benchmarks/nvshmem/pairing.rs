//! Two workers, from their first contact to being a pair of PEs that know their route.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    agreement::Agreement,
    environment, find_kit,
    host::{Footprint, Host, Pe},
    log,
    network::Obstacle,
    program, relay,
    route::Route,
    support::Support,
    transport,
};
use crate::{
    contract::{End, Escape, Job, JobContext, Measurement, Stats, Stop},
    harness::{Channel, link::Link},
    platform::{
        compiler::Cubin,
        cuda::{self, Gpu},
        memlock,
    },
};

/// A start takes a second or two. It may have a third of the job's time, if that is longer.
const START_LIMIT: Duration = Duration::from_secs(20);
const STOP_LIMIT: Duration = Duration::from_secs(5);

/// One end of a running pair of PEs.
pub(super) struct Pairing {
    pub pe: Pe,
    pub gpu: Gpu,
    /// For waiting between cells. NVSHMEM's barriers spin on the GPU, which the partner may share.
    pub link: Link,
    pub partner: usize,
    pub route: Route,
    pub support: Support,
    /// The partner's heap can be reached by loads and stores, whichever way atomics go.
    pub is_mapped: bool,
    pub same_gpu: bool,
    warnings: Vec<String>,
    here: End,
    there: End,
}

/// What each end tells the other once NVSHMEM has started.
#[derive(Serialize, Deserialize)]
struct Started {
    end: End,
    route: Route,
    has_gdrcopy: bool,
    ucx_is_local: bool,
}

impl Pairing {
    pub fn open(
        job: &Job,
        context: &mut dyn JobContext,
        footprint: Footprint,
    ) -> Result<Result<Self, Obstacle>, Stop> {
        let asked = transport(job).map_err(|miss| Stop::Skipped(miss.to_string()))?;
        let uuid = job.gpu()?;
        let mut link = Link::open(job, context)?;
        // The partner is known, so the watch on the GPU may start, beside CUDA.
        context.working_on(None);
        let kit = find_kit(job)?;
        cuda::start()?;
        let agreed = match Agreement::reach(&mut link, job, uuid, asked, kit.nvshmem.version)? {
            Ok(agreed) => agreed,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        environment::apply(agreed.settings.clone())
            .map_err(|error| Stop::Error(format!("cannot give NVSHMEM its settings: {error}")))?;

        let gpu = Gpu::open(uuid)?;
        let cubin = program(&kit, &gpu.architecture()?).cached(&job.site, job.timeout / 2);
        // An install that does not suit the GPU says nothing against the GPU.
        let cubin = cubin.map_err(Stop::Skipped)?;
        let host = Host::load(&kit.nvshmem.host_library)?;
        // A cold compile is waited for here, where patience is long, and not inside NVSHMEM.
        link.sync()?;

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
        let (pe, log) = start(host, &gpu, &cubin, job, context, &agreed, footprint)?;

        let seen = pe.read_route(&gpu)?;
        let route = Route::new(seen, agreed.same_gpu, &agreed.way.transport, &log);
        let pinned = agreed.way.nics[job.rank]
            .clone()
            .filter(|_| route.has_nic());
        let ours = Started {
            end: End {
                nic: pinned,
                ..link.local_end()
            },
            route,
            has_gdrcopy: log::has_gdrcopy(&log).unwrap_or(agreed.has_gdrcopy),
            ucx_is_local: log::ucx_is_local(&log).unwrap_or(agreed.way.fabric.is_none()),
        };
        let theirs = link.swap(&ours)?;
        let support = Support {
            routes: [ours.route.clone(), theirs.route],
            fabric: agreed.way.fabric,
            has_gdrcopy: ours.has_gdrcopy && theirs.has_gdrcopy,
            ucx_is_local: ours.ucx_is_local || theirs.ucx_is_local,
        };
        let mut warnings = agreed.warnings;
        warnings.extend(ours.route.warnings(asked));
        let wanted_ibgda = asked == "auto" && agreed.settings.is_on("IB_ENABLE_IBGDA");
        if wanted_ibgda && matches!(ours.route, Route::Proxy(_)) {
            warnings.push(crate::contract::job::IBGDA_DID_NOT_START.into());
        }
        // It may be why a faster transport gave way.
        warnings.extend(low_limit.filter(|_| matches!(ours.route, Route::Proxy(_))));
        Ok(Ok(Self {
            pe,
            gpu,
            link,
            partner: 1 - job.rank,
            route: ours.route,
            support,
            is_mapped: Route::is_mapped(seen),
            same_gpu: agreed.same_gpu,
            warnings,
            here: ours.end,
            there: theirs.end,
        }))
    }

    /// A result from this end to the other, with all that explains it.
    pub fn measurement(&self, value: f64, stats: Stats) -> Measurement {
        Measurement {
            value,
            stats,
            path: Some(self.route.to_string()),
            warnings: self.warnings.clone(),
            from: self.here.clone(),
            to: self.there.clone(),
            ..Measurement::default()
        }
    }

    /// As [`measurement`](Self::measurement), for atomics.
    pub fn latency(&self, value: f64, stats: Stats) -> Measurement {
        Measurement {
            atomics_by: self.support.atomics_by().map(String::from),
            ..self.measurement(value, stats)
        }
    }

    pub fn close(mut self, escape: Option<Escape>) -> Result<(), Stop> {
        // NVSHMEM would wait for ever for a partner that has gone.
        self.link.sync()?;
        let late = Stop::Error(format!("NVSHMEM did not stop within {STOP_LIMIT:?}"));
        within(STOP_LIMIT, escape, late, || self.pe.stop());
        Ok(())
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
        job.partner()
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
            host.start(gpu, job.rank, &id, cubin, footprint)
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
