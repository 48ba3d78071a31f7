//! What runs and chats make of the options that a thread was saved with.

use super::chats::{ROUTES, chat, post, said};
use crate::support::*;

const RUNS: &str = "/v1/runs";

/// What the model is sent for this post.
pub async fn sent(gateway: &Gateway, provider: &mut Provider, route: &str, body: Value) -> Value {
    let answered = async { provider.next().await.say("a") };
    tokio::join!(post(gateway, route, body), answered).1
}

/// A second question to a thread whose first was `one`.
fn again(route: &str, id: &str) -> Value {
    match route {
        RUNS => json!({"threadId": id, "input": "two"}),
        _ => chat(id, &[said("user", "one"), said("assistant", "a"), said("user", "two")]),
    }
}

async fn saved_options(gateway: &Gateway, id: &str) -> Value {
    let route = format!("/v1/threads/{id}");
    gateway.read(&route).await["options"].take()
}

#[tokio::test]
async fn a_saved_host_permission_silences_no_prompt() {
    let mut provider = Provider::start().await;
    let config = "[[profiles.default.frontend_tools]]\nname = 'refund'\nneeds_approval = true";
    let gateway = Setup::new().config(config).provider(&provider).start().await;
    for (route, id, prompt) in [
        (ROUTES[0], "a", "tool-approval-request"),
        (ROUTES[1], "b", r#""type":"interrupt""#),
        (RUNS, "c", "permission_request"),
    ] {
        let tools = json!([{"name": "refund", "capability": "actuator"}]);
        let options = json!({"threadId": id, "permissions": "host", "tools": tools});
        let (mut client, session) = gateway.client_in_session(options).await;
        tokio::join!(client.turn(&session, "one"), async { provider.next().await.say("a") });
        let model = async {
            provider.next().await.call(&[("host__refund", "{}")]);
            if route == RUNS {
                provider.next().await.say("denied");
            }
        };
        assert_has(tokio::join!(post(&gateway, route, again(route, id)), model).0, prompt);
    }
}

#[tokio::test]
async fn a_null_resets_a_saved_option() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().provider(&provider).start().await;
    let nulls =
        json!({"model": null, "cwd": null, "builtins": null, "subagents": null, "toolsets": null});
    for (route, id) in [(RUNS, "a"), (ROUTES[0], "b"), (ROUTES[1], "c")] {
        let first = json!({"input": "one", "threadId": id, "cwd": "trips", "systemPrompt": "Be brief.",
            "builtins": false, "subagents": false, "toolsets": []});
        sent(&gateway, &mut provider, RUNS, first).await;
        let mut body = again(route, id);
        match route {
            "/v1/ag-ui" => body["forwardedProps"] = nulls.clone(),
            _ => body.as_object_mut().unwrap().extend(nulls.as_object().unwrap().clone()),
        }
        if route == RUNS {
            body["systemPrompt"] = Value::Null;
        }
        let asked = sent(&gateway, &mut provider, route, body).await;
        assert_eq!(asked["messages"][0]["content"] == "Be brief.", route != RUNS, "{route}");
        let saved = saved_options(&gateway, id).await;
        for key in ["cwd", "builtins", "subagents", "toolsets"] {
            assert_eq!(saved[key], Value::Null, "{route} {key}");
        }
    }
}

#[tokio::test]
async fn a_saved_option_that_the_profile_forbids_gives_way() {
    let mut provider = Provider::start().await;
    let config = "[profiles.default]\nsubagents = true\ntoolsets = ['crm', 'mail']\n\
        [profiles.strict]\nmodel = 'p/m'\nsystem_prompt = 'Fixed.'\nclient_tools = false\nbuiltins = false\n\
        subagents = false\ntoolsets = ['mail', 'bank']";
    let gateway = Setup::with_builtins().config(config).provider(&provider).start().await;
    for (route, id) in [(RUNS, "a"), (ROUTES[0], "b"), (ROUTES[1], "c")] {
        let options = json!({"threadId": id, "systemPrompt": "Mine.", "tools": [read_tool("t")],
            "builtins": true, "subagents": true, "toolsets": ["crm", "mail"], "cwd": "trips"});
        let (mut client, session) = gateway.client_in_session(options).await;
        tokio::join!(client.turn(&session, "one"), async { provider.next().await.say("a") });
        let strict = format!("{route}?profile=strict");
        let asked = sent(&gateway, &mut provider, &strict, again(route, id)).await;
        assert_eq!(
            (&asked["messages"][0]["content"], &asked["tools"]),
            (&json!("Fixed."), &Value::Null)
        );
        assert_includes(
            &saved_options(&gateway, id).await,
            &json!({"toolsets": ["mail"], "cwd": "trips"}),
        );
    }
    let asked_for = json!({"threadId": "a", "input": "x", "systemPrompt": "Mine."});
    assert_has(
        post(&gateway, "/v1/runs?profile=strict", asked_for).await,
        "has a fixed system prompt",
    );
}

#[tokio::test]
async fn a_posted_system_message_lasts_only_while_the_profile_takes_them() {
    let mut provider = Provider::start().await;
    let config = "profiles.open = { model = 'p/m', posted_system_messages = true }\n\
        profiles.fixed = { model = 'p/m', system_prompt = 'Fixed.' }";
    let gateway = Setup::new().config(config).provider(&provider).start().await;
    for route in [RUNS, ROUTES[0], ROUTES[1]] {
        for (profile, is_kept) in [("open", true), ("default", false), ("fixed", false)] {
            let id = format!("{route}-{profile}");
            let first = chat(&id, &[said("system", "Be terse."), said("user", "one")]);
            sent(&gateway, &mut provider, "/v1/ag-ui?profile=open", first).await;
            let route = format!("{route}?profile={profile}");
            let body = again(route.split_once('?').unwrap().0, &id);
            let asked = sent(&gateway, &mut provider, &route, body).await;
            assert_eq!(asked["messages"].to_string().contains("Be terse."), is_kept, "{route}");
        }
    }
}
