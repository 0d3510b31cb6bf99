//! The database's tables and the encoding of its rows. Both are a stored format: change them
//! only by adding a migration, also for a new field.

use fleetmark_proto::v1::{HardwareEvent, Stats, Status};
use fleetmark_results::{Group, LeftOut, Place};
use rusqlite_migration::{M, Migrations};

const STEPS: &[M] = &[M::up(
    "CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        run BLOB NOT NULL,          -- fleetmark.v1.Run
        ended INTEGER NOT NULL,
        resumable INTEGER NOT NULL, -- its agents outlive the coordinator
        cancelled_for TEXT          -- set once it has been told to stop
    ) STRICT;
    CREATE TABLE layouts (
        run INTEGER PRIMARY KEY,
        layout BLOB NOT NULL        -- fleetmark.v1.Layout
    ) STRICT;
    CREATE TABLE verdicts (
        run INTEGER PRIMARY KEY,
        verdict BLOB NOT NULL       -- fleetmark.v1.Verdict
    ) STRICT;
    CREATE TABLE batches (
        key INTEGER PRIMARY KEY,    -- run << 36 | order of arrival
        stage INTEGER NOT NULL,
        a INTEGER NOT NULL,         -- node << 8 | (GPU + 1, or 0)
        b INTEGER NOT NULL,         -- the same as a for a local job
        cells BLOB NOT NULL
    ) STRICT;
    CREATE TABLE notes (
        key INTEGER PRIMARY KEY,    -- run << 36 | number
        note BLOB NOT NULL          -- what many cells have in common
    ) STRICT;
    CREATE TABLE profiles (
        key INTEGER PRIMARY KEY,    -- run << 36 | order of arrival
        profile BLOB NOT NULL       -- fleetmark.v1.JobProfile
    ) STRICT;
    CREATE TABLE deleted (
        run INTEGER PRIMARY KEY     -- it has rows that are yet to be removed
    ) STRICT;
    CREATE TABLE starts (epoch INTEGER NOT NULL) STRICT;
    INSERT INTO starts VALUES (0);",
), M::up(
    "-- Format 2 adds fields to the encoded rows: groups, hardware events, more of a measurement's
    -- path, and more of a NIC. In the columns a and b, bit 31 marks an RDMA port in place of a GPU.
    -- Rows of format 1 read as they are, with those unset.",
), M::up(
    "-- Rows from before format 3 have no checksum, and their runs no counts.
    ALTER TABLE runs ADD COLUMN checksum INTEGER;
    ALTER TABLE runs ADD COLUMN batches INTEGER;
    ALTER TABLE runs ADD COLUMN profiles INTEGER;
    ALTER TABLE runs ADD COLUMN request TEXT;
    ALTER TABLE layouts ADD COLUMN checksum INTEGER;
    ALTER TABLE verdicts ADD COLUMN checksum INTEGER;
    ALTER TABLE batches ADD COLUMN checksum INTEGER;
    ALTER TABLE notes ADD COLUMN checksum INTEGER;
    ALTER TABLE notes ADD COLUMN copy BLOB; -- the note again, since many cells depend on it
    ALTER TABLE profiles ADD COLUMN checksum INTEGER;
    CREATE TABLE history (
        kind TEXT NOT NULL,         -- Record::KIND, which says what the other columns hold
        simulated INTEGER NOT NULL,
        name TEXT NOT NULL,
        number INTEGER NOT NULL,
        record BLOB NOT NULL,
        checksum INTEGER NOT NULL,
        UNIQUE (kind, simulated, name, number)
    ) STRICT;
    CREATE TABLE backlog (
        run INTEGER PRIMARY KEY     -- it is yet to be added to the history
    ) STRICT;
    INSERT INTO backlog SELECT id FROM runs;",
), M::up(
    "-- Format 4 adds fields to the encoded rows: parts' identifiers and peaks, limits' reach and
    -- results, and what a retest has taken over and found. Earlier rows read as they are.",
)];

pub const MIGRATIONS: Migrations = Migrations::from_slice(STEPS);
pub const VERSION: u32 = STEPS.len() as u32;
/// The first that has a history.
pub const WITH_HISTORY: u32 = 3;

/// A run's rows are one range of keys, so they need no index, which would slow every insert.
const KEY_BITS: u32 = 36;
pub const LAST_NUMBER: u64 = (1 << KEY_BITS) - 1;

pub fn key(run: u32, number: u64) -> i64 {
    (u64::from(run) << KEY_BITS | number.min(LAST_NUMBER)) as i64
}

pub fn number(key: i64) -> u64 {
    key as u64 & LAST_NUMBER
}

/// Of a row's numbers and its bytes. It is signed, which SQLite stores in four bytes.
pub fn checksum(numbers: &[i64], bytes: &[u8]) -> i32 {
    let mut hasher = crc32fast::Hasher::new();
    (numbers.iter()).for_each(|number| hasher.update(&number.to_le_bytes()));
    hasher.update(bytes);
    hasher.finalize().cast_signed()
}

/// The `cells` column.
#[derive(prost::Message)]
pub struct StoredCells {
    #[prost(message, repeated, tag = "1")]
    pub cells: Vec<StoredCell>,
    #[prost(bool, tag = "2")]
    pub shared: bool,
    #[prost(bool, tag = "3")]
    pub excused: bool,
    #[prost(uint32, tag = "4")]
    pub retest: u32,
    /// A note that is a `StoredGroup`. Its first and last planned members are `a` and `b`.
    #[prost(uint64, tag = "5")]
    pub group: u64,
    #[prost(message, repeated, tag = "6")]
    pub events: Vec<HardwareEvent>,
}

/// Members are numbered as in the columns `a` and `b`.
#[derive(prost::Message)]
pub struct StoredGroup {
    #[prost(uint32, repeated, tag = "1")]
    members: Vec<u32>,
    #[prost(message, repeated, tag = "2")]
    left_out: Vec<StoredLeftOut>,
}

#[derive(prost::Message)]
struct StoredLeftOut {
    #[prost(uint32, repeated, tag = "1")]
    members: Vec<u32>,
    #[prost(enumeration = "Status", tag = "2")]
    status: i32,
    #[prost(string, tag = "3")]
    reason: String,
}

impl StoredGroup {
    pub fn new(group: &Group) -> Self {
        let codes = |places: &[Place]| places.iter().map(|place| place.code()).collect();
        let left_out = |some: &LeftOut| StoredLeftOut {
            members: codes(&some.members),
            status: some.status.into(),
            reason: some.reason.clone(),
        };
        Self {
            members: codes(&group.members),
            left_out: group.left_out.iter().map(left_out).collect(),
        }
    }

    /// None if it has no member.
    pub fn restore(self) -> Option<Group> {
        let places = |codes: Vec<u32>| codes.into_iter().map(Place::from_code).collect();
        let left_out = |some: StoredLeftOut| LeftOut {
            status: some.status(),
            members: places(some.members),
            reason: some.reason,
        };
        (!self.members.is_empty()).then(|| Group {
            members: places(self.members),
            left_out: self.left_out.into_iter().map(left_out).collect(),
        })
    }
}

/// A cell's numbers. Its words are in notes, since they repeat; note 0 is "none".
#[derive(prost::Message)]
pub struct StoredCell {
    #[prost(uint32, tag = "1")]
    pub spec: u32,
    /// From `b` to `a`.
    #[prost(bool, tag = "2")]
    pub reversed: bool,
    /// A `Measurement` without the fields below.
    #[prost(uint64, tag = "3")]
    pub note: u64,
    /// An `End`.
    #[prost(uint64, tag = "4")]
    pub from: u64,
    #[prost(uint64, tag = "5")]
    pub to: u64,
    #[prost(float, optional, tag = "6")]
    pub value: Option<f32>,
    #[prost(message, optional, tag = "7")]
    pub stats: Option<Stats>,
    /// The values of the note's metrics, in the order of their names.
    #[prost(float, repeated, tag = "8")]
    pub metrics: Vec<f32>,
}
