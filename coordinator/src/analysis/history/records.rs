//! What the history stores. This is a stored format: change it only by adding a migration.

use std::collections::BTreeMap;

use fleetmark_proto::v1::{self, Finding, FollowUp, NodeStatus, PartStatus};
use prost::Message;

use crate::storage::Record;

/// By node.
impl Record for NodeStatus {
    const KIND: &str = "node";
}

/// By run, with no name.
#[derive(Message)]
pub struct RunValues {
    #[prost(uint64, tag = "1")]
    pub time_ms: u64,
    #[prost(message, repeated, tag = "2")]
    pub series: Vec<RunSeries>,
    #[prost(message, repeated, tag = "3")]
    pub declines: Vec<Finding>,
    /// As the verdict's.
    #[prost(enumeration = "FollowUp", repeated, tag = "4")]
    pub follow_ups: Vec<i32>,
}

impl Record for RunValues {
    const KIND: &str = "run";
}

#[derive(Message)]
pub struct RunSeries {
    /// The same in all runs whose values can be compared.
    #[prost(fixed32, tag = "1")]
    pub id: u32,
    /// It has no points.
    #[prost(message, required, tag = "2")]
    pub description: v1::Series,
    #[prost(float, tag = "3")]
    pub median: f32,
}

/// By node and run.
#[derive(Message)]
pub struct NodeValues {
    #[prost(btree_map = "string, string", tag = "1")]
    pub versions: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "2")]
    pub parts: Vec<PartValues>,
}

impl Record for NodeValues {
    const KIND: &str = "values";
}

#[derive(Message)]
pub struct PartValues {
    /// Its subject after the node's name, such as ":3".
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub gpu_uuid: String,
    #[prost(string, tag = "3")]
    pub nic_guid: String,
    /// Indexes into the run's series, one for each value.
    #[prost(uint32, repeated, tag = "4")]
    pub series: Vec<u32>,
    #[prost(float, repeated, tag = "5")]
    pub values: Vec<f32>,
    /// The RDMA port that it is, or that serves it.
    #[prost(string, tag = "6")]
    pub port: String,
}

/// By node. The one that was used last comes last.
#[derive(Message)]
pub struct Trends {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Trend>,
}

impl Record for Trends {
    const KIND: &str = "trends";
}

/// One part's past in one series. A cost is the logarithm of a value, signed so that more is worse.
#[derive(Clone, Message)]
pub struct Trend {
    #[prost(fixed32, tag = "1")]
    pub series: u32,
    /// It stands for the hardware, so a part that is swapped starts afresh.
    #[prost(fixed32, tag = "2")]
    pub identity: u32,
    /// How many costs make up the mean and the variance.
    #[prost(uint32, tag = "3")]
    pub count: u32,
    #[prost(float, tag = "4")]
    pub mean: f32,
    #[prost(float, tag = "5")]
    pub variance: f32,
    /// The latest costs, which are not in the mean yet.
    #[prost(float, repeated, tag = "6")]
    pub recent: Vec<f32>,
    #[prost(bool, tag = "7")]
    pub fell_alone: bool,
    #[prost(bool, tag = "8")]
    pub fell_with_fleet: bool,
}

/// By its kind and subjects.
#[derive(Clone, PartialEq, Message)]
pub struct Part {
    #[prost(message, required, tag = "1")]
    pub status: PartStatus,
    /// Those that no run has cleared.
    #[prost(message, repeated, tag = "2")]
    pub faults: Vec<Fault>,
    /// Those that it had when it was acknowledged, while that lasts.
    #[prost(message, repeated, tag = "3")]
    pub acknowledged: Vec<Finding>,
}

impl Record for Part {
    const KIND: &str = "part";
}

/// A finding, and what a run must measure to clear it.
#[derive(Clone, PartialEq, Message)]
pub struct Fault {
    #[prost(message, required, tag = "1")]
    pub finding: Finding,
    /// Bits 0 to 2 are local, in-node and network, and 3 to 5 the same with small messages.
    #[prost(uint32, tag = "2")]
    pub ranges: u32,
    /// How many other parts it must be compared with.
    #[prost(uint32, tag = "3")]
    pub peers: u32,
    /// How many nodes the run had that found it.
    #[prost(uint32, tag = "5")]
    pub nodes: u32,
    /// Those in which it has declined.
    #[prost(fixed32, repeated, tag = "4")]
    pub series: Vec<u32>,
}

/// One that the hook has yet to take. They are numbered in order, with no name.
#[derive(Message)]
pub struct Change {
    #[prost(uint64, tag = "1")]
    pub time_ms: u64,
    #[prost(message, required, tag = "2")]
    pub part: PartStatus,
    /// Unspecified if it was not listed.
    #[prost(enumeration = "v1::PartState", tag = "3")]
    pub before: i32,
    /// Those of its nodes that still have a confirmed fault of their own.
    #[prost(string, repeated, tag = "4")]
    pub faulty_nodes: Vec<String>,
}

impl Record for Change {
    const KIND: &str = "change";
}

/// It is there while the coordinator has a hook.
#[derive(Message)]
pub struct Hook {
    #[prost(uint32, tag = "1")]
    pub last_change: u32,
}

impl Record for Hook {
    const KIND: &str = "hook";
}
