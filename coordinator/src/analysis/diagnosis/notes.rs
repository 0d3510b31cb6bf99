//! What a verdict says beside its findings: what it covered, and what it could not tell.

use std::collections::BTreeSet;

use fleetmark_proto::v1::{Extent, Finding, Layout};
use fleetmark_results::{Site, baseline::Matrices, words};

use super::{
    evidence::in_title,
    retests::Candidate,
    search::Search,
    suspect::{Part, RetestState, Suspect},
};

fn fold(site: &Site, nodes: BTreeSet<usize>) -> String {
    words::nodes(nodes.iter().map(|&it| &*site.nodes[it].name))
}

pub fn on_suspects(site: &Site, candidates: &[Candidate], findings: &[Finding]) -> Vec<String> {
    use RetestState::{Cleared, PassedAlone, Recurring, RecurringUnderLoad, Untried};
    // A finding about the fabric has counted the scattered pairs.
    let has_fabric = candidates.iter().any(|it| it.suspect.part == Part::Fabric);
    let is_counted = |it: &&Suspect| has_fabric && matches!(it.part, Part::Link(..));
    let suspects = || {
        candidates
            .iter()
            .map(|it| it.suspect)
            .filter(|it| !is_counted(it))
    };
    let count = |what: &str, applies: &dyn Fn(&Suspect) -> bool| {
        let chosen = suspects().filter(|it| !it.is_unproven() && applies(it));
        let parts = BTreeSet::from_iter(chosen.map(|it| &it.part)).len() as u64;
        (parts > 0).then(|| format!("{} {what}", words::counted(parts, "suspect")))
    };
    let named = BTreeSet::from_iter(findings.iter().flat_map(|it| &it.nodes));
    let unproven = suspects()
        .filter(|it| it.is_unproven())
        .filter_map(|it| match it.part {
            Part::Node(node) => Some(node),
            Part::Gpu(place) | Part::Port(place) => Some(place.node()),
            _ => None,
        });
    let unproven =
        BTreeSet::from_iter(unproven.filter(|&it| !named.contains(&site.nodes[it].name)));
    let notes = [
        count("did not recur when retested", &|it| it.state == Cleared),
        count("did well alone, with no full retest under load", &|it| {
            [PassedAlone, RecurringUnderLoad].contains(&it.state)
        }),
        count("could be chance", &|it| {
            !it.is_conclusive && [Untried, Recurring].contains(&it.state)
        }),
        (!unproven.is_empty()).then(|| {
            format!(
                "in at least one direction, these nodes met only bad partners and are not cleared: {}",
                fold(site, unproven)
            )
        }),
    ];
    notes.into_iter().flatten().collect()
}

pub fn on_comparisons(matrices: &Matrices, searches: &[Search]) -> Vec<String> {
    let steep = |search: &Search| {
        let (title, factor) = (
            in_title(&matrices.all[search.matrix]),
            search.steep_tiers(matrices)?,
        );
        Some(format!(
            "pairs across switches are {factor:.1} times worse than pairs under one{title}; \
             if the fabric is not built that way, check the uplinks"
        ))
    };
    let mut notes = Vec::from_iter(searches.iter().filter_map(steep));
    for matrix in matrices.all.iter().filter(|it| it.incomparable > 0) {
        notes.push(format!(
            "{} of zero or less{} cannot be compared with others, so a fault may have been missed; \
             set a limit in the plan",
            words::counted(matrix.incomparable, "value"),
            in_title(matrix)
        ));
    }
    if !matrices.misplaced.is_empty() {
        let nodes = fold(
            &matrices.site,
            matrices.misplaced.iter().map(|it| it.node()).collect(),
        );
        notes.push(format!(
            "GPUs whose workers ran on the far socket are compared only with each other: {nodes}"
        ));
    }
    notes
}

pub fn on_lost_retests(cells: u64) -> Option<String> {
    (cells > 0).then(|| {
        format!(
            "the retests lost {} to agents that did not answer, so a fault may have been missed",
            words::counted(cells, "cell")
        )
    })
}

/// What a clean verdict must not be taken to say.
pub fn on_blind_spots(layout: &Layout, extent: &Extent) -> Option<String> {
    let note = match (extent.network_cells, layout.nodes.len()) {
        (0, 1) => {
            "this run had one node, so it tested no NIC, cable or switch, and compared the node \
             with no other. To test its links, measure it together with healthy nodes."
        }
        (0, _) => "no data in this run left its machine, so it tested no NIC, cable or switch.",
        _ => return None,
    };
    Some(note.into())
}

/// Which pairs were measured, and which limits were applied.
pub fn coverage(layout: &Layout, matrices: &Matrices) -> String {
    let measured = matrices.coverage();
    let possible = words::counted(measured.possible, "pair");
    let between = format!("{} of {possible} of nodes", words::count(measured.between));
    let inside = format!(
        "pairs of GPUs inside {}",
        words::counted(measured.inside, "node")
    );
    let pairs = match (measured.between, measured.inside) {
        (0, 0) => "no pairs".into(),
        (0, _) => inside,
        (_, 0) => between,
        _ => format!("{between}, and {inside}"),
    };
    let limits = match layout.plan().limits.len() as u64 {
        0 => "No limits were applied, so parts were compared only with each other".into(),
        count => format!("The plan has {}", words::counted(count, "limit")),
    };
    format!("this verdict covers {pairs}. {limits}.")
}
