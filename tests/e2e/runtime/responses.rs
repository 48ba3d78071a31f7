//! OpenAI's Responses API.

use crate::support::*;

async fn on_thread() -> (Runtime, Value) {
    let mut runtime = Runtime::ready().await;
    runtime.configure(&(runtime.provider.table() + "api_type = 'openai-responses'"));
    let params = json!({"threadId": "t", "systemPrompt": "S", "tools": [read_tool("t")]});
    let session = runtime.peer.session(params).await;
    (runtime, session)
}

fn message(role: &str, content: impl Into<Value>) -> Value {
    json!({"type": "message", "role": role, "content": content.into()})
}

fn item_event(stage: &str, index: u64, item: &Value) -> Value {
    json!({"type": format!("response.output_item.{stage}"), "output_index": index, "item": item})
}

fn delta(kind: &str, index: u64, text: &str) -> Value {
    json!({"type": format!("response.{kind}.delta"), "output_index": index, "delta": text})
}

fn call(number: u64, arguments: &str) -> Value {
    json!({"type": "function_call", "id": format!("fc_{number}"), "call_id": format!("call_{number}"), "name": "host__t", "arguments": arguments})
}

#[tokio::test]
async fn a_replys_items_go_back_in_order_even_after_a_restart_but_only_to_their_model() {
    let (mut runtime, session) = on_thread().await;
    let Runtime { peer, provider, .. } = &mut runtime;
    peer.start_turn(&session, json!([image(b"x")])).await;
    let mut reply = provider.next().await;
    assert_eq!(reply.path, "/v1/responses");
    assert_eq!(reply.headers["authorization"], format!("Bearer {}", Provider::KEY));
    let picture = json!([{"type": "input_image", "image_url": "data:image/png;base64,eA==", "detail": "auto"}]);
    let tool = json!({"type": "function", "name": "host__t", "description": "", "parameters": {"type": "object", "properties": {}}, "strict": false});
    let mut input = vec![message("user", picture.clone())];
    assert_includes(
        &reply.body,
        &json!({"model": "m", "store": false, "instructions": "S", "tools": [tool], "input": input}),
    );
    let cache_key = reply.body["prompt_cache_key"].as_str().unwrap().to_owned();

    let summary = ["First", "Then"].map(|text| json!({"type": "summary_text", "text": text}));
    let thought = json!({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "whole"});
    let said = json!({"type": "message", "role": "assistant", "id": "msg_1", "status": "completed", "phase": "commentary", "content": [{"type": "output_text", "text": "Looking", "annotations": []}]});
    let calls = [call(1, r#"{"n":1}"#), call(2, r#"{"n":2}"#)];
    let summarised = |part, text| json!({"type": "response.reasoning_summary_text.delta", "output_index": 0, "summary_index": part, "delta": text});
    let usage = json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 64, "cache_write_tokens": 8}, "output_tokens": 9, "output_tokens_details": {"reasoning_tokens": 5}, "total_tokens": 109});
    for event in [
        json!({"type": "response.created", "response": {"status": "in_progress", "output": [], "usage": null}}),
        item_event(
            "added",
            0,
            &json!({"type": "reasoning", "id": "rs_1", "encrypted_content": "wh"}),
        ),
        summarised(0, "First"),
        summarised(1, "Then"),
        item_event("done", 0, &thought),
        item_event("added", 1, &json!({"type": "message", "id": "msg_1", "content": []})),
        delta("output_text", 1, "Looking"),
        item_event("done", 1, &said),
        item_event("added", 2, &call(1, "")),
        item_event("added", 3, &call(2, "")),
        delta("function_call_arguments", 2, r#"{"n":1}"#),
        delta("function_call_arguments", 3, r#"{"n":2}"#),
        item_event("done", 2, &calls[0]),
        item_event("done", 3, &calls[1]),
        json!({"type": "response.completed", "response": {"status": "completed", "usage": usage}}),
    ] {
        reply.chunk(event);
    }
    let frames = peer.until("item/turn_usage").await;
    let pieces = |tag, key: &str| -> Value {
        events(&frames, tag).iter().map(|it| it[key].clone()).collect()
    };
    assert_eq!(pieces("reasoning", "text"), json!(["First", "\n\nThen"]));
    assert_eq!(pieces("token", "text"), json!(["Looking"]));
    assert_eq!(pieces("tool_call_args_delta", "id"), json!(["call_1", "call_2"]));
    assert_includes(
        &events(&frames, "turn_usage")[0]["usage"],
        &json!({"prompt_tokens": 100, "completion_tokens": 9, "cached_tokens": 64, "cache_write_tokens": 8, "reasoning_tokens": 5}),
    );
    for result in [json!("one"), json!([image(b"x")])] {
        let request = peer.event("tool_request").await;
        peer.respond(&request, result).await;
    }
    input.extend([thought, said].into_iter().chain(calls));
    for (id, output) in [("call_1", json!("one")), ("call_2", picture)] {
        input.push(json!({"type": "function_call_output", "call_id": id, "output": output}));
    }
    assert_eq!(provider.next().await.say("Done")["input"], json!(input));
    peer.finish_turn().await;

    let (peer, process) = runtime.sibling().await;
    (runtime.peer, runtime.process) = (peer, Some(process));
    let Runtime { peer, provider, .. } = &mut runtime;
    peer.ok("session/resume", json!({"sessionId": session})).await;
    peer.start_turn(&session, "More").await;
    input.push(
        json!({"type": "message", "role": "assistant", "content": "Done", "phase": "final_answer"}),
    );
    input.push(message("user", "More"));
    let sent = provider.next().await.say("Yes");
    assert_includes(&sent, &json!({"input": input, "prompt_cache_key": cache_key}));
    peer.finish_turn().await;

    peer.ok("session/model/set", json!({"sessionId": session, "model": "p/other"})).await;
    peer.start_turn(&session, "And you?").await;
    let sent = provider.next().await.say("No");
    assert_eq!(sent["input"][1], message("assistant", "Looking"));
    assert!(sent["input"].as_array().unwrap().iter().all(|item| item.get("id").is_none()));
}

#[tokio::test]
async fn a_reply_that_is_cut_or_fails_leaves_no_reasoning_without_its_answer() {
    let thought =
        json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"});
    let cut = json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}});
    let failed = json!({"type": "response.failed", "response": {"status": "failed", "error": {"code": "server_error", "message": "It broke"}}});
    for (last, ending) in [(cut, "length"), (failed, "It broke"), (json!({}), "ended before")] {
        let (Runtime { peer, provider, .. }, session) = &mut on_thread().await;
        peer.start_turn(session, "Go").await;
        let mut reply = provider.next().await;
        reply.chunk(delta("output_text", 0, "Half")).chunk(item_event("done", 1, &thought));
        reply.chunk(last);
        drop(reply);
        let frames = peer.finish_turn().await;
        assert_has(json!([events(&frames, "done"), events(&frames, "error")]), ending);

        peer.start_turn(session, "On").await;
        let input = [message("user", "Go"), message("assistant", "Half"), message("user", "On")];
        assert_eq!(provider.next().await.say("Rest")["input"], json!(input));
    }
}
