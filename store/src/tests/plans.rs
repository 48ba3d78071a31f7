//! No operation's work grows with the number of runs. Work is counted in SQLite's instructions,
//! which also catches a plan that has an index, but the wrong one.

use jangate_protocol::gateway::Owner;
use jangate_protocol::runs::RunStatus;

use super::fixtures::*;
use super::lists::{adas, operators};
use super::{TestStore, sqlite};
use crate::runs::*;
use crate::sql::params;

/// Gives ada, and as many other users, `copies` each of parked, ended and ready runs.
async fn crowded(copies: u64) -> TestStore {
    let store = sqlite().await;
    let key = || Some(RunKey { name: "key".into(), request: String::new() });
    store.begin(NewRun { key: key(), ..in_thread("ended", IfBusy::Refuse) }, &[], end()).await;
    store
        .begin(NewRun { tie: Some(Tie::UnlessWaiting), ..queued("parked") }, &["r"], sleep(0))
        .await;
    store.admit(queued("ready")).await;
    let copy = store.write(move |tx| {
        let same = "profile, storage, thread_id, is_chat, status, place, tie, tie_node, has_begun, wake_at,
                    ended_at, is_urgent, needs_a_node, is_accepted, open_requests, updated_at";
        for n in 1..=copies {
            let (other, values) = (format!("other-{n}"), params![n]);
            let runs = |id: &str, user_id: &str, originals: &str| {
                format!(
                    "INSERT INTO runs (id, user_id, key_name, created_at, {same})
                     SELECT {id}, {user_id}, key_name || $1, created_at - 1000000 - $1, {same} FROM runs
                     WHERE id IN ({originals})"
                )
            };
            tx.execute(&runs("id || $1", "user_id", "'parked', 'ended', 'ready'"), values)?;
            tx.execute(&runs("id || '-' || $1", "'other-' || $1", "'parked', 'ended'"), values)?;
            let user = "INSERT INTO run_users VALUES ($1, 'issuer', NULL, $1, 1, 1)";
            tx.execute(user, params![other])?;
        }
        let texts = "INSERT INTO run_texts SELECT id, 'grant', 0, '' FROM runs WHERE TRUE ON CONFLICT DO NOTHING";
        tx.execute(texts, params![])
    });
    copy.await.unwrap();
    store
}

async fn work_of_each_operation(store: &TestStore) -> Vec<(&'static str, u64)> {
    let mut work = Vec::new();
    macro_rules! measure {
        ($($operation:expr;)*) => {$(
            let before = store.as_sqlite().unwrap().steps();
            let _ = Box::pin($operation).await;
            work.push((stringify!($operation), store.as_sqlite().unwrap().steps() - before));
        )*};
    }
    let list = async |query| store.list_runs(RunQuery { limit: 5, ..query }).await.unwrap();
    let (owner, thread, rare) = (ada(), || Some("thread".into()), || Some("rare".into()));
    let (waiting, failed) = (Some(RunStatus::Waiting), Some(RunStatus::Failed));
    let order = store.run(&owner, "ended10").await.unwrap().unwrap().order;
    let oldest = ListPlace { created_micros: 1, ..order };
    let key = Some(RunKey { name: "new".into(), request: String::new() });
    let caps = Caps { open_runs: 1 << 30, bytes: 1 << 30, kept_at_least: HOUR };
    let tight = Caps { bytes: 1, ..caps };
    let renamed = Owner { issuer: "old".into(), ..user("bob") };
    measure! {
        store.recover_runs("live");
        store.wake_runs();
        store.forget_runs(HOUR, Some(1 << 30));
        store.count_open_runs();
        store.ready_runs("", 5);
        store.open_grants("", 5);
        store.run_of_key(&owner, "key");
        store.open_runs_of_thread(&owner, None, "thread");
        list(adas(&[]));
        list(RunQuery { status: waiting, ..adas(&["scope"]) });
        list(RunQuery { status: failed, ..adas(&[]) });
        list(RunQuery { thread_id: thread(), ..adas(&[]) });
        list(RunQuery { thread_id: rare(), status: waiting, ..adas(&[]) });
        list(RunQuery { profile: rare(), ..adas(&[]) });
        list(RunQuery { status: failed, profile: Some("default".into()), ..adas(&[]) });
        list(RunQuery { before: Some(oldest.clone()), ..adas(&[]) });
        list(RunQuery { before: Some(oldest.clone()), status: waiting, ..adas(&[]) });
        list(operators(None));
        list(RunQuery { before: Some(oldest.clone()), ..operators(None) });
        list(RunQuery { status: failed, ..operators(None) });
        list(RunQuery { status: waiting, ..operators(Some("other-1")) });
        list(operators(Some("ada")));
        store.shown("parked");
        store.tell("parked", answer(&["r"]));
        store.claim("parked");
        store.send(Commit { caps: tight, piece: piece(1, 1, "a"), ..commit("parked", 1, Next::GoOn) });
        store.journal("parked", 0, 100);
        store.admit(NewRun { key, caps, ..in_thread("new", IfBusy::Stop(String::new())) });
        store.finish("new");
        store.admit(NewRun { thread_id: rare(), ..queued("rare") });
        store.delete_runs_of_thread(&owner, "main", "rare");
        store.admit(NewRun { owner: renamed, ..queued("renamed") });
        store.rename_issuers(|_| "issuer".into());
    }
    work
}

#[tokio::test]
async fn thousands_of_runs_cost_no_more_than_a_few() {
    let with_few = work_of_each_operation(&crowded(10).await).await;
    let with_many = work_of_each_operation(&crowded(500).await).await;
    let mut compared = with_few.iter().zip(&with_many);
    let slower: Vec<_> = compared.clone().filter(|(few, many)| many.1 > few.1 + 100).collect();
    assert!(slower.is_empty(), "{slower:#?}");
    assert_eq!(compared.find(|(few, _)| few.1 == 0), None);
}
