//! Reading rows so that damage is noticed, and costs only the rows that have it.

use prost::Message;
use rusqlite::Row;

use super::{Store, StoreError, schema};

/// Some of a run's rows.
pub struct Page<T> {
    pub items: Vec<T>,
    /// The number of the last, from which the next page goes on.
    pub cursor: u64,
    /// Those that are left out.
    pub damaged: u64,
}

/// The bytes of a column, if they and `numbers` agree with the row's checksum.
pub(super) fn checked<'a>(
    row: &'a Row,
    column: usize,
    numbers: &[i64],
) -> Result<&'a [u8], StoreError> {
    let damaged = || StoreError::Damaged("a row does not match its checksum".into());
    let bytes = row.get_ref(column)?.as_blob().map_err(|_| damaged())?;
    match optional::<i32>(row, "checksum")? {
        Some(stored) if stored != schema::checksum(numbers, bytes) => Err(damaged()),
        _ => Ok(bytes),
    }
}

/// Of a table that has a key and then one message.
pub(super) fn message<T: Message + Default>(row: &Row) -> Result<T, StoreError> {
    Ok(T::decode(checked(row, 1, &[row.get(0)?])?)?)
}

/// A column that an earlier format lacks.
pub(super) fn optional<T: rusqlite::types::FromSql>(
    row: &Row,
    name: &str,
) -> Result<Option<T>, StoreError> {
    match row.get(name) {
        Err(rusqlite::Error::InvalidColumnName(_)) => Ok(None),
        value => Ok(value?),
    }
}

impl Store {
    pub(super) fn row<T>(
        &self,
        select: &str,
        key: i64,
        read: impl FnOnce(&Row) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        let mut select = self.connection.prepare_cached(select)?;
        select.query([key])?.next()?.map(read).transpose()
    }

    /// The highest number of a run's rows in a table.
    pub(super) fn last_number(&self, table: &str, run: u32) -> Result<u64, StoreError> {
        let select = format!("SELECT max(key) FROM {table} WHERE key BETWEEN ?1 AND ?2");
        let range = [0, schema::LAST_NUMBER].map(|number| schema::key(run, number));
        let key: Option<i64> = self
            .connection
            .query_row(&select, range, |row| row.get(0))?;
        Ok(key.map_or(0, schema::number))
    }

    /// The rows after the number `after`, until `read` says that there are enough. A run's rows are
    /// numbered from 1 to `count` without gaps, so one that is lost is noticed too.
    pub(super) fn page<T>(
        &self,
        (table, run, count): (&str, u32, Option<u64>),
        after: u64,
        mut read: impl FnMut(&Row) -> Result<(T, bool), StoreError>,
    ) -> Result<Page<T>, StoreError> {
        let count = count.map_or_else(|| self.last_number(table, run), Ok)?;
        let select = format!("SELECT * FROM {table} WHERE key > ?1");
        let mut select = self.connection.prepare_cached(&select)?;
        let (mut items, mut cursor, mut damaged) = (Vec::new(), after, 0);
        let mut is_enough = false;
        while cursor < count && !is_enough {
            let mut rows = select.query([schema::key(run, cursor)])?;
            while cursor < count && !is_enough {
                cursor += 1;
                let mut next = || match rows.next()? {
                    Some(row) if row.get::<_, i64>(0)? == schema::key(run, cursor) => read(row),
                    _ => Err(StoreError::Damaged("a row is missing".into())),
                };
                match next() {
                    Ok((item, is_last)) => {
                        items.push(item);
                        is_enough = is_last;
                    }
                    Err(StoreError::Damaged(_)) => {
                        damaged += 1;
                        break;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        // The rows of a run that was deleted meanwhile are not damaged.
        if damaged > 0 {
            self.run(run)?;
        }
        Ok(Page {
            items,
            cursor,
            damaged,
        })
    }
}
