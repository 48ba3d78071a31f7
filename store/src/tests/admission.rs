//! Keys, threads and caps, when a run is made.

use jangate_protocol::runs::RunStatus;

use super::fixtures::*;
use super::store;
use crate::runs::*;

fn keyed(run: NewRun) -> NewRun {
    NewRun { key: Some(RunKey { name: "key".into(), request: run.id.clone() }), ..run }
}

#[tokio::test]
async fn a_run_is_shown_only_to_its_owner_and_once_it_is_accepted() {
    let store = store().await;
    let metadata = serde_json::from_str(r#"{"b":1,"a":2}"#).unwrap();
    store.admit(NewRun { metadata, ..at_once("a") }).await;
    assert!(store.run(&ada(), "a").await.unwrap().is_none());
    assert!(store.run_head(&ada(), "a").await.unwrap().is_none());

    let begun = begun().map(|it| Begun { thread_id: Some("made".into()), ..it });
    store.keep(Commit { begun, ..commit("a", 0, Next::GoOn) }).await;
    let run = store.shown("a").await;
    assert_eq!((run.status, run.thread_id.as_deref()), (RunStatus::Running, Some("made")));
    assert_eq!(run.metadata.unwrap().get(), r#"{"b":1,"a":2}"#);
    assert_eq!(store.open_runs_of_thread(&ada(), None, "made").await.unwrap().len(), 1);
    assert!(store.run(&user("bob"), "a").await.unwrap().is_none());
    assert!(store.run_head(&user("bob"), "a").await.unwrap().is_none());
}

#[tokio::test]
async fn a_key_names_its_run_until_an_hour_after_the_end() {
    let store = store().await;
    store.admit(keyed(in_thread("a", IfBusy::Refuse))).await;
    store.admit(NewRun { owner: user("bob"), ..keyed(queued("bobs")) }).await;
    store.advance(5 * HOUR);
    // The key is checked before the thread.
    let repeat = store.create_run(keyed(in_thread("b", IfBusy::Refuse))).await.unwrap();
    assert!(matches!(repeat, Created::KeyIsKnown(it) if it.request == "a" && it.head.id == "a"));

    store.finish("a").await;
    store.advance(KEY_LIFE / 2);
    assert_eq!(store.run_of_key(&ada(), "key").await.unwrap().unwrap().head.id, "a");
    store.advance(KEY_LIFE / 2);
    assert!(store.run_of_key(&ada(), "key").await.unwrap().is_none());
    store.admit(keyed(queued("c"))).await;
    assert_eq!(store.run_of_key(&ada(), "key").await.unwrap().unwrap().head.id, "c");
}

#[tokio::test]
async fn discarding_frees_the_key_and_the_thread_and_spares_an_accepted_run() {
    let store = store().await;
    store.admit(keyed(NewRun { start: Start::Now, ..in_thread("a", IfBusy::Refuse) })).await;
    store.admit(in_thread("b", IfBusy::Wait)).await;
    assert!(!store.run_of_key(&ada(), "key").await.unwrap().unwrap().head.is_accepted);
    for id in ["a", "a", "b"] {
        store.discard_run(id).await.unwrap();
    }
    assert!(store.run_of_key(&ada(), "key").await.unwrap().is_none());
    assert_eq!(store.ready().await, ["b"]);
    store.audit().await;
}

#[tokio::test]
async fn a_threads_runs_go_one_at_a_time_in_order() {
    let store = store().await;
    for id in ["c", "a", "b"] {
        store.admit(in_thread(id, IfBusy::Wait)).await;
    }
    for start in [Start::Now, queued("x").start] {
        let refused = store.create_run(NewRun { start, ..in_thread("x", IfBusy::Refuse) }).await;
        assert!(matches!(refused, Ok(Created::ThreadIsBusy)));
    }
    store.admit(NewRun { storage: "other".into(), ..in_thread("d", IfBusy::Refuse) }).await;
    store.admit(NewRun { owner: user("bob"), ..in_thread("e", IfBusy::Refuse) }).await;
    for (storage, expected) in [(Some("main"), "cab"), (None, "cabd")] {
        let open = store.open_runs_of_thread(&ada(), storage, "thread").await.unwrap();
        assert_eq!(open.into_iter().map(|it| it.id).collect::<String>(), expected);
    }
    for (id, next) in [("c", "a"), ("a", "b")] {
        assert!(store.claim_run(next, NODE).await.unwrap().is_none());
        store.finish(id).await;
    }
    store.finish("b").await;
}

#[tokio::test]
async fn a_run_that_interrupts_stops_the_open_ones_and_waits_for_them() {
    let store = store().await;
    store.begin(in_thread("a", IfBusy::Refuse), &["r"], sleep(0)).await;
    store.admit(in_thread("b", IfBusy::Wait)).await;
    assert_eq!(store.admit(in_thread("c", IfBusy::Stop("make way".into()))).await, ["a", "b"]);
    assert_eq!(store.admit(in_thread("d", IfBusy::Stop("again".into()))).await, ["c"]);
    assert_eq!(store.commands("a", 0).await.unwrap()[0].body, "make way");
    for id in ["b", "c", "a"] {
        assert!(store.claim_run("d", NODE).await.unwrap().is_none());
        store.finish(id).await;
    }
    assert!(!store.claim("d").await.is_stopping);
}

#[tokio::test]
async fn a_refusal_for_too_many_open_runs_stops_nothing() {
    let store = store().await;
    let capped = |run| NewRun { caps: Caps { open_runs: 2, ..NO_CAPS }, ..run };
    store.admit(capped(in_thread("a", IfBusy::Refuse))).await;
    store.admit(capped(queued("b"))).await;
    let refused = store.create_run(capped(in_thread("c", IfBusy::Stop("stop".into())))).await;
    assert!(matches!(refused, Ok(Created::TooManyOpen)));
    assert!(store.commands("a", 0).await.unwrap().is_empty());
    store.admit(capped(NewRun { owner: user("bob"), ..queued("bobs") })).await;
    store.finish("b").await;
    store.admit(capped(queued("c"))).await;
}

#[tokio::test]
async fn the_oldest_ended_runs_make_room_unless_they_are_recent_or_too_few() {
    let store = store().await;
    for id in ["a", "b", "c"] {
        store.begin(queued(id), &[], end_with(&"x".repeat(10_000), 0)).await;
        store.advance(HOUR);
    }
    let create = async |bytes: usize, kept_at_least| {
        let start = Start::Queued { input: "x".repeat(bytes), if_busy: IfBusy::Refuse };
        let caps = Caps { bytes: 35_000, kept_at_least, ..NO_CAPS };
        store.create_run(NewRun { start, caps, ..queued("new") }).await.unwrap()
    };
    assert!(matches!(create(10_000, 4 * HOUR).await, Created::TooManyBytes));
    assert!(matches!(create(20_000, HOUR * 5 / 2).await, Created::TooManyBytes));
    assert!(matches!(create(40_000, HOUR / 2).await, Created::TooManyBytes));
    assert_eq!(store.all_ids().await, ["a", "b", "c"]);
    assert!(matches!(create(10_000, HOUR / 2).await, Created::New { .. }));
    assert_eq!(store.all_ids().await, ["b", "c", "new"]);
    store.audit().await;
}

#[tokio::test]
async fn runs_follow_their_user_to_an_issuers_new_name() {
    let store = store().await;
    let old = || jangate_protocol::gateway::Owner { issuer: "old".into(), ..ada() };
    store.begin(NewRun { owner: old(), ..queued("ended") }, &[], end()).await;
    store.admit(NewRun { owner: old(), ..keyed(in_thread("first", IfBusy::Wait)) }).await;
    store.admit(NewRun { owner: old(), ..in_thread("second", IfBusy::Wait) }).await;
    store.admit(queued("own")).await;
    let rename = || store.rename_issuers(|it| it.replace("old", "issuer"));
    rename().await.unwrap();
    store.audit().await;
    assert!(store.run(&old(), "ended").await.unwrap().is_none());
    assert_eq!(store.run(&ada(), "ended").await.unwrap().unwrap().owner, ada());
    assert_eq!(store.run_of_key(&ada(), "key").await.unwrap().unwrap().head.id, "first");
    for id in ["first", "second", "own"] {
        store.finish(id).await;
    }
    let before = store.write_counts();
    rename().await.unwrap();
    assert_eq!(store.write_counts(), before);
}
