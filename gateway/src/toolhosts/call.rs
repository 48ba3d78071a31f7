//! A call on its way to a host.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use jangate_auth::Identity;
use jangate_protocol::event::{CancelReason, Event};
use jangate_protocol::gateway::Caller;
use jangate_protocol::{jsonrpc, rpc};
use serde_json::value::RawValue;

use crate::frame::{Asked, RawObject};

const ID_PREFIX: &str = "call-";

/// Unique in a cluster, as each process counts from a random number, unlike the ids that children issue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CallId(u64);

impl CallId {
    pub(super) fn parse(text: &str) -> Option<Self> {
        text.strip_prefix(ID_PREFIX)?.parse().ok().map(Self)
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{ID_PREFIX}{}", self.0)
    }
}

#[derive(Debug)]
pub(crate) struct RemoteCall {
    pub(crate) id: CallId,
    pub(super) toolset: String,
    pub(super) fingerprint: Arc<str>,
    /// Moved into `request` by [`Self::encode`].
    params: RawObject,
    /// Taken when it is sent, which happens at most once.
    pub(super) request: Bytes,
    session_id: String,
    turn_id: String,
}

impl RemoteCall {
    /// `event` is the child's `tool_request`. Only its id is changed.
    pub(crate) fn new(
        toolset: &str,
        fingerprint: Arc<str>,
        asked: &Asked,
        event: &RawValue,
        caller: &Identity,
    ) -> Self {
        static ISSUED: LazyLock<AtomicU64> =
            LazyLock::new(|| AtomicU64::new(uuid::Uuid::new_v4().as_u64_pair().1 >> 2));
        let id = CallId(ISSUED.fetch_add(1, Ordering::Relaxed) + 1);
        let mut event: RawObject = serde_json::from_str(event.get()).unwrap_or_default();
        event.set("request_id", id.to_string());
        let Identity { owner, scopes, claims, .. } = caller;
        let caller = Caller {
            issuer: &owner.issuer,
            tenant: owner.tenant.as_deref(),
            subject: &owner.subject,
            scopes,
            claims,
        };
        let Asked { session_id, turn_id, .. } = asked;
        let mut params = RawObject::default();
        params.set("sessionId", session_id);
        params.set("turnId", turn_id);
        params.set("toolset", toolset);
        params.set("caller", caller);
        params.set("event", event);
        Self {
            id,
            toolset: toolset.to_owned(),
            fingerprint,
            params,
            request: Bytes::new(),
            session_id: session_id.clone(),
            turn_id: turn_id.clone(),
        }
    }

    pub(crate) fn encode(mut self, traceparent: Option<String>) -> Self {
        let mut params = std::mem::take(&mut self.params);
        if let Some(traceparent) = traceparent {
            params.set("traceparent", traceparent);
        }
        Self { request: jsonrpc::notification("item/tool_request", params).into(), ..self }
    }

    pub(super) fn cancellation(&self, reason: CancelReason) -> Bytes {
        let event = Event::ToolRequestCancelled { request_id: self.id.to_string(), reason };
        rpc::item(&self.session_id, &self.turn_id, &event).into()
    }
}
