//! The SQL interface on a SQLite connection.

use std::io::{self, ErrorKind};
use std::time::SystemTime;

use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Connection, ErrorCode, ffi};

use super::{Progress, failed};
use crate::sql::{Backend, EachRow, Row, Value, damaged, micros};
use crate::{Error, Result};

/// One operation's view of the transaction that is open on a connection.
pub(super) struct Transaction<'a> {
    connection: &'a Connection,
    progress: &'a Progress,
    now_micros: u64,
    pub(super) wants_erasing: bool,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(connection: &'a Connection, progress: &'a Progress) -> Self {
        let now_micros = micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self { connection, progress, now_micros, wants_erasing: false }
    }

    fn prepare(&self, sql: &str, params: &[Value]) -> Result<CachedStatement<'a>> {
        let mut statement = self.connection.prepare_cached(sql).map_err(explain)?;
        // SQLite takes `$2` for a name, and numbers names in the order that it meets them.
        for index in 1..=statement.parameter_count() {
            let number = statement.parameter_name(index).and_then(|it| it.strip_prefix('$'));
            let value = number.and_then(|it| params.get(it.parse::<usize>().ok()?.checked_sub(1)?));
            let value =
                match *value.ok_or_else(|| failed(format!("a parameter is missing: {sql}")))? {
                    Value::Null => ValueRef::Null,
                    Value::Bool(value) => ValueRef::Integer(value.into()),
                    Value::Integer(number) => ValueRef::Integer(number),
                    Value::Text(text) => ValueRef::Text(text.as_bytes()),
                };
            statement.raw_bind_parameter(index, value).map_err(explain)?;
        }
        Ok(statement)
    }
}

impl Backend for Transaction<'_> {
    fn execute(&mut self, sql: &str, params: &[Value]) -> Result<u64> {
        let mut statement = self.prepare(sql, params)?;
        let changed = statement.raw_execute().map_err(explain)?;
        self.progress.count_steps(&statement);
        Ok(changed as u64)
    }

    fn query(&mut self, sql: &str, params: &[Value], each: &mut EachRow) -> Result<()> {
        let mut statement = self.prepare(sql, params)?;
        let columns = statement.column_count();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next().map_err(explain)? {
            let values = (0..columns).map(|column| value_of(row.get_ref(column).map_err(explain)?));
            if each(&mut Row(&values.collect::<Result<Vec<_>>>()?))?.is_break() {
                break;
            }
        }
        drop(rows);
        self.progress.count_steps(&statement);
        Ok(())
    }

    /// Writes take turns anyway.
    fn lock_user(&mut self, _digest: &str) -> Result<()> {
        Ok(())
    }

    fn lock_run(&mut self, _id: &str) -> Result<()> {
        Ok(())
    }

    fn has_locked(&self, _digest: &str) -> bool {
        true
    }

    fn now_micros(&mut self) -> Result<u64> {
        Ok(self.now_micros)
    }

    fn erase_deleted(&mut self) {
        self.wants_erasing = true;
    }
}

pub(crate) fn value_of(column: ValueRef<'_>) -> Result<Value<'_>> {
    match column {
        ValueRef::Null => Ok(Value::Null),
        ValueRef::Integer(number) => Ok(Value::Integer(number)),
        ValueRef::Text(text) => {
            str::from_utf8(text).map(Value::Text).map_err(|_| damaged("a text is not UTF-8"))
        }
        ValueRef::Real(_) | ValueRef::Blob(_) => Err(damaged("a column has an unknown type")),
    }
}

/// Runs a statement that has neither parameters nor rows.
pub(super) fn run(connection: &Connection, sql: &str) -> Result<()> {
    connection.prepare_cached(sql).and_then(|mut it| it.raw_execute()).map(drop).map_err(explain)
}

/// It reads `errno`, so it has to come straight after the call that failed.
pub(super) fn explain(error: rusqlite::Error) -> Error {
    let cause = io::Error::last_os_error().kind();
    let is_full = error.sqlite_error().is_some_and(|it| match it.code {
        ErrorCode::DiskFull => true,
        // SQLite says "full" only of a failed write: not of a quota, a new file or a sync.
        ErrorCode::SystemIoFailure | ErrorCode::CannotOpen => {
            it.extended_code.get() == ffi::SQLITE_IOERR_SHMSIZE
                || matches!(cause, ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
        }
        _ => false,
    });
    if is_full { Error::Full } else { failed(error) }
}
