//! How much is stored of runs, and for how long.

use super::common::*;
use crate::support::*;

async fn until_gone(run: &Run) {
    until_it_says("the run's removal", async || run.try_get("").await.0 == 404).await;
}

#[tokio::test]
async fn open_runs_are_capped_for_each_user_whatever_they_are_doing() {
    let gateway = parking().set("limits.open_runs", "2").start().await;
    let runs = gateway.runs();
    parked(&gateway, calling(json!({"threadId": "t"}))).await;
    let queued = runs.start(json!({"input": "x", "threadId": "t", "onBusy": "enqueue"})).await;
    for is_background in [true, false] {
        let refused = runs.post(json!({"input": "x", "background": is_background})).await;
        assert_has(assert_refused(refused, 429, "quota_exceeded"), "limits.open_runs");
    }
    assert_eq!(runs.ids("").await.len(), 2);
    assert_eq!(
        gateway.runs_of("bob").await.start(json!({"input": "his"})).await.result().await,
        "his"
    );
    queued.cancel().await;
    assert_eq!(runs.start(json!({"input": "room"})).await.result().await, "room");
}

#[tokio::test]
async fn a_run_that_outgrows_its_users_storage_fails_and_later_ones_are_refused() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().set("limits.run_storage", "64KiB").provider(&provider).start().await;
    let run = gateway.runs().start(json!({"input": "go", "threadId": "t"})).await;
    let mut endless = provider.next().await;
    endless.token(&"long".repeat(32 << 10));
    let failed = run.wait().await;
    assert_ended(&failed, "failed", "quota_exceeded");
    assert_has(&failed["error"]["message"], "limits.run_storage");
    assert_eq!(said(&gateway, "t").await[0], "go");

    let refused = gateway.runs().post(json!({"input": "x", "background": true})).await;
    assert_has(assert_refused(refused, 429, "quota_exceeded"), "limits.run_storage");
    gateway.runs_of("bob").await.start(json!({"input": "his"})).await;
    gateway.request("DELETE", "/v1/threads/t", &gateway.token, Value::Null).await;
    gateway.runs().start(json!({"input": "there is room again"})).await;
}

#[tokio::test]
async fn an_ended_run_goes_after_the_retention_and_leaves_its_thread() {
    let gateway = parking().set("runs.retention", "1s").start().await;
    let (open, request) = parked(&gateway, calling(json!({}))).await;
    let (ended, response) = gateway.runs().stream(json!({"input": "x", "threadId": "t"})).await;
    streamed(response).await;
    until_gone(&ended).await;
    assert_refused(ended.try_get("/events").await, 404, "unknown_run");
    assert_eq!(gateway.runs().ids("").await, std::slice::from_ref(&open.id));
    assert_eq!(said(&gateway, "t").await, json!(["x", "x"]));
    assert_eq!(open.respond(&request, "still open").await.0, 200);
}

/// A finished run that has had `word` in its input, metadata, call, answer and steer.
async fn run_full_of(gateway: &Gateway, word: &str, more: Value) -> Run {
    let input = format!(r#"/call host__t {{"q": "{word}"}}"#);
    let body = calling(json!({"input": input, "metadata": {"note": word}}));
    let run = gateway.runs().start(with(body, more)).await;
    let request = run.pending().await;
    assert_eq!(run.steer(word).await.0, 202);
    assert_eq!(run.respond(&request, word).await.0, 200);
    assert_has(run.result().await, word);
    run
}

#[tokio::test]
async fn runs_go_with_their_thread_and_leave_no_content_on_disk() {
    let gateway = parking().start().await;
    let kept = run_full_of(&gateway, "keepsake", json!({"threadId": "kept"})).await;
    let bobs = gateway.runs_of("bob").await.start(json!({"input": "his", "threadId": "t"})).await;
    let mut socket = gateway.connect().await;
    socket.handshake().await;
    for is_over_http in [true, false] {
        let run = run_full_of(&gateway, "zebrafish", json!({"threadId": "t"})).await;
        assert!(!files_with(&gateway, "zebrafish").is_empty());
        if is_over_http {
            let deleted =
                gateway.request("DELETE", "/v1/threads/t", &gateway.token, Value::Null).await;
            assert!(deleted.0 < 300, "{deleted:?}");
            assert_refused(run.try_get("").await, 404, "unknown_run");
        } else {
            socket.ok("thread/delete", json!({"threadId": "t"})).await;
            until_gone(&run).await;
        }
        eventually("the content's removal", || files_with(&gateway, "zebrafish").is_empty()).await;
    }
    assert_eq!(gateway.runs().ids("").await, [kept.id]);
    assert_eq!(bobs.result().await, "his");
}

#[tokio::test]
async fn deleting_a_thread_ends_its_open_runs_and_none_brings_it_back() {
    for (is_parked, setup) in parked_and_not() {
        let mut gateway = setup.start().await;
        let runs = gateway.runs();
        let input = r#"/call host__t {"q": "zebrafish"}"#;
        let run = runs.start(calling(json!({"input": input, "threadId": "t"}))).await;
        runs.start(json!({"input": "zebrafish", "threadId": "t", "onBusy": "enqueue"})).await;
        let mut viewer = run.events(None).await;
        let request = viewer.until("tool_request").await;
        if is_parked {
            until_no_lease(&gateway).await;
        }
        let deleted = gateway.request("DELETE", "/v1/threads/t", &gateway.token, Value::Null).await;
        assert!(deleted.0 < 300, "{deleted:?}");
        let last = viewer.rest().await.pop().unwrap();
        assert!(last["type"] == "result" || last["type"] == "error", "{last}");
        assert_refused(run.respond(&request, "x").await, 404, "unknown_run");
        eventually("the content's removal", || files_with(&gateway, "zebrafish").is_empty()).await;

        gateway.crash_and_restart().await;
        assert_eq!(runs.ids("").await, [""; 0]);
        assert_eq!(gateway.read("/v1/threads").await["threads"], json!([]));
        assert_eq!(
            runs.start(json!({"input": "anew", "threadId": "t"})).await.result().await,
            "anew"
        );
    }
}

#[tokio::test]
async fn an_ephemeral_run_can_ask_and_be_steered_and_nothing_of_it_reaches_the_disk() {
    let mut gateway = parking().start().await;
    let run = run_full_of(&gateway, "zebrafish", json!({"ephemeral": true})).await;
    assert!(run.id.starts_with("eph_"));
    assert_eq!(run.get().await["threadId"], Value::Null);
    assert_has(shown_text(&run.records().await), "zebrafish");
    assert_eq!(gateway.log().matches("lease started").count(), 1, "it must not park");

    let open = gateway
        .runs()
        .start(paying(json!({"ephemeral": true, "metadata": {"a": "zebrafish"}})))
        .await;
    open.pending().await;
    assert_eq!(files_with(&gateway, "zebrafish").first(), None);
    assert!(!gateway.log().contains("zebrafish"));
    gateway.crash_and_restart().await;
    for run in [run, open] {
        assert_refused(run.try_get("").await, 404, "unknown_run");
    }
}
