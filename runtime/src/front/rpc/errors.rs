//! The one place where the runtime's errors get their JSON-RPC code and kind.

use jangate_protocol::jsonrpc::{INTERNAL_ERROR, RpcError};
use serde_json::json;

use crate::agent::{AgentError, NotPending, SteerError};
use crate::checkpoint::CheckpointError;
use crate::session::SessionError;
use crate::store::ThreadError;

pub(super) fn no_running_turn() -> RpcError {
    RpcError::invalid_params("this session has no running turn")
}

pub(super) fn invalid_params(error: impl std::error::Error) -> RpcError {
    RpcError::invalid_params(error.to_string())
}

impl From<ThreadError> for RpcError {
    fn from(error: ThreadError) -> Self {
        let message = error.to_string();
        match error {
            ThreadError::NoHome
            | ThreadError::InvalidId(_)
            | ThreadError::InvalidTitle
            | ThreadError::InvalidLimit
            | ThreadError::InvalidCursor
            | ThreadError::KeepTooLarge { .. }
            | ThreadError::InvalidMessage { .. }
            | ThreadError::Summarised => Self::invalid_params(message),
            ThreadError::Unknown(_) => {
                Self::invalid_params(message).with_data(json!({"kind": "unknown_thread"}))
            }
            ThreadError::HistoryChanged { held, .. } => Self::invalid_params(message)
                .with_data(json!({"kind": "history_changed", "messages": held})),
            ThreadError::ChangedUnderRun => {
                Self::invalid_params(message).with_data(json!({"kind": "thread_changed"}))
            }
            ThreadError::Busy => Self::busy(message),
            ThreadError::Damaged { file, .. } => Self::new(INTERNAL_ERROR, message)
                .with_data(json!({"kind": "damaged_thread", "file": file})),
            ThreadError::Gone { .. }
            | ThreadError::Unusable { .. }
            | ThreadError::Unlistable(_)
            | ThreadError::Index(_) => Self::new(INTERNAL_ERROR, message),
        }
    }
}

impl From<AgentError> for RpcError {
    fn from(error: AgentError) -> Self {
        match error {
            AgentError::InvalidTools(why) => Self::invalid_tools(why.to_string()),
            AgentError::InvalidOptions(why) => Self::invalid_params(why.to_string()),
            AgentError::Unsupported(what) => Self::unsupported(what),
        }
    }
}

impl From<SessionError> for RpcError {
    fn from(error: SessionError) -> Self {
        match error {
            SessionError::EphemeralWithThread => invalid_params(error),
            SessionError::Agent(error) => error.into(),
            SessionError::Checkpoint(error) => error.into(),
            SessionError::Thread(error) => error.into(),
        }
    }
}

impl From<CheckpointError> for RpcError {
    fn from(error: CheckpointError) -> Self {
        let kind = match error {
            CheckpointError::Version(_) => "checkpoint_version",
            _ => "invalid_checkpoint",
        };
        invalid_params(error).with_data(json!({"kind": kind}))
    }
}

impl From<SteerError> for RpcError {
    fn from(error: SteerError) -> Self {
        match error {
            SteerError::QueueFull => Self::busy("too many steers wait for the next step"),
            SteerError::TurnHasEnded => no_running_turn(),
            SteerError::Unsupported => Self::unsupported("turn/steer"),
        }
    }
}

impl From<NotPending> for RpcError {
    fn from(NotPending(request_id): NotPending) -> Self {
        Self::not_pending(&request_id)
    }
}
