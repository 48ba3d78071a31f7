//! The body of `POST responses`. Fields that are not named here make no difference to the answer's meaning.

use std::num::NonZeroU32;

use jangate_protocol::json::{Object, Unparsed};
use jangate_protocol::settings::SessionSettings;
use jangate_protocol::threads::{Role, ThreadMessage};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::echo::{Echo, Kept, Reasoning};
use crate::json::{self, List, Members, with};
use crate::messages;
use crate::openai::ask::{in_range, object, posted_result, read_format};
use crate::openai::functions::{self, Functions, posted_call};
use crate::openai::{ApiError, Ask, content};

#[derive(Deserialize)]
struct Body<'a> {
    model: String,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    instructions: Option<String>,
    previous_response_id: Option<String>,
    stream: Option<bool>,
    background: Option<bool>,
    store: Option<bool>,
    tools: Option<List<&'a RawValue>>,
    tool_choice: Option<&'a RawValue>,
    parallel_tool_calls: Option<bool>,
    text: Option<Text<'a>>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    max_output_tokens: Option<NonZeroU32>,
    reasoning: Option<Reasoning>,
    metadata: Option<Object>,
    // These are read only to be refused.
    conversation: Option<IgnoredAny>,
    prompt: Option<IgnoredAny>,
    moderation: Option<IgnoredAny>,
    max_tool_calls: Option<IgnoredAny>,
    top_logprobs: Option<u32>,
    include: Option<List<String>>,
}

#[derive(Deserialize)]
struct Text<'a> {
    #[serde(borrow)]
    format: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    role: Option<String>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    call_id: Option<String>,
    name: Option<String>,
    arguments: Option<&'a RawValue>,
    output: Option<&'a RawValue>,
}

#[derive(Default)]
struct Conversation {
    system: Vec<String>,
    messages: Vec<ThreadMessage>,
}

impl Conversation {
    fn read(input: Option<&RawValue>) -> Result<Self, ApiError> {
        let mut all = Self::default();
        let Some(items) = input.filter(|it| !it.get().starts_with('"')) else {
            all.messages.push(messages::question(None, content::read(input, "input")?));
            return Ok(all);
        };
        let items: List<Item> = json::read(items).map_err(|why| ApiError::invalid("input", why))?;
        for (index, item) in items.into_iter().enumerate() {
            all.add(item, &format!("input[{index}]"))?;
        }
        Ok(all)
    }

    fn add(&mut self, item: Item, at: &str) -> Result<(), ApiError> {
        let Item { kind, role, content, call_id, name, arguments, output } = item;
        let missing = |field| ApiError::invalid(at, format!("missing field `{field}`"));
        let (call_id, in_content) =
            (call_id.ok_or_else(|| missing("call_id")), &format!("{at}.content"));
        match (kind.as_deref().unwrap_or("message"), role.as_deref()) {
            ("message", Some("system" | "developer")) => {
                self.system.push(content::read_text(content, in_content)?)
            }
            ("message", Some("user")) => {
                self.messages.push(messages::question(None, content::read(content, in_content)?));
            }
            ("message", Some("assistant")) => {
                self.messages.extend(messages::reply(
                    None,
                    content::read_text(content, in_content)?,
                    Vec::new(),
                ));
            }
            ("message", _) => {
                let why = "expected `system`, `developer`, `user` or `assistant`";
                return Err(ApiError::invalid(&format!("{at}.role"), why));
            }
            ("function_call", _) => {
                let arguments = json::as_text(arguments.ok_or_else(|| missing("arguments"))?);
                let call = posted_call(call_id?, &name.ok_or_else(|| missing("name"))?, arguments);
                match self.messages.last_mut().filter(|it| it.role == Role::Assistant) {
                    Some(reply) => reply.tool_calls.push(call),
                    None => self.messages.extend(messages::reply(None, String::new(), vec![call])),
                }
            }
            ("function_call_output", _) => {
                self.messages
                    .push(posted_result(call_id?, content::read(output, &format!("{at}.output"))?));
            }
            // Providers take reasoning back only with their own signature, which a caller is not given.
            ("reasoning", _) => {}
            (other, _) => return Err(ApiError::unsupported_type(at, "items", other)),
        }
        Ok(())
    }
}

/// Also returns its `previous_response_id`.
pub fn read(json: &[u8]) -> Result<(Ask, Option<String>), ApiError> {
    let body: Body = json::parse(json)?;
    let (store, background) = (body.store.unwrap_or(true), body.background.unwrap_or(false));
    ApiError::refuse_any([
        (body.conversation.is_some(), "conversation", "conversations; use `previous_response_id`"),
        (body.prompt.is_some(), "prompt", "stored prompts"),
        (body.moderation.is_some(), "moderation", "OpenAI's moderation"),
        (body.max_tool_calls.is_some(), "max_tool_calls", "a caller's limit on the agent's calls"),
        (body.top_logprobs.is_some_and(|it| it > 0), "top_logprobs", "log probabilities"),
        (
            body.include.into_iter().flatten().any(|it| it.ends_with(".logprobs")),
            "include",
            "log probabilities",
        ),
        (background && !store, "background", "a background response that is not stored"),
    ])?;
    if let Some(metadata) = &body.metadata {
        let texts = json::parse::<Members<String, { json::MAX_ITEMS }>>(metadata.get().as_bytes());
        texts.map_err(|why| ApiError::invalid("metadata", why))?;
    }
    let Conversation { system, messages } = Conversation::read(body.input)?;
    let (tools, format) =
        (functions::read_all(body.tools, "tools")?, body.text.and_then(|it| it.format));
    let functions = Functions::choose(tools.clone(), body.tool_choice, body.parallel_tool_calls)?;
    let unset = Echo::default();
    let echo = Echo {
        background,
        store,
        instructions: body.instructions,
        previous_response_id: body.previous_response_id.clone(),
        tools,
        tool_choice: body.tool_choice.map_or(unset.tool_choice, |it| object::<Unparsed>(&it)),
        parallel_tool_calls: functions.handover.is_parallel,
        text: format.map_or(unset.text, |it| object(&with(serde_json::Map::new(), "format", it))),
        ..unset
    };
    let ask = Ask {
        model: body.model,
        is_streamed: body.stream.unwrap_or(false),
        system,
        messages,
        functions,
        schema: read_format(format, "text.format")?,
        settings: SessionSettings {
            temperature: in_range(body.temperature, 2.0, "temperature")?,
            top_p: in_range(body.top_p, 1.0, "top_p")?,
            max_tokens: body.max_output_tokens,
            reasoning_effort: body.reasoning.and_then(|it| it.effort),
        },
        metadata: body.metadata,
        kept: Some(Kept { echo, system: Vec::new() }),
        continuation: None,
    };
    Ok((ask, body.previous_response_id))
}
