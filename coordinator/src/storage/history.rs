//! The records that outlast runs. Each has a kind, a name and a number, and is found by them.

use std::ops::RangeInclusive;

use prost::Message;
use rusqlite::{Row, params};

use super::{Store, StoreError, Writer, rows::checked, schema, write::begin};

/// Its encoding is a stored format.
pub trait Record: Message + Default {
    const KIND: &'static str;
}

/// The records of real runs, or those of simulated ones.
pub struct History<'a> {
    store: &'a Store,
    pub is_simulated: bool,
    damaged: std::cell::Cell<u64>,
}

impl Store {
    pub fn history(&self, is_simulated: bool) -> History<'_> {
        History {
            store: self,
            is_simulated,
            damaged: 0.into(),
        }
    }

    /// Whether some run that has ended is not in the history yet.
    pub fn is_history_behind(&self) -> Result<bool, StoreError> {
        Ok(self.version < schema::WITH_HISTORY || self.first_in_backlog()?.is_some())
    }

    pub fn first_in_backlog(&self) -> Result<Option<u32>, StoreError> {
        let select = "SELECT min(id) FROM backlog JOIN runs ON id = backlog.run WHERE ended";
        Ok(self.connection.query_row(select, [], |row| row.get(0))?)
    }

    pub fn set_in_backlog(&self, run: u32, is_in: bool) -> Result<(), StoreError> {
        let change = match is_in {
            true => "INSERT OR IGNORE INTO backlog VALUES (?1)",
            false => "DELETE FROM backlog WHERE run = ?1",
        };
        Ok(self.connection.execute(change, [run]).map(drop)?)
    }
}

impl Writer {
    /// Makes all of the changes that `work` makes to the history, or none.
    pub fn change_history<T>(
        &mut self,
        work: impl FnOnce(&Store) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let transaction = begin(self.store())?;
        let done = work(self.store())?;
        transaction.commit()?;
        Ok(done)
    }

    /// The same for a small change, for which a full disk is no excuse.
    pub fn change_history_anyway(
        &mut self,
        work: impl Fn(&Store) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let done = self
            .reserve
            .clone()
            .if_needed(|_| self.change_history(&work));
        self.reserve.fill();
        done
    }
}

impl History<'_> {
    /// How many records have been left out so far.
    pub fn damaged(&self) -> u64 {
        self.damaged.get()
    }

    pub fn get<R: Record>(&self, name: &str, number: u32) -> Result<Option<R>, StoreError> {
        let found = self.select("name = ?3 AND number = ?4", params![name, number])?;
        Ok(found.into_iter().next().map(|it| it.2))
    }

    /// At most `count` of one name, from the highest number down.
    pub fn latest<R: Record>(&self, name: &str, count: u32) -> Result<Vec<(u32, R)>, StoreError> {
        let found = self.select(
            "name = ?3 ORDER BY number DESC LIMIT ?4",
            params![name, count],
        )?;
        Ok(found.into_iter().map(|it| (it.1, it.2)).collect())
    }

    /// By name, and then by number.
    pub fn all<R: Record>(&self) -> Result<Vec<(String, u32, R)>, StoreError> {
        self.select("1 ORDER BY name, number", &[])
    }

    /// At most `count`, in the same order.
    pub fn first<R: Record>(&self, count: u32) -> Result<Vec<(String, u32, R)>, StoreError> {
        self.select("1 ORDER BY name, number LIMIT ?3", params![count])
    }

    fn select<R: Record>(
        &self,
        rest: &str,
        more: &[&dyn rusqlite::ToSql],
    ) -> Result<Vec<(String, u32, R)>, StoreError> {
        let select = format!("SELECT * FROM history WHERE kind = ?1 AND simulated = ?2 AND {rest}");
        let mut select = self.store.connection.prepare_cached(&select)?;
        let mut rows = select.query(&*[params![R::KIND, self.is_simulated], more].concat())?;
        let read = |row: &Row| {
            let unreadable = |_| StoreError::Damaged("a name is not valid text".into());
            let (name, number): (String, _) = (row.get(2).map_err(unreadable)?, row.get(3)?);
            let record = R::decode(checked(row, 4, &self.key::<R>(&name, number))?)?;
            Ok((name, number, record))
        };
        let mut found = Vec::new();
        while let Some(row) = rows.next()? {
            match read(row) {
                Err(StoreError::Damaged(_)) => self.damaged.update(|count| count + 1),
                record => found.push(record?),
            }
        }
        Ok(found)
    }

    /// What the checksum covers beside the record.
    fn key<R: Record>(&self, name: &str, number: u32) -> [i64; 4] {
        let [kind, name] = [R::KIND, name].map(|it| crc32fast::hash(it.as_bytes()).into());
        [kind, self.is_simulated.into(), name, number.into()]
    }

    pub fn put<R: Record>(&self, name: &str, number: u32, record: &R) -> Result<(), StoreError> {
        let insert = "INSERT INTO history VALUES (?1, ?2, ?3, ?4, ?5, ?6) \
            ON CONFLICT DO UPDATE SET record = ?5, checksum = ?6";
        let bytes = record.encode_to_vec();
        let checksum = schema::checksum(&self.key::<R>(name, number), &bytes);
        let row = params![R::KIND, self.is_simulated, name, number, bytes, checksum];
        Ok(self
            .store
            .connection
            .prepare_cached(insert)?
            .execute(row)
            .map(drop)?)
    }

    /// Removes those of a kind that cannot be read.
    pub fn remove_damaged<R: Record>(&self) -> Result<(), StoreError> {
        let before = self.damaged();
        let sound = self.all::<R>()?;
        if self.damaged() > before {
            let delete = "DELETE FROM history WHERE kind = ?1 AND simulated = ?2";
            self.store
                .connection
                .execute(delete, params![R::KIND, self.is_simulated])?;
            sound
                .iter()
                .try_for_each(|it| self.put(&it.0, it.1, &it.2))?;
        }
        Ok(())
    }

    /// True if there was one.
    pub fn remove<R: Record>(
        &self,
        name: &str,
        numbers: RangeInclusive<u32>,
    ) -> Result<bool, StoreError> {
        let delete = "DELETE FROM history \
            WHERE kind = ?1 AND simulated = ?2 AND name = ?3 AND number BETWEEN ?4 AND ?5";
        let key = params![
            R::KIND,
            self.is_simulated,
            name,
            numbers.start(),
            numbers.end()
        ];
        Ok(self.store.connection.prepare_cached(delete)?.execute(key)? > 0)
    }
}
