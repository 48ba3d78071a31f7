//! The test suites that are written in other languages, against this build.

use std::time::Duration;

use crate::support::*;

/// The longest suite, the manual's, has hundreds of examples and shares the cores with other tests.
const HANG: Duration = Duration::from_mins(20);

async fn run_suite(script: &str) {
    let mut suite = tokio::process::Command::new(in_repository(script));
    let output = suite.env("JANGATE_BIN", binary()).kill_on_drop(true).output();
    let output = tokio::time::timeout(HANG, output).await.expect("the suite hangs").unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

#[tokio::test]
#[ignore = "needs Node 22 and `npm install`"]
async fn the_javascript_sdk() {
    run_suite("sdk/js/test/run").await;
}

#[tokio::test]
#[ignore = "needs JANGATE_TEST_PYTHON, with sdk/python/tests/requirements.txt installed"]
async fn the_python_sdk() {
    run_suite("sdk/python/tests/run").await;
}

#[tokio::test]
#[ignore = "needs Node 22, `npm install` and Chromium"]
async fn the_console() {
    run_suite("console/test/run").await;
}

#[tokio::test]
#[ignore = "needs Node 22, `npm install` and Chromium"]
async fn the_ai_sdk_and_ag_ui_clients() {
    run_suite("tests/node/frontends/run").await;
}

#[tokio::test]
#[ignore = "needs root, and what `.ci/run` installs"]
async fn every_example_in_the_manual() {
    run_suite("tests/manual/run").await;
}

#[tokio::test]
#[ignore = "needs helm, kubectl, kube-apiserver, etcd and jq"]
async fn the_helm_chart() {
    run_suite("deploy/helm/test").await;
}
