//! The `session/*` methods.

use std::collections::HashMap;

use jangate_protocol::jsonrpc::{RpcError, params};
use jangate_protocol::rpc::{
    Empty, ModelSetParams, ModelSetResult, SessionListResult, SessionRef, SessionResumeResult,
    SessionStartResult, SessionSummary, ToolsSetParams, method,
};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::session::Session;

const MAX_SESSIONS: usize = 1024;
const MAX_HISTORY_BYTES: usize = 128 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Sessions(HashMap<String, Session>);

impl Sessions {
    pub(super) fn get(&mut self, id: &str) -> Result<&mut Session, RpcError> {
        self.0
            .get_mut(id)
            .ok_or_else(|| RpcError::invalid_params(format!("unknown sessionId `{id}`")))
    }

    /// `running` is the session whose turn is active, if any.
    pub(super) fn call(
        &mut self,
        name: &str,
        raw: Value,
        running: Option<&str>,
    ) -> Result<Value, RpcError> {
        let unless_running = |id: &str, refusal: fn() -> RpcError| {
            if running == Some(id) { Err(refusal()) } else { Ok(()) }
        };
        let busy = || RpcError::busy("this session's turn is running; retry after turn/completed");
        Ok(match name {
            method::SESSION_START => {
                let session = Session::start(params(raw)?)?;
                let (model, view) = (session.options.model.clone(), session.options.view());
                json!(SessionStartResult { session_id: self.add(session)?, model, view })
            }
            method::SESSION_LIST if raw.is_null() || raw.is_object() => json!(self.list()),
            method::SESSION_LIST => {
                return Err(RpcError::invalid_params("params must be an object"));
            }
            method::SESSION_RESUME => {
                let SessionRef { session_id } = params(raw)?;
                let session = self.get(&session_id)?;
                let (model, turns) = (session.options.model.clone(), session.turns);
                json!(SessionResumeResult { session_id, model, turns })
            }
            method::SESSION_FORK => {
                let SessionRef { session_id } = params(raw)?;
                unless_running(&session_id, busy)?;
                self.check_room()?;
                let fork = self.get(&session_id)?.fork();
                json!(SessionRef { session_id: self.add(fork)? })
            }
            method::SESSION_ARCHIVE => {
                let SessionRef { session_id } = params(raw)?;
                unless_running(&session_id, busy)?;
                self.get(&session_id)?;
                self.0.remove(&session_id);
                json!(Empty {})
            }
            method::SESSION_TOOLS_GET | method::SESSION_RESET => {
                let SessionRef { session_id } = params(raw)?;
                unless_running(&session_id, RpcError::turn_active)?;
                let session = self.get(&session_id)?;
                if name == method::SESSION_RESET {
                    session.history = Vec::new();
                }
                json!(session.options.view())
            }
            method::SESSION_TOOLS_SET => {
                let ToolsSetParams { session_id, tools } = params(raw)?;
                unless_running(&session_id, RpcError::turn_active)?;
                let session = self.get(&session_id)?;
                session.set_tools(tools)?;
                json!(session.options.view())
            }
            method::SESSION_MODEL_SET => {
                let ModelSetParams { session_id, model } = params(raw)?;
                unless_running(&session_id, RpcError::turn_active)?;
                let session = self.get(&session_id)?;
                session.set_model(&model)?;
                json!(ModelSetResult { model: session.options.model.clone() })
            }
            _ => return Err(RpcError::method_not_found(name)),
        })
    }

    /// Refuses whatever would add to the histories, once they are large together.
    pub(super) fn check_room(&self) -> Result<(), RpcError> {
        if self.0.values().map(Session::history_bytes).sum::<usize>() < MAX_HISTORY_BYTES {
            return Ok(());
        }
        Err(RpcError::invalid_params(format!(
            "this process's sessions hold over {MAX_HISTORY_BYTES} bytes; archive or reset one first"
        )))
    }

    fn add(&mut self, session: Session) -> Result<String, RpcError> {
        if self.0.len() >= MAX_SESSIONS {
            return Err(RpcError::invalid_params(format!(
                "this process holds its limit of {MAX_SESSIONS} sessions; archive one first"
            )));
        }
        let id = Uuid::new_v4().to_string();
        self.0.insert(id.clone(), session);
        Ok(id)
    }

    fn list(&self) -> SessionListResult {
        let sessions = self.0.iter().map(|(id, session)| SessionSummary {
            id: id.clone(),
            model: session.options.model.clone(),
            turns: session.turns,
            host_tools: session.options.tools.host_tool_count(),
        });
        SessionListResult { sessions: sessions.collect() }
    }
}
