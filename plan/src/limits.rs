//! A plan's absolute limits, and the specs that each applies to.

use fleetmark_proto::v1::{Benchmark, Layout, Limit, LimitReach, Scope, Spec};

use super::{
    PlanError, covers, spelling,
    sweeps::{Axis, matches},
    values,
};

/// The words of a plan file.
pub const REACHES: [(&str, LimitReach); 4] = [
    ("node", LimitReach::Node),
    ("leaf", LimitReach::Leaf),
    ("spine", LimitReach::Spine),
    ("network", LimitReach::Network),
];

/// None for a limit that applies at every reach.
pub fn word(reach: LimitReach) -> Option<&'static str> {
    Some(REACHES.iter().find(|it| it.1 == reach)?.0)
}

/// What values must lie between, inclusively.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub min: f32,
    pub max: f32,
}

impl Bounds {
    pub fn of(limit: &Limit) -> Self {
        Self {
            min: limit.min.unwrap_or(f32::MIN),
            max: limit.max.unwrap_or(f32::MAX),
        }
    }

    /// How far inside them a value is. It is negative for one that is past them.
    pub fn margin(self, value: f32) -> f32 {
        (value - self.min).min(self.max - value)
    }
}

/// Whether a limit applies to cells of this reach, which is a node, a leaf or the spine.
pub fn reaches(limit: &Limit, reach: LimitReach) -> bool {
    match limit.reach() {
        LimitReach::Any => true,
        LimitReach::Network => reach != LimitReach::Node,
        own => own == reach,
    }
}

/// A plan's limits, with the specs that they apply to.
#[derive(Default)]
pub struct Limits {
    /// Each with its unit.
    pub all: Vec<(Limit, String)>,
    /// Indexes into `all`.
    by_spec: Vec<Vec<usize>>,
}

impl Limits {
    /// A limit that applies to nothing is a mistake.
    pub fn new(
        limits: &[Limit],
        specs: &[Spec],
        benchmarks: &[Benchmark],
    ) -> Result<Self, PlanError> {
        let mut own = Self {
            all: Vec::new(),
            by_spec: vec![Vec::new(); specs.len()],
        };
        for limit in limits {
            own.add(limit, specs, benchmarks)
                .map_err(|cause| PlanError::Limit {
                    benchmark: spelling::quoted(&limit.benchmark),
                    cause,
                })?;
        }
        Ok(own)
    }

    /// Those of a run, which were checked when it was submitted.
    pub fn of(layout: &Layout) -> Self {
        Self::new(&layout.plan().limits, &layout.specs, &layout.benchmarks).unwrap_or_default()
    }

    fn add(&mut self, limit: &Limit, specs: &[Spec], known: &[Benchmark]) -> Result<(), String> {
        let Bounds { min, max } = Bounds::of(limit);
        if limit.min.or(limit.max).is_none() || !(min.is_finite() && max.is_finite() && min <= max)
        {
            return Err("give a finite min, a max, or both with min the smaller".into());
        }
        LimitReach::try_from(limit.reach)
            .map_err(|_| "this coordinator does not know its reach: upgrade it")?;
        let mut unit = None;
        let mut cause = "the plan measures no such benchmark with those parameters";
        for benchmark in known.iter().filter(|it| covers(&limit.benchmark, &it.name)) {
            let Some(wanted) = wanted(limit, benchmark)? else {
                continue;
            };
            let by_spec = specs.iter().zip(&mut self.by_spec);
            for (_, indexes) in by_spec.filter(|(spec, _)| matches(spec, benchmark, &wanted)) {
                if !can_reach(benchmark, limit.reach()) {
                    cause = "the benchmark has no cells of that reach";
                } else if *unit.get_or_insert(&benchmark.unit) != &benchmark.unit {
                    return Err("its benchmarks have different units: name one".into());
                } else {
                    indexes.push(self.all.len());
                }
            }
        }
        self.all.push((limit.clone(), unit.ok_or(cause)?.clone()));
        Ok(())
    }

    /// Those on a spec at any reach, each with its index.
    pub fn on(&self, spec: usize) -> impl Iterator<Item = (usize, &Limit)> {
        let indexes = self.by_spec.get(spec).into_iter().flatten();
        indexes.map(|&index| (index, &self.all[index].0))
    }

    /// Where several limits apply, all do.
    pub fn bounds(&self, spec: usize, reach: LimitReach) -> Option<Bounds> {
        let applying = self.on(spec).filter(|it| reaches(it.1, reach));
        applying.map(|it| Bounds::of(it.1)).reduce(|a, b| Bounds {
            min: a.min.max(b.min),
            max: a.max.min(b.max),
        })
    }
}

fn can_reach(benchmark: &Benchmark, reach: LimitReach) -> bool {
    match (reach, benchmark.scope()) {
        (LimitReach::Any, _) | (_, Scope::Group) => true,
        (LimitReach::Node, Scope::Pair) => benchmark.on_gpu && !benchmark.on_nic,
        (reach, scope) => (reach == LimitReach::Node) != (scope == Scope::Pair),
    }
}

/// None if the benchmark lacks one of the limit's parameters.
fn wanted<'a>(limit: &Limit, benchmark: &'a Benchmark) -> Result<Option<Vec<Axis<'a>>>, String> {
    let mut wanted = Vec::new();
    for (name, text) in &limit.params {
        let Some(parameter) = benchmark
            .parameters
            .iter()
            .find(|known| spelling::same(&known.name, name))
        else {
            return Ok(None);
        };
        let values = values::canonical(parameter, text)
            .map_err(|cause| format!("{}: {cause}", parameter.name))?;
        wanted.push((&*parameter.name, values));
    }
    Ok(Some(wanted))
}

#[cfg(test)]
mod tests {
    use fleetmark_proto::v1::{Parameter, ParameterKind};

    use super::*;

    fn of(limits: &[(&str, Option<&str>, f32)]) -> Result<Vec<Option<f32>>, String> {
        let size = Parameter {
            name: "size".into(),
            kind: ParameterKind::Bytes.into(),
            max: 1 << 30,
            ..Parameter::default()
        };
        let benchmark = |name: &str, unit: &str| Benchmark {
            name: name.into(),
            unit: unit.into(),
            parameters: vec![size.clone()],
            ..Benchmark::default()
        };
        let sized = |size: &str| ("size".to_owned(), size.to_owned());
        let spec = |name: &str, size| Spec {
            benchmark: name.into(),
            params: [sized(size)].into(),
        };
        let limit = |&(name, size, max): &(&str, Option<&str>, f32)| Limit {
            benchmark: name.into(),
            params: size.map(sized).into_iter().collect(),
            min: None,
            max: Some(max),
            ..Limit::default()
        };
        let limits = Limits::new(
            &Vec::from_iter(limits.iter().map(limit)),
            &[
                spec("tcp.latency", "64"),
                spec("tcp.latency", "4096"),
                spec("tcp.bandwidth", "64"),
            ],
            &[
                benchmark("tcp.latency", "us"),
                benchmark("tcp.bandwidth", "GB/s"),
            ],
        );
        let limits = limits.map_err(|error| error.to_string())?;
        let max = |spec| Some(limits.bounds(spec, LimitReach::Node)?.max);
        Ok((0..3).map(max).collect())
    }

    #[test]
    fn each_reach_has_its_own_limits() {
        use LimitReach::{Leaf, Network, Node, Spine};
        let new = |scope: Scope, limits: &[(LimitReach, f32)]| {
            let limit = |&(reach, max): &(LimitReach, f32)| Limit {
                benchmark: "a".into(),
                reach: reach.into(),
                max: Some(max),
                ..Limit::default()
            };
            let benchmark = Benchmark {
                name: "a".into(),
                scope: scope.into(),
                on_gpu: true,
                ..Benchmark::default()
            };
            let spec = Spec {
                benchmark: "a".into(),
                ..Spec::default()
            };
            let limits = Vec::from_iter(limits.iter().map(limit));
            Limits::new(&limits, &[spec], &[benchmark])
        };
        let limits = new(Scope::Pair, &[(Node, 2.0), (Leaf, 9.0), (Network, 12.0)]).unwrap();
        let maxes = [Node, Leaf, Spine].map(|reach| limits.bounds(0, reach).unwrap().max);
        assert_eq!(maxes, [2.0, 9.0, 12.0]);
        let error = new(Scope::Local, &[(Network, 1.0)]).err().unwrap();
        assert!(error.to_string().contains("no cells of that reach"));
    }

    #[test]
    fn the_tightest_limit_that_applies_counts() {
        let limits = [
            ("tcp.latency", Some("4KiB"), 30.0),
            ("tcp.latency", None, 50.0),
        ];
        assert_eq!(of(&limits), Ok(vec![Some(50.0), Some(30.0), None]));
    }

    #[test]
    fn a_limit_that_could_never_hold_or_apply_is_refused() {
        for (limit, cause) in [
            (("tcp", None, 1.0), "different units"),
            (("tcp.latency", Some("1KiB"), 1.0), "measures no such"),
            (("nvshmem", None, 1.0), "measures no such"),
            (("tcp.latency", Some("big"), 1.0), "write a size"),
            (("tcp.latency", None, f32::NAN), "finite"),
        ] {
            assert!(of(&[limit]).unwrap_err().contains(cause), "{limit:?}");
        }
    }
}
