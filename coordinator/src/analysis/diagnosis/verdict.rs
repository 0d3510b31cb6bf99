//! A finding for each cause, written as a ticket: the part, the evidence, and what to do.

use std::collections::BTreeSet;

use fleetmark_plan::hostlist;
use fleetmark_proto::v1::{Device, Finding, FindingKind, Symptom};
use fleetmark_results::{Place, Site, words};

use super::{
    causes::{self, Causes, Observation},
    conditions::Conditions,
    suspect::Part,
};

const NAMED_BENCHMARKS: usize = 5;
const FURTHER_ERRORS: usize = 7;

/// The worst come first.
pub fn findings(site: &Site, conditions: &Conditions, causes: Causes) -> Vec<Finding> {
    let mut causes = Vec::from_iter(causes.0);
    for (_, observations) in &mut causes {
        observations.sort_by_key(Observation::severity);
    }
    causes.sort_by_key(|(part, seen)| (matches!(part, Part::Undecided(_)), seen[0].severity()));
    let finding = |(part, seen): (_, Vec<_>)| finding(site, conditions, &part, &seen);
    causes.into_iter().map(finding).collect()
}

/// `observations` has the worst first.
fn finding(
    site: &Site,
    conditions: &Conditions,
    part: &Part,
    observations: &[Observation],
) -> Finding {
    let (mut kind, mut subjects, mut nodes) = identify(site, part);
    let has_twin = observations.iter().all(|it| it.has_twin);
    if let (true, &Part::Switch { rail, .. }) = (has_twin, part) {
        let rest = Vec::from_iter((0..site.nodes.len()).filter(|it| !nodes.contains(it)));
        let leaves = BTreeSet::from_iter(rest.iter().map(|&it| site.nodes[it].topology.as_str()));
        // With only two leaves, the other is as likely to be at fault.
        if leaves.len() == 1 && !leaves.contains("") {
            subjects.extend(switches(site, &rest, rail));
            nodes.extend(rest);
        }
    }
    let worst = &observations[0];
    let mut sentences = vec![format!(
        "{} {}",
        title(conditions, part, &subjects, site),
        worst.evidence
    )];
    let mut symptoms = BTreeSet::from([worst.symptom]);
    // Each part's errors have a remedy of their own.
    let mut errors = observations[1..].iter().filter(|it| it.is_counted());
    let others = (observations.iter()).filter(|it| !it.is_counted() && symptoms.insert(it.symptom));
    let further = errors.by_ref().take(FURTHER_ERRORS).chain(others);
    sentences.extend(further.map(|it| format!("It also {}", it.evidence)));
    if errors.next().is_some() {
        sentences.push("With --format json, `events` lists the errors of its other parts.".into());
    }
    let mut benchmarks = BTreeSet::from_iter(observations.iter().map(|it| it.benchmark.as_str()));
    benchmarks.remove(worst.benchmark.as_str());
    if !benchmarks.is_empty() {
        let named = Vec::from_iter(benchmarks.iter().copied().take(NAMED_BENCHMARKS)).join(", ");
        sentences.push(match benchmarks.len().saturating_sub(NAMED_BENCHMARKS) {
            0 => format!("The fault also shows in {named}."),
            more => format!(
                "The fault also shows in {named} and {}.",
                words::counted(more as u64, "other benchmark")
            ),
        });
    }
    let gpus: Vec<Place> = match *part {
        Part::Node(node) => (0..site.nodes[node].gpus().len())
            .map(|it| Place::new(node, Some(it)))
            .collect(),
        _ => causes::gpu_in(part).into_iter().collect(),
    };
    let always_pcie = matches!(part, Part::Gpu(_)) && worst.factor.is_some();
    let remarks = (gpus.iter()).flat_map(|&gpu| conditions.remarks(site, gpu, always_pcie));
    sentences.extend(remarks.take(4));
    let ends = match *part {
        Part::Link(a, b) => vec![a, b],
        Part::Undecided(ref ends) if ends.len() <= 2 => ends.clone(),
        _ => Vec::from_iter(causes::end_of(part)),
    };
    sentences.extend(
        ends.iter()
            .flat_map(|&it| conditions.events.remarks(site, it))
            .take(4),
    );
    if has_twin {
        kind = FindingKind::Undecided;
        sentences.push("The measurements cannot tell whether the cause is its uplink, the other switch's uplink, or the design of the fabric.".into());
    }
    let is_inside = observations.iter().any(|it| !it.crosses_fabric);
    let is_own_command = observations.iter().all(|it| it.from_site);
    sentences.extend(advice(part, worst.symptom, is_inside, is_own_command).map(str::to_owned));
    let (device, port) = match *part {
        Part::Nic(gpu) => (Device::Unspecified, nic_at(site, conditions, gpu)),
        Part::Port(_) => (Device::GpuOrNic, None),
        Part::Link(..) | Part::Undecided(_) if is_inside => (Device::Gpu, None),
        _ => (Device::Unspecified, None),
    };
    Finding {
        device: device.into(),
        ports: Vec::from_iter(port.map(str::to_owned)),
        kind: kind.into(),
        subjects,
        benchmark: worst.benchmark.clone(),
        summary: sentences.join(" "),
        symptom: worst.symptom.into(),
        confirmed: observations.iter().any(|observation| observation.confirmed),
        factor: worst.factor,
        rail: match *part {
            Part::Switch { rail, .. } => rail.map(|rail| rail as u32),
            _ => None,
        },
        nodes: Vec::from_iter(nodes.into_iter().map(|it| site.nodes[it].name.clone())),
    }
}

/// The one that carried a GPU's data, or else the one that serves it.
fn nic_at<'a>(site: &'a Site, conditions: &'a Conditions, gpu: Place) -> Option<&'a str> {
    let used = conditions.nics.get(&gpu).map(String::as_str);
    used.or(site.port_at(gpu))
}

/// The subject of a finding's first sentence.
fn title(conditions: &Conditions, part: &Part, subjects: &[String], site: &Site) -> String {
    let name = subjects.join(" or ");
    match part {
        Part::Node(_) => format!("Node {name}"),
        Part::Gpu(_) => format!("GPU {name}"),
        Part::Port(_) => format!("GPU {name}, or the NIC beside it,"),
        Part::Nic(gpu) => match nic_at(site, conditions, *gpu).map(words::clean) {
            Some(nic) => format!("NIC {nic} on {}", site.name(gpu.whole())),
            None => format!("The NIC beside GPU {name}"),
        },
        Part::Link(..) => "The link".into(),
        Part::Switch {
            rail: Some(rail), ..
        } if subjects.len() > 1 => format!("The leaf switch of rail {rail}, which is {name},"),
        Part::Switch { .. } => format!("The switch {name}"),
        Part::Undecided(ends) if ends.len() == 1 => format!("Either {name} or its link"),
        Part::Undecided(ends) if ends.len() == 2 => {
            format!("Either {name}, or the link between them,")
        }
        Part::Undecided(_) => "The whole fleet".into(),
        Part::Group(members) => format!("The group of {}", site.group_name(members)),
        Part::Fabric => "The fabric".into(),
        Part::Partition(sets) => {
            format!("The fabric is split into {} sets of nodes, and", sets.len())
        }
        Part::Outage(_) => "The coordinator".into(),
    }
}

/// The likely cause, and the next step. An absent part's reason has both already, and so has an error.
fn advice(
    part: &Part,
    symptom: Symptom,
    is_inside: bool,
    is_own_command: bool,
) -> Option<&'static str> {
    Some(match (part, symptom) {
        (Part::Outage(_), _) => {
            "These nodes probably have one shared cause. Check the coordinator's network, and the power and the management switch of those nodes."
        }
        (_, Symptom::Absent | Symptom::Errors) => return None,
        (Part::Node(_) | Part::Gpu(_), _) if is_inside && is_own_command => {
            "Only your site's own benchmark shows this. Run its command by hand on this node and on a healthy one, and compare them."
        }
        (Part::Partition(_), _) => {
            "The nodes inside each set can reach each other, so the likely cause is a route, a partition key or a firewall between the sets. Check those before you check any node."
        }
        (Part::Group(_), _) => {
            "Its GPUs show no fault when measured two at a time, so the likely cause is routing, other traffic or a setting of the library. Measure smaller groups with --param group=leaf,rail, and measure every link with --bench nvshmem.put."
        }
        (Part::Fabric, _) => {
            "No single part explains this, so the likely cause is routing or other traffic. Check adaptive routing and the uplinks' counters, and measure again with --serial."
        }
        (_, Symptom::Odd) => {
            "The likely cause is a driver, a service or a setting. Run `agent doctor` on the affected nodes."
        }
        (Part::Undecided(_), _) => {
            "The measurements cannot tell which of these parts is at fault. Measure each of them with a partner that is known to be healthy."
        }
        (Part::Switch { .. }, _) => {
            "All the nodes under it are affected, so the likely cause is the switch or one of its uplinks. Check the state, the width and the errors of its ports."
        }
        (Part::Link(..), _) if is_inside => {
            "Both ends work normally with other partners, so the likely cause is an NVLink or a bridge. Check `nvidia-smi nvlink --status`."
        }
        (Part::Link(..), _) => {
            "Both ends work normally with other partners, so the likely cause is a cable or a network rule on the route between them. Trace that route, and check the error counters of its ports."
        }
        (Part::Nic(_), _) => {
            "The likely cause is the NIC's cable, its switch port or its PCIe slot. Check `ibstat` and `lspci -vv`, then reseat the NIC."
        }
        (Part::Node(_) | Part::Gpu(_), Symptom::Corrupt | Symptom::Failing) if is_inside => {
            "The likely cause is the hardware or its driver. Look for Xid and ECC errors in `dmesg`."
        }
        (Part::Gpu(_), _) => {
            "The likely cause is its PCIe link, its NVLinks or its cooling. Check `nvidia-smi -q`, then reseat the GPU."
        }
        (_, _) if is_inside => {
            "The fault shows without the network, so the likely cause is its power, its cooling, a firmware setting or another job. Compare it with a healthy node."
        }
        (_, _) => {
            "The likely cause is its network connection. Check the NIC's link, its cable and its switch port."
        }
    })
}

/// A part's kind, subjects and nodes.
fn identify(site: &Site, part: &Part) -> (FindingKind, Vec<String>, BTreeSet<usize>) {
    let of_sets = |sets: &[Vec<usize>]| {
        let subjects = sets.iter().map(|nodes| fold(site, nodes)).collect();
        (
            FindingKind::Fabric,
            subjects,
            sets.concat().into_iter().collect(),
        )
    };
    let (kind, places) = match *part {
        Part::Switch { ref nodes, rail } => {
            let names = switches(site, nodes, rail);
            let kind = if names.len() == 1 {
                FindingKind::Switch
            } else {
                FindingKind::Undecided
            };
            return (kind, names, nodes.iter().copied().collect());
        }
        Part::Fabric => return of_sets(&[Vec::from_iter(0..site.nodes.len())]),
        Part::Group(ref members) => {
            let nodes = BTreeSet::from_iter(members.iter().map(|it| it.node()));
            return of_sets(&[Vec::from_iter(nodes)]);
        }
        Part::Partition(ref sets) => return of_sets(sets),
        Part::Outage(ref nodes) => return of_sets(std::slice::from_ref(nodes)),
        Part::Node(node) => (FindingKind::Node, vec![Place::new(node, None)]),
        Part::Gpu(place) | Part::Port(place) => (FindingKind::Gpu, vec![place]),
        Part::Nic(place) => (FindingKind::Nic, vec![place]),
        Part::Link(a, b) => (FindingKind::Link, vec![a, b]),
        Part::Undecided(ref places) => (FindingKind::Undecided, places.clone()),
    };
    let subjects = places.iter().map(|&place| site.name(place)).collect();
    (kind, subjects, places.iter().map(|it| it.node()).collect())
}

fn fold(site: &Site, nodes: &[usize]) -> String {
    hostlist::fold(nodes.iter().map(|&it| &*site.nodes[it].name))
}

/// Its name. A topology with a leaf for each rail does not say which is which, so all are given.
fn switches(site: &Site, nodes: &[usize], rail: Option<usize>) -> Vec<String> {
    let leaves = |&node: &usize| match &site.nodes[node] {
        node if node.leaves.is_empty() => Vec::from_iter(node.topology.rsplit('.').take(1)),
        node => node.leaves.iter().map(String::as_str).collect(),
    };
    let name = match &Vec::from_iter(BTreeSet::from_iter(nodes.iter().map(leaves)))[..] {
        [leaves] if leaves.len() > 1 => return leaves.iter().map(|it| words::clean(it)).collect(),
        [leaves] if !leaves[0].is_empty() => leaves[0].to_owned(),
        _ => format!("above {}", fold(site, nodes)),
    };
    vec![rail.map_or(name.clone(), |rail| format!("{name}:{rail}"))]
}
