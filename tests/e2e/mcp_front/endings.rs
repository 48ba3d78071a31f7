//! Cancels, hang-ups, and calls that lose their token or their gateway.

use super::client::*;
use crate::runs::common::assert_ended;
use crate::support::*;

#[tokio::test]
async fn in_a_session_a_notification_cancels_and_a_hang_up_does_not() {
    let mut provider = Provider::start().await;
    let gateway = Setup::with_builtins().provider(&provider).start().await;
    let (client, arguments) =
        (Client::new(&gateway, OLD).await, json!({"input": "x", "threadId": "t"}));

    let mut call = client.begin(arguments.clone()).await;
    let exchange = provider.next().await;
    client.cancel(&call.id).await;
    exchange.abandoned().await;
    assert_has(tool_error(&call.result().await, "cancelled"), "stopped");

    let mut call = client.begin(arguments.clone()).await;
    provider.next().await.call(&[("shell", r#"{"command": "true"}"#)]);
    let question = call.question().await;
    client.cancel(&call.id).await;
    assert_eq!(call.finish().await.0[0]["params"]["requestId"], question["id"]);
    assert_ended(&call.run(&gateway).get().await, "cancelled", "cancelled");

    let call = client.begin(arguments.clone()).await;
    let (run, id) = (call.run(&gateway), call.id.clone());
    drop(call);
    provider.next().await.call(&[("ls", "{}")]);
    provider.next().await.say("done");
    assert_eq!(run.result().await, "done");
    client.cancel(&id).await;
    assert_eq!(run.get().await["status"], "completed");

    // Each message has its own connection, so a cancel can arrive first.
    let message = client.message("tools/call", json!({"name": "default", "arguments": arguments}));
    client.cancel(&message["id"]).await;
    tool_error(&client.begin_message(&message).await.result().await, "cancelled");
}

#[tokio::test]
async fn without_a_session_a_hang_up_cancels_in_any_round() {
    let mut provider = Provider::start().await;
    let gateway = Setup::with_builtins().provider(&provider).start().await;
    let client = Client::new(&gateway, NEW).await;
    for (has_question, token) in [(false, json!(1)), (false, Value::Null), (true, Value::Null)] {
        let params = json!({"arguments": {"input": "x"}, "_meta": {"progressToken": token}});
        let mut call = client.begin_with(params).await;
        if has_question {
            provider.next().await.call(&[("shell", r#"{"command": "true"}"#)]);
            let question = call.question().await;
            client.reply(&mut call, &question, form("allow_once")).await;
        }
        let (exchange, run) = (provider.next().await, call.run(&gateway));
        drop(call);
        exchange.abandoned().await;
        assert_ended(&run.reaches("cancelled").await, "cancelled", "hung_up");
    }
}

#[tokio::test]
async fn a_call_whose_token_expires_ends_with_an_error_and_its_run_goes_on() {
    let gateway = Setup::with_builtins().set("auth.expiry_grace", "100ms").start().await;
    let client = Client::new(&gateway, OLD).await;
    let brief =
        Client { token: gateway.token_for("alice", &["--ttl", "12s"]).await, ..client.clone() };
    let mut call = brief.begin(writing()).await;
    let question = call.question().await;
    let (withdrawals, response) = call.finish().await;
    assert_eq!(withdrawals[0]["params"]["requestId"], question["id"]);
    tool_error(&response["result"], "unauthenticated");
    assert_has(&response["result"]["content"][1], &format!("/v1/runs/{}", call.run_id));
    client.reply(&mut call, &question, form("allow_once")).await;
    assert_has(call.run(&gateway).result().await, "42x");
}

#[tokio::test]
async fn a_session_and_a_question_outlive_the_gateway() {
    let mut gateway = Setup::with_builtins().restartable().start().await;
    for revision in [OLD, NEW] {
        let client = Client::new(&gateway, revision).await;
        let mut call = client.begin(writing()).await;
        let question = call.question().await;
        gateway.crash_and_restart().await;
        let client = client.at(&gateway);
        client.reply(&mut call, &question, form("allow_once")).await;
        assert_has(call.run(&gateway).result().await, "42x");
        assert_eq!(answer(&client.call(json!({"input": "back"})).await), "back");
    }
}
