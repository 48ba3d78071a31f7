use jangate_config::ModelSettings;
use jangate_protocol::event::Event;

use super::*;
use crate::history::Prompt;
use crate::provider::error::StreamError;
use crate::provider::request::OutputFormat;
use crate::provider::{ErrorKind, Reply};

/// A reply, with the text and the reasoning that streamed.
struct Read {
    reply: Reply,
    text: String,
    thought: String,
}

impl Read {
    fn replayed_with(&self, text: &str) -> Value {
        replay::items(text, &self.reply.tool_calls, self.reply.extra.clone()).into()
    }

    fn replayed(&self) -> Value {
        self.replayed_with(&self.text)
    }
}

fn read(events: &[Value]) -> Result<Read, StreamError> {
    let (mut assembler, mut text, mut thought) =
        (Responses.assembler(), String::new(), String::new());
    for event in events {
        assembler.accept(event.to_string().as_bytes())?;
        while let Some(delta) = assembler.next_delta() {
            match delta {
                Event::Token { text: more } => text += &more,
                Event::Reasoning { text: more } => thought += &more,
                _ => {}
            }
        }
    }
    Ok(Read { reply: assembler.finish()?, text, thought })
}

fn added(item: &Value) -> Value {
    json!({"type": "response.output_item.added", "item": item})
}

fn done(item: &Value) -> Value {
    json!({"type": "response.output_item.done", "item": item})
}

fn delta(kind: &str, id: &str, text: &str) -> Value {
    json!({"type": format!("response.{kind}.delta"), "item_id": id, "delta": text})
}

fn completed() -> Value {
    json!({"type": "response.completed", "response": {"status": "completed", "error": null}})
}

fn completed_with(output: &[Value]) -> Value {
    json!({"type": "response.completed", "response": {"output": output}})
}

fn incomplete(reason: &str) -> Value {
    json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}})
}

fn reasoning(id: &str) -> Value {
    json!({"type": "reasoning", "id": id, "summary": [], "encrypted_content": "sealed"})
}

fn message(id: &str, phase: &str, text: &str) -> Value {
    let part = json!({"type": "output_text", "text": text, "annotations": []});
    json!({"type": "message", "role": "assistant", "id": id, "status": "completed", "content": [part], "phase": phase})
}

fn call(id: &str, arguments: &str) -> Value {
    json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": "f", "arguments": arguments})
}

fn without_id(mut item: Value) -> Value {
    item.as_object_mut().unwrap().remove("id");
    item
}

#[test]
fn items_go_back_as_they_came_whichever_events_carried_them() {
    let items = [
        reasoning("rs_1"),
        message("msg_1", "commentary", "Voilà"),
        call("a", "{}"),
        reasoning("rs_2"),
        message("msg_2", "final_answer", "Done"),
        call("b", r#"{"n":1}"#),
    ];
    let last = completed_with(&items);
    let only_done: Vec<_> = items.iter().map(done).collect();
    let both = items.iter().flat_map(|item| [added(item), done(item)]).collect();
    let only_added = items.iter().map(added).collect();
    for mut events in [only_done, both, only_added, Vec::new()] {
        events.push(last.clone());
        let read = read(&events).unwrap();
        assert_eq!((&*read.text, &*read.reply.stop_reason), ("Voilà\n\nDone", "tool_calls"));
        assert_eq!(read.replayed(), json!(items));
    }
}

#[test]
fn nothing_is_lost_or_doubled_when_events_are_missing_repeated_or_late() {
    let (said, a, b) = (message("m", "", "Hi"), call("a", "[1]"), call("b", "[2]"));
    let (renamed, new_a, new_b) = (message("z", "", "Hi"), call("x", "[1]"), call("y", "[2]"));
    let (blank, bare_a, bare_b) = (message("m", "", ""), call("a", ""), call("b", ""));
    let mut hi = delta("output_text", "m", "Hi");
    hi["output_index"] = json!(0);
    let arguments = json!({"type": "response.function_call_arguments.done", "item_id": "fc_b", "arguments": "[2]"});
    let all = || completed_with(&[said.clone(), a.clone(), b.clone()]);
    for events in [
        vec![done(&said), all()],
        vec![done(&said), done(&b), all()],
        vec![done(&said), done(&a), added(&bare_b), all()],
        vec![done(&said), done(&a), added(&bare_b), arguments, completed()],
        vec![done(&said), done(&said), done(&a), added(&bare_b), done(&a), done(&b), all()],
        vec![done(&said), added(&bare_a), added(&bare_a), done(&a), done(&b), completed()],
        vec![hi.clone(), added(&blank), done(&said), done(&a), done(&b), completed()],
        vec![hi, done(&a), completed_with(&[reasoning("r"), renamed, new_a, new_b])],
        // Two calls with one id.
        vec![done(&said), done(&a), done(&call("a", "[2]")), completed()],
    ] {
        let Read { text, reply, .. } = read(&events).unwrap();
        let mut calls: Vec<_> = reply.tool_calls.iter().map(|it| &*it.function.arguments).collect();
        calls.sort_unstable();
        assert_eq!((&*text, calls), ("Hi", vec!["[1]", "[2]"]), "{}", json!(events));
    }
}

#[test]
fn an_answer_that_the_history_changed_goes_back_without_reasoning_or_ids() {
    let items = [reasoning("rs_1"), message("msg_1", "commentary", "ab"), call("a", "{}")];
    let mut read = read(&[done(&items[0]), done(&items[1]), done(&items[2]), completed()]).unwrap();
    let said = |text| json!({"type": "message", "role": "assistant", "content": text});
    for text in ["Earlier\n\nab", "a", "aé"] {
        assert_eq!(read.replayed_with(text), json!([said(text), without_id(call("a", "{}"))]));
    }
    read.reply.tool_calls.clear();
    assert_eq!(read.replayed(), json!([said("ab")]));
}

#[test]
fn reasoning_goes_back_only_with_its_content_and_what_it_led_to() {
    let said = message("msg_1", "commentary", "Hi");
    let plain =
        json!({"type": "message", "role": "assistant", "content": "Hi", "phase": "commentary"});
    let bare = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": null});
    // What `added` has of the content may be only its start.
    for first in [done(&bare), added(&reasoning("rs_1"))] {
        let read = read(&[first, done(&said), done(&call("a", "{}")), completed()]).unwrap();
        assert_eq!(read.replayed(), json!([plain, without_id(call("a", "{}"))]));
    }
    let cut = [done(&reasoning("rs_1")), done(&said), done(&reasoning("rs_2")), added(&said)];
    let read = read(&[&cut[..], &[incomplete("max_output_tokens")]].concat()).unwrap();
    assert_eq!(read.replayed(), json!([reasoning("rs_1"), said]));
}

#[test]
fn llama_servers_events_have_no_indexes_and_its_items_all_end_last() {
    let thought = json!({"type": "reasoning", "id": "rs", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]});
    let mut unsealed = thought.clone();
    unsealed["encrypted_content"] = json!("");
    let calls = [("a", r#"{"n":1}"#), ("b", r#"{"n":2}"#)].map(|(id, it)| without_id(call(id, it)));
    let read = read(&[
        added(&json!({"type": "reasoning", "id": "rs"})),
        delta("reasoning_text", "rs", "Hm"),
        added(&json!({"type": "message", "id": "msg"})),
        delta("output_text", "msg", "\n\n"),
        added(&without_id(call("a", ""))),
        delta("function_call_arguments", "a", r#"{"n""#),
        added(&without_id(call("b", ""))),
        delta("function_call_arguments", "b", r#"{"n":2}"#),
        done(&unsealed),
        done(&message("msg", "", "\n\n")),
        done(&calls[0]),
        done(&calls[1]),
        completed(),
    ])
    .unwrap();
    assert_eq!(read.thought, "Hm");
    assert_eq!(read.replayed_with(""), json!([thought, calls[0], calls[1]]));
}

#[test]
fn each_ending_has_its_stop_reason_or_its_error() {
    for (events, reason) in [
        (vec![delta("output_text", "m", "Hi"), completed()], "stop"),
        (vec![delta("refusal", "m", "No"), completed()], "refusal"),
        (vec![added(&call("a", "")), incomplete("max_output_tokens")], "length"),
        (vec![done(&call("a", "{}")), incomplete("content_filter")], "content_filter"),
        (vec![done(&call("a", "{}")), incomplete("max_messages")], "incomplete"),
    ] {
        assert_eq!(read(&events).unwrap().reply.stop_reason, reason);
    }
    let error = json!({"code": "context_length_exceeded", "message": "Your input exceeds the context window"});
    for event in [
        json!({"type": "response.failed", "response": {"error": error}}),
        json!({"type": "error", "code": error["code"], "message": error["message"]}),
        json!({"error": error}),
    ] {
        let failure = read(&[event]).err().unwrap();
        assert_eq!(failure.kind(), ErrorKind::ContextOverflow);
        assert_eq!(failure.to_string(), error["message"].as_str().unwrap());
    }
    let failure = |event: fn(&str) -> Value, count: usize| {
        read(&Vec::from_iter((0..count).map(|n| event(&n.to_string())))).err().unwrap()
    };
    assert!(matches!(failure(|id| done(&call(id, "{}")), 1), StreamError::CutShort));
    assert!(matches!(failure(|id| added(&call(id, "")), 257), StreamError::TooManyCalls));
    assert!(matches!(failure(|id| added(&reasoning(id)), 1025), StreamError::TooManyItems(_)));
    let listing = |_: &str| completed_with(&vec![json!({}); 1025]);
    assert!(matches!(failure(listing, 1), StreamError::TooManyItems(_)));
}

#[test]
fn settings_and_the_output_format_have_this_apis_names() {
    let settings = ModelSettings {
        temperature: Some(0.5),
        top_p: Some(0.25),
        max_tokens: Some(99),
        reasoning_effort: Some(ReasoningEffort::High),
        ..ModelSettings::default()
    };
    let output = Some(OutputFormat { schema: json!({"type": "object"}), is_strict: true });
    let (model, prompt, tools) = ("m".into(), Prompt::new(""), Vec::new());
    let mut sent = body(Request { model, prompt, tools, settings, output, max_tokens_field: "" });
    sent.as_object_mut().unwrap().remove("prompt_cache_key");
    let format = json!({"type": "json_schema", "name": "output", "schema": {"type": "object"}, "strict": true});
    let expected = json!({
        "model": "m", "stream": true, "store": false, "input": [], "text": {"format": format},
        "temperature": 0.5, "top_p": 0.25, "max_output_tokens": 99,
        "reasoning": {"effort": "high"}, "include": ["reasoning.encrypted_content"],
    });
    assert_eq!(sent, expected);
}
