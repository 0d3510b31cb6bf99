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

use fleetmark_proto::{check_node_name, v1};
