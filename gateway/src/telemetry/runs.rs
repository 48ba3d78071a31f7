//! What happens to runs, as audit lines, metrics and a span. A run's turns are reported by their leases.

use std::time::Duration;

use jangate_auth::Identity;
use jangate_protocol::excerpt;
use jangate_protocol::gateway::Owner;
use jangate_protocol::rpc::Decision;
use jangate_protocol::runs::RunStatus;
use serde_json::{Value, json};
use tracing::{Span, info, info_span};

use super::{MAX_NAME_BYTES, METRICS, TraceParent, audit, with_actor};

/// The span of a run's admission. Each of the run's turns descends from it, so they share one trace
/// even if the caller sent none.
pub(crate) struct AdmissionSpan(Span);

impl AdmissionSpan {
    /// Also returns the trace that the run is to keep.
    pub(crate) fn start(profile: &str, caller: Option<TraceParent>) -> (Self, Option<TraceParent>) {
        let span = info_span!(
            parent: None,
            "start_run",
            otel.kind = "server",
            jangate.profile = profile,
            jangate.run.id = tracing::field::Empty,
        );
        caller.iter().for_each(|parent| parent.adopt(&span));
        let trace = TraceParent::of(&span).or(caller);
        (Self(span), trace)
    }

    /// `run` is `None` if the request was refused.
    pub(crate) fn end(self, run: Option<&str>) {
        self.0.record("jangate.run.id", run);
    }
}

/// What a caller has had done, and the store has taken.
pub(crate) enum RunAction {
    Admitted {
        profile: String,
        thread: Option<String>,
        schedule: Option<String>,
    },
    /// A tool's result has no decision.
    Answered {
        request: String,
        decision: Option<Decision>,
    },
    Steered,
    Cancelled,
}

pub(crate) fn note_action(caller: &Identity, run: &str, action: RunAction) {
    let short = |name: &str| excerpt(name, MAX_NAME_BYTES);
    let (event, mut details): (_, Value) = match action {
        RunAction::Admitted { profile, thread, schedule } => (
            "run_admitted",
            json!({"profile": profile, "thread": thread.as_deref().map(short), "schedule": schedule}),
        ),
        RunAction::Answered { request, decision } => {
            ("run_answered", json!({"request": short(&request), "decision": decision}))
        }
        RunAction::Steered => ("run_steered", json!({})),
        RunAction::Cancelled => ("run_cancelled", json!({})),
    };
    details["run"] = json!(run);
    details["tokenId"] = json!(caller.token_id);
    audit::record(event, Some(&caller.owner), with_actor(details, caller.acted_by()));
}

/// What becomes of a run by itself.
pub(crate) enum RunChange {
    /// It got its first child, this long after its admission.
    LeftQueue(Duration),
    Parked,
    /// It was claimed again after the loss of its child or its gateway.
    Recovered,
    /// Only the error's kind is reported, since its message can quote the conversation.
    Ended {
        status: RunStatus,
        kind: Option<String>,
    },
}

pub(crate) fn note_change(owner: &Owner, run: &str, profile: &str, change: RunChange) {
    match change {
        RunChange::LeftQueue(waited) => METRICS.runs.left_queue(profile, waited),
        RunChange::Parked => METRICS.runs.parked(profile),
        RunChange::Recovered => METRICS.runs.recovered(profile),
        RunChange::Ended { status, kind } => {
            METRICS.runs.ended(profile, status);
            let kind = kind.map(|kind| excerpt(&kind, MAX_NAME_BYTES));
            info!(run, status = status.as_str(), kind, "run ended");
            let details = json!({"run": run, "status": status, "kind": kind});
            audit::record("run_ended", Some(owner), details);
        }
    }
}
