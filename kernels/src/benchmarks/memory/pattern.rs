//! The bytes that are copied. `kernels.ptx` computes the same ones.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// A prime, so that a page which lands in another's place does not match.
const PERIOD: usize = 65_521;

/// Two patterns with different keys differ in every byte.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pattern {
    pub key: u8,
}

impl Pattern {
    /// One that recent copies cannot have left behind in memory that is reused.
    pub fn fresh() -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(0);
        Self {
            key: NEXT.fetch_add(1, Relaxed),
        }
    }

    /// What a destination holds beforehand.
    pub fn opposite(self) -> Self {
        Self { key: !self.key }
    }

    /// The bytes that repeat. Working in whole periods lets `memcpy` and `memcmp` do the work.
    pub fn period(self) -> Vec<u8> {
        let byte = |index: u32| (index.wrapping_mul(2_654_435_761) >> 24) as u8 ^ self.key;
        (0..PERIOD as u32).map(byte).collect()
    }

    pub fn first_difference(self, bytes: &[u8]) -> Option<usize> {
        let period = self.period();
        let mut chunks = bytes.chunks(PERIOD).enumerate();
        let (index, chunk) = chunks.find(|(_, chunk)| !period.starts_with(chunk))?;
        let within = chunk.iter().zip(&period).position(|(a, b)| a != b)?;
        Some(index * PERIOD + within)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_byte_is_found_wherever_it_is() {
        let pattern = Pattern::fresh();
        let good = &pattern.period().repeat(3)[..2 * PERIOD + 5];
        assert_eq!(pattern.first_difference(good), None);
        for offset in [0, PERIOD - 1, PERIOD, good.len() - 1] {
            let mut bytes = good.to_vec();
            bytes[offset] ^= 1;
            assert_eq!(pattern.first_difference(&bytes), Some(offset));
        }
    }

    #[test]
    fn a_page_in_anothers_place_does_not_match() {
        let pattern = Pattern::fresh();
        let mut bytes = pattern.period().repeat(3);
        bytes.copy_within(65_536..69_632, 0);
        assert!(pattern.first_difference(&bytes).is_some());
    }
}
