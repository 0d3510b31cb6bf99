//! What a report may hold, and each spec's share of that.

use fleetmark_output::RunData;
use fleetmark_proto::v1::{Benchmark, Better, Layout, Pattern, Scope};
use fleetmark_results::specs;

/// A browser redraws a picture of this many nodes on a side in a frame or two.
const MAX_SIDE: usize = 2048;
/// More than a cell with all its statistics takes on the wire.
const CELL_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub struct Budget {
    /// Of all heatmaps. Each takes three bytes while the results are read.
    pub squares: usize,
    /// The heatmaps once compressed. Base64 adds a third to this and the rest.
    pub picture_bytes: usize,
    /// Whole cells, by their size on the wire. They take less in the page.
    pub detail_bytes: usize,
    pub retest_bytes: usize,
    /// The values of single groups, which take a few bytes each.
    pub group_cells: usize,
}

/// How finely one spec is kept.
#[derive(Clone, Copy)]
pub struct Share {
    pub better: Better,
    /// The nodes in a row of its heatmaps.
    pub block: usize,
    /// Whether each rail has a heatmap, or all share one.
    pub by_rail: bool,
    pub detail_bytes: usize,
    /// Among its benchmark's specs, 0 is the most informative.
    pub rank: usize,
}

impl Budget {
    pub const DEFAULT: Self = Self {
        squares: 40 << 20,
        picture_bytes: 8_000_000,
        detail_bytes: 5_000_000,
        retest_bytes: 500_000,
        group_cells: 100_000,
    };

    /// Every node pair of every spec comes first, then the rails of the most informative specs.
    pub fn shares(self, data: &RunData) -> Vec<Share> {
        let (layout, rails) = (&data.layout, data.site.rail_count());
        let benchmarks = Vec::from_iter(data.specs.iter().map(|spec| &spec.benchmark));
        let nodes = layout.nodes.len();
        let plan = layout.plan.as_ref();
        let crosses_rails = plan.is_some_and(|plan| plan.pattern() == Pattern::Full);
        let squares = |benchmark: &Benchmark, block: usize, by_rail: bool| {
            let side = nodes.div_ceil(block);
            let gpus = if benchmark.on_gpu { rails } else { 1 };
            let planes = if by_rail { gpus } else { 1 } + usize::from(crosses_rails);
            match benchmark.scope() {
                Scope::Pair => side * (side * planes + gpus * gpus),
                Scope::PairInNode => side * gpus * gpus,
                Scope::Group => 0,
                Scope::Local | Scope::Unspecified => side * gpus,
            }
        };
        let least = |block| -> usize { benchmarks.iter().map(|b| squares(b, block, false)).sum() };
        let mut blocks = nodes.div_ceil(MAX_SIDE).max(1)..nodes;
        let block = blocks.find(|&block| least(block) <= self.squares);
        let block = block.unwrap_or(nodes.max(1));

        let share = |(benchmark, rank): (&&Benchmark, usize)| Share {
            better: benchmark.better(),
            block,
            by_rail: false,
            detail_bytes: 0,
            rank,
        };
        let ranked = benchmarks.iter().zip(ranks(layout, &benchmarks));
        let mut shares: Vec<_> = ranked.map(share).collect();
        let mut order: Vec<_> = (0..shares.len()).collect();

        let mut spare = self.squares.saturating_sub(least(block));
        order.sort_by_key(|&spec| shares[spec].rank);
        for &spec in &order {
            let [merged, apart] = [false, true].map(|by| squares(benchmarks[spec], block, by));
            if let Some(left) = spare.checked_sub(apart - merged) {
                (spare, shares[spec].by_rail) = (left, true);
            }
        }

        // The smallest specs first, so that what they do not need goes to the larger.
        let cells = |spec: usize| squares(benchmarks[spec], 1, true);
        let mut spare = self.detail_bytes;
        order.retain(|&spec| benchmarks[spec].scope() != Scope::Group);
        order.sort_by_key(|&spec| cells(spec));
        for (served, &spec) in order.iter().enumerate() {
            let wanted = cells(spec).max(64) * if crosses_rails { rails } else { 1 } * CELL_BYTES;
            shares[spec].detail_bytes = wanted.min(spare / (order.len() - served));
            spare -= shares[spec].detail_bytes;
        }
        shares
    }
}

fn ranks(layout: &Layout, benchmarks: &[&Benchmark]) -> Vec<usize> {
    let mut order: Vec<_> = (0..benchmarks.len()).collect();
    order.sort_by_cached_key(|&spec| {
        let benchmark = &benchmarks[spec];
        let order = specs::display_order(benchmark, &layout.specs[spec]);
        (&benchmark.name, order)
    });
    let mut ranks = vec![0; order.len()];
    for family in order.chunk_by(|&a, &b| benchmarks[a].name == benchmarks[b].name) {
        for (rank, &spec) in family.iter().enumerate() {
            ranks[spec] = rank;
        }
    }
    ranks
}
