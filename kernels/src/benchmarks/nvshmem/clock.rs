//! Turns the cycles that a kernel counted into time: see `clock.cu`.

use crate::contract::{Miss, Stats};

/// The length of a cycle, by the first two words of a kernel's record.
pub(super) fn cycle_us(record: &[u64]) -> f64 {
    record[0] as f64 / 1e3 / record[1] as f64
}

pub(super) fn summarise(samples: &[f64]) -> Result<Stats, Miss> {
    Stats::of(samples).ok_or_else(|| Miss::Error("the GPU's timers gave no usable time".into()))
}

pub(super) const LATENCY_HEADLINE: &str = "mean of each address's median";

/// The value and the statistics of samples that visit `slots` addresses in turn. Addresses differ
/// by design, so each counts alike. A sample in which a proxy thread lost its CPU does not count.
pub(super) fn latency(samples: &[f64], slots: usize) -> Result<(f64, Stats), Miss> {
    let stats = summarise(samples)?;
    // It takes three samples for a median to leave one out.
    if samples.len() < 3 * slots {
        return Ok((stats.p50, stats));
    }
    let median = |slot: usize| {
        let own = Vec::from_iter(samples[slot..].iter().step_by(slots).copied());
        Ok(summarise(&own)?.p50)
    };
    let medians: Result<f64, Miss> = (0..slots).map(median).sum();
    Ok((medians? / slots as f64, stats))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_address_counts_and_one_preempted_sample_does_not() {
        let by_address =
            |count| Vec::from_iter((0..count).map(|step| [1.0, 1.0, 1.0, 5.0][step % 4]));
        assert_eq!(latency(&by_address(32), 4).unwrap().0, 2.0);
        for count in [3, 8, 12, 13, 32] {
            let calm = latency(&by_address(count), 4).unwrap().0;
            for preempted in 0..count {
                let mut samples = by_address(count);
                samples[preempted] = 1e4;
                let (value, stats) = latency(&samples, 4).unwrap();
                assert_eq!((value, stats.max), (calm, 1e4), "{preempted} of {count}");
            }
        }
    }
}
