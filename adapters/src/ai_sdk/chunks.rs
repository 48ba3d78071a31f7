//! The UI message stream.

use std::collections::HashSet;

use jangate_protocol::threads::CallStatus;
use serde_json::json;

use super::{VOID_STEP, shared_file};
use crate::chat::{Approval, ChatEvent, Encoder, Sse};
use crate::json::{as_value, with};
use crate::run::{Failure, Outcome};

#[derive(Default)]
pub struct Chunks {
    /// `text` or `reasoning`, while a part of that kind is open.
    open_part: Option<&'static str>,
    parts: u64,
    is_in_step: bool,
    /// The calls that the frontend was told to run.
    handed_over: HashSet<String>,
}

impl Chunks {
    fn delta(&mut self, kind: &'static str, delta: &str, out: &mut Sse) {
        if self.open_part != Some(kind) {
            self.close_part(out);
            (self.open_part, self.parts) = (Some(kind), self.parts + 1);
            out.push(json!({"type": format!("{kind}-start"), "id": self.parts.to_string()}));
        }
        let event = json!({"type": format!("{kind}-delta"), "id": self.parts.to_string()});
        out.push(with(event, "delta", delta));
    }

    fn close_part(&mut self, out: &mut Sse) {
        if let Some(kind) = self.open_part.take() {
            out.push(json!({"type": format!("{kind}-end"), "id": self.parts.to_string()}));
        }
    }

    fn close_step(&mut self, out: &mut Sse) {
        self.close_part(out);
        if std::mem::take(&mut self.is_in_step) {
            out.push(json!({"type": "finish-step"}));
        }
    }
}

impl Encoder for Chunks {
    const TRAILER: &str = "data: [DONE]\n\n";

    fn begin(&mut self, message_id: Option<&str>, out: &mut Sse) {
        let mut start = json!({"type": "start"});
        message_id.iter().for_each(|id| start["messageId"] = json!(id));
        out.push(start);
    }

    fn encode(&mut self, event: &ChatEvent, is_replay: bool, out: &mut Sse) {
        match event {
            ChatEvent::Step => self.close_step(out),
            // Only version 7 has a chunk that takes a step back, and the others would throw on it.
            ChatEvent::Restarted { .. } => {
                self.close_part(out);
                out.push(json!({"type": VOID_STEP, "data": {}}));
                self.close_step(out);
            }
            last if last.ends_response() => self.close_step(out),
            ChatEvent::CallStarted { .. } => self.close_part(out),
            _ => {}
        }
        let json = match event {
            ChatEvent::Text(delta) => return self.delta("text", delta, out),
            ChatEvent::Reasoning(delta) => return self.delta("reasoning", delta, out),
            ChatEvent::Step | ChatEvent::Restarted { .. } => {
                self.is_in_step = true;
                json!({"type": "start-step"})
            }
            ChatEvent::Replacing(id) => {
                json!({"type": "message-metadata", "messageMetadata": {"replaces": id}})
            }
            ChatEvent::Notice(text) => {
                json!({"type": "data-notice", "data": {"text": text}, "transient": true})
            }
            // A part with the type and id of an earlier one replaces it.
            ChatEvent::Plan { id, entries } => {
                json!({"type": "data-plan", "id": id, "data": {"entries": entries}})
            }
            ChatEvent::File(file) => shared_file(file),
            ChatEvent::CallStarted { id, name } => {
                json!({"type": "tool-input-start", "toolCallId": id, "toolName": name})
            }
            ChatEvent::CallArgs { id, delta } => {
                json!({"type": "tool-input-delta", "toolCallId": id, "inputTextDelta": delta})
            }
            // `onToolCall` fires for every call that is not marked as the provider's.
            ChatEvent::Call { id, name, args, is_for_frontend } => {
                self.handed_over.extend(is_for_frontend.then(|| id.clone()));
                let event = json!({"type": "tool-input-available", "toolCallId": id, "toolName": name, "providerExecuted": !is_for_frontend});
                return out.push(with(event, "input", as_value(args)));
            }
            ChatEvent::Approval(Approval { id, call_id, about, diff }) => json!({
                "type": "tool-approval-request", "approvalId": id, "toolCallId": call_id,
                "approvalDescriptor": {"about": about, "diff": diff},
            }),
            ChatEvent::Result { id, status: CallStatus::Denied, .. } => {
                json!({"type": "tool-output-denied", "toolCallId": id})
            }
            ChatEvent::Result { id, status, text, is_from_frontend }
                if is_replay || !is_from_frontend =>
            {
                let kind = if *status == CallStatus::Ok {
                    "tool-output-available"
                } else {
                    "tool-output-error"
                };
                let mut event = json!({"type": kind, "toolCallId": id});
                // Otherwise the frontend would take this for its own result, and post it.
                if self.handed_over.contains(id) {
                    event["providerExecuted"] = json!(true);
                }
                return match status {
                    CallStatus::Ok => out.push(with(event, "output", as_value(text))),
                    _ => out.push(with(event, "errorText", text)),
                };
            }
            ChatEvent::Decided { .. } | ChatEvent::Answered { .. } | ChatEvent::Result { .. } => {
                return;
            }
            ChatEvent::Pause { .. } => json!({"type": "finish", "finishReason": "tool-calls"}),
            ChatEvent::Ended(Outcome::Completed {
                finish_reason, usage, backup_thread_id, ..
            }) => {
                let reason = match finish_reason.as_str() {
                    "length" | "max_tokens" => "length",
                    "content_filter" | "refusal" => "content-filter",
                    _ => "stop",
                };
                let usage = json!({"inputTokens": usage.prompt_tokens, "outputTokens": usage.completion_tokens, "totalTokens": usage.total_tokens});
                let mut metadata = json!({"usage": usage});
                backup_thread_id.iter().for_each(|id| metadata["backupThreadId"] = json!(id));
                json!({"type": "finish", "finishReason": reason, "messageMetadata": metadata})
            }
            ChatEvent::Ended(Outcome::Stopped(_)) => json!({"type": "abort"}),
            ChatEvent::Ended(Outcome::Failed(Failure { kind, message, .. })) => {
                // The error chunk may have no other key.
                if let Some(kind) = kind {
                    out.push(
                        json!({"type": "data-failure", "data": {"kind": kind}, "transient": true}),
                    );
                }
                json!({"type": "error", "errorText": message})
            }
        };
        out.push(json);
    }
}
