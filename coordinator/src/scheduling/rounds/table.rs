//! Rounds that are written out, for patterns with few pairs for each endpoint.

use std::collections::{BTreeMap, HashSet};

use super::{Phase, Turn, circle};

pub struct Table {
    /// For each endpoint: its partner by round.
    partners: Vec<BTreeMap<u32, usize>>,
    /// For each endpoint: its first round with no job.
    first_free: Vec<u32>,
    pairs: HashSet<(usize, usize)>,
    rounds: u32,
}

impl Table {
    pub fn new(endpoints: usize) -> Self {
        Self {
            partners: vec![BTreeMap::new(); endpoints],
            first_free: vec![0; endpoints],
            pairs: HashSet::new(),
            rounds: 0,
        }
    }

    /// A few rounds in each group, which join its members up and mix near and far partners.
    pub fn sample(endpoints: usize, groups: &[Vec<usize>], rounds: usize) -> Self {
        let mut table = Self::new(endpoints);
        for members in groups {
            for round in 0..rounds {
                for (position, &member) in members.iter().enumerate() {
                    if let Some(other) = sample_partner(members.len(), position, round, rounds) {
                        table.insert(member, members[other], round as u32);
                    }
                }
            }
        }
        table
    }

    /// Puts a pair into the first round in which both its ends are free.
    pub fn add(&mut self, a: usize, b: usize) {
        if self.pairs.contains(&(a.min(b), a.max(b))) {
            return;
        }
        let mut round = self.first_free[a].max(self.first_free[b]);
        while self.partners[a].contains_key(&round) || self.partners[b].contains_key(&round) {
            round += 1;
        }
        self.insert(a, b, round);
    }

    fn insert(&mut self, a: usize, b: usize, round: u32) {
        if !self.pairs.insert((a.min(b), a.max(b))) {
            return;
        }
        for (end, partner) in [(a, b), (b, a)] {
            self.partners[end].insert(round, partner);
            while self.partners[end].contains_key(&self.first_free[end]) {
                self.first_free[end] += 1;
            }
        }
        self.rounds = self.rounds.max(round + 1);
    }
}

impl Phase for Table {
    fn rounds(&self) -> u32 {
        self.rounds
    }

    fn jobs(&self) -> u64 {
        self.pairs.len() as u64
    }

    fn next(&self, index: usize, first: u32) -> Option<Turn> {
        let (&round, &partner) = self.partners[index].range(first..).next()?;
        Some(Turn { round, partner })
    }
}

/// Two rounds form a ring of neighbours, who mostly share a switch. The third crosses the ring,
/// and the rest are spread over the round robin. A small group just plays its round robin.
fn sample_partner(size: usize, member: usize, round: usize, rounds: usize) -> Option<usize> {
    let all_rounds = circle::rounds(size);
    if all_rounds <= rounds {
        return (round < all_rounds).then(|| circle::partner(size, member, round))?;
    }
    let half = size / 2;
    match round {
        0 => Some(member ^ 1).filter(|&other| other < size),
        1 => {
            let shifted = ((member + size - 1) % size) ^ 1;
            (shifted < size).then(|| (shifted + 1) % size)
        }
        2 => (member < 2 * half).then(|| (member + half) % (2 * half)),
        _ => circle::partner(size, member, (round - 2) * all_rounds / rounds),
    }
}
