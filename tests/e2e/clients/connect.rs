//! `jangate connect`, spawned as Jan's ADKs spawn `jan`.

use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::support::*;

fn as_jan(gateway: &Gateway) -> Command {
    let mut command = jangate(gateway.home());
    command
        .args(["cli", "agent", "rpc"])
        .env("JANGATE_URL", gateway.url("/"))
        .env("JANGATE_TOKEN", &gateway.token);
    command
}

#[tokio::test]
async fn a_program_on_pipes_gets_a_remote_turn_that_never_ends_with_its_start() {
    let gateway = Setup::new().start().await;
    let (mut peer, mut process) = on_pipes(&mut as_jan(&gateway));
    peer.handshake().await;
    let session = peer.session(json!({"cwd": "C:\\Users\\me", "tools": [read_tool("t")]})).await;
    let asked = Instant::now();
    assert_eq!(text(&peer.turn(&session, "hi").await), "hi");
    assert!(asked.elapsed() >= Duration::from_millis(25));

    peer.start_turn(&session, "/call host__t").await;
    peer.event("tool_request").await;
    peer.send_text(&"x".repeat(16 << 20)).await;
    assert_eq!(peer.next().await["error"]["code"], -32600);
    let last = peer.send("session/list", json!({})).await;
    peer.hang_up().await;
    assert_eq!(peer.next().await["id"], last);
    assert_eq!(peer.next().await["params"]["stopReason"], "interrupted");
    assert!(soon("the exit", process.wait()).await.unwrap().success());
    assert_has(gateway.logged(1, "tool call cancelled").await, "client_gone");
}

#[tokio::test]
async fn a_refusal_or_a_lost_lease_is_an_exit_with_the_reason() {
    let gateway = Setup::new().start().await;
    let (code, stdout, stderr) = outcome(as_jan(&gateway).env("JANGATE_TOKEN", "bad")).await;
    assert_eq!((code, &*stdout), (1, ""));
    assert_has(stderr, "HTTP 401");

    let mut process =
        as_jan(&gateway).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = process.stdin.take().unwrap();
    stdin.write_all(b"\n").await.unwrap();
    process::signal(gateway.child(1).await, rustix::process::Signal::KILL);
    let output = soon("the exit", process.wait_with_output()).await.unwrap();
    assert_has(String::from_utf8_lossy(&output.stderr), "the runtime exited");
}

#[tokio::test]
async fn a_token_file_is_read_again_before_the_token_expires() {
    let gateway = Setup::new().set("auth.expiry_grace", "100ms").start().await;
    let (file, brief) =
        (gateway.home().join("token"), gateway.token_for("alice", &["--ttl", "5s"]).await);
    std::fs::write(&file, format!("{brief}\r\n")).unwrap();
    let (mut peer, _process) = on_pipes(as_jan(&gateway).env("JANGATE_TOKEN_FILE", &file));
    gateway.logged(1, "lease started").await;
    std::fs::write(&file, &gateway.token).unwrap();
    assert_eq!(gateway.try_connect("/v1/rpc", &brief).await.unwrap().closed().await.0, 4401);
    peer.assert_echoes().await;
}

#[tokio::test]
#[ignore = "needs nginx and openssl"]
async fn it_works_over_https_with_a_trusted_certificate_only() {
    let gateway = Setup::new().start().await;
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    assert_eq!(
        outcome(isolated("openssl", gateway.home()).args(request.split_whitespace())).await.0,
        0
    );
    let tls = "ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem";
    let (_nginx, address) = nginx(gateway.home(), &[gateway.address], tls).await;
    let mut command = as_jan(&gateway);
    command.env("JANGATE_URL", format!("https://{address}"));
    assert_has(outcome(&mut command).await.2, "certificate");
    let (mut peer, _process) = on_pipes(command.env("SSL_CERT_FILE", "cert.pem"));
    peer.assert_echoes().await;
}

#[tokio::test]
#[ignore = "needs Node 22"]
async fn the_example_runs() {
    let gateway = Setup::new().start().await;
    let mut example = isolated("node", gateway.home());
    example.arg(in_repository("examples/connect.mjs")).env("JAN_BIN", binary());
    let (code, stdout, stderr) =
        outcome(example.env("JANGATE_URL", gateway.url("")).env("JANGATE_TOKEN", &gateway.token))
            .await;
    assert_eq!((code, &*stdout), (0, "Hello from afar\n"), "{stderr}");
    gateway.logged(1, "turn ended").await;
}
