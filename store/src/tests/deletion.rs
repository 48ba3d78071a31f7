//! Runs that go with their thread, or with age.

use std::fs;

use super::fixtures::*;
use super::{TestStore, store};
use crate::runs::*;

fn files_hold(store: &TestStore, text: &str) -> bool {
    fs::read_dir(store.folder.path()).unwrap().any(|file| {
        String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).contains(text)
    })
}

#[tokio::test]
async fn a_threads_runs_are_deleted_and_their_text_leaves_the_disk() {
    let store = store().await;
    for n in 0..140 {
        let secret = "SECRET".repeat(1 + n * n % 900);
        store
            .begin(in_thread(&format!("old-{n}"), IfBusy::Refuse), &[], end_with(&secret, 0))
            .await;
        if n % 50 == 0 {
            store.begin(queued(&format!("other-{n}")), &[], end()).await;
        }
    }
    store.begin(in_thread("open", IfBusy::Refuse), &["SECRET"], Next::GoOn).await;
    let (piece, checkpoint) = (piece(1, 1, "SECRET"), Some((1, "SECRET".into())));
    store.keep(Commit { piece, checkpoint, ..commit("open", 0, Next::GoOn) }).await;
    store.admit(in_thread("behind", IfBusy::Wait)).await;
    store.admit(NewRun { owner: user("bob"), ..in_thread("bobs", IfBusy::Refuse) }).await;
    store.admit(NewRun { storage: "other".into(), ..in_thread("apart", IfBusy::Refuse) }).await;
    assert_eq!(files_hold(&store, "SECRET"), store.as_sqlite().is_some());

    let delete = async || store.delete_runs_of_thread(&ada(), "main", "thread").await.unwrap();
    assert_eq!(delete().await, ["open", "behind"]);
    assert!(!files_hold(&store, "SECRET"));
    assert_eq!(store.all_ids().await, ["apart", "bobs", "other-0", "other-100", "other-50"]);
    assert_eq!(store.send(commit("open", 0, Next::GoOn)).await, Committed::Fenced);
    assert!(delete().await.is_empty());
    store.audit().await;
}

#[tokio::test]
async fn ended_runs_are_forgotten_by_age_and_then_by_size() {
    let store = store().await;
    store.admit(queued("open")).await;
    for id in ["a", "b", "c", "d"] {
        store.begin(queued(id), &[], end_with(&id.repeat(10_000), 0)).await;
        store.advance(HOUR);
    }
    let before = store.write_counts();
    assert!(!store.forget_runs(5 * HOUR, Some(50_000)).await.unwrap());
    assert_eq!(store.write_counts(), before);
    for (max_bytes, left) in [(None, "bcdopen"), (Some(25_000), "cdopen"), (Some(0), "open")] {
        assert!(!store.forget_runs(HOUR * 7 / 2, max_bytes).await.unwrap());
        assert_eq!(store.all_ids().await.concat(), left);
        store.audit().await;
    }
    assert!(!files_hold(&store, &"d".repeat(100)));
}

#[tokio::test]
async fn forgetting_takes_a_batch_at_a_time() {
    let store = store().await;
    for n in 0..130 {
        store.begin(queued(&n.to_string()), &[], end()).await;
    }
    store.advance(HOUR);
    for (has_more, left) in [(true, 2), (false, 0)] {
        assert_eq!(store.forget_runs(HOUR, None).await.unwrap(), has_more);
        assert_eq!(store.all_ids().await.len(), left);
    }
    store.audit().await;
}
