//! Keeps the calls of all nodes within a tool host's `maxConcurrent`, and remembers which node
//! each call came from. No I/O.

use std::collections::{HashMap, HashSet, VecDeque};

use bytes::Bytes;
use serde::Deserialize;

use crate::offload::block_if_large;

/// A link's number, or `None` for this node.
pub(super) type Source = Option<u64>;

struct Call {
    id: String,
    toolset: String,
    source: Source,
    request: Bytes,
    /// Needed to cancel the call at the host if the call's node is lost.
    session_and_turn: (String, String),
}

#[derive(Default)]
pub(super) struct CallQueue {
    pub(super) limits: HashMap<String, usize>,
    sent: Vec<Call>,
    waiting: VecDeque<Call>,
    full: HashSet<String>,
    /// The toolsets that have become full, or have room again.
    pub(super) changes: HashMap<String, bool>,
    pub(super) to_host: VecDeque<Bytes>,
}

impl CallQueue {
    /// Takes a request or a cancellation.
    pub(super) fn frame(&mut self, source: Source, frame: Bytes) {
        #[derive(Deserialize)]
        struct Frame {
            params: Params,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Params {
            session_id: String,
            turn_id: String,
            toolset: Option<String>,
            event: Event,
        }
        #[derive(Deserialize)]
        struct Event {
            request_id: String,
        }
        let Ok(Frame {
            params: Params { session_id, turn_id, toolset, event: Event { request_id: id } },
        }) = block_if_large(frame.len(), || serde_json::from_slice(&frame))
        else {
            return;
        };
        match toolset {
            Some(toolset) => self.waiting.push_back(Call {
                id,
                toolset,
                source,
                request: frame,
                session_and_turn: (session_id, turn_id),
            }),
            None => {
                self.waiting.retain(|call| call.id != id);
                self.to_host
                    .extend(self.sent.extract_if(.., |call| call.id == id).next().map(|_| frame));
            }
        }
        self.send_what_fits();
    }

    /// Ends a call that the host has answered, and says which node it came from.
    pub(super) fn answered(&mut self, id: &str) -> Option<Source> {
        let call = self.sent.extract_if(.., |call| call.id == id).next()?;
        self.send_what_fits();
        Some(call.source)
    }

    pub(super) fn lost(&mut self, source: Source) {
        use jangate_protocol::event::{CancelReason, Event};
        self.waiting.retain(|call| call.source != source);
        for Call { id, session_and_turn: (session, turn), .. } in
            self.sent.extract_if(.., |call| call.source == source)
        {
            let cancelled =
                Event::ToolRequestCancelled { request_id: id, reason: CancelReason::RuntimeExited };
            self.to_host.push_back(jangate_protocol::rpc::item(&session, &turn, &cancelled).into());
        }
        self.send_what_fits();
    }

    pub(super) fn is_idle(&self) -> bool {
        self.sent.is_empty()
    }

    fn send_what_fits(&mut self) {
        for (toolset, limit) in &self.limits {
            let room = limit
                .saturating_sub(self.sent.iter().filter(|call| call.toolset == *toolset).count());
            for _ in 0..room {
                let next = self.waiting.iter().position(|call| call.toolset == *toolset);
                let Some(mut call) = next.and_then(|position| self.waiting.remove(position)) else {
                    break;
                };
                self.to_host.push_back(std::mem::take(&mut call.request));
                self.sent.push(call);
            }
            let is_full =
                self.sent.iter().filter(|call| call.toolset == *toolset).count() >= *limit;
            let has_changed =
                if is_full { self.full.insert(toolset.clone()) } else { self.full.remove(toolset) };
            if has_changed {
                self.changes.insert(toolset.clone(), is_full);
            }
        }
    }
}
