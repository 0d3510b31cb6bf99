//! Runs and their results, in SQLite.

mod delete;
mod history;
mod read;
mod rows;
mod schema;
mod space;
#[cfg(test)]
mod tests;
mod write;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Duration,
};

use fleetmark_proto::v1::RdmaPort;
use rusqlite::{Connection, ErrorCode, OpenFlags};

pub use self::{
    history::{History, Record},
    rows::Page,
    write::Writer,
};

pub const DAMAGED: &str = "the results database is damaged: ";
/// The reason of a run that is listed though it cannot be read.
pub const DAMAGED_RECORD: &str = "its record is damaged";
const FILE_NAME: &str = "results.sqlite";
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("there are no stored runs in {0}")]
    NoDatabase(PathBuf),
    #[error("there are no runs yet")]
    NoRuns,
    #[error("there is no run {0}: `coordinator runs` lists them")]
    NoSuchRun(u32),
    #[error("run {0} has not ended: watch it, or cancel it first")]
    NotEnded(u32),
    #[error(
        "{path} has format {found}, and this program reads up to {}: upgrade the program",
        schema::VERSION
    )]
    TooNew { path: PathBuf, found: u32 },
    #[error("cannot use the results database: {0}")]
    Database(rusqlite::Error),
    #[error("cannot set up the results database: {0}")]
    Migration(rusqlite_migration::Error),
    #[error("{DAMAGED}{0}")]
    Damaged(String),
    /// A part or a node that the history cannot give what was asked.
    #[error("{0}")]
    NoSuchPart(String),
}

impl StoreError {
    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Database(error) if error.sqlite_error_code() == Some(ErrorCode::DiskFull))
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{IntegralValueOutOfRange, InvalidColumnType};
        let code = error.sqlite_error_code();
        match matches!(error, IntegralValueOutOfRange(..) | InvalidColumnType(..))
            || matches!(
                code,
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
            ) {
            true => Self::Damaged(error.to_string()),
            false => Self::Database(error),
        }
    }
}

impl From<prost::DecodeError> for StoreError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// By node: its name, and its RDMA ports.
type Names = Vec<(String, Vec<RdmaPort>)>;

/// A state folder's database.
pub struct Store {
    connection: Connection,
    /// The run that was read last, and the names in it.
    names: std::cell::RefCell<(u32, Names)>,
    version: u32,
    /// Runs that have failed while not even that could be stored, each with the reason.
    failed: BTreeMap<u32, String>,
    /// If it takes no locks: the state folder, and its count of commits when it was opened.
    unlocked: Option<(PathBuf, Option<u32>)>,
}

/// It also seems so after a crash in a commit.
fn is_committing(state: &Path) -> bool {
    fs::metadata(state.join(format!("{FILE_NAME}-journal"))).is_ok_and(|it| it.len() > 0)
}

/// None during a commit.
fn commits(state: &Path) -> Option<u32> {
    const CHANGE_COUNTER: u64 = 24;
    if is_committing(state) {
        return None;
    }
    let (file, mut count) = (File::open(state.join(FILE_NAME)).ok()?, [0; 4]);
    file.read_exact_at(&mut count, CHANGE_COUNTER).ok()?;
    Some(u32::from_be_bytes(count))
}

impl Store {
    pub fn exists(state: &Path) -> bool {
        state.join(FILE_NAME).is_file()
    }

    /// Opens the database beside a coordinator that may be running, which waits for each reading.
    pub fn open_for_reading(state: &Path) -> Result<Self, StoreError> {
        // Not read-only: after a crash, SQLite must first roll the journal back.
        Self::open_existing(state, OpenFlags::SQLITE_OPEN_READ_WRITE, "unix")
    }

    /// It takes no locks, so a reader that is suspended holds no coordinator up. A reading counts
    /// only if the database [is unchanged](Self::has_changed). None during a commit.
    pub fn open_unlocked(state: &Path) -> Result<Option<Self>, StoreError> {
        let count = commits(state);
        match Self::open_existing(state, OpenFlags::SQLITE_OPEN_READ_ONLY, "unix-none") {
            Err(error) if !Self::exists(state) => Err(error),
            _ if is_committing(state) || commits(state) != count => Ok(None),
            store => Ok(Some(Self {
                unlocked: Some((state.to_owned(), count)),
                ..store?
            })),
        }
    }

    pub fn has_changed(&self) -> bool {
        (self.unlocked.as_ref()).is_some_and(|(state, count)| commits(state) != *count)
    }

    fn open_existing(state: &Path, flags: OpenFlags, vfs: &str) -> Result<Self, StoreError> {
        let store = Self::exists(state).then(|| Self::open(state, flags, vfs));
        let store = store.transpose()?.filter(|it| it.version > 0);
        store.ok_or_else(|| StoreError::NoDatabase(state.to_owned()))
    }

    fn open(state: &Path, flags: OpenFlags, vfs: &str) -> Result<Self, StoreError> {
        let (path, flags) = (
            state.join(FILE_NAME),
            flags | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        );
        let connection = Connection::open_with_flags_and_vfs(&path, flags, vfs)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        let found = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if found > schema::VERSION {
            return Err(StoreError::TooNew { path, found });
        }
        Ok(Self {
            connection,
            names: Default::default(),
            version: found,
            failed: BTreeMap::new(),
            unlocked: None,
        })
    }
}
