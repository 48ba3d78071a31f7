//! A child whose stdin and stdout the test holds, so that it can say anything or nothing.

use std::fs::File;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::pipe;

use crate::{Gateway, Peer, Setup, Value, json, soon};

/// Answers the request with which the pool checks a new child, as `jan` does: it refuses every method
/// before the handshake. A script must start with this to be leased.
pub const ANSWER_PROBE: &str = r#"read -r probe; echo '{"jsonrpc":"2.0","id":"jangate:probe","error":{"code":-32002,"message":"no handshake"}}'"#;

pub struct Puppet {
    pub pid: i32,
    stdin: Lines<BufReader<pipe::Receiver>>,
    stdout: pipe::Sender,
}

impl Setup {
    /// Each child relays its stdin and stdout through a pair of FIFOs.
    pub fn puppets(self) -> Self {
        self.script(&format!(
            r#"mkfifo "$0/$$.in" "$0/$$.out"; exec 3<&0 4<>"$0/$$.in"
               {ANSWER_PROBE}
               cat <&3 >&4 &
               exec cat "$0/$$.out" 3<&- 4>&- </dev/null"#
        ))
    }
}

impl Gateway {
    /// The child of the `nth` lease. Dropping it makes that child exit.
    pub async fn puppet(&self, nth: usize) -> Puppet {
        let pid = self.child(nth).await;
        let fifo = |end: &str| self.home().join(format!("{pid}.{end}"));
        let stdin = pipe::OpenOptions::new().open_receiver(fifo("in")).unwrap();
        let out = fifo("out");
        let stdout = tokio::task::spawn_blocking(|| File::options().write(true).open(out));
        let stdout = pipe::Sender::from_file(stdout.await.unwrap().unwrap()).unwrap();
        Puppet { pid, stdin: BufReader::new(stdin).lines(), stdout }
    }

    /// The client and child of the first lease, with the turn `T` of the session `S` running.
    pub async fn puppet_in_turn(&self) -> (Peer, Puppet) {
        let (mut client, mut child) = (self.connect().await, self.puppet(1).await);
        child.accept_turn(&mut client).await;
        (client, child)
    }
}

/// A notification of the turn `T` in the session `S`.
pub fn item(event: Value) -> Value {
    let method = format!("item/{}", event["type"].as_str().unwrap());
    json!({"jsonrpc": "2.0", "method": method, "params": {"sessionId": "S", "turnId": "T", "event": event}})
}

impl Puppet {
    /// `None` once stdin is closed.
    pub async fn read_line(&mut self) -> Option<String> {
        soon("a line on stdin", self.stdin.next_line()).await.unwrap()
    }

    pub async fn expect(&mut self, method: &str) -> Value {
        let request: Value = serde_json::from_str(&self.read_line().await.unwrap()).unwrap();
        assert_eq!(request["method"], method, "{request}");
        request
    }

    /// False once the child has gone.
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        soon("a write to stdout", self.stdout.write_all(bytes.as_ref())).await.is_ok()
    }

    pub async fn say(&mut self, frame: Value) {
        assert!(self.write(format!("{frame}\n")).await);
    }

    pub async fn reply(&mut self, request: &Value, result: Value) {
        self.say(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).await;
    }

    pub async fn refuse(&mut self, request: &Value) {
        let error = json!({"code": -32602, "message": "no", "data": null});
        self.say(json!({"jsonrpc": "2.0", "id": request["id"], "error": error})).await;
    }

    pub async fn accept_turn(&mut self, client: &mut Peer) {
        let id = client.send("turn/start", json!({"sessionId": "S", "input": "go"})).await;
        let request = self.expect("turn/start").await;
        self.reply(&request, json!({"turnId": "T"})).await;
        assert_eq!(client.response(id).await["result"]["turnId"], "T");
    }

    pub async fn request_tool(&mut self, request_id: &str) {
        let event =
            json!({"type": "tool_request", "request_id": request_id, "tool_name": "t", "args": {}});
        self.say(item(event)).await;
    }

    pub async fn complete_turn(&mut self, stop_reason: &str) {
        let params =
            json!({"sessionId": "S", "turnId": "T", "stopReason": stop_reason, "error": null});
        self.say(json!({"jsonrpc": "2.0", "method": "turn/completed", "params": params})).await;
    }

    /// Shows that nothing is on its way in either direction, and that the lease still works.
    pub async fn assert_quiet(&mut self, client: &mut Peer) {
        let id = client.send("marker", json!({})).await;
        let request = self.expect("marker").await;
        self.reply(&request, json!({})).await;
        assert_eq!(client.next().await, json!({"jsonrpc": "2.0", "id": id, "result": {}}));
    }
}
