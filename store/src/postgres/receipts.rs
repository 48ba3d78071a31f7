//! Finding out whether a write was committed, when the reply to its commit is lost.
//!
//! Each durable write begins by putting its number in a row that only it is using. A transaction's
//! id would not do, since Postgres can give that out again after a crash.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use deadpool_postgres::Object;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_postgres::types::Type;

use super::Postgres;

pub(super) const TABLE: &str = "CREATE TABLE receipts (
    writer TEXT PRIMARY KEY, number BIGINT NOT NULL, written_at TIMESTAMPTZ NOT NULL DEFAULT now())";
pub(super) const FORGET_OLD: &str =
    "DELETE FROM receipts WHERE written_at < now() - interval '1 day'";

/// Long enough for a quick restart.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Receipt {
    writer: uuid::Uuid,
    number: i64,
}

impl Receipt {
    pub(super) fn statement(&self) -> String {
        let Self { writer, number } = self;
        format!(
            "INSERT INTO receipts VALUES ('{writer}', {number}) \
             ON CONFLICT (writer) DO UPDATE SET number = {number}, written_at = now()"
        )
    }
}

/// The rows that no write is using.
#[derive(Default)]
pub(super) struct Receipts(Mutex<Vec<Receipt>>);

impl Receipts {
    pub(super) fn take(&self) -> Receipt {
        match self.0.lock().unwrap_or_else(PoisonError::into_inner).pop() {
            Some(last) => Receipt { number: last.number + 1, ..last },
            None => Receipt { writer: uuid::Uuid::new_v4(), number: 1 },
        }
    }

    pub(super) fn put_back(&self, receipt: Receipt) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(receipt);
    }
}

impl Postgres {
    /// `None` if Postgres does not say in time.
    pub(super) async fn was_committed(&self, Receipt { writer, number }: Receipt) -> Option<bool> {
        // It is a write, so that it waits for the transaction in question to end.
        let sql = format!(
            "INSERT INTO \"{}\".receipts VALUES ('{writer}', 0) \
             ON CONFLICT (writer) DO UPDATE SET written_at = now() RETURNING number = $1",
            self.schema
        );
        let deadline = Instant::now() + PATIENCE;
        while let Ok(connected) = timeout_at(deadline, self.connect()).await {
            if let Ok(connection) = connected {
                let number = [(&number as _, Type::INT8)];
                match timeout_at(deadline, connection.query_typed_one(&sql, &number)).await {
                    Ok(Ok(row)) => return row.try_get(0).ok(),
                    _ => drop(Object::take(connection)),
                }
            }
            if Instant::now() + PAUSE >= deadline {
                break;
            }
            sleep(PAUSE).await;
        }
        None
    }
}
