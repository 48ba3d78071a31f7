//! The turn slot, and answers to tool calls and prompts.

use crate::support::*;

fn turn() -> Value {
    json!({"sessionId": "S", "input": "go"})
}

#[tokio::test]
async fn the_gateway_itself_refuses_a_second_turn_and_a_new_handshake() {
    let gateway = Setup::new().puppets().start().await;
    let (mut client, mut child) = gateway.puppet_in_turn().await;
    let busy = client.err("turn/start", json!({"sessionId": "other", "input": "go"})).await;
    assert_eq!((&busy["code"], &busy["data"]), (&json!(-32001), &json!({"retryable": true})));
    assert_eq!(client.err("initialize", json!({})).await["code"], -32001);

    child
        .say(item(
            json!({"type": "token", "text": r#"{"jsonrpc":"2.0","method":"turn/completed"}"#}),
        ))
        .await;
    client.event("token").await;
    assert_eq!(client.err("turn/start", turn()).await["code"], -32001);
    child.assert_quiet(&mut client).await;

    child.complete_turn("completed").await;
    client.finish_turn().await;
    child.accept_turn(&mut client).await;
}

#[tokio::test]
async fn a_turn_start_behind_an_unanswered_start_or_interrupt_waits_for_that_answer() {
    let gateway = Setup::new().puppets().start().await;
    let (mut client, mut child) = (gateway.connect().await, gateway.puppet(1).await);
    let mut ids = Vec::new();
    for method in ["turn/start", "turn/start", "turn/start", "turn/interrupt", "turn/start"] {
        let params = if method == "turn/start" { turn() } else { json!({"sessionId": "S"}) };
        ids.push(client.send(method, params).await);
    }
    client.ok("gateway/ping", json!({})).await;

    let first = child.expect("turn/start").await;
    child.refuse(&first).await;
    let second = child.expect("turn/start").await;
    child.reply(&second, json!({"turnId": "T"})).await;
    let interrupt = child.expect("turn/interrupt").await;
    child.complete_turn("interrupted").await;
    child.reply(&interrupt, json!({})).await;
    assert_eq!(child.expect("turn/start").await["id"], ids[4]);
    assert_eq!(client.response(ids[0]).await["error"]["code"], -32602);
    assert_eq!(client.response(ids[2]).await["error"]["code"], -32001);
}

#[tokio::test]
async fn only_a_pending_call_takes_an_answer_and_a_refused_answer_leaves_it_pending() {
    let gateway = Setup::new().puppets().start().await;
    let (mut client, mut child) = gateway.puppet_in_turn().await;
    let answer = |id: &str| json!({"requestId": id, "content": "x"});
    for id in ["host-1", "host-2", "host-3"] {
        child.request_tool(id).await;
    }
    child.say(item(json!({"type": "tool_request_cancelled", "request_id": "host-2", "reason": "interrupted"}))).await;
    client.event("tool_request_cancelled").await;
    let as_permission = json!({"requestId": "host-1", "decision": "deny"});
    for (method, params) in [
        ("tool/respond", answer("host-9")),
        ("tool/respond", answer("host-2")),
        ("permission/respond", as_permission),
    ] {
        assert_eq!(kind(&client.err(method, params).await), (-32602, "not_pending"));
    }

    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(client.send("tool/respond", answer("host-1")).await);
    }
    let refused = child.expect("tool/respond").await;
    child.refuse(&refused).await;
    let accepted = child.expect("tool/respond").await;
    child.reply(&accepted, json!({})).await;
    assert_eq!(kind(&client.response(ids[0]).await["error"]), (-32602, ""));
    assert_eq!(client.response(ids[1]).await["result"], json!({}));
    assert_eq!(kind(&client.response(ids[2]).await["error"]), (-32602, "not_pending"));

    child.complete_turn("error").await;
    client.finish_turn().await;
    assert_eq!(kind(&client.err("tool/respond", answer("host-3")).await), (-32602, "not_pending"));
    child.assert_quiet(&mut client).await;
}

#[tokio::test]
async fn a_prompt_nested_in_a_subagent_can_be_answered_once() {
    let gateway = Setup::new().puppets().start().await;
    let (mut client, mut child) = gateway.puppet_in_turn().await;
    let prompt =
        json!({"type": "permission_request", "request_id": "perm-1", "tool_name": "shell"});
    child
        .say(item(json!({"type": "subagent", "run_id": "sub-a-1", "name": "a", "event": prompt})))
        .await;
    client.event("subagent").await;

    let answer = json!({"requestId": "perm-1", "decision": "allow_once"});
    client.send("permission/respond", answer.clone()).await;
    let request = child.expect("permission/respond").await;
    assert_eq!(request["params"], answer);
    child.reply(&request, json!({})).await;
    assert_eq!(kind(&client.err("permission/respond", answer).await), (-32602, "not_pending"));
}

#[tokio::test]
async fn a_disconnect_closes_stdin_and_the_runtime_cancels_with_client_gone() {
    let gateway = Setup::new().set("pool.exit_grace", "10m").start().await;
    for nth in 1..=2 {
        let mut client = gateway.connect().await;
        client.handshake().await;
        let session = client.session(json!({"tools": [{"name": "t", "capability": "read"}]})).await;
        client.start_turn(&session, "/call host__t").await;
        client.event("tool_request").await;
        if nth == 1 {
            client.hang_up().await
        } else {
            client.reset()
        }

        assert_has(gateway.logged(nth, "tool call cancelled").await, "client_gone");
        // With a grace this long, only the end of its stdin can have ended it.
        assert_has(
            gateway.logged(nth, "a child exited").await,
            &gateway.child(nth).await.to_string(),
        );
    }
}

#[tokio::test]
async fn what_a_client_sent_before_leaving_still_reaches_the_child() {
    let gateway = Setup::new().puppets().start().await;
    let (mut client, mut child) = gateway.puppet_in_turn().await;
    child.request_tool("host-1").await;
    client.event("tool_request").await;
    client.send("last", json!({})).await;
    client.hang_up().await;
    child.expect("last").await;
    assert_eq!(child.read_line().await, None);
    // This child says nothing, so the gateway records the cancellation itself.
    drop(child);
    assert_has(gateway.logged(1, "tool call cancelled").await, "client_gone");
}
