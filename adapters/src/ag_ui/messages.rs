//! AG-UI's messages, in and out.

use jangate_protocol::content::{Content, Part};
use jangate_protocol::event::{Message, ToolCall};
use jangate_protocol::tools::{Capability, ToolDeclaration};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Events;
use crate::chat::{Answer, History, Post};
use crate::history::{self, PostedCall, as_text, as_value, is_note, result_of, shown_name};
use crate::run::Options;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Input {
    thread_id: String,
    run_id: String,
    messages: Vec<Posted>,
    tools: Option<Vec<Tool>>,
    context: Option<Vec<Context>>,
    forwarded_props: Option<Props>,
    resume: Option<Vec<Resume>>,
}

#[derive(Default, Deserialize)]
struct Props {
    profile: Option<String>,
    #[serde(flatten)]
    options: Options,
}

#[derive(Deserialize)]
struct Tool {
    name: String,
    description: Option<String>,
    parameters: Option<Value>,
}

#[derive(Deserialize)]
struct Context {
    description: String,
    value: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resume {
    interrupt_id: String,
    status: String,
    #[serde(default)]
    payload: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Posted {
    role: String,
    #[serde(default)]
    content: Value,
    tool_calls: Option<Vec<ToolCall>>,
    tool_call_id: Option<String>,
    error: Option<String>,
}

impl Posted {
    fn content(&self) -> Result<Content, String> {
        let Some(parts) = self.content.as_array() else {
            return Ok(self.content.as_str().unwrap_or_default().into());
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let encoded = |kind: &Value, data: &Value| {
            history::image(format!("data:{};base64,{}", text(kind), text(data)))
        };
        let part = |part: &Value| match (part["type"].as_str(), &part["source"]) {
            (Some("text"), _) => Ok(Part::Text { text: text(&part["text"]) }),
            (Some("image"), source) if source["type"] == "data" => {
                Ok(encoded(&source["mimeType"], &source["value"]))
            }
            (Some("image"), source) => Ok(history::image(text(&source["value"]))),
            (kind, _) => Err(format!(
                "content of the type `{:.100}` cannot be sent; only text and images can",
                kind.unwrap_or_default()
            )),
        };
        parts.iter().map(part).collect::<Result<_, _>>().map(history::content)
    }

    fn question(&self) -> Result<Content, String> {
        self.content().and_then(|content| content.check_as_input().map(|()| content))
    }

    fn result(&self) -> Result<Content, String> {
        self.error.clone().map_or_else(|| self.content(), Err)
    }
}

pub fn read(body: &[u8]) -> Result<(Post, Events), String> {
    let Input { thread_id, run_id, messages, tools, context, forwarded_props, resume } =
        crate::parse(body)?;
    let of_role =
        |roles: &'static [&str]| messages.iter().filter(move |it| roles.contains(&&*it.role));
    let system: Vec<String> =
        of_role(&["system", "developer"]).map(|it| as_text(&it.content)).collect();
    let mut said: Vec<&Posted> = of_role(&["user", "assistant", "tool"]).collect();
    let input = said.pop_if(|last| last.role == "user").map(Posted::question).transpose()?;
    if input.is_none() && said.is_empty() {
        return Err("messages needs a user's message".into());
    }

    let (mut history, mut answers) = (Vec::new(), Vec::new());
    // A call's result is in its own exchange, which keeps this linear.
    for exchange in said.chunk_by(|_, next| next.role != "user") {
        let results =
            exchange.iter().filter_map(|it| Some((it.tool_call_id.clone()?, it.result())));
        let results: std::collections::HashMap<_, _> = results.collect();
        for message in exchange {
            let call = |call: &ToolCall| PostedCall {
                name: call.function.name.clone(),
                args: as_value(&call.function.arguments),
                result: results.get(&call.id).cloned(),
            };
            match &*message.role {
                // One that was refused when it was new must not fail every later run too.
                "user" => {
                    history.extend(message.question().ok().map(|content| Message::User { content }))
                }
                "assistant" => history.extend(history::reply(
                    message.content()?.text(),
                    message.tool_calls.iter().flatten().map(call).collect(),
                )),
                _ => {}
            }
        }
        answers = results
            .into_iter()
            .map(|(call_id, result)| Answer::Result { call_id, result })
            .collect();
    }
    answers.extend(resume.into_iter().flatten().map(|Resume { interrupt_id, status, payload }| {
        Answer::Approval {
            id: interrupt_id,
            is_approved: status == "resolved" && (payload == true || payload["approved"] == true),
        }
    }));

    let declare = |Tool { name, description, parameters }| ToolDeclaration {
        name: name.trim().into(),
        description,
        parameters,
        capability: Some(Capability::Read),
    };
    let Props { profile, options } = forwarded_props.unwrap_or_default();
    let post = Post {
        chat_id: thread_id.clone(),
        profile,
        options,
        system_prompt: Some(system.join("\n\n")).filter(|prompt| !prompt.trim().is_empty()),
        tools: tools.into_iter().flatten().map(declare).collect(),
        history: History::Posted(history),
        context: context
            .iter()
            .flatten()
            .map(|it| format!("{}: {}\n", it.description, as_text(&it.value)))
            .collect(),
        input,
        answers,
        continued_id: None,
    };
    Ok((post, Events::new(thread_id, run_id)))
}

pub(crate) fn export(messages: &[Message]) -> Value {
    let mut exported = Vec::new();
    for (position, message) in messages.iter().enumerate().filter(|(_, message)| !is_note(message))
    {
        let id = format!("saved-{position}");
        match message {
            Message::User { content: Content::Text(text) } => {
                exported.push(json!({"id": id, "role": "user", "content": text}))
            }
            Message::User { content: Content::Parts(parts) } => {
                let part = |part: &Part| match part {
                    Part::Text { text } => json!({"type": "text", "text": text}),
                    Part::ImageUrl { image_url } => {
                        let (kind, data) = image_url
                            .url
                            .trim_start_matches("data:")
                            .split_once(";base64,")
                            .unwrap_or_default();
                        json!({"type": "image", "source": {"type": "data", "mimeType": kind, "value": data}})
                    }
                };
                exported.push(json!({"id": id, "role": "user", "content": parts.iter().map(part).collect::<Value>()}));
            }
            Message::Assistant { content, tool_calls, .. } => {
                let call_id = |call: &ToolCall| format!("{}-{position}", call.id);
                let call = |call: &ToolCall| {
                    let function = json!({"name": shown_name(&call.function.name), "arguments": call.function.arguments});
                    json!({"id": call_id(call), "type": "function", "function": function})
                };
                let mut reply = json!({"id": id, "role": "assistant", "content": content.as_ref().map(Content::text).unwrap_or_default()});
                if !tool_calls.is_empty() {
                    reply["toolCalls"] = tool_calls.iter().map(call).collect();
                }
                exported.push(reply);
                exported.extend(tool_calls.iter().enumerate().map(|(index, call)| {
                    let result = result_of(messages, position, &call.id).map(Content::plain).unwrap_or_default();
                    json!({"id": format!("{id}-{index}"), "role": "tool", "toolCallId": call_id(call), "content": result})
                }));
            }
            Message::System { .. } | Message::Tool { .. } => {}
        }
    }
    Value::Array(exported)
}
