//! Two PEs of a world that measure each other, and the path between them.

use serde::{Deserialize, Serialize};

use super::{agreement::Agreement, host::Pe, log, route::Route, support::Support};
use crate::{
    contract::{End, Measurement, Stats, Stop, job::IBGDA_DID_NOT_START},
    harness::{Channel, link::Link},
    platform::cuda::Gpu,
};

/// One end of a pair of running PEs.
pub(super) struct Pairing<'a> {
    pub pe: &'a mut Pe,
    pub gpu: &'a Gpu,
    /// For waiting between cells.
    pub link: &'a mut Link,
    pub partner: usize,
    pub path: &'a Path,
}

/// What explains the results between two PEs.
pub(super) struct Path {
    pub route: Route,
    pub support: Support,
    /// The partner's heap can be reached by loads and stores, whichever way atomics go.
    pub is_mapped: bool,
    pub same_gpu: bool,
    warnings: Vec<String>,
    here: End,
    there: End,
}

/// How NVSHMEM has started at this end.
pub(super) struct Startup<'a> {
    /// By the `read_route` kernel.
    pub seen: [u64; 2],
    pub log: String,
    /// The plan's `transport`.
    pub asked: &'a str,
    /// Advice on a low limit for locked memory.
    pub low_limit: Option<String>,
}

/// What each end tells the other once NVSHMEM has started.
#[derive(Serialize, Deserialize)]
struct Started {
    end: End,
    route: Route,
    has_gdrcopy: bool,
    ucx_is_local: bool,
}

impl Path {
    /// Both ends call it.
    pub fn learn(link: &mut Link, agreed: Agreement, startup: &Startup) -> Result<Self, Stop> {
        let (seen, log, asked) = (startup.seen, &startup.log, startup.asked);
        let route = Route::new(seen, agreed.same_gpu, &agreed.way.transport, log);
        let ours = Started {
            end: End {
                nic: agreed.own_nic.filter(|_| route.has_nic()),
                ..link.local_end()
            },
            route,
            has_gdrcopy: log::has_gdrcopy(log).unwrap_or(agreed.has_gdrcopy),
            ucx_is_local: log::ucx_is_local(log).unwrap_or(agreed.way.fabric.is_none()),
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
        if matches!(ours.route, Route::Proxy(_)) {
            let wanted_ibgda = asked == "auto" && agreed.settings.is_on("IB_ENABLE_IBGDA");
            warnings.extend(wanted_ibgda.then(|| IBGDA_DID_NOT_START.into()));
            // It may be why a faster transport gave way.
            warnings.extend(startup.low_limit.clone());
        }
        Ok(Self {
            route: ours.route,
            support,
            is_mapped: Route::is_mapped(seen),
            same_gpu: agreed.same_gpu,
            warnings,
            here: ours.end,
            there: theirs.end,
        })
    }
}

impl Pairing<'_> {
    /// A result from this end to the other, with all that explains it.
    pub fn measurement(&self, value: f64, stats: Stats) -> Measurement {
        Measurement {
            value,
            stats,
            path: Some(self.path.route.to_string()),
            warnings: self.path.warnings.clone(),
            from: self.path.here.clone(),
            to: self.path.there.clone(),
            ..Measurement::default()
        }
    }

    /// As [`measurement`](Self::measurement), for atomics.
    pub fn latency(&self, value: f64, stats: Stats) -> Measurement {
        Measurement {
            atomics_by: self.path.support.atomics_by().map(String::from),
            ..self.measurement(value, stats)
        }
    }
}
