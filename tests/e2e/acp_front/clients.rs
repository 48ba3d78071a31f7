//! Stock ACP clients, each through a turn that asks for permission. They see only loopback.

use std::time::Duration;

use tokio::process::Command;

use crate::runs::common::files_with;
use crate::support::*;

const PROMPT: &str = r#"/call shell {"command": "echo $((6 * 7))x | tee answer.txt"}"#;

/// Returns what the client printed.
async fn finish_turn(gateway: &Gateway, client: &mut Command) -> String {
    client.env("JANGATE_URL", format!("ws://{}/acp", gateway.address));
    let output = client.env("JANGATE_TOKEN", &gateway.token).arg(PROMPT).output();
    let output = tokio::time::timeout(Duration::from_mins(2), output).await.unwrap().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{stdout}{stderr}");
    assert!(files_with(gateway, "42x").iter().any(|file| file.ends_with("answer.txt")));
    stdout.into()
}

async fn assert_finishes(program: &str, script: &str, flags: &[&str]) {
    let gateway = Setup::with_builtins().start().await;
    let mut client = isolated(program, gateway.home());
    client.arg(in_repository("tests/e2e/acp_front").join(script)).args(flags);
    let report: Value = serde_json::from_str(&finish_turn(&gateway, &mut client).await).unwrap();
    let expected = json!({"asked": ["execute"], "stopReason": "end_turn", "sessions": 1});
    assert_includes(&report, &expected);
    assert_has(&report["live"], "42x");
    assert_eq!(report["replayed"], report["live"]);
}

#[tokio::test]
#[ignore = "needs Node 22, `npm install` and a network namespace"]
async fn the_javascript_client_with_a_header_or_as_a_page_would() {
    if PrivateNetwork::new().enter() {
        assert_finishes("node", "client.mjs", &[]).await;
        assert_finishes("node", "client.mjs", &["--without-headers"]).await;
    }
}

#[tokio::test]
#[ignore = "needs a network namespace, and JANGATE_TEST_PYTHON with this folder's requirements.txt"]
async fn the_python_client() {
    if PrivateNetwork::new().enter() {
        assert_finishes(&needed("JANGATE_TEST_PYTHON"), "client.py", &[]).await;
    }
}

#[tokio::test]
#[ignore = "needs Node 22, `npm install` and a network namespace"]
async fn acpx_through_connect() {
    if !PrivateNetwork::new().enter() {
        return;
    }
    let gateway = Setup::with_builtins().start().await;
    let mut acpx = isolated("node", gateway.home());
    acpx.arg(in_repository("node_modules/acpx/dist/cli.js"));
    acpx.args(["--agent", &format!("{} connect --acp", binary())]);
    acpx.args(["--approve-all", "--format", "json", "exec"]);
    let printed = finish_turn(&gateway, &mut acpx).await;
    for part in ["session/request_permission", "42x", r#""stopReason":"end_turn""#] {
        assert_has(&printed, part);
    }
}
