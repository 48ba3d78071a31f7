//! Google's Gemini API.

use crate::support::*;

const NO_SIGNATURE: &str = "skip_thought_signature_validator";

/// A session with the tool `t`, on `model` at the provider `p`. `q` is the same server on chat completions.
async fn session_on(model: &str) -> (Runtime, Value) {
    let mut runtime = Runtime::ready().await;
    let table = runtime.provider.table();
    let other = table.replace("providers.p", "providers.q");
    runtime.configure(&format!("{table}api_type = 'google'\nmax_retries = 1\n{other}"));
    let params = json!({"model": model, "systemPrompt": "S", "tools": [read_tool("t")]});
    let session = runtime.peer.session(params).await;
    (runtime, session)
}

fn chunk(parts: Value) -> Value {
    json!({"candidates": [{"content": {"role": "model", "parts": parts}}]})
}

fn user(text: &str) -> Value {
    json!({"role": "user", "parts": [{"text": text}]})
}

fn inline_png() -> Value {
    json!({"inlineData": {"mimeType": "image/png", "data": "eA=="}})
}

#[tokio::test]
async fn calls_and_text_go_back_with_each_signature_on_its_own_part() {
    let (Runtime { peer, provider, .. }, session) = &mut session_on("p/gemini-3.5-flash").await;
    peer.start_turn(session, "go").await;
    let mut reply = provider.next().await;
    assert_eq!(reply.path, "/v1/models/gemini-3.5-flash:streamGenerateContent");
    assert_eq!(reply.query, "alt=sse");
    assert_eq!(reply.headers["x-goog-api-key"], Provider::KEY);
    let declared = json!({"name": "host__t", "description": "", "parametersJsonSchema": {"type": "object", "properties": {}}});
    let expected = json!({
        "systemInstruction": {"parts": [{"text": "S"}]},
        "tools": [{"functionDeclarations": [declared]}],
        "generationConfig": {"thinkingConfig": {"includeThoughts": true}},
        "contents": [user("go")],
    });
    assert_eq!(reply.body, expected);

    let first = json!({"functionCall": {"name": "host__t", "id": "g1", "args": {"n": 1}}, "thoughtSignature": "AAAA"});
    let second = json!({"functionCall": {"name": "host__t", "args": {"n": 2}}});
    reply.chunk(chunk(json!([{"text": "Hm", "thought": true}, {"text": "Let "}])));
    reply.chunk(chunk(json!([{"text": "me"}, first, second]))).finish_with("stop", None);
    let counts = json!({"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 5, "thoughtsTokenCount": 20});
    reply.chunk(json!({"usageMetadata": counts}));
    drop(reply);
    let frames = peer.until("item/tool_request").await;
    assert_eq!(events(&frames, "reasoning")[0]["text"], "Hm");
    assert_includes(
        &events(&frames, "turn_usage")[0]["usage"],
        &json!({"prompt_tokens": 100, "cached_tokens": 60, "completion_tokens": 25, "reasoning_tokens": 20, "total_tokens": 125}),
    );
    let seen = json!([{"type": "text", "text": "{\"$ref\":\"a\"}"}, image(b"x")]);
    peer.respond(events(&frames, "tool_request")[0], seen).await;
    let request = peer.event("tool_request").await;
    let failure = json!({"requestId": request["request_id"], "content": "no", "isError": true});
    peer.ok("tool/respond", failure).await;

    let mut reply = provider.next().await;
    let results = json!([
        {"functionResponse": {"name": "host__t", "id": "g1", "response": {"output": "{\"$ref\":\"a\"}"}, "parts": [inline_png()]}},
        {"functionResponse": {"name": "host__t", "response": {"error": "ERROR: no"}}},
    ]);
    let mut contents = vec![
        user("go"),
        json!({"role": "model", "parts": [{"text": "Let me"}, first, second]}),
        json!({"role": "user", "parts": results}),
    ];
    assert_eq!(reply.body["contents"], json!(contents));
    reply.think_signed("Hm", "BBBB").token("Do").token("ne");
    reply.finish("stop");
    assert_eq!(text(&peer.until("turn/completed").await), "Done");

    let pdf = json!({"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0x"}});
    let gif = json!({"type": "image_url", "image_url": {"url": "data:image/gif;base64,R0lGODlh"}});
    peer.start_turn(session, json!([image(b"x"), pdf, gif])).await;
    let mut sent = provider.next().await.say("ok");
    assert_has(sent["contents"][4]["parts"][2].take(), "A GIF is left out");
    let inline_pdf = json!({"inlineData": {"mimeType": "application/pdf", "data": "JVBERi0x"}});
    contents.extend([
        json!({"role": "model", "parts": [{"text": "Done"}, {"text": "", "thoughtSignature": "BBBB"}]}),
        json!({"role": "user", "parts": [inline_png(), inline_pdf, null]}),
    ]);
    assert_eq!(sent["contents"], json!(contents));
}

#[tokio::test]
async fn each_model_gets_anothers_calls_in_the_form_that_it_takes() {
    let (Runtime { peer, provider, .. }, session) = &mut session_on("p/gemini-4-neon").await;
    peer.start_turn(session, "go").await;
    let mut reply = provider.next().await;
    reply.think_signed("Hm", "AAAA");
    reply.call(&[("host__t", "{}")]);
    let request = peer.event("tool_request").await;
    peer.respond(&request, json!([image(b"x")])).await;
    provider.next().await.say("done");
    peer.until("turn/completed").await;

    let mut sent = Vec::new();
    for model in ["p/gemini-3.5-flash", "p/gemini-2.5-pro", "q/m"] {
        peer.ok("session/model/set", json!({"sessionId": session, "model": model})).await;
        peer.start_turn(session, "more").await;
        let body = provider.next().await.say("ok");
        assert!(!body.to_string().contains("AAAA"), "{body}");
        sent.push(body["contents"].clone());
        peer.until("turn/completed").await;
    }
    let call = json!({"name": "host__t", "args": {}});
    assert_eq!(
        sent[0][1]["parts"],
        json!([{"functionCall": call, "thoughtSignature": NO_SIGNATURE}])
    );
    // Gemini 2.5 checks no signature, and takes no image inside a result.
    assert_eq!(sent[1][1]["parts"], json!([{"functionCall": call}]));
    assert_eq!(sent[1][2]["parts"][0]["functionResponse"].get("parts"), None);
    let after_result = &sent[1].as_array().unwrap()[3..];
    assert!(after_result.iter().any(|it| it["parts"][1] == inline_png()), "{}", sent[1]);
}

#[tokio::test]
async fn an_effort_becomes_a_level_or_a_number_that_the_model_takes() {
    let (Runtime { peer, provider, home, .. }, session) = &mut session_on("p/m").await;
    let settings =
        "api_type = 'google'\n[models.'p/*']\nreasoning_effort = 'none'\nmax_tokens = 900";
    configure(home.path(), &(provider.table() + settings));
    for (model, thinking) in [
        ("p/gemini-2.5-flash", json!({"thinkingBudget": 0, "includeThoughts": false})),
        ("p/gemini-2.5-pro", json!({"thinkingBudget": 512, "includeThoughts": true})),
        ("p/gemini-3.5-flash", json!({"thinkingLevel": "MINIMAL", "includeThoughts": true})),
        ("p/gemini-3.1-pro-preview", json!({"thinkingLevel": "LOW", "includeThoughts": true})),
    ] {
        peer.ok("session/model/set", json!({"sessionId": session, "model": model})).await;
        peer.start_turn(session, "go").await;
        let expected = json!({"maxOutputTokens": 900, "thinkingConfig": thinking});
        assert_eq!(provider.next().await.say("ok")["generationConfig"], expected, "{model}");
        peer.until("turn/completed").await;
    }
}

#[tokio::test]
async fn a_models_name_cannot_change_the_path_or_the_query() {
    let (Runtime { peer, provider, .. }, session) =
        &mut session_on("p/../files/a:b?key=c#%2f\\").await;
    peer.start_turn(session, "go").await;
    let request = provider.next().await;
    let id = "..%2Ffiles%2Fa%3Ab%3Fkey%3Dc%23%252f%5C";
    assert_eq!(request.path, format!("/v1/models/{id}:streamGenerateContent"));
    assert_eq!(request.query, "alt=sse");
}

#[tokio::test]
async fn a_malformed_call_is_asked_for_again_and_a_cut_reply_runs_none() {
    let (Runtime { peer, provider, .. }, session) = &mut session_on("p/m").await;
    peer.start_turn(session, "go").await;
    provider.next().await.call(&[("host__t", "{")]);
    assert_has(&peer.event("retry").await["reason"], "MALFORMED_FUNCTION_CALL");
    let mut reply = provider.next().await;
    reply.tool_call("", "host__t", "{}");
    reply.finish("length");
    let frames = peer.until("turn/completed").await;
    assert!(events(&frames, "tool_request").is_empty());
    assert_eq!(events(&frames, "done")[0]["stop_reason"], "length");
}

#[tokio::test]
async fn a_blocked_prompt_fails_with_the_reason() {
    let (Runtime { peer, provider, .. }, session) = &mut session_on("p/m").await;
    peer.start_turn(session, "go").await;
    let block = async {
        loop {
            provider.next().await.chunk(json!({"promptFeedback": {"blockReason": "BLOCKLIST"}}));
        }
    };
    let frames = tokio::select! {
        frames = peer.until("turn/completed") => frames,
        never = block => never,
    };
    let ended = &frames.last().unwrap()["params"];
    assert_eq!(ended["kind"], "content_refused");
    assert_has(&ended["error"], "blocked the prompt (BLOCKLIST)");
}

#[tokio::test]
async fn googles_variables_are_enough_for_a_gateway() {
    let mut provider = Provider::start().await;
    let setup = Setup::new()
        .env("GEMINI_API_KEY", Provider::KEY)
        .env("GOOGLE_GEMINI_BASE_URL", &format!("http://{}", provider.address));
    let gateway = setup.set("profiles.default.model", "google/gemini-3.5-flash").start().await;
    let mut peer = gateway.connect().await;
    peer.handshake().await;
    let session = peer.ok("session/start", json!({})).await["sessionId"].take();
    peer.start_turn(&session, "go").await;
    let request = provider.next().await;
    assert_eq!(request.path, "/v1beta/models/gemini-3.5-flash:streamGenerateContent");
    assert_eq!(request.headers["x-goog-api-key"], Provider::KEY);
    request.say("Hello");
    assert_eq!(text(&peer.until("turn/completed").await), "Hello");
}
