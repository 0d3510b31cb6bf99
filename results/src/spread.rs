//! The least, median and greatest of any number of values, in bounded memory.

use std::collections::BTreeMap;

const MAX_BINS: usize = 1024;

/// Exact up to `MAX_BINS` different values. Past that, neighbouring values share a bin, and the
/// median is the mean of its bin.
#[derive(Default)]
pub struct Spread {
    /// By a float's bits, less the `coarseness` lowest.
    bins: BTreeMap<i32, Bin>,
    coarseness: u32,
    range: Option<(f32, f32)>,
}

#[derive(Default)]
struct Bin {
    count: u64,
    sum: f64,
}

impl Spread {
    pub fn add(&mut self, value: f32) {
        let (min, max) = self.range.unwrap_or((value, value));
        self.range = Some((min.min(value), max.max(value)));
        let magnitude = value.abs().to_bits() as i32;
        let key = if value < 0.0 { -magnitude } else { magnitude };
        self.put(key >> self.coarseness, 1, value.into());
        while self.bins.len() > MAX_BINS {
            self.coarseness += 1;
            for (key, bin) in std::mem::take(&mut self.bins) {
                self.put(key >> 1, bin.count, bin.sum);
            }
        }
    }

    fn put(&mut self, key: i32, count: u64, sum: f64) {
        let bin = self.bins.entry(key).or_default();
        bin.count += count;
        bin.sum += sum;
    }

    pub fn count(&self) -> u64 {
        self.bins.values().map(|bin| bin.count).sum()
    }

    pub fn min(&self) -> Option<f32> {
        self.range.map(|range| range.0)
    }

    pub fn max(&self) -> Option<f32> {
        self.range.map(|range| range.1)
    }

    pub fn median(&self) -> Option<f32> {
        let last = self.count().checked_sub(1)?;
        Some(self.nth(last / 2)?.midpoint(self.nth(last.div_ceil(2))?))
    }

    fn nth(&self, rank: u64) -> Option<f32> {
        let mut seen = 0;
        let bin = self.bins.values().find(|bin| {
            seen += bin.count;
            seen > rank
        })?;
        Some((bin.sum / bin.count as f64) as f32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(values: &[f32]) -> Spread {
        let mut spread = Spread::default();
        values.iter().for_each(|&value| spread.add(value));
        spread
    }

    #[test]
    fn the_median_of_few_values_is_exact() {
        assert_eq!(spread(&[]).median(), None);
        assert_eq!(spread(&[9.45, -1.0, 100.0]).median(), Some(9.45));
        assert_eq!(spread(&[4.0, 1.0, 2.0, -9.0]).median(), Some(1.5));
    }

    #[test]
    fn many_values_take_bounded_memory_and_keep_their_median() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values: Vec<_> = (0..50_000).map(|_| 5.0 + 45.0 * random.f32()).collect();
        values.push(1e30);
        let spread = spread(&values);
        values.sort_by(f32::total_cmp);
        assert!(spread.bins.len() <= MAX_BINS);
        assert_eq!((spread.min(), spread.max()), (Some(values[0]), Some(1e30)));
        assert!((spread.median().unwrap() / values[25_000] - 1.0).abs() < 0.002);
    }
}
