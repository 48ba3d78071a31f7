//! What nodes share: membership, each user's shares, names, and who may take which run.

use std::time::Duration;

use futures_util::future::join_all;

use super::fixtures::*;
use super::{TestStore, store};
use crate::StoredRevocation;
use crate::nodes::{Heartbeat, Node, Roll};
use crate::runs::*;
use crate::shares::{AllShares, NewShare, Share};

/// Ada's, on day 1.
fn share(node: &str, version: u64, leases: u64) -> NewShare {
    let share = Share { node: node.into(), version, leases, holding: String::new() };
    NewShare { owner: ada(), share, day: 1, lease_limit: 0 }
}

fn heartbeat(id: &str) -> Heartbeat {
    let node = Node { id: id.into(), address: format!("{id}:1"), proof: String::new() };
    Heartbeat { node, life: HOUR, removes_lapsed_by: None, is_first: false }
}

impl TestStore {
    async fn share(&self, share: NewShare) -> Option<AllShares> {
        self.set_shares(vec![share]).await.unwrap().remove(0)
    }

    async fn join(&self, id: &str) -> Roll {
        self.beat(heartbeat(id)).await.unwrap()
    }

    async fn others_after(&self, heartbeat: Heartbeat) -> Vec<String> {
        self.beat(heartbeat).await.unwrap().others.into_iter().map(|it| it.id).collect()
    }
}

#[tokio::test]
async fn a_node_is_removed_only_when_asked_once_it_has_lapsed_or_been_replaced() {
    let store = store().await;
    let start = store.join("a").await;
    assert!(start.was_missing && !store.join("a").await.was_missing);
    let removing =
        |after| Heartbeat { removes_lapsed_by: Some(start.now + after), ..heartbeat("b") };
    assert_eq!(store.others_after(removing(9 * HOUR)).await, ["a"]);
    store.advance(2 * HOUR);
    assert_eq!(store.others_after(heartbeat("b")).await, ["a"]);
    assert_eq!(store.others_after(removing(Duration::ZERO)).await, ["a"]);
    assert!(store.others_after(removing(2 * HOUR)).await.is_empty());
    assert!(store.join("a").await.was_missing);

    let node = Node { id: "new".into(), ..heartbeat("a").node };
    assert_eq!(
        store.others_after(Heartbeat { node, is_first: true, ..heartbeat("new") }).await,
        ["b"]
    );
}

#[tokio::test]
async fn a_lease_limit_is_exact_among_members() {
    let (store, nodes) = (store().await, ["a", "b", "c", "d", "e", "f"]);
    join_all(nodes.map(|node| store.join(node))).await;
    let take = |node| store.share(NewShare { lease_limit: 2, ..share(node, 1, 1) });
    let answers = join_all(nodes.map(take)).await;
    let holders: Vec<_> = nodes.iter().zip(answers).filter(|it| it.1.is_some()).collect();
    assert_eq!(holders.len(), 2);
    store.forget_shares(9).await.unwrap();
    assert_eq!(take("late").await, None);
    store.remove_node(holders[0].0).await.unwrap();
    assert_eq!(take("late").await.unwrap().shares.len(), 2);
}

#[tokio::test]
async fn a_node_reads_only_the_revocations_that_have_changed() {
    let store = store().await;
    let change =
        |target: &str| StoredRevocation { target: target.into(), in_force: true, changed_at: 1 };
    store.add_revocations(vec![change("x")]).await.unwrap();
    let read_to = store.join("a").await.last_revocation;
    store.add_revocations(vec![change("x"), change("y")]).await.unwrap();
    assert_eq!(store.join("a").await.last_revocation, read_to + 1);
    assert_eq!(store.revocations_since(read_to).await.unwrap(), [change("y")]);
}

#[tokio::test]
async fn a_name_has_one_node_until_it_is_freed_or_expires() {
    let store = store().await;
    let take = async |node| store.take_name("key", node, HOUR).await.unwrap();
    assert_eq!([take("a").await, take("b").await], ["a", "a"]);
    store.free_name("key", "b").await.unwrap();
    store.forget_names().await.unwrap();
    assert_eq!(take("b").await, "a");
    store.free_name("key", "a").await.unwrap();
    assert_eq!(take("b").await, "b");
    store.advance(HOUR);
    assert_eq!(take("c").await, "c");
}

#[tokio::test]
async fn a_reservation_ends_with_its_time_or_its_node_and_is_no_crash() {
    let store = store().await;
    join_all(["a", "b"].map(|node| store.join(node))).await;
    store.admit(queued("run")).await;
    let reserve = async |node| store.reserve_run("run", node, HOUR).await.unwrap();
    assert_eq!([reserve("a").await, reserve("b").await, reserve("a").await], [true, false, true]);
    assert_eq!(store.ready_runs("", 1).await.unwrap()[0].reserved_by.as_deref(), Some("a"));
    store.advance(HOUR);
    assert!(store.wake_runs().await.unwrap() && reserve("b").await);
    store.give_up_run("run", "a").await.unwrap();
    assert!(!reserve("a").await);
    store.tell("run", CommandEffect::Steer).await;
    store.remove_node("b").await.unwrap();
    assert_eq!(store.recover_runs("a").await.unwrap(), 0);
    assert!(reserve("a").await);
    assert_eq!(store.claim("run").await.crashes, 0);
    assert!(!reserve("a").await);
    store.audit().await;
}

#[tokio::test]
async fn a_members_run_is_left_alone_and_a_removed_node_can_neither_save_nor_stop_it() {
    let store = store().await;
    store.join(NODE).await;
    store.begin(queued("run"), &[], Next::GoOn).await;
    let state =
        async || store.run_states(vec!["run".into(), "none".into()]).await.unwrap().remove(0);
    let RunState { head: RunHead { fence, .. }, claimed_by, .. } = state().await;
    assert_eq!(
        (claimed_by.as_deref(), store.recover_runs("other").await.unwrap()),
        (Some(NODE), 0)
    );
    store.remove_node(NODE).await.unwrap();
    assert_eq!((store.recover_runs("other").await.unwrap(), state().await.claimed_by), (1, None));
    for _ in ["ready", "claimed again"] {
        assert_eq!(store.send(commit("run", fence, Next::GoOn)).await, Committed::Fenced);
        assert_eq!(store.tell("run", CommandEffect::StopUnder(fence)).await, Commanded::TooLate);
        store.claim_run("run", "other").await.unwrap();
    }
    assert_eq!(store.tell("run", CommandEffect::StopUnder(fence + 1)).await, Commanded::Added);
}

#[tokio::test]
async fn of_writes_that_race_only_one_takes_a_thread_a_claim_or_an_answer() {
    let store = store().await;
    let create = |n: u8| store.create_run(in_thread(&n.to_string(), IfBusy::Refuse));
    let created = join_all((0..6).map(create)).await;
    assert_eq!(created.iter().filter(|it| matches!(it, Ok(Created::New { .. }))).count(), 1);
    store.begin(queued("run"), &["r"], sleep(0)).await;
    let answers = join_all((0..6).map(|_| store.tell("run", answer(&["r"])))).await;
    assert_eq!(answers.iter().filter(|it| **it == Commanded::Added).count(), 1);
    let claims = join_all((0..6).map(|_| store.claim_run("run", NODE))).await;
    assert_eq!(claims.into_iter().filter_map(Result::unwrap).count(), 1);
    store.audit().await;
}
