//! One response: its events, its life in the background, and its end.

use super::common::*;
use crate::runs::common::files_with;
use crate::support::*;

fn background(input: &str) -> Value {
    json!({"input": input, "background": true})
}

fn number(event: &Value) -> u64 {
    event["sequence_number"].as_u64().unwrap()
}

#[tokio::test]
async fn a_streams_events_are_numbered_and_every_later_reading_gives_the_same() {
    let (mut gateway, mut provider, caller) = scripted(Setup::new().restartable()).await;
    let body = json!({"input": "hi", "stream": true, "instructions": "Be brief.", "metadata": {"a": "b"}, "tools": functions(&["f"])});
    let reply = caller.send(RESPONSES, body);
    let mut exchange = provider.next().await;
    exchange.think("hm").token("a").token("b");
    exchange.call(&[("host__f", r#"{"x":1}"#)]);
    let events = Stream::of(reply).await.rest().await;
    let kinds: Vec<_> = events
        .iter()
        .map(|it| it["type"].as_str().unwrap().trim_start_matches("response."))
        .collect();
    let expected = "created in_progress \
        output_item.added reasoning_summary_part.added reasoning_summary_text.delta reasoning_summary_text.done \
        reasoning_summary_part.done output_item.done \
        output_item.added content_part.added output_text.delta output_text.delta output_text.done content_part.done output_item.done \
        output_item.added function_call_arguments.delta function_call_arguments.done output_item.done completed";
    assert_eq!(kinds.join(" "), expected);
    assert!(events.iter().map(number).eq(0..20));
    let response = &events[19]["response"];
    assert_includes(
        response,
        &json!({"status": "completed", "instructions": "Be brief.", "metadata": {"a": "b"}, "background": false}),
    );
    assert_eq!((&*output_text(response), &response["usage"]["total_tokens"]), ("ab", &json!(9)));

    gateway.crash_and_restart().await;
    let route = route_of(response);
    assert_eq!(&caller.call("GET", &route).await.1, response);
    assert_eq!(caller.events_of(&format!("{route}?stream=true")).await, events);
    for after in [0, 10, 19] {
        assert_eq!(
            caller.events_of(&format!("{route}?stream=true&starting_after={after}")).await,
            events[after + 1..]
        );
    }
}

#[tokio::test]
async fn a_background_stream_is_resumed_across_a_crash_and_its_void_text_is_dropped() {
    let (mut gateway, mut provider, caller) =
        scripted(Setup::new().restartable().with_admin()).await;
    let mut events =
        Stream::of(caller.send(RESPONSES, with(background("hi"), json!({"stream": true})))).await;
    let route = route_of(&events.until("response.created").await["response"]);
    let mut cut = provider.next().await;
    let commits = gateway.gauge("store_commits_total").await;
    cut.token("stored ");
    events.until("response.output_text.delta").await;
    assert_eq!(caller.call("GET", &route).await.1["status"], "in_progress");
    until_it_says("a commit", async || gateway.gauge("store_commits_total").await > commits).await;
    cut.token("lost");
    let seen = number(&events.until("response.output_text.delta").await);
    gateway.crash_and_restart().await;

    provider.next().await.say("again");
    let rest = caller.events_of(&format!("{route}?stream=true&starting_after={seen}")).await;
    let deltas: String = rest.iter().filter_map(|it| it["delta"].as_str()).collect();
    assert!(
        deltas == "again" && rest.iter().map(number).is_sorted() && number(&rest[0]) > seen,
        "{rest:?}"
    );
    assert_eq!(output_text(&rest.last().unwrap()["response"]), "again");
}

#[tokio::test]
async fn one_that_queues_keeps_its_history_and_functions_and_can_be_cancelled_at_any_stage() {
    let (_gateway, mut provider, caller) =
        scripted(Setup::new().set("limits.leases_per_user", "1")).await;
    let running = caller.post(RESPONSES, background("first")).await;
    let mut exchange = provider.next().await;
    exchange.token("partial");
    let input = json!([user("a"), {"role": "assistant", "content": "b"}, user("c")]);
    let dropped = caller.post(RESPONSES, background("never")).await;
    let queued = caller
        .post(RESPONSES, json!({"input": input, "background": true, "tools": functions(&["f"])}))
        .await;
    assert_eq!((&queued["status"], &queued["tools"][0]["name"]), (&json!("queued"), &json!("f")));
    let mut events = Stream::new(
        caller.request("GET", &format!("{}?stream=true", route_of(&queued))).send().await.unwrap(),
    );
    assert_eq!(events.until("response.created").await["response"]["status"], "queued");
    let early = json!({"input": "x", "previous_response_id": running["id"]});
    assert_has(
        refused(caller.send(RESPONSES, early), 400, "invalid_request", false).await,
        "has not ended",
    );

    for response in [&dropped, &running] {
        assert_eq!(
            caller.call("POST", &format!("{}/cancel", route_of(response))).await.1["status"],
            "cancelled"
        );
    }
    exchange.abandoned().await;
    let exchange = provider.next().await;
    assert_eq!(exchange.conversation(), json!([["user", "a"], ["assistant", "b"], ["user", "c"]]));
    exchange.call(&[("host__f", "{}")]);
    assert_eq!(
        items(&events.until("response.completed").await["response"], "function_call").len(),
        1
    );
}

#[tokio::test]
async fn a_failure_or_a_cut_reply_is_its_status() {
    let (_gateway, mut provider, caller) = scripted(Setup::new()).await;
    let reply = caller.send(RESPONSES, json!({"input": "hi"}));
    let mut exchange = provider.next().await;
    exchange.token("a");
    exchange.finish("length");
    assert_includes(
        &ok(reply).await,
        &json!({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}),
    );

    let failing = caller.post(RESPONSES, background("hi")).await;
    provider.next().await.refuse(401, "text/plain", "no");
    let last =
        caller.events_of(&format!("{}?stream=true", route_of(&failing))).await.pop().unwrap();
    assert_eq!(
        (&last["type"], &last["response"]["status"]),
        (&json!("response.failed"), &json!("failed"))
    );
    assert_includes(
        &last["response"]["error"],
        &json!({"code": "server_error", "type": "provider_key"}),
    );
}

#[tokio::test]
async fn nobody_else_gets_at_one_and_deleting_the_last_of_a_chain_leaves_none_of_its_text() {
    let mut gateway = Setup::new().start().await;
    let (caller, mallory) = (
        Caller::of(&gateway),
        Caller::with_token(&gateway, &gateway.token_for("mallory", &[]).await),
    );
    let first = caller.post(RESPONSES, json!({"input": "private one"})).await;
    let after =
        |response: &Value| json!({"input": "private two", "previous_response_id": response["id"]});
    let second = caller.post(RESPONSES, after(&first)).await;
    let run = gateway.runs().start(json!({"input": "x"})).await;
    let no_response = json!({"id": run.id.replace("run_", "resp_r")});
    run.result().await;
    let unstored = caller.post(RESPONSES, json!({"input": "private three", "store": false})).await;
    assert_eq!(caller.call("DELETE", &route_of(&first)).await.1["deleted"], true);

    for (caller, response) in [
        (&mallory, &second),
        (&caller, &first),
        (&caller, &unstored),
        (&caller, &no_response),
        (&caller, &json!({"id": "resp_ré"})),
    ] {
        for (method, more) in
            [("GET", ""), ("GET", "?stream=true"), ("POST", "/cancel"), ("DELETE", "")]
        {
            let (status, body) =
                caller.call(method, &format!("{}{more}", route_of(response))).await;
            assert_eq!((status, &body["error"]["code"]), (404, &json!("response_not_found")));
        }
        refused(caller.send(RESPONSES, after(response)), 404, "previous_response_not_found", false)
            .await;
    }
    assert_eq!(output_text(&caller.call("GET", &route_of(&second)).await.1), "private two");
    assert_eq!(caller.call("DELETE", &route_of(&second)).await.0, 200);
    gateway.stop().await;
    assert_eq!(files_with(&gateway, "private"), Vec::<std::path::PathBuf>::new());
}

#[tokio::test]
async fn the_callers_call_waits_for_the_steps_other_calls_across_a_crash() {
    let (mut gateway, mut provider, caller) = scripted(Setup::with_crm().restartable()).await;
    let mut host = gateway.host(json!({})).await;
    let response =
        caller.post(RESPONSES, with(background("go"), json!({"tools": functions(&["f"])}))).await;
    provider.next().await.call(&[("host__f", "{}"), ("host__lookup", "{}")]);
    host.event("tool_request").await;
    assert_includes(
        &caller.call("GET", &route_of(&response)).await.1,
        &json!({"status": "in_progress", "output": []}),
    );
    gateway.crash_and_restart().await;

    let last =
        caller.events_of(&format!("{}?stream=true", route_of(&response))).await.pop().unwrap();
    assert_eq!(
        (&last["type"], items(&last["response"], "function_call").len()),
        (&json!("response.completed"), 1)
    );
}

#[tokio::test]
async fn a_stream_whose_token_ends_says_so_and_resumes_where_it_was() {
    let (gateway, mut provider, caller) =
        scripted(Setup::new().set("auth.expiry_grace", "1ms")).await;
    let response = caller.post(RESPONSES, background("hi")).await;
    let route = format!("{}?stream=true", route_of(&response));
    let mut exchange = provider.next().await;
    exchange.token("a");
    let brief = Caller::with_token(&gateway, &gateway.token_for("alice", &["--ttl", "8s"]).await);
    let mut events = Stream::new(brief.request("GET", &route).send().await.unwrap());
    let error = events.until("error").await;
    assert_eq!(
        (&error["code"], &error["error"]["code"]),
        (&json!("invalid_api_key"), &json!("invalid_api_key"))
    );
    exchange.say("b");
    let rest = caller.events_of(&format!("{route}&starting_after={}", number(&error))).await;
    assert_eq!(rest[0]["delta"], "b");
}
