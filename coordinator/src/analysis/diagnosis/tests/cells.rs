//! Cells written by hand, judged with no retest.

use std::time::Instant;

use fleetmark_proto::v1::{
    Benchmark, Better, End, Failure, GpuConditions, Layout, Measurement, Node, PcieLink, Scope,
    Spec, Stage, Status, Verdict,
};
use fleetmark_results::{Cell, Place};

use super::labels;
use crate::{analysis::diagnosis::Diagnosis, scheduling::engine::Review, testing::fleet};

/// A run of one bandwidth.
pub struct Run {
    layout: Layout,
    diagnosis: Diagnosis,
    shared: bool,
}

pub fn measured(value: f32) -> Measurement {
    Measurement {
        value: Some(value),
        ..Measurement::missing(Status::Ok, "")
    }
}

pub fn node(node: usize) -> Place {
    Place::new(node, None)
}

pub fn gpu(node: usize, gpu: usize) -> Place {
    Place::new(node, Some(gpu))
}

impl Run {
    pub fn new(nodes: Vec<Node>, scope: Scope) -> Self {
        let layout = Layout {
            benchmarks: vec![Benchmark {
                name: "copy".into(),
                unit: "GB/s".into(),
                better: Better::Higher.into(),
                scope: scope.into(),
                on_gpu: !nodes[0].gpus().is_empty(),
                ..Benchmark::default()
            }],
            specs: vec![Spec {
                benchmark: "copy".into(),
                ..Spec::default()
            }],
            stages: vec![Stage {
                specs: vec![0],
                scope: scope.into(),
                on_gpu: !nodes[0].gpus().is_empty(),
                ..Stage::default()
            }],
            nodes,
            ..Layout::default()
        };
        Self {
            diagnosis: Diagnosis::new(&layout),
            layout,
            shared: false,
        }
    }

    /// Nodes k0, k1 and so on, of which only the names are known.
    pub fn bare(nodes: usize) -> Self {
        let bare = |number| Node {
            name: format!("k{number}"),
            ..Node::default()
        };
        Self::new((0..nodes).map(bare).collect(), Scope::Pair)
    }

    pub fn add(&mut self, from: Place, to: Place, measurement: Measurement) {
        let cell = Cell {
            group: None,
            spec: 0,
            trip: (from, to),
            measurement,
            shared: self.shared,
            retest: 0,
        };
        self.diagnosis.add(&self.layout, &cell);
    }

    pub fn all_pairs(mut self, measure: impl Fn(usize, usize) -> Measurement) -> Verdict {
        let nodes = 0..self.layout.nodes.len();
        for from in nodes.clone() {
            for to in nodes.clone().filter(|&to| to != from) {
                self.add(node(from), node(to), measure(from, to));
            }
        }
        self.verdict()
    }

    /// One for each GPU or, with none, each node.
    fn locals(mut self, measurements: impl IntoIterator<Item = Measurement>) -> Verdict {
        let schedule =
            crate::scheduling::rounds::Schedule::new(&self.layout, &self.layout.stages[0]);
        for (&place, measurement) in schedule.places().iter().zip(measurements) {
            self.add(place, place, measurement);
        }
        self.verdict()
    }

    pub fn verdict(mut self) -> Verdict {
        match self.diagnosis.review(&self.layout, false) {
            Review::Verdict(verdict) => verdict,
            Review::Retest(_) => panic!("it may not retest"),
        }
    }
}

pub const NONE: [&str; 0] = [];
const COPIES: [f32; 4] = [13.9, 55.2, 54.8, 55.1];

fn under(conditions: GpuConditions, value: f32) -> Measurement {
    Measurement {
        from: Some(End {
            gpu: Some(conditions),
            ..End::default()
        }),
        ..measured(value)
    }
}

#[test]
fn sparse_pairs_of_which_most_are_slow_blame_one_node_and_leave_two_undecided() {
    let mut run = Run::bare(9);
    let rows = [
        (4, 1, 23.1),
        (2, 4, 22.9),
        (7, 8, 23.0),
        (1, 3, 46.2),
        (5, 2, 45.7),
    ];
    for (from, to, value) in rows {
        run.add(node(from), node(to), measured(value));
    }
    let verdict = run.verdict();
    assert_eq!(labels(&verdict), ["node k4", "undecided k7 k8"]);
    assert!(
        verdict
            .notes
            .last()
            .unwrap()
            .starts_with("this verdict covers 5 of 36 pairs")
    );
    assert!(verdict.findings.iter().all(|finding| !finding.confirmed));
}

#[test]
fn one_slow_gpu_of_four_is_blamed_with_its_pcie_link_beside_its_peers() {
    let copy = |value| {
        let conditions = GpuConditions {
            pcie: Some(PcieLink {
                generation: 5,
                width: if value < 20.0 { 4 } else { 16 },
                ..PcieLink::default()
            }),
            throttle_reasons: vec!["power-cap".into()],
            ..GpuConditions::default()
        };
        under(conditions, value)
    };
    let verdict = Run::new(fleet(1, 4), Scope::Local).locals(COPIES.map(copy));
    assert_eq!(labels(&verdict), ["gpu n0:0"]);
    assert_eq!(
        verdict.findings[0].summary,
        "GPU n0:0 measures 13.9 GB/s in copy, where 55.1 GB/s is normal. That is 3.96 times worse, \
         and was seen on n0:0. The PCIe link of n0:0 is Gen5 x4, and comparable GPUs have Gen5 x16. \
         The likely cause is its PCIe link, its NVLinks or its cooling. Check `nvidia-smi -q`, then \
         reseat the GPU."
    );
}

#[test]
fn a_gpu_is_not_judged_against_another_model_nor_a_slice_against_whole_gpus() {
    for is_slice in [false, true] {
        let mut nodes = fleet(1, 4);
        let first = &mut nodes[0].inventory.as_mut().unwrap().gpus[0];
        match is_slice {
            true => first.mig = true,
            false => first.model = "Older GPU".into(),
        }
        let verdict = Run::new(nodes, Scope::Local).locals(COPIES.map(measured));
        assert_eq!(labels(&verdict), NONE);
    }
}

#[test]
fn a_worker_on_the_far_socket_is_not_blamed_on_its_gpu() {
    let copy = |value| {
        let conditions = GpuConditions {
            numa_node: Some(u32::from(value < 20.0)),
            cpu_numa_nodes: vec![0],
            ..GpuConditions::default()
        };
        under(conditions, value)
    };
    let verdict = Run::new(fleet(1, 4), Scope::Local).locals(COPIES.map(copy));
    assert_eq!(labels(&verdict), NONE);
    assert!(verdict.notes[0].contains("far socket"));
}

#[test]
fn shared_gpus_and_agents_on_one_host_are_not_hardware_faults() {
    let mut run = Run::new(fleet(1, 4), Scope::Local);
    run.shared = true;
    assert_eq!(labels(&run.locals(COPIES.map(measured))), NONE);

    let mut crowd = fleet(4, 0);
    let apart = Run::new(crowd.clone(), Scope::Local).locals(COPIES.map(measured));
    assert_eq!(labels(&apart), ["node n0"]);
    for node in &mut crowd {
        node.inventory.as_mut().unwrap().boot_id = "one".into();
    }
    let together = Run::new(crowd.clone(), Scope::Local).locals(COPIES.map(measured));
    assert_eq!(labels(&together), NONE);
    let loopback = Run::new(crowd, Scope::Pair).all_pairs(|from, _| Measurement {
        path: "loopback".into(),
        ..measured(if from == 0 { 0.1 } else { 5.0 })
    });
    assert_eq!(labels(&loopback), NONE);
}

#[test]
fn hosts_that_differ_by_some_tens_of_percent_are_healthy() {
    let values = [10.0, 10.1, 9.9, 7.2, 10.0, 10.2].map(measured);
    assert_eq!(
        labels(&Run::new(fleet(6, 0), Scope::Local).locals(values)),
        NONE
    );

    let delay = |node: usize| 1.0 + 0.6 * (node as f32 / 24.0).powi(2);
    let run = Run::new(fleet(24, 0), Scope::Pair);
    let verdict = run.all_pairs(|from, to| measured(10.0 / (delay(from) + delay(to))));
    assert_eq!(labels(&verdict), NONE);
}

#[test]
fn a_node_that_is_slow_one_way_is_named_with_its_direction() {
    for (sends, words) in [(true, "when it sends"), (false, "when it receives")] {
        let is_slow = |from, to| 2 == if sends { from } else { to };
        let value = |from, to| measured(if is_slow(from, to) { 1.0 } else { 40.0 });
        let verdict = Run::bare(4).all_pairs(value);
        assert_eq!(labels(&verdict), ["node k2"]);
        assert!(verdict.findings[0].summary.contains(words));
    }
}

#[test]
fn skipped_and_cancelled_cells_are_no_evidence() {
    for status in [Status::Skipped, Status::Cancelled] {
        let verdict = Run::bare(4).all_pairs(|from, to| match from.min(to) {
            0 => Measurement::missing(status, "busy"),
            _ => measured(40.0),
        });
        assert_eq!(labels(&verdict), NONE);
    }
}

#[test]
fn what_fails_everywhere_blames_no_part_but_wrong_data_is_never_passed_over() {
    let everywhere = |failure| Run::bare(3).all_pairs(|_, _| Measurement::failed(failure, "no"));
    assert_eq!(labels(&everywhere(Failure::Crash)), NONE);
    assert_eq!(
        labels(&everywhere(Failure::WrongValue)),
        ["undecided k0 k1 k2"]
    );
}

#[test]
fn a_node_that_corrupts_now_and_then_is_one_finding() {
    let verdict = Run::bare(16).all_pairs(|from, to| match (from, to % 4) {
        (5, 0) => Measurement::failed(Failure::WrongValue, "a bit flipped"),
        _ => measured(40.0),
    });
    assert_eq!(labels(&verdict), ["node k5"]);
}

#[test]
#[ignore = "a benchmark: see docs/internals/performance.md"]
fn scale_benchmark() {
    const NODES: usize = 1024;
    let (started, mut rng) = (Instant::now(), fastrand::Rng::with_seed(1));
    let mut run = Run::new(fleet(NODES, 10), Scope::Pair);
    let pairs = (0..NODES).flat_map(|from| (0..NODES).map(move |to| (from, to)));
    for (from, to) in pairs.filter(|(from, to)| from != to) {
        for rail in 0..10 {
            let healthy = if from / 32 == to / 32 { 48.0 } else { 40.0 };
            let slowdown = if from == 7 || to == 7 { 1.3 } else { 1.0 };
            let value = healthy / slowdown * (0.97 + 0.06 * rng.f32());
            run.add(gpu(from, rail), gpu(to, rail), measured(value));
        }
    }
    let (added, verdict) = (started.elapsed(), run.verdict());
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find(|line| line.starts_with("VmHWM"));
    let reviewed = started.elapsed() - added;
    println!(
        "added in {added:.1?}, reviewed in {reviewed:.1?}, {}",
        peak.unwrap()
    );
    assert_eq!(labels(&verdict), ["node n7"]);
}

fn by_path(path: &str, atomics_by: &str, value: f32) -> Measurement {
    Measurement {
        path: path.into(),
        atomics_by: atomics_by.into(),
        ..measured(value)
    }
}

#[test]
fn pairs_between_nvlink_racks_are_neither_odd_nor_slow() {
    let verdict = Run::bare(12).all_pairs(|from, to| match from / 9 == to / 9 {
        true => by_path("direct", "gpu", 700.0),
        false => by_path("proxy:ibrc", "nic", 45.0),
    });
    assert_eq!(labels(&verdict), NONE);
}

#[test]
fn atomics_that_a_cpu_did_are_not_judged_against_those_that_a_nic_did() {
    let verdict = Run::bare(8).all_pairs(|from, to| match from == 2 || to == 2 {
        true => by_path("proxy:ibrc", "target-cpu", 20.0),
        false => by_path("proxy:ibrc", "nic", 45.0),
    });
    assert_eq!(labels(&verdict), NONE);
}

#[test]
fn a_node_whose_ibgda_needs_a_cpu_is_odd() {
    let path = |from, to| {
        if from == 2 || to == 2 {
            "ibgda:cpu"
        } else {
            "ibgda"
        }
    };
    let verdict = Run::bare(8).all_pairs(|from, to| by_path(path(from, to), "nic", 45.0));
    let [finding] = &verdict.findings[..] else {
        panic!("{verdict:#?}");
    };
    assert!(
        finding.subjects == ["k2"] && finding.summary.contains("ibgda:cpu"),
        "{finding:#?}"
    );
}
