//! Making retests, which have two PEs, comparable with a scan's cells.

use std::collections::BTreeMap;

use fleetmark_results::{
    Trip,
    baseline::Baseline,
    matrix::{Matrix, Reading},
    stats,
};

use super::Retests;

/// A larger world adds a fixed time to an operation. Each turn's healthy trips show how much, and
/// that is added to all of its readings. A turn with no such trip is left as it is.
pub fn as_if_scanned(
    matrix: &Matrix,
    baseline: &Baseline,
    controls: &[Trip],
    retests: &mut Retests,
) {
    let scanned = |mut reading: Reading| {
        let own = &matrix.paths[usize::from(reading.path)];
        let usual = |it: &u8| matrix.paths[usize::from(*it)].world == matrix.usual_world;
        reading.path = own
            .in_larger_worlds(&matrix.paths)
            .into_iter()
            .find(usual)?;
        Some((reading, reading.cost()?.exp()))
    };
    let mut gaps = BTreeMap::<u32, Vec<f32>>::new();
    for it in retests.values().flatten() {
        if (it.under_load || controls.contains(&it.reading.trip()))
            && let Some((reading, time)) = scanned(it.reading)
            && let Some(norm) = baseline.norm(&reading)
        {
            gaps.entry(it.turn).or_default().push(norm.exp() - time);
        }
    }
    let median = |(turn, gaps)| Some((turn, stats::median(gaps)?.max(0.0)));
    let gaps = BTreeMap::from_iter(gaps.into_iter().filter_map(median));
    for it in retests.values_mut().flatten() {
        if let Some(((reading, time), gap)) = scanned(it.reading).zip(gaps.get(&it.turn)) {
            it.reading = reading;
            it.reading.set_cost((time + gap).ln());
        }
    }
}
