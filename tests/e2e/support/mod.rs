//! What the tests share.

mod binary;
mod cluster;
mod gateway;
mod hosts;
mod http_lease;
mod issuer;
mod nginx;
mod peer;
pub mod process;
mod provider;
mod puppet;
mod runtime;
mod tools;

use std::path::Path;
use std::time::Duration;

use base64::Engine;
pub use binary::{binary, repository};
pub use cluster::Cluster;
pub use gateway::{Gateway, Setup};
pub use hosts::{answer_call, read_tool};
pub use http_lease::HttpLease;
pub use issuer::{Issuer, SigningKey};
pub use nginx::{free_address, nginx, put_nginx_in_front};
pub use peer::{Peer, events, tags, text};
pub use provider::{Exchange, Provider};
pub use puppet::{ANSWER_PROBE, item};
pub use runtime::{Harness, Runtime, agent, configure, on_pipes};
pub use serde_json::{Value, json};
pub use tools::{Workbench, in_repository, node_server};

/// Long, because it only ever passes when a test fails.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn soon<T>(what: &str, future: impl IntoFuture<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// For states of the system that have no event to wait on.
pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    soon(what, async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// The same, for a state that has to be asked for.
pub async fn until_it_says(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

pub fn jangate(home: &Path) -> tokio::process::Command {
    isolated(binary(), home)
}

/// The exit code, stdout and stderr.
pub async fn outcome(command: &mut tokio::process::Command) -> (i32, String, String) {
    let output = soon("the command", command.output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

pub async fn run(home: &Path, args: &[&str]) -> (i32, String, String) {
    outcome(jangate(home).args(args).stdin(std::process::Stdio::null())).await
}

/// The value of a variable that an ignored test needs.
pub fn needed(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set"))
}

/// A program with `home` as its home and nothing else from this environment but `PATH`.
pub fn isolated(program: &str, home: &Path) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program);
    command.env_clear().env("HOME", home).env("PATH", std::env::var_os("PATH").unwrap());
    command.current_dir(home).kill_on_drop(true);
    command
}

/// Compares generated text with its committed copy. `JANGATE_UPDATE=1` rewrites the copy.
#[track_caller]
pub fn assert_no_drift(path: &str, generated: &str) {
    let file = in_repository(path);
    if std::env::var_os("JANGATE_UPDATE").is_some() {
        std::fs::write(&file, generated).unwrap();
    }
    let is_current = std::fs::read_to_string(file).is_ok_and(|committed| committed == generated);
    assert!(is_current, "{path} is out of date; run `JANGATE_UPDATE=1 cargo test`");
}

pub fn image(bytes: &[u8]) -> Value {
    let data = base64::engine::general_purpose::STANDARD.encode(bytes);
    json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{data}")}})
}

pub fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

/// Allows keys that `expected` does not have, as the protocol does.
#[track_caller]
pub fn assert_includes(actual: &Value, expected: &Value) {
    match expected.as_object() {
        Some(fields) => fields.iter().for_each(|(key, field)| {
            assert_includes(
                actual.get(key).unwrap_or_else(|| panic!("no {key} in {actual}")),
                field,
            )
        }),
        None => assert_eq!(actual, expected),
    }
}

/// Checks `value` against `part` of a schema document.
pub fn conforms(document: &Value, part: &Value, value: &Value) -> bool {
    assert!(!part.is_null(), "the schema has no part for {value}");
    jsonschema::is_valid(&json!({"allOf": [part], "$defs": document["$defs"]}), value)
}

/// An error's code and `data.kind`.
pub fn kind(error: &Value) -> (i64, &str) {
    (error["code"].as_i64().unwrap(), error["data"]["kind"].as_str().unwrap_or_default())
}
