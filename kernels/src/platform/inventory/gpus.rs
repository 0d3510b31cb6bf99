//! Joining what CUDA, NVML and sysfs each know of a GPU.
//!
//! They number GPUs differently, and only CUDA heeds `CUDA_VISIBLE_DEVICES`, so numbers are never
//! used: NVML is asked by UUID, and sysfs by PCI address.

use super::{host, pci::Position, root::Root};
use crate::contract::{Board, Gpu, PcieLink};

/// A GPU or MIG slice as CUDA describes it.
#[derive(Clone)]
pub(super) struct Device {
    pub uuid: [u8; 16],
    pub pci_address: String,
    pub model: String,
    pub memory_bytes: u64,
}

/// A GPU or MIG slice as NVML describes it.
pub(super) struct Health {
    pub mig: bool,
    pub pcie: Option<PcieLink>,
}

pub(super) trait Monitor {
    /// Looks up a `GPU-…` or `MIG-…`.
    fn health(&self, uuid: &str) -> Option<Health>;
}

/// The devices in PCI order.
pub(super) fn describe(devices: Vec<Device>, monitor: &impl Monitor, root: &Root) -> Vec<Gpu> {
    let join = |device| join(device, monitor, root);
    let mut gpus: Vec<_> = devices.into_iter().map(join).collect();
    // A domain past ffff has more digits.
    gpus.sort_by_cached_key(|g| (g.pci_address.len(), g.pci_address.clone(), g.uuid.clone()));
    gpus
}

fn join(device: Device, monitor: &impl Monitor, root: &Root) -> Gpu {
    let health = monitor
        .health(&spell("GPU", device.uuid))
        .or_else(|| monitor.health(&spell("MIG", device.uuid)));
    // CUDA names a slice like "NVIDIA H100 80GB HBM3 MIG 1g.10gb".
    let mig = health.as_ref().is_some_and(|h| h.mig) || device.model.contains(" MIG ");
    let pci_address = device.pci_address.to_ascii_lowercase();
    let numa_node = Position::at(root, &pci_address).numa_node;
    Gpu {
        uuid: spell(if mig { "MIG" } else { "GPU" }, device.uuid),
        pci_address,
        model: device.model,
        memory_bytes: device.memory_bytes,
        numa_node,
        near_cpus: numa_node.map_or_else(Vec::new, |node| host::cpus_of(root, node)),
        mig,
        pcie: health.and_then(|health| health.pcie),
        board: Board::default(),
    }
}

pub(super) fn spell(prefix: &str, uuid: [u8; 16]) -> String {
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&uuid[group]));
    format!("{prefix}-{}", groups.join("-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU_2: &str = "GPU-02020202-0202-0202-0202-020202020202";
    const SLICE_OF_5: &str = "MIG-a5a5a5a5-a5a5-a5a5-a5a5-a5a5a5a5a5a5";

    /// Six GPUs, three on each socket. GPU n is on bus `nb`, and its link has n + 1 lanes.
    struct Machine;

    fn whole(n: u8) -> Device {
        Device {
            uuid: [n; 16],
            pci_address: format!("0000:{n}B:00.0"),
            model: "NVIDIA H100".into(),
            memory_bytes: 80 << 30,
        }
    }

    impl Monitor for Machine {
        fn health(&self, uuid: &str) -> Option<Health> {
            let mig = uuid == SLICE_OF_5;
            let whole = (0..6).find(|&n| spell("GPU", [n; 16]) == uuid);
            let width = u32::from(if mig { 5 } else { whole? }) + 1;
            let pcie = Some(PcieLink {
                width,
                ..PcieLink::default()
            });
            Some(Health { mig, pcie })
        }
    }

    struct NoNvml;

    impl Monitor for NoNvml {
        fn health(&self, _: &str) -> Option<Health> {
            None
        }
    }

    /// The machine's GPUs under a setting of `CUDA_VISIBLE_DEVICES`.
    fn survey(visible: &str, monitor: &impl Monitor) -> Vec<Gpu> {
        let shown = |name| match name {
            GPU_2 => whole(2),
            SLICE_OF_5 => Device {
                uuid: [0xa5; 16],
                model: "NVIDIA H100 MIG 1g.10gb".into(),
                ..whole(5)
            },
            number => whole(number.parse().unwrap()),
        };
        let socket = |n: u8| {
            (
                format!("sys/bus/pci/devices/0000:{n}b:00.0/numa_node"),
                n / 3,
            )
        };
        let mut files: Vec<_> = (0..6)
            .map(socket)
            .map(|(f, n)| (f, n.to_string()))
            .collect();
        for (node, cpus) in [(0, "0-1,4"), (1, "2-3,5")] {
            let path = format!("sys/devices/system/node/node{node}/cpulist");
            files.push((path, cpus.into()));
        }
        let (root, _folder) = Root::with(&files);
        let devices = visible.split_terminator(',').map(shown).collect();
        describe(devices, monitor, &root)
    }

    fn placed(visible: &str) -> Vec<(String, u32, Vec<usize>)> {
        let place = |gpu: Gpu| (gpu.pci_address, gpu.pcie.unwrap().width, gpu.near_cpus);
        survey(visible, &Machine).into_iter().map(place).collect()
    }

    #[test]
    fn health_and_near_cpus_belong_to_the_visible_gpu() {
        assert_eq!(placed("4"), [("0000:4b:00.0".into(), 5, vec![2, 3, 5])]);
        assert_eq!(placed(GPU_2), [("0000:2b:00.0".into(), 3, vec![0, 1, 4])]);
        assert_eq!(survey(GPU_2, &Machine)[0].uuid, GPU_2);
        assert_eq!(placed(""), []);
    }

    #[test]
    fn gpus_are_in_pci_order_whatever_cudas_order() {
        let first = ("0000:0b:00.0".into(), 1, vec![0, 1, 4]);
        let second = ("0000:1b:00.0".into(), 2, vec![0, 1, 4]);
        assert_eq!(placed("1,0"), [first, second]);
    }

    #[test]
    fn a_mig_slice_is_marked_and_has_its_gpus_link_and_cpus() {
        let slice = ("0000:5b:00.0".into(), 6, vec![2, 3, 5]);
        assert_eq!(placed(SLICE_OF_5), [slice]);
        for gpus in [survey(SLICE_OF_5, &Machine), survey(SLICE_OF_5, &NoNvml)] {
            assert_eq!((&*gpus[0].uuid, gpus[0].mig), (SLICE_OF_5, true));
        }
    }

    #[test]
    fn two_agents_that_each_see_a_gpu_0_report_different_gpus() {
        let (a, b) = (&survey("2", &Machine)[0], &survey("3", &Machine)[0]);
        assert_ne!(a.uuid, b.uuid);
        assert_eq!((a.numa_node, b.numa_node), (Some(0), Some(1)));
    }

    #[test]
    fn without_nvml_a_gpu_lacks_only_its_link() {
        let mut expected = survey("4", &Machine);
        expected[0].pcie = None;
        assert_eq!(survey("4", &NoNvml), expected);
    }
}
