//! Refusals and failures, in OpenAI's shape.

use super::common::*;
use crate::support::*;

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_by_name_and_starts_nothing() {
    let gateway = Setup::new().without_rates().start().await;
    let caller = Caller::of(&gateway);
    let part = |part: Value| json!({"messages": [user(json!([part]))]});
    let (unsupported, invalid) = ("unsupported_parameter", "invalid_value");
    for (route, more, code, param) in [
        (CHAT, json!({"n": 2}), unsupported, "n"),
        (CHAT, json!({"audio": {"voice": "alloy"}}), unsupported, "audio"),
        (CHAT, json!({"modalities": ["text", "audio"]}), unsupported, "modalities"),
        (CHAT, json!({"logprobs": true}), unsupported, "logprobs"),
        (CHAT, json!({"web_search_options": {}}), unsupported, "web_search_options"),
        (CHAT, json!({"functions": []}), unsupported, "functions"),
        (CHAT, json!({"tools": [{"type": "custom", "custom": {}}]}), unsupported, "tools[0]"),
        (
            CHAT,
            part(json!({"type": "input_audio", "input_audio": {}})),
            unsupported,
            "messages[0].content[0]",
        ),
        (
            CHAT,
            part(json!({"type": "file", "file": {"file_id": "f"}})),
            unsupported,
            "messages[0].content[0]",
        ),
        (
            CHAT,
            part(json!({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}})),
            unsupported,
            "messages[0].content[0]",
        ),
        (CHAT, json!({"messages": []}), invalid, "messages"),
        (CHAT, json!({"messages": [{"role": "robot"}]}), invalid, "messages[0].role"),
        (CHAT, json!({"temperature": 3}), invalid, "temperature"),
        (CHAT, json!({"stop": 5}), invalid, "stop"),
        (CHAT, json!({"tool_choice": "required"}), invalid, "tool_choice"),
        (
            CHAT,
            json!({"tool_choice": {"type": "function", "function": {"name": "x"}}}),
            invalid,
            "tool_choice",
        ),
        (CHAT, json!({"response_format": {"type": "grammar"}}), unsupported, "response_format"),
        (RESPONSES, json!({"tools": [{"type": "web_search"}]}), unsupported, "tools[0]"),
        (RESPONSES, json!({"tool_choice": {"type": "file_search"}}), unsupported, "tool_choice"),
        (RESPONSES, json!({"conversation": "conv_1"}), unsupported, "conversation"),
        (RESPONSES, json!({"include": ["message.output_text.logprobs"]}), unsupported, "include"),
        (RESPONSES, json!({"prompt": {"id": "p"}}), unsupported, "prompt"),
        (RESPONSES, json!({"background": true, "store": false}), unsupported, "background"),
        (
            RESPONSES,
            json!({"input": [{"type": "item_reference", "id": "x"}]}),
            unsupported,
            "input[0]",
        ),
        (RESPONSES, json!({"input": " "}), invalid, "input"),
        (RESPONSES, json!({"metadata": {"a": 1}}), invalid, "metadata"),
    ] {
        let error = refused(
            caller.send(route, with(with(asking("hi"), json!({"input": "hi"})), more)),
            400,
            code,
            false,
        )
        .await;
        assert_eq!(
            (&error["param"], &error["type"]),
            (&json!(param), &json!("invalid_request_error"))
        );
    }
    assert_has(
        refused(caller.send(CHAT, json!({"messages": 1})), 400, "invalid_request", false).await,
        "messages",
    );
    let twice = with(asking("hi"), json!({"tools": functions(&["f", "f"])}));
    assert_has(refused(caller.send(CHAT, twice), 400, "invalid_request", false).await, "duplicate");
    assert_eq!(gateway.runs().ids("").await, Vec::<String>::new());
    let harmless = json!({"n": 1, "logprobs": false, "modalities": ["text"], "tools": [], "audio": null, "top_k": 3});
    caller.post(CHAT, with(asking("hi"), harmless)).await;
}

#[tokio::test]
async fn the_gateways_own_refusals_have_the_shape_too() {
    let (gateway, mut provider, caller) = scripted(
        Setup::new().set("limits.tokens_per_day", "1000").set("limits.max_frame", "64KiB"),
    )
    .await;
    let stranger = Caller::with_token(&gateway, "sk-wrong");
    refused(stranger.send(CHAT, asking("hi")), 401, "invalid_api_key", false).await;
    refused(
        caller.header("origin", "https://example.com").send(CHAT, asking("hi")),
        403,
        "forbidden",
        false,
    )
    .await;
    refused(caller.send("embeddings", json!({})), 404, "", false).await;
    refused(caller.send("models", json!({})), 405, "", false).await;
    refused(caller.send(CHAT, asking(&"x".repeat(66_000))), 413, "", false).await;

    let first = caller.send(CHAT, asking("hi"));
    let mut exchange = provider.next().await;
    exchange.token("spent").finish_with("stop", Some(Usage { input: 2000, output: 1 }));
    drop((exchange, first.await));
    assert_eq!(
        refused(caller.send(CHAT, asking("hi")), 429, "insufficient_quota", false).await["type"],
        "insufficient_quota"
    );
}

#[tokio::test]
async fn a_lack_of_room_is_worth_a_retry() {
    let (_gateway, mut provider, caller) =
        scripted(Setup::new().set("limits.leases_per_user", "1")).await;
    let _first = caller.send(CHAT, asking("hi"));
    let _open = provider.next().await;
    refused(caller.send(CHAT, asking("hi")), 429, "rate_limit_exceeded", true).await;
}

#[tokio::test]
async fn a_providers_failure_is_a_status_until_the_stream_has_content_and_then_an_event() {
    let (_gateway, mut provider, caller) = scripted(
        Setup::new().set("providers.p.max_retries", "0").set("providers.p.max_failures", "0"),
    )
    .await;
    for (route, body) in on_both("hi") {
        for stream in [false, true] {
            for (theirs, status, code, may_retry) in [
                (401, 502, "provider_key", false),
                (429, 429, "rate_limit_exceeded", true),
                (503, 503, "provider_unavailable", true),
            ] {
                let reply = caller.send(route, with(body.clone(), json!({"stream": stream})));
                provider.next().await.refuse(theirs, "text/plain", "no");
                refused(reply, status, code, may_retry).await;
            }
        }
    }
    let reply = caller.send(CHAT, with(asking("hi"), json!({"stream": true})));
    let mut exchange = provider.next().await;
    exchange.token("a");
    let chunks = Stream::of(reply).await;
    exchange.cut();
    let chunks = chunks.rest().await;
    assert_eq!(
        (&chunks[2]["error"]["type"], &chunks[3]),
        (&json!("server_error"), &json!("[DONE]"))
    );
}

#[tokio::test]
async fn a_revocation_ends_a_reply_that_is_waited_for() {
    let (gateway, mut provider, caller) = scripted(Setup::new().with_admin()).await;
    let reply = caller.send(CHAT, asking("hi"));
    let exchange = provider.next().await;
    gateway.admin(&["revoke", "--subject", "alice"]).await;
    refused(reply, 401, "invalid_api_key", false).await;
    exchange.abandoned().await;
}
