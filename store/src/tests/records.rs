//! Revocations and users, and the file that release 210534b kept them in.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use jangate_protocol::gateway::Owner;
use rusqlite::Connection;
use tempfile::TempDir;

use super::fixtures::*;
use super::store;
use crate::schema::VERSION;
use crate::usage::{Period, ReportQuery};
use crate::{Error, FILE_NAME, Store, StoredRevocation};

#[tokio::test]
async fn the_newer_change_to_a_revocation_wins_and_then_the_one_that_revokes() {
    let store = store().await;
    let change =
        |(in_force, changed_at)| StoredRevocation { target: "x".into(), in_force, changed_at };
    for (sent, kept) in [
        ((false, 2), (false, 2)),
        ((true, 1), (false, 2)),
        ((true, 2), (true, 2)),
        ((false, 2), (true, 2)),
    ] {
        store.add_revocations(vec![change(sent)]).await.unwrap();
        assert_eq!(store.revocations().await.unwrap(), [change(kept)]);
    }
}

#[tokio::test]
async fn a_user_is_known_once() {
    let store = store().await;
    store.add_users(vec![ada(), user("bob"), ada()]).await.unwrap();
    assert_eq!(store.users_with_subject("ada").await.unwrap(), [ada()]);
}

pub(super) fn sample_of_version_1() -> TempDir {
    let folder = TempDir::new().unwrap();
    let sample = include_bytes!("../../../tests/formats/release-210534b/data/records.sqlite");
    fs::write(folder.path().join(FILE_NAME), sample).unwrap();
    folder
}

fn connect(folder: &TempDir) -> Connection {
    Connection::open(folder.path().join(FILE_NAME)).unwrap()
}

fn version(folder: &TempDir) -> u32 {
    connect(folder).pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

pub(super) async fn assert_is_whole(store: &Store) {
    let owner = |subject| Owner { issuer: "jangate".into(), ..user(subject) };
    let query =
        ReportQuery { period: Period::Day, by_user: true, max_rows: 9, ..ReportQuery::default() };
    let rows = store.usage_report(query).await.unwrap();
    let usage: Vec<_> = rows
        .iter()
        .map(|it| (it.day, &*it.issuer, &*it.subject, it.used.tokens, it.used.turns))
        .collect();
    assert_eq!(usage, [(20816, "jangate", "ada", 3992, 23), (20816, "jangate", "bob", 200, 2)]);
    let revocations = store.revocations().await.unwrap();
    assert_eq!((revocations.len(), revocations.iter().filter(|it| it.in_force).count()), (3, 2));
    assert_eq!(store.users_with_subject("bob").await.unwrap(), [owner("bob")]);
    assert!(store.create_run(queued("a")).await.is_ok());
    assert!(super::api_keys::create(store, "k", ada()).await.is_ok());
}

#[tokio::test]
async fn the_releases_file_opens_whole_and_becomes_private() {
    let folder = sample_of_version_1();
    assert_is_whole(&Store::open(folder.path()).await.unwrap()).await;
    assert_eq!(version(&folder), VERSION);
    let mode = fs::metadata(folder.path().join(FILE_NAME)).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    let again = Store::open(folder.path()).await.unwrap();
    assert!(again.run(&ada(), "a").await.unwrap().is_some());
}

#[tokio::test]
async fn a_migration_that_stops_halfway_leaves_version_1() {
    let folder = sample_of_version_1();
    connect(&folder).execute_batch("CREATE TABLE run_totals (in_the_way)").unwrap();
    let before = fs::read(folder.path().join(FILE_NAME)).unwrap();
    assert!(Store::open(folder.path()).await.is_err());
    assert!(fs::read(folder.path().join(FILE_NAME)).unwrap() == before);
    connect(&folder).execute_batch("DROP TABLE run_totals").unwrap();
    assert_is_whole(&Store::open(folder.path()).await.unwrap()).await;
    assert_eq!(version(&folder), VERSION);
}

#[tokio::test]
async fn a_newer_file_is_refused_and_left_alone() {
    let folder = sample_of_version_1();
    connect(&folder).pragma_update(None, "user_version", VERSION + 1).unwrap();
    let before = fs::read(folder.path().join(FILE_NAME)).unwrap();
    assert!(
        matches!(Store::open(folder.path()).await, Err(Error::TooNew(it)) if it == VERSION + 1)
    );
    assert!(fs::read(folder.path().join(FILE_NAME)).unwrap() == before);
}
