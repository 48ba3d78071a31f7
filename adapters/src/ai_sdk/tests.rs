use serde_json::{Value, json};

use super::*;
use crate::chat::{Answer, AnswerError, ChatViewer, Format, Post, SavedSteps};
use crate::testing::{TestRun, chat, exported_calls, posted_results, results_of_exported_calls};

fn post(messages: Value) -> Post {
    let body = json!({"id": "chat", "messages": messages, "tools": {"pick": {}}});
    read(&body.to_string().into()).unwrap()
}

fn question() -> Value {
    json!({"role": "user", "parts": [{"type": "text", "text": "Go"}]})
}

fn run() -> TestRun {
    TestRun::new(chat())
}

fn viewer() -> ChatViewer<Chunks> {
    ChatViewer::new(Chunks::default())
}

#[test]
fn reasoning_and_text_are_parts_of_a_step() {
    let mut run = run();
    run.events(json!([
        {"type": "step", "index": 1, "max": 0},
        {"type": "reasoning", "text": "Hm"},
        {"type": "token", "text": "A\n"},
        {"type": "token", "text": "B"},
        {"type": "turn_usage", "usage": {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3}},
        {"type": "done", "stop_reason": "max_tokens"},
    ]));
    run.end("completed", None);
    let expected = r#"
        data: {"type":"start","messageId":"m"}
        data: {"type":"start-step"}
        data: {"type":"reasoning-start","id":"1"}
        data: {"type":"reasoning-delta","id":"1","delta":"Hm"}
        data: {"type":"reasoning-end","id":"1"}
        data: {"type":"text-start","id":"2"}
        data: {"type":"text-delta","id":"2","delta":"A\n"}
        data: {"type":"text-delta","id":"2","delta":"B"}
        data: {"type":"text-end","id":"2"}
        data: {"type":"finish-step"}
        data: {"type":"finish","finishReason":"length","messageMetadata":{"usage":{"inputTokens":1,"outputTokens":2,"totalTokens":3}}}
        data: [DONE]
    "#;
    run.assert_body(viewer(), expected);
}

#[test]
fn each_answer_takes_a_response_and_a_replay_goes_past_them() {
    let mut run = run();
    run.events(json!([
        {"type": "step", "index": 1, "max": 0},
        {"type": "tool_call_started", "id": "a", "name": "shell"},
        {"type": "tool_call", "id": "a", "name": "shell", "args": {"command": "ls"}},
        {"type": "tool_call", "id": "b", "name": "host__pick", "args": {}},
        {"type": "permission_request", "request_id": "1", "tool_name": "shell", "command": "ls"},
    ]));
    let asking = r#"
        data: {"type":"start","messageId":"m"}
        data: {"type":"start-step"}
        data: {"type":"tool-input-start","toolCallId":"call_1","toolName":"shell"}
        data: {"type":"tool-input-available","toolCallId":"call_1","toolName":"shell","providerExecuted":true,"input":{"command":"ls"}}
        data: {"type":"tool-approval-request","approvalId":"approval_1","toolCallId":"call_1","approvalDescriptor":{"about":"ls","diff":null}}
    "#;
    let pause = r#"
        data: {"type":"finish","finishReason":"tool-calls"}
        data: [DONE]
    "#;
    run.assert_body(viewer(), &format!(r#"{asking}data: {{"type":"finish-step"}}{pause}"#));

    let denial = |id| vec![Answer::Approval { id, is_approved: false, reason: Some("No".into()) }];
    assert_eq!(run.answer(denial("another".into())), Err(AnswerError::StillWaiting));
    let resume = run.answer(denial(run.id("approval_1"))).unwrap();
    assert_eq!(run.answer(denial(run.id("approval_1"))), Err(AnswerError::NotWaiting));
    assert_eq!(run.replies(), json!([{"requestId": "1", "decision": "deny", "reason": "No"}]));
    run.events(json!([
        {"type": "tool_result", "id": "a", "content": "ERROR: no", "is_error": true},
        {"type": "tool_request", "request_id": "2", "tool_name": "pick"},
    ]));
    let handing_over = r#"
        data: {"type":"start","messageId":"m"}
        data: {"type":"tool-output-denied","toolCallId":"call_1"}
        data: {"type":"tool-input-start","toolCallId":"call_2","toolName":"pick"}
        data: {"type":"tool-input-available","toolCallId":"call_2","toolName":"pick","providerExecuted":false,"input":{}}
    "#;
    run.assert_body(
        ChatViewer::continuing(Chunks::default(), resume),
        &format!("{handing_over}{pause}"),
    );

    let result = Answer::Result {
        call_id: run.id("call_2"),
        result: Ok("Oslo".into()),
        reads_as_decision: false,
    };
    run.answer(vec![result]).unwrap();
    assert_eq!(run.replies(), json!([{"requestId": "2", "content": "Oslo", "isError": false}]));
    run.events(json!([{"type": "tool_result", "id": "b", "content": "Oslo", "is_error": false}]));
    run.end("interrupted", None);
    let replayed = r#"
        data: {"type":"tool-output-denied","toolCallId":"call_1"}
        data: {"type":"tool-input-start","toolCallId":"call_2","toolName":"pick"}
        data: {"type":"tool-input-available","toolCallId":"call_2","toolName":"pick","providerExecuted":true,"input":{}}
        data: {"type":"tool-output-available","toolCallId":"call_2","output":"Oslo"}
        data: {"type":"finish-step"}
        data: {"type":"abort"}
        data: [DONE]
    "#;
    let replay = ChatViewer::replaying(Chunks::default(), SavedSteps::default(), run.progress());
    run.assert_body(replay, &format!("{asking}{replayed}"));
}

/// Early releases of `ai` 5 and 6 throw if a `tool-output-error` has `providerMetadata`.
#[test]
fn a_call_that_a_failure_cuts_short_ends_with_a_plain_error() {
    let mut run = run();
    run.events(json!([{"type": "tool_call_started", "id": "a", "name": "shell"}]));
    run.end("error", Some("no credit"));
    let expected = r#"
        data: {"type":"start","messageId":"m"}
        data: {"type":"tool-input-start","toolCallId":"call_1","toolName":"shell"}
        data: {"type":"tool-input-available","toolCallId":"call_1","toolName":"shell","providerExecuted":true,"input":"null"}
        data: {"type":"tool-output-error","toolCallId":"call_1","errorText":"the turn ended before this call did"}
        data: {"type":"error","errorText":"no credit"}
        data: [DONE]
    "#;
    run.assert_body(viewer(), expected);
}

#[test]
fn an_interrupted_call_is_known_when_it_is_posted_back_as_it_streamed() {
    let text = "the turn ended before this call did";
    let parts = [text, "no such city"]
        .map(|text| json!({"type": "tool-pick", "state": "output-error", "errorText": text}));
    let post = post(json!([question(), {"role": "assistant", "parts": parts}]));
    assert_eq!(posted_results(&post), json!([["interrupted", text], ["error", "no such city"]]));
}

#[test]
fn an_export_is_read_back_with_the_same_results() {
    let post = post(json!(exported_calls(Format::AiSdk)));
    assert_eq!(posted_results(&post), results_of_exported_calls());
}

#[test]
fn a_step_that_was_restarted_is_left_out_when_it_is_posted_back() {
    let (start, text) = (json!({"type": "step-start"}), |it| json!({"type": "text", "text": it}));
    let parts =
        json!([start, text("One"), start, text("void"), {"type": VOID_STEP}, start, text("Two")]);
    let post = post(json!([question(), {"role": "assistant", "parts": parts}]));
    let steps = post.history.exchanges().next_back().unwrap().unwrap().steps;
    assert_eq!(steps.iter().map(|it| json!(it.content)).collect::<Value>(), json!(["One", "Two"]));
}
