//! A job as one of its workers sees it.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    catalogue, health,
    measurement::{Outcome, Profile},
    profiler,
};

/// One participant's share of a job. Every participant has the same cells in the same order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub rank: usize,
    /// Node names by rank.
    pub nodes: Vec<String>,
    pub gpu_uuid: Option<String>,
    pub cells: Vec<Cell>,
    /// The time that the whole job has. Its own waits give up sooner, so that they can say why.
    pub timeout: Duration,
    pub site: Site,
    /// Trace the kernels that it launches.
    pub profile: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cell {
    pub id: u32,
    pub benchmark: String,
    /// Numbers are in decimal. A parameter that is left out has its first default.
    pub params: BTreeMap<String, String>,
    /// The rank that is the cell's "from" end. It is the one that reports the cell.
    pub from_rank: usize,
}

/// A node's own settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Site {
    /// The network interfaces that benchmarks may use, best first. Empty for any.
    pub interfaces: Vec<String>,
    /// An NVSHMEM install to use in place of searching.
    pub nvshmem_home: Option<PathBuf>,
    /// A CUDA install (NVRTC, nvJitLink, headers) to use in place of searching.
    pub cuda_home: Option<PathBuf>,
    /// Where compiled kernels are kept. By default, the user's cache folder.
    pub cache_dir: Option<PathBuf>,
    /// A plan's own CUDA source may run here.
    pub allow_user_kernels: bool,
}

/// A running job's link to the other participants and to whoever wants its results.
pub trait Crew {
    /// Returns every participant's bytes, by rank, once all have arrived. A job has three at most.
    fn exchange(&mut self, payload: &[u8]) -> Result<Vec<Vec<u8>>, Stop>;

    /// Waits for the other jobs that are to be timed together with this one, if there are any.
    /// Every participant calls it, once set-up is over.
    fn line_up(&mut self) -> Result<(), Stop>;

    /// Says which cell is under way, or that none is, so that a crash is laid to the right one.
    /// Every participant calls it, whichever end of the cell it is.
    fn working_on(&mut self, cell: Option<u32>);

    /// Hands over a cell's outcome.
    fn report(&mut self, cell: u32, outcome: Outcome);

    /// Hands over the job's profile, once, if it asked for one.
    fn profiled(&mut self, _profile: Profile) {}

    /// A way for another thread to end the job, and its process, at once, if there is one.
    fn escape(&self) -> Option<Escape> {
        None
    }
}

/// See [`Crew::escape`].
pub type Escape = Box<dyn Fn(Stop) + Send + Sync>;

/// Why a job stopped before its last cell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Stop {
    /// Unsupported here, or busy.
    #[error("{0}")]
    Skipped(String),
    /// The two ends cannot reach each other.
    #[error("{0}")]
    Unreachable(String),
    /// The partner went away, for a reason that only its own end knows.
    #[error("{0}")]
    PartnerGone(String),
    #[error("{0}")]
    Error(String),
}

impl Job {
    /// Whether [`warm_up`](Self::warm_up) saves a process any time.
    pub fn can_warm_up(&self) -> bool {
        // The profiler has to be there before CUDA starts.
        self.warmer().is_some() && !self.profile
    }

    /// Gets this process ready for a job with the same GPU, site and first cell. It makes no GPU
    /// context. Call it before any other thread exists. The job itself reports what fails here.
    pub fn warm_up(&self) {
        if let Some(warm_up) = self.warmer() {
            warm_up(self);
        }
    }

    fn warmer(&self) -> Option<fn(&Self)> {
        catalogue::find(&self.cells.first()?.benchmark)?
            .setup
            .warm_up
    }

    /// Runs the job's cells. Call it once, on the main thread of a process of its own: a GPU
    /// library may block for ever or exit.
    pub fn run(&self, crew: &mut dyn Crew) -> Result<(), Stop> {
        let Some(first) = self.cells.first() else {
            return Ok(());
        };
        let benchmark = catalogue::find(&first.benchmark)
            .ok_or_else(|| Stop::Skipped(format!("this agent has no {}", first.benchmark)))?;
        let measure = |crew: &mut dyn Crew| (benchmark.setup.run)(self, crew);
        let run = |crew: &mut dyn Crew| {
            if self.profile && self.gpu_uuid.is_some() {
                profiler::profiled(self, crew, measure)
            } else {
                measure(crew)
            }
        };
        match &self.gpu_uuid {
            Some(uuid) => health::guarded(uuid, benchmark.setup.scope, crew, run),
            None => run(crew),
        }
    }
}
