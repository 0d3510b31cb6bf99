//! The hops that a cell's data crosses. The narrowest sets its bandwidth, and their delays add.

use fleetmark_results::{Reach, Trip};
use serde::Deserialize;

use super::{Fleet, rng};

const NVLINK: Speed = Speed::new(1.8, 370.0);
const INFINIBAND: Speed = Speed::new(9.0, 48.0);
/// A CPU posts its operations sooner than a GPU does.
const VERBS: Speed = Speed::new(4.5, INFINIBAND.gigabytes_per_second);
const TCP: Speed = Speed::new(30.0, 3.0);
/// What a flow waits behind another on the same uplink, in near round trips.
const QUEUEING: f64 = 0.5;

/// How the nodes are wired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fabric {
    /// One switch.
    Flat,
    /// A leaf switch for each group of nodes, under a spine.
    TwoTier,
    /// A leaf switch for each GPU position in each group of nodes.
    Rail,
}

/// How the GPUs of a node are wired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Server {
    Nvswitch,
    /// PCIe, with half of the GPUs on each socket.
    TwoSockets,
    /// PCIe, with an NVLink bridge between GPUs 0 and 1, 2 and 3, and so on.
    BridgedPairs,
    /// PCIe, where the same pairs share their way to the CPU.
    SharedUplink,
}

#[derive(Clone, Copy)]
pub struct Speed {
    pub round_trip_us: f64,
    pub gigabytes_per_second: f64,
}

impl Speed {
    pub const fn new(round_trip_us: f64, gigabytes_per_second: f64) -> Self {
        Self {
            round_trip_us,
            gigabytes_per_second,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    Local,
    /// NVLink, or PCIe inside a node.
    Direct,
    InfiniBand,
    Tcp,
}

#[derive(Clone, Copy)]
pub struct Flow {
    pub trip: Trip,
    pub medium: Medium,
    pub crosses_spine: bool,
    /// It is RDMA between the NICs at its ends' positions.
    pub is_rdma: bool,
    pub uses_gpus: bool,
}

/// What a flow's hops cost it, against a healthy flow that is as near as its medium allows.
#[derive(Clone, Copy)]
pub struct Cost {
    /// How many times less bandwidth it has.
    pub narrowing: f64,
    /// The added delay, in near round trips.
    pub delay: f64,
}

impl Cost {
    const NONE: Self = Self::slow_part(1.0);

    const fn slow_part(factor: f64) -> Self {
        Self {
            narrowing: factor,
            delay: factor - 1.0,
        }
    }

    fn then(self, hop: Self) -> Self {
        Self {
            narrowing: self.narrowing.max(hop.narrowing),
            delay: self.delay + hop.delay,
        }
    }
}

impl Flow {
    pub fn new(fleet: &Fleet, trip: Trip, is_off_nvlink: bool) -> Self {
        let (description, (from, to)) = (&fleet.description, trip);
        let domain = |node: usize| node / description.nvlink_domain;
        let has_nvlink = domain(from.node()) == domain(to.node()) && !is_off_nvlink;
        let medium = match Reach::of(trip) {
            Reach::Local => Medium::Local,
            _ if from.gpu().is_none() => Medium::Tcp,
            Reach::Network if !has_nvlink => Medium::InfiniBand,
            Reach::InNode | Reach::Network => Medium::Direct,
        };
        Self::over(medium, fleet, trip)
    }

    pub fn of_rdma(fleet: &Fleet, trip: Trip, uses_gpus: bool) -> Self {
        Self {
            is_rdma: true,
            uses_gpus,
            ..Self::over(Medium::InfiniBand, fleet, trip)
        }
    }

    fn over(medium: Medium, fleet: &Fleet, trip @ (from, to): Trip) -> Self {
        let changes_leaf = fleet.leaves[from.node()] != fleet.leaves[to.node()]
            || fleet.description.fabric == Fabric::Rail && from.gpu() != to.gpu();
        Self {
            trip,
            medium,
            crosses_spine: changes_leaf && medium.is_switched(),
            is_rdma: false,
            uses_gpus: from.gpu().is_some(),
        }
    }

    /// The healthy speed of its medium, short of the spine. A local cell has no medium.
    pub fn near(&self, fleet: &Fleet) -> Option<Speed> {
        Some(match self.medium {
            Medium::Local => return None,
            Medium::Direct if Reach::of(self.trip) == Reach::InNode => self.inside_node(fleet),
            Medium::Direct => NVLINK,
            Medium::InfiniBand => self.under_leaf(),
            Medium::Tcp => TCP,
        })
    }

    fn under_leaf(&self) -> Speed {
        if self.is_rdma { VERBS } else { INFINIBAND }
    }

    fn inside_node(&self, fleet: &Fleet) -> Speed {
        let description = &fleet.description;
        let [from, to] = [self.trip.0, self.trip.1].map(|end| end.gpu().unwrap_or_default());
        let are_twins = from / 2 == to / 2;
        let share_socket = description.socket(from) == description.socket(to);
        match description.server {
            Server::Nvswitch => NVLINK,
            Server::TwoSockets if share_socket => Speed::new(2.4, 52.0),
            Server::TwoSockets => Speed::new(3.0, 43.0),
            Server::BridgedPairs if are_twins => Speed::new(1.8, 188.0),
            Server::BridgedPairs => Speed::new(2.8, 24.4),
            Server::SharedUplink if are_twins => Speed::new(2.4, 21.3),
            Server::SharedUplink => Speed::new(2.4, 38.8),
        }
    }

    /// `factors` are those of the slow parts that it crosses.
    pub fn cost(&self, fleet: &Fleet, attempt: u64, factors: impl Iterator<Item = f64>) -> Cost {
        let spine = self.crosses_spine.then(|| self.spine(fleet, attempt));
        let cost = (factors.map(Cost::slow_part).chain(spine)).fold(Cost::NONE, Cost::then);
        Cost {
            narrowing: cost.narrowing * fleet.description.slowdown,
            ..cost
        }
    }

    fn spine(&self, fleet: &Fleet, attempt: u64) -> Cost {
        let description = &fleet.description;
        let [from, to] = [self.trip.0, self.trip.1].map(|end| end.code().into());
        let draw = match description.collisions_last {
            true => 0,
            false => attempt,
        };
        let collides = rng(&[description.seed, from, to, draw]).f64() < description.collisions;
        let (sharers, queueing) = if collides {
            (2.0, QUEUEING)
        } else {
            (1.0, 0.0)
        };
        Cost {
            narrowing: description.oversubscription * sharers,
            delay: description.spine_us / self.under_leaf().round_trip_us + queueing,
        }
    }
}

impl Medium {
    /// Whether it goes through NICs and switches.
    pub fn is_switched(self) -> bool {
        matches!(self, Self::InfiniBand | Self::Tcp)
    }
}
