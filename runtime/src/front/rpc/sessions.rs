//! The `session/*` methods.

use std::collections::HashMap;

use jangate_protocol::jsonrpc::{RpcError, params};
use jangate_protocol::rpc::{
    Empty, ModelSetParams, ModelSetResult, SessionListResult, SessionRef, SessionResumeParams,
    SessionResumeResult, SessionStartParams, SessionStartResult, SessionSummary, ToolsSetParams,
    method,
};
use jangate_protocol::threads::{HistoryChange, HistorySetParams, HistorySetResult};
use serde_json::{Map, Value, json};

use super::envelope::Params;
use crate::session::{Session, with_saved_options};
use crate::store::{Store, StoreError};

const MAX_SESSIONS: usize = 1024;
const MAX_HISTORY_BYTES: usize = 128 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Sessions(HashMap<String, Session>);

impl Sessions {
    pub(super) fn get(&mut self, id: &str) -> Result<&mut Session, RpcError> {
        self.0.get_mut(id).ok_or_else(|| RpcError::unknown_session(id))
    }

    pub(super) fn remove(&mut self, id: &str) {
        self.0.remove(id);
    }

    /// `running` is the session whose turn is active, if any.
    pub(super) async fn call(
        &mut self,
        name: &str,
        raw: Params,
        running: Option<&str>,
    ) -> Result<Value, RpcError> {
        let unless_running = |id: &str, refusal: fn() -> RpcError| {
            if running == Some(id) { Err(refusal()) } else { Ok(()) }
        };
        let busy = || RpcError::busy("this session's turn is running; retry after turn/completed");
        Ok(match name {
            method::SESSION_START => {
                let params = with_saved_options(raw.read()?)?;
                if let Some(id) = &params.thread_id {
                    unless_running(id, busy)?;
                    self.check_room()?;
                }
                let session = Session::start(params, None)?;
                session.options.tools.connect().await;
                let (model, view) = (session.options.model.clone(), session.options.view());
                json!(SessionStartResult { session_id: self.add(session)?, model, view })
            }
            method::SESSION_LIST => {
                raw.read_or_default::<Map<String, Value>>()?;
                json!(self.list())
            }
            method::SESSION_RESUME => {
                let SessionResumeParams { session_id, options } = raw.read()?;
                if !self.0.contains_key(&session_id) {
                    self.check_room()?;
                    self.add(saved_session(&session_id, options)?)?;
                }
                let session = self.get(&session_id)?;
                let (model, turns) = (session.options.model.clone(), session.conversation.turns);
                json!(SessionResumeResult { session_id, model, turns })
            }
            method::SESSION_FORK => {
                let SessionRef { session_id } = raw.read()?;
                unless_running(&session_id, busy)?;
                self.check_room()?;
                self.get(&session_id)?.conversation.catch_up()?;
                let fork = self.get(&session_id)?.fork();
                json!(SessionRef { session_id: self.add(fork)? })
            }
            method::SESSION_ARCHIVE => {
                let SessionRef { session_id } = raw.read()?;
                unless_running(&session_id, busy)?;
                self.get(&session_id)?;
                self.0.remove(&session_id);
                json!(Empty {})
            }
            method::SESSION_TOOLS_GET | method::SESSION_RESET => {
                let SessionRef { session_id } = raw.read()?;
                unless_running(&session_id, RpcError::turn_active)?;
                let session = self.get(&session_id)?;
                if name == method::SESSION_RESET {
                    session.conversation.set_history(HistoryChange::default(), &session.options)?;
                }
                json!(session.options.view())
            }
            method::SESSION_TOOLS_SET => {
                let ToolsSetParams { session_id, tools, as_requested } = raw.read()?;
                unless_running(&session_id, RpcError::turn_active)?;
                let session = self.get(&session_id)?;
                session.set_tools(tools, as_requested)?;
                json!(session.options.view())
            }
            method::SESSION_MODEL_SET => {
                let ModelSetParams { session_id, model } = raw.read()?;
                unless_running(&session_id, RpcError::turn_active)?;
                let session = self.get(&session_id)?;
                session.set_model(&model)?;
                json!(ModelSetResult { model: session.options.model.clone() })
            }
            method::SESSION_HISTORY_SET => {
                let HistorySetParams { session_id, keep, expect, messages, backup } = raw.read()?;
                unless_running(&session_id, RpcError::turn_active)?;
                if !messages.is_empty() {
                    self.check_room()?;
                }
                let Session { options, conversation } = self.get(&session_id)?;
                let change = HistoryChange { keep, expect, messages, backup };
                let backup_thread_id = conversation.set_history(change, options)?;
                json!(HistorySetResult { messages: conversation.history.len(), backup_thread_id })
            }
            _ => return Err(RpcError::method_not_found(name)),
        })
    }

    /// Refuses whatever would add to the histories, once they are large together.
    fn check_room(&self) -> Result<(), RpcError> {
        self.check_room_beside(None)
    }

    pub(super) fn check_room_beside(&self, spared: Option<&str>) -> Result<(), RpcError> {
        let counted = self.0.iter().filter(|(id, _)| Some(id.as_str()) != spared);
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
        if self.0.len() >= MAX_SESSIONS && !self.0.contains_key(&id) {
            return Err(RpcError::invalid_params(format!(
                "this process holds its limit of {MAX_SESSIONS} sessions; archive one first"
            )));
        }
        self.0.insert(id.clone(), session);
        Ok(id)
    }

    fn list(&self) -> SessionListResult {
        let sessions = self.0.iter().map(|(id, session)| SessionSummary {
            id: id.clone(),
            model: session.options.model.clone(),
            turns: session.conversation.turns,
            host_tools: session.options.tools.client_tool_count(),
        });
        SessionListResult { sessions: sessions.collect() }
    }
}

/// A session on a saved thread, with the options of its last turn unless others are given.
fn saved_session(id: &str, options: Option<SessionStartParams>) -> Result<Session, RpcError> {
    let unusable = |error| match error {
        StoreError::Unknown => RpcError::unknown_session(id),
        error => error.about(id),
    };
    let store = Store::of_this_user().map_err(|_| RpcError::unknown_session(id))?;
    let thread = store.open(id).map_err(unusable)?;
    let options = match options {
        Some(options) => options,
        None => {
            let saved = params(Value::Object(store.options_of(&thread).map_err(unusable)?))?;
            SessionStartParams { model: Some(thread.outline.commit.model.clone()), ..saved }
        }
    };
    Session::start(SessionStartParams { thread_id: Some(id.into()), ..options }, None)
}
