//! Statistics that a few wild values do not move.

/// The value that `share` of the others lie below. None if there are none.
pub fn quantile(values: impl IntoIterator<Item = f32>, share: f32) -> Option<f32> {
    let mut values: Vec<f32> = values.into_iter().collect();
    let index = (values.len().checked_sub(1)? as f32 * share) as usize;
    Some(*values.select_nth_unstable_by(index, f32::total_cmp).1)
}

/// Of two middle values it is the lower, so it is high only if most values are.
pub fn median(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    quantile(values, 0.5)
}

/// The standard deviation of a normal distribution, from distances to its centre.
pub fn deviation(distances: impl IntoIterator<Item = f32>) -> Option<f32> {
    Some(1.483 * median(distances.into_iter().map(f32::abs))?)
}

/// The standard error of the median of `count` values.
pub fn error_of_median(deviation: f32, count: usize) -> f32 {
    1.25 * deviation / (count as f32).sqrt()
}

/// The centre of the lowest cluster that holds an eighth of the values. Unlike the median, it is a
/// healthy value even if most pairs have a slow end.
pub fn lowest_mode(mut values: Vec<f32>, reach: f32) -> f32 {
    values.sort_unstable_by(f32::total_cmp);
    let mut centre = values[values.len() / 8];
    for _ in 0..32 {
        let low = values.partition_point(|&value| value < centre - reach);
        let high = values.partition_point(|&value| value <= centre + reach);
        centre = (values[(low + high - 1) / 2] + values[(low + high) / 2]) / 2.0;
    }
    centre
}
