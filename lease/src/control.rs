//! The `gateway/*` requests that concern a lease. They never reach the child.

use std::sync::Arc;

use bytes::Bytes;
use jangate_protocol::gateway::{AckParams, Refusal, ResumeParams, ResumeResult, method};
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::Empty;
use serde_json::json;
use serde_json::value::RawValue;

use crate::Outbox;
use crate::frame::{ClientFrame, RequestId, Spliced};

pub(crate) enum Control {
    Ping,
    MakeResumable,
    Ack { received: u64 },
    Resume { lease_id: String },
}

impl Control {
    pub(crate) fn read(frame: &ClientFrame, is_resumable: bool) -> Result<Self, RpcError> {
        match frame.method.as_str() {
            method::PING => Ok(Self::Ping),
            method::RESUMABLE => frame.params().map(|Empty {}| Self::MakeResumable),
            method::ACK | method::RESUME if !is_resumable => Err(RpcError::invalid_params(
                "this lease is not resumable; call gateway/resumable first",
            )),
            method::ACK => frame.params().map(|AckParams { received }| Self::Ack { received }),
            method::RESUME => {
                frame.params().map(|ResumeParams { lease_id, .. }| Self::Resume { lease_id })
            }
            unknown => Err(RpcError::method_not_found(unknown)),
        }
    }
}

/// Tells a client that has lost frames for good where it could go on from.
pub(crate) fn gap_error(gap: Refusal, outbox: &Outbox) -> RpcError {
    let mut error = RpcError::from(gap);
    error.data["oldest"] = json!(outbox.oldest());
    error
}

struct SharedInput(Arc<Box<RawValue>>);

impl AsRef<[u8]> for SharedInput {
    fn as_ref(&self) -> &[u8] {
        self.0.get().as_bytes()
    }
}

/// The answer to `gateway/resume`. The turn's input can be as large as a frame, so it is not copied.
pub fn resume_reply(id: &Option<RequestId>, mut state: ResumeResult) -> Spliced {
    let turn = state.active_turn.as_mut().or(state.last_turn.as_mut());
    let input = turn.and_then(|turn| turn.input.take());
    let reply = jsonrpc::success(id, state);
    // Inside a string the quotes would be escaped, so this can only be the turn's key.
    match input.zip(reply.split_once(r#""input":null"#)) {
        Some((input, (before, after))) => Spliced::from(format!(r#"{before}"input":"#))
            .then(Bytes::from_owner(SharedInput(input)))
            .then(after.to_owned()),
        None => reply.into(),
    }
}
