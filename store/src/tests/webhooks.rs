//! What is queued for webhooks, and how it is claimed.

use std::time::Duration;

use futures_util::future::join_all;
use jangate_protocol::runs::RunStatus::{self, Cancelled, Completed, Waiting};
use serde_json::{Value, json};

use super::fixtures::*;
use super::{TestStore, store};
use crate::runs::*;
use crate::webhooks::{Delivery, Settlement, Subscription};

const MINUTE: Duration = Duration::from_secs(60);

/// The receiver `all` gets every status, and `ends` only `completed`.
async fn subscribed() -> TestStore {
    let store = store().await;
    store.set_subscriptions(vec![
        Subscription { receiver: "all".into(), statuses: RunStatus::ALL.into() },
        Subscription { receiver: "ends".into(), statuses: vec![Completed] },
    ]);
    store
}

async fn claim(store: &TestStore, receiver: &str) -> Vec<Delivery> {
    let mut claimed = store.claim_deliveries(receiver, 100, MINUTE).await.unwrap().deliveries;
    claimed.sort_by_key(|it| std::cmp::Reverse(it.age));
    claimed
}

async fn events(store: &TestStore, receiver: &str) -> Vec<(String, RunStatus)> {
    claim(store, receiver).await.into_iter().map(|it| (it.run_id, it.status)).collect()
}

async fn settle(store: &TestStore, delivery: &Delivery, retry_in: Option<Duration>) {
    let settlement = Settlement { id: delivery.id.clone(), attempt: delivery.attempt, retry_in };
    store.settle_deliveries("all", vec![settlement]).await.unwrap();
}

#[tokio::test]
async fn a_change_is_queued_once_for_each_receiver_that_wants_it_and_wakes_the_senders() {
    let store = subscribed().await;
    let queued_one = store.watch_deliveries();
    let metadata = serde_json::from_str(r#"{"n": 1}"#).unwrap();
    store.begin(NewRun { metadata, ..in_thread("a", IfBusy::Refuse) }, &[], Next::GoOn).await;
    assert!(!queued_one.has_changed().unwrap());
    for next in [|| Next::GoOn, || Next::GoOn, end, end] {
        store.keep(Commit { asked: asked(&["r", "s"]), ..commit("a", 0, next()) }).await;
    }
    assert!(queued_one.has_changed().unwrap());
    assert_eq!(events(&store, "all").await, [("a".into(), Waiting), ("a".into(), Completed)]);
    let [ended] = claim(&store, "ends").await.try_into().unwrap();
    let data = json!({"runId": "a", "threadId": "thread", "status": "completed", "metadata": {"n": 1}, "owner": ada()});
    assert_eq!(serde_json::from_str::<Value>(&ended.data).unwrap(), data);
}

#[tokio::test]
async fn a_change_that_is_undone_queues_nothing() {
    let store = subscribed().await;
    store.begin(queued("a"), &[], Next::GoOn).await;
    assert_eq!(store.send(commit("a", 7, end())).await, Committed::Fenced);
    store.admit(at_once("never accepted")).await;
    store.discard_run("never accepted").await.unwrap();
    // The run cannot end either, if its event cannot be stored.
    store.write(|tx| tx.execute("ALTER TABLE deliveries RENAME TO gone", &[])).await.unwrap();
    assert!(store.commit_run(commit("a", 0, end()).into()).await.is_err());
    store.write(|tx| tx.execute("ALTER TABLE gone RENAME TO deliveries", &[])).await.unwrap();
    assert_eq!(store.shown("a").await.status, RunStatus::Running);
    assert_eq!(store.count_deliveries().await.unwrap(), 0);
}

#[tokio::test]
async fn a_delivery_has_one_claimer_until_its_claim_runs_out() {
    let store = subscribed().await;
    store.begin(queued("a"), &[], end()).await;
    let [first] = join_all((0..8).map(|_| claim(&store, "all"))).await.concat().try_into().unwrap();
    let writes = store.write_counts();
    let idle = store.claim_deliveries("all", 1, MINUTE).await.unwrap();
    assert!(idle.deliveries.is_empty() && idle.next_due_in.unwrap() <= MINUTE);
    assert_eq!(store.trim_deliveries(HOUR, 1).await.unwrap(), []);
    assert_eq!(store.write_counts(), writes);

    store.advance(MINUTE);
    let [second] = claim(&store, "all").await.try_into().unwrap();
    assert_eq!(second, Delivery { attempt: 2, age: second.age, ..first.clone() });
    assert!(second.age >= MINUTE);
    settle(&store, &first, Some(Duration::ZERO)).await;
    assert_eq!(claim(&store, "all").await, []);
    settle(&store, &second, Some(Duration::ZERO)).await;
    let [third] = claim(&store, "all").await.try_into().unwrap();
    settle(&store, &third, None).await;
    assert_eq!(store.claim_deliveries("all", 1, MINUTE).await.unwrap().next_due_in, None);
    assert_eq!(claim(&store, "ends").await[0].id, first.id);
}

#[tokio::test]
async fn each_queue_loses_its_oldest_when_it_is_too_long_or_too_old() {
    let store = subscribed().await;
    for id in ["a", "b", "c"] {
        store.begin(queued(id), &["r"], Next::GoOn).await;
        store.keep(commit(id, 0, end())).await;
        store.advance(HOUR);
    }
    assert_eq!(store.trim_deliveries(9 * HOUR, 3).await.unwrap(), [("all".into(), 3)]);
    let mut lost = store.trim_deliveries(2 * HOUR, 3).await.unwrap();
    lost.sort();
    assert_eq!(lost, [("all".into(), 1), ("ends".into(), 2)]);
    assert_eq!(store.drop_deliveries("all").await.unwrap(), 2);
    assert_eq!(events(&store, "ends").await, [("c".into(), Completed)]);
}

#[tokio::test]
async fn the_runs_of_a_deleted_thread_report_only_their_ends() {
    let store = subscribed().await;
    store.begin(in_thread("ended", IfBusy::Refuse), &["r"], Next::GoOn).await;
    store.keep(commit("ended", 0, end())).await;
    store.begin(in_thread("open", IfBusy::Refuse), &["r"], sleep(0)).await;
    store.begin(queued("other"), &["r"], sleep(0)).await;
    store.delete_runs_of_thread(&ada(), "main", "thread").await.unwrap();
    let expected = [("ended", Completed), ("other", Waiting), ("open", Cancelled)];
    assert_eq!(events(&store, "all").await, expected.map(|(id, status)| (id.into(), status)));
}
