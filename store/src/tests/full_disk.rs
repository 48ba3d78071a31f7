//! A real full disk. Each test runs itself again, with a small tmpfs as its temporary folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use super::fixtures::*;
use super::records::{assert_is_whole, sample_of_version_1};
use super::sqlite;
use crate::runs::*;
use crate::{Error, FILE_NAME, Store};

/// True in the second process. The first returns once the test has passed there.
fn is_on_a_small_disk() -> bool {
    if std::env::var_os("ON_A_SMALL_DISK").is_some() {
        return true;
    }
    let folder = TempDir::new().unwrap();
    let script = r#"mount -t tmpfs -o size=6m none "$TMPDIR" && exec "$0" --exact --ignored "$1""#;
    let mut command = Command::new("unshare");
    command.args(["-Urm", "sh", "-c", script]).arg(std::env::current_exe().unwrap());
    command.arg(std::thread::current().name().unwrap());
    let output = command.env("TMPDIR", folder.path()).env("ON_A_SMALL_DISK", "1").output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(printed.contains("test result: ok. 1 passed"), "{printed}");
    false
}

fn fill(folder: &Path) -> PathBuf {
    let filler = folder.join("filler");
    assert!(fs::write(&filler, vec![0; 8 << 20]).is_err());
    filler
}

#[tokio::test]
#[ignore = "needs `unshare` and the right to make a user namespace"]
async fn writes_fail_and_reads_work_until_there_is_room() {
    if !is_on_a_small_disk() {
        return;
    }
    let store = sqlite().await;
    store.begin(queued("a"), &["r"], Next::GoOn).await;
    let filler = fill(store.folder.path());
    let large = Commit { piece: piece(1, 1, &"x".repeat(1 << 20)), ..commit("a", 0, end()) };
    let large = Arc::new(large);
    assert!(matches!(store.commit_run(large.clone()).await, Err(Error::Full)));
    assert_eq!(store.pending("a").await, ["r"]);
    assert!(store.delete_runs_of_thread(&ada(), "main", "thread").await.unwrap().is_empty());

    fs::remove_file(filler).unwrap();
    assert_eq!(store.commit_run(large).await.unwrap(), Committed::Stored { is_over_cap: false });
    store.audit().await;
}

#[tokio::test]
#[ignore = "needs `unshare` and the right to make a user namespace"]
async fn a_store_opens_on_a_full_disk_with_or_without_a_log() {
    if !is_on_a_small_disk() {
        return;
    }
    let first = sqlite().await;
    first.admit(queued("a")).await;
    // A store closes in the background, and its files would make room on the disk then.
    let mut opened = Vec::new();
    for suffixes in [&["", "-wal"][..], &[""]] {
        let copy = TempDir::new().unwrap();
        for name in suffixes.iter().map(|suffix| format!("{FILE_NAME}{suffix}")) {
            fs::copy(first.folder.path().join(&name), copy.path().join(&name)).unwrap();
        }
        let filler = fill(copy.path());
        let store = Store::open(copy.path()).await.unwrap();
        assert!(store.run(&ada(), "a").await.unwrap().is_some());
        assert_eq!(store.recover_runs(NODE).await.unwrap(), 0);
        // A small run could fit into the space that the log already has.
        let large = || NewRun { grant: "x".repeat(1 << 20), ..queued("b") };
        assert!(matches!(store.create_run(large()).await, Err(Error::Full)));
        fs::remove_file(filler).unwrap();
        assert!(matches!(store.create_run(large()).await, Ok(Created::New { .. })));
        first.empty_log().await.unwrap();
        opened.push(store);
    }
}

#[tokio::test]
#[ignore = "needs `unshare` and the right to make a user namespace"]
async fn a_migration_waits_for_room_and_the_old_records_are_read_meanwhile() {
    if !is_on_a_small_disk() {
        return;
    }
    // No room; room for part of the migration; and so on up to room for all of it.
    for room in (0..=256 << 10).step_by(16 << 10) {
        let folder = sample_of_version_1();
        let spare = folder.path().join("spare");
        fs::write(&spare, vec![0; room]).unwrap();
        let filler = fill(folder.path());
        fs::remove_file(spare).unwrap();
        let store = Store::open(folder.path()).await.unwrap();
        assert_eq!(store.revocations().await.unwrap().len(), 3);
        if room == 0 {
            assert!(matches!(store.create_run(queued("b")).await, Err(Error::Full)));
            assert!(matches!(store.run(&ada(), "b").await, Err(Error::Full)));
        }
        fs::remove_file(filler).unwrap();
        // A read is enough to start the migration again.
        assert!(!store.wake_runs().await.unwrap());
        assert_is_whole(&store).await;
    }
}
