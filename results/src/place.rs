//! An endpoint, and a pair of them.

use fleetmark_proto::v1::Endpoint;
use serde::Serialize;

/// The most GPUs that one agent can have.
pub const MAX_GPUS: usize = 255;

/// An endpoint by numbers: a node's index in the layout, and one of its GPUs or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(u32);

impl Place {
    pub fn new(node: usize, gpu: Option<usize>) -> Self {
        Self((node as u32) << 8 | gpu.map_or(0, |gpu| gpu as u32 + 1))
    }

    pub fn from_code(code: u32) -> Self {
        Self(code)
    }

    /// The number by which the store knows it.
    pub fn code(self) -> u32 {
        self.0
    }

    pub fn node(self) -> usize {
        (self.0 >> 8) as usize
    }

    pub fn gpu(self) -> Option<usize> {
        (self.0 as usize & 0xff).checked_sub(1)
    }

    /// Its node as a whole.
    pub fn whole(self) -> Self {
        Self::new(self.node(), None)
    }

    pub fn endpoint(self, node: &str) -> Endpoint {
        Endpoint {
            node: node.to_owned(),
            gpu: self.gpu().map(|gpu| gpu as u32),
        }
    }
}

/// From and to. They are the same for a cell that has one endpoint.
pub type Trip = (Place, Place);

/// The same for both directions.
pub fn pair((from, to): Trip) -> Trip {
    (from.min(to), from.max(to))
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
            true => Self::InNode,
            false => Self::Network,
        }
    }

    pub fn word(self) -> &'static str {
        ["local", "in-node", "network"][self as usize]
    }
}
