//! What each member sends, and what it must then receive.
//!
//! Every value is a whole number below 2^24, as is any sum of them, so a float holds it exactly in
//! whatever order NCCL adds.

use std::ops::Range;

use super::{
    binding::{Collective, ELEMENT_BYTES},
    shape::Shape,
};

/// A prime, so that a block which lands a power of two away from its place is seen.
const PERIOD: usize = 509;
/// About 4 MiB.
const CHUNK_ELEMENTS: usize = PERIOD * 2048;

/// Part of a buffer. Its element i is `base + step * ((phase + i) % PERIOD)`.
#[derive(Clone, Copy)]
pub(super) struct Ramp {
    start: usize,
    count: usize,
    base: usize,
    step: usize,
    phase: usize,
}

impl Ramp {
    /// The bytes that each of its chunks starts with.
    pub fn bytes(self) -> Vec<u8> {
        let value =
            |i| ((self.base + self.step * ((self.phase + i) % PERIOD)) as f32).to_ne_bytes();
        let period = Vec::from_iter((0..PERIOD).flat_map(value));
        period.repeat(self.count.min(CHUNK_ELEMENTS).div_ceil(PERIOD))
    }

    /// Where in the buffer they are, in bytes.
    pub fn chunks(self) -> impl Iterator<Item = Range<usize>> {
        let end = self.start + self.count;
        let starts = (self.start..end).step_by(CHUNK_ELEMENTS);
        starts.map(move |at| at * ELEMENT_BYTES..end.min(at + CHUNK_ELEMENTS) * ELEMENT_BYTES)
    }
}

pub(super) fn sent(shape: Shape, rank: usize) -> Ramp {
    let base = match shape.collective {
        Collective::AllReduce | Collective::ReduceScatter => 1 + rank % PERIOD,
        // What is only copied can name its sender outright.
        _ => (1 + rank) * PERIOD,
    };
    Ramp {
        start: 0,
        count: shape.collective.parts(shape.ranks).0 * shape.count,
        base,
        step: 1,
        phase: 0,
    }
}

pub(super) fn received(shape: Shape, rank: usize) -> Vec<Ramp> {
    let Shape { ranks, count, .. } = shape;
    let (parts_sent, parts_received) = shape.collective.parts(ranks);
    let from = |sender| Ramp {
        start: sender * count,
        count,
        phase: if parts_sent > 1 { rank * count } else { 0 },
        ..sent(shape, sender)
    };
    match shape.collective {
        Collective::AllReduce | Collective::ReduceScatter => vec![Ramp {
            base: (0..ranks).map(|sender| from(sender).base).sum(),
            step: ranks,
            ..from(0)
        }],
        _ => (0..parts_received).map(from).collect(),
    }
}

/// How many elements differ.
pub(super) fn differences(found: &[u8], expected: &[u8]) -> u64 {
    if expected.starts_with(found) {
        return 0;
    }
    let pairs = (found.chunks(ELEMENT_BYTES)).zip(expected.chunks(ELEMENT_BYTES));
    pairs.filter(|(found, expected)| found != expected).count() as u64
}

#[cfg(test)]
mod tests {
    use super::{Collective::*, *};

    fn floats(ramps: &[Ramp]) -> Vec<f32> {
        let mut buffer = Vec::new();
        for ramp in ramps {
            let bytes = ramp.bytes();
            for chunk in ramp.chunks() {
                assert_eq!(chunk.start, buffer.len());
                buffer.extend(&bytes[..chunk.len()]);
            }
        }
        Vec::from_iter(buffer.as_chunks().0.iter().copied().map(f32::from_ne_bytes))
    }

    #[test]
    fn what_is_expected_is_what_each_collective_makes_of_what_is_sent() {
        for collective in [AllReduce, AllGather, ReduceScatter, Broadcast, AllToAll] {
            let shape = Shape::new(collective, 30_000, 3).unwrap();
            let all = [0, 1, 2].map(|rank| floats(&[sent(shape, rank)]));
            let sum = |i| all.iter().map(|it: &Vec<f32>| it[i]).sum::<f32>();
            for rank in 0..3 {
                let own = rank * shape.count..(rank + 1) * shape.count;
                let made = match collective {
                    AllReduce => (0..shape.count).map(sum).collect(),
                    ReduceScatter => own.map(sum).collect(),
                    AllGather => all.concat(),
                    Broadcast => all[0].clone(),
                    _ => all.each_ref().map(|it| &it[own.clone()]).concat(),
                };
                assert_eq!(floats(&received(shape, rank)), made, "{collective:?}");
            }
        }
    }

    #[test]
    fn the_largest_group_stays_within_what_a_float_holds_exactly() {
        for collective in [AllReduce, AllGather] {
            let shape = Shape::new(collective, 1 << 30, 16_384).unwrap();
            let last = floats(&[Ramp {
                start: 0,
                count: PERIOD,
                ..received(shape, 0).pop().unwrap()
            }]);
            assert!(last.iter().all(|&it| it > 0.0 && it < (1 << 24) as f32));
        }
    }

    #[test]
    fn a_ramp_carries_on_from_one_chunk_to_the_next() {
        let shape = Shape::new(AllReduce, 4 * (CHUNK_ELEMENTS + 2), 2).unwrap();
        let values = floats(&[sent(shape, 0)]);
        assert_eq!(values[CHUNK_ELEMENTS - 1..], [509.0, 1.0, 2.0]);
    }

    #[test]
    fn wrong_elements_are_counted() {
        assert_eq!(differences(b"aaaabbbb", b"aaaabbbbcccc"), 0);
        assert_eq!(differences(b"aaxxbbbbcccx", b"aaaabbbbcccc"), 2);
    }
}
