//! Benchmarks and their parameters.

use fleetmark_proto::{v1, v1::ParameterKind};
use fleetmark_results::specs;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::word;

/// A benchmark's description of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Benchmark {
    pub name: String,
    pub summary: String,
    pub unit: String,
    /// The statistic that a cell's value is, in words.
    pub headline: String,
    /// `lower` or `higher`.
    pub better: String,
    /// `local`, `pair`, `pair-in-node` or `group`.
    pub scope: String,
    pub on_gpu: bool,
    /// Its endpoints are RDMA ports.
    #[serde(default)]
    pub on_nic: bool,
    pub in_default_plan: bool,
    pub parameters: Vec<Parameter>,
    /// `latency`, `bandwidth` or `other`. Null in a run of the first release.
    pub quantity: Option<String>,
    /// Null unless it is a bandwidth whose limit one piece of hardware sets.
    pub bottleneck: Option<Bottleneck>,
}

/// The hardware whose peak a bandwidth should come close to, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bottleneck {
    /// `gpu-memory`, `gpu-memory-copy`, `pcie` or `link`.
    pub hardware: String,
    /// With a smaller size, the value shows latency or a cache.
    pub min_size: u64,
    /// If set, it holds only for these values of this parameter.
    pub only_with: Option<(String, Vec<String>)>,
}

impl From<v1::Bottleneck> for Bottleneck {
    fn from(bottleneck: v1::Bottleneck) -> Self {
        Self {
            hardware: word(bottleneck.hardware().as_str_name(), "HARDWARE_"),
            min_size: bottleneck.min_size,
            only_with: bottleneck.only_with.map(|it| (it.name, it.values)),
        }
    }
}

impl From<&v1::Benchmark> for Benchmark {
    fn from(benchmark: &v1::Benchmark) -> Self {
        Self {
            name: benchmark.name.clone(),
            summary: benchmark.summary.clone(),
            unit: benchmark.unit.clone(),
            headline: benchmark.headline.clone(),
            better: word(benchmark.better().as_str_name(), "BETTER_"),
            scope: word(benchmark.scope().as_str_name(), "SCOPE_"),
            on_gpu: benchmark.on_gpu,
            on_nic: benchmark.on_nic,
            in_default_plan: benchmark.in_default_plan.is_some(),
            parameters: benchmark.parameters.iter().map(Parameter::from).collect(),
            quantity: (benchmark.quantity() != v1::Quantity::Unspecified)
                .then(|| word(benchmark.quantity().as_str_name(), "QUANTITY_")),
            bottleneck: benchmark.bottleneck.clone().map(Bottleneck::from),
        }
    }
}

/// A parameter, with `choices` if it is a choice, `min` and `max` if it is a number, and `max`
/// bytes if it is text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Parameter {
    pub name: String,
    pub help: String,
    pub kind: String,
    pub choices: Option<Vec<String>>,
    pub min: Option<u64>,
    pub max: Option<u64>,
    /// Several defaults are a sweep.
    pub defaults: Vec<Value>,
    /// What it means to the analysis, if anything: `size`, `path` or `group`.
    pub role: Option<String>,
}

impl From<&v1::Parameter> for Parameter {
    fn from(parameter: &v1::Parameter) -> Self {
        let kind = parameter.kind();
        Self {
            name: parameter.name.clone(),
            help: parameter.help.clone(),
            kind: word(kind.as_str_name(), "PARAMETER_KIND_"),
            choices: (kind == ParameterKind::Choice).then(|| parameter.choices.clone()),
            min: specs::is_number(kind).then_some(parameter.min),
            max: (specs::is_number(kind) || kind == ParameterKind::Text).then_some(parameter.max),
            defaults: parameter
                .defaults
                .iter()
                .map(|d| specs::json_value(kind, d))
                .collect(),
            role: (parameter.role() != v1::ParameterRole::Unspecified)
                .then(|| word(parameter.role().as_str_name(), "PARAMETER_ROLE_")),
        }
    }
}

/// One benchmark with one value for every parameter.
#[derive(Default, Serialize)]
pub struct Spec {
    pub benchmark: String,
    pub params: Map<String, Value>,
}

impl Spec {
    pub fn new(benchmark: &v1::Benchmark, spec: &v1::Spec) -> Self {
        Self {
            benchmark: spec.benchmark.clone(),
            params: specs::json_params(benchmark, spec),
        }
    }
}
