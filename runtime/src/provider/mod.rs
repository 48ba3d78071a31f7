//! Models, and the streams of their replies.

mod anthropic;
mod demo;
mod http;
mod openai;
pub(crate) mod retry;
mod sse;

use std::time::Duration;

use jangate_config::{ApiType, DEMO_MODEL, JanConfig, Provider};
use jangate_protocol::content::Content;
use jangate_protocol::event::{Event, Message, ToolCall, Usage};
use jangate_protocol::tools::ToolSpec;
use serde_json::{Map, Value, json};

use self::http::EventSource;

/// Why a request failed, in the provider's own words where it gave any.
#[derive(Debug, PartialEq)]
pub(crate) struct ProviderError {
    pub(crate) message: String,
    pub(crate) cause: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The same request may work soon, after the wait that the provider asked for if it did.
    Passing(Option<Duration>),
    /// The same request may work once something else has changed.
    Circumstance,
    /// Something in the request was refused.
    Content,
    Size,
}

impl From<String> for ProviderError {
    fn from(message: String) -> Self {
        Self { message, cause: Cause::Circumstance }
    }
}

pub(crate) struct Model {
    pub(crate) provider: String,
    /// Without the provider's prefix.
    pub(crate) id: String,
    /// `None` for the demo model.
    endpoint: Option<Provider>,
}

impl Model {
    pub(crate) fn find(config: &JanConfig, name: &str) -> Result<Self, ProviderError> {
        match config.choose(name) {
            Some(choice) => Ok(Self {
                provider: choice.provider.into(),
                id: choice.model.into(),
                endpoint: config.providers.get(choice.provider).cloned(),
            }),
            None if name == DEMO_MODEL => {
                Ok(Self { provider: "demo".into(), id: "echo".into(), endpoint: None })
            }
            None => Err(format!(
                "no configured provider serves the model `{name}`; name it as provider/model"
            )
            .into()),
        }
    }

    pub(crate) async fn open(&self, request: Request) -> Result<Stream, ProviderError> {
        let Some(endpoint) = &self.endpoint else {
            return Ok(Stream::Demo(Box::new(demo::Echo::new(&request))));
        };
        let (source, assembler): (_, Box<dyn Assemble>) =
            match endpoint.api_type.unwrap_or(ApiType::Openai) {
                ApiType::Openai => (
                    openai::send(&self.provider, endpoint, request).await?,
                    Box::<openai::Assembler>::default(),
                ),
                ApiType::Anthropic => (
                    anthropic::send(&self.provider, endpoint, request).await?,
                    Box::<anthropic::Assembler>::default(),
                ),
                other => {
                    let (name, api) = (&self.provider, other.as_str());
                    return Err(format!(
                    "provider `{name}` has api_type \"{api}\", which this runtime does not speak"
                )
                .into());
                }
            };
        Ok(Stream::Remote(Box::new(source), assembler))
    }

    /// `None` for chat completions.
    pub(crate) fn api_type(&self) -> Option<&'static str> {
        self.endpoint.as_ref()?.api_type.filter(|api| *api != ApiType::Openai).map(ApiType::as_str)
    }

    pub(crate) fn context_window(&self) -> Option<usize> {
        Some(self.endpoint.as_ref()?.context_window? as usize).filter(|tokens| *tokens > 0)
    }

    pub(crate) fn max_retries(&self) -> Option<u8> {
        self.endpoint.as_ref()?.max_retries
    }
}

/// A request in the chat-completions form, before any provider's adapter.
pub(crate) struct Request {
    model: String,
    pub(crate) messages: Vec<Message>,
    tools: Vec<ToolSpec>,
}

impl Request {
    pub(crate) fn new<'a>(
        model: &Model,
        messages: impl Iterator<Item = &'a Message>,
        tools: Vec<ToolSpec>,
    ) -> Self {
        // Many servers take a tool message only as a string. Flattening here, and not in the
        // adapter, keeps the provenance hash equal to that of what is sent.
        let messages = messages.map(|message| match message {
            Message::Tool { tool_call_id, content } if content.images().next().is_none() => {
                let content = Content::Text(content.text());
                Message::Tool { tool_call_id: tool_call_id.clone(), content }
            }
            other => other.clone(),
        });
        Self { model: model.id.clone(), messages: messages.collect(), tools }
    }

    pub(crate) fn body(&self) -> Value {
        let mut body = json!({"model": self.model, "messages": self.messages});
        if !self.tools.is_empty() {
            body["tools"] = json!(self.tools);
        }
        body
    }
}

/// What is known of a reply only at its end. Its text has gone by as `token` events.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Reply {
    pub(crate) tool_calls: Vec<ToolCall>,
    pub(crate) stop_reason: String,
    pub(crate) usage: Option<Usage>,
    /// For the assistant message, to be sent back with it.
    pub(crate) extra: Map<String, Value>,
}

/// Builds a reply from one API's events. No I/O.
pub(crate) trait Assemble: Send {
    /// Takes the data of one event.
    fn accept(&mut self, data: &[u8]) -> Result<(), String>;
    fn next_delta(&mut self) -> Option<Event>;
    fn is_done(&self) -> bool;
    fn finish(self: Box<Self>) -> Result<Reply, String>;
}

const MAX_TOOL_CALLS: usize = 256;
const CUT_SHORT: &str = "the stream ended before the reply did";

/// A reply on its way. Dropping it abandons the request.
pub(crate) enum Stream {
    Demo(Box<demo::Echo>),
    Remote(Box<EventSource>, Box<dyn Assemble>),
}

impl Stream {
    /// The next delta, or `None` when it is time for [`Self::finish`].
    pub(crate) async fn next(&mut self) -> Result<Option<Event>, ProviderError> {
        match self {
            Self::Demo(echo) => Ok(echo.next()),
            Self::Remote(source, assembler) => loop {
                if let Some(delta) = assembler.next_delta() {
                    return Ok(Some(delta));
                }
                if assembler.is_done() {
                    return Ok(None);
                }
                let Some(data) = source.next().await? else { return Ok(None) };
                assembler.accept(&data).map_err(|why| source.broken(&why))?;
            },
        }
    }

    pub(crate) fn finish(self) -> Result<Reply, ProviderError> {
        match self {
            Self::Demo(echo) => Ok(echo.finish()),
            Self::Remote(source, assembler) => {
                let reply = assembler.finish().map_err(|why| source.broken(&why))?;
                source.release();
                Ok(reply)
            }
        }
    }
}

fn new_call_id() -> String {
    format!("call_{}", uuid::Uuid::new_v4().simple())
}
