//! Decides which values each parameter of a benchmark takes.

use std::collections::HashSet;

use fleetmark_proto::v1::{Benchmark, Parameter, Spec, Sweep};

use super::{
    PlanError, covers, scopes,
    spelling::{self, quoted},
    split_key, values,
};

/// A benchmark, and the values of each of its parameters.
#[derive(PartialEq)]
pub struct Grid<'a> {
    benchmark: &'a str,
    axes: Vec<Axis<'a>>,
}

impl<'a> Grid<'a> {
    /// The plan's sweeps win over the selection's, and those over the defaults.
    pub fn new(
        benchmark: &'a Benchmark,
        plan: &[Sweep],
        selection: &[Sweep],
    ) -> Result<Self, PlanError> {
        let axis = |parameter: &'a Parameter| {
            let written = narrowest(plan, benchmark, parameter)
                .or_else(|| narrowest(selection, benchmark, parameter))
                .unwrap_or_else(|| parameter.defaults.iter().collect());
            Ok((&*parameter.name, read(&written, benchmark, parameter)?))
        };
        let axes = benchmark.parameters.iter().map(axis);
        Ok(Self {
            benchmark: &benchmark.name,
            axes: axes.collect::<Result<_, _>>()?,
        })
    }

    /// The number of specs, without making them.
    pub fn count(&self) -> usize {
        let lengths = self.axes.iter().map(|(_, values)| values.len());
        lengths.fold(1, usize::saturating_mul)
    }

    /// The length of all its specs' values.
    pub fn bytes(&self) -> usize {
        let of_axis = |(_, values): &Axis| {
            values.iter().map(String::len).sum::<usize>() * (self.count() / values.len())
        };
        self.axes.iter().map(of_axis).sum()
    }

    /// Every combination, with the last parameter changing fastest.
    pub fn specs(&self) -> impl Iterator<Item = Spec> {
        (0..self.count()).map(|mut index| {
            let params = self.axes.iter().rev().map(|(name, values)| {
                let value = values[index % values.len()].clone();
                index /= values.len();
                ((*name).to_owned(), value)
            });
            Spec {
                benchmark: self.benchmark.to_owned(),
                params: params.collect(),
            }
        })
    }
}

/// Whether the benchmark has parameters without a default, and no sweep sets any of them.
pub fn lacks_all_needs(benchmark: &Benchmark, plan: &[Sweep], selection: &[Sweep]) -> bool {
    let is_set = |p| {
        plan.iter()
            .chain(selection)
            .any(|s| sets(&s.name, benchmark, p))
    };
    let mut needs = benchmark
        .parameters
        .iter()
        .filter(|p| p.defaults.is_empty())
        .peekable();
    needs.peek().is_some() && !needs.any(is_set)
}

pub fn sets(key: &str, benchmark: &Benchmark, parameter: &Parameter) -> bool {
    let (scope, name) = split_key(key);
    spelling::same(name, &parameter.name) && scope.is_none_or(|s| covers(s, &benchmark.name))
}

/// The values under the most specific key that sets the parameter. A repeated key adds values.
pub fn narrowest<'a>(
    sweeps: &'a [Sweep],
    benchmark: &Benchmark,
    parameter: &Parameter,
) -> Option<Vec<&'a String>> {
    let depth = |sweep: &Sweep| sweep.name.matches('.').count();
    let setting = sweeps
        .iter()
        .filter(|s| sets(&s.name, benchmark, parameter));
    let deepest = setting.clone().map(depth).max()?;
    let winners = setting.filter(|sweep| depth(sweep) == deepest);
    Some(winners.flat_map(|sweep| &sweep.values).collect())
}

/// Canonical values, each once, and at least one.
pub fn read(
    written: &[&String],
    benchmark: &Benchmark,
    parameter: &Parameter,
) -> Result<Vec<String>, PlanError> {
    let mut seen = HashSet::new();
    let mut axis = Vec::new();
    for text in written {
        let values = values::canonical(parameter, text).map_err(|cause| PlanError::Value {
            benchmark: benchmark.name.clone(),
            parameter: parameter.name.clone(),
            value: quoted(text),
            cause,
        })?;
        axis.extend(values.into_iter().filter(|v| seen.insert(v.clone())));
    }
    if axis.is_empty() {
        return Err(PlanError::NoValue(quoted(&parameter.name)));
    }
    Ok(axis)
}

/// Refuses a sweep that would have no effect on any of `benchmarks`.
pub fn check_keys(sweeps: &[Sweep], benchmarks: &[&Benchmark]) -> Result<(), PlanError> {
    for Sweep { name: key, values } in sweeps {
        let has_it = |b: &&Benchmark| b.parameters.iter().any(|p| sets(key, b, p));
        if !benchmarks.iter().any(has_it) {
            return Err(PlanError::Parameter {
                key: quoted(key),
                hint: key_hint(key, benchmarks),
            });
        }
        if values.is_empty() {
            return Err(PlanError::NoValue(quoted(key)));
        }
    }
    Ok(())
}

fn key_hint(key: &str, benchmarks: &[&Benchmark]) -> String {
    let (scope, name) = split_key(key);
    let in_scope: Vec<_> = benchmarks
        .iter()
        .filter(|benchmark| scope.is_none_or(|scope| covers(scope, &benchmark.name)))
        .collect();
    match scope {
        Some(scope) if in_scope.is_empty() => {
            let selected = benchmarks.iter().flat_map(|b| scopes(&b.name));
            let hint = spelling::hint(scope, selected);
            format!("{} is not selected: {hint}", quoted(scope))
        }
        _ => {
            let parameters = in_scope.iter().flat_map(|b| &b.parameters);
            spelling::hint(name, parameters.map(|p| p.name.as_str()))
        }
    }
}

/// A parameter, and some of its values.
pub type Axis<'a> = (&'a str, Vec<String>);

/// Whether the spec is that benchmark's, and has one of the values of each axis.
pub fn matches(spec: &Spec, benchmark: &Benchmark, axes: &[Axis]) -> bool {
    let has = |(name, values): &Axis| spec.params.get(*name).is_some_and(|it| values.contains(it));
    spec.benchmark == benchmark.name && axes.iter().all(has)
}
