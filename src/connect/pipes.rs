//! What a program on the runtime's pipes expects, and a socket does not give it. No I/O.

use std::time::{Duration, Instant};

use jangate_protocol::gateway::method::NOTICE;
use jangate_protocol::jsonrpc;
use jangate_protocol::rpc::{StopReason, TurnCompleted, method};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Delivery, Frame, Program, own_id};

/// Jan's ADKs miss the end of a turn that arrives in the same read as the `turn/start` response,
/// and the gateway sends frames in batches.
const SHORTEST_TURN: Duration = Duration::from_millis(25);

fn field(object: Option<&RawValue>, name: &str) -> Option<String> {
    let fields: std::collections::HashMap<String, &RawValue> =
        serde_json::from_str(object?.get()).ok()?;
    serde_json::from_str(fields.get(name)?.get()).ok()
}

#[derive(Default)]
pub(super) struct Pipes {
    /// Every line gets one answer, except `initialized`.
    unanswered: usize,
    /// The ids of `turn/start` requests, each with its session.
    starting: Vec<(Value, String)>,
    /// How the running turn ends if stdin does, and when its start was delivered.
    turn: Option<(TurnCompleted, Instant)>,
}

impl Program for Pipes {
    fn sent(&mut self, line: &str) {
        let frame: Frame = serde_json::from_str(line).unwrap_or_default();
        self.unanswered += usize::from(frame.method != method::INITIALIZED || !frame.id.is_null());
        if frame.method == method::TURN_START && !frame.id.is_null() {
            self.starting
                .extend(field(frame.params, "sessionId").map(|session| (frame.id, session)));
        }
    }

    fn received(&mut self, line: &str, now: Instant) -> Delivery {
        let frame: Frame = serde_json::from_str(line).unwrap_or_default();
        match &*frame.method {
            "" if frame.id == own_id() => Delivery::Never,
            "" => {
                self.unanswered = self.unanswered.saturating_sub(1);
                let started = self.starting.extract_if(.., |(id, _)| *id == frame.id).next();
                if let Some(((_, session_id), turn_id)) = started.zip(field(frame.result, "turnId"))
                {
                    let cut_off = TurnCompleted {
                        backup_thread_id: None,
                        session_id,
                        turn_id,
                        stop_reason: StopReason::Interrupted,
                        error: None,
                        kind: None,
                        output: None,
                    };
                    self.turn = Some((cut_off, now));
                }
                Delivery::Now
            }
            NOTICE => frame.notice(),
            method::TURN_COMPLETED => self
                .turn
                .take()
                .map_or(Delivery::Now, |(_, started)| Delivery::NotBefore(started + SHORTEST_TURN)),
            _ => Delivery::Now,
        }
    }

    fn is_settled(&self) -> bool {
        self.unanswered == 0
    }

    /// What a runtime would say last, once its stdin has closed.
    fn last_frames(&mut self, cause: Option<&anyhow::Error>) -> Vec<String> {
        let turn = self.turn.take().filter(|_| cause.is_none());
        turn.into_iter()
            .map(|(end, _)| jsonrpc::notification(method::TURN_COMPLETED, end))
            .collect()
    }
}
