//! Signing in, tokens, bad input and limits.

use futures_util::SinkExt;
use tokio_tungstenite::tungstenite::Message;

use super::editor::*;
use crate::support::*;

#[tokio::test]
async fn it_needs_a_token_a_listed_origin_and_the_profiles_scope() {
    let setup = Setup::new().set("profiles.staff.scope", "staff");
    let gateway = setup.set("profiles.staff.model", "demo/echo").start().await;
    let status = async |route, token| gateway.try_connect(route, token).await.err().unwrap().0;
    assert_eq!(status("/acp", "bad").await, 401);
    assert_eq!(status("/acp?profile=staff", &gateway.token).await, 403);
    assert_eq!(status("/acp?profile=none", &gateway.token).await, 403);
    let foreign = gateway.upgrade("/acp", &[("origin", "https://other.example")]).await;
    assert_eq!(foreign.err().unwrap().0, 403);

    let mut stranger = gateway.upgrade("/acp", &[]).await.unwrap();
    let refusal = stranger.err("initialize", json!({"protocolVersion": 1})).await;
    assert_eq!(kind(&refusal), (-32010, "unauthenticated"));
    assert_eq!(stranger.closed().await.0, 4401);

    let token = gateway.token_for("alice", &["--scope", "staff"]).await;
    for method in ["gateway/auth", "_gateway/auth"] {
        let mut page = gateway.upgrade("/acp?profile=staff", &[]).await.unwrap();
        assert_eq!(page.ok(method, json!({"token": token})).await["subject"], "alice");
        let mut editor = Editor::on(page).await;
        let weaker = editor.err(method, json!({"token": gateway.token})).await;
        assert_eq!(kind(&weaker), (-32010, "forbidden"));
        let session = editor.new_session(CWD).await;
        assert_eq!(said(&editor.turn(&session, "hi").await), "hi");
    }
}

#[tokio::test]
async fn another_user_gets_nothing_of_a_session() {
    let gateway = Setup::with_builtins().start().await;
    let (mut alice, session) = Editor::in_session(&gateway).await;
    alice.turn(&session, "hello").await;
    let (id, question) = alice.asked(&session, writing()).await;

    let token = gateway.token_for("bob", &[]).await;
    let mut bob = Editor::on(gateway.try_connect("/acp", &token).await.unwrap()).await;
    bob.choose(&question, "deny").await;
    bob.cancel(&session).await;
    assert_eq!(bob.ok("session/list", json!({})).await["sessions"], json!([]));
    assert_eq!(kind(&bob.err("session/load", in_folder(&session)).await).1, "unknown_thread");
    bob.ok("session/delete", json!({"sessionId": session})).await;

    alice.choose(&question, "allow_once").await;
    assert_eq!(alice.stop_reason(id).await, "end_turn");
    assert!(!said(&alice.updates()).contains("denied"));
}

#[tokio::test]
async fn a_socket_ends_with_its_token_unless_that_is_renewed() {
    let setup = Setup::with_builtins().with_admin().set("auth.expiry_grace", "100ms");
    let gateway = setup.start().await;
    let brief = gateway.token_for("alice", &["--ttl", "5s"]).await;
    let mut expiring = gateway.try_connect("/acp", &brief).await.unwrap();
    let mut renewing = gateway.try_connect("/acp", &brief).await.unwrap();
    let notice = renewing.next().await;
    assert_includes(
        &notice,
        &json!({"method": "_gateway/notice", "params": {"kind": "token_expiring"}}),
    );
    renewing.ok("_gateway/auth", json!({"token": gateway.token})).await;
    assert_eq!(expiring.closed().await.0, 4401);

    let mut editor = Editor::on(renewing).await;
    let session = editor.new_session(CWD).await;
    editor.asked(&session, writing()).await;
    gateway.admin(&["revoke", "--subject", "alice"]).await;
    assert_eq!(editor.peer.closed().await.0, 4401);
}

#[tokio::test]
async fn bad_messages_are_refused_and_the_socket_goes_on() {
    let gateway = Setup::new().start().await;
    let mut peer = gateway.try_connect("/acp", &gateway.token).await.unwrap();
    let early = peer.err("session/new", json!({"cwd": CWD, "mcpServers": []})).await;
    assert_eq!(kind(&early), (-32600, "invalid_request"));
    assert_eq!(peer.ok("initialize", json!({"protocolVersion": 9})).await["protocolVersion"], 1);
    let deep = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}}"#,
        "[".repeat(9999)
    );
    for (text, code) in [
        ("{", -32700),
        (&deep, -32700),
        ("[]", -32600),
        ("7", -32600),
        (r#"{"id":1,"method":"initialize"}"#, -32600),
        (r#"{"jsonrpc":"2.0"}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":{},"method":"initialize"}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":1,"method":7}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":1,"method":"a","method":"b"}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":[1]}"#, -32602),
    ] {
        peer.send_text(text).await;
        assert_eq!(peer.next().await["error"]["code"], code, "{text:.80}");
    }
    peer.socket().send(Message::binary(vec![0])).await.unwrap();
    assert_eq!(peer.next().await["error"]["code"], -32600);
    peer.send_text(r#"{"jsonrpc":"2.0","method":"_unknown"}"#).await;
    peer.send_text(r#"{"jsonrpc":"2.0","method":"session/cancel"}"#).await;
    peer.send_text(r#"{"jsonrpc":"2.0","id":77,"result":{}}"#).await;

    let mut editor = Editor::on(peer).await;
    let session = editor.new_session(CWD).await;
    let prompt =
        |blocks: Value| ("session/prompt", json!({"sessionId": session, "prompt": blocks}));
    let media =
        |kind: &str, media_type: &str| json!([{"type": kind, "mimeType": media_type, "data": "!"}]);
    let zip = json!([{"type": "resource", "resource": {"uri": "file:///a.zip", "blob": "UEsD"}}]);
    let folders = json!({"cwd": CWD, "mcpServers": [], "additionalDirectories": ["/x"]});
    for ((method, params), expected, named) in [
        (("session/set_mode", json!({})), (-32601, "unsupported"), "session/set_mode"),
        (("session/new", folders), (-32602, "unsupported"), "additionalDirectories"),
        (
            ("session/new", json!({"cwd": "/a/../..", "mcpServers": []})),
            (-32602, "invalid_request"),
            "..",
        ),
        (("session/load", in_folder(&json!(""))), (-32602, "invalid_request"), "sessionId"),
        (("session/list", json!({"cursor": "?"})), (-32602, "invalid_request"), "cursor"),
        (prompt(media("audio", "audio/wav")), (-32602, "unsupported"), "audio"),
        (prompt(media("image", "image/png")), (-32602, "invalid_request"), "base64"),
        (prompt(zip), (-32602, "invalid_request"), "files = true"),
        (prompt(words(" ")), (-32602, "invalid_request"), "blank"),
        (prompt(json!([{"type": "smell"}])), (-32602, "invalid_request"), "smell"),
    ] {
        let error = editor.err(method, params).await;
        assert_eq!(kind(&error), expected, "{error}");
        assert_has(&error["message"], named);
    }
    assert_eq!(said(&editor.turn(&session, "still here").await), "still here");
}

#[tokio::test]
async fn sessions_and_frames_have_limits() {
    let gateway = Setup::new().set("limits.max_frame", "256KiB").start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    for _ in 1..256 {
        editor.new_session(CWD).await;
    }
    let refusal = editor.err("session/new", json!({"cwd": CWD, "mcpServers": []})).await;
    assert_eq!(kind(&refusal), (-32010, "quota_exceeded"));
    editor.ok("session/close", json!({"sessionId": session})).await;
    let session = editor.new_session(CWD).await;

    let large = "x".repeat(100 << 10);
    assert_eq!(said(&editor.turn(&session, &large).await), large);
    editor.prompt(&session, words(&large.repeat(3))).await;
    assert_eq!(editor.peer.closed().await.0, 1009);
}

#[tokio::test]
async fn only_so_many_requests_are_open_at_once() {
    let gateway = Setup::with_builtins().start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    editor.asked(&session, writing()).await;
    // Each of these waits for that turn.
    for _ in 1..32 {
        editor.peer.send("session/resume", in_folder(&session)).await;
    }
    let refusal = editor.peer.err("session/list", json!({})).await;
    assert_eq!(kind(&refusal), (-32010, "rate_limited"));
    assert_has(&refusal["message"], "32 open requests");
}

#[tokio::test]
async fn a_user_over_their_rate_can_still_answer() {
    let gateway = Setup::with_builtins().set("limits.frames_per_minute", "20").start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    let (id, question) = editor.asked(&session, writing()).await;
    let mut last = Value::Null;
    for _ in 0..30 {
        let id = editor.peer.send("initialize", json!({"protocolVersion": 1})).await;
        last = editor.response(id).await.get("error").cloned().unwrap_or(last);
    }
    assert_eq!(kind(&last), (-32010, "rate_limited"));
    editor.choose(&question, "allow_once").await;
    assert_eq!(editor.stop_reason(id).await, "end_turn");
}

#[tokio::test]
async fn an_editor_that_goes_silent_is_closed_and_its_run_cancelled() {
    let setup = Setup::with_builtins().set("server.ping_interval", "200ms");
    let gateway = setup.set("server.ping_timeout", "3s").start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    editor.asked(&session, writing()).await;
    assert_has(gateway.logged(1, "editor left").await, "4408");
    last_run(&gateway).await.reaches("cancelled").await;
}

#[tokio::test]
async fn an_unfinished_message_counts_towards_the_buffer_limit() {
    use tokio_tungstenite::tungstenite::protocol::frame::Frame;
    use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

    let gateway = Setup::new().without_rates().set("limits.total_buffer", "2MiB").start().await;
    let mut editor = Editor::connect(&gateway).await;
    let start = Frame::message(vec![b' '; 3 << 20], OpCode::Data(Data::Text), false);
    // The gateway may close the socket before all of it is sent.
    let _ = editor.peer.socket().send(Message::Frame(start)).await;
    assert_has(gateway.logged(1, "editor left").await, "limits.total_buffer");
}

#[tokio::test]
async fn a_list_counts_as_one_message_and_leaves_out_a_damaged_thread() {
    let gateway = Setup::new().set("limits.frames_per_minute", "20").start().await;
    let (mut editor, session) = Editor::in_session(&gateway).await;
    editor.turn(&session, "hi").await;
    let saved = crate::runs::common::files(&gateway.data_dir()).into_iter();
    let file = { saved }.find(|it| it.parent().unwrap().ends_with("threads")).unwrap();
    let text = std::fs::read_to_string(&file).unwrap();
    for copy in 0..30 {
        std::fs::write(file.with_file_name(format!("copy{copy}.jsonl")), &text).unwrap();
    }
    std::fs::write(file.with_file_name("damaged.jsonl"), text.replacen("{\"message\"", "?", 1))
        .unwrap();
    let listed = editor.ok("session/list", json!({})).await;
    assert_eq!(listed["sessions"].as_array().unwrap().len(), 31);
}
