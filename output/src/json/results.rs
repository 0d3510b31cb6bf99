//! A run and its cells.

use std::collections::BTreeMap;

use fleetmark_proto::v1;
use fleetmark_results::{outcome, peak::Share, words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Spec, fleet::GpuConditions, present, word};

/// A run, without its results. Times are in RFC 3339, and null until they have happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub id: u32,
    /// `queued`, `running`, `finished`, `cancelled` or `failed`.
    pub state: String,
    pub simulated: bool,
    pub label: Option<String>,
    pub submitted: Option<String>,
    pub started: Option<String>,
    pub ended: Option<String>,
    pub coverage: Coverage,
    /// Why it was cancelled or failed, or what it is waiting for.
    pub reason: Option<String>,
    /// Agents that were wanted and did not come, where their names are unknown.
    pub missing_agents: u32,
    /// How many its verdict has.
    pub findings: u32,
}

impl From<&v1::Run> for Run {
    fn from(run: &v1::Run) -> Self {
        let time = |ms| words::time(ms).map(|at| humantime::format_rfc3339_millis(at).to_string());
        let cells = run.coverage.unwrap_or_default();
        Self {
            id: run.id,
            state: word(run.state().as_str_name(), "RUN_STATE_"),
            simulated: run.simulated,
            label: present(&run.label),
            submitted: time(run.submitted_ms),
            started: time(run.started_ms),
            ended: time(run.ended_ms),
            coverage: Coverage {
                planned: cells.planned,
                ok: cells.ok,
                skipped: cells.skipped,
                failed: cells.failed,
                timeout: cells.timeout,
                lost: cells.lost,
                cancelled: cells.cancelled,
                excused: cells.excused,
                partial: cells.partial,
            },
            reason: present(&run.reason),
            missing_agents: run.missing_agents,
            findings: run.findings,
        }
    }
}

/// Counts of cells.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    pub planned: u64,
    pub ok: u64,
    pub skipped: u64,
    pub failed: u64,
    pub timeout: u64,
    pub lost: u64,
    pub cancelled: u64,
    /// Of the skipped: default-plan work that the hardware has no place for.
    pub excused: u64,
    /// Of the ok: cells of a group that was measured without some of its members.
    #[serde(default)]
    pub partial: u64,
}

/// One row of `results`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cell {
    pub benchmark: String,
    pub params: Map<String, Value>,
    /// In a group, only its first member.
    pub from: Endpoint,
    pub to: Option<Endpoint>,
    /// `ok`, `skipped`, `failed`, `timeout`, `lost` or `cancelled`.
    pub status: String,
    /// If it failed: `wrong-value`, `crash`, `unreachable` or `error`.
    pub failure: Option<String>,
    pub reason: Option<String>,
    /// The benchmark's headline statistic. Null unless the status is `ok`.
    pub value: Option<f32>,
    pub unit: String,
    pub path: Option<String>,
    pub shared: bool,
    pub stats: Option<Stats>,
    pub warnings: Vec<String>,
    pub from_nic: Option<String>,
    pub from_address: Option<String>,
    pub to_nic: Option<String>,
    pub to_address: Option<String>,
    pub metrics: BTreeMap<String, f32>,
    pub timer: Option<String>,
    /// What applied an atomic to the target's memory: `gpu`, `nic` or `target-cpu`.
    pub atomics_by: Option<String>,
    pub from_gpu_conditions: Option<GpuConditions>,
    pub to_gpu_conditions: Option<GpuConditions>,
    /// Those of a group that took part, by rank, or all if too few could. Null outside a group.
    pub members: Option<Vec<Endpoint>>,
    #[serde(default)]
    pub left_out: Vec<LeftOut>,
    /// What the library chose, such as `Ring/Simple`.
    pub algorithm: Option<String>,
    /// The NICs that a group's members used, each name once.
    #[serde(default)]
    pub nics: Vec<String>,
    /// The path is a slower one than the hardware has, and nobody asked for that.
    #[serde(default)]
    pub fell_back: bool,
    /// The PEs of the scan's world that it was measured in. Null for a job of its own.
    pub world_size: Option<u32>,
    /// Null unless it is a bandwidth that had hardware with a known peak to itself.
    pub peak: Option<Peak>,
}

/// The most that a cell's hardware can carry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Peak {
    /// Such as `PCIe 5.0 x16`.
    pub name: String,
    /// In the cell's unit.
    pub value: f32,
    /// How much of it the cell reached, from 0 to 1.
    pub share: f32,
}

impl From<Share> for Peak {
    fn from(Share { peak, fraction }: Share) -> Self {
        Self {
            name: peak.name(),
            value: peak.gigabytes_per_second(),
            share: fraction,
        }
    }
}

/// Endpoints that a group was measured without, all for the same reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    pub members: Vec<Endpoint>,
    /// `skipped`, `failed`, `timeout` or `lost`.
    pub status: String,
    pub reason: String,
}

impl From<v1::LeftOut> for LeftOut {
    fn from(some: v1::LeftOut) -> Self {
        Self {
            status: word(some.status().as_str_name(), "STATUS_"),
            members: some.members.into_iter().map(Endpoint::from).collect(),
            reason: some.reason,
        }
    }
}

impl Cell {
    pub fn new(spec: &Spec, unit: &str, result: v1::CellResult) -> Self {
        let measurement = outcome::normalise(result.measurement);
        let (status, failure) = (measurement.status(), measurement.failure());
        let from = measurement.from.unwrap_or_default();
        let to = measurement.to.unwrap_or_default();
        Self {
            benchmark: spec.benchmark.clone(),
            params: spec.params.clone(),
            from: result.from.unwrap_or_default().into(),
            to: result.to.map(Endpoint::from),
            status: word(status.as_str_name(), "STATUS_"),
            failure: (status == v1::Status::Failed)
                .then(|| word(failure.as_str_name(), "FAILURE_")),
            reason: (status != v1::Status::Ok).then_some(measurement.reason),
            value: measurement.value,
            unit: unit.to_owned(),
            path: present(measurement.path),
            shared: result.shared,
            stats: measurement.stats.map(Stats::from),
            warnings: measurement.warnings,
            from_nic: present(from.nic),
            from_address: present(from.address),
            to_nic: present(to.nic),
            to_address: present(to.address),
            metrics: measurement.metrics,
            timer: present(measurement.timer),
            atomics_by: present(measurement.atomics_by),
            from_gpu_conditions: from.gpu.map(GpuConditions::from),
            to_gpu_conditions: to.gpu.map(GpuConditions::from),
            members: (!result.members.is_empty())
                .then(|| result.members.into_iter().map(Endpoint::from).collect()),
            left_out: result.left_out.into_iter().map(LeftOut::from).collect(),
            algorithm: present(measurement.algorithm),
            nics: measurement.nics,
            fell_back: measurement.fell_back,
            world_size: Some(measurement.world_size).filter(|&size| size > 0),
            peak: None,
        }
    }
}

/// A node, one of its GPUs, or one of its RDMA ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    pub node: String,
    /// With `nic`, the GPU that it serves.
    pub gpu: Option<u32>,
    /// Only a port has this field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nic: Option<String>,
}

impl From<v1::Endpoint> for Endpoint {
    fn from(v1::Endpoint { node, gpu, nic }: v1::Endpoint) -> Self {
        let nic = present(nic);
        Self { node, gpu, nic }
    }
}

/// What a GPU or an RDMA port counted while it was measured.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Events {
    pub endpoint: Endpoint,
    /// By name, such as `xid_79`. A state, such as `row_remap_pending`, has 0.
    pub counts: BTreeMap<String, u64>,
}

impl From<&v1::EventCounts> for Events {
    fn from(events: &v1::EventCounts) -> Self {
        Self {
            endpoint: events.endpoint.clone().unwrap_or_default().into(),
            counts: events.counts.clone(),
        }
    }
}

/// A cell's samples. A statistic that is not a finite number is written as null.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stats {
    pub count: u32,
    pub min: Option<f32>,
    pub p50: Option<f32>,
    pub mean: Option<f32>,
    pub p99: Option<f32>,
    pub max: Option<f32>,
    pub stddev: Option<f32>,
}

impl From<v1::Stats> for Stats {
    fn from(stats: v1::Stats) -> Self {
        Self {
            count: stats.count,
            min: Some(stats.min),
            p50: Some(stats.p50),
            mean: Some(stats.mean),
            p99: Some(stats.p99),
            max: Some(stats.max),
            stddev: Some(stats.stddev),
        }
    }
}
