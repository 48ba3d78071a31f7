//! Logs, the audit log, metrics and spans, all derived from a lease's events, so that they work for any runtime.
//! No event holds prompts, arguments, results or tokens.

pub(crate) mod audit;
mod child_log;
mod failure_log;
pub(crate) mod files;
mod metrics;
mod model_metrics;
mod run_metrics;
pub(crate) mod runs;
mod spans;
mod trace_parent;

use std::time::{Duration, Instant};

use jangate_auth::Identity;
use jangate_broker::Egress;
use jangate_lease::LeaseEvent;
use jangate_lease::frame::{Milestone, Progress};
use jangate_protocol::excerpt;
use jangate_protocol::gateway::{Owner, Refusal};
use jangate_protocol::jsonrpc::GATEWAY_ERROR;
use jangate_protocol::rpc::FailureKind;
use jangate_protocol::schedules::Schedule;
use serde_json::{Value, json};
use tracing::{debug, info, warn};

pub(crate) use self::child_log::ChildLog;
use self::failure_log::LastRequest;
pub(crate) use self::metrics::{Gauges, METRICS};
pub(crate) use self::model_metrics::ModelLabels;
use self::spans::Spans;
pub(crate) use self::trace_parent::TraceParent;

const MAX_CAUSE_BYTES: usize = 1000;
const MAX_NAME_BYTES: usize = 128;
/// Stands for the stop reason of a turn that its run will continue in another lease.
const PAUSED: &str = "paused";

/// For a refusal outside any lease.
pub(crate) fn note_refusal(refusal: &Refusal) {
    METRICS.refused(refusal.kind.as_str());
    let cause =
        refusal.cause.iter().fold(refusal.message.clone(), |all, more| format!("{all}: {more}"));
    report_refusal(
        refusal.user.as_deref(),
        refusal.actor.as_deref(),
        None,
        refusal.kind.as_str(),
        &cause,
    );
}

/// Adds the back end that acted as the user to an audit line's details.
fn with_actor(mut details: Value, actor: Option<&Owner>) -> Value {
    if let Some(actor) = actor {
        details["actor"] = json!(actor);
    }
    details
}

/// A lease's id, and that of the run which it serves.
pub(crate) struct LeaseNames {
    pub(crate) lease: String,
    pub(crate) run: Option<String>,
}

fn with_lease(mut details: Value, names: Option<&LeaseNames>) -> Value {
    details["lease"] = json!(names.map(|it| &it.lease));
    if let Some(run) = names.and_then(|it| it.run.as_ref()) {
        details["run"] = json!(run);
    }
    details
}

fn report_refusal(
    user: Option<&Owner>,
    actor: Option<&Owner>,
    lease: Option<&LeaseNames>,
    kind: &str,
    cause: &str,
) {
    if audit::admits_refusal(user) {
        let cause = excerpt(cause, MAX_CAUSE_BYTES);
        let details = with_lease(json!({"kind": kind, "cause": cause}), lease);
        let (lease, run) = (lease.map(|it| &*it.lease), lease.and_then(|it| it.run.as_deref()));
        info!(lease, run, subject = user.map(|user| &*user.subject), kind, cause, "refused");
        audit::record("refusal", user, with_actor(details, actor));
    }
}

/// `via` is what the token was used for.
pub(crate) fn note_sign_in(identity: &Identity, via: &str, lease: Option<&LeaseNames>) {
    let details = with_lease(json!({"via": via, "tokenId": identity.token_id}), lease);
    audit::record("sign_in", Some(&identity.owner), with_actor(details, identity.acted_by()));
}

/// For a token that a back end has had made. `issued` is whom that token speaks for.
pub(crate) fn note_token_issued(issued: &Identity) {
    let details = json!({
        "tokenId": issued.token_id,
        "scopes": issued.scopes,
        "expiresAt": issued.expires_at,
        "actorTokenId": issued.actor.as_ref().and_then(|actor| actor.token_id.as_deref()),
    });
    audit::record("token_issued", Some(&issued.owner), with_actor(details, issued.acted_by()));
}

/// For an API key that `caller` has made or revoked. `key` is whom it speaks for.
pub(crate) fn note_key(
    event: &str,
    key: &Identity,
    expires_at: Option<u64>,
    caller: &Identity,
    is_admin: bool,
) {
    let mut details = json!({
        "keyId": key.token_id,
        "scopes": key.scopes,
        "expiresAt": expires_at,
        "tokenId": caller.token_id,
    });
    if is_admin {
        details["admin"] = json!(caller.owner);
    }
    audit::record(event, Some(&key.owner), details);
}

/// For a change that a user has made to a schedule.
pub(crate) fn note_schedule(event: &str, caller: &Identity, schedule: &Schedule) {
    let Schedule { schedule_id, profile, .. } = schedule;
    let details = json!({"schedule": schedule_id, "profile": profile, "tokenId": caller.token_id});
    audit::record(event, Some(&caller.owner), with_actor(details, caller.acted_by()));
}

/// For a host that a sandbox has asked the proxy for.
pub(crate) fn note_egress(
    user: &Owner,
    actor: Option<&Owner>,
    lease: &LeaseNames,
    (host, port): (&str, u16),
    outcome: Egress,
) {
    if outcome == Egress::Allowed || audit::admits_refusal(Some(user)) {
        let details =
            with_lease(json!({"host": host, "port": port, "outcome": outcome}), Some(lease));
        audit::record("egress", Some(user), with_actor(details, actor));
    }
}

/// For an HTTP request that is malformed, too large or too slow.
pub(crate) fn note_invalid_request() {
    METRICS.refused("invalid");
}

/// Turns one lease's events into logs, audit lines, metrics and spans. Text from outside is logged as a field, which quotes and escapes it.
pub(crate) struct Observer {
    names: LeaseNames,
    user: Owner,
    profile: String,
    spans: Spans,
    turn_started: Option<Instant>,
    last_request: LastRequest,
}

impl Observer {
    /// `waited` is how long the child took to get.
    pub(crate) fn new(
        names: LeaseNames,
        identity: &Identity,
        profile: &str,
        pid: i32,
        waited: Duration,
        parent: Option<TraceParent>,
    ) -> Self {
        let (owner, lease) = (&identity.owner, &*names.lease);
        note_sign_in(identity, "lease", Some(&names));
        let spans = Spans::new(lease, profile, parent);
        METRICS.child_leased(profile, waited);
        info!(
            lease,
            run = names.run,
            trace_id = spans.trace_id(),
            subject = owner.subject,
            tenant = owner.tenant,
            profile,
            pid,
            "lease started"
        );
        Self {
            names,
            user: owner.clone(),
            profile: profile.into(),
            spans,
            turn_started: None,
            last_request: LastRequest::default(),
        }
    }

    /// Over HTTP, a `turn/start` can belong to a trace of its own.
    pub(crate) fn continue_next_turn_from(&mut self, parent: Option<TraceParent>) {
        self.spans.next_turn_parent = parent;
    }

    /// What a tool host should continue from, for the call with this id.
    pub(crate) fn traceparent_of(&self, request_id: &str) -> Option<String> {
        self.spans.of_request(request_id).map(|parent| parent.to_string())
    }

    /// `actor` is that of the lease's newest token, so it can change from one event to the next.
    pub(crate) fn note(&mut self, event: LeaseEvent, actor: Option<&Owner>) {
        let profile = &self.profile;
        let turn_time = || self.turn_started.map(|started| started.elapsed()).unwrap_or_default();
        match &event {
            LeaseEvent::TurnStarted { session_id, turn_id } => {
                self.turn_started = Some(Instant::now());
                self.last_request = LastRequest::default();
                self.spans.start_turn(session_id, turn_id, self.names.run.as_deref());
            }
            LeaseEvent::FirstOutput => METRICS.first_token(profile, turn_time()),
            LeaseEvent::Progress(progress) => {
                self.last_request.follow(progress);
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
            LeaseEvent::TurnEnded { stop_reason, .. } => {
                METRICS.turn_ended(profile, *stop_reason, turn_time())
            }
            LeaseEvent::Refused(error) => METRICS.frame_refused(error),
            LeaseEvent::Ended(close) => self.spans.end_lease(close),
            LeaseEvent::TurnPaused { .. }
            | LeaseEvent::ToolAnswered { .. }
            | LeaseEvent::ToolsetsRefused(_)
            | LeaseEvent::PermissionDecided { .. } => {}
        }
        self.log(&event);
        self.audit(&event, actor);
        match event {
            LeaseEvent::TurnEnded { stop_reason, .. } => self
                .spans
                .end_turn(stop_reason)
                .for_each(|answerer| METRICS.tool_call_ended(answerer, "cancelled")),
            LeaseEvent::TurnPaused { .. } => self.spans.pause_turn(),
            _ => {}
        }
    }

    fn audit(&self, event: &LeaseEvent, actor: Option<&Owner>) {
        let short = |name: &str| excerpt(name, MAX_NAME_BYTES);
        let (name, details): (_, Value) = match event {
            LeaseEvent::TurnStarted { session_id, turn_id } => (
                "turn_started",
                json!({"profile": self.profile, "session": short(session_id), "turn": turn_id}),
            ),
            LeaseEvent::TurnEnded { stop_reason, spent, .. } => (
                "turn_ended",
                json!({"stopReason": stop_reason, "tokens": spent.tokens, "cost": spent.cost}),
            ),
            LeaseEvent::TurnPaused { spent } => (
                "turn_ended",
                json!({"stopReason": PAUSED, "tokens": spent.tokens, "cost": spent.cost}),
            ),
            LeaseEvent::Progress(Progress {
                run,
                milestone: Milestone::ToolCall { id, name },
                ..
            }) => (
                "tool_call",
                json!({"tool": short(name), "call": short(id), "subagent": (!run.is_empty()).then_some(run)}),
            ),
            LeaseEvent::PermissionDecided { tool_name, decision, is_automatic } => {
                let by = if *is_automatic { "gateway" } else { "client" };
                ("permission", json!({"tool": short(tool_name), "decision": decision, "by": by}))
            }
            LeaseEvent::Refused(error) => {
                // Only the gateway's own words: a parser's can quote the frame.
                let cause = if error.code == GATEWAY_ERROR {
                    error.message.clone()
                } else {
                    format!("error {}", error.code)
                };
                return report_refusal(
                    Some(&self.user),
                    actor,
                    Some(&self.names),
                    error.kind().unwrap_or("invalid"),
                    &cause,
                );
            }
            _ => return,
        };
        let details = with_lease(details, Some(&self.names));
        audit::record(name, Some(&self.user), with_actor(details, actor));
    }

    fn log(&self, event: &LeaseEvent) {
        let (lease, run) = (&*self.names.lease, self.names.run.as_deref());
        let trace_id = || self.spans.trace_id();
        match event {
            LeaseEvent::TurnStarted { session_id, turn_id } => {
                debug!(lease, run, trace_id = trace_id(), session_id, turn_id, "turn started")
            }
            LeaseEvent::TurnEnded { stop_reason, failure, .. } => {
                if let Some(kind) = failure {
                    self.last_request.log_failure(*kind, &self.names, &self.profile);
                }
                info!(
                    lease,
                    run,
                    trace_id = trace_id(),
                    stop_reason = stop_reason.as_str(),
                    kind = failure.map(FailureKind::name),
                    "turn ended"
                );
            }
            LeaseEvent::TurnPaused { .. } => {
                info!(lease, run, trace_id = trace_id(), "turn paused")
            }
            LeaseEvent::ToolRequested { request_id, tool_name, .. } => {
                debug!(
                    lease,
                    run,
                    trace_id = trace_id(),
                    request_id,
                    tool_name,
                    "tool call requested"
                );
            }
            LeaseEvent::ToolAnswered { request_id } => {
                debug!(lease, run, trace_id = trace_id(), request_id, "tool call answered")
            }
            LeaseEvent::ToolCancelled { request_id, reason } => {
                info!(
                    lease,
                    run,
                    trace_id = trace_id(),
                    request_id,
                    reason = reason.as_str(),
                    "tool call cancelled"
                );
            }
            LeaseEvent::Ended(close) => info!(
                lease,
                run,
                trace_id = trace_id(),
                code = close.code,
                reason = &*close.reason,
                "lease ended"
            ),
            LeaseEvent::ToolsetsRefused(cause) => {
                warn!(
                    lease,
                    run,
                    trace_id = trace_id(),
                    cause,
                    "a session keeps its older toolsets"
                )
            }
            LeaseEvent::Progress(Progress {
                milestone: Milestone::Failed { http_status }, ..
            }) => {
                warn!(lease, run, trace_id = trace_id(), http_status, "a turn failed");
            }
            LeaseEvent::FirstOutput
            | LeaseEvent::Progress(_)
            | LeaseEvent::Refused(_)
            | LeaseEvent::PermissionDecided { .. } => {}
        }
    }
}
