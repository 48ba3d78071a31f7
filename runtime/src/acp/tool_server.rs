//! The MCP server through which an agent has the running turn's client tools, remote tools and `share_file`.

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::future::poll_fn;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol::v1::schema::{McpServer, McpServerStdio};
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use jangate_protocol::content::Part;
use jangate_protocol::json;
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::lines::{Line, LineSplitter};
use jangate_protocol::threads::CallStatus;
use jangate_protocol::tools::{FunctionSpec, ToolSpec};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::tool_relay::{SOCKET, TOOL_RELAY_ARG};
use crate::tools::ToolOutput;

pub(super) const SERVER_NAME: &str = "client";
/// Its tools work the same in every version, so the agent's own is accepted.
const DEFAULT_VERSION: &str = "2025-06-18";
/// An agent may start the relay once for each session.
const MAX_CONNECTIONS: usize = 64;
/// For all open requests together. A connection that passes it is closed.
const REQUESTS_BYTES: usize = 64 << 20;
const LEAST_REQUEST_BYTES: usize = 16 << 10;
const MAX_REQUEST_BYTES: usize = 2 << 20;

pub(super) struct ServedCall {
    /// As it is advertised to our own models.
    pub(super) name: String,
    pub(super) args: Value,
    pub(super) reply: oneshot::Sender<ToolOutput>,
}

/// The latest turn's tools, and where their calls go.
type Offer = Option<(Arc<[ToolSpec]>, mpsc::Sender<ServedCall>)>;

pub(super) struct ToolServer {
    folder: TempDir,
    relay_program: PathBuf,
    offer: watch::Sender<Offer>,
    _accepting: AbortOnDropHandle<()>,
}

/// The agent puts the server's name in front, so ours is left out.
pub(super) fn served_name(ToolSpec::Function { function }: &ToolSpec) -> &str {
    function.name.strip_prefix("host__").filter(|it| *it != "share_file").unwrap_or(&function.name)
}

impl ToolServer {
    pub(super) fn start() -> io::Result<Self> {
        let mut folder = tempfile::Builder::new();
        folder.prefix("jangate-agent-").permissions(Permissions::from_mode(0o700));
        let folder = folder.tempdir_in(jangate_os::real_path(&std::env::temp_dir()))?;
        let short_path = File::open(&folder)?;
        let listener = UnixListener::bind(
            Path::new(&jangate_os::path_of_descriptor(&short_path)).join(SOCKET),
        )?;
        // After an upgrade, the new binary at the same path does as well.
        let relay_program =
            std::env::current_exe()?.to_string_lossy().trim_end_matches(" (deleted)").into();
        let (offer, offers) = watch::channel(None);
        let _accepting = AbortOnDropHandle::new(tokio::spawn(accept(listener, offers)));
        Ok(Self { folder, relay_program, offer, _accepting })
    }

    /// The agent has to be able to read this and [`Self::relay_program`].
    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn relay_program(&self) -> &Path {
        &self.relay_program
    }

    pub(super) fn for_agent(&self, tools: &[ToolSpec]) -> McpServer {
        // The relay ignores this. Codex keeps a server's list for as long as its command is the same.
        let mut digest = DefaultHasher::new();
        tools.iter().for_each(|tool| describe(tool).to_string().hash(&mut digest));
        let folder = self.folder().to_string_lossy().into();
        let args = vec![TOOL_RELAY_ARG.into(), folder, format!("{:x}", digest.finish())];
        McpServer::Stdio(McpServerStdio::new(SERVER_NAME, &self.relay_program).args(args))
    }

    /// Calls are refused once the receiver is dropped.
    pub(super) fn offer(&self, tools: &[ToolSpec]) -> mpsc::Receiver<ServedCall> {
        let (sender, calls) = mpsc::channel(1);
        self.offer.send_replace(Some((tools.into(), sender)));
        calls
    }
}

async fn accept(listener: UnixListener, offers: watch::Receiver<Offer>) {
    let [places, room] = [MAX_CONNECTIONS, REQUESTS_BYTES].map(Semaphore::new).map(Arc::new);
    while let Ok(place) = places.clone().acquire_owned().await
        && let Ok((stream, _)) = listener.accept().await
    {
        let (offers, room) = (offers.clone(), room.clone());
        tokio::spawn(async move { (serve(stream, &offers, &room).await, place).0 });
    }
}

async fn serve(
    stream: UnixStream,
    offers: &watch::Receiver<Offer>,
    room: &Semaphore,
) -> io::Result<()> {
    let (mut reader, mut writer) = stream.into_split();
    let mut lines = LineSplitter::new(MAX_REQUEST_BYTES);
    let (mut answers, mut open) = (FuturesUnordered::new(), HashMap::<Value, AbortHandle>::new());
    loop {
        let mut chunk = tokio::select! {
            Some(answered) = answers.next() => {
                if let Ok((id, answer)) = answered {
                    open.remove(&id);
                    writer.write_all((jsonrpc::response(id, answer) + "\n").as_bytes()).await?;
                }
                continue;
            }
            chunk = poll_fn(|cx| jangate_os::poll_chunk(&mut reader, cx)) => chunk?,
        };
        if chunk.is_empty() {
            return Ok(());
        }
        while let Some(line) = lines.next(&mut chunk) {
            let Line::Complete(line) = line else { return Ok(()) };
            let held = room.try_acquire_many(cost_of(line.len())).map_err(io::Error::other)?;
            let Ok(Value::Object(mut message)) =
                json::tree(&json::repaired(String::from_utf8_lossy(&line).into()))
            else {
                continue;
            };
            let [id, method, params] =
                ["id", "method", "params"].map(|key| message.remove(key).unwrap_or_default());
            if method == "notifications/cancelled" {
                open.remove(&params["requestId"]).inspect(|it| it.abort());
            } else if !id.is_null() && !method.is_null() {
                let its_id = id.clone();
                let (answering, handle) =
                    abortable(async move { (id, (answer(method, params, offers).await, held).0) });
                open.insert(its_id, handle);
                answers.push(answering);
            }
        }
    }
}

/// The most memory that a request of this length can take once it is parsed.
fn cost_of(bytes: usize) -> u32 {
    (LEAST_REQUEST_BYTES + bytes + (bytes / 2).min(json::MAX_VALUES) * size_of::<Value>()) as u32
}

async fn answer(
    method: Value,
    params: Value,
    offers: &watch::Receiver<Offer>,
) -> Result<Value, RpcError> {
    let offer = offers.borrow().clone();
    let tools = offer.as_ref().map_or(&[][..], |(tools, _)| tools);
    match method.as_str().unwrap_or_default() {
        "initialize" => Ok(json!({
            "protocolVersion": params["protocolVersion"].as_str().unwrap_or(DEFAULT_VERSION),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "jangate", "version": env!("CARGO_PKG_VERSION")},
        })),
        "ping" => Ok(json!({})),
        "tools/list" => Ok(json!({"tools": Vec::from_iter(tools.iter().map(describe))})),
        "tools/call" => Ok(result_of(call(offer, params).await.unwrap_or_else(|| {
            ToolOutput::failure(
                CallStatus::Error,
                "the running turn has no such tool, or has ended",
            )
        }))),
        other => Err(RpcError::method_not_found(other)),
    }
}

fn describe(tool @ ToolSpec::Function { function }: &ToolSpec) -> Value {
    let FunctionSpec { description, parameters, .. } = function;
    // MCP clients drop the whole list if one schema is not an object's.
    let mut schema = parameters.as_object().cloned().unwrap_or_default();
    schema.insert("type".into(), "object".into());
    json!({"name": served_name(tool), "description": description, "inputSchema": schema})
}

async fn call(offer: Offer, params: Value) -> Option<ToolOutput> {
    let (tools, calls) = offer?;
    let ToolSpec::Function { function } =
        tools.iter().find(|it| params["name"] == served_name(it))?;
    let args =
        Some(&params["arguments"]).filter(|it| !it.is_null()).map_or(json!({}), Value::clone);
    let (reply, output) = oneshot::channel();
    calls.send(ServedCall { name: function.name.clone(), args, reply }).await.ok()?;
    output.await.ok()
}

fn result_of(ToolOutput { content, status, .. }: ToolOutput) -> Value {
    let parts = content.into_parts();
    let blocks = parts.iter().filter_map(|part| match part {
        Part::Text { text } => Some(json!({"type": "text", "text": text})),
        Part::ImageUrl { image_url } => image_url
            .split()
            .ok()
            .map(|(kind, data)| json!({"type": "image", "mimeType": kind, "data": data})),
        Part::File { .. } | Part::Upload { .. } => {
            Some(json!({"type": "text", "text": "(a file that this agent cannot be given)"}))
        }
    });
    json!({"content": Vec::from_iter(blocks), "isError": status != CallStatus::Ok})
}
