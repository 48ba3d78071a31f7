//! What one provider API has to supply. No I/O.
//!
//! Every API takes the same [`Request`], and gives the same events, [`Reply`] and errors. HTTP,
//! retries and the classifying of errors are shared.

use bytes::Bytes;
use jangate_config::{ApiType, HttpUrl, Provider};
use jangate_protocol::event::Event;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::anthropic::Messages;
use super::error::StreamError;
use super::google::GenerateContent;
use super::openai::ChatCompletions;
use super::responses::Responses;
use super::{Reply, Request};

pub(super) const MAX_TOOL_CALLS: usize = 256;

pub(super) fn of_type(api_type: ApiType) -> &'static dyn Api {
    match api_type {
        ApiType::Openai => &ChatCompletions,
        ApiType::OpenaiResponses => &Responses,
        ApiType::Anthropic => &Messages,
        ApiType::Google => &GenerateContent,
    }
}

pub(super) trait Api: Sync {
    fn route(&self, provider: &Provider, model: &str) -> Route;
    fn body(&self, request: Request, provider: &Provider) -> Value;
    fn assembler(&self) -> Box<dyn Assemble>;
}

pub(super) struct Route {
    /// Under [`Provider::api_root`]. It may end in a query.
    pub(super) path: String,
    pub(super) headers: Vec<(&'static str, String)>,
}

impl Route {
    /// Keeps any query that `root` has.
    pub(super) fn url(&self, root: &HttpUrl) -> Url {
        let Some((path, query)) = self.path.split_once('?') else {
            return root.join(&self.path);
        };
        let mut url = root.join(path);
        url.query_pairs_mut().extend_pairs(form_urlencoded::parse(query.as_bytes()));
        url
    }
}

/// Builds one reply from an API's events.
pub(super) trait Assemble: Send {
    /// Takes the body of the request, before any event.
    fn note_request(&mut self, _body: &Bytes) {}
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
