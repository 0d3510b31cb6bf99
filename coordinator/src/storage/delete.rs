//! Deleting runs. A run vanishes in one step, and its rows go afterwards, a slice at a time, so
//! that neither a run under way nor a nearly full disk is strained.

use rusqlite::{OptionalExtension, params};

use super::{StoreError, Writer, schema, write::begin};

const ROWS_A_SLICE: u64 = 20_000;

impl Writer {
    /// Deletes all of the runs or none. [`sweep`](Self::sweep) frees their space.
    pub fn delete(&mut self, runs: &[u32]) -> Result<(), StoreError> {
        for &id in runs {
            if id == 0 {
                return Err(StoreError::NoSuchRun(id));
            }
            if !self.store().run(id)?.state().has_ended() {
                return Err(StoreError::NotEnded(id));
            }
        }
        let transaction = begin(self.store())?;
        for id in runs {
            for statement in [
                "DELETE FROM runs WHERE id = ?1",
                "DELETE FROM layouts WHERE run = ?1",
                "DELETE FROM verdicts WHERE run = ?1",
                "INSERT OR IGNORE INTO deleted VALUES (?1)",
            ] {
                transaction.execute(statement, [id])?;
            }
        }
        Ok(transaction.commit()?)
    }

    /// Removes some rows of deleted runs. False once none are left.
    pub fn sweep(&mut self) -> Result<bool, StoreError> {
        let transaction = begin(self.store())?;
        let next = transaction.query_row("SELECT run FROM deleted", [], |row| row.get(0));
        let Some(run): Option<u32> = next.optional()? else {
            return Ok(false);
        };
        let [first, last] = [0, schema::LAST_NUMBER].map(|number| schema::key(run, number));
        let mut removed = 0;
        // A profile is a hundred times the size of the others' rows.
        for (table, rows) in [
            ("batches", ROWS_A_SLICE),
            ("profiles", ROWS_A_SLICE / 100),
            ("notes", ROWS_A_SLICE),
        ] {
            let slice = format!("SELECT key FROM {table} WHERE key BETWEEN ?1 AND ?2 LIMIT {rows}");
            let delete = format!("DELETE FROM {table} WHERE key IN ({slice})");
            removed = transaction.execute(&delete, params![first, last])?;
            if removed > 0 {
                break;
            }
        }
        if removed == 0 {
            transaction.execute("DELETE FROM deleted WHERE run = ?1", [run])?;
        }
        transaction.commit()?;
        Ok(true)
    }
}
