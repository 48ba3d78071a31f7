//! A host of runs, for the tests of checkpoints and holds.

use std::fs;

use tempfile::TempDir;
use tokio::process::Child;

use crate::support::*;

pub const THREAD: &str = "t";
pub const WRITE: (&str, &str) = ("write", r#"{"path": "note", "content": "new\n"}"#);

/// Keeps the checkpoints of the run `r`, and can replace its runtime.
pub struct Host {
    pub home: TempDir,
    pub provider: Provider,
    pub peer: Peer,
    pub process: Child,
    pub options: Value,
    pub data: String,
    pub last: Value,
}

impl Host {
    pub async fn new(mut options: Value) -> Self {
        let (provider, home) = (Provider::start().await, TempDir::new().unwrap());
        configure(home.path(), &provider.table());
        fs::create_dir(home.path().join("work")).unwrap();
        (options["cwd"], options["threadId"]) = (json!(home.path().join("work")), json!(THREAD));
        let (mut peer, process) = on_pipes(&mut agent(home.path(), "rpc"));
        peer.handshake().await;
        peer.session(options.clone()).await;
        Self { home, provider, peer, process, options, data: String::new(), last: Value::Null }
    }

    pub fn note(&self) -> std::path::PathBuf {
        self.home.path().join("work/note")
    }

    pub async fn start(&mut self, mut params: Value) {
        (params["sessionId"], params["runId"]) = (json!(THREAD), json!("r"));
        params["input"] = json!("go");
        self.peer.ok("turn/start", params).await;
    }

    pub async fn plain_turn(&mut self, question: &str) {
        self.peer.start_turn(&json!(THREAD), question).await;
        self.provider.next().await.say("plain");
        assert_eq!(events(&self.peer.finish_turn().await, "checkpoint").len(), 0);
    }

    pub async fn answer(&mut self, checkpoint: Value, is_stored: bool) {
        let answer = json!({"runId": "r", "sequence": checkpoint["sequence"], "stored": is_stored});
        self.peer.ok("checkpoint/respond", answer).await;
        if is_stored {
            self.data += checkpoint["data"].as_str().unwrap();
            self.last = checkpoint;
        }
    }

    /// The frames up to one with `method`. It stores each checkpoint on the way.
    pub async fn until(&mut self, method: &str) -> Vec<Value> {
        let mut frames = Vec::new();
        loop {
            let frame = self.peer.next().await;
            if frame["method"] == "item/checkpoint" {
                self.answer(frame["params"]["event"].clone(), true).await;
            }
            frames.push(frame.clone());
            if frame["method"] == method {
                return frames;
            }
            assert_ne!(frame["method"], "turn/completed", "no {method} came: {frames:?}");
        }
    }

    pub async fn event(&mut self, tag: &str) -> Value {
        self.until(&format!("item/{tag}")).await.pop().unwrap()["params"]["event"].take()
    }

    pub async fn model(&mut self) -> Exchange {
        self.event("request_provenance").await;
        self.provider.next().await
    }

    pub async fn completed(&mut self) -> Value {
        self.until("turn/completed").await.pop().unwrap()["params"].take()
    }

    pub async fn restart(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            self.process.kill().await.unwrap();
        }
        (self.peer, self.process) = on_pipes(&mut agent(self.home.path(), "rpc"));
        self.peer.handshake().await;
        self.peer.session(self.options.clone()).await;
    }

    pub fn continuation(&self) -> Value {
        json!({"sessionId": THREAD, "runId": "r", "data": self.data})
    }

    pub async fn crash_and_continue(&mut self) -> Value {
        self.restart().await;
        self.peer.ok("turn/continue", self.continuation()).await
    }

    pub async fn saved(&mut self) -> Value {
        self.peer.saved(THREAD).await.iter().map(|it| it["content"].clone()).collect()
    }

    pub async fn assert_nothing_is_saved(&mut self) {
        let error = self.peer.err("thread/read", json!({"threadId": THREAD})).await;
        assert_eq!(kind(&error).1, "unknown_thread");
    }
}
