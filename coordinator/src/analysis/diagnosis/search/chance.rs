//! How often a fleet's cells are slow for no reason of their hops.

use fleetmark_results::{pair, stats};

use super::paths::Paths;

/// What is left of the excess of the plan's flows between cleared ends.
pub struct Chance {
    /// Each is in order. Collisions touch only the flows that cross the spine, which come second.
    all: [Vec<f32>; 2],
    /// Without the pairs that are slow both ways, as bad links are.
    lone: [Vec<f32>; 2],
    /// Two readings of one fault are this close.
    window: f32,
}

impl Chance {
    pub fn new(paths: &Paths) -> Self {
        let is_cleared =
            Vec::from_iter((0..paths.site.places.len()).map(|it| paths.is_cleared(it)));
        let (mut all, mut lone) = <([Vec<f32>; 2], [Vec<f32>; 2])>::default();
        let planned = &paths.flows[..paths.flows.partition_point(|flow| flow.turn == 0)];
        for flows in planned.chunk_by(|a, b| pair(a.trip()) == pair(b.trip())) {
            if [0, 1]
                .iter()
                .all(|&side| is_cleared[paths.end(&flows[0], side)])
            {
                let left =
                    Vec::from_iter(flows.iter().filter_map(|it| paths.residual(&it.reading)));
                let is_lone = left.iter().filter(|&&it| it > 2.0 * paths.cut).count() < 2;
                let is_far = !paths.baseline.classes.tiers.share_leaf(flows[0].trip());
                for class in 0..=usize::from(is_far) {
                    all[class].extend(&left);
                    lone[class].extend(left.iter().filter(|_| is_lone));
                }
            }
        }
        // A few pairs that are inferred to be far were picked for being slow.
        if paths.baseline.classes.tiers.is_inferred && 3 * all[1].len() < all[0].len() {
            (all[1], lone[1]) = Default::default();
        }
        (all.iter_mut().chain(&mut lone)).for_each(|it| it.sort_unstable_by(f32::total_cmp));
        let window = (4.0 * paths.noise).max(0.15);
        Self { all, lone, window }
    }

    /// Whether chance could make one of so many hops this slow in `hits` of its `flows`.
    pub fn explains_hop(&self, hops: usize, excess: f32, hits: usize, flows: usize) -> bool {
        let rate = rate(&self.all, excess / 2.0, f32::INFINITY, 0);
        hops as f64 * stats::chance(hits, flows, rate) > stats::ALARM
    }

    /// Whether chance could give one of so many pairs these excesses. `own` are among the plan's.
    pub fn explains_pair(&self, pairs: usize, excesses: &[f32], own: usize) -> bool {
        let first = excesses[0];
        let rate = |(index, &excess): (usize, &f32)| {
            let agrees = index > 0 && (excess - first).abs() < self.window;
            let lone = match agrees {
                true => rate(
                    &self.lone,
                    (first - self.window).max(0.7 * first),
                    first + self.window,
                    own,
                ),
                false => rate(&self.lone, 0.7 * excess, f32::INFINITY, own),
            };
            // Chance makes some of the pairs that were left out, too.
            lone / (1.0 - lone).max(0.5)
        };
        // Each turn of retests is another try.
        let tries = pairs * excesses.len().div_ceil(2).pow(2);
        tries as f64 * excesses.iter().enumerate().map(rate).product::<f64>() > stats::ALARM
    }
}

/// The share that lies between two excesses, among all flows or the far ones.
fn rate(classes: &[Vec<f32>; 2], least: f32, most: f32, own: usize) -> f64 {
    let share = |sorted: &Vec<f32>| {
        let [first, end] = [least, most].map(|bound| sorted.partition_point(|&it| it < bound));
        end.saturating_sub(first + own) as f64 / sorted.len().max(1) as f64
    };
    classes.iter().map(share).fold(0.0, f64::max)
}
