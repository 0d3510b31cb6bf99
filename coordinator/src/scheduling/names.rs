//! The names in a plan, and the agents that they stand for.

use std::collections::HashSet;

use fleetmark_plan::{hostlist, hostnames};
use fleetmark_proto::v1::{Node, Plan};

/// Gives the plan's nodes and pairs the agents' own names, where those are longer or shorter.
pub fn adopt(plan: &mut Plan, agents: &[String]) {
    let ends = plan.pairs.iter_mut().flat_map(|it| [&mut it.a, &mut it.b]);
    let ends = Vec::from_iter(ends.flatten().map(|end| &mut end.node));
    for names in [
        Vec::from_iter(&mut plan.nodes),
        Vec::from_iter(&mut plan.exclude),
        ends,
    ] {
        let matches = hostnames::matches(names.iter().map(|name| &**name), agents);
        for name in names {
            if let Some(own) = matches.get(name) {
                name.clone_from(own);
            }
        }
    }
}

/// A note on the nodes that have never been seen, if some agents have names much like theirs.
pub fn hint(nodes: &[Node], agents: &[String]) -> Option<String> {
    let unseen = nodes.iter().filter(|node| node.inventory.is_none());
    let unseen = unseen.map(|node| &node.name);
    let likely = hostnames::likely(unseen.clone(), agents)?;
    let unseen = hostlist::fold(unseen.map(String::as_str));
    Some(format!(
        "no agent is named {unseen}; did you mean {likely}?"
    ))
}

/// A note on the excluded names that match nothing, since a mistake there leaves a node in the run.
pub fn unknown_exclusions(plan: &Plan, known: &[String]) -> Option<String> {
    let names = HashSet::<&String>::from_iter(known.iter().chain(&plan.nodes));
    let unknown = plan.exclude.iter().filter(|name| !names.contains(name));
    let likely = hostnames::likely(unknown.clone(), known);
    let hint = likely.map_or_else(String::new, |likely| format!("; did you mean {likely}?"));
    let unknown = hostlist::fold(unknown.map(String::as_str));
    (!unknown.is_empty())
        .then(|| format!("{unknown} cannot be excluded, since there is no such node{hint}"))
}
