//! The `session/*` methods.

use std::collections::HashMap;
use std::sync::Arc;

use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::{
    Empty, ModelSetParams, ModelSetResult, SessionListResult, SessionRef, SessionResumeParams,
    SessionResumeResult, SessionStartParams, SessionStartResult, SessionSummary, ToolsSetParams,
    method,
};
use jangate_protocol::threads::{HistoryChange, HistorySetParams, HistorySetResult};
use serde_json::{Map, Value, json};

use super::envelope::Params;
use crate::session::{Backend, Session};
use crate::store::ThreadError;

const MAX_SESSIONS: usize = 1024;
const MAX_HISTORY_BYTES: usize = 128 * 1024 * 1024;

pub(super) struct Sessions {
    pub(super) backend: Backend,
    by_id: HashMap<String, Session>,
}

impl Sessions {
    pub(super) fn new(backend: Backend) -> Self {
        Self { backend, by_id: HashMap::new() }
    }

    pub(super) fn get(&mut self, id: &str) -> Result<&mut Session, RpcError> {
        self.by_id.get_mut(id).ok_or_else(|| RpcError::unknown_session(id))
    }

    pub(super) fn remove(&mut self, id: &str) {
        self.by_id.remove(id);
    }

    pub(super) fn clear(&mut self) {
        self.by_id.clear();
    }

    /// `running` is the session whose turn is active, if any.
    pub(super) async fn call(
        &mut self,
        name: &str,
        params: Params,
        running: Option<&str>,
    ) -> Result<Value, RpcError> {
        let unless_running = |id: &str, refusal: fn() -> RpcError| {
            if running == Some(id) { Err(refusal()) } else { Ok(()) }
        };
        let busy = || RpcError::busy("this session's turn is running; retry after turn/completed");
        Ok(match name {
            method::SESSION_START => {
                let params = self.backend.with_saved_params(params.read()?).await?;
                let params: SessionStartParams = jsonrpc::params(params.into())?;
                if let Some(id) = &params.thread_id {
                    unless_running(id, busy)?;
                    self.check_room()?;
                }
                let session = self.backend.start_session(params).await?;
                session.agent.connect().await;
                let (model, view) = (session.agent.model().into(), session.agent.tools());
                json!(SessionStartResult { session_id: self.add(session)?, model, view })
            }
            method::SESSION_LIST => {
                params.read_or_default::<Map<String, Value>>()?;
                json!(self.list())
            }
            method::SESSION_RESUME => {
                let SessionResumeParams { session_id, options } = params.read()?;
                if !self.by_id.contains_key(&session_id) {
                    self.check_room()?;
                    let session = saved_session(&self.backend, &session_id, options).await?;
                    self.add(session)?;
                }
                let session = self.get(&session_id)?;
                let (model, turns) = (session.agent.model().into(), session.conversation.turns);
                json!(SessionResumeResult { session_id, model, turns })
            }
            method::SESSION_FORK => {
                let SessionRef { session_id } = params.read()?;
                unless_running(&session_id, busy)?;
                self.check_room()?;
                let fork = self.get(&session_id)?.fork().await?;
                json!(SessionRef { session_id: self.add(fork)? })
            }
            method::SESSION_ARCHIVE => {
                let SessionRef { session_id } = params.read()?;
                unless_running(&session_id, busy)?;
                self.get(&session_id)?;
                self.by_id.remove(&session_id);
                json!(Empty {})
            }
            method::SESSION_TOOLS_GET | method::SESSION_RESET => {
                let SessionRef { session_id } = params.read()?;
                unless_running(&session_id, RpcError::turn_active)?;
                let session = self.get(&session_id)?;
                if name == method::SESSION_RESET {
                    let options = session.options_to_save();
                    session.conversation.set_history(HistoryChange::default(), options).await?;
                }
                json!(session.agent.tools())
            }
            method::SESSION_TOOLS_SET => {
                let ToolsSetParams { session_id, tools, as_requested } = params.read()?;
                unless_running(&session_id, RpcError::turn_active)?;
                let session = self.get(&session_id)?;
                session.set_client_tools(tools, as_requested)?;
                json!(session.agent.tools())
            }
            method::SESSION_MODEL_SET => {
                let ModelSetParams { session_id, model } = params.read()?;
                unless_running(&session_id, RpcError::turn_active)?;
                let session = self.get(&session_id)?;
                session.agent.set_model(&model)?;
                json!(ModelSetResult { model: session.agent.model().into() })
            }
            method::SESSION_HISTORY_SET if !self.backend.agent.capabilities().edit_history => {
                return Err(RpcError::no_history_edits());
            }
            method::SESSION_HISTORY_SET => {
                let HistorySetParams { session_id, keep, expect, messages, backup } =
                    params.read()?;
                unless_running(&session_id, RpcError::turn_active)?;
                if !messages.is_empty() {
                    self.check_room()?;
                }
                let session = self.get(&session_id)?;
                let (options, conversation) =
                    (session.options_to_save(), &mut session.conversation);
                let change = HistoryChange { keep, expect, messages, backup };
                let backup_thread_id = conversation.set_history(change, options).await?;
                json!(HistorySetResult { messages: conversation.history.len(), backup_thread_id })
            }
            _ => return Err(RpcError::method_not_found(name)),
        })
    }

    /// Fails once the histories in memory are too large together. Call it before adding to them.
    fn check_room(&self) -> Result<(), RpcError> {
        self.check_room_except(None)
    }

    pub(super) fn check_room_except(&self, exempt: Option<&str>) -> Result<(), RpcError> {
        let counted = self.by_id.iter().filter(|(id, _)| Some(id.as_str()) != exempt);
        if counted.map(|(_, it)| it.conversation.history.bytes()).sum::<usize>() < MAX_HISTORY_BYTES
        {
            return Ok(());
        }
        Err(RpcError::invalid_params(format!(
            "this process's sessions hold over {MAX_HISTORY_BYTES} bytes; archive or reset one first"
        )))
    }

    fn add(&mut self, session: Session) -> Result<String, RpcError> {
        let id = session.conversation.id.clone();
        if self.by_id.len() >= MAX_SESSIONS && !self.by_id.contains_key(&id) {
            return Err(RpcError::invalid_params(format!(
                "this process holds its limit of {MAX_SESSIONS} sessions; archive one first"
            )));
        }
        self.by_id.insert(id.clone(), session);
        Ok(id)
    }

    fn list(&self) -> SessionListResult {
        let sessions = self.by_id.iter().map(|(id, session)| SessionSummary {
            id: id.clone(),
            model: session.agent.model().into(),
            turns: session.conversation.turns,
            host_tools: session.agent.client_tool_count(),
        });
        SessionListResult { sessions: sessions.collect() }
    }
}

/// A session on a saved thread, with the options of its last turn unless others are given.
async fn saved_session(
    backend: &Backend,
    id: &str,
    params: Option<SessionStartParams>,
) -> Result<Session, RpcError> {
    let threads = backend.home.threads().map_err(|_| RpcError::unknown_session(id))?;
    let saved = match threads.options(id.into()).await {
        Err(ThreadError::Unknown(_)) => return Err(RpcError::unknown_session(id)),
        saved => saved?,
    };
    let params = match params {
        Some(params) => params,
        None => SessionStartParams {
            model: Some(saved.model),
            ..jsonrpc::params(Arc::unwrap_or_clone(saved.params).into())?
        },
    };
    Ok(backend.start_session(SessionStartParams { thread_id: Some(id.into()), ..params }).await?)
}
