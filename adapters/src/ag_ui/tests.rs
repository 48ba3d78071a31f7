use serde_json::{Value, json};

use super::*;
use crate::chat::{ChatViewer, Format, Post};
use crate::run::Opened;
use crate::testing::{TestRun, chat, exported_calls, posted_results, results_of_exported_calls};

fn post_with(mut body: Value) -> (Post, Events) {
    (body["threadId"], body["runId"]) = (json!("t"), json!("r"));
    body["tools"] = json!([{"name": "pick"}]);
    read(&body.to_string().into()).unwrap()
}

fn viewer() -> ChatViewer<Events> {
    ChatViewer::new(Events::new("t".into(), "r".into()))
}

#[test]
fn reasoning_and_text_are_messages_and_a_frontends_call_ends_the_run() {
    let viewer = viewer();
    let mut run = TestRun::new(chat());
    run.events(json!([
        {"type": "step", "index": 1, "max": 0},
        {"type": "reasoning", "text": "Hm"},
        {"type": "token", "text": "Hi"},
        {"type": "tool_call", "id": "a", "name": "host__pick", "args": {"n": 1}},
        {"type": "tool_request", "request_id": "1", "tool_name": "pick", "tool_call_id": "a"},
    ]));
    let expected = r#"
        data: {"type":"RUN_STARTED","threadId":"t","runId":"r"}
        data: {"type":"REASONING_START","messageId":"reasoning_1"}
        data: {"type":"REASONING_MESSAGE_START","messageId":"reasoning_1","role":"reasoning"}
        data: {"type":"REASONING_MESSAGE_CONTENT","messageId":"reasoning_1","delta":"Hm"}
        data: {"type":"REASONING_MESSAGE_END","messageId":"reasoning_1"}
        data: {"type":"REASONING_END","messageId":"reasoning_1"}
        data: {"type":"TEXT_MESSAGE_START","messageId":"msg_1","role":"assistant"}
        data: {"type":"TEXT_MESSAGE_CONTENT","messageId":"msg_1","delta":"Hi"}
        data: {"type":"TEXT_MESSAGE_END","messageId":"msg_1"}
        data: {"type":"TOOL_CALL_START","toolCallId":"call_1","toolCallName":"pick","parentMessageId":"msg_1"}
        data: {"type":"TOOL_CALL_ARGS","toolCallId":"call_1","delta":"{\"n\":1}"}
        data: {"type":"TOOL_CALL_END","toolCallId":"call_1"}
        data: {"type":"RUN_FINISHED","threadId":"t","runId":"r","outcome":{"type":"success","pendingToolCallIds":["call_1"]}}
    "#;
    run.assert_body(viewer, expected);
}

#[test]
fn an_approval_is_an_interrupt_that_the_next_run_resumes() {
    let viewer = viewer();
    let mut run = TestRun::new(chat());
    run.events(json!([
        {"type": "tool_call", "id": "a", "name": "shell", "args": {}},
        {"type": "permission_request", "request_id": "1", "tool_name": "shell", "command": "ls"},
    ]));
    let expected = r#"
        data: {"type":"RUN_STARTED","threadId":"t","runId":"r"}
        data: {"type":"TOOL_CALL_START","toolCallId":"call_1","toolCallName":"shell","parentMessageId":"msg_1"}
        data: {"type":"TOOL_CALL_ARGS","toolCallId":"call_1","delta":"{}"}
        data: {"type":"TOOL_CALL_END","toolCallId":"call_1"}
        data: {"type":"RUN_FINISHED","threadId":"t","runId":"r","outcome":{"type":"interrupt","interrupts":[{"id":"approval_1","reason":"tool_call","toolCallId":"call_1","message":"Allow this call? ls","responseSchema":{"type":"object","properties":{"approved":{"type":"boolean"}},"required":["approved"]},"metadata":{"about":"ls","diff":null}}]}}
    "#;
    run.assert_body(viewer, expected);

    let resume = json!([{"interruptId": run.id("approval_1"), "status": "resolved", "payload": {"approved": true}}]);
    let (post, events) = post_with(json!({"messages": [{"role": "assistant"}], "resume": resume}));
    let resume = run.answer(post.answers).unwrap();
    assert_eq!(run.replies(), json!([{"requestId": "1", "decision": "allow_once"}]));
    run.notice("turn_timeout", "too slow");
    run.end("interrupted", None);
    let expected = r#"
        data: {"type":"RUN_STARTED","threadId":"t","runId":"r"}
        data: {"type":"CUSTOM","name":"notice","value":{"text":"too slow"}}
        data: {"type":"TOOL_CALL_RESULT","messageId":"msg_2","toolCallId":"call_1","role":"tool","metadata":{"status":"interrupted"},"content":"the turn ended before this call did"}
        data: {"type":"RUN_ERROR","message":"too slow","code":"turn_timeout"}
    "#;
    run.assert_body(ChatViewer::continuing(events, resume), expected);
}

#[test]
fn an_attempt_that_says_nothing_still_leaves_a_message_that_names_what_it_replaces() {
    let viewer = viewer();
    let opened = Opened { replaces: Some("old".into()), ..chat() };
    let mut run = TestRun::new(opened);
    run.end("interrupted", None);
    let expected = r#"
        data: {"type":"RUN_STARTED","threadId":"t","runId":"r"}
        data: {"type":"TEXT_MESSAGE_START","messageId":"msg_1_replaces_old","role":"assistant"}
        data: {"type":"TEXT_MESSAGE_END","messageId":"msg_1_replaces_old"}
        data: {"type":"RUN_FINISHED","threadId":"t","runId":"r","outcome":{"type":"cancelled"}}
    "#;
    run.assert_body(viewer, expected);
}

#[test]
fn an_interrupted_call_is_known_without_its_metadata() {
    let text = "the turn ended before this call did";
    let marked = format!("ERROR: {text}");
    let call = |id| json!({"id": id, "function": {"name": "pick", "arguments": "{}"}});
    let result = |call, text: &str| json!({"role": "tool", "toolCallId": call, "content": text});
    let reply = json!({"role": "assistant", "toolCalls": [call("a"), call("b"), call("c")]});
    let messages = [reply, result("a", "Oslo"), result("b", text), result("c", &marked)];
    let (post, _) = post_with(json!({"messages": messages}));
    let expected = json!([["ok", "Oslo"], ["interrupted", text], ["interrupted", marked]]);
    assert_eq!(posted_results(&post), expected);
}

#[test]
fn an_export_is_read_back_with_the_same_results() {
    let (post, _) = post_with(json!({"messages": exported_calls(Format::AgUi)}));
    assert_eq!(posted_results(&post), results_of_exported_calls());
}

#[test]
fn a_message_whose_step_was_restarted_is_left_out_when_it_is_posted_back() {
    let mut run = TestRun::new(Opened { replaces: Some("old".into()), ..chat() });
    let (step, restart) = (
        json!({"type": "step", "index": 2, "max": 0}),
        json!({"type": "step_restarted", "index": 2}),
    );
    let token = |text| json!({"type": "token", "text": text});
    // The second attempt says nothing, so it leaves no message that could name the first.
    run.events(json!([token("One"), step, token("void"), restart, restart, token("Two")]));
    let body = run.body(viewer()).0;
    let events = body
        .lines()
        .filter_map(|it| serde_json::from_str::<Value>(it.strip_prefix("data: ")?).ok());
    let messages: Vec<_> = (events.filter(|it| it["type"] == "TEXT_MESSAGE_CONTENT"))
        .map(|it| json!({"id": it["messageId"], "role": "assistant", "content": it["delta"]}))
        .collect();
    let (post, _) = post_with(json!({"messages": messages}));
    let posted = post.history.exchanges().next().unwrap().unwrap();
    let texts: Value = posted.steps.iter().map(|it| json!(it.content)).collect();
    assert_eq!((texts, posted.replaces.as_deref()), (json!(["One", "Two"]), Some("old")));
}
