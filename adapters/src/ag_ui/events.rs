//! AG-UI's events. What it calls a run is one response, so a turn that pauses takes several.

use serde_json::{Value, json};

use super::{FILE_ACTIVITY, REPLACES, RESTARTS, first_part, shared_file};
use crate::chat::{Approval, ChatEvent, Encoder, Sse};
use crate::json::with;
use crate::new_id;
use crate::run::{Failure, Outcome};

#[derive(PartialEq)]
enum OpenMessage {
    Nothing,
    Text,
    Reasoning(String),
}

pub struct Events {
    thread_id: String,
    run_id: String,
    /// The assistant's message for this step.
    message_id: String,
    /// What this run's message ids end with.
    id_suffix: String,
    has_message: bool,
    step_has_message: bool,
    open: OpenMessage,
    /// The calls whose arguments are on their way, each with whether any have been sent.
    streaming: Vec<(String, bool)>,
}

impl Events {
    pub(super) fn new(thread_id: String, run_id: String) -> Self {
        Self {
            thread_id,
            run_id,
            message_id: new_id("msg"),
            id_suffix: String::new(),
            has_message: false,
            step_has_message: false,
            open: OpenMessage::Nothing,
            streaming: Vec::new(),
        }
    }

    fn close(&mut self, out: &mut Sse) {
        match std::mem::replace(&mut self.open, OpenMessage::Nothing) {
            OpenMessage::Nothing => {}
            OpenMessage::Text => {
                out.push(json!({"type": "TEXT_MESSAGE_END", "messageId": self.message_id}))
            }
            OpenMessage::Reasoning(id) => {
                out.push(json!({"type": "REASONING_MESSAGE_END", "messageId": id}));
                out.push(json!({"type": "REASONING_END", "messageId": id}));
            }
        }
    }

    fn finished(&self, outcome: Value) -> Value {
        json!({"type": "RUN_FINISHED", "threadId": self.thread_id, "runId": self.run_id, "outcome": outcome})
    }
}

pub(super) fn interrupt(Approval { id, call_id, about, diff }: &Approval) -> Value {
    json!({
        "id": id, "reason": "tool_call", "toolCallId": call_id,
        "message": about.as_ref().map_or("Allow this call?".into(), |about| format!("Allow this call? {about}")),
        "responseSchema": {"type": "object", "properties": {"approved": {"type": "boolean"}}, "required": ["approved"]},
        "metadata": {"about": about, "diff": diff},
    })
}

impl Encoder for Events {
    const TRAILER: &str = "";

    fn begin(&mut self, _: Option<&str>, out: &mut Sse) {
        out.push(json!({"type": "RUN_STARTED", "threadId": self.thread_id, "runId": self.run_id}));
    }

    fn encode(&mut self, event: &ChatEvent, _: bool, out: &mut Sse) {
        if !matches!(
            (event, &self.open),
            (ChatEvent::Text(_), OpenMessage::Text)
                | (ChatEvent::Reasoning(_), OpenMessage::Reasoning(_))
        ) {
            self.close(out);
        }
        self.step_has_message &= !matches!(event, ChatEvent::Step);
        self.step_has_message |=
            matches!(event, ChatEvent::Text(_) | ChatEvent::CallStarted { .. });
        self.has_message |= self.step_has_message;
        // Without a message, the next post would read as if the user had deleted the old answer.
        if event.ends_response() && !self.has_message && !self.id_suffix.is_empty() {
            self.encode(&ChatEvent::Step, false, out);
            out.push(json!({"type": "TEXT_MESSAGE_START", "messageId": self.message_id, "role": "assistant"}));
            out.push(json!({"type": "TEXT_MESSAGE_END", "messageId": self.message_id}));
        }
        let json = match event {
            ChatEvent::Replacing(id) => return self.id_suffix = format!("{REPLACES}{id}"),
            ChatEvent::Step => return self.message_id = new_id("msg") + &self.id_suffix,
            ChatEvent::Restarted { .. } => {
                // A step that has shown nothing has no message, and its id can still be used.
                if !std::mem::take(&mut self.step_has_message) {
                    return;
                }
                let next = format!("{}{RESTARTS}{}{}", new_id("msg"), first_part(&self.message_id), self.id_suffix);
                let void = std::mem::replace(&mut self.message_id, next);
                json!({"type": "CUSTOM", "name": "step_restarted", "value": {"messageId": void}})
            }
            ChatEvent::Text(delta) => {
                if std::mem::replace(&mut self.open, OpenMessage::Text) != OpenMessage::Text {
                    out.push(json!({"type": "TEXT_MESSAGE_START", "messageId": self.message_id, "role": "assistant"}));
                }
                return out.push(with(json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": self.message_id}), "delta", delta));
            }
            ChatEvent::Reasoning(delta) => {
                let id = if let OpenMessage::Reasoning(id) = &self.open { id.clone() } else { new_id("reasoning") };
                if std::mem::replace(&mut self.open, OpenMessage::Reasoning(id.clone())) == OpenMessage::Nothing {
                    out.push(json!({"type": "REASONING_START", "messageId": id}));
                    out.push(json!({"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"}));
                }
                json!({"type": "REASONING_MESSAGE_CONTENT", "messageId": id, "delta": delta})
            }
            ChatEvent::Notice(text) => json!({"type": "CUSTOM", "name": "notice", "value": {"text": text}}),
            ChatEvent::Plan { id, entries } => {
                json!({"type": "ACTIVITY_SNAPSHOT", "messageId": id, "activityType": "plan", "content": {"entries": entries}})
            }
            ChatEvent::File(file) => {
                let (id, content) = shared_file(file);
                json!({"type": "ACTIVITY_SNAPSHOT", "messageId": id, "activityType": FILE_ACTIVITY, "content": content})
            }
            ChatEvent::CallStarted { id, name } => {
                self.streaming.push((id.clone(), false));
                json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": name, "parentMessageId": self.message_id})
            }
            ChatEvent::CallArgs { id, delta } => {
                let Some((_, has_args)) = self.streaming.iter_mut().find(|(open, _)| open == id) else { return };
                *has_args = true;
                json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": delta})
            }
            ChatEvent::Call { id, args, .. } => {
                let Some((_, has_args)) = self.streaming.extract_if(.., |(open, _)| open == id).next() else { return };
                if !has_args {
                    out.push(json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": args}));
                }
                json!({"type": "TOOL_CALL_END", "toolCallId": id})
            }
            ChatEvent::Result { id, status, text, is_from_frontend: false } => {
                let event = json!({"type": "TOOL_CALL_RESULT", "messageId": new_id("msg"), "toolCallId": id, "role": "tool", "metadata": {"status": status}});
                return out.push(with(event, "content", text));
            }
            ChatEvent::Approval(_) | ChatEvent::Decided { .. } | ChatEvent::Answered { .. } | ChatEvent::Result { .. } => return,
            ChatEvent::Pause { approvals, calls } if approvals.is_empty() => self.finished(json!({"type": "success", "pendingToolCallIds": calls})),
            ChatEvent::Pause { approvals, .. } => {
                self.finished(json!({"type": "interrupt", "interrupts": approvals.iter().map(interrupt).collect::<Value>()}))
            }
            ChatEvent::Ended(Outcome::Completed { usage, backup_thread_id, .. }) => {
                let counts = [("inputTokens", usage.prompt_tokens), ("outputTokens", usage.completion_tokens), ("totalTokens", usage.total_tokens)];
                let mut finished = self.finished(json!({"type": "success"}));
                finished["usage"] = json!([counts.into_iter().filter_map(|(name, count)| Some((name, count?))).collect::<Value>()]);
                backup_thread_id.iter().for_each(|id| finished["metadata"] = json!({"backupThreadId": id}));
                finished
            }
            ChatEvent::Ended(Outcome::Stopped(_)) => self.finished(json!({"type": "cancelled"})),
            ChatEvent::Ended(Outcome::Failed(Failure { kind, message, .. })) => json!({"type": "RUN_ERROR", "message": message, "code": kind.as_deref().unwrap_or("error")}),
        };
        out.push(json);
    }
}
