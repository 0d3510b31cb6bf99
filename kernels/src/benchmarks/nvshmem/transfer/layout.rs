//! Where a transfer's bytes lie, and which threads move them.

const PAGE: usize = 4096;
const WARP: usize = 32;
/// What a thread of NVSHMEM's moves at a time.
const THREAD_BYTES: usize = 16;

/// The time of a small transfer depends on its address, so those take turns among several.
const MOST_SLOTS: usize = 64;
const SLOTS_BYTES: usize = 1 << 20;

/// Slots at the start of the heap. A transfer copies the start of one to the other PE's same slot,
/// and the rest of it, which is never empty, must not change.
#[derive(Clone, Copy, Debug)]
pub(super) struct Area {
    pub bytes: usize,
    pub stride: usize,
    pub slots: usize,
}

impl Area {
    pub fn for_size(bytes: usize) -> Self {
        let stride = (bytes + 1).next_multiple_of(PAGE);
        Self {
            bytes,
            stride,
            slots: (SLOTS_BYTES / stride).clamp(1, MOST_SLOTS),
        }
    }

    pub fn words(self) -> usize {
        self.slots * self.stride / size_of::<u64>()
    }

    /// Reads the tally of the `check_area` kernel.
    pub fn verify(self, [right, from_end]: [u64; 2]) -> Result<(), String> {
        let words = self.words() as u64;
        if (right, from_end) == (words, 0) {
            return Ok(());
        }
        let offset = words.saturating_sub(from_end) as usize * size_of::<u64>();
        Err(format!(
            "{} of the destination's {words} words are wrong, the first at byte {} of a copy of {}",
            words.abs_diff(right),
            offset % self.stride,
            self.bytes
        ))
    }
}

/// Blocks that each move `share` bytes. The last may have fewer, but has some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Split {
    pub blocks: usize,
    pub threads: usize,
    pub share: usize,
}

impl Split {
    /// For a NIC, which moves a whole message by itself. IBGDA needs a full warp to post it.
    pub fn one_message(bytes: usize) -> Self {
        Self {
            blocks: 1,
            threads: WARP,
            share: bytes,
        }
    }

    /// For mapped memory, where the threads do the copying, and it takes most of a GPU's to keep
    /// NVLink full.
    pub fn among_threads(bytes: usize, most_blocks: usize, most_threads: usize) -> Self {
        let warps = bytes.div_ceil(WARP * THREAD_BYTES);
        let threads = warps.min(most_threads / WARP) * WARP;
        let share = bytes
            .div_ceil(most_blocks)
            .next_multiple_of(threads * THREAD_BYTES);
        Self {
            blocks: bytes.div_ceil(share),
            threads,
            share,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes() -> impl Iterator<Item = usize> {
        (1..=30).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1])
    }

    #[test]
    fn every_slot_ends_in_a_guard_and_a_large_transfer_has_one_slot() {
        for bytes in sizes() {
            let area = Area::for_size(bytes);
            assert!(area.stride > bytes && area.stride.is_multiple_of(PAGE));
            assert!(area.words() * 8 <= SLOTS_BYTES.max(bytes + PAGE));
        }
        assert_eq!(Area::for_size(8).slots, 64);
        assert_eq!(Area::for_size(1 << 20).slots, 1);
    }

    #[test]
    fn the_shares_cover_the_transfer_and_fit_the_gpu() {
        for (most_blocks, most_threads) in [(1, 256), (14, 384), (132, 1024)] {
            for bytes in sizes() {
                let split = Split::among_threads(bytes, most_blocks, most_threads);
                assert!((1..=most_blocks).contains(&split.blocks), "{split:?}");
                assert!(split.threads <= most_threads && split.threads.is_multiple_of(WARP));
                assert!(split.share.is_multiple_of(THREAD_BYTES));
                assert!((split.blocks - 1) * split.share < bytes);
                assert!(split.blocks * split.share >= bytes);
            }
        }
    }

    #[test]
    fn a_small_transfer_takes_one_warp_and_a_large_one_the_gpu() {
        let shape = |bytes| {
            let split = Split::among_threads(bytes, 132, 1024);
            (split.blocks, split.threads)
        };
        assert_eq!((shape(8), shape(16 << 20)), ((1, 32), (128, 1024)));
    }

    #[test]
    fn only_a_tally_of_every_word_passes() {
        let area = Area::for_size(100);
        let words = area.words() as u64;
        assert_eq!(area.verify([words, 0]), Ok(()));
        assert!(area.verify([0, 0]).is_err(), "a check that never ran");
        let fault = area.verify([words - 3, words - 512 - 12]).unwrap_err();
        assert!(fault.starts_with("3 of") && fault.contains("byte 96 of a copy of 100"));
    }
}
