//! Real agents and workers on a made-up NVSHMEM, which is in `fakes/nvshmem.c`.

use std::{collections::BTreeSet, fs};

use serde_json::Value;

use crate::{
    assert_full_matrix,
    fakes::{FakeCluster, Library, Variables},
    support::{Cell, cells},
};

const NODES: [&str; 7] = ["n0", "n1", "n2", "n3", "n4", "n5", "n6"];
const ATOMICS: &str = "--bench nvshmem.atomic --param op=add,fetch_add --format json";
const NETWORK: Variables = &[
    ("NVSHMEM_DISABLE_P2P", "1"),
    ("NVSHMEM_REMOTE_TRANSPORT", "ucx"),
    ("UCX_NET_DEVICES", "lo"),
];
const VERSION: &str = "#define NVSHMEM_VENDOR_MAJOR_VERSION 3\n\
                       #define NVSHMEM_VENDOR_MINOR_VERSION 4\n\
                       #define NVSHMEM_VENDOR_PATCH_VERSION 5\n";
const NVSHMEM: Library = Library {
    source: "nvshmem.c",
    names: &[
        "libnvshmem_host.so.3",
        "libnvrtc.so.12",
        "libnvJitLink.so.12",
    ],
    files: &[
        ("lib/libnvshmem_device.a", ""),
        ("include/nvshmem.h", ""),
        ("include/non_abi/nvshmem_version.h", VERSION),
        ("include/cuda_runtime_api.h", "#define CUDART_VERSION 12080"),
        ("include/crt/host_defines.h", ""),
        ("include/cuda/std/type_traits", ""),
    ],
};

fn run(cluster: &FakeCluster, flags: &str) -> Value {
    (cluster.fleet.client(&format!("submit {ATOMICS} {flags}"))).json()
}

/// The sizes of the worlds that started, or that stopped.
fn sizes(cluster: &FakeCluster, file: &str) -> String {
    fs::read_to_string(cluster.fleet.scratch().join(file)).unwrap()
}

/// The value tells which GPU's kernel ran, and on whose memory.
#[track_caller]
fn assert_is_of_its_own_pair(cell: &Cell) {
    let (from, to) = cell.pair();
    let [from, to] = [from, to].map(|node| node[1..].parse::<f64>().unwrap());
    let expected = 10.0 + from / 10.0 + to / 100.0;
    let is_right = cell.value.is_some_and(|it| (it - expected).abs() < 1e-4);
    assert!(is_right, "{cell:#?}");
}

/// The pairs with a cell that has no value, and why. All others must be right.
fn missing(run: &Value) -> BTreeSet<[String; 3]> {
    let cells = cells(run, "nvshmem");
    let nodes = run["nodes"].as_array().unwrap().len();
    assert_eq!(cells.len(), 2 * nodes * (nodes - 1));
    let (measured, rest): (Vec<_>, Vec<_>) = cells.iter().partition(|it| it.is_measured());
    measured.into_iter().for_each(assert_is_of_its_own_pair);
    let describe = |cell: &Cell| {
        let why = cell.failure.as_ref().unwrap_or(&cell.status);
        [cell.pair().0, cell.pair().1, why].map(String::from)
    };
    rest.into_iter().map(describe).collect()
}

#[test]
fn one_world_gives_each_cell_what_its_own_pairing_gives() {
    let cluster = FakeCluster::new(&NVSHMEM, &NODES, NETWORK, &[]);
    for (flags, world_size, sizes_so_far) in [
        ("--scan", Some(7), "7\n".to_owned()),
        ("", None, format!("7\n{}", "2\n".repeat(21))),
    ] {
        let run = run(&cluster, flags);
        assert_full_matrix(&run, "nvshmem", NODES.len());
        for cell in cells(&run, "nvshmem") {
            assert_is_of_its_own_pair(&cell);
            assert_eq!(cell.path.as_deref(), Some("proxy:ucx"));
            assert_eq!(cell.world_size, world_size);
        }
        assert_eq!(sizes(&cluster, "starts"), sizes_so_far);
        assert_eq!(sizes(&cluster, "stops"), sizes_so_far);
        let summary = cluster.fleet.client("show").stdout;
        assert_eq!(
            summary.contains("in worlds of up to 7"),
            world_size.is_some()
        );
    }
}

#[test]
fn agents_that_share_a_gpu_share_a_world() {
    let cluster = FakeCluster::new(&NVSHMEM, &NODES, &[("FAKE_GPU", "0")], &[]);
    let run = run(&cluster, "--scan");
    assert_full_matrix(&run, "nvshmem", NODES.len());
    assert!(
        cells(&run, "")
            .iter()
            .all(|it| it.path.as_deref() == Some("same-gpu"))
    );
    assert_eq!(sizes(&cluster, "starts"), "7\n");
}

#[test]
fn a_dead_link_costs_only_its_own_cells() {
    let cluster = FakeCluster::new(&NVSHMEM, &NODES, NETWORK, &[("FAKE_DEAD", "3")]);
    let run = run(&cluster, "--scan");
    let expected = [["n1", "n3", "unreachable"], ["n3", "n1", "unreachable"]];
    assert_eq!(
        missing(&run),
        expected.map(|it| it.map(String::from)).into()
    );
    assert_eq!(
        run["findings"].as_array().unwrap().len(),
        1,
        "{:#}",
        run["findings"]
    );
}

#[test]
fn a_wrong_value_costs_its_cell_and_not_the_world() {
    let cluster = FakeCluster::new(&NVSHMEM, &NODES, NETWORK, &[("FAKE_FAULT", "corrupt")]);
    let run = run(&cluster, "--scan");
    assert_eq!(
        missing(&run),
        [["n1", "n3", "wrong-value"].map(String::from)].into()
    );
    let starts = sizes(&cluster, "starts");
    let retests = starts.strip_prefix("7\n").unwrap();
    assert!(retests.lines().all(|size| size == "2"), "{starts}");
}

#[test]
fn a_kernel_that_hangs_costs_only_its_own_cells() {
    let cluster = FakeCluster::new(&NVSHMEM, &NODES[..4], NETWORK, &[("FAKE_FAULT", "hang")]);
    let run = run(&cluster, "--scan --timeout 5s");
    let expected = [["n1", "n3", "timeout"], ["n3", "n1", "timeout"]];
    assert_eq!(
        missing(&run),
        expected.map(|it| it.map(String::from)).into()
    );
}

#[test]
fn a_world_that_would_cost_its_pairs_their_direct_atomics_measures_nothing() {
    let of_all = [("FAKE_GPU", "0"), ("FAKE_FAULT", "bridged")];
    let cluster = FakeCluster::new(&NVSHMEM, &NODES[..4], &of_all, &[]);
    assert_full_matrix(&run(&cluster, "--scan"), "nvshmem", 4);
}

#[test]
fn pairs_that_would_take_different_paths_do_not_share_a_world() {
    // The second node alone has a GPU of its own.
    let of_all = [&NETWORK[1..], &[("FAKE_GPU", "0")]].concat();
    let cluster = FakeCluster::new(&NVSHMEM, &NODES[..4], &of_all, &[("FAKE_GPU", "1")]);
    let run = run(&cluster, "--scan");
    assert_full_matrix(&run, "nvshmem", 4);
    for cell in cells(&run, "nvshmem") {
        let path = if cell.touches("n1") {
            "proxy:ucx"
        } else {
            "same-gpu"
        };
        assert_eq!(cell.path.as_deref(), Some(path), "{cell:#?}");
    }
}
