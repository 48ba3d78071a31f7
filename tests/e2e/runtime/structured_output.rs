//! `outputSchema` on turns, runs and `agent run`.

use crate::support::*;

fn pet() -> Value {
    let properties = json!({"name": {"type": "string"}, "age": {"type": "integer", "minimum": 0}});
    json!({"type": "object", "properties": properties, "required": ["name", "age"], "additionalProperties": false})
}

const REX: &str = r#"{"name":"Rex","age":3}"#;

async fn start(peer: &mut Peer, session: &Value, schema: Value) {
    peer.ok("turn/start", json!({"sessionId": session, "input": "go", "outputSchema": schema}))
        .await;
}

/// The params of `turn/completed`.
async fn end(peer: &mut Peer) -> Value {
    peer.finish_turn().await.pop().unwrap()["params"].take()
}

async fn assert_gives_rex(peer: &mut Peer) {
    let completed = end(peer).await;
    assert_eq!(completed["output"].to_string(), REX, "{completed}");
}

fn tells_schema(body: &Value) -> bool {
    let quoted = json!(pet().to_string()).to_string();
    body.to_string().contains(quoted.trim_matches('"'))
}

#[tokio::test]
async fn any_json_value_can_be_the_output() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({})).await;
    for (schema, answer, output) in [
        (json!({"type": "null"}), "null", json!(null)),
        (json!({"type": "boolean"}), "false\n", json!(false)),
        (json!({"type": "string", "pattern": "^a"}), "\"ab\"", json!("ab")),
        (json!({"items": {"type": "number"}}), "Sure:\n```json\n[1, 2.5]\n```", json!([1, 2.5])),
    ] {
        start(peer, &session, schema).await;
        assert_eq!(provider.next().await.say(answer).get("response_format"), None);
        assert_eq!(end(peer).await.get("output"), Some(&output));
    }
    peer.start_turn(&session, "plain").await;
    provider.next().await.say("1");
    assert_eq!(end(peer).await.get("output"), None);
}

#[tokio::test]
async fn a_wrong_answer_is_corrected_twice_and_then_fails_a_thread_that_goes_on() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({})).await;
    start(peer, &session, pet()).await;
    let first = provider.next().await.say("Rex is three");
    assert!(tells_schema(&first));
    let second = provider.next().await.say(r#"{"name": "Rex"}"#);
    assert_has(&second["messages"][3], "it is not JSON");
    let third = provider.next().await.say(r#"{"name": "Rex", "age": -1}"#);
    assert_has(&third["messages"][5], "is a required property");
    let frames = peer.finish_turn().await;
    assert_eq!(events(&frames, "error")[0]["code"], "invalid_output");
    let failed = &frames.last().unwrap()["params"];
    assert_includes(failed, &json!({"stopReason": "error", "kind": "invalid_output"}));
    assert_has(&failed["error"], "after 2 corrections: output/age: -1 is less than");
    assert_eq!(failed.get("output"), None);

    let saved = peer.saved(session.clone()).await;
    let from_user = saved.iter().filter(|it| it["role"] == "user");
    let origins: Value = from_user.map(|it| it["origin"].clone()).collect();
    assert_eq!((origins, &saved[0]["content"]), (json!([null, "note", "note"]), &json!("go")));

    peer.start_turn(&session, "just talk").await;
    let later = provider.next().await.say("fine");
    assert_eq!(end(peer).await["stopReason"], "completed");
    assert_eq!(later.get("response_format"), None);
    // Each request only adds to the last one, so a provider's cache holds.
    let messages =
        [first, second, third, later].map(|it| it["messages"].as_array().unwrap().clone());
    assert!(messages.windows(2).all(|pair| pair[1].starts_with(&pair[0])));
}

#[tokio::test]
async fn a_cut_answer_is_corrected_and_a_refusal_fails_at_once() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({})).await;
    start(peer, &session, json!({"type": "integer"})).await;
    let mut cut = provider.next().await;
    cut.token("12");
    cut.finish("length");
    let mut cut_call = provider.next().await;
    cut_call.tool_call("c1", "count", "{");
    assert_has(cut_call.finish("length"), "was cut off");
    assert_has(provider.next().await.say("1234"), "this call was not run");
    assert_eq!(end(peer).await["output"], 1234);

    start(peer, &session, json!({})).await;
    let mut filtered = provider.next().await;
    filtered.token("\"forbidden words\"");
    filtered.finish("content_filter");
    assert_includes(&end(peer).await, &json!({"stopReason": "error", "kind": "content_refused"}));
    peer.start_turn(&session, "something else").await;
    assert!(!provider.next().await.say("fine").to_string().contains("forbidden words"));
}

#[tokio::test]
async fn a_bad_schema_is_refused_by_its_place_before_anything_changes() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({})).await;
    peer.start_turn(&session, "first").await;
    provider.next().await.say("kept");
    peer.finish_turn().await;
    let with = |property: Value| json!({"properties": {"a": property}});
    let remote = format!("{}/schema.json", provider.base_url);
    for (schema, words) in [
        (with(json!({"type": "text"})), "outputSchema/properties/a/type"),
        (with(json!({"required": true})), "outputSchema/properties/a/required"),
        (with(json!({"pattern": "("})), "outputSchema/properties/a/pattern"),
        (with(json!({"$ref": "#/$defs/gone"})), "outputSchema/properties/a/$ref: `#/$defs/gone`"),
        (with(json!({"$ref": remote})), "nothing is fetched"),
        (json!({"description": "x".repeat(200_000)}), "the limit is 131072"),
        (json!("object"), "outputSchema: expected an object"),
    ] {
        let params = json!({"sessionId": session, "input": "go", "outputSchema": schema, "history": {"keep": 0}});
        let error = peer.err("turn/start", params).await;
        assert_eq!(error["code"], -32602);
        assert_has(&error["message"], words);
    }
    peer.start_turn(&session, "second").await;
    let next = provider.next().await.conversation();
    assert_eq!(next, json!([["user", "first"], ["assistant", "kept"], ["user", "second"]]));
}

#[tokio::test]
async fn a_check_that_is_too_costly_fails_the_turn_and_not_the_runtime() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({})).await;
    // Each level of the answer is tried twice, and the innermost value fails.
    let choice = |least: u8| json!({"type": "array", "items": {"$ref": "#"}, "minItems": least});
    start(peer, &session, json!({"anyOf": [choice(0), choice(1)]})).await;
    provider.next().await.say(&format!("{}1{}", "[".repeat(60), "]".repeat(60)));
    let failed = end(peer).await;
    assert_eq!(failed["kind"], "invalid_output");
    assert_has(&failed["error"], "within 2 seconds");
    start(peer, &session, pet()).await;
    provider.next().await.say(REX);
    assert_gives_rex(peer).await;
}

#[tokio::test]
async fn each_api_gets_its_own_form_of_the_schema() {
    let mut closed = pet();
    closed["properties"]["age"] = json!({"type": "integer"});
    for (api, place, expected) in [
        ("openai", "/response_format/json_schema", json!({"schema": pet(), "strict": true})),
        ("openai-responses", "/text/format", json!({"schema": pet(), "strict": true})),
        ("anthropic", "/output_config/format", json!({"schema": closed})),
        ("google", "/generationConfig", json!({"responseJsonSchema": pet()})),
    ] {
        let runtime = &mut Runtime::ready().await;
        runtime.configure(&format!("{}api_type = '{api}'", runtime.provider.table()));
        let session = runtime.peer.session(json!({})).await;
        start(&mut runtime.peer, &session, pet()).await;
        let body = runtime.provider.next().await.say(REX);
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(body.pointer(&format!("{place}/{key}")), Some(value), "{body}");
        }
        assert!(tells_schema(&body), "{body}");
        assert_gives_rex(&mut runtime.peer).await;
    }
}

#[tokio::test]
async fn a_refused_format_is_left_out_whatever_the_refusal_says() {
    for words in [
        "This response_format type is unavailable now",
        "Invalid schema: `image` is missing",
        "Invalid schema: `balance` is missing",
        "The compiled grammar is too large",
    ] {
        let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
        let session = peer.session(json!({})).await;
        let input = json!([{"type": "text", "text": "go"}, image(b"a dog")]);
        let params = json!({"sessionId": session, "input": input, "outputSchema": pet()});
        peer.ok("turn/start", params).await;
        let refused = provider.next().await;
        let mut expected = refused.body.clone();
        expected.as_object_mut().unwrap().shift_remove("response_format").unwrap();
        refused.refuse(400, "application/json", &json!({"error": {"message": words}}).to_string());
        assert_eq!(provider.next().await.say("{}"), expected, "{words}");
        assert_eq!(provider.next().await.say(REX).get("response_format"), None);
        assert_gives_rex(peer).await;
    }
}

#[tokio::test]
async fn a_refusal_of_the_account_or_the_model_is_not_tried_without_the_format() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({})).await;
    for (status, words, kind) in [
        (401, "Incorrect API key", "provider_key"),
        (400, "Your credit balance is too low. See more information online", "provider_credit"),
        (404, "The model `m` does not exist", "unknown_model"),
        (403, "Country not supported", "provider_account"),
    ] {
        start(peer, &session, pet()).await;
        provider.next().await.refuse(status, "text/plain", words);
        let frames = peer.finish_turn().await;
        assert_eq!(tags(&frames), "step request_provenance error turn/completed");
        assert_eq!(frames.last().unwrap()["params"]["kind"], kind);
    }
}

#[tokio::test]
async fn tools_stay_callable_until_the_last_correction() {
    for (model, expected) in [("m", [false, false, false, true]), ("gpt-5.4-mini", [true; 4])] {
        let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
        let options = json!({"model": format!("p/{model}"), "tools": [read_tool("look")]});
        let session = peer.session(options).await;
        start(peer, &session, pet()).await;
        let mut bodies = vec![provider.next().await.call(&[("host__look", "{}")])];
        answer_call(peer, "Rex, 3").await;
        for answer in ["Rex", "Rex!", REX] {
            bodies.push(provider.next().await.say(answer));
        }
        let has_format: Vec<_> =
            bodies.iter().map(|it| it.get("response_format").is_some()).collect();
        assert_eq!(has_format, expected);
        assert_gives_rex(peer).await;
    }
}

#[tokio::test]
async fn a_summary_does_not_get_the_schema_and_the_turn_keeps_it() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({"tools": [read_tool("look")]})).await;
    start(peer, &session, pet()).await;
    provider.next().await.call(&[("host__look", "{}")]);
    answer_call(peer, "Rex, 3").await;
    provider.next().await.refuse(400, "text/plain", "the context length is exceeded");
    let summary = provider.next().await.say("The user asked for a pet.");
    assert!(!tells_schema(&summary) && summary.get("response_format").is_none(), "{summary}");
    let after = provider.next().await.say(REX);
    assert_has(&after, "The user asked for a pet.");
    assert!(tells_schema(&after), "{after}");
    assert_gives_rex(peer).await;

    peer.start_turn(&session, "just talk").await;
    assert!(!tells_schema(&provider.next().await.say("fine")));
}

#[tokio::test]
async fn a_subagent_does_not_get_the_schema() {
    let Runtime { peer, provider, .. } = &mut Runtime::ready().await;
    let session = peer.session(json!({"model": "p/gpt-5.4-mini", "subagents": true})).await;
    start(peer, &session, pet()).await;
    let job = json!({"subagents": [{"agent": "general", "task": "find the pet"}]}).to_string();
    provider.next().await.call(&[("dispatch_subagent", &job)]);
    let mut requests = [provider.next().await, provider.next().await];
    requests.sort_by_key(|it| it.body.get("response_format").is_some());
    let [subagent, main] = requests;
    assert!(tells_schema(&main.say("I will wait")));
    peer.event("parked").await;
    let asked = subagent.say("It is Rex");
    assert!(!tells_schema(&asked) && asked.get("response_format").is_none(), "{asked}");
    provider.next().await.say(REX);
    assert_gives_rex(peer).await;
}

async fn post_run(gateway: &Gateway, mut body: Value) -> (u16, Value) {
    body["stream"] = json!(false);
    let request = http().post(gateway.url("/v1/runs")).bearer_auth(&gateway.token);
    HttpLease::outcome(request.body(body.to_string())).await
}

#[tokio::test]
async fn a_run_has_the_output_or_says_why_not() {
    let gateway = Setup::new().start().await;
    let run = |input, schema| post_run(&gateway, json!({"input": input, "outputSchema": schema}));
    assert_eq!(run("null", json!({})).await.1.get("output"), Some(&json!(null)));
    let (status, failed) = run("{}", pet()).await;
    assert_eq!((status, &failed["error"]["code"]), (200, &json!("invalid_output")));
    assert_eq!(failed.get("output"), None);
    let (status, problem) = run("{}", json!({"type": "text"})).await;
    assert_eq!(status, 400);
    assert_has(problem, "outputSchema/type");
}

#[tokio::test]
async fn an_outputs_numbers_keep_all_their_digits() {
    let gateway = Setup::new().start().await;
    let (long, next) = ("123456789012345678901234567890", "123456789012345678901234567891");
    let exact = format!(r#"{{"\"1":[{long},-0.12345678901234567890123,{next},1.50]}}"#);
    for (answer, output) in [
        (exact.replace(',', ",\n "), exact.as_str()),
        // Only the last value of a repeated key is checked, so only that is passed on.
        (r#"{"a": 1, "b": 2, "a": 3}"#.into(), r#"{"a":3,"b":2}"#),
    ] {
        let body = json!({"input": answer, "outputSchema": {}, "stream": false}).to_string();
        let request = http().post(gateway.url("/v1/runs")).bearer_auth(&gateway.token);
        let result = request.body(body).send().await.unwrap().text().await.unwrap();
        assert!(result.contains(&format!(r#""output":{output}"#)), "{result}");
    }
}

#[tokio::test]
async fn a_large_output_passes_the_gateway_whole() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let output: Value = (0..90_000).map(|it| format!("the item number {it}")).collect();
    let schema = json!({"type": "array", "items": {"type": "string"}});
    let ((_, result), _) =
        tokio::join!(post_run(&gateway, json!({"input": "go", "outputSchema": schema})), async {
            provider.next().await.say(&output.to_string())
        });
    assert!(result["output"] == output, "{}", result["error"]);

    let mut client = gateway.connect().await;
    client.handshake().await;
    let session = client.ok("session/start", json!({})).await["sessionId"].take();
    start(&mut client, &session, schema).await;
    provider.next().await.say(&output.to_string());
    assert!(end(&mut client).await["output"] == output);
}

#[tokio::test]
async fn a_runtime_without_the_capability_is_never_sent_a_schema() {
    let gateway = Setup::new().puppets().start().await;
    let (mut client, mut child) = (gateway.connect().await, gateway.puppet(1).await);
    let params = json!({"sessionId": "S", "input": "go", "outputSchema": {}});
    assert_has(client.err("turn/start", params).await, "does not support outputSchema");
    child.accept_turn(&mut client).await;
}

#[tokio::test]
async fn agent_run_takes_a_schema_file() {
    let home = tempfile::tempdir().unwrap();
    let result = async |schema: Value, task| {
        std::fs::write(home.path().join("s.json"), format!("{schema:#}")).unwrap();
        let args = ["agent", "run", "--output-format", "json", "--output-schema", "s.json", task];
        let (code, stdout, _) = run(home.path(), &args).await;
        (code, serde_json::from_str::<Value>(&stdout).unwrap())
    };
    let (code, done) = result(pet(), REX).await;
    assert_eq!((code, done["output"].to_string()), (0, REX.into()));
    let (code, failed) = result(pet(), "Rex").await;
    assert_eq!((code, &failed["error"]["code"]), (1, &json!("invalid_output")));
    let (_, refused) = result(json!({"type": 1}), REX).await;
    assert_has(&refused["error"]["message"], "--output-schema s.json: outputSchema/type");
}
