//! A part that the plan's cells speak against, and how to put it to the test.

use std::collections::BTreeMap;

use fleetmark_proto::v1::Symptom;

use super::{
    sheet::{Reading, Sheet, Trip},
    stats,
    yardstick::Yardstick,
};
use crate::schedule::Place;

/// The retests in which a slow part must be slow again. One chance spike in a thousand cells
/// recurs once in some fleets, but not twice.
const RECURRENCES: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// With no rail, it serves all the GPUs of its nodes.
    Switch {
        nodes: Vec<usize>,
        rail: Option<usize>,
    },
    Node(usize),
    Gpu(Place),
    Nic(Place),
    /// A GPU's way to other nodes: the GPU or its NIC.
    Port(Place),
    Link(Place, Place),
    Undecided(Vec<Place>),
}

/// The directions in which a part is affected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ways {
    Both,
    /// For a link, from its first end.
    Out,
    In,
}

/// A trip that tells on a suspect, and the excess that other suspects account for there.
pub type Probe = (Trip, f32);

pub struct Suspect {
    pub part: Part,
    pub ways: Ways,
    pub excess: f32,
    /// The excess above which it is guilty.
    pub cut: f32,
    /// The plan's cells would do for a finding, if it cannot be retested.
    pub is_plain: bool,
    /// It is one of two ends that the plan cannot tell apart, so only a retest alone counts.
    pub is_guess: bool,
    /// The pairs in which it was seen.
    pub witnesses: usize,
    /// Some of the readings that speak against it, the most typical first.
    pub evidence: Vec<Reading>,
    /// The same trips, for when their rounds are repeated.
    pub originals: Vec<Probe>,
    /// With partners known to be good.
    pub probes: Vec<Probe>,
    /// For a port: its readings with the other GPUs of its node, which do not use the NIC.
    pub inside: Vec<Reading>,
    /// For a port: a good GPU of its node.
    pub neighbour: Option<Place>,
}

impl Suspect {
    /// The trips that tell a port's GPU from its NIC. The plan may have none, as when the port was
    /// set aside before it came to them.
    pub fn trips_inside(&self) -> Vec<Trip> {
        match (&self.part, self.neighbour) {
            (&Part::Port(place), Some(other)) if self.inside.is_empty() => {
                vec![(place, other), (other, place)]
            }
            _ => self.inside.iter().map(Reading::trip).collect(),
        }
    }
}

/// What the retests have shown so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Untried,
    /// It has recurred, but not often enough.
    Recurring,
    Confirmed,
    PassedAlone,
    RecurringUnderLoad,
    ConfirmedUnderLoad,
    Cleared,
}

/// One symptom on one sheet.
pub struct Inquiry {
    pub sheet: usize,
    pub yardstick: Yardstick,
    pub suspects: Vec<Suspect>,
    /// Healthy trips, which show whether a retest was slower or faster for everyone.
    pub controls: Vec<Trip>,
    /// Partners of suspects that did well with others.
    pub cleared: Vec<Place>,
    pub notes: Vec<String>,
}

impl Inquiry {
    pub fn is_about_speed(&self) -> bool {
        self.yardstick.symptom == Symptom::Slow
    }

    /// Of each suspect, in order.
    pub fn standings(&self, sheet: &Sheet) -> Vec<Standing> {
        let controls = self.controls.iter().map(|&trip| (trip, 0.0));
        let everyone = sheet.retests.keys().map(|&trip| (trip, 0.0));
        let drifts = [
            self.drifts(self.excesses(sheet, controls, false)),
            self.drifts(self.excesses(sheet, everyone, true)),
        ];
        let standing = |suspect| self.standing(sheet, suspect, &drifts);
        self.suspects.iter().map(standing).collect()
    }

    /// By turn.
    fn excesses(
        &self,
        sheet: &Sheet,
        probes: impl Iterator<Item = Probe>,
        under_load: bool,
    ) -> BTreeMap<u32, Vec<f32>> {
        let mut turns: BTreeMap<u32, Vec<f32>> = BTreeMap::new();
        for (trip, explained) in probes {
            for retested in sheet.retests.get(&trip).into_iter().flatten() {
                let excess = self.yardstick.excess(&retested.reading);
                if let Some(excess) = excess.filter(|_| retested.under_load == under_load) {
                    let turn = turns.entry(retested.turn).or_default();
                    turn.push(excess - explained);
                }
            }
        }
        turns
    }

    /// The turns in which healthy parts were clearly not as in the plan, and by how much.
    fn drifts(&self, turns: BTreeMap<u32, Vec<f32>>) -> BTreeMap<u32, f32> {
        let least = self.yardstick.floor.max(3.0 * self.yardstick.noise);
        let drift = |(turn, excesses): (u32, Vec<f32>)| {
            let is_telling = excesses.len() > 1 && self.is_about_speed();
            let drift = stats::median(excesses)?;
            (is_telling && drift.abs() > least).then_some((turn, drift))
        };
        turns.into_iter().filter_map(drift).collect()
    }

    fn standing(
        &self,
        sheet: &Sheet,
        suspect: &Suspect,
        drifts: &[BTreeMap<u32, f32>; 2],
    ) -> Standing {
        let tried = |probes: &[Probe], under_load: bool| {
            let mut turns = self.excesses(sheet, probes.iter().copied(), under_load);
            for (turn, excesses) in &mut turns {
                let drift = drifts[usize::from(under_load)].get(turn).unwrap_or(&0.0);
                excesses.iter_mut().for_each(|excess| *excess -= drift);
            }
            turns.into_values().collect::<Vec<_>>()
        };
        let recurs = |turns: &[Vec<f32>]| {
            let is_above = |excesses: &[f32], cut| stats::median(excesses.to_vec()) > Some(cut);
            is_above(&turns.concat(), suspect.cut)
                && turns.iter().all(|turn| is_above(turn, suspect.cut / 2.0))
        };
        let alone = tried(&suspect.probes, false);
        match alone.len() {
            _ if self.needs_no_retest(suspect) && !suspect.is_guess => {
                return Standing::Confirmed;
            }
            0 => return Standing::Untried,
            _ if !self.is_about_speed() && recurs(&alone) => return Standing::Confirmed,
            _ if !self.is_about_speed() => return Standing::Cleared,
            RECURRENCES.. if recurs(&alone) => return Standing::Confirmed,
            // A narrow pass earns a second look.
            1 if stats::median(alone.concat()) > Some(suspect.cut / 2.0) => {
                return Standing::Recurring;
            }
            _ if suspect.is_guess => return Standing::Cleared,
            _ => {}
        }
        let loaded = tried(&suspect.originals, true);
        match loaded.len() {
            0 => Standing::PassedAlone,
            _ if !recurs(&loaded) => Standing::Cleared,
            RECURRENCES.. => Standing::ConfirmedUnderLoad,
            _ => Standing::RecurringUnderLoad,
        }
    }

    /// Wrong data and a wrong path are facts. What has failed in three pairings has recurred
    /// already, and another try could cost a time-out.
    fn needs_no_retest(&self, suspect: &Suspect) -> bool {
        match self.yardstick.symptom {
            Symptom::Slow => false,
            Symptom::Failing => suspect.witnesses >= 3,
            _ => true,
        }
    }

    /// A port is its GPU if it is as bad inside its node, and its NIC if not.
    pub fn part(&self, sheet: &Sheet, suspect: &Suspect) -> Part {
        let Part::Port(place) = suspect.part else {
            return suspect.part.clone();
        };
        let again = suspect.trips_inside().into_iter().map(|trip| (trip, 0.0));
        let again = self.excesses(sheet, again, false).into_values().flatten();
        let first = (suspect.inside.iter()).filter_map(|reading| self.yardstick.excess(reading));
        let excesses: Vec<f32> = first.chain(again).collect();
        let middle = stats::median(excesses.iter().map(|excess| -excess))
            .zip(stats::median(excesses))
            .map(|(upper, lower)| (lower - upper) / 2.0);
        match middle {
            Some(excess) if excess > (suspect.excess / 2.0).min(2.0 * suspect.cut) => {
                Part::Gpu(place)
            }
            Some(_) => Part::Nic(place),
            None if self.yardstick.symptom == Symptom::Odd => Part::Nic(place),
            None => Part::Port(place),
        }
    }
}
