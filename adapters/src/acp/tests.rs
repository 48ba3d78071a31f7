use std::time::Duration;

use jangate_protocol::event::Event;
use serde_json::{Value, json};

use super::diff::{Hunk, hunks};
use super::*;
use crate::run::{Outcome, Recorder};

fn session(cwd: &str) -> Session {
    let opening = Opening { cwd: cwd.into(), mcp_servers: String::new() };
    Session::new("s".into(), "shop".into(), opening, true)
}

/// The updates for a run that has these events, and is then cancelled.
fn updates(events: Value) -> Vec<Value> {
    let events: Vec<Event> = serde_json::from_value(events).unwrap();
    let mut recorder = Recorder::default();
    let mut records: Vec<_> = events.iter().filter_map(|event| recorder.event(event)).collect();
    records.extend(recorder.end(Outcome::cancelled(), Duration::ZERO).records);
    let steps = TurnView::new(session("/shop"), "r".into(), None).view(&records);
    let update = |step| match step {
        Step::Send(frame) => {
            Some(serde_json::from_str::<Value>(&frame).unwrap()["params"]["update"].take())
        }
        _ => None,
    };
    steps.into_iter().filter_map(update).collect()
}

#[test]
fn a_diff_becomes_texts_only_if_it_is_whole() {
    let diff = "--- a/x\n+++ b/x\n@@ -1,2 +1,2 @@\n same\n--- dashes\n+new\n\
                \\ No newline at end of file\n--- /dev/null\n+++ b/y\n@@ -0,0 +1 @@\n+é\n";
    let expected = [
        Hunk { path: "x", old: Some("same\n-- dashes\n".into()), new: "same\nnew".into() },
        Hunk { path: "y", old: None, new: "é\n".into() },
    ];
    assert_eq!(hunks(diff).unwrap(), expected);
    for (end, _) in diff.char_indices() {
        assert_eq!(hunks(&format!("{}…", &diff[..end])), None, "{end}");
    }
}

#[test]
fn only_paths_in_the_project_are_given_to_the_editor() {
    let locate = |cwd, path| session(cwd).locate(path).map(|it| it.to_str().unwrap().to_owned());
    assert_eq!(locate("/me/shop/", "./a/b").unwrap(), "/me/shop/a/b");
    assert_eq!(locate("C:\\shop", "/data/workspace/shop/a/b").unwrap(), "C:\\shop\\a\\b");
    for outside in ["/etc/hosts", "../a", "a/../../b", "a\\..\\..\\b", ".//etc", "."] {
        assert_eq!(locate("/me/shop", outside), None, "{outside}");
    }
}

#[test]
fn calls_that_share_an_id_stay_apart_and_each_one_ends() {
    let call = json!({"type": "tool_call", "id": "c", "name": "grep", "args": {"pattern": "x"}});
    let result = json!({"type": "tool_result", "id": "c", "content": "```", "is_error": false});
    let inner = |event| json!({"type": "subagent", "run_id": "sub", "name": "n", "event": event});
    let updates = updates(json!([
        call,
        {"type": "subagent_start", "run_id": "sub", "name": "n", "task": "look"},
        inner(json!({"type": "token", "text": "private"})),
        inner(call.clone()),
        inner(result),
        {"type": "subagent_end", "run_id": "sub", "name": "n"},
    ]));
    let states: Vec<_> = updates.iter().map(|it| json!([it["toolCallId"], it["status"]])).collect();
    let expected = json!([
        ["r-1", null],
        ["r-2", "in_progress"],
        ["r-3", null],
        ["r-3", "completed"],
        ["r-2", "completed"],
        ["r-1", "failed"],
    ]);
    assert_eq!(json!(states), expected);
    assert_eq!((&updates[0]["title"], &updates[0]["kind"]), (&json!("grep x"), &json!("search")));
    assert_eq!(updates[3]["content"][0]["content"]["text"], "````\n```\n````");
}

#[test]
fn a_plan_and_a_restart_are_shown() {
    let entries = json!([{"content": "Look", "status": "in_progress", "priority": "high"}]);
    let updates = updates(json!([
        {"type": "plan", "entries": entries},
        {"type": "step_restarted", "index": 1},
    ]));
    assert_eq!(updates[0], json!({"sessionUpdate": "plan", "entries": entries}));
    assert_eq!(updates[1]["sessionUpdate"], "notice");
}

#[test]
fn a_recap_keeps_only_its_end() {
    let mut session = session("/");
    let kept = (0..9).map(|_| session.remember(&"é".repeat(99_999), "last")).max().unwrap();
    assert!(kept <= session::MAX_RECAP_BYTES && session.recap.ends_with("Assistant: last\n"));
}
