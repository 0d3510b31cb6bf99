//! The agents of `coordinator run`: this program started again, or a simulated fleet.

use std::{env, path::Path, process::Stdio, sync::Arc, time::Duration};

use anyhow::Context;
use clap::Args;
use fleetmark_agent::{SiteArgs, modelled};
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStderr, Command},
    sync::watch,
    task::JoinSet,
    time::timeout,
};

use super::output::say;
use crate::{plan::written::read_text, simulated::Fleet};

const MAX_AGENTS: i64 = 256;
/// An agent that has not left by then is killed, and its workers die with it.
const LEAVE_LIMIT: Duration = Duration::from_secs(4);
/// How long to wait for the last words of an agent that has exited.
const LAST_WORDS_LIMIT: Duration = Duration::from_millis(200);
const LOG_TAIL_BYTES: usize = 2048;

#[derive(Args)]
#[command(next_help_heading = "Agents")]
pub struct AgentArgs {
    /// Start N agents, local0 and up, that take one GPU each [default: one with every GPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_AGENTS))]
    agents: Option<u32>,
    /// Measure a made-up fleet instead: N healthy nodes, or one that a file describes
    #[arg(long, value_name = "N|FLEET.toml", conflicts_with = "agents", value_parser = simulated_fleet)]
    simulate: Option<Arc<Fleet>>,
    #[command(flatten)]
    site: SiteArgs,
}

fn simulated_fleet(text: &str) -> Result<Arc<Fleet>, String> {
    let fleet = match text.parse() {
        Ok(nodes) => Fleet::of_size(nodes),
        Err(_) => read_text(Path::new(text)).and_then(|text| Fleet::parse(&text)),
    };
    fleet.map(Arc::new).map_err(|error| format!("{error:#}"))
}

impl AgentArgs {
    pub fn names(&self) -> Vec<String> {
        if let Some(fleet) = &self.simulate {
            return fleet.names().to_vec();
        }
        let ranks = 0..self.agents.unwrap_or(1);
        ranks.map(|rank| format!("local{rank}")).collect()
    }

    fn spawn(&self, name: &str, rank: usize, access: &Path) -> std::io::Result<Child> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["internal-agent", "--name", name, "--interface", "lo"]);
        command
            .arg("--until-stdin-closes")
            .arg("--access")
            .arg(access);
        if self.agents.is_some() {
            command.args(["--local-rank", &rank.to_string()]);
        }
        command.args(self.site.flags());
        let log = match env::var_os("RUST_LOG") {
            Some(_) => Stdio::inherit(),
            None => Stdio::piped(),
        };
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log);
        // In a group of its own, Ctrl-C does not reach it before the run is cancelled.
        command.process_group(0).kill_on_drop(true).spawn()
    }
}

/// Each agent leaves when its stdin closes, so none outlives this program however that ends.
pub struct LocalAgents {
    count: usize,
    keepers: JoinSet<()>,
    stopping: watch::Sender<()>,
    exits: watch::Receiver<Vec<String>>,
}

impl LocalAgents {
    pub fn start(args: &AgentArgs, access: &Path) -> anyhow::Result<Self> {
        let (exited, exits) = watch::channel(Vec::new());
        let stopping = watch::Sender::new(());
        let mut keepers = JoinSet::new();
        for (fleet, hello) in args
            .simulate
            .iter()
            .flat_map(|fleet| fleet.hellos().map(move |hello| (fleet, hello)))
        {
            let (mut stopping, exited, name) =
                (stopping.subscribe(), exited.clone(), hello.name.clone());
            let stop = async move { drop(stopping.changed().await) };
            let agent = modelled::run(hello, access.to_owned(), fleet.clone(), stop);
            keepers.spawn(async move {
                if let Err(error) = agent.await {
                    say(&format!("The agent {name} has stopped: {error:#}"));
                    exited.send_modify(|names| names.push(name));
                }
            });
        }
        let real = args.simulate.is_none().then(|| args.names());
        for (rank, name) in real.into_iter().flatten().enumerate() {
            let child = args.spawn(&name, rank, access);
            let child = child.with_context(|| format!("cannot start the agent {name}"))?;
            keepers.spawn(keep(name, child, stopping.subscribe(), exited.clone()));
        }
        Ok(Self {
            count: keepers.len(),
            keepers,
            stopping,
            exits,
        })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The names of those that have exited unasked, in that order.
    pub fn exits(&self) -> watch::Receiver<Vec<String>> {
        self.exits.clone()
    }

    pub async fn stop(mut self) {
        drop(self.stopping);
        while self.keepers.join_next().await.is_some() {}
    }
}

/// Looks after one agent until it has gone.
async fn keep(
    name: String,
    mut child: Child,
    mut stopping: watch::Receiver<()>,
    exited: watch::Sender<Vec<String>>,
) {
    // Taken, since waiting for a child would close it.
    let stdin = child.stdin.take();
    let log = tokio::spawn(tail(child.stderr.take()));
    tokio::select! {
        status = child.wait() => {
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            let log = timeout(LAST_WORDS_LIMIT, log).await.ok().and_then(Result::ok);
            say(&format!("The agent {name} has exited ({status}).\n{}", log.unwrap_or_default()));
            exited.send_modify(|names| names.push(name));
        }
        _ = stopping.changed() => {
            drop(stdin);
            if timeout(LEAVE_LIMIT, child.wait()).await.is_err() {
                say(&format!("The agent {name} did not leave when asked, and is killed."));
            }
        }
    }
}

/// The end of an agent's log, indented.
async fn tail(stderr: Option<ChildStderr>) -> String {
    let Some(mut stderr) = stderr else {
        return String::new();
    };
    let mut kept = Vec::with_capacity(2 * LOG_TAIL_BYTES);
    while matches!(stderr.read_buf(&mut kept).await, Ok(1..)) {
        kept.drain(..kept.len().saturating_sub(LOG_TAIL_BYTES));
    }
    let text = String::from_utf8_lossy(&kept);
    text.lines().map(|line| format!("  {line}\n")).collect()
}
