//! The official clients, in each revision that they speak. They see only loopback.

use std::time::Duration;

use super::client::{NEW, OLD};
use crate::runs::common::assert_ended;
use crate::support::*;

/// The script has a client for each of `revisions`. Each lists the tools, allows a command, has a file
/// shared in the same thread, makes a bad call, and cancels a call while its command runs.
async fn assert_works(program: &str, script: &str, revisions: &[&str]) {
    let setup = Setup::with_builtins().without_rates().set("profiles.default.files", "true");
    let gateway = setup.start().await;
    let mut client = isolated(program, gateway.home());
    client.arg(in_repository("tests/e2e/mcp_front").join(script));
    client.env("MCP_URL", gateway.url("/mcp")).env("JANGATE_TOKEN", &gateway.token);
    let output =
        tokio::time::timeout(Duration::from_mins(2), client.output()).await.unwrap().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{stdout}{stderr}");

    let reports: Vec<Value> = serde_json::from_str(&stdout).unwrap();
    assert_eq!(reports.iter().map(|it| &it["revision"]).collect::<Vec<_>>(), revisions);
    for report in &reports {
        assert_includes(
            report,
            &json!({"tools": ["default"], "sameThread": true, "isError": true}),
        );
        assert_has(&report["asked"][0], "tee a.txt");
        assert_has(&report["answer"], "42x");
        assert_has(&report["progress"], "Calling shell");
        assert_eq!(gateway.get(report["link"].as_str().unwrap().into()).await.1, "42x\n");
        let query = format!("threadId={}&limit=1", report["threadId"].as_str().unwrap());
        let last = gateway.runs().run(&gateway.runs().ids(&query).await[0]);
        let kind = if report["revision"] == NEW { "hung_up" } else { "cancelled" };
        assert_ended(&last.reaches("cancelled").await, "cancelled", kind);
    }
}

#[tokio::test]
#[ignore = "needs Node 22, `npm install` and a network namespace"]
async fn the_typescript_clients() {
    if PrivateNetwork::new().enter() {
        assert_works("node", "client.mjs", &[OLD, OLD, NEW]).await;
    }
}

#[tokio::test]
#[ignore = "needs a network namespace, and JANGATE_TEST_PYTHON with this folder's requirements.txt"]
async fn the_python_client() {
    if PrivateNetwork::new().enter() {
        assert_works(&needed("JANGATE_TEST_PYTHON"), "client.py", &[OLD, NEW]).await;
    }
}
