//! Made-up nodes and benchmarks for unit tests.

use fleetmark_proto::v1::{Gpu, Inventory, Node};
use proptest::test_runner::{Config, RngSeed};

/// Property tests that take the same cases every time.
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
