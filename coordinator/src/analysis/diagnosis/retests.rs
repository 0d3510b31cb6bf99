//! The next turn of retests: suspects alone first, and then those that passed, under load.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_proto::v1::{Layout, Pace, Pair, Retest, Scope, Stage};
use fleetmark_results::{Place, Site, Trip, baseline::turn_of_subgroups, matrix::Matrix, pair};

use super::{
    search::Search,
    suspect::{Part, RetestState, Suspect},
};
use crate::scheduling::rounds::Schedule;

/// The last turn that retests alone. It leaves two for load.
const LAST_TURN_ALONE: u32 = 4;
/// In one turn and stage. It bounds the rounds, whatever the fleet's size.
const JOBS_FOR_AN_ENDPOINT: usize = 6;
/// Up to this many jobs run strictly one at a time.
const SERIAL_JOBS: usize = 8;
/// The rounds of a stage that a turn repeats.
const REPLAYED_ROUNDS: usize = 3;
/// The suspects whose rounds are looked up, the worst first.
const REPLAYED_SUSPECTS: usize = 64;

/// A suspect, and where it was found.
pub struct Candidate<'a> {
    pub matrix: &'a Matrix,
    pub search: &'a Search,
    pub suspect: &'a Suspect,
}

impl Candidate<'_> {
    /// What to measure alone, the most needed first.
    fn trips(&self) -> impl Iterator<Item = Trip> {
        let controls = (self.search.controls.iter()).filter(|_| self.search.is_about_speed());
        self.suspect.probes.iter().chain(controls).copied()
    }
}

pub fn next_number(layout: &Layout) -> u32 {
    let retests = layout.stages.iter().flat_map(|stage| &stage.retest);
    1 + retests.map(|retest| retest.turn).max().unwrap_or(0)
}

/// None are needed if it is empty.
pub fn next_turn(layout: &Layout, site: &Site, candidates: &[Candidate]) -> Vec<Stage> {
    // Subgroups for all, and whole groups again, only keep the plan's pace.
    let of_suspects = |stage: &&Stage| {
        let mut pairs = stage.retest.iter().flat_map(|retest| &retest.pairs);
        stage.scope() != Scope::Group || pairs.any(|pair| pair.b.is_some())
    };
    let retests = layout
        .stages
        .iter()
        .filter(of_suspects)
        .flat_map(|it| &it.retest);
    let loaded = retests.filter(|retest| retest.pace() == Pace::Lockstep);
    let loaded: BTreeSet<u32> = loaded.map(|retest| retest.turn).collect();
    let planner = Planner {
        layout,
        site,
        turn: next_number(layout),
    };
    // The turn of subgroups only finds suspects.
    let turn = planner.turn - turn_of_subgroups(layout).unwrap_or(0);
    if loaded.is_empty() && turn <= LAST_TURN_ALONE {
        let is_due = |candidate: &Candidate| match candidate.suspect.state {
            _ if candidate.suspect.probes.is_empty() => false,
            // Each try at what fails may cost a time-out.
            RetestState::Untried if !candidate.search.is_about_speed() => {
                turn <= 1 + u32::from(candidate.suspect.is_unproven())
            }
            RetestState::Untried => true,
            state => state == RetestState::Recurring,
        };
        let stages = by_stage(candidates, is_due, |stage, candidates| {
            planner.alone(stage, candidates)
        });
        if !stages.is_empty() {
            return stages;
        }
    }
    let due = match loaded.len() {
        0 => RetestState::PassedAlone,
        1 => RetestState::RecurringUnderLoad,
        _ => return Vec::new(),
    };
    // Agents that share a host slow each other down, which is no fault.
    let is_due = |candidate: &Candidate| {
        candidate.suspect.state == due && !(candidate.matrix.is_host_bound() && site.is_crowded())
    };
    by_stage(candidates, is_due, |stage, candidates| {
        planner.replay(stage, candidates)
    })
}

/// Failing parts are kept apart from slow ones, so that no hanging spec holds the others up.
fn by_stage(
    candidates: &[Candidate],
    is_due: impl Fn(&Candidate) -> bool,
    plan: impl Fn(usize, &[&Candidate]) -> Vec<Stage>,
) -> Vec<Stage> {
    let mut stages: BTreeMap<_, Vec<&Candidate>> = BTreeMap::new();
    for candidate in candidates.iter().filter(|candidate| is_due(candidate)) {
        let key = (candidate.matrix.stage, candidate.search.is_about_speed());
        stages.entry(key).or_default().push(candidate);
    }
    let plan = |((stage, _), mut candidates): (_, Vec<&Candidate>)| {
        // A link that is slow one way only is the likeliest to be chance.
        candidates.sort_by_key(|candidate| {
            let is_link = matches!(candidate.suspect.part, Part::Link(..));
            let excess = (candidate.suspect.excess * 1000.0) as i32;
            (
                is_link,
                candidate.suspect.state,
                is_link && candidate.suspect.evidence.len() < 2,
                -excess,
            )
        });
        plan(stage, &candidates)
    };
    stages.into_iter().flat_map(plan).collect()
}

struct Planner<'a> {
    layout: &'a Layout,
    site: &'a Site,
    turn: u32,
}

impl Planner<'_> {
    fn alone(&self, stage: usize, candidates: &[&Candidate]) -> Vec<Stage> {
        let is_about_speed = candidates[0].search.is_about_speed();
        let is_of_subgroups = candidates[0].matrix.is_of_subgroups();
        let pairs = match (is_of_subgroups, is_about_speed) {
            (true, _) => in_two_rounds(candidates),
            (false, true) => within(JOBS_FOR_AN_ENDPOINT, candidates),
            (false, false) => within(2, candidates),
        };
        let is_few = pairs.len() <= SERIAL_JOBS && is_about_speed && !is_of_subgroups;
        let pace = match self.planned_pace() {
            Pace::Serial => Pace::Serial,
            _ if is_few => Pace::Serial,
            _ => Pace::Eager,
        };
        let pair = |trip| {
            let (a, b) = self.site.endpoints(trip);
            Pair { a: Some(a), b }
        };
        vec![self.stage(
            stage,
            candidates,
            pairs.into_iter().map(pair).collect(),
            pace,
        )]
    }

    fn planned_pace(&self) -> Pace {
        let plan = self.layout.plan.as_ref();
        plan.map_or(Pace::Eager, |plan| plan.pace())
    }

    /// Repeats the rounds in which the worst suspects were slow, each in lockstep.
    fn replay(&self, stage: usize, candidates: &[&Candidate]) -> Vec<Stage> {
        if self.planned_pace() == Pace::Serial {
            return Vec::new();
        }
        let has_subgroups = |it: &&Stage| {
            it.retest
                .as_ref()
                .is_some_and(|retest| retest.all_subgroups)
                && it.specs.contains(&candidates[0].matrix.specs[0])
        };
        let first = self.layout.stages.iter().find(has_subgroups);
        let schedule = Schedule::new(self.layout, first.unwrap_or(&self.layout.stages[stage]));
        let mut rounds = BTreeSet::new();
        for candidate in candidates.iter().take(REPLAYED_SUSPECTS) {
            let evidence = candidate.suspect.evidence.iter();
            let own: Vec<u32> =
                (evidence.filter_map(|it| round_of(&schedule, it.trip()))).collect();
            if !own.iter().any(|round| rounds.contains(round)) {
                rounds.extend(own.first());
            }
            if rounds.len() == REPLAYED_ROUNDS {
                break;
            }
        }
        let replay = |round| {
            // A pair that failed or was set aside would only hold the others up.
            let jobs = schedule.round(round).filter(|ends| {
                let [a, b] = [0, ends.len() - 1].map(|rank| self.site.place(&ends[rank]));
                (a.zip(b)).is_some_and(|trip| candidates[0].matrix.has_measured(trip))
            });
            let pairs = jobs.map(|ends| Pair {
                a: ends.first().cloned(),
                b: ends.get(1).cloned(),
            });
            self.stage(stage, candidates, pairs.collect(), Pace::Lockstep)
        };
        rounds.into_iter().map(replay).collect()
    }

    fn stage(
        &self,
        original: usize,
        candidates: &[&Candidate],
        pairs: Vec<Pair>,
        pace: Pace,
    ) -> Stage {
        let specs = candidates
            .iter()
            .flat_map(|candidate| &candidate.matrix.specs)
            .copied();
        Stage {
            specs: specs.collect::<BTreeSet<_>>().into_iter().collect(),
            retest: Some(Retest {
                turn: self.turn,
                pairs,
                pace: pace.into(),
                ..Retest::default()
            }),
            ..self.layout.stages[original].clone()
        }
    }
}

/// The candidates' pairs, with at most so many for an endpoint.
fn within(most: usize, candidates: &[&Candidate]) -> Vec<Trip> {
    let (mut pairs, mut jobs) = (BTreeSet::new(), BTreeMap::<Place, usize>::new());
    for (a, b) in candidates.iter().flat_map(|candidate| candidate.trips()) {
        let has_room = |end| jobs.get(end).is_none_or(|&count| count < most);
        if [a, b].iter().all(has_room) && pairs.insert(pair((a, b))) {
            for end in [a, b] {
                *jobs.entry(end).or_default() += 1;
            }
        }
    }
    Vec::from_iter(pairs)
}

/// A round of subgroups takes several times as long as one of pairs, so a turn has only two. Each
/// candidate gets a pair before any gets more. The schedule gives them the same rounds.
fn in_two_rounds(candidates: &[&Candidate]) -> Vec<Trip> {
    let (mut pairs, mut known) = (Vec::new(), BTreeSet::new());
    let mut rounds = [BTreeSet::new(), BTreeSet::new()];
    let mut place = |trip: Trip| {
        let is_free = |busy: &&mut BTreeSet<_>| !busy.contains(&trip.0) && !busy.contains(&trip.1);
        if let Some(busy) = rounds.iter_mut().find(is_free)
            && known.insert(pair(trip))
        {
            busy.extend([trip.0, trip.1]);
            pairs.push(pair(trip));
        }
        known.contains(&pair(trip))
    };
    for candidate in candidates {
        candidate.suspect.probes.iter().any(|&trip| place(trip));
    }
    for trip in candidates.iter().flat_map(|candidate| candidate.trips()) {
        place(trip);
    }
    pairs
}

fn round_of(schedule: &Schedule, (a, b): Trip) -> Option<u32> {
    let index = |place| schedule.places().binary_search(&place).ok();
    let (a, b) = (index(a)?, index(b)?);
    Some(schedule.turns(a).find(|turn| turn.partner == b)?.round)
}
