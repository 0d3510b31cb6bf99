//! Agents on this machine: this program, started again.

use std::{env, path::Path, process::Stdio, time::Duration};

use anyhow::Context;
use fleetmark_agent::SiteArgs;
use fleetmark_program::say;
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStderr, Command},
    time::timeout,
};

use super::{Agents, LEAVE_LIMIT, Monitor};

/// How long to wait for the last words of an agent that has exited.
const LAST_WORDS_LIMIT: Duration = Duration::from_millis(200);
const LOG_TAIL_BYTES: usize = 2048;

pub fn names(count: Option<u32>) -> Vec<String> {
    let ranks = 0..count.unwrap_or(1);
    ranks.map(|rank| format!("local{rank}")).collect()
}

pub fn start(
    count: Option<u32>,
    site: &SiteArgs,
    access_file: &Path,
    agents: &mut Agents,
) -> anyhow::Result<usize> {
    let names = names(count);
    for (rank, name) in names.iter().cloned().enumerate() {
        let mut command = Command::new(env::current_exe()?);
        command.args(["internal-agent", "--name", &name, "--interface", "lo"]);
        command.args(["--until-stdin-closes", "--access"]);
        command.arg(access_file).args(site.flags());
        if count.is_some() {
            command.args(["--local-rank", &rank.to_string()]);
        }
        let log = match env::var_os("RUST_LOG") {
            Some(_) => Stdio::inherit(),
            None => Stdio::piped(),
        };
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log);
        // In a group of its own, Ctrl-C does not reach it before the run is cancelled.
        let child = command.process_group(0).kill_on_drop(true).spawn();
        let child = child.with_context(|| format!("cannot start the agent {name}"))?;
        agents.spawn(|monitor| supervise(name, child, monitor));
    }
    Ok(names.len())
}

/// Looks after one agent until it has gone.
async fn supervise(name: String, mut child: Child, monitor: Monitor) {
    // Taken, since waiting for a child would close it.
    let stdin = child.stdin.take();
    let log = tokio::spawn(tail(child.stderr.take()));
    tokio::select! {
        status = child.wait() => {
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            let log = timeout(LAST_WORDS_LIMIT, log).await.ok().and_then(Result::ok);
            say(&format!("The agent {name} has exited ({status}).\n{}", log.unwrap_or_default()));
            monitor.exited(name);
        }
        () = monitor.dismissed() => {
            drop(stdin);
            if timeout(LEAVE_LIMIT, child.wait()).await.is_err() {
                say(&format!("The agent {name} did not stop when asked, so it is being killed."));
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
