//! Writing. A run's coverage changes in the same transaction as its cells.

use std::{
    collections::{HashMap, hash_map},
    path::Path,
};

use fleetmark_program::unix_ms;
use fleetmark_proto::v1::{Layout, Run, RunState, Status};
use fleetmark_results::{Batch, Entry};
use prost::Message;
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior, params};

use super::{
    Store, StoreError,
    schema::{self, StoredCell, StoredCells, StoredGroup},
    space::Reserve,
};
use crate::scheduling::engine::Change;

/// The memory for recognising notes that are stored already. Past it, some are stored twice.
const KNOWN_NOTE_BYTES: usize = 16 << 20;

/// The one writer of a database.
pub struct Writer {
    store: Store,
    open_runs: HashMap<u32, OpenRun>,
    pub(super) reserve: Reserve,
}

/// A run that an earlier coordinator did not finish.
pub struct Unfinished {
    pub run: Run,
    pub resumable: bool,
    pub cancelled_for: Option<String>,
}

impl Writer {
    /// Creates the database, or migrates it.
    pub fn open(state: &Path) -> Result<Self, StoreError> {
        let flags = OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_READ_WRITE;
        let (mut store, reserve) = (Store::open(state, flags, "unix")?, Reserve::of(state));
        reserve.if_needed(|_| {
            // A rollback journal, since WAL does not work on NFS.
            store.connection.execute_batch(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL",
            )?;
            (schema::MIGRATIONS.to_latest(&mut store.connection)).map_err(StoreError::Migration)
        })?;
        store.version = schema::VERSION;
        Ok(Self {
            store,
            open_runs: HashMap::new(),
            reserve,
        })
    }

    /// False if the disk is too full for that.
    pub fn keep_space_back(&self) -> bool {
        self.reserve.fill()
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// A number that no earlier coordinator on this database had.
    pub fn next_epoch(&mut self) -> Result<u32, StoreError> {
        self.reserve.if_needed(|_| {
            let transaction = begin(&self.store)?;
            let update = "UPDATE starts SET epoch = epoch + 1 RETURNING epoch";
            let epoch = transaction.query_row(update, [], |row| row.get(0))?;
            transaction.commit()?;
            Ok(epoch)
        })
    }

    pub fn unfinished(&self) -> Result<Vec<Unfinished>, StoreError> {
        let select = "SELECT id, resumable, cancelled_for FROM runs WHERE NOT ended ORDER BY id";
        let mut select = self.store.connection.prepare(select)?;
        let (mut rows, mut all) = (select.query([])?, Vec::new());
        while let Some(row) = rows.next()? {
            let run = match self.store.run(row.get(0)?) {
                Err(StoreError::Damaged(_) | StoreError::NoSuchRun(_)) => continue,
                run => run?,
            };
            let (resumable, cancelled_for) = (row.get(1)?, row.get(2)?);
            if !run.state().has_ended() {
                all.push(Unfinished {
                    run,
                    resumable,
                    cancelled_for,
                });
            }
        }
        Ok(all)
    }

    /// Ends runs as failed. That counts at once, and is stored as soon as it can be.
    pub fn fail(&mut self, runs: impl IntoIterator<Item = u32>, reason: &str) {
        for run in runs {
            self.open_runs.remove(&run);
            if !self.store.run(run).is_ok_and(|it| it.state().has_ended()) {
                self.store.failed.insert(run, reason.to_owned());
            }
        }
        self.store_failures();
    }

    pub fn store_failures(&mut self) {
        let store = |&id: &u32| {
            self.reserve.if_needed(|_| {
                let mut open = OpenRun::load(&self.store, id)?;
                open.run.ended_ms = unix_ms();
                Ok(open.save(&self.store.connection)?)
            })
        };
        let is_done = |id: &u32| !matches!(store(id), Err(StoreError::Database(_)));
        let done = Vec::from_iter(self.store.failed.keys().copied().take_while(is_done));
        for id in done {
            self.store.failed.remove(&id);
            self.reserve.fill();
        }
    }

    /// Queues a run, and gives it its id.
    pub fn create(
        &mut self,
        mut run: Run,
        layout: &Layout,
        resumable: bool,
        request: Option<&str>,
    ) -> Result<Run, StoreError> {
        let transaction = begin(&self.store)?;
        let insert = "INSERT INTO runs (run, ended, resumable, request) VALUES (x'', 0, ?1, ?2) RETURNING id";
        run.id = transaction.query_row(insert, params![resumable, request], |row| row.get(0))?;
        run.set_state(RunState::Queued);
        run.submitted_ms = unix_ms();
        save(&transaction, &run, [0, 0])?;
        put(
            &transaction,
            "layouts",
            run.id.into(),
            &layout.encode_to_vec(),
        )?;
        transaction.commit()?;
        Ok(run)
    }

    /// Makes all of the changes or none. A run that has ended takes no more.
    pub fn commit(&mut self, changes: Vec<(u32, Change)>) -> Result<(), StoreError> {
        // If the commit fails, what these remember never happened.
        let mut open_runs = std::mem::take(&mut self.open_runs);
        let transaction = begin(&self.store)?;
        for (id, change) in changes {
            let open = match open_runs.entry(id) {
                hash_map::Entry::Occupied(open) => open.into_mut(),
                hash_map::Entry::Vacant(closed) => closed.insert(OpenRun::load(&self.store, id)?),
            };
            if !open.run.state().has_ended() {
                open.apply(&transaction, change)?;
            }
        }
        for open in open_runs.values() {
            open.save(&transaction)?;
        }
        transaction.commit()?;
        open_runs.retain(|_, open| !open.run.state().has_ended());
        self.open_runs = open_runs;
        Ok(())
    }
}

pub(super) fn begin(store: &Store) -> rusqlite::Result<Transaction<'_>> {
    Transaction::new_unchecked(&store.connection, TransactionBehavior::Immediate)
}

fn save(connection: &Connection, run: &Run, counts: [u64; 2]) -> rusqlite::Result<()> {
    let (bytes, [batches, profiles]) = (run.encode_to_vec(), counts.map(u64::cast_signed));
    let checksum = schema::checksum(&[run.id.into(), batches, profiles], &bytes);
    let update = "UPDATE runs SET run = ?2, ended = ?3, batches = ?4, profiles = ?5, checksum = ?6 WHERE id = ?1";
    let row = params![
        run.id,
        bytes,
        run.state().has_ended(),
        batches,
        profiles,
        checksum
    ];
    connection.prepare_cached(update)?.execute(row).map(drop)
}

/// For a table that has a key and then one message.
fn put(connection: &Connection, table: &str, key: i64, message: &[u8]) -> rusqlite::Result<()> {
    let insert = format!("INSERT OR REPLACE INTO {table} VALUES (?1, ?2, ?3)");
    let row = params![key, message, schema::checksum(&[key], message)];
    connection.prepare_cached(&insert)?.execute(row).map(drop)
}

struct OpenRun {
    run: Run,
    last_batch: u64,
    last_note: u64,
    last_profile: u64,
    known_notes: HashMap<Vec<u8>, u64>,
    known_note_bytes: usize,
}

impl OpenRun {
    fn load(store: &Store, id: u32) -> Result<Self, StoreError> {
        let last = |table| store.last_number(table, id);
        Ok(Self {
            run: store.run(id)?,
            last_batch: last("batches")?,
            last_note: last("notes")?,
            last_profile: last("profiles")?,
            known_notes: HashMap::new(),
            known_note_bytes: 0,
        })
    }

    fn save(&self, connection: &Connection) -> rusqlite::Result<()> {
        save(connection, &self.run, [self.last_batch, self.last_profile])
    }

    fn apply(&mut self, connection: &Connection, change: Change) -> rusqlite::Result<()> {
        match change {
            Change::Cells(batch) => self.insert(connection, batch)?,
            Change::Profile(profile) => {
                self.last_profile += 1;
                let key = schema::key(self.run.id, self.last_profile);
                put(connection, "profiles", key, &profile.encode_to_vec())?;
            }
            Change::Layout(layout) => put(
                connection,
                "layouts",
                self.run.id.into(),
                &layout.encode_to_vec(),
            )?,
            Change::Verdict(verdict) => {
                put(
                    connection,
                    "verdicts",
                    self.run.id.into(),
                    &verdict.encode_to_vec(),
                )?;
                self.run.findings = verdict.findings.len() as u32;
                self.run.unchecked = verdict.unchecked() as u32;
            }
            Change::State(state, reason) => {
                self.run.set_state(state);
                self.run.reason = reason;
                if state == RunState::Running && self.run.started_ms == 0 {
                    self.run.started_ms = unix_ms();
                } else if state.has_ended() {
                    self.run.ended_ms = unix_ms();
                }
            }
            Change::Cancelling(reason) => {
                let update = "UPDATE runs SET cancelled_for = ?2 WHERE id = ?1";
                connection.execute(update, params![self.run.id, reason])?;
                self.run.reason = reason;
            }
        }
        Ok(())
    }

    fn insert(&mut self, connection: &Connection, mut batch: Batch) -> rusqlite::Result<()> {
        let coverage = self.run.coverage.get_or_insert_default();
        let is_partial = batch.is_partial();
        for cell in batch.cells.iter().filter(|_| batch.retest == 0) {
            coverage.partial += u64::from(is_partial && cell.measurement.status() == Status::Ok);
            *coverage.of(cell.measurement.status()) += 1;
            coverage.excused += u64::from(batch.excused);
        }
        let stored = StoredCells {
            cells: self.pack(connection, &mut batch.cells)?,
            shared: batch.shared,
            excused: batch.excused,
            retest: batch.retest,
            group: self.note(connection, batch.group.as_deref().map(StoredGroup::new))?,
            events: batch.events,
        };
        self.last_batch += 1;
        let (key, stage) = (
            schema::key(self.run.id, self.last_batch),
            batch.stage as i64,
        );
        let [a, b] = [batch.places.0, batch.places.1].map(|it| i64::from(it.code()));
        let bytes = stored.encode_to_vec();
        let checksum = schema::checksum(&[key, stage, a, b], &bytes);
        let mut insert =
            connection.prepare_cached("INSERT INTO batches VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?;
        insert.execute(params![key, stage, a, b, bytes, checksum])?;
        Ok(())
    }

    fn pack(
        &mut self,
        connection: &Connection,
        cells: &mut [Entry],
    ) -> rusqlite::Result<Vec<StoredCell>> {
        let take_numbers = |cell: &mut Entry| StoredCell {
            spec: cell.spec,
            reversed: cell.reversed,
            value: cell.measurement.value.take(),
            stats: cell.measurement.stats.take(),
            metrics: (cell.measurement.metrics.values_mut().map(std::mem::take)).collect(),
            ..StoredCell::default()
        };
        let mut packed = Vec::from_iter(cells.iter_mut().map(take_numbers));
        let mut unnoted = packed.iter_mut();
        // Neighbours mostly differ only in their numbers.
        for alike in cells.chunk_by_mut(|a, b| a.measurement == b.measurement) {
            let rest = &mut alike[0].measurement;
            let from = self.note(connection, rest.from.take())?;
            let to = self.note(connection, rest.to.take())?;
            let note = self.note(connection, Some(std::mem::take(rest)))?;
            for cell in unnoted.by_ref().take(alike.len()) {
                (cell.from, cell.to, cell.note) = (from, to, note);
            }
        }
        Ok(packed)
    }

    fn note(
        &mut self,
        connection: &Connection,
        note: Option<impl Message>,
    ) -> rusqlite::Result<u64> {
        let Some(note) = note.map(|note| note.encode_to_vec()) else {
            return Ok(0);
        };
        if let Some(&number) = self.known_notes.get(&note) {
            return Ok(number);
        }
        self.last_note += 1;
        let key = schema::key(self.run.id, self.last_note);
        let mut insert = connection.prepare_cached("INSERT INTO notes VALUES (?1, ?2, ?3, ?2)")?;
        insert.execute(params![key, note, schema::checksum(&[key], &note)])?;
        if self.known_note_bytes > KNOWN_NOTE_BYTES {
            self.known_notes.clear();
            self.known_note_bytes = 0;
        }
        self.known_note_bytes += note.len() + size_of::<(Vec<u8>, u64)>();
        self.known_notes.insert(note, self.last_note);
        Ok(self.last_note)
    }
}
