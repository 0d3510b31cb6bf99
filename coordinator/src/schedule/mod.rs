//! Who meets whom in which round. Pairs are computed on demand, so a schedule takes memory for
//! its endpoints and not for its pairs.

mod circle;
pub mod rails;
mod table;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use fleetmark_proto::v1::{Endpoint, Layout, Node, Pair, Pattern, Scope, Stage};

use self::{circle::Circles, table::Table};

/// The rounds that `quick` spends between nodes, and inside each node.
const QUICK_ROUNDS: (usize, usize) = (5, 2);

/// The most GPUs that one agent can have.
pub const MAX_GPUS: usize = 255;

/// An endpoint by numbers: a node's index in the layout, and one of its GPUs or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(u32);

impl Place {
    pub fn new(node: usize, gpu: Option<usize>) -> Self {
        Self((node as u32) << 8 | gpu.map_or(0, |gpu| gpu as u32 + 1))
    }

    pub fn from_code(code: u32) -> Self {
        Self(code)
    }

    /// The number by which the store knows it.
    pub fn code(self) -> u32 {
        self.0
    }

    pub fn node(self) -> usize {
        (self.0 >> 8) as usize
    }

    pub fn gpu(self) -> Option<usize> {
        (self.0 as usize & 0xff).checked_sub(1)
    }

    pub fn endpoint(self, node: &str) -> Endpoint {
        Endpoint {
            node: node.to_owned(),
            gpu: self.gpu().map(|gpu| gpu as u32),
        }
    }
}

/// An endpoint's job in one round. Its partner is itself if the job is local.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    pub round: u32,
    /// An index into [`Schedule::places`].
    pub partner: usize,
}

/// Consecutive rounds that follow one rule.
enum Phase {
    Circles(Circles),
    Table(Table),
}

impl Phase {
    fn rounds(&self) -> u32 {
        match self {
            Self::Circles(circles) => circles.rounds(),
            Self::Table(table) => table.rounds(),
        }
    }

    fn jobs(&self) -> u64 {
        match self {
            Self::Circles(circles) => circles.jobs(),
            Self::Table(table) => table.jobs(),
        }
    }

    fn next(&self, index: usize, round: u32) -> Option<Turn> {
        match self {
            Self::Circles(circles) => circles.next(index, round),
            Self::Table(table) => table.next(index, round),
        }
    }
}

/// The rounds of one stage. No endpoint has two jobs in a round, and no pair meets twice.
pub struct Schedule {
    names: Vec<String>,
    places: Vec<Place>,
    phases: Vec<Phase>,
}

impl Schedule {
    pub fn new(layout: &Layout, stage: &Stage) -> Self {
        let mut schedule = Self {
            names: layout.nodes.iter().map(|node| node.name.clone()).collect(),
            places: places(&layout.nodes, stage.on_gpu),
            phases: Vec::new(),
        };
        let plan = layout.plan.as_ref();
        let (pattern, listed) = match (&stage.retest, plan) {
            (Some(retest), _) => (Pattern::Listed, &retest.pairs[..]),
            (None, Some(plan)) => (plan.pattern(), &plan.pairs[..]),
            (None, None) => (Pattern::All, &[][..]),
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
            schedule.phases.push(Phase::Table(alone));
        }
        schedule
    }

    fn pair_up(
        &self,
        nodes: &[Node],
        pattern: Pattern,
        listed: &[Pair],
        across_nodes: bool,
    ) -> Vec<Phase> {
        let count = self.places.len();
        let rail = rails::of_places(nodes, &self.places);
        let by_rail = group_by(
            count,
            |index| if across_nodes { rail[index] } else { index },
        );
        let by_node = group_by(count, |index| self.places[index].node());
        let circles = |groups| Phase::Circles(Circles::new(count, groups));
        match pattern {
            Pattern::Full if across_nodes => vec![circles(vec![(0..count).collect()])],
            Pattern::All | Pattern::Full => vec![circles(by_rail), circles(by_node)],
            Pattern::Quick => vec![
                Phase::Table(Table::sample(count, &by_rail, QUICK_ROUNDS.0)),
                Phase::Table(Table::sample(count, &by_node, QUICK_ROUNDS.1)),
            ],
            Pattern::Listed => {
                let in_one_node = |pair: &Pair| {
                    pair.a.as_ref().map(|a| &a.node) == pair.b.as_ref().map(|b| &b.node)
                };
                let listed = listed
                    .iter()
                    .filter(|pair| across_nodes || in_one_node(pair));
                vec![Phase::Table(self.listed(listed, &by_node, &rail))]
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
            let named = end.gpu.and_then(|gpu| all.get(gpu as usize..=gpu as usize));
            Some(named.unwrap_or(all))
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
        self.phases.iter().map(Phase::rounds).sum()
    }

    pub fn jobs(&self) -> u64 {
        self.phases.iter().map(Phase::jobs).sum()
    }

    /// The number of cells for each spec: two for a pairing, one for any other job.
    pub fn cells_per_spec(&self) -> u64 {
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

    /// The jobs of one round.
    pub fn round(&self, round: u32) -> impl Iterator<Item = (Endpoint, Option<Endpoint>)> {
        let endpoint = |index: usize| {
            let place = self.places[index];
            place.endpoint(&self.names[place.node()])
        };
        (0..self.places.len()).filter_map(move |index| {
            let turn = self.next(index, round)?;
            (turn.round == round && index <= turn.partner).then(|| {
                let partner = (turn.partner != index).then(|| endpoint(turn.partner));
                (endpoint(index), partner)
            })
        })
    }
}

/// A node with no GPU has a place in a GPU stage too, so that its cells say why they are empty.
fn places(nodes: &[Node], on_gpu: bool) -> Vec<Place> {
    let mut places = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        match node.gpus().len().min(MAX_GPUS) {
            count if on_gpu && count > 0 => {
                places.extend((0..count).map(|gpu| Place::new(index, Some(gpu))));
            }
            _ => places.push(Place::new(index, None)),
        }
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
