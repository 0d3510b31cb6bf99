//! `coordinator serve`.

use std::{convert::Infallible, future::pending, path::PathBuf, time::Duration};

use clap::Args;
use fleetmark_program::service::Manager;
use fleetmark_proto::{Role, default_state_dir};
use tracing::info;

use super::{
    client::Remote,
    exit::Exit,
    interrupt::Interrupt,
    parts::period,
    request::{Nodes, PlanArgs, duration},
};
use crate::server::{EngineHandle, Options, Patrol, Server};

pub const LOST_AFTER: &str = "45s";

#[derive(Args)]
pub struct Serve {
    /// Where to keep results and access files [default: ~/.local/state/fleetmark]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// The address to listen on; use 0.0.0.0:7470 to let other machines connect
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7470")]
    listen: String,
    /// The address to write into the access files, if other machines reach this one by another name [default: from --listen]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// The nodes that should join, such as 'n[01-64]' or a hostfile; a run reports those that are absent [default: none]
    #[arg(long, value_name = "HOSTLIST|@FILE")]
    expect: Option<Nodes>,
    /// How long an agent may be out of touch before its cells count as lost
    #[arg(long, value_name = "DURATION", default_value = LOST_AFTER, value_parser = duration)]
    lost_after: Duration,
    /// Replace the users' and the agents' tokens, so that existing access files stop working
    #[arg(long)]
    new_tokens: bool,
    /// Measure idle nodes regularly with this plan file, as often as --every says
    #[arg(long, value_name = "PLAN")]
    patrol: Option<PathBuf>,
    /// How often --patrol measures each node
    #[arg(long, value_name = "DURATION", default_value = "6h", value_parser = period, requires = "patrol")]
    every: Duration,
    /// How many runs of --patrol to keep; older ones are deleted, but stay in the parts' history
    #[arg(long, value_name = "N", default_value_t = 50, requires = "patrol", value_parser = clap::value_parser!(u16).range(1..))]
    keep: u16,
    /// A shell command to run when a part's state changes; it gets the change as JSON on stdin
    #[arg(long, value_name = "COMMAND")]
    on_change: Option<String>,
}

fn patrol(file: PathBuf, every: Duration, keep: u16) -> anyhow::Result<Patrol> {
    let mut plan = PlanArgs::of_file(file).resolve()?.plan;
    anyhow::ensure!(
        plan.pairs.is_empty(),
        "a patrol chooses its nodes itself, so its plan cannot list pairs"
    );
    plan.wanted_agents = 0;
    if plan.label.is_empty() {
        plan.label = "patrol".into();
    }
    Ok(Patrol {
        plan,
        every,
        keep: keep.into(),
    })
}

impl Serve {
    pub async fn execute(self) -> anyhow::Result<()> {
        let mut interrupt = Interrupt::catch()?;
        let state = self.state.map_or_else(default_state_dir, Ok)?;
        let patrol = self
            .patrol
            .map(|file| patrol(file, self.every, self.keep))
            .transpose()?;
        let mut server = Server::start(Options {
            state: state.clone(),
            listen: self.listen,
            advertise: self.advertise,
            expect: self.expect.unwrap_or_default().0,
            lost_after: self.lost_after,
            resume_runs: true,
            new_tokens: self.new_tokens,
        })
        .await?;
        server.on_change(self.on_change).await?;
        patrol.into_iter().for_each(|it| server.patrol(it));

        let address = server.access(Role::User).address;
        let flags = |role: Role| {
            let access = Some(role.access_file(&state));
            Remote {
                access,
                address: None,
            }
            .flags()
        };
        info!("serving at {address}, with results in {}", state.display());
        if address.starts_with("127.") || address.starts_with("[::1]") {
            info!("only this machine can connect; --listen 0.0.0.0:7470 lets others in");
        }
        info!("on each node, start: agent{}", flags(Role::Agent));
        info!("then measure with: coordinator submit{}", flags(Role::User));

        let mut manager = Manager::of_this_process();
        manager.status(|| format!("serving at {address}"));
        manager.ready();
        let engine = server.engine();
        tokio::select! {
            never = feed_watchdog(&manager, engine) => match never {},
            () = interrupt.requested() => info!("stopping; an unfinished run goes on at the next start"),
            error = server.stopped() => return Err(failed(&error)),
        }
        manager.stopping();
        server.shut_down().await;
        Ok(())
    }
}

/// Each ping takes an answer from the engine, so that systemd restarts one that is wedged.
async fn feed_watchdog(manager: &Manager, engine: EngineHandle) -> Infallible {
    if let Some(period) = manager.ping_period() {
        while engine.ask(|_| ()).await.is_ok() {
            manager.ping();
            tokio::time::sleep(period).await;
        }
    }
    pending().await
}

pub fn failed(error: &anyhow::Error) -> anyhow::Error {
    Exit::Incomplete.because(format!("the coordinator stopped: {error:#}"))
}
