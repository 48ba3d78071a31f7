//! What a frontend has posted, in neither protocol's form.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::content::Content;
use jangate_protocol::json::encoded_len;
use jangate_protocol::threads::{CallStatus, Role, ThreadMessage, TurnEnd};
use jangate_protocol::tools::{ToolDeclaration, advertised_name};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Answer;
use crate::attachments::{AttachmentLimits, Paths, Unsaved};
use crate::json::{self, with};
use crate::messages::{into_text, status};
use crate::new_id;
use crate::params::{FrontendTool, Options, SessionStart, Setting, Tools};

/// The largest message that fits in one line to the runtime, beside the rest of its request.
pub(crate) const MAX_MESSAGE_BYTES: usize = MAX_LINE_BYTES - 4096;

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
    pub question: Option<Arc<ThreadMessage>>,
    /// The attachments of `question`, from [`Self::accept_question`].
    pub unsaved: Vec<Unsaved>,
    /// The results and approvals at the end of the post, for a turn that waits for them.
    pub answers: Vec<Answer>,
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

impl Post {
    /// Refuses what no runtime would take, before it is copied any further.
    pub(crate) fn checked(self) -> Result<Self, String> {
        let prompt = self.system_prompt.as_ref().map_or(0, String::len);
        let tools = encoded_len(&self.tools) + encoded_len(&self.options);
        for (what, bytes, max_bytes) in [
            ("the chat's id", self.chat_id.len(), MAX_NAME_BYTES),
            ("the message's id", self.continued_id.as_ref().map_or(0, String::len), MAX_NAME_BYTES),
            ("the context", encoded_len(&self.context), MAX_MESSAGE_BYTES),
            ("what the session is to start with", prompt + tools, MAX_MESSAGE_BYTES),
        ] {
            if bytes > max_bytes {
                return Err(format!("{what} is over the limit of {max_bytes} bytes"));
            }
        }
        Ok(self)
    }

    /// Refuses a question that no runtime would take, and takes out the attachments that are to be saved.
    pub fn accept_question(&mut self, limits: AttachmentLimits) -> Result<(), String> {
        if let Some(question) = &mut self.question {
            self.unsaved = accept_question(Arc::make_mut(question), limits, MAX_MESSAGE_BYTES)?;
        }
        Ok(())
    }

    pub fn fill_in_paths(&mut self, paths: &Paths) -> Result<(), String> {
        let mut content = self.question.iter_mut().flat_map(|it| &mut Arc::make_mut(it).content);
        content.try_for_each(|it| paths.fill_in(it))
    }

    pub fn is_new_message(&self) -> bool {
        self.question.is_some()
    }

    /// Takes the answers for a turn that waits. The approvals and denials also stay, in case that
    /// turn has ended. The results need not, since they are in the history too.
    pub fn take_answers(&mut self) -> Vec<Answer> {
        let is_decision = |answer: &&Answer| matches!(answer, Answer::Approval { .. });
        let decisions = self.answers.iter().filter(is_decision).cloned().collect();
        std::mem::replace(&mut self.answers, decisions)
    }

    /// Whether it allows a call, which only the turn that asked can run.
    pub fn approves_call(&self) -> bool {
        self.answers.iter().any(|it| matches!(it, Answer::Approval { is_approved: true, .. }))
    }

    /// The size of its question, which stays in memory for as long as its turn runs.
    pub fn question_bytes(&self) -> usize {
        self.question.as_ref().and_then(|it| it.content.as_ref()).map_or(0, Content::bytes)
    }

    /// Whether the post needs nothing from a saved thread.
    pub fn is_first_message(&self) -> bool {
        self.is_whole && self.history.is_empty()
    }

    /// The size of the body that it came in.
    pub fn bytes(&self) -> usize {
        self.history.bytes()
    }

    /// The id of the assistant's message that this post continues, or else a new one.
    pub fn message_id(&self) -> String {
        self.continued_id.clone().unwrap_or_else(|| new_id("msg"))
    }

    /// The JSON of the session options that the post asks for, for a profile to judge.
    pub fn session_options(&self) -> String {
        let options =
            with(with(&self.options, "tools", &self.tools), "systemPrompt", &self.system_prompt);
        let mut text = Vec::with_capacity(encoded_len(&options));
        json::write(&mut text, &options);
        String::from_utf8(text).expect("serde writes UTF-8")
    }

    /// The advertised names of the tools that the frontend runs.
    pub fn tool_names(&self) -> Vec<String> {
        self.tools.iter().map(|tool| advertised_name(&tool.name)).collect()
    }

    /// Moves the options, the tools' schemas and the system prompt out of the post.
    pub fn take_session_start(&mut self, has_threads: bool) -> SessionStart {
        let thread_id = has_threads.then(|| self.chat_id.clone());
        let prompt = self.system_prompt.take();
        SessionStart {
            system_prompt_is_posted: has_threads && prompt.is_some(),
            system_prompt: prompt.map_or(Setting::LeftOut, |it| Setting::Given(Some(it))),
            // Sent even if empty, because the tools belong to the page and not to the thread.
            tools: Some(Tools::Frontend(
                self.tools.iter_mut().map(FrontendTool::take_declaration).collect(),
            )),
            ..SessionStart::new(std::mem::take(&mut self.options), thread_id)
        }
    }

    /// Adds a profile's tools, which replace posted tools of the same names.
    pub fn add_tools(&mut self, tools: impl Iterator<Item = ToolDeclaration>) {
        for tool in tools.map(FrontendTool::from) {
            self.tools.retain(|posted| posted.name != tool.name);
            self.tools.push(tool);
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
    /// Set if the answer was too long to hold: how many calls were dropped from its start. The first
    /// of `steps` then has all of the dropped steps' text.
    pub(crate) unread_calls: Option<usize>,
    pub(crate) approvals: Vec<Answer>,
    /// The ids of the calls whose result may only be a [`Decision`](super::Decision).
    pub(crate) read_as_decisions: HashSet<String>,
    /// The id of the last assistant's message.
    pub(crate) last_id: Option<String>,
    /// It has an assistant's message, if only an empty one.
    pub(crate) has_reply: bool,
    /// From [`super::ChatEvent::Replacing`], if the answer began with that.
    pub(crate) replaces: Option<String>,
    /// How its turn ended, if the frontend knows.
    pub(crate) end: Option<TurnEnd>,
    /// The frontend's stream ended in the middle of the last step.
    pub(crate) broke_off: bool,
}

/// One protocol's way to read its messages.
pub(crate) struct MessageReader {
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
    reader: &'static MessageReader,
}

/// A list of posted messages, split into what is new and the history before it.
pub(crate) struct Conversation {
    pub(crate) system_prompt: Option<String>,
    pub(crate) history: Transcript,
    pub(crate) question: Option<Arc<ThreadMessage>>,
    pub(crate) answers: Vec<Answer>,
    pub(crate) continued_id: Option<String>,
}

impl Conversation {
    /// Each of `posted` must be a slice of `body`.
    pub(crate) fn read<'a>(
        body: &Bytes,
        posted: impl Iterator<Item = &'a RawValue>,
        reader: &'static MessageReader,
    ) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            role: String,
        }
        let mut history =
            Transcript { body: body.clone(), messages: Vec::new(), starts: vec![0], reader };
        let mut system_prompt = String::new();
        for (index, message) in posted.map(|raw| raw.get().as_bytes()).enumerate() {
            let wrong = |why| format!("messages[{index}]: {why}");
            match &*json::parse::<Head>(message).map_err(wrong)?.role {
                "system" | "developer" => {
                    system_prompt += if system_prompt.is_empty() { "" } else { "\n\n" };
                    system_prompt += &(reader.system_text)(message).map_err(wrong)?;
                    continue;
                }
                "user" => history.starts.push(history.messages.len()),
                "assistant" | "tool" => {}
                // Other roles, such as reasoning, add nothing to what the thread has.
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
                starts.pop();
                messages.pop();
                read.question = Some(Arc::new(question));
            }
            _ => {
                let results =
                    last.steps.into_iter().filter_map(|it| as_answer(it, &last.read_as_decisions));
                read.answers = results.chain(last.approvals).collect();
                read.continued_id = last.last_id;
            }
        }
        Ok(read)
    }
}

pub(super) fn accept_question(
    question: &mut ThreadMessage,
    limits: AttachmentLimits,
    max_bytes: usize,
) -> Result<Vec<Unsaved>, String> {
    let Some(content) = &mut question.content else { return Ok(Vec::new()) };
    // With `files`, what is too large for the message is taken out of it.
    if limits.max_file.is_none() {
        check_length("a message", content, max_bytes)?;
    }
    let unsaved = limits.accept(content)?;
    check_length("a message", content, max_bytes).map(|()| unsaved)
}

fn check_length(what: &str, content: &Content, max_bytes: usize) -> Result<(), String> {
    match encoded_len(content) {
        bytes if bytes > max_bytes => {
            Err(format!("{what} of {bytes} bytes is over the limit of {max_bytes}"))
        }
        _ => Ok(()),
    }
}

fn as_answer(step: ThreadMessage, read_as_decisions: &HashSet<String>) -> Option<Answer> {
    let step = sendable(step);
    let reads_as_decision = read_as_decisions.contains(step.tool_call_id.as_ref()?);
    let result = match status(&step) {
        CallStatus::Ok => Ok(step.content?),
        _ => Err(into_text(step.content)),
    };
    Some(Answer::Result { call_id: step.tool_call_id?, result, reads_as_decision })
}

/// Turns a result that the runtime would refuse into the call's error. The frontend posts it again
/// with every message, so refusing it would break the chat for good.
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

    /// The first is whatever comes before any question, and is there even if that is nothing.
    pub(crate) fn exchanges(&self) -> impl DoubleEndedIterator<Item = Result<Exchange, String>> {
        (0..self.starts.len()).map(|index| {
            let end = self.starts.get(index + 1).copied().unwrap_or(self.messages.len());
            let places = &self.messages[self.starts[index]..end];
            let messages: Vec<_> = places.iter().map(|place| &self.body[place.clone()]).collect();
            (self.reader.exchange)(&messages).map_err(|why| format!("messages: {why}"))
        })
    }
}
