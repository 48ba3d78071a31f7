//! Runtimes other than the embedded one.

use super::common::*;
use crate::agents::stage::Script;
use crate::support::*;

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn an_acp_agent_answers_and_calls_the_callers_functions_on_both_apis() {
    let script = Script::new();
    let gateway = script.setup().start().await;
    let (caller, tools) = (Caller::of(&gateway), json!({"tools": functions(&["weather"])}));
    let code = "shell('true'); say(tool('weather', city='Oslo'))";
    let completion = caller.post(CHAT, with(asking(code), tools.clone())).await;
    let calls = message(&completion)["tool_calls"].as_array().unwrap();
    assert_eq!(
        (calls.len(), &calls[0]["function"]),
        (1, &json!({"name": "weather", "arguments": r#"{"city":"Oslo"}"#}))
    );
    let messages = [
        vec![user(code)],
        answered(&completion, &["Sunny"]),
        vec![user("say(json.dumps(prompt))")],
    ]
    .concat();
    assert_has(
        &message(&caller.post(CHAT, json!({"messages": messages})).await)["content"],
        "Result: Sunny",
    );

    let response = caller.post(RESPONSES, with(json!({"input": code}), tools)).await;
    let mut next = results_for(&response, &["Rainy"]);
    next["input"].as_array_mut().unwrap().push(user("say(json.dumps(prompt))"));
    assert_has(output_text(&caller.post(RESPONSES, next).await), "Result: Rainy");

    let instructed = json!({"input": "say(1)", "instructions": "Be brief."});
    assert_has(
        refused(caller.send(RESPONSES, instructed), 400, "unsupported", false).await,
        "systemPrompt",
    );
}

#[tokio::test]
async fn a_runtime_like_jan_hands_over_all_of_a_steps_calls_and_takes_no_history() {
    let gateway = Setup::new().puppets().start().await;
    let caller = Caller::of(&gateway);
    let greet = async |nth| {
        let mut child = gateway.puppet(nth).await;
        let hello = child.expect("initialize").await;
        child.reply(&hello, json!({})).await;
        child.expect("initialized").await;
        child
    };
    let reply = caller.send(CHAT, with(asking("go"), json!({"tools": functions(&["t"])})));
    let mut child = greet(1).await;
    let session = child.expect("session/start").await;
    child.reply(&session, json!({"sessionId": "S"})).await;
    let turn = child.expect("turn/start").await;
    assert_eq!(turn["params"], json!({"sessionId": "S", "input": "go"}));
    child.reply(&turn, json!({"turnId": "T"})).await;
    for id in ["a", "b"] {
        child
            .say(item(json!({"type": "tool_call", "id": id, "name": "host__t", "args": {}})))
            .await;
    }
    child.request_tool("1").await;
    child.request_tool("2").await;
    let interrupt = child.expect("turn/interrupt").await;
    child.reply(&interrupt, json!({})).await;
    child.complete_turn("interrupted").await;
    while child.read_line().await.is_some() {}
    drop(child);
    let completion = ok(reply).await;
    let messages = [vec![user("go")], answered(&completion, &["x", "y"])].concat();
    assert_eq!(messages.len(), 4);

    let reply = caller.send(CHAT, json!({"messages": messages}));
    let mut child = greet(2).await;
    while child.read_line().await.is_some() {}
    drop(child);
    assert_has(refused(reply, 400, "unsupported", false).await, "more than one message");
}
