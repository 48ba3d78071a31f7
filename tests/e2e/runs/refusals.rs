//! Requests that are malformed, or not their sender's to make, change nothing.

use reqwest::Method;

use super::common::*;
use crate::support::*;

/// What each route of one run answers to a well-formed request.
async fn on_every_route(run: &Run, request: &Value) -> [(u16, Value); 6] {
    [
        run.try_get("").await,
        run.try_get("?wait=5m").await,
        run.try_get("/events").await,
        run.respond(request, "not theirs").await,
        run.steer("not theirs").await,
        run.cancel().await,
    ]
}

#[tokio::test]
async fn a_bad_body_starts_no_run_even_if_that_would_only_queue() {
    let gateway = parking().start().await;
    let runs = gateway.runs();
    parked(&gateway, calling(json!({"threadId": "busy"}))).await;
    for (bad, status, words) in [
        (json!({"input": " "}), 400, "blank"),
        (json!({"input": 5}), 400, "input"),
        (json!({"approve": "maybe"}), 400, "approve"),
        (json!({"onBusy": "wait"}), 400, "onBusy"),
        (json!({"background": "yes"}), 400, "background"),
        (json!({"metadata": [1]}), 400, "metadata"),
        (json!({"metadata": {"a": "x".repeat(16 << 10)}}), 400, "metadata"),
        (json!({"tools": [{"description": "no name"}]}), 400, "name"),
        (json!({"tools": [read_tool("t"), read_tool("t")]}), 400, "`t`"),
        (json!({"threadId": "a\nb"}), 400, "control"),
        (json!({"cwd": "a/../b"}), 400, "`..`"),
        (json!({"cwd": "x".repeat(256)}), 400, "too long"),
        (json!({"cwd": "x".repeat(1 << 20)}), 400, "too long"),
        (json!({"model": " "}), 400, "blank"),
        (json!({"systemPrompt": " "}), 400, "blank"),
        (json!({"ephemeral": true, "threadId": "t"}), 400, "threadId"),
        (json!({"maxSteps": 0}), 400, "maxSteps"),
        (json!({"outputSchema": 5}), 400, "outputSchema"),
        (json!({"backround": true}), 400, "backround"),
        (json!({"model": "other/model"}), 403, "allows only"),
        (json!({"builtins": true}), 403, "built-in"),
    ] {
        for place in [json!({}), json!({"threadId": "busy", "onBusy": "enqueue"})] {
            let body = with(with(json!({"input": "x", "background": true}), place), bad.clone());
            let (got, problem) = runs.post(body.clone()).await;
            assert_eq!(got, status, "{body}: {problem}");
            assert_has(&problem["detail"], words);
        }
    }
    assert_eq!(runs.ids("").await.len(), 1);
}

#[tokio::test]
async fn a_bad_query_cursor_answer_or_steer_names_its_fault_and_changes_nothing() {
    let gateway = parking().start().await;
    let runs = gateway.runs();
    let (approval, prompt) = parked(&gateway, paying(json!({}))).await;
    let (run, request) = parked(&gateway, calling(json!({}))).await;
    let before = runs.list("").await;

    let (id, far) = (&request["request_id"], format!("/{}/events?after={}", run.id, 1u64 << 50));
    for (route, words) in [
        ("?status=done".into(), "status"),
        ("?limit=0".into(), "limit"),
        ("?limit=201".into(), "limit"),
        ("?limit=many".into(), "limit"),
        ("?cursor=nonsense".into(), "cursor"),
        (format!("?cursor=99999999999999999999-{}", run.id), "cursor"),
        (format!("/{}?wait=soon", run.id), "wait"),
        (format!("/{}?wait=-1s", run.id), "wait"),
        (format!("/{}?wait=6m", run.id), "wait"),
        (format!("/{}/events?after=-1", run.id), "Last-Event-ID"),
        (format!("/{}/events?after={}", run.id, u64::MAX), "no such event"),
        (far, "no such event"),
    ] {
        let refused = HttpLease::outcome(runs.request(Method::GET, &route)).await;
        assert_has(assert_refused(refused, 400, "invalid_request"), words);
    }
    let resumed = run.request(Method::GET, "/events").header("last-event-id", "abc");
    assert_has(
        assert_refused(HttpLease::outcome(resumed).await, 400, "invalid_request"),
        "Last-Event-ID",
    );

    for (run, route, body, words) in [
        (&run, "/answers", json!({"content": "x"}), "requestId"),
        (&run, "/answers", json!({"requestId": id}), "content"),
        (&run, "/answers", json!({"requestId": "never", "content": "x"}), "never"),
        (&run, "/answers", json!({"requestId": id, "decision": "allow_once"}), "content"),
        (
            &run,
            "/answers",
            json!({"requestId": id, "content": "x", "decision": "deny"}),
            "decision",
        ),
        (&run, "/answers", json!({"requestId": id, "content": 5}), "content"),
        (&run, "/answers", json!({"requestId": id, "content": [{"type": "song"}]}), "content"),
        (&run, "/answers", json!({"requestId": id, "content": "x", "isEror": true}), "isEror"),
        (
            &approval,
            "/answers",
            json!({"requestId": prompt["request_id"], "content": "x"}),
            "decision",
        ),
        (
            &approval,
            "/answers",
            json!({"requestId": prompt["request_id"], "decision": "yes"}),
            "allow_once",
        ),
        (&run, "/steer", json!({}), "input"),
        (&run, "/steer", json!({"input": " "}), "blank"),
        (&run, "/steer", json!({"input": 5}), "input"),
    ] {
        let (status, problem) = run.post(route, body.clone()).await;
        assert_eq!(status, 400, "{body}: {problem}");
        assert_has(&problem["detail"], words);
    }
    for route in ["/answers", "/steer"] {
        let torn = run.request(Method::POST, route).body(r#"{"input": "#);
        assert_refused(HttpLease::outcome(torn).await, 400, "invalid_request");
    }

    assert_eq!(runs.list("").await, before);
    run.respond(&request, "undisturbed").await;
    assert_eq!(run.result().await, "undisturbed");
}

#[tokio::test]
async fn another_users_run_looks_like_one_that_never_was_on_every_route() {
    let gateway = parking().start().await;
    let (bob, admin) =
        (gateway.runs_of("bob").await, gateway.token_for("root", &["--scope", "admin"]).await);
    for is_ephemeral in [false, true] {
        let run = gateway.runs().start(calling(json!({"ephemeral": is_ephemeral}))).await;
        let request = run.pending().await;
        let never = on_every_route(&bob.run(&format!("run_{:032}", 0)), &request).await;
        for outcome in never.clone() {
            assert_refused(outcome, 404, "unknown_run");
        }
        for other in [bob.clone(), gateway.runs_with(&admin)] {
            assert_eq!(on_every_route(&other.run(&run.id), &request).await, never);
            assert_eq!(other.ids("").await, [""; 0]);
        }
        for bad_id in ["nonsense", "run_", "%00", "run_%27%20OR%201=1", &run.id[..35]] {
            assert_eq!(on_every_route(&gateway.runs().run(bad_id), &request).await, never);
        }
        run.respond(&request, "undisturbed").await;
        assert_eq!(run.result().await, "undisturbed");
    }
}

#[tokio::test]
async fn a_profiles_scope_is_needed_on_every_route_of_its_runs() {
    let config = "[profiles.default]\n[profiles.staff]\nscope = 'staff'";
    let gateway = parking().config(config).start().await;
    let (plain, body) = (gateway.runs(), calling(json!({"profile": "staff", "background": true})));
    let staff = gateway.runs_with(&gateway.token_for("alice", &["--scope", "staff"]).await);
    assert_refused(plain.post(body.clone()).await, 403, "forbidden");
    let run = staff.start(body).await;
    let request = run.pending().await;
    for outcome in on_every_route(&plain.run(&run.id), &request).await {
        assert_has(assert_refused(outcome, 403, "forbidden"), "staff");
    }
    assert_eq!((plain.ids("").await, staff.ids("").await), (vec![], vec![run.id.clone()]));
    run.respond(&request, "undisturbed").await;
    assert_eq!(run.result().await, "undisturbed");
}

#[tokio::test]
async fn a_profile_can_forbid_a_runs_tools_and_steering() {
    let config = "[profiles.default]\nmethods = ['session/start', 'turn/start']\n\
                  [profiles.plain]\nclient_tools = false";
    let gateway = parking().config(config).start().await;
    let with_tools = calling(json!({"profile": "plain", "background": true}));
    assert_refused(gateway.runs().post(with_tools).await, 403, "forbidden");
    let (run, request) = parked(&gateway, calling(json!({}))).await;
    assert_has(assert_refused(run.steer("x").await, 403, "forbidden"), "turn/steer");
    run.respond(&request, "answers need no method").await;
    assert_eq!(run.result().await, "answers need no method");
}

#[tokio::test]
async fn a_run_with_a_bad_option_interrupts_nothing() {
    let gateway = parking().start().await;
    let (run, request) = parked(&gateway, calling(json!({"threadId": "t"}))).await;
    for is_background in [false, true] {
        for bad in [json!({"cwd": ".."}), json!({"model": ""}), json!({"systemPrompt": ""})] {
            let body = json!({"input": "x", "threadId": "t", "onBusy": "interrupt"});
            let body = with(with(body, bad), json!({"background": is_background}));
            assert_refused(gateway.runs().post(body).await, 400, "invalid_request");
        }
    }
    run.respond(&request, "undisturbed").await;
    assert_eq!(run.result().await, "undisturbed");
}

#[tokio::test]
async fn interrupting_a_run_through_a_shared_storage_needs_its_scope() {
    let config = "[profiles.default]\nstorage = 'one'\n\
                  [profiles.staff]\nscope = 'staff'\nstorage = 'one'";
    let gateway = parking().config(config).start().await;
    let staff = gateway.runs_with(&gateway.token_for("alice", &["--scope", "staff"]).await);
    let run = staff.start(calling(json!({"profile": "staff", "threadId": "t"}))).await;
    run.pending().await;
    let body = json!({"input": "instead", "threadId": "t", "onBusy": "interrupt"});
    for is_background in [false, true] {
        let body = with(body.clone(), json!({"background": is_background}));
        assert_has(assert_refused(gateway.runs().post(body).await, 403, "forbidden"), "staff");
    }
    assert_eq!(run.get().await["status"], "waiting");
    assert_eq!(staff.start(body).await.result().await, "instead");
    assert_ended(&run.get().await, "cancelled", "replaced");
}

#[tokio::test]
async fn steers_are_bounded_in_number_and_size_and_never_keep_out_the_answer() {
    let gateway = parking().without_rates().start().await;
    for (steer, room) in [("x".to_owned(), 256), ("x".repeat(4 << 20), 2)] {
        let (run, request) = parked(&gateway, calling(json!({}))).await;
        for _ in 0..room {
            assert_eq!(run.steer(&steer).await.0, 202);
        }
        assert_has(assert_refused(run.steer("x").await, 429, "quota_exceeded"), "steers");
        assert_eq!(run.respond(&request, "at last").await.0, 200);
        assert_eq!(run.cancel().await.0, 200);
    }
}
