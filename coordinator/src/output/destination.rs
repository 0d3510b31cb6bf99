//! Where a page or an export goes. A file is replaced in one step, so nobody reads half of one.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use fleetmark_output::buffered;
use fleetmark_program::Output;
use tempfile::NamedTempFile;

pub enum Destination {
    Stdout,
    File(PathBuf),
    /// A pipe or a device, which must be written and not replaced.
    Stream(File, PathBuf),
}

impl Destination {
    /// Fails now if `write` would. It leaves nothing behind for an interruption to strand.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Stdout);
        }
        Self::open_file(path).with_context(|| failure(path))
    }

    fn open_file(path: &Path) -> io::Result<Self> {
        let target = match File::options().write(true).open(path) {
            Ok(file) if !file.metadata()?.is_file() => return Ok(Self::Stream(file, path.into())),
            Ok(_) => fs::canonicalize(path)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                File::create(path)?;
                let target = fs::canonicalize(path)?;
                fs::remove_file(&target)?;
                target
            }
            Err(error) => return Err(error),
        };
        draft_beside(&target)?;
        Ok(Self::File(target))
    }

    /// If `write` fails, a file stays as it was.
    pub fn write(self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        match self {
            Self::Stdout => Output::default().print(|out, _| buffered(out, write)),
            Self::Stream(mut file, path) => {
                buffered(&mut file, write).with_context(|| failure(&path))
            }
            Self::File(path) => replace(&path, write).with_context(|| failure(&path)),
        }
    }
}

fn failure(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// As readable as the file that it will replace, or as any new file.
fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let permissions = fs::metadata(path).map(|file| file.permissions());
    tempfile::Builder::new()
        .permissions(permissions.unwrap_or(Permissions::from_mode(0o666)))
        .tempfile_in(path.parent().unwrap_or(path))
}

fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut draft = draft_beside(path)?;
    buffered(&mut draft, write)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}
