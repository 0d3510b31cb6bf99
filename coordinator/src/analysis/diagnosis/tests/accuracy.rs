//! How often the diagnosis names what was planted.

use std::{collections::BTreeMap, fmt, ops::Range, sync::Mutex, thread};

use fleetmark_proto::v1::{Finding, FindingKind, Pattern, Plan, Verdict};

use super::{
    draw::{self, Drawn, Measure},
    label,
    rig::{self, Rig},
};

const EVERYTHING: &str = "All fleets";

#[derive(Clone, Copy, Default)]
struct Share(usize, usize);

impl Share {
    fn count(&mut self, holds: bool) {
        *self = Self(self.0 + usize::from(holds), self.1 + 1);
    }

    fn percent(self) -> f64 {
        100.0 * self.0 as f64 / self.1 as f64
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1 {
            0 => Ok(()),
            all => write!(f, "{:.1}% of {all}", self.percent()),
        }
    }
}

#[derive(Default)]
struct Score {
    named: Share,
    true_findings: Share,
    false_alarms: Share,
}

/// By whether there were retests, and by kind of fleet or of fault.
type Scores = BTreeMap<(bool, String), Score>;

/// The pairs, and whether they are scanned.
const METHODS: [(Pattern, bool); 3] = [
    (Pattern::All, false),
    (Pattern::All, true),
    (Pattern::Quick, false),
];

fn compete(seeds: Range<u64>, most_nodes: usize, (pattern, scan): (Pattern, bool)) -> Scores {
    let (seeds, scores) = (Mutex::new(seeds), Mutex::new(Scores::new()));
    let work = || {
        for seed in std::iter::from_fn(|| seeds.lock().unwrap().next()) {
            let drawn = draw::fleet(seed, most_nodes, pattern == Pattern::All);
            let plan = match drawn.measure {
                Measure::Latency => rig::atomics(),
                Measure::Bandwidth => rig::puts(),
                Measure::Local => rig::one_spec("gpu.stream"),
            };
            let pattern = pattern.into();
            let rig = Rig::run(
                &drawn.text,
                Plan {
                    pattern,
                    scan,
                    ..plan
                },
            );
            let scores = &mut scores.lock().unwrap();
            score(scores, &drawn, true, rig.verdict());
            score(
                scores,
                &drawn,
                false,
                rig.verdict_before_retests.as_ref().unwrap(),
            );
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    scores.into_inner().unwrap()
}

/// Prints the fleet if the diagnosis got it wrong.
fn score(scores: &mut Scores, drawn: &Drawn, has_retests: bool, verdict: &Verdict) {
    // With no topology, a narrow uplink cannot be told from design, so `undecided` is right too.
    let found = verdict.findings.iter().map(label);
    let found = Vec::from_iter(found.map(|it| it.replace("undecided above", "switch above")));
    let is_true = |finding: &Finding| match finding.kind() {
        FindingKind::Fabric => drawn.has_collisions,
        FindingKind::Undecided => {
            (drawn.planted.iter()).any(|it| it.nodes.iter().any(|it| finding.nodes.contains(it)))
        }
        _ => drawn.planted.iter().any(|it| it.label == label(finding)),
    };
    let topology = if drawn.has_topology {
        "With a topology"
    } else {
        "With no topology"
    };
    let mut rows = vec![
        EVERYTHING.into(),
        topology.into(),
        format!("{:?}", drawn.measure),
    ];
    rows.extend(drawn.has_collisions.then(|| "With collisions".into()));
    rows.extend(
        drawn
            .has_many_faults
            .then(|| "With 10 to 60% faulty".into()),
    );
    for row in rows {
        let score = scores.entry((has_retests, row)).or_default();
        (drawn.planted.iter()).for_each(|it| score.named.count(found.contains(&it.label)));
        (verdict.findings.iter()).for_each(|it| score.true_findings.count(is_true(it)));
        if drawn.planted.is_empty() {
            score.false_alarms.count(
                verdict
                    .findings
                    .iter()
                    .any(|it| it.kind() != FindingKind::Fabric),
            );
        }
    }
    for fault in &drawn.planted {
        let score = scores
            .entry((has_retests, format!("fault: {}", fault.kind)))
            .or_default();
        score.named.count(found.contains(&fault.label));
    }
    let missed = drawn.planted.iter().filter(|it| !found.contains(&it.label));
    let missed = Vec::from_iter(missed.map(|it| format!("{} ({})", it.label, it.kind)));
    let untrue = Vec::from_iter(verdict.findings.iter().filter(|it| !is_true(it)).map(label));
    if !missed.is_empty() || !untrue.is_empty() {
        let (measure, planted) = (drawn.measure, drawn.planted.len());
        let fleet = Vec::from_iter(drawn.text.lines().take(12)).join(", ");
        println!(
            "{measure:?}, retests = {has_retests}, {fleet}: of {planted}, missed {missed:?}, untrue {untrue:?}"
        );
    }
}

#[test]
fn small_seeded_fleets_have_their_faults_named_and_nothing_else() {
    for method in METHODS {
        let score = &compete(0..36, 20, method)[&(true, EVERYTHING.into())];
        assert!(score.named.1 > 20 && score.false_alarms.1 > 3);
        assert_eq!(score.named.0, score.named.1);
        assert_eq!(score.true_findings.0, score.true_findings.1);
    }
}

#[test]
#[ignore = "a benchmark that takes minutes: see docs/internals/diagnosis.md"]
fn accuracy_benchmark() {
    let seeds = std::env::var("FLEETMARK_SEEDS").unwrap_or("2000000..2003000".into());
    let (first, end) = seeds
        .split_once("..")
        .expect("FLEETMARK_SEEDS is as in 0..100");
    let seeds: Range<u64> = first.parse().unwrap()..end.parse().unwrap();
    let all = METHODS.map(|method @ (pattern, scan)| {
        let scores = compete(seeds.clone(), 256, method);
        let flag = if scan { " --scan" } else { "" };
        println!("| Pairs | Retests | Fleets or faults | Named | Findings true | Healthy accused |");
        for ((has_retests, row), Score { named, true_findings, false_alarms }) in &scores {
            println!("| {pattern:?}{flag} | {has_retests} | {row} | {named} | {true_findings} | {false_alarms} |");
        }
        scores
    });
    for score in all.iter().map(|scores| &scores[&(true, EVERYTHING.into())]) {
        assert!(score.named.percent() >= 99.0 && score.true_findings.percent() >= 99.0);
        assert!(score.false_alarms.percent() <= 0.5);
    }
}
