//! Transactions, group commit and the files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::pin::{Pin, pin};
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::time::Duration;

use super::{TestStore, sqlite, store};
use crate::sql::params;
use crate::{Error, FILE_NAME, Result, Store, WriteCounts};

async fn make_notes(store: &Store) {
    let table = "CREATE TABLE notes (id BIGINT PRIMARY KEY, body TEXT)";
    let make = store.write(move |tx| {
        tx.execute(table, params![])?;
        tx.execute("INSERT INTO notes VALUES (0, NULL)", params![])
    });
    make.await.unwrap();
}

async fn with_notes() -> TestStore {
    let store = sqlite().await;
    make_notes(&store).await;
    store
}

async fn add(store: &Store, id: u64, body: String) -> Result<u64> {
    store.write(move |tx| tx.execute("INSERT INTO notes VALUES ($1, $2)", params![id, body])).await
}

async fn ids(store: &Store) -> Vec<u64> {
    let all = "SELECT id FROM notes WHERE id > 0 ORDER BY id";
    store.read(move |tx| tx.query(all, params![])).await.unwrap()
}

/// Polls a write once, which puts it in the queue.
fn queued<'a, T>(write: impl Future<Output = T> + 'a) -> Pin<Box<dyn Future<Output = T> + 'a>> {
    let mut write = Box::pin(tokio::task::unconstrained(write));
    assert!(write.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    write
}

/// Keeps the writer inside a transaction that has added note 1000, until the result is dropped.
fn hold_writer(store: &Store) -> mpsc::Sender<()> {
    let ((release, released), (enter, entered)) = (mpsc::channel(), mpsc::channel());
    let write = store.write(move |tx| {
        tx.execute("INSERT INTO notes VALUES (1000, '')", params![])?;
        let _ = (enter.send(()), released.recv());
        Ok(())
    });
    drop(queued(write));
    entered.recv().unwrap();
    release
}

#[tokio::test]
async fn values_come_back_as_they_went_in_whatever_the_order_of_parameters() {
    let store = store().await;
    let row = store.read(|tx| {
        let values = params!["a\0é\u{1}0", u64::MAX, true, None::<u64>, -1_i64];
        tx.query_one("SELECT $5, $4, $3, $2, $1, $3", values)
    });
    let expected = (-1_i64, None::<u64>, true, i64::MAX, String::from("a\0é\u{1}0"), true);
    assert_eq!(row.await.unwrap(), Some(expected));
    assert!(store.read(|tx| tx.query::<u64>("SELECT $2", params![1_u64])).await.is_err());
    assert!(store.read(|tx| tx.query::<u64>("SELECT -1", params![])).await.is_err());
}

#[tokio::test]
async fn an_operation_that_fails_or_panics_is_undone() {
    let store = store().await;
    make_notes(&store).await;
    for then in ["INSERT INTO notes VALUES (0, '')", "panic"] {
        let spoilt = store.write(move |tx| {
            tx.execute("INSERT INTO notes VALUES (1, '')", params![])?;
            assert_ne!(then, "panic");
            tx.execute(then, params![])
        });
        assert!(matches!(spoilt.await, Err(Error::Failed(_))));
    }
    add(&store, 2, "x".into()).await.unwrap();
    assert_eq!(ids(&store).await, [2]);
}

#[tokio::test]
async fn waiting_writes_share_a_commit() {
    let store = with_notes().await;
    let before = store.write_counts();
    let held = hold_writer(&store);
    let writes: Vec<_> = (1..=64).map(|id| queued(add(&store, id, "x".into()))).collect();
    drop(held);
    for write in writes {
        write.await.unwrap();
    }
    let WriteCounts { commits, writes } = store.write_counts();
    assert_eq!(writes - before.writes, 65);
    // A batch also ends after a time, which a busy machine can reach.
    assert!((1..=8).contains(&(commits - before.commits)), "{commits}");
}

#[tokio::test]
async fn a_write_that_fails_is_undone_and_fails_no_other() {
    let store = with_notes().await;
    let held = hold_writer(&store);
    let spoilt = |id: u64, then: &'static str| {
        queued(store.write(move |tx| {
            tx.execute("INSERT INTO notes VALUES ($1, '')", params![id])?;
            assert_ne!(then, "panic");
            tx.execute(then, params![])
        }))
    };
    let first = queued(add(&store, 1, "x".into()));
    let failing = [
        spoilt(2, "INSERT INTO notes VALUES (0, '')"),
        spoilt(3, "panic"),
        // This ends the whole transaction, as a full disk can.
        spoilt(4, "INSERT OR ROLLBACK INTO notes VALUES (0, '')"),
    ];
    let last = queued(add(&store, 5, "x".into()));
    drop(held);
    for write in failing {
        assert!(matches!(write.await, Err(Error::Failed(_))));
    }
    assert_eq!((first.await.unwrap(), last.await.unwrap()), (1, 1));
    assert_eq!(ids(&store).await, [1, 5, 1000]);
}

#[tokio::test]
async fn a_write_without_room_fails_alone_and_works_once_there_is_room() {
    let store = with_notes().await;
    let limit = async |pages: u64| {
        let pragma = format!("PRAGMA max_page_count = {pages}");
        store.write(move |tx| tx.query::<u64>(&pragma, params![])).await.unwrap();
    };
    limit(200).await;
    let (held, large) = (hold_writer(&store), "x".repeat(1 << 20));
    let [first, second, third] =
        [(1, "x"), (2, &large), (3, "x")].map(|(id, body)| queued(add(&store, id, body.into())));
    drop(held);
    assert!(matches!((first.await, second.await, third.await), (Ok(1), Err(Error::Full), Ok(1))));
    assert_eq!(ids(&store).await, [1, 3, 1000]);
    limit(10_000).await;
    add(&store, 2, large).await.unwrap();
}

#[tokio::test]
async fn a_read_does_not_wait_for_a_write_and_a_write_outlives_its_caller() {
    let store = with_notes().await;
    let held = hold_writer(&store);
    drop(queued(add(&store, 1, "x".into())));
    assert!(ids(&store).await.is_empty());
    drop(held);
    add(&store, 2, "x".into()).await.unwrap();
    assert_eq!(ids(&store).await, [1, 2, 1000]);
}

#[tokio::test]
async fn a_write_that_changes_nothing_is_not_counted_and_a_read_cannot_write() {
    let store = store().await;
    make_notes(&store).await;
    let before = store.write_counts();
    store.write(|tx| tx.execute("DELETE FROM notes WHERE id = 7", params![])).await.unwrap();
    assert_eq!(store.write_counts(), before);
    assert!(store.read(|tx| tx.execute("DELETE FROM notes", params![])).await.is_err());
}

#[tokio::test]
async fn the_clock_stands_still_in_an_operation() {
    let store = store().await;
    let now = || store.read(|tx| Ok((tx.now_micros()?, tx.now_micros()?)));
    let (first, again) = now().await.unwrap();
    assert_eq!(first, again);
    store.advance(Duration::from_secs(60));
    assert!(now().await.unwrap().0 >= first + 60_000_000);
}

#[tokio::test]
async fn the_files_are_private_and_synced_and_the_log_stays_short() {
    let store = with_notes().await;
    add(&store, 1, "x".repeat(17 << 20)).await.unwrap();
    let file = |suffix| fs::metadata(store.folder.path().join(format!("{FILE_NAME}{suffix}")));
    for suffix in ["", "-wal", "-shm"] {
        assert_eq!(file(suffix).unwrap().permissions().mode() & 0o777, 0o600, "{suffix}");
    }
    assert_eq!(file("-wal").unwrap().len(), 0);
    let synchronous = store.write(|tx| tx.query::<u64>("PRAGMA synchronous", params![]));
    assert_eq!(synchronous.await.unwrap(), [2]);
}

#[tokio::test]
async fn a_store_in_memory_starts_at_its_first_write() {
    let store = Store::in_memory();
    let read = pin!(store.read(|tx| tx.query::<u64>("SELECT 1", params![])));
    assert!(read.poll(&mut Context::from_waker(Waker::noop())).is_ready());
    make_notes(&store).await;
    add(&store, 1, "x".into()).await.unwrap();
    assert_eq!(ids(&store.clone()).await, [1]);
}
