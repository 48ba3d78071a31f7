//! The broker's own errors have the shape of the API that was called.

use futures_util::future::join_all;

use super::common::*;
use crate::runs::common::until_no_lease;
use crate::support::*;

/// Returns the error object.
async fn assert_shape(asked: Asked, api: Api, status: u16, kind: &str, cause: &str) -> Value {
    let response = asked.refused(status, kind).await;
    assert_eq!(response.headers()["content-type"], "application/json");
    assert_eq!(response.headers()["x-should-retry"], "false");
    let mut body: Value = serde_json::from_str(&response.text().await.unwrap()).unwrap();
    let error = body["error"].take();
    assert_has(error["message"].as_str().unwrap(), cause);
    match api {
        Api::ChatCompletions | Api::Responses => {
            assert!(error["type"].is_string() && error.get("code").is_some(), "{error}");
        }
        Api::Messages => {
            let due = match status {
                400 => "invalid_request_error",
                401 => "authentication_error",
                402 => "billing_error",
                403 => "permission_error",
                _ => "request_too_large",
            };
            assert_eq!([&body["type"], &error["type"]], ["error", due]);
        }
        Api::Gemini => {
            let due = match status {
                401 => "UNAUTHENTICATED",
                402 => "RESOURCE_EXHAUSTED",
                403 => "PERMISSION_DENIED",
                _ => "INVALID_ARGUMENT",
            };
            assert_includes(&error, &json!({"code": status, "status": due}));
        }
    }
    error
}

#[tokio::test]
async fn a_wrong_model_a_large_body_a_spent_budget_and_a_stale_credential_on_each_api() {
    let mut provider = RawProvider::start().await;
    let setup = brokering(provider.address, "").set("limits.max_model_request", "64KiB");
    let gateway = setup.set("limits.cost_per_day", "0.01").start().await;
    let (caller, mut lease) = Caller::leased(&gateway, &gateway.token).await;
    let cases = APIS.into_iter().flat_map(|api| [(api, false), (api, true)]);
    for (api, is_streamed) in cases.clone() {
        assert_shape(caller.ask_for(api, "dear", is_streamed, "hi"), api, 403, "model", "dear")
            .await;
        // The larger one is refused while it is still being sent.
        for size in [64 << 10, 4 << 20] {
            let (path, body) = question(api, "m", is_streamed, "TEXT");
            let large =
                caller.post(api, &path, body.to_string().replace("TEXT", &"x".repeat(size)));
            assert_shape(Asked::new(large), api, 413, "too_large", "max_model_request").await;
        }
    }
    assert_charged(&gateway, &gateway.token, Charge::default()).await;

    caller.spend(&mut provider, Api::Gemini, CENT).await;
    let over_budget = async |(api, is_streamed)| {
        let status = if api == Api::Responses { 429 } else { 402 };
        let error =
            assert_shape(caller.ask(api, is_streamed), api, status, "budget", "cost_per_day").await;
        assert!(api != Api::Responses || error["code"] == "insufficient_quota", "{error}");
    };
    join_all(cases.clone().map(over_budget)).await;

    lease.close_normally().await;
    until_no_lease(&gateway).await;
    for (api, is_streamed) in cases {
        assert_shape(caller.ask(api, is_streamed), api, 401, "credential", "credential").await;
    }
    assert!(provider.is_idle());
    assert_charged(&gateway, &gateway.token, CENT.charge()).await;
}

#[tokio::test]
async fn a_body_whose_model_is_in_doubt_does_not_reach_the_provider() {
    let provider = RawProvider::start().await;
    let gateway = brokering(provider.address, "").start().await;
    let (caller, _lease) = Caller::leased(&gateway, &gateway.token).await;
    for api in [Api::ChatCompletions, Api::Responses, Api::Messages] {
        let (path, good) = question(api, "m", false, "hello");
        for body in [
            "",
            "model=m",
            "[]",
            r#"{"model": 7}"#,
            r#"{"model": "m"} {"model": "dear"}"#,
            r#"{"model": "m", "model": "dear"}"#,
            r#"{"model": "dear", "mod\u0065l": "m"}"#,
        ] {
            assert_shape(Asked::new(caller.post(api, &path, body)), api, 400, "invalid", "").await;
        }
        assert_shape(Asked::new(caller.post(api, &path, "{}")), api, 403, "model", "no model")
            .await;
        let compressed = caller.post(api, &path, good).header("content-encoding", "gzip");
        assert_shape(Asked::new(compressed), api, 400, "invalid", "").await;
    }
    assert!(provider.is_idle());
}
