//! Round robins by the circle method: all pairs of N in N − 1 rounds, or N if N is odd.

use super::{Phase, Turn};

/// The number of rounds in which `size` members all meet.
pub fn rounds(size: usize) -> usize {
    match size {
        0 | 1 => 0,
        _ => size - 1 + size % 2,
    }
}

/// Whom `member` meets in `round`. With an odd size, one member sits each round out.
pub fn partner(size: usize, member: usize, round: usize) -> Option<usize> {
    let circle = rounds(size);
    let centre = circle;
    let other = if member == centre {
        round
    } else if member == round {
        centre
    } else {
        (2 * round + circle - member) % circle
    };
    (other < size).then_some(other)
}

/// A round robin in each of several disjoint groups, side by side.
pub struct Circles {
    groups: Vec<Vec<usize>>,
    /// For each endpoint: its group, and its position there.
    positions: Vec<(usize, usize)>,
    rounds: u32,
}

impl Circles {
    pub fn new(endpoints: usize, groups: Vec<Vec<usize>>) -> Self {
        let mut positions = vec![(0, 0); endpoints];
        for (group, members) in groups.iter().enumerate() {
            for (position, &member) in members.iter().enumerate() {
                positions[member] = (group, position);
            }
        }
        let rounds = groups.iter().map(|group| rounds(group.len())).max();
        Self {
            groups,
            positions,
            rounds: rounds.unwrap_or(0) as u32,
        }
    }
}

impl Phase for Circles {
    fn rounds(&self) -> u32 {
        self.rounds
    }

    fn jobs(&self) -> u64 {
        let pairs = |size: u64| size * size.saturating_sub(1) / 2;
        self.groups
            .iter()
            .map(|group| pairs(group.len() as u64))
            .sum()
    }

    fn next(&self, index: usize, first: u32) -> Option<Turn> {
        let (group, position) = self.positions[index];
        let members = &self.groups[group];
        (first as usize..rounds(members.len())).find_map(|round| {
            Some(Turn {
                round: round as u32,
                partner: members[partner(members.len(), position, round)?],
            })
        })
    }
}
