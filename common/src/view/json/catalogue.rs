//! Benchmarks and their parameters.

use crate::v1::{self, ParameterKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::word;
use crate::view::specs;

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
    pub scope: String,
    pub on_gpu: bool,
    pub in_default_plan: bool,
    pub parameters: Vec<Parameter>,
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
            in_default_plan: benchmark.in_default_plan.is_some(),
            parameters: benchmark.parameters.iter().map(Parameter::from).collect(),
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
}

impl From<&v1::Parameter> for Parameter {
    fn from(parameter: &v1::Parameter) -> Self {
        let kind = parameter.kind();
        Self {
            name: parameter.name.clone(),
            help: parameter.help.clone(),
            kind: word(kind.as_str_name(), "PARAMETER_KIND_"),
            choices: (kind == ParameterKind::Choice).then(|| parameter.choices.clone()),
            min: is_number(kind).then_some(parameter.min),
            max: (is_number(kind) || kind == ParameterKind::Text).then_some(parameter.max),
            defaults: parameter.defaults.iter().map(|d| value(kind, d)).collect(),
        }
    }
}

/// One benchmark with one value for every parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spec {
    pub benchmark: String,
    pub params: Map<String, Value>,
}

impl Spec {
    pub fn new(benchmark: &v1::Benchmark, spec: &v1::Spec) -> Self {
        let param = |name: &str| {
            let kind = specs::kind(benchmark, name);
            (name.to_owned(), value(kind, &spec.params[name]))
        };
        let names = specs::names(benchmark, &[spec]);
        Self {
            benchmark: spec.benchmark.clone(),
            params: names.into_iter().map(param).collect(),
        }
    }
}

fn is_number(kind: ParameterKind) -> bool {
    matches!(kind, ParameterKind::Count | ParameterKind::Bytes)
}

fn value(kind: ParameterKind, text: &str) -> Value {
    match text.parse::<u64>() {
        Ok(number) if is_number(kind) => number.into(),
        _ => text.into(),
    }
}
