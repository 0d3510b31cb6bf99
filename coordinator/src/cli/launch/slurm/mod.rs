//! An agent on each node of the Slurm allocation that this program runs in.

mod job;
mod step;

use std::{
    collections::{BTreeMap, HashMap},
    env,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, bail, ensure};
use fleetmark_agent::SiteArgs;
use fleetmark_plan::hostlist;
use fleetmark_program::say;
use fleetmark_results::words;
use tokio::{task::JoinSet, time::Instant};

use self::{
    job::Details,
    step::{EndedStep, Task},
};
use super::{Agents, Monitor};
use crate::server::Server;

/// The longest deadline that a plan may have is 49 days.
const LONGEST_JOB: Duration = Duration::from_secs(48 * 24 * 3600);
/// Into how many steps the nodes that did not start are split.
const SPLIT: usize = 16;
/// A fault that every step has must not cost Slurm's controller a step for each node.
const MAX_FAILED_STEPS: usize = 64;

pub struct Allocation {
    pub job: u64,
    pub nodes: Vec<String>,
    pub deadline: Option<Instant>,
    gpus: HashMap<String, u32>,
}

impl Allocation {
    pub async fn current() -> anyhow::Result<Self> {
        let (Ok(job), Ok(nodes)) = (env::var("SLURM_JOB_ID"), env::var("SLURM_JOB_NODELIST"))
        else {
            bail!("--slurm needs an allocation: run this under sbatch or salloc");
        };
        ensure!(
            !env::var("SLURM_STEP_NUM_TASKS").is_ok_and(|tasks| tasks != "1"),
            "--slurm starts its own agents: run it once, and not under srun"
        );
        let job = job.parse().context("SLURM_JOB_ID is not a number")?;
        let nodes = hostlist::expand(&nodes).context("SLURM_JOB_NODELIST")?;
        let Details { end_time, gpus } = Details::ask(job).await.unwrap_or_else(|error| {
            say(&format!(
                "warning: the job's time limit is unknown ({error:#}); use --deadline to stay within it"
            ));
            Details::default()
        });
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
        let left = end_time.map(|end| Duration::from_secs(end).saturating_sub(now));
        let left = left.filter(|&left| left < LONGEST_JOB);
        let deadline = left.map(|left| Instant::now() + measuring_time(left, nodes.len()));
        Ok(Self {
            job,
            nodes,
            deadline,
            gpus,
        })
    }

    pub fn start(
        &self,
        server: &Server,
        site: &SiteArgs,
        agents: &mut Agents,
    ) -> anyhow::Result<usize> {
        let mut by_gpus = BTreeMap::<u32, Vec<String>>::new();
        for node in &self.nodes {
            let gpus = self.gpus.get(node).copied().unwrap_or(0);
            by_gpus.entry(gpus).or_default().push(node.clone());
        }
        for (gpus, nodes) in by_gpus {
            let task = Arc::new(Task::new(server, site, gpus)?);
            agents.spawn(|monitor| supervise(nodes, task, monitor));
        }
        Ok(self.nodes.len())
    }
}

/// What is `left` of the job, less the time for a verdict and a report, which grows with the fleet.
fn measuring_time(left: Duration, nodes: usize) -> Duration {
    let reserve = Duration::from_secs(20 + nodes as u64 / 10);
    left - reserve.min(left / 2)
}

/// Looks after the agents of like nodes until they have gone.
///
/// One step serves them all. But srun abandons a step if one node does not answer at its launch,
/// so then the nodes are tried again in smaller steps, until those at fault stand alone.
async fn supervise(nodes: Vec<String>, task: Arc<Task>, monitor: Monitor) {
    let mut steps = JoinSet::new();
    steps.spawn(step::run(nodes, task.clone(), monitor.clone()));
    let mut failed_steps = 0;
    while let Some(ended) = steps.join_next().await {
        let Ok(Some(step)) = ended else { continue };
        failed_steps += 1;
        let may_retry = monitor.is_joining() && failed_steps < MAX_FAILED_STEPS;
        match step.regrouped().filter(|_| may_retry) {
            Some(groups) => {
                for group in groups {
                    steps.spawn(step::run(group, task.clone(), monitor.clone()));
                }
            }
            None => step.give_up(&monitor),
        }
    }
}

impl EndedStep {
    /// Smaller steps for the same nodes, if there can be any.
    fn regrouped(&self) -> Option<Vec<Vec<String>>> {
        let size = self.silent.len().div_ceil(SPLIT).max(1);
        let mut groups: Vec<_> = self.silent.chunks(size).map(<[_]>::to_vec).collect();
        groups.extend((!self.started.is_empty()).then(|| self.started.clone()));
        (groups.len() > 1).then_some(groups)
    }

    fn give_up(self, monitor: &Monitor) {
        let names = [self.started, self.silent].concat();
        if !names.is_empty() {
            let nodes = words::nodes(names.iter().map(String::as_str));
            say(&format!("Going on without {nodes}: {}.", self.cause));
        }
        names.into_iter().for_each(|name| monitor.exited(name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn regrouped(started: usize, silent: usize) -> Option<Vec<usize>> {
        let names = |count| (0..count).map(|n| format!("n{n}")).collect();
        let step = EndedStep {
            started: names(started),
            silent: names(silent),
            cause: String::new(),
        };
        Some(step.regrouped()?.iter().map(Vec::len).collect())
    }

    #[test]
    fn a_failed_step_is_only_ever_followed_by_smaller_ones() {
        assert_eq!(regrouped(1023, 1), Some(vec![1, 1023]));
        assert_eq!(regrouped(0, 1024), Some(vec![64; 16]));
        assert_eq!(regrouped(0, 2), Some(vec![1, 1]));
        assert_eq!(regrouped(0, 1), None);
        assert_eq!(regrouped(8, 0), None);
    }

    #[test]
    fn a_larger_fleet_keeps_more_time_back_and_a_short_job_still_measures() {
        let measuring = |left, nodes| measuring_time(Duration::from_secs(left), nodes).as_secs();
        assert_eq!(measuring(600, 4), 580);
        assert_eq!(measuring(3600, 1024), 3478);
        assert_eq!(measuring(30, 4), 15);
    }
}
