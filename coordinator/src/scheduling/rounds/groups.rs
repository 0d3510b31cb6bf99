//! One round of disjoint groups.

use std::borrow::Cow;

use super::{Phase, Turn};

pub struct Groups {
    groups: Vec<Vec<usize>>,
    /// For each endpoint: its group, if it has one.
    numbers: Vec<Option<usize>>,
}

impl Groups {
    pub fn new(endpoints: usize, groups: Vec<Vec<usize>>) -> Self {
        let mut numbers = vec![None; endpoints];
        for (number, members) in groups.iter().enumerate() {
            for &member in members {
                numbers[member] = Some(number);
            }
        }
        Self { groups, numbers }
    }
}

impl Phase for Groups {
    fn rounds(&self) -> u32 {
        (!self.groups.is_empty()).into()
    }

    fn jobs(&self) -> u64 {
        self.groups.len() as u64
    }

    fn next(&self, index: usize, first: u32) -> Option<Turn> {
        (first == 0 && self.numbers[index].is_some()).then_some(Turn {
            round: 0,
            partner: index,
        })
    }

    fn group(&self, index: usize, _round: u32) -> Option<Cow<'_, [usize]>> {
        Some(Cow::from(&self.groups[self.numbers[index]?]))
    }
}
