//! A made-up run of any size, with a slow node, a slow link and a GPU that corrupts.

use fleetmark_output::{FleetProfile, Results, Rows, RunData};
use fleetmark_proto::v1::{
    Benchmark, Better, CellResult, Coverage, Endpoint, Failure, Finding, FindingKind, JobProfile,
    KernelTotals, Layout, Measurement, Node, Parameter, ParameterKind, Profile, Run, RunState,
    Scope, Spec, Stats, Status, Symptom, Verdict,
};

use crate::{
    output::report::{budget::Budget, render},
    testing,
};

pub const HOSTILE: &str = "</script><img src=x onerror=alert(1)><!--script-->{title}";
pub const SLOW_NODE: usize = 1;
pub const CORRUPT_NODE: usize = 2;

#[derive(Clone, Copy)]
pub struct Sample {
    pub nodes: usize,
    pub gpus: usize,
    /// The specs of "gpu.pair". One of "gpu.local" follows them.
    pub sizes: usize,
    pub noise: f32,
    pub name: fn(usize) -> String,
}

/// A node and one of its GPUs.
type Place = (usize, usize);

impl Results for Sample {
    fn rows(&self) -> Rows<'_> {
        Box::new(self.results().map(Ok))
    }
}

impl Sample {
    pub fn render(self, budget: Budget) -> String {
        let mut data = RunData::new(self.run(), self.layout(), self);
        (data.verdict, data.profile) = self.verdict_and_profile();
        render(&data, budget).unwrap()
    }

    fn endpoint(self, (node, gpu): Place) -> Endpoint {
        Endpoint {
            nic: String::new(),
            node: (self.name)(node),
            gpu: Some(gpu as u32),
        }
    }

    /// From the last node to the first, on the first rail.
    fn slow_link(self) -> [Place; 2] {
        [(self.nodes - 1, 0), (0, 0)]
    }

    pub fn cells_in_a_spec(self) -> u64 {
        (self.nodes * self.gpus * (self.nodes - 1 + self.gpus - 1)) as u64
    }

    fn run(self) -> Run {
        let planned = self.cells_in_a_spec() * self.sizes as u64 + (self.nodes * self.gpus) as u64;
        let failed = 2 * (self.nodes - 1 + self.gpus - 1) as u64 * self.sizes as u64 + 1;
        Run {
            id: 7,
            state: RunState::Finished.into(),
            simulated: true,
            label: HOSTILE.into(),
            coverage: Some(Coverage {
                planned,
                ok: planned - failed,
                failed,
                ..Coverage::default()
            }),
            ..Run::default()
        }
    }

    pub fn layout(self) -> Layout {
        let node = |(index, node)| Node {
            name: (self.name)(index),
            topology: format!("spine.leaf{}", index / 32),
            labels: [("rack".into(), HOSTILE.into())].into(),
            ..with_identifiers(node)
        };
        let benchmark = |name: &str, scope: Scope| Benchmark {
            name: name.into(),
            summary: "Made-up bandwidth.".into(),
            headline: "median".into(),
            unit: "GB/s".into(),
            better: Better::Higher.into(),
            scope: scope.into(),
            on_gpu: true,
            parameters: vec![Parameter {
                name: "size".into(),
                kind: ParameterKind::Bytes.into(),
                ..Parameter::default()
            }],
            ..Benchmark::default()
        };
        let spec = |name: &str, halvings: usize| Spec {
            benchmark: name.into(),
            params: [("size".into(), (1 << 24 >> halvings).to_string())].into(),
        };
        let pairs = (0..self.sizes).map(|size| spec("gpu.pair", size));
        let nodes = testing::fleet(self.nodes, self.gpus).into_iter();
        Layout {
            nodes: nodes.enumerate().map(node).collect(),
            benchmarks: vec![
                benchmark("gpu.pair", Scope::Pair),
                benchmark("gpu.local", Scope::Local),
            ],
            specs: pairs.chain([spec("gpu.local", 0)]).collect(),
            notes: vec![HOSTILE.into()],
            ..Layout::default()
        }
    }

    fn verdict_and_profile(self) -> (Option<Verdict>, Option<FleetProfile>) {
        let finding = |kind: FindingKind, symptom: Symptom, subjects: &[String]| {
            let node = |subject: &String| subject.split(':').next().unwrap().to_owned();
            Finding {
                kind: kind.into(),
                symptom: symptom.into(),
                subjects: subjects.into(),
                nodes: subjects.iter().map(node).collect(),
                benchmark: "gpu.pair".into(),
                summary: HOSTILE.into(),
                confirmed: true,
                factor: None,
                ..Finding::default()
            }
        };
        let link = self.slow_link().map(|end| self.endpoint(end).to_string());
        let corrupt = self.endpoint((CORRUPT_NODE, 0)).to_string();
        let findings = vec![
            finding(FindingKind::Gpu, Symptom::Corrupt, &[corrupt]),
            finding(FindingKind::Node, Symptom::Slow, &[(self.name)(SLOW_NODE)]),
            finding(FindingKind::Link, Symptom::Slow, &link),
            Finding {
                benchmark: String::new(),
                ..finding(FindingKind::Node, Symptom::Odd, &[(self.name)(0)])
            },
        ];
        let kernel = KernelTotals {
            name: HOSTILE.into(),
            count: 2,
            min_ns: 1000,
            max_ns: 3000,
            total_ns: 4000,
        };
        let job = JobProfile {
            profile: Some(Profile {
                backend: "cupti".into(),
                kernels: vec![kernel],
                launches: Vec::new(),
            }),
            ..JobProfile::default()
        };
        let verdict = Verdict {
            findings,
            ..Verdict::default()
        };
        (
            Some(verdict),
            FleetProfile::merge([Ok(job)].into_iter()).ok(),
        )
    }

    fn results(self) -> impl Iterator<Item = CellResult> {
        let Self { nodes, gpus, .. } = self;
        let places = move || (0..nodes * gpus).map(move |at| (at / gpus, at % gpus));
        let partners = move |from: Place| {
            let rail = (0..nodes).map(move |node| (node, from.1));
            let inside = (0..gpus).map(move |gpu| (from.0, gpu));
            rail.chain(inside).filter(move |&to| to != from)
        };
        let trips = places().flat_map(move |from| partners(from).map(move |to| (from, Some(to))));
        let pairs =
            trips.flat_map(move |(from, to)| (0..self.sizes).map(move |spec| (spec, from, to)));
        let locals = places().map(move |place| (self.sizes, place, None));
        let mut random = fastrand::Rng::with_seed(1);
        let cells = pairs.chain(locals).map(move |(spec, from, to)| {
            let noise = 1.0 + self.noise * (random.f32() + random.f32() - 1.0) * 6f32.sqrt();
            self.cell(spec, from, to, noise)
        });
        let [from, to] = self.slow_link();
        cells.chain([CellResult {
            retest: 1,
            ..self.cell(0, from, Some(to), 0.01)
        }])
    }

    fn cell(self, spec: usize, from: Place, to: Option<Place>, noise: f32) -> CellResult {
        let ends = [from, to.unwrap_or(from)];
        let healthy = match ends.map(|(node, _)| node) {
            [a, b] if a == b => 360.0,
            [a, b] if a / 32 == b / 32 => 48.0,
            _ => 36.0,
        };
        let slowdown = match ends {
            _ if ends == self.slow_link() => 3.0,
            [(SLOW_NODE, _), _] | [_, (SLOW_NODE, _)] => 1.6,
            _ => 1.0,
        };
        let value = healthy * noise / slowdown / (1.0 + 0.3 * spec as f32);
        let measurement = match ends.contains(&(CORRUPT_NODE, 0)) {
            true => Measurement::failed(Failure::WrongValue, HOSTILE),
            false => measured(value),
        };
        CellResult {
            spec: spec as u32,
            from: Some(self.endpoint(from)),
            to: to.map(|to| self.endpoint(to)),
            measurement: Some(measurement),
            ..CellResult::default()
        }
    }
}

/// As long as real ones, since those must fit the page.
fn with_identifiers(mut node: Node) -> Node {
    for gpu in node.inventory.iter_mut().flat_map(|it| &mut it.gpus) {
        gpu.model = "NVIDIA H100 80GB HBM3".into();
        gpu.uuid = format!("{:0<40}", gpu.uuid);
        gpu.serial = "1650000000000".into();
        gpu.board_part_number = "000-00000-0000-000".into();
        gpu.slot = "module 1".into();
        gpu.vbios = "00.00.00.00.00".into();
    }
    node
}

pub fn measured(value: f32) -> Measurement {
    Measurement {
        value: Some(value),
        stats: Some(Stats {
            count: 100,
            min: value * 0.9,
            p50: value,
            mean: value * 0.99,
            p99: value * 1.03,
            max: value * 1.04,
            stddev: value * 0.012,
        }),
        path: "ibgda".into(),
        ..Measurement::missing(Status::Ok, "")
    }
}
