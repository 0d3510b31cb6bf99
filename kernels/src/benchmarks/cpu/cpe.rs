//! Cycles per element.

use std::{hint::black_box, time::Duration};

use super::counter::Reading;
use crate::contract::Stats;

/// The usual time for [`measure_cpe`].
pub const MEASURING_TIME: Duration = Duration::from_secs(1);
/// A batch lasts at least 5% of the measuring time.
const BATCHES: u32 = 20;

/// What [`measure_cpe`] found.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Cpe {
    /// Cycles of the counter for each element, with one sample for each batch.
    pub stats: Stats,
    /// The calls in a batch.
    pub batch: u64,
}

/// Measures `work`, which handles `elements` elements in each call.
///
/// A batch of calls doubles until it lasts 5% of `measuring_time`, and such batches are then timed
/// for that long. With a time of zero, or no elements, `work` runs once and there is no value.
///
/// What `work` returns is kept from the optimiser. Pass its input through [`black_box`] too.
pub fn measure_cpe<T>(
    elements: u64,
    measuring_time: Duration,
    work: impl FnMut() -> T,
) -> Option<Cpe> {
    measure_by(Reading::now, elements, measuring_time, work)
}

fn measure_by<T>(
    read: impl Fn() -> Reading,
    elements: u64,
    measuring_time: Duration,
    mut work: impl FnMut() -> T,
) -> Option<Cpe> {
    let mut run = |calls: u64| {
        let start = read();
        for _ in 0..calls {
            black_box(work());
        }
        read().since(start)
    };
    // The first call pays for page faults, and would make the batch too small.
    run(1);
    if measuring_time.is_zero() || elements == 0 {
        return None;
    }
    let mut batch = 1_u64;
    while run(batch).1 < measuring_time / BATCHES {
        batch = batch.checked_mul(2)?;
    }
    let (mut samples, mut spent) = (Vec::new(), Duration::ZERO);
    while spent < measuring_time {
        let (cycles, time) = run(batch);
        samples.push(cycles / (batch as f64 * elements as f64));
        spent += time;
    }
    Stats::of(&samples).map(|stats| Cpe { stats, batch })
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, time::Instant};

    use super::*;

    /// Measures work on 1,000 elements that takes 1 ms of a 3 GHz counter, and counts its calls.
    fn measure(measuring_time: Duration) -> (Option<Cpe>, u64) {
        let (calls, epoch) = (Cell::new(0), Instant::now());
        let read = || Reading {
            cycles: calls.get() * 3_000_000,
            time: epoch + Duration::from_millis(calls.get()),
        };
        let cpe = measure_by(read, 1000, measuring_time, || calls.set(calls.get() + 1));
        (cpe, calls.get())
    }

    #[test]
    fn the_batch_doubles_until_it_lasts_a_twentieth_of_the_time() {
        let cpe = measure(MEASURING_TIME).0.unwrap();
        assert_eq!(
            (cpe.batch, cpe.stats.count, cpe.stats.p50),
            (64, 16, 3000.0)
        );
        assert_eq!(measure(Duration::from_millis(640)).0.unwrap().batch, 32);
    }

    #[test]
    fn work_that_outlasts_the_time_gives_one_sample() {
        let cpe = measure(Duration::from_micros(1)).0.unwrap();
        assert_eq!((cpe.batch, cpe.stats.count), (1, 1));
    }

    #[test]
    fn a_time_of_zero_runs_once_and_gives_no_value() {
        assert!(matches!(measure(Duration::ZERO), (None, 1)));
    }
}
