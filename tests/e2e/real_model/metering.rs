//! The broker charges what llama-server itself counts.

use super::{APIS, gateway};
use crate::broker::common::{Asked, Caller, charged, question};
use crate::support::*;

/// The prompt's tokens, those of them that were cached, and the output's, by a reply's own words.
fn own_count(api: Api, body: &str) -> (u64, u64, u64) {
    let mut usage = json!({});
    for line in body.lines() {
        let data =
            serde_json::from_str::<Value>(line.trim_start_matches("data: ")).unwrap_or_default();
        for part in [&data["usage"], &data["message"]["usage"], &data["response"]["usage"]] {
            usage.as_object_mut().unwrap().extend(part.as_object().cloned().unwrap_or_default());
        }
    }
    let at = |pointer| usage.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
    match api {
        Api::ChatCompletions => (
            at("/prompt_tokens"),
            at("/prompt_tokens_details/cached_tokens"),
            at("/completion_tokens"),
        ),
        Api::Responses => {
            (at("/input_tokens"), at("/input_tokens_details/cached_tokens"), at("/output_tokens"))
        }
        _ => {
            let cached = at("/cache_read_input_tokens");
            (at("/input_tokens") + cached, cached, at("/output_tokens"))
        }
    }
}

#[tokio::test]
#[ignore = "needs llama-server: run `tests/model/serve PORT` and set JANGATE_TEST_MODEL_URL"]
async fn each_request_and_a_turn_are_charged_the_servers_own_count_on_each_api() {
    for (name, api) in APIS.into_iter().zip([Api::ChatCompletions, Api::Responses, Api::Messages]) {
        let gateway = gateway(name).await;
        let (mut client, session) =
            gateway.client_in_session(json!({"systemPrompt": "Be brief."})).await;
        let frames = client.turn(&session, "Say hello.").await;
        let usage = &events(&frames, "turn_usage")[0]["usage"];
        let mut before = charged(&gateway, &gateway.token).await;
        assert_includes(
            usage,
            &json!({"prompt_tokens": before.input + before.cached, "completion_tokens": before.output}),
        );

        let caller = Caller::of(&gateway, gateway.child(1).await, name);
        for is_streamed in [false, true] {
            let (path, mut body) = question(api, "smollm2", is_streamed, "Say hello.");
            body[if api == Api::Responses { "max_output_tokens" } else { "max_tokens" }] = json!(5);
            if is_streamed && api == Api::ChatCompletions {
                body["stream_options"] = json!({"include_usage": true});
            }
            let request = http().post(format!("{}/{name}{path}", caller.origin));
            let request = request.bearer_auth(&caller.credential).body(body.to_string());
            let (status, reply) = Asked::new(request).outcome().await;
            let (prompt, cached, output) = own_count(api, &reply);
            assert!(status == 200 && prompt > 0 && output > 0, "{reply}");
            let now = charged(&gateway, &gateway.token).await;
            assert_eq!(
                (now.input - before.input, now.cached - before.cached, now.output - before.output),
                (prompt - cached, cached, output),
                "{reply}"
            );
            before = now;
        }
    }
}
