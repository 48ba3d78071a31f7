//! Finds the `jangate` binary, and makes sure that it is current.

use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::{Value, in_repository};

/// The path of the binary under test: `JANGATE_BIN`, or else this checkout's.
pub fn binary() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| match std::env::var_os("JANGATE_BIN") {
        Some(given) => std::path::absolute(given).unwrap().display().to_string(),
        None => build(),
    });
    &PATH
}

/// The tests are packages of their own, so Cargo does not know that they need the binary.
/// Asking for it here costs a moment after `cargo test`, and builds it after `cargo test --test e2e`.
/// The harness program is built beside it, for the suites in other languages.
fn build() -> String {
    // A test runs from TARGET/PROFILE/deps, and the harness program from TARGET/PROFILE.
    let own = std::env::current_exe().unwrap();
    let target = own.ancestors().filter(|it| !it.ends_with("deps")).nth(2).unwrap();
    let output = Command::new(env!("CARGO"))
        .current_dir(in_repository(""))
        // A test target brings in the features that `cargo test` uses, so nothing is built twice.
        .args(["build", "--quiet", "--test", "manifests", "--test", "harness_program"])
        .args(["--profile", if cfg!(debug_assertions) { "dev" } else { "release" }])
        .args(["--message-format", "json-render-diagnostics", "--target-dir"])
        .arg(target)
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
