//! How a prompt ends: cancels, failures, lost sockets and drains.

use rustix::process::Signal;

use super::editor::*;
use crate::runs::common::assert_ended;
use crate::support::*;

#[tokio::test]
async fn a_cancel_ends_the_prompt_at_any_stage_and_the_session_goes_on() {
    let mut provider = Provider::start().await;
    let gateway = Setup::with_builtins().provider(&provider).start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;

    let id = editor.prompt(&session, words("streaming")).await;
    let mut exchange = provider.next().await;
    exchange.token("half");
    let again = json!({"sessionId": session, "prompt": words("too soon")});
    assert_eq!(kind(&editor.err("session/prompt", again).await), (-32001, "busy"));
    editor.cancel(&session).await;
    assert_eq!(editor.stop_reason(id).await, "cancelled");
    exchange.abandoned().await;

    for is_by_answer in [false, true] {
        let id = editor.prompt(&session, words("asking")).await;
        provider.next().await.call(&[("write", r#"{"path": "a", "content": "b"}"#)]);
        let question = editor.expect(ASK).await;
        if is_by_answer {
            editor.reply(&question, "result", json!({"outcome": {"outcome": "cancelled"}})).await;
        } else {
            editor.cancel(&session).await;
            editor.expect("$/cancel_request").await;
        }
        assert_eq!(editor.stop_reason(id).await, "cancelled");
        assert_ended(&last_run(&gateway).await.get().await, "cancelled", "cancelled");
    }

    let id = editor.prompt(&session, words("at once")).await;
    editor.cancel(&session).await;
    assert_eq!(editor.stop_reason(id).await, "cancelled");
}

#[tokio::test]
async fn a_limit_is_a_stop_reason_and_a_failure_is_an_error_with_its_kind() {
    let mut provider = Provider::start().await;
    let setup = Setup::with_builtins().provider(&provider).set("limits.max_steps", "1");
    let gateway = setup.set("limits.turns_per_minute", "3").start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;

    let id = editor.prompt(&session, words("long")).await;
    let mut exchange = provider.next().await;
    exchange.token("cut");
    exchange.finish("length");
    assert_eq!(editor.stop_reason(id).await, "max_tokens");

    let id = editor.prompt(&session, words("busy")).await;
    provider.next().await.call(&[("ls", "{}")]);
    assert_eq!(editor.stop_reason(id).await, "max_turn_requests");

    let id = editor.prompt(&session, words("refused")).await;
    provider.next().await.refuse(401, "application/json", r#"{"error": {"message": "bad key"}}"#);
    let error = editor.response(id).await["error"].take();
    let run = last_run(&gateway).await.get().await;
    assert_eq!(kind(&error), (-32603, run["error"]["kind"].as_str().unwrap()));
    assert_eq!(error["message"], run["error"]["message"]);

    let more = json!({"sessionId": session, "prompt": words("more")});
    assert_eq!(kind(&editor.err("session/prompt", more).await), (-32010, "rate_limited"));
}

#[tokio::test]
async fn a_lost_socket_cancels_its_run_and_a_load_has_the_turn_so_far() {
    for park_after in ["1ms", "1h"] {
        let gateway = Setup::with_builtins().set("runs.park_after", park_after).start().await;
        let (mut editor, session) = Editor::in_session(&gateway).await;
        editor.asked(&session, writing()).await;
        editor.peer.reset();

        let mut editor = Editor::connect(&gateway).await;
        assert_ended(&last_run(&gateway).await.reaches("cancelled").await, "cancelled", "hung_up");
        editor.ok("session/load", in_folder(&session)).await;
        let updates = editor.updates();
        assert_has(chunks(&updates, "user_message_chunk"), "/call write");
        assert_eq!(updates.last().unwrap()["status"], "failed");
        assert_eq!(said(&editor.turn(&session, "back").await), "back");
    }
}

#[tokio::test]
async fn a_crash_leaves_no_run_waiting() {
    let mut gateway = Setup::with_builtins().restartable().start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    editor.asked(&session, writing()).await;
    gateway.crash_and_restart().await;
    assert_ended(&last_run(&gateway).await.reaches("cancelled").await, "cancelled", "hung_up");
}

#[tokio::test]
async fn a_drain_closes_an_idle_socket_and_lets_a_turn_finish() {
    let mut provider = Provider::start().await;
    let mut gateway = Setup::new().provider(&provider).start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    let mut idle = Editor::connect(&gateway).await;
    let id = editor.prompt(&session, words("hi")).await;
    let exchange = provider.next().await;
    process::signal(gateway.pid, Signal::TERM);
    assert_eq!(idle.peer.closed().await.0, 1012);
    assert_eq!(gateway.try_connect("/acp", &gateway.token).await.err().unwrap().0, 503);

    exchange.say("in time");
    assert_eq!(editor.stop_reason(id).await, "end_turn");
    assert_eq!(editor.peer.closed().await.0, 1012);
    assert!(gateway.exited().await.success());
}

#[tokio::test]
async fn a_drain_fails_a_prompt_that_waits_for_its_user() {
    let mut gateway = Setup::with_builtins().restartable().start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    let (id, _) = editor.asked(&session, writing()).await;
    process::signal(gateway.pid, Signal::TERM);
    editor.expect("$/cancel_request").await;
    assert_eq!(editor.response(id).await["error"]["data"]["kind"], "draining");
    assert_eq!(editor.peer.closed().await.0, 1012);
    gateway.start_again().await;
    assert_ended(&last_run(&gateway).await.reaches("cancelled").await, "cancelled", "hung_up");
}
