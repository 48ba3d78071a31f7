//! What a frontend has posted, in neither protocol's form. No I/O.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use jangate_client::aside::json_len;
use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::content::Content;
use jangate_protocol::threads::{CallStatus, Role, ThreadMessage, TurnEnd};
use jangate_protocol::tools::ToolDeclaration;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::json;
use crate::messages::{into_text, status};
use crate::options::{FrontendTool, Options};

/// A message's share of one line to the runtime.
pub(super) const MAX_MESSAGE_BYTES: usize = MAX_LINE_BYTES - 4096;

pub(crate) const CONTEXT_START: &str = "What the app shows the user now:\n";
const MAX_NAME_BYTES: usize = 1024;

pub struct Post {
    pub chat_id: String,
    pub profile: Option<String>,
    pub(crate) options: Options,
    /// The posted system messages.
    pub system_prompt: Option<String>,
    pub(crate) tools: Vec<FrontendTool>,
    /// All that comes before `question`.
    pub(crate) history: Transcript,
    /// False if the app posts only its last message, and leaves the rest to the saved thread.
    pub(crate) is_whole: bool,
    pub(crate) intent: Intent,
    /// The note about what the app shows, if it shows anything.
    pub(crate) context: Option<ThreadMessage>,
    /// `None` if this post only brings `answers`.
    pub(crate) question: Option<Arc<ThreadMessage>>,
    pub(crate) answers: Vec<Answer>,
    /// The assistant's message that the answers belong to.
    pub(crate) continued_id: Option<String>,
}

/// What the frontend says that it is doing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    Send,
    Regenerate,
    Edit,
}

pub(crate) enum Answer {
    Approval { id: String, is_approved: bool, reason: Option<String> },
    Result { call_id: String, result: Result<Content, String> },
}

impl Post {
    /// Refuses what no runtime would take, before it is copied any further.
    pub(crate) fn checked(self) -> Result<Self, String> {
        let prompt = self.system_prompt.as_ref().map_or(0, String::len);
        let tools = json_len(&self.tools) + json_len(&self.options);
        for (what, bytes, max_bytes) in [
            ("the chat's id", self.chat_id.len(), MAX_NAME_BYTES),
            ("the message's id", self.continued_id.as_ref().map_or(0, String::len), MAX_NAME_BYTES),
            ("the context", json_len(&self.context), MAX_MESSAGE_BYTES),
            ("what the session is to start with", prompt + tools, MAX_MESSAGE_BYTES),
        ] {
            if bytes > max_bytes {
                return Err(format!("{what} is over the limit of {max_bytes} bytes"));
            }
        }
        Ok(self)
    }

    pub fn is_new_message(&self) -> bool {
        self.question.is_some()
    }

    /// They take the place of posted tools of the same names.
    pub fn add_tools(&mut self, tools: impl Iterator<Item = ToolDeclaration>) {
        for tool in tools {
            self.tools.retain(|posted| posted.name != tool.name);
            self.tools.push(tool.into());
        }
    }
}

/// A question and all that answered it.
#[derive(Default)]
pub(crate) struct Exchange {
    /// `None` for what comes before the first question. An error says why it cannot be sent.
    pub(crate) question: Option<Result<ThreadMessage, String>>,
    /// Replies, each followed by the results of its calls.
    pub(crate) steps: Vec<ThreadMessage>,
    /// If it is too long to hold, the calls that `steps` lacks. Those then begin with the text so far.
    pub(crate) unread_calls: Option<usize>,
    pub(crate) approvals: Vec<Answer>,
    pub(crate) last_id: Option<String>,
    /// It has an assistant's message, if only an empty one.
    pub(crate) has_reply: bool,
    /// From [`super::Happening::Replacing`], if the answer began with that.
    pub(crate) replaces: Option<String>,
    /// How its turn ended, if the frontend knows.
    pub(crate) end: Option<TurnEnd>,
}

/// One protocol's way to read its messages.
pub(crate) struct Codec {
    pub(crate) system_text: fn(&[u8]) -> Result<String, String>,
    pub(crate) exchange: fn(&[&[u8]]) -> Result<Exchange, String>,
}

/// A posted history. It stays in the body, and is read an exchange at a time, since most of it is
/// only compared with the saved one.
pub(crate) struct Transcript {
    body: Bytes,
    messages: Vec<Range<usize>>,
    /// Where each exchange starts in `messages`. The first has no question.
    starts: Vec<usize>,
    codec: &'static Codec,
}

/// What a list of posted messages comes to.
pub(crate) struct Conversation {
    pub(crate) system_prompt: Option<String>,
    pub(crate) history: Transcript,
    pub(crate) question: Option<Arc<ThreadMessage>>,
    pub(crate) answers: Vec<Answer>,
    pub(crate) continued_id: Option<String>,
}

impl Conversation {
    /// `posted` lie in `body`.
    pub(crate) fn read<'a>(
        body: &Bytes,
        posted: impl Iterator<Item = &'a RawValue>,
        codec: &'static Codec,
    ) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            role: String,
        }
        let mut history =
            Transcript { body: body.clone(), messages: Vec::new(), starts: vec![0], codec };
        let mut system_prompt = String::new();
        for (index, message) in posted.map(|raw| raw.get().as_bytes()).enumerate() {
            let wrong = |why| format!("messages[{index}]: {why}");
            match &*json::parse::<Head>(message).map_err(wrong)?.role {
                "system" | "developer" => {
                    system_prompt += if system_prompt.is_empty() { "" } else { "\n\n" };
                    system_prompt += &(codec.system_text)(message).map_err(wrong)?;
                    continue;
                }
                "user" => history.starts.push(history.messages.len()),
                "assistant" | "tool" => {}
                // Such as reasoning, which the thread has in its provider's own form.
                _ => continue,
            }
            let start = message.as_ptr().addr() - body.as_ptr().addr();
            history.messages.push(start..start + message.len());
        }
        if history.messages.is_empty() {
            return Err("messages needs a user's message".into());
        }
        let last = history.exchanges().try_fold(Exchange::default(), |before, exchange| {
            drop(before);
            exchange
        })?;
        let system_prompt = Some(system_prompt).filter(|prompt| !prompt.trim().is_empty());
        let mut read = Self {
            system_prompt,
            history,
            question: None,
            answers: Vec::new(),
            continued_id: None,
        };
        let Transcript { messages, starts, .. } = &mut read.history;
        match last.question {
            Some(question) if starts.last() == Some(&(messages.len() - 1)) => {
                let question = question?;
                check_question(&question, MAX_MESSAGE_BYTES)?;
                starts.pop();
                messages.pop();
                read.question = Some(Arc::new(question));
            }
            _ => {
                read.answers =
                    last.steps.into_iter().filter_map(as_answer).chain(last.approvals).collect();
                read.continued_id = last.last_id;
            }
        }
        Ok(read)
    }
}

pub(super) fn check_question(question: &ThreadMessage, max_bytes: usize) -> Result<(), String> {
    let Some(content) = &question.content else { return Ok(()) };
    check_length("a message", content, max_bytes)
        .and_then(|()| content.check_as_input().map_err(|it| it.to_string()))
}

fn check_length(what: &str, content: &Content, max_bytes: usize) -> Result<(), String> {
    match json_len(content) {
        bytes if bytes > max_bytes => {
            Err(format!("{what} of {bytes} bytes is over the limit of {max_bytes}"))
        }
        _ => Ok(()),
    }
}

fn as_answer(step: ThreadMessage) -> Option<Answer> {
    let step = sendable(step);
    let result = match status(&step) {
        CallStatus::Ok => Ok(step.content?),
        _ => Err(into_text(step.content)),
    };
    Some(Answer::Result { call_id: step.tool_call_id?, result })
}

/// A result that the runtime would refuse becomes the call's error, or it would fail every later post.
pub(super) fn sendable(mut step: ThreadMessage) -> ThreadMessage {
    if step.role == Role::Tool
        && let Some(content) = &step.content
        && let Err(why) = check_length("a result", content, MAX_MESSAGE_BYTES)
            .and_then(|()| content.check_parts().map_err(|it| it.to_string()))
    {
        (step.content, step.status) = (Some(Content::Text(why)), Some(CallStatus::Error));
    }
    step
}

impl Transcript {
    pub(super) fn bytes(&self) -> usize {
        self.body.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// At least one, which has no question.
    pub(super) fn exchanges(&self) -> impl DoubleEndedIterator<Item = Result<Exchange, String>> {
        (0..self.starts.len()).map(|index| {
            let end = self.starts.get(index + 1).copied().unwrap_or(self.messages.len());
            let places = &self.messages[self.starts[index]..end];
            let messages: Vec<_> = places.iter().map(|place| &self.body[place.clone()]).collect();
            (self.codec.exchange)(&messages).map_err(|why| format!("messages: {why}"))
        })
    }
}
