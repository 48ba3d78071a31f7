//! The benchmark's client: blocking, and the same for every bridge.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{ChildStdin, ChildStdout};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) enum Peer {
    Pipes { stdin: ChildStdin, stdout: BufReader<ChildStdout>, line: String },
    Socket(Box<WebSocket<TcpStream>>),
}

impl Peer {
    pub(crate) fn pipes(stdin: ChildStdin, stdout: ChildStdout) -> Self {
        Self::Pipes {
            stdin,
            stdout: BufReader::with_capacity(64 * 1024, stdout),
            line: String::new(),
        }
    }

    pub(crate) fn socket(address: SocketAddr, route: &str, token: &str) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(READ_TIMEOUT))?;
        let mut request = format!("ws://{address}{route}").into_client_request()?;
        request.headers_mut().insert("authorization", format!("Bearer {token}").parse()?);
        let (socket, _) = tungstenite::client(request, stream).context("the upgrade failed")?;
        Ok(Self::Socket(Box::new(socket)))
    }

    pub(crate) fn send(&mut self, frame: &Value) -> anyhow::Result<()> {
        match self {
            Self::Pipes { stdin, .. } => stdin.write_all(format!("{frame}\n").as_bytes())?,
            Self::Socket(socket) => socket.send(Message::text(frame.to_string()))?,
        }
        Ok(())
    }

    /// Lends the next frame to `read`.
    pub(crate) fn receive<T>(&mut self, read: impl FnOnce(&str) -> T) -> anyhow::Result<T> {
        match self {
            Self::Pipes { stdout, line, .. } => {
                line.clear();
                ensure!(stdout.read_line(line)? > 0, "the child exited");
                Ok(read(line.trim_end()))
            }
            Self::Socket(socket) => loop {
                match socket.read()? {
                    Message::Text(text) => return Ok(read(&text)),
                    Message::Close(frame) => bail!("the bridge closed the socket: {frame:?}"),
                    _ => {}
                }
            },
        }
    }

    pub(crate) fn receive_json(&mut self) -> anyhow::Result<Value> {
        Ok(self.receive(|text| serde_json::from_str(text))??)
    }

    pub(crate) fn call(&mut self, method: &str, params: Value) -> anyhow::Result<()> {
        self.send(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))?;
        let response = self.receive_json()?;
        ensure!(response.get("result").is_some(), "{method} failed: {response}");
        Ok(())
    }

    pub(crate) fn initialize(&mut self) -> anyhow::Result<()> {
        let client = json!({"name": "bench", "version": "1"});
        self.call("initialize", json!({"protocolVersion": 1, "clientInfo": client}))
    }

    pub(crate) fn start_session(&mut self) -> anyhow::Result<()> {
        self.initialize()?;
        self.send(&json!({"jsonrpc": "2.0", "method": "initialized"}))?;
        self.call("session/start", json!({"cwd": "/"}))
    }
}
