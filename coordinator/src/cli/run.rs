//! `coordinator run`: a coordinator, its agents and a client in one.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::ensure;
use clap::Args;
use fleetmark_proto::{
    default_state_dir,
    v1::{Agent, Layout, Plan},
};
use tokio::time::{Instant, timeout};

use super::{
    client::{Client, Remote},
    exit::Exit,
    follow,
    interrupt::Interrupt,
    launch::{AgentArgs, Agents},
    output::{PrintArgs, say},
    report,
    request::{PlanArgs, Request, duration},
    serve,
    source::{Located, Source},
    wait::{is_usable, wait_for_agents},
};
use crate::{
    output::{Destination, Progress},
    server::{Options, Server},
};

/// With the agents' own limit, these leave time to print inside an interrupt's grace.
const CANCEL_LIMIT: Duration = Duration::from_secs(6);
const SHUT_DOWN_LIMIT: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Run {
    /// Where to keep the results [default: ~/.local/state/fleetmark]
    #[arg(long, value_name = "DIR", overrides_with = "state")]
    state: Option<PathBuf>,
    /// Also write the run as an HTML page [default with --slurm: fleetmark-JOB.html]
    #[arg(long, value_name = "FILE", conflicts_with = "dry_run")]
    report: Option<PathBuf>,
    #[command(flatten)]
    print: PrintArgs,
    #[command(flatten)]
    pub agents: AgentArgs,
    /// How long an agent may be out of touch before its cells count as lost
    #[arg(long, value_name = "DURATION", default_value = serve::LOST_AFTER, value_parser = duration)]
    lost_after: Duration,
    #[command(flatten)]
    plan: PlanArgs,
}

/// What there is to print once the coordinator and its agents have gone.
enum Outcome {
    Previewed(Box<Layout>),
    Ran(u32),
}

impl Run {
    pub async fn execute(self) -> anyhow::Result<Exit> {
        let mut request = self.plan.resolve()?;
        let dry_run = self.print.dry_run;
        let printer = self.print.open(&mut request.plan)?;
        let state = self.state.map_or_else(default_state_dir, Ok)?;
        let launcher = self.agents.launcher().await?;
        let page = self.report.or(launcher.default_report().map(Into::into));
        let page = page.filter(|_| !dry_run);
        if let Some(path) = &page {
            let is_stdout = matches!(Destination::open(path)?, Destination::Stdout);
            ensure!(
                !is_stdout,
                "stdout is for the results: give --report a file"
            );
        }
        let mut interrupt = Interrupt::catch()?;
        let mut server = Server::start(Options {
            state: state.clone(),
            listen: launcher.listen()?,
            advertise: None,
            expect: launcher.names(),
            lost_after: self.lost_after,
            resume_runs: false,
            new_tokens: false,
        })
        .await?;
        let agents = launcher.start(&server, &state)?;
        let deadline = launcher.deadline();

        let outcome = tokio::select! {
            outcome = measure(&state, request, dry_run, deadline, &agents, &mut interrupt) => outcome,
            error = supervise(&mut server, &agents) => Err(error),
        };
        agents.stop().await;
        let _ = timeout(SHUT_DOWN_LIMIT, server.shut_down()).await;
        drop(interrupt);

        match outcome? {
            Outcome::Ran(id) => {
                let mut source = Source::at(Located::Stored(state)).await?;
                let exit = printer.print(&mut source, id).await?;
                if page.is_some() {
                    report::write(&mut source, id, page).await?;
                }
                Ok(exit)
            }
            Outcome::Previewed(layout) => printer.preview(&layout),
        }
    }
}

/// Tells the server of each agent that exits, and returns only if the server fails.
async fn supervise(server: &mut Server, agents: &Agents) -> anyhow::Error {
    let mut exits = agents.exits();
    let mut told = 0;
    loop {
        for name in &exits.borrow_and_update()[told..] {
            server.agent_gone(name);
            told += 1;
        }
        tokio::select! {
            error = server.stopped() => return serve::failed(&error),
            Ok(()) = exits.changed() => {}
        }
    }
}

async fn measure(
    state: &Path,
    mut request: Request,
    dry_run: bool,
    deadline: Option<Instant>,
    agents: &Agents,
    interrupt: &mut Interrupt,
) -> anyhow::Result<Outcome> {
    let mut client = Client::connect(Remote::of(state)).await?;
    request.look_up(&mut client).await?;
    let Request { mut plan, wait, .. } = request;
    let time_left = || deadline.map(|time| time - Instant::now());
    // Nodes that never come must leave some of a short job to those that did.
    let wait = time_left().map_or(wait, |left| {
        wait.min(Duration::from_secs(left.as_secs() / 2))
    });
    let exits = agents.exits();
    let awaited = |known: &[Agent]| {
        let exited: HashSet<String> = exits.borrow().iter().cloned().collect();
        let joined = known
            .iter()
            .filter(|a| is_usable(a) && !exited.contains(&a.name));
        agents.count.saturating_sub(joined.count() + exited.len())
    };
    tokio::select! {
        waited = wait_for_agents(&mut client, wait, awaited) => waited?,
        () = interrupt.requested() => {
            return Err(Exit::Incomplete.because("interrupted before anything was measured"));
        }
    }
    if dry_run {
        return Ok(Outcome::Previewed(Box::new(client.preview(&plan).await?)));
    }

    agents.begin_measuring();
    if let Some(left) = time_left() {
        keep_within(&mut plan, left);
    }
    let id = client.submit(&plan, "").await?.id;
    let mut progress = Progress::new();
    let followed = tokio::select! {
        followed = follow::to_end(&mut client, id, &mut progress) => followed,
        () = interrupt.requested() => {
            progress.note("Cancelling; what has been measured is kept.");
            // Stopping the agents ends the run too, so nothing here may stand in the way of that.
            let cancelled = async {
                client.cancel(id).await?;
                follow::to_end(&mut client, id, &mut progress).await
            };
            let _ = timeout(CANCEL_LIMIT, cancelled).await;
            Ok(())
        }
    };
    progress.finish();
    followed?;
    Ok(Outcome::Ran(id))
}

/// Gives the plan a deadline that leaves time to save its results, unless it has an earlier one.
fn keep_within(plan: &mut Plan, left: Duration) {
    let seconds = left.as_secs().max(1);
    if plan.deadline_ms == 0 || plan.deadline_ms > seconds * 1000 {
        plan.deadline_ms = seconds * 1000;
        let written = humantime::format_duration(Duration::from_secs(seconds));
        say(&format!(
            "The job's time limit gives the run a deadline of {written}."
        ));
    }
}
