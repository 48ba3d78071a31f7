//! A call on its way to a tool host.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use jangate_lease::frame::{ChildRequest, Spliced};
use jangate_lease::toolsets::{CallId, HostCall};
use jangate_protocol::event::{CancelReason, Event};
use jangate_protocol::gateway::Caller;
use jangate_protocol::json::Fingerprint;
use jangate_protocol::rpc;
use serde::Deserialize;
use serde_json::value::RawValue;

const ID_PREFIX: &str = "call-";

/// Each process counts from a random number, so that ids are unique in a cluster.
pub(super) fn new_id() -> CallId {
    static ISSUED: LazyLock<AtomicU64> =
        LazyLock::new(|| AtomicU64::new(uuid::Uuid::new_v4().as_u64_pair().1 >> 2));
    CallId(ISSUED.fetch_add(1, Ordering::Relaxed) + 1)
}

pub(super) fn parse_id(text: &str) -> Option<CallId> {
    text.strip_prefix(ID_PREFIX)?.parse().ok().map(CallId)
}

fn format_id(CallId(number): CallId) -> String {
    format!("{ID_PREFIX}{number}")
}

#[derive(Debug)]
pub(super) struct EncodedCall {
    pub(super) id: CallId,
    pub(super) toolset: String,
    pub(super) fingerprint: Fingerprint,
    /// The frame for the tool host. It is taken when it is sent, which happens at most once.
    pub(super) request: Bytes,
    pub(super) is_repeat: bool,
    session_id: String,
    turn_id: String,
}

impl EncodedCall {
    /// The child's event goes on as it was written, but for its id.
    pub(super) fn new(call: HostCall, caller: Caller<'_>, traceparent: Option<String>) -> Self {
        let HostCall { id, toolset, fingerprint, request, event, is_repeat } = call;
        let ChildRequest { session_id, turn_id, .. } = request;
        let params = [
            ("sessionId", Spliced::of(&session_id)),
            ("turnId", Spliced::of(&turn_id)),
            ("toolset", Spliced::of(&toolset)),
            ("caller", Spliced::of(caller)),
            ("event", with_id(&event, id).unwrap_or_else(|| event.into())),
        ];
        let traceparent = traceparent.map(|traceparent| ("traceparent", Spliced::of(traceparent)));
        let request = Spliced::from(r#"{"jsonrpc":"2.0","method":"item/tool_request","params":"#)
            .then(Spliced::object(params.into_iter().chain(traceparent)))
            .then("}");
        Self { id, toolset, fingerprint, request: request.joined(), is_repeat, session_id, turn_id }
    }

    pub(super) fn cancellation(&self, reason: CancelReason) -> Bytes {
        let event = Event::ToolRequestCancelled { request_id: format_id(self.id), reason };
        rpc::item(&self.session_id, &self.turn_id, &event).into()
    }
}

fn with_id(event: &Bytes, id: CallId) -> Option<Spliced> {
    #[derive(Deserialize)]
    struct Request<'a> {
        #[serde(borrow)]
        request_id: &'a RawValue,
    }
    let request: Request = serde_json::from_slice(event).ok()?;
    let old = request.request_id.get();
    let start = old.as_ptr().addr() - event.as_ptr().addr();
    let (before, after) = (event.slice(..start), event.slice(start + old.len()..));
    Some(Spliced::from(before).then(Spliced::of(format_id(id))).then(after))
}
