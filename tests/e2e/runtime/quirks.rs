//! A model is sent only the settings that it takes, known by its name or learned from a refusal.

use crate::support::*;

const SAMPLING: &str = "temperature = 0.2\ntop_p = 0.9\nmax_tokens = 100";

/// A turn has begun on `model`, which has these settings and a tool.
async fn turn_on(model: &str, settings: &str) -> (Runtime, Value) {
    let mut runtime = Runtime::ready().await;
    runtime.configure(&format!("{}[models.'p/*']\n{settings}", runtime.provider.table()));
    let params = json!({"model": format!("p/{model}"), "tools": [read_tool("t")]});
    let session = runtime.peer.session(params).await;
    runtime.peer.start_turn(&session, "go").await;
    (runtime, session)
}

fn settings_in(body: &Value) -> Value {
    let others = ["model", "messages", "tools", "stream", "stream_options"];
    let mut fields = body.as_object().unwrap().clone();
    fields.retain(|key, _| !others.contains(&&**key));
    fields.into()
}

fn refuse(request: Exchange, param: &str, code: Value, message: &str) {
    let error = json!({"error": {"message": message, "type": "invalid_request_error", "param": param, "code": code}});
    request.refuse(400, "application/json", &error.to_string());
}

#[tokio::test]
async fn a_known_family_gets_what_it_takes_and_each_change_is_said_once() {
    let effort = |level| format!("reasoning_effort = '{level}'");
    let (high, max, minimal) = (effort("high"), effort("max"), effort("minimal"));
    for (model, settings, expected, notices) in [
        ("m", SAMPLING, json!({"temperature": 0.2, "top_p": 0.9, "max_tokens": 100}), 0),
        ("m", &high, json!({"reasoning_effort": "high"}), 0),
        ("gpt-4.1", &high, json!({}), 1),
        ("o3-2025-04-16", SAMPLING, json!({"max_completion_tokens": 100}), 2),
        ("gpt-5-mini", SAMPLING, json!({"max_completion_tokens": 100}), 2),
        (
            "gpt-5.4-mini",
            SAMPLING,
            json!({"temperature": 0.2, "top_p": 0.9, "max_completion_tokens": 100}),
            0,
        ),
        ("gpt-5.2", &format!("{max}\ntemperature = 0.2"), json!({"reasoning_effort": "xhigh"}), 2),
        ("gpt-5.2", &minimal, json!({"reasoning_effort": "low"}), 1),
        ("gpt-5.6", "", json!({"reasoning_effort": "none"}), 0),
        (
            "openai/gpt-6-luna-2026-10-01",
            "temperature = 0.2",
            json!({"temperature": 0.2, "reasoning_effort": "none"}),
            0,
        ),
        ("gpt-6-luna", &high, json!({"reasoning_effort": "none"}), 1),
        ("openai/gpt-6-luna", &high, json!({"reasoning_effort": "high"}), 0),
        ("anthropic/claude-opus-4.7", SAMPLING, json!({"max_tokens": 100}), 2),
        ("claude-sonnet-4-6", SAMPLING, json!({"temperature": 0.2, "max_tokens": 100}), 1),
    ] {
        let (Runtime { peer, provider, .. }, session) = &mut turn_on(model, settings).await;
        for notices in [notices, 0] {
            assert_eq!(settings_in(&provider.next().await.say("Hi")), expected, "{model}");
            assert_eq!(events(&peer.finish_turn().await, "notice").len(), notices, "{model}");
            peer.start_turn(session, "go").await;
        }
    }
}

#[tokio::test]
async fn an_unknown_model_teaches_its_quirks_once_for_all_sessions() {
    let (Runtime { peer, provider, .. }, _) = &mut turn_on("m", SAMPLING).await;
    let instead =
        "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.";
    refuse(provider.next().await, "max_tokens", json!("unsupported_parameter"), instead);
    refuse(
        provider.next().await,
        "temperature",
        json!("unsupported_value"),
        "Only the default (1) is.",
    );
    let extra = json!({"message": {"detail": [{"loc": ["body", "top_p"], "msg": "Extra inputs are not permitted"}]}});
    provider.next().await.refuse(422, "application/json", &extra.to_string());
    refuse(provider.next().await, "reasoning_effort", json!(null), NO_TOOLS);
    let expected = json!({"max_completion_tokens": 100, "reasoning_effort": "none"});
    assert_eq!(settings_in(&provider.next().await.say("Hi")), expected);
    let frames = peer.finish_turn().await;
    assert_eq!(events(&frames, "retry").len(), 4);
    assert_has(&events(&frames, "notice")[0]["text"], "does not take temperature");

    let session = peer.session(json!({"tools": [read_tool("t")]})).await;
    peer.start_turn(&session, "go").await;
    assert_eq!(settings_in(&provider.next().await.say("Hi")), expected);
}

const NO_TOOLS: &str = "Function tools with reasoning_effort are not supported in /v1/chat/completions. Please use /v1/responses instead.";

#[tokio::test]
async fn a_model_that_cannot_stop_reasoning_is_sent_to_the_responses_api() {
    let lacks_none = "'reasoning_effort' does not support 'none' with this model.";
    for (model, refusals) in [
        ("gpt-6-astra", &[][..]),
        ("gpt-6.2-sol", &[]),
        ("openai/gpt-6-astra", &[NO_TOOLS]),
        ("m", &[NO_TOOLS, lacks_none]),
    ] {
        let (Runtime { peer, provider, .. }, _) = &mut turn_on(model, "").await;
        for message in refusals {
            refuse(provider.next().await, "reasoning_effort", json!(null), message);
        }
        let completed = peer.finish_turn().await.pop().unwrap()["params"].take();
        assert_eq!(completed["kind"], "misconfigured", "{model}");
        assert_has(
            completed["error"].as_str().unwrap(),
            "providers.p.api_type = \"openai-responses\"",
        );
    }
}

#[tokio::test]
async fn a_value_out_of_range_or_an_extra_key_fails_the_turn_and_is_not_dropped() {
    for (settings, words, expected) in [
        ("temperature = 1.5", "temperature: range: 0..1", json!({"temperature": 1.5})),
        ("extra = { top_k = 5 }", "property 'top_k' is unsupported", json!({"top_k": 5})),
    ] {
        let (Runtime { peer, provider, .. }, session) = &mut turn_on("m", settings).await;
        provider.next().await.refuse(400, "text/plain", words);
        assert_eq!(peer.finish_turn().await.pop().unwrap()["params"]["kind"], "setting_refused");
        peer.start_turn(session, "go").await;
        assert_eq!(settings_in(&provider.next().await.body), expected);
    }
}
