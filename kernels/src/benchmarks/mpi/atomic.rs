//! `mpi.atomic`: `MPI_Fetch_and_op` and `MPI_Win_flush` on the partner's counter.

use std::time::Instant;

use super::{binding::Counters, pair::Pair};
use crate::{
    contract::Stop,
    harness::{
        Channel,
        traffic::{Samples, Settings},
    },
};

/// Carries out of the low half at once, which shows an add that is only 32 bits wide.
const FIRST: u64 = 0x5eed_0000_ffff_fff0;

pub fn measure(pair: &mut Pair, settings: Settings) -> Result<Samples, Stop> {
    let counters = open(pair)?;
    let (mut expected, mut damage) = (FIRST, None);
    let round_trip = || {
        pair.go_on()?;
        let started = Instant::now();
        let fetched = counters.fetch_and_add()?;
        let took = started.elapsed();
        if fetched != expected {
            damage.get_or_insert_with(|| format!("an add fetched {fetched:#x}, not {expected:#x}"));
        }
        expected += 1;
        Ok(took.as_secs_f64() * 1e6)
    };
    let sampled = counters.with_partners(|| Samples::of_round_trips(settings, round_trip));
    let mut samples = sampled.flatten().map_err(|why| pair.give_up(why))?;
    pair.send(&())?;
    let last: u64 = pair.receive()?;
    counters.free()?;
    let wrong_end = || format!("the counter ended at {last:#x}, not {expected:#x}");
    samples.damage = damage.or((last != expected).then(wrong_end));
    Ok(samples)
}

pub fn expose(pair: &mut Pair, _: Settings) -> Result<(), Stop> {
    let counters = open(pair)?;
    // Waiting inside MPI serves the adds, where the network cannot do them by itself.
    pair.receive::<()>()?;
    let last = counters.own().map_err(|why| pair.give_up(why))?;
    pair.send(&last)?;
    counters.free()
}

/// Returns once both counters are set, or fails at both ends.
fn open<'a>(pair: &mut Pair<'a>) -> Result<Counters<'a>, Stop> {
    let counters = pair.comm.counters();
    let counters = counters.and_then(|counters| counters.set_own(FIRST).map(|()| counters));
    let theirs = pair.swap(&counters.as_ref().err().cloned())?;
    theirs.map_or(counters, Err).map_err(|why| {
        Stop::Skipped(format!(
            "MPI has no one-sided operations between these ranks ({why}); with Open MPI, try \
             `mpirun --mca osc ucx`. Over TCP, try `--mca osc rdma` with Open MPI 5, or \
             `--mca osc pt2pt` before that"
        ))
    })
}
