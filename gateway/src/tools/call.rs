//! A call on its way to a host.

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use jangate_auth::Identity;
use jangate_protocol::event::{CancelReason, Event};
use jangate_protocol::gateway::Caller;
use jangate_protocol::json::Fingerprint;
use jangate_protocol::rpc;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::frame::{Asked, Spliced};
use crate::offload::block_if_large;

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
    pub(super) fingerprint: Fingerprint,
    /// Moved into `request` by [`Self::encode`].
    params: Vec<(&'static str, Spliced)>,
    /// Taken when it is sent, which happens at most once.
    pub(super) request: Bytes,
    session_id: String,
    turn_id: String,
}

impl RemoteCall {
    /// `event` is the child's `tool_request`. Only its id is changed.
    pub(crate) fn new(
        toolset: &str,
        fingerprint: Fingerprint,
        asked: &Asked,
        event: &Bytes,
        caller: &Identity,
    ) -> Self {
        static ISSUED: LazyLock<AtomicU64> =
            LazyLock::new(|| AtomicU64::new(uuid::Uuid::new_v4().as_u64_pair().1 >> 2));
        let id = CallId(ISSUED.fetch_add(1, Ordering::Relaxed) + 1);
        let Identity { owner, scopes, claims, .. } = caller;
        let caller = Caller {
            issuer: &owner.issuer,
            tenant: owner.tenant.as_deref(),
            subject: &owner.subject,
            scopes,
            claims,
        };
        let Asked { session_id, turn_id, .. } = asked;
        let params = vec![
            ("sessionId", Spliced::of(session_id)),
            ("turnId", Spliced::of(turn_id)),
            ("toolset", Spliced::of(toolset)),
            ("caller", Spliced::of(caller)),
            ("event", under_id(event, id).unwrap_or_else(|| event.clone().into())),
        ];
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
        params.extend(traceparent.map(|traceparent| ("traceparent", Spliced::of(traceparent))));
        let request = Spliced::from(r#"{"jsonrpc":"2.0","method":"item/tool_request","params":"#);
        let request = request.then(Spliced::object(params)).then("}");
        Self { request: block_if_large(request.len(), || request.joined()), ..self }
    }

    pub(super) fn cancellation(&self, reason: CancelReason) -> Bytes {
        let event = Event::ToolRequestCancelled { request_id: self.id.to_string(), reason };
        rpc::item(&self.session_id, &self.turn_id, &event).into()
    }
}

fn under_id(event: &Bytes, id: CallId) -> Option<Spliced> {
    #[derive(Deserialize)]
    struct Request<'a> {
        #[serde(borrow)]
        request_id: &'a RawValue,
    }
    let request: Request = serde_json::from_slice(event).ok()?;
    let old = request.request_id.get();
    let start = old.as_ptr().addr() - event.as_ptr().addr();
    let (before, after) = (event.slice(..start), event.slice(start + old.len()..));
    Some(Spliced::from(before).then(Spliced::of(id.to_string())).then(after))
}
