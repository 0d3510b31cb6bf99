//! Makes `submit` safe to repeat. A request's id is kept in a file until the coordinator has
//! answered, so the same command sends the same id, and gets the run that it may already have made.

use std::{
    fs::{self, File},
    io::{Read, Seek, Write},
    path::PathBuf,
    time::Duration,
};

use fleetmark_program::say;
use fleetmark_proto::default_state_dir;
use sha2::{Digest, Sha256};

/// After this long, the same command is taken to ask for a new run.
const REMEMBERED: Duration = Duration::from_hours(1);

pub struct Pending {
    pub id: String,
    /// It is locked, so that a command which runs at the same time gets a run of its own.
    file: Option<(File, PathBuf)>,
}

impl Pending {
    /// `asked` is the same for the same command to the same coordinator.
    pub fn open(asked: &[u8]) -> anyhow::Result<Self> {
        let mut random = [0; 16];
        getrandom::fill(&mut random)?;
        let mut id = hex::encode(random);
        // A user with no home can still submit.
        let file = remember(&hex::encode(Sha256::digest(asked)), &mut id).ok();
        Ok(Self { id, file })
    }

    /// For a request that got no answer.
    pub fn advice(&self) -> &'static str {
        match self.file {
            Some(_) => {
                "The run may have started. If you repeat this command within an hour, it follows that run and starts no other."
            }
            None => "The run may have started. See `coordinator runs` before you try again.",
        }
    }

    pub fn close(&self) {
        let _ = self.file.as_ref().map(|(_, path)| fs::remove_file(path));
    }
}

/// Stores `id`, or replaces it with the one that is stored.
fn remember(name: &str, id: &mut String) -> anyhow::Result<(File, PathBuf)> {
    let folder = default_state_dir()?.join("pending");
    fs::create_dir_all(&folder)?;
    let path = folder.join(name);
    let mut file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(&path)?;
    file.try_lock()?;
    // Its last holder may have removed it between our opening and our locking.
    anyhow::ensure!(std::os::unix::fs::MetadataExt::nlink(&file.metadata()?) > 0);
    let mut stored = String::new();
    file.read_to_string(&mut stored)?;
    if stored.len() == id.len()
        && file.metadata()?.modified()?.elapsed().unwrap_or_default() < REMEMBERED
    {
        say(
            "The same command got no answer earlier. If it started a run, this one follows that run.",
        );
        *id = stored;
    } else {
        file.rewind()?;
        file.write_all(id.as_bytes())?;
    }
    Ok((file, path))
}
