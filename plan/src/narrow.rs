//! Picks among a run's specs, with a plan's words for benchmarks and parameters.

use fleetmark_proto::v1::{Benchmark, Layout, Sweep};

use super::{
    PlanError, covers, scopes,
    spelling::{self, quoted},
    split_key, sweeps,
};

/// For each of the layout's specs, whether it is wanted. No names means every benchmark.
pub fn narrow(layout: &Layout, names: &[String], params: &[Sweep]) -> Result<Vec<bool>, PlanError> {
    let all = &layout.benchmarks;
    if let Some(name) = names
        .iter()
        .find(|name| !all.iter().any(|b| covers(name, &b.name)))
    {
        return Err(PlanError::Benchmark {
            name: format!("{} in this run", quoted(name)),
            hint: spelling::hint(name, all.iter().flat_map(|b| scopes(&b.name))),
        });
    }
    let is_named = |b: &&Benchmark| names.is_empty() || names.iter().any(|n| covers(n, &b.name));
    let named: Vec<_> = all.iter().filter(is_named).collect();
    sweeps::check_keys(params, &named)?;

    let mut wanted = vec![false; layout.specs.len()];
    let mut refusal = None;
    for benchmark in named.into_iter().filter(|b| has_bare_keys(b, params)) {
        match allowed(benchmark, params) {
            Ok(allowed) => {
                for (wanted, spec) in wanted.iter_mut().zip(&layout.specs) {
                    *wanted |= sweeps::matches(spec, benchmark, &allowed);
                }
            }
            // Another benchmark may know the value.
            Err(error) => refusal = Some(error),
        }
    }
    refusal
        .filter(|_| !wanted.contains(&true))
        .map_or(Ok(wanted), Err)
}

/// Whether it has every parameter that is named without a benchmark.
fn has_bare_keys(benchmark: &Benchmark, params: &[Sweep]) -> bool {
    let mut bare = params
        .iter()
        .filter(|sweep| split_key(&sweep.name).0.is_none());
    bare.all(|sweep| {
        benchmark
            .parameters
            .iter()
            .any(|p| sweeps::sets(&sweep.name, benchmark, p))
    })
}

/// The values that `params` leaves to each parameter that it speaks of.
fn allowed<'a>(
    benchmark: &'a Benchmark,
    params: &[Sweep],
) -> Result<Vec<sweeps::Axis<'a>>, PlanError> {
    let values = benchmark.parameters.iter().filter_map(|parameter| {
        let written = sweeps::narrowest(params, benchmark, parameter)?;
        Some(sweeps::read(&written, benchmark, parameter).map(|values| (&*parameter.name, values)))
    });
    values.collect()
}
