//! What one provider API has to supply. No I/O.
//!
//! Every API takes the same [`Request`], and gives the same events, [`Reply`] and errors. HTTP,
//! retries and the classifying of errors are shared.

use jangate_config::{ApiType, Provider};
use jangate_protocol::event::Event;
use serde_json::Value;

use super::anthropic::Messages;
use super::error::StreamError;
use super::openai::ChatCompletions;
use super::responses::Responses;
use super::{Reply, Request};

pub(super) const MAX_TOOL_CALLS: usize = 256;

/// `None` for an API that this runtime does not speak.
pub(super) fn of_type(api_type: ApiType) -> Option<&'static dyn Api> {
    match api_type {
        ApiType::Openai => Some(&ChatCompletions),
        ApiType::OpenaiResponses => Some(&Responses),
        ApiType::Anthropic => Some(&Messages),
        _ => None,
    }
}

pub(super) trait Api: Sync {
    fn route(&self, provider: &Provider, model: &str) -> Route;
    fn body(&self, request: Request, provider: &Provider) -> Value;
    fn assembler(&self) -> Box<dyn Assemble>;
}

pub(super) struct Route {
    /// Under the provider's `base_url`.
    pub(super) path: String,
    pub(super) headers: Vec<(&'static str, String)>,
}

/// Builds one reply from an API's events.
pub(super) trait Assemble: Send {
    /// Takes the data of one event.
    fn accept(&mut self, data: &[u8]) -> Result<(), StreamError>;
    /// The next piece of the reply that the client can be shown.
    fn next_delta(&mut self) -> Option<Event>;
    /// Whether the API has marked the end of its stream.
    fn is_done(&self) -> bool;
    fn finish(self: Box<Self>) -> Result<Reply, StreamError>;
}

/// For a call that came without an id. Every provider accepts nine letters or digits.
pub(super) fn new_call_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()[..9].into()
}
