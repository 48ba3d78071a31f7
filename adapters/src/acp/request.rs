//! What an editor asks for. Only what is named here goes further, so its `mcpServers` and `_meta` cannot.

use std::path::PathBuf;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, CancelNotification, CloseSessionRequest, DeleteSessionRequest,
    Implementation, InitializeRequest, InitializeResponse, ListSessionsRequest, LoadSessionRequest,
    McpServer, NewSessionRequest, PromptCapabilities, PromptRequest, ResumeSessionRequest,
    SessionCapabilities, SessionId, SetSessionConfigOptionRequest,
};
use jangate_protocol::excerpt;
use jangate_protocol::jsonrpc::{METHOD_NOT_FOUND, RpcError};
use jangate_protocol::threads::check_thread_id;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Input;
use super::session::MODEL_OPTION;
use crate::json;

const MAX_CWD_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 256;

pub enum Request {
    Initialize {
        takes_notices: bool,
    },
    New(Opening),
    /// `session/load`, which `replays` the thread, or `session/resume`.
    Reopen {
        session_id: String,
        opening: Opening,
        replays: bool,
    },
    List {
        cwd: Option<String>,
        cursor: Option<String>,
    },
    Close {
        session_id: String,
    },
    Delete {
        session_id: String,
    },
    SetModel {
        session_id: String,
        model: String,
    },
    Prompt {
        session_id: String,
        input: Input,
    },
    Cancel {
        session_id: String,
    },
}

/// What an editor says of a session that it opens.
pub struct Opening {
    /// A folder on the editor's machine.
    pub cwd: String,
    /// The names of the MCP servers that it offered, or nothing.
    pub(super) mcp_servers: String,
}

pub(super) fn unsupported(what: &str) -> RpcError {
    RpcError::invalid_params(format!("this gateway does not support {what}"))
        .with_data(json!({"kind": "unsupported"}))
}

fn read<T: DeserializeOwned>(params: &str) -> Result<T, RpcError> {
    json::parse(params.as_bytes())
        .map_err(|why| RpcError::invalid_params(format!("invalid params: {why}")))
}

fn thread_id(id: &SessionId) -> Result<String, RpcError> {
    let id = &*id.0;
    check_thread_id(id).map_err(|why| RpcError::invalid_params(format!("sessionId: {why}")))?;
    Ok(id.to_string())
}

fn folder(cwd: &std::path::Path) -> Result<String, RpcError> {
    let too_long = || RpcError::invalid_params(format!("cwd is over {MAX_CWD_BYTES} bytes"));
    cwd.to_str().filter(|cwd| cwd.len() <= MAX_CWD_BYTES).map(Into::into).ok_or_else(too_long)
}

impl Opening {
    /// Editors send their MCP servers to every agent, so those are left out and not refused.
    fn new(
        cwd: PathBuf,
        more_folders: &[PathBuf],
        has_system_prompt: bool,
        servers: &[McpServer],
    ) -> Result<Self, RpcError> {
        if !more_folders.is_empty() {
            return Err(unsupported("additionalDirectories"));
        } else if has_system_prompt {
            return Err(unsupported("an editor's systemPrompt"));
        }
        let name = |server| json!(server)["name"].as_str().unwrap_or("?").to_owned();
        let names = servers.iter().map(name).collect::<Vec<_>>().join(", ");
        Ok(Self { cwd: folder(&cwd)?, mcp_servers: excerpt(&names, MAX_NAME_BYTES) })
    }
}

macro_rules! opening {
    ($it:ident) => {
        Opening::new(
            $it.cwd,
            &$it.additional_directories,
            $it.system_prompt.is_some(),
            &$it.mcp_servers,
        )?
    };
}

impl Request {
    pub const CANCEL: &str = "session/cancel";

    pub fn read(method: &str, params: &str) -> Result<Self, RpcError> {
        Ok(match method {
            "initialize" => {
                let session = read::<InitializeRequest>(params)?.client_capabilities.session;
                Self::Initialize { takes_notices: session.is_some_and(|it| it.notices.is_some()) }
            }
            "session/new" => {
                let it: NewSessionRequest = read(params)?;
                Self::New(opening!(it))
            }
            "session/load" => {
                let it: LoadSessionRequest = read(params)?;
                let session_id = thread_id(&it.session_id)?;
                Self::Reopen { session_id, opening: opening!(it), replays: true }
            }
            "session/resume" => {
                let it: ResumeSessionRequest = read(params)?;
                let session_id = thread_id(&it.session_id)?;
                Self::Reopen { session_id, opening: opening!(it), replays: false }
            }
            "session/list" => {
                let ListSessionsRequest { cwd, cursor, .. } = read(params)?;
                if cursor.as_ref().is_some_and(|it| it.len() > MAX_CWD_BYTES) {
                    return Err(RpcError::invalid_params("cursor: give a page's nextCursor"));
                }
                Self::List { cwd: cwd.as_deref().map(folder).transpose()?, cursor }
            }
            "session/close" => Self::Close {
                session_id: thread_id(&read::<CloseSessionRequest>(params)?.session_id)?,
            },
            "session/delete" => Self::Delete {
                session_id: thread_id(&read::<DeleteSessionRequest>(params)?.session_id)?,
            },
            "session/set_config_option" => {
                let SetSessionConfigOptionRequest { session_id, config_id, value, .. } =
                    read(params)?;
                if &*config_id.0 != MODEL_OPTION {
                    return Err(unsupported(&format!("the option `{:.100}`", config_id.0)));
                }
                let model = value.as_value_id().filter(|it| it.0.len() <= MAX_NAME_BYTES);
                let model =
                    model.ok_or_else(|| RpcError::invalid_params("value: give a model's name"))?;
                Self::SetModel { session_id: thread_id(&session_id)?, model: model.0.to_string() }
            }
            "session/prompt" => {
                let PromptRequest { session_id, prompt, .. } = read(params)?;
                Self::Prompt { session_id: thread_id(&session_id)?, input: Input::read(prompt)? }
            }
            Self::CANCEL => Self::Cancel {
                session_id: thread_id(&read::<CancelNotification>(params)?.session_id)?,
            },
            _ => {
                let error = unsupported(&format!("the method `{method:.100}`"));
                return Err(RpcError { code: METHOD_NOT_FOUND, ..error });
            }
        })
    }
}

/// The result of `initialize`. It names version 1 whatever was asked for, and the editor then decides.
pub fn greeting(profile: &str, has_threads: bool) -> Value {
    let mut sessions = SessionCapabilities::new();
    sessions.close = Some(Default::default());
    sessions.list = has_threads.then(Default::default);
    sessions.delete = has_threads.then(Default::default);
    sessions.resume = has_threads.then(Default::default);
    let capabilities = AgentCapabilities::new()
        .load_session(has_threads)
        .prompt_capabilities(PromptCapabilities::new().image(true).embedded_context(true))
        .session_capabilities(sessions);
    let agent = Implementation::new("jangate", env!("CARGO_PKG_VERSION"))
        .title(format!("jangate ({profile})"));
    let greeting = InitializeResponse::new(ProtocolVersion::V1);
    json!(greeting.agent_capabilities(capabilities).agent_info(agent))
}
