//! Answers, steers and stops.

use jangate_protocol::runs::RunStatus;

use super::fixtures::*;
use super::store;
use crate::runs::CommandEffect::{Steer, Stop};
use crate::runs::*;

#[tokio::test]
async fn an_answer_closes_all_of_its_requests_or_none_and_only_once() {
    let store = store().await;
    store.begin(queued("a"), &["z", "x", "y"], sleep(0)).await;
    assert_eq!(store.tell("a", answer(&["x", "no"])).await, Commanded::UnknownRequest("no".into()));
    assert_eq!(store.pending("a").await, ["z", "x", "y"]);
    assert!(store.ready().await.is_empty());

    assert_eq!(store.tell("a", answer(&["x"])).await, Commanded::Added);
    assert_eq!(store.tell("a", answer(&["y", "x"])).await, Commanded::NotOpen("x".into()));
    assert_eq!(store.shown("a").await.status, RunStatus::Waiting);
    store.advance(HOUR);
    let claimed = store.claim("a").await;
    assert_eq!((claimed.grant.as_str(), claimed.last_command), ("renewed", 1));
    let [(first, age), (second, _)] = &claimed.requests[..] else { panic!() };
    assert!(first == "z" && second == "y" && (HOUR..2 * HOUR).contains(age) && claimed.age >= *age);

    assert_eq!(store.tell("a", answer(&["y", "z"])).await, Commanded::Added);
    assert_eq!(store.shown("a").await.status, RunStatus::Running);
    store.audit().await;
}

#[tokio::test]
async fn of_answers_that_race_one_wins() {
    let store = store().await;
    store.begin(queued("a"), &["r"], sleep(0)).await;
    let tell = || store.tell("a", answer(&["r"]));
    let outcomes: [_; 4] = tokio::join!(tell(), tell(), tell(), tell()).into();
    assert_eq!(outcomes.iter().filter(|it| **it == Commanded::Added).count(), 1);
}

#[tokio::test]
async fn an_answer_clears_crashes_and_replaces_any_tie_but_a_lasting_one() {
    let store = store().await;
    let (always, unless) = (Some(Tie::Always), Some(Tie::UnlessWaiting));
    for (id, tie, tied_to, expected) in [
        ("a", always, None, always),
        ("b", unless, None, None),
        ("c", unless, Some("other"), unless),
        ("d", None, Some("other"), unless),
    ] {
        store.begin(NewRun { tie, ..queued(id) }, &["r"], Next::HandOn { is_crash: true }).await;
        let (request_ids, tied_to) = (vec!["r".into()], tied_to.map(String::from));
        store.tell(id, CommandEffect::Answer { request_ids, grant: String::new(), tied_to }).await;
        let claimed = store.claim(id).await;
        assert_eq!((claimed.tie, claimed.crashes), (expected, 0), "{id}");
    }
    assert_eq!(store.recover_runs(NODE).await.unwrap(), 2);
}

#[tokio::test]
async fn a_steer_wakes_only_a_run_that_has_begun_and_does_not_wait() {
    let store = store().await;
    store.begin(queued("waits"), &["r"], sleep(0)).await;
    store.begin(queued("sleeps"), &[], sleep(0)).await;
    store.admit(queued("new")).await;
    store.keep(commit("new", store.claim("new").await.head.fence, sleep(0))).await;
    for (id, wakes) in [("waits", false), ("new", false), ("sleeps", true)] {
        assert_eq!(store.tell(id, Steer).await, Commanded::Added);
        assert_eq!(store.claim_run(id, NODE).await.unwrap().is_some(), wakes, "{id}");
    }
}

#[tokio::test]
async fn a_stop_closes_requests_now_and_later_and_is_the_last_command() {
    let store = store().await;
    store.begin(queued("a"), &["r"], Next::GoOn).await;
    assert_eq!(store.tell("a", Stop).await, Commanded::Added);
    store.keep(Commit { asked: asked(&["late"]), ..commit("a", 0, Next::GoOn) }).await;
    assert_eq!(store.shown("a").await.status, RunStatus::Running);
    for effect in [Stop, Steer, answer(&["r"])] {
        assert_eq!(store.tell("a", effect).await, Commanded::TooLate);
    }
    assert_eq!(store.commands("a", 0).await.unwrap().len(), 1);
    store.begin(queued("ended"), &[], end()).await;
    for id in ["ended", "unknown"] {
        assert_eq!(store.tell(id, Stop).await, Commanded::TooLate);
    }
}

#[tokio::test]
async fn commands_are_bounded_until_they_are_absorbed_but_a_stop_is_not() {
    let store = store().await;
    store.begin(queued("a"), &[], Next::GoOn).await;
    let capped = |effect| NewCommand {
        body: "x".repeat(500),
        effect,
        caps: Caps { bytes: 1000, ..NO_CAPS },
    };
    assert_eq!(store.add_command("a", capped(Steer)).await.unwrap(), Commanded::TooMany);
    for _ in 0..256 {
        assert_eq!(store.tell("a", Steer).await, Commanded::Added);
    }
    assert_eq!(store.tell("a", Steer).await, Commanded::TooMany);
    store.keep(Commit { absorbed: vec![255], ..commit("a", 0, Next::GoOn) }).await;
    assert_eq!(store.tell("a", Steer).await, Commanded::Added);
    assert_eq!(store.add_command("a", capped(Stop)).await.unwrap(), Commanded::Added);
    let numbers = store.commands("a", 253).await.unwrap().into_iter().map(|it| it.number);
    assert_eq!(numbers.collect::<Vec<_>>(), [254, 256, 257, 258]);
    store.audit().await;
}
