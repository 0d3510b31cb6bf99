//! An agent that is a rank of an MPI job.

mod abort;

use std::{
    collections::{BTreeMap, HashMap},
    env,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::Context;
use fleetmark_kernels::mpi::{IN_DEFAULT_PLAN, is_mpi};
use fleetmark_proto::{
    Access,
    v1::{Hello, Selection},
};
use tokio::{sync::oneshot, time::sleep};
use tracing::Instrument;

pub use self::abort::abort;
use crate::{
    SiteArgs,
    agent::Agent,
    command::{self, block_on},
    link::{Credentials, Dialer},
    node, options, survey,
    worker::{InRank, MpiThread, Processes},
};

/// A rank that hangs in MPI cannot hear that the run is over. If its launcher leaves it running,
/// it goes once the coordinator has missed this many calls in a row, this far apart.
const MISSED_CALLS: (u32, Duration) = (6, Duration::from_secs(10));
/// A launcher signals all ranks at once. One that left before rank 0 had cancelled the run would be
/// blamed for that.
const HEAD_START: Duration = Duration::from_secs(10);

pub struct Rank {
    mpi: MpiThread,
    number: usize,
    /// By rank.
    hosts: Vec<String>,
    has_broadcast: AtomicBool,
}

impl Rank {
    /// Joins the MPI job. Call it before any other thread exists: MPI changes the environment.
    pub fn join() -> anyhow::Result<Self> {
        let (mpi, number, hosts) = MpiThread::join(options::short_hostname())?;
        Ok(Self {
            mpi,
            number,
            hosts,
            has_broadcast: AtomicBool::new(false),
        })
    }

    pub fn is_root(&self) -> bool {
        self.number == 0
    }

    /// Every rank's agent's name.
    pub fn names(&self) -> Vec<String> {
        let numbered = self.hosts.iter().zip(local_ranks(&self.hosts));
        numbered.map(|(host, n)| format!("{host}-{n}")).collect()
    }

    pub fn is_on_one_host(&self) -> bool {
        self.hosts.iter().all(|host| *host == self.hosts[0])
    }

    /// Rank 0's part: passes the access on, and is an agent until `stop` resolves. It blocks, and
    /// its thread's end kills its workers.
    pub fn lead(
        &self,
        access: Access,
        site: &SiteArgs,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        self.broadcast_once(serde_json::to_vec(&access)?);
        block_on(self.serve(access, site, stop))
    }

    /// Another rank's part: is an agent until rank 0 has finished. An agent that stops sooner
    /// waits all the same, since the launcher would take a rank's exit for the end of the job.
    pub fn follow(&self, site: &SiteArgs) -> anyhow::Result<()> {
        let (hearing, heard) = oneshot::channel();
        self.mpi
            .run(|world| drop(hearing.send(world.broadcast(Vec::new()))));
        block_on(async {
            let signalled = command::stop_request(false).context("cannot listen for signals")?;
            let Ok(access) = serde_json::from_slice::<Access>(&heard.await?) else {
                // Rank 0 has no coordinator, and says why.
                self.mpi.dismissed.cancelled().await;
                return Ok(());
            };
            let stop = async {
                tokio::select! {
                    () = async { signalled.await; sleep(HEAD_START).await } => {}
                    () = self.mpi.dismissed.cancelled() => {}
                }
            };
            let work = async {
                if let Err(error) = self.serve(access.clone(), site, stop).await {
                    let name = &self.names()[self.number];
                    eprintln!("The agent {name} has stopped: {error:#}");
                }
                self.mpi.dismissed.cancelled().await;
            };
            tokio::select! {
                () = work => Ok(()),
                () = self.abandoned(&access) => anyhow::bail!("an MPI call hangs, and rank 0 is gone"),
            }
        })
    }

    /// Ends this rank's part in MPI. False if that takes over `limit`, as it does once a call
    /// hangs in any rank; then only [`abort`] is left.
    pub fn finish(&self, limit: Duration) -> bool {
        if self.is_root() {
            self.broadcast_once(Vec::new());
            self.mpi.run(|world| world.dismiss());
        }
        self.mpi.finalize(limit)
    }

    fn broadcast_once(&self, bytes: Vec<u8>) {
        if !self.has_broadcast.swap(true, Ordering::Relaxed) {
            self.mpi.run(|world| drop(world.broadcast(bytes)));
        }
    }

    async fn abandoned(&self, access: &Access) {
        self.mpi.stuck.cancelled().await;
        let ((most, pause), mut missed) = (MISSED_CALLS, 0);
        while missed < most {
            sleep(pause).await;
            missed = access.connect().await.map_or(missed + 1, |_| 0);
        }
    }

    async fn serve(
        &self,
        access: Access,
        site: &SiteArgs,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let name = self.names().swap_remove(self.number);
        let span = tracing::error_span!("agent", %name);
        let site = site.site(Vec::from_iter(self.is_on_one_host().then(|| "lo".into())));
        tokio::pin!(stop);
        let mut findings = tokio::select! {
            findings = survey::take(&site, gpu_of(self.number, &self.hosts)).instrument(span.clone()) => findings?,
            () = &mut stop => return Ok(()),
        };
        findings.check_ports(&site)?;
        findings.unavailable.retain(|name, _| !is_mpi(name));
        span.in_scope(|| findings.log());
        let mut hello = node::hello(name, labels(&self.hosts[self.number]), &findings);
        plan_mpi_by_default(&mut hello);
        // Its coordinator has one run, and so asks only for the NICs.
        let surveyor = survey::Surveyor::start(site.clone(), None);
        let processes = Processes::new(site, findings.inventory.gpus);
        let workers = InRank::new(processes, self.mpi.clone());
        let dialer = Dialer::new(Credentials::Given(access), None);
        let agent = Agent::new(hello, workers).with_surveyor(surveyor);
        Ok(agent.run(dialer, stop).instrument(span).await?)
    }
}

/// Each rank's position among those of its host.
fn local_ranks(hosts: &[String]) -> Vec<usize> {
    let mut seen = HashMap::new();
    let next = |host| *seen.entry(host).and_modify(|n| *n += 1).or_insert(0);
    hosts.iter().map(next).collect()
}

/// The number of the rank's GPU. A rank that has its host to itself takes them all.
fn gpu_of(rank: usize, hosts: &[String]) -> Option<usize> {
    let neighbours = hosts.iter().filter(|host| **host == hosts[rank]);
    (neighbours.count() > 1).then(|| local_ranks(hosts)[rank])
}

/// Slurm's path to this host. Some launchers copy their own host's to every rank.
fn labels(host: &str) -> BTreeMap<String, String> {
    let address = env::var("SLURM_TOPOLOGY_ADDR").unwrap_or_default();
    let switches = address.strip_suffix(&format!(".{host}"));
    BTreeMap::from_iter(switches.map(|path| ("topology".into(), path.into())))
}

fn plan_mpi_by_default(hello: &mut Hello) {
    let offered = hello.offers.iter_mut().filter_map(|o| o.benchmark.as_mut());
    for benchmark in offered.filter(|benchmark| benchmark.name == IN_DEFAULT_PLAN) {
        benchmark.in_default_plan = Some(Selection::of(IN_DEFAULT_PLAN));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_that_share_a_host_take_a_gpu_each_and_a_lone_rank_takes_all() {
        let hosts = ["a", "b", "a", "c", "b", "a"].map(String::from);
        assert_eq!(
            [0, 1, 2, 3, 4, 5].map(|rank| gpu_of(rank, &hosts)),
            [Some(0), Some(0), Some(1), None, Some(1), Some(2)]
        );
    }
}
