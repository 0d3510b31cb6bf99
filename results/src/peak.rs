//! A bandwidth as a share of what its hardware can carry, by the inventory.

use std::fmt;

use fleetmark_proto::v1::{Gpu, Hardware, Layout, Nic, Spec};

use crate::{Cell, Place, Site, specs, words};

/// What one lane carries each way after its encoding, in GB/s, from generation 1.
const PCIE_LANE: [f32; 7] = [0.25, 0.5, 0.9846, 1.969, 3.938, 7.563, 15.13];
/// An NVSwitch's links carry a multiple of this many GB/s. They signal a few percent faster.
const NVLINK_STEP: u32 = 25;

/// The most that a piece of hardware can carry in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peak {
    /// A copy reads and writes each byte that it counts.
    Memory {
        mhz: u32,
        bits: u32,
        is_copy: bool,
    },
    Pcie {
        generation: u32,
        width: u32,
    },
    /// Each link's rate is in GB/s.
    Nvlink {
        links: u32,
        rate: u32,
    },
    Nic {
        megabits: u32,
    },
}

impl Peak {
    pub fn gigabytes_per_second(self) -> f32 {
        match self {
            Self::Memory { mhz, bits, is_copy } => {
                // The memory moves data twice in each cycle.
                let both_ways = 2.0 * mhz as f32 * bits as f32 / 8e3;
                if is_copy { both_ways / 2.0 } else { both_ways }
            }
            Self::Pcie { generation, width } => lane(generation).unwrap_or(0.0) * width as f32,
            Self::Nvlink { links, rate } => links as f32 * rate as f32,
            Self::Nic { megabits } => megabits as f32 / 8e3,
        }
    }

    pub fn name(self) -> String {
        match self {
            Self::Memory { mhz, bits, is_copy } => {
                let half = if is_copy { ", halved for a copy" } else { "" };
                format!("{bits}-bit memory at {mhz} MHz{half}")
            }
            Self::Pcie { generation, width } => format!("PCIe {generation}.0 x{width}"),
            Self::Nvlink { links, .. } => words::counted(links.into(), "NVLink"),
            Self::Nic { megabits } => format!("{} Gbit/s NIC", megabits as f32 / 1e3),
        }
    }

    pub fn of_nic(nic: &Nic) -> Option<Self> {
        let megabits = (nic.gigabits_per_second? * 1e3) as u32;
        (megabits > 0).then_some(Self::Nic { megabits })
    }

    pub fn of_pcie(generation: u32, width: u32) -> Option<Self> {
        (lane(generation).is_some() && width > 0).then_some(Self::Pcie { generation, width })
    }

    fn of_memory(gpu: &Gpu, is_copy: bool) -> Option<Self> {
        let (mhz, bits) = (gpu.max_memory_clock_mhz?, gpu.memory_bus_bits?);
        Some(Self::Memory { mhz, bits, is_copy })
    }

    /// Without a switch, only some of a GPU's links lead to any one partner.
    fn of_nvlink(gpu: &Gpu) -> Option<Self> {
        Some(Self::Nvlink {
            links: gpu.nvswitch_links?,
            rate: gpu.nvlink_megabytes_per_second? / 1000 / NVLINK_STEP * NVLINK_STEP,
        })
    }
}

fn lane(generation: u32) -> Option<f32> {
    PCIE_LANE.get(generation.checked_sub(1)? as usize).copied()
}

impl fmt::Display for Peak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = words::figure(self.gigabytes_per_second(), 3);
        write!(f, "{rate} GB/s ({})", self.name())
    }
}

/// How close a cell came to its peak.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub peak: Peak,
    /// From 0 to 1.
    pub fraction: f32,
}

/// Such as "88%".
pub fn percent(fraction: f32) -> String {
    format!("{:.0}%", 100.0 * fraction)
}

/// For each of a layout's specs, the hardware that sets its limit.
pub struct Peaks(Vec<Option<Hardware>>);

impl Peaks {
    pub fn new(layout: &Layout) -> Self {
        Self(layout.specs.iter().map(|it| hardware(layout, it)).collect())
    }

    /// Whether any of the spec's cells can have a share.
    pub fn applies_to(&self, spec: usize) -> bool {
        matches!(self.0.get(spec), Some(Some(_)))
    }

    /// `None` if the peak is unknown, or the cell did not have that hardware to itself.
    pub fn share(&self, site: &Site, cell: &Cell) -> Option<Share> {
        let (hardware, value) = ((*self.0.get(cell.spec)?)?, cell.measurement.value?);
        let path = site.path(cell);
        if path.is_contended || path.is_software() || cell.group.is_some() {
            return None;
        }
        let own = || whole_gpu(site, cell.trip.0);
        let peak = match hardware {
            Hardware::Unspecified => None,
            Hardware::GpuMemory => Peak::of_memory(own()?, false),
            Hardware::GpuMemoryCopy => Peak::of_memory(own()?, true),
            // An idle link slows down, and one that stays slow must not lower the peak.
            Hardware::Pcie => {
                (own()?.pcie).and_then(|it| Peak::of_pcie(it.max_generation, it.max_width))
            }
            Hardware::Link => of_link(site, cell),
        }?;
        // More than the peak came another way, as a Grace Hopper's copies do not go over PCIe.
        let fraction = value / peak.gigabytes_per_second();
        (0.0..=1.0)
            .contains(&fraction)
            .then_some(Share { peak, fraction })
    }
}

fn hardware(layout: &Layout, spec: &Spec) -> Option<Hardware> {
    let benchmark = layout
        .benchmarks
        .iter()
        .find(|it| it.name == spec.benchmark)?;
    let bottleneck = benchmark.bottleneck.as_ref()?;
    let is_large = specs::size(benchmark, spec).is_none_or(|size| size >= bottleneck.min_size);
    let holds = bottleneck.only_with.as_ref().is_none_or(|only| {
        (spec.params.get(&only.name)).is_some_and(|value| only.values.contains(value))
    });
    (is_large && holds).then(|| bottleneck.hardware())
}

/// A MIG slice has only a part of its GPU's memory, and shares its links.
fn whole_gpu(site: &Site, place: Place) -> Option<&Gpu> {
    let gpu = site.nodes[place.node()].gpus().get(place.gpu()?)?;
    (!gpu.mig).then_some(gpu)
}

/// That of the slower end.
fn of_link(site: &Site, cell: &Cell) -> Option<Peak> {
    let (from, to) = cell.trip;
    let [a, b] = if ["direct", "peer"].contains(&cell.measurement.path.as_str()) {
        [from, to].map(|end| Peak::of_nvlink(whole_gpu(site, end)?))
    } else {
        let [a, b] = nics(site, cell)?;
        if site.same_host(from, to) && a.name == b.name {
            return None;
        }
        [a, b].map(Peak::of_nic)
    };
    let by_rate = |a: &Peak, b: &Peak| {
        a.gigabytes_per_second()
            .total_cmp(&b.gigabytes_per_second())
    };
    Some(std::cmp::min_by(a?, b?, by_rate))
}

/// The NICs that a cell says it used, unless GPUs must share them.
pub fn nics<'a>(site: &'a Site, cell: &Cell) -> Option<[&'a Nic; 2]> {
    let nic = |place: Place, name: &str| {
        let node = site.nodes[place.node()].inventory.as_ref()?;
        let is_own = place.is_nic() || node.rdma_ports.len() >= node.gpus.len();
        node.nics.iter().find(|it| is_own && it.name == name)
    };
    let ends = &cell.measurement;
    Some([
        nic(cell.trip.0, &ends.from.as_ref()?.nic)?,
        nic(cell.trip.1, &ends.to.as_ref()?.nic)?,
    ])
}

#[cfg(test)]
mod tests {
    use fleetmark_proto::v1::{
        Benchmark, Bottleneck, End, Inventory, Measurement, Node, Parameter, ParameterRole,
        PcieLink, RdmaPort, Sweep,
    };

    use super::*;

    /// A node and a GPU.
    type At = (usize, usize);

    /// Two nodes of two H100s with idle links, and one spec.
    fn layout(hardware: Hardware) -> Layout {
        let gpu = Gpu {
            pcie: Some(PcieLink {
                generation: 1,
                max_generation: 5,
                width: 8,
                max_width: 16,
            }),
            max_memory_clock_mhz: Some(2619),
            memory_bus_bits: Some(5120),
            nvswitch_links: Some(18),
            nvlink_megabytes_per_second: Some(26_562),
            ..Gpu::default()
        };
        let nic = |gpu: usize| Nic {
            name: format!("mlx5_{gpu}:1"),
            gigabits_per_second: Some(400.0),
            ..Nic::default()
        };
        let node = Node {
            inventory: Some(Inventory {
                gpus: vec![gpu; 2],
                nics: vec![nic(0), nic(1)],
                rdma_ports: vec![RdmaPort::default(); 2],
                ..Inventory::default()
            }),
            ..Node::default()
        };
        let benchmark = Benchmark {
            parameters: vec![Parameter {
                name: "bytes".into(),
                role: ParameterRole::Size.into(),
                ..Parameter::default()
            }],
            bottleneck: Some(Bottleneck {
                hardware: hardware.into(),
                min_size: 1000,
                only_with: Some(Sweep {
                    name: "host".into(),
                    values: vec!["pinned".into()],
                }),
            }),
            ..Benchmark::default()
        };
        let params = [("bytes", "1000"), ("host", "pinned")];
        Layout {
            nodes: vec![node; 2],
            benchmarks: vec![benchmark],
            specs: vec![Spec {
                params: params.map(|(name, it)| (name.into(), it.into())).into(),
                ..Spec::default()
            }],
            ..Layout::default()
        }
    }

    fn cell(from: At, to: At, path: &str, value: f32) -> Cell {
        let place = |(node, gpu): At| Place::new(node, Some(gpu));
        let end = |(_, gpu): At| End {
            nic: format!("mlx5_{gpu}:1"),
            ..End::default()
        };
        Cell {
            spec: 0,
            trip: (place(from), place(to)),
            group: None,
            measurement: Measurement {
                value: Some(value),
                path: path.into(),
                from: Some(end(from)),
                to: Some(end(to)),
                ..Measurement::default()
            },
            shared: false,
            retest: 0,
        }
    }

    fn local(value: f32) -> Cell {
        cell((0, 0), (0, 0), "", value)
    }

    fn said(layout: &Layout, cell: &Cell) -> Option<String> {
        let share = Peaks::new(layout).share(&Site::new(layout), cell)?;
        Some(format!("{} of {}", percent(share.fraction), share.peak))
    }

    fn first_node(layout: &mut Layout) -> &mut Inventory {
        layout.nodes[0].inventory.as_mut().unwrap()
    }

    #[test]
    fn an_h100s_peaks_are_those_of_its_data_sheet() {
        use Hardware::*;
        for (hardware, cell, expected) in [
            (
                GpuMemory,
                local(3100.0),
                "92% of 3352 GB/s (5120-bit memory at 2619 MHz)",
            ),
            (
                GpuMemoryCopy,
                local(1500.0),
                "89% of 1676 GB/s (5120-bit memory at 2619 MHz, halved for a copy)",
            ),
            (Pcie, local(55.5), "88% of 63.0 GB/s (PCIe 5.0 x16)"),
            (
                Link,
                cell((0, 0), (0, 1), "peer", 360.0),
                "80% of 450 GB/s (18 NVLinks)",
            ),
            (
                Link,
                cell((0, 0), (1, 0), "direct", 360.0),
                "80% of 450 GB/s (18 NVLinks)",
            ),
            (
                Link,
                cell((0, 0), (1, 0), "ibgda", 48.0),
                "96% of 50.0 GB/s (400 Gbit/s NIC)",
            ),
            (
                Link,
                cell((0, 0), (0, 1), "ibgda", 48.0),
                "96% of 50.0 GB/s (400 Gbit/s NIC)",
            ),
        ] {
            assert_eq!(said(&layout(hardware), &cell).unwrap(), expected);
        }
    }

    #[test]
    fn the_slower_nic_sets_the_peak_both_ways() {
        let mut layout = layout(Hardware::Link);
        first_node(&mut layout).nics[0].gigabits_per_second = Some(200.0);
        for (from, to) in [((0, 0), (1, 0)), ((1, 0), (0, 0))] {
            let said = said(&layout, &cell(from, to, "ibgda", 24.0));
            assert_eq!(said.unwrap(), "96% of 25.0 GB/s (200 Gbit/s NIC)");
        }
    }

    #[test]
    fn there_is_no_share_where_the_peak_is_unknown_or_does_not_apply() {
        use Hardware::*;
        let is_lost = |hardware, mut cell: Cell, change: fn(&mut Layout, &mut Cell)| {
            let mut layout = layout(hardware);
            assert!(said(&layout, &cell).is_some());
            change(&mut layout, &mut cell);
            assert_eq!(said(&layout, &cell), None);
        };
        let copy = || local(50.0);
        is_lost(Pcie, copy(), |it, _| {
            *it.specs[0].params.get_mut("bytes").unwrap() = "999".into()
        });
        is_lost(Pcie, copy(), |it, _| {
            *it.specs[0].params.get_mut("host").unwrap() = "heap".into()
        });
        is_lost(Pcie, copy(), |it, _| it.benchmarks[0].bottleneck = None);
        is_lost(Pcie, copy(), |it, _| {
            first_node(it).gpus[0].pcie = Some(PcieLink::default())
        });
        is_lost(Pcie, copy(), |_, it| it.shared = true);
        is_lost(Pcie, copy(), |_, it| it.measurement.value = Some(380.0));
        is_lost(GpuMemory, copy(), |it, _| first_node(it).gpus[0].mig = true);
        is_lost(GpuMemory, copy(), |it, _| {
            first_node(it).gpus[0].memory_bus_bits = Some(0)
        });
        let inside = || cell((0, 0), (0, 1), "peer", 40.0);
        is_lost(Link, inside(), |it, _| {
            first_node(it).gpus[1].nvswitch_links = None
        });
        is_lost(Link, inside(), |_, it| {
            it.measurement.path = "same-gpu".into()
        });
        let across = || cell((0, 0), (1, 0), "ibgda", 40.0);
        is_lost(Link, across(), |_, it| {
            it.measurement.path = "soft-roce".into()
        });
        is_lost(Link, across(), |_, it| it.measurement.to = None);
        is_lost(Link, across(), |it, _| {
            first_node(it).rdma_ports.truncate(1)
        });
        is_lost(Link, across(), |it, _| {
            let nodes = it.nodes.iter_mut().flat_map(|node| &mut node.inventory);
            nodes.for_each(|node| node.boot_id = "one host".into());
        });
    }
}
