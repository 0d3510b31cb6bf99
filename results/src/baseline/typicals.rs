//! The baseline as a value for each spec, which is what outputs show.

use std::{collections::BTreeMap, sync::Arc};

use fleetmark_proto::v1::{Better, Symptom};
use serde::Serialize;

use super::{
    classes::{Class, Classes, Span},
    norms::Baseline,
};
use crate::{Path, Reach, Trip, matrix::Matrix, stats};

/// How many times worse a value is than another.
pub fn times_worse(better: Better, value: f32, other: f32) -> f32 {
    match better {
        Better::Higher => other / value,
        Better::Lower | Better::Unspecified => value / other,
    }
}

/// The groups of classes that an output names a typical value for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tier {
    Local,
    /// Under one switch, or on a fabric that shows no tiers.
    Near,
    Far,
    CrossRail,
    InNode,
}

impl Tier {
    /// Where its cells are, among those of the other tiers that a spec has.
    pub fn place(self, tiers: &BTreeMap<Self, f32>) -> &'static str {
        let has_levels = tiers.contains_key(&Self::Near) && tiers.contains_key(&Self::Far);
        match self {
            Self::Local => "alone",
            Self::Near if has_levels => "under one switch",
            Self::Far if has_levels => "across switches",
            Self::Near | Self::Far => "between nodes",
            Self::CrossRail => "across rails",
            Self::InNode => "inside a node",
        }
    }

    pub fn reach(self) -> Reach {
        match self {
            Self::Local => Reach::Local,
            Self::InNode => Reach::InNode,
            Self::Near | Self::Far | Self::CrossRail => Reach::Network,
        }
    }
}

struct OfSpec {
    classes: Arc<Classes>,
    paths: Arc<[Path]>,
    by_class: BTreeMap<Class, f32>,
    /// The typical value of its middle cell.
    by_tier: BTreeMap<Tier, f32>,
}

/// By spec. Most of a group benchmark's have none.
#[derive(Default)]
pub struct Typicals(BTreeMap<usize, OfSpec>);

impl Typicals {
    /// A spec's typical value is its median over the trips that the baseline finds normal, with
    /// each trip's own excess taken out. Contended trips have no excess, and all count.
    pub(super) fn add(&mut self, matrix: &Matrix, baseline: &Baseline) {
        let (classes, sign) = (&baseline.classes, matrix.sign());
        let mut costs: BTreeMap<u32, BTreeMap<_, Vec<f32>>> = BTreeMap::new();
        let mut sampled: BTreeMap<u32, BTreeMap<_, Vec<Class>>> = BTreeMap::new();
        for example in matrix.examples.iter().flat_map(BTreeMap::values) {
            let trip = example.reading.trip();
            let excess = baseline.excess(&example.reading).unwrap_or(0.0);
            for &(spec, path, value) in &example.values {
                let class = classes.class(trip, path, Symptom::Slow);
                let key = (class, excess.abs() <= baseline.floor);
                let costs = costs.entry(spec).or_default().entry(key);
                costs.or_default().push(sign * value - excess);
                let sampled = sampled.entry(spec).or_default().entry(tier(classes, trip));
                sampled.or_default().push(class);
            }
        }
        let paths = Arc::<[Path]>::from(&matrix.paths[..]);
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
            let of_spec = OfSpec {
                classes: classes.clone(),
                paths: paths.clone(),
                by_tier: by_tier.filter_map(middle).collect(),
                by_class,
            };
            self.0.insert(spec as usize, of_spec);
        }
    }

    /// What a healthy cell measures. None if the baseline has seen no comparable one.
    pub fn get(&self, spec: usize, trip: Trip, path: &Path) -> Option<f32> {
        let OfSpec {
            classes,
            paths,
            by_class,
            ..
        } = self.0.get(&spec)?;
        let number = paths.iter().position(|known| known == path)?;
        let is_known = classes.site.has(trip.0) && classes.site.has(trip.1);
        let class = is_known.then(|| classes.class(trip, number as u8, Symptom::Slow))?;
        let typical = |path| by_class.get(&Class { path, ..class }).copied();
        typical(class.path).or_else(|| path.in_larger_worlds(paths).into_iter().find_map(typical))
    }

    pub fn tier(&self, spec: usize, trip: Trip) -> Tier {
        (self.0.get(&spec)).map_or(Tier::Local, |it| tier(&it.classes, trip))
    }

    pub fn by_tier(&self, spec: usize) -> &BTreeMap<Tier, f32> {
        static NONE: BTreeMap<Tier, f32> = BTreeMap::new();
        self.0.get(&spec).map_or(&NONE, |it| &it.by_tier)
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

fn tier(classes: &Classes, (from, to): Trip) -> Tier {
    match Reach::of((from, to)) {
        Reach::Local => Tier::Local,
        Reach::InNode => Tier::InNode,
        _ if classes.site.rail(from) != classes.site.rail(to) => Tier::CrossRail,
        _ if classes.tiers.closeness((from, to)) == usize::MAX => Tier::Near,
        _ => Tier::Far,
    }
}
