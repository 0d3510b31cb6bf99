//! Starting an agent: its access, its survey and its greeting.

use std::{collections::BTreeMap, env, io, path::Path, process::ExitCode};

use anyhow::{Context, anyhow};
use fleetmark_program::{log, service::Manager};
use fleetmark_proto::v1::Hello;
use tracing::{Instrument, Level, info};

use crate::{
    agent::Agent,
    command::{self, BAD_USAGE, UNREACHABLE, stop_request},
    link::{Credentials, Dialer, Refusal},
    options::Options,
    pause::{self, PauseLock},
    survey::{self, Findings, Surveyor},
    worker::Processes,
};

/// Whose an agent is.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The node's. It answers to systemd, and makes way for the node's jobs.
    Standing,
    /// A command's that started it, in what may be the very job for which the node is paused.
    OneRun,
}

pub fn main(options: &Options, mode: Mode) -> ExitCode {
    log::start(Level::INFO);
    let Err(error) = run(options, mode) else {
        return ExitCode::SUCCESS;
    };
    log::fatal(&error);
    ExitCode::from(match error.downcast_ref() {
        Some(Refusal::Access(_) | Refusal::Token) => UNREACHABLE,
        _ => BAD_USAGE,
    })
}

fn run(options: &Options, mode: Mode) -> anyhow::Result<()> {
    let name = options.name().map_err(|error| anyhow!(error))?;
    let span = tracing::error_span!("agent", %name);
    command::block_on(serve(name, options, mode).instrument(span))
}

async fn serve(name: String, options: &Options, mode: Mode) -> anyhow::Result<()> {
    let credentials = match options.access_on_stdin {
        true => access_from_stdin().context("cannot read the access from stdin")?,
        false => Credentials::File(options.access.clone()),
    };
    let stop = stop_request(options.until_stdin_closes).context("cannot listen for signals")?;
    tokio::pin!(stop);
    let pause_lock = pause_lock(options, mode)?;
    let mut manager = match mode {
        Mode::Standing => Manager::of_this_process(),
        Mode::OneRun => Manager::default(),
    };
    manager.status(|| "surveying this node".into());
    let site = options.site();
    let findings = tokio::select! {
        findings = survey::take(&site, options.local_rank) => findings?,
        () = &mut stop => return Ok(()),
    };
    findings.check_ports(&site)?;
    findings.log();
    let hello = hello(name, options.labels(), &findings);
    let dialer = Dialer::new(credentials, options.address.clone());
    let surveyor = Surveyor::start(site.clone(), options.local_rank);
    let workers = Processes::new(site, findings.inventory.gpus);
    let agent = Agent::new(hello, workers).with_surveyor(surveyor);
    let agent = agent.with_manager(manager, pause_lock);
    Ok(agent.run(dialer, stop).await?)
}

fn pause_lock(options: &Options, mode: Mode) -> anyhow::Result<Option<PauseLock>> {
    if let Some(folder) = &options.pause_dir {
        let unusable = || format!("cannot use {} as --pause-dir", folder.display());
        return PauseLock::open(folder).map(Some).with_context(unusable);
    }
    if mode == Mode::OneRun || env::var_os("SLURM_JOB_ID").is_some() {
        return Ok(None);
    }
    let folder = pause::USUAL_FOLDER;
    let pause_lock = PauseLock::open(Path::new(folder)).inspect_err(|error| {
        info!("`agent pause` will not reach this agent without --pause-dir: {folder}: {error}");
    });
    Ok(pause_lock.ok())
}

fn access_from_stdin() -> anyhow::Result<Credentials> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    // The parser's own text could quote the token.
    let access = serde_json::from_str(&line).map_err(|_| anyhow!("none came"))?;
    Ok(Credentials::Given(access))
}

pub fn hello(name: String, labels: BTreeMap<String, String>, findings: &Findings) -> Hello {
    let mut hello = Hello {
        name,
        instance: fastrand::u64(1..),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        labels,
        ..Hello::default()
    };
    findings.write_into(&mut hello);
    hello
}
