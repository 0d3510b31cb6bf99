//! The real engine, driven in virtual time by modelled agents, links and a disk.

mod chaos;
mod checker;
mod faults;
mod groups;
mod large;
mod model;
mod networks;
mod pacing;
mod scan;
mod scripted;
mod sim;

use std::time::Duration;

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
