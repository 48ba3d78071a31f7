use serde_json::json;

use super::*;
use crate::run::Opened;
use crate::testing::TestRun;

fn run() -> TestRun {
    TestRun::new(Opened { thread_id: Some("s".into()), model: "m".into(), ..Opened::default() })
}

fn result(run: &TestRun) -> serde_json::Value {
    serde_json::from_slice(run.journal().last().unwrap().line()).unwrap()
}

#[test]
fn a_run_is_its_events_between_init_and_result() {
    let mut run = run();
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
    run.assert_body(LineViewer::every_line(), &format!("{events}{result}"));
    run.assert_body(LineViewer::only_result(), result);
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
        let mut run = run();
        let error =
            error_code.map(|code| json!({"type": "error", "code": code, "message": "early"}));
        run.events(error.into_iter().collect());
        notice.into_iter().for_each(|kind| run.notice(kind, "from the gateway"));
        run.end(stop_reason, error_code.map(|_| "from the turn"));
        let error = &result(&run)["error"];
        assert_eq!((&error["code"], &error["message"]), (&json!(code), &json!(message)));
        let kind = notice.or(error_code).filter(|it| *it != "error");
        assert_eq!(error["kind"], json!(kind.map(|it| it.replace("token_expiring", "cancelled"))));
        // Two notes, init, any notice, one error, and the result.
        assert_eq!(run.journal().len(), 5 + usize::from(notice.is_some()));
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
