//! Statistics that a few wild values do not move.

/// The chance of a false alarm that each kind of test may have, over a whole comparison.
pub const ALARM: f64 = 0.002;
/// How many standard deviations a crowd of values reaches from its middle.
const CROWD: f32 = 3.5;
const SAMPLED_PAIRS: usize = 8192;

/// The value that `share` of the others lie below. None if there are none.
pub fn quantile(values: impl IntoIterator<Item = f32>, share: f32) -> Option<f32> {
    let mut values: Vec<f32> = values.into_iter().collect();
    let index = (values.len().checked_sub(1)? as f32 * share) as usize;
    Some(nth(&mut values, index))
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

/// The centre of the cluster that has the value a third of the way up. Unlike the median, it is a
/// healthy value even if most are slow.
pub fn mode_near(mut values: Vec<f32>, reach: f32) -> Option<f32> {
    values.sort_unstable_by(f32::total_cmp);
    let mut centre = *values.get(values.len() / 3)?;
    for _ in 0..32 {
        let low = values.partition_point(|&value| value < centre - reach);
        let high = values.partition_point(|&value| value <= centre + reach);
        centre = (values[(low + high - 1) / 2] + values[(low + high) / 2]) / 2.0;
    }
    Some(centre)
}

/// The median. Between two in the middle, it is the point nearest to `anchor`.
pub fn median_near(values: &mut [f32], anchor: f32) -> Option<f32> {
    let (low, high) = middles(values)?;
    Some(anchor.clamp(low, high))
}

/// The median. Between two in the middle, it is halfway.
pub fn midpoint_median(values: &mut [f32]) -> Option<f32> {
    middles(values).map(|(low, high)| low.midpoint(high))
}

fn middles(values: &mut [f32]) -> Option<(f32, f32)> {
    let last = values.len().checked_sub(1)?;
    Some((nth(values, last / 2), nth(values, last.div_ceil(2))))
}

/// Counted from the least, which is 0.
pub fn nth(values: &mut [f32], rank: usize) -> f32 {
    *values.select_nth_unstable_by(rank, f32::total_cmp).1
}

/// The standard deviation of the bulk, even if half the values have moved together. This is
/// Rousseeuw and Croux's Qn: from the first quartile of the distances between values.
pub fn scale(values: &[f32]) -> f32 {
    let count = values.len();
    let mut pairs = Vec::new();
    if count < 2 {
        return 0.0;
    } else if count * count / 2 <= SAMPLED_PAIRS {
        pairs.extend((0..count).flat_map(|i| (0..i).map(move |j| (i, j))));
    } else {
        let mut random = fastrand::Rng::with_seed(0);
        pairs.extend((0..SAMPLED_PAIRS).map(|_| (random.usize(..count), random.usize(..count))));
    }
    let mut distances: Vec<_> = pairs
        .iter()
        .map(|&(i, j)| (values[i] - values[j]).abs())
        .collect();
    let quartile = distances.len() / 4;
    2.22 * nth(&mut distances, quartile)
}

/// The standard deviation of the values around the centre, for two crowds widen `scale` too.
pub fn scale_around_centre(values: &mut [f32]) -> f32 {
    let rough = scale(values);
    let centre = common_shift(values, rough);
    let distances = values.iter().map(|value| f64::from(value - centre).abs());
    let near = distances.filter(|&distance| distance <= f64::from(CROWD * rough));
    let (count, squares) = near.fold((0_u32, 0.0), |(count, sum), d| (count + 1, sum + d * d));
    match count {
        0..4 => rough,
        _ => (squares / f64::from(count - 1)).sqrt() as f32,
    }
}

/// The shift that a fleet has in common. One slow node in three moves most cells, so this is
/// the median of the crowd that has moved least, among crowds of 30% or more.
pub fn common_shift(values: &mut [f32], scale: f32) -> f32 {
    let Some(last) = values.len().checked_sub(1) else {
        return 0.0;
    };
    let edge = last * 3 / 10;
    let modest = 0.0_f32.clamp(nth(values, edge), nth(values, last - edge));
    let reach = CROWD * scale;
    let below = values.iter().filter(|&&v| v < modest - reach).count();
    let above = values.iter().filter(|&&v| v > modest + reach).count();
    match last.checked_sub(below + above) {
        Some(span) => modest.clamp(
            nth(values, below + span / 2),
            nth(values, below + span.div_ceil(2)),
        ),
        None => modest,
    }
}

/// How many standard deviations chance does not reach in so many tries.
pub fn deviations(tries: usize) -> f32 {
    (2.0 * (tries.max(1) as f64 / ALARM).ln()).sqrt() as f32
}

/// A bound on the chance that `hits` of `cells` stray, if each does so at `rate`.
pub fn chance(hits: usize, cells: usize, rate: f64) -> f64 {
    let term =
        |hit: usize| (rate * cells.saturating_sub(hit).max(1) as f64 / (hit + 1) as f64).ln();
    (0..hits).map(term).sum::<f64>().exp()
}
