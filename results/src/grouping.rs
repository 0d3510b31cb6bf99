//! Which endpoints of a run form a group.

use std::collections::HashMap;

use fleetmark_proto::v1::{Layout, Node, ParameterRole, Spec, Stage};

use crate::{Place, rails, specs};

/// From the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Grouping {
    Node,
    Rail,
    Leaf,
    Fleet,
}

impl Grouping {
    /// None if a newer agent has named one that this version does not know.
    pub fn of(layout: &Layout, spec: &Spec) -> Option<Self> {
        let benchmark = specs::describe(layout, &spec.benchmark);
        match specs::with_role(&benchmark, spec, ParameterRole::Group) {
            Some("node") => Some(Self::Node),
            Some("rail") => Some(Self::Rail),
            Some("leaf") => Some(Self::Leaf),
            Some("fleet") | None => Some(Self::Fleet),
            Some(_) => None,
        }
    }

    /// All of a stage's specs have the same.
    pub fn of_stage(layout: &Layout, stage: &Stage) -> Option<Self> {
        Self::of(layout, layout.specs.get(*stage.specs.first()? as usize)?)
    }

    /// Each group, as indexes into `places`. If those are `on_gpu`, a node that has no GPU is alone.
    pub fn divide(self, nodes: &[Node], places: &[Place], on_gpu: bool) -> Vec<Vec<usize>> {
        let rails = rails::of_places(nodes, places);
        let (mut groups, mut numbers) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for (index, place) in places.iter().enumerate() {
            let key = match self {
                _ if on_gpu && place.gpu().is_none() => (Self::Node, place.node(), ""),
                Self::Node => (self, place.node(), ""),
                Self::Rail => (self, rails[index], ""),
                Self::Leaf => (self, 0, nodes[place.node()].topology.as_str()),
                Self::Fleet => (self, 0, ""),
            };
            let number = *numbers.entry(key).or_insert(groups.len());
            groups.resize_with(groups.len().max(number + 1), Vec::new);
            groups[number].push(index);
        }
        groups
    }
}
