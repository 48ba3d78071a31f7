//! Models, and the streams of their replies.

mod anthropic;
mod cause;
mod demo;
mod http;
mod openai;
pub(crate) mod retry;
mod sse;

use bytes::Bytes;
use jangate_config::{ApiType, DEMO_MODEL, Provider, Providers};
use jangate_protocol::event::{Event, Message, ToolCall, Usage};
use jangate_protocol::json;
use jangate_protocol::tools::ToolSpec;
use serde_json::{Map, Value, json};

pub(crate) use self::cause::Cause;
use self::http::EventSource;
use crate::history::Prompt;

/// Why a request failed, in the provider's own words where it gave any.
#[derive(Debug, PartialEq)]
pub(crate) struct ProviderError {
    pub(crate) message: String,
    pub(crate) cause: Cause,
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
    pub(crate) fn find(config: &Providers, name: &str) -> Result<Self, ProviderError> {
        match config.choose(name) {
            Some(choice) => Ok(Self {
                provider: choice.provider.into(),
                id: choice.model.into(),
                endpoint: config.by_name.get(choice.provider).cloned(),
            }),
            None if name == DEMO_MODEL => {
                Ok(Self { provider: "demo".into(), id: "echo".into(), endpoint: None })
            }
            None => Err(format!(
                "no configured provider serves the model `{name}`; name it as provider/model{}",
                config.note_on_skipped()
            )
            .into()),
        }
    }

    /// Tells it from every other model, in a history.
    pub(crate) fn name(&self) -> String {
        format!("{}:{}/{}", self.api().as_str(), self.provider, self.id)
    }

    fn api(&self) -> ApiType {
        self.endpoint.as_ref().map_or(ApiType::Openai, |it| it.api_type)
    }

    pub(crate) fn encode(&self, mut request: Request) -> Payload {
        let Some(endpoint) = &self.endpoint else {
            return Payload::Demo(request.prompt.messages.pop());
        };
        let body = match self.api() {
            ApiType::Anthropic => anthropic::body(request, endpoint),
            _ => openai::body(request),
        };
        Payload::Json(body.to_string().into())
    }

    pub(crate) async fn open(
        &self,
        payload: &Payload,
        session_id: &str,
    ) -> Result<Stream, ProviderError> {
        let (endpoint, body) = match (&self.endpoint, payload) {
            (Some(endpoint), Payload::Json(body)) => (endpoint, body.clone()),
            (_, Payload::Demo(last)) => {
                return Ok(Stream::Demo(Box::new(demo::Echo::new(last.as_ref()))));
            }
            (None, Payload::Json(_)) => {
                return Err("the request was made for another model".to_owned().into());
            }
        };
        let ((path, mut headers), assembler): (_, Box<dyn Assemble>) = match self.api() {
            ApiType::Openai => (openai::address(endpoint), Box::<openai::Assembler>::default()),
            ApiType::Anthropic => {
                (anthropic::address(endpoint), Box::<anthropic::Assembler>::default())
            }
            other => {
                let (name, api) = (&self.provider, other.as_str());
                return Err(format!(
                    "provider `{name}` has api_type \"{api}\", which this runtime does not speak"
                )
                .into());
            }
        };
        // A thread's id can be any text, and providers take only ASCII here.
        let session: String = url::form_urlencoded::byte_serialize(session_id.as_bytes()).collect();
        headers.push(("x-client-request-id", format!("jan-{session}")));
        let source = EventSource::post(&self.provider, endpoint, path, &headers, body).await?;
        Ok(Stream::Remote(Box::new(source), assembler))
    }

    /// `None` for chat completions.
    pub(crate) fn api_type(&self) -> Option<&'static str> {
        Some(self.api()).filter(|api| *api != ApiType::Openai).map(ApiType::as_str)
    }

    pub(crate) fn context_window(&self) -> Option<usize> {
        Some(self.endpoint.as_ref()?.context_window? as usize).filter(|tokens| *tokens > 0)
    }

    pub(crate) fn max_retries(&self) -> u8 {
        self.endpoint.as_ref().map_or(0, |it| it.max_retries)
    }
}

/// A request as it is sent.
pub(crate) enum Payload {
    /// The demo reads only the last message.
    Demo(Option<Message>),
    Json(Bytes),
}

/// A request in the chat-completions form, before any provider's adapter.
pub(crate) struct Request {
    model: String,
    pub(crate) prompt: Prompt,
    tools: Vec<ToolSpec>,
}

impl Request {
    pub(crate) fn new(model: &Model, mut prompt: Prompt, tools: Vec<ToolSpec>) -> Self {
        // Here, and not in the adapter, so that the provenance hash is that of what is sent.
        if model.endpoint.is_some() {
            prompt.alternate_roles();
        }
        Self { model: model.id.clone(), prompt, tools }
    }

    pub(crate) fn body(&self) -> Value {
        let mut body = json!({"model": self.model, "messages": self.prompt.messages});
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
    /// The prompt's tokens by `usage`, if those are far fewer than were sent.
    pub(crate) prompt_cut_to: Option<usize>,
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
                let Some(mut data) = source.next().await? else { return Ok(None) };
                json::repair(&mut data);
                json::check_values(&String::from_utf8_lossy(&data))
                    .map_err(|why| source.broken(&format!("it sent an event where {why}")))?;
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

/// For a call that came without one. Nine letters or digits suit every provider.
fn new_call_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()[..9].into()
}
