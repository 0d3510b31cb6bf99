//! The fleet file.

use anyhow::ensure;
use serde::Deserialize;

use super::{
    fault::FaultText,
    flow::{Fabric, Server},
};

const MAX_NODES: usize = 16_384;
const MAX_GPUS: usize = 16;
const MAX_FAULTS: usize = 10_000;

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "give a number of nodes, or a list of them")]
enum GroupSizes {
    Even(usize),
    /// The last repeats.
    Uneven(Vec<usize>),
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Description {
    pub nodes: usize,
    pub gpus: usize,
    /// A node's RDMA ports. By default it has one for each GPU.
    nics: Option<usize>,
    pub server: Server,
    pub nvlink_domain: usize,
    pub fabric: Fabric,
    nodes_per_switch: GroupSizes,
    /// Whether agents say which switch they are under.
    pub topology: bool,
    pub spine_us: f64,
    pub oversubscription: f64,
    /// The share of directed flows across the spine that share an uplink with another.
    pub collisions: f64,
    pub collisions_last: bool,
    /// How many times lower every bandwidth is than on healthy hardware.
    pub slowdown: f64,
    pub noise: f64,
    pub heavy_tails: bool,
    pub spikes: f64,
    pub job_ms: u32,
    /// The share by which a job may be shorter or longer.
    pub job_spread: f64,
    pub seed: u64,
    pub fault: Vec<FaultText>,
    /// The nodes, GPUs and NICs that have new identifiers.
    pub replaced: Vec<String>,
}

impl Description {
    pub fn of_size(nodes: usize) -> Self {
        Self {
            nodes,
            gpus: 4,
            nics: None,
            server: Server::Nvswitch,
            nvlink_domain: 1,
            fabric: Fabric::Rail,
            nodes_per_switch: GroupSizes::Even(16),
            topology: true,
            spine_us: 1.2,
            oversubscription: 1.0,
            collisions: 0.0,
            collisions_last: false,
            slowdown: 1.0,
            noise: 0.01,
            heavy_tails: false,
            spikes: 0.0,
            job_ms: 0,
            job_spread: 0.0,
            seed: 0,
            fault: Vec::new(),
            replaced: Vec::new(),
        }
    }

    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            (1..=MAX_NODES).contains(&self.nodes),
            "a simulated fleet has 1 to {MAX_NODES} nodes"
        );
        ensure!(
            self.gpus <= MAX_GPUS,
            "a simulated node has at most {MAX_GPUS} GPUs"
        );
        ensure!(
            self.nics() <= MAX_GPUS && (self.gpus == 0 || self.nics() == self.gpus),
            "a simulated node has a NIC for each GPU, or with no GPU at most {MAX_GPUS} NICs"
        );
        ensure!(
            !self.group_sizes().is_empty() && !self.group_sizes().contains(&0),
            "nodes_per_switch must be at least 1, or a list of such sizes"
        );
        ensure!(self.nvlink_domain > 0, "nvlink_domain must be at least 1");
        ensure!(
            (0.0..=1000.0).contains(&self.spine_us),
            "spine_us is a number of microseconds from 0 to 1000"
        );
        ensure!(
            (1.0..=1000.0).contains(&self.oversubscription),
            "oversubscription is a ratio from 1 to 1000, such as 2 for 2:1"
        );
        ensure!(
            (1.0..=1000.0).contains(&self.slowdown),
            "slowdown is how many times slower the whole fleet is, from 1 to 1000"
        );
        ensure!(
            (0.0..=0.5).contains(&self.noise),
            "noise is a share from 0 to 0.5, such as 0.02 for 2%"
        );
        for (key, share) in [
            ("collisions", self.collisions),
            ("spikes", self.spikes),
            ("job_spread", self.job_spread),
        ] {
            ensure!((0.0..=1.0).contains(&share), "{key} is a share from 0 to 1");
        }
        ensure!(
            self.fault.len().max(self.replaced.len()) <= MAX_FAULTS,
            "a fleet has at most {MAX_FAULTS} faults, and as many replaced parts"
        );
        Ok(())
    }

    pub fn nics(&self) -> usize {
        self.nics.unwrap_or(self.gpus)
    }

    fn group_sizes(&self) -> &[usize] {
        match &self.nodes_per_switch {
            GroupSizes::Even(size) => std::slice::from_ref(size),
            GroupSizes::Uneven(sizes) => sizes,
        }
    }

    /// For each node, the group that shares a leaf switch, or a set of rail switches.
    pub fn leaves(&self) -> Vec<usize> {
        let sizes = self.group_sizes();
        let size = |leaf: usize| match self.fabric {
            Fabric::Flat => self.nodes,
            Fabric::TwoTier | Fabric::Rail => sizes[leaf.min(sizes.len() - 1)],
        };
        let leaves = (0..).flat_map(|leaf| std::iter::repeat_n(leaf, size(leaf)));
        leaves.take(self.nodes).collect()
    }

    /// The CPU socket that a GPU is on.
    pub fn socket(&self, gpu: usize) -> u32 {
        (self.server == Server::TwoSockets && 2 * gpu >= self.gpus).into()
    }
}

impl Default for Description {
    fn default() -> Self {
        Self::of_size(16)
    }
}
