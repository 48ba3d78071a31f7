//! Runs the suite on a real Postgres, and tests what only that store does.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use jangate_harness::{PgBouncer, Postgres};
use tempfile::TempDir;

use super::fixtures::*;
use super::records::{assert_is_whole, sample_of_version_1};
use super::{TestStore, sqlite};
use crate::runs::*;
use crate::{FILE_NAME, PostgresSettings, Result, Store, StoredRevocation};

pub(super) const URL_VARIABLE: &str = "JANGATE_TEST_POSTGRES_URL";

pub(super) async fn open(url: &str, schema: &str, data_dir: &Path) -> Result<Store> {
    let (url, schema, stall_limit) = (url.into(), schema.into(), Duration::from_secs(60));
    let store = Store::on_postgres(
        PostgresSettings { url, schema, max_connections: 7, stall_limit },
        data_dir,
    )?;
    store.connect().await.map(|()| store)
}

fn run_suite(url: String) {
    let mut suite = Command::new(std::env::current_exe().unwrap());
    suite.args(["--skip=tests::full_disk", "--skip=tests::plans", "--test-threads=2"]);
    let output = suite.env(URL_VARIABLE, url).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer"]
async fn the_suite_passes_on_postgres_and_through_pgbouncer() {
    let postgres = Postgres::start().await;
    let schemas =
        async || postgres.sql("SELECT count(*) FROM pg_tables WHERE tablename = 'runs'").await;
    run_suite(postgres.url());
    let direct: u32 = schemas().await.parse().unwrap();
    let pooler = PgBouncer::start(&postgres).await;
    run_suite(pooler.url());
    assert!(direct > 40 && schemas().await == (2 * direct).to_string(), "{direct}");
    for (url, is_direct) in [(postgres.url(), true), (pooler.url(), false)] {
        let store = open(&url, "any", Path::new("/nonexistent")).await.unwrap();
        let sql = "SELECT TRUE FROM pg_prepared_statements";
        let prepared = store.read(move |tx| tx.query::<bool>(sql, &[])).await.unwrap();
        assert_eq!(!prepared.is_empty(), is_direct);
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_file_is_imported_whole_and_once_and_is_left_as_it_was() {
    let (postgres, release) = (Postgres::start().await, sample_of_version_1());
    let (url, bytes) = (postgres.url(), || std::fs::read(release.path().join(FILE_NAME)).unwrap());
    let before = bytes();
    let mut nodes = join_all([(); 3].map(|()| open(&url, "one", release.path()))).await;
    assert!(nodes.iter().all(Result::is_ok) && bytes() == before);
    assert_is_whole(&nodes.remove(0).unwrap()).await;

    let node = sqlite().await;
    let long: String = (0..200).map(|_| uuid::Uuid::new_v4().to_string()).collect();
    node.add_users(vec![user(&long)]).await.unwrap();
    let target = format!(r#"{{"subject":null,"tokenId":"{long}"}}"#);
    node.add_revocations(vec![StoredRevocation { target, in_force: true, changed_at: 1 }])
        .await
        .unwrap();
    node.begin(NewRun { profile: "a\0b".into(), ..queued("ended") }, &[], end()).await;
    node.begin(queued("parked"), &["r"], sleep(0)).await;
    let store = open(&url, "one", node.folder.path()).await.unwrap();
    let store = TestStore { store, folder: TempDir::new().unwrap() };
    assert_eq!(store.shown("ended").await.profile, "a\0b");
    assert_eq!(store.tell("parked", answer(&["r"])).await, Commanded::Added);
    store.audit().await;

    std::fs::write(store.folder.path().join(FILE_NAME), "not a database".repeat(99)).unwrap();
    let error = open(&url, "one", store.folder.path()).await.err().unwrap().to_string();
    assert!(error.contains("cannot import") && error.contains(FILE_NAME), "{error}");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_server_with_too_few_connections_is_no_outage() {
    let postgres = Postgres::start().await;
    let role = "CREATE ROLE few LOGIN CONNECTION LIMIT 2; CREATE SCHEMA few AUTHORIZATION few;
        UPDATE pg_authid SET rolpassword = (SELECT rolpassword FROM pg_authid WHERE rolname = 'jangate')
        WHERE rolname = 'few'";
    postgres.sql(role).await;
    let url = postgres.url().replace("jangate:", "few:");
    let store = open(&url, "few", Path::new("/nonexistent")).await.unwrap();
    let created = join_all((0..20).map(|n: u8| store.create_run(queued(&n.to_string())))).await;
    created.into_iter().for_each(|created| drop(created.unwrap()));
    assert!(postgres.log().contains("too many connections"));
}
