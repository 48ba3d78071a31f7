//! What happens on a lease, for whoever watches. No event holds prompts, arguments or tokens.

mod child_log;

use jangate_protocol::event::CancelReason;
use jangate_protocol::rpc::StopReason;
use tracing::{debug, info};

pub(crate) use self::child_log::ChildLog;
use crate::lease::Close;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum LeaseEvent {
    TurnStarted { session_id: String },
    TurnEnded { stop_reason: StopReason },
    ToolRequested { request_id: String, tool_name: String },
    ToolAnswered { request_id: String },
    ToolCancelled { request_id: String, reason: CancelReason },
    Ended(Close),
}

/// Text from outside is logged as a field, which quotes and escapes it.
pub(crate) fn log(lease: &str, event: &LeaseEvent) {
    match event {
        LeaseEvent::TurnStarted { session_id } => debug!(lease, session_id, "turn started"),
        LeaseEvent::TurnEnded { stop_reason } => {
            debug!(lease, stop_reason = stop_reason.as_str(), "turn ended");
        }
        LeaseEvent::ToolRequested { request_id, tool_name } => {
            debug!(lease, request_id, tool_name, "tool call requested");
        }
        LeaseEvent::ToolAnswered { request_id } => debug!(lease, request_id, "tool call answered"),
        LeaseEvent::ToolCancelled { request_id, reason } => {
            info!(lease, request_id, reason = reason.as_str(), "tool call cancelled");
        }
        LeaseEvent::Ended(close) => {
            info!(lease, code = close.code, reason = &*close.reason, "lease ended");
        }
    }
}
