//! Opening, listing and ending sessions, and choosing their model.

use super::editor::*;
use crate::support::*;

async fn listed(editor: &mut Editor, params: Value) -> Vec<Value> {
    serde_json::from_value(editor.ok("session/list", params).await["sessions"].take()).unwrap()
}

#[tokio::test]
async fn a_session_is_a_thread_that_can_be_listed_loaded_resumed_and_deleted() {
    let gateway = Setup::with_builtins().start().await;
    let (mut first, session) = Editor::in_session(&gateway).await;
    first.turn(&session, "hello").await;
    first.turn(&session, "/call ls {}").await;
    let other = first.new_session("C:\\code\\blog").await;
    first.turn(&other, "elsewhere").await;
    let thread = gateway.read(&format!("/v1/threads/{}", session.as_str().unwrap())).await;
    assert_eq!(thread["turns"], 2);

    let mut editor = Editor::connect(&gateway).await;
    let all = listed(&mut editor, json!({})).await;
    assert_eq!([&all[0]["cwd"], &all[1]["cwd"]], ["C:/code/blog", CWD]);
    let here = listed(&mut editor, json!({"cwd": CWD})).await;
    assert_eq!(here, all[1..]);
    assert_includes(&here[0], &json!({"sessionId": session, "title": "hello"}));
    assert!(here[0]["updatedAt"].as_str().unwrap().ends_with('Z'));

    editor.ok("session/load", in_folder(&session)).await;
    let updates = editor.updates();
    let kinds: Vec<_> = updates.iter().map(|it| it["sessionUpdate"].as_str().unwrap()).collect();
    let (user, agent) = ("user_message_chunk", "agent_message_chunk");
    assert_eq!(kinds, [user, agent, user, "tool_call", "tool_call_update", agent]);
    let done = json!({"toolCallId": updates[3]["toolCallId"], "status": "completed"});
    assert_includes(&updates[4], &done);

    editor.ok("session/resume", in_folder(&other)).await;
    assert_eq!(editor.updates().len(), 0);
    editor.turn(&other, "more").await;
    assert_eq!(listed(&mut editor, json!({"cwd": "C:\\code\\blog"})).await[0]["sessionId"], other);

    for _ in 0..2 {
        editor.ok("session/delete", json!({"sessionId": session})).await;
    }
    assert_eq!(listed(&mut editor, json!({"cwd": CWD})).await.len(), 0);
    let gone = editor.err("session/load", in_folder(&session)).await;
    assert_eq!(kind(&gone), (-32002, "unknown_thread"));
}

#[tokio::test]
async fn sessions_on_one_socket_work_at_once_and_closing_one_cancels_only_its_turn() {
    let gateway = Setup::with_builtins().start().await;
    let (mut editor, first) = Editor::in_session(&gateway).await;
    let second = editor.new_session(CWD).await;
    let (first_prompt, first_question) = editor.asked(&first, writing()).await;
    let (second_prompt, second_question) = editor.asked(&second, writing()).await;
    assert_eq!(second_question["params"]["sessionId"], second);

    let closing = editor.peer.send("session/close", json!({"sessionId": first})).await;
    let withdrawn = editor.expect("$/cancel_request").await;
    assert_eq!(withdrawn["params"]["requestId"], first_question["id"]);
    assert_eq!(editor.peer.response(first_prompt).await["result"]["stopReason"], "cancelled");
    assert_eq!(editor.peer.response(closing).await["result"], json!({}));
    let late = json!({"sessionId": first, "prompt": words("hi")});
    assert_eq!(kind(&editor.err("session/prompt", late).await), (-32002, "unknown_session"));

    editor.choose(&second_question, "allow_once").await;
    assert_eq!(editor.stop_reason(second_prompt).await, "end_turn");
}

#[tokio::test]
async fn a_load_leaves_another_clients_run_alone_and_says_that_it_is_there() {
    let gateway = Setup::with_builtins().start().await;
    let (mut working, session) = Editor::in_session(&gateway).await;
    working.turn(&session, "hello").await;
    let (id, question) = working.asked(&session, writing()).await;

    let mut editor = Editor::connect(&gateway).await;
    editor.ok("session/load", in_folder(&session)).await;
    assert_has(said(&editor.updates()), "has not ended");
    let prompt = json!({"sessionId": session, "prompt": words("mine")});
    assert_eq!(kind(&editor.err("session/prompt", prompt).await), (-32001, "busy"));
    working.choose(&question, "allow_once").await;
    assert_eq!(working.stop_reason(id).await, "end_turn");
}

#[tokio::test]
async fn the_model_is_chosen_among_the_profiles_and_stays_with_the_thread() {
    let mut provider = Provider::start().await;
    let setup = Setup::new().provider(&provider).set("profiles.default.models", "p/m,p/big");
    let gateway = setup.start().await;
    let mut editor = Editor::connect(&gateway).await;
    let created = editor.ok("session/new", json!({"cwd": CWD, "mcpServers": []})).await;
    let choices = ["p/m", "p/big"].map(|it| json!({"value": it, "name": it}));
    let option =
        json!({"id": "model", "category": "model", "currentValue": "p/m", "options": choices});
    assert_includes(&created["configOptions"][0], &option);

    let (session, method) = (&created["sessionId"], "session/set_config_option");
    let set = |id: &str, value: &str| json!({"sessionId": session, "configId": id, "value": value});
    assert_eq!(kind(&editor.err(method, set("model", "p/other")).await), (-32010, "forbidden"));
    assert_eq!(kind(&editor.err(method, set("mode", "plan")).await), (-32602, "unsupported"));
    let changed = editor.ok(method, set("model", "p/big")).await;
    assert_eq!(changed["configOptions"][0]["currentValue"], "p/big");
    let id = editor.prompt(session, words("hi")).await;
    assert_eq!(provider.next().await.say("hello")["model"], "big");
    editor.response(id).await;

    let resumed = Editor::connect(&gateway).await.ok("session/resume", in_folder(session)).await;
    assert_eq!(resumed, changed);
}

#[tokio::test]
async fn the_address_can_name_the_project() {
    let gateway = Setup::new().start().await;
    let socket = gateway.try_connect("/acp?cwd=shared", &gateway.token).await.unwrap();
    let mut editor = Editor::on(socket).await;
    let session = editor.new_session("/laptop/.jan/shop").await;
    editor.turn(&session, "hi").await;
    let thread = gateway.read(&format!("/v1/threads/{}", session.as_str().unwrap())).await;
    assert_eq!(thread["options"]["cwd"], "shared");
    let found = listed(&mut editor, json!({"cwd": "/desktop/shop"})).await;
    assert_includes(&found[0], &json!({"sessionId": session, "cwd": "/desktop/shop"}));

    let (status, problem) =
        gateway.try_connect("/acp?cwd=../x", &gateway.token).await.err().unwrap();
    assert_eq!((status, &problem["kind"]), (400, &json!("invalid_request")));
}
