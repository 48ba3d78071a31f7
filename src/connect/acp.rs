//! What an editor expects of an agent on its pipes, and the socket does not give it. No I/O.

use std::time::Instant;

use jangate_protocol::gateway::method::NOTICE;
use jangate_protocol::jsonrpc::{self, INTERNAL_ERROR, RpcError};
use serde_json::{Value, json};

use super::{Delivery, Frame, Program, own_id};

/// Far more requests than the gateway lets a connection have open.
const MAX_UNANSWERED: usize = 1024;

#[derive(Default)]
pub(super) struct Editor {
    /// The ids of its requests.
    unanswered: Vec<Value>,
}

impl Program for Editor {
    fn sent(&mut self, line: &str) {
        let Frame { id, method, .. } = serde_json::from_str(line).unwrap_or_default();
        if !id.is_null() && !method.is_empty() && self.unanswered.len() < MAX_UNANSWERED {
            self.unanswered.push(id);
        }
    }

    fn received(&mut self, line: &str, _: Instant) -> Delivery {
        let frame: Frame = serde_json::from_str(line).unwrap_or_default();
        let Frame { id, method, .. } = &frame;
        if method.strip_prefix('_') == Some(NOTICE) {
            return frame.notice();
        } else if method.is_empty() && *id == own_id() {
            return Delivery::Never;
        } else if method.is_empty() {
            self.unanswered.retain(|it| it != id);
        }
        Delivery::Now
    }

    fn is_settled(&self) -> bool {
        self.unanswered.is_empty()
    }

    /// An editor shows a request's error to its user, and may hide stderr.
    fn last_frames(&mut self, cause: Option<&anyhow::Error>) -> Vec<String> {
        let Some(cause) = cause else { return Vec::new() };
        let error = RpcError::new(INTERNAL_ERROR, format!("{cause:#}"))
            .with_data(json!({"kind": "disconnected"}));
        self.unanswered.drain(..).map(|id| jsonrpc::failure(id, &error)).collect()
    }
}
