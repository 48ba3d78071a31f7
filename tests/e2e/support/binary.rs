//! Finds the `jangate` binary, and makes sure that it is current.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

/// The path of the binary under test.
pub fn binary() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(build);
    &PATH
}

/// These tests are a package of their own, so Cargo does not know that they need the binary.
/// Asking for it here costs a moment after `cargo test`, and builds it after `cargo test --test e2e`.
fn build() -> String {
    let output = Command::new(env!("CARGO"))
        .current_dir(repository())
        // A test target brings in the features that `cargo test` uses, so nothing is built twice.
        .args(["build", "--quiet", "--test", "manifests"])
        .args(["--profile", if cfg!(debug_assertions) { "dev" } else { "release" }])
        .args(["--message-format", "json-render-diagnostics", "--target-dir"])
        .arg(Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap())
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success(), "cargo could not build the binary");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map(Result::unwrap)
        .filter(|message| message["target"]["name"] == "jangate")
        .find_map(|message| message["executable"].as_str().map(String::from))
        .expect("cargo names the binary")
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}
