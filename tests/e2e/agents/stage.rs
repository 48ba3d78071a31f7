//! A gateway whose default profile is the scripted agent, and a client of it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

pub use crate::sandbox::stage::{ProfileKeys, Sleeper};
use crate::support::*;

/// The agent's program, where a gateway that is not root can read it.
pub struct Script(TempDir);

impl Script {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let mut install = std::process::Command::new("install");
        install.arg(in_repository("tests/e2e/agents/scripted.py")).arg(folder.path());
        assert!(install.status().unwrap().success());
        Self(folder)
    }

    pub fn folder(&self) -> &std::path::Path {
        self.0.path()
    }

    pub fn setup(&self) -> Setup {
        let command =
            format!("profiles.default.command = [{:?}]", self.0.path().join("scripted.py"));
        let setup = Setup::new().unprivileged().without_rates().env("RUST_LOG", "info");
        setup.config(&command).profile("protocol", "acp")
    }

    /// With one of the variables that the agent reads.
    pub fn with(&self, name: &str, value: &str) -> Setup {
        self.setup().config(&format!("profiles.default.env.{name} = {value:?}"))
    }
}

pub struct Client {
    pub peer: Peer,
    pub session: Value,
}

impl Client {
    pub async fn of(gateway: &Gateway, user: &str, options: Value) -> Self {
        let mut peer = gateway.connect_as(user).await;
        peer.handshake().await;
        let session = peer.ok("session/start", options).await["sessionId"].take();
        Self { peer, session }
    }

    pub async fn new(gateway: &Gateway) -> Self {
        Self::of(gateway, "alice", json!({})).await
    }

    pub async fn start(&mut self, code: &str) {
        self.peer.start_turn(&self.session, code).await;
    }

    pub async fn turn(&mut self, code: &str) -> Vec<Value> {
        self.peer.turn(&self.session, code).await
    }

    /// The value of a Python expression in the agent.
    pub async fn value(&mut self, expression: &str) -> String {
        let frames = self.turn(&format!("say({expression})")).await;
        assert_eq!(ending(&frames)["stopReason"], "completed", "{frames:?}");
        text(&frames)
    }

    pub async fn sh(&mut self, command: &str) -> String {
        self.value(&format!("sh({})", json!(command))).await
    }

    /// The failure of the running turn, as its kind and its message.
    pub async fn failure(&mut self) -> String {
        let frames = self.peer.finish_turn().await;
        let end = ending(&frames);
        assert_eq!(end["stopReason"], "error", "{end}");
        format!("{}: {}", end["kind"].as_str().unwrap(), end["error"].as_str().unwrap())
    }

    pub async fn interrupt(&mut self) {
        self.peer.send("turn/interrupt", json!({"sessionId": self.session})).await;
    }
}

pub fn ending(frames: &[Value]) -> &Value {
    &frames.last().unwrap()["params"]
}
