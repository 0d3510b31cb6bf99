//! `agent pause` and `agent resume`.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::PathBuf,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use fleetmark_program::{log, say};

use super::{Folder, USUAL_FOLDER, held_by};
use crate::command::{BAD_USAGE, INCOMPLETE};

const POLL: Duration = Duration::from_millis(10);
const MAX_HOLD_BYTES: usize = 128;

#[derive(Debug, clap::Args)]
struct Hold {
    /// The hold's name, such as a job's id. The node is paused while it has any hold
    #[arg(value_name = "HOLD", default_value = "manual", value_parser = hold_name)]
    name: String,
    /// The folder that the agent watches
    #[arg(long, value_name = "DIR", default_value = USUAL_FOLDER)]
    pause_dir: PathBuf,
}

impl Hold {
    fn folder(&self) -> Folder {
        Folder(self.pause_dir.clone())
    }

    fn fail(&self, error: &io::Error) -> ExitCode {
        log::fatal(&anyhow!(
            "cannot use {}: {error}; run this as root or as the agent's user, with the agent's --pause-dir",
            self.pause_dir.display()
        ));
        ExitCode::from(BAD_USAGE)
    }
}

pub(super) fn hold_name(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-+:@".contains(c);
    if (1..=MAX_HOLD_BYTES).contains(&text.len()) && text.chars().all(is_plain) {
        return Ok(text.to_owned());
    }
    Err(format!(
        "a hold's name has 1 to {MAX_HOLD_BYTES} letters, digits or any of . _ - + : @"
    ))
}

#[derive(Debug, clap::Args)]
pub struct Pause {
    #[command(flatten)]
    hold: Hold,
    /// How long to wait for running benchmarks to be gone
    #[arg(long, value_name = "DURATION", default_value = "20s")]
    timeout: humantime::Duration,
}

impl Pause {
    pub fn main(&self) -> ExitCode {
        match pause(&self.hold.folder(), &self.hold.name, *self.timeout) {
            Ok(true) => ExitCode::SUCCESS,
            Ok(false) => {
                log::fatal(&anyhow!(
                    "a benchmark may still be running after {}: see the agent's log for a worker that is stuck. \
                     No other will start until `agent resume {}`",
                    self.timeout,
                    self.hold.name
                ));
                ExitCode::from(INCOMPLETE)
            }
            Err(error) => self.hold.fail(&error),
        }
    }
}

/// True once no agent has a worker. The hold stays either way.
pub(super) fn pause(folder: &Folder, hold: &str, patience: Duration) -> io::Result<bool> {
    let lock = folder.open()?;
    // This follows no link, which matters to root in a folder that the agent's user owns.
    if let Err(error) = File::create_new(folder.file_of(hold))
        && error.kind() != ErrorKind::AlreadyExists
    {
        return Err(error);
    }
    let start = Instant::now();
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) if start.elapsed() >= patience => return Ok(false),
            Err(TryLockError::WouldBlock) => thread::sleep(POLL),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct Resume {
    #[command(flatten)]
    hold: Hold,
    /// Release every hold, as after an epilog that never ran
    #[arg(long, conflicts_with = "name")]
    all: bool,
}

impl Resume {
    pub fn main(&self) -> ExitCode {
        let only = Some(self.hold.name.as_str()).filter(|_| !self.all);
        match resume(&self.hold.folder(), only) {
            Ok(left) => {
                held_by(&left).inspect(|holds| say(&format!("The node is still {holds}.")));
                ExitCode::SUCCESS
            }
            Err(error) => self.hold.fail(&error),
        }
    }
}

/// Releases one hold or all, and returns those that are left.
pub(super) fn resume(folder: &Folder, only: Option<&str>) -> io::Result<Vec<String>> {
    let is_released = |hold: &String| only.is_none_or(|only| only == hold);
    let (released, left): (Vec<_>, _) = folder.holds()?.into_iter().partition(is_released);
    for hold in released {
        if let Err(error) = fs::remove_file(folder.file_of(&hold))
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    Ok(left)
}
