use serde_json::json;

use super::*;
use crate::run::Opened;
use crate::testing::TestRun;

fn run(approve: bool) -> TestRun {
    let opened =
        Opened { session_id: "s".into(), model: "m".into(), is_saved: true, ..Opened::default() };
    TestRun::new(LineRecorder::new(approve), opened)
}

fn result(run: &TestRun) -> serde_json::Value {
    let Some(Record::ResultLine(line)) = run.journal().last() else { panic!("no result") };
    serde_json::from_slice(line).unwrap()
}

#[test]
fn a_run_is_its_events_between_init_and_result() {
    let mut run = run(false);
    run.events(json!([
        {"type": "step", "index": 1, "max": 0},
        {"type": "token", "text": "Hi"},
        {"type": "from_a_later_version"},
        {"type": "subagent", "run_id": "r", "name": "n", "event": {"type": "messages_updated", "messages": []}},
        {"type": "done", "stop_reason": "length", "usage": null},
    ]));
    run.end("completed", None);
    let result = r#"{"type":"result","protocol_version":1,"is_error":false,"result":"Hi","stop_reason":"length","session_id":"s","model":"m","num_turns":1,"duration_ms":7,"usage":{"prompt_tokens":0,"completion_tokens":0,"total_tokens":0,"cached_tokens":null,"cache_write_tokens":null}}"#;
    let events = r#"
        {"type":"init","protocol_version":1,"session_id":"s","model":"m","cwd":null,"tools":[],"input_kinds":[],"input_content_parts":null}
        {"type":"step","index":1,"max":0}
        {"type":"token","text":"Hi"}
        {"type":"done","stop_reason":"length","usage":null}
    "#;
    run.assert_body(LineViewer::every_line(), 0, &format!("{events}{result}"));
    run.assert_body(LineViewer::only_result(), 0, result);
}

#[test]
fn every_request_is_answered_without_the_client() {
    for (approve, decision) in [(true, "allow_once"), (false, "deny")] {
        let mut run = run(approve);
        run.events(json!([
            {"type": "subagent", "run_id": "r", "name": "n", "event": {"type": "permission_request", "request_id": "1"}},
            {"type": "tool_request", "request_id": "2", "tool_name": "pick"},
        ]));
        let not_connected = "the app that runs this tool is not connected";
        assert_eq!(
            run.replies(),
            json!([{"requestId": "1", "decision": decision}, {"requestId": "2", "content": not_connected, "isError": true}])
        );
        let Record::Line(line) = &run.journal()[3] else { panic!("not a line") };
        let decided =
            json!({"type": "permission_decision", "request_id": "1", "decision": decision});
        assert_eq!(*line, format!("{decided}\n"));
    }
}

#[test]
fn a_failure_has_the_code_of_its_cause() {
    for (error_code, notice, stop_reason, code, message) in [
        (Some("error"), None, "error", "upstream_error", "from the turn"),
        (Some("max_steps"), None, "error", "max_steps", "from the turn"),
        (None, Some("max_steps"), "interrupted", "max_steps", "from the gateway"),
        (None, Some("turn_timeout"), "interrupted", "error", "from the gateway"),
        (None, Some("token_expiring"), "interrupted", "error", "the turn was interrupted"),
    ] {
        let mut run = run(false);
        let error =
            error_code.map(|code| json!({"type": "error", "code": code, "message": "early"}));
        run.events(error.into_iter().collect());
        notice.into_iter().for_each(|kind| run.notice(kind, "from the gateway"));
        run.end(stop_reason, error_code.map(|_| "from the turn"));
        let error = &result(&run)["error"];
        assert_eq!((&error["code"], &error["message"]), (&json!(code), &json!(message)));
        assert_eq!(
            error["kind"],
            json!(notice.or(error_code).filter(|it| ["max_steps", "turn_timeout"].contains(it)))
        );
        // The session, init, any notice, one error, and the result.
        assert_eq!(run.journal().len(), 4 + usize::from(notice.is_some()));
    }
}

#[test]
fn only_the_options_that_are_given_are_sent() {
    let body =
        json!({"input": "hi", "threadId": "t", "model": null, "cwd": "trips", "maxSteps": 2});
    let Prompt { session, turn, .. } = read(body.to_string().as_bytes()).unwrap().prompt;
    assert_eq!(
        json!(session),
        json!({"model": null, "cwd": "trips", "threadId": "t", "ephemeral": false, "permissions": "jan"})
    );
    assert_eq!(json!(turn), json!({"sessionId": "", "input": "hi", "maxSteps": 2}));
}
