//! A plan's absolute limits, and the specs that each applies to.

use fleetmark_proto::v1::{Benchmark, Limit, Spec};

use super::{
    PlanError, covers, spelling,
    sweeps::{Axis, matches},
    values,
};

/// What a spec's values must lie between, inclusively.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub min: f32,
    pub max: f32,
}

/// By spec. Where several limits apply, all do. A limit that applies to nothing is a mistake.
pub fn bounds(
    limits: &[Limit],
    specs: &[Spec],
    benchmarks: &[Benchmark],
) -> Result<Vec<Option<Bounds>>, PlanError> {
    let mut bounds = vec![None; specs.len()];
    for limit in limits {
        let refuse = |cause: &str| PlanError::Limit {
            benchmark: spelling::quoted(&limit.benchmark),
            cause: cause.to_owned(),
        };
        let (min, max) = (limit.min.unwrap_or(f32::MIN), limit.max.unwrap_or(f32::MAX));
        if limit.min.or(limit.max).is_none() || !(min.is_finite() && max.is_finite() && min <= max)
        {
            return Err(refuse(
                "give a finite min, a max, or both with min the smaller",
            ));
        }
        let mut unit = None;
        for benchmark in benchmarks
            .iter()
            .filter(|benchmark| covers(&limit.benchmark, &benchmark.name))
        {
            let Some(wanted) = wanted(limit, benchmark).map_err(|cause| refuse(&cause))? else {
                continue;
            };
            for (_, bound) in specs
                .iter()
                .zip(&mut bounds)
                .filter(|(spec, _)| matches(spec, benchmark, &wanted))
            {
                if *unit.get_or_insert(&benchmark.unit) != &benchmark.unit {
                    return Err(refuse("its benchmarks have different units: name one"));
                }
                let Bounds {
                    min: floor,
                    max: ceiling,
                } = bound.unwrap_or(Bounds { min, max });
                *bound = Some(Bounds {
                    min: min.max(floor),
                    max: max.min(ceiling),
                });
            }
        }
        if unit.is_none() {
            return Err(refuse(
                "the plan measures no such benchmark with those parameters",
            ));
        }
    }
    Ok(bounds)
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
        };
        let bounds = bounds(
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
        Ok(bounds
            .map_err(|error| error.to_string())?
            .iter()
            .map(|b| b.map(|b| b.max))
            .collect())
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
