//! Keeping benchmarks off a node that is in use.
//!
//! The pause folder has a file for each hold. An agent takes a shared lock on the folder, and only
//! then looks for holds and starts a worker; it keeps the lock until its last worker is gone.
//! `agent pause` makes its hold, and only then waits for the exclusive lock. So every worker is
//! either waited for or never started, however many agents there are, and even if there is none.

mod commands;

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

pub use commands::{Pause, Resume};

/// A reboot empties it, as it must: that ends the jobs, and their epilogs may never run.
pub const USUAL_FOLDER: &str = "/run/fleetmark";
const HOLD_SUFFIX: &str = ".hold";
/// A node can have a job for each of its cores.
const HOLDS_NAMED: usize = 4;

struct Folder(PathBuf);

impl Folder {
    /// Private, since whoever can open it can lock it.
    fn open(&self) -> io::Result<File> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700).create(&self.0)?;
        File::open(&self.0)
    }

    fn file_of(&self, hold: &str) -> PathBuf {
        self.0.join(format!("{hold}{HOLD_SUFFIX}"))
    }

    fn holds(&self) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut holds = Vec::new();
        for entry in entries {
            let name = entry?.file_name().to_string_lossy().into_owned();
            holds.extend(name.strip_suffix(HOLD_SUFFIX).map(str::to_owned));
        }
        holds.sort();
        Ok(holds)
    }
}

fn held_by(holds: &[String]) -> Option<String> {
    let (named, rest) = holds.split_at(holds.len().min(HOLDS_NAMED));
    match (named.len(), rest.len()) {
        (0, _) => None,
        (_, 0) => Some(format!("held by {}", named.join(", "))),
        (_, more) => Some(format!("held by {} and {more} more", named.join(", "))),
    }
}

/// An agent's side of the pause folder.
pub struct PauseLock {
    folder: Folder,
    lock: Option<File>,
}

impl PauseLock {
    pub fn open(path: &Path) -> io::Result<Self> {
        let folder = Folder(path.to_owned());
        folder.open()?;
        Ok(Self { folder, lock: None })
    }

    /// Why the node is paused, if it is. In doubt, it is.
    pub fn look(&self) -> Option<String> {
        match self.folder.holds() {
            Ok(holds) => held_by(&holds),
            Err(error) => Some(self.trouble(&error)),
        }
    }

    /// Like [`look`](Self::look), but any later pause waits until the agent [leaves](Self::leave).
    pub fn enter(&mut self) -> Option<String> {
        if self.lock.is_none() {
            let opened = self.folder.open().map_err(TryLockError::Error);
            match opened.and_then(|folder| folder.try_lock_shared().map(|()| folder)) {
                Ok(lock) => self.lock = Some(lock),
                Err(error) => return self.look().or(Some(self.trouble(&error.into()))),
            }
        }
        self.look()
    }

    /// No worker is left.
    pub fn leave(&mut self) {
        self.lock = None;
    }

    fn trouble(&self, error: &io::Error) -> String {
        format!("cannot use {}: {error}", self.folder.0.display())
    }
}

#[cfg(test)]
mod tests;
