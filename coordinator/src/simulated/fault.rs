//! Planted faults, and the cells that each touches.

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use super::{Fabric, Fleet};
use crate::{plan::split_endpoint, schedule::Place};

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    Switch {
        leaf: usize,
        rail: Option<usize>,
    },
}

pub struct Fault {
    pub kind: Kind,
    pub part: Part,
    /// How many times slower.
    pub factor: f64,
    /// It shows only in rounds that run in lockstep.
    pub under_load: bool,
}

/// A cell's two ends, which are the same if it is local.
#[derive(Clone, Copy)]
pub struct Trip {
    pub from: Place,
    pub to: Place,
}

impl Trip {
    /// The cells that `rank` of a job measures.
    pub fn of(places: &[Place], rank: usize) -> Self {
        Self {
            from: places[rank],
            to: places[places.len() - 1 - rank],
        }
    }

    pub fn crosses_the_fabric(self) -> bool {
        self.from.node() != self.to.node()
    }
}

fn covers(end: Place, place: Place) -> bool {
    end == place || end.gpu().is_none() && end.node() == place.node()
}

impl Fault {
    pub fn hits(&self, trip: Trip, fleet: &Fleet) -> bool {
        let at_an_end = || self.is_felt_at(trip.from, fleet) || self.is_felt_at(trip.to, fleet);
        match self.part {
            Part::Node(_) | Part::Gpu(_) => at_an_end(),
            Part::Nic(_) | Part::Switch { .. } => trip.crosses_the_fabric() && at_an_end(),
            Part::Link { from, to, one_way } => {
                let goes = |a, b| covers(a, trip.from) && covers(b, trip.to);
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
            Part::Switch { leaf, rail } => {
                fleet.leaf(place.node()) == leaf
                    && rail.is_none_or(|rail| place.gpu() == Some(rail))
            }
        }
    }
}

/// A `[[fault]]` table of a fleet file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FaultText {
    kind: Kind,
    node: Option<String>,
    gpu: Option<String>,
    nic: Option<String>,
    /// Not an array of two, from which `toml` would silently drop a third.
    link: Option<Vec<String>>,
    switch: Option<String>,
    factor: Option<f64>,
    #[serde(default)]
    one_way: bool,
    #[serde(default)]
    under_load: bool,
}

impl FaultText {
    pub fn resolve(self, fleet: &Fleet) -> anyhow::Result<Fault> {
        let place = |text: &str| place(text, fleet);
        let gpu = |text: &str| {
            let place = place(text)?;
            ensure!(
                place.gpu().is_some(),
                "{text:?} needs a GPU's number, as in \"{text}:0\""
            );
            Ok(place)
        };
        let part = match (self.node, self.gpu, self.nic, self.link, self.switch) {
            (Some(node), None, None, None, None) => {
                let place = place(&node)?;
                ensure!(
                    place.gpu().is_none(),
                    "{node:?} is a GPU: write gpu = {node:?}"
                );
                Part::Node(place.node())
            }
            (None, Some(text), None, None, None) => Part::Gpu(gpu(&text)?),
            (None, None, Some(text), None, None) => Part::Nic(gpu(&text)?),
            (None, None, None, Some(ends), None) => {
                let [from, to] = &ends[..] else {
                    bail!("a link has two ends, and this has {}", ends.len());
                };
                let (from, to) = (place(from)?, place(to)?);
                ensure!(from != to, "a link has two different ends");
                Part::Link {
                    from,
                    to,
                    one_way: self.one_way,
                }
            }
            (None, None, None, None, Some(text)) => switch(&text, fleet)?,
            _ => bail!("give exactly one of node, gpu, nic, link and switch"),
        };
        ensure!(
            !self.one_way || matches!(part, Part::Link { .. }),
            "only a link can be one_way"
        );
        ensure!(
            self.factor.is_none() || self.kind == Kind::Slow,
            "only a slow part has a factor"
        );
        let factor = self.factor.unwrap_or(2.0);
        ensure!(
            (1.0..=1000.0).contains(&factor),
            "factor is how many times slower, from 1 to 1000"
        );
        Ok(Fault {
            kind: self.kind,
            part,
            factor,
            under_load: self.under_load,
        })
    }
}

/// Splits `NAME` or `NAME:GPU`.
fn with_position<'a>(text: &'a str, fleet: &Fleet) -> anyhow::Result<(&'a str, Option<usize>)> {
    let (name, position) = split_endpoint::<usize>(text);
    let gpus = fleet.description.gpus;
    match position {
        Ok(position) if position.is_none_or(|position| position < gpus) => Ok((name, position)),
        _ => bail!("{text:?} names no GPU: a node has {gpus}, numbered from 0"),
    }
}

fn place(text: &str, fleet: &Fleet) -> anyhow::Result<Place> {
    let (name, gpu) = with_position(text, fleet)?;
    let (first, last) = (&fleet.names[0], &fleet.names[fleet.names.len() - 1]);
    let node = fleet.numbers.get(name);
    let node =
        node.with_context(|| format!("there is no node {name:?}: they are {first} to {last}"))?;
    Ok(Place::new(*node, gpu))
}

fn switch(text: &str, fleet: &Fleet) -> anyhow::Result<Part> {
    let (name, rail) = with_position(text, fleet)?;
    let last = fleet.leaf(fleet.names.len() - 1);
    let leaf = name
        .strip_prefix("leaf")
        .and_then(|number| number.parse().ok());
    let leaf = (leaf.filter(|&leaf| leaf <= last))
        .with_context(|| format!("there is no switch {name:?}: they are leaf0 to leaf{last}"))?;
    match (fleet.description.fabric == Fabric::Rail, rail) {
        (true, None) => {
            bail!("on a rail fabric a switch serves one GPU position, as in \"{name}:0\"")
        }
        (false, Some(_)) => bail!("only on a rail fabric does a switch have a GPU position"),
        _ => Ok(Part::Switch { leaf, rail }),
    }
}
