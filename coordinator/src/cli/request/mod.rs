//! What the user asks to have measured, from flags and a plan file.

pub(crate) mod nodes;
pub(crate) mod pairs_file;
pub(crate) mod plan_file;
#[cfg(test)]
mod tests;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use clap::Args;
pub use fleetmark_plan::written::duration;
use fleetmark_plan::{
    covers, spelling, split_key,
    written::{read_text, sweep},
};
use fleetmark_proto::v1::{Limit, Pace, Pair, Pattern, Plan, Selection, Sweep};

pub use self::nodes::Nodes;
use super::{client::Client, run_name::RunName};
use crate::scheduling::topology;

const DEFAULT_WAIT: Duration = Duration::from_secs(60);
const PATTERNS: [(&str, Pattern); 3] = [
    ("all", Pattern::All),
    ("full", Pattern::Full),
    ("quick", Pattern::Quick),
];

/// A plan, and how long to wait for agents before submitting it.
#[derive(Debug, PartialEq)]
pub struct Request {
    pub plan: Plan,
    pub wait: Duration,
    /// The run to resume or retest. The plan has only a stand-in for its number, since a label must
    /// be looked up.
    pub earlier: Option<RunName>,
}

impl Request {
    /// Gives the plan the number of the earlier run, if it has one.
    pub async fn look_up(&mut self, client: &mut Client) -> anyhow::Result<()> {
        let id = RunName::find(self.earlier.as_ref(), async || client.runs().await).await?;
        match self.plan.retest {
            0 => self.plan.resume = id,
            _ => self.plan.retest = id,
        }
        Ok(())
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Plan")]
pub struct PlanArgs {
    /// A TOML file with these flags as keys; flags win over it
    #[arg(value_name = "PLAN", help_heading = None)]
    file: Option<PathBuf>,
    /// A benchmark, or a family such as tcp; repeatable [default: a short plan]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    bench: Vec<String>,
    /// Values for a parameter, or for BENCHMARK.KEY alone; @FILE is that file's text; repeatable
    #[arg(long = "param", value_name = "KEY=V[,V...]", value_parser = sweep)]
    params: Vec<Sweep>,
    /// The nodes to measure, such as 'n[01-16]', or a hostfile [default: all]
    #[arg(long, value_name = "HOSTLIST|@FILE")]
    nodes: Option<Nodes>,
    /// Nodes to leave out, such as 'n[03,07]', or a hostfile; repeatable
    #[arg(long, value_name = "HOSTLIST|@FILE", value_parser = excluded)]
    exclude: Vec<Nodes>,
    /// Which pairs to measure [default: all]
    #[arg(long, value_name = "all|full|quick|FILE")]
    pairs: Option<PathBuf>,
    /// Measure the same NVSHMEM pairs faster, with up to 32 GPUs sharing each start
    #[arg(long)]
    scan: bool,
    /// One of NVSHMEM's or NCCL's tuning variables, such as NVSHMEM_IB_SL=1; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Finish a run that was cut short: keep what it measured, and measure the rest
    #[arg(long, value_name = "RUN")]
    resume: Option<RunName>,
    /// Check a repair: measure only what that run blamed or could not measure, with its plan
    #[arg(long, value_name = "RUN", conflicts_with = "resume")]
    retest: Option<RunName>,
    /// Slurm's topology.conf or topology.yaml, in place of what the agents say of their switches
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    #[arg(skip)]
    limits: Vec<Limit>,
    /// Start the timed sections of each round together
    #[arg(long, conflicts_with = "serial")]
    lockstep: bool,
    /// Run one job at a time
    #[arg(long)]
    serial: bool,
    /// Trace the kernels that the benchmarks launch
    #[arg(long)]
    profile: bool,
    /// The time limit for one job, such as 90s
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// The time limit for the run, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    deadline: Option<Duration>,
    /// A note to keep with the run
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Wait for N agents first; with fewer, the run is incomplete
    #[arg(long, value_name = "N")]
    wait_for: Option<u32>,
    /// How long to wait for agents [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait_timeout: Option<Duration>,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn excluded(text: &str) -> Result<Nodes, String> {
    Nodes::read_or_none(text, Path::new("")).map_err(|error| format!("{error:#}"))
}

impl PlanArgs {
    pub fn of_file(path: PathBuf) -> Self {
        Self {
            file: Some(path),
            ..Self::default()
        }
    }

    /// Reads the files that are named, and checks all that needs no coordinator.
    pub fn resolve(self) -> anyhow::Result<Request> {
        let (pairs_base, args) = match self.file.clone() {
            Some(path) => {
                let file = plan_file::read(&path)?;
                let base = path.parent().filter(|_| self.pairs.is_none());
                (base.map(Path::to_owned), self.over(file))
            }
            None => (None, self),
        };
        let (pattern, pairs) = match &args.pairs {
            Some(choice) => pairs(choice, &pairs_base.unwrap_or_default())?,
            None => (Pattern::All, Vec::new()),
        };
        let pace = match (args.lockstep, args.serial) {
            (false, false) => Pace::Eager,
            (true, false) => Pace::Lockstep,
            (false, true) => Pace::Serial,
            (true, true) => bail!("a plan cannot be both lockstep and serial"),
        };
        let topology = args.topology.as_deref().map(topology::read).transpose()?;
        let topology = topology.unwrap_or_default();
        let plan = Plan {
            benchmarks: args.bench.into_iter().map(Selection::of).collect(),
            params: args.params,
            nodes: args.nodes.unwrap_or_default().0,
            exclude: args.exclude.into_iter().flat_map(|it| it.0).collect(),
            pattern: pattern.into(),
            pairs,
            scan: args.scan,
            pace: pace.into(),
            timeout_ms: args.timeout.unwrap_or_default().as_millis().try_into()?,
            deadline_ms: args.deadline.unwrap_or_default().as_millis().try_into()?,
            label: args.label.unwrap_or_default(),
            wanted_agents: args.wait_for.unwrap_or(0),
            profile: args.profile,
            env: args.env.into_iter().collect(),
            resume: args.resume.is_some().into(),
            retest: args.retest.is_some().into(),
            topology: topology.paths,
            leaves: topology.leaves,
            limits: args.limits,
        };
        fleetmark_plan::check(&plan)?;
        let wait = args.wait_timeout.unwrap_or(DEFAULT_WAIT);
        Ok(Request {
            plan,
            wait,
            earlier: args.resume.or(args.retest),
        })
    }

    /// These flags, with the file's settings wherever they are silent.
    fn over(mut self, mut file: Self) -> Self {
        file.params.retain(|sweep| !self.sets_aside(&sweep.name));
        self.params.append(&mut file.params);
        self.exclude.append(&mut file.exclude);
        self.profile |= file.profile;
        self.scan |= file.scan;
        // The last value of a name counts.
        self.env.splice(..0, file.env);
        if self.bench.is_empty() {
            self.bench = file.bench;
        }
        if !self.lockstep && !self.serial {
            (self.lockstep, self.serial) = (file.lockstep, file.serial);
        }
        Self {
            nodes: self.nodes.or(file.nodes),
            pairs: self.pairs.or(file.pairs),
            topology: self.topology.or(file.topology),
            limits: file.limits,
            timeout: self.timeout.or(file.timeout),
            deadline: self.deadline.or(file.deadline),
            label: self.label.or(file.label),
            wait_for: self.wait_for.or(file.wait_for),
            wait_timeout: self.wait_timeout.or(file.wait_timeout),
            ..self
        }
    }

    /// Whether `--param` replaces a file's parameter, or `--bench` leaves its benchmark out.
    fn sets_aside(&self, key: &str) -> bool {
        let (scope, name) = split_key(key);
        let replaces = |flag: &Sweep| {
            let (wider, flag_name) = split_key(&flag.name);
            let within = |wider| scope.is_some_and(|scope| covers(wider, scope));
            spelling::same(flag_name, name) && wider.is_none_or(within)
        };
        let left_out = |scope| {
            let related = |bench: &String| covers(bench, scope) || covers(scope, bench);
            !self.bench.is_empty() && !self.bench.iter().any(related)
        };
        self.params.iter().any(replaces) || scope.is_some_and(left_out)
    }
}

/// A pattern's name, or else a file of pairs that is looked for in `base`.
fn pairs(choice: &Path, base: &Path) -> anyhow::Result<(Pattern, Vec<Pair>)> {
    let word = choice.to_string_lossy();
    if let Some((_, pattern)) = PATTERNS
        .iter()
        .find(|(name, _)| spelling::same(name, &word))
    {
        return Ok((*pattern, Vec::new()));
    }
    let path = base.join(choice);
    ensure!(
        path.try_exists().unwrap_or(true),
        "there is no file of pairs {}, and no such pattern; {}",
        path.display(),
        spelling::hint(&word, PATTERNS.map(|(name, _)| name))
    );
    let listed = read_text(&path).and_then(|text| pairs_file::parse(&text));
    Ok((
        Pattern::Listed,
        listed.with_context(|| path.display().to_string())?,
    ))
}
