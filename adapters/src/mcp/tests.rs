//! What no scripted model can make a real run do.

use jangate_protocol::event::Event;
use serde_json::{Value, json};

use super::*;
use crate::Links;
use crate::run::{BodyWriter, Recorder, Viewer};

/// The response that a client of 2026-07-28 gets for these events, if they complete one.
fn response(earlier: Earlier, events: &[Value]) -> Option<Value> {
    let responder = Responder { id: json!(1), revision: revision::Revision::July2026 };
    let (client, links) = (Client::new(responder, true, None, true), Links::new(str::to_owned));
    let mut viewer = CallViewer::new("a".into(), client, "run".into(), earlier, links);
    let mut body = BodyWriter::default();
    (1..).zip(events).find(|(position, event)| {
        let event: Event = serde_json::from_value((*event).clone()).unwrap();
        let record = Recorder::default().event(&event).unwrap();
        viewer.view(*position, &record, &mut body).is_break()
    })?;
    Some(serde_json::from_slice(&body.into_chunks().concat()).unwrap())
}

fn call(id: &str, amount: u32) -> Value {
    json!({"type": "tool_call", "id": id, "name": "pay", "args": {"amount": amount}})
}

fn request(id: &str, call: Option<&str>) -> Value {
    json!({"type": "permission_request", "request_id": id, "tool_name": "pay", "tool_call_id": call})
}

fn of_subagent(event: Value) -> Value {
    json!({"type": "subagent", "run_id": "s", "name": "helper", "event": event})
}

/// Each question's request, and the last line of its message.
fn asked(end: u64, open: &[&str], events: &[Value]) -> Value {
    let open_requests = open.iter().map(|it| it.to_string()).collect();
    let response = response(Earlier { end, open_requests }, events).unwrap();
    let questions = response["result"]["inputRequests"].as_object().unwrap().iter();
    let last_line = |it: &Value| json!(it["params"]["message"].as_str().unwrap().lines().last());
    Value::Object(questions.map(|(id, it)| (id.clone(), last_line(it))).collect())
}

#[test]
fn a_question_shows_its_own_calls_arguments_although_ids_repeat() {
    let step = json!({"type": "step", "index": 2, "max": 0});
    let own = json!({"p": r#"{"amount":2}"#});
    assert_eq!(asked(0, &[], &[call("c", 1), step, call("c", 2), request("p", Some("c"))]), own);
    let nested = [call("c", 1), of_subagent(call("c", 2)), of_subagent(request("p", Some("c")))];
    assert_eq!(asked(0, &[], &nested), own);
    let other_tool = json!({"type": "tool_call", "id": "c", "name": "look", "args": {}});
    assert_eq!(asked(0, &[], &[other_tool, call("c", 2), request("p", Some("c"))]), own);
    let unnamed = [call("a", 1), call("b", 2), request("o", None), request("p", None)];
    assert_eq!(asked(3, &[], &unnamed), own);
    let unknown = json!({"p": "The agent has not shown the call's arguments."});
    assert_eq!(asked(0, &[], &[call("other", 1), request("p", Some("c"))]), unknown);
}

#[test]
fn the_result_of_a_call_that_was_asked_about_leaves_its_namesake_open() {
    let result = json!({"type": "tool_result", "id": "c", "content": "", "is_error": false});
    let events =
        [call("c", 1), call("c", 2), request("o", Some("c")), result, request("p", Some("c"))];
    assert_eq!(asked(3, &[], &events), json!({"p": r#"{"amount":2}"#}));
}

#[test]
fn open_requests_are_asked_together_and_answered_ones_never_again() {
    let events: Vec<_> = (0..20).map(|it| request(&format!("p{it}"), None)).collect();
    let ids = |asked: Value| asked.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(ids(asked(20, &["p1", "p3"], &events)), ["p1", "p3"]);
    assert_eq!(response(Earlier { end: 20, ..Earlier::default() }, &events), None);
    let all: Vec<_> = events.iter().map(|it| it["request_id"].as_str().unwrap()).collect();
    assert_eq!(ids(asked(20, &all, &events)), all[..16]);
}

#[test]
fn a_question_spells_out_what_could_hide_a_command() {
    let mut hiding = request("p", None);
    hiding["command"] = json!("rm -r x\r\u{1b}[2Kls \u{202e}\u{200b}\u{e0041}");
    assert_eq!(
        asked(0, &[], &[hiding]),
        json!({"p": r"rm -r x\r\u{1b}[2Kls \u{202e}\u{200b}\u{e0041}"})
    );
}

#[test]
fn a_question_whose_diff_is_cut_has_the_calls_arguments_too() {
    let mut long = request("p", Some("c"));
    long["diff"] = json!("+b…");
    assert_eq!(asked(0, &[], &[call("c", 2), long]), json!({"p": r#"{"amount":2}"#}));
}
