//! How a node differs from identical ones: a missing GPU, a narrow link, a bad port, its driver.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_proto::v1::{Finding, FindingKind, Inventory, Nic, Symptom};
use fleetmark_results::{MAX_GPUS, Place, Site, words};

use super::conditions::Conditions;

/// A port's new errors count from this many, if that is also this many times its peers' usual count.
const ERRORS: (u64, u64) = (100, 10);
const COMPONENTS: [&str; 2] = ["driver", "nvshmem"];

type Member<'a> = (&'a str, &'a Inventory);

/// Adds its findings. A part that has one already gets a further sentence instead.
pub fn extend(site: &Site, conditions: &Conditions, findings: &mut Vec<Finding>) {
    let mut by_part: BTreeMap<Vec<String>, usize> = BTreeMap::new();
    for (index, finding) in findings.iter().enumerate() {
        by_part.entry(finding.subjects.clone()).or_insert(index);
    }
    // Cells know a NIC by its GPU, and the inventory by its port, so the node has to join them.
    let may_be_nic = |it: &Finding| match it.kind() {
        FindingKind::Node | FindingKind::Gpu => it.symptom() == Symptom::Failing,
        kind => kind == FindingKind::Nic,
    };
    let nics = findings.iter().enumerate().filter(|it| may_be_nic(it.1));
    let mut nic_of: BTreeMap<_, _> = nics.map(|(index, it)| (it.nodes.clone(), index)).collect();
    for difference in differences(site, conditions) {
        let same_nic =
            (difference.kind() == FindingKind::Nic).then(|| nic_of.remove(&difference.nodes));
        let said = same_nic
            .flatten()
            .or(by_part.get(&difference.subjects).copied());
        // A missing GPU's number now belongs to another GPU.
        if difference.symptom() == Symptom::Absent {
            findings.push(difference);
        } else if let Some(index) = said {
            findings[index].ports.extend_from_slice(&difference.ports);
            // A slow GPU's finding may have given its link already.
            let summary = &mut findings[index].summary;
            if !(difference.kind() == FindingKind::Gpu && summary.contains("PCIe link")) {
                *summary += &format!(" {}", difference.summary);
            }
        } else {
            by_part.insert(difference.subjects.clone(), findings.len());
            findings.push(difference);
        }
    }
}

fn differences(site: &Site, conditions: &Conditions) -> Vec<Finding> {
    let present = site.nodes.iter().filter(|node| !node.absent);
    let members: Vec<Member> = present
        .filter_map(|node| Some((node.name.as_str(), node.inventory.as_ref()?)))
        .collect();
    // An idle link may be narrow, so only one that a benchmark has used can be assessed.
    let link = |node: &str, gpu: usize| {
        let place = Place::new(site.node(node).filter(|_| gpu < MAX_GPUS)?, Some(gpu));
        let link = conditions.loaded_pcie(place).filter(|it| it.width > 0)?;
        Some((link.max_generation, link.width))
    };
    let mut found = Vec::new();
    for alike in families(&members).values() {
        missing_gpus(alike, &mut found);
        narrow_links(alike, link, &mut found);
        bad_ports(alike, &mut found);
        other_versions(alike, &mut found);
    }
    found
}

/// Nodes with the same CPU and GPU models. One with no GPU goes with those whose RDMA ports it has,
/// since it may have lost them all.
fn families<'a>(members: &[Member<'a>]) -> BTreeMap<(&'a str, &'a str), Vec<Member<'a>>> {
    let build = |node: &'a Inventory| {
        let ports: Vec<&str> = node
            .nics
            .iter()
            .filter(|nic| nic.rdma)
            .map(|nic| nic.name.as_str())
            .collect();
        // CPU nodes often share a port or two with the GPU nodes, but not a port for each GPU.
        (ports.len() > 2).then_some((node.cpu_model.as_str(), ports))
    };
    let model = |node: &'a Inventory| node.gpus.first().map(|gpu| gpu.model.as_str());
    let models: BTreeMap<_, _> = members
        .iter()
        .filter_map(|(_, node)| build(node).zip(model(node)))
        .collect();
    let mut families: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &(name, node) in members {
        let model = model(node).or_else(|| models.get(&build(node)?).copied());
        families
            .entry((node.cpu_model.as_str(), model.unwrap_or("")))
            .or_default()
            .push((name, node));
    }
    families
}

/// The commonest value, if at least half have it. Of two that tie, the greater.
fn usual<T: Ord>(values: impl Iterator<Item = T>) -> Option<(T, usize)> {
    let mut counts: BTreeMap<T, usize> = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    let all: usize = counts.values().sum();
    counts
        .into_iter()
        .max_by_key(|&(_, count)| count)
        .filter(|&(_, count)| 2 * count >= all)
}

fn finding(kind: FindingKind, node: &str, subject: String, summary: String) -> Finding {
    Finding {
        kind: kind.into(),
        subjects: vec![subject],
        summary,
        symptom: Symptom::Odd.into(),
        confirmed: true,
        nodes: vec![node.to_owned()],
        ..Finding::default()
    }
}

fn missing_gpus(alike: &[Member], found: &mut Vec<Finding>) {
    fn addresses(node: &Inventory) -> Vec<&str> {
        node.gpus
            .iter()
            .map(|gpu| gpu.pci_address.as_str())
            .collect()
    }
    let whole = || {
        alike
            .iter()
            .filter(|(_, node)| node.gpus.iter().all(|gpu| !gpu.mig))
    };
    let Some((full, peers)) = usual(whole().map(|(_, node)| node.gpus.len())) else {
        return;
    };
    let complete = whole()
        .map(|(_, node)| addresses(node))
        .filter(|all| all.len() == full);
    let complete = usual(complete)
        .map(|(addresses, _)| addresses)
        .unwrap_or_default();
    for &(name, node) in whole() {
        let has = addresses(node);
        // With a few of the GPUs it was given a share of the node, and did not lose the rest.
        if has.len() >= full || !has.is_empty() && 2 * has.len() < full {
            continue;
        }
        let shortfall = format!(
            "Node {name} has {}, while {peers} identical nodes have {full}",
            words::counted(has.len() as u64, "GPU")
        );
        let advice = "Check `nvidia-smi` and `dmesg` on that node.";
        let gone: Vec<_> = complete
            .iter()
            .enumerate()
            .filter(|(_, address)| !has.contains(address))
            .collect();
        let mut finding = match gone[..] {
            [(position, address)] => {
                let summary = format!(
                    "{shortfall}. The missing one is GPU {position}, at {address}, so the GPUs after it are numbered one lower. {advice}"
                );
                finding(
                    FindingKind::Gpu,
                    name,
                    format!("{name}:{position}"),
                    summary,
                )
            }
            _ => finding(
                FindingKind::Node,
                name,
                name.into(),
                format!("{shortfall}. {advice}"),
            ),
        };
        finding.set_symptom(Symptom::Absent);
        found.push(finding);
    }
}

/// Compared with the other GPUs and not the GPU's own maximum, since some boards wire fewer lanes.
fn narrow_links(
    alike: &[Member],
    link: impl Fn(&str, usize) -> Option<(u32, u32)>,
    found: &mut Vec<Finding>,
) {
    let mut by_slot: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for &(name, node) in alike {
        for (index, gpu) in node.gpus.iter().enumerate() {
            let slot = by_slot.entry(&gpu.pci_address).or_default();
            slot.extend(link(name, index).map(|link| (name, index, link)));
        }
    }
    let overall = usual(by_slot.values().flatten().map(|&(.., link)| link));
    for slot in by_slot.values() {
        // One slot may have fewer lanes on every node.
        let is_on_several_nodes = slot.iter().any(|it| it.0 != slot[0].0);
        let in_slot = usual(slot.iter().map(|&(.., link)| link)).filter(|_| is_on_several_nodes);
        let Some((usual, peers)) = in_slot.or(overall) else {
            continue;
        };
        for &(name, index, (generation, width)) in slot {
            if generation < usual.0 || width < usual.1 {
                let summary = format!(
                    "GPU {name}:{index} has a PCIe {generation} x{width} link under load, while {peers} comparable GPUs have PCIe {} x{}. Reseat it or check its riser.",
                    usual.0, usual.1
                );
                let subject = format!("{name}:{index}");
                found.push(finding(FindingKind::Gpu, name, subject, summary));
            }
        }
    }
}

/// Only ports that most of the nodes have up count: many are never cabled.
fn bad_ports(alike: &[Member], found: &mut Vec<Finding>) {
    let mut by_port: BTreeMap<&str, BTreeMap<&str, &Nic>> = BTreeMap::new();
    for &(name, node) in alike {
        for nic in node.nics.iter().filter(|nic| !nic.is_virtual) {
            by_port.entry(&nic.name).or_default().insert(name, nic);
        }
    }
    for (port, nics) in by_port {
        let working: Vec<&Nic> = nics
            .values()
            .copied()
            .filter(|nic| nic.up && nic.gigabits_per_second.is_some())
            .collect();
        if 2 * working.len() <= alike.len() {
            continue;
        }
        let megabits = |nic: &Nic| nic.gigabits_per_second.map(|rate| (rate * 1000.0) as u64);
        let rate =
            usual(working.iter().filter_map(|nic| megabits(nic))).map_or(0, |(rate, _)| rate);
        let mut errors: Vec<u64> = working.iter().map(|nic| nic.new_errors).collect();
        errors.sort_unstable();
        let errors = errors[(errors.len() - 1) / 2];
        let peers = working.len();
        for &(name, _) in alike {
            let what = match nics.get(name) {
                // Ethernet interfaces are named too freely for an absence to mean anything.
                None if working[0].rdma => {
                    format!("is missing, while the same port is up on {peers} identical nodes")
                }
                None => continue,
                Some(nic) if !nic.up => {
                    format!("is down, while the same port is up on {peers} identical nodes")
                }
                Some(nic) if megabits(nic).is_some_and(|own| own < rate) => {
                    format!(
                        "runs at {} Gb/s, while the same port of identical nodes runs at {} Gb/s",
                        nic.gigabits_per_second.unwrap_or(0.0),
                        rate as f64 / 1e3
                    )
                }
                Some(nic) if nic.new_errors >= ERRORS.0.max(errors.saturating_mul(ERRORS.1)) => {
                    format!(
                        "counted {} errors during the run, while comparable ports counted about {errors}",
                        nic.new_errors
                    )
                }
                Some(_) => continue,
            };
            let summary =
                format!("Port {port} of {name} {what}. Check its cable and its switch port.");
            found.push(Finding {
                ports: vec![port.into()],
                ..finding(FindingKind::Nic, name, format!("{name}/{port}"), summary)
            });
        }
    }
}

fn other_versions(alike: &[Member], found: &mut Vec<Finding>) {
    for component in COMPONENTS {
        let versions = || {
            alike
                .iter()
                .filter_map(|&(name, node)| Some((name, node.versions.get(component)?)))
        };
        let Some((usual, peers)) = usual(versions().map(|(_, version)| version)) else {
            continue;
        };
        let odd: BTreeSet<_> = versions()
            .filter(|&(_, version)| version != usual)
            .collect();
        // Half against half says nothing of which is wrong.
        for &(name, version) in odd.iter().filter(|_| odd.len() < peers) {
            let summary = format!(
                "Node {name} has {component} {version}, while {peers} identical nodes have {usual}. Install the same version on it."
            );
            found.push(finding(FindingKind::Node, name, name.into(), summary));
        }
    }
}

#[cfg(test)]
mod tests {
    use fleetmark_proto::v1::{GpuConditions, PcieLink};

    use fleetmark_proto::v1::Layout;

    use super::*;
    use crate::testing::fleet;

    /// The findings on four nodes of four GPUs, once `spoil` has had its way with n2.
    fn findings(findings: Vec<Finding>, spoil: impl Fn(&mut Inventory)) -> Vec<Finding> {
        findings_on(&[2], true, findings, spoil)
    }

    /// If `is_loaded`, benchmarks have seen the GPUs' links as the inventory has them.
    fn findings_on(
        spoilt: &[usize],
        is_loaded: bool,
        mut findings: Vec<Finding>,
        spoil: impl Fn(&mut Inventory),
    ) -> Vec<Finding> {
        let mut nodes = fleet(4, 4);
        for node in nodes.iter_mut().filter_map(|node| node.inventory.as_mut()) {
            let link = PcieLink {
                generation: 1,
                max_generation: 5,
                width: 16,
                max_width: 16,
            };
            node.gpus.iter_mut().for_each(|gpu| gpu.pcie = Some(link));
            let port = |number| Nic {
                name: format!("mlx5_{number}:1"),
                rdma: true,
                up: number < 4,
                gigabits_per_second: Some(400.0),
                new_errors: 3,
                ..Nic::default()
            };
            node.nics = (0..5).map(port).collect();
            node.nics.push(Nic {
                name: "docker0".into(),
                rdma: false,
                is_virtual: true,
                ..port(0)
            });
            node.versions.insert("driver".into(), "580.1".into());
        }
        for &node in spoilt {
            spoil(nodes[node].inventory.as_mut().unwrap());
        }
        let mut conditions = Conditions::default();
        for (number, node) in nodes.iter().enumerate().filter(|_| is_loaded) {
            for (index, gpu) in node.gpus().iter().enumerate() {
                let seen = GpuConditions {
                    pcie: gpu.pcie,
                    ..GpuConditions::default()
                };
                conditions.add_conditions(Place::new(number, Some(index)), &seen);
            }
        }
        extend(
            &Site::new(&Layout {
                nodes,
                ..Layout::default()
            }),
            &conditions,
            &mut findings,
        );
        findings
    }

    #[track_caller]
    fn assert_one(
        spoil: impl Fn(&mut Inventory),
        kind: FindingKind,
        subject: &str,
        evidence: &str,
    ) {
        let [finding] = &findings(Vec::new(), spoil)[..] else {
            panic!("not one finding for {subject}");
        };
        assert_eq!(
            (finding.kind(), finding.subjects[0].as_str()),
            (kind, subject)
        );
        assert!(finding.summary.contains(evidence), "{}", finding.summary);
    }

    #[test]
    fn a_lost_gpu_is_named_by_its_address() {
        assert_one(
            |node| drop(node.gpus.remove(1)),
            FindingKind::Gpu,
            "n2:1",
            "at 0000:01:00.0",
        );
        assert_one(
            |node| node.gpus.clear(),
            FindingKind::Node,
            "n2",
            "has 0 GPUs, while 3",
        );
    }

    #[test]
    fn links_ports_and_versions_that_differ_are_findings() {
        assert_one(
            |node| node.gpus[3].pcie.as_mut().unwrap().width = 4,
            FindingKind::Gpu,
            "n2:3",
            "PCIe 5 x4 link under load, while 3",
        );
        assert_one(
            |node| node.nics[1].up = false,
            FindingKind::Nic,
            "n2/mlx5_1:1",
            "is down",
        );
        assert_one(
            |node| drop(node.nics.remove(1)),
            FindingKind::Nic,
            "n2/mlx5_1:1",
            "is missing",
        );
        assert_one(
            |node| node.nics[0].gigabits_per_second = Some(200.0),
            FindingKind::Nic,
            "n2/mlx5_0:1",
            "200 Gb/s",
        );
        assert_one(
            |node| node.nics[0].new_errors = 5000,
            FindingKind::Nic,
            "n2/mlx5_0:1",
            "5000 errors",
        );
        assert_one(
            |node| drop(node.versions.insert("driver".into(), "570.3".into())),
            FindingKind::Node,
            "n2",
            "driver 570.3",
        );
    }

    #[test]
    fn what_is_different_by_design_is_no_finding() {
        let other_model = |node: &mut Inventory| {
            node.gpus.truncate(2);
            node.gpus
                .iter_mut()
                .for_each(|gpu| (gpu.model, gpu.pcie) = ("Older GPU".into(), None));
        };
        let cpu_node = |node: &mut Inventory| {
            node.gpus.clear();
            node.nics.truncate(1);
        };
        let slices = |node: &mut Inventory| {
            node.gpus.truncate(3);
            node.gpus[0].mig = true;
        };
        let changes: [&dyn Fn(&mut Inventory); 8] = [
            &|_| {},
            &other_model,
            &cpu_node,
            &slices,
            &|node| node.gpus.truncate(1),
            &|node| node.nics[0].new_errors = 40,
            &|node| node.nics[0].errors = 5000,
            &|node| node.nics[5].up = false,
        ];
        for change in changes {
            assert_eq!(findings(Vec::new(), change), []);
        }
    }

    #[test]
    fn a_link_that_is_narrow_when_idle_or_on_every_node_is_no_finding() {
        let narrow = |node: &mut Inventory| node.gpus[3].pcie.as_mut().unwrap().width = 8;
        assert_eq!(findings_on(&[2], false, Vec::new(), narrow), []);
        assert_eq!(findings_on(&[0, 1, 2, 3], true, Vec::new(), narrow), []);
    }

    #[test]
    fn a_part_that_is_slow_too_keeps_its_one_finding() {
        let slow = Finding {
            subjects: vec!["n2:0".into()],
            summary: "Slow.".into(),
            ..Finding::default()
        };
        let findings = findings(vec![slow], |node| {
            node.gpus[0].pcie.as_mut().unwrap().width = 4
        });
        assert!(
            findings.len() == 1
                && findings[0]
                    .summary
                    .starts_with("Slow. GPU n2:0 has a PCIe 5 x4")
        );
    }
}
