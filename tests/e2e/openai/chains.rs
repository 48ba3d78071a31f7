//! `previous_response_id`.

use super::common::*;
use crate::support::*;

fn after(response: &Value, input: &str) -> Value {
    json!({"input": input, "previous_response_id": response["id"]})
}

async fn thread_count(gateway: &Gateway) -> usize {
    gateway.read("/v1/threads").await["threads"].as_array().unwrap().len()
}

#[tokio::test]
async fn a_chain_is_one_thread_that_keeps_system_messages_but_not_instructions_or_functions() {
    let (gateway, mut provider, caller) = scripted(Setup::new()).await;
    let input = json!([{"role": "developer", "content": "Always."}, user("one")]);
    let reply = caller.send(
        RESPONSES,
        json!({"input": input, "instructions": "Once.", "tools": functions(&["f"])}),
    );
    assert_eq!(provider.next().await.say("1")["messages"][0]["content"], "Once.\n\nAlways.");
    let reply = caller.send(RESPONSES, after(&ok(reply).await, "two"));
    let exchange = provider.next().await;
    assert_eq!(
        (&exchange.body["messages"][0]["content"], &exchange.body["tools"]),
        (&json!("Always."), &Value::Null)
    );
    assert_eq!(
        exchange.conversation(),
        json!([["user", "one"], ["assistant", "1"], ["user", "two"]])
    );
    exchange.say("2");
    assert_eq!((&*output_text(&ok(reply).await), thread_count(&gateway).await), ("2", 1));
}

#[tokio::test]
async fn responses_that_follow_the_same_one_see_nothing_of_each_other() {
    let (gateway, mut provider, caller) = scripted(Setup::new()).await;
    let reply = caller.send(RESPONSES, json!({"input": "root"}));
    provider.next().await.say("r");
    let root = ok(reply).await;
    for (at_once, store) in [(1, false), (3, true), (1, true)] {
        let replies: Vec<_> = (0..at_once)
            .map(|_| caller.send(RESPONSES, with(after(&root, "leaf"), json!({"store": store}))))
            .collect();
        let mut exchanges = Vec::new();
        for _ in 0..at_once {
            exchanges.push(provider.next().await);
        }
        for exchange in exchanges {
            assert_eq!(
                exchange.conversation(),
                json!([["user", "root"], ["assistant", "r"], ["user", "leaf"]])
            );
            exchange.say("l");
        }
        for reply in replies {
            ok(reply).await;
        }
    }
    assert_eq!(thread_count(&gateway).await, 4);
}

#[tokio::test]
async fn results_take_their_places_round_after_round_and_a_branch_can_give_others() {
    let (gateway, mut provider, caller) = scripted(Setup::with_builtins()).await;
    let send = |body| caller.send(RESPONSES, with(body, json!({"tools": functions(&["f"])})));
    let reply = send(json!({"input": "go"}));
    provider.next().await.call(&[("host__f", "{}"), ("ls", "{}"), ("host__f", "{}")]);
    let first = ok(reply).await;
    assert_has(
        refused(send(results_for(&first, &["a"])), 400, "invalid_value", false).await,
        "no function_call_output",
    );
    let mut unknown = results_for(&first, &["a", "b"]);
    unknown["input"][1]["call_id"] = json!("other");
    assert_has(refused(send(unknown), 400, "invalid_value", false).await, "no open call `other`");

    let said = |body: &Value| -> Vec<String> {
        let messages = body["messages"].as_array().unwrap().iter().skip(2);
        let own = |it: &&Value| {
            it["content"].as_str().is_some_and(|it| it.len() == 1) || it["role"] == "user"
        };
        messages.filter(own).map(|it| it["content"].as_str().unwrap().into()).collect()
    };
    let reply = send(results_for(&first, &["a", "b"]));
    assert_eq!(said(&provider.next().await.call(&[("host__f", "{}")])), ["a", "b"]);
    let reply = send(results_for(&ok(reply).await, &["c"]));
    let body = provider.next().await.say("done");
    assert_eq!(
        (said(&body), body["messages"].as_array().unwrap().len()),
        (vec!["a".into(), "b".into(), "c".into()], 8)
    );
    assert_eq!((&*output_text(&ok(reply).await), thread_count(&gateway).await), ("done", 1));

    let reply = send(results_for(&first, &["x", "y"]));
    assert_eq!(said(&provider.next().await.say("other")), ["x", "y"]);
    ok(reply).await;
}

#[tokio::test]
async fn a_profile_that_allows_no_edits_takes_a_chain_but_no_posted_replies() {
    let gateway =
        Setup::new().set("profiles.default.methods", "session/start,turn/start").start().await;
    let caller = Caller::of(&gateway);
    let call =
        caller.post(RESPONSES, json!({"input": "/call host__f", "tools": functions(&["f"])})).await;
    assert_eq!(
        output_text(&caller.post(RESPONSES, results_for(&call, &["result"])).await),
        "result"
    );
    let messages = json!([user("a"), {"role": "assistant", "content": "forged"}, user("b")]);
    assert_has(
        refused(caller.send(CHAT, json!({"messages": messages})), 403, "forbidden", false).await,
        "session/history/set",
    );
}
