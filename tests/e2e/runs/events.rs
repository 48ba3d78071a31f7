//! A run's records, for any number of viewers from any cursor.

use reqwest::Method;

use super::common::*;
use crate::support::*;

/// Checks that a viewer who comes back after any of these records gets exactly the rest.
async fn assert_resumes_everywhere(run: &Run, seen: &[(u64, Value)]) {
    for (index, (id, _)) in seen[..seen.len() - 1].iter().enumerate() {
        let mut viewer = run.events(Some(*id)).await;
        while viewer.last_id() < seen.last().unwrap().0 {
            viewer.next().await.expect("the stream ended early");
        }
        assert_eq!(shown_apart(&viewer.seen), shown_apart(&seen[index + 1..]), "after {id}");
    }
}

/// The records with each stretch of tokens joined, since the store may merge those.
fn shown_apart(seen: &[(u64, Value)]) -> Vec<(u64, Value)> {
    let both_tokens =
        |a: &(u64, Value), b: &(u64, Value)| a.1["type"] == "token" && b.1["type"] == "token";
    let join = |stretch: &[(u64, Value)]| match stretch.last().unwrap() {
        (id, last) if last["type"] == "token" => {
            (*id, json!(shown_text(stretch.iter().map(|it| &it.1))))
        }
        other => other.clone(),
    };
    seen.chunk_by(both_tokens).map(join).collect()
}

#[tokio::test]
async fn every_cursor_resumes_while_a_run_is_live_parked_or_ended_and_after_a_restart() {
    let mut provider = Provider::start().await;
    let mut gateway = parking().provider(&provider).start().await;
    let run = gateway.runs().start(calling(json!({}))).await;
    let (mut viewer, mut reply) = (run.events(None).await, provider.next().await);
    for word in ["one ", "zwei é ", "three\n\ndata: 4 "] {
        reply.token(word);
        assert_eq!(viewer.until("token").await["text"], word);
    }
    assert_resumes_everywhere(&run, &viewer.seen).await;

    reply.call(&[("host__t", "{}")]);
    let request = viewer.until("tool_request").await;
    assert_eq!(run.get().await["pending"], json!([request]));
    until_no_lease(&gateway).await;
    assert_resumes_everywhere(&run, &viewer.seen).await;
    gateway.crash_and_restart().await;
    assert_resumes_everywhere(&run, &viewer.seen).await;

    let mut returned = run.events(Some(viewer.last_id())).await;
    run.respond(&request, "found").await;
    provider.next().await.say("five");
    assert_eq!(
        types(&returned.rest().await),
        "tool_result step request_provenance token turn_usage done result"
    );
    let seen = [viewer.seen, returned.seen].concat();
    assert!(seen.is_sorted_by(|a, b| a.0 < b.0), "{seen:?}");
    assert_resumes_everywhere(&run, &seen).await;
    gateway.crash_and_restart().await;
    assert_resumes_everywhere(&run, &seen).await;

    let schema: Value =
        serde_json::from_str(include_str!("../../../protocol/schema.json")).unwrap();
    for (_, record) in &seen {
        assert!(conforms(&schema, &schema["output"], record), "{record}");
    }
    let last = seen.last().unwrap().0;
    let resumed = run.request(Method::GET, "/events").header("last-event-id", last);
    assert_eq!(HttpLease::outcome(resumed).await.0, 204);
    assert_eq!(run.try_get(&format!("/events?after={last}")).await.0, 204);
}

#[tokio::test]
async fn viewers_and_the_runs_own_response_get_the_same_and_none_holds_up_another() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let (run, response) = gateway.runs().stream(json!({"input": "go"})).await;
    let (mut eager, mut slow) = (run.events(None).await, run.events(None).await);
    drop(run.events(None).await);
    let (mut reply, mut text) = (provider.next().await, String::new());
    // More than a journal keeps in memory.
    for number in 0..150 {
        let token = format!("{number:04}{} ", "x".repeat(4000));
        reply.token(&token);
        text += &token;
    }
    reply.finish("stop");
    let records = eager.rest().await;
    assert!(eager.text() == text);
    for other in [slow.rest().await, streamed(response).await, run.records().await] {
        assert!(shown_text(&other) == text && other.last() == records.last());
        assert_eq!(types(&other), types(&records));
    }
}

#[tokio::test]
async fn a_viewer_of_a_queued_run_waits_for_its_start() {
    let gateway = parking().start().await;
    let (first, request) = parked(&gateway, calling(json!({"threadId": "t"}))).await;
    let queued =
        gateway.runs().start(json!({"input": "next", "threadId": "t", "onBusy": "enqueue"})).await;
    let mut viewer = queued.events(None).await;
    first.respond(&request, "x").await;
    assert_eq!(
        types(&viewer.rest().await),
        "init step request_provenance token turn_usage done result"
    );
}

#[tokio::test]
async fn the_header_wins_over_the_query_as_a_browser_that_reconnects_needs() {
    let gateway = Setup::new().start().await;
    let run = gateway.runs().start(json!({"input": "a b"})).await;
    let mut viewer = run.events(None).await;
    viewer.rest().await;
    let [(first, _), .., (before_last, _), (last, result)] = &viewer.seen[..] else { panic!() };
    let request = run.request(Method::GET, &format!("/events?after={first}"));
    let response = request.header("last-event-id", *before_last).send().await.unwrap();
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let text = response.text().await.unwrap();
    let field = |name| text.lines().filter_map(|it| it.strip_prefix(name)).collect::<Vec<_>>();
    assert_eq!(field("id: "), [last.to_string()]);
    assert_eq!(json_lines(&field("data: ").join("\n")), std::slice::from_ref(result));
}

#[tokio::test]
async fn a_token_that_expires_ends_its_streams_and_not_the_run() {
    let mut provider = Provider::start().await;
    let gateway = parking().set("auth.expiry_grace", "100ms").provider(&provider).start().await;
    let brief = gateway.runs_with(&gateway.token_for("alice", &["--ttl", "5s"]).await);
    let (run, response) = brief.stream(calling(json!({}))).await;
    let (mut viewer, mut reply) = (run.events(None).await, provider.next().await);
    reply.token("before ");
    viewer.until("token").await;
    let cursor = viewer.last_id();
    assert_includes(
        viewer.rest().await.last().unwrap(),
        &json!({"type": "error", "code": "unauthenticated", "kind": "unauthenticated"}),
    );
    assert_eq!(viewer.last_id(), cursor);
    assert_eq!(streamed(response).await.last().unwrap()["error"]["kind"], "unauthenticated");

    // It also parks, and goes on, with no token of its own.
    let run = gateway.runs().run(&run.id);
    reply.call(&[("host__t", "{}")]);
    let request = run.pending().await;
    until_no_lease(&gateway).await;
    run.respond(&request, "found").await;
    provider.next().await.say("after");
    assert_eq!(shown_text(&run.events(Some(cursor)).await.rest().await), "after");
    assert_eq!(run.get().await["status"], "completed");
}
