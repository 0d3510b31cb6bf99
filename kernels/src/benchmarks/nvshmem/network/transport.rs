//! The transports that two ends can try, best first, and the settings for each.

use std::collections::BTreeSet;

use super::{Equipment, SWITCHED_OFF};
use crate::platform::{
    health::PeerAccess,
    inventory::{
        affinity::{self, Nic},
        ports::{Fabric, State, device_of},
    },
    nvshmem_settings::{EFA_DEVICES, SLINGSHOT_DEVICES, Settings, UCX_DEVICES},
};

const NONE: &str = "none";

#[derive(Clone, Copy)]
pub(crate) struct Side<'a> {
    pub node: &'a str,
    pub gpu_uuid: &'a str,
    pub equipment: &'a Equipment,
    /// The site's.
    pub settings: &'a Settings,
}

/// All that the choice depends on.
pub(crate) struct Ends<'a> {
    /// By rank.
    pub sides: [Side<'a>; 2],
    /// The plan's `transport`.
    pub asked: &'a str,
    /// What NVML says of two GPUs of one host.
    pub peer_access: PeerAccess,
}

/// One way to start NVSHMEM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Way {
    /// As `NVSHMEM_REMOTE_TRANSPORT`.
    pub transport: String,
    pub fabric: Option<Fabric>,
    /// By rank.
    pub nics: [Option<String>; 2],
    /// Why a better way is not open.
    pub warning: Option<String>,
}

/// Why there is no way.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// Something is missing, which is no part's fault.
    Lack(String),
    /// Neither end has the hardware.
    NoHardware(String),
    PortDown(String),
    /// It may pass in a few seconds.
    PortInitializing(String),
}

impl Obstacle {
    pub fn into_reason(self) -> String {
        let (Self::Lack(reason)
        | Self::NoHardware(reason)
        | Self::PortDown(reason)
        | Self::PortInitializing(reason)) = self;
        reason
    }
}

impl Way {
    fn direct(warning: Option<String>) -> Self {
        Self {
            transport: NONE.into(),
            warning,
            ..Self::default()
        }
    }

    /// Tells it from the pairing's other ways.
    pub fn name(&self) -> String {
        match self.fabric {
            Some(fabric) => format!("{} over {fabric}", self.transport),
            None if self.transport == NONE => "a direct path".into(),
            None => self.transport.clone(),
        }
    }
}

impl Ends<'_> {
    /// At least one way.
    pub fn ways(&self) -> Result<Vec<Way>, Obstacle> {
        match (self.direct_access(), self.network_ways()) {
            // A transport would open the NICs all the same, and fail with them.
            (PeerAccess::Atomics, _) => Ok(vec![Way::direct(None)]),
            (PeerAccess::Copies, Ok(ways)) => Ok([ways, vec![Way::direct(None)]].concat()),
            (PeerAccess::Copies, Err(why)) => Ok(vec![Way::direct(Some(why.into_reason()))]),
            (PeerAccess::None, ways) => ways,
        }
    }

    /// What one end starts NVSHMEM with.
    pub fn settings(&self, way: &Way, rank: usize) -> Settings {
        let mut settings = self.sides[rank].settings.clone();
        // A static heap of 2 GiB in pieces this small would overrun a table of NVSHMEM's.
        if !settings.has_static_heap() {
            settings.suggest("CUMEM_GRANULARITY", "2M");
        }
        // Where the ends differ in one of these, NVSHMEM hangs or crashes as it starts.
        for (switch, is_off) in [
            ("DISABLE_MNNVL", !self.is_in_one_nvlink_domain()),
            ("DISABLE_GDRCOPY", self.lone_without_gdrcopy().is_some()),
            ("DISABLE_P2P", self.any(|side| side.equipment.is_mig)),
        ] {
            if is_off {
                settings.set(switch, "1");
            }
        }
        settings.set("REMOTE_TRANSPORT", &way.transport);
        if way.fabric.is_none() && way.transport == NONE {
            settings.set("IB_ENABLE_IBGDA", "0");
        } else if self.asked == "ibgda" {
            settings.suggest("IB_ENABLE_IBGDA", "1");
        }
        if way.transport == "ibdevx" {
            // Its quiet waits for the first queue pair only, and Data Direct would make four.
            settings.set("IB_NUM_RC_PER_DEVICE", "1");
            settings.set("DISABLE_DATA_DIRECT", "1");
        }
        if let (Some(fabric), Some(nic)) = (way.fabric, &way.nics[rank]) {
            pin(&mut settings, fabric, nic);
        }
        settings
    }

    /// What a reader of the results should know of how the ends were made to agree.
    pub fn warnings(&self, way: &Way) -> Vec<String> {
        let uses_gdrcopy = ["ibrc", "ucx"].contains(&way.transport.as_str());
        let gdrcopy = self
            .lone_without_gdrcopy()
            .filter(|_| uses_gdrcopy)
            .map(|node| {
                format!(
                    "{node} has no GDRCopy, so its partner did without: see `agent doctor` there"
                )
            });
        let lacks_imex = |side: &&Side| !side.equipment.has_imex_channel;
        let could_use_nvlink = self.has_one_rack() && !self.is_on_one_host();
        let imex = self
            .sides
            .iter()
            .find(lacks_imex)
            .filter(|_| could_use_nvlink);
        let imex = imex.map(|side| {
            format!(
                "NVLink between hosts was not used, as {} has no channel in \
                 /dev/nvidia-caps-imex-channels: set up nvidia-imex there",
                side.node
            )
        });
        let unpinned = (!self.is_pinned(way)).then(|| {
            "NVSHMEM chose the EFA devices itself, so GPUs may have shared one: upgrade libfabric \
             to 1.22 or later"
                .into()
        });
        let passed_over = self.passed_over(way).map(|port| {
            format!(
                "port {port} is down at both ends, so it is assumed to have no cable and another \
                 was used: check its switch, or leave it out of the NICs to choose from"
            )
        });
        [way.warning.clone(), gdrcopy, imex, unpinned, passed_over]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Whether NVSHMEM can be held to the way's NICs.
    pub fn is_pinned(&self, way: &Way) -> bool {
        way.fabric != Some(Fabric::Efa) || !self.any(|side| !side.equipment.can_pin_efa)
    }

    /// A port that would be a GPU's own, if it were up.
    fn passed_over(&self, way: &Way) -> Option<&str> {
        let mut sides = self.sides.iter().zip(self.nics(way.fabric?));
        sides.find_map(|(side, nics)| {
            let own = affinity::own(side.equipment.gpu, &nics, &[])?;
            (own.state == State::Down && side.equipment.mapped_nic.is_none()).then_some(&*own.name)
        })
    }

    pub fn is_on_one_host(&self) -> bool {
        self.sides[0].equipment.host == self.sides[1].equipment.host
    }

    fn any(&self, holds: impl Fn(&Side) -> bool) -> bool {
        self.sides.iter().any(holds)
    }

    /// Of what must agree, either side's will do.
    fn site(&self) -> &Settings {
        self.sides[0].settings
    }

    fn lone_without_gdrcopy(&self) -> Option<&str> {
        let has_it = |side: &Side| side.equipment.maps_gpu_memory;
        let without = self.sides.iter().find(|side| !has_it(side));
        without.filter(|_| self.any(has_it)).map(|side| side.node)
    }

    fn has_one_rack(&self) -> bool {
        let [a, b] = self.sides.map(|side| &side.equipment.nvlink_domain);
        a.is_some() && a == b
    }

    fn is_in_one_nvlink_domain(&self) -> bool {
        let cannot = |side: &Side| {
            !side.equipment.has_imex_channel
                || side.settings.is_on("DISABLE_MNNVL")
                || side.settings.has_static_heap()
        };
        self.has_one_rack() && !self.any(cannot)
    }

    pub fn direct_access(&self) -> PeerAccess {
        let is_same_gpu = self.sides[0].gpu_uuid == self.sides[1].gpu_uuid;
        if self.site().is_on("DISABLE_P2P") || self.any(|side| side.equipment.is_mig) {
            PeerAccess::None
        } else if self.is_in_one_nvlink_domain() || self.is_on_one_host() && is_same_gpu {
            PeerAccess::Atomics
        } else if self.is_on_one_host() {
            self.peer_access
        } else {
            PeerAccess::None
        }
    }

    fn wants_ibgda(&self) -> bool {
        self.asked == "ibgda" || self.site().is_on("IB_ENABLE_IBGDA")
    }

    /// The proxy's transport, if the site or else the plan has chosen it.
    fn chosen(&self) -> Option<String> {
        let asked = match self.asked {
            "auto" if !self.wants_ibgda() => None,
            "auto" | "ibgda" => Some("ibrc"),
            asked => Some(asked),
        };
        self.site().transport().or(asked.map(String::from))
    }

    fn network_ways(&self) -> Result<Vec<Way>, Obstacle> {
        let chosen = self.chosen();
        match (chosen.as_deref(), self.sites_ucx()) {
            (Some(NONE), _) if !self.wants_ibgda() => {
                return Err(Obstacle::NoHardware(SWITCHED_OFF.into()));
            }
            (Some("ucx"), Some(way)) => return Ok(vec![way]),
            _ => {}
        }
        let (mut ways, mut first_lack) = (Vec::new(), None);
        for fabric in self.fabrics() {
            let transports = self.transports(fabric, chosen.as_deref());
            if transports.is_empty() {
                continue;
            }
            match self.own_nics(fabric) {
                Ok(nics) => ways.extend(transports.into_iter().map(|transport| {
                    let sites = self.sites_ucx().filter(|_| transport == "ucx");
                    sites.unwrap_or_else(|| Way {
                        transport: transport.into(),
                        fabric: Some(fabric),
                        nics: nics.map(|nic| Some(nic.name.clone())),
                        warning: first_lack.clone(),
                    })
                })),
                Err(_) if !ways.is_empty() => {}
                Err(Obstacle::Lack(lack)) if self.lack(fabric).is_some() => {
                    first_lack.get_or_insert(lack);
                }
                // Another fabric would hide that.
                Err(port) => return Err(port),
            }
        }
        match ways.is_empty() {
            true => Err(first_lack.map_or_else(|| self.why_no_fabric(chosen), Obstacle::Lack)),
            false => Ok(ways),
        }
    }

    /// UCX on the devices that the site has chosen for it, which need not be RDMA devices.
    fn sites_ucx(&self) -> Option<Way> {
        let nics = self.sides.map(|side| {
            let devices = side.settings.get(UCX_DEVICES);
            devices.filter(|&it| it != "all").map(String::from)
        });
        nics.iter().all(Option::is_some).then(|| Way {
            transport: "ucx".into(),
            nics,
            ..Way::default()
        })
    }

    fn nics(&self, fabric: Fabric) -> [Vec<&Nic>; 2] {
        let of_fabric = |nic: &&Nic| nic.fabric == fabric;
        (self.sides).map(|side| side.equipment.nics.iter().filter(of_fabric).collect())
    }

    /// Those that both ends have, the nearest to their GPUs first.
    fn fabrics(&self) -> impl Iterator<Item = Fabric> {
        let rank = |fabric| {
            let nics = self.nics(fabric);
            let nearest = |rank: usize| {
                let gpu = self.sides[rank].equipment.gpu;
                nics[rank].iter().map(|nic| nic.distance(gpu)).min()
            };
            // With no link at either end, an Ethernet card has probably never had one.
            let is_cabled = nics.iter().flatten().any(|nic| nic.state != State::Down);
            let distance = nearest(0)?.max(nearest(1)?);
            (is_cabled || fabric != Fabric::Roce).then_some((distance, fabric))
        };
        let fabrics = self.sides[0].equipment.nics.iter().map(|nic| nic.fabric);
        let ranked = BTreeSet::from_iter(fabrics.filter_map(rank));
        ranked.into_iter().map(|(_, fabric)| fabric)
    }

    fn transports<'a>(&self, fabric: Fabric, chosen: Option<&'a str>) -> Vec<&'a str> {
        let provider = self.site().get("LIBFABRIC_PROVIDER");
        let is_verbs = matches!(fabric, Fabric::InfiniBand | Fabric::Roce);
        let has_libfabric = provider.map_or(!is_verbs, |it| it == libfabric_provider(fabric));
        let is_connectx = self.nics(fabric).iter().flatten().all(|it| it.is_connectx);
        match chosen {
            None if is_verbs && is_connectx => vec!["ibrc", "ibdevx", "ucx"],
            None if is_verbs => vec!["ibrc", "ucx"],
            None | Some("libfabric") if has_libfabric => vec!["libfabric"],
            Some(chosen) if is_verbs && chosen != "libfabric" => vec![chosen],
            _ => Vec::new(),
        }
    }

    fn lack(&self, fabric: Fabric) -> Option<String> {
        self.on_either(|side| side.equipment.lacks.get(&fabric).map(String::as_str))
    }

    /// With no name in it if both say the same, so that a whole fleet's reason is said once.
    fn on_either<'a>(&'a self, why: impl Fn(&Side<'a>) -> Option<&'a str>) -> Option<String> {
        match self.sides.each_ref().map(why) {
            [Some(a), Some(b)] if a == b => Some(a.into()),
            [Some(a), _] => Some(format!("on {}, {a}", self.sides[0].node)),
            [_, b] => Some(format!("on {}, {}", self.sides[1].node, b?)),
        }
    }

    fn own_nics(&self, fabric: Fabric) -> Result<[&Nic; 2], Obstacle> {
        if let Some(lack) = self.lack(fabric) {
            return Err(Obstacle::Lack(lack));
        }
        let nics = self.nics(fabric);
        let own = |rank: usize| {
            let (side, theirs) = (self.sides[rank], &nics[1 - rank]);
            let (node, equipment) = (side.node, side.equipment);
            let mapped = (equipment.mapped_nic.as_ref()).and_then(|name| {
                nics[rank]
                    .iter()
                    .find(|it| affinity::is_named(&it.name, name))
            });
            let nic = mapped
                .copied()
                .or(affinity::own(equipment.gpu, &nics[rank], theirs));
            let nic =
                nic.ok_or_else(|| Obstacle::Lack(format!("{node} has no NIC for this GPU")))?;
            let port = &nic.name;
            match nic.state {
                State::Active => Ok(nic),
                State::Initializing => Err(Obstacle::PortInitializing(format!(
                    "port {port} of {node} has a link but is not active: check that a subnet \
                     manager is running"
                ))),
                State::Down if nic.is_down_also_in(theirs) => Err(Obstacle::Lack(format!(
                    "the GPU's own port, {port}, is down at both ends: check its switch or, if it \
                     has no cable, {}",
                    match fabric {
                        Fabric::Slingshot => format!("list the others in {SLINGSHOT_DEVICES}"),
                        _ => format!("leave it out with NVSHMEM_HCA_LIST=^{port}"),
                    }
                ))),
                State::Down => Err(Obstacle::PortDown(format!(
                    "port {port} of {node}, the GPU's own, is down: check its cable and its \
                     switch port"
                ))),
            }
        };
        Ok([own(0)?, own(1)?])
    }

    fn why_no_fabric(&self, chosen: Option<String>) -> Obstacle {
        let no_nic = self.on_either(|side| Some(&side.equipment.no_nic.as_ref()?.reason));
        let reason = no_nic.unwrap_or_else(|| {
            let [a, b] = self.sides.map(|side| {
                let fabrics = side.equipment.nics.iter().map(|it| it.fabric.to_string());
                Vec::from_iter(BTreeSet::from_iter(fabrics)).join(" and ")
            });
            match chosen {
                Some(it) => format!("{it} cannot join {a} to {b}: leave the transport to auto"),
                None => format!("no transport joins {a} to {b}: measure each fabric by itself"),
            }
        });
        match self.any(|side| {
            side.equipment
                .no_nic
                .as_ref()
                .is_none_or(|it| !it.is_hardware)
        }) {
            true => Obstacle::Lack(reason),
            false => Obstacle::NoHardware(reason),
        }
    }
}

fn libfabric_provider(fabric: Fabric) -> &'static str {
    match fabric {
        Fabric::InfiniBand | Fabric::Roce => "verbs",
        Fabric::Slingshot => "cxi",
        Fabric::Efa => "efa",
    }
}

/// Leaves the transport no NIC to choose but this one.
fn pin(settings: &mut Settings, fabric: Fabric, nic: &str) {
    settings.set("LIBFABRIC_PROVIDER", libfabric_provider(fabric));
    match fabric {
        Fabric::Efa => settings.set(EFA_DEVICES, device_of(nic)),
        Fabric::Slingshot => settings.set(SLINGSHOT_DEVICES, nic),
        Fabric::InfiniBand | Fabric::Roce => {
            settings.set("HCA_LIST", nic);
            settings.set(UCX_DEVICES, nic);
        }
    }
}
