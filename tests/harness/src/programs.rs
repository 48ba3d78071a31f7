//! Running programs apart from the developer's own home and variables.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::{binary, soon};

/// `path` is relative to the root of the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

/// A program that runs in `home`, has it as `HOME`, and inherits no variable but `PATH`.
pub fn isolated(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", home).env("PATH", env::var_os("PATH").unwrap());
    command.current_dir(home).kill_on_drop(true);
    command
}

pub fn jangate(home: &Path) -> Command {
    isolated(binary(), home)
}

/// Runs a command to its end, and returns the exit code, stdout and stderr.
pub async fn outcome(command: &mut Command) -> (i32, String, String) {
    let output = soon("the command", command.output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

/// The [`outcome`] of `jangate` with these arguments.
pub async fn run(home: &Path, args: &[&str]) -> (i32, String, String) {
    outcome(jangate(home).args(args).stdin(Stdio::null())).await
}

/// Starts a server in `tests/node`, and returns it with the first line that it prints.
pub async fn node_server(script: &str, args: &[&str]) -> (Child, String) {
    let mut command = isolated("node", &in_repository("tests/node"));
    let mut server = command.arg(script).args(args).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let first = soon(script, lines.next_line()).await.unwrap().expect("the server exited");
    tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
    (server, first)
}
