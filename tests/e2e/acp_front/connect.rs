//! `jangate connect --acp`, spawned as an editor spawns an agent.

use tokio::process::Command;

use super::editor::*;
use crate::support::*;

fn as_agent(gateway: &Gateway) -> Command {
    let mut command = jangate(gateway.home());
    command.args(["connect", "--acp", "--url", &gateway.url("/")]);
    command.env("JANGATE_TOKEN", &gateway.token);
    command
}

#[tokio::test]
async fn it_finds_the_local_gateway_and_closing_stdin_cancels_the_turn() {
    let gateway = Setup::with_builtins().start().await;
    let mut command = jangate(gateway.home());
    let (peer, mut process) = on_pipes(command.args(["connect", "--acp", "--cwd", "my shop"]));
    let mut editor = Editor::on(peer).await;
    let session = editor.new_session(CWD).await;
    let (id, question) = editor.asked(&session, writing()).await;
    editor.choose(&question, "allow_once").await;
    assert_eq!(editor.stop_reason(id).await, "end_turn");
    assert_eq!(editor.ok("session/list", json!({})).await["sessions"][0]["cwd"], "/my shop");

    editor.asked(&session, writing()).await;
    editor.peer.hang_up().await;
    assert!(soon("the exit", process.wait()).await.unwrap().success());
    assert_has(gateway.logged(1, "editor left").await, "1000");
}

#[tokio::test]
async fn a_refusal_or_a_lost_gateway_is_the_error_of_the_editors_request() {
    let mut gateway = Setup::with_builtins().start().await;
    let (mut peer, mut process) = on_pipes(as_agent(&gateway).env("JANGATE_TOKEN", "bad"));
    assert_has(peer.err("initialize", json!({"protocolVersion": 1})).await, "HTTP 401");
    assert_eq!(soon("the exit", process.wait()).await.unwrap().code(), Some(1));

    let (peer, mut process) = on_pipes(&mut as_agent(&gateway));
    let mut editor = Editor::on(peer).await;
    let session = editor.new_session(CWD).await;
    let (id, _) = editor.asked(&session, writing()).await;
    gateway.kill().await;
    assert_eq!(kind(&editor.response(id).await["error"]), (-32603, "disconnected"));
    assert_eq!(soon("the exit", process.wait()).await.unwrap().code(), Some(1));
}

#[tokio::test]
async fn a_token_file_is_read_again_and_the_editor_hears_nothing_of_it() {
    let gateway = Setup::new().set("auth.expiry_grace", "100ms").start().await;
    let (file, brief) =
        (gateway.home().join("token"), gateway.token_for("alice", &["--ttl", "6s"]).await);
    std::fs::write(&file, &brief).unwrap();
    let (peer, _process) = on_pipes(as_agent(&gateway).env("JANGATE_TOKEN_FILE", &file));
    let mut editor = Editor::on(peer).await;
    std::fs::write(&file, &gateway.token).unwrap();
    assert_eq!(gateway.try_connect("/acp", &brief).await.unwrap().closed().await.0, 4401);
    let session = editor.new_session(CWD).await;
    assert_eq!(said(&editor.turn(&session, "hi").await), "hi");
}

#[tokio::test]
async fn a_message_that_is_too_long_ends_it_so_that_no_editor_waits_for_ever() {
    let gateway = Setup::new().start().await;
    let (peer, mut process) = on_pipes(&mut as_agent(&gateway));
    let mut editor = Editor::on(peer).await;
    editor.peer.send_text(&" ".repeat(16 << 20)).await;
    assert_eq!(soon("the exit", process.wait()).await.unwrap().code(), Some(1));
}
