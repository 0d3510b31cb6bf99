//! A scan's rounds. Endpoints form blocks, the blocks play a round robin, and two that meet are
//! a world. It measures the pairs between them, and a block's first world those inside it too.

use std::borrow::Cow;

use super::{Phase, Turn, circle::Circles};

/// The most members of a world. Each costs every other two queue pairs, and slows its quiet.
pub const MAX_WORLD_SIZE: usize = 32;

pub struct Worlds {
    blocks: Vec<Vec<usize>>,
    /// For each endpoint: its block.
    numbers: Vec<usize>,
    meetings: Circles,
}

impl Worlds {
    /// The pairs inside each of `groups`, or all pairs if they are `mixed`. No block spans groups.
    pub fn new(endpoints: usize, groups: &[Vec<usize>], mixed: bool) -> Self {
        let (mut blocks, mut circles) = (Vec::new(), Vec::<Vec<usize>>::new());
        for group in groups {
            // Nearly equal, so that all worlds are comparable.
            let count = (group.len().div_ceil(MAX_WORLD_SIZE / 2).max(2)).min(group.len());
            circles.push((blocks.len()..blocks.len() + count).collect());
            let start = |block: usize| block * group.len() / count;
            blocks.extend((0..count).map(|it| group[start(it)..start(it + 1)].to_vec()));
        }
        let mut numbers = vec![0; endpoints];
        for (number, block) in blocks.iter().enumerate() {
            block.iter().for_each(|&member| numbers[member] = number);
        }
        if mixed {
            circles = vec![circles.concat()];
        }
        Self {
            meetings: Circles::new(blocks.len(), circles),
            blocks,
            numbers,
        }
    }
}

impl Phase for Worlds {
    fn rounds(&self) -> u32 {
        self.meetings.rounds()
    }

    fn jobs(&self) -> u64 {
        self.meetings.jobs()
    }

    fn next(&self, index: usize, first: u32) -> Option<Turn> {
        let turn = self.meetings.next(self.numbers[index], first)?;
        Some(Turn {
            partner: index,
            ..turn
        })
    }

    fn group(&self, index: usize, round: u32) -> Option<Cow<'_, [usize]>> {
        let own = self.numbers[index];
        let other = self.meetings.next(own, round)?.partner;
        let mut members = [own, other].map(|it| &self.blocks[it][..]).concat();
        members.sort_unstable();
        Some(members.into())
    }

    fn measures(&self, pair: [usize; 2], round: u32) -> bool {
        let [a, b] = pair.map(|it| self.numbers[it]);
        a != b || (self.meetings.next(a, 0)).is_some_and(|first| first.round == round)
    }
}
