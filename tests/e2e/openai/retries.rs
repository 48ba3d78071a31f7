//! A retry never repeats a tool that ran.

use super::common::*;
use crate::support::*;

fn setup() -> Setup {
    Setup::with_builtins().restartable().set("providers.p.max_retries", "0")
}

/// As OpenAI's own clients number their tries.
fn on_try(caller: &Caller, count: u32) -> Caller {
    caller.header("x-stainless-retry-count", count)
}

async fn run_count(gateway: &Gateway) -> usize {
    gateway.runs().ids("").await.len()
}

#[tokio::test]
async fn a_failure_after_a_tool_has_a_status_that_no_client_retries() {
    let (_gateway, mut provider, caller) = scripted(setup()).await;
    for (route, body) in on_both("go") {
        let reply = caller.send(route, body);
        provider.next().await.call(&[("ls", "{}")]);
        provider.next().await.refuse(503, "text/plain", "down");
        assert_has(refused(reply, 424, "provider_unavailable", false).await, "had called tools");
    }
}

#[tokio::test]
async fn after_a_hang_up_a_retry_starts_again_only_if_no_tool_was_called() {
    let (gateway, mut provider, caller) = scripted(setup()).await;
    for (route, body) in on_both("go") {
        let first = on_try(&caller, 0).send(route, body.clone());
        let _unanswered = provider.next().await;
        first.abort();
        let second = on_try(&caller, 1).send(route, body.clone());
        provider.next().await.call(&[("ls", "{}")]);
        let _unanswered = provider.next().await;
        second.abort();
        let runs = run_count(&gateway).await;
        refused(on_try(&caller, 2).send(route, body.clone()), 424, "hung_up", false).await;
        assert_eq!(run_count(&gateway).await, runs);

        // The same words as a new request are a new run. A retry after its lost reply gets that reply.
        let again = on_try(&caller, 0).send(route, body.clone());
        provider.next().await.call(&[("ls", "{}")]);
        provider.next().await.say("done");
        let (lost, retried) = (ok(again).await, on_try(&caller, 1).post(route, body).await);
        assert_eq!((&retried["id"], run_count(&gateway).await), (&lost["id"], runs + 1));
        assert_has(retried, "done");
    }
}

#[tokio::test]
async fn after_a_crash_a_retry_is_refused_unless_the_first_try_is_known_to_have_failed_harmlessly()
{
    let (mut gateway, mut provider, caller) = scripted(setup()).await;
    let failing = on_try(&caller, 0).send(CHAT, asking("harmless"));
    provider.next().await.refuse(503, "text/plain", "down");
    refused(failing, 503, "provider_unavailable", true).await;
    let cut = on_try(&caller, 0).send(CHAT, with(asking("acting"), json!({"stream": true})));
    provider.next().await.call(&[("ls", "{}")]);
    let _open = (cut.await, provider.next().await);
    gateway.crash_and_restart().await;

    refused(
        on_try(&caller, 1).send(CHAT, with(asking("acting"), json!({"stream": true}))),
        424,
        "attempt_lost",
        false,
    )
    .await;
    let retry = on_try(&caller, 1).send(CHAT, asking("harmless"));
    provider.next().await.say("ok");
    ok(retry).await;
}

#[tokio::test]
async fn an_idempotency_key_gets_the_first_requests_reply() {
    let gateway = Setup::new().start().await;
    for (route, body) in on_both("once") {
        let caller = Caller::of(&gateway).header("idempotency-key", route);
        assert_eq!(
            caller.post(route, body.clone()).await["id"],
            caller.post(route, body.clone()).await["id"]
        );
        refused(caller.send(route, with(body, json!({"temperature": 1}))), 422, "", false).await;
    }
    assert_eq!(run_count(&gateway).await, 2);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn another_node_finds_the_first_try_the_agents_own_calls_and_a_chain() {
    let (mut provider, mut cluster) = (Provider::start().await, Cluster::without_nodes().await);
    cluster.grow_to(2, || Setup::with_builtins().provider(&provider)).await;
    let [one, other] = [0, 1].map(|index| Caller::of(&cluster.nodes[index]));
    let tools = json!({"tools": functions(&["f"])});
    let reply = on_try(&one, 0).send(CHAT, with(asking("go"), tools.clone()));
    provider.next().await.call(&[("ls", "{}"), ("host__f", "{}")]);
    let completion = ok(reply).await;
    assert_eq!(
        on_try(&other, 1).post(CHAT, with(asking("go"), tools.clone())).await["id"],
        completion["id"]
    );

    let messages = [vec![user("go")], answered(&completion, &["a"])].concat();
    let reply = other.send(CHAT, with(json!({"messages": messages}), tools.clone()));
    assert_eq!(
        provider.next().await.say("done")["messages"][2]["tool_calls"][0]["function"]["name"],
        "ls"
    );
    ok(reply).await;

    let first = one.post(RESPONSES, with(json!({"input": "go", "background": true}), tools)).await;
    let events = other.request("GET", &format!("{}?stream=true", route_of(&first))).send();
    let mut events = Stream::new(events.await.unwrap());
    provider.next().await.call(&[("host__f", "{}")]);
    let reply = other.send(
        RESPONSES,
        results_for(&events.until("response.completed").await["response"], &["a"]),
    );
    assert_eq!(provider.next().await.say("done")["messages"][3]["content"], "a");
    assert_eq!(one.call("DELETE", &route_of(&ok(reply).await)).await.0, 200);
}

#[tokio::test]
async fn the_retry_of_a_refused_request_does_not_get_an_earlier_requests_reply() {
    let (_gateway, mut provider, caller) =
        scripted(setup().set("limits.leases_per_user", "1")).await;
    let earlier = on_try(&caller, 0).send(CHAT, asking("poll"));
    provider.next().await.call(&[("ls", "{}")]);
    provider.next().await.say("old");
    ok(earlier).await;
    let other = caller.send(CHAT, asking("other"));
    let exchange = provider.next().await;
    refused(on_try(&caller, 0).send(CHAT, asking("poll")), 429, "rate_limit_exceeded", true).await;
    exchange.say("done");
    ok(other).await;
    let retry = on_try(&caller, 1).send(CHAT, asking("poll"));
    provider.next().await.say("new");
    assert_eq!(message(&ok(retry).await)["content"], "new");
}
