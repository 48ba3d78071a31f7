//! Chats with a turn of more parts than the gateway holds at once.

use super::chats::{ROUTES, chat, post, said};
use crate::support::process::peak_memory_mib;
use crate::support::*;

const FORMATS: [&str; 2] = ["ai-sdk", "ag-ui"];

/// Saves one turn of `steps` steps, each with ten calls that are all alike.
async fn save_long_turn(gateway: &Gateway, id: &str, steps: usize) {
    let (mut client, session) = gateway.client_in_session(json!({"threadId": id})).await;
    let mut messages = vec![json!({"role": "user", "id": "q", "content": "work"})];
    for step in 0..steps {
        let ids = (0..10).map(|call| format!("c{step}-{call}"));
        let call = |id| json!({"id": id, "function": {"name": "host__look", "arguments": "{}"}});
        let calls: Vec<_> = ids.clone().map(call).collect();
        messages.push(
            json!({"role": "assistant", "content": format!("step {step}"), "tool_calls": calls}),
        );
        messages.extend(ids.map(|id| {
            let status = if id == format!("c{}-9", steps - 1) { "interrupted" } else { "ok" };
            json!({"role": "tool", "tool_call_id": id, "content": format!("from {id}"), "status": status})
        }));
    }
    let mut keep = 0;
    for some in messages.chunks(2000) {
        client
            .ok(
                "session/history/set",
                json!({"sessionId": session, "keep": keep, "messages": some}),
            )
            .await;
        keep += some.len();
    }
}

#[tokio::test]
async fn a_turn_of_any_length_is_continued_by_a_result_or_a_message() {
    let mut provider = Provider::start().await;
    let gateway = Setup::new().without_rates().provider(&provider).start().await;
    for (route, format) in ROUTES.into_iter().zip(FORMATS) {
        save_long_turn(&gateway, format, 1000).await;
        let mut export = gateway.read(&format!("/v1/threads/{format}?format={format}")).await;
        let messages = export["messages"].as_array_mut().unwrap();
        let last = messages.last_mut().unwrap();
        let tools = if format == "ai-sdk" {
            let part = last["parts"].as_array_mut().unwrap().last_mut().unwrap();
            (part["state"], part["output"]) = (json!("output-available"), json!("late"));
            json!({"look": {}})
        } else {
            *last = json!({"role": "tool", "toolCallId": last["toolCallId"], "content": "late"});
            json!([{"name": "look"}])
        };
        for expected in ["late", "more"] {
            let mut body = chat(format, messages);
            body["tools"] = tools.clone();
            let answered = async { provider.next().await.say("") };
            let asked = tokio::join!(post(&gateway, route, body), answered).1;
            let sent = asked["messages"].as_array().unwrap();
            assert_eq!(sent.iter().filter(|it| it["role"] == "tool").count(), 10_000);
            assert_has(json!(sent[sent.len() - 5..]), expected);
            messages.push(said("user", "more"));
        }
        let imported = post(&gateway, route, chat("new", &messages[..messages.len() - 1])).await;
        assert_has(imported, "over the limit of 10000 parts");
    }
    assert_eq!(gateway.read("/v1/threads").await["threads"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn tiny_parts_spread_over_a_turn_cost_no_more_than_in_one_place() {
    let gateway = Setup::new().without_rates().start().await;
    let parts = vec![r#"{"type":"text"}"#; 9000].join(",");
    let call = |id| format!(r#"{{"id":"{id}","function":{{"name":"f","arguments":"{{}}"}}}}"#);
    let reply = |calls: String| format!(r#"{{"role":"assistant","toolCalls":[{calls}]}}"#);
    let result = |id| format!(r#"{{"role":"tool","toolCallId":"{id}","content":[{parts}]}}"#);
    let all = |each: &dyn Fn(usize) -> String| (0..55).map(each).collect::<Vec<_>>().join(",");
    let steps =
        vec![r#"{"type":"step-start"},{"type":"tool-f","toolCallId":""}"#; 140_000].join(",");
    post(&gateway, ROUTES[1], chat("warm", &[said("user", "hi")])).await;
    let before = peak_memory_mib(gateway.pid);
    for (route, answer) in [
        (ROUTES[1], format!("{},{}", reply(all(&call)), all(&result))),
        (ROUTES[1], all(&|id| format!("{},{}", reply(call(id)), result(id)))),
        (ROUTES[0], format!(r#"{{"role":"assistant","parts":[{steps}]}}"#)),
    ] {
        let question = said("user", "q");
        let body =
            format!(r#"{{"id":"c","threadId":"c","runId":"r","messages":[{question},{answer}]}}"#);
        assert_has(post(&gateway, route, &body).await, "over the limit of 10000 parts");
        let grown = peak_memory_mib(gateway.pid) - before;
        assert!(grown << 20 <= 4 * body.len() as u64, "{answer:.80} took {grown} MiB");
    }
}
