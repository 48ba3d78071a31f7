//! Calling tools through the demo model, and Node programs that the tests run.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use super::{Gateway, Peer, Setup, Value, events, isolated, json, soon};

/// A session with built-in tools on the demo model.
pub struct Workbench {
    pub peer: Peer,
    pub session: Value,
}

impl Workbench {
    pub async fn new(mut peer: Peer, cwd: impl AsRef<Path>) -> Self {
        peer.handshake().await;
        let session = peer
            .session(json!({"cwd": cwd.as_ref(), "builtins": true, "model": "demo/echo"}))
            .await;
        Self { peer, session }
    }

    pub async fn start(&mut self, tool: &str, args: Value) {
        self.peer.start_turn(&self.session, format!("/call {tool} {args}")).await;
    }

    /// The frames of a turn that makes one call, with every prompt allowed.
    pub async fn frames(&mut self, tool: &str, args: Value) -> Vec<Value> {
        self.start(tool, args).await;
        let mut frames: Vec<Value> = Vec::new();
        while frames.last().is_none_or(|frame| frame["method"] != "turn/completed") {
            let frame = self.peer.next().await;
            if frame["method"] == "item/permission_request" {
                self.peer.decide(&frame["params"]["event"], "allow_once").await;
            }
            frames.push(frame);
        }
        frames
    }

    /// What the model is told.
    pub async fn call(&mut self, tool: &str, args: Value) -> String {
        events(&self.frames(tool, args).await, "tool_result")[0]["content"].as_str().unwrap().into()
    }

    pub async fn shell(&mut self, command: &str) -> String {
        self.call("shell", json!({"command": command})).await
    }
}

impl Setup {
    pub fn with_builtins() -> Self {
        Self::new().set("profiles.default.builtins", "true")
    }
}

impl Gateway {
    pub async fn workbench(&self, subject: &str) -> Workbench {
        Workbench::new(self.connect_as(subject).await, "work").await
    }
}

pub fn in_repository(path: &str) -> PathBuf {
    super::repository().join(path)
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
