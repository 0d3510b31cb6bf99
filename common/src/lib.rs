//! What `coordinator` and `agent bench` both need: checking plans, ruling on failed attempts and
//! printing runs. It is internal to Fleetmark, and none of it is public API.
#![doc(hidden)]

pub mod hostlist;
pub mod judge;
pub mod manual;
pub mod plan;
pub mod view;

use fleetmark_proto::{check_node_name, v1};
