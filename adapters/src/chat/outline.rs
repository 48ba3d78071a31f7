//! A saved thread, reduced to what is needed to compare a posted history with it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jangate_protocol::content::{Content, Part, digest};
use jangate_protocol::event::ToolCall;
use jangate_protocol::json::Fingerprint;
use jangate_protocol::threads::{CallStatus, Role, ThreadMessage, TurnEnd};

use super::fingerprints;
use crate::attachments::Paths;
use crate::messages::{is_context_note, is_question, status};

pub struct Outline {
    /// The first has no question.
    pub(super) exchanges: Vec<SavedExchange>,
    pub(super) messages: usize,
    /// Each message's position, by the fingerprint of its id.
    pub(super) positions: HashMap<Fingerprint, usize>,
    /// The notes about what the app shows: each one's position, and the fingerprint of its text.
    pub(super) contexts: Vec<(usize, Fingerprint)>,
    /// The last reply's position and id.
    pub(super) last_reply: Option<(usize, String)>,
    /// The position of the last question or note.
    pub(super) last_input: usize,
    /// Whether some question was saved under an id that a frontend gave it.
    pub(super) has_frontend_ids: bool,
    /// Where its attachments are saved. The gateway adds those of the post.
    pub paths: Paths,
}

/// A question and all that answered it.
#[derive(Default)]
pub(super) struct SavedExchange {
    pub(super) start: usize,
    question: Option<QuestionKey>,
    /// The text of all its replies, without the white space, which frontends trim.
    pub(super) answer: String,
    pub(super) calls: Vec<SavedCall>,
    /// Where its last reply's calls start in `calls`.
    last_step: usize,
    /// Calls that ran in other attempts at this question.
    pub(super) earlier_calls: Vec<SavedCall>,
    /// If so, the frontend was also shown the subagents' calls, which no thread holds.
    pub(super) has_subagents: bool,
    pub(super) end: Option<TurnEnd>,
}

pub(super) struct SavedCall {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) fingerprint: Fingerprint,
    pub(super) status: Option<CallStatus>,
    /// The fingerprint of its result.
    pub(super) result: Option<Fingerprint>,
    /// The position of its result, or of its reply if it has no result.
    pub(super) position: usize,
}

impl SavedCall {
    /// Whether a result can still arrive for it.
    pub(super) fn is_open(&self) -> bool {
        self.status.is_none_or(|status| status == CallStatus::Interrupted)
    }
}

/// What a posted question is matched with a saved one by.
#[derive(Clone, Copy)]
pub(super) struct QuestionKey {
    id: Option<Fingerprint>,
    text: u64,
    /// Of its attachments.
    images: Option<Fingerprint>,
}

impl QuestionKey {
    pub(super) fn of(question: &ThreadMessage) -> Self {
        let (mut text, mut images) = (DefaultHasher::new(), Vec::new());
        match &question.content {
            Some(Content::Parts(parts)) => parts.iter().for_each(|part| match part {
                Part::Text { text: part } if part.trim().is_empty() => {}
                Part::Text { text: part } => part.trim().hash(&mut text),
                attachment => images.extend(attachment.url().map(digest)),
            }),
            Some(Content::Text(whole)) => whole.trim().hash(&mut text),
            None => {}
        }
        let images = (!images.is_empty()).then(|| Fingerprint::of(images));
        Self { id: question.id.as_ref().map(Fingerprint::of), text: text.finish(), images }
    }
}

impl Default for Outline {
    fn default() -> Self {
        Self {
            exchanges: vec![SavedExchange::default()],
            messages: 0,
            positions: HashMap::new(),
            contexts: Vec::new(),
            last_reply: None,
            last_input: 0,
            has_frontend_ids: false,
            paths: Paths::default(),
        }
    }
}

impl Outline {
    pub fn push(&mut self, message: ThreadMessage) {
        let position = self.messages;
        self.messages += 1;
        self.positions.extend(message.id.as_ref().map(|id| (Fingerprint::of(id), position)));
        let uploads = message.content.iter().flat_map(Content::uploads);
        uploads.for_each(|upload| self.paths.add_from_thread(upload));
        if message.role == Role::User {
            self.last_input = position;
        }
        if is_question(&message) {
            self.has_frontend_ids |=
                message.id.as_ref().is_some_and(|id| !is_runtime_id(id, position));
            let earlier_calls = message.earlier_calls.iter().map(|call| SavedCall {
                id: call.id.clone(),
                name: call.name.clone(),
                fingerprint: fingerprints::of_call(&call.name, &call.arguments),
                status: Some(call.status),
                result: Some(fingerprints::of_text(&call.result)),
                position,
            });
            self.exchanges.push(SavedExchange {
                start: position,
                question: Some(QuestionKey::of(&message)),
                earlier_calls: earlier_calls.collect(),
                ..SavedExchange::default()
            });
        }
        let last = self.exchanges.len() - 1;
        let saved = &mut self.exchanges[last];
        saved.end = message.stop_reason.or(saved.end);
        match (message.role, &message.content) {
            (Role::Assistant, _) => {
                saved.last_step = saved.calls.len();
                self.last_reply = message.id.map(|id| (position, id));
                for ToolCall { id, function, .. } in message.tool_calls {
                    saved.has_subagents |= function.name == "dispatch_subagent";
                    let fingerprint = fingerprints::of_call(&function.name, &function.arguments);
                    saved.calls.push(SavedCall {
                        id,
                        name: function.name,
                        fingerprint,
                        status: None,
                        result: None,
                        position,
                    });
                }
                saved.answer.extend(message.content.as_ref().map(without_spaces));
            }
            (Role::Tool, _) => {
                let is_its = |call: &&mut SavedCall| {
                    call.status.is_none() && Some(&call.id) == message.tool_call_id.as_ref()
                };
                if let Some(call) = saved.calls[saved.last_step..].iter_mut().find(is_its) {
                    (call.status, call.position) = (Some(status(&message)), position);
                    call.result = Some(fingerprints::of_result(message.content.as_ref()));
                }
            }
            (_, Some(Content::Text(text))) if is_context_note(&message) => {
                self.contexts.push((position, Fingerprint::of(text)));
            }
            _ => {}
        }
    }

    pub(super) fn last(&self) -> &SavedExchange {
        &self.exchanges[self.exchanges.len() - 1]
    }

    /// How many messages come before that exchange.
    pub(super) fn before(&self, exchange: usize) -> usize {
        self.exchanges.get(exchange).map_or(self.messages, |saved| saved.start)
    }
}

impl SavedExchange {
    pub(super) fn answer_start(&self) -> usize {
        self.start + usize::from(self.question.is_some())
    }

    pub(super) fn has_id_of(&self, posted: QuestionKey) -> bool {
        self.question.is_some_and(|own| own.id.is_some() && own.id == posted.id)
    }

    pub(super) fn has_content_of(&self, posted: QuestionKey) -> bool {
        self.question.is_some_and(|own| (own.text, own.images) == (posted.text, posted.images))
    }

    /// Whether it is the same question. If the id matches, the app may have left the images out.
    pub(super) fn asks(&self, posted: QuestionKey) -> bool {
        self.has_content_of(posted)
            || self.has_id_of(posted)
                && posted.images.is_none()
                && self.question.is_some_and(|own| own.text == posted.text)
    }

    pub(super) fn has_question(&self) -> bool {
        self.question.is_some()
    }

    pub(super) fn was_cut(&self) -> bool {
        matches!(self.end, Some(TurnEnd::Error | TurnEnd::Interrupted))
    }
}

pub(super) fn without_spaces(content: &Content) -> String {
    match content {
        Content::Text(text) => text.split_whitespace().collect(),
        parts => parts.text().split_whitespace().collect(),
    }
}

/// The runtime names a message by a bare UUID, or by its position if it was in a version 1 file.
fn is_runtime_id(id: &str, position: usize) -> bool {
    id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
        || id == format!("m{position}")
}
