//! How large a call is, and what bandwidth its time means. Both follow nccl-tests.

use super::binding::{Collective, ELEMENT_BYTES};

/// A member's part is a multiple of this.
const PART_BYTES: usize = 16;

/// One call among so many ranks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub collective: Collective,
    pub ranks: usize,
    /// NCCL's `count`: the elements of one part.
    pub count: usize,
}

impl Shape {
    /// Rounds `size` down, or says why nothing would be left.
    pub fn new(collective: Collective, size: usize, ranks: usize) -> Result<Self, String> {
        let (parts, unit) = match collective.parts(ranks) {
            (1, 1) => (1, ELEMENT_BYTES),
            _ => (ranks, PART_BYTES),
        };
        match size / parts / unit {
            0 => Err(format!(
                "{size} bytes are too few to share among {ranks} members: raise size to {} or more",
                parts * unit
            )),
            units => Ok(Self {
                collective,
                ranks,
                count: units * unit / ELEMENT_BYTES,
            }),
        }
    }

    /// Of the larger buffer.
    pub fn bytes(self) -> usize {
        let (sent, received) = self.collective.parts(self.ranks);
        sent.max(received) * self.count * ELEMENT_BYTES
    }

    /// The algorithm bandwidth and the bus bandwidth, in GB/s.
    pub fn bandwidths(self, time_us: f64) -> (f64, f64) {
        let to_others = 1.0 - 1.0 / self.ranks as f64;
        let factor = match self.collective {
            Collective::AllReduce => 2.0 * to_others,
            Collective::Broadcast => 1.0,
            _ => to_others,
        };
        let algorithm = self.bytes() as f64 / time_us / 1e3;
        (algorithm, algorithm * factor)
    }
}

#[cfg(test)]
mod tests {
    use super::{Collective::*, *};

    #[test]
    fn bus_bandwidth_has_each_collectives_factor() {
        for (collective, bus) in [
            (AllReduce, 175.0),
            (AllGather, 87.5),
            (ReduceScatter, 87.5),
            (Broadcast, 100.0),
            (AllToAll, 87.5),
        ] {
            let shape = Shape::new(collective, 128_000_000, 8).unwrap();
            assert_eq!(shape.bandwidths(1280.0), (100.0, bus), "{collective:?}");
        }
    }

    #[test]
    fn sizes_round_down_to_whole_floats_or_to_parts_of_16_bytes() {
        let rounded = |it, size| Shape::new(it, size, 3).map(|it| (it.count, it.bytes()));
        for whole in [AllReduce, Broadcast] {
            assert_eq!(rounded(whole, 1023), Ok((255, 1020)));
        }
        for shared in [AllGather, ReduceScatter, AllToAll] {
            assert_eq!(rounded(shared, 1 << 20), Ok((87_380, 1_048_560)));
            assert_eq!(rounded(shared, 48), Ok((4, 48)));
            assert!(rounded(shared, 47).unwrap_err().contains("to 48 or more"));
        }
    }
}
