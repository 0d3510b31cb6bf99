//! Workers agree on how to start NVSHMEM, two by two, before any has made a GPU context.

use std::{thread, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    environment,
    network::{Ends, Equipment, Obstacle, Side, Way},
};
use crate::{
    contract::{Job, Stop},
    harness::{
        Channel,
        link::{Link, Mesh},
    },
    platform::{
        health::{Health, PeerAccess},
        installs::Version,
        nvshmem_settings::Settings,
    },
};

/// How often and how long apart the ends look again at a port that is coming up.
const LOOKS: (usize, Duration) = (20, Duration::from_millis(250));

/// The fewest with which a world of more than two is known to have started.
const WORLD_TEAMS: u32 = 32;

pub(super) struct Agreement {
    pub way: Way,
    /// If this way fails, another is left.
    pub has_fallback: bool,
    /// For this end.
    pub settings: Settings,
    /// The one that NVSHMEM is held to.
    pub own_nic: Option<String>,
    pub warnings: Vec<String>,
    pub same_gpu: bool,
    /// Both ends are known to have GDRCopy, whatever the log says.
    pub has_gdrcopy: bool,
    pub direct_access: PeerAccess,
}

/// What must be the same for every pair that a world measures. NVSHMEM has one way for all of them.
#[derive(Serialize, Deserialize)]
struct Terms {
    version: String,
    way: String,
    direct_access: PeerAccess,
    settings: Settings,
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
    /// One with each partner, in the order of the links. There is at least one.
    pub fn reach_all(
        mesh: &mut Mesh,
        job: &Job,
        asked: &str,
        version: Version,
    ) -> Result<Result<Vec<(usize, Self)>, Obstacle>, Stop> {
        let partners = Vec::from_iter(job.rounds().into_iter().flatten().map(|it| it.0));
        let mut ours = Hello::here(job.gpu()?, version);
        let mut all = Vec::new();
        for (partner, link) in mesh.links().filter(|it| partners.contains(&it.0)) {
            match Self::reach(link, job, partner, &mut ours, asked, version)? {
                Ok(agreed) => all.push((partner, agreed)),
                Err(obstacle) if job.world.is_none() => return Ok(Err(obstacle)),
                Err(obstacle) => return Err(Stop::Skipped(obstacle.into_reason())),
            }
        }
        let Some((_, first)) = all.first() else {
            return Err(Stop::Error("the job names no partner".into()));
        };
        if job.world.is_some() {
            let terms = first.terms(version);
            let is_own_alike =
                |(_, it): &(_, Self)| terms.suit(&it.terms(version)) && it.own_nic == first.own_nic;
            let mut are_alike = all.iter().all(is_own_alike);
            for (_, link) in mesh.links() {
                are_alike &= terms.suit(&link.swap(&terms)?);
            }
            if !are_alike {
                return Err(paths_differ());
            }
            all.iter_mut().for_each(|(_, it)| it.make_room_for_teams());
        }
        Ok(Ok(all))
    }

    fn reach(
        link: &mut Link,
        job: &Job,
        partner: usize,
        ours: &mut Hello,
        asked: &str,
        version: Version,
    ) -> Result<Result<Self, Obstacle>, Stop> {
        let (mut looks_left, pause) = LOOKS;
        let (us, them) = (&job.nodes[job.rank], &job.nodes[partner]);
        let side = usize::from(partner < job.rank);
        loop {
            let theirs = link.swap(ours)?;
            let mut sides = [ours.side(us)?, theirs.side(them)?];
            sides.rotate_left(side);
            ours.check_against(&theirs, us, them)?;
            let mut ends = Ends {
                sides,
                asked,
                peer_access: PeerAccess::None,
            };
            if ends.is_on_one_host() && ours.gpu_uuid != theirs.gpu_uuid {
                let seen = peer_access(&ours.gpu_uuid, &theirs.gpu_uuid);
                ends.peer_access = seen.min(link.swap(&seen)?);
            }
            match ends.ways() {
                Err(Obstacle::PortInitializing(_)) if looks_left > 0 => looks_left -= 1,
                Err(obstacle) => return Ok(Err(obstacle)),
                Ok(ways) => return Self::on(ways, &ends, side, job, link).map(Ok),
            }
            thread::sleep(pause);
            *ours = Hello::here(job.gpu()?, version);
        }
    }

    fn terms(&self, version: Version) -> Terms {
        Terms {
            version: version.to_string(),
            way: self.way.name(),
            direct_access: self.direct_access,
            settings: self.settings.clone(),
        }
    }

    fn make_room_for_teams(&mut self) {
        let teams = self
            .settings
            .get("MAX_TEAMS")
            .and_then(|it| it.parse().ok());
        let teams = WORLD_TEAMS.max(teams.unwrap_or(0));
        self.settings.set("MAX_TEAMS", &teams.to_string());
    }

    fn on(
        mut ways: Vec<Way>,
        ends: &Ends,
        side: usize,
        job: &Job,
        link: &Link,
    ) -> Result<Self, Stop> {
        ways.retain(|way| !job.failed_ways.contains(&way.name()));
        let failed = job.failed_ways.join(", ");
        let way = ways.first().cloned();
        let way = way.ok_or_else(|| Stop::Error(format!("NVSHMEM could not start {failed}")))?;
        let mut warnings = ends.warnings(&way);
        warnings.extend((!failed.is_empty()).then(|| {
            format!(
                "NVSHMEM could not start {failed}, so it used {}: the agents' logs say why",
                way.name()
            )
        }));
        let mut settings = ends.settings(&way, side);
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
            direct_access: ends.direct_access(),
            own_nic: way.nics[side].clone().filter(|_| ends.is_pinned(&way)),
            way,
            settings,
            warnings,
        })
    }
}

pub(super) fn paths_differ() -> Stop {
    Stop::Skipped(
        "these pairs cannot all take the same path, so they cannot be measured in one scan".into(),
    )
}

/// Where NVML cannot tell, the network is tried first and then the direct path.
fn peer_access(ours: &str, theirs: &str) -> PeerAccess {
    let seen = || Health::of(ours)?.peer_access(&Health::of(theirs)?);
    seen().unwrap_or(PeerAccess::Copies)
}

impl Terms {
    fn suit(&self, other: &Self) -> bool {
        let agree = |switch| self.settings.is_on(switch) == other.settings.is_on(switch);
        // Where only copies go direct, the route of one pair cannot be read from the world's.
        self.direct_access != PeerAccess::Copies
            && self.direct_access == other.direct_access
            && (&self.version, &self.way) == (&other.version, &other.way)
            && self.settings.clash(&other.settings).is_none()
            && ["DISABLE_MNNVL", "DISABLE_GDRCOPY"].into_iter().all(agree)
    }
}

impl Hello {
    fn here(uuid: &str, version: Version) -> Self {
        let settings = environment::inherited().with_files(version);
        Self {
            gpu_uuid: uuid.to_owned(),
            version: version.to_string(),
            equipment: Some(Equipment::here(uuid, version, &settings)),
            settings,
        }
    }

    fn side<'a>(&'a self, node: &'a str) -> Result<Side<'a>, Stop> {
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

    fn check_against(&self, theirs: &Self, us: &str, them: &str) -> Result<(), Stop> {
        let versions = [self.version.as_str(), theirs.version.as_str()];
        let versions = (versions[0] != versions[1]).then(|| ("NVSHMEM".to_owned(), versions));
        let Some((what, [here, there])) =
            versions.or_else(|| self.settings.clash(&theirs.settings))
        else {
            return Ok(());
        };
        Err(Stop::Error(format!(
            "{what} is {here} on {us} but {there} on {them}: make them the same"
        )))
    }
}
