//! Planted faults, and the cells that each touches.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use fleetmark_plan::{hostlist, split_endpoint};
use fleetmark_results::Place;
use serde::Deserialize;

use super::{
    Fleet,
    flow::{Fabric, Flow},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Slow,
    /// A node never joins, a GPU is missing, and nothing crosses any other part.
    Dead,
    Hanging,
    Crashing,
    Corrupting,
    /// NVSHMEM takes the CPU proxy, which is slower.
    Fallback,
    /// A node reaches the others of its NVLink domain through the network.
    OffNvlink,
    /// A NIC is slow because it loses packets, and counts the retries.
    Lossy,
    /// A NIC's link goes down and comes back, and it measures as usual.
    Flapping,
    /// A GPU is slow and throttles, but only in a burn-in.
    Overheating,
    /// A GPU reports an Xid in each job, and measures as usual.
    Xid,
}

impl Kind {
    pub fn is_slow(self) -> bool {
        matches!(self, Self::Slow | Self::Lossy | Self::Overheating)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    Send,
    Receive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leaf {
    group: usize,
    rail: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Node(usize),
    Gpu(Place),
    /// The one beside this GPU.
    Nic(Place),
    /// An end with no GPU stands for its whole node.
    Link {
        from: Place,
        to: Place,
        one_way: bool,
    },
    Switch(Leaf),
    /// What joins a leaf to the spine.
    Uplink(Leaf),
    /// What joins these nodes to the others.
    Partition(BTreeSet<usize>),
}

#[derive(Clone)]
pub struct Fault {
    pub kind: Kind,
    pub part: Part,
    /// It touches only the cells from its part, or only those to it.
    pub direction: Option<Direction>,
    /// How many times slower.
    pub factor: f64,
    /// It shows only in rounds that run in lockstep.
    pub under_load: bool,
    pub xid: u64,
}

fn covers(end: Place, place: Place) -> bool {
    end == place || end.gpu().is_none() && end.node() == place.node()
}

impl Fault {
    pub fn hits(&self, flow: Flow, fleet: &Fleet) -> bool {
        let trip = flow.trip;
        let [sends, receives] = [trip.0, trip.1].map(|end| self.is_felt_at(end, fleet));
        let at_an_end = match self.direction {
            None => sends || receives,
            Some(Direction::Send) => sends && trip.0 != trip.1,
            Some(Direction::Receive) => receives && trip.0 != trip.1,
        };
        match self.part {
            Part::Node(_) => at_an_end,
            Part::Gpu(_) => at_an_end && flow.uses_gpus,
            Part::Nic(_) | Part::Switch(_) => flow.medium.is_switched() && at_an_end,
            Part::Uplink(_) => flow.crosses_spine && at_an_end,
            Part::Partition(_) => sends != receives,
            Part::Link { from, to, one_way } => {
                let goes = |a, b| covers(a, trip.0) && covers(b, trip.1);
                goes(from, to) || !one_way && goes(to, from)
            }
        }
    }

    /// Whether the faulty part is at this end of whatever it hits.
    pub fn is_felt_at(&self, place: Place, fleet: &Fleet) -> bool {
        match self.part {
            Part::Node(node) => place.node() == node,
            Part::Gpu(gpu) | Part::Nic(gpu) => place == gpu,
            Part::Link { from, .. } => covers(from, place),
            Part::Switch(Leaf { group, rail }) | Part::Uplink(Leaf { group, rail }) => {
                fleet.leaves[place.node()] == group
                    && rail.is_none_or(|rail| place.gpu() == Some(rail))
            }
            Part::Partition(ref nodes) => nodes.contains(&place.node()),
        }
    }
}

/// A `[[fault]]` table of a fleet file.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FaultText {
    kind: Kind,
    node: Option<String>,
    gpu: Option<String>,
    nic: Option<String>,
    /// Not an array of two, from which `toml` would silently drop a third.
    link: Option<Vec<String>>,
    switch: Option<String>,
    uplink: Option<String>,
    partition: Option<String>,
    direction: Option<Direction>,
    factor: Option<f64>,
    xid: Option<u64>,
    #[serde(default)]
    one_way: bool,
    #[serde(default)]
    under_load: bool,
}

impl FaultText {
    pub fn resolve(self, fleet: &Fleet) -> anyhow::Result<Fault> {
        let parts = [
            self.node.map(|text| node(&text, fleet).map(Part::Node)),
            self.gpu.map(|text| gpu(&text, fleet).map(Part::Gpu)),
            self.nic.map(|text| gpu(&text, fleet).map(Part::Nic)),
            self.link.map(|ends| link(&ends, self.one_way, fleet)),
            self.switch.map(|text| leaf(&text, fleet).map(Part::Switch)),
            self.uplink.map(|text| leaf(&text, fleet).map(Part::Uplink)),
            self.partition.map(|text| partition(&text, fleet)),
        ];
        let mut parts = parts.into_iter().flatten();
        let (Some(part), None) = (parts.next(), parts.next()) else {
            bail!("give exactly one of node, gpu, nic, link, switch, uplink and partition");
        };
        let part = part?;
        match part {
            Part::Node(_) | Part::Gpu(_) | Part::Nic(_) => {}
            Part::Uplink(_) => ensure!(
                fleet.description.fabric != Fabric::Flat,
                "a flat fabric has no uplink"
            ),
            Part::Link { .. } | Part::Switch(_) | Part::Partition(_) => ensure!(
                self.direction.is_none(),
                "only a node, gpu, nic or uplink has a direction; a link can be one_way"
            ),
        }
        ensure!(
            self.kind == Kind::Dead || !matches!(part, Part::Partition(_)),
            "a partition's kind is \"dead\""
        );
        if self.kind == Kind::OffNvlink {
            ensure!(
                matches!(part, Part::Node(_)) && self.direction.is_none(),
                "only a whole node can be off-nvlink, and in both directions"
            );
            ensure!(
                fleet.description.nvlink_domain > 1,
                "off-nvlink needs an nvlink_domain of 2 nodes or more"
            );
        }
        ensure!(
            !self.one_way || matches!(part, Part::Link { .. }),
            "only a link can be one_way"
        );
        ensure!(
            self.factor.is_none() || self.kind.is_slow(),
            "only a slow part has a factor"
        );
        match (self.kind, &part) {
            (_, Part::Gpu(_)) if fleet.description.gpus == 0 => bail!("the nodes have no GPU"),
            (Kind::Lossy | Kind::Flapping, Part::Nic(_))
            | (Kind::Overheating | Kind::Xid, Part::Gpu(_)) => {}
            (Kind::Lossy | Kind::Flapping, _) => bail!("only a nic can be lossy or flapping"),
            (Kind::Overheating | Kind::Xid, _) => bail!("only a gpu can overheat or have an Xid"),
            _ => {}
        }
        ensure!(
            self.xid.is_some() == (self.kind == Kind::Xid),
            "the kind \"xid\" needs a number, as in xid = 79, and no other kind has one"
        );
        let factor = self.factor.unwrap_or(2.0);
        ensure!(
            (1.0..=1000.0).contains(&factor),
            "factor is how many times slower, from 1 to 1000"
        );
        Ok(Fault {
            kind: self.kind,
            part,
            direction: self.direction,
            factor,
            under_load: self.under_load,
            xid: self.xid.unwrap_or_default(),
        })
    }
}

/// Splits `NAME` or `NAME:GPU`.
fn with_position<'a>(text: &'a str, fleet: &Fleet) -> anyhow::Result<(&'a str, Option<usize>)> {
    let (name, position) = split_endpoint::<usize>(text);
    let gpus = fleet.description.nics();
    match position {
        Ok(position) if position.is_none_or(|position| position < gpus) => Ok((name, position)),
        _ => bail!("{text:?} names no GPU: a node has {gpus}, numbered from 0"),
    }
}

pub fn place(text: &str, fleet: &Fleet) -> anyhow::Result<Place> {
    let (name, gpu) = with_position(text, fleet)?;
    let (first, last) = (&fleet.names[0], &fleet.names[fleet.names.len() - 1]);
    let node = fleet.numbers.get(name);
    let node =
        node.with_context(|| format!("there is no node {name:?}: they are {first} to {last}"))?;
    Ok(Place::new(*node, gpu))
}

pub fn node(text: &str, fleet: &Fleet) -> anyhow::Result<usize> {
    let place = place(text, fleet)?;
    ensure!(
        place.gpu().is_none(),
        "{text:?} is a GPU: write gpu = {text:?}"
    );
    Ok(place.node())
}

fn gpu(text: &str, fleet: &Fleet) -> anyhow::Result<Place> {
    let place = place(text, fleet)?;
    ensure!(
        place.gpu().is_some(),
        "{text:?} needs a GPU's number, as in \"{text}:0\""
    );
    Ok(place)
}

fn link(ends: &[String], one_way: bool, fleet: &Fleet) -> anyhow::Result<Part> {
    let [from, to] = ends else {
        bail!("a link has two ends, and this has {}", ends.len());
    };
    let (from, to) = (place(from, fleet)?, place(to, fleet)?);
    ensure!(from != to, "a link has two different ends");
    Ok(Part::Link { from, to, one_way })
}

fn partition(text: &str, fleet: &Fleet) -> anyhow::Result<Part> {
    let names = hostlist::expand(text)?;
    let nodes = names.iter().map(|name| node(name, fleet));
    let nodes = nodes.collect::<anyhow::Result<BTreeSet<_>>>()?;
    ensure!(
        nodes.len() < fleet.names.len(),
        "a partition lists the nodes on one side, and {text:?} is all of them"
    );
    Ok(Part::Partition(nodes))
}

fn leaf(text: &str, fleet: &Fleet) -> anyhow::Result<Leaf> {
    let (name, rail) = with_position(text, fleet)?;
    let last = fleet.leaves[fleet.names.len() - 1];
    let group = name
        .strip_prefix("leaf")
        .and_then(|number| number.parse().ok());
    let group = (group.filter(|&group| group <= last))
        .with_context(|| format!("there is no switch {name:?}: they are leaf0 to leaf{last}"))?;
    match (fleet.description.fabric == Fabric::Rail, rail) {
        (true, None) => {
            bail!("on a rail fabric a switch serves one GPU position, as in \"{name}:0\"")
        }
        (false, Some(_)) => bail!("only on a rail fabric does a switch have a GPU position"),
        _ => Ok(Leaf { group, rail }),
    }
}
