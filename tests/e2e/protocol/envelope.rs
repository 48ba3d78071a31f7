//! Framing, the handshake, and the end of the process.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;

use crate::support::*;

fn initialize() -> Value {
    json!({"protocolVersion": 1, "clientInfo": {"name": "t", "version": "1"}, "capabilities": {}})
}

#[tokio::test]
async fn the_handshake_has_two_steps_and_can_be_restarted() {
    let Runtime { peer, .. } = &mut Runtime::spawn().await;
    let initialized = r#"{"jsonrpc":"2.0","method":"initialized"}"#;
    assert_eq!(peer.err("session/list", json!({})).await["code"], -32002);
    peer.send_text(initialized).await;
    let early = peer.next().await;
    assert_eq!((&early["id"], &early["error"]["code"]), (&json!(null), &json!(-32002)));

    let expected = json!({
        "protocolVersion": 1,
        "capabilities": {"session": true, "turn": true},
        "input_content_parts": {
            "mime_types": ["image/png", "image/jpeg", "image/gif", "image/webp"],
            "max_image_bytes": 5242880, "max_message_image_bytes": 10485760, "max_images": 8,
            "max_line_bytes": 16777216, "max_echo_bytes": 4096,
        },
    });
    assert_includes(&peer.ok("initialize", initialize()).await, &expected);
    assert_eq!(peer.err("initialized", json!({})).await["code"], -32002);
    peer.send_text(initialized).await;
    let session = peer.session(json!({})).await;

    peer.ok("initialize", initialize()).await;
    assert_eq!(peer.err("session/list", json!({})).await["code"], -32002);
    peer.send_text(initialized).await;
    assert_eq!(peer.ok("session/list", json!(null)).await["sessions"][0]["id"], session);
}

#[tokio::test]
async fn a_bad_initialize_is_invalid_params_and_ends_the_handshake_before_it() {
    let Runtime { peer, .. } = &mut Runtime::spawn().await;
    for (key, value, cause) in [
        ("protocolVersion", json!(2), "not supported"),
        ("clientInfo", json!({"name": "", "version": "1"}), "needs a name"),
        ("clientInfo", json!({"name": "t", "version": "1", "os": "x"}), "`os`"),
        ("extra", json!(1), "`extra`"),
    ] {
        peer.handshake().await;
        let mut params = initialize();
        params[key] = value;
        let error = peer.err("initialize", params).await;
        assert_eq!(error["code"], -32602);
        assert_has(&error["message"], cause);
        assert_eq!(peer.err("session/list", json!({})).await["code"], -32002);
    }
}

#[tokio::test]
async fn bad_lines_get_their_error_and_the_process_goes_on() {
    let Runtime { peer, .. } = &mut Runtime::ready().await;
    for (line, code, id) in [
        ("", -32700, json!(null)),
        ("{", -32700, json!(null)),
        ("[]", -32600, json!(null)),
        (r#"{"id":1,"method":"session/list"}"#, -32600, json!(1)),
        (r#"{"jsonrpc":"2.0","id":"a"}"#, -32600, json!("a")),
        (r#"{"jsonrpc":"2.0","id":{"k":[1.5]},"method":"x"}"#, -32601, json!({"k": [1.5]})),
        (r#"{"jsonrpc":"2.0","id":2,"method":"session/list","params":[]}"#, -32602, json!(2)),
        (r#"{"jsonrpc":"2.0","id":3,"method":"session/start","params":["/"]}"#, -32602, json!(3)),
    ] {
        peer.send_text(line).await;
        let reply = peer.next().await;
        assert_eq!((&reply["error"]["code"], &reply["id"]), (&json!(code), &id), "{line}");
        assert_eq!(reply["error"].get("data"), Some(&json!(null)));
    }
}

#[tokio::test]
async fn the_line_cap_counts_the_line_feed() {
    let Runtime { peer, .. } = &mut Runtime::ready().await;
    let request = r#"{"jsonrpc":"2.0","id":9,"method":"session/list"}"#;
    let padded = |len: usize| request.to_owned() + &" ".repeat(len - request.len());
    peer.send_text(&padded(16 << 20)).await;
    let refused = peer.next().await;
    assert_eq!((&refused["error"]["code"], &refused["id"]), (&json!(-32600), &json!(null)));
    peer.send_text(&padded((16 << 20) - 1)).await;
    assert_eq!(peer.next().await["result"], json!({"sessions": []}));
}

#[tokio::test]
async fn a_method_without_an_id_runs_unanswered() {
    let Runtime { peer, .. } = &mut Runtime::ready().await;
    peer.send_text(r#"{"jsonrpc":"2.0","method":"session/start","params":{"cwd":"/"}}"#).await;
    peer.send("session/list", json!({"any": "key"})).await;
    assert_eq!(peer.next().await["result"]["sessions"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn the_end_of_stdin_cancels_held_calls_with_client_gone_and_exits_0() {
    let Runtime { peer, process, provider, .. } = &mut Runtime::ready().await;
    let tools = json!([{"name": "t", "capability": "read"}]);
    let session = peer.session(json!({"tools": tools})).await;
    peer.start_turn(&session, "go").await;
    provider.next().await.call(&[("host__t", "{}")]);
    peer.event("tool_request").await;
    peer.hang_up().await;

    let frames = peer.finish_turn().await;
    let cancelled =
        json!({"type": "tool_request_cancelled", "request_id": "host-1", "reason": "client_gone"});
    assert_eq!(frames[0]["params"]["event"], cancelled);
    assert_eq!(frames[1]["params"]["stopReason"], "interrupted");
    assert_eq!(soon("the exit", process.as_mut().unwrap().wait()).await.unwrap().code(), Some(0));
}

#[tokio::test]
async fn a_closed_stdout_exits_1_under_jans_spelling_of_the_command() {
    let home = tempfile::tempdir().unwrap();
    let mut command = jangate(home.path());
    command.args(["cli", "agent", "rpc"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = command.stderr(Stdio::null()).spawn().unwrap();
    drop(process.stdout.take());
    // Another test's half-spawned child can hold the pipe for a moment, so keep asking.
    let mut stdin = process.stdin.take().unwrap();
    soon("stdin to break", async { while stdin.write_all(b"x\n").await.is_ok() {} }).await;
    assert_eq!(soon("the exit", process.wait()).await.unwrap().code(), Some(1));
}

#[tokio::test]
async fn files_work_as_stdin_and_stdout() {
    let home = tempfile::tempdir().unwrap();
    let (input, output) = (home.path().join("in"), home.path().join("out"));
    let request =
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": initialize()});
    std::fs::write(&input, request.to_string()).unwrap();
    let mut command = jangate(home.path());
    command.args(["agent", "rpc"]).stdin(std::fs::File::open(input).unwrap());
    let status = command.stdout(std::fs::File::create(&output).unwrap()).status().await.unwrap();
    assert!(status.success());
    assert_has(std::fs::read_to_string(output).unwrap(), "serverInfo");
}

#[tokio::test]
async fn start_refuses_in_the_documented_order() {
    let runtime = &mut Runtime::ready().await;
    runtime.configure("providers = 3");
    let mut params =
        json!({"cwd": "/dev/null", "systemPrompt": " ", "tools": [{"name": ""}], "color": 1});
    for (key, cause, expected_kind) in [
        ("color", "`color`", ""),
        ("cwd", "not a directory", ""),
        ("systemPrompt", "blank", ""),
        ("tools", "name is empty", "invalid_tools"),
        ("", "config.toml:1: providers", ""),
    ] {
        let error = runtime.peer.err("session/start", params.clone()).await;
        assert_eq!(kind(&error), (-32602, expected_kind));
        assert_has(&error["message"], cause);
        params.as_object_mut().unwrap().remove(key);
        params.as_object_mut().unwrap().entry("cwd").or_insert(json!("/"));
    }
}
