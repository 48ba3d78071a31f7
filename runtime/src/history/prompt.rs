//! Turns a history into a request's messages. All repairs are made here, so that a provider accepts
//! any history and none of the repairs is saved.
//!
//! `<SYSTEM>` tells the model that a note is not the user's words. This crate never reads it back.

use std::collections::{HashMap, HashSet};

use jangate_protocol::content::{Content, Part};
use jangate_protocol::event::{FunctionCall, Message, ToolCall};
use jangate_protocol::threads::{CallStatus, EarlierCall, GO_ON_NOTE_ID, Origin};
use jangate_protocol::{excerpt, json};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::entry::{REASONING_CONTENT, mark_as_error, pair};
use super::withhold::Shown;
use super::{Answer, Body, CallResult, History, Input, Summary, marked_text};

/// Mistral demands ids of exactly this many letters or digits. Other providers accept those too.
const ID_LENGTH: usize = 9;
const MAX_NAME_LENGTH: usize = 64;
const MAX_DESCRIBED_CALLS: usize = 50;
const MAX_DESCRIBED_BYTES: usize = 500;
const NO_QUESTION: &str = "<SYSTEM>The conversation begins.</SYSTEM>";
const OUTPUT_REQUEST: &str = "For this request only, your final answer must be one JSON value with no \
    text around it. It must satisfy this JSON Schema:";
const NO_ANSWER: &str = "(I have these results, and have not answered yet.)";

/// Messages in the chat-completions form. A user speaks first, each call has a usable name, an
/// id of its own and one result, and no message is blank.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Prompt {
    pub(crate) messages: Vec<Message>,
    /// The calls whose results are not successes.
    pub(crate) failed_calls: HashSet<String>,
    /// By call, the arguments that are JSON but no object. The messages have `{}` in their place.
    pub(crate) bare_arguments: HashMap<String, String>,
    /// False if the model refuses to cache, or no later request will begin as this one does.
    pub(crate) may_be_cached: bool,
    /// The calls whose results a user message may directly follow.
    may_precede_user: HashSet<String>,
    /// Fields that the model demands on every assistant message, so also on those that we insert.
    filler_fields: Map<String, Value>,
}

impl History {
    /// What `model` is shown.
    pub(crate) fn prompt(&self, system: &str, model: &str) -> Prompt {
        let prompt =
            Prompt { may_be_cached: !self.lasting_remedy(model).no_cache, ..Prompt::new(system) };
        let date = self.first_date();
        let mut builder =
            PromptBuilder { prompt, model, ids: HashSet::new(), date, question: (1, None) };
        if let Some(Summary { text, .. }) = &self.summary {
            builder.note(&format!("A summary of the conversation so far:\n{text}"));
        }
        builder.note_new_date(self.last_summarised_date());
        if let Some(schema) = self.summarised_output_schema() {
            builder.note(&format!("{OUTPUT_REQUEST}\n{schema}"));
        }
        let shown = self.shown_to(model);
        let mut rest = &shown[..];
        while let Some((first, after)) = rest.split_first() {
            rest = after;
            match &first.entry.body {
                Body::Input(input) => builder.input(first, input),
                Body::Answer(answer) => {
                    let count = rest.iter().map_while(|it| it.entry.result()).count();
                    builder.answer(first, answer, &rest[..count]);
                    rest = &rest[count..];
                }
                Body::Result(result) => builder.unmatched_result(first, result),
            }
        }
        builder.prompt
    }

    /// The running turn's schema, if the summary has taken the place of its question.
    fn summarised_output_schema(&self) -> Option<&str> {
        let running = self.entries.iter().enumerate().rev().take_while(|(_, it)| it.end.is_none());
        let mut summarised = running.filter(|(index, _)| self.first + index < self.covered());
        summarised.find_map(|(_, entry)| entry.output_schema())
    }
}

struct PromptBuilder<'a> {
    prompt: Prompt,
    model: &'a str,
    ids: HashSet<String>,
    /// The date that the model was last told.
    date: Option<&'a str>,
    /// Where the last question is among the messages, and the output schema that was shown with it.
    question: (usize, Option<&'a str>),
}

impl<'a> PromptBuilder<'a> {
    fn note(&mut self, text: &str) {
        self.prompt.add_user(Content::Text(format!("<SYSTEM>{text}</SYSTEM>")));
    }

    fn note_new_date(&mut self, date: Option<&'a str>) {
        if let Some(today) = date.filter(|_| date != self.date) {
            self.note(&format!("Today is {today}."));
            self.date = date;
        }
    }

    fn input(&mut self, shown: &Shown, input: &'a Input) {
        let follows_result = matches!(self.prompt.messages.last(), Some(Message::Tool { .. }));
        if follows_result
            && input.origin == Some(Origin::Note)
            && shown.entry.id.starts_with(GO_ON_NOTE_ID)
        {
            return self.go_on(shown, input);
        }
        self.note_new_date(input.background.date.as_deref());
        if let Some(recalled) = input.background.recalled_note() {
            self.note(&shown.cut(&recalled));
        }
        if let Some(schema) = &input.output_schema {
            self.note(&format!("{OUTPUT_REQUEST}\n{}", shown.cut(schema)));
        }
        let content = shown.content(&input.content);
        if input.origin == Some(Origin::Note) {
            return self.note(&content.plain());
        }
        if !input.earlier_calls.is_empty() {
            self.note(&shown.calls(&input.earlier_calls));
        }
        self.question = (self.prompt.messages.len(), input.output_schema.as_deref());
        self.prompt.add_user(content);
    }

    /// The model answers the results as if they had come within one turn. So the turn's schema goes
    /// with the question, where that turn would have had it.
    fn go_on(&mut self, shown: &Shown, input: &'a Input) {
        let (at, known) = self.question;
        if let Some(schema) = input.output_schema.as_deref().filter(|it| Some(*it) != known) {
            self.note(&format!("{OUTPUT_REQUEST}\n{}", shown.cut(schema)));
            self.prompt.messages[at..].rotate_right(1);
            self.question = (at + 1, Some(schema));
        }
    }

    fn unmatched_result(&mut self, shown: &Shown, result: &CallResult) {
        self.note(&format!("A tool returned: {}", shown.cut(&marked_text(result))));
    }

    fn answer(&mut self, shown: &Shown, answer: &Answer, results: &[Shown]) {
        let results = results
            .iter()
            .filter_map(|it| it.entry.result().map(|result| (&*result.call_id, (it, result))));
        let (results, unmatched) = pair(&answer.calls, results);
        let is_own = answer.author.as_deref() == Some(self.model);
        let if_wanted =
            |fields: &Map<_, _>| if shown.has_reasoning { fields.clone() } else { Map::new() };
        let calls = answer.calls.iter().map(|call| {
            let id = self.id(&call.id, is_own);
            let arguments = self.arguments(&id, shown.arguments(&call.arguments));
            let function = FunctionCall { name: name(&call.name), arguments };
            ToolCall { id, function, extra: if_wanted(&call.attached), ..ToolCall::default() }
        });
        let tool_calls: Vec<ToolCall> = calls.collect();
        let ids: Vec<String> = tool_calls.iter().map(|call| call.id.clone()).collect();
        let text = answer.content.as_ref().map(|content| shown.cut(&content.text()));
        let content = text.filter(|text| !text.trim().is_empty()).map(Content::Text);
        if content.is_some() || !tool_calls.is_empty() {
            if self.prompt.messages.len() == 1 {
                self.prompt.add_user(NO_QUESTION.into());
            }
            let mut extra = if_wanted(&answer.reasoning);
            if shown.needs_reasoning_content {
                let saved = answer.reasoning.get(REASONING_CONTENT).cloned();
                extra.insert(REASONING_CONTENT.into(), saved.unwrap_or_else(|| "".into()));
                self.prompt.filler_fields.insert(REASONING_CONTENT.into(), "".into());
            }
            self.prompt.messages.push(Message::Assistant { content, tool_calls, extra });
        }
        let unanswered = CallResult::unanswered(String::new());
        for (id, result) in ids.into_iter().zip(results) {
            let (shown, result) = result.unwrap_or((shown, &unanswered));
            let mut content = shown.content(&result.content);
            if result.status != CallStatus::Ok {
                mark_as_error(&mut content);
                self.prompt.failed_calls.insert(id.clone());
            }
            self.prompt.may_precede_user.extend(shown.may_precede_user.then(|| id.clone()));
            self.prompt.messages.push(Message::Tool { tool_call_id: id, content });
        }
        unmatched.into_iter().for_each(|(shown, result)| self.unmatched_result(shown, result));
    }

    /// Servers parse the arguments in a history, and refuse all but an object.
    fn arguments(&mut self, call_id: &str, saved: String) -> String {
        let text = json::repaired(saved);
        if serde_json::from_str::<IgnoredAny>(&text).is_ok() {
            if text.trim_start().starts_with('{') {
                return text;
            }
            self.prompt.bare_arguments.insert(call_id.into(), text);
        }
        "{}".into()
    }

    /// A model accepts its own ids. Others are replaced by a hash, which is the same in each request.
    fn id(&mut self, saved: &str, is_own: bool) -> String {
        let suits_all =
            saved.len() == ID_LENGTH && saved.bytes().all(|it| it.is_ascii_alphanumeric());
        let mut id = saved.to_owned();
        let mut suits = suits_all || is_own && !id.is_empty();
        while !suits || !self.ids.insert(id.clone()) {
            let hash = Sha256::digest(format!("{} {id}", self.ids.len()));
            (id, suits) = (hex::encode(hash)[..ID_LENGTH].into(), true);
        }
        id
    }
}

/// A model can make up a tool name that its own provider then refuses in the history.
fn name(saved: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    if saved.is_empty() {
        "_".into()
    } else {
        saved.chars().take(MAX_NAME_LENGTH).map(plain).collect()
    }
}

/// Tells a model of calls that it cannot see, so that it does not repeat them by accident.
pub(crate) fn describe_calls(calls: &[EarlierCall]) -> String {
    let mut text = "These tool calls were already made, in work that is not shown here. \
                    Their effects stand, so repeat one only if that is safe or asked for."
        .to_owned();
    let skipped = calls.len().saturating_sub(MAX_DESCRIBED_CALLS);
    if skipped > 0 {
        text += &format!("\n- {skipped} calls that are not listed, and then:");
    }
    for EarlierCall { name, arguments, status, result, .. } in &calls[skipped..] {
        let [name, arguments, result] =
            [name, arguments, result].map(|it| excerpt(it, MAX_DESCRIBED_BYTES));
        text += &match status {
            CallStatus::Ok => format!("\n- {name} {arguments} returned: {result}"),
            CallStatus::Interrupted => {
                format!("\n- {name} {arguments} was interrupted, and may have run")
            }
            CallStatus::Error | CallStatus::Denied => {
                format!("\n- {name} {arguments} failed: {result}")
            }
        };
    }
    text
}

impl Prompt {
    pub(crate) fn new(system: &str) -> Self {
        Self { messages: vec![Message::System { content: system.into() }], ..Self::default() }
    }

    pub(crate) fn add_user(&mut self, content: Content) {
        self.messages.push(Message::User { content });
    }

    /// Templates such as Gemma's and Mistral's insist that the user and the assistant take turns,
    /// whichever API they are served by.
    pub(crate) fn alternate_roles(&mut self) {
        for message in std::mem::take(&mut self.messages) {
            match (self.messages.last_mut(), message) {
                (Some(Message::User { content: earlier }), Message::User { content }) => {
                    join(earlier, content)
                }
                (Some(Message::Tool { tool_call_id, .. }), user @ Message::User { .. })
                    if !self.may_precede_user.contains(tool_call_id) =>
                {
                    let (content, extra) = (Some(NO_ANSWER.into()), self.filler_fields.clone());
                    self.messages.extend([
                        Message::Assistant { content, tool_calls: Vec::new(), extra },
                        user,
                    ]);
                }
                (
                    Some(Message::Assistant {
                        content: Some(said),
                        tool_calls: calls,
                        extra: reasoning,
                    }),
                    Message::Assistant { content, tool_calls, extra },
                ) => {
                    content.into_iter().for_each(|more| join(said, more));
                    (*calls, *reasoning) = (tool_calls, extra);
                }
                (_, message) => self.messages.push(message),
            }
        }
    }

    /// For chat completions, where a tool message cannot hold an image or a PDF. Those follow in a user
    /// message after the last of a step's results, because nothing may stand between those.
    pub(crate) fn move_tool_images(&mut self) {
        let mut moved = Vec::new();
        let mut messages = std::mem::take(&mut self.messages).into_iter().peekable();
        while let Some(mut message) = messages.next() {
            if let Message::Tool { tool_call_id, content } = &mut message
                && content.attachments().next().is_some()
            {
                let kind = if content.files().next().is_some() { "File" } else { "Image" };
                moved.push(Part::Text { text: format!("{kind} from tool call {tool_call_id}:") });
                moved.extend(content.attachments().cloned());
                *content = Content::Text(content.plain());
            }
            self.messages.push(message);
            if !moved.is_empty() && !matches!(messages.peek(), Some(Message::Tool { .. })) {
                self.add_user(Content::Parts(std::mem::take(&mut moved)));
            }
        }
        self.alternate_roles();
    }
}

fn join(earlier: &mut Content, later: Content) {
    match (&mut *earlier, later) {
        (Content::Text(text), Content::Text(more)) => text.extend(["\n\n", &more]),
        (_, later) => {
            let mut all = std::mem::replace(earlier, Content::Parts(Vec::new())).into_parts();
            all.extend(later.into_parts());
            *earlier = Content::Parts(all);
        }
    }
}
