//! What a run holds while it waits, and how long it may.

use super::common::*;
use crate::support::*;

#[tokio::test]
async fn parked_runs_hold_no_child_lease_or_buffer_and_are_answered_after_a_restart() {
    let setup = parking().with_admin().set("pool.warm", "0").set("limits.leases_per_user", "2");
    let mut gateway = setup.start().await;
    let mut waiting = Vec::new();
    for _ in 0..6 {
        waiting.push(parked(&gateway, calling(json!({}))).await);
    }
    eventually("the children's end", || process::children(gateway.pid).is_empty()).await;
    let holds_nothing = async || gateway.gauge("buffered_bytes").await == 0;
    until_it_says("an empty buffer", holds_nothing).await;

    assert!(gateway.stop().await.success());
    gateway.start_again().await;
    assert_eq!(gateway.runs().ids("status=waiting").await.len(), 6);
    assert!(!gateway.log().contains("lease started"));
    for (run, request) in &waiting {
        assert_eq!(run.respond(request, &run.id).await.0, 200);
    }
    for (run, _) in waiting {
        assert_eq!(run.result().await, run.id);
    }
}

#[tokio::test]
async fn a_run_that_is_answered_in_time_keeps_its_child() {
    let gateway = Setup::new().set("runs.park_after", "1h").start().await;
    let run = gateway.runs().start(paying(json!({}))).await;
    run.decide(&run.pending().await, "allow_once").await;
    run.respond(&run.pending().await, "paid").await;
    assert_eq!(run.result().await, "paid");
    assert_eq!(gateway.log().matches("lease started").count(), 1);
}

#[tokio::test]
async fn a_run_is_one_turn_of_its_users_however_often_it_parks() {
    let gateway = parking().set("limits.turns_per_minute", "1").start().await;
    let (run, prompt) = parked(&gateway, paying(json!({}))).await;
    run.decide(&prompt, "allow_once").await;
    let call = run.pending().await;
    until_no_lease(&gateway).await;
    run.respond(&call, "paid").await;
    let usage = run.reaches("completed").await["usage"].take();
    assert_includes(
        &gateway.me(&gateway.token).await["usage"],
        &json!({"turns": 1, "tokens": usage["total_tokens"]}),
    );
}

#[tokio::test]
async fn an_unanswered_run_fails_at_its_timeout_and_its_turn_is_saved() {
    for (_, setup) in parked_and_not() {
        let gateway = setup.set("runs.answer_timeout", "500ms").start().await;
        let run = gateway.runs().start(paying(json!({"threadId": "t"}))).await;
        let prompt = run.events(None).await.until("permission_request").await;
        assert_ended(&run.reaches("failed").await, "failed", "answer_timeout");
        assert_refused(run.decide(&prompt, "allow_once").await, 409, "not_pending");
        assert_eq!(messages(&gateway, "t").await[2]["status"], "interrupted");
    }
}

#[tokio::test]
async fn the_timeout_outlasts_a_restart() {
    let mut gateway = parking().set("runs.answer_timeout", "3s").start().await;
    let run = gateway.runs().start(calling(json!({}))).await;
    run.events(None).await.until("tool_request").await;
    until_no_lease(&gateway).await;
    gateway.crash_and_restart().await;
    assert_ended(&run.reaches("failed").await, "failed", "answer_timeout");
}

#[tokio::test]
async fn a_sockets_timeouts_for_answers_do_not_apply_to_a_run() {
    for (_, setup) in parked_and_not() {
        let gateway = setup.set("limits.answer_timeout", "200ms").start().await;
        let run = gateway.runs().start(calling(json!({}))).await;
        let request = run.pending().await;
        // This turn began to wait later, and has timed out.
        let (mut client, session) =
            gateway.client_in_session(json!({"tools": [read_tool("t")]})).await;
        assert_has(tags(&client.turn(&session, "/call host__t").await), "tool_request_cancelled");
        assert_eq!(run.respond(&request, "in time").await.0, 200);
        assert_eq!(run.result().await, "in time");
    }
}

#[tokio::test]
async fn a_run_that_works_for_too_long_ends_at_the_turn_timeout() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().set("limits.turn_timeout", "1s").provider(&provider).start().await;
    let run = gateway.runs().start(json!({"input": "go", "threadId": "t"})).await;
    provider.next().await.abandoned().await;
    let ended = run.wait().await;
    assert_eq!(ended["status"], "failed", "{ended}");
    assert_has(&ended["error"]["message"], "turn_timeout");
    assert_eq!(said(&gateway, "t").await, json!(["go"]));
}
