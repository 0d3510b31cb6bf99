//! Two workers, from their first contact to being a pair of PEs that know their route.

use serde::{Deserialize, Serialize};

use super::{
    host::{Host, Pe},
    log, program, relay,
    request::Room,
    route::Route,
    settings::Settings,
    transport,
};
use crate::{
    compiler::Cubin,
    cuda::{self, Gpu},
    dynamic::Library,
    health::Health,
    installs::NvshmemKit,
    inventory::Driver,
    job::{Crew, Job, Stop},
    link::Link,
    measurement::{End, Measurement},
    memory,
    stats::Stats,
};

/// One end of a running pair of PEs.
pub(super) struct Pairing {
    pub pe: Pe,
    pub gpu: Gpu,
    /// For waiting between cells. NVSHMEM's barriers spin on the GPU, which the partner may share.
    pub link: Link,
    pub partner: usize,
    pub route: Route,
    /// The partner's heap can be reached by loads and stores, whichever way atomics go.
    pub is_mapped: bool,
    pub same_gpu: bool,
    warnings: Vec<String>,
    here: End,
    there: End,
}

/// What each end tells the other once it is ready to start NVSHMEM.
#[derive(Serialize, Deserialize)]
struct Readiness {
    gpu_uuid: String,
    version: String,
    settings: Settings,
}

impl Pairing {
    pub fn open(job: &Job, crew: &mut dyn Crew) -> Result<Self, Stop> {
        let asked = transport(job).map_err(|miss| Stop::Skipped(miss.to_string()))?;
        let uuid = job
            .gpu_uuid
            .as_deref()
            .ok_or_else(|| Stop::Error("the job names no GPU".into()))?;
        let mut link = Link::open(job, crew)?;

        let site_settings = Settings::of_site();
        let site_logs = site_settings.asks_for_a_log();
        let ipv6 = link
            .local_end()
            .address
            .is_some_and(|address| address.contains(':'));
        let settings = site_settings.filled_in(asked, link.interface(), ipv6);
        settings.export();
        // The environment is settled, so the watch on the GPU may start, beside CUDA.
        crew.working_on(None);

        let (gpu, kit, cubin) = prepare(job, uuid)?;
        let host = Host::load(&kit.nvshmem.host_library)?;
        let version = kit.nvshmem.version.to_string();
        let ours = Readiness {
            gpu_uuid: uuid.to_owned(),
            version,
            settings,
        };
        // A cold compile is waited for here, where patience is long, and not inside NVSHMEM.
        let theirs = link.swap(&ours)?;
        ours.check_against(&theirs, job)?;

        // NVSHMEM may exit when RDMA cannot lock memory, and then the output is the reason.
        let low_limit = memory::rdma_advice().inspect(|advice| eprintln!("warning: {advice}"));
        let (pe, log) = start(host, &gpu, &cubin, job, crew, site_logs)?;
        let named = ours
            .settings
            .get("REMOTE_TRANSPORT")
            .map(str::to_ascii_lowercase);
        let same_gpu = ours.gpu_uuid == theirs.gpu_uuid;
        let seen = pe.read_route(&gpu)?;
        let route = Route::new(seen, same_gpu, log::proxy_transport(&log).or(named));
        let here = End {
            nic: route.nic(&log),
            ..link.local_end()
        };
        let there = link.swap(&here)?;
        let mut warnings = Vec::from_iter(route.departure_from(asked));
        // It may be why a faster transport gave way.
        warnings.extend(low_limit.filter(|_| matches!(route, Route::Proxy(_))));
        Ok(Self {
            pe,
            gpu,
            link,
            partner: 1 - job.rank,
            route,
            is_mapped: Route::is_mapped(seen),
            same_gpu,
            warnings,
            here,
            there,
        })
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

    pub fn close(mut self) -> Result<(), Stop> {
        // NVSHMEM would wait for ever for a partner that has gone.
        self.link.sync()?;
        self.pe.stop();
        Ok(())
    }
}

/// Starts the driver and NVML, and loads NVSHMEM's library.
pub(super) fn warm_up(job: &Job) {
    let (Ok(asked), Some(uuid)) = (transport(job), &job.gpu_uuid) else {
        return;
    };
    // With any interface, so that the job only has values to replace.
    Settings::of_site().filled_in(asked, "lo", false).export();
    if let (Ok(kit), Ok(())) = (find_kit(job), cuda::start()) {
        let _ = Library::open(&kit.nvshmem.host_library);
        Health::of(uuid);
    }
}

fn find_kit(job: &Job) -> Result<NvshmemKit, Stop> {
    let driver = Driver::load().map_err(Stop::Skipped)?;
    NvshmemKit::find(&job.site, driver.major_version()).map_err(Stop::Skipped)
}

fn prepare(job: &Job, uuid: &str) -> Result<(Gpu, NvshmemKit, Cubin), Stop> {
    let kit = find_kit(job)?;
    let gpu = Gpu::open(uuid)?;
    let cubin = program(&kit, &gpu.architecture()?).cached(&job.site, job.timeout / 2);
    Ok((gpu, kit, cubin.map_err(Stop::Error)?))
}

/// Starts NVSHMEM, and returns what it logged meanwhile.
fn start(
    host: Host,
    gpu: &Gpu,
    cubin: &Cubin,
    job: &Job,
    crew: &mut dyn Crew,
    site_logs: bool,
) -> Result<(Pe, String), Stop> {
    let filter: relay::Filter = if site_logs {
        |line| Some(line.into())
    } else {
        log::worth_showing
    };
    let started = relay::overhear(filter, || {
        let id = if job.rank == 0 {
            host.listen()?
        } else {
            Vec::new()
        };
        let id = crew.exchange(&id)?.into_iter().next().unwrap_or_default();
        host.start(gpu, job.rank, &id, cubin, Room::for_cells(&job.cells))
    });
    let (pe, log) =
        started.map_err(|error| Stop::Error(format!("cannot read NVSHMEM's log: {error}")))?;
    let pe = pe?;
    if !site_logs {
        pe.stop_logging();
    }
    Ok((pe, log))
}

impl Readiness {
    fn check_against(&self, theirs: &Self, job: &Job) -> Result<(), Stop> {
        let versions = [self.version.as_str(), theirs.version.as_str()];
        let versions = (versions[0] != versions[1]).then(|| ("NVSHMEM".to_owned(), versions));
        let Some((what, [here, there])) =
            versions.or_else(|| self.settings.clash(&theirs.settings))
        else {
            return Ok(());
        };
        let (us, them) = (&job.nodes[job.rank], &job.nodes[1 - job.rank]);
        Err(Stop::Error(format!(
            "{what} is {here} on {us} but {there} on {them}: make them the same"
        )))
    }
}
