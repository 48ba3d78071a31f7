//! Which paths, keys, tools and headers pass.

use jangate_broker::Confinement;
use jangate_harness::{Call, Value, json};
use reqwest::Method;

use crate::stage::*;

#[tokio::test]
async fn it_may_generate_count_tokens_and_list_models_and_nothing_else() {
    let mut stage = Stage::start(EACH_API).await;
    let streaming = ["/gemini/v1beta/models/m:streamGenerateContent?alt=sse"];
    let counting = [
        "/claude/v1/messages/count_tokens",
        "/responses/v1/responses/input_tokens",
        "/gemini/v1beta/models/m:countTokens",
    ];
    for path in GENERATING.into_iter().chain(streaming).chain(counting) {
        let (line, _) = stage.passes(stage.post(path, json!({"model": "m"}))).await;
        assert_eq!(line, format!("POST {}", path.replace("v1beta", "v1")));
    }
    let list = stage.request(Method::GET, "/chat/v1/models").body("smuggled");
    assert_eq!(stage.passes(list).await, ("GET /chat/v1/models".into(), String::new()));
    assert_eq!(stage.charges().as_array().unwrap().len(), 5);

    let others = [
        (Method::GET, "/chat/v1/files"),
        (Method::POST, "/chat/v1/embeddings"),
        (Method::POST, "/chat/v1/images/generations"),
        (Method::GET, "/chat/v1/chat/completions"),
        (Method::DELETE, "/chat/v1/models/m"),
        (Method::POST, "/chat/v1/models"),
        (Method::GET, "/chat/props"),
        (Method::GET, "/responses/v1/responses/resp_1"),
        (Method::POST, "/responses/v1/responses/resp_1/cancel"),
        (Method::POST, "/claude/v1/messages/batches"),
        (Method::POST, "/gemini/v1beta/cachedContents"),
        (Method::POST, "/gemini/v1beta/models/m:batchGenerateContent"),
        (Method::POST, "/gemini/v1beta/tunedModels/t:generateContent"),
    ];
    let request = |stage: &Stage, (method, path): &(Method, &str)| {
        stage.request(method.clone(), path).body(json!({"model": "m"}).to_string())
    };
    for other in &others {
        stage.refuses(request(&stage, other), "forbidden", "this path").await;
    }
    let climbing = stage.post("/gemini/v1beta/models/..%2F..%2Ffiles:generateContent", "{}");
    stage.refuses(climbing, "invalid", "..").await;

    stage.assign(Confinement::Trusted);
    for other in &others {
        stage.passes(request(&stage, other)).await;
    }
}

#[tokio::test]
async fn a_key_that_uses_the_shared_account_is_refused_in_any_spelling_unless_it_is_off() {
    let mut stage = Stage::start(EACH_API).await;
    let keys = "api_base api_key background base_url cached_content cachedContent container conversation \
        data_sources enable_search fallbacks mcp_servers models plugins preset previous_response_id route \
        search_parameters web_search_options Previous_Response_ID conver\\u0073ation";
    for path in GENERATING {
        for key in keys.split(' ') {
            for value in ["true", "\"x\"", "{}", "[1]"] {
                stage
                    .forbids(
                        path,
                        format!(r#"{{"model": "m", "{key}": {value}}}"#),
                        "may not use `",
                    )
                    .await;
            }
        }
        let off = json!({"model": "m", "background": false, "previous_response_id": null, "mcp_servers": []});
        stage.sent(path, off).await;
        let twice = r#"{"model": "m", "background": false, "Background": true}"#;
        stage.refuses(stage.post(path, twice), "invalid", "twice").await;
    }
    stage.forbids(RESPONSES, json!({"model": "m", "prompt": {"id": "pmpt_1"}}), "`prompt`").await;
    stage.sent("/chat/v1/completions", json!({"model": "m", "prompt": "Once"})).await;
    let counting = json!({"model": "m", "conversation": "conv_1"});
    stage.forbids("/responses/v1/responses/input_tokens", counting, "`conversation`").await;
}

#[tokio::test]
async fn tools_that_the_agent_runs_pass_and_those_that_the_provider_runs_do_not() {
    let mut stage = Stage::start(EACH_API).await;
    let of_type = |kind: &str| json!({"type": kind});
    let within = |tool: Value| json!({"type": "namespace", "name": "n", "tools": [tool]});
    let with = |tool: &Value| json!({"model": "m", "tools": [{}, tool]});
    let own = "function custom local_shell apply_patch bash_20250124 text_editor_20250728 memory_20250818 computer_20250124";
    let more = [
        json!({"name": "web_search", "input_schema": {"type": "object"}}),
        json!({"type": "shell", "environment": {"type": "local"}}),
        json!({"type": "tool_search", "execution": "client"}),
        within(of_type("function")),
    ];
    for tool in own.split(' ').map(of_type).chain(more) {
        assert_eq!(stage.sent(RESPONSES, with(&tool)).await["tools"][1], tool);
    }
    let hosted = "web_search web_search_20250305 web_fetch_20250910 file_search code_interpreter \
        code_execution_20250825 image_generation mcp shell tool_search yet_to_be_invented";
    let more = [
        json!({"type": "shell", "environment": {"type": "container_auto"}}),
        json!({"type": "tool_search", "execution": "server"}),
        json!({"Type": "web_search"}),
        json!({"type": ["web_search"]}),
        within(of_type("web_search")),
    ];
    for tool in hosted.split(' ').map(of_type).chain(more) {
        for path in [CHAT, RESPONSES, MESSAGES] {
            stage.forbids(path, with(&tool), "a tool that the provider runs").await;
        }
    }
    stage.forbids(RESPONSES, with(&within(within(of_type("web_search")))), "namespace").await;

    stage.sent(GEMINI, with(&json!({"functionDeclarations": [{"name": "googleSearch"}]}))).await;
    for name in ["googleSearch", "google_search", "codeExecution", "urlContext", "fileSearch"] {
        stage.forbids(GEMINI, with(&json!({"functionDeclarations": [], name: {}})), name).await;
    }
    for (tools, cause) in [
        (r#"{"googleSearch": {}}"#, "must be a list"),
        (r#"["web_search"]"#, "object"),
        (r#"[{"type": "web_search", "type": "function"}]"#, "twice"),
    ] {
        let request = stage.post(CHAT, format!(r#"{{"model": "m", "tools": {tools}}}"#));
        stage.refuses(request, "invalid", cause).await;
    }
}

#[tokio::test]
async fn usage_is_forced_on_and_storing_off_and_the_rest_keeps_its_bytes() {
    let mut stage = Stage::start(EACH_API).await;
    for options in [json!(null), json!({"include_usage": false})] {
        let sent = stage
            .sent(CHAT, json!({"model": "m", "stream": true, "stream_options": options}))
            .await;
        assert_eq!(
            sent,
            json!({"model": "m", "stream": true, "stream_options": {"include_usage": true}})
        );
    }
    // A provider refuses these keys where they do not belong.
    for (path, body) in [
        (CHAT, json!({"model": "m", "stream": false})),
        (MESSAGES, json!({"model": "m", "stream": true})),
        ("/responses/v1/responses/input_tokens", json!({"model": "m"})),
        (GEMINI, json!({"contents": []})),
    ] {
        assert_eq!(stage.sent(path, &body).await, body);
    }
    for (path, body) in [
        (RESPONSES, json!({"model": "m"})),
        (RESPONSES, json!({"model": "m", "store": null})),
        ("/responses/responses/", json!({"model": "m", "Store": true})),
        (CHAT, json!({"model": "m", "store": true})),
    ] {
        assert_eq!(stage.sent(path, body).await, json!({"model": "m", "store": false}));
    }
    let input = r#"[ {"z": 1.50, "a": "\u00e9 \"background\": true"} ]"#;
    let request = stage.post(RESPONSES, format!(r#"{{"input": {input}, "model": "m"}}"#));
    assert!(stage.passes(request).await.1.contains(input));
}

#[tokio::test]
async fn nothing_that_picks_or_describes_the_operators_account_passes_in_either_direction() {
    let mut stage = Stage::start(EACH_API).await;
    let mut request =
        stage.post(&format!("{MESSAGES}?beta=true&model=dear&alt=proto"), json!({"model": "m"}));
    for (name, value) in [
        ("anthropic-beta", "b"),
        ("openai-organization", "org"),
        ("x-http-method-override", "DELETE"),
        ("cookie", "a=b"),
        ("content-type", "multipart/form-data; boundary=x"),
    ] {
        request = request.header(name, value);
    }
    let serve = async |mut call: Call| {
        assert_eq!(call.line, "POST /claude/v1/messages?beta=true");
        let mut names: Vec<_> = call.headers.keys().map(|name| name.as_str()).collect();
        names.sort();
        assert_eq!(
            names.join(" "),
            "accept accept-encoding anthropic-beta content-length content-type host x-api-key"
        );
        assert_eq!(
            [&call.headers["content-type"], &call.headers["x-api-key"]],
            ["application/json", "key-of-claude"]
        );
        call.begin(
            429,
            &["retry-after: 3", "anthropic-organization-id: ours", "x-ratelimit-limit-tokens: 9"],
        )
        .await;
        call.end().await;
    };
    let response = stage.exchange(request, serve).await;
    let mut names: Vec<_> = response.headers().keys().map(|name| name.as_str()).collect();
    names.sort();
    assert_eq!(names, ["content-length", "date", "retry-after"]);
}
