//! What compatible servers send on chat completions, and want back.

use crate::support::*;

async fn with_tool() -> (Runtime, Value) {
    let mut runtime = Runtime::ready().await;
    let session = runtime.peer.session(json!({"tools": [read_tool("t")]})).await;
    runtime.peer.start_turn(&session, "go").await;
    (runtime, session)
}

/// The field `key` of each assistant message.
fn of_answers(body: &Value, key: &str) -> Value {
    let messages = body["messages"].as_array().unwrap().iter();
    messages.filter(|it| it["role"] == "assistant").map(|it| it[key].clone()).collect()
}

#[tokio::test]
async fn a_model_that_has_shown_reasoning_content_gets_it_on_every_answer() {
    let (Runtime { peer, provider, .. }, session) = &mut with_tool().await;
    let mut reply = provider.next().await;
    reply.think("Hm.");
    reply.say("Hello");
    peer.finish_turn().await;
    peer.start_turn(session, "more").await;
    provider.next().await.call(&[("host__t", "{}")]);
    answer_call(peer, "ok").await;
    let mut reply = provider.next().await;
    assert_eq!(of_answers(&reply.body, "reasoning_content"), json!(["Hm.", ""]));
    reply.token("Done");
    reply.finish("stop");
    assert!(events(&peer.finish_turn().await, "retry").is_empty());
}

#[tokio::test]
async fn reasoning_returns_in_the_field_that_it_came_in_and_to_no_other_model() {
    let details = json!([{"type": "reasoning.text", "text": "Hm."}]);
    for (delta, returned) in [
        (json!({"reasoning": "Hm."}), "reasoning"),
        (json!({"reasoning_content": "Hm."}), "reasoning_content"),
        (json!({"reasoning": "Hm.", "reasoning_details": details}), "reasoning_details"),
    ] {
        let (Runtime { peer, provider, .. }, session) = &mut with_tool().await;
        let mut reply = provider.next().await;
        reply.delta(delta.clone());
        reply.say("Hello");
        assert_eq!(events(&peer.finish_turn().await, "reasoning")[0]["text"], "Hm.");
        peer.start_turn(session, "more").await;
        let expected = json!({"role": "assistant", "content": "Hello", returned: delta[returned]});
        assert_eq!(provider.next().await.say("Yes")["messages"][2], expected);
        peer.finish_turn().await;

        peer.ok("session/model/set", json!({"sessionId": session, "model": "p/other"})).await;
        peer.start_turn(session, "more").await;
        let sent = provider.next().await.body["messages"].to_string();
        assert!(!sent.contains("reasoning") && !sent.contains("Hm."), "{sent}");
    }
}

#[tokio::test]
async fn mistrals_parts_are_streamed_and_its_thinking_goes_back_as_a_part() {
    let (Runtime { peer, provider, .. }, session) = &mut with_tool().await;
    let said = |text| json!({"type": "text", "text": text});
    let thought = |text| json!({"type": "thinking", "thinking": [said(text)]});
    let mut reply = provider.next().await;
    reply.delta(json!({"content": [thought("H")]}));
    reply.delta(json!({"content": [thought("m."), said("Hel"), {"type": "reference", "reference_ids": [1]}]}));
    reply.say("lo");
    let frames = peer.finish_turn().await;
    assert_eq!((text(&frames), events(&frames, "reasoning").len()), ("Hello".into(), 2));

    peer.start_turn(session, "more").await;
    let thinking = json!({"type": "thinking", "thinking": [said("Hm.")], "closed": true});
    let expected = json!({"role": "assistant", "content": [thinking, said("Hello")]});
    assert_eq!(provider.next().await.body["messages"][2], expected);
}

#[tokio::test]
async fn usage_has_cached_and_reasoning_tokens_and_the_cost_and_adds_up_exactly() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let run = gateway.request(
        "POST",
        "/v1/runs",
        &gateway.token,
        json!({"input": "go", "stream": false}),
    );
    let answering = async {
        for (cost, calls) in [(0.1, true), (0.2, false)] {
            let mut reply = provider.next().await;
            if calls {
                reply.tool_call("c", "missing", "{}")
            } else {
                reply.token("Done")
            };
            reply.chunk(json!({"choices": [], "usage": {
                "prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120, "cost": cost,
                "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
                "completion_tokens_details": {"reasoning_tokens": 15},
            }}));
            reply.finish_with("stop", None);
        }
    };
    let ((_, result), ()) = tokio::join!(run, answering);
    let expected = json!({
        "prompt_tokens": 200, "completion_tokens": 40, "total_tokens": 240, "cached_tokens": 120,
        "cache_write_tokens": 60, "reasoning_tokens": 30, "cost": 0.3,
    });
    assert_eq!(result["usage"], expected);
}

#[tokio::test]
async fn deepseek_gets_reasoning_content_on_other_models_answers_unless_its_server_refuses_that() {
    let (Runtime { peer, provider, .. }, session) = &mut with_tool().await;
    provider.next().await.say("Hello");
    peer.finish_turn().await;
    peer.ok("session/model/set", json!({"sessionId": session, "model": "p/deepseek-v4-pro"})).await;
    peer.start_turn(session, "more").await;
    let request = provider.next().await;
    assert_eq!(of_answers(&request.body, "reasoning_content"), json!([""]));
    request.refuse(400, "text/plain", "'messages.2': property 'reasoning_content' is unsupported");
    assert_eq!(of_answers(&provider.next().await.say("Yes"), "reasoning_content"), json!([null]));
    assert_eq!(text(&peer.finish_turn().await), "Yes");
}
