//! Telling our processes on a GPU from other people's.
//!
//! In a container, the driver may list process ids of the host's namespace, which mean nothing to
//! us. Processes are then counted: more than the job can account for is an intrusion. Other drivers
//! list only the container's own processes, and the rest go unseen.

use std::{fs, os::unix::fs::MetadataExt, process};

use serde::{Deserialize, Serialize};

use super::Sensors;
use crate::platform::inventory::Root;

/// The kernel's fixed inode number for the host's PID namespace.
const HOST_NAMESPACE: u64 = 0xEFFF_FFFC;
/// `nvidia-cuda-mps-server`, as the kernel shortens it.
const MPS_SERVER: &str = "nvidia-cuda-mps";
/// An MPS server holds about 30 MiB, and a context that can run kernels several times this.
pub(super) const SMALLEST_CONTEXT_BYTES: u64 = 64 << 20;

/// A process as the driver lists it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Process {
    pub pid: u32,
    pub memory_bytes: Option<u64>,
}

/// A worker as it knows itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Identity {
    pub pid: u32,
    pub namespace: Option<u64>,
}

impl Identity {
    pub fn own() -> Self {
        Self {
            pid: process::id(),
            namespace: fs::metadata("/proc/self/ns/pid").ok().map(|it| it.ino()),
        }
    }

    #[cfg(test)]
    pub fn on_host(pid: u32) -> Self {
        let namespace = Some(HOST_NAMESPACE);
        Self { pid, namespace }
    }
}

/// Whether another worker of the job may be on our GPU.
#[derive(Clone, Copy, Debug)]
pub(super) enum Partner {
    Elsewhere,
    NotYetMet,
    Here(Identity),
    /// Up to so many of a group, which never learn each other's ids.
    Members(usize),
}

#[derive(Debug)]
pub(super) struct Intrusion {
    pub reason: String,
    /// It cannot be an earlier worker on its way out.
    pub certain: bool,
}

pub(super) struct Detector {
    pub us: Identity,
    pub partner: Partner,
    pub root: Root,
}

impl Detector {
    pub fn detect(&self, sensors: &impl Sensors) -> Option<Intrusion> {
        let mut listed = sensors.processes();
        let ids_are_ours = self.ids_are_ours(&listed);
        if listed.iter().any(|p| self.is_mps_server(p, ids_are_ours)) {
            listed.retain(|p| !self.is_mps_server(p, ids_are_ours));
            listed.extend(sensors.mps_clients());
        }
        listed.sort_by_key(|p| p.pid);
        listed.dedup_by_key(|p| p.pid);

        let ids_are_ours = self.ids_are_ours(&listed);
        // How many of those that are left in the list may yet be ours.
        let mut unknown_of_ours = 0;
        if ids_are_ours {
            listed.retain(|p| p.pid != self.us.pid);
        } else {
            unknown_of_ours += 1;
        }
        match self.partner {
            Partner::Elsewhere => {}
            Partner::Here(partner) if ids_are_ours && partner.namespace == self.us.namespace => {
                listed.retain(|p| p.pid != partner.pid);
            }
            Partner::Here(_) | Partner::NotYetMet => unknown_of_ours += 1,
            Partner::Members(_) if ids_are_ours && listed.iter().any(|p| self.is_unlike_us(p)) => {
                listed.retain(|p| self.is_unlike_us(p));
            }
            Partner::Members(count) => unknown_of_ours += count,
        }
        (listed.len() > unknown_of_ours)
            .then(|| self.describe(&listed, unknown_of_ours, ids_are_ours))
    }

    fn ids_are_ours(&self, listed: &[Process]) -> bool {
        self.us.namespace == Some(HOST_NAMESPACE) || listed.iter().any(|p| p.pid == self.us.pid)
    }

    fn is_mps_server(&self, process: &Process, ids_are_ours: bool) -> bool {
        match self.name(process.pid).filter(|_| ids_are_ours) {
            Some(name) => name == MPS_SERVER,
            None => (process.memory_bytes).is_some_and(|bytes| bytes < SMALLEST_CONTEXT_BYTES),
        }
    }

    fn name(&self, pid: u32) -> Option<String> {
        self.root.read(&format!("proc/{pid}/comm"))
    }

    fn is_unlike_us(&self, process: &Process) -> bool {
        (self.name(process.pid)).is_some_and(|name| Some(name) != self.name(self.us.pid))
    }

    fn describe(&self, suspects: &[Process], of_ours: usize, ids_are_ours: bool) -> Intrusion {
        let name = |p: &Process| self.name(p.pid).filter(|_| ids_are_ours);
        let label = |p: &Process| match name(p) {
            Some(name) => format!("{name} (pid {})", p.pid),
            None if ids_are_ours => format!("pid {}", p.pid),
            None => format!("host pid {}", p.pid),
        };
        let labels = suspects.iter().map(label).collect::<Vec<_>>().join(", ");
        let doubt = match of_ours {
            0 => String::new(),
            count => format!(" (of which {count} may be ours)"),
        };
        let unlike_us = |p: &&Process| ids_are_ours && self.is_unlike_us(p);
        Intrusion {
            reason: format!("the GPU is in use by {labels}{doubt}: run again once it is free"),
            certain: suspects.iter().filter(unlike_us).count() > of_ours,
        }
    }
}
