//! Applying a plan to a fleet: the nodes, specs and stages of a run.

use std::collections::{BTreeMap, HashMap, HashSet};

use fleetmark_plan::{PlanError, hostlist, hostnames, limits::Limits};
use fleetmark_proto::v1::{
    Benchmark, Coverage, Gpu, Inventory, Layout, LimitReach, Node, Pattern, Plan, RdmaPort, Run,
    Scope, Spec, Stage,
};
use fleetmark_results::{Grouping, MAX_MEMBERS, words};

use crate::scheduling::{
    rounds::{MAX_SCANNED_SPECS, Schedule},
    topology::Topology,
};

/// A run of more would fill a disk of half a terabyte.
const MAX_CELLS: u64 = 1 << 32;

const MAX_PATH_BYTES: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error("no agent has connected: start agents, and wait for them with --wait-for N")]
    NoAgents,
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error("the list of pairs names {0}, which is not among the nodes")]
    PairOutsideNodes(String),
    #[error("the list of pairs names {endpoint}, and that node has {gpus} GPUs, numbered from 0")]
    NoSuchGpu { endpoint: String, gpus: usize },
    #[error(
        "a retest must load the fabric as the earlier run did, so leave out --serial and --lockstep"
    )]
    RetestAtOtherPace,
    #[error("--exclude leaves no node to measure")]
    AllExcluded,
    #[error(
        "a limit has the reach `leaf` or `spine`, and the nodes' switches are not known: give --topology, or use the reach `network`"
    )]
    ReachWithoutTopology,
    #[error("the plan has nothing to measure on these nodes")]
    Empty,
    #[error(
        "the plan has {0} cells, and a run may have at most {MAX_CELLS}: try --pairs quick or fewer parameter values"
    )]
    TooLarge(u64),
    #[error(
        "a group would have {0} GPUs, and may have at most {MAX_MEMBERS}: choose a narrower `group`, or fewer --nodes"
    )]
    GroupTooLarge(usize),
}

/// The nodes that a plan asks for by name. None means whichever there are.
pub fn named_nodes(plan: &Plan) -> Vec<String> {
    if !plan.nodes.is_empty() || plan.pattern() != Pattern::Listed {
        return plan.nodes.clone();
    }
    let ends = plan
        .pairs
        .iter()
        .flat_map(|pair| [&pair.a, &pair.b])
        .flatten();
    let mut names: Vec<&str> = ends.map(|end| end.node.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    names.into_iter().map(str::to_owned).collect()
}

pub fn build(
    mut plan: Plan,
    mut nodes: Vec<Node>,
    catalogue: Vec<Benchmark>,
) -> Result<Layout, LayoutError> {
    if nodes.is_empty() || catalogue.is_empty() {
        return Err(LayoutError::NoAgents);
    }
    let specs = fleetmark_plan::expand(&plan, &catalogue)?;
    Limits::new(&plan.limits, &specs, &catalogue)?;
    // The nodes have it from here on.
    let topology = Topology {
        paths: std::mem::take(&mut plan.topology),
        leaves: std::mem::take(&mut plan.leaves),
    };
    let names = std::mem::take(&mut plan.exclude);
    exclude(&mut plan, &mut nodes, &names)?;
    let outside_topology = arrange(&mut nodes, &topology);
    nodes.dedup_by(|a, b| a.name == b.name);
    presume_gpus(&mut nodes);
    check_pairs(&plan, &nodes)?;
    check_reaches(&plan, &nodes)?;
    let benchmarks: Vec<Benchmark> = (catalogue.into_iter())
        .filter(|benchmark| specs.iter().any(|spec| spec.benchmark == benchmark.name))
        .collect();
    let mut layout = Layout {
        stages: fleetmark_plan::stages(&specs, &benchmarks)?,
        plan: Some(plan),
        nodes,
        benchmarks,
        specs,
        ..Layout::default()
    };
    complete(&mut layout)?;
    layout.notes.extend(outside_topology);
    Ok(layout)
}

/// Checks a layout whose nodes and stages are settled, and writes its notes afresh.
pub fn complete(layout: &mut Layout) -> Result<(), LayoutError> {
    check_groups(layout)?;
    layout.notes = notes(layout);
    layout.version = env!("CARGO_PKG_VERSION").into();
    match planned_cells(layout) {
        0 => Err(LayoutError::Empty),
        cells if cells > MAX_CELLS => Err(LayoutError::TooLarge(cells)),
        _ => Ok(()),
    }
}

/// Takes out these nodes and their listed pairs. The plan records those that there were.
pub fn exclude(
    plan: &mut Plan,
    nodes: &mut Vec<Node>,
    names: &[String],
) -> Result<(), LayoutError> {
    let names = HashSet::<&String>::from_iter(names);
    let excluded = nodes.extract_if(.., |node| names.contains(&node.name));
    plan.exclude.extend(excluded.map(|node| node.name));
    plan.pairs.retain(|pair| {
        let mut ends = [&pair.a, &pair.b].into_iter().flatten();
        !ends.any(|end| names.contains(&end.node))
    });
    match nodes.is_empty() {
        true => Err(LayoutError::AllExcluded),
        false => Ok(()),
    }
}

/// Puts nodes under the same switch side by side, in the order of the switches' first nodes.
/// Returns a note on those that a given `topology` lacks.
pub fn arrange(nodes: &mut [Node], topology: &Topology) -> Option<String> {
    nodes.sort_by(|a, b| hostlist::natural_cmp(&a.name, &b.name));
    let matches = hostnames::matches(nodes.iter().map(|node| &node.name), topology.paths.keys());
    let mut outside = Vec::new();
    let mut first_under: HashMap<String, usize> = HashMap::new();
    let mut ranks: HashMap<String, Vec<usize>> = HashMap::new();
    for (index, node) in nodes.iter_mut().enumerate() {
        let name = matches.get(&node.name).unwrap_or(&node.name);
        if let Some(path) = topology.paths.get(name) {
            node.topology.clone_from(path);
            let leaves = topology.leaves.get(name);
            node.leaves = leaves.cloned().unwrap_or_default().names;
        } else if !topology.paths.is_empty() {
            outside.push(node.name.clone());
        }
        node.topology
            .truncate(node.topology.floor_char_boundary(MAX_PATH_BYTES));
        let path = &node.topology;
        let ends = path
            .match_indices('.')
            .map(|(dot, _)| dot)
            .chain([path.len()]);
        let rank = ends
            .map(|end| *first_under.entry(path[..end].to_owned()).or_insert(index))
            .collect();
        ranks.insert(path.clone(), rank);
    }
    nodes.sort_by_key(|node| &ranks[&node.topology]);
    let likely = hostnames::likely(&outside, topology.paths.keys());
    let hint = likely.map_or_else(String::new, |likely| format!(", but it has {likely}"));
    let outside = hostlist::fold(outside.iter().map(String::as_str));
    (!outside.is_empty()).then(|| format!("the topology file does not have {outside}{hint}"))
}

/// A run of this layout that has not begun.
pub fn new_run(layout: &Layout) -> Run {
    Run {
        label: layout.plan().label.clone(),
        simulated: layout.is_simulated(),
        missing_agents: missing_agents(layout),
        coverage: Some(Coverage {
            planned: planned_cells(layout),
            ..Coverage::default()
        }),
        ..Run::default()
    }
}

pub fn planned_cells(layout: &Layout) -> u64 {
    let cells = |stage: &Stage| {
        (Schedule::new(layout, stage).cells_per_spec()).saturating_mul(stage.specs.len() as u64)
    };
    layout
        .stages
        .iter()
        .filter(|stage| stage.retest.is_none())
        .map(cells)
        .fold(0, u64::saturating_add)
}

/// Agents that were wanted, and that no node of the layout stands for.
fn missing_agents(layout: &Layout) -> u32 {
    let plan = layout.plan();
    match named_nodes(plan).is_empty() {
        true => plan.wanted_agents.saturating_sub(layout.nodes.len() as u32),
        false => 0,
    }
}

fn notes(layout: &Layout) -> Vec<String> {
    let mut notes = Vec::new();
    if let excluded @ [_, ..] = &layout.plan().exclude[..] {
        let excluded = words::nodes(excluded.iter().map(String::as_str));
        notes.push(format!("these nodes are excluded: {excluded}"));
    }
    let absent = layout.nodes.iter().filter(|node| node.absent);
    let absent = hostlist::fold(absent.map(|node| node.name.as_str()));
    if !absent.is_empty() {
        notes.push(format!(
            "these nodes were expected, but were {}: {absent}",
            fleetmark_results::words::NOT_CONNECTED
        ));
    }
    if let missing @ 1.. = missing_agents(layout) {
        notes.push(format!(
            "{missing} of the expected agents did not join; to see which, name all the nodes with --nodes"
        ));
    }
    let is_scanned = |stage| Schedule::of_worlds(layout, stage).is_some();
    if layout.plan().scan && !layout.stages.iter().any(is_scanned) {
        notes.push(format!(
            "--scan changes nothing here: it needs an NVSHMEM benchmark with at most \
             {MAX_SCANNED_SPECS} parameter sets, --pairs all or full, and agents that are new enough"
        ));
    }
    let by_leaf = group_stages(layout).any(|it| Grouping::of(layout, it.1) == Some(Grouping::Leaf));
    if by_leaf
        && layout
            .nodes
            .iter()
            .any(|node| node.topology.is_empty() && !node.absent)
    {
        notes.push("the nodes whose leaf switch is not known are measured as one group: give --topology to separate them".into());
    }
    notes
}

/// Gives a node that has never been seen the GPUs and ports that most others have, so that it has the same
/// cells whether it comes late or never.
fn presume_gpus(nodes: &mut [Node]) {
    let mut counts: BTreeMap<_, Vec<&Node>> = BTreeMap::new();
    for node in nodes.iter().filter(|node| node.inventory.is_some()) {
        counts
            .entry((node.gpus().len(), node.rdma_ports().len()))
            .or_default()
            .push(node);
    }
    let typical = counts.values().max_by_key(|alike| alike.len());
    let presume = |gpu: &Gpu| Gpu {
        pci_address: gpu.pci_address.clone(),
        model: gpu.model.clone(),
        ..Gpu::default()
    };
    let ports = typical.map_or(&[][..], |alike| alike[0].rdma_ports());
    let presume_port = |port: &RdmaPort| RdmaPort {
        guid: String::new(),
        firmware: String::new(),
        ..port.clone()
    };
    let presumed = Inventory {
        gpus: typical
            .map_or(&[][..], |alike| alike[0].gpus())
            .iter()
            .map(presume)
            .collect(),
        rdma_ports: ports.iter().map(presume_port).collect(),
        ..Inventory::default()
    };
    for node in nodes {
        node.inventory.get_or_insert_with(|| presumed.clone());
    }
}

/// The stages of groups, each with one of its specs.
fn group_stages(layout: &Layout) -> impl Iterator<Item = (&Stage, &Spec)> {
    let stages = layout.stages.iter().filter(|it| it.scope() == Scope::Group);
    stages.filter_map(|stage| Some((stage, &layout.specs[*stage.specs.first()? as usize])))
}

fn check_groups(layout: &Layout) -> Result<(), LayoutError> {
    for (stage, spec) in group_stages(layout) {
        Grouping::of(layout, spec)
            .ok_or_else(|| PlanError::UnknownScope(spec.benchmark.clone()))?;
        let sizes = Schedule::new(layout, stage)
            .round(0)
            .map(|it| it.len())
            .max();
        if let Some(size) = sizes.filter(|&size| size > MAX_MEMBERS) {
            return Err(LayoutError::GroupTooLarge(size));
        }
    }
    Ok(())
}

fn check_reaches(plan: &Plan, nodes: &[Node]) -> Result<(), LayoutError> {
    let mut reaches = plan.limits.iter().map(|limit| limit.reach());
    let needs_leaves = reaches.any(|it| matches!(it, LimitReach::Leaf | LimitReach::Spine));
    match needs_leaves && nodes.len() > 1 && nodes.iter().all(|it| it.topology.is_empty()) {
        true => Err(LayoutError::ReachWithoutTopology),
        false => Ok(()),
    }
}

fn check_pairs(plan: &Plan, nodes: &[Node]) -> Result<(), LayoutError> {
    let gpus: HashMap<&str, usize> = nodes
        .iter()
        .map(|node| (node.name.as_str(), node.gpus().len()))
        .collect();
    for end in plan
        .pairs
        .iter()
        .flat_map(|pair| [&pair.a, &pair.b])
        .flatten()
    {
        let &gpus = (gpus.get(end.node.as_str()))
            .ok_or_else(|| LayoutError::PairOutsideNodes(end.node.clone()))?;
        if end.gpu.is_some_and(|gpu| gpu as usize >= gpus) {
            return Err(LayoutError::NoSuchGpu {
                endpoint: end.to_string(),
                gpus,
            });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use fleetmark_proto::v1::{Endpoint, Pair};

    use super::*;
    use crate::testing::{catalogue, fleet, plan_of};

    #[test]
    fn a_node_that_was_never_seen_has_the_cells_of_a_typical_one() {
        let mut nodes = fleet(2, 4);
        nodes.push(Node {
            name: "n10".into(),
            absent: true,
            ..Node::default()
        });
        let layout = build(plan_of("host.local"), nodes, catalogue(1)).unwrap();
        assert_eq!(planned_cells(&layout), 12);
        assert!(layout.notes[0].ends_with(": n10"));
    }

    #[test]
    fn nodes_under_one_switch_stand_side_by_side() {
        let mut nodes = fleet(6, 0);
        nodes[5].topology = "top.z".into();
        let paths = [
            ("n0", "top.z"),
            ("n1", "other.a"),
            ("n2", "top.b"),
            ("n3", "other.a"),
            ("n4", "top.z"),
        ];
        let topology = paths.map(|(node, path)| (node.into(), path.into())).into();
        let layout = build(
            Plan {
                topology,
                ..Plan::default()
            },
            nodes,
            catalogue(1),
        )
        .unwrap();
        let order: Vec<_> = layout.nodes.iter().map(|node| node.name.as_str()).collect();
        assert_eq!(order, ["n0", "n4", "n5", "n2", "n1", "n3"]);
        assert_eq!(layout.notes, ["the topology file does not have n5"]);
    }

    #[test]
    fn the_leaves_of_a_topology_file_reach_the_nodes_and_their_json() {
        let text = "SwitchName=rail.0 Nodes=n0\nSwitchName=rail.1 Nodes=n0\nSwitchName=s Nodes=n1";
        let topology = crate::scheduling::topology::parse(text).unwrap();
        let plan = Plan {
            topology: topology.paths,
            leaves: topology.leaves,
            ..Plan::default()
        };
        let layout = build(plan, fleet(2, 0), catalogue(1)).unwrap();
        assert!(layout.plan().leaves.is_empty());
        let exported = |node| Node::from(fleetmark_output::json::Node::from(node)).leaves;
        let leaves = Vec::from_iter(layout.nodes.iter().map(exported));
        assert_eq!(leaves, [&["rail.0", "rail.1"][..], &[]]);
    }

    #[test]
    fn a_topology_may_have_longer_names_and_a_near_miss_is_pointed_out() {
        let topology =
            crate::scheduling::topology::parse("SwitchName=s.1 Nodes=n0.lab,n01").unwrap();
        let mut nodes = fleet(2, 0);
        let note = arrange(&mut nodes, &topology).unwrap();
        assert_eq!(note, "the topology file does not have n1, but it has n01");
        assert_eq!((&*nodes[0].topology, &*nodes[0].leaves[0]), ("s_1", "s.1"));
    }

    #[test]
    fn agents_that_were_waited_for_in_vain_are_counted() {
        let plan = Plan {
            wanted_agents: 5,
            ..Plan::default()
        };
        let layout = build(plan, fleet(3, 0), catalogue(1)).unwrap();
        assert_eq!(
            (new_run(&layout).missing_agents, layout.notes.len()),
            (2, 1)
        );
    }

    #[test]
    fn only_a_set_up_parameter_splits_a_benchmark_into_stages() {
        let mut catalogue = catalogue(3);
        let stages = |catalogue| {
            build(plan_of("net.pair"), fleet(2, 0), catalogue)
                .unwrap()
                .stages
                .len()
        };
        assert_eq!(stages(catalogue.clone()), 1);
        catalogue[1].parameters[0].part_of_setup = true;
        assert_eq!(stages(catalogue), 3);
    }

    #[test]
    fn a_listed_gpu_that_does_not_exist_is_named() {
        let end = |node: &str, gpu| {
            Some(Endpoint {
                nic: String::new(),
                node: node.into(),
                gpu: Some(gpu),
            })
        };
        let plan = Plan {
            pattern: Pattern::Listed.into(),
            pairs: vec![Pair {
                a: end("n0", 0),
                b: end("n1", 2),
            }],
            ..Plan::default()
        };
        let error = build(plan, fleet(2, 2), catalogue(1)).unwrap_err();
        assert!(
            error.to_string().contains("n1:2, and that node has 2 GPUs"),
            "{error}"
        );
    }
}
