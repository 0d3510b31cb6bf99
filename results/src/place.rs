//! An endpoint, and a pair of them.

use fleetmark_proto::v1::{Endpoint, RdmaPort};
use serde::Serialize;

/// The most GPUs that one agent can have, and the most RDMA ports.
pub const MAX_GPUS: usize = 255;

/// Below a node's index are this bit, and then a GPU's or a port's index plus one.
const IS_NIC: u32 = 1 << 8;
const NODE_SHIFT: u32 = 9;
/// In the stored form, which had no room for it below the node.
const STORED_IS_NIC: u32 = 1 << 31;

/// An endpoint by numbers: a node's index in the layout, and one of its GPUs or RDMA ports or none.
/// They sort by node, and in one node in that order, after the node itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(u32);

impl Place {
    pub fn new(node: usize, gpu: Option<usize>) -> Self {
        Self((node as u32) << NODE_SHIFT | gpu.map_or(0, |gpu| gpu as u32 + 1))
    }

    /// `port` is an index into the node's RDMA ports.
    pub fn of_nic(node: usize, port: usize) -> Self {
        Self(Self::new(node, Some(port)).0 | IS_NIC)
    }

    pub fn from_code(code: u32) -> Self {
        let is_nic = IS_NIC * u32::from(code & STORED_IS_NIC != 0);
        Self((code & !STORED_IS_NIC) >> 8 << NODE_SHIFT | is_nic | code & 0xff)
    }

    /// The number by which the store knows it.
    pub fn code(self) -> u32 {
        let is_nic = STORED_IS_NIC * u32::from(self.is_nic());
        is_nic | (self.node() as u32) << 8 | self.0 & 0xff
    }

    pub fn node(self) -> usize {
        (self.0 >> NODE_SHIFT) as usize
    }

    pub fn is_nic(self) -> bool {
        self.0 & IS_NIC != 0
    }

    /// Its index among its node's GPUs or ports, unless it is the node.
    pub fn position(self) -> Option<usize> {
        (self.0 as usize & 0xff).checked_sub(1)
    }

    pub fn gpu(self) -> Option<usize> {
        self.position().filter(|_| !self.is_nic())
    }

    /// Which of its node's `ports` it is, if any.
    pub fn port(self, ports: &[RdmaPort]) -> Option<&RdmaPort> {
        ports.get(self.position().filter(|_| self.is_nic())?)
    }

    /// The same part of another node.
    pub fn on_node(self, node: usize) -> Self {
        Self(Self::new(node, None).0 | self.0 & !self.whole().0)
    }

    /// Its node as a whole.
    pub fn whole(self) -> Self {
        Self::new(self.node(), None)
    }

    /// The name and the `ports` are its node's.
    pub fn endpoint(self, node: &str, ports: &[RdmaPort]) -> Endpoint {
        let port = self.port(ports);
        Endpoint {
            node: node.to_owned(),
            gpu: port.map_or(self.gpu().map(|gpu| gpu as u32), |it| it.gpu),
            nic: port.map(|it| it.name.clone()).unwrap_or_default(),
        }
    }
}

/// From and to. They are the same for a cell that has one endpoint.
pub type Trip = (Place, Place);

/// The same for both directions.
pub fn pair((from, to): Trip) -> Trip {
    (from.min(to), from.max(to))
}

/// One number for both ends.
pub fn trip_code((from, to): Trip) -> u64 {
    u64::from(from.code()) << 32 | u64::from(to.code())
}

/// How far a cell's data goes. Cells of different reach are never compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reach {
    Local,
    InNode,
    Network,
}

impl Reach {
    pub fn of((from, to): Trip) -> Self {
        match from.node() == to.node() {
            true if from == to => Self::Local,
            // Two NICs of one node reach each other through the switches.
            true if !from.is_nic() => Self::InNode,
            _ => Self::Network,
        }
    }

    pub fn word(self) -> &'static str {
        ["local", "in-node", "network"][self as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_keeps_the_first_releases_numbers_and_tells_nics_apart() {
        for (place, code) in [
            (Place::new(0, None), 0),
            (Place::new(65_535, Some(254)), 0xff_ffff),
            (Place::of_nic(3, 0), 0x8000_0301),
        ] {
            assert_eq!((place.code(), Place::from_code(code)), (code, place));
        }
        assert!(
            [
                Place::new(3, Some(254)),
                Place::of_nic(3, 0),
                Place::new(4, None)
            ]
            .is_sorted()
        );
    }
}
