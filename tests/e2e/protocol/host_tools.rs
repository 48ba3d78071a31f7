//! Host tools: calls, permissions, results and cancellation.

use super::Runtime;
use crate::support::*;

/// A turn in which the model has just made `calls`.
async fn calling(options: Value, calls: &[(&str, &str)]) -> (Runtime, Value) {
    let mut runtime = Runtime::ready().await;
    let session = runtime.peer.session(options).await;
    runtime.peer.start_turn(&session, "go").await;
    runtime.provider.next().await.call(calls);
    (runtime, session)
}

fn reader() -> Value {
    json!({"tools": [{"name": "look", "capability": "read"}]})
}

#[tokio::test]
async fn a_call_goes_to_the_host_and_its_answer_to_the_model() {
    let tools = json!([{"name": "sea.tide", "capability": "read"}]);
    let advertised = "host__sea_tide_12b2025e";
    let (Runtime { peer, provider, .. }, _) =
        &mut calling(json!({"tools": tools}), &[(advertised, r#"{"at":9}"#)]).await;
    let frames = peer.until("item/tool_request").await;
    let order = "step request_provenance tool_call_started tool_call_args_delta turn_usage tool_call tool_request";
    assert_eq!(tags(&frames), order);
    let call = json!({"type": "tool_call", "id": "c1", "name": advertised, "args": {"at": 9}});
    let request = json!({
        "type": "tool_request", "request_id": "host-1", "tool_name": "sea.tide", "args": {"at": 9},
    });
    assert_eq!(events(&frames, "tool_call"), [&call]);
    assert_includes(events(&frames, "tool_request")[0], &request);

    let answer =
        json!({"requestId": "host-1", "content": "low", "details": {"chart": "private-7"}});
    peer.send("tool/respond", answer.clone()).await;
    assert_eq!(peer.next().await["result"], json!({}));
    let body = provider.next().await.say("Low.");
    let frames = peer.finish_turn().await;
    let order = "tool_result tool_details step request_provenance token turn_usage messages_updated done turn/completed";
    assert_eq!(tags(&frames), order);
    assert_eq!(
        frames[0]["params"]["event"],
        json!({"type": "tool_result", "id": "c1", "content": "low", "is_error": false})
    );
    assert_eq!(
        frames[1]["params"]["event"],
        json!({"type": "tool_details", "id": "c1", "details": {"chart": "private-7"}})
    );
    let function = json!({"name": advertised, "arguments": r#"{"at":9}"#});
    assert_eq!(
        body["messages"][2]["tool_calls"],
        json!([{"id": "c1", "type": "function", "function": function}])
    );
    assert_eq!(
        body["messages"][3],
        json!({"role": "tool", "tool_call_id": "c1", "content": "low"})
    );
    assert!(!body.to_string().contains("private-7"));
    assert_eq!(kind(&peer.err("tool/respond", answer).await), (-32602, "not_pending"));
}

#[tokio::test]
async fn actuators_prompt_one_at_a_time_and_then_reads_run_together() {
    let tools = json!([{"name": "look", "capability": "read"}, {"name": "move", "capability": "actuator"}, {"name": "poke"}]);
    let calls =
        [("host__look", ""), ("host__move", "{}"), ("host__look", "{}"), ("host__poke", "{}")];
    let (Runtime { peer, provider, .. }, _) = &mut calling(json!({"tools": tools}), &calls).await;

    let prompt = peer.event("permission_request").await;
    let expected = json!({
        "type": "permission_request", "request_id": "perm-1", "tool_name": "host__move", "capability": "run",
        "path": null, "prompt_kind": "mcp", "offers_always": true,
    });
    assert_includes(&prompt, &expected);
    let error =
        peer.err("permission/respond", json!({"requestId": "perm-1", "decision": "maybe"})).await;
    assert_eq!(kind(&error), (-32602, ""));
    peer.decide(&prompt, "allow_once").await;
    let request = peer.event("tool_request").await;
    peer.respond(&request, "moved").await;
    let frames = peer.until("item/permission_request").await;
    assert_eq!(tags(&frames), "tool_result permission_request");
    peer.decide(&frames[1]["params"]["event"], "deny").await;
    assert_eq!(peer.event("tool_result").await["is_error"], true);

    let (first, second) = (peer.event("tool_request").await, peer.event("tool_request").await);
    peer.respond(&second, "second").await;
    peer.respond(&first, "").await;
    let results = json!([
        ["tool", ""],
        ["tool", "moved"],
        ["tool", "second"],
        ["tool", "ERROR: the user denied permission for this call"]
    ]);
    assert_eq!(
        provider.next().await.conversation().as_array().unwrap()[2..],
        results.as_array().unwrap()[..]
    );
}

#[tokio::test]
async fn allow_always_lasts_one_turn_and_host_permissions_never_prompt() {
    let tools = json!([{"name": "t"}]);
    let (Runtime { peer, provider, .. }, session) =
        &mut calling(json!({"tools": tools}), &[("host__t", "{}"); 2]).await;
    let prompt = peer.event("permission_request").await;
    peer.decide(&prompt, "allow_always").await;
    let request = peer.event("tool_request").await;
    peer.respond(&request, "1").await;
    assert_eq!(tags(&peer.until("item/tool_request").await), "tool_result tool_request");
    peer.ok("turn/interrupt", json!({"sessionId": session})).await;
    peer.finish_turn().await;

    peer.start_turn(session, "again").await;
    provider.next().await.call(&[("host__t", "{}")]);
    assert_eq!(peer.event("permission_request").await["request_id"], "perm-2");
    peer.ok("turn/interrupt", json!({"sessionId": session})).await;
    assert_eq!(tags(&peer.finish_turn().await), "turn/completed");
    let late =
        peer.err("permission/respond", json!({"requestId": "perm-2", "decision": "deny"})).await;
    assert_eq!(kind(&late), (-32602, "not_pending"));

    let gated = peer.session(json!({"tools": tools, "permissions": "host"})).await;
    let fork = peer.ok("session/fork", json!({"sessionId": gated})).await;
    peer.start_turn(&fork["sessionId"], "go").await;
    provider.next().await.call(&[("host__t", "{}")]);
    let frames = peer.until("item/tool_request").await;
    assert!(tags(&frames).ends_with("tool_call tool_request"));
    assert_eq!(events(&frames, "tool_request")[0]["request_id"], "host-3");
}

#[tokio::test]
async fn bad_calls_go_back_to_the_model_and_never_to_the_host() {
    let schema =
        json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
    let options = json!({"tools": [{"name": "t", "parameters": schema}]});
    let calls = [("host__t", r#"{"n":"one"}"#), ("host__t", r#"{"n":"#), ("host__other", "{}")];
    let (Runtime { peer, provider, .. }, _) = &mut calling(options, &calls).await;
    let mut frames = peer.until("item/permission_request").await;
    assert_eq!(events(&frames, "tool_call")[1]["args"], json!(null));
    peer.decide(events(&frames, "permission_request")[0], "allow_once").await;
    let body = provider.next().await.say("Sorry.");
    frames.extend(peer.finish_turn().await);

    assert!(events(&frames, "tool_request").is_empty());
    let results = events(&frames, "tool_result");
    for (index, cause) in ["args/n", "not valid JSON", "host__other"].into_iter().enumerate() {
        assert_eq!(results[index]["is_error"], true);
        assert_has(&results[index]["content"], cause);
        assert_eq!(body["messages"][3 + index]["content"], results[index]["content"]);
    }
    assert_eq!(body["messages"][2]["tool_calls"][1]["function"]["arguments"], "{}");
}

#[tokio::test]
async fn images_stay_in_the_transcript_and_follow_the_tool_messages_on_the_wire() {
    let (Runtime { peer, provider, .. }, _) =
        &mut calling(reader(), &[("host__look", "{}"); 2]).await;
    let (first, second) = (peer.event("tool_request").await, peer.event("tool_request").await);
    let refused =
        peer.err("tool/respond", json!({"requestId": "host-1", "content": [image(b"")]})).await;
    assert_eq!(kind(&refused), (-32602, ""));

    peer.respond(&first, json!([image(b"one")])).await;
    let parts =
        json!([{"type": "text", "text": "a"}, image(b"two"), {"type": "text", "text": "b"}]);
    peer.ok(
        "tool/respond",
        json!({"requestId": second["request_id"], "content": parts, "isError": true}),
    )
    .await;
    let request = provider.next().await;
    let label = |id| json!({"type": "text", "text": format!("Image from tool call {id}:")});
    let expected = json!([
        ["user", "go"],
        ["assistant", null],
        ["tool", "(image)"],
        ["tool", "ERROR: a\nb"],
        ["user", [label("c1"), image(b"one"), label("c2"), image(b"two")]],
    ]);
    assert_eq!(request.conversation(), expected);
    request.say("Seen.");

    let frames = peer.finish_turn().await;
    let results: Vec<_> = events(&frames, "tool_result").iter().map(|it| &it["content"]).collect();
    assert_eq!(results, ["(image)", "ERROR: a\nb"]);
    assert_eq!(
        events(&frames, "messages_updated")[0]["messages"][3]["content"],
        json!([image(b"one")])
    );
    assert_eq!(events(&frames, "request_provenance")[0]["images"][1]["tool_call_id"], "c2");
}

#[tokio::test]
async fn an_interrupt_withdraws_every_held_call_before_the_turn_completes() {
    let (Runtime { peer, .. }, session) = &mut calling(reader(), &[("host__look", "{}"); 3]).await;
    let answered = peer.event("tool_request").await;
    peer.respond(&answered, "seen").await;
    peer.event("tool_result").await;
    peer.send("turn/interrupt", json!({"sessionId": session})).await;

    let frames = peer.finish_turn().await;
    assert_eq!(tags(&frames), "tool_request_cancelled turn/completed");
    let cancelled =
        |id| json!({"type": "tool_request_cancelled", "request_id": id, "reason": "interrupted"});
    assert_eq!(
        events(&frames, "tool_request_cancelled"),
        [&cancelled("host-2"), &cancelled("host-3")]
    );
    let late = peer.err("tool/respond", json!({"requestId": "host-2", "content": "x"})).await;
    assert_eq!(kind(&late), (-32602, "not_pending"));
}
