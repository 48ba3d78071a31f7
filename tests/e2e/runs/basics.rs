//! Background runs, from their start to their result.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::common::*;
use crate::support::*;

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

#[tokio::test]
async fn a_background_run_is_accepted_at_once_and_keeps_its_result() {
    let mut provider = Provider::start().await;
    let mut gateway = Setup::new().restartable().provider(&provider).start().await;
    let (runs, before) = (gateway.runs(), now());
    let metadata = json!({"ticket": 7, "tags": ["é", "<b>"]});
    let body = json!({"input": "hello", "background": true, "metadata": metadata});
    let response = runs.posting(&body).send().await.unwrap();
    let run = runs.run_of(&response);
    assert_eq!(response.status(), 202);
    let accepted: Value = serde_json::from_str(&response.text().await.unwrap()).unwrap();
    assert_includes(
        &accepted,
        &json!({"runId": run.id, "profile": "default", "status": "running", "pending": [], "result": null, "error": null, "metadata": metadata}),
    );
    assert!(run.id.starts_with("run_") && run.id.len() == 36, "{}", run.id);

    let asked = provider.next().await.say("hi there");
    assert!(!asked.to_string().contains("ticket"));
    let ended = run.wait().await;
    assert_includes(
        &ended,
        &json!({"status": "completed", "result": "hi there", "output": null, "error": null, "metadata": metadata,
                "usage": {"total_tokens": 9}, "threadId": accepted["threadId"], "createdAt": accepted["createdAt"]}),
    );
    let time = |key: &str| ended[key].as_u64().unwrap();
    assert!([before, time("createdAt"), time("updatedAt"), now()].is_sorted(), "{ended}");
    let thread = ended["threadId"].as_str().unwrap();
    assert_eq!(said(&gateway, thread).await, json!(["hello", "hi there"]));

    gateway.crash_and_restart().await;
    assert_eq!(run.get().await, ended);
}

#[tokio::test]
async fn every_front_names_its_run_in_a_header() {
    let gateway = Setup::new().start().await;
    let parts = json!([{"type": "text", "text": "hi"}]);
    for (route, body) in [
        ("/v1/runs", json!({"input": "hi", "threadId": "0"})),
        ("/v1/runs", json!({"input": "hi", "threadId": "1", "stream": false})),
        ("/v1/ai-sdk/chat", json!({"id": "2", "message": {"role": "user", "parts": parts}})),
        (
            "/v1/ag-ui",
            json!({"threadId": "3", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "hi"}]}),
        ),
    ] {
        let request = http().post(gateway.url(route)).bearer_auth(&gateway.token);
        let response = request.body(body.to_string()).send().await.unwrap();
        let run = gateway.runs().run_of(&response);
        response.text().await.unwrap();
        let thread = body.get("threadId").unwrap_or(&body["id"]);
        assert_includes(
            &run.get().await,
            &json!({"status": "completed", "result": "hi", "threadId": thread}),
        );
        assert_eq!(shown_text(&run.records().await), "hi");
    }
}

#[tokio::test]
async fn a_failed_run_has_its_turns_kind_and_message() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let run = gateway.runs().start(json!({"input": "go"})).await;
    provider.next().await.refuse(401, "text/plain", "bad key");
    let failed = run.wait().await;
    assert_ended(&failed, "failed", "provider_key");
    assert_has(&failed["error"]["message"], "bad key");

    let run = gateway.runs().start(json!({"input": "go", "maxSteps": 1})).await;
    provider.next().await.call(&[("any", "{}")]);
    assert_ended(&run.wait().await, "failed", "max_steps");
}

#[tokio::test]
async fn an_output_schema_holds_across_parking_and_a_restart() {
    let mut gateway = parking().start().await;
    let schema =
        json!({"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}});
    let (good, request) = parked(&gateway, calling(json!({"outputSchema": schema}))).await;
    let (bad, other) = parked(&gateway, calling(json!({"outputSchema": schema}))).await;
    gateway.crash_and_restart().await;
    good.respond(&request, r#"{"n": 3}"#).await;
    bad.respond(&other, r#"{"n": "three"}"#).await;
    assert_eq!(good.reaches("completed").await["output"], json!({"n": 3}));
    let failed = bad.wait().await;
    assert_ended(&failed, "failed", "invalid_output");
    assert_eq!(failed["output"], Value::Null);
}

#[tokio::test]
async fn wait_returns_when_a_run_waits_or_ends_or_the_time_is_up() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let run = gateway.runs().start(calling(json!({}))).await;
    let first = provider.next().await;
    let started = Instant::now();
    let (status, unchanged) = run.try_get("?wait=200ms").await;
    assert_eq!((status, &unchanged["status"]), (200, &json!("running")));
    assert!(started.elapsed() >= Duration::from_millis(200));

    let after_the_wait_began = async |reply: Exchange, write: fn(Exchange) -> Value| {
        run.try_get("?wait=20ms").await;
        write(reply)
    };
    let (waiting, _) =
        tokio::join!(run.wait(), after_the_wait_began(first, |it| it.call(&[("host__t", "{}")])));
    assert_eq!(waiting["status"], "waiting");
    assert_eq!(run.wait().await["pending"], waiting["pending"]);

    run.respond(&waiting["pending"][0], "found").await;
    let second = provider.next().await;
    let (one, two, _) =
        tokio::join!(run.wait(), run.wait(), after_the_wait_began(second, |it| it.say("done")));
    assert_includes(&one, &json!({"status": "completed", "usage": {"total_tokens": 18}}));
    assert_eq!(one, two);
}

#[tokio::test]
async fn a_key_names_one_background_run_however_often_it_is_posted() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let runs = gateway.runs();
    let post = |input| {
        let body = json!({"input": input, "background": true});
        HttpLease::outcome(runs.posting(&body).header("idempotency-key", "k"))
    };
    let answers = futures_util::future::join_all(["go"; 8].map(post)).await;
    let ids = runs.ids("").await;
    assert_eq!(ids.len(), 1);
    assert!(answers.iter().all(|it| it.0 == 202 && it.1["runId"] == ids[0]), "{answers:?}");
    provider.next().await.say("once");
    let ended = runs.run(&ids[0]).wait().await;
    assert_eq!(post("go").await, (202, ended));
    assert_eq!(post("something else").await.0, 422);
    assert_eq!(gateway.me(&gateway.token).await["usage"]["turns"], 1);
}

#[tokio::test]
async fn fifty_keyed_runs_give_their_first_results_after_a_restart() {
    let mut gateway = Setup::new().restartable().without_rates().start().await;
    let runs = gateway.runs();
    let post_all = async || {
        let mut answers = Vec::new();
        for number in 0..50 {
            let body = json!({"input": format!("job {number}"), "stream": number % 2 == 0});
            let request = runs.posting(&body).header("idempotency-key", number);
            let response = request.send().await.unwrap();
            let (id, records) = (runs.run_of(&response).id, streamed(response).await);
            assert_eq!(records.last().unwrap()["result"], body["input"]);
            answers.push((id, records));
        }
        answers
    };
    let first = post_all().await;
    gateway.crash_and_restart().await;
    assert_eq!(post_all().await, first);
    assert!(!gateway.log().contains("lease started"));
}
