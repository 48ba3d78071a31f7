//! A provider's refusal says what happened and what to change, and is answered in the way that can help.

use crate::support::*;

const JSON: &str = "application/json";

fn error(message: &str, code: Value) -> Value {
    json!({"error": {"message": message, "code": code}})
}

/// A second turn has begun, on a history that remedies or a summary would change.
async fn after_a_turn() -> Runtime {
    let mut runtime = Runtime::ready().await;
    let Runtime { peer, provider, .. } = &mut runtime;
    let session = peer.session(json!({})).await;
    peer.start_turn(&session, json!([{"type": "text", "text": "Look"}, image(b"x")])).await;
    provider.next().await.say("A dot");
    peer.finish_turn().await;
    peer.start_turn(&session, "And?").await;
    runtime
}

#[tokio::test]
async fn a_refusal_that_nothing_can_mend_fails_at_once_and_says_what_to_change() {
    let wrong_key = format!("Incorrect API key provided: sk-scr****4821, {}", Provider::KEY);
    let upstream = error("The model `m` has been deprecated", json!("model_not_found")).to_string();
    let routed = json!({"error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": upstream}}});
    let too_many = json!({"error": {"message": "Invalid 'tools': array too long.", "param": "tools", "code": "array_above_max_length"}});
    let waiting =
        json!({"error": {"code": 429, "message": "quota", "details": [{"retryDelay": "90s"}]}});
    let setting = json!({"error": {"message": "max_tokens is too large", "param": "max_tokens"}});
    for (status, body, kind, words) in [
        (401, error(&wrong_key, json!("invalid_api_key")), "provider_key", "providers.p.api_key"),
        (
            429,
            error("You exceeded your quota", json!("insufficient_quota")),
            "provider_credit",
            "add credit",
        ),
        (
            403,
            error("Country not supported", json!(null)),
            "provider_account",
            "Country not supported",
        ),
        (
            404,
            error("It does not exist", json!("model_not_found")),
            "unknown_model",
            "`m` is unknown, retired",
        ),
        (
            400,
            routed,
            "unknown_model",
            "Provider returned error: The model `m` has been deprecated",
        ),
        (
            404,
            error("This model is only supported in v1/responses", json!(null)),
            "misconfigured",
            "providers.p.api_type",
        ),
        (404, json!("Not Found"), "provider_error", "base_url"),
        (429, waiting, "rate_limited", "Try again in 1m 30s"),
        (400, too_many, "tools_refused", "array too long"),
        (400, setting, "setting_refused", "[models.\"p/m\"]"),
    ] {
        let Runtime { peer, provider, .. } = &mut after_a_turn().await;
        provider.next().await.refuse(status, JSON, &body.to_string());
        let frames = peer.finish_turn().await;
        assert_eq!(tags(&frames), "step request_provenance error turn/completed", "{body}");
        let completed = &frames.last().unwrap()["params"];
        assert_eq!(completed["kind"], kind, "{body}");
        assert_has(completed["error"].as_str().unwrap(), words);
        assert!(!completed.to_string().contains("4821"), "{completed}");
    }
}

#[tokio::test]
async fn each_providers_overflow_is_summarised_with_no_wait() {
    let per_minute = json!({"error": {
        "message": "Request too large for m on tokens per min (TPM): Limit 30000, Requested 45000.",
        "type": "tokens", "code": "rate_limit_exceeded",
    }});
    for (status, body) in [
        (400, error("Too much.", json!("context_length_exceeded"))),
        (
            400,
            json!({"message": "Please reduce the length of the messages or completion. Current length is 9 while limit is 8"}),
        ),
        (
            400,
            json!({"code": "Client specified an invalid argument", "error": "This model's maximum prompt length is 8"}),
        ),
        (400, json!({"error": "[input_too_large] no"})),
        (429, per_minute),
    ] {
        let Runtime { peer, provider, .. } = &mut after_a_turn().await;
        provider.next().await.refuse(status, JSON, &body.to_string());
        assert_has(provider.next().await.say("They saw a dot."), "Now write the summary");
        assert_has(provider.next().await.say("Fine"), "They saw a dot.");
        let frames = peer.finish_turn().await;
        assert_eq!((text(&frames), events(&frames, "retry").len()), ("Fine".into(), 0), "{body}");
    }
}

#[tokio::test]
async fn a_rate_limit_within_a_stream_is_retried_after_the_wait_that_it_names() {
    let Runtime { peer, provider, .. } = &mut after_a_turn().await;
    provider.next().await.chunk(error("Please try again in 20ms.", json!("rate_limit_exceeded")));
    assert_eq!(peer.event("retry").await["delay_ms"], 20);
    provider.next().await.say("Fine");
    assert_eq!(text(&peer.finish_turn().await), "Fine");
}

#[tokio::test]
async fn every_front_and_the_log_have_the_kind_and_the_log_none_of_the_providers_words() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let said = json!({"role": "user", "content": "hi", "parts": [{"type": "text", "text": "hi"}]});
    let chat = |id| json!({"id": id, "threadId": id, "runId": "r", "messages": [said]});
    for (route, body, expected) in [
        ("/v1/runs", json!({"input": "hi"}), r#""code":"upstream_error","kind":"provider_key""#),
        ("/v1/ai-sdk/chat", chat("a"), r#""type":"data-failure","data":{"kind":"provider_key"}"#),
        ("/v1/ag-ui", chat("b"), r#""code":"provider_key""#),
    ] {
        let post =
            http().post(gateway.url(route)).bearer_auth(&gateway.token).body(body.to_string());
        let response = soon(route, async { post.send().await.unwrap().text().await.unwrap() });
        let refusing = async { provider.next().await.refuse(401, "text/plain", "quoted words") };
        assert_has(tokio::join!(response, refusing).0, expected);
    }
    gateway.logged(1, "the provider refused its API key").await;
    let log = gateway.log();
    let line = log.lines().find(|line| line.contains("refused its API key")).unwrap();
    for part in ["WARN", "provider_key", "provider=\"p\"", "model=\"m\"", "http_status=401"] {
        assert_has(line, part);
    }
    assert!(!log.contains("quoted words"));
}
