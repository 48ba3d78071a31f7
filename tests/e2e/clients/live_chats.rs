//! Requests to a thread whose turn is running.

use super::chats::{ROUTES, chat, post, said};
use crate::support::*;

#[tokio::test]
async fn a_post_that_is_refused_leaves_the_running_answer_alone() {
    let mut provider = Provider::start().await;
    for route in ROUTES {
        let config = "limits.turns_per_minute = 1\nprofiles.default.subagents = false";
        let gateway = Setup::new().config(config).provider(&provider).start().await;
        let asked = chat("c", &[said("user", "q")]);
        let mut forbidden = asked.clone();
        (forbidden["subagents"], forbidden["forwardedProps"]) =
            (json!(true), json!({"subagents": true}));
        let meanwhile = async {
            let reply = provider.next().await;
            for (body, status) in [(asked.clone(), 429), (forbidden, 403)] {
                assert_eq!(gateway.request("POST", route, &gateway.token, body).await.0, status);
            }
            reply.say("whole");
        };
        assert_has(tokio::join!(post(&gateway, route, &asked), meanwhile).0, r#""delta":"whole""#);
    }
}

#[tokio::test]
async fn one_id_in_two_storages_is_two_chats() {
    let mut provider = Provider::start().await;
    let config = "profiles.another = { storage = 'other', model = 'p/m' }";
    let gateway = Setup::new().config(config).provider(&provider).start().await;
    let start = async |query: &str| {
        let request = http().post(gateway.url(&format!("{}{query}", ROUTES[0])));
        let body = chat("c", &[said("user", "q")]).to_string();
        request
            .bearer_auth(&gateway.token)
            .body(body)
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap()
    };
    let stream = async |query: &str| {
        let request = http().get(gateway.url(&format!("/v1/ai-sdk/chat/c/stream{query}")));
        request.bearer_auth(&gateway.token).send().await.unwrap()
    };
    let (_first, default) = (start("").await, provider.next().await);
    let (_second, other) = (start("?profile=another").await, provider.next().await);
    let resumed = stream("?profile=another").await;

    assert_eq!(post(&gateway, "/v1/ai-sdk/chat/c/stop", "").await, "");
    default.abandoned().await;
    assert_eq!(stream("?profile=default").await.status(), 204);
    other.say("the other's");
    assert_has(soon("the answer", resumed.text()).await.unwrap(), r#""delta":"the other's""#);
}

#[tokio::test]
async fn a_prompts_run_is_stopped_by_its_threads_id_and_by_no_chat_message() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    for body in [json!({"input": "q"}), json!({"input": "q", "threadId": "t"})] {
        let request = http().post(gateway.url("/v1/runs")).bearer_auth(&gateway.token);
        let mut run = request.body(body.to_string()).send().await.unwrap();
        let (reply, first) = (provider.next().await, run.chunk().await.unwrap().unwrap());
        let init = first.split(|byte| *byte == b'\n').next().unwrap();
        let init: Value = serde_json::from_slice(init).unwrap();
        let id = init["session_id"].as_str().unwrap();
        let (stop, stream) =
            (format!("{}/{id}/stop", ROUTES[0]), format!("{}/{id}/stream", ROUTES[0]));

        let (alice, bob) = (&gateway.token, gateway.token_for("bob", &[]).await);
        assert_eq!(gateway.request("POST", &stop, &bob, Value::Null).await.0, 204);
        assert_eq!(gateway.request("GET", &stream, alice, Value::Null).await.0, 204);
        let message = chat(id, &[said("user", "more")]);
        let (status, problem) = gateway.request("POST", ROUTES[0], alice, message).await;
        assert_eq!((status, &problem["kind"]), (409, &json!("busy")));

        assert_eq!(gateway.request("POST", &stop, alice, Value::Null).await.0, 204);
        assert_eq!(gateway.read(&format!("/v1/threads/{id}")).await["turns"], 1);
        reply.abandoned().await;
        assert_has(soon("the result", run.text()).await.unwrap(), "the turn was interrupted");
    }
}
