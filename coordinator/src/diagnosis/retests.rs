//! The next turn of retests: suspects alone first, and then those that passed, under load.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fleetmark_proto::v1::{Endpoint, Layout, Pace, Pair, Retest, Stage};

use super::{
    sheet::{self, Sheet, Trip},
    site::Site,
    suspect::{Inquiry, Part, Standing, Suspect},
};
use crate::schedule::{Place, Schedule};

/// The last turn that retests alone. It leaves two for load.
const LAST_TURN_ALONE: u32 = 4;
/// In one turn and stage. It bounds the rounds, whatever the fleet's size.
const JOBS_FOR_AN_ENDPOINT: usize = 6;
/// Up to this many jobs run strictly one at a time.
const SERIAL_JOBS: usize = 8;
/// The rounds of a stage that a turn repeats.
const REPLAYED_ROUNDS: usize = 3;
/// The suspects whose rounds are looked up, the gravest first.
const REPLAYED_SUSPECTS: usize = 64;

/// A suspect, with what is known of it now.
pub struct Case<'a> {
    pub sheet: &'a Sheet,
    pub inquiry: &'a Inquiry,
    pub suspect: &'a Suspect,
    pub standing: Standing,
}

impl Case<'_> {
    /// What to measure alone, the most needed first.
    fn trips(&self) -> Vec<Trip> {
        let mut trips = Vec::new();
        if self.standing != Standing::Confirmed {
            trips.extend(self.suspect.probes.iter().map(|probe| probe.0));
        }
        if self.inquiry.is_about_speed() || self.suspect.inside.is_empty() {
            trips.extend(self.suspect.trips_inside());
        }
        if self.inquiry.is_about_speed() {
            trips.extend(&self.inquiry.controls);
        }
        trips
    }
}

/// None are needed if it is empty.
pub fn next_turn(layout: &Layout, site: &Site, cases: &[Case]) -> Vec<Stage> {
    let retests = || layout.stages.iter().filter_map(|it| it.retest.as_ref());
    let turn = 1 + retests().map(|retest| retest.turn).max().unwrap_or(0);
    let loaded = retests().filter(|retest| retest.pace() == Pace::Lockstep);
    let loaded: BTreeSet<u32> = loaded.map(|retest| retest.turn).collect();
    let names = site.nodes.iter().map(|node| node.name.as_str());
    let planner = Planner {
        layout,
        site,
        turn,
        numbers: names.zip(0..).collect(),
    };
    if loaded.is_empty() && turn <= LAST_TURN_ALONE {
        let is_due = |case: &Case| match case.standing {
            Standing::Confirmed => {
                turn == 1 && case.suspect.inside.is_empty() && case.suspect.neighbour.is_some()
            }
            // Each try at what fails may cost a time-out.
            Standing::Untried => case.inquiry.is_about_speed() || turn == 1,
            standing => standing == Standing::Recurring,
        };
        let stages = by_stage(cases, is_due, |stage, cases| planner.alone(stage, cases));
        if !stages.is_empty() {
            return stages;
        }
    }
    let due = match loaded.len() {
        0 => Standing::PassedAlone,
        1 => Standing::RecurringUnderLoad,
        _ => return Vec::new(),
    };
    // Agents that share a host slow each other down, which is no fault.
    let is_due = |case: &Case| case.standing == due && (case.sheet.on_gpu || !site.is_crowded());
    by_stage(cases, is_due, |stage, cases| planner.replay(stage, cases))
}

/// Failing parts are kept apart from slow ones, so that no hanging spec holds the others up.
fn by_stage(
    cases: &[Case],
    is_due: impl Fn(&Case) -> bool,
    plan: impl Fn(usize, &[&Case]) -> Vec<Stage>,
) -> Vec<Stage> {
    let mut stages: BTreeMap<_, Vec<&Case>> = BTreeMap::new();
    for case in cases.iter().filter(|case| is_due(case)) {
        let key = (case.sheet.stage, case.inquiry.is_about_speed());
        stages.entry(key).or_default().push(case);
    }
    let plan = |((stage, _), mut cases): (_, Vec<&Case>)| {
        // A link that is slow one way only is the likeliest to be chance.
        cases.sort_by_key(|case| {
            let is_link = matches!(case.suspect.part, Part::Link(..));
            let excess = (case.suspect.excess * 1000.0) as i32;
            (is_link, is_link && case.suspect.evidence.len() < 2, -excess)
        });
        plan(stage, &cases)
    };
    stages.into_iter().flat_map(plan).collect()
}

struct Planner<'a> {
    layout: &'a Layout,
    site: &'a Site,
    turn: u32,
    /// By name.
    numbers: HashMap<&'a str, usize>,
}

impl Planner<'_> {
    fn alone(&self, stage: usize, cases: &[&Case]) -> Vec<Stage> {
        let is_about_speed = cases[0].inquiry.is_about_speed();
        let most = if is_about_speed {
            JOBS_FOR_AN_ENDPOINT
        } else {
            2
        };
        let (mut pairs, mut jobs) = (BTreeSet::new(), BTreeMap::<Place, usize>::new());
        for case in cases {
            for (a, b) in case.trips() {
                let has_room = |end| jobs.get(end).is_none_or(|&count| count < most);
                if [a, b].iter().all(has_room) && pairs.insert(sheet::pair((a, b))) {
                    for end in [a, b] {
                        *jobs.entry(end).or_default() += 1;
                    }
                }
            }
        }
        let is_few = pairs.len() <= SERIAL_JOBS && is_about_speed;
        let pace = match self.planned_pace() {
            Pace::Serial => Pace::Serial,
            _ if is_few => Pace::Serial,
            _ => Pace::Eager,
        };
        let end = |place: Place| place.endpoint(&self.site.nodes[place.node()].name);
        let pair = |(a, b): Trip| Pair {
            a: Some(end(a)),
            b: (a != b).then(|| end(b)),
        };
        vec![self.stage(stage, cases, pairs.into_iter().map(pair).collect(), pace)]
    }

    fn planned_pace(&self) -> Pace {
        let plan = self.layout.plan.as_ref();
        plan.map_or(Pace::Eager, |plan| plan.pace())
    }

    /// Repeats the rounds in which the gravest suspects were slow, each in lockstep.
    fn replay(&self, stage: usize, cases: &[&Case]) -> Vec<Stage> {
        if self.planned_pace() == Pace::Serial {
            return Vec::new();
        }
        let schedule = Schedule::new(self.layout, &self.layout.stages[stage]);
        let mut rounds = BTreeSet::new();
        for case in cases.iter().take(REPLAYED_SUSPECTS) {
            let evidence = case.suspect.evidence.iter();
            let own: Vec<u32> =
                (evidence.filter_map(|it| round_of(&schedule, it.trip()))).collect();
            if !own.iter().any(|round| rounds.contains(round)) {
                rounds.extend(own.first());
            }
            if rounds.len() == REPLAYED_ROUNDS {
                break;
            }
        }
        let place = |end: &Endpoint| {
            let node = self.numbers[end.node.as_str()];
            Place::new(node, end.gpu.map(|gpu| gpu as usize))
        };
        let replay = |round| {
            // A pair that failed or was set aside would only hold the others up.
            let jobs = schedule.round(round).filter(|(a, b)| {
                let trip = (place(a), place(b.as_ref().unwrap_or(a)));
                cases[0].sheet.has_measured(trip)
            });
            let pairs = jobs.map(|(a, b)| Pair { a: Some(a), b });
            self.stage(stage, cases, pairs.collect(), Pace::Lockstep)
        };
        rounds.into_iter().map(replay).collect()
    }

    fn stage(&self, original: usize, cases: &[&Case], pairs: Vec<Pair>, pace: Pace) -> Stage {
        let specs = cases.iter().flat_map(|case| &case.sheet.specs).copied();
        Stage {
            specs: specs.collect::<BTreeSet<_>>().into_iter().collect(),
            retest: Some(Retest {
                turn: self.turn,
                pairs,
                pace: pace.into(),
            }),
            ..self.layout.stages[original].clone()
        }
    }
}

fn round_of(schedule: &Schedule, (a, b): Trip) -> Option<u32> {
    let index = |place| schedule.places().binary_search(&place).ok();
    let (a, b) = (index(a)?, index(b)?);
    let mut turns = std::iter::successors(schedule.next(a, 0), |it| schedule.next(a, it.round + 1));
    Some(turns.find(|turn| turn.partner == b)?.round)
}
