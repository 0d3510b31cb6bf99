//! The agent as a process: its log, signals and exit status.

use std::{collections::BTreeMap, env, io, path::Path, process::ExitCode, thread};

use anyhow::{Context, anyhow};
use fleetmark_common::{log, service::Manager};
use fleetmark_proto::v1::Hello;
use tokio::{
    runtime::{self, Runtime},
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};
use tracing::{Instrument, Level, info};

use crate::{
    agent::Agent,
    convert,
    link::{Credentials, Dialer, Refusal},
    options::Options,
    pause::{self, Gate},
    survey::{self, Findings},
    worker::Processes,
};

pub const BAD_USAGE: u8 = 2;
const ACCESS_REFUSED: u8 = 4;

/// Whose an agent is.
#[derive(Clone, Copy, PartialEq)]
pub enum Tenure {
    /// The node's. It answers to systemd, and makes way for the node's jobs.
    Standing,
    /// A command's that started it, in what may be the very job for which the node is paused.
    OneRun,
}

pub fn main(options: &Options, tenure: Tenure) -> ExitCode {
    log::start(Level::INFO);
    let Err(error) = run(options, tenure) else {
        return ExitCode::SUCCESS;
    };
    log::last_words(&error);
    ExitCode::from(match error.downcast_ref() {
        Some(Refusal::Access(_) | Refusal::Token) => ACCESS_REFUSED,
        _ => BAD_USAGE,
    })
}

fn run(options: &Options, tenure: Tenure) -> anyhow::Result<()> {
    let name = options.name().map_err(|error| anyhow!(error))?;
    let runtime = runtime()?;
    let span = tracing::error_span!("agent", %name);
    let result = runtime.block_on(serve(name, options, tenure).instrument(span));
    // A read of the access file may be stuck on a network file system.
    runtime.shutdown_background();
    result
}

/// It has one thread, the main one: a child's parent-death signal comes when the thread that
/// started it ends.
pub fn runtime() -> io::Result<Runtime> {
    runtime::Builder::new_current_thread().enable_all().build()
}

async fn serve(name: String, options: &Options, tenure: Tenure) -> anyhow::Result<()> {
    let credentials = match options.access_on_stdin {
        true => access_from_stdin().context("cannot read the access from stdin")?,
        false => Credentials::File(options.access.clone()),
    };
    let stop = stop_request(options.until_stdin_closes).context("cannot listen for signals")?;
    tokio::pin!(stop);
    let gate = gate(options, tenure)?;
    let mut manager = match tenure {
        Tenure::Standing => Manager::of_this_process(),
        Tenure::OneRun => Manager::default(),
    };
    manager.status(|| "surveying this node".into());
    let site = options.site();
    let mut findings = tokio::select! {
        findings = survey::take(&site) => findings?,
        () = &mut stop => return Ok(()),
    };
    if let Some(rank) = options.local_rank {
        findings.keep_one_gpu(rank);
    }
    findings.log();
    let hello = hello(name, options.labels(), &findings);
    let dialer = Dialer::new(credentials, options.address.clone());
    let workers = Processes::new(site, findings.inventory.gpus);
    let agent = Agent::new(hello, workers).answering_to(manager, gate);
    Ok(agent.run(dialer, stop).await?)
}

fn gate(options: &Options, tenure: Tenure) -> anyhow::Result<Option<Gate>> {
    if let Some(folder) = &options.pause_dir {
        let unusable = || format!("cannot use {} as --pause-dir", folder.display());
        return Gate::open(folder).map(Some).with_context(unusable);
    }
    if tenure == Tenure::OneRun || env::var_os("SLURM_JOB_ID").is_some() {
        return Ok(None);
    }
    let folder = pause::USUAL_FOLDER;
    let gate = Gate::open(Path::new(folder)).inspect_err(|error| {
        info!("`agent pause` will not reach this agent without --pause-dir: {folder}: {error}");
    });
    Ok(gate.ok())
}

fn access_from_stdin() -> anyhow::Result<Credentials> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    // The parser's own text could quote the token.
    let access = serde_json::from_str(&line).map_err(|_| anyhow!("none came"))?;
    Ok(Credentials::Given(access))
}

pub fn hello(name: String, labels: BTreeMap<String, String>, findings: &Findings) -> Hello {
    Hello {
        name,
        instance: fastrand::u64(1..),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        inventory: Some(convert::inventory(&findings.inventory)),
        offers: convert::offers(&findings.unavailable),
        labels,
        seats: Vec::new(),
        simulated: false,
        checks: convert::checks(&findings.checks()),
        pause_reason: String::new(),
    }
}

/// Resolves when the agent is asked to leave.
pub fn stop_request(until_stdin_closes: bool) -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (closing, closed) = oneshot::channel::<()>();
    if until_stdin_closes {
        thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            drop(closing);
        });
    }
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = closed, if until_stdin_closes => {}
        }
    })
}
