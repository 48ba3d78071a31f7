//! The SQL interface on a connection to Postgres. All of it blocks.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::atomic::Ordering;

use bytes::BytesMut;
use deadpool_postgres::Client;
use futures_util::TryStreamExt;
use futures_util::future::try_join;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use super::Postgres;
use super::failure::Failure;
use crate::sql::{Backend, EachRow, FromRow, Row, Value, damaged, params};
use crate::{Error, Result, failed};

macro_rules! now_micros {
    () => {
        "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)"
    };
}

/// Postgres has no NUL in text. It is stored as this and `0`, and this as itself and `1`.
const ESCAPE: u8 = 1;
/// On each connection. Lists make statements of many shapes, so past this it starts afresh.
const MAX_PREPARED: usize = 256;

pub(super) enum Ending {
    Committed {
        has_changed: bool,
    },
    Undone(Failure),
    /// `COMMIT` was sent, and had no reply.
    Unknown(Failure),
}

pub(super) struct Transaction<'a> {
    postgres: &'a Postgres,
    client: &'a Client,
    /// It goes with the first statement, and so costs no round trip.
    opening: Option<String>,
    /// Gets an error once nothing more should be waited for.
    cut: watch::Receiver<Option<Error>>,
    failure: Option<Failure>,
    locked: Vec<String>,
    now_micros: Option<u64>,
    has_changed: bool,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(
        postgres: &'a Postgres,
        client: &'a Client,
        opening: String,
        cut: watch::Receiver<Option<Error>>,
    ) -> Self {
        let (opening, (failure, locked, now_micros, has_changed)) =
            (Some(opening), Default::default());
        Self { postgres, client, opening, cut, failure, locked, now_micros, has_changed }
    }

    /// Commits unless the operation has failed. Also says whether the connection can be used again.
    pub(super) fn end(mut self, outcome: Result<()>) -> (Ending, bool) {
        let (client, is_open) = (self.client, self.opening.is_none());
        let Some(failure) = self.failure.take().or(outcome.err().map(Failure::Final)) else {
            return match if is_open { self.wait(client.batch_execute("COMMIT")) } else { Ok(()) } {
                Ok(()) => (Ending::Committed { has_changed: self.has_changed }, true),
                Err(failure) => (Ending::Unknown(failure), false),
            };
        };
        let is_reusable = !matches!(failure, Failure::Lost(_) | Failure::Cut(_))
            && (!is_open || self.wait(client.batch_execute("ROLLBACK")).is_ok());
        (Ending::Undone(failure), is_reusable)
    }

    fn wait<T>(
        &mut self,
        answer: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Failure> {
        self.postgres.statements.fetch_add(1, Ordering::Relaxed);
        Handle::current().block_on(async {
            tokio::select! {
                biased;
                why = self.cut.wait_for(Option::is_some) => {
                    let why = why.ok().and_then(|why| why.clone());
                    Err(Failure::Cut(why.unwrap_or_else(|| failed("the store has stopped"))))
                }
                answer = answer => answer.map_err(|error| Failure::of(&error)),
            }
        })
    }

    /// Returns the statement's rows, and how many it changed.
    fn send(&mut self, sql: &str, params: &[Value]) -> Result<(Vec<tokio_postgres::Row>, u64)> {
        let (client, opening) = (self.client, self.opening.take());
        let is_direct = self.postgres.is_direct.load(Ordering::Relaxed);
        let open = async {
            let Some(opening) = opening else { return Ok(()) };
            client.batch_execute(&opening).await
        };
        let run = async {
            let (values, types) =
                (params.iter().map(|it| it as &dyn ToSql), params.iter().map(type_of));
            let stream = if is_direct {
                if client.statement_cache.size() >= MAX_PREPARED {
                    client.statement_cache.clear();
                }
                let statement =
                    client.prepare_typed_cached(sql, &types.collect::<Vec<_>>()).await?;
                client.query_raw(&statement, values).await?
            } else {
                client.query_typed_raw(sql, values.zip(types)).await?
            };
            let (mut stream, mut rows) = (pin!(stream), Vec::new());
            while let Some(row) = stream.try_next().await? {
                rows.push(row);
            }
            Ok((rows, stream.rows_affected().unwrap_or(0)))
        };
        let (_, (rows, count)) = self
            .wait(try_join(open, run))
            .map_err(|failure| failed(self.failure.get_or_insert(failure)))?;
        self.has_changed |= count > 0 && !sql.trim_start().starts_with("SELECT");
        Ok((rows, count))
    }

    fn first_row<T: FromRow>(&mut self, sql: &str, params: &[Value]) -> Result<Option<T>> {
        let (rows, _) = self.send(sql, params)?;
        rows.first().map(|row| read(row, &mut |row| row.take())).transpose()
    }

    /// `names` selects at most one `name`, and may use `key` as `$2`. The time is read once the lock is had.
    fn lock(&mut self, names: &str, key: &str) -> Result<()> {
        let sql = format!(
            concat!(
                "SELECT name, ",
                now_micros!(),
                " FROM (SELECT name, pg_advisory_xact_lock(hashtextextended($1 || ':' || name, 0))
                        FROM ({}) AS names) AS locked"
            ),
            names
        );
        let schema = &self.postgres.schema;
        if let Some((name, now)) = self.first_row(&sql, params![schema, key])? {
            self.locked.push(name);
            self.now_micros.get_or_insert(now);
        }
        Ok(())
    }
}

impl Backend for Transaction<'_> {
    fn execute(&mut self, sql: &str, params: &[Value]) -> Result<u64> {
        Ok(self.send(sql, params)?.1)
    }

    fn query(&mut self, sql: &str, params: &[Value], each: &mut EachRow) -> Result<()> {
        for row in self.send(sql, params)?.0 {
            if read(&row, each)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn lock_user(&mut self, digest: &str) -> Result<()> {
        if self.has_locked(digest) { Ok(()) } else { self.lock("SELECT $2 AS name", digest) }
    }

    fn lock_run(&mut self, id: &str) -> Result<()> {
        self.lock("SELECT user_id AS name FROM runs WHERE id = $2", id)
    }

    fn has_locked(&self, digest: &str) -> bool {
        self.locked.iter().any(|name| name == digest)
    }

    fn now_micros(&mut self) -> Result<u64> {
        if self.now_micros.is_none() {
            self.now_micros = self.first_row(concat!("SELECT ", now_micros!()), params![])?;
        }
        self.now_micros.ok_or_else(|| failed("Postgres gave no time"))
    }

    /// Only Postgres's own vacuum can do that.
    fn erase_deleted(&mut self) {}
}

fn read<T>(
    row: &tokio_postgres::Row,
    take: &mut (impl FnMut(&mut Row) -> Result<T> + ?Sized),
) -> Result<T> {
    let column = |index: usize| {
        let value = match *row.columns()[index].type_() {
            Type::BOOL => row.try_get::<_, Option<bool>>(index).map(|it| it.map(Value::Bool)),
            Type::INT8 => row.try_get::<_, Option<i64>>(index).map(|it| it.map(Value::Integer)),
            Type::INT4 => row
                .try_get::<_, Option<i32>>(index)
                .map(|it| it.map(|it| Value::Integer(it.into()))),
            _ => row.try_get::<_, Option<&str>>(index).map(|it| it.map(Value::Text)),
        };
        Ok(value.map_err(|_| damaged("a column has an unknown type"))?.unwrap_or(Value::Null))
    };
    let stored = (0..row.len()).map(column).collect::<Result<Vec<_>>>()?;
    let restored: Vec<_> = stored.iter().map(unescaped).collect();
    let values =
        stored.iter().zip(&restored).map(|(it, text)| text.as_deref().map_or(*it, Value::Text));
    take(&mut Row(&values.collect::<Vec<_>>()))
}

pub(super) fn escaped(text: &str) -> Cow<'_, str> {
    match text.as_bytes().contains(&0) || text.as_bytes().contains(&ESCAPE) {
        true => text.replace('\u{1}', "\u{1}1").replace('\0', "\u{1}0").into(),
        false => text.into(),
    }
}

/// `None` if the value has no escapes.
fn unescaped(value: &Value) -> Option<String> {
    let Value::Text(text) = value else { return None };
    let has_escapes = text.as_bytes().contains(&ESCAPE);
    has_escapes.then(|| text.replace("\u{1}0", "\0").replace("\u{1}1", "\u{1}"))
}

fn type_of(value: &Value) -> Type {
    match value {
        Value::Null => Type::UNKNOWN,
        Value::Bool(_) => Type::BOOL,
        Value::Integer(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
    }
}

impl ToSql for Value<'_> {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Bool(value) => value.to_sql(kind, out),
            Self::Integer(number) => number.to_sql(kind, out),
            Self::Text(text) => escaped(text).to_sql(kind, out),
        }
    }

    /// Each value is sent with its own type.
    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
