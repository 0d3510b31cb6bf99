//! Checks a plan against the catalogue, and works out the specs that it asks for.
#![doc(hidden)]

mod checks;
pub mod hostlist;
pub mod hostnames;
pub mod job;
pub mod limits;
pub mod members;
mod narrow;
pub mod retry;
pub mod spelling;
mod stages;
mod sweeps;
#[cfg(test)]
mod tests;
pub mod tuning;
pub mod values;
pub mod written;

use std::{collections::HashSet, str::FromStr, time::Duration};

use fleetmark_proto::v1::{Benchmark, Plan, Selection, Spec};

pub use self::{
    checks::{ParameterSize, check, check_pair},
    narrow::narrow,
    stages::{duration, job_timeout, progress, stages},
};
use self::{spelling::quoted, sweeps::Grid};

/// The most combinations of a benchmark and its parameters in one plan.
pub const MAX_SPECS: usize = 4096;
/// The most pairs that a plan may list.
pub const MAX_LISTED_PAIRS: usize = 100_000;

/// Each spec has its own copy of a text, and a job's specs travel in one message.
const MAX_SPEC_BYTES: usize = 2 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Why a plan is refused. Text from the plan is already quoted and cut short.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("there is no benchmark {name}; {hint}")]
    Benchmark { name: String, hint: String },
    #[error("no selected benchmark has the parameter {key}; {hint}")]
    Parameter { key: String, hint: String },
    #[error("{value} is no value for `{parameter}` of {benchmark}: {cause}")]
    Value {
        benchmark: String,
        parameter: String,
        value: String,
        cause: String,
    },
    #[error("the parameter {0} is given no value")]
    NoValue(String),
    #[error("the agents offer nothing for a default plan: name a benchmark with --bench")]
    NoDefault,
    #[error("a plan may have at most {limit} {what}: split it into several runs")]
    TooMany { what: &'static str, limit: usize },
    #[error("{0}")]
    NodeName(String),
    #[error("{0}")]
    Variable(String),
    #[error(
        "{0} takes its benchmarks, parameters, variables, limits, nodes and pairs from the earlier run"
    )]
    ResumeChanges(&'static str),
    #[error("a run can be resumed or retested, but not both")]
    ResumeAndRetest,
    #[error("the limit on {benchmark}: {cause}")]
    Limit { benchmark: String, cause: String },
    #[error("a label may have at most {0} characters, on one line")]
    Label(usize),
    #[error("this coordinator does not know the plan's {0}: it is older than the client")]
    UnknownChoice(&'static str),
    #[error("{0} is a kind of benchmark that this coordinator does not know: upgrade it")]
    UnknownScope(String),
    #[error("a list of pairs needs the listed pattern, and that pattern needs at least one pair")]
    PairList,
    #[error("--scan needs --pairs all or full: with fewer pairs it would save no time")]
    ScanOfFewPairs,
    #[error("--scan has rounds of its own, so it cannot be used with --lockstep or --serial")]
    ScanWithPace,
    #[error("a pair needs two ends")]
    PairWithoutEnd,
    #[error("{0} cannot be paired with itself")]
    PairWithItself(String),
    #[error("the pair {0} and {1} has a GPU number at one end only: give both or neither")]
    PairHalfNumbered(String, String),
}

/// The specs that `plan` asks for, each once, in the catalogue's order.
pub fn expand(plan: &Plan, catalogue: &[Benchmark]) -> Result<Vec<Spec>, PlanError> {
    check(plan)?;
    let picks = pick(plan, catalogue)?;
    let benchmarks: Vec<&Benchmark> = picks.iter().map(|(benchmark, _)| *benchmark).collect();
    sweeps::check_keys(&plan.params, &benchmarks)?;

    let mut grids: Vec<Grid> = Vec::new();
    let (mut count, mut bytes) = (0_usize, 0_usize);
    for (benchmark, selection) in picks {
        let grid = Grid::new(benchmark, &plan.params, &selection.params)?;
        if !grids.contains(&grid) {
            count = count.saturating_add(grid.count());
            checks::at_most(count, MAX_SPECS, "combinations of parameters")?;
            bytes += grid.bytes();
            checks::at_most(
                bytes,
                MAX_SPEC_BYTES,
                "bytes of values, over all its combinations",
            )?;
            grids.push(grid);
        }
    }
    let mut seen = HashSet::new();
    let specs = grids.iter().flat_map(Grid::specs);
    Ok(specs
        .filter(|spec| seen.insert((spec.benchmark.clone(), spec.params.clone())))
        .collect())
}

/// The time that one attempt at a job has, beside what its cells' durations ask for.
pub fn timeout(plan: &Plan) -> Duration {
    match plan.timeout_ms {
        0 => DEFAULT_TIMEOUT,
        ms => Duration::from_millis(ms.into()),
    }
}

/// Each selected benchmark with the selection that picked it, in the catalogue's order.
fn pick<'a>(
    plan: &'a Plan,
    catalogue: &'a [Benchmark],
) -> Result<Vec<(&'a Benchmark, &'a Selection)>, PlanError> {
    if plan.benchmarks.is_empty() {
        let defaults: Vec<_> = catalogue
            .iter()
            .filter_map(|benchmark| Some((benchmark, benchmark.in_default_plan.as_ref()?)))
            .collect();
        if defaults.is_empty() {
            return Err(PlanError::NoDefault);
        }
        return Ok(defaults);
    }
    let picks =
        |selection: &Selection, benchmark: &Benchmark| covers(&selection.name, &benchmark.name);
    for selection in &plan.benchmarks {
        let picked: Vec<_> = catalogue.iter().filter(|b| picks(selection, b)).collect();
        if picked.is_empty() {
            let names = catalogue.iter().flat_map(|b| scopes(&b.name));
            return Err(PlanError::Benchmark {
                name: quoted(&selection.name),
                hint: spelling::hint(&selection.name, names),
            });
        }
        sweeps::check_keys(&selection.params, &picked)?;
    }
    Ok(catalogue
        .iter()
        .flat_map(|benchmark| plan.benchmarks.iter().map(move |s| (benchmark, s)))
        .filter(|(benchmark, selection)| picks(selection, benchmark))
        // A family passes over a burn-in, and a benchmark that needs a value and was given none.
        .filter(|(benchmark, selection)| {
            spelling::same(&selection.name, &benchmark.name)
                || !benchmark.is_burn_in
                    && !sweeps::lacks_all_needs(benchmark, &plan.params, &selection.params)
        })
        .collect())
}

/// Whether `scope` is the benchmark's name, or that of a family that it belongs to.
pub fn covers(scope: &str, benchmark: &str) -> bool {
    scopes(benchmark).any(|name| spelling::same(name, scope))
}

/// The names that pick a benchmark: its families, and then its own.
fn scopes(benchmark: &str) -> impl Iterator<Item = &str> {
    let families = benchmark
        .match_indices('.')
        .map(|(dot, _)| &benchmark[..dot]);
    families.chain([benchmark])
}

/// Splits `NODE` or `NODE:GPU` into the name, unchecked, and the number.
pub fn split_endpoint<N: FromStr>(text: &str) -> (&str, Result<Option<N>, N::Err>) {
    match text.split_once(':') {
        Some((node, gpu)) => (node, gpu.parse().map(Some)),
        None => (text, Ok(None)),
    }
}

/// Splits `BENCHMARK.NAME` into the benchmark or family, if there is one, and the name.
pub fn split_key(key: &str) -> (Option<&str>, &str) {
    match key.rsplit_once('.') {
        Some((scope, name)) => (Some(scope), name),
        None => (None, key),
    }
}
