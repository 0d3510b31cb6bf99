//! Groups specs into stages.

use std::collections::{BTreeMap, HashMap};

use fleetmark_proto::v1::{Benchmark, Scope, Spec, Stage};

use super::PlanError;

/// A stage for each set-up that the specs need, in the order of their first specs.
pub fn stages(specs: &[Spec], benchmarks: &[Benchmark]) -> Result<Vec<Stage>, PlanError> {
    let mut stages: Vec<Stage> = Vec::new();
    let mut by_setup = HashMap::new();
    for (index, spec) in specs.iter().enumerate() {
        let Some(benchmark) = benchmarks.iter().find(|known| known.name == spec.benchmark) else {
            continue;
        };
        if benchmark.scope() == Scope::Unspecified {
            return Err(PlanError::UnknownScope(benchmark.name.clone()));
        }
        let setup_values: BTreeMap<_, _> = (benchmark.parameters.iter())
            .filter(|parameter| parameter.part_of_setup)
            .filter_map(|parameter| spec.params.get_key_value(&parameter.name))
            .collect();
        let needs_no_gpu = (benchmark.without_gpu.iter()).any(|sweep| {
            spec.params
                .get(&sweep.name)
                .is_some_and(|value| sweep.values.contains(value))
        });
        let on_gpu = benchmark.on_gpu && !needs_no_gpu;
        let stage = *by_setup
            .entry((&benchmark.setup, setup_values, on_gpu))
            .or_insert_with(|| {
                stages.push(Stage {
                    scope: benchmark.scope,
                    on_gpu,
                    ..Stage::default()
                });
                stages.len() - 1
            });
        let stage = &mut stages[stage];
        stage.specs.push(index as u32);
        stage.holds_host |= benchmark.holds_host;
        stage.holds_network |= benchmark.holds_network;
    }
    Ok(stages)
}
