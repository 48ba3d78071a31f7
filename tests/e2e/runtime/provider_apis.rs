//! Anthropic's API, the dialects of chat completions, retries, and `config set`.

use crate::support::*;

/// A running turn with the tool `t`, on a provider with more `keys`.
async fn turn_with(keys: &str) -> (Runtime, Value) {
    let mut runtime = Runtime::ready().await;
    runtime.configure(&(runtime.provider.table() + keys));
    let session =
        runtime.peer.session(json!({"systemPrompt": "S", "tools": [read_tool("t")]})).await;
    runtime.peer.start_turn(&session, "go").await;
    (runtime, session)
}

#[tokio::test]
async fn anthropic_gets_its_own_shapes_and_its_signed_thinking_back() {
    let (Runtime { peer, provider, .. }, _) = &mut turn_with("api_type = 'anthropic'").await;
    let mut reply = provider.next().await;
    assert!(
        reply.path == "/v1/messages"
            && reply.headers["x-api-key"] == Provider::KEY
            && reply.headers.contains_key("anthropic-version")
    );
    assert_includes(
        &reply.body,
        &json!({"system": "S", "max_tokens": 8192, "tools": [{"name": "host__t", "description": "", "input_schema": {"type": "object", "properties": {}}}]}),
    );
    let start = |index, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta = |index, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    for event in [
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 100, "output_tokens": 1}}}),
        json!({"type": "ping"}),
        start(0, json!({"type": "thinking", "thinking": ""})),
        delta(0, json!({"type": "thinking_delta", "thinking": "Hm"})),
        delta(0, json!({"type": "signature_delta", "signature": "sig"})),
        start(1, json!({"type": "tool_use", "id": "u1", "name": "host__t"})),
        delta(1, json!({"type": "input_json_delta", "partial_json": "{\"n\":1}"})),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}}),
        json!({"type": "message_stop"}),
    ] {
        reply.chunk(event);
    }
    let frames = peer.until("item/tool_request").await;
    assert_eq!(
        (
            &events(&frames, "reasoning")[0]["text"],
            &events(&frames, "request_provenance")[0]["api_type"]
        ),
        (&json!("Hm"), &json!("anthropic"))
    );
    assert_includes(
        &events(&frames, "turn_usage")[0]["usage"],
        &json!({"prompt_tokens": 105, "completion_tokens": 9, "cached_tokens": 100}),
    );
    peer.respond(events(&frames, "tool_request")[0], json!([image(b"x")])).await;

    let mut reply = provider.next().await;
    let picture = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "eA=="}});
    let expected = json!([
        ["assistant", [{"type": "thinking", "thinking": "Hm", "signature": "sig"}, {"type": "tool_use", "id": "u1", "name": "host__t", "input": {"n": 1}}]],
        ["user", [{"type": "tool_result", "tool_use_id": "u1", "content": [picture], "is_error": false}]],
    ]);
    assert_eq!(reply.conversation(), expected);
    reply.chunk(delta(0, json!({"type": "text_delta", "text": "cut"})));
    drop(reply);
    assert_has(&peer.event("error").await["message"], "ended before the reply did");
}

#[tokio::test]
async fn parallel_calls_arrive_whole_and_what_was_attached_goes_back() {
    // Ollama repeats the index, and Gemini leaves it out; both may finish with `stop`.
    for (index, finish) in [(json!(0), "stop"), (json!(null), "stop"), (json!(null), "tool_calls")]
    {
        let (Runtime { peer, provider, .. }, _) = &mut turn_with("").await;
        let signature = json!({"google": {"thought_signature": "sig"}});
        let call = |id, n| json!({"tool_calls": [{"index": index, "id": id, "function": {"name": "host__t", "arguments": format!("{{\"n\":{n}}}")}}]});
        let piece = |text, signature: Value| json!({"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text, "signature": signature}]});
        let mut reply = provider.next().await;
        // Azure's filter results, and OpenRouter's comments.
        reply
            .chunk(json!({"id": "", "choices": [], "prompt_filter_results": []}))
            .raw(": OPENROUTER PROCESSING\n\n");
        reply.delta(piece("a", json!(null))).delta(piece("b", json!("s2"))).delta(call("a", 1));
        reply.delta(json!({"tool_calls": [{"extra_content": signature}]})).delta(call("b", 2));
        reply.chunk(
            json!({"choices": [{"index": 0, "finish_reason": null, "content_filter_results": {}}]}),
        );
        reply.finish(finish);
        for n in 1..=2 {
            assert_eq!(answer_call(peer, "ok").await["args"], json!({"n": n}));
        }
        let said = provider.next().await.say("done")["messages"][2].take();
        assert_eq!(said["tool_calls"][0]["extra_content"], signature);
        assert_eq!(
            said["reasoning_details"],
            json!([{"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s2"}])
        );
    }
}

#[tokio::test]
async fn passing_failures_are_retried_until_output_has_begun() {
    let (Runtime { peer, provider, .. }, session) = &mut turn_with("").await;
    provider.next().await.ask_to_wait("0.05");
    assert_includes(
        &peer.event("retry").await,
        &json!({"attempt": 2, "max_attempts": 4, "delay_ms": 50}),
    );
    provider.next().await.ask_to_wait("Thu, 01 Jan 2015 00:00:00 GMT");
    assert_eq!(peer.event("retry").await["delay_ms"], 0);
    provider.next().await.refuse(503, "text/plain", "loading");
    assert!((1000..1500).contains(&peer.event("retry").await["delay_ms"].as_u64().unwrap()));
    provider.next().await.ask_to_wait("0");
    assert_eq!(tags(&peer.finish_turn().await), "request_provenance error turn/completed");

    type Script = fn(Exchange);
    let finals: [Script; 2] = [
        |it| it.ask_to_wait("3600"),
        |mut it| {
            it.token("a");
            it.finish("error");
        },
    ];
    for script in finals {
        peer.start_turn(session, "go").await;
        script(provider.next().await);
        let order = tags(&peer.finish_turn().await);
        assert!(order.ends_with("error turn/completed") && !order.contains("retry"), "{order}");
    }
}

#[tokio::test]
async fn a_stalled_stream_is_an_error() {
    let (Runtime { peer, provider, .. }, _) = &mut turn_with("stall_timeout = '500ms'").await;
    let mut reply = provider.next().await;
    reply.token("a");
    let pinging = async {
        loop {
            reply.raw(": ping\n\n");
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        error = peer.event("error") => assert_has(&error["message"], "timed out"),
        () = pinging => {}
    }
}

#[tokio::test]
async fn config_set_changes_one_provider_and_the_runtime_uses_it() {
    let runtime = &mut Runtime::ready().await;
    runtime.configure("\u{feff}# mine\r\nsandbox = true\r\n");
    let (home, url) = (runtime.home.path(), &runtime.provider.base_url);
    let set = async |flags: &[&str]| {
        run(home, &[&["config", "set", "--provider", "stub"], flags].concat()).await.0
    };
    assert_eq!(set(&["--api-key", "old", "--base-url", url, "--model", "stub-model"]).await, 0);
    assert_eq!((set(&["--api-key", "new"]).await, set(&["--base-url", "nonsense"]).await), (0, 1));
    assert_eq!(set(&["--api-key", ""]).await, 0);
    assert_has(std::fs::read_to_string(home.join(".jan/config.toml")).unwrap(), "# mine");

    let session = runtime.peer.session(json!({})).await;
    runtime.peer.start_turn(&session, "hi").await;
    let request = runtime.provider.next().await;
    assert!(
        request.headers["authorization"] == "Bearer new" && request.body["model"] == "stub-model"
    );
}

#[tokio::test]
async fn a_call_that_the_token_limit_cut_short_never_reaches_the_host() {
    for (arguments, finish, error) in
        [("", "length", "was not run"), ("{\"n\":", "tool_calls", "not valid JSON")]
    {
        let (Runtime { peer, provider, .. }, _) = &mut turn_with("").await;
        let mut reply = provider.next().await;
        reply.delta(json!({"tool_calls": [{"id": "a", "function": {"name": "host__t", "arguments": arguments}}]}));
        reply.finish(finish);
        let frames = peer.until("item/tool_result").await;
        assert!(tags(&frames).ends_with("tool_call tool_result"));
        assert_has(&events(&frames, "tool_result")[0]["content"], error);
    }
}
