use fastrand::Rng;
use fleetmark_proto::v1::{Endpoint, Status};
use serde_json::{Value, json};

use super::{
    Pairing, Side,
    outcome::{Change, Comparison, Kind, Origin},
    pairing::{Reading, Row},
};
use crate::view::json::Spec;

/// A node and its GPU.
type End = (usize, u32);

/// Two made-up runs of one benchmark.
#[derive(Clone, Copy)]
struct Runs {
    nodes: usize,
    gpus: u32,
    specs: u32,
    is_local: bool,
    unit: &'static str,
    noise: f32,
    spikes: f32,
    seed: u64,
}

const RUNS: Runs = Runs {
    nodes: 16,
    gpus: 2,
    specs: 1,
    is_local: false,
    unit: "us",
    noise: 0.02,
    spikes: 0.0,
    seed: 0,
};

impl Runs {
    fn cells(self) -> Vec<(End, End)> {
        let ends: Vec<_> = (0..self.nodes)
            .flat_map(|node| (0..self.gpus).map(move |gpu| (node, gpu)))
            .collect();
        let pairs = ends
            .iter()
            .flat_map(|&from| ends.iter().map(move |&to| (from, to)));
        pairs
            .filter(|(a, b)| (a == b) == self.is_local && (a.0 == b.0 || a.1 == b.1))
            .collect()
    }

    fn row(self, spec: usize, (from, to): (End, End), worse: f32) -> Row {
        let end = |(node, gpu): End| Endpoint {
            node: format!("n{node}"),
            gpu: Some(gpu),
        };
        let value = if self.unit == "us" {
            worse
        } else {
            1.0 / worse
        };
        let status = if worse.is_nan() {
            Status::Timeout
        } else {
            Status::Ok
        };
        let reading = Reading::new(status, Some(value));
        Row {
            spec,
            from: end(from),
            to: (!self.is_local).then(|| end(to)),
            reading,
            stats: None,
            is_retest: false,
        }
    }

    /// `worse` is how many times worse a cell is in the second run, or NaN if it fails.
    fn pair(self, worse: impl Fn(End, End) -> f32) -> Pairing {
        let (mut pairing, mut random) = (Pairing::default(), Rng::with_seed(self.seed));
        for side in [Side::Before, Side::After] {
            for op in 0..self.specs {
                let spec = Spec {
                    benchmark: "demo".into(),
                    params: [("op".into(), op.into())].into_iter().collect(),
                };
                let spec = pairing.spec(&spec, self.unit).unwrap();
                for (from, to) in self.cells() {
                    let normal = (0..12).map(|_| random.f32()).sum::<f32>() - 6.0;
                    let spike = if random.f32() < self.spikes {
                        2.0 + 8.0 * random.f32()
                    } else {
                        1.0
                    };
                    let planted = if side == Side::After {
                        worse(from, to)
                    } else {
                        1.0
                    };
                    let row = self.row(
                        spec,
                        (from, to),
                        planted * spike * (self.noise * normal).exp(),
                    );
                    pairing.add(side, row).unwrap();
                }
            }
            pairing.finish(side, Origin::default());
        }
        pairing
    }

    fn compare(self, worse: impl Fn(End, End) -> f32) -> Comparison {
        super::judge(self.pair(worse), 5.0)
    }
}

fn by(factor: f32, hit: impl Fn(End, End) -> bool) -> impl Fn(End, End) -> f32 {
    move |from, to| if hit(from, to) { factor } else { 1.0 }
}

fn certain(comparison: &Comparison) -> Vec<(Change, Kind, String)> {
    let parts = comparison.benchmarks[0]
        .parts
        .iter()
        .filter(|part| part.change < Change::CannotTell);
    parts
        .map(|part| (part.change, part.kind, part.subjects.join(" ")))
        .collect()
}

#[test]
fn healthy_fleets_show_no_regression() {
    for seed in 0..120 {
        let runs = Runs {
            nodes: [3, 4, 8, 24][seed as usize % 4],
            noise: [0.01, 0.03, 0.05][seed as usize % 3],
            specs: 2,
            is_local: seed % 5 == 0,
            // In a small fleet, only a retest tells a spike from a fault.
            spikes: if seed % 4 == 3 && seed % 5 != 0 {
                0.005
            } else {
                0.0
            },
            seed,
            ..RUNS
        };
        let comparison = runs.compare(|_, _| 1.0);
        assert!(
            !comparison.is_regression(),
            "seed {seed}: {:?}",
            certain(&comparison)
        );
    }
}

#[test]
fn a_slower_node_is_said_once_even_if_it_is_in_most_cells() {
    for (nodes, unit) in [(3, "us"), (4, "GB/s"), (16, "us"), (16, "GB/s")] {
        let comparison = Runs {
            nodes,
            unit,
            ..RUNS
        }
        .compare(by(1.4, |from, to| from.0 == 1 || to.0 == 1));
        assert_eq!(
            certain(&comparison),
            [(Change::Slower, Kind::Node, "n1".into())],
            "{nodes}"
        );
        assert!(
            comparison.benchmarks[0]
                .fleet
                .iter()
                .all(|fleet| fleet.change > Change::Faster)
        );
    }
}

#[test]
fn a_gpu_a_direction_and_a_link_are_told_apart() {
    let is_link = |a: End, b: End| [a.min(b), a.max(b)] == [(2, 1), (9, 1)];
    type Hit<'a> = &'a dyn Fn(End, End) -> bool;
    let cases: [(Hit, _, _); 4] = [
        (
            &|from, to| from == (5, 1) || to == (5, 1),
            Kind::Gpu,
            "n5:1",
        ),
        (&|_, to| to.0 == 5, Kind::Node, "n5"),
        (&is_link, Kind::Link, "n2:1 n9:1"),
        (
            &|from, to| is_link(from, to) && from < to,
            Kind::Link,
            "n2:1 n9:1",
        ),
    ];
    for (hit, kind, name) in cases {
        for (factor, change) in [
            (1.5, Change::Slower),
            (0.6, Change::Faster),
            (f32::NAN, Change::Failing),
        ] {
            let comparison = RUNS.compare(by(factor, hit));
            assert_eq!(certain(&comparison), [(change, kind, name.into())]);
            assert_eq!(comparison.is_regression(), change != Change::Faster);
        }
    }
}

#[test]
fn a_local_benchmark_names_its_slower_gpu() {
    let comparison = Runs {
        is_local: true,
        ..RUNS
    }
    .compare(by(1.5, |from, _| from == (3, 0)));
    assert_eq!(
        certain(&comparison),
        [(Change::Slower, Kind::Gpu, "n3:0".into())]
    );
}

#[test]
fn a_change_of_the_whole_fleet_names_no_part() {
    for (factor, change) in [
        (1.1, Change::Slower),
        (1.02, Change::Same),
        (0.8, Change::Faster),
        (f32::NAN, Change::Failing),
    ] {
        let comparison = RUNS.compare(|_, _| factor);
        assert_eq!(
            (comparison.benchmarks[0].change, certain(&comparison)),
            (change, vec![])
        );
    }
}

#[test]
fn much_noise_is_neither_the_same_nor_slower() {
    let comparison = Runs {
        nodes: 4,
        noise: 0.4,
        ..RUNS
    }
    .compare(|_, _| 1.1);
    assert_eq!(comparison.benchmarks[0].change, Change::CannotTell);
}

#[test]
fn among_spikes_a_link_counts_by_its_many_cells_or_by_a_retest() {
    let is_link = |a: End, b: End| [a.min(b), a.max(b)] == [(2, 1), (9, 1)];
    let link = [(Change::Slower, Kind::Link, "n2:1 n9:1".to_owned())];
    let spiky = Runs {
        nodes: 32,
        spikes: 0.003,
        ..RUNS
    };
    assert_eq!(
        certain(&Runs { specs: 3, ..spiky }.compare(by(2.0, is_link))),
        link
    );
    for (retest, expected) in [(None, &[][..]), (Some(1.0), &[]), (Some(2.0), &link)] {
        let mut pairing = spiky.pair(by(2.0, |from, to| is_link(from, to) && from < to));
        if let Some(worse) = retest {
            let row = Row {
                is_retest: true,
                ..spiky.row(0, ((2, 1), (9, 1)), worse)
            };
            pairing.add(Side::After, row).unwrap();
        }
        assert_eq!(certain(&super::judge(pairing, 5.0)), expected, "{retest:?}");
    }
}

fn document(value: f32) -> Value {
    json!({
        "results": [{"benchmark": "demo", "params": {}, "from": {"node": "n1", "gpu": null},
                     "to": null, "status": "ok", "value": value, "unit": "GB/s", "later": 1}],
        "run": {"id": 1, "state": "finished", "simulated": value < 2.0},
        "format_version": 1,
    })
}

fn read(pairing: &mut Pairing, side: Side, bytes: &[u8]) -> anyhow::Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    super::read_file(pairing, side, file.path())
}

#[test]
fn a_file_is_read_in_any_order_and_as_windows_saves_it() {
    let mut pairing = Pairing::default();
    let [before, after] = [3.0, 1.0].map(|value| format!("\u{feff}{:#}\r\n", document(value)));
    let wide: Vec<_> = after.encode_utf16().flat_map(u16::to_le_bytes).collect();
    read(&mut pairing, Side::Before, before.as_bytes()).unwrap();
    read(&mut pairing, Side::After, &wide).unwrap();
    let comparison = super::judge(pairing, 5.0);
    assert!(comparison.is_regression());
    assert!(comparison.warnings()[0].starts_with("Run B is SIMULATED and the other is REAL"));
}

#[test]
fn a_file_that_is_no_whole_run_is_refused_with_the_cause() {
    let whole = document(1.0).to_string();
    for (text, cause) in [
        ("", "EOF"),
        ("from,to,value\n", "line 1"),
        ("[]", "an object with `run` and `results`"),
        (
            r#"{"format_version": 1, "runs": []}"#,
            "missing field `results`",
        ),
        (r#"{"format_version": 2}"#, "format version 2"),
        (&whole[..whole.len() - 1], "EOF"),
        (&whole.repeat(2), "trailing"),
        (&whole.replace("1.0", "null"), "has no value"),
    ] {
        let error = read(&mut Pairing::default(), Side::Before, text.as_bytes()).unwrap_err();
        let error = format!("{error:#}");
        assert!(
            error.contains("is not a whole run") && error.contains(cause),
            "{error}"
        );
    }
}
