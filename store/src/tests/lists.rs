//! Lists of runs, for users and for operators.

use jangate_protocol::gateway::Owner;
use jangate_protocol::runs::RunStatus;

use super::fixtures::*;
use super::{TestStore, store};
use crate::runs::*;

pub(super) fn adas(scopes: &[&str]) -> RunQuery {
    let viewer =
        ListViewer::User { owner: ada(), scopes: scopes.iter().map(|it| (*it).into()).collect() };
    RunQuery { viewer, thread_id: None, status: None, profile: None, before: None, limit: 50 }
}

pub(super) fn operators(subject: Option<&str>) -> RunQuery {
    RunQuery { viewer: ListViewer::Operator { subject: subject.map(String::from) }, ..adas(&[]) }
}

/// The ids, with `+` after a page that has more.
async fn pages(store: &TestStore, query: impl Fn() -> RunQuery) -> String {
    let (mut ids, mut before) = (String::new(), None);
    loop {
        let (runs, has_more) = store.list_runs(RunQuery { before, ..query() }).await.unwrap();
        ids.extend(runs.iter().map(|it| it.run.run_id.as_str()));
        if !has_more {
            return ids;
        }
        ids.push('+');
        before = runs.last().map(|it| it.order.clone());
    }
}

async fn mixed() -> TestStore {
    let store = store().await;
    let metadata = || serde_json::from_str("{}").unwrap();
    store
        .begin(NewRun { metadata: metadata(), ..in_thread("a", IfBusy::Refuse) }, &[], end())
        .await;
    store.begin(in_thread("b", IfBusy::Refuse), &["r"], sleep(0)).await;
    store.admit(NewRun { profile: "hr".into(), scope: Some("hr".into()), ..queued("c") }).await;
    store.admit(NewRun { owner: user("bob"), ..queued("d") }).await;
    store.admit(NewRun { owner: Owner { tenant: Some("t".into()), ..ada() }, ..queued("e") }).await;
    store.admit(queued("f")).await;
    store.admit(at_once("unaccepted")).await;
    store
}

#[tokio::test]
async fn a_user_sees_their_own_runs_within_their_scopes() {
    let store = mixed().await;
    let (thread_id, waiting) = (|| Some("thread".into()), Some(RunStatus::Waiting));
    assert_eq!(pages(&store, || adas(&[])).await, "fba");
    assert_eq!(pages(&store, || RunQuery { limit: 2, ..adas(&["x", "hr"]) }).await, "fc+ba");
    assert_eq!(pages(&store, || RunQuery { status: waiting, ..adas(&[]) }).await, "b");
    assert_eq!(pages(&store, || RunQuery { thread_id: thread_id(), ..adas(&[]) }).await, "ba");
    let both = || RunQuery { thread_id: thread_id(), status: waiting, ..adas(&[]) };
    assert_eq!(pages(&store, both).await, "b");
    assert_eq!(
        pages(&store, || RunQuery { profile: Some("hr".into()), ..adas(&["hr"]) }).await,
        "c"
    );
    assert_eq!(pages(&store, || RunQuery { profile: Some("hr".into()), ..adas(&[]) }).await, "");
}

#[tokio::test]
async fn an_operator_sees_everyones_runs_and_no_content() {
    let store = mixed().await;
    assert_eq!(pages(&store, || RunQuery { limit: 4, ..operators(None) }).await, "fedc+ba");
    assert_eq!(pages(&store, || RunQuery { limit: 2, ..operators(Some("ada")) }).await, "fe+cb+a");
    assert_eq!(pages(&store, || operators(Some("nobody"))).await, "");
    let queued = || RunQuery { status: Some(RunStatus::Queued), ..operators(None) };
    assert_eq!(pages(&store, queued).await, "fedc");
    for StoredRun { run, .. } in store.list_runs(operators(None)).await.unwrap().0 {
        assert!(run.pending.is_empty() && run.result.is_none() && run.metadata.is_none());
    }
}

#[tokio::test]
async fn a_page_of_large_runs_ends_early() {
    let store = store().await;
    for id in ["a", "b", "c"] {
        store.begin(queued(id), &[], end_with(&"x".repeat(2 << 20), 0)).await;
    }
    assert_eq!(pages(&store, || adas(&[])).await, "cb+a");
}
