//! Calling built-in tools through the demo model.

use std::path::Path;

use crate::{Gateway, Peer, Setup, Value, events, json};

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

    /// The frames of a turn that makes one call, with every permission request allowed.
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

    /// Calls a tool, and returns the result that the model gets.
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
