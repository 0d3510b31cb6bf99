//! How often the diagnosis names what was planted, beside two simple rules.

use std::{collections::BTreeMap, fmt, ops::Range, sync::Mutex, thread};

use fleetmark_proto::v1::{Pattern, Plan};

use super::{
    draw::{self, Drawn},
    labels,
    rig::{self, Rig},
};
use crate::schedule::Place;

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
        write!(f, "{:.1}% ({} of {})", self.percent(), self.0, self.1)
    }
}

#[derive(Default)]
struct Score {
    named: Share,
    true_findings: Share,
    false_alarms: Share,
}

impl Score {
    fn add(&mut self, planted: &[String], found: &[String]) {
        (planted.iter()).for_each(|fault| self.named.count(found.contains(fault)));
        (found.iter()).for_each(|finding| self.true_findings.count(planted.contains(finding)));
        if planted.is_empty() {
            self.false_alarms.count(!found.is_empty());
        }
    }

    /// A rule flags pairs and names no part, so it is let off lightly: a fault counts as named if
    /// any pair of its nodes is flagged, and a flag as true if it touches any faulty node.
    fn add_flags(&mut self, drawn: &Drawn, flagged: &[(Place, Place)]) {
        let touches = |nodes: &[usize], (a, b): (Place, Place)| {
            nodes.contains(&a.node()) || nodes.contains(&b.node())
        };
        for fault in &drawn.planted {
            (self.named).count(flagged.iter().any(|&pair| touches(&fault.nodes, pair)));
        }
        for &pair in flagged {
            let mut faults = drawn.planted.iter();
            (self.true_findings).count(faults.any(|fault| touches(&fault.nodes, pair)));
        }
        if drawn.planted.is_empty() {
            self.false_alarms.count(!flagged.is_empty());
        }
    }
}

/// The plan's cells between nodes. Those inside a node are so much faster that no rule would
/// stand a chance with them.
fn latencies(rig: &Rig) -> Vec<((Place, Place), f32)> {
    let batches = rig.batches.iter();
    let batches = batches.filter(|it| it.retest == 0 && it.places.0.node() != it.places.1.node());
    let cells = batches.flat_map(|batch| batch.cells.iter().map(|cell| (batch.places, cell)));
    Vec::from_iter(cells.map(|(pair, cell)| (pair, cell.measurement.value())))
}

/// By judge.
type Scores = BTreeMap<&'static str, Score>;

fn compete(seeds: Range<u64>, most_nodes: usize, pattern: Pattern) -> Scores {
    let (seeds, scores) = (Mutex::new(seeds), Mutex::new(Scores::new()));
    let plan = Plan {
        pattern: pattern.into(),
        ..rig::atomics()
    };
    let work = || {
        for seed in std::iter::from_fn(|| seeds.lock().unwrap().next()) {
            let drawn = draw::fleet(seed, most_nodes, pattern == Pattern::All);
            let rig = Rig::run(&drawn.text, plan.clone());
            let scores = &mut scores.lock().unwrap();
            score_diagnosis(scores, &drawn, &rig);
            score_rules(scores, &drawn, &rig);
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
fn score_diagnosis(scores: &mut Scores, drawn: &Drawn, rig: &Rig) {
    let planted = Vec::from_iter(drawn.planted.iter().map(|fault| fault.label.clone()));
    let found = labels(rig.verdict());
    let subset = match drawn.has_topology {
        true => "Fleetmark, with a topology",
        false => "Fleetmark, with no topology",
    };
    for judge in ["Fleetmark", subset] {
        scores.entry(judge).or_default().add(&planted, &found);
    }
    let missed = Vec::from_iter(planted.iter().filter(|it| !found.contains(it)));
    let untrue = Vec::from_iter(found.iter().filter(|it| !planted.contains(it)));
    if !missed.is_empty() || !untrue.is_empty() {
        let fleet = Vec::from_iter(drawn.text.lines().take(8)).join(", ");
        println!("{fleet}: missed {missed:?}, untrue {untrue:?}");
    }
}

fn score_rules(scores: &mut Scores, drawn: &Drawn, rig: &Rig) {
    let cells = latencies(rig);
    let values = || cells.iter().map(|cell| f64::from(cell.1));
    let least = values().fold(f64::INFINITY, f64::min);
    let mean = values().sum::<f64>() / cells.len() as f64;
    for (judge, limit) in [
        ("Over 2.1 times the minimum", 2.1 * least),
        ("Over the mean by 5%", 1.05 * mean),
    ] {
        let flagged = cells.iter().filter(|cell| f64::from(cell.1) > limit);
        let flagged = Vec::from_iter(flagged.map(|cell| cell.0));
        scores.entry(judge).or_default().add_flags(drawn, &flagged);
    }
}

#[test]
fn small_seeded_fleets_have_their_faults_named_and_nothing_else() {
    for pattern in [Pattern::All, Pattern::Quick] {
        let score = &compete(0..36, 20, pattern)["Fleetmark"];
        assert!(score.named.1 > 20 && score.false_alarms.1 > 3);
        assert_eq!(score.named.0, score.named.1);
        assert_eq!(score.true_findings.0, score.true_findings.1);
    }
}

#[test]
#[ignore = "a benchmark that takes minutes: see docs/diagnosis.md"]
fn accuracy_benchmark() {
    let seeds = std::env::var("FLEETMARK_SEEDS").unwrap_or("1000000..1001000".into());
    let (first, end) = seeds
        .split_once("..")
        .expect("FLEETMARK_SEEDS is as in 0..100");
    let seeds: Range<u64> = first.parse().unwrap()..end.parse().unwrap();
    let all = [Pattern::Quick, Pattern::All].map(|pattern| {
        let scores = compete(seeds.clone(), 256, pattern);
        println!("| Pairs | Judge | Faults named | Findings true | Healthy fleets accused |");
        for (judge, score) in &scores {
            let (named, true_findings) = (score.named, score.true_findings);
            let false_alarms = score.false_alarms;
            println!("| {pattern:?} | {judge} | {named} | {true_findings} | {false_alarms} |");
        }
        scores
    });
    for score in all.iter().map(|scores| &scores["Fleetmark"]) {
        assert!(score.named.percent() >= 99.0 && score.true_findings.percent() >= 99.0);
        assert!(score.false_alarms.percent() <= 1.0);
    }
}
