//! JSON-RPC on an agent's pipes.
//!
//! The messages are the official crate's. Its own connection is not used, since that reads ahead into
//! queues with no bound. Here an agent is read only as fast as its client takes the events.

use std::future::poll_fn;
use std::time::Duration;

use agent_client_protocol::v1::schema::{
    CLIENT_METHOD_NAMES, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, SessionNotification,
};
use agent_client_protocol::{JsonRpcMessage, JsonRpcRequest};
use bytes::Bytes;
use jangate_os::{Ending, Job, Limits, RunningAgent};
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::lines::{Line, LineSplitter};
use jangate_protocol::{MAX_LINE_BYTES, excerpt, json};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::Fault;

/// Agents repeat a command's whole output in each update, so this is far above what a turn may keep.
const MAX_TURN_BYTES: usize = 256 << 20;
const MAX_TURN_MESSAGES: usize = 1_000_000;
const QUEUED_LINES: usize = 256;
const MAX_QUOTED_BYTES: usize = 80;
const MAX_ERROR_BYTES: usize = 2000;
const MAX_ID_BYTES: usize = 256;
const QUIET: Duration = Duration::from_millis(300);
/// No signal ends a process that is stuck in the kernel.
const END_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) enum Incoming {
    Update(Box<SessionNotification>),
    /// With the request's id.
    Permission(Value, Box<RequestPermissionRequest>),
    /// To our latest request. An error is its message.
    Response(Result<Value, String>),
    /// It shows only that the agent is alive.
    Other,
}

pub(super) struct Connection {
    process: RunningAgent,
    limits: Option<Limits>,
    lines: LineSplitter,
    unsplit: Bytes,
    /// Its stdout has closed. Its exit code can come later.
    pub(super) has_ended: bool,
    outgoing: mpsc::Sender<String>,
    /// Holds the agent's stdin. It writes while we read, or two large messages would wait for each other.
    writer: AbortOnDropHandle<()>,
    last_id: u64,
    /// Bytes and messages, in this turn.
    received: (usize, usize),
}

impl Connection {
    pub(super) async fn open(job: Job) -> std::io::Result<Self> {
        let (process, mut stdin) = RunningAgent::start(&job).await?;
        let (outgoing, mut lines) = mpsc::channel::<String>(QUEUED_LINES);
        let writer = tokio::spawn(async move {
            while let Some(line) = lines.recv().await {
                // The agent has exited, which its stdout shows.
                let _ = stdin.write_all((line + "\n").as_bytes()).await;
            }
        });
        Ok(Self {
            process,
            limits: job.confinement.map(|it| it.limits),
            lines: LineSplitter::new(MAX_LINE_BYTES),
            unsplit: Bytes::new(),
            has_ended: false,
            outgoing,
            writer: AbortOnDropHandle::new(writer),
            last_id: 0,
            received: (0, 0),
        })
    }

    /// Ends the agent, and waits until none of its processes is left.
    pub(super) async fn close(self) {
        let Self { mut process, writer, .. } = self;
        drop(writer);
        let _ = timeout(END_TIMEOUT, process.ended()).await;
    }

    pub(super) fn begin_turn(&mut self) {
        self.received = (0, 0);
    }

    fn send(&self, line: String) -> Result<(), Fault> {
        self.outgoing.try_send(line).map_err(|_| Fault::Deaf)
    }

    pub(super) fn notify(&self, message: &(impl JsonRpcMessage + Serialize)) -> Result<(), Fault> {
        self.send(jsonrpc::notification(message.method(), message))
    }

    pub(super) fn send_request(
        &mut self,
        request: &(impl JsonRpcRequest + Serialize),
    ) -> Result<(), Fault> {
        self.last_id += 1;
        self.send(jsonrpc::request(self.last_id, request.method(), request))
    }

    pub(super) fn answer(
        &self,
        id: &Value,
        outcome: RequestPermissionOutcome,
    ) -> Result<(), Fault> {
        self.send(jsonrpc::success(id, RequestPermissionResponse::new(outcome)))
    }

    /// For a request outside a turn, when nothing else that the agent says is of use.
    pub(super) async fn request<R>(
        &mut self,
        request: R,
        limit: Duration,
    ) -> Result<R::Response, Fault>
    where
        R: JsonRpcRequest<Response: DeserializeOwned> + Serialize,
    {
        self.send_request(&request)?;
        let answered = async {
            loop {
                match self.next().await? {
                    Incoming::Response(response) => {
                        return read_response(request.method(), response);
                    }
                    other => self.dismiss(other)?,
                }
            }
        };
        timeout(limit, answered).await.unwrap_or(Err(Fault::Silent(limit)))
    }

    /// Drops what the agent says, until it pauses.
    pub(super) async fn skip_until_quiet(&mut self, limit: Duration) -> Result<(), Fault> {
        let skipped = async {
            while let Ok(message) = timeout(QUIET, self.next()).await {
                self.dismiss(message?)?;
            }
            Ok(())
        };
        timeout(limit, skipped)
            .await
            .unwrap_or(Err(Fault::Flooded("a thread's history without end")))
    }

    pub(super) fn dismiss(&self, message: Incoming) -> Result<(), Fault> {
        let Incoming::Permission(id, _) = message else { return Ok(()) };
        self.answer(&id, RequestPermissionOutcome::Cancelled)
    }

    /// Cancel safe.
    pub(super) async fn next(&mut self) -> Result<Incoming, Fault> {
        while !self.has_ended {
            match self.lines.next(&mut self.unsplit) {
                Some(Line::TooLong) => return Err(Fault::Flooded("a line of over 16 MiB")),
                Some(Line::Complete(line)) => return self.read(&line),
                None => {
                    // It lets the writer and the timers run, however much the agent sends.
                    tokio::task::coop::consume_budget().await;
                    self.unsplit =
                        poll_fn(|cx| self.process.stdout.poll_chunk(cx)).await.unwrap_or_default();
                    self.has_ended = self.unsplit.is_empty();
                }
            }
        }
        Err(match (self.process.ended().await, &self.limits) {
            (Ok(Ending::Passed(limit)), Some(limits)) => Fault::PassedLimit(limits.explain(limit)),
            (Ok(Ending::Exited(code)), _) => Fault::Exited(code),
            _ => Fault::Exited(-1),
        })
    }

    fn read(&mut self, line: &[u8]) -> Result<Incoming, Fault> {
        self.received = (self.received.0 + line.len(), self.received.1 + 1);
        if self.received.0 > MAX_TURN_BYTES || self.received.1 > MAX_TURN_MESSAGES {
            return Err(Fault::Flooded("over 256 MiB or a million messages in one turn"));
        }
        let text = json::repaired(String::from_utf8_lossy(line.trim_ascii()).into());
        if text.is_empty() {
            return Ok(Incoming::Other);
        }
        json::check_values(&text).map_err(|_| Fault::Flooded("a message with too many values"))?;
        let Ok(Value::Object(mut message)) = serde_json::from_str(&text) else {
            return Err(Fault::NotJson(excerpt(&text, MAX_QUOTED_BYTES)));
        };
        let mut take = |key| message.remove(key).filter(|it| !it.is_null());
        let (id, method, params) = (take("id"), take("method"), take("params").unwrap_or_default());
        match (id, method.as_ref().and_then(Value::as_str)) {
            (Some(id), _) if json::encoded_len(&id) > MAX_ID_BYTES => {
                Err(Fault::Flooded("an id of over 256 bytes"))
            }
            (Some(id), None) if id == self.last_id => Ok(Incoming::Response(match take("error") {
                Some(error) => Err(describe(&error)),
                None => Ok(take("result").unwrap_or_else(|| serde_json::json!({}))),
            })),
            // A kind of update that is newer than this build is skipped.
            (None, Some(name)) if name == CLIENT_METHOD_NAMES.session_update => {
                Ok(serde_json::from_value(params).map_or(Incoming::Other, Incoming::Update))
            }
            (Some(id), Some(name)) => {
                let refusal = match name == CLIENT_METHOD_NAMES.session_request_permission {
                    true => match jsonrpc::params(params) {
                        Ok(request) => return Ok(Incoming::Permission(id, request)),
                        Err(error) => error,
                    },
                    false => RpcError::method_not_found(name),
                };
                self.send(jsonrpc::failure(id, &refusal)).map(|()| Incoming::Other)
            }
            _ => Ok(Incoming::Other),
        }
    }
}

pub(super) fn read_response<T: DeserializeOwned>(
    method: &str,
    response: Result<Value, String>,
) -> Result<T, Fault> {
    let unreadable = |why| {
        jangate_protocol::brief(format_args!("its result cannot be read: {why}"), MAX_ERROR_BYTES)
    };
    let read = response.and_then(|result| serde_json::from_value(result).map_err(unreadable));
    read.map_err(|message| Fault::Refused { method: method.into(), message })
}

/// Many agents say only "Internal error", and put the cause in `data`.
fn describe(error: &Value) -> String {
    let data = &error["data"];
    let texts = [&error["message"], data, &data["details"], &data["message"]].map(Value::as_str);
    excerpt(&Vec::from_iter(texts.into_iter().flatten()).join(": "), MAX_ERROR_BYTES)
}
