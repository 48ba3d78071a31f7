//! The SQL interface that every operation is written on.
//!
//! An operation is a closure over a [`Tx`], given to `Store::read` or `Store::write`. Its rules:
//!
//! - The SQL is what both SQLite and Postgres take. Parameters are `$1`, `$2` and so on, and columns
//!   are `TEXT`, `BIGINT` or `BOOLEAN`.
//! - A read sees one snapshot. Writes may run side by side and see each other's commits, so one that
//!   reads and then writes begins with [`Tx::lock_user`] or [`Tx::lock_run`].
//! - The time comes from [`Tx::now_micros`], since nodes' clocks differ.
//! - It may be run again after a rollback, so it changes nothing but the database.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::Duration;

use jangate_protocol::gateway::Owner;

use crate::webhooks::EventQueue;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Value<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Text(&'a str),
}

/// A statement's parameters, from `$1` on.
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::sql::ToValue::to_value(&$value)),*] };
}
pub(crate) use params;

/// An open transaction of one kind of database.
pub(crate) trait Backend {
    /// Returns how many rows it changed.
    fn execute(&mut self, sql: &str, params: &[Value]) -> Result<u64>;
    fn query(&mut self, sql: &str, params: &[Value], each: &mut EachRow) -> Result<()>;
    fn lock_user(&mut self, digest: &str) -> Result<()>;
    fn lock_run(&mut self, id: &str) -> Result<()>;
    fn has_locked(&self, digest: &str) -> bool;
    fn now_micros(&mut self) -> Result<u64>;
    fn erase_deleted(&mut self);
}

pub(crate) type EachRow<'a> = dyn FnMut(&mut Row) -> Result<ControlFlow<()>> + 'a;

pub(crate) struct Tx<'a> {
    backend: &'a mut dyn Backend,
    /// Lets tests move the clock on.
    clock_offset_micros: u64,
    pub(crate) events: &'a EventQueue,
}

impl<'a> Tx<'a> {
    pub(crate) fn new(
        backend: &'a mut dyn Backend,
        clock_offset_micros: u64,
        events: &'a EventQueue,
    ) -> Self {
        Self { backend, clock_offset_micros, events }
    }

    /// Returns how many rows it changed. A statement with `RETURNING` is a query.
    pub(crate) fn execute(&mut self, sql: &str, params: &[Value]) -> Result<u64> {
        self.backend.execute(sql, params)
    }

    /// `T` is a column's type, or a tuple of them.
    pub(crate) fn query<T: FromRow>(&mut self, sql: &str, params: &[Value]) -> Result<Vec<T>> {
        self.query_until(sql, params, |_| false)
    }

    /// The first row, if there is one.
    pub(crate) fn query_one<T: FromRow>(
        &mut self,
        sql: &str,
        params: &[Value],
    ) -> Result<Option<T>> {
        Ok(self.query_until(sql, params, |_| true)?.pop())
    }

    /// The rows up to and including the first for which `is_last` holds. Postgres sends the rest all
    /// the same, so `sql` has to bound them too.
    pub(crate) fn query_until<T: FromRow>(
        &mut self,
        sql: &str,
        params: &[Value],
        mut is_last: impl FnMut(&T) -> bool,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.backend.query(sql, params, &mut |row| {
            let row = row.take()?;
            let is_last = is_last(&row);
            rows.push(row);
            Ok(if is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(rows)
    }

    /// Keeps other writes to this user's rows waiting until the transaction ends. `digest` is
    /// [`Owner::digest`]. Several users are locked in the order of their digests.
    pub(crate) fn lock_user(&mut self, digest: &str) -> Result<()> {
        self.backend.lock_user(digest)
    }

    /// [`Self::lock_user`] for the user whose run this is, if it exists.
    pub(crate) fn lock_run(&mut self, id: &str) -> Result<()> {
        self.backend.lock_run(id)
    }

    /// Locks the users of a batch before any is changed, since two users' changes can share a row.
    pub(crate) fn lock_users<'b>(
        &mut self,
        digests: impl Iterator<Item = &'b String>,
    ) -> Result<()> {
        digests.collect::<BTreeSet<_>>().into_iter().try_for_each(|digest| self.lock_user(digest))
    }

    pub(crate) fn has_locked(&self, digest: &str) -> bool {
        self.backend.has_locked(digest)
    }

    /// Microseconds since the Unix epoch. It stays the same throughout an operation.
    pub(crate) fn now_micros(&mut self) -> Result<u64> {
        Ok(self.backend.now_micros()?.saturating_add(self.clock_offset_micros))
    }

    /// Asks that what this transaction deletes is also wiped from the database's log. That is slow.
    pub(crate) fn erase_deleted(&mut self) {
        self.backend.erase_deleted();
    }
}

pub(crate) fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

pub(crate) trait ToValue {
    fn to_value(&self) -> Value<'_>;
}

impl ToValue for str {
    fn to_value(&self) -> Value<'_> {
        Value::Text(self)
    }
}

impl ToValue for String {
    fn to_value(&self) -> Value<'_> {
        Value::Text(self)
    }
}

impl ToValue for bool {
    fn to_value(&self) -> Value<'_> {
        Value::Bool(*self)
    }
}

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> Value<'_> {
        (**self).to_value()
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

/// Adds a parameter, and returns its name.
pub(crate) fn bind<'a>(values: &mut Vec<Value<'a>>, value: &'a (impl ToValue + ?Sized)) -> String {
    values.push(value.to_value());
    format!("${}", values.len())
}

/// A row's columns, which are taken from left to right.
pub(crate) struct Row<'a>(pub(crate) &'a [Value<'a>]);

impl<'a> Row<'a> {
    pub(crate) fn take<T: FromRow>(&mut self) -> Result<T> {
        T::from_row(self)
    }

    fn next_value(&mut self) -> Result<Value<'a>> {
        self.0.split_off_first().copied().ok_or_else(|| damaged("a row lacks a column"))
    }
}

/// For stored data that is not as it was written. `what` must not quote it.
pub(crate) fn damaged(what: &str) -> Error {
    Error::Failed(format!("the stored data is damaged: {what}"))
}

/// What one or more neighbouring columns can be read as.
pub(crate) trait FromRow: Sized {
    fn from_row(row: &mut Row) -> Result<Self>;
}

impl FromRow for String {
    fn from_row(row: &mut Row) -> Result<Self> {
        match row.next_value()? {
            Value::Text(text) => Ok(text.into()),
            _ => Err(damaged("a column is not text")),
        }
    }
}

impl FromRow for bool {
    fn from_row(row: &mut Row) -> Result<Self> {
        match row.next_value()? {
            Value::Bool(value) => Ok(value),
            Value::Integer(number) => Ok(number != 0),
            _ => Err(damaged("a column is not a boolean")),
        }
    }
}

/// For a type of one column.
impl<T: FromRow> FromRow for Option<T> {
    fn from_row(row: &mut Row) -> Result<Self> {
        match row.0.first() {
            Some(Value::Null) => row.next_value().map(|_| None),
            _ => row.take().map(Some),
        }
    }
}

/// From `issuer, tenant, subject`.
impl FromRow for Owner {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { issuer: row.take()?, tenant: row.take()?, subject: row.take()? })
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        /// SQL's integers are signed, so a larger one is stored as the largest that fits.
        impl ToValue for $integer {
            fn to_value(&self) -> Value<'_> {
                Value::Integer((*self as i128).try_into().unwrap_or(i64::MAX))
            }
        }

        impl FromRow for $integer {
            fn from_row(row: &mut Row) -> Result<Self> {
                match row.next_value()? {
                    Value::Integer(number) => i128::from(number).try_into().ok(),
                    _ => None,
                }
                .ok_or_else(|| damaged("a column is not a number in its range"))
            }
        }
    )*};
}
integers!(i64, u32, u64, usize);

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: FromRow, $($rest: FromRow),*> FromRow for ($first, $($rest),*) {
            fn from_row(row: &mut Row) -> Result<Self> {
                Ok((row.take::<$first>()?, $(row.take::<$rest>()?),*))
            }
        }
        tuples!($($rest)*);
    };
}
tuples!(A B C D E F G H);
