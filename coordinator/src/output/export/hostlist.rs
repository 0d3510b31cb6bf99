//! The faulty or the healthy nodes, as one hostlist. A node that is in doubt is in neither list.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

use anyhow::{Result, ensure};
use fleetmark_output::{RunData, follow_up, verdict};
use fleetmark_plan::hostlist;
use fleetmark_program::say;
use fleetmark_proto::v1::Status;
use fleetmark_results::{Place, Reach, words};

use super::is_safe_for_slurm;

#[derive(Debug, thiserror::Error)]
#[error(
    "no node is known to be healthy, and Slurm would take an empty --nodelist to mean any node"
)]
pub struct NoHealthyNode;

/// A node has the first of these that applies to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    UnsafeName,
    Faulty,
    Unconfirmed,
    /// It is a link's end or an undecided candidate, or it depends on a bad switch or fabric.
    Involved,
    Unmeasured,
    Healthy,
}

impl Health {
    fn doubt(self) -> Option<&'static str> {
        Some(match self {
            Self::Faulty | Self::Healthy => return None,
            Self::UnsafeName => "Slurm would misread their names",
            Self::Unconfirmed => "their findings are not confirmed",
            Self::Involved => "a link, switch, fabric or undecided finding involves them",
            Self::Unmeasured => "they were not fully measured",
        })
    }
}

pub fn write(out: &mut dyn Write, data: &RunData, wants_healthy: bool) -> Result<()> {
    let mut lists: BTreeMap<Health, Vec<&str>> = BTreeMap::new();
    for (node, health) in data.layout.nodes.iter().zip(health(data)?) {
        lists.entry(health).or_default().push(&node.name);
    }
    let (wanted, word) = match wants_healthy {
        true => (Health::Healthy, "healthy"),
        false => (Health::Faulty, "faulty"),
    };
    let (id, listed) = (data.run.id, lists.remove(&wanted).unwrap_or_default());
    if data.run.simulated {
        say(&format!(
            "Run {id} is {}, so this list says nothing about real nodes.",
            words::SIMULATED
        ));
    }
    say(&format!(
        "Run {id} shows {} of {} to be {word}.",
        words::count(listed.len() as u64),
        words::counted(data.layout.nodes.len() as u64, "node")
    ));
    let extent = data.verdict.as_ref().and_then(|it| it.extent.as_ref());
    if extent.is_some_and(|it| it.network_cells == 0) {
        say("It tested no link between nodes, so it could not have found a bad NIC or cable.");
    }
    for (health, nodes) in lists {
        if let Some(doubt) = health.doubt() {
            let nodes = words::nodes(nodes);
            say(&format!(
                "These are listed as neither healthy nor faulty, because {doubt}: {nodes}"
            ));
        }
    }
    ensure!(!wants_healthy || !listed.is_empty(), NoHealthyNode);
    Ok(writeln!(out, "{}", fold(listed))?)
}

/// Folds only a number that ends a name. Slurm 22.05 refuses text after the last bracket.
fn fold(mut names: Vec<&str>) -> String {
    fn stem(name: &str) -> &str {
        name.trim_end_matches(|c: char| c.is_ascii_digit())
    }
    names.sort_by(|a, b| hostlist::natural_cmp(stem(a), stem(b)));
    let alike = names.chunk_by(|a, b| stem(a) == stem(b));
    Vec::from_iter(alike.map(|names| hostlist::fold(names.iter().copied()))).join(",")
}

/// By node.
fn health(data: &RunData) -> Result<Vec<Health>> {
    let mut health = by_coverage(data)?;
    let mut mark = |name: &str, new: Health| {
        if let Some(node) = data.site.node(name) {
            health[node] = health[node].min(new);
        }
    };
    for finding in data.findings() {
        let blame = match finding.confirmed {
            true => Health::Faulty,
            false => Health::Unconfirmed,
        };
        verdict::owners(finding).for_each(|node| mark(node, blame));
        (finding.nodes.iter()).for_each(|node| mark(node, Health::Involved));
    }
    for finding in follow_up::unchecked(&data.layout, data.verdict.as_ref()) {
        (finding.nodes.iter()).for_each(|node| mark(node, Health::Unmeasured));
    }
    let names = data.layout.nodes.iter().map(|node| &node.name);
    (names.filter(|name| !is_safe_for_slurm(name))).for_each(|name| mark(name, Health::UnsafeName));
    Ok(health)
}

/// A node is measured if each of its endpoints has a value from each benchmark and reach that was
/// planned for it. One value is enough, so that a dead node does not cost its partners.
fn by_coverage(data: &RunData) -> Result<Vec<Health>> {
    let mut best: BTreeMap<(Place, &str, Reach), Progress> = BTreeMap::new();
    for row in data.rows() {
        let cell = data.site.cell(row?)?;
        let (benchmark, reach) = (&*data.specs[cell.spec].benchmark.name, cell.reach());
        let mut add = |places: &[Place], status: Status| {
            let progress = Progress::of(status);
            // A retest may make up for a gap, and opens none.
            for &place in (places.iter()).filter(|_| cell.retest == 0 || status == Status::Ok) {
                let known = best.entry((place, benchmark, reach)).or_insert(progress);
                *known = progress.max(*known);
            }
        };
        let (ends, group) = ([cell.trip.0, cell.trip.1], cell.group.as_deref());
        add(
            group.map_or(&ends, |it| &it.members),
            cell.measurement.status(),
        );
        for some in group.iter().flat_map(|it| &it.left_out) {
            add(&some.members, some.status);
        }
    }
    let measured = || best.iter().filter(|it| *it.1 == Progress::Measured);
    let ran = BTreeSet::from_iter(measured().map(|(&(_, benchmark, _), _)| benchmark));
    // Only a count says which skipped cells the hardware had no place for.
    let cells = data.run.coverage.unwrap_or_default();
    let is_excused = |benchmark: &str| {
        cells.excused > 0 && (cells.excused >= cells.skipped || !ran.contains(benchmark))
    };
    let mut health = vec![Health::Unmeasured; data.layout.nodes.len()];
    for ((place, ..), _) in measured() {
        health[place.node()] = Health::Healthy;
    }
    for (&(place, benchmark, _), &progress) in &best {
        if progress == Progress::Missed || progress == Progress::Skipped && !is_excused(benchmark) {
            health[place.node()] = Health::Unmeasured;
        }
    }
    Ok(health)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Skipped,
    Missed,
    Measured,
}

impl Progress {
    fn of(status: Status) -> Self {
        match status {
            Status::Ok => Self::Measured,
            Status::Skipped => Self::Skipped,
            _ => Self::Missed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_follows_a_bracket() {
        let names = vec!["r2n1", "r1n1", "r1n2", "n2-ib", "n1-ib", "r10n1", "head"];
        assert_eq!(fold(names), "head,n1-ib,n2-ib,r1n[1-2],r2n1,r10n1");
    }
}
