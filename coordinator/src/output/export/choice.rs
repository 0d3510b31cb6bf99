//! Choosing the spec for a format that holds one matrix.

use anyhow::{Result, ensure};
use fleetmark_output::RunData;
use fleetmark_program::say;
use fleetmark_proto::v1::Scope;
use fleetmark_results::{Reach, specs};

/// The most informative wanted spec that has a value.
pub fn pair_spec(data: &RunData) -> Result<usize> {
    let benchmark = |spec: usize| &data.specs[spec].benchmark;
    let is_pair = |&spec: &usize| {
        data.specs[spec].wanted && !matches!(benchmark(spec).scope(), Scope::Local | Scope::Group)
    };
    let mut choices: Vec<_> = (0..data.specs.len()).filter(is_pair).collect();
    ensure!(
        !choices.is_empty(),
        "a matrix needs a benchmark between pairs, and none is selected from run {}; \
         --format csv works for any benchmark",
        data.run.id
    );
    choices.sort_by_cached_key(|&spec| {
        let own = benchmark(spec);
        let place = data
            .layout
            .benchmarks
            .iter()
            .position(|it| it.name == own.name);
        let order = specs::display_order(own, &data.layout.specs[spec]);
        (own.scope() != Scope::Pair, !own.on_gpu, place, order)
    });
    if let [only] = choices[..] {
        return Ok(only);
    }
    let mut measured = vec![false; data.specs.len()];
    for cell in data.cells() {
        let cell = cell?;
        measured[cell.spec] |= cell.reach() != Reach::Local && cell.measurement.value.is_some();
        if measured[choices[0]] {
            break;
        }
    }
    let chosen = choices.iter().find(|&&spec| measured[spec]);
    let chosen = *chosen.unwrap_or(&choices[0]);
    let mut names = Vec::from_iter(choices.iter().map(|&spec| &*benchmark(spec).name));
    names.dedup();
    say(&format!(
        "The run has {} matrices, and this one is {}. Choose another with --param, or with --bench {}.",
        choices.len(),
        data.specs[chosen].name(),
        names.join("|")
    ));
    Ok(chosen)
}
