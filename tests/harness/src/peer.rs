//! A raw JSON-RPC client, on pipes or on a WebSocket.

use std::collections::VecDeque;

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;
use tokio::process::{ChildStdin, ChildStdout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;

use crate::{Value, json, soon};

enum Wire {
    Pipes(Option<ChildStdin>, Box<Lines<BufReader<ChildStdout>>>),
    Socket(Box<WebSocketStream<TcpStream>>),
}

pub struct Peer {
    wire: Wire,
    last_id: u64,
    /// Frames that came while an answer was awaited.
    backlog: VecDeque<Value>,
    close: Option<(u16, String)>,
    /// Frames read off the wire so far, of every kind.
    pub frames_read: u64,
    /// Every frame sent and read, once a test has set this to `Some`.
    pub recording: Option<Vec<Value>>,
}

impl Peer {
    fn new(wire: Wire) -> Self {
        Self {
            wire,
            last_id: 0,
            backlog: VecDeque::new(),
            close: None,
            frames_read: 0,
            recording: None,
        }
    }

    pub fn on_pipes(stdin: ChildStdin, stdout: ChildStdout) -> Self {
        Self::new(Wire::Pipes(Some(stdin), Box::new(BufReader::new(stdout).lines())))
    }

    pub fn on_socket(socket: WebSocketStream<TcpStream>) -> Self {
        Self::new(Wire::Socket(Box::new(socket)))
    }

    pub fn socket(&mut self) -> &mut WebSocketStream<TcpStream> {
        let Wire::Socket(socket) = &mut self.wire else { panic!("not a socket") };
        socket
    }

    fn record(&mut self, text: &str) {
        self.recording
            .iter_mut()
            .for_each(|frames| frames.push(serde_json::from_str(text).unwrap()));
    }

    pub async fn send_text(&mut self, text: &str) {
        self.record(text);
        match &mut self.wire {
            Wire::Pipes(stdin, _) => {
                let (stdin, line) = (stdin.as_mut().unwrap(), format!("{text}\n"));
                soon("a write", stdin.write_all(line.as_bytes())).await.unwrap();
            }
            Wire::Socket(socket) => {
                soon("a write", socket.send(Message::text(text))).await.unwrap()
            }
        }
    }

    /// Returns the request's id.
    pub async fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        self.send_text(&request.to_string()).await;
        self.last_id
    }

    /// The next frame off the wire, or `None` at its end.
    pub async fn next_text(&mut self) -> Option<String> {
        match &mut self.wire {
            Wire::Pipes(_, lines) => soon("a line", lines.next_line()).await.unwrap(),
            Wire::Socket(socket) => {
                soon("a frame", async {
                    loop {
                        match socket.next().await?.ok()? {
                            Message::Text(text) => return Some(text.to_string()),
                            Message::Close(frame) => {
                                self.close =
                                    frame.map(|it| (it.code.into(), it.reason.to_string()));
                            }
                            _ => {}
                        }
                    }
                })
                .await
            }
        }
    }

    async fn receive(&mut self) -> Value {
        let text = self.next_text().await;
        self.frames_read += 1;
        text.iter().for_each(|text| self.record(text));
        serde_json::from_str(&text.unwrap_or_else(|| panic!("closed: {:?}", self.close))).unwrap()
    }

    pub async fn next(&mut self) -> Value {
        match self.backlog.pop_front() {
            Some(frame) => frame,
            None => self.receive().await,
        }
    }

    pub async fn response(&mut self, id: u64) -> Value {
        if let Some(position) = self.backlog.iter().position(|frame| frame["id"] == id) {
            return self.backlog.remove(position).unwrap();
        }
        loop {
            let frame = self.receive().await;
            if frame["id"] == id {
                return frame;
            }
            self.backlog.push_back(frame);
        }
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params).await;
        self.response(id).await
    }

    pub async fn ok(&mut self, method: &str, params: Value) -> Value {
        let response = self.call(method, params).await;
        response.get("result").unwrap_or_else(|| panic!("{method}: {response}")).clone()
    }

    pub async fn err(&mut self, method: &str, params: Value) -> Value {
        let response = self.call(method, params).await;
        response.get("error").unwrap_or_else(|| panic!("{method}: {response}")).clone()
    }

    /// Every frame up to and including the first with `method`.
    pub async fn until(&mut self, method: &str) -> Vec<Value> {
        let mut frames = Vec::new();
        while frames.last().is_none_or(|frame: &Value| frame["method"] != method) {
            let ended = frames.last().is_some_and(|frame| frame["method"] == "turn/completed");
            assert!(!ended, "the turn ended before {method}: {frames:?}");
            frames.push(self.next().await);
        }
        frames
    }

    /// Skips to the next event with `tag`.
    pub async fn event(&mut self, tag: &str) -> Value {
        self.until(&format!("item/{tag}")).await.pop().unwrap()["params"]["event"].take()
    }

    pub async fn finish_turn(&mut self) -> Vec<Value> {
        self.until("turn/completed").await
    }

    pub async fn handshake(&mut self) {
        let client = json!({"name": "test", "version": "1"});
        self.ok("initialize", json!({"protocolVersion": 1, "clientInfo": client})).await;
        self.send_text(r#"{"jsonrpc":"2.0","method":"initialized"}"#).await;
    }

    /// Starts a session, in `/` and without built-ins unless `params` says otherwise.
    pub async fn session(&mut self, mut params: Value) -> Value {
        params.as_object_mut().unwrap().entry("cwd").or_insert(json!("/"));
        params.as_object_mut().unwrap().entry("builtins").or_insert(json!(false));
        self.ok("session/start", params).await["sessionId"].take()
    }

    pub async fn start_turn(&mut self, session: &Value, input: impl Into<Value>) -> Value {
        self.ok("turn/start", json!({"sessionId": session, "input": input.into()})).await["turnId"]
            .take()
    }

    pub async fn turn(&mut self, session: &Value, input: impl Into<Value>) -> Vec<Value> {
        self.start_turn(session, input).await;
        self.finish_turn().await
    }

    pub async fn respond(&mut self, request: &Value, content: impl Into<Value>) {
        let answer = json!({"requestId": request["request_id"], "content": content.into()});
        self.ok("tool/respond", answer).await;
    }

    pub async fn decide(&mut self, prompt: &Value, decision: &str) {
        let answer = json!({"requestId": prompt["request_id"], "decision": decision});
        self.ok("permission/respond", answer).await;
    }

    /// The messages of a saved thread.
    pub async fn saved(&mut self, thread: impl Into<Value>) -> Vec<Value> {
        let mut thread = self.ok("thread/read", json!({"threadId": thread.into()})).await;
        serde_json::from_value(thread["messages"].take()).unwrap()
    }

    /// Checks that the connection works, with a handshake, a session and a turn on the demo model.
    pub async fn assert_echoes(&mut self) {
        self.handshake().await;
        let session = self.session(json!({})).await;
        assert_eq!(text(&self.turn(&session, "still here").await), "still here");
    }

    /// Closes stdin, or sends a close frame.
    pub async fn hang_up(&mut self) {
        match &mut self.wire {
            Wire::Pipes(stdin, _) => *stdin = None,
            Wire::Socket(socket) => WebSocketStream::close(socket, None).await.unwrap(),
        }
    }

    pub async fn close_normally(&mut self) {
        let frame = CloseFrame { code: 1000.into(), reason: "".into() };
        WebSocketStream::close(self.socket(), Some(frame)).await.unwrap();
    }

    /// Asks for a resumable lease, starts `frames_read` from there, and returns the lease's id.
    pub async fn resumable(&mut self) -> Value {
        let lease = self.ok("gateway/resumable", json!({})).await["leaseId"].take();
        self.frames_read = 0;
        lease
    }

    /// Drops the connection with a TCP reset.
    pub fn reset(mut self) {
        self.socket().get_ref().set_zero_linger().unwrap();
    }

    /// Reads to the end, and returns the close code and reason.
    pub async fn closed(&mut self) -> (u16, String) {
        while self.next_text().await.is_some() {}
        self.close.clone().expect("there was no close frame")
    }
}

/// The frames' methods without `item/`, with each run of the same method shown once.
pub fn tags(frames: &[Value]) -> String {
    let methods = frames.iter().map(|frame| frame["method"].as_str().unwrap_or("response"));
    let mut tags: Vec<&str> = methods.map(|method| method.trim_start_matches("item/")).collect();
    tags.dedup();
    tags.join(" ")
}

pub fn events<'a>(frames: &'a [Value], tag: &str) -> Vec<&'a Value> {
    frames.iter().map(|frame| &frame["params"]["event"]).filter(|it| it["type"] == tag).collect()
}

/// The text that the model streamed.
pub fn text(frames: &[Value]) -> String {
    events(frames, "token").iter().map(|token| token["text"].as_str().unwrap()).collect()
}
