//! The body of `POST chat/completions`. Fields that are not named here make no difference to the answer's meaning.

use std::num::NonZeroU32;

use jangate_protocol::event::FunctionCall;
use jangate_protocol::json::Object;
use jangate_protocol::settings::{ReasoningEffort, SessionSettings};
use jangate_protocol::threads::ThreadMessage;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::stop::Stops;
use crate::json::{self, List};
use crate::messages;
use crate::openai::ask::{in_range, posted_result, read_format};
use crate::openai::functions::{self, Functions, posted_call};
use crate::openai::{ApiError, Ask, content};

/// What concerns only the reply's form.
pub struct Options {
    pub(super) includes_usage: bool,
    pub(super) stops: Stops,
}

#[derive(Deserialize)]
struct Body<'a> {
    model: String,
    #[serde(borrow)]
    messages: List<Message<'a>>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    tools: Option<List<&'a RawValue>>,
    tool_choice: Option<&'a RawValue>,
    parallel_tool_calls: Option<bool>,
    response_format: Option<&'a RawValue>,
    stop: Option<&'a RawValue>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    max_tokens: Option<NonZeroU32>,
    max_completion_tokens: Option<NonZeroU32>,
    reasoning_effort: Option<ReasoningEffort>,
    metadata: Option<Object>,
    // These are read only to be refused.
    n: Option<NonZeroU32>,
    audio: Option<IgnoredAny>,
    modalities: Option<List<String>>,
    logprobs: Option<bool>,
    web_search_options: Option<IgnoredAny>,
    moderation: Option<IgnoredAny>,
    functions: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
struct Message<'a> {
    role: String,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    reasoning_content: Option<String>,
    tool_calls: Option<List<PostedCall>>,
    tool_call_id: Option<String>,
}

#[derive(Deserialize)]
struct PostedCall {
    id: String,
    function: FunctionCall,
}

pub fn read(json: &[u8]) -> Result<(Ask, Options), ApiError> {
    let body: Body = json::parse(json)?;
    ApiError::refuse_any([
        (body.n.is_some_and(|it| it.get() > 1), "n", "more than one choice"),
        (body.audio.is_some(), "audio", "audio"),
        (
            body.modalities.into_iter().flatten().any(|it| it != "text"),
            "modalities",
            "any output but text",
        ),
        (body.logprobs == Some(true), "logprobs", "log probabilities"),
        (body.web_search_options.is_some(), "web_search_options", "OpenAI's hosted tools"),
        (body.moderation.is_some(), "moderation", "OpenAI's moderation"),
        (body.functions.is_some(), "functions", "this older form; send `tools`"),
    ])?;
    let (mut system, mut all) = (Vec::new(), Vec::new());
    for (index, Message { role, content, reasoning_content, tool_calls, tool_call_id }) in
        body.messages.into_iter().enumerate()
    {
        let (at, in_content) =
            (format!("messages[{index}]"), &format!("messages[{index}].content"));
        match &*role {
            "system" | "developer" => system.push(content::read_text(content, in_content)?),
            "user" => all.push(messages::question(None, content::read(content, in_content)?)),
            "assistant" => {
                let call = |PostedCall { id, function }| {
                    posted_call(id, &function.name, function.arguments)
                };
                let calls = tool_calls.into_iter().flatten().map(call).collect();
                let reply = messages::reply(None, content::read_text(content, in_content)?, calls);
                all.extend(reply.map(|it| ThreadMessage { reasoning_content, ..it }));
            }
            "tool" => {
                let id = tool_call_id
                    .ok_or_else(|| ApiError::invalid(&at, "missing field `tool_call_id`"))?;
                all.push(posted_result(id, content::read(content, in_content)?));
            }
            _ => {
                let why = "expected `system`, `developer`, `user`, `assistant` or `tool`";
                return Err(ApiError::invalid(&format!("{at}.role"), why));
            }
        }
    }
    let tools = functions::read_all(body.tools, "tools")?;
    let ask = Ask {
        model: body.model,
        is_streamed: body.stream.unwrap_or(false),
        system,
        messages: all,
        functions: Functions::choose(tools, body.tool_choice, body.parallel_tool_calls)?,
        schema: read_format(body.response_format, "response_format")?,
        settings: SessionSettings {
            temperature: in_range(body.temperature, 2.0, "temperature")?,
            top_p: in_range(body.top_p, 1.0, "top_p")?,
            max_tokens: body.max_completion_tokens.or(body.max_tokens),
            reasoning_effort: body.reasoning_effort,
        },
        metadata: body.metadata,
        kept: None,
        continuation: None,
    };
    let includes_usage = body.stream_options.is_some_and(|it| it.include_usage == Some(true));
    // A stop sequence inside the checked output would spoil it.
    let stops = Stops::read(body.stop.filter(|_| ask.schema.is_none()))?;
    Ok((ask, Options { includes_usage, stops }))
}
