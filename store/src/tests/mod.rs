//! One suite for every database. A test gets its store from [`store`].

mod admission;
mod commands;
mod commits;
mod deletion;
mod engine;
pub(crate) mod fixtures;
mod full_disk;
mod life_cycle;
mod lists;
mod plans;
mod records;
mod schedules;
mod scheduling;
mod webhooks;

use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tempfile::TempDir;

use crate::Store;
use crate::sql::micros;

pub(crate) struct TestStore {
    store: Store,
    folder: TempDir,
}

pub(crate) async fn store() -> TestStore {
    let folder = TempDir::new().unwrap();
    TestStore { store: Store::open(folder.path()).await.unwrap(), folder }
}

impl TestStore {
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
