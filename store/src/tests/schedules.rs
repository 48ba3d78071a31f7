//! Listing schedules, and using each of their times once.

use std::time::Duration;

use futures_util::future::join_all;
use jangate_protocol::gateway::Owner;
use jangate_protocol::runs::RunFailure;
use jangate_protocol::schedules::Schedule;

use super::fixtures::*;
use super::{TestStore, store};
use crate::runs::*;
use crate::schedules::*;

const DUE: u64 = 1000;
const LATER: u64 = 1 << 50;

fn new(id: &str) -> NewSchedule {
    NewSchedule {
        id: id.into(),
        owner: ada(),
        profile: "default".into(),
        scope: None,
        grant: "grant".into(),
        key_id: None,
        cron: "* * * * *".into(),
        time_zone: "UTC".into(),
        run: serde_json::from_str(r#"{"input": "x"}"#).unwrap(),
        next_at: DUE,
    }
}

fn firing(id: &str, due_at: u64, next_at: u64) -> Firing {
    Firing { schedule_id: id.into(), due_at, next_at: Some(next_at) }
}

fn why() -> RunFailure {
    RunFailure { kind: "busy".into(), message: String::new() }
}

impl TestStore {
    async fn add_schedule(&self, schedule: NewSchedule) {
        self.create_schedule(schedule, &[], 0).await.unwrap().unwrap();
    }

    async fn shown_schedule(&self, id: &str) -> Schedule {
        self.schedule(&[ada()], id).await.unwrap().unwrap().schedule
    }

    async fn due(&self) -> Vec<DueSchedule> {
        self.due_schedules((0, String::new()), 10).await.unwrap().schedules
    }

    async fn fire(&self, run_id: &str, firing: Firing) -> Created {
        self.create_run(NewRun { firing: Some(firing), ..queued(run_id) }).await.unwrap()
    }
}

#[tokio::test]
async fn of_all_who_try_one_time_a_single_one_makes_a_run() {
    let store = store().await;
    store.add_schedule(new("s")).await;
    let tries = join_all(["a", "b", "c"].map(|id| store.fire(id, firing("s", DUE, DUE + 1)))).await;
    assert_eq!(tries.iter().filter(|it| matches!(it, Created::NotDue)).count(), 2);
    let late = Skip { firing: firing("s", DUE, LATER), why: why() };
    assert!(!store.skip_firing(late).await.unwrap());
    let [run] = store.all_ids().await.try_into().unwrap();
    assert_eq!(store.shown_schedule("s").await.last_run_id.as_ref(), Some(&run));
    assert_eq!(store.shown(&run).await.schedule_id.as_deref(), Some("s"));

    assert!(store.due().await[0].is_last_run_open);
    store.finish(&run).await;
    assert!(!store.due().await[0].is_last_run_open);
    store.pause_schedule("s").await.unwrap();
    assert!(store.due().await.is_empty());
    assert!(matches!(store.fire("d", firing("s", DUE + 1, LATER)).await, Created::NotDue));
}

#[tokio::test]
async fn a_refused_run_leaves_its_schedule_due_until_it_is_skipped() {
    let store = store().await;
    store.add_schedule(new("s")).await;
    store.admit(in_thread("open", IfBusy::Refuse)).await;
    let run = NewRun { firing: Some(firing("s", DUE, LATER)), ..in_thread("a", IfBusy::Refuse) };
    assert!(matches!(store.create_run(run).await.unwrap(), Created::ThreadIsBusy));
    assert!(store.skip_firing(Skip { firing: firing("s", DUE, LATER), why: why() }).await.unwrap());
    let Schedule { error, last_run_id, .. } = store.shown_schedule("s").await;
    assert_eq!((&*error.unwrap().kind, last_run_id), ("busy", None));
    let due = store.due_schedules((0, String::new()), 10).await.unwrap();
    assert_eq!((due.schedules.len(), due.next_at), (0, Some(LATER)));
}

#[tokio::test]
async fn a_stop_for_an_old_grant_spares_the_new_one() {
    let store = store().await;
    store.add_schedule(new("s")).await;
    let [old] = store.schedule_grants("", 5).await.unwrap().try_into().ok().unwrap();
    let resumed =
        store.resume_schedule("s", &ada(), "new".into(), None, LATER).await.unwrap().unwrap();
    assert_eq!(resumed.next_at, Some(DUE));
    assert!(!store.stop_schedule(old, why()).await.unwrap());
    let [current] = store.schedule_grants("", 5).await.unwrap().try_into().ok().unwrap();
    assert!(store.stop_schedule(current, why()).await.unwrap());
    assert!(store.shown_schedule("s").await.paused);
}

#[tokio::test]
async fn a_renewal_is_written_only_if_it_gains_enough() {
    let store = store().await;
    store.add_schedule(new("a")).await;
    store.add_schedule(NewSchedule { profile: "other".into(), ..new("b") }).await;
    let renew = async |owner, ago| {
        let renewal = Renewal { names: vec![owner], profile: "default".into(), key_id: None, ago };
        store.renew_schedules(vec![renewal], HOUR).await.unwrap();
    };
    store.advance(10 * HOUR);
    renew(ada(), 2 * HOUR).await;
    let writes = store.write_counts();
    renew(ada(), HOUR + HOUR / 2).await;
    renew(ada(), 5 * HOUR).await;
    renew(user("bob"), Duration::ZERO).await;
    assert_eq!(store.write_counts(), writes);
    let hours = store.due().await.into_iter().map(|it| it.unattended_for.as_secs() / 3600);
    assert_eq!(hours.collect::<Vec<_>>(), [2, 10]);
}

#[tokio::test]
async fn pages_and_the_cap_cover_all_of_a_users_names_and_a_page_is_bounded_in_bytes() {
    let store = store().await;
    let names = [ada(), Owner { issuer: "old".into(), ..ada() }];
    let large = serde_json::json!({"input": "x".repeat(3 << 20)}).to_string();
    for (id, owner, scope) in
        [("a", 0, None), ("b", 1, None), ("c", 0, Some("pro")), ("d", 1, None), ("e", 0, None)]
    {
        let (owner, scope) = (names[owner].clone(), scope.map(String::from));
        let run = serde_json::from_str(if id > "c" { &large } else { "{}" }).unwrap();
        store.add_schedule(NewSchedule { owner, scope, run, ..new(id) }).await;
    }
    store.add_schedule(NewSchedule { owner: user("bob"), ..new("bobs") }).await;
    let pages = async |limit| {
        let (mut before, mut seen) = (None, String::new());
        loop {
            let query = ScheduleQuery { names: names.to_vec(), scopes: Vec::new(), before, limit };
            let (page, has_more) = store.list_schedules(query).await.unwrap();
            seen.extend(page.iter().map(|it| &*it.schedule.schedule_id).chain([" "]));
            if !has_more {
                return seen;
            }
            before = page.last().map(|it| it.order.clone());
        }
    };
    assert_eq!((&*pages(1).await, &*pages(50).await), ("e d b a ", "ed ba "));
    assert!(store.create_schedule(new("f"), &names, 5).await.unwrap().is_none());
    assert!(store.delete_schedule("b").await.unwrap());
    assert!(store.create_schedule(new("f"), &names, 5).await.unwrap().is_some());
}

#[tokio::test]
async fn a_key_renews_only_its_own_schedules_and_they_pause_once_it_is_forgotten() {
    let store = store().await;
    for (id, key_id) in [("a", None), ("b", Some("k")), ("c", Some("other")), ("d", None)] {
        store.add_schedule(NewSchedule { key_id: key_id.map(Into::into), ..new(id) }).await;
    }
    store.resume_schedule("d", &ada(), "new".into(), Some("k".into()), DUE).await.unwrap();
    store.advance(HOUR);
    for (key_id, renewed) in [(Some("k".to_owned()), "bd"), (None, "abcd")] {
        let (profile, ago) = ("default".into(), Duration::ZERO);
        let renewal = Renewal { names: vec![ada()], profile, key_id, ago };
        store.renew_schedules(vec![renewal], Duration::ZERO).await.unwrap();
        let due = store.due().await.into_iter().filter(|it| it.unattended_for < HOUR);
        assert_eq!(due.map(|it| it.id).collect::<String>(), renewed);
    }
    store.forget_api_keys(vec![("k".into(), "target".into())]).await.unwrap();
    assert_eq!(store.due().await.into_iter().map(|it| it.id).collect::<String>(), "ac");
}
