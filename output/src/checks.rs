//! What nodes have and lack of the things that benchmarks need.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use fleetmark_proto::v1::{Agent, Check, CheckStatus};
use fleetmark_results::{words, words::clean};

use super::{Screen, screen::BOLD};

/// Text shows no more of a fleet's problems, nor of one problem's variants. JSON has them all.
const MOST_PROBLEMS: usize = 30;
const MOST_VARIANTS: usize = 5;

/// A check that did not pass, and the nodes on which it came out just so.
pub struct Problem<'a> {
    pub check: &'a Check,
    pub nodes: Vec<&'a str>,
}

/// Each distinct one once: misses first, and then those with the same fix together.
pub(super) fn problems(agents: &[Agent]) -> Vec<Problem<'_>> {
    let mut problems = BTreeMap::new();
    for agent in agents {
        for check in agent.checks.iter().filter(|check| !check.has_passed()) {
            let nodes = Vec::new();
            let problem = problems.entry((kind(check), &check.found));
            (problem.or_insert(Problem { check, nodes }).nodes).push(&agent.name);
        }
    }
    problems.into_values().collect()
}

/// What the variants of a problem share.
fn kind(check: &Check) -> (u8, &str, &str) {
    let rank = match check.status() {
        CheckStatus::Miss => 0,
        CheckStatus::Warning => 1,
        _ => 2,
    };
    (rank, &check.name, &check.fix)
}

fn label(status: CheckStatus) -> &'static str {
    match status {
        CheckStatus::Ok => "ok",
        CheckStatus::Warning => "warning",
        CheckStatus::Miss => "MISS",
        CheckStatus::NotApplicable => "n/a",
        CheckStatus::Unchecked | CheckStatus::Unspecified => "unchecked",
    }
}

/// It is never wrapped, so that a command in it can be copied.
fn write_fix(out: &mut dyn Write, indent: usize, check: &Check) -> io::Result<()> {
    match clean(&check.fix) {
        fix if fix.is_empty() => Ok(()),
        fix => writeln!(out, "{:indent$}Fix: {fix}", ""),
    }
}

pub(super) fn write_node(out: &mut dyn Write, screen: Screen, checks: &[Check]) -> io::Result<()> {
    let names = checks.iter().map(|check| check.name.len());
    let width = names.max().unwrap_or(0);
    for check in checks {
        let head = format!("{:9}  {:width$}  ", label(check.status()), check.name);
        let mut found = Vec::new();
        screen.paragraph(&mut found, head.len(), &clean(&check.found))?;
        let screen = Screen {
            colour: screen.colour && !check.has_passed(),
            ..screen
        };
        write!(out, "{}", screen.paint(BOLD, &head))?;
        out.write_all(found.get(head.len()..).unwrap_or(b"\n"))?;
        write_fix(out, head.len(), check)?;
    }
    let tally = [
        (CheckStatus::Ok, "ok"),
        (CheckStatus::Miss, "missed"),
        (CheckStatus::Warning, "with a warning"),
        (CheckStatus::Unchecked, "unchecked"),
        (CheckStatus::NotApplicable, "not applicable"),
    ];
    let tally = tally.into_iter().filter_map(|(status, how)| {
        let count = checks.iter().filter(|it| it.status() == status).count();
        (count > 0).then(|| format!("{count} {how}"))
    });
    writeln!(out, "\n{}.", Vec::from_iter(tally).join(", "))
}

pub(super) fn write_fleet(out: &mut dyn Write, agents: &[Agent]) -> io::Result<()> {
    let mut problems = problems(agents);
    // One that waits for another's fix would only repeat that one's nodes.
    let waits = |it: &Problem| it.check.status() == CheckStatus::Unchecked;
    let with_miss = problems
        .iter()
        .filter(|it| it.check.status() == CheckStatus::Miss);
    let mut with_miss = Vec::from_iter(with_miss.flat_map(|it| it.nodes.iter().copied()));
    with_miss.sort_unstable();
    problems
        .retain(|it| !waits(it) || it.nodes.iter().any(|n| with_miss.binary_search(n).is_err()));

    let mut kinds = Vec::from_iter(problems.chunk_by_mut(|a, b| kind(a.check) == kind(b.check)));
    kinds.sort_by_cached_key(|variants| {
        let nodes: usize = variants.iter().map(|variant| variant.nodes.len()).sum();
        (kind(variants[0].check).0, Reverse(nodes))
    });
    let hidden = kinds.len().saturating_sub(MOST_PROBLEMS);
    for variants in kinds.into_iter().take(MOST_PROBLEMS) {
        write_problem(out, variants)?;
    }
    if hidden > 0 {
        writeln!(out, "\n{}", more(hidden))?;
    }
    let checked = agents.iter().filter(|agent| !agent.checks.is_empty());
    let (passed, failed): (Vec<_>, Vec<_>) =
        checked.partition(|agent| agent.checks.iter().all(Check::has_passed));
    match passed.len() + failed.len() {
        0 => Ok(()),
        all => {
            let (passed, all) = (words::count(passed.len() as u64), all as u64);
            let all = words::counted(all, "agent");
            writeln!(out, "\n{passed} of {all} passed every check at start-up.")
        }
    }
}

fn write_problem(out: &mut dyn Write, variants: &mut [Problem]) -> io::Result<()> {
    variants.sort_by_key(|variant| Reverse(variant.nodes.len()));
    let check = variants[0].check;
    let nodes = words::nodes(variants.iter().flat_map(|it| it.nodes.iter().copied()));
    let (label, name) = (label(check.status()), clean(&check.name));
    writeln!(out, "\n{label}: {name} on {nodes}")?;
    for variant in variants.iter().take(MOST_VARIANTS) {
        let found = clean(&variant.check.found);
        match variants.len() {
            1 => writeln!(out, "  {found}")?,
            _ => writeln!(out, "  {}: {found}", words::nodes(variant.nodes.clone()))?,
        }
    }
    if variants.len() > MOST_VARIANTS {
        writeln!(out, "  {}", more(variants.len() - MOST_VARIANTS))?;
    }
    write_fix(out, 2, check)
}

fn more(count: usize) -> String {
    let count = words::count(count as u64);
    format!("and {count} more, which --format json lists")
}
