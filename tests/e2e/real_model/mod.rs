//! A real model behind the gateway: SmolLM2-135M on llama-server.

mod metering;
mod survival;

use crate::support::*;

const KEY: &str = "test-key";
/// A provider for each API that llama-server has: chat completions, Responses and Messages.
const APIS: [&str; 3] = ["openai", "responses", "anthropic"];

/// A model this small calls a tool only after it has been shown how.
const EXAMPLE: &str = "User: What is the weather in Rome?\nAssistant: <tool_call>\n\
    {\"name\": \"host__get_weather\", \"arguments\": {\"city\": \"Rome\"}}\n</tool_call>";

#[tokio::test]
#[ignore = "needs llama-server: run `tests/model/serve PORT` and set JANGATE_TEST_MODEL_URL"]
async fn a_real_model_calls_the_clients_tool_and_finishes_the_turn_on_each_api() {
    for api in APIS {
        tool_turn(api).await;
    }
}

async fn gateway(api: &str) -> Gateway {
    gateway_on(api, &needed("JANGATE_TEST_MODEL_URL")).await
}

async fn gateway_on(api: &str, url: &str) -> Gateway {
    let mut setup = Setup::new().config(&format!(
        "[providers.responses]\nbase_url = '{url}'\napi_key = '{KEY}'\napi_type = 'openai-responses'"
    ));
    for prefix in ["OPENAI", "ANTHROPIC"] {
        setup =
            setup.env(&format!("{prefix}_BASE_URL"), url).env(&format!("{prefix}_API_KEY"), KEY);
    }
    setup.args(&["--model", &format!("{api}/smollm2"), "--models", "*"]).start().await
}

fn weather() -> Value {
    let city =
        json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    json!({"name": "get_weather", "description": "Get the weather in a city", "parameters": city, "capability": "read"})
}

async fn tool_turn(api: &str) {
    let gateway = gateway(api).await;
    let (mut client, session) =
        gateway.client_in_session(json!({"systemPrompt": EXAMPLE, "tools": [weather()]})).await;

    client.start_turn(&session, "What is the weather in Paris?").await;
    let request = client.event("tool_request").await;
    assert_eq!(
        (&request["tool_name"], &request["args"]),
        (&json!("get_weather"), &json!({"city": "Paris"}))
    );
    client.respond(&request, "It is snowing in Paris.").await;
    let frames = client.finish_turn().await;
    assert_eq!(frames.last().unwrap()["params"]["stopReason"], "completed");
    assert_has(text(&frames), "snowing");
    assert!(events(&frames, "turn_usage")[0]["usage"]["prompt_tokens"].as_u64().unwrap() > 0);
}

#[tokio::test]
#[ignore = "needs llama-server: run `tests/model/serve PORT` and set JANGATE_TEST_MODEL_URL"]
async fn a_chat_goes_on_past_a_real_overflow_and_an_interrupted_call_on_each_api() {
    for api in APIS {
        let gateway = gateway(api).await;
        let (mut client, session) =
            gateway.client_in_session(json!({"systemPrompt": EXAMPLE, "tools": [weather()]})).await;
        client.start_turn(&session, "What is the weather in Paris?").await;
        client.event("tool_request").await;
        client.ok("turn/interrupt", json!({"sessionId": session})).await;
        client.finish_turn().await;
        client.ok("session/tools/set", json!({"sessionId": session, "tools": []})).await;
        assert_eq!(
            client.turn(&session, "Never mind.").await.last().unwrap()["params"]["stopReason"],
            "completed"
        );

        // Each digit is a token, and the context holds 768. So the summary has to be made in pieces.
        let long = json!([{"role": "user", "content": "Remember 1234567890. ".repeat(60)}, {"role": "assistant", "content": "I will."}]);
        client
            .ok("session/history/set", json!({"sessionId": session, "keep": 3, "messages": long}))
            .await;
        let frames = client.turn(&session, "Say hello.").await;
        assert_includes(
            events(&frames, "compaction")[1],
            &json!({"phase": "finished", "reason": "context_overflow"}),
        );
        assert_eq!(frames.last().unwrap()["params"]["stopReason"], "completed");
        assert!(!text(&frames).is_empty());
    }
}

fn prompt_tokens(frames: &[Value]) -> u64 {
    events(frames, "turn_usage")[0]["usage"]["prompt_tokens"].as_u64().unwrap()
}

#[tokio::test]
#[ignore = "needs llama-server: run `tests/model/serve PORT` and set JANGATE_TEST_MODEL_URL"]
async fn a_thread_with_a_call_goes_from_each_api_to_each_api() {
    let gateway = gateway(APIS[0]).await;
    let session = json!({"systemPrompt": EXAMPLE, "tools": [weather()]});
    let (mut client, session) = gateway.client_in_session(session).await;
    client.start_turn(&session, "What is the weather in Paris?").await;
    let request = client.event("tool_request").await;
    client.respond(&request, "It is snowing in Paris.").await;
    let mut tokens_before = prompt_tokens(&client.finish_turn().await);

    // Each of the nine ordered pairs of APIs is next to each other once.
    for api in [0, 1, 1, 2, 2, 0, 2, 1, 0].map(|index| APIS[index]) {
        let model = format!("{api}/smollm2");
        client.ok("session/model/set", json!({"sessionId": session, "model": model})).await;
        let frames = client.turn(&session, "Thanks.").await;
        assert_eq!(
            frames.last().unwrap()["params"]["stopReason"],
            "completed",
            "{api}: {frames:?}"
        );
        assert!(!text(&frames).is_empty());
        // No remedy was needed, and the server read the whole thread.
        let attempts = 1 + events(&frames, "retry").len();
        assert_eq!(events(&frames, "request_provenance").len(), attempts, "{api}: {frames:?}");
        assert!(prompt_tokens(&frames) > tokens_before, "{api}: {frames:?}");
        tokens_before = prompt_tokens(&frames);
    }
}

#[tokio::test]
#[ignore = "needs llama-server: run `tests/model/serve PORT` and set JANGATE_TEST_MODEL_URL"]
async fn a_real_models_output_satisfies_its_schema_or_fails_the_turn_on_each_api() {
    let city = json!({"type": "string", "enum": ["Paris", "Rome"]});
    let schema = json!({"type": "object", "properties": {"city": city}, "required": ["city"], "additionalProperties": false});
    for api in APIS {
        let gateway = gateway(api).await;
        let (mut client, session) = gateway.client_in_session(json!({})).await;
        let turn = json!({"sessionId": session, "input": "Name the capital of France.", "outputSchema": schema});
        client.ok("turn/start", turn).await;
        let frames = client.finish_turn().await;
        let end = &frames.last().unwrap()["params"];
        // llama-server enforces a schema only on chat completions. Left to itself, so small a model
        // may never get it right.
        if api == "openai" || end["stopReason"] == "completed" {
            assert!(
                jsonschema::is_valid(&schema, &end["output"]),
                "{api}: {end} after {}",
                text(&frames)
            );
        } else {
            assert_eq!(end["kind"], "invalid_output", "{api}: {end}");
            assert_eq!(events(&frames, "turn_usage").len(), 3, "{api}");
        }
    }
}
