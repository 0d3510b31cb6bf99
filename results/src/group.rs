//! The endpoints that measure one cell together.

use fleetmark_proto::v1::Status;

use crate::{Place, Reach};

/// The most endpoints in one group.
pub const MAX_MEMBERS: usize = 16_384;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Those that took part, by rank, or all if too few could. There is at least one.
    pub members: Vec<Place>,
    pub left_out: Vec<LeftOut>,
}

/// Endpoints that a group was measured without, all for the same reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftOut {
    pub members: Vec<Place>,
    pub status: Status,
    pub reason: String,
}

impl Group {
    pub fn first(&self) -> Place {
        self.members[0]
    }

    pub fn last(&self) -> Place {
        self.members[self.members.len() - 1]
    }

    /// The nodes that took part, in order.
    pub fn nodes(&self) -> impl Iterator<Item = usize> {
        let by_node = self.members.chunk_by(|a, b| a.node() == b.node());
        by_node.map(|members| members[0].node())
    }

    pub fn reach(&self) -> Reach {
        Reach::of((self.first(), self.last()))
    }

    /// The members, and then those that were left out. If too few took part, some come twice.
    pub fn planned(&self) -> impl Iterator<Item = Place> {
        let left_out = self.left_out.iter().flat_map(|it| &it.members);
        self.members.iter().chain(left_out).copied()
    }
}
