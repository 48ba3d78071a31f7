//! A raw ACP client.

use crate::support::*;

pub const CWD: &str = "/home/me/shop";
pub const ASK: &str = "session/request_permission";

pub struct Editor {
    pub peer: Peer,
    /// Each `session/update`'s params, since they were last taken.
    pub heard: Vec<Value>,
}

pub fn words(text: &str) -> Value {
    json!([{"type": "text", "text": text}])
}

/// On the demo model, a prompt whose turn asks before it writes `a.txt`.
pub fn writing() -> Value {
    words(r#"/call write {"path": "a.txt", "content": "one\n"}"#)
}

pub fn in_folder(session: &Value) -> Value {
    json!({"sessionId": session, "cwd": CWD, "mcpServers": []})
}

/// The joined text of the chunks of one kind.
pub fn chunks(updates: &[Value], kind: &str) -> String {
    let chunks = updates.iter().filter(|it| it["sessionUpdate"] == kind);
    chunks.filter_map(|it| it["content"]["text"].as_str()).collect()
}

pub fn said(updates: &[Value]) -> String {
    chunks(updates, "agent_message_chunk")
}

/// The last of alice's runs.
pub async fn last_run(gateway: &Gateway) -> Run {
    gateway.runs().run(&gateway.runs().ids("").await[0])
}

impl Editor {
    pub async fn on(peer: Peer) -> Self {
        let mut editor = Self { peer, heard: Vec::new() };
        let offers = json!({"fs": {"readTextFile": true, "writeTextFile": true}, "terminal": true});
        editor.ok("initialize", json!({"protocolVersion": 1, "clientCapabilities": offers})).await;
        editor
    }

    pub async fn connect(gateway: &Gateway) -> Self {
        Self::on(gateway.try_connect("/acp", &gateway.token).await.unwrap()).await
    }

    pub async fn in_session(gateway: &Gateway) -> (Self, Value) {
        let mut editor = Self::connect(gateway).await;
        let session = editor.new_session(CWD).await;
        (editor, session)
    }

    pub async fn new_session(&mut self, cwd: &str) -> Value {
        self.ok("session/new", json!({"cwd": cwd, "mcpServers": []})).await["sessionId"].take()
    }

    /// The next frame that is no update.
    pub async fn next(&mut self) -> Value {
        loop {
            let mut frame = self.peer.next().await;
            if frame["method"] != "session/update" {
                return frame;
            }
            self.heard.push(frame["params"].take());
        }
    }

    pub async fn expect(&mut self, method: &str) -> Value {
        let frame = self.next().await;
        assert_eq!(frame["method"], method, "{frame}");
        frame
    }

    pub async fn response(&mut self, id: u64) -> Value {
        let frame = self.next().await;
        assert!(frame["id"] == id && frame["method"].is_null(), "not the answer to {id}: {frame}");
        frame
    }

    pub async fn stop_reason(&mut self, id: u64) -> String {
        let response = self.response(id).await;
        response["result"]["stopReason"].as_str().unwrap_or_else(|| panic!("{response}")).into()
    }

    pub async fn ok(&mut self, method: &str, params: Value) -> Value {
        let id = self.peer.send(method, params).await;
        let response = self.response(id).await;
        response.get("result").unwrap_or_else(|| panic!("{method}: {response}")).clone()
    }

    pub async fn err(&mut self, method: &str, params: Value) -> Value {
        let id = self.peer.send(method, params).await;
        let response = self.response(id).await;
        response.get("error").unwrap_or_else(|| panic!("{method}: {response}")).clone()
    }

    pub fn updates(&mut self) -> Vec<Value> {
        self.heard.drain(..).map(|mut params| params["update"].take()).collect()
    }

    pub async fn prompt(&mut self, session: &Value, prompt: Value) -> u64 {
        self.peer.send("session/prompt", json!({"sessionId": session, "prompt": prompt})).await
    }

    /// The updates of a turn that asks nothing, and completes.
    pub async fn turn(&mut self, session: &Value, text: &str) -> Vec<Value> {
        let id = self.prompt(session, words(text)).await;
        assert_eq!(self.stop_reason(id).await, "end_turn");
        self.updates()
    }

    /// Starts a turn, and returns its id and its first question.
    pub async fn asked(&mut self, session: &Value, prompt: Value) -> (u64, Value) {
        (self.prompt(session, prompt).await, self.expect(ASK).await)
    }

    pub async fn reply(&mut self, question: &Value, key: &str, value: Value) {
        let response = json!({"jsonrpc": "2.0", "id": question["id"], key: value});
        self.peer.send_text(&response.to_string()).await;
    }

    pub async fn choose(&mut self, question: &Value, option: &str) {
        let outcome = json!({"outcome": {"outcome": "selected", "optionId": option}});
        self.reply(question, "result", outcome).await;
    }

    pub async fn cancel(&mut self, session: &Value) {
        let params = json!({"sessionId": session});
        let cancel = json!({"jsonrpc": "2.0", "method": "session/cancel", "params": params});
        self.peer.send_text(&cancel.to_string()).await;
    }
}
