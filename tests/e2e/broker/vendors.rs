//! The vendors' own Python clients as children, with nothing but the variables that they are given.

use super::common::*;
use crate::support::*;

async fn ask(client: &mut Peer, api: Api, model: &str, is_streamed: bool, length: usize) -> Value {
    let params =
        json!({"api": provider_of(api), "name": model, "stream": is_streamed, "length": length});
    client.ok("ask", params).await
}

#[tokio::test]
#[ignore = "needs Python with tests/vendors/requirements.txt: set JANGATE_TEST_PYTHON"]
async fn each_client_is_served_and_metered_and_raises_each_refusal_without_a_retry() {
    let mut provider = Provider::start().await;
    let command =
        json!([needed("JANGATE_TEST_PYTHON"), "-B", in_repository("tests/vendors/child.py")]);
    let setup =
        brokering(provider.address, "").config(&format!("command = {command}\nmethods = ['ask']"));
    let setup = setup.set("limits.max_model_request", "64KiB").set("limits.cost_per_day", "0.05");
    let gateway = setup.start().await;
    let (caller, mut client) = Caller::leased(&gateway, &gateway.token).await;
    let mut due = Charge::default();
    for (api, is_streamed) in APIS.into_iter().flat_map(|api| [(api, false), (api, true)]) {
        let serve = async {
            let request = provider.next().await;
            let (name, key) = key_header(api, KEY);
            assert_eq!(request.headers[name], key);
            assert!(!format!("{:?}", request.headers).contains(&caller.credential));
            assert!(
                question(api, "m", is_streamed, "").0.starts_with(&request.path),
                "{}",
                request.path
            );
            if is_streamed {
                request.say("Hei!");
                Count { input: 7, output: 2, ..Count::default() }
            } else {
                request.refuse(
                    200,
                    "application/json",
                    &whole(api, "Hei!", Some(CENT)).to_string(),
                );
                CENT
            }
        };
        let (answer, count) = tokio::join!(ask(&mut client, api, "m", is_streamed, 5), serve);
        assert_eq!(answer, json!({"text": "Hei!"}), "{api:?}");
        due = due + count.charge();
        assert_charged(&gateway, &gateway.token, due).await;
    }

    let assert_raises = |raised: Value, api, class: &str, status: u16, cause| {
        let class = if api == Api::Gemini { "ClientError" } else { class };
        assert_includes(&raised, &json!({"class": class, "status": status}));
        assert_has(&raised["message"], cause);
    };
    for api in APIS {
        assert_raises(
            ask(&mut client, api, "dear", true, 5).await,
            api,
            "PermissionDeniedError",
            403,
            "dear",
        );
        let class = if api == Api::Messages { "ContentTooLargeError" } else { "APIStatusError" };
        assert_raises(
            ask(&mut client, api, "m", true, 1 << 20).await,
            api,
            class,
            413,
            "max_model_request",
        );
    }
    let asked = caller.ask(Api::Gemini, false);
    provider.next().await.refuse(
        200,
        "application/json",
        &whole(Api::Gemini, "", Some(CENT)).to_string(),
    );
    asked.outcome().await;
    for api in APIS {
        let (class, status) = match api {
            Api::Responses => ("RateLimitError", 429),
            Api::Messages => ("PaymentRequiredError", 402),
            _ => ("APIStatusError", 402),
        };
        assert_raises(
            ask(&mut client, api, "m", true, 5).await,
            api,
            class,
            status,
            "cost_per_day",
        );
    }
    for outcome in ["model", "too_large", "budget"] {
        assert_eq!(
            metric(&gateway, "model_requests_total", &[("outcome", outcome)]).await,
            4.0,
            "{outcome}"
        );
    }
}
