//! From readings of a GPU to the conditions and warnings that a result carries.

use crate::{
    contract::{GpuConditions, Measurement, PcieLink},
    platform::inventory::{self, Root, pci::Position},
};

/// What is read once for a job.
#[derive(Clone, Debug, Default)]
pub(super) struct JobReadings {
    pub pci_address: Option<String>,
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
}

/// What changes with the load.
#[derive(Clone, Debug, Default)]
pub(super) struct Sample {
    pub idle: bool,
    pub sm_clock_mhz: Option<u32>,
    pub memory_clock_mhz: Option<u32>,
    pub throttle_reasons: Vec<String>,
    pub pcie: Option<PcieLink>,
}

/// The conditions that hold for a whole job, which runs on `cpus`.
pub(super) fn standing(job_readings: JobReadings, cpus: &[usize], root: &Root) -> GpuConditions {
    let nodes = root.list("sys/devices/system/node");
    let nodes = nodes
        .iter()
        .filter_map(|name| name.strip_prefix("node")?.parse().ok());
    let in_use = |&node: &u32| {
        inventory::cpus_of(root, node)
            .iter()
            .any(|cpu| cpus.contains(cpu))
    };
    let mut cpu_numa_nodes: Vec<u32> = nodes.filter(in_use).collect();
    cpu_numa_nodes.sort_unstable();
    GpuConditions {
        numa_node: (job_readings.pci_address).and_then(|it| Position::at(root, &it).numa_node),
        cpu_numa_nodes,
        ecc_corrected: job_readings.ecc_corrected,
        ecc_uncorrected: job_readings.ecc_uncorrected,
        ..GpuConditions::default()
    }
}

/// Adds what a cell's samples show. An idle GPU slows its clocks and its link, so idle samples
/// count only if there are no others.
pub(super) fn under_load(standing: &GpuConditions, samples: &[Sample]) -> GpuConditions {
    let all_idle = samples.iter().all(|sample| sample.idle);
    let loaded = || samples.iter().filter(|sample| all_idle || !sample.idle);
    let median = |clock: fn(&Sample) -> Option<u32>| {
        let mut clocks: Vec<u32> = loaded().filter_map(clock).collect();
        clocks.sort_unstable();
        clocks.get(clocks.len() / 2).copied()
    };
    let mut throttle_reasons: Vec<_> = loaded().flat_map(|s| s.throttle_reasons.clone()).collect();
    throttle_reasons.sort();
    throttle_reasons.dedup();
    let links = loaded().filter_map(|sample| sample.pcie);
    GpuConditions {
        sm_clock_mhz: median(|sample| sample.sm_clock_mhz),
        memory_clock_mhz: median(|sample| sample.memory_clock_mhz),
        throttle_reasons,
        pcie: links.max_by_key(|link| (link.width, link.generation)),
        ..standing.clone()
    }
}

pub(super) fn attach(conditions: GpuConditions, measurement: &mut Measurement) {
    let warnings = &mut measurement.warnings;
    // The timing harness may have said so already.
    if !conditions.throttle_reasons.is_empty() && !warnings.iter().any(|w| w.contains("throttled"))
    {
        let reasons = conditions.throttle_reasons.join(", ");
        warnings.push(format!(
            "the GPU throttled ({reasons}): if the other GPUs did not, check its cooling \
             and power limit"
        ));
    }
    if let Some(link) = conditions.pcie.filter(|link| link.width < link.max_width) {
        warnings.push(format!(
            "the GPU's PCIe link is x{} where it could be x{}: unless its slot has fewer \
             lanes, reseat it and check its riser",
            link.width, link.max_width
        ));
    }
    if conditions.ecc_uncorrected.is_some_and(|count| count > 0) {
        warnings.push("the GPU has had uncorrected ECC errors: see `nvidia-smi -q -d ECC`".into());
    }
    let cpu_nodes = &conditions.cpu_numa_nodes;
    let far = |node: &u32| !cpu_nodes.is_empty() && !cpu_nodes.contains(node);
    if let Some(node) = conditions.numa_node.filter(far) {
        warnings.push(format!(
            "the GPU is on NUMA node {node} and the agent has no CPU there, so a slow result may \
             be the placement and not the hardware: give the agent CPUs of that node"
        ));
    }
    measurement.from.gpu = Some(conditions);
}
