//! What both programs need: checking plans, ruling on failed attempts, printing runs, the log and
//! messages to systemd. It is internal to Fleetmark, and none of it is public API.
#![doc(hidden)]

pub mod hostlist;
pub mod judge;
pub mod log;
pub mod manual;
pub mod plan;
pub mod service;
pub mod view;

use std::time::UNIX_EPOCH;

use fleetmark_proto::{check_node_name, v1};

/// The present time, as a run records it.
pub fn unix_ms() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
