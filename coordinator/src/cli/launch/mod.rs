//! The agents of `coordinator run`: where they come from, and seeing them out.

mod local;
pub mod mpi;
mod simulated;
mod slurm;

use std::{path::Path, sync::Arc, time::Duration};

use clap::Args;
use fleetmark_agent::{SiteArgs, rank::Rank};
use fleetmark_proto::Role;
use tokio::{sync::watch, task::JoinSet, time::Instant};

pub use self::simulated::StandaloneFleet;
use self::slurm::Allocation;
use crate::{server::Server, simulated::Fleet};

const MAX_LOCAL_AGENTS: i64 = 256;
/// An agent that has not left by then is killed, and its workers die with it.
const LEAVE_LIMIT: Duration = Duration::from_secs(4);

#[derive(Args)]
#[command(next_help_heading = "Agents")]
pub struct AgentArgs {
    /// Start N agents on this machine, with one GPU each [default: one agent with every GPU]
    #[arg(long, group = "origin", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_LOCAL_AGENTS))]
    agents: Option<u32>,
    /// Measure a simulated fleet: N healthy nodes, or the fleet that a file describes
    #[arg(long, group = "origin", value_name = "N|FLEET.toml", value_parser = simulated::fleet)]
    simulate: Option<Arc<Fleet>>,
    /// Start an agent on each node of this Slurm allocation
    #[arg(long, group = "origin")]
    slurm: bool,
    /// Make each rank of this MPI job an agent (needs a build with the mpi feature)
    #[arg(long, group = "origin")]
    pub mpi: bool,
    #[arg(skip)]
    pub rank: Option<Arc<Rank>>,
    /// The address to listen on for the agents [default: a free port, on loopback if the agents are on this machine]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    #[command(flatten)]
    pub site: SiteArgs,
}

/// How a run gets its agents.
pub struct Launcher {
    origin: Origin,
    listen: Option<String>,
    site: SiteArgs,
}

enum Origin {
    /// So many with one GPU each, or else one with every GPU.
    Local(Option<u32>),
    Simulated(Arc<Fleet>),
    Slurm(Allocation),
    Mpi(Arc<Rank>),
}

impl AgentArgs {
    pub async fn launcher(self) -> anyhow::Result<Launcher> {
        for problem in self.site.bad_benchmarks() {
            fleetmark_program::say(&format!("Left out {problem}"));
        }
        let origin = match self.simulate {
            Some(fleet) => Origin::Simulated(simulated::offering(&fleet, self.site.catalogue())),
            None if self.slurm => Origin::Slurm(Allocation::current().await?),
            None => self.rank.map_or(Origin::Local(self.agents), Origin::Mpi),
        };
        Ok(Launcher {
            origin,
            listen: self.listen,
            site: self.site,
        })
    }
}

impl Launcher {
    pub fn names(&self) -> Vec<String> {
        match &self.origin {
            Origin::Local(count) => local::names(*count),
            Origin::Simulated(fleet) => fleet.names().to_vec(),
            Origin::Slurm(allocation) => allocation.nodes.clone(),
            Origin::Mpi(rank) => rank.names(),
        }
    }

    pub fn listen(&self) -> anyhow::Result<String> {
        let host = match &self.origin {
            Origin::Local(_) | Origin::Simulated(_) => "127.0.0.1",
            Origin::Mpi(rank) if rank.is_on_one_host() => "127.0.0.1",
            Origin::Slurm(_) | Origin::Mpi(_) => "0.0.0.0",
        };
        let address = self.listen.clone().unwrap_or_else(|| format!("{host}:0"));
        let (Some(host), Some(ports)) = (address.strip_suffix(":0"), self.site.ports.clone())
        else {
            return Ok(address);
        };
        // From the top, as workers start at the bottom.
        let mut addresses = ports.rev().map(|port| format!("{host}:{port}"));
        let free = addresses.find(|address| std::net::TcpListener::bind(address).is_ok());
        free.ok_or_else(|| anyhow::anyhow!("no port of --ports is free on {host}: widen the range"))
    }

    /// When measuring must stop, for the results to be saved before the agents are taken away.
    pub fn deadline(&self) -> Option<Instant> {
        match &self.origin {
            Origin::Slurm(allocation) => allocation.deadline,
            _ => None,
        }
    }

    /// The report to leave without being asked.
    pub fn default_report(&self) -> Option<String> {
        match &self.origin {
            Origin::Slurm(allocation) => Some(format!("fleetmark-{}.html", allocation.job)),
            _ => None,
        }
    }

    pub fn start(&self, server: &Server, state: &Path) -> anyhow::Result<Agents> {
        let mut agents = Agents::default();
        let access_file = Role::Agent.access_file(state);
        agents.count = match &self.origin {
            Origin::Local(count) => local::start(*count, &self.site, &access_file, &mut agents)?,
            Origin::Simulated(fleet) => {
                simulated::start(fleet, &server.access(Role::Agent), &mut agents)
            }
            Origin::Slurm(allocation) => allocation.start(server, &self.site, &mut agents)?,
            Origin::Mpi(rank) => mpi::start(rank, server, &self.site, &mut agents),
        };
        Ok(agents)
    }
}

/// Agents that have been started. None outlives this program, however that ends.
#[derive(Default)]
pub struct Agents {
    /// How many there are to wait for, as each launcher's `start` returns it.
    pub count: usize,
    monitors: JoinSet<()>,
    phase: watch::Sender<Phase>,
    exits: watch::Sender<Vec<String>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Joining,
    Measuring,
    Leaving,
}

/// What a task that looks after agents hears from the run, and tells it.
#[derive(Clone)]
struct Monitor {
    phase: watch::Receiver<Phase>,
    exits: watch::Sender<Vec<String>>,
}

impl Agents {
    fn spawn<F: Future<Output = ()> + Send + 'static>(&mut self, task: impl FnOnce(Monitor) -> F) {
        self.monitors.spawn(task(Monitor {
            phase: self.phase.subscribe(),
            exits: self.exits.clone(),
        }));
    }

    /// The names of those that have exited unasked, in that order.
    pub fn exits(&self) -> watch::Receiver<Vec<String>> {
        self.exits.subscribe()
    }

    /// From now on, an agent that has gone is not started again.
    pub fn begin_measuring(&self) {
        self.phase.send_replace(Phase::Measuring);
    }

    pub async fn stop(mut self) {
        self.phase.send_replace(Phase::Leaving);
        while self.monitors.join_next().await.is_some() {}
    }
}

impl Monitor {
    fn is_joining(&self) -> bool {
        *self.phase.borrow() == Phase::Joining
    }

    /// Resolves when the agents are to leave.
    fn dismissed(&self) -> impl Future<Output = ()> + use<> {
        let mut phase = self.phase.clone();
        async move { drop(phase.wait_for(|&phase| phase == Phase::Leaving).await) }
    }

    fn exited(&self, name: String) {
        self.exits.send_modify(|names| names.push(name));
    }
}
