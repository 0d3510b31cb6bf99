//! Made-up nodes and benchmarks for unit tests.

use fleetmark_proto::v1::{
    Benchmark, Gpu, Inventory, Node, Parameter, ParameterKind, Plan, Scope, Selection,
};
#[cfg(test)]
use proptest::test_runner::{Config, RngSeed};

/// Property tests that take the same cases every time.
#[cfg(test)]
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// A node on a host of its own.
pub fn node(name: &str, gpus: usize) -> Node {
    let gpu = |index| Gpu {
        uuid: format!("GPU-{name}-{index}"),
        pci_address: format!("0000:{index:02x}:00.0"),
        model: "Test GPU".into(),
        ..Gpu::default()
    };
    Node {
        name: name.into(),
        inventory: Some(Inventory {
            boot_id: format!("boot-{name}"),
            gpus: (0..gpus).map(gpu).collect(),
            ..Inventory::default()
        }),
        ..Node::default()
    }
}

/// "gpu.pair", "net.pair" and "host.local", each with `specs` values of one parameter.
pub fn catalogue(specs: usize) -> Vec<Benchmark> {
    let benchmark = |name: &str, scope: Scope| Benchmark {
        name: name.into(),
        setup: name.into(),
        unit: "us".into(),
        scope: scope.into(),
        on_gpu: name != "net.pair",
        holds_network: name == "net.pair",
        holds_host: name == "host.local",
        can_scan: name == "gpu.pair",
        parameters: vec![Parameter {
            name: "op".into(),
            kind: ParameterKind::Count.into(),
            max: 1000,
            defaults: (0..specs).map(|op| op.to_string()).collect(),
            ..Parameter::default()
        }],
        in_default_plan: Some(Selection::default()),
        ..Benchmark::default()
    };
    vec![
        benchmark("gpu.pair", Scope::Pair),
        benchmark("net.pair", Scope::Pair),
        benchmark("host.local", Scope::Local),
    ]
}

/// "gpu.group", with the parameters of "gpu.pair" and a `group`. No default plan has it.
#[cfg(test)]
pub fn group_benchmark(specs: usize) -> Benchmark {
    let mut benchmark = Benchmark {
        name: "gpu.group".into(),
        setup: "gpu.group".into(),
        scope: Scope::Group.into(),
        quantity: fleetmark_proto::v1::Quantity::Latency.into(),
        in_default_plan: None,
        ..catalogue(specs).swap_remove(0)
    };
    benchmark.parameters.push(Parameter {
        name: "group".into(),
        kind: ParameterKind::Choice.into(),
        choices: ["node", "rail", "leaf", "fleet", "unheard-of"]
            .map(String::from)
            .into(),
        defaults: vec!["fleet".into()],
        part_of_setup: true,
        role: fleetmark_proto::v1::ParameterRole::Group.into(),
        ..Parameter::default()
    });
    benchmark
}

/// One benchmark, in these kinds of group.
#[cfg(test)]
pub fn plan_in_groups(benchmark: &str, groups: &[&str]) -> Plan {
    Plan {
        params: vec![fleetmark_proto::v1::Sweep {
            name: "group".into(),
            values: groups.iter().map(|&it| it.into()).collect(),
        }],
        ..plan_of(benchmark)
    }
}

pub fn plan_of(benchmark: &str) -> Plan {
    Plan {
        benchmarks: vec![Selection::of(benchmark)],
        ..Plan::default()
    }
}

/// Nodes n0, n1 and so on.
pub fn fleet(nodes: usize, gpus: usize) -> Vec<Node> {
    (0..nodes).map(|n| node(&format!("n{n}"), gpus)).collect()
}
