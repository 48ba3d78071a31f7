//! What a prompt sends, and what the editor is shown.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::editor::*;
use crate::runs::common::{files, files_with};
use crate::support::*;

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

fn written(gateway: &Gateway) -> Vec<PathBuf> {
    files(&gateway.data_dir()).into_iter().filter(|it| it.ends_with("a.txt")).collect()
}

fn last_call_update(updates: &[Value]) -> &Value {
    updates.iter().rfind(|it| it["sessionUpdate"] == "tool_call_update").unwrap()
}

#[tokio::test]
async fn a_turn_takes_every_block_and_streams_thoughts_text_and_usage() {
    let mut provider = Provider::start().await;
    let setup = Setup::new().provider(&provider).set("providers.p.context_window", "90000");
    let gateway = setup.start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    let prompt = json!([
        {"type": "text", "text": "compare "},
        {"type": "resource_link", "name": "a.rs", "uri": "file:///a.rs"},
        {"type": "text", "text": " with "},
        {"type": "resource", "resource": {"uri": "file:///b.rs", "text": "fn b() {}"}},
        {"type": "image", "mimeType": "image/png", "data": PNG},
        {"type": "resource", "resource": {"uri": "file:///c.pdf", "blob": "JVBERi0xLjQK"}},
    ]);
    let id = editor.prompt(&session, prompt).await;
    let mut exchange = provider.next().await;
    exchange.think("hmm").token("Al");
    let asked = exchange.say("ike")["messages"].to_string();
    for part in ["compare [a.rs](file:///a.rs) with <file:///b.rs>", "fn b() {}", PNG, "c.pdf"] {
        assert_has(&asked, part);
    }

    let result = editor.response(id).await["result"].take();
    let ours = json!({"runId": last_run(&gateway).await.id, "usage": {"prompt_tokens": 7}});
    assert_includes(&result, &json!({"stopReason": "end_turn", "_meta": {"jangate": ours}}));
    assert!(editor.heard.iter().all(|it| it["sessionId"] == session));
    let updates = editor.updates();
    assert_eq!(chunks(&updates, "agent_thought_chunk"), "hmm");
    assert_eq!(said(&updates), "Alike");
    assert!(updates.contains(&json!({"sessionUpdate": "usage_update", "used": 9, "size": 90000})));
}

#[tokio::test]
async fn an_edit_is_asked_about_with_its_diff_and_made_in_the_gateways_project() {
    let gateway = Setup::with_builtins().set("runs.park_after", "1ms").start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    let (id, question) = editor.asked(&session, writing()).await;
    let path = format!("{CWD}/a.txt");
    let shown = json!({"kind": "edit", "title": "write a.txt", "locations": [{"path": path}]});
    let call = &question["params"]["toolCall"];
    assert_includes(call, &shown);
    assert_includes(
        &call["content"][0],
        &json!({"type": "diff", "path": path, "newText": "one\n"}),
    );
    let options = question["params"]["options"].as_array().unwrap();
    let kinds: Value = options.iter().map(|it| it["kind"].clone()).collect();
    assert_eq!(kinds, json!(["allow_once", "allow_always", "reject_once"]));
    let announced = editor.updates().into_iter().find(|it| it["sessionUpdate"] == "tool_call");
    assert_eq!(announced.unwrap()["toolCallId"], call["toolCallId"]);
    assert_eq!(written(&gateway).len(), 0);

    crate::runs::common::until_no_lease(&gateway).await;
    editor.choose(&question, "allow_once").await;
    assert_eq!(editor.stop_reason(id).await, "end_turn");
    assert_eq!(last_call_update(&editor.updates())["status"], "completed");
    assert!(written(&gateway)[0].ends_with("workspace/home/me/shop/a.txt"));

    let edit = r#"/call edit {"path": "a.txt", "old_text": "one", "new_text": "two"}"#;
    let (id, second) = editor.asked(&session, words(edit)).await;
    assert_ne!(second["params"]["toolCall"]["toolCallId"], call["toolCallId"]);
    editor.choose(&second, "allow_always").await;
    assert_eq!(editor.stop_reason(id).await, "end_turn");
    let diff = json!({"type": "diff", "path": path, "oldText": "one\n", "newText": "two\n"});
    assert_eq!(last_call_update(&editor.updates())["content"], json!([diff]));
}

#[tokio::test]
async fn whatever_is_not_an_offered_approval_denies_the_call() {
    let gateway = Setup::with_builtins().start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    let selected = |id: &str| json!({"outcome": {"outcome": "selected", "optionId": id}});
    for (key, answer) in [
        ("result", selected("deny")),
        ("result", selected("yes")),
        ("result", json!(true)),
        ("result", Value::Null),
        ("error", json!({"code": -32601, "message": "no"})),
    ] {
        let (id, question) = editor.asked(&session, writing()).await;
        editor.reply(&question, key, answer).await;
        editor.choose(&question, "allow_once").await;
        assert_eq!(editor.stop_reason(id).await, "end_turn");
        let updates = editor.updates();
        assert_eq!(last_call_update(&updates)["status"], "failed");
        assert_has(said(&updates), "denied");
    }
    assert_eq!(written(&gateway).len(), 0);
}

#[tokio::test]
async fn a_command_is_shown_whole_and_its_output_as_it_comes() {
    let gateway = Setup::with_builtins().start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    let command = format!("echo early # {}\nsleep 600", "x".repeat(300));
    let prompt = words(&format!("/call shell {}", json!({"command": command})));
    let (id, question) = editor.asked(&session, prompt).await;
    let call = &question["params"]["toolCall"];
    assert_eq!(call["kind"], "execute");
    assert_eq!(call["content"][0]["content"]["text"], format!("```\n{command}\n```"));
    editor.choose(&question, "allow_once").await;
    loop {
        let update = editor.peer.next().await["params"]["update"].take();
        if update["content"][0]["content"]["text"] == "```\nearly\n```" {
            break assert_eq!(update["status"], "in_progress");
        }
    }
    editor.cancel(&session).await;
    assert_eq!(editor.stop_reason(id).await, "cancelled");
    assert_eq!(last_call_update(&editor.updates())["status"], "failed");
}

#[tokio::test]
async fn a_question_that_another_device_answers_is_withdrawn() {
    let gateway = Setup::with_builtins().start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    let (id, question) = editor.asked(&session, writing()).await;
    let run = last_run(&gateway).await;
    run.decide(&run.pending().await, "allow_once").await;
    assert_eq!(editor.expect("$/cancel_request").await["params"]["requestId"], question["id"]);
    editor.choose(&question, "deny").await;
    assert_eq!(editor.stop_reason(id).await, "end_turn");
    assert_eq!(written(&gateway).len(), 1);
}

#[tokio::test]
async fn a_shared_file_is_a_link_that_works_live_and_after_a_load() {
    let gateway = Setup::with_builtins().set("profiles.default.files", "true").start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    let (id, question) = editor.asked(&session, writing()).await;
    editor.choose(&question, "allow_once").await;
    editor.response(id).await;
    let live = editor.turn(&session, r#"/call share_file {"path": "a.txt"}"#).await;
    editor.ok("session/load", in_folder(&session)).await;
    for updates in [live, editor.updates()] {
        let mut blocks = updates.iter().map(|it| &it["content"]);
        let link = blocks.find(|it| it["type"] == "resource_link").unwrap();
        assert_includes(link, &json!({"name": "a.txt", "size": 4}));
        assert_eq!(gateway.get(link["uri"].as_str().unwrap().into()).await, (200, "one\n".into()));
    }
}

#[tokio::test]
async fn an_editors_servers_and_meta_go_no_further_and_its_user_is_told() {
    let gateway = Setup::with_builtins().start().await;
    for takes_notices in [true, false] {
        let mut editor = Editor::connect(&gateway).await;
        let offers = json!({"session": {"notices": takes_notices.then(|| json!({}))}});
        editor.ok("initialize", json!({"protocolVersion": 1, "clientCapabilities": offers})).await;
        let server = json!({"name": "ide", "command": "/marker", "args": [], "env": []});
        let meta = json!({"key": "marker"});
        let opening = json!({"cwd": CWD, "mcpServers": [server], "_meta": meta});
        let session = editor.ok("session/new", opening).await["sessionId"].take();
        let prompt = json!([{"type": "text", "text": "hi", "_meta": meta}]);
        let params = json!({"sessionId": session, "prompt": prompt, "_meta": meta});
        editor.ok("session/prompt", params).await;
        let first = editor.updates().remove(0);
        assert_has(&first, "MCP servers: ide");
        assert_eq!(first["sessionUpdate"] == "notice", takes_notices);
        assert_eq!(said(&editor.turn(&session, "again").await), "again");
    }
    assert_eq!(files_with(&gateway, "marker").len(), 0);
}

#[tokio::test]
async fn a_runtime_without_threads_is_told_what_was_said_before() {
    let gateway = Setup::new().puppets().start().await;
    let mut editor = Editor::connect(&gateway).await;
    let greeting = editor.ok("initialize", json!({"protocolVersion": 1})).await;
    assert_eq!(greeting["agentCapabilities"]["loadSession"], false);
    assert_eq!(greeting["agentCapabilities"]["sessionCapabilities"], json!({"close": {}}));
    let session = editor.new_session(CWD).await;
    for (nth, question, known) in [(1, "first", "first"), (2, "second", r"first\nAssistant: ok")] {
        let id = editor.prompt(&session, words(question)).await;
        let mut child = gateway.puppet(nth).await;
        let hello = child.expect("initialize").await;
        child.reply(&hello, json!({})).await;
        child.expect("initialized").await;
        let start = child.expect("session/start").await;
        child.reply(&start, json!({"sessionId": "S"})).await;
        let turn = child.expect("turn/start").await;
        assert_has(&turn["params"]["input"], known);
        child.reply(&turn, json!({"turnId": "T"})).await;

        child.say(item(json!({"type": "tool_call", "id": "c", "name": "bash", "args": {}}))).await;
        let asking = json!({"type": "permission_request", "request_id": "p", "tool_name": "bash"});
        child.say(item(asking)).await;
        let question = editor.expect(ASK).await;
        assert_eq!(question["params"]["toolCall"]["toolCallId"], editor.updates()[0]["toolCallId"]);
        editor.choose(&question, "allow_once").await;
        let answer = child.expect("permission/respond").await;
        child.reply(&answer, json!({})).await;
        child.say(item(json!({"type": "token", "text": "ok"}))).await;
        child.complete_turn("completed").await;
        assert_eq!(child.read_line().await, None);
        drop(child);
        assert_eq!(editor.stop_reason(id).await, "end_turn");
        assert_eq!(said(&editor.updates()), "ok");
    }
}

#[tokio::test]
#[ignore = "needs python3 in /usr/bin, and bubblewrap"]
async fn an_acp_agents_plan_and_edit_reach_the_editor_with_the_editors_paths() {
    // A gateway that is not root has to be able to read the agent.
    let folder = tempfile::tempdir().unwrap();
    let agent = folder.path().join("scripted.py");
    std::fs::copy(in_repository("tests/e2e/agents/scripted.py"), &agent).unwrap();
    for path in [folder.path(), &agent] {
        std::fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
    let profile = format!("[profiles.default]\nprotocol = 'acp'\ncommand = [{agent:?}]");
    let gateway = Setup::new().unprivileged().config(&profile).start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    let code = "plan(look='in_progress')
diff = {'type': 'diff', 'path': session['cwd'] + '/a.txt', 'oldText': 'one\\n', 'newText': 'two\\n'}
begin('e', 'Editing files', 'edit', status='in_progress', content=[diff]); chosen = ask('e')
report('e', 'completed'); say(chosen)";
    let (id, question) = editor.asked(&session, words(code)).await;
    let path = format!("{CWD}/a.txt");
    let diff = json!({"type": "diff", "path": path, "oldText": "one\n", "newText": "two\n"});
    assert_includes(&question["params"]["toolCall"], &json!({"kind": "edit", "content": [diff]}));
    editor.choose(&question, "allow_once").await;
    assert_eq!(editor.stop_reason(id).await, "end_turn");
    let updates = editor.updates();
    assert_eq!(updates[0]["entries"][0]["content"], "look");
    assert_eq!(said(&updates), "allow_once");

    let mut editor = Editor::connect(&gateway).await;
    editor.ok("session/load", in_folder(&session)).await;
    assert_eq!(said(&editor.updates()), "allow_once");
    assert_eq!(said(&editor.turn(&session, "say('again')").await), "again");
}
