//! Requests and their answers.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use jangate_protocol::PROTOCOL_VERSION;
use jangate_protocol::content::Content;
use jangate_protocol::json::encoded_len;
use jangate_protocol::jsonrpc;
use jangate_protocol::rpc::{
    Empty, Implementation, InitializeParams, SessionStartResult, ToolView, TurnStartParams,
    TurnStartResult, method,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::incoming::{Incoming, parse};
use crate::{Error, Link, Offload, Turn, TurnName, offload};

const MAX_BACKLOG_BYTES: usize = 256 * 1024 * 1024;

pub struct Client {
    /// Whether the runtime announced saved threads.
    pub has_threads: bool,
    pub has_checkpoints: bool,
    pub edits_history: bool,
    pub takes_uploads: bool,
    link: Link,
    offload: Option<Arc<dyn Offload>>,
    last_id: u64,
    /// Notifications that came while an answer was awaited, with their sizes.
    backlog: VecDeque<(Incoming, usize)>,
    backlog_bytes: usize,
    /// The frame that is being parsed, and its size. It is kept here so that a cancelled wait loses nothing.
    being_parsed: Option<(BoxFuture<'static, Result<Incoming, Error>>, usize)>,
}

#[derive(Debug, Clone)]
pub struct Session {
    pub id: String,
    pub model: String,
    pub view: ToolView,
}

impl From<SessionStartResult> for Session {
    fn from(started: SessionStartResult) -> Self {
        Self { id: started.session_id, model: started.model, view: started.view }
    }
}

impl Client {
    /// Does the handshake, introducing the client as `name`.
    pub async fn open(link: Link, name: &str) -> Result<Self, Error> {
        Self::open_with(link, name, None).await
    }

    /// The same, for a client that shares its threads with others.
    pub async fn open_with(
        link: Link,
        name: &str,
        offload: Option<Arc<dyn Offload>>,
    ) -> Result<Self, Error> {
        let mut client = Self {
            has_threads: false,
            has_checkpoints: false,
            edits_history: false,
            takes_uploads: false,
            link,
            offload,
            last_id: 0,
            backlog: VecDeque::new(),
            backlog_bytes: 0,
            being_parsed: None,
        };
        let params = InitializeParams {
            protocol_version: PROTOCOL_VERSION,
            client_info: Implementation {
                name: name.into(),
                version: env!("CARGO_PKG_VERSION").into(),
            },
            capabilities: None,
        };
        let hello: Value = client.request(method::INITIALIZE, params).await?;
        client.has_threads = hello["capabilities"]["threads"] == true;
        client.has_checkpoints = hello["capabilities"]["checkpoints"] == true;
        client.edits_history = hello["capabilities"]["editHistory"] == true;
        client.takes_uploads = hello["capabilities"]["uploads"] == true;
        client.link.send(jsonrpc::notification(method::INITIALIZED, Empty {})).await;
        Ok(client)
    }

    pub async fn start_session(
        &mut self,
        params: impl Serialize + Send + 'static,
    ) -> Result<Session, Error> {
        self.request::<SessionStartResult>(method::SESSION_START, params).await.map(Session::from)
    }

    /// The turn borrows the client, since only one can be active.
    pub async fn start_turn(
        &mut self,
        session: &Session,
        input: Content,
    ) -> Result<Turn<'_>, Error> {
        let bytes = input.bytes();
        self.start_turn_with(&session.id, bytes, TurnStartParams::new(session.id.clone(), input))
            .await
    }

    /// `params` are those of `turn/start`, and about `bytes` long.
    pub async fn start_turn_with(
        &mut self,
        session_id: &str,
        bytes: usize,
        params: impl Serialize + Send + 'static,
    ) -> Result<Turn<'_>, Error> {
        let started: TurnStartResult =
            self.request_large(method::TURN_START, bytes, params).await?;
        Ok(self.turn(TurnName { session_id: session_id.into(), turn_id: started.turn_id }))
    }

    /// A turn that has already been started, or continued.
    pub fn turn(&mut self, name: TurnName) -> Turn<'_> {
        Turn::new(self, name)
    }

    /// Sends a request, and returns its id without waiting for the answer.
    pub(crate) async fn post(
        &mut self,
        method: &'static str,
        bytes: usize,
        params: impl Serialize + Send + 'static,
    ) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        let frame =
            offload::run(self.offload.clone(), bytes, move || encode(id, method, params)).await;
        self.link.send(frame).await;
        id
    }

    /// If this is cancelled, the request may still run, and its answer is dropped.
    pub async fn request<R: DeserializeOwned + Send + 'static>(
        &mut self,
        method: &'static str,
        params: impl Serialize + Send + 'static,
    ) -> Result<R, Error> {
        self.request_large(method, 0, params).await
    }

    /// For params that can be large, and are about `bytes` long.
    pub async fn request_large<R: DeserializeOwned + Send + 'static>(
        &mut self,
        method: &'static str,
        bytes: usize,
        params: impl Serialize + Send + 'static,
    ) -> Result<R, Error> {
        let result = self.request_json(method, bytes, params).await?;
        offload::run(self.offload.clone(), result.len(), || parse(result)).await
    }

    /// Returns the result's JSON unparsed.
    pub async fn request_json(
        &mut self,
        method: &'static str,
        bytes: usize,
        params: impl Serialize + Send + 'static,
    ) -> Result<Bytes, Error> {
        let id = self.post(method, bytes, params).await;
        loop {
            match self.receive().await? {
                // With one request at a time, an error without an id can only be about this one.
                (Incoming::Answer { id: answered, outcome }, _)
                    if answered.is_none_or(|it| it == id) =>
                {
                    return Ok(outcome?);
                }
                (update @ Incoming::Update { .. }, bytes) => {
                    self.backlog_bytes += bytes;
                    self.backlog.push_back((update, bytes));
                    if self.backlog_bytes > MAX_BACKLOG_BYTES {
                        return Err(Error::Protocol(format!("it never answered `{method}`")));
                    }
                }
                _ => {}
            }
        }
    }

    pub async fn close(self) {
        self.link.close().await;
    }

    /// Also returns the size of the frame. Cancel safe.
    pub(crate) async fn next_frame(&mut self) -> Result<(Incoming, usize), Error> {
        let Some((frame, bytes)) = self.backlog.pop_front() else { return self.receive().await };
        self.backlog_bytes -= bytes;
        Ok((frame, bytes))
    }

    async fn receive(&mut self) -> Result<(Incoming, usize), Error> {
        let (parsing, bytes) = match &mut self.being_parsed {
            Some(being_parsed) => being_parsed,
            none => {
                let frame = self.link.receive_bytes().await?;
                let bytes = frame.len();
                let parsing = offload::run(self.offload.clone(), bytes, || Incoming::read(frame));
                none.insert((Box::pin(parsing), bytes))
            }
        };
        let (read, bytes) = (parsing.await, *bytes);
        self.being_parsed = None;
        Ok((read?, bytes))
    }
}

/// The buffer has the exact size, plus one byte for the line feed that a pipe needs.
fn encode(id: u64, method: &str, params: impl Serialize) -> String {
    #[derive(Serialize)]
    struct Request<'a, P> {
        jsonrpc: &'a str,
        id: u64,
        method: &'a str,
        params: P,
    }
    let request = Request { jsonrpc: "2.0", id, method, params };
    let mut text = Vec::with_capacity(encoded_len(&request) + 1);
    serde_json::to_writer(&mut text, &request).expect("params have string keys");
    String::from_utf8(text).expect("JSON is UTF-8")
}
