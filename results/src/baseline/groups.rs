//! What is normal for a group, by the other groups of its shape.

use crate::{Group, Site, stats};

/// A group this many times worse than its peers stands out, unless they vary as much.
const LEAST_FACTOR: f32 = 1.15;
const DEVIATIONS: f32 = 4.0;

/// Groups of one shape would be alike on a healthy fleet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape<'a> {
    pub members: usize,
    pub nodes: usize,
    build: (&'a str, u64),
}

impl<'a> Shape<'a> {
    pub fn of(site: &'a Site, group: &Group) -> Self {
        Self {
            members: group.members.len(),
            nodes: group.nodes().count(),
            build: site.build(group.first()),
        }
    }
}

/// In costs, which are logarithms that grow as a value gets worse.
#[derive(Clone, Copy)]
pub struct GroupNorm {
    pub cost: f32,
    /// The least excess that counts.
    pub floor: f32,
}

impl GroupNorm {
    /// It follows the best eighth, so it holds when most groups are slow. None for a lone group.
    pub fn of(costs: &[f32]) -> Option<Self> {
        let least = LEAST_FACTOR.ln();
        let best = stats::quantile(costs.iter().copied(), 0.125).filter(|_| costs.len() > 1)?;
        let cost = stats::median(costs.iter().copied().filter(|&it| it <= best + least))?;
        // Faults do not widen the fast side.
        let fast = costs.iter().map(|it| it - cost).filter(|&it| it < 0.0);
        let noise = stats::deviation(fast).unwrap_or(0.0);
        Some(Self {
            cost,
            floor: least.max(DEVIATIONS * noise),
        })
    }
}
