//! `coordinator run`: a coordinator, its agents and a client in one.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use fleetmark_proto::{
    Role, default_state_dir,
    v1::{Agent, Layout},
};
use tokio::time::timeout;

use super::{
    client::{Client, Remote},
    exit::Exit,
    follow,
    interrupt::Interrupt,
    local_agents::{AgentArgs, LocalAgents},
    output::{Output, Printer},
    request::{PlanArgs, Request, duration},
    serve,
    source::Source,
    submit::{is_usable, wait_for_agents},
};
use crate::{
    server::{Options, Server},
    view::{self, Progress, TraceArg},
};

/// With the agents' own limit, these leave time to print inside an interrupt's grace.
const CANCEL_LIMIT: Duration = Duration::from_secs(6);
const SHUT_DOWN_LIMIT: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Run {
    /// Where to keep the results [default: ~/.local/state/fleetmark]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Print the jobs and rounds, and run nothing
    #[arg(long, conflicts_with = "trace")]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    trace: TraceArg,
    #[command(flatten)]
    agents: AgentArgs,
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
        let printer = Printer::open(self.output, self.trace)?;
        request.plan.profile |= printer.needs_profile();
        let state = self.state.map_or_else(default_state_dir, Ok)?;
        let mut interrupt = Interrupt::catch()?;
        let mut server = Server::start(Options {
            state: state.clone(),
            listen: "127.0.0.1:0".to_owned(),
            advertise: None,
            expect: self.agents.names(),
            lost_after: duration(serve::LOST_AFTER)?,
            resume_runs: false,
            new_tokens: false,
        })
        .await?;
        let agents = LocalAgents::start(&self.agents, &Role::Agent.access_file(&state))?;

        let outcome = tokio::select! {
            outcome = measure(&state, request, self.dry_run, &agents, &mut interrupt) => outcome,
            error = supervise(&mut server, &agents) => Err(error),
        };
        agents.stop().await;
        let _ = timeout(SHUT_DOWN_LIMIT, server.shut_down()).await;
        drop(interrupt);

        match outcome? {
            Outcome::Ran(id) => printer.print(&mut Source::stored(&state)?, id).await,
            Outcome::Previewed(layout) => {
                self.output
                    .print(|out, format| view::preview(out, format, &layout))?;
                Ok(Exit::Complete)
            }
        }
    }
}

/// Tells the server of each agent that exits, and returns only if the server fails.
async fn supervise(server: &mut Server, agents: &LocalAgents) -> anyhow::Error {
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
    Request { plan, wait }: Request,
    dry_run: bool,
    agents: &LocalAgents,
    interrupt: &mut Interrupt,
) -> anyhow::Result<Outcome> {
    let mut client = Client::connect(Remote {
        access: Some(Role::User.access_file(state)),
        address: None,
    })
    .await?;
    let exits = agents.exits();
    let awaited = |known: &[Agent]| {
        let exited = exits.borrow();
        let joined = known
            .iter()
            .filter(|a| is_usable(a) && !exited.contains(&a.name));
        agents.count().saturating_sub(joined.count() + exited.len())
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

    let id = client.submit(&plan).await?.id;
    let mut progress = Progress::new();
    let followed = tokio::select! {
        followed = follow::to_end(&mut client, id, &mut progress) => followed,
        () = interrupt.requested() => {
            progress.note("Cancelling; what has been measured is kept.");
            // Stopping the agents ends the run too, so nothing here may stand in the way of that.
            let _ = timeout(CANCEL_LIMIT, follow::cancel(&mut client, id)).await;
            Ok(())
        }
    };
    progress.finish();
    followed?;
    Ok(Outcome::Ran(id))
}
