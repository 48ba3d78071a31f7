//! A key works wherever a token does.

use super::common::*;
use crate::support::*;

#[tokio::test]
async fn a_key_signs_in_on_every_socket_and_in_every_command() {
    let gateway = setup().set("profiles.default.toolsets", "crm").start().await;
    let (key, next) = (Key::new(&gateway).await, Key::new(&gateway).await);
    let service = Key::from_admin(&gateway, "service", &["--scope", "tools:crm"]).await;
    let auth = |key: &Key| json!({"token": key.secret});
    let mut host = gateway.upgrade("/v1/tools", &[]).await.unwrap();
    host.ok("gateway/auth", auth(&service)).await;
    let tools = json!({"toolset": "crm", "tools": [read_tool("lookup")]});
    host.ok("gateway/tools/register", tools).await;

    let mut client = gateway.connect_as_browser().await;
    assert_eq!(client.ok("gateway/auth", auth(&key)).await["subject"], "alice");
    client.handshake().await;
    let (lease, session) = (client.resumable().await, client.session(json!({})).await);
    client.start_turn(&session, "/call host__lookup").await;
    let call = host.next().await["params"].take();
    assert_eq!(call["caller"]["subject"], "alice");
    host.respond(&call["event"], "found").await;
    assert_eq!(text(&client.finish_turn().await), "found");
    assert_eq!(kind(&client.err("gateway/auth", auth(&service)).await).1, "forbidden");
    // The reply to the sign-in came before the lease.
    let received = client.frames_read - 1;
    client.reset();
    let mut client = key.socket(&gateway, "/v1/rpc?resume=1").await;
    client.ok("gateway/resume", json!({"leaseId": lease, "received": received})).await;

    let mut editor = key.socket(&gateway, "/acp").await;
    editor.ok("initialize", json!({"protocolVersion": 1})).await;
    editor.ok("session/new", json!({"cwd": "/shop", "mcpServers": []})).await;

    let command = |args: &[&str]| {
        let mut command = jangate(gateway.home());
        command.args(args).env("JANGATE_URL", gateway.url("/")).env("JANGATE_TOKEN", &key.secret);
        command
    };
    for args in [&["chat", "hello"][..], &["runs", "start", "--wait", "hello"]] {
        let (code, stdout, stderr) = outcome(&mut command(args)).await;
        assert_eq!(code, 0, "{stderr}");
        assert_has(stdout, "hello");
    }
    let (mut piped, mut process) = on_pipes(&mut command(&["connect"]));
    piped.handshake().await;

    // A socket that has moved on to another key outlasts the first.
    client.ok("gateway/auth", auth(&next)).await;
    assert_eq!(key.revoke(&gateway, &gateway.token).await.0, 204);
    assert_closes(&mut editor, "revoked").await;
    assert!(!soon("the exit", process.wait()).await.unwrap().success());
    assert_eq!(text(&client.turn(&session, "still here").await), "still here");
    gateway.admin(&["keys", "revoke", &service.id]).await;
    assert_closes(&mut host, "revoked").await;
}
