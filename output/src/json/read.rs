//! From JSON back to the wire's types, as far as a baseline and a comparison need.

use fleetmark_proto::v1;
use serde_json::Value;

use super::{
    Benchmark, Node, Stats,
    catalogue::{Bottleneck, Parameter},
};

/// The inverse of `word`.
pub fn wire_name(word: &str, prefix: &str) -> String {
    format!("{prefix}{}", word.to_ascii_uppercase().replace('-', "_"))
}

/// A parameter's value, as a spec has it.
pub fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

impl From<Benchmark> for v1::Benchmark {
    fn from(benchmark: Benchmark) -> Self {
        let parameter = |Parameter {
                             name, kind, role, ..
                         }| {
            let kind = v1::ParameterKind::from_str_name(&wire_name(&kind, "PARAMETER_KIND_"));
            let role = role.and_then(|it| {
                v1::ParameterRole::from_str_name(&wire_name(&it, "PARAMETER_ROLE_"))
            });
            v1::Parameter {
                role: role.unwrap_or_default().into(),
                name,
                kind: kind.unwrap_or_default().into(),
                ..v1::Parameter::default()
            }
        };
        let better = v1::Better::from_str_name(&wire_name(&benchmark.better, "BETTER_"));
        let scope = v1::Scope::from_str_name(&wire_name(&benchmark.scope, "SCOPE_"));
        let quantity = (benchmark.quantity)
            .and_then(|it| v1::Quantity::from_str_name(&wire_name(&it, "QUANTITY_")));
        Self {
            name: benchmark.name,
            quantity: quantity.unwrap_or_default().into(),
            unit: benchmark.unit,
            better: better.unwrap_or_default().into(),
            scope: scope.unwrap_or_default().into(),
            on_gpu: benchmark.on_gpu,
            on_nic: benchmark.on_nic,
            bottleneck: benchmark.bottleneck.map(Into::into),
            parameters: benchmark.parameters.into_iter().map(parameter).collect(),
            ..Self::default()
        }
    }
}

impl From<Bottleneck> for v1::Bottleneck {
    fn from(bottleneck: Bottleneck) -> Self {
        let hardware = v1::Hardware::from_str_name(&wire_name(&bottleneck.hardware, "HARDWARE_"));
        Self {
            hardware: hardware.unwrap_or_default().into(),
            min_size: bottleneck.min_size,
            only_with: (bottleneck.only_with).map(|(name, values)| v1::Sweep { name, values }),
        }
    }
}

impl From<Node> for v1::Node {
    fn from(node: Node) -> Self {
        Self {
            name: node.name,
            topology: node.topology.unwrap_or_default(),
            leaves: node.leaves,
            inventory: node.inventory.map(Into::into),
            ..Self::default()
        }
    }
}

impl From<Stats> for v1::Stats {
    fn from(stats: Stats) -> Self {
        let figure = |figure: Option<f32>| figure.unwrap_or(f32::NAN);
        Self {
            count: stats.count,
            min: figure(stats.min),
            p50: figure(stats.p50),
            mean: figure(stats.mean),
            p99: figure(stats.p99),
            max: figure(stats.max),
            stddev: figure(stats.stddev),
        }
    }
}
