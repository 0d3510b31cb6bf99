//! What the host's CPU does by itself: allocating, freeing and copying.

use std::hint::black_box;

use super::{
    Host,
    pattern::Pattern,
    store::Store,
    timings::{Pace, Timings, stopwatch},
    transfer::Area,
};
use crate::contract::Miss;

/// How many operations make one sample, since a small one is quicker than reading the clock.
fn batch(bytes: usize) -> usize {
    ((64 << 10) / bytes).clamp(1, 64)
}

pub(super) fn alloc(
    mut pace: Pace,
    store: &mut Store,
    host: Host,
    bytes: usize,
) -> Result<Timings, Miss> {
    let count = batch(bytes);
    let source = store.source(host, bytes, count)?;
    let samples = pace.sample(|| {
        let mut held = Vec::with_capacity(count);
        let one = |_| source.allocate(bytes).map(|new| held.push(black_box(new)));
        Ok(stopwatch(|| (0..count).try_for_each(one))? / count as u32)
    })?;
    Ok(Timings::on_host(bytes, samples))
}

pub(super) fn free(
    mut pace: Pace,
    store: &mut Store,
    host: Host,
    bytes: usize,
) -> Result<Timings, Miss> {
    let count = batch(bytes);
    let source = store.source(host, bytes, count)?;
    let period = Pattern::fresh().period();
    let samples = pace.sample(|| {
        let held: Result<Vec<_>, _> = (0..count).map(|_| source.allocate(bytes)).collect();
        let mut held = held?;
        held.iter_mut()
            .for_each(|buffer| buffer.fill(&period, bytes));
        let time = stopwatch(|| {
            black_box(&mut held).clear();
            Ok(())
        })?;
        Ok(time / count as u32)
    })?;
    Ok(Timings::on_host(bytes, samples))
}

pub(super) fn h2h(
    mut pace: Pace,
    store: &mut Store,
    host: Host,
    bytes: usize,
) -> Result<Timings, Miss> {
    store.lend(host, bytes, |[from, to]| {
        let (pattern, count) = (Pattern::fresh(), batch(bytes) as u32);
        from.fill(&pattern.period(), bytes);
        to.fill(&pattern.opposite().period(), bytes);
        let samples = pace.sample(|| {
            let time = stopwatch(|| {
                (0..count).for_each(|_| black_box(&mut *to).copy_from(from.bytes()));
                Ok(())
            })?;
            Ok(time / count)
        })?;
        Area::Host(to).verify(pattern)?;
        Ok(Timings::on_host(bytes, samples))
    })
}
