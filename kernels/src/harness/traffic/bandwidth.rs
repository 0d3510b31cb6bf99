//! Bandwidth: transfers, each timed to the receiver's acknowledgement.
//!
//! The sender announces a transfer's length, the receiver makes room, and the clock starts. The
//! receiver acknowledges the last byte, and only then checks the data.

use std::time::{Duration, Instant};

use super::{Channel, Samples, Settings, pattern};
use crate::contract::Stop;

/// The first transfer's length, which even a very slow link carries in a moment.
const FIRST_BYTES: usize = 16 << 10;
/// In a transfer of this many round trips, the wait for the acknowledgement is 5% of the time.
const ROUND_TRIPS: u32 = 20;
/// Taken even past the time limit, so that one stall cannot be the median.
const FEWEST: usize = 3;

pub(crate) fn measure(link: &mut impl Channel, settings: Settings) -> Result<Samples, Stop> {
    let (mut round, mut damage) = (0, None);
    // One buffer for all transfers, so that a NIC need register it only once.
    let mut whole = Vec::new();
    let samples = sample(settings, |bytes| {
        let (took, wrong_at) = send(link, round, bytes, &mut whole)?;
        round += 1;
        if let Some(offset) = wrong_at {
            damage.get_or_insert(format!("byte {offset} of transfer {round} arrived changed"));
        }
        Ok(took)
    })?;
    link.send(&None::<usize>)?;
    Ok(Samples { damage, ..samples })
}

/// Doubles the transfers, as a warm-up, until they have their size or take long enough; the
/// ones from then on are the samples.
fn sample(
    settings: Settings,
    mut transfer: impl FnMut(usize) -> Result<Duration, Stop>,
) -> Result<Samples, Stop> {
    let limit = settings.time_limit;
    let round_trip = transfer(1)?.min(transfer(1)?);
    let long_enough = (round_trip * ROUND_TRIPS).clamp(limit / 10, limit);
    let mut samples = Samples::default();
    let mut bytes = FIRST_BYTES.min(settings.size);
    let mut spent = Duration::ZERO;
    let enough = settings.iterations;
    while samples.values.len() < FEWEST.min(enough)
        || (samples.values.len() < enough && spent < limit)
    {
        let took = transfer(bytes)?;
        if bytes < settings.size && took < long_enough {
            bytes = settings.size.min(2 * bytes);
            // What seemed long enough at a smaller size was a stall.
            samples.values.clear();
            spent = Duration::ZERO;
        } else {
            samples.values.push(bytes as f64 / took.as_secs_f64() / 1e9);
            spent += took;
        }
    }
    if bytes < settings.size && round_trip * ROUND_TRIPS > limit {
        let warning = "the round trip is so long that this understates the link: \
                       raise time_limit_ms";
        samples.warnings.push(warning.into());
    }
    Ok(samples)
}

/// Gives the transfer's time, and where the receiver found it wrong.
fn send<C: Channel>(
    link: &mut C,
    round: usize,
    bytes: usize,
    whole: &mut Vec<u8>,
) -> Result<(Duration, Option<usize>), Stop> {
    let mut pieces = Vec::from_iter(pattern::pieces(round, bytes));
    if !C::IS_STREAM {
        pattern::write(round, bytes, whole);
        pieces = vec![whole];
    }
    link.send(&Some(bytes))?;
    link.receive::<()>()?;
    let started = Instant::now();
    pieces.iter().try_for_each(|piece| link.write(piece))?;
    link.read(&mut [0])?;
    let took = started.elapsed();
    Ok((took, link.receive()?))
}

pub(crate) fn absorb(link: &mut impl Channel, settings: Settings) -> Result<(), Stop> {
    let mut buffer = Vec::new();
    let mut round = 0;
    while let Some(bytes) = link.receive::<Option<usize>>()? {
        if bytes > settings.size {
            return Err(Stop::Error(format!(
                "the sender announced {bytes} bytes, more than the size of {}",
                settings.size
            )));
        }
        if bytes != buffer.len() {
            // Not zeros, whose pages would first be touched while the clock runs.
            buffer = vec![1; bytes];
        }
        link.send(&())?;
        link.read(&mut buffer)?;
        link.write(&[0])?;
        link.send(&pattern::first_difference(round, &buffer))?;
        round += 1;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTINGS: Settings = Settings {
        size: 16 << 20,
        iterations: 9,
        time_limit: Duration::from_millis(200),
    };

    /// Samples a modelled link, on which transfer number `stall` takes a second longer. Also
    /// gives the seconds that it all took.
    fn model(gigabytes_per_second: f64, round_trip: f64, stall: Option<usize>) -> (Samples, f64) {
        let (mut count, mut total) = (0, 0.0);
        let samples = sample(SETTINGS, |bytes| {
            count += 1;
            let stalled = if stall == Some(count) { 1.0 } else { 0.0 };
            let took = round_trip + bytes as f64 / gigabytes_per_second / 1e9 + stalled;
            total += took;
            Ok(Duration::from_secs_f64(took))
        });
        (samples.unwrap(), total)
    }

    fn assert_near(samples: &Samples, rate: f64) {
        let median = crate::contract::Stats::of(&samples.values).unwrap().p50;
        assert!((0.95 * rate..=rate).contains(&median), "{samples:?}");
    }

    #[test]
    fn links_from_a_megabit_to_a_hundred_gigabits_are_measured_truly_and_briefly() {
        for rate in [0.000_125, 0.001, 0.125, 12.5] {
            let (samples, seconds) = model(rate, 50e-6, None);
            assert_near(&samples, rate);
            assert!(seconds < 0.5 && samples.warnings.is_empty(), "{seconds}");
        }
    }

    #[test]
    fn one_stall_at_any_moment_does_not_move_the_result() {
        for stall in 1..25 {
            assert_near(&model(3.0, 50e-6, Some(stall)).0, 3.0);
        }
    }

    #[test]
    fn a_round_trip_too_long_for_the_time_limit_gives_a_warning() {
        let (samples, seconds) = model(0.01, 0.05, None);
        assert!(samples.warnings[0].contains("time_limit_ms") && seconds < 2.0);
    }
}
