//! What an operator sees of runs: metrics, audit lines and traces.

use rustix::process::Signal;

use super::common::*;
use crate::operations::traces::{Collector, TRACE, attribute, traceparent};
use crate::support::*;

async fn until_it_has(gateway: &Gateway, samples: &[&str]) -> String {
    let mut page = String::new();
    for sample in samples {
        until_it_says(sample, async || {
            page = gateway.get(gateway.admin_url("/metrics")).await.1;
            page.contains(&format!("\njangate_{sample}\n"))
        })
        .await;
    }
    page
}

#[tokio::test]
async fn metrics_count_open_and_ended_runs_queueing_parks_recoveries_and_commits() {
    let mut provider = Provider::start().await;
    let mut gateway = parking().with_admin().provider(&provider).start().await;
    let runs = gateway.runs();
    let waiting = runs.start(calling(json!({"threadId": "private"}))).await;
    provider.next().await.call(&[("host__t", "{}")]);
    until_it_has(&gateway, &[r#"run_parks_total{profile="default"} 1"#]).await;
    let queue = json!({"input": "x", "threadId": "private", "onBusy": "enqueue"});
    let (failing, completing) = (runs.start(queue.clone()).await, runs.start(queue).await);
    let ephemeral = runs.start(json!({"input": "x", "ephemeral": true})).await;
    let reply = provider.next().await;
    let open = [("queued", 2), ("running", 1), ("waiting", 1)];
    let open = open.map(|(status, count)| format!(r#"runs_open{{status="{status}"}} {count}"#));
    until_it_has(&gateway, &open.each_ref().map(String::as_str)).await;
    reply.say("done");
    ephemeral.result().await;

    gateway.crash_and_restart().await;
    until_it_has(&gateway, &[&open[0], &open[2], r#"runs_open{status="running"} 0"#]).await;
    waiting.cancel().await;
    provider.next().await.refuse(401, "text/plain", "no");
    failing.reaches("failed").await;
    let _cut = provider.next().await;
    process::signal(gateway.child(3).await, Signal::KILL);
    // Neither a later claim nor a run that only parked is a recovery.
    provider.next().await.say("done");
    completing.result().await;
    let page = until_it_has(
        &gateway,
        &[
            r#"runs_ended_total{profile="default",status="completed"} 1"#,
            r#"runs_ended_total{profile="default",status="failed"} 1"#,
            r#"runs_ended_total{profile="default",status="cancelled"} 1"#,
            r#"run_queue_seconds_count{profile="default"} 2"#,
            r#"run_recoveries_total{profile="default"} 1"#,
            r#"run_parks_total{profile="default"} 0"#,
            r#"runs_open{status="queued"} 0"#,
            "store_errors_total 0",
        ],
    )
    .await;
    assert!(!page.contains("private") && !page.contains("alice"));
    let commits = gateway.gauge("store_commits_total").await;
    assert!(commits >= 6 && commits <= gateway.gauge("store_writes_total").await, "{page}");
}

#[tokio::test]
async fn the_stores_writes_follow_steps_and_not_tokens() {
    let gateway = Setup::new().with_admin().start().await;
    let run = gateway.runs().start(json!({"input": "word ".repeat(2000)})).await;
    assert_eq!(run.result().await.len(), 10_000);
    let writes = gateway.gauge("store_writes_total").await;
    assert!((1..40).contains(&writes), "{writes}");
}

#[tokio::test]
async fn the_audit_log_says_who_started_answered_steered_and_cancelled_and_holds_no_content() {
    let mut gateway = parking().set("auth.act_as", "true").start().await;
    let app = gateway.token_for("app", &["--scope", "act-as"]).await;
    let issued = gateway.request("POST", "/v1/tokens", &app, json!({"subject": "alice"})).await.1;
    let body = json!({"input": r#"/call host__pay {"to": "private"}"#, "threadId": "t", "metadata": {"a": "private"}});
    let (run, prompt) = parked(&gateway, paying(body)).await;
    assert_eq!(gateway.runs().post(json!({"input": "private", "threadId": "t"})).await.0, 409);
    let as_alice = gateway.runs_with(issued["token"].as_str().unwrap()).run(&run.id);
    assert_eq!(as_alice.decide(&prompt, "allow_once").await.0, 200);
    assert_eq!(run.decide(&prompt, "deny").await.0, 409);
    let call = run.pending().await;
    run.steer("private").await;
    run.respond(&call, "private").await;
    run.result().await;
    run.cancel().await;
    let (cancelled, _) = parked(&gateway, calling(json!({}))).await;
    cancelled.cancel().await;

    gateway.stop().await;
    let text = std::fs::read_to_string(gateway.data_dir().join("audit.jsonl")).unwrap();
    assert!(!text.contains("private") && !gateway.log().contains("private"), "{text}");
    let mut lines = json_lines(&text);
    lines.retain(|line| line["event"].as_str().unwrap().starts_with("run_"));
    let expected = [
        json!({"event": "run_admitted", "run": run.id, "profile": "default", "thread": "t"}),
        json!({"event": "run_answered", "run": run.id, "request": prompt["request_id"], "decision": "allow_once", "actor": {"subject": "app"}}),
        json!({"event": "run_steered", "run": run.id}),
        json!({"event": "run_answered", "run": run.id, "request": call["request_id"], "decision": null}),
        json!({"event": "run_ended", "run": run.id, "status": "completed", "kind": null}),
        json!({"event": "run_admitted", "run": cancelled.id}),
        json!({"event": "run_cancelled", "run": cancelled.id}),
        json!({"event": "run_ended", "run": cancelled.id, "status": "cancelled", "kind": "cancelled"}),
    ];
    assert_eq!(lines.len(), expected.len(), "{text}");
    for (line, expected) in lines.iter().zip(expected) {
        assert_includes(line, &with(expected, json!({"subject": "alice"})));
    }
    assert!(lines[0]["tokenId"].is_string() && lines[0]["tokenId"] != lines[1]["tokenId"]);
}

#[tokio::test]
async fn every_stretch_of_a_run_is_in_the_trace_that_started_it_and_has_its_id() {
    for (has_callers_trace, is_queued) in [(true, false), (false, false), (true, true)] {
        let (mut collector, mut gateway) = Collector::start(parking()).await;
        let runs = gateway.runs();
        let ahead = match is_queued {
            true => Some(parked(&gateway, calling(json!({"threadId": "t"}))).await.0),
            false => None,
        };
        let body = paying(json!({"background": true, "threadId": "t", "onBusy": "enqueue"}));
        let header = if has_callers_trace { traceparent() } else { "none".into() };
        let response = runs.posting(&body).header("traceparent", header).send().await.unwrap();
        let run = runs.run_of(&response);
        if let Some(ahead) = ahead {
            ahead.cancel().await;
        }
        let prompt = run.pending().await;
        until_no_lease(&gateway).await;
        gateway.stop().await;
        gateway.start_again().await;
        run.decide(&prompt, "allow_once").await;
        let call = run.pending().await;
        until_no_lease(&gateway).await;
        run.respond(&call, "private").await;
        run.result().await;

        let (mut spans, mut of_run) = (Vec::new(), Vec::new());
        while of_run.len() < 4 {
            spans.extend(collector.spans().await);
            of_run = spans.clone();
            of_run.retain(|span| attribute(&span.attributes, "jangate.run.id") == run.id);
        }
        let start = of_run.iter().find(|span| span.name == "start_run").unwrap();
        assert_eq!(hex::encode(&start.trace_id) == TRACE, has_callers_trace);
        assert!(of_run.iter().all(|span| span.trace_id == start.trace_id), "{of_run:?}");
        let turns = of_run.iter().filter(|span| span.name == "invoke_agent default");
        let ends: Vec<_> =
            turns.map(|span| attribute(&span.attributes, "jangate.turn.stop_reason")).collect();
        assert_eq!(ends, ["paused", "paused", "completed"]);
    }
}
