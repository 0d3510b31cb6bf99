//! Readings between endpoints, from which causes are taken away one by one, the greatest first.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use crate::{
    diagnosis::{
        sheet::{self, Reading},
        stats,
        suspect::Ways,
        yardstick::Yardstick,
    },
    schedule::Place,
};

pub struct Edge {
    pub reading: Reading,
    /// What no cause accounts for yet.
    pub excess: f32,
    /// What switches account for.
    pub explained: f32,
}

impl Edge {
    pub fn partner(&self, end: Place) -> Place {
        match self.reading.from == end {
            true => self.reading.to,
            false => self.reading.from,
        }
    }
}

/// Edges that have an excess in common.
pub struct Effect {
    pub ways: Ways,
    pub excess: f32,
    pub edges: Vec<usize>,
}

pub struct Graph {
    pub edges: Vec<Edge>,
    pub by_end: BTreeMap<Place, Vec<usize>>,
}

impl Graph {
    pub fn new(yardstick: &Yardstick, is_wanted: impl Fn(&Reading) -> bool) -> Self {
        let (mut edges, mut by_end) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for &reading in yardstick.likeness.sample.iter().filter(|it| is_wanted(it)) {
            if let Some(excess) = yardstick.excess(&reading) {
                for end in [reading.from, reading.to] {
                    by_end.entry(end).or_default().push(edges.len());
                }
                edges.push(Edge {
                    reading,
                    excess,
                    explained: 0.0,
                });
            }
        }
        Self { edges, by_end }
    }

    pub fn excesses(&self, edges: &[usize]) -> impl Iterator<Item = f32> {
        edges.iter().map(|&edge| self.edges[edge].excess)
    }

    pub fn pairs(&self, edges: &[usize]) -> usize {
        let pair = |&edge: &usize| sheet::pair(self.edges[edge].reading.trip());
        edges.iter().map(pair).collect::<BTreeSet<_>>().len()
    }

    /// What most of the edges have in common, in both directions or else in the worse one.
    pub fn effect(&self, edges: &[usize], is_out: impl Fn(&Reading) -> bool) -> Option<Effect> {
        let (outward, inward): (Vec<usize>, Vec<usize>) =
            (edges.iter()).partition(|&&edge| is_out(&self.edges[edge].reading));
        let typical = |edges: &[usize]| stats::median(self.excesses(edges));
        let (ways, edges) = match (typical(&outward), typical(&inward)) {
            (Some(out), Some(back)) if back < out / 4.0 && outward.len() > 1 => {
                (Ways::Out, outward)
            }
            (Some(out), Some(back)) if out < back / 4.0 && inward.len() > 1 => (Ways::In, inward),
            _ => (Ways::Both, edges.to_vec()),
        };
        Some(Effect {
            excess: typical(&edges)?,
            ways,
            edges,
        })
    }

    /// How much better the edges are explained with these effects. Healthy ones count against it.
    fn gain(&self, effects: &[Effect]) -> i64 {
        let gain = |effect: &Effect| {
            let size = effect.excess;
            let each = |excess: f32| size * (2.0 * excess.clamp(0.0, size) - size);
            self.excesses(&effect.edges).map(each).sum::<f32>()
        };
        (1e6 * effects.iter().map(gain).sum::<f32>()) as i64
    }

    /// Takes the candidate that explains most, and so on while any explains something. So the
    /// partners of a slow part are not blamed for it. `assess` gives a candidate's positive effects.
    pub fn explain<C: Copy + Ord>(
        &mut self,
        candidates: Vec<C>,
        assess: impl Fn(&Self, C) -> Vec<Effect>,
    ) -> Vec<(C, Vec<Effect>)> {
        let mut queue: BinaryHeap<(i64, C)> = candidates.iter().map(|&c| (i64::MAX, c)).collect();
        let mut causes = Vec::new();
        while let Some((_, candidate)) = queue.pop() {
            let effects = assess(self, candidate);
            let gain = self.gain(&effects);
            if effects.is_empty() {
                continue;
            }
            if queue.peek().is_some_and(|&(next, _)| next > gain) {
                queue.push((gain, candidate));
                continue;
            }
            for effect in &effects {
                for &edge in &effect.edges {
                    self.edges[edge].excess -= effect.excess;
                }
            }
            causes.push((candidate, effects));
        }
        causes
    }
}
