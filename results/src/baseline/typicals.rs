//! The baseline as a value for each spec, which is what outputs show.

use std::{collections::BTreeMap, sync::Arc};

use fleetmark_proto::v1::Symptom;

use super::{
    classes::{Class, Classes, Span, Tier},
    coverage::PairCoverage,
    noise::{self, Expected, SlowEnds},
    norms::Baseline,
};
use crate::{Path, Reach, Trip, matrix::Matrix, stats};

struct OfSpec {
    classes: Arc<Classes>,
    paths: Arc<[Path]>,
    by_class: BTreeMap<Class, f32>,
    /// The typical value of its middle cell.
    by_tier: BTreeMap<Tier, f32>,
    /// By reach, as NVLink is steadier than a network.
    margins: [f32; 3],
    slow_ends: Arc<SlowEnds>,
    coverage: PairCoverage,
}

#[derive(Default)]
pub struct Typicals {
    /// Most of a group benchmark's have none.
    by_spec: BTreeMap<usize, OfSpec>,
    pub coverage: PairCoverage,
}

impl Typicals {
    /// A spec's typical value is its median over the trips that the baseline finds normal, with
    /// each trip's own excess taken out. Contended trips have no excess, and all count.
    pub(super) fn add(&mut self, matrix: &Matrix, baseline: &Baseline) {
        let (classes, sign) = (&baseline.classes, matrix.sign());
        let mut costs: BTreeMap<u32, BTreeMap<_, Vec<f32>>> = BTreeMap::new();
        let mut sampled: BTreeMap<u32, BTreeMap<_, Vec<Class>>> = BTreeMap::new();
        let slow_ends = Arc::new(SlowEnds::new(baseline));
        let mut usual: BTreeMap<_, Vec<(Class, f32)>> = BTreeMap::new();
        for example in matrix.examples.iter().flat_map(BTreeMap::values) {
            let trip = example.reading.trip();
            let excess = baseline.excess(&example.reading).unwrap_or(0.0);
            let is_usual = !slow_ends.touch(&classes.site, trip, classes.tier(trip));
            for &(spec, path, value) in &example.values {
                let class = classes.class(trip, path, Symptom::Slow);
                let key = (class, excess.abs() <= baseline.floor);
                let costs = costs.entry(spec).or_default().entry(key);
                costs.or_default().push(sign * value - excess);
                let sampled = sampled.entry(spec).or_default().entry(classes.tier(trip));
                sampled.or_default().push(class);
                let usual = usual.entry((spec, Reach::of(trip) as usize)).or_default();
                usual.extend(is_usual.then_some((class, value)));
            }
        }
        let paths = Arc::<[Path]>::from(&matrix.paths[..]);
        let coverage = PairCoverage::of(&classes.site, [matrix]);
        for &spec in &matrix.specs {
            // The normal trips come last, so the others count only where there is none.
            let median = |((class, _), costs)| Some((class, (sign * stats::median(costs)?).exp()));
            let costs = costs.remove(&spec).into_iter().flatten();
            let mut by_class = BTreeMap::new();
            by_class.extend(costs.filter_map(median));
            // With one spec the norms are exact, and cover the classes too rare to be sampled.
            if matrix.specs.len() == 1 {
                let norms = baseline.norms.iter();
                by_class.extend(norms.map(|(&class, &cost)| (class, matrix.value(cost))));
            }
            prefer_usual_paths(&mut by_class, &paths);
            let middle = |(tier, cells): (Tier, Vec<Class>)| {
                Some((tier, stats::median(cells.iter().map(|it| by_class[it]))?))
            };
            let by_tier = sampled.remove(&spec).into_iter().flatten();
            let excess = |(class, value): &(Class, f32)| sign * (value - by_class[class].ln());
            let margin = |reach| {
                let sample = usual.get(&(spec, reach)).into_iter().flatten();
                noise::margin(&Vec::from_iter(sample.map(excess)), matrix.readings.len())
            };
            let of_spec = OfSpec {
                margins: [0, 1, 2].map(margin),
                slow_ends: slow_ends.clone(),
                coverage,
                classes: classes.clone(),
                paths: paths.clone(),
                by_tier: by_tier.filter_map(middle).collect(),
                by_class,
            };
            self.by_spec.insert(spec as usize, of_spec);
        }
    }

    /// What a healthy cell measures. None if the baseline has seen no comparable one.
    pub fn get(&self, spec: usize, trip: Trip, path: &Path) -> Option<f32> {
        let OfSpec {
            classes,
            paths,
            by_class,
            ..
        } = self.by_spec.get(&spec)?;
        let number = paths.iter().position(|known| known == path)?;
        let is_known = classes.site.has(trip.0) && classes.site.has(trip.1);
        let class = is_known.then(|| classes.class(trip, number as u8, Symptom::Slow))?;
        let typical = |path| by_class.get(&Class { path, ..class }).copied();
        typical(class.path).or_else(|| path.in_larger_worlds(paths).into_iter().find_map(typical))
    }

    /// As [`get`](Self::get), with what noise explains. Pictures take their colours from this.
    pub fn expected(&self, spec: usize, trip: Trip, path: &Path) -> Option<Expected> {
        let typical = self.get(spec, trip, path)?;
        let OfSpec {
            classes, slow_ends, ..
        } = self.by_spec.get(&spec)?;
        let margin = match slow_ends.touch(&classes.site, trip, classes.tier(trip)) {
            true => 0.0,
            false => self.margin(spec, Reach::of(trip)),
        };
        Some(Expected { typical, margin })
    }

    /// The [`Expected::margin`] of a cell between healthy endpoints.
    pub fn margin(&self, spec: usize, reach: Reach) -> f32 {
        (self.by_spec.get(&spec)).map_or(0.0, |it| it.margins[reach as usize])
    }

    /// That of the specs which are analysed together with this one.
    pub fn coverage_of(&self, spec: usize) -> Option<PairCoverage> {
        Some(self.by_spec.get(&spec)?.coverage)
    }

    pub fn tier(&self, spec: usize, trip: Trip) -> Tier {
        (self.by_spec.get(&spec)).map_or(Tier::Local, |it| it.classes.tier(trip))
    }

    pub fn by_tier(&self, spec: usize) -> &BTreeMap<Tier, f32> {
        static NONE: BTreeMap<Tier, f32> = BTreeMap::new();
        self.by_spec.get(&spec).map_or(&NONE, |it| &it.by_tier)
    }
}

/// A cell that fell back to a slower path is measured against those like it that did not, as the
/// verdict finds its path odd.
fn prefer_usual_paths(by_class: &mut BTreeMap<Class, f32>, paths: &[Path]) {
    let kind = |class: &Class| {
        let path = &paths[usize::from(class.path)];
        let has_choice =
            path.is_networked() && !path.is_contended && !matches!(class.span, Span::InHost { .. });
        has_choice.then(|| (path.is_fallback(), Class { path: 0, ..*class }))
    };
    let by_kind = by_class
        .iter()
        .filter_map(|(class, &it)| Some((kind(class)?, it)));
    let by_kind: BTreeMap<_, _> = by_kind.collect();
    for (class, typical) in by_class {
        if let Some((true, class)) = kind(class) {
            *typical = *by_kind.get(&(false, class)).unwrap_or(typical);
        }
    }
}
