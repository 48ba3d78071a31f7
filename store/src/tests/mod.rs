//! One suite for both databases. A test gets its store from [`store`], which is on SQLite unless
//! `postgres.rs` has run the suite again with a server's URL.

mod admission;
mod api_keys;
mod cluster;
mod commands;
mod commits;
mod deletion;
mod engine;
pub(crate) mod fixtures;
mod full_disk;
mod life_cycle;
mod lists;
mod plans;
mod postgres;
mod records;
mod schedules;
mod scheduling;
mod usage;
mod webhooks;

use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tempfile::TempDir;

use crate::sql::micros;
use crate::{Database, Store};

pub(crate) struct TestStore {
    store: Store,
    folder: TempDir,
}

pub(crate) async fn store() -> TestStore {
    let Ok(url) = std::env::var(postgres::URL_VARIABLE) else { return sqlite().await };
    let (folder, schema) =
        (TempDir::new().unwrap(), format!("test_{}", uuid::Uuid::new_v4().simple()));
    TestStore { store: postgres::open(&url, &schema, folder.path()).await.unwrap(), folder }
}

/// For what only SQLite does.
pub(crate) async fn sqlite() -> TestStore {
    let folder = TempDir::new().unwrap();
    TestStore { store: Store::open(folder.path()).await.unwrap(), folder }
}

impl TestStore {
    fn as_sqlite(&self) -> Option<&crate::Sqlite> {
        match &self.database {
            Database::Sqlite(sqlite) => Some(sqlite),
            Database::Postgres(_) => None,
        }
    }

    /// Moves the database's clock on.
    pub(crate) fn advance(&self, time: Duration) {
        self.store.clock_offset_micros.fetch_add(micros(time), Ordering::Relaxed);
    }
}

impl Deref for TestStore {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}
