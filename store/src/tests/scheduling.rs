//! Ready runs, timers, recovery and grants.

use std::time::Duration;

use jangate_protocol::runs::RunStatus;

use super::fixtures::*;
use super::store;
use crate::runs::*;

#[tokio::test]
async fn users_take_turns_in_the_order_of_their_digests() {
    let store = store().await;
    let mut users = ["a", "b", "c"].map(user);
    users.sort_by_key(|it| it.digest());
    for (n, owner) in users.iter().enumerate() {
        for id in [format!("{n}"), format!("later-{n}")] {
            store.admit(NewRun { owner: owner.clone(), ..queued(&id) }).await;
        }
    }
    let [first, _, last] = users.each_ref().map(|it| it.digest());
    for (after, limit, expected) in
        [("", 9, "012"), (&first, 9, "120"), (&last, 9, "012"), (&first, 2, "12")]
    {
        let ready = store.ready_runs(after, limit).await.unwrap();
        assert_eq!(ready.into_iter().map(|it| it.id).collect::<String>(), expected);
    }
    let ready = store.ready_runs("", 1).await.unwrap().remove(0);
    assert_eq!((&ready.owner, ready.grant.as_str()), (&users[0], "grant"));
}

#[tokio::test]
async fn a_run_that_has_begun_or_is_stopping_goes_before_older_ones() {
    let store = store().await;
    store.admit(queued("oldest")).await;
    store.begin(queued("begun"), &[], Next::HandOn { is_crash: false }).await;
    store.admit(queued("stopping")).await;
    store.tell("stopping", CommandEffect::Stop).await;
    for expected in [("stopping", false, true), ("begun", true, false), ("oldest", false, false)] {
        let run = store.ready_runs("", 9).await.unwrap().remove(0);
        assert_eq!((run.id.as_str(), run.has_begun, run.is_stopping), expected);
        store.finish(&run.id).await;
    }
}

#[tokio::test]
async fn a_run_wakes_when_its_time_is_up() {
    let store = store().await;
    store.begin(queued("a"), &["r"], sleep(0)).await;
    store.begin(queued("b"), &[], Next::Sleep { time: Duration::MAX, seen_command: 0 }).await;
    let before = store.write_counts();
    assert!(!store.wake_runs().await.unwrap());
    assert_eq!(store.write_counts(), before);
    store.advance(HOUR);
    assert!(store.wake_runs().await.unwrap() && !store.wake_runs().await.unwrap());
    assert_eq!(store.claim("a").await.head.status, RunStatus::Waiting);
    assert!(store.ready().await.is_empty());
}

#[tokio::test]
async fn recovery_takes_what_other_nodes_had_claimed_or_tied_and_only_once() {
    let store = store().await;
    let tied = |id, tie| NewRun { tie: Some(tie), ..queued(id) };
    store.begin(queued("claimed"), &[], Next::GoOn).await;
    store.begin(tied("always", Tie::Always), &["r"], sleep(0)).await;
    store.admit(tied("chat", Tie::UnlessWaiting)).await;
    store.begin(tied("waiting chat", Tie::UnlessWaiting), &["r"], sleep(0)).await;
    store.begin(tied("ended", Tie::Always), &[], end()).await;
    store.begin(queued("parked"), &["r"], sleep(0)).await;
    store.begin(NewRun { node: "live".into(), ..tied("own", Tie::Always) }, &[], Next::GoOn).await;
    store.admit(NewRun { start: Start::Now, ..in_thread("unaccepted", IfBusy::Refuse) }).await;
    store.admit(in_thread("behind", IfBusy::Wait)).await;

    assert_eq!(store.recover_runs("live").await.unwrap(), 3);
    let before = store.write_counts();
    assert_eq!(store.recover_runs("live").await.unwrap(), 0);
    assert_eq!(store.write_counts(), before);
    assert!(!store.all_ids().await.contains(&"unaccepted".into()));
    for next in [Next::GoOn, end()] {
        assert_eq!(store.send(commit("claimed", 0, next)).await, Committed::Fenced);
    }
    let mut recovered = Vec::new();
    for id in store.all_ids().await {
        let claimed = store.claim_run(&id, "live").await.unwrap();
        recovered.extend(claimed.map(|it| format!("{id} {} {:?}", it.crashes, it.tie)));
    }
    let expected =
        ["always 1 Some(Always)", "behind 0 None", "chat 1 Some(UnlessWaiting)", "claimed 1 None"];
    assert_eq!(recovered, expected);
    store.audit().await;
}

#[tokio::test]
async fn recovery_goes_on_past_one_batch() {
    let store = store().await;
    for n in 0..300 {
        store.admit(NewRun { tie: Some(Tie::Always), ..queued(&n.to_string()) }).await;
    }
    assert_eq!(store.recover_runs("live").await.unwrap(), 300);
}

#[tokio::test]
async fn open_runs_are_counted_and_their_grants_listed() {
    let store = store().await;
    for id in ["a", "b", "d"] {
        store.admit(queued(id)).await;
    }
    store.tell("b", CommandEffect::Stop).await;
    store.begin(queued("c"), &[], end()).await;
    store.begin(NewRun { owner: user("bob"), ..queued("e") }, &["r"], Next::GoOn).await;
    for (after, limit, expected) in [("", 9, "ade"), ("a", 1, "d"), ("e", 9, "")] {
        let grants = store.open_grants(after, limit).await.unwrap();
        assert!(grants.iter().all(|it| it.grant == "grant" && it.profile == "default"));
        assert_eq!(grants.into_iter().map(|it| it.id).collect::<String>(), expected);
    }
    let counts = [(RunStatus::Queued, 3), (RunStatus::Running, 0), (RunStatus::Waiting, 1)];
    assert_eq!(store.count_open_runs().await.unwrap(), counts);
}
