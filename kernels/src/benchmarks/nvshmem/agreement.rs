//! Two workers agree on how to start NVSHMEM, before either has made a GPU context.

use std::{thread, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    environment,
    network::{Ends, Equipment, Obstacle, Side, Way},
};
use crate::{
    contract::{Job, Stop},
    harness::{Channel, link::Link},
    platform::{
        health::{Health, PeerAccess},
        installs::Version,
        nvshmem_settings::Settings,
    },
};

/// How often and how long apart the ends look again at a port that is coming up.
const LOOKS: (usize, Duration) = (20, Duration::from_millis(250));

pub(super) struct Agreement {
    pub way: Way,
    /// If this way fails, another is left.
    pub has_fallback: bool,
    /// For this end.
    pub settings: Settings,
    pub warnings: Vec<String>,
    pub same_gpu: bool,
    /// Both ends are known to have GDRCopy, whatever the log says.
    pub has_gdrcopy: bool,
}

/// What each end tells the other.
#[derive(Serialize, Deserialize)]
struct Hello {
    gpu_uuid: String,
    version: String,
    settings: Settings,
    /// The first release did not send it.
    equipment: Option<Equipment>,
}

impl Agreement {
    pub fn reach(
        link: &mut Link,
        job: &Job,
        uuid: &str,
        asked: &str,
        version: Version,
    ) -> Result<Result<Self, Obstacle>, Stop> {
        let settings = environment::inherited().with_files(version);
        let (mut looks_left, pause) = LOOKS;
        loop {
            let ours = Hello {
                gpu_uuid: uuid.to_owned(),
                version: version.to_string(),
                equipment: Some(Equipment::here(uuid, version, &settings)),
                settings: settings.clone(),
            };
            let theirs = link.swap(&ours)?;
            let mut sides = [ours.side(job, job.rank)?, theirs.side(job, 1 - job.rank)?];
            sides.rotate_left(job.rank);
            ours.check_against(&theirs, job)?;
            let mut ends = Ends {
                sides,
                asked,
                peer_access: PeerAccess::None,
            };
            if ends.is_on_one_host() && uuid != theirs.gpu_uuid {
                let seen = peer_access(uuid, &theirs.gpu_uuid);
                ends.peer_access = seen.min(link.swap(&seen)?);
            }
            match ends.ways() {
                Err(Obstacle::PortInitializing(_)) if looks_left > 0 => looks_left -= 1,
                Err(obstacle) => return Ok(Err(obstacle)),
                Ok(ways) => return Self::on(ways, &ends, job, link).map(Ok),
            }
            thread::sleep(pause);
        }
    }

    fn on(mut ways: Vec<Way>, ends: &Ends, job: &Job, link: &Link) -> Result<Self, Stop> {
        ways.retain(|way| !job.failed_ways.contains(&way.name()));
        let failed = job.failed_ways.join(", ");
        let way = ways.first().cloned();
        let mut way =
            way.ok_or_else(|| Stop::Error(format!("NVSHMEM could not start {failed}")))?;
        let mut warnings = ends.warnings(&way);
        warnings.extend((!failed.is_empty()).then(|| {
            format!(
                "NVSHMEM could not start {failed}, so it used {}: the agents' logs say why",
                way.name()
            )
        }));
        let mut settings = ends.settings(&way, job.rank);
        if !ends.is_pinned(&way) {
            way.nics = [None, None];
        }
        if settings.get("BOOTSTRAP_UID_SOCK_IFNAME").is_none() {
            let address = link.local_end().address.unwrap_or_default();
            let family = if address.contains(':') {
                "AF_INET6"
            } else {
                "AF_INET"
            };
            settings.set(
                "BOOTSTRAP_UID_SOCK_IFNAME",
                &format!("={}", link.interface()),
            );
            settings.suggest("BOOTSTRAP_UID_SOCK_FAMILY", family);
        }
        Ok(Self {
            has_fallback: ways.len() > 1,
            same_gpu: ends.sides[0].gpu_uuid == ends.sides[1].gpu_uuid,
            has_gdrcopy: ends.sides.iter().all(|it| it.equipment.has_gdrcopy),
            way,
            settings,
            warnings,
        })
    }
}

/// Where NVML cannot tell, the network is tried first and then the direct path.
fn peer_access(ours: &str, theirs: &str) -> PeerAccess {
    let seen = || Health::of(ours)?.peer_access(&Health::of(theirs)?);
    seen().unwrap_or(PeerAccess::Copies)
}

impl Hello {
    fn side<'a>(&'a self, job: &'a Job, rank: usize) -> Result<Side<'a>, Stop> {
        let node = &job.nodes[rank];
        let too_old = || {
            Stop::Skipped(format!(
                "the agent of {node} is too old to start NVSHMEM with this one: upgrade it"
            ))
        };
        Ok(Side {
            node,
            gpu_uuid: &self.gpu_uuid,
            equipment: self.equipment.as_ref().ok_or_else(too_old)?,
            settings: &self.settings,
        })
    }

    fn check_against(&self, theirs: &Self, job: &Job) -> Result<(), Stop> {
        let versions = [self.version.as_str(), theirs.version.as_str()];
        let versions = (versions[0] != versions[1]).then(|| ("NVSHMEM".to_owned(), versions));
        let Some((what, [here, there])) =
            versions.or_else(|| self.settings.clash(&theirs.settings))
        else {
            return Ok(());
        };
        let (us, them) = (&job.nodes[job.rank], job.partner());
        Err(Stop::Error(format!(
            "{what} is {here} on {us} but {there} on {them}: make them the same"
        )))
    }
}
