//! Generates docs/run.schema.json.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::Value;

use super::{Benchmark, Cell, Events, FORMAT_VERSION, Finding, Node, Run, sign_off};
use crate::profile::KernelTable;

/// A run with its results. Fields and words may be added within a format version.
#[derive(JsonSchema)]
#[schemars(title = "A Fleetmark run")]
#[expect(dead_code, reason = "the document is streamed, and never built")]
struct Document<'a> {
    #[schemars(extend("const" = FORMAT_VERSION))]
    format_version: u32,
    run: Run,
    notes: Vec<String>,
    /// The worst first.
    findings: Vec<Finding>,
    /// Null unless the plan has limits.
    acceptance: Option<sign_off::Acceptance>,
    /// Null unless the run is a retest.
    follow_up: Option<sign_off::FollowUp>,
    /// Empty until the run has ended.
    events: Vec<Events>,
    nodes: Vec<Node>,
    benchmarks: Vec<Benchmark>,
    /// One row for each planned cell that has ended.
    results: Vec<Cell>,
    /// What the diagnosis measured again.
    retests: Vec<Cell>,
    /// Null unless the run was profiled.
    profile: Option<KernelTable<'a>>,
}

/// Fields that the first release did not write. Its exports are valid too.
const ADDED: &[(&str, &str)] = &[
    ("Inventory", "rdma_ports"),
    ("Gpu", "serial"),
    ("Gpu", "board_part_number"),
    ("Gpu", "slot"),
    ("Gpu", "vbios"),
    ("Gpu", "max_memory_clock_mhz"),
    ("Gpu", "memory_bus_bits"),
    ("Gpu", "nvswitch_links"),
    ("Gpu", "nvlink_megabytes_per_second"),
    ("Nic", "pci_address"),
    ("Nic", "guid"),
    ("Nic", "firmware"),
    ("Nic", "slot"),
    ("Nic", "pcie"),
    ("RdmaPort", "firmware"),
    ("Benchmark", "on_nic"),
    ("Node", "leaves"),
    ("Nic", "new_errors"),
    ("Nic", "is_virtual"),
    ("Cell", "atomics_by"),
    ("Cell", "members"),
    ("Cell", "left_out"),
    ("Cell", "algorithm"),
    ("Cell", "nics"),
    ("Cell", "fell_back"),
    ("Cell", "world_size"),
    ("Cell", "peak"),
    ("Coverage", "partial"),
    ("Benchmark", "quantity"),
    ("Benchmark", "bottleneck"),
    ("Parameter", "role"),
];

pub fn of_run() -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let generator = settings.into_generator();
    let mut schema = generator.into_root_schema_for::<Document>().to_value();
    for &(object, field) in ADDED {
        let required = schema["$defs"][object]["required"].as_array_mut();
        required.unwrap().retain(|name| name != field);
    }
    let required = schema["required"].as_array_mut();
    required.unwrap().retain(|name| {
        ["events", "acceptance", "follow_up"]
            .iter()
            .all(|added| name != added)
    });
    schema
}

#[test]
fn the_published_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/run.schema.json");
    let current = format!("{:#}\n", of_run());
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(path, &current).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == current,
        "run: UPDATE_SCHEMA=1 cargo test --workspace published_schema"
    );
}
