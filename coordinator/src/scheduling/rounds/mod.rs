//! Who meets whom in which round. Pairs are computed on demand, so a schedule takes memory for
//! its endpoints and not for its pairs.

mod circle;
mod groups;
mod jobs;
mod table;
#[cfg(test)]
mod tests;
mod worlds;

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use fleetmark_proto::v1::{Endpoint, Layout, Node, Pace, Pair, Pattern, RdmaPort, Scope, Stage};
use fleetmark_results::{Grouping, MAX_GPUS, Place, rails, specs};

use self::{circle::Circles, groups::Groups, table::Table, worlds::Worlds};
pub use self::{jobs::Jobs, worlds::MAX_WORLD_SIZE};

/// The rounds that `quick` spends between nodes, and inside each node.
const QUICK_ROUNDS: (usize, usize) = (5, 2);
/// The same for a group's subgroups of two.
const SUBGROUP_ROUNDS: (usize, usize) = (3, 2);
/// With more, a pairing's set-up is a small part of its time, and a world's reports grow large.
pub const MAX_SCANNED_SPECS: usize = 256;

/// An endpoint's job in one round. Its partner is itself if the job is local, or its whole group's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    pub round: u32,
    /// An index into [`Schedule::places`].
    pub partner: usize,
}

/// Consecutive rounds that follow one rule.
trait Phase: Send {
    fn rounds(&self) -> u32;
    fn jobs(&self) -> u64;
    /// An endpoint's first turn in round `first` or later.
    fn next(&self, index: usize, first: u32) -> Option<Turn>;
    /// All that take part in the job in which an endpoint is its own partner.
    fn group(&self, _index: usize, _round: u32) -> Option<Cow<'_, [usize]>> {
        None
    }
    /// Whether two members of one world measure each other in it.
    fn measures(&self, _pair: [usize; 2], _round: u32) -> bool {
        false
    }
}

/// The rounds of one stage. No endpoint has two jobs in a round, and no pair meets twice.
pub struct Schedule {
    names: Vec<String>,
    /// By node, in a stage on NICs.
    ports: Vec<Vec<RdmaPort>>,
    places: Vec<Place>,
    phases: Vec<Box<dyn Phase>>,
    is_of_groups: bool,
}

impl Schedule {
    fn empty(layout: &Layout, stage: &Stage) -> Self {
        Self {
            names: layout.nodes.iter().map(|node| node.name.clone()).collect(),
            ports: (layout.nodes.iter().filter(|_| stage.on_nic))
                .map(|node| node.rdma_ports().to_vec())
                .collect(),
            places: places(&layout.nodes, stage),
            phases: Vec::new(),
            is_of_groups: stage.scope() == Scope::Group,
        }
    }

    pub fn new(layout: &Layout, stage: &Stage) -> Self {
        let mut schedule = Self::empty(layout, stage);
        if schedule.is_of_groups {
            schedule.phases = schedule.form_groups(layout, stage);
            return schedule;
        }
        let (pattern, listed) = match &stage.retest {
            Some(retest) => (Pattern::Listed, &retest.pairs),
            None => (layout.plan().pattern(), &layout.plan().pairs),
        };
        let is_local = !matches!(stage.scope(), Scope::Pair | Scope::PairInNode);
        if !is_local || stage.retest.is_some() {
            let across_nodes = stage.scope() != Scope::PairInNode;
            schedule.phases = schedule.pair_up(&layout.nodes, pattern, listed, across_nodes);
        }
        if stage.retest.is_none() && (is_local || pattern != Pattern::Listed) {
            // In a pair stage, such a job is there to say that the endpoint had no partner.
            let mut alone = Table::new(schedule.places.len());
            for index in (0..schedule.places.len()).filter(|&i| schedule.next(i, 0).is_none()) {
                alone.add(index, index);
            }
            schedule.phases.push(Box::new(alone));
        }
        schedule
    }

    /// The worlds in which a scan would measure the stage's pairs. None if it cannot be scanned.
    pub fn of_worlds(layout: &Layout, stage: &Stage) -> Option<Self> {
        let can_scan =
            |&spec: &u32| specs::describe(layout, &layout.specs[spec as usize].benchmark).can_scan;
        let (pattern, pace) = (layout.plan().pattern(), layout.plan().pace());
        let is_fit = stage.scope() == Scope::Pair
            && stage.retest.is_none()
            && matches!((pattern, pace), (Pattern::All | Pattern::Full, Pace::Eager))
            && stage.specs.len() <= MAX_SCANNED_SPECS
            && stage.specs.iter().all(can_scan);
        let mut schedule = is_fit.then(|| Self::empty(layout, stage))?;
        let count = schedule.places.len();
        let rail = rails::of_places(&layout.nodes, &schedule.places);
        let by_rail = group_by(count, |index| rail[index]);
        let by_node = group_by(count, |index| schedule.places[index].node());
        schedule.phases = vec![
            Box::new(Worlds::new(count, &by_rail, pattern == Pattern::Full)),
            Box::new(Worlds::new(count, &by_node, false)),
        ];
        Some(schedule)
    }

    /// The worlds, if the plan has the stage scanned.
    pub fn of_scan(layout: &Layout, stage: &Stage) -> Option<Self> {
        (layout.plan().scan).then(|| Self::of_worlds(layout, stage))?
    }

    fn form_groups(&self, layout: &Layout, stage: &Stage) -> Vec<Box<dyn Phase>> {
        let grouping = Grouping::of_stage(layout, stage).unwrap_or(Grouping::Node);
        let divide = |it: Grouping| it.divide(&layout.nodes, &self.places, stage.on_gpu);
        let (count, mut groups) = (self.places.len(), divide(grouping));
        let Some(retest) = &stage.retest else {
            return vec![Box::new(Groups::new(count, groups))];
        };
        if retest.all_subgroups {
            // A node that is known to be absent would only cost its neighbours a partner.
            let sample = |grouping, rounds| -> Box<dyn Phase> {
                let mut groups = divide(grouping);
                for members in &mut groups {
                    members.retain(|&it| {
                        retest
                            .absent_nodes
                            .binary_search(&(self.places[it].node() as u32))
                            .is_err()
                    });
                }
                Box::new(Table::sample(count, &groups, rounds))
            };
            let between =
                (grouping > Grouping::Node).then(|| sample(Grouping::Rail, SUBGROUP_ROUNDS.0));
            return Vec::from_iter(
                between
                    .into_iter()
                    .chain([sample(Grouping::Node, SUBGROUP_ROUNDS.1)]),
            );
        }
        let (whole, pairs): (Vec<_>, Vec<_>) =
            retest.pairs.iter().cloned().partition(|it| it.b.is_none());
        let named: HashSet<Endpoint> = whole.into_iter().filter_map(|it| it.a).collect();
        groups.retain(|members| members.iter().any(|&it| named.contains(&self.endpoint(it))));
        let mut phases = self.pair_up(&layout.nodes, Pattern::Listed, &pairs, true);
        phases.push(Box::new(Groups::new(count, groups)));
        phases
    }

    fn pair_up(
        &self,
        nodes: &[Node],
        pattern: Pattern,
        listed: &[Pair],
        across_nodes: bool,
    ) -> Vec<Box<dyn Phase>> {
        let count = self.places.len();
        let rail = rails::of_places(nodes, &self.places);
        let by_rail = group_by(
            count,
            |index| if across_nodes { rail[index] } else { index },
        );
        let by_node = group_by(count, |index| self.places[index].node());
        // Two NICs of one node have no link of their own, so each is alone there.
        let inside = match self.ports.is_empty() {
            true => by_node.clone(),
            false => group_by(count, |index| index),
        };
        let circles = |groups| Box::new(Circles::new(count, groups));
        match pattern {
            Pattern::Full if across_nodes => vec![circles(vec![(0..count).collect()])],
            Pattern::All | Pattern::Full => vec![circles(by_rail), circles(inside)],
            Pattern::Quick => vec![
                Box::new(Table::sample(count, &by_rail, QUICK_ROUNDS.0)),
                Box::new(Table::sample(count, &inside, QUICK_ROUNDS.1)),
            ],
            Pattern::Listed => {
                let in_one_node = |pair: &Pair| {
                    pair.a.as_ref().map(|a| &a.node) == pair.b.as_ref().map(|b| &b.node)
                };
                let listed = listed
                    .iter()
                    .filter(|pair| across_nodes || in_one_node(pair));
                vec![Box::new(self.listed(listed, &by_node, &rail))]
            }
        }
    }

    fn listed<'a>(
        &self,
        pairs: impl Iterator<Item = &'a Pair>,
        by_node: &[Vec<usize>],
        rail: &[usize],
    ) -> Table {
        let nodes: HashMap<&str, &[usize]> = (self.names.iter().map(String::as_str))
            .zip(by_node.iter().map(Vec::as_slice))
            .collect();
        let candidates = |end: &Option<Endpoint>| -> Option<&[usize]> {
            let end = end.as_ref()?;
            let all = *nodes.get(end.node.as_str())?;
            let is_named = |&index: &usize| match self.endpoint(index) {
                own if end.nic.is_empty() => end.gpu.is_some() && own.gpu == end.gpu,
                own => own.nic == end.nic,
            };
            Some(
                all.iter()
                    .position(is_named)
                    .map_or(all, |it| &all[it..=it]),
            )
        };
        let mut table = Table::new(self.places.len());
        for pair in pairs {
            if pair.b.is_none() {
                candidates(&pair.a)
                    .into_iter()
                    .flatten()
                    .for_each(|&alone| table.add(alone, alone));
            }
            let (Some(left), Some(right)) = (candidates(&pair.a), candidates(&pair.b)) else {
                continue;
            };
            let mut matched: Vec<(usize, usize)> = (left.iter())
                .filter_map(|&a| Some((a, *right.iter().find(|&&b| rail[a] == rail[b])?)))
                .collect();
            if matched.is_empty() {
                matched.push((left[0], right[0]));
            }
            for (a, b) in matched.into_iter().filter(|(a, b)| a != b) {
                table.add(a, b);
            }
        }
        table
    }

    /// Every endpoint of the stage, in order.
    pub fn places(&self) -> &[Place] {
        &self.places
    }

    pub fn rounds(&self) -> u32 {
        self.phases.iter().map(|phase| phase.rounds()).sum()
    }

    pub fn jobs(&self) -> u64 {
        self.phases.iter().map(|phase| phase.jobs()).sum()
    }

    /// The number of cells for each spec: two for a pairing, one for any other job.
    pub fn cells_per_spec(&self) -> u64 {
        if self.is_of_groups {
            return self.jobs();
        }
        let is_alone = |&index: &usize| self.next(index, 0).is_some_and(|t| t.partner == index);
        2 * self.jobs() - (0..self.places.len()).filter(is_alone).count() as u64
    }

    /// An endpoint's first turn in `round` or later.
    pub fn next(&self, index: usize, round: u32) -> Option<Turn> {
        let mut first = 0;
        for phase in &self.phases {
            if let Some(turn) = phase.next(index, round.saturating_sub(first)) {
                return Some(Turn {
                    round: turn.round + first,
                    ..turn
                });
            }
            first += phase.rounds();
        }
        None
    }

    /// All of an endpoint's turns.
    pub fn turns(&self, index: usize) -> impl Iterator<Item = Turn> {
        std::iter::successors(self.next(index, 0), move |it| {
            self.next(index, it.round + 1)
        })
    }

    /// All that take part in an endpoint's turn, in order.
    pub fn members(&self, index: usize, turn: Turn) -> Cow<'_, [usize]> {
        if turn.partner != index {
            return vec![index.min(turn.partner), index.max(turn.partner)].into();
        }
        let group = (self.phase(turn.round)).and_then(|(phase, round)| phase.group(index, round));
        group.unwrap_or_else(|| vec![index].into())
    }

    /// Whether two members of a world of this round measure each other in it.
    pub fn measures(&self, pair: [usize; 2], round: u32) -> bool {
        (self.phase(round)).is_some_and(|(phase, round)| phase.measures(pair, round))
    }

    /// The phase that has a round, and the round's number there.
    fn phase(&self, mut round: u32) -> Option<(&dyn Phase, u32)> {
        for phase in &self.phases {
            match round.checked_sub(phase.rounds()) {
                Some(later) => round = later,
                None => return Some((&**phase, round)),
            }
        }
        None
    }

    /// The jobs of one round, each as its members.
    pub fn round(&self, round: u32) -> impl Iterator<Item = Vec<Endpoint>> {
        (0..self.places.len()).filter_map(move |index| {
            let turn = self.next(index, round).filter(|turn| turn.round == round)?;
            let members = self.members(index, turn);
            (members[0] == index).then(|| members.iter().map(|&it| self.endpoint(it)).collect())
        })
    }

    fn endpoint(&self, index: usize) -> Endpoint {
        let place = self.places[index];
        let ports = self.ports.get(place.node()).map_or(&[][..], Vec::as_slice);
        place.endpoint(&self.names[place.node()], ports)
    }
}

/// A node with no GPU or port has a place in their stages too, so that its cells say why they are empty.
fn places(nodes: &[Node], stage: &Stage) -> Vec<Place> {
    let mut places = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let [gpus, ports] =
            [node.gpus().len(), node.rdma_ports().len()].map(|it| 0..it.min(MAX_GPUS));
        let before = places.len();
        match (stage.on_nic, stage.on_gpu) {
            (true, _) => places.extend(ports.map(|port| Place::of_nic(index, port))),
            (_, true) => places.extend(gpus.map(|gpu| Place::new(index, Some(gpu)))),
            _ => {}
        }
        places.extend((places.len() == before).then(|| Place::new(index, None)));
    }
    places
}

fn group_by(count: usize, key: impl Fn(usize) -> usize) -> Vec<Vec<usize>> {
    let mut groups = vec![Vec::new(); (0..count).map(&key).max().map_or(0, |max| max + 1)];
    for index in 0..count {
        groups[key(index)].push(index);
    }
    groups
}
