//! Between the types of `kernels` and those of the wire.

use std::{collections::BTreeMap, time::Duration};

use fleetmark_kernels::{
    benchmark::{
        Benchmark, Better, Bottleneck, Hardware, Kind, Lack, Parameter, Quantity, Role, Scope,
    },
    catalogue::{self, BENCHMARKS},
    checks::{Check, Status},
    inventory::{Gpu, Inventory, Nic, PcieLink, RdmaPort},
    job::{Cell, Group, Job, Site, Stop, World},
    measurement::{
        End, GpuConditions, HardwareEvent, KernelLaunch, KernelTotals, Miss, Outcome, Profile,
    },
    stats::Stats,
};
use fleetmark_proto::{CELL_IDS_A_ROUND, v1};

use crate::text::reason;

/// For one member. It is twice what a coordinator sends.
const MAX_WORLD_CELLS: usize = 1 << 15;

/// The benchmarks that this agent advertises.
pub fn catalogue(site: &Site) -> Vec<v1::Benchmark> {
    catalogue::of_site(site)
        .into_iter()
        .map(benchmark)
        .collect()
}

/// The whole catalogue, with the reasons why this node cannot run some of it.
pub fn offers(
    of_site: &[&'static Benchmark],
    unavailable: &BTreeMap<String, String>,
    between_hosts: &BTreeMap<String, Lack>,
) -> Vec<v1::Offer> {
    let lack = |lack: &Lack| v1::Lack {
        reason: reason(&lack.reason),
        is_hardware: lack.is_hardware,
    };
    let offer = |entry: &&Benchmark| v1::Offer {
        benchmark: Some(benchmark(entry)),
        unavailable: reason(unavailable.get(entry.name).map_or("", String::as_str)),
        between_hosts: between_hosts.get(entry.setup.name).map(lack),
    };
    BENCHMARKS.iter().chain(of_site).map(offer).collect()
}

pub fn checks(checks: &[Check]) -> Vec<v1::Check> {
    let check = |check: &Check| v1::Check {
        name: check.name.clone(),
        status: i32::from(match check.status {
            Status::Ok => v1::CheckStatus::Ok,
            Status::Warning => v1::CheckStatus::Warning,
            Status::Miss => v1::CheckStatus::Miss,
            Status::NotApplicable => v1::CheckStatus::NotApplicable,
            Status::Unchecked => v1::CheckStatus::Unchecked,
        }),
        found: reason(&check.found),
        fix: reason(&check.fix),
    };
    checks.iter().map(check).collect()
}

pub fn benchmark(benchmark: &Benchmark) -> v1::Benchmark {
    let setup = benchmark.setup;
    let sweep = |&(name, values): &(&str, &[&str])| v1::Sweep {
        name: name.into(),
        values: owned(values),
    };
    let bottleneck = |it: Bottleneck| v1::Bottleneck {
        hardware: i32::from(match it.hardware {
            Hardware::GpuMemory => v1::Hardware::GpuMemory,
            Hardware::GpuMemoryCopy => v1::Hardware::GpuMemoryCopy,
            Hardware::Pcie => v1::Hardware::Pcie,
            Hardware::Link => v1::Hardware::Link,
        }),
        min_size: it.min_size,
        only_with: it.only_with.as_ref().map(sweep),
    };
    v1::Benchmark {
        name: benchmark.name.into(),
        summary: benchmark.summary.into(),
        unit: benchmark.unit.into(),
        headline: benchmark.headline.into(),
        better: i32::from(match benchmark.better {
            Better::Lower => v1::Better::Lower,
            Better::Higher => v1::Better::Higher,
        }),
        scope: i32::from(match setup.scope {
            Scope::Local => v1::Scope::Local,
            Scope::Pair => v1::Scope::Pair,
            Scope::PairInNode => v1::Scope::PairInNode,
            Scope::Group => v1::Scope::Group,
        }),
        on_gpu: setup.on_gpu,
        holds_host: setup.holds_host,
        holds_network: setup.holds_network,
        typical_setup_ms: setup.typical_setup_ms,
        typical_cell_ms: setup.typical_cell_ms,
        setup: setup.name.into(),
        parameters: benchmark.parameters.iter().map(parameter).collect(),
        in_default_plan: benchmark.in_default_plan.map(|params| v1::Selection {
            name: benchmark.name.into(),
            params: params.iter().map(sweep).collect(),
        }),
        without_gpu: benchmark.without_gpu.as_ref().map(sweep),
        rails_add_up: benchmark.rails_add_up,
        can_scan: benchmark.can_scan,
        on_nic: benchmark.on_nic,
        is_burn_in: benchmark.is_burn_in,
        from_site: benchmark.from_site,
        bottleneck: benchmark.bottleneck.map(bottleneck),
        quantity: i32::from(match benchmark.quantity {
            Quantity::Latency => v1::Quantity::Latency,
            Quantity::Bandwidth => v1::Quantity::Bandwidth,
            Quantity::Other => v1::Quantity::Other,
        }),
    }
}

pub fn parameter(parameter: &Parameter) -> v1::Parameter {
    let (kind, choices, min, max) = match parameter.kind {
        Kind::Choice(choices) => (v1::ParameterKind::Choice, owned(choices), 0, 0),
        Kind::Count { min, max } => (v1::ParameterKind::Count, Vec::new(), min, max),
        Kind::Bytes { min, max } => (v1::ParameterKind::Bytes, Vec::new(), min, max),
        Kind::Duration { min, max } => (v1::ParameterKind::Duration, Vec::new(), min, max),
        Kind::Text { max_bytes } => (v1::ParameterKind::Text, Vec::new(), 0, max_bytes),
    };
    v1::Parameter {
        name: parameter.name.into(),
        help: parameter.help.into(),
        kind: kind.into(),
        choices,
        min,
        max,
        defaults: owned(parameter.defaults),
        part_of_setup: parameter.part_of_setup,
        role: i32::from(match parameter.role {
            None => v1::ParameterRole::Unspecified,
            Some(Role::Size) => v1::ParameterRole::Size,
            Some(Role::Path) => v1::ParameterRole::Path,
            Some(Role::Group) => v1::ParameterRole::Group,
        }),
    }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().copied().map(String::from).collect()
}

pub fn inventory(inventory: &Inventory) -> v1::Inventory {
    let port = |port: &RdmaPort| v1::RdmaPort {
        name: port.name.clone(),
        guid: port.adapter.guid.clone().unwrap_or_default(),
        firmware: port.adapter.firmware.clone().unwrap_or_default(),
        pci_address: port.adapter.pci_address.clone().unwrap_or_default(),
        gpu: (inventory.gpus.iter())
            .position(|gpu| port.gpu_address.as_ref() == Some(&gpu.pci_address))
            .map(|gpu| gpu as u32),
    };
    let rdma_ports = inventory.rdma_ports.iter().map(port).collect();
    let inventory = inventory.clone();
    v1::Inventory {
        rdma_ports,
        hostname: inventory.hostname,
        boot_id: inventory.boot_id,
        cpu_model: inventory.cpu_model,
        cpus: inventory.cpus,
        numa_nodes: inventory.numa_nodes,
        memory_bytes: inventory.memory_bytes,
        gpus: inventory.gpus.into_iter().map(gpu).collect(),
        nics: inventory.nics.into_iter().map(nic).collect(),
        versions: inventory.versions.into_iter().collect(),
    }
}

fn gpu(gpu: Gpu) -> v1::Gpu {
    v1::Gpu {
        uuid: gpu.uuid,
        pci_address: gpu.pci_address,
        model: gpu.model,
        memory_bytes: gpu.memory_bytes,
        numa_node: gpu.numa_node,
        mig: gpu.mig,
        pcie: gpu.pcie.map(pcie),
        serial: gpu.board.serial.unwrap_or_default(),
        board_part_number: gpu.board.part_number.unwrap_or_default(),
        slot: gpu.board.slot.unwrap_or_default(),
        vbios: gpu.board.vbios.unwrap_or_default(),
        max_memory_clock_mhz: gpu.board.max_memory_clock_mhz,
        memory_bus_bits: gpu.board.memory_bus_bits,
        nvswitch_links: gpu.board.nvswitch_links,
        nvlink_megabytes_per_second: gpu.board.nvlink_megabytes_per_second,
    }
}

fn pcie(link: PcieLink) -> v1::PcieLink {
    v1::PcieLink {
        generation: link.generation,
        max_generation: link.max_generation,
        width: link.width,
        max_width: link.max_width,
    }
}

pub fn nic(nic: Nic) -> v1::Nic {
    v1::Nic {
        name: nic.name,
        rdma: nic.rdma,
        up: nic.up,
        gigabits_per_second: nic.gigabits_per_second,
        numa_node: nic.numa_node,
        addresses: nic.addresses,
        errors: nic.errors,
        is_virtual: nic.is_virtual,
        new_errors: 0,
        pci_address: nic.adapter.pci_address.unwrap_or_default(),
        guid: nic.adapter.guid.unwrap_or_default(),
        firmware: nic.adapter.firmware.unwrap_or_default(),
        slot: nic.adapter.slot.unwrap_or_default(),
        pcie: nic.adapter.pcie.map(pcie),
    }
}

/// The job that `start` describes, or what is wrong with it.
pub fn job(start: v1::Start, site: Site) -> Result<Job, String> {
    let group = start.group.map(|group| Group {
        size: group.size as usize,
        members: group.members,
        shares_gpus: group.shares_gpus,
    });
    let ranks = group.as_ref().map_or(start.nodes.len(), |it| it.size);
    let rank = |rank: u32| match rank as usize {
        rank if rank < ranks => Ok(rank),
        _ => Err(format!(
            "the coordinator named rank {rank} in a job of {ranks}"
        )),
    };
    let cell = |cell: v1::Cell| {
        let spec = cell.spec.unwrap_or_default();
        rank(cell.from_rank).map(|from_rank| Cell {
            id: cell.id,
            benchmark: spec.benchmark,
            params: spec.params.into_iter().collect(),
            from_rank,
        })
    };
    let own = rank(start.seat.unwrap_or_default().rank)?;
    let cells: Vec<Cell> = (start.cells.into_iter().map(cell)).collect::<Result<_, _>>()?;
    let world = |world: v1::World| -> Result<World, String> {
        let partner = |&it: &u32| rank(it).map(|it| (it != own).then_some(it));
        Ok(World {
            partners: world
                .partners
                .iter()
                .map(partner)
                .collect::<Result<_, _>>()?,
            shares_gpus: world.shares_gpus,
        })
    };
    let world = start.world.map(world).transpose()?;
    Ok(Job {
        rank: own,
        cells: match &world {
            Some(world) => with_each_partner(&cells, own, world)?,
            None => cells,
        },
        world,
        nodes: start.nodes,
        gpu_uuid: Some(start.gpu_uuid).filter(|uuid| !uuid.is_empty()),
        nic: Some(start.nic).filter(|name| !name.is_empty()),
        timeout: Duration::from_millis(start.timeout_ms.into()),
        site,
        profile: start.profile,
        failed_ways: start.failed_ways,
        group,
    })
}

/// A pairing's cells again for each round in which `rank` has a partner.
fn with_each_partner(cells: &[Cell], rank: usize, world: &World) -> Result<Vec<Cell>, String> {
    let count = world.partners.iter().flatten().count() * cells.len();
    let is_of_a_pair = |cell: &Cell| cell.id < CELL_IDS_A_ROUND && cell.from_rank < 2;
    if count.max(world.partners.len()) > MAX_WORLD_CELLS || !cells.iter().all(is_of_a_pair) {
        return Err(format!(
            "the coordinator sent a world of more than {MAX_WORLD_CELLS} cells or rounds, or \
             with a cell that belongs to no pair"
        ));
    }
    let mut all = Vec::new();
    for (round, partner) in (0..).zip(&world.partners) {
        let Some(partner) = *partner else { continue };
        all.extend(cells.iter().map(|cell| Cell {
            id: round * CELL_IDS_A_ROUND + cell.id,
            from_rank: [rank.min(partner), rank.max(partner)][cell.from_rank],
            ..cell.clone()
        }));
    }
    Ok(all)
}

pub fn cause(stop: &Stop) -> v1::Cause {
    match stop {
        Stop::Skipped(_) => v1::Cause::Skipped,
        Stop::Unreachable(_) => v1::Cause::Unreachable,
        Stop::PartnerGone(_) => v1::Cause::PartnerGone,
        Stop::Timeout(_) => v1::Cause::Timeout,
        Stop::Error(_) => v1::Cause::Error,
    }
}

pub fn event(event: HardwareEvent) -> v1::HardwareEvent {
    v1::HardwareEvent {
        name: event.name,
        count: event.count,
        of_nic: event.of_nic,
        remedy: event.remedy.unwrap_or_default(),
    }
}

/// Makes an error of a measurement with a figure that is not a finite number on the wire.
pub fn finite(outcome: Outcome) -> Outcome {
    let measurement = outcome?;
    let stats = measurement.stats;
    let figures = [
        ("value", measurement.value),
        ("min", stats.min),
        ("p50", stats.p50),
        ("mean", stats.mean),
        ("p99", stats.p99),
        ("max", stats.max),
        ("stddev", stats.stddev),
    ];
    let metrics = measurement
        .metrics
        .iter()
        .map(|(name, &x)| (name.as_str(), x));
    let wrong = figures
        .into_iter()
        .chain(metrics)
        .find(|(_, x)| !(*x as f32).is_finite());
    match wrong {
        None => Ok(measurement),
        Some((name, x)) => Err(Miss::Error(format!(
            "the measurement's {name} is {x:e}, which is not a valid number"
        ))),
    }
}

pub fn measurement(outcome: Outcome) -> v1::Measurement {
    use v1::{Failure, Measurement, Status};
    match finite(outcome) {
        Ok(measured) => Measurement {
            status: Status::Ok.into(),
            value: Some(measured.value as f32),
            stats: Some(stats(measured.stats)),
            path: measured.path.unwrap_or_default(),
            warnings: measured.warnings.iter().map(|text| reason(text)).collect(),
            from: end(measured.from),
            to: end(measured.to),
            metrics: measured
                .metrics
                .into_iter()
                .map(|(name, x)| (name, x as f32))
                .collect(),
            timer: measured.timer.unwrap_or_default(),
            atomics_by: measured.atomics_by.unwrap_or_default(),
            algorithm: measured.algorithm.unwrap_or_default(),
            nics: measured.nics,
            fell_back: measured.fell_back,
            ..Measurement::default()
        },
        Err(Miss::Skipped(why)) => Measurement::missing(Status::Skipped, reason(&why)),
        Err(Miss::WrongValue(why)) => Measurement::failed(Failure::WrongValue, reason(&why)),
        Err(Miss::Error(why)) => Measurement::failed(Failure::Error, reason(&why)),
    }
}

fn stats(stats: Stats) -> v1::Stats {
    v1::Stats {
        count: stats.count.try_into().unwrap_or(u32::MAX),
        min: stats.min as f32,
        p50: stats.p50 as f32,
        mean: stats.mean as f32,
        p99: stats.p99 as f32,
        max: stats.max as f32,
        stddev: stats.stddev as f32,
    }
}

fn end(end: End) -> Option<v1::End> {
    (end != End::default()).then(|| v1::End {
        nic: end.nic.unwrap_or_default(),
        address: end.address.unwrap_or_default(),
        gpu: end.gpu.map(conditions),
    })
}

fn conditions(gpu: GpuConditions) -> v1::GpuConditions {
    v1::GpuConditions {
        sm_clock_mhz: gpu.sm_clock_mhz,
        memory_clock_mhz: gpu.memory_clock_mhz,
        throttle_reasons: gpu.throttle_reasons,
        pcie: gpu.pcie.map(pcie),
        numa_node: gpu.numa_node,
        cpu_numa_nodes: gpu.cpu_numa_nodes,
        ecc_corrected: gpu.ecc_corrected,
        ecc_uncorrected: gpu.ecc_uncorrected,
    }
}

pub fn profile(profile: Profile) -> v1::Profile {
    let ns = |time: Duration| time.as_nanos() as u64;
    let totals = |kernel: KernelTotals| v1::KernelTotals {
        name: reason(&kernel.name),
        count: kernel.count,
        min_ns: ns(kernel.min),
        max_ns: ns(kernel.max),
        total_ns: ns(kernel.total),
    };
    let launch = |launch: KernelLaunch| v1::KernelLaunch {
        kernel: launch.kernel as u32,
        start_ns: ns(launch.start),
        duration_ns: ns(launch.duration),
    };
    v1::Profile {
        backend: profile.backend,
        kernels: profile.kernels.into_iter().map(totals).collect(),
        launches: profile.launches.into_iter().map(launch).collect(),
    }
}

#[cfg(test)]
mod tests {
    use fleetmark_kernels::measurement::Measurement;

    use super::*;

    #[test]
    fn a_figure_that_the_wire_cannot_hold_fails_its_cell() {
        for bad in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e39] {
            let (mut in_value, mut in_stats) = <(Measurement, Measurement)>::default();
            in_value.value = bad;
            in_stats.stats.p99 = bad;
            for cell in [in_value, in_stats].map(|m| measurement(Ok(m))) {
                assert_eq!(cell.status(), v1::Status::Failed);
                assert_eq!(cell.failure(), v1::Failure::Error);
                assert_eq!((cell.value, cell.stats), (None, None));
            }
        }
    }

    #[test]
    fn a_world_that_no_coordinator_sends_is_refused() {
        let job = |partners: Vec<u32>, id, from_rank| {
            let start = v1::Start {
                nodes: vec![String::new(); 3],
                cells: vec![v1::Cell {
                    id,
                    from_rank,
                    spec: Some(v1::Spec::default()),
                }],
                world: Some(v1::World {
                    partners,
                    shares_gpus: false,
                }),
                ..v1::Start::default()
            };
            job(start, Site::default())
        };
        let cells = job(vec![2, 0, 1], 5, 1).unwrap().cells;
        let cells = Vec::from_iter(cells.iter().map(|it| (it.id, it.from_rank)));
        assert_eq!(cells, [(5, 2), (2 * CELL_IDS_A_ROUND + 5, 1)]);
        assert!(job(vec![3], 5, 1).is_err());
        assert!(job(vec![1], 5, 2).is_err());
        assert!(job(vec![1], CELL_IDS_A_ROUND, 1).is_err());
        assert!(job(vec![0; MAX_WORLD_CELLS + 1], 5, 1).is_err());
    }

    /// The first release's coordinators still go by these units and names.
    #[test]
    fn quantities_and_roles_agree_with_units_and_names() {
        for benchmark in catalogue(&Site::default()) {
            let quantity = match benchmark.unit.as_str() {
                "us" => v1::Quantity::Latency,
                "GB/s" => v1::Quantity::Bandwidth,
                _ => v1::Quantity::Other,
            };
            assert_eq!(benchmark.quantity(), quantity, "{}", benchmark.name);
            for parameter in &benchmark.parameters {
                let role = match parameter.name.as_str() {
                    "size" => v1::ParameterRole::Size,
                    "transport" => v1::ParameterRole::Path,
                    "group" => v1::ParameterRole::Group,
                    _ => v1::ParameterRole::Unspecified,
                };
                assert_eq!(parameter.role(), role, "{}", benchmark.name);
            }
        }
    }

    #[test]
    fn a_rank_outside_the_job_is_refused() {
        let start = |rank, from_rank| v1::Start {
            seat: Some(v1::Seat { attempt: 1, rank }),
            nodes: vec!["a".into(), "b".into()],
            cells: vec![v1::Cell {
                from_rank,
                ..v1::Cell::default()
            }],
            ..v1::Start::default()
        };
        assert_eq!(job(start(1, 1), Site::default()).unwrap().rank, 1);
        for bad in [start(2, 0), start(0, 2)] {
            assert!(job(bad, Site::default()).unwrap_err().contains("rank 2"));
        }
    }

    #[test]
    fn the_diagnosis_looks_for_the_warning_that_workers_give() {
        assert_eq!(
            fleetmark_kernels::job::IBGDA_DID_NOT_START,
            fleetmark_proto::IBGDA_DID_NOT_START
        );
    }
}
