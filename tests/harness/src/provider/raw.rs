//! A model provider whose every byte the test writes, and whose connections it can tell apart.

use std::net::SocketAddr;

use axum::http::{HeaderMap, HeaderName};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::{Value, soon};

pub struct RawProvider {
    pub address: SocketAddr,
    calls: mpsc::UnboundedReceiver<Call>,
}

impl RawProvider {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (arrivals, calls)) =
            (listener.local_addr().unwrap(), mpsc::unbounded_channel());
        tokio::spawn(async move {
            for number in 1.. {
                let (stream, _) = listener.accept().await.unwrap();
                stream.set_nodelay(true).unwrap();
                let (stream, arrivals) = (BufReader::new(stream), arrivals.clone());
                tokio::spawn(Connection { number, stream, arrivals }.read_call());
            }
        });
        Self { address, calls }
    }

    pub async fn next(&mut self) -> Call {
        soon("a provider request", self.calls.recv()).await.unwrap()
    }

    /// Whether the test has taken every request that has arrived.
    pub fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }
}

struct Connection {
    number: usize,
    stream: BufReader<TcpStream>,
    arrivals: mpsc::UnboundedSender<Call>,
}

impl Connection {
    async fn read_line(&mut self) -> Option<String> {
        let mut line = String::new();
        self.stream.read_line(&mut line).await.ok()?;
        line.strip_suffix("\r\n").map(String::from)
    }

    async fn read_call(mut self) -> Option<()> {
        let line = self.read_line().await?.strip_suffix(" HTTP/1.1")?.to_owned();
        let mut headers = HeaderMap::new();
        while let Some((name, value)) = self.read_line().await?.split_once(':') {
            headers.append(name.parse::<HeaderName>().unwrap(), value.trim().parse().unwrap());
        }
        assert!(!headers.contains_key("transfer-encoding"), "a request's length is always known");
        let length = headers.get("content-length").map(|it| it.to_str().unwrap().parse().unwrap());
        let mut body = vec![0; length.unwrap_or(0)];
        self.stream.read_exact(&mut body).await.ok()?;
        self.arrivals.clone().send(Call { line, headers, body, connection: self }).ok()
    }
}

/// One request. Dropping it closes its connection.
pub struct Call {
    /// The method and the target, such as `POST /v1/messages`.
    pub line: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    connection: Connection,
}

impl Call {
    /// Counts the provider's connections from 1.
    pub fn connection(&self) -> usize {
        self.connection.number
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Writes exactly these bytes, unless the caller has gone.
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = soon("a write", self.connection.stream.write_all(bytes.as_ref())).await;
    }

    /// The head of a reply whose body comes in pieces. Each of `headers` is a whole line.
    pub async fn begin(&mut self, status: u16, headers: &[&str]) {
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        self.write(format!("HTTP/1.1 {status} -\r\n{headers}transfer-encoding: chunked\r\n\r\n"))
            .await;
    }

    pub async fn begin_stream(&mut self) {
        self.begin(200, &["content-type: text/event-stream"]).await;
    }

    /// One piece of the body, in a write of its own.
    pub async fn piece(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        if !bytes.is_empty() {
            self.write([format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
                .await;
        }
    }

    /// Ends the body, and keeps the connection for another request.
    pub async fn end(mut self) {
        self.write("0\r\n\r\n").await;
        tokio::spawn(self.connection.read_call());
    }

    /// A whole reply of JSON.
    pub async fn reply(mut self, status: u16, body: impl ToString) {
        let body = body.to_string();
        let head = format!("content-type: application/json\r\ncontent-length: {}", body.len());
        self.write(format!("HTTP/1.1 {status} -\r\n{head}\r\n\r\n{body}")).await;
        tokio::spawn(self.connection.read_call());
    }

    /// Waits until the caller has closed the connection.
    pub async fn abandoned(mut self) {
        let read = soon("the request to be abandoned", self.connection.stream.read_u8()).await;
        assert!(read.is_err(), "the connection was used again");
    }

    /// The connection itself, for a test that plays a proxy.
    pub fn into_stream(self) -> BufReader<TcpStream> {
        self.connection.stream
    }
}
