//! Names each changed part of a benchmark once: a node, not its GPUs; a GPU, not its links.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    evidence::{Evidence, Sign, label},
    noise,
    outcome::{Change, Judged, Kind, Part},
    pairing::{Ends, Pairing},
};
use crate::hostlist;

const MAX_LISTED: usize = 1000;

/// The share of cells that become much worse by chance, and much better.
#[derive(Clone, Copy)]
pub struct Strays([f64; 2]);

impl Strays {
    /// Chance has no direction, so the outliers of one direction gauge those of the other.
    pub fn among(benchmarks: &[Evidence]) -> Self {
        let cells: usize = benchmarks.iter().map(|evidence| evidence.cells).sum();
        Self([1, 0].map(|opposite| {
            let counts = benchmarks.iter().map(|e| e.outliers[opposite] + e.cleared);
            match counts.sum::<usize>() {
                0 => 0.0,
                seen => (seen as f64 + 2.0 * (seen as f64).sqrt()) / cells as f64,
            }
        }))
    }
}

/// `strays` are those of the whole comparison.
pub fn judge(pairing: &Pairing, evidence: Evidence, strays: Strays) -> Judged {
    let (sure, doubtful) = sift(&evidence, strays);
    let mut parts = roll_up(pairing, &evidence, &sure);
    let named: BTreeSet<_> = sure
        .keys()
        .filter(|(ends, _)| ends[0] == ends[1])
        .map(|(ends, _)| ends[0])
        .collect();
    let doubtful = doubtful
        .into_iter()
        .filter(|(ends, _)| !ends.iter().any(|end| named.contains(end)));
    parts.extend(doubtful.map(|(ends, sign)| Named::new(pairing, ends, Change::CannotTell, sign)));
    parts.sort_by(|a, b| {
        (a.change, a.kind)
            .cmp(&(b.change, b.kind))
            .then(b.sign.shift.abs().total_cmp(&a.sign.shift.abs()))
    });

    let certain = parts
        .iter()
        .map(|part| part.change)
        .filter(|&change| change < Change::CannotTell);
    let change = certain
        .chain(evidence.fleet.iter().map(|fleet| fleet.change))
        .min();
    let (spec, unit) = &pairing.specs[evidence.spec];
    Judged {
        benchmark: spec.benchmark.clone(),
        unit: unit.clone(),
        better: if evidence.higher_is_better {
            "higher"
        } else {
            "lower"
        },
        change: change.unwrap_or(Change::CannotTell),
        other_nodes: other_nodes(pairing, &evidence, &parts),
        unlisted_parts: parts.len().saturating_sub(MAX_LISTED),
        parts: parts
            .iter()
            .take(MAX_LISTED)
            .map(|named| named.part(pairing))
            .collect(),
        fleet: evidence.fleet,
    }
}

type Signs = BTreeMap<(Ends, Change), Sign>;

/// Parts the signs that stray cells would hardly give from those that they might.
fn sift(evidence: &Evidence, strays: Strays) -> (Signs, Vec<(Ends, Sign)>) {
    let own = Strays::among(std::slice::from_ref(evidence));
    let specs = BTreeSet::from_iter(evidence.fleet.iter().map(|fleet| &fleet.label)).len();
    let (mut sure, mut doubtful) = (Signs::new(), Vec::new());
    for (&(ends, change), &sign) in &evidence.signs {
        let direction = usize::from(sign.shift < 0.0);
        let rate = own.0[direction].max(strays.0[direction]);
        let cells = specs * if ends[0] == ends[1] { 1 } else { 2 };
        let parts = evidence.cells.div_ceil(cells) as f64;
        if sign.is_sure || parts * noise::chance(sign.hits, cells, rate) < noise::ALARM {
            sure.insert((ends, change), sign);
        } else {
            doubtful.push((ends, sign));
        }
    }
    (sure, doubtful)
}

/// A part, before it is put into words.
struct Named {
    kind: Kind,
    ends: Ends,
    change: Change,
    sign: Sign,
}

impl Named {
    fn new(pairing: &Pairing, ends: Ends, change: Change, sign: Sign) -> Self {
        let kind = match pairing.endpoints[ends[0] as usize].gpu {
            _ if ends[0] != ends[1] => Kind::Link,
            Some(_) => Kind::Gpu,
            None => Kind::Node,
        };
        Self {
            kind,
            ends,
            change,
            sign,
        }
    }

    fn part(&self, pairing: &Pairing) -> Part {
        let [a, b] = self.ends.map(|end| &pairing.endpoints[end as usize]);
        let mut subjects = match self.kind {
            Kind::Node => vec![a.node.clone()],
            Kind::Gpu => vec![a.to_string()],
            Kind::Link => vec![a.to_string(), b.to_string()],
        };
        subjects.sort_by(|a, b| hostlist::natural_cmp(a, b));
        let has_values = !matches!(self.change, Change::Failing | Change::Recovered);
        Part {
            kind: self.kind,
            subjects,
            change: self.change,
            factor: has_values.then(|| self.sign.shift.exp()),
            params: pairing.specs[self.sign.spec].0.params.clone(),
            label: label(pairing, self.sign.spec),
        }
    }
}

fn node(pairing: &Pairing, end: u32) -> &str {
    &pairing.endpoints[end as usize].node
}

fn roll_up(pairing: &Pairing, evidence: &Evidence, sure: &Signs) -> Vec<Named> {
    let mut sizes: BTreeMap<&str, usize> = BTreeMap::new();
    for &end in evidence.endpoints.keys() {
        *sizes.entry(node(pairing, end)).or_default() += 1;
    }
    let mut parts = Vec::new();
    let mut in_nodes: BTreeMap<_, Vec<Named>> = BTreeMap::new();
    for (&(ends, change), &sign) in sure {
        let named = Named::new(pairing, ends, change, sign);
        if named.kind != Kind::Link {
            in_nodes
                .entry((node(pairing, ends[0]), change))
                .or_default()
                .push(named);
        } else if !ends
            .iter()
            .any(|&end| sure.contains_key(&([end; 2], change)))
        {
            parts.push(named);
        }
    }
    for ((node, _), mut members) in in_nodes {
        if members.len() == sizes[node] {
            members.sort_by(|a, b| a.sign.shift.total_cmp(&b.sign.shift));
            let middle = members.swap_remove(members.len() / 2);
            parts.push(Named {
                kind: Kind::Node,
                ..middle
            });
        } else {
            parts.extend(members);
        }
    }
    parts
}

fn other_nodes(
    pairing: &Pairing,
    evidence: &Evidence,
    parts: &[Named],
) -> BTreeMap<Change, String> {
    let mut nodes: BTreeMap<&str, Change> = BTreeMap::new();
    for (&end, &change) in &evidence.endpoints {
        let known = nodes.entry(node(pairing, end)).or_insert(change);
        *known = change.min(*known);
    }
    for part in parts.iter().filter(|part| part.kind != Kind::Link) {
        nodes.remove(node(pairing, part.ends[0]));
    }
    let with = |change| {
        hostlist::fold(
            nodes
                .iter()
                .filter(|(_, own)| **own == change)
                .map(|(node, _)| *node),
        )
    };
    nodes
        .values()
        .collect::<BTreeSet<_>>()
        .into_iter()
        .map(|&change| (change, with(change)))
        .collect()
}
