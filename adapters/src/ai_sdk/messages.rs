//! `UIMessage`s, in and out.

use jangate_protocol::content::{Content, ERROR_PREFIX, Part};
use jangate_protocol::event::Message;
use jangate_protocol::tools::{Capability, ToolDeclaration};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::chat::{Answer, History, Post};
use crate::history::{self, DENIED, PostedCall, as_text, as_value, is_note, result_of, shown_name};
use crate::run::Options;

/// An app may add keys of its own to the body.
#[derive(Deserialize)]
struct Body {
    id: String,
    messages: Option<Vec<UiMessage>>,
    /// From an app that posts only its last message.
    message: Option<UiMessage>,
    /// With `message`: why it is posted, and which message that is about.
    trigger: Option<String>,
    #[serde(rename = "messageId")]
    message_id: Option<String>,
    profile: Option<String>,
    #[serde(default)]
    tools: Value,
    #[serde(flatten)]
    options: Options,
}

#[derive(Deserialize)]
struct UiMessage {
    id: Option<String>,
    role: Role,
    parts: Vec<UiPart>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Role {
    System,
    User,
    Assistant,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UiPart {
    #[serde(rename = "type")]
    kind: String,
    text: String,
    media_type: String,
    url: String,
    tool_call_id: String,
    tool_name: String,
    state: String,
    input: Value,
    output: Value,
    error_text: String,
    approval: Value,
}

impl UiPart {
    fn tool(&self) -> Option<&str> {
        self.kind.strip_prefix("tool-").or((self.kind == "dynamic-tool").then_some(&self.tool_name))
    }

    fn result(&self) -> Option<Result<Content, String>> {
        match &*self.state {
            "output-available" => Some(Ok(Content::Text(as_text(&self.output)))),
            "output-error" => Some(Err(self.error_text.clone())),
            _ => (self.approval["approved"] == false).then(|| Err(DENIED.into())),
        }
    }

    fn answer(&self) -> Option<Answer> {
        if self.state == "approval-responded" {
            let id = self.approval["id"].as_str()?.into();
            return Some(Answer::Approval { id, is_approved: self.approval["approved"] == true });
        }
        Some(Answer::Result { call_id: self.tool_call_id.clone(), result: self.result()? })
    }
}

impl UiMessage {
    fn text(&self) -> String {
        self.parts.iter().filter(|part| part.kind == "text").map(|part| &*part.text).collect()
    }

    fn question(&self) -> Result<Content, String> {
        let part = |part: &UiPart| match &*part.kind {
            "text" if !part.text.trim().is_empty() => {
                Some(Ok(Part::Text { text: part.text.clone() }))
            }
            "file" if part.media_type.starts_with("image/") => {
                Some(Ok(history::image(part.url.clone())))
            }
            "file" => Some(Err(format!(
                "a file of the type `{:.100}` cannot be sent; only images can",
                part.media_type
            ))),
            _ => None,
        };
        let content =
            history::content(self.parts.iter().filter_map(part).collect::<Result<_, _>>()?);
        content.check_as_input().map(|()| content)
    }

    fn replies(&self) -> Vec<Message> {
        let step = |parts: &[UiPart]| {
            let text =
                parts.iter().filter(|part| part.kind == "text").map(|part| &*part.text).collect();
            let call = |part: &UiPart| {
                Some(PostedCall {
                    name: part.tool()?.into(),
                    args: part.input.clone(),
                    result: part.result(),
                })
            };
            history::reply(text, parts.iter().filter_map(call).collect())
        };
        self.parts.split(|part| part.kind == "step-start").flat_map(step).collect()
    }
}

/// Declarations by name, or a list of them.
fn tools(posted: Value) -> Result<Vec<ToolDeclaration>, String> {
    let named: Vec<(Value, Value)> = match posted {
        Value::Null => Vec::new(),
        Value::Object(tools) => tools.into_iter().map(|(name, tool)| (name.into(), tool)).collect(),
        Value::Array(tools) => tools.into_iter().map(|tool| (tool["name"].clone(), tool)).collect(),
        _ => return Err("tools must be an object or a list".into()),
    };
    let declare = |(name, tool): (Value, Value)| {
        let needs_approval = tool["needsApproval"] == true || tool["capability"] == "actuator";
        Ok(ToolDeclaration {
            name: name.as_str().ok_or("each tool needs a name")?.trim().into(),
            description: tool["description"].as_str().map(String::from),
            parameters: tool.get("inputSchema").or(tool.get("parameters")).cloned(),
            capability: Some(if needs_approval { Capability::Actuator } else { Capability::Read }),
        })
    };
    named.into_iter().map(declare).collect()
}

pub fn read(body: &[u8]) -> Result<Post, String> {
    let Body { id, messages, message, trigger, message_id, profile, tools: posted_tools, options } =
        crate::parse(body)?;
    let is_whole = messages.is_some();
    let (system, messages): (Vec<_>, Vec<_>) =
        messages.into_iter().flatten().chain(message).partition(|it| it.role == Role::System);
    let (last, earlier) = messages.split_last().ok_or("messages needs a user's message")?;
    let is_new = last.role == Role::User;
    let mut history = Vec::new();
    for message in if is_new { earlier } else { &messages } {
        match (&message.role, message.question()) {
            (Role::User, Ok(content)) => history.push(Message::User { content }),
            // It was refused when it was new, and must not fail every later post too.
            (Role::User, Err(_)) => {}
            _ => history.extend(message.replies()),
        }
    }
    let history = match () {
        () if is_whole => History::Posted(history),
        () if !is_new => History::SavedWithAnswer(history),
        () if trigger.as_deref() == Some("regenerate-message") => History::SavedBeforeInput,
        () if message_id.is_some() => return Err("to edit a message, post all `messages`".into()),
        () => History::Saved,
    };
    Ok(Post {
        chat_id: id,
        profile,
        options,
        system_prompt: Some(system.iter().map(UiMessage::text).collect::<Vec<_>>().join("\n\n"))
            .filter(|it| !it.trim().is_empty()),
        tools: tools(posted_tools)?,
        history,
        context: String::new(),
        input: is_new.then(|| last.question()).transpose()?,
        answers: last
            .parts
            .iter()
            .filter(|part| part.tool().is_some())
            .filter_map(UiPart::answer)
            .collect(),
        continued_id: last.id.clone().filter(|_| !is_new),
    })
}

/// All of a turn's steps are one message, as they were when they streamed.
pub(crate) fn export(messages: &[Message]) -> Value {
    let mut exported: Vec<(usize, &str, Vec<Value>)> = Vec::new();
    for (position, message) in messages.iter().enumerate().filter(|(_, message)| !is_note(message))
    {
        match message {
            Message::User { content } => {
                let part = |part| match part {
                    Part::Text { text } => json!({"type": "text", "text": text}),
                    Part::ImageUrl { image_url } => {
                        let kind = image_url.url.trim_start_matches("data:").split(';').next();
                        json!({"type": "file", "mediaType": kind, "url": image_url.url})
                    }
                };
                exported.push((
                    position,
                    "user",
                    history::parts(content).into_iter().map(part).collect(),
                ));
            }
            Message::Assistant { content, tool_calls, .. } => {
                let mut parts = vec![json!({"type": "step-start"})];
                parts.extend(
                    content
                        .iter()
                        .map(|said| json!({"type": "text", "text": said.text(), "state": "done"})),
                );
                parts.extend(tool_calls.iter().map(|call| {
                    let result = result_of(messages, position, &call.id).map(Content::plain).unwrap_or_default();
                    let (state, key, outcome) = match result.strip_prefix(ERROR_PREFIX) {
                        Some(why) => ("output-error", "errorText", json!(why)),
                        None => ("output-available", "output", as_value(&result)),
                    };
                    json!({
                        "type": format!("tool-{}", shown_name(&call.function.name)), "toolCallId": format!("{}-{position}", call.id),
                        "state": state, "input": as_value(&call.function.arguments), key: outcome, "providerExecuted": true,
                    })
                }));
                match exported.last_mut() {
                    Some((_, "assistant", earlier)) => earlier.extend(parts),
                    _ => exported.push((position, "assistant", parts)),
                }
            }
            Message::System { .. } | Message::Tool { .. } => {}
        }
    }
    exported.into_iter().map(|(position, role, parts)| json!({"id": format!("saved-{position}"), "role": role, "parts": parts})).collect()
}
