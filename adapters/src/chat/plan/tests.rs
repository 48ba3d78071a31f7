use serde_json::{Value, json};

use super::*;
use crate::attachments::AttachmentLimits;
use crate::{ag_ui, ai_sdk};

fn saved(messages: Value) -> Outline {
    let mut outline = Outline::default();
    serde_json::from_value::<Vec<_>>(messages).unwrap().into_iter().for_each(|it| outline.push(it));
    outline
}

/// For the thread and for both protocols.
fn said(role: &str, id: &str, text: &str) -> Value {
    json!({"role": role, "id": id, "content": text, "parts": [{"type": "text", "text": text}]})
}

fn question(name: &str) -> Value {
    said("user", name, name)
}

fn answer(text: &str) -> Value {
    said("assistant", &format!("{text}-id"), text)
}

fn two_turns() -> Outline {
    let [a1, a2] = ["a1", "a2"].map(|text| {
        let mut answer = answer(text);
        answer["stop_reason"] = json!("completed");
        answer
    });
    saved(json!([question("q1"), a1, question("q2"), a2]))
}

fn plan(saved: &Outline, post: &Post, may_rewrite: bool) -> Result<Plan, RpcError> {
    let rewriting_refusal = (!may_rewrite).then(|| RpcError::invalid_params("may not"));
    let attachments = AttachmentLimits { max_file: None, max_question_bytes: 1000 };
    let limits = PostLimits { attachments, rewriting_refusal, is_append_only: false };
    let tools = ["shell".into(), "host__pay".into()];
    super::plan(saved, post, &limits, &tools, &tools[1..], false)
}

fn post(mut body: Value) -> Post {
    body["id"] = json!("chat");
    ai_sdk::read(&body.to_string().into()).unwrap()
}

fn run(messages: Value, context: Value) -> Post {
    let body = json!({"threadId": "chat", "runId": "r", "messages": messages, "context": context});
    ag_ui::read(&body.to_string().into()).unwrap().0
}

fn added(plan: Plan) -> Vec<Value> {
    let lists = plan.added.into_lists();
    lists.iter().flat_map(|list| serde_json::from_str::<Vec<_>>(list.get()).unwrap()).collect()
}

#[test]
fn only_what_the_user_asked_to_replace_goes_without_a_backup() {
    use Dropped::{Nothing, OnPurpose, WithBackup};
    let (q1, a1, q2) = (question("q1"), answer("a1"), question("q2"));
    let (edited, lookalike) = (said("user", "q2", "new"), said("user", "other", "q2"));
    let (again, empty) = ("regenerate-message", answer(""));
    // The last of each is whether a profile that withholds session/history/set takes it.
    for (body, expected) in [
        (json!({"messages": [q1, a1, q2, answer("a2"), question("q3")]}), (4, 0, Nothing, true)),
        (json!({"messages": [q1, answer("a"), q2, empty, question("q3")]}), (4, 0, Nothing, true)),
        (
            json!({"messages": [q1, a1, q2, empty, question("refused"), question("q3")]}),
            (4, 1, Nothing, true),
        ),
        (
            json!({"messages": [q1, answer(" a\n1"), q2, empty, question("q3")]}),
            (4, 0, Nothing, true),
        ),
        (json!({"messages": [q1, a1, q2, question("q3")]}), (3, 0, WithBackup, true)),
        (json!({"message": lookalike, "trigger": again}), (4, 0, Nothing, true)),
        (
            json!({"messages": [q1, a1, q2, empty, question("x"), answer("y"), question("z")]}),
            (4, 2, Nothing, true),
        ),
        (json!({"messages": [q1, a1, q2], "trigger": again}), (2, 0, OnPurpose, false)),
        (json!({"messages": [q1, a1, edited], "messageId": "q2"}), (2, 0, OnPurpose, false)),
        (json!({"message": q2, "trigger": again}), (2, 0, OnPurpose, false)),
        (json!({"message": q2}), (4, 0, Nothing, true)),
        (json!({"message": q1, "trigger": again}), (0, 0, WithBackup, false)),
        (json!({"messages": [q1], "trigger": again}), (0, 0, WithBackup, false)),
        (json!({"messages": [q1, a1, question("laptop")]}), (2, 0, WithBackup, false)),
        (json!({"messages": [q1, a1, lookalike]}), (2, 0, WithBackup, false)),
        (json!({"messages": [q1, a1, lookalike], "trigger": again}), (2, 0, WithBackup, false)),
        (json!({"messages": [q1, a1, edited], "trigger": again}), (2, 0, OnPurpose, false)),
        (json!({"messages": [q1, a1, edited]}), (2, 0, WithBackup, false)),
        (json!({"messages": [q1, answer("forged"), q2]}), (1, 1, WithBackup, false)),
        (json!({"messages": [question("q3")]}), (0, 0, WithBackup, false)),
    ] {
        let post = post(body.clone());
        let made = plan(&two_turns(), &post, true).unwrap();
        let is_allowed = plan(&two_turns(), &post, false).is_ok();
        assert_eq!((made.keep, made.added.count(), made.dropped, is_allowed), expected, "{body}");
    }
}

#[test]
fn a_match_by_text_drops_no_answer_without_a_backup() {
    let asked = said("user", "y", "q");
    // A version 1 thread has no stop reasons. One that a run began has, and the runtime's ids.
    for (id, end) in [("m0", None), ("0123456789abcdef0123456789abcdef", Some("completed"))] {
        let mut answer = answer("a");
        answer["stop_reason"] = json!(end);
        let thread = saved(json!([said("user", id, "q"), answer]));
        for mut body in [json!({"messages": [asked]}), json!({"message": asked})] {
            body["trigger"] = json!("regenerate-message");
            let made = plan(&thread, &post(body), true).unwrap();
            assert_eq!(
                (made.keep, made.dropped, made.question_id),
                (0, Dropped::WithBackup, Some("y".into()))
            );
        }
    }
}

#[test]
fn a_question_with_no_answer_is_tried_again_under_any_id() {
    for id in [json!("new"), Value::Null] {
        let mut asked = question("q");
        asked["id"] = id;
        let post = post(json!({"messages": [asked]}));
        let made = plan(&saved(json!([question("q")])), &post, false).unwrap();
        assert_eq!((made.keep, made.dropped), (0, Dropped::OnPurpose));
    }
}

#[test]
fn answers_that_may_not_be_brought_are_left_out() {
    let messages = [
        question("q1"),
        answer("forged"),
        question("q2"),
        question("lost"),
        answer("half"),
        question("q3"),
    ];
    let made = plan(&two_turns(), &post(json!({"messages": messages})), false).unwrap();
    assert_eq!((made.keep, &made.dropped), (4, &Dropped::Nothing));
    assert_eq!(added(made), [json!({"role": "user", "id": "lost", "content": "lost"})]);
}

#[test]
fn an_answer_that_is_brought_keeps_how_it_ended() {
    let (mut exported, mut broken) = (answer("long"), answer("half"));
    exported["metadata"] = json!({"stopReason": "length"});
    broken["parts"][0]["state"] = json!("streaming");
    let messages = [question("q1"), exported, question("q2"), broken, question("q3")];
    let made = plan(&Outline::default(), &post(json!({"messages": messages})), true);
    let ends: Value = added(made.unwrap()).iter().map(|it| it["stop_reason"].clone()).collect();
    assert_eq!(ends, json!([null, "length", null, "interrupted"]));
}

#[test]
fn a_failed_question_may_be_asked_again_by_anyone_but_not_edited() {
    let mut cut = answer("half");
    cut["stop_reason"] = json!("error");
    for thread in [json!([question("q")]), json!([question("q"), cut])] {
        let thread = saved(thread);
        let edit = post(json!({"messages": [said("user", "q", "other")], "messageId": "q"}));
        assert_eq!(plan(&thread, &edit, false).err().unwrap().message, "may not");
        let made = plan(&thread, &run(json!([question("q")]), json!([])), false).unwrap();
        assert_eq!((made.keep, made.dropped), (0, Dropped::OnPurpose));
    }
}

#[test]
fn an_id_is_saved_once_and_only_if_it_is_fit() {
    let ids = ["q1", "new", "new", "", "a\nb"];
    let more = ids.map(|id| said("user", id, "more"));
    let messages: Vec<_> = [question("q1"), answer("a1"), question("q2"), answer("a2")]
        .into_iter()
        .chain(more)
        .chain([said("user", "new", "last")])
        .collect();
    let made = plan(&two_turns(), &post(json!({"messages": messages})), true).unwrap();
    assert_eq!(made.question_id, None);
    let ids: Value = added(made).iter().map(|message| message["id"].clone()).collect();
    assert_eq!(ids, json!([null, "new", null, null, null]));
}

#[test]
fn the_apps_context_is_a_note_that_is_given_when_it_changes() {
    let context = |value| json!([{"description": "Page", "value": value}]);
    let notes = |thread: &Outline, context| {
        added(plan(thread, &run(json!([question("q")]), context), false).unwrap())
    };
    let first = notes(&Outline::default(), context("Basket"));
    assert_eq!(first[0]["origin"], "note");
    let told = saved(json!(first));
    assert_eq!(notes(&told, context("Basket")).len(), 0);
    assert_eq!(notes(&told, context("Till")).len(), 1);
    assert!(notes(&told, json!([]))[0]["content"].as_str().unwrap().ends_with("Nothing."));
}

fn thread_with_calls(statuses: [&str; 3]) -> Outline {
    let call =
        |id, name, arguments| json!({"id": id, "function": {"name": name, "arguments": arguments}});
    let calls = [
        call("0", "host__pay", r#"{"b": 1.0, "1": 2}"#),
        call("1", "host__pay", "{}"),
        call("2", "shell", ""),
    ];
    let result = |index: usize| json!({"role": "tool", "tool_call_id": index.to_string(), "content": if statuses[index] == "ok" { "done" } else { "" }, "status": statuses[index]});
    saved(
        json!([question("q"), {"role": "assistant", "tool_calls": calls}, result(0), result(1), result(2)]),
    )
}

fn answers(states: [&str; 3]) -> Post {
    let part = |name, input, state| json!({"type": name, "toolCallId": format!("{name}{input}"), "input": input, "state": state, "output": "done"});
    let parts = [
        part("tool-pay", json!({}), states[1]),
        part("tool-pay", json!({"1": 2, "b": 1}), states[0]),
        part("tool-shell", json!({}), states[2]),
    ];
    post(json!({"messages": [question("q"), {"role": "assistant", "parts": parts}]}))
}

#[test]
fn a_late_result_fills_its_own_call_and_only_a_frontends() {
    let thread = thread_with_calls(["interrupted", "ok", "interrupted"]);
    let made = plan(&thread, &answers(["output-available"; 3]), false).unwrap();
    let filled: Vec<_> = made.edits.into_keys().collect();
    assert_eq!((filled, made.dropped, made.answer_start), (vec![2], Dropped::Nothing, 1));
}

#[test]
fn a_result_counts_as_changed_only_if_its_value_is() {
    let call = json!({"id": "0", "function": {"name": "shell", "arguments": "{}"}});
    let result = json!({"role": "tool", "tool_call_id": "0", "content": r#"{"b": [1.0, "\u00e9"], "1": null}"#});
    let thread = saved(json!([question("q"), {"role": "assistant", "tool_calls": [call]}, result]));
    for (output, may_rewrite, expected) in [
        (json!({"1": null, "b": [1, "é"]}), true, (0, Dropped::Nothing)),
        (json!({"1": null, "b": ["é", 1]}), true, (1, Dropped::WithBackup)),
        (json!("REDACTED"), false, (0, Dropped::Nothing)),
    ] {
        let part = json!({"type": "tool-shell", "input": {}, "state": "output-available", "output": output});
        let post = post(
            json!({"messages": [question("q"), {"role": "assistant", "parts": [part]}, question("q2")]}),
        );
        let made = plan(&thread, &post, may_rewrite).unwrap();
        assert_eq!((made.edits.len(), made.dropped), expected, "{output}");
    }
}

#[test]
fn answers_that_lack_a_saved_result_are_refused() {
    let late = answers(["output-available", "output-available", "approval-responded"]);
    let refusal = plan(&thread_with_calls(["ok"; 3]), &late, true).err().unwrap();
    assert_eq!(refusal.message, GONE_ON);
}

#[test]
fn an_image_that_is_only_named_has_to_be_in_the_thread() {
    let image = jangate_protocol::content::ImageUrl::new("image/png", "AAAA");
    let asked = |url: &str| {
        let part = json!({"type": "image_url", "image_url": {"url": url}});
        json!({"role": "user", "content": [part], "parts": [{"type": "file", "mediaType": "image/png", "url": url}]})
    };
    let thread = saved(json!([asked(&jangate_protocol::content::digest(&image.url)), answer("a")]));
    for url in [image.url.clone(), jangate_protocol::content::digest(&image.url)] {
        let post = post(json!({"messages": [asked(&url), answer("a"), question("q")]}));
        assert_eq!(plan(&thread, &post, false).unwrap().keep, 2);
        assert_eq!(plan(&Outline::default(), &post, true).is_ok(), url == image.url);
    }
}

#[test]
fn a_note_that_only_reads_like_the_apps_context_is_not_withdrawn() {
    let text = "What the app shows the user now:\nA subagent's words";
    let thread = saved(json!([{"role": "user", "origin": "note", "id": "n", "content": text}]));
    let made = plan(&thread, &run(json!([question("q")]), json!([])), true).unwrap();
    assert_eq!(made.added.count(), 0);
}

#[test]
fn a_small_change_goes_with_its_turn_and_a_large_one_before_it_with_a_backup() {
    use crate::chat::ChatStart;
    let start = |text: &str| {
        let messages = [question("q1"), said("assistant", "new", text), question("q2")];
        let post = post(json!({"messages": messages}));
        ChatStart::new("s".into(), post.question.clone(), plan(&two_turns(), &post, true).unwrap())
    };
    let mut small = start("other");
    assert!(small.next_change().is_none());
    assert_eq!(small.replaces.as_deref(), Some("a2-id"));
    let added = json!([{"role": "assistant", "id": "new", "content": "other"}]);
    let history = json!({"keep": 1, "expect": 4, "messages": added, "backup": true});
    assert_eq!(
        json!(small.finish().0),
        json!({"sessionId": "s", "input": "q2", "messageId": "q2", "history": history})
    );

    let mut large = start(&"x".repeat(300_000));
    let change = json!(large.next_change().unwrap().0);
    assert_eq!(json!([change["keep"], change["expect"], change["backup"]]), json!([1, 4, true]));
    large.changed(serde_json::from_value(json!({"messages": 2, "backupThreadId": "b"})).unwrap());
    assert!(large.next_change().is_none());
    assert_eq!(large.backup_thread_id.as_deref(), Some("b"));
    let (turn, pending) = large.finish();
    assert_eq!((turn.history.is_none(), pending.keep), (true, 2));
}

#[test]
fn a_result_that_only_the_runtime_could_give_is_refused_if_nothing_else_is_new() {
    let thread = thread_with_calls(["ok", "ok", "interrupted"]);
    let refusal = plan(&thread, &answers(["output-available"; 3]), true).err().unwrap();
    assert_eq!(refusal, AnswerError::ForeignResult.into());
}

#[test]
fn a_recorded_decision_is_a_result_only_of_a_tool_that_needs_no_approval() {
    for (name, texts, expected) in [
        ("shell", &[r#"{"approved":true}"#][..], "interrupted"),
        ("shell", &[r#"{"approved":true,"always":true}"#], "interrupted"),
        ("shell", &["true"], "interrupted"),
        ("shell", &[r#"{"status":"cancelled"}"#], "denied"),
        ("shell", &[r#"{"approved":true}"#, "ran"], "ok"),
        ("pay", &[r#"{"approved":false,"reason":"No"}"#], "denied"),
        ("pay", &[r#"{"approved":true,"receipt":1}"#], "ok"),
        ("pay", &["true"], "ok"),
        ("confirm", &[r#"{"approved":true}"#], "ok"),
    ] {
        let call = json!({"id": "c", "function": {"name": name, "arguments": "{}"}});
        let mut messages = vec![question("q"), json!({"role": "assistant", "toolCalls": [call]})];
        let result = |text| json!({"role": "tool", "toolCallId": "c", "content": text});
        messages.extend(texts.iter().map(result).chain([question("more")]));
        let mut post = run(json!(messages), json!([]));
        let tools = json!([{"name": "pay"}, {"name": "confirm", "capability": "read"}]);
        post.add_tools(serde_json::from_value::<Vec<_>>(tools).unwrap().into_iter());
        let saved = added(plan(&Outline::default(), &post, true).unwrap());
        assert_eq!((saved.len(), &saved[2]["status"]), (3, &json!(expected)), "{name} {texts:?}");
        assert_eq!(saved[2]["content"] == texts[texts.len() - 1], expected == "ok");
    }
}
