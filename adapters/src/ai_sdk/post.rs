//! What `useChat` posts.

use bytes::Bytes;
use jangate_protocol::content::{Content, Part};
use jangate_protocol::event::ToolCall;
use jangate_protocol::json::check_values;
use jangate_protocol::threads::{CallStatus, ThreadMessage, TurnEnd};
use jangate_protocol::tools::{Capability, MAX_HOST_TOOLS};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::VOID_STEP;
use crate::chat::{Answer, Conversation, Exchange, Intent, MessageReader, Post, Steps};
use crate::json::{self, List, Members, Messages, as_text, parse, parse_post};
use crate::params::FrontendTool;
use crate::tool_names::declared_name;
use crate::{attachments, messages, new_id};

/// An app may add keys of its own to the body.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    id: String,
    #[serde(borrow)]
    messages: Option<Messages<'a>>,
    /// From an app that posts only its last message.
    message: Option<&'a RawValue>,
    /// Why this is posted, and which message that is about.
    trigger: Option<String>,
    message_id: Option<String>,
    profile: Option<String>,
    tools: Option<&'a RawValue>,
    /// assistant-ui's instructions. Any value but a string is some other app's own.
    system: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tool {
    description: Option<String>,
    input_schema: Option<Box<RawValue>>,
    /// assistant-ui's name for the schema.
    parameters: Option<Box<RawValue>>,
    needs_approval: Option<bool>,
}

#[derive(Deserialize)]
struct UiMessage<'a> {
    id: Option<String>,
    role: String,
    #[serde(borrow)]
    parts: &'a RawValue,
    metadata: Option<&'a RawValue>,
}

/// What the gateway's own chunks and exports put in a message's metadata. An app may put anything there.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MessageMetadata {
    replaces: Option<String>,
    stop_reason: Option<TurnEnd>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UiPart<'a> {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    media_type: Option<String>,
    url: Option<String>,
    filename: Option<String>,
    tool_call_id: Option<String>,
    tool_name: Option<String>,
    state: Option<String>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    output: Option<&'a RawValue>,
    error_text: Option<String>,
    approval: Option<Box<Approval>>,
    /// An export puts the status here.
    call_provider_metadata: Option<ProviderMetadata>,
}

#[derive(Deserialize)]
struct Approval {
    id: Option<String>,
    approved: Option<bool>,
    reason: Option<String>,
}

#[derive(Deserialize)]
struct ProviderMetadata {
    jangate: Option<OwnMetadata>,
}

#[derive(Deserialize)]
struct OwnMetadata {
    status: CallStatus,
}

impl UiPart<'_> {
    fn tool(&self) -> Option<&str> {
        self.kind
            .strip_prefix("tool-")
            .or(self.tool_name.as_deref().filter(|_| self.kind == "dynamic-tool"))
    }

    fn result(&mut self) -> Option<(CallStatus, Content)> {
        let approval = self.approval.as_deref();
        let known_status =
            self.call_provider_metadata.as_ref().and_then(|it| Some(it.jangate.as_ref()?.status));
        match self.state.as_deref().unwrap_or_default() {
            "output-available" => Some((
                CallStatus::Ok,
                Content::Text(as_text(self.output.unwrap_or(RawValue::NULL))),
            )),
            "output-error" => {
                let why = Content::Text(self.error_text.take().unwrap_or_default());
                Some((known_status.unwrap_or(CallStatus::Error), why))
            }
            state if state == "output-denied" || approval?.approved == Some(false) => {
                let text = match approval.and_then(|it| it.reason.as_deref()) {
                    // An export gives the saved result's whole text as the reason.
                    Some(text) if known_status == Some(CallStatus::Denied) => text.into(),
                    reason => messages::denial(reason),
                };
                Some((CallStatus::Denied, text))
            }
            _ => None,
        }
    }

    fn decision(self) -> Option<Answer> {
        let Approval { id, approved, reason } = *self.approval?;
        (self.state? == "approval-responded").then_some(Answer::Approval {
            id: id?,
            is_approved: approved == Some(true),
            reason,
        })
    }

    fn into_input(self) -> Option<Part> {
        match &*self.kind {
            "text" => {
                self.text.filter(|text| !text.trim().is_empty()).map(|text| Part::Text { text })
            }
            "file" => {
                let label = self.media_type.unwrap_or_default();
                Some(attachments::posted(&label, self.filename, self.url.unwrap_or_default()))
            }
            _ => None,
        }
    }
}

/// The parts from one `step-start` to the next.
#[derive(Default)]
struct Step {
    text: String,
    calls: Vec<ToolCall>,
    results: Vec<ThreadMessage>,
}

impl Step {
    fn add(&mut self, part: &mut UiPart) -> Result<(), String> {
        match part.text.take().filter(|_| part.kind == "text") {
            Some(first) if self.text.is_empty() => self.text = first,
            more => self.text.extend(more),
        }
        let Some(name) = part.tool().map(String::from) else { return Ok(()) };
        let id = part.tool_call_id.take().unwrap_or_else(|| new_id("call"));
        self.results
            .extend(part.result().map(|(status, it)| messages::result(id.clone(), status, it)));
        let arguments = part.input.map(RawValue::get).filter(|json| json.starts_with('{'));
        self.calls.push(messages::call(id, name, arguments.unwrap_or("{}").into()));
        Steps::check_size(self.calls.len() + self.results.len())
    }

    /// One posted message becomes several replies, and only the first takes its `id`.
    fn end(self, id: &mut Option<String>, steps: &mut Steps) -> Result<(), String> {
        let Some(reply) = messages::reply(None, self.text, self.calls) else { return Ok(()) };
        let step = steps.next();
        steps.begin(ThreadMessage { id: id.take(), ..reply })?;
        self.results.into_iter().try_for_each(|result| steps.add_to(step, result))
    }
}

impl<'a> UiMessage<'a> {
    fn all_parts(&self) -> Result<List<UiPart<'a>>, String> {
        json::read(self.parts).map_err(|why| format!("parts: {why}"))
    }

    fn into_question(self, parts: List<UiPart>) -> ThreadMessage {
        let parts = parts.into_iter().filter_map(UiPart::into_input).collect();
        messages::question(self.id, messages::content(parts))
    }

    fn add_steps_to(mut self, exchange: &mut Exchange, steps: &mut Steps) -> Result<(), String> {
        exchange.last_id.clone_from(&self.id);
        let MessageMetadata { replaces, stop_reason } =
            self.metadata.and_then(|it| parse(it.get().as_bytes()).ok()).unwrap_or_default();
        let (mut step, mut broke_off) = (Step::default(), false);
        let read = json::for_each(self.parts, |mut part: UiPart| {
            broke_off = matches!(part.state.as_deref(), Some("streaming" | "input-streaming"));
            if part.kind == "step-start" {
                std::mem::take(&mut step).end(&mut self.id, steps)?;
            }
            if part.kind == VOID_STEP {
                step = Step::default();
            }
            step.add(&mut part)?;
            exchange.approvals.extend(part.decision());
            Steps::check_size(exchange.approvals.len())
        });
        read.map_err(|why| format!("parts: {why}"))?;
        exchange.has_reply = true;
        exchange.broke_off = broke_off && !(step.text.is_empty() && step.calls.is_empty());
        exchange.replaces = exchange.replaces.take().or(replaces);
        exchange.end = stop_reason.or(broke_off.then_some(TurnEnd::Interrupted));
        step.end(&mut self.id, steps)
    }
}

static MESSAGE_READER: MessageReader = MessageReader {
    system_text: |message| {
        let parts = parse::<UiMessage>(message)?.all_parts()?.into_iter();
        Ok(parts.filter(|part| part.kind == "text").filter_map(|part| part.text).collect())
    },
    exchange: |posted| {
        let (mut exchange, mut steps) = (Exchange::default(), Steps::default());
        for message in posted {
            let message: UiMessage = parse(message)?;
            match &*message.role {
                "user" => {
                    let parts = message.all_parts()?;
                    exchange.question = Some(Ok(message.into_question(parts)));
                }
                "assistant" => message.add_steps_to(&mut exchange, &mut steps)?,
                _ => return Err("a role is system, user or assistant".into()),
            }
        }
        Ok(steps.finish(exchange))
    },
};

fn tools(posted: &RawValue) -> Result<Vec<FrontendTool>, String> {
    check_values(posted.get()).map_err(|error| error.to_string())?;
    let Members::<Tool, MAX_HOST_TOOLS>(tools) = json::read(posted)?;
    let declare = |(name, tool): (String, Tool)| FrontendTool {
        name: declared_name(name.trim()),
        description: tool.description,
        parameters: tool.input_schema.or(tool.parameters),
        capability: if tool.needs_approval == Some(true) {
            Capability::Actuator
        } else {
            Capability::Read
        },
    };
    Ok(tools.into_iter().map(declare).collect())
}

pub fn read(body: &Bytes) -> Result<Post, String> {
    let Body { id, messages, message, trigger, message_id, profile, tools: posted_tools, system } =
        parse_post(body)?;
    let is_whole = messages.is_some();
    let Conversation { system_prompt, history, question, answers, continued_id } =
        Conversation::read(body, messages.into_iter().flatten().chain(message), &MESSAGE_READER)?;
    let system = system.filter(|it| it.get().starts_with('"')).map(as_text);
    let system_prompt = (system.filter(|text| !text.trim().is_empty()).into_iter())
        .chain(system_prompt)
        .reduce(|first, rest| first + "\n\n" + &rest);
    let intent = match (&question, message_id) {
        _ if trigger.as_deref() == Some("regenerate-message") => Intent::Regenerate,
        (Some(_), Some(_)) if !is_whole => {
            return Err("to edit a message, post all `messages`".into());
        }
        (Some(question), id @ Some(_)) if question.id == id => Intent::Edit,
        _ => Intent::Send,
    };
    Post {
        chat_id: id,
        profile,
        options: parse(body)?,
        system_prompt,
        tools: posted_tools.map_or(Ok(Vec::new()), tools).map_err(|why| format!("tools: {why}"))?,
        history,
        is_whole,
        intent,
        context: None,
        question,
        unsaved: Vec::new(),
        answers,
        continued_id,
    }
    .checked()
}
