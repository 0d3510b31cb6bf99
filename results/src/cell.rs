//! A cell: one spec on one endpoint, directed pair or group.

use std::sync::Arc;

use fleetmark_proto::v1::{self, CellResult, Endpoint, GpuConditions, HardwareEvent, Measurement};

use crate::{Group, LeftOut, Place, Reach, Trip};

#[derive(Clone, Debug)]
pub struct Cell {
    /// An index into the layout's specs.
    pub spec: usize,
    /// For a group, its first member twice.
    pub trip: Trip,
    pub group: Option<Arc<Group>>,
    pub measurement: Measurement,
    /// Several agents use one of its GPUs.
    pub shared: bool,
    /// The diagnosis's turn, or 0 for a cell of the plan.
    pub retest: u32,
}

impl Cell {
    /// Its [`Path::world`].
    pub fn world(&self) -> u32 {
        let size = self.measurement.world_size;
        match size > 0 && is_networked(&self.measurement.path) {
            true => size.checked_next_power_of_two().unwrap_or(u32::MAX),
            false => 0,
        }
    }

    pub fn reach(&self) -> Reach {
        (self.group.as_deref()).map_or(Reach::of(self.trip), Group::reach)
    }

    /// Agents on one machine are nodes, but their data may never reach a network.
    pub fn leaves_machine(&self) -> bool {
        self.reach() == Reach::Network && !stays_in_machine(&self.measurement.path)
    }

    /// How the GPU at each end was doing, where that is known.
    pub fn conditions(&self) -> impl Iterator<Item = (Place, &GpuConditions)> {
        let ends = [
            (self.trip.0, &self.measurement.from),
            (
                self.group.as_deref().map_or(self.trip.1, Group::last),
                &self.measurement.to,
            ),
        ];
        ends.into_iter()
            .filter_map(|(place, end)| Some((place, end.as_ref()?.gpu.as_ref()?)))
    }

    /// As on the wire.
    pub fn into_result(self, endpoint: impl Fn(Place) -> Endpoint) -> CellResult {
        let ((from, to), group) = (self.trip, self.group.as_deref());
        let endpoints = |places: &[Place]| places.iter().copied().map(&endpoint).collect();
        let left_out = |some: &LeftOut| v1::LeftOut {
            members: endpoints(&some.members),
            status: some.status.into(),
            reason: some.reason.clone(),
        };
        CellResult {
            spec: self.spec as u32,
            from: Some(endpoint(from)),
            to: (from != to).then(|| endpoint(to)),
            measurement: Some(self.measurement),
            shared: self.shared,
            retest: self.retest,
            members: endpoints(group.map_or(&[], |it| &it.members)),
            left_out: Vec::from_iter(group.iter().flat_map(|it| &it.left_out).map(left_out)),
        }
    }

    /// The nodes that took part.
    pub fn nodes(&self) -> impl Iterator<Item = usize> {
        let (from, to) = (self.trip.0.node(), self.trip.1.node());
        let others = self.group.iter().flat_map(|group| group.nodes().skip(1));
        [from]
            .into_iter()
            .chain((to != from).then_some(to))
            .chain(others)
    }
}

/// The way that a cell's data took. Values are compared only if this is the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path {
    pub name: String,
    /// A NIC and a CPU apply atomics at different speeds.
    pub atomics_by: String,
    /// Agents took turns at one host or GPU, so the value says nothing of the hardware.
    pub is_contended: bool,
    /// On the network a quiet takes longer the more PEs there are. This is the size of a scan's
    /// world, rounded up to a power of two, and 0 for any other cell.
    pub world: u32,
}

pub(crate) fn stays_in_machine(path: &str) -> bool {
    ["loopback", "same-gpu"].contains(&path)
}

fn is_networked(path: &str) -> bool {
    !["", "direct", "same-gpu", "loopback"].contains(&path)
}

impl Path {
    /// Whether the two differ at most in their worlds.
    pub fn has_route_of(&self, other: &Self) -> bool {
        (&self.name, &self.atomics_by, self.is_contended)
            == (&other.name, &other.atomics_by, other.is_contended)
    }

    /// Among `paths`: those with this route in larger worlds, which are no faster.
    pub fn in_larger_worlds(&self, paths: &[Self]) -> Vec<u8> {
        let is_larger = |it: &Self| it.world > self.world && it.has_route_of(self);
        let numbered = (0..=u8::MAX).zip(paths);
        numbered
            .filter(|it| is_larger(it.1))
            .map(|it| it.0)
            .collect()
    }

    /// Whether it goes through the network, where it has a transport.
    pub fn is_networked(&self) -> bool {
        is_networked(&self.name)
    }

    /// Whether the hosts' CPUs do a NIC's work.
    pub fn is_software(&self) -> bool {
        self.name == "soft-roce"
    }

    /// Whether it is what a library resorts to for want of a better one.
    pub fn is_fallback(&self) -> bool {
        self.name.starts_with("proxy") || ["staged", "ibgda:cpu"].contains(&self.name.as_str())
    }

    pub fn departs_from(&self, asked: &str) -> bool {
        match self.name.as_str() {
            _ if asked == "auto" || !self.is_networked() => false,
            // Its transport could not be read.
            "proxy" => asked == "ibgda",
            "ibgda:cpu" => asked != "ibgda",
            name => name.strip_prefix("proxy:").unwrap_or(name) != asked,
        }
    }
}

/// Cells of one job that have ended, in the form in which they are stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub stage: usize,
    /// The diagnosis's turn, or 0 for cells of the plan.
    pub retest: u32,
    /// The job's first and last, which tell it from the stage's others.
    pub places: (Place, Place),
    pub group: Option<Arc<Group>>,
    pub shared: bool,
    /// They are default-plan work that the hardware has no place for.
    pub excused: bool,
    pub cells: Vec<Entry>,
    /// What one worker's hardware counted. Such a batch has no cells, and its places are that
    /// worker's and its partner's, or its own again.
    pub events: Vec<HardwareEvent>,
}

/// What sets one cell apart from the rest of its batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// An index into the layout's specs.
    pub spec: u32,
    /// From the second place to the first.
    pub reversed: bool,
    pub measurement: Measurement,
}

impl Batch {
    /// Every endpoint that it names, some of them twice.
    pub fn named(&self) -> impl Iterator<Item = Place> {
        let members = self.group.iter().flat_map(|group| group.planned());
        members.chain([self.places.0, self.places.1])
    }

    /// Whether its group went without some of its members.
    pub fn is_partial(&self) -> bool {
        (self.group.as_ref()).is_some_and(|group| !group.left_out.is_empty())
    }

    pub fn into_cells(self) -> impl Iterator<Item = Cell> {
        let (a, b) = (self.group.as_ref()).map_or(self.places, |it| (it.first(), it.first()));
        self.cells.into_iter().map(move |entry| Cell {
            spec: entry.spec as usize,
            trip: if entry.reversed { (b, a) } else { (a, b) },
            group: self.group.clone(),
            measurement: entry.measurement,
            shared: self.shared,
            retest: self.retest,
        })
    }
}
