//! Logs, metrics and spans, all derived from a lease's events, so that they work for any runtime.
//! No event holds prompts, arguments, results or tokens.

mod child_log;
mod metrics;
mod spans;
mod trace_parent;

use std::time::{Duration, Instant};

use jangate_auth::Owner;
use jangate_protocol::event::CancelReason;
use jangate_protocol::gateway::Refusal;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::StopReason;
use tracing::{debug, info, warn};

pub(crate) use self::child_log::ChildLog;
pub(crate) use self::metrics::METRICS;
use self::spans::Spans;
pub(crate) use self::trace_parent::TraceParent;
use crate::frame::{Milestone, Progress};
use crate::lease::Close;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum LeaseEvent {
    TurnStarted {
        session_id: String,
        turn_id: String,
    },
    /// The turn's first token, reasoning or tool-call delta.
    FirstOutput,
    Progress(Progress),
    TurnEnded {
        stop_reason: StopReason,
    },
    ToolRequested {
        request_id: String,
        tool_name: String,
        tool_call_id: Option<String>,
        is_remote: bool,
    },
    ToolAnswered {
        request_id: String,
    },
    ToolCancelled {
        request_id: String,
        reason: CancelReason,
    },
    /// The gateway itself refused a client's frame.
    Refused(RpcError),
    /// Why the child did not take a session's updated toolsets.
    ToolsetsRefused(String),
    Ended(Close),
}

/// For a refusal outside any lease.
pub(crate) fn note_refusal(refusal: &Refusal) {
    METRICS.refused(refusal.kind.as_str());
    info!(kind = refusal.kind.as_str(), cause = refusal.message, "refused");
}

/// For an HTTP request that is malformed, too large or too slow.
pub(crate) fn note_invalid_request() {
    METRICS.refused("invalid");
}

/// One lease's watcher. Text from outside is logged as a field, which quotes and escapes it.
pub(crate) struct Observer {
    lease: String,
    profile: String,
    spans: Spans,
    turn_started: Option<Instant>,
}

impl Observer {
    /// `waited` is how long the child took to get.
    pub(crate) fn new(
        lease: &str,
        owner: &Owner,
        profile: &str,
        pid: i32,
        waited: Duration,
        parent: Option<TraceParent>,
    ) -> Self {
        let spans = Spans::new(lease, profile, parent);
        METRICS.child_leased(profile, waited);
        info!(
            lease,
            trace_id = spans.trace_id(),
            subject = owner.subject,
            tenant = owner.tenant,
            profile,
            pid,
            "lease started"
        );
        Self { lease: lease.into(), profile: profile.into(), spans, turn_started: None }
    }

    /// Over HTTP, a `turn/start` can belong to a trace of its own.
    pub(crate) fn continue_next_turn_from(&mut self, parent: Option<TraceParent>) {
        self.spans.next_turn_parent = parent;
    }

    /// What a tool host should continue from, for the call with this id.
    pub(crate) fn traceparent_of(&self, request_id: &str) -> Option<String> {
        self.spans.of_request(request_id).map(|parent| parent.to_string())
    }

    pub(crate) fn note(&mut self, event: LeaseEvent) {
        let profile = &self.profile;
        let turn_time = || self.turn_started.map(|started| started.elapsed()).unwrap_or_default();
        match &event {
            LeaseEvent::TurnStarted { session_id, turn_id } => {
                self.turn_started = Some(Instant::now());
                self.spans.start_turn(session_id, turn_id);
            }
            LeaseEvent::FirstOutput => METRICS.first_token(profile, turn_time()),
            LeaseEvent::Progress(progress) => {
                if let Milestone::Usage(usage) = &progress.milestone {
                    METRICS.tokens_used(profile, usage);
                }
                if let Some((answerer, outcome)) = self.spans.progress(progress) {
                    METRICS.tool_call_ended(answerer, outcome);
                }
            }
            LeaseEvent::ToolRequested { request_id, tool_name, tool_call_id, is_remote } => {
                self.spans.link_request(request_id, tool_name, tool_call_id.as_deref(), *is_remote);
            }
            LeaseEvent::ToolCancelled { reason, .. } => METRICS.tool_call_cancelled(*reason),
            LeaseEvent::TurnEnded { stop_reason } => {
                METRICS.turn_ended(profile, *stop_reason, turn_time())
            }
            LeaseEvent::Refused(error) => METRICS.frame_refused(error),
            LeaseEvent::Ended(close) => self.spans.end_lease(close),
            LeaseEvent::ToolAnswered { .. } | LeaseEvent::ToolsetsRefused(_) => {}
        }
        self.log(&event);
        if let LeaseEvent::TurnEnded { stop_reason } = event {
            self.spans
                .end_turn(stop_reason)
                .for_each(|answerer| METRICS.tool_call_ended(answerer, "cancelled"));
        }
    }

    fn log(&self, event: &LeaseEvent) {
        let (lease, trace_id) = (&*self.lease, || self.spans.trace_id());
        match event {
            LeaseEvent::TurnStarted { session_id, turn_id } => {
                debug!(lease, trace_id = trace_id(), session_id, turn_id, "turn started")
            }
            LeaseEvent::TurnEnded { stop_reason } => {
                info!(
                    lease,
                    trace_id = trace_id(),
                    stop_reason = stop_reason.as_str(),
                    "turn ended"
                );
            }
            LeaseEvent::ToolRequested { request_id, tool_name, .. } => {
                debug!(lease, trace_id = trace_id(), request_id, tool_name, "tool call requested");
            }
            LeaseEvent::ToolAnswered { request_id } => {
                debug!(lease, trace_id = trace_id(), request_id, "tool call answered")
            }
            LeaseEvent::ToolCancelled { request_id, reason } => {
                info!(
                    lease,
                    trace_id = trace_id(),
                    request_id,
                    reason = reason.as_str(),
                    "tool call cancelled"
                );
            }
            // Without its message, which can quote the frame.
            LeaseEvent::Refused(error) => debug!(
                lease,
                trace_id = trace_id(),
                code = error.code,
                kind = error.kind(),
                "frame rejected"
            ),
            LeaseEvent::Ended(close) => info!(
                lease,
                trace_id = trace_id(),
                code = close.code,
                reason = &*close.reason,
                "lease ended"
            ),
            LeaseEvent::ToolsetsRefused(cause) => {
                warn!(lease, trace_id = trace_id(), cause, "a session keeps its older toolsets")
            }
            LeaseEvent::Progress(Progress {
                milestone: Milestone::Failed { http_status }, ..
            }) => {
                warn!(lease, trace_id = trace_id(), http_status, "a turn failed");
            }
            LeaseEvent::FirstOutput | LeaseEvent::Progress(_) => {}
        }
    }
}
